//! Works out what a rewind or its undoing would do, and refuses one that would lose something.

use std::{collections::BTreeSet, path::Path};

use serde_json::Value;

use super::{
    Workspace,
    fork::moved_note,
    history::{History, why_no_checkpoints},
};
use crate::{
    Error, ErrorKind, Result, Rewind, Session, WhichTurn,
    driver::memory::Memory,
    payload::{FileOutcomes, Rewound},
    service::family::Ability,
    store::{RewindJob, SessionRef, StoredRewind, TurnWork},
    workspace::{self, TreePath, Version, named, names, restore::RestorePlan},
};

pub struct RewindPlan {
    pub job: RewindJob,
    /// With what it is to do to the files, which is not yet among the copies.
    pub files: Option<(Workspace, RestorePlan)>,
    /// The other sessions whose later changes a forced rewind takes back too, with those paths.
    pub overruled: Vec<(SessionRef, Vec<TreePath>)>,
}

impl Session {
    pub(super) async fn plan_rewind(&self, rewind: &Rewind) -> Result<RewindPlan> {
        let history = self.history().await?;
        let rewind = Rewind { memory: rewind.memory && !history.spec.is_repair, ..rewind.clone() };
        match &rewind.to {
            _ if !(rewind.files || rewind.memory) => {
                Err(Error::invalid("a repair has no memory to rewind"))
            }
            Some(which) => self.plan_going_back(&history, which, &rewind).await,
            None if rewind.force => Err(Error::invalid("the undoing of a rewind cannot be forced")),
            None => self.plan_undoing(&history, &rewind).await,
        }
    }

    async fn plan_going_back(
        &self,
        history: &History,
        which: &WhichTurn,
        rewind: &Rewind,
    ) -> Result<RewindPlan> {
        let has_files = |work: &TurnWork| rewind.files && work.files_rewind.is_none();
        let has_memory = |work: &TurnWork| rewind.memory && work.memory_rewind.is_none();
        let stands = |work: &TurnWork| has_files(work) || has_memory(work);
        let place = self.place_of(history, which, stands).await?;
        let (first, later) = (&history.turns[place], &history.turns[place..]);
        if !stands(first) {
            return Err(refusal(format!("turn {} has been taken back already", first.turn)));
        }
        let mut plan = RewindPlan::of(history, first, rewind);
        if let Some(remembered) = later.iter().position(has_memory) {
            plan.job.memory_after = self.memory_before(history, place + remembered, true).await?;
        }

        let turns = Vec::from_iter(later.iter().filter(|work| has_files(work)));
        if let Some(reason) = doubt(history, &turns).filter(|_| !rewind.force) {
            return Err(refusal(reason));
        }
        let Some(root) = history.root(turns.iter().copied())? else { return Ok(plan) };
        let (session_root, after) = (root.clone(), first.number);
        let others =
            self.read(move |db, session| db.others_changes(session, &session_root, after)).await?;
        let files = Vec::from_iter(turns.iter().filter_map(|work| work.files.clone()));
        let work = move |workspace: &mut Workspace| {
            let mut restoring = workspace.plan(&workspace.sum(&files)?)?;
            let touched =
                BTreeSet::from_iter(restoring.steps.files().map(|step| step.path.clone()));
            let mut overruled = Vec::new();
            // A later session may have made the very same change, which the bytes cannot show.
            for (session, changes) in others {
                let changes = workspace.changes(&changes)?;
                let paths = Vec::from_iter(
                    changes
                        .files()
                        .map(|change| change.path.clone())
                        .filter(|path| touched.contains(path)),
                );
                restoring.edited.extend_from_slice(&paths);
                overruled.extend((!paths.is_empty()).then_some((session, paths)));
            }
            Ok((restoring, overruled))
        };
        let ((restoring, overruled), workspace) = self.shared.in_workspace(&root, work).await?;
        plan.overruled = overruled;
        check(&restoring, &plan, history, rewind.force)?;
        if !rewind.memory {
            plan.tell_agent(
                "put these files back as they were before some of your turns",
                &restoring,
            );
        }
        Ok(plan.with_files(&root, workspace, restoring))
    }

    async fn plan_undoing(&self, history: &History, wanted: &Rewind) -> Result<RewindPlan> {
        let StoredRewind { number, job } = (self
            .read(|db, session| db.standing_rewind(session))
            .await?)
            .ok_or_else(|| refusal(format!("session {} has no rewind to take back", self.id())))?;
        let has_gone_on = history.turns.last().is_some_and(|last| last.number > job.last_work);
        let memory = job.event.memory && wanted.memory;
        if memory && has_gone_on {
            return Err(refusal(
                "turns have run since the rewind, so the memory cannot come back; --files-only brings back the files, and a fork can start at a turn that was taken back".into(),
            ));
        }
        let files = job.event.files;
        if files && !wanted.files || !files && !memory {
            return Err(refusal(
                "that would leave out what the last rewind did; undo all of it".into(),
            ));
        }
        let event = Rewound {
            files,
            memory,
            undone: true,
            paths: FileOutcomes::default(),
            ..job.event.clone()
        };
        let is_whole = !has_gone_on && memory == job.event.memory;
        let memory_after =
            if memory || is_whole { job.memory_before.clone() } else { history.memory.clone() };
        let (root, steps) = (job.root.clone(), job.steps.clone());
        let job = RewindJob {
            event,
            memory_before: history.memory.clone(),
            memory_after,
            undoes: Some(number),
            steps: None,
            ..job
        };
        let mut plan = RewindPlan { job, files: None, overruled: Vec::new() };
        let Some((root, steps)) = root.zip(steps) else { return Ok(plan) };

        let work = move |workspace: &mut Workspace| workspace.plan(&workspace.changes(&steps)?);
        let (restoring, workspace) = self.shared.in_workspace(&root, work).await?;
        // Nothing would lead to a copy of what it replaced. A file that has gone is no loss.
        let steps = restoring.steps.files().filter(|step| step.before != Version::Absent);
        let edited = BTreeSet::from_iter(&restoring.edited);
        let in_the_way = steps
            .map(|step| &step.path)
            .filter(|path| edited.contains(path))
            .chain(&restoring.blocked);
        if let paths @ [_, ..] = &names(in_the_way)[..] {
            return Err(refusal(format!(
                "{} changed after the rewind; move that away first",
                named(paths)
            )));
        }
        if !is_whole && !memory {
            plan.tell_agent("brought back earlier changes to these files", &restoring);
        }
        Ok(plan.with_files(&root, workspace, restoring))
    }

    /// The memory with which an engine goes on from just before the turn at `place`, in a copy of the
    /// conversation. Unless `is_exact`, it may also have what the engine then did unasked.
    pub(super) async fn memory_before(
        &self,
        history: &History,
        place: usize,
        is_exact: bool,
    ) -> Result<Memory> {
        let row = self.shared.config.row(&history.spec.family)?.clone();
        let advice = if is_exact { "; --files-only rewinds the files alone" } else { "" };
        let unsupported =
            |why: String| Error::new(ErrorKind::Unsupported, format!("{why}{advice}"));
        row.require(Ability::Rewind).map_err(|error| unsupported(error.to_string()))?;
        let then = &history.turns[place].memory;
        let is_left_out = |work: &&TurnWork| {
            work.memory.handle == then.handle && work.is_taken && (is_exact || !work.is_engines)
        };
        let left_out = Vec::from_iter(history.turns[place..].iter().filter(is_left_out));
        if let Some(first) = left_out.first().filter(|first| first.engine_turn.is_none()) {
            return Err(unsupported(format!(
                "the engine's memory has no known place before turn {}, which an earlier release ran or the engine began unasked",
                first.turn
            )));
        }
        let ids = left_out.iter().filter_map(|work| work.engine_turn.clone()).collect();
        let mut memory = self.pinned(&history.spec, then.clone(), ids).await?;
        let is_unaware =
            |work: &TurnWork| work.files_rewind.is_some() && work.memory_rewind.is_none();
        if memory.note.is_none() && history.turns[..place].iter().any(is_unaware) {
            memory.tell("The user has taken back some of your earlier changes. Read a file again before you rely on it.");
        }
        if history.turns[place].is_inherited && history.spec.checkout.is_some() {
            memory.tell(&moved_note(&history.spec));
        }
        Ok(Memory { is_set_up: history.memory.is_set_up, ..memory })
    }
}

impl RewindPlan {
    fn of(history: &History, first: &TurnWork, Rewind { files, memory, .. }: &Rewind) -> Self {
        let (to, paths) = (first.turn.clone(), FileOutcomes::default());
        let job = RewindJob {
            event: Rewound { to, files: *files, memory: *memory, undone: false, paths },
            first_work: first.number,
            last_work: history.turns.last().unwrap_or(first).number,
            root: None,
            steps: None,
            memory_before: history.memory.clone(),
            memory_after: history.memory.clone(),
            undoes: None,
        };
        Self { job, files: None, overruled: Vec::new() }
    }

    fn with_files(mut self, root: &Path, workspace: Workspace, restoring: RestorePlan) -> Self {
        self.job.root = Some(root.into());
        self.job.event.paths.kept = names(restoring.uncopied.iter().chain(&restoring.moved_in));
        Self { files: Some((workspace, restoring)), ..self }
    }

    fn tell_agent(&mut self, deed: &str, restoring: &RestorePlan) {
        let quoted = Vec::from_iter(
            restoring.steps.files().map(|step| Value::from(step.path.name()).to_string()),
        );
        if !quoted.is_empty() {
            let note = format!(
                "The user has {deed}: {}. Read them again before you rely on them.",
                named(&quoted)
            );
            self.job.memory_after.tell(&note);
        }
    }
}

impl Workspace {
    pub(super) fn plan(&self, changes: &workspace::ChangeSet) -> Result<RestorePlan> {
        RestorePlan::to_take_back(changes, &self.repository.root, &self.objects)
            .map_err(workspace::failed)
    }
}

/// Why it is not known what these turns changed.
fn doubt(history: &History, turns: &[&TurnWork]) -> Option<String> {
    let files = || turns.iter().filter_map(|work| Some((&work.turn, work.files.as_ref()?)));
    if history.spec.is_repair {
        return files().any(|(_, files)| files.is_late || files.is_open()).then(|| {
            "the repair died while its agent was at work, so its changes cannot be told from later ones; \
             force the undo (--force) to go back to the moment when the agent began"
                .into()
        });
    } else if let Some(work) = turns.iter().find(|work| work.lacks_checkpoint()) {
        let why = why_no_checkpoints(&history.spec);
        return Some(format!(
            "turn {} has no checkpoint ({why}); --memory-only leaves the files alone, and --force rewinds what it can",
            work.turn
        ));
    }
    let (turn, _) = files().find(|(_, files)| files.is_open())?;
    Some(format!(
        "turn {turn} has no checkpoint at its end; --force takes back every change since its start"
    ))
}

fn check(restoring: &RestorePlan, plan: &RewindPlan, history: &History, force: bool) -> Result<()> {
    let list = |paths: &[TreePath]| named(&names(BTreeSet::from_iter(paths)));
    let (what, verb) = if history.spec.is_repair { ("repair", "undo") } else { ("turn", "rewind") };
    let RestorePlan { blocked, edited, uncopied, moved_over, .. } = restoring;
    if !blocked.is_empty() {
        Err(refusal(format!("something else is now in the way of {}", list(blocked))))
    } else if !edited.is_empty() && !force {
        let others =
            BTreeSet::from_iter(plan.overruled.iter().map(|(session, _)| session.id.to_string()));
        let others =
            (!others.is_empty()).then(|| format!(", in {}", named(&Vec::from_iter(others))));
        Err(refusal(format!(
            "{} changed after the {what}{}; force the {verb} (--force) to overwrite that",
            list(edited),
            others.unwrap_or_default()
        )))
    } else if !moved_over.is_empty() && !force {
        Err(refusal(format!(
            "what is now at {} was moved there from a place that is not covered; move it back, or force the {verb} (--force)",
            list(moved_over)
        )))
    } else if !uncopied.is_empty() && !force {
        let paths = list(uncopied);
        Err(refusal(format!(
            "{paths} could not be copied beforehand; force the {verb} (--force) to restore the rest"
        )))
    } else {
        Ok(())
    }
}

fn refusal(why: String) -> Error {
    Error::new(ErrorKind::Conflict, format!("nothing was restored: {why}"))
}
