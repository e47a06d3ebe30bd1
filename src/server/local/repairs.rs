//! Planning, starting and reporting repairs.

use std::path::{Path, PathBuf};

use super::Local;
use crate::{
    Event, Family, Payload, Repair, RepairPlan, RepairSettings, Session, SessionInfo,
    server::{
        bodies::{NewRepair, RepositoryChange},
        problem::{Problem, Reply},
        replies::{RepairDetail, RepositoryDetail, StartedRepair},
    },
};

/// Only a turn's result, a lifecycle event and the events of undoing follow a repair's result.
const TAIL: usize = 64;

impl Local {
    pub(super) async fn repository(&self, change: RepositoryChange) -> Reply<RepositoryDetail> {
        let (folder, mut settings) = self.enter(&change.cwd).await?;
        if change.engine.is_some() || change.auto_approve.is_some() {
            settings = self
                .service
                .set_repair_settings(&folder, change.engine, change.auto_approve)
                .await?;
        }
        Ok(RepositoryDetail {
            settings,
            profiles: self.service.profiles(&Repair::new(folder)).await?,
        })
    }

    pub(super) async fn plan(&self, new: NewRepair) -> Reply<RepairPlan> {
        let (folder, settings) = self.enter(&new.cwd).await?;
        if [new.conflicts == Some(true), new.ci_run.is_some(), new.ci_log.is_some()]
            .iter()
            .filter(|is_given| **is_given)
            .count()
            > 1
        {
            return Err(Problem::invalid("give only one of `conflicts`, `ci_run` and `ci_log`"));
        }
        let mut config = new.config.unwrap_or_default();
        if *new.engine.as_ref().unwrap_or(&settings.engine) == Family::CODEX {
            config = self.policy.repair_config.clone().into_iter().chain(config).collect();
        }
        let mut repair = config
            .into_iter()
            .fold(Repair::new(folder), |repair, (key, value)| repair.config(key, value));
        if let Some(id) = new.id {
            repair = repair.id(id);
        }
        if let Some(dir) = new.dir {
            repair = repair.dir(dir);
        }
        if let Some(command) = new.command {
            repair = repair.command(command);
        }
        if let Some(profile) = new.profile {
            repair = repair.profile(profile);
        }
        if let Some(request) = new.request {
            repair = repair.request(request);
        }
        if let Some(ci_run) = new.ci_run {
            repair = repair.ci_run(ci_run);
        }
        if let Some(ci_log) = new.ci_log {
            repair = repair.ci_log_text(ci_log);
        }
        if let Some(engine) = new.engine {
            repair = repair.engine(engine);
        }
        if let Some(auto_approve) = new.auto_approve {
            repair = repair.auto_approve(auto_approve);
        }
        if let Some(attempts) = new.attempts {
            repair = repair.attempts(attempts);
        }
        let switches = [
            (new.conflicts, Repair::conflicts as fn(_) -> _),
            (new.interactive, Repair::interactive),
            (new.network, Repair::network),
            (new.worktree, Repair::worktree),
            (new.check_only, Repair::check_only),
        ];
        for (is_on, switch_on) in switches {
            if is_on == Some(true) {
                repair = switch_on(repair);
            }
        }
        Ok(self.service.plan_repair(repair).await?)
    }

    pub(super) async fn repair(&self, new: NewRepair) -> Reply<StartedRepair> {
        // Otherwise the repository's lock would answer first, and name another cause.
        if let Some(id) = &new.id
            && self.service.session(id).await.is_ok()
        {
            return Err(Problem::conflict(format!("there is already a repair or session {id}")));
        }
        let is_detached = new.detached == Some(true);
        let run = self.plan(new).await?.start().await?;
        Ok(StartedRepair {
            id: run.id().clone(),
            session: run.id().clone(),
            turn: run.turn().id().clone(),
            owner: self.owners.adopt(&run, is_detached),
        })
    }

    pub(super) async fn verdict(&self, session: &Session) -> Reply<RepairDetail> {
        verdict(&session.info().await?, |seq, limit| session.transcript_before(seq, limit)).await
    }

    /// The agent works at the repository's root, so that must be allowed too.
    async fn enter(&self, cwd: &Path) -> Reply<(PathBuf, RepairSettings)> {
        let folder = self.policy.folder(cwd)?;
        let settings = self.service.repair_settings(&folder).await?;
        self.policy.folder(&settings.repository)?;
        Ok((folder, settings))
    }
}

/// `page_before` reads the repair's transcript backwards.
pub async fn verdict<F: Future<Output = crate::Result<Vec<Event>>>>(
    repair: &SessionInfo,
    page_before: impl Fn(u64, usize) -> F,
) -> Reply<RepairDetail> {
    let (mut result, mut undone, mut seq, mut left) = (None, None, u64::MAX, TAIL);
    // A large event is a page by itself.
    while result.is_none() && left > 0 {
        let page = page_before(seq, left).await?;
        let Some(first) = page.first() else { break };
        (seq, left) = (first.seq(), left.saturating_sub(page.len()));
        for event in page.iter().rev() {
            match event.payload() {
                Payload::RepairResult(found) => result = Some(found.clone()),
                Payload::Notice(notice) if notice.code == "undone" => {
                    undone = undone.or(Some(true))
                }
                Payload::Rewound(rewound) if rewound.undone => undone = undone.or(Some(false)),
                _ => {}
            }
        }
    }
    Ok(RepairDetail {
        id: repair.id.clone(),
        session: repair.id.clone(),
        status: repair.status,
        result,
        undone: undone.unwrap_or_default(),
    })
}
