//! Turns the session flags into a spec, and changes the spec of a session.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::Value;
use turnwire::{
    Decision, Event, Family, Limits, Listing, Posture, Prompt, Rule, Service, Session, SessionId,
    SessionInfo, SessionSpec, SessionStatus, Worktree,
};

use crate::{
    args::SessionFlags,
    exit::{Failure, Outcome},
    files, select, terminal,
};

impl SessionFlags {
    pub fn folder(&self) -> &Path {
        self.cwd.as_deref().unwrap_or(Path::new("."))
    }

    pub fn family(&self) -> Family {
        self.engine.as_deref().map_or(Family::CODEX, Family::new)
    }

    /// The session that `--resume` or `--continue` names.
    pub async fn earlier(&self, service: &Service) -> Outcome<Option<SessionId>> {
        if !self.continue_last {
            return Ok(self.resume.clone());
        }
        let sessions = service
            .sessions(Listing::newest(usize::MAX).in_folder(self.folder()).by_update())
            .await?;
        // A new title or budget updates a session too, so its newest event decides.
        let mut last = None;
        let fits = |info: &SessionInfo| {
            !info.is_repair
                && self.engine.as_ref().is_none_or(|engine| engine == info.engine.as_str())
        };
        for info in sessions.into_iter().filter(fits) {
            if last.as_ref().is_some_and(|(used, _)| *used >= info.updated) {
                break;
            }
            let newest =
                service.session(&info.id).await?.transcript_before(info.last_seq + 1, 1).await?;
            last = last.max(Some((newest.last().map_or(info.created, Event::ts), info.id)));
        }
        let engine = self.engine.as_ref().map_or(String::new(), |engine| format!("{engine} "));
        let none = Failure::usage(format!("this folder has no {engine}session to continue"));
        Ok(Some(last.ok_or(none)?.1))
    }

    pub fn new_spec(&self, limits: &Limits) -> Outcome<SessionSpec> {
        let spec =
            self.apply(SessionSpec::new(self.family(), self.folder()), self.rules_in_file(limits)?);
        Ok(match &self.adopt {
            Some(thread) => spec.adopt(thread),
            None => spec,
        })
    }

    /// `--budget` is for each turn, so it goes with a prompt.
    pub fn with_budget(&self, prompt: Prompt) -> Prompt {
        match self.unattended.budget {
            Some(budget) => prompt.budget(budget),
            None => prompt,
        }
    }

    fn rules_in_file(&self, limits: &Limits) -> Outcome<Option<Vec<Rule>>> {
        self.unattended.rules.as_ref().map(|file| files::rules(file, limits)).transpose()
    }

    /// Flags that differ from the session's settings change them, unless it is running. Gives the
    /// settings as they were, if they have changed.
    pub async fn resume(
        &self,
        service: &Service,
        id: &SessionId,
    ) -> Outcome<(Session, Option<SessionSpec>)> {
        let (session, rules) =
            (select::session(service, id).await?, self.rules_in_file(service.limits())?);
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
            let changed = self.apply(spec.clone(), rules);
            before = (changed != spec).then_some(spec);
            changed
        };
        session.amend(change).await?;
        Ok((session, before))
    }

    fn apply(&self, mut spec: SessionSpec, rules: Option<Vec<Rule>>) -> SessionSpec {
        let flags = &self.unattended;
        if let Some(rules) = rules {
            spec = spec.rules(rules);
        }
        for (decision, prefixes) in
            [(Decision::Accept, &flags.accept_command), (Decision::Decline, &flags.decline_command)]
        {
            spec = prefixes
                .iter()
                .map(|words| Rule::command(decision, words))
                .fold(spec, SessionSpec::rule);
        }
        if let Some(budget) = flags.session_budget {
            spec = spec.budget(budget);
        }
        if let Some(ask_timeout) = flags.ask_timeout {
            spec = spec.ask_timeout(ask_timeout);
        }
        if let Some(title) = &self.title {
            spec = spec.title(title);
        }
        spec = self.meta.iter().fold(spec, |spec, (key, value)| spec.meta(key, value));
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
            let mut worktree = Worktree::new();
            if let Some(base) = &self.base {
                worktree = worktree.base(base);
            }
            if let Some(branch) = &self.branch {
                worktree = worktree.branch(branch);
            }
            if let Some(setup) = &self.setup {
                worktree = worktree.setup(setup);
            }
            spec = spec.worktree(worktree);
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

/// An engine is opened with its posture, so it is released first.
pub async fn change_posture(service: &Service, session: &Session, posture: Posture) -> Outcome<()> {
    let info = session.info().await?;
    if info.posture == posture {
        return Ok(());
    } else if info.status != SessionStatus::Idle
        || crate::waiting::on_sub_agents(service).await?.contains(&info.id)
    {
        return Err(Failure::usage(
            "the posture changes only between turns; wait for this one and its sub-agents, or interrupt it",
        ));
    }
    session.release().await;
    Ok(session.amend(|spec| spec.posture(posture)).await?)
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
