//! A session's turns as a diff, a rewind or a fork needs them.

use std::path::PathBuf;

use super::Workspace;
use crate::{
    Error, ErrorKind, Result, Session, SessionSpec, WhichTurn,
    driver::{memory::Memory, session::TurnFiles},
    store::TurnWork,
    workspace::{ChangeSet, git::root_of},
};

pub struct History {
    pub spec: SessionSpec,
    pub memory: Memory,
    /// In the order in which they ran.
    pub turns: Vec<TurnWork>,
}

impl Session {
    pub(super) async fn history(&self) -> Result<History> {
        #[cfg(feature = "repair")]
        self.import_released_repairs().await?;
        let ((spec, memory), turns) =
            self.read(|db, session| Ok((db.spec(session)?, db.work(session)?))).await?;
        Ok(History { spec: self.shared.with_environment(&self.session, spec), memory, turns })
    }

    /// The turn's place in `history`. The last is the newest prompt's turn for which `stands` holds.
    pub(super) async fn place_of(
        &self,
        history: &History,
        which: &WhichTurn,
        stands: impl Fn(&TurnWork) -> bool,
    ) -> Result<usize> {
        let named = which.clone();
        let place = match self.read(move |db, session| db.turn_id(session, &named)).await? {
            Some(id) => history.turns.iter().position(|work| work.turn == id).ok_or_else(|| {
                Error::invalid(format!("turn {id} has not run by itself: it is queued, was never sent, joined another, or was adopted"))
            })?,
            None => history.turns.iter().rposition(|work| !work.is_engines && stands(work)).ok_or_else(|| {
                let message = format!("session {} has no turn that has run and still stands", self.id());
                Error::new(ErrorKind::NotFound, message)
            })?,
        };
        Ok(place)
    }
}

impl History {
    /// The root that the paths of these turns' changes start from, if any has a checkpoint.
    pub fn root<'a>(
        &self,
        turns: impl IntoIterator<Item = &'a TurnWork>,
    ) -> Result<Option<PathBuf>> {
        // The project may have moved since. No repository around it may take its place.
        let folder = self.spec.working_folder();
        let now = |root: &'a PathBuf| {
            if !root.exists() && root_of(folder) == Some(folder) {
                folder.into()
            } else {
                root.clone()
            }
        };
        let mut roots =
            turns.into_iter().filter_map(|work| work.files.as_ref()?.root.as_ref()).map(now);
        let first = roots.next();
        match roots.find(|other| Some(other) != first.as_ref()) {
            Some(other) => Err(Error::invalid(format!(
                "these turns worked in more than one repository, the later ones in {}; take those by themselves",
                other.display()
            ))),
            None if let Some(root) = first.as_ref().filter(|root| !root.exists()) => {
                Err(Error::invalid(format!(
                    "these turns worked in {}, which has gone; if it has moved, resume the session in its new place first",
                    root.display()
                )))
            }
            None => Ok(first),
        }
    }
}

impl TurnWork {
    /// Whether it may have changed files, and nothing says which.
    pub(super) fn lacks_checkpoint(&self) -> bool {
        self.files.as_ref().is_some_and(|files| files.root.is_none())
    }
}

impl Workspace {
    /// All that these turns changed. One with no checkpoint at its end has changed all that has changed since
    /// its start.
    pub(super) fn sum<'a>(
        &self,
        turns: impl IntoIterator<Item = &'a TurnFiles>,
    ) -> Result<ChangeSet> {
        let mut parts = Vec::new();
        for files in turns {
            if files.is_open() {
                parts.push(self.since(files)?.1.changes);
                break;
            }
            parts.extend(files.changes.as_deref().map(|id| self.changes(id)).transpose()?);
        }
        Ok(ChangeSet::sum(parts))
    }
}

pub fn why_no_checkpoints(spec: &SessionSpec) -> &'static str {
    if spec.connect.is_some() {
        "a remote engine's files have none"
    } else if spec.skips_checkpoints {
        "the session has them switched off"
    } else if root_of(spec.working_folder()).is_none() {
        "they are taken only in a git repository"
    } else {
        "the transcript says why, unless an earlier release ran it"
    }
}
