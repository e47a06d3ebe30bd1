//! Turns the session flags into a new session's spec, or applies them to an existing session.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::Value;
use turnwire::{Family, Service, Session, SessionId, SessionSpec, Worktree};

use crate::{
    args::SessionFlags,
    exit::{Failure, Outcome},
    terminal,
};

impl SessionFlags {
    pub fn folder(&self) -> &Path {
        self.cwd.as_deref().unwrap_or(Path::new("."))
    }

    pub fn new_spec(&self) -> SessionSpec {
        let family = self.engine.as_deref().map_or(Family::CODEX, Family::new);
        let spec = self.apply(SessionSpec::new(family, self.folder()));
        match &self.adopt {
            Some(handle) => spec.adopt(handle),
            None => spec,
        }
    }

    /// Flags that differ from the session's settings change them, unless it is running. Gives the
    /// settings as they were, if they have changed.
    pub async fn resume(
        &self,
        service: &Service,
        id: &SessionId,
    ) -> Outcome<(Session, Option<SessionSpec>)> {
        let session = service.session(id).await?;
        let info = session.info().await?;
        if self.engine.as_ref().is_some_and(|engine| engine != info.engine.as_str()) {
            return Err(Failure::usage(format!(
                "session {id} runs on {}; --engine cannot change that",
                info.engine
            )));
        }
        let mut before = None;
        let change = |spec: SessionSpec| {
            // A folder that has moved does not move back.
            let spec = match &self.cwd {
                Some(cwd) => spec.cwd(real(cwd)),
                None => spec,
            };
            let changed = self.apply(spec.clone());
            before = (changed != spec).then_some(spec);
            changed
        };
        session.amend(change).await?;
        Ok((session, before))
    }

    fn apply(&self, mut spec: SessionSpec) -> SessionSpec {
        if let Some(posture) = self.posture {
            spec = spec.posture(posture);
        }
        spec = self.add_dir.iter().map(|folder| real(folder)).fold(spec, SessionSpec::add_dir);
        if self.network {
            spec = spec.network(true);
        }
        if self.no_checkpoints {
            spec = spec.checkpoints(false);
        }
        if self.worktree {
            let worktree = self.base.iter().fold(Worktree::new(), Worktree::base);
            let worktree = self.branch.iter().fold(worktree, Worktree::branch);
            spec = spec.worktree(self.setup.iter().fold(worktree, Worktree::setup));
        }
        if let Some(profile) = &self.profile {
            spec = spec.profile(profile);
        }
        if let Some(model) = &self.model {
            spec = spec.model(model);
        }
        if let Some(instructions) = &self.instructions {
            spec = spec.instructions(instructions);
        }
        if let Some(connect) = &self.connect {
            spec = spec.connect(connect);
        }
        if let Some(token_file) = &self.token_file {
            spec = spec.token_file(token_file);
        }
        spec = self.can_answer.iter().copied().fold(spec, SessionSpec::can_answer);
        self.config.iter().fold(spec, |spec, (key, value)| spec.config(key, toml_or_string(value)))
    }
}

/// The name under which a session keeps a folder, so that another name for it is no change.
fn real(folder: &Path) -> PathBuf {
    dunce::canonicalize(folder).unwrap_or(folder.into())
}

/// Puts back settings under which nothing could be run, so that a slip does not outlast the command.
pub async fn restore(session: &Session, before: Option<SessionSpec>) {
    if let Some(before) = before
        && session.amend(|_| before).await.is_ok()
    {
        terminal::note(&terminal::paint(terminal::DIM, "the session keeps its earlier settings"));
    }
}

pub fn toml_or_string(value: &str) -> Value {
    let table: Option<BTreeMap<String, Value>> = toml::from_str(&format!("value = {value}")).ok();
    table.and_then(|mut table| table.remove("value")).unwrap_or_else(|| value.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_config_value_is_toml_or_else_a_string() {
        assert_eq!(toml_or_string("false"), json!(false));
        assert_eq!(
            toml_or_string(r#"{ name = "a", ports = [1] }"#),
            json!({"name": "a", "ports": [1]})
        );
        assert_eq!(toml_or_string("gpt-5.5"), json!("gpt-5.5"));
    }
}
