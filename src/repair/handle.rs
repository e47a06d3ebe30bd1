//! The handle of a repair that has started.

use std::sync::{Arc, OnceLock};

use crate::{
    Error, ErrorKind, Payload, Result, Session, SessionId, Turn, TurnStatus,
    payload::{Finding, RepairResult, Verdict},
};

/// A repair, which is a session of one turn. Dropping the handle cancels nothing.
#[derive(Clone, Debug)]
pub struct RepairRun {
    pub(super) session: Session,
    pub(super) turn: Turn,
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    pub(super) why_cancelled: Arc<OnceLock<Finding>>,
}

impl RepairRun {
    /// Its id, for [`Service::undo`](crate::Service::undo) and [`Service::session`](crate::Service::session).
    pub fn id(&self) -> &SessionId {
        self.session.id()
    }

    /// Its session, where asks are answered.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Its one turn, which has the events.
    pub fn turn(&self) -> &Turn {
        &self.turn
    }

    /// Ends the build or the agent with all that it started, and runs nothing more.
    pub async fn cancel(&self) -> Result<()> {
        self.turn.interrupt().await
    }

    /// Cancels it, with a finding that says that its starter has gone.
    #[cfg(feature = "server")]
    pub(crate) async fn abandon(&self) -> Result<()> {
        let why = "the page or client that started it was closed, or stopped following it";
        let _ = self.why_cancelled.set(Finding::note("abandoned", why));
        self.cancel().await
    }

    /// Waits for the verdict. It is an error if the repair needed an agent and none could start.
    pub async fn wait(&self) -> Result<RepairResult> {
        let mut result = RepairResult {
            repair: self.id().clone(),
            verdict: Verdict::Cancelled,
            changed: Vec::new(),
            findings: Vec::new(),
        };
        let ending = self.turn.wait().await?;
        if matches!(ending.status, TurnStatus::Failed | TurnStatus::Lost) {
            let kind = ending.code.and_then(|code| code.parse().ok()).unwrap_or(ErrorKind::Engine);
            return Err(Error::new(kind, ending.error.unwrap_or_default()));
        }
        let mut events = self.turn.events();
        while let Some(event) = events.next().await {
            let event = event?;
            if event.kind() == "repair_result"
                && let Payload::RepairResult(found) = event.payload()
            {
                result = found.clone();
            }
        }
        Ok(result)
    }
}
