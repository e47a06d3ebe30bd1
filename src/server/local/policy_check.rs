//! A policy's checks, for a front door that does not speak our HTTP.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use super::Local;
use crate::{
    Error, Family, Posture, Prompt, Result, Service, Session, Turn,
    server::{Policy, problem::Problem},
};

/// Holds another program's requests to a [`Policy`], exactly as the HTTP server does.
pub struct PolicyCheck(Local);

impl PolicyCheck {
    /// The policy must allow a folder.
    pub fn new(service: Service, policy: Policy) -> Result<Self> {
        Local::new(service, policy, String::new()).map(Self)
    }

    /// Checks a session that is to be made, and gives its folder with the links followed. A relative one starts
    /// from the first that is allowed.
    pub fn admit(
        &self,
        engine: &Family,
        posture: Posture,
        cwd: &Path,
        has_worktree: bool,
    ) -> Result<PathBuf> {
        let folder = self.0.policy.folder(cwd).map_err(refusal)?;
        self.0.require_posture(engine, posture).map_err(refusal)?;
        if has_worktree {
            self.0.require_repository(&folder).map_err(refusal)?;
        }
        Ok(folder)
    }

    /// [`Session::send`], if the session's settings and folders are within the policy now.
    pub async fn send(&self, session: &Session, prompt: Prompt) -> Result<Turn> {
        let info = session.info().await?;
        self.0.require_drivable(&info).map_err(refusal)?;
        let _reserved = self.0.claim_folder(&info).await.map_err(refusal)?;
        session.send(prompt).await
    }
}

fn refusal(problem: Problem) -> Error {
    Error::invalid(problem.message)
}

impl fmt::Debug for PolicyCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PolicyCheck").field(&self.0.policy).finish()
    }
}
