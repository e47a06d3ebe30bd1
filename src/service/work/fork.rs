//! Makes a session that goes on from another's memory, and perhaps from its files.

use serde_json::Value;

use super::{blocking, history::History, worktrees::StartingFiles};
use crate::{
    Error, ErrorKind, Fork, Payload, Result, Session, SessionSpec, Worktree,
    driver::memory::Memory,
    payload::Message,
    service::{
        family::{Ability, Protocol},
        intake,
    },
    store::{Inheritance, TurnWork},
};

impl Session {
    /// A new session with the same settings and a copy of the engine's memory as it is now. Its
    /// transcript begins with a `forked` notice, and then has the turns that it remembers.
    pub async fn fork(&self) -> Result<Self> {
        self.fork_with(Fork::new()).await
    }

    /// The same, from an earlier turn or into a worktree.
    pub async fn fork_with(&self, fork: Fork) -> Result<Self> {
        self.require(Ability::Fork).await?;
        self.uncancelled(|this| async move { this.make_fork(fork).await }).await
    }

    async fn make_fork(&self, fork: Fork) -> Result<Self> {
        let history = self.history().await?;
        let row = self.shared.config.row(&history.spec.family)?;
        let last = match &fork.at {
            Some(which) => {
                Some(self.place_of(&history, which, |work| work.memory_rewind.is_none()).await?)
            }
            None => None,
        };
        let memory = match last {
            Some(place) => self.memory_after(&history, place).await?,
            None => self.pinned(&history.spec, history.memory.clone(), Vec::new()).await?,
        };
        let spec = SessionSpec { worktree: None, checkout: None, ..history.spec.clone() };
        let mut new = intake::session(intake::in_force(spec), &self.shared.config)?;
        new.memory = Memory { is_set_up: false, ..memory };
        let mut message = format!("forked from session {}", self.id());
        message.extend(last.map(|place| format!(" at turn {}", history.turns[place].turn)));

        if fork.has_worktree || history.spec.checkout.is_some() {
            let files = starting_files(&history, last)?;
            let setup = history.spec.worktree.as_ref().and_then(|worktree| worktree.setup.clone());
            if setup.is_some() && !new.spec.posture.can_ask() {
                message += "; its set-up is not run again, because that would run what the agent wrote outside the sandbox";
            }
            new.spec.worktree = Some(Worktree {
                base: history.spec.checkout.as_ref().map(|checkout| checkout.info.base.clone()),
                branch: None,
                setup: setup.filter(|_| new.spec.posture.can_ask()),
            });
            let missing = self.shared.make_worktree(&new.id, &mut new.spec, Some(files)).await?;
            message.extend(missing.map(|missing| format!("; {missing}")));
            new.memory.tell(&moved_note(&new.spec));
        }
        new.memory.has_moved = row.protocol == Protocol::Acp
            && (history.memory.has_moved || new.spec.checkout.is_some());
        // Claude Code's copy is fixed by its last entry. The others must be made before the parent goes on.
        let opens_now = new.memory.fork_of.is_some() && row.protocol != Protocol::StreamJson;
        new.first_event = Some(Payload::Notice(Message::new("forked", message)));
        new.inheritance = Some(Inheritance {
            parent: self.session.clone(),
            turns: remembered(&history.turns, last),
            root: new.spec.checkout.as_ref().map(|checkout| checkout.info.path.clone()),
        });
        let spec = new.spec.clone();
        let made = match self.shared.store_session(new).await {
            Ok(made) if opens_now && let Err(error) = made.request(None).await => {
                self.shared.discard_worktree(&spec).await;
                made.forget().await.and(Err(error))?
            }
            made => made?,
        };
        Ok(made)
    }

    async fn memory_after(&self, history: &History, place: usize) -> Result<Memory> {
        self.shared.config.row(&history.spec.family)?.require(Ability::Rewind)?;
        let (work, later) = (&history.turns[place], &history.turns[place + 1..]);
        if !work.has_ended {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("turn {} has not ended; wait for it", work.turn),
            ));
        }
        let rewind = match work.memory_rewind {
            Some(number) => {
                self.read(move |db, _| db.rewind(number)).await?.map(|rewind| rewind.job)
            }
            None => None,
        };
        let follows = |next: &TurnWork| {
            next.is_taken
                && !next.is_engines
                && rewind.as_ref().is_none_or(|rewind| next.number <= rewind.last_work)
        };
        if let Some(next) = later.iter().position(follows) {
            return self.memory_before(history, place + 1 + next, false).await;
        }
        // No turn went on from it, until now or until it was taken back.
        let memory = rewind.map_or_else(|| history.memory.clone(), |rewind| rewind.memory_before);
        self.pinned(&history.spec, memory, Vec::new()).await
    }

    /// A memory from which the engine makes a copy of that conversation, without the turns that have these ids.
    pub(super) async fn pinned(
        &self,
        spec: &SessionSpec,
        memory: Memory,
        without: Vec<String>,
    ) -> Result<Memory> {
        let pin = self.shared.config.row(&spec.family)?.pin;
        let own = crate::service::leasing::own_environment(spec)?;
        let environment = self.shared.config.launch_environment(own);
        blocking(move || {
            let has_history = memory.used || memory.last_taken.is_some();
            let point = if has_history { pin(&environment, &memory, &without)? } else { None };
            let (fork_of, fork_point) = match point {
                Some(point) => (memory.handle, point.0),
                // It has had no turn since it was itself a copy.
                None => (memory.fork_of, memory.fork_point),
            };
            let Memory { used, last_taken, receipts, defaults, note, instructions, .. } = memory;
            // The copy has what the engine keeps of one turn's options, and must undo that too.
            let (is_planning, had_other_model) = (memory.is_planning, memory.had_other_model);
            Ok(match fork_of {
                None => Memory::default(),
                fork_of => Memory {
                    fork_of,
                    fork_point,
                    used,
                    last_taken,
                    receipts,
                    defaults,
                    note,
                    instructions,
                    is_planning,
                    had_other_model,
                    ..Memory::default()
                },
            })
        })
        .await
    }
}

/// The agent remembers the paths of its parent's folder.
pub fn moved_note(spec: &SessionSpec) -> String {
    let folder = Value::from(spec.working_folder().to_string_lossy());
    format!(
        "You now work in {folder}, a copy of the folder of your earlier turns. Leave that one alone."
    )
}

/// The turns that the engine remembered at the end of the turn at `last`, each with whether its changes
/// stood then.
fn remembered(turns: &[TurnWork], last: Option<usize>) -> Vec<(crate::TurnId, bool)> {
    let through = last.map(|place| &turns[place]);
    // A rewind that took back an earlier turn, and came no sooner than that of the last, came after the last.
    let stood = |rewind: fn(&TurnWork) -> Option<i64>, work: &TurnWork| {
        rewind(work).is_none_or(|own| through.and_then(rewind).is_some_and(|last| last <= own))
    };
    let chosen = turns[..last.map_or(turns.len(), |place| place + 1)].iter();
    let chosen = chosen
        .filter(|work| work.has_ended && work.is_taken && stood(|work| work.memory_rewind, work));
    chosen.map(|work| (work.turn.clone(), stood(|work| work.files_rewind, work))).collect()
}

fn starting_files(history: &History, last: Option<usize>) -> Result<StartingFiles> {
    let Some(work) = last.map(|place| &history.turns[place]) else {
        return Ok(StartingFiles::Now(Box::new(history.spec.clone())));
    };
    let after = work.files.as_ref().and_then(|files| files.after.clone());
    after.map(StartingFiles::Checkpoint).ok_or_else(|| {
        Error::invalid(format!("turn {} has no checkpoint, so its files cannot be copied; fork with no turn to copy those of now", work.turn))
    })
}
