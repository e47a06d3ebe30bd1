//! Holds each call to the policy, as its [`Needs`] say.

use std::path::Path;

use super::Local;
use crate::{
    Family, Posture, Service, SessionInfo,
    server::{
        needs::{NETWORK, Needs, PROFILE, SETUP, SessionKind, SessionNeeds},
        problem::{Problem, Reply},
    },
};

impl Local {
    /// Checks all but what depends on the call's session.
    pub(super) fn authorize(&self, needs: &Needs) -> Reply<()> {
        // With no `..`, a need that is added cannot be overlooked here.
        let Needs {
            host,
            folders,
            uses_repository,
            removes_worktree: _,
            reads_files,
            privileges,
            engine,
            posture,
            config,
            turn_budget,
            session_budget,
            session: _,
            effect: _,
        } = needs;
        if let Some(host) = host.filter(|host| *host != self.name) {
            let message = format!("there is no host {host:?}; this server is {:?}", self.name);
            return Err(Problem::not_found(message));
        }
        for what in privileges {
            self.policy.require(Posture::Ask, what)?;
        }
        if *reads_files {
            self.policy.require(Posture::ReadLocal, "finding files")?;
        }
        for folder in folders {
            self.policy.folder(folder)?;
        }
        if let Some(folder) = folders.first().filter(|_| *uses_repository) {
            self.require_repository(&self.policy.folder(folder)?)?;
        }
        if let Some((engine, posture)) = engine.as_ref().zip(*posture) {
            self.require_posture(engine, posture)?;
        }
        let (for_turns, for_sessions) = self.service.config().max_budgets();
        for (budget, ceiling, flag) in [
            (turn_budget, for_turns, "--max-budget"),
            (session_budget, for_sessions, "--max-session-budget"),
        ] {
            if let Some(budget) =
                budget.filter(|budget| budget.within(ceiling) != budget.or(ceiling))
            {
                let message =
                    format!("the budget {budget} is above this server's {flag} {ceiling}");
                return Err(Problem::forbidden("budget_not_allowed", message));
            }
        }
        config.map_or(Ok(()), |(config, kind)| {
            self.policy.settings(config, kind == SessionKind::Repair)
        })
    }

    /// Checks the rest. `owner` is the repair's secret, if one came with the call.
    pub(super) fn authorize_session(
        &self,
        needs: &Needs,
        info: &SessionInfo,
        owner: Option<&str>,
    ) -> Reply<()> {
        let SessionNeeds { kind, drives, ends } = needs.session;
        match kind {
            Some(SessionKind::Repair) if !info.is_repair => {
                let message = format!("session {} is not a repair", info.id);
                return Err(Problem::not_found(message));
            }
            Some(SessionKind::Conversation) if info.is_repair => {
                let message =
                    "a repair's settings are fixed, and it lists no skills or MCP servers";
                return Err(Problem::invalid(message));
            }
            _ => {}
        }
        if let Some(posture) = needs.posture {
            self.require_posture(&info.engine, posture)?;
        }
        if needs.uses_repository || needs.removes_worktree && info.worktree.is_some() {
            self.require_repository(&info.cwd)?;
        }
        if drives {
            self.require_drivable(info)?;
        }
        if ends && info.is_repair { self.owners.require(info, owner) } else { Ok(()) }
    }

    /// Checks a stored session against the policy. The command line may have made it with wider
    /// settings, and one of its folders may since have been replaced by a link.
    pub(super) fn require_drivable(&self, info: &SessionInfo) -> Reply<()> {
        if info.is_repair {
            return self.policy.require(Posture::Ask, "a repair");
        }
        let can_write = info.posture.can_write();
        let added = info.add_dirs.iter().filter(|_| can_write);
        for folder in [&info.cwd].into_iter().chain(added).filter(|folder| folder.exists()) {
            self.policy.folder(folder)?;
        }
        if info.network && can_write {
            self.policy.require(Posture::Ask, NETWORK)?;
        }
        if let Some(worktree) = &info.worktree {
            self.require_repository(&info.cwd)?;
            if worktree.setup.is_some() {
                self.policy.require(Posture::Ask, SETUP)?;
            }
        }
        if info.profile.is_some() {
            self.policy.require(Posture::Ask, PROFILE)?;
        }
        self.require_posture(&info.engine, info.posture)
    }

    /// A worktree has all of a repository's files, and a merge changes any of them.
    pub(super) fn require_repository(&self, folder: &Path) -> Reply<()> {
        let Some(root) = Service::repository_root(folder) else { return Ok(()) };
        self.policy.folder(&root)?;
        self.written_folders.refuse_repository(&root)
    }

    /// An unknown engine, or a posture that it lacks, passes: the service has a better error for those.
    pub(super) fn require_posture(&self, engine: &Family, posture: Posture) -> Reply<()> {
        self.policy.require(posture, &format!("the posture {posture}"))?;
        if self.policy.reaches(Posture::Ask) {
            return Ok(());
        }
        let families = self.families.iter().filter(|other| other.engine == *engine);
        families
            .flat_map(|family| &family.postures)
            .filter(|other| other.posture == posture)
            .try_for_each(|offered| self.policy.posture(offered))
    }
}
