//! Takes a checkpoint as each turn begins and ends, and adds what it finds to the commit that records that.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use super::{Workspace, lost_repair, scopes, secrets::Secrets};
use crate::{
    Payload, Result, SessionSpec, TurnId, TurnStatus,
    driver::session::{Delivery, Record, TurnFiles},
    payload::{Message, Origin, TurnStart},
    service::shared::Shared,
    store::SessionRef,
    workspace::{
        Checkpoint,
        git::root_of,
        named, names,
        patch::{Form, patch, without_content},
    },
};

/// After a crash, a file that changed this long after the turn's last event may have the user's edit.
const AFTERMATH: Duration = Duration::from_secs(10);

pub struct TurnCheckpoints {
    spec: Arc<SessionSpec>,
    pub turns: TurnsInProgress,
    /// When the engine ended the running turn, if that was while no process was listening.
    pub ended_at: Option<SystemTime>,
    /// Read when they are first needed.
    secrets: Option<Secrets>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TurnsInProgress {
    /// Those that began under this owner, or under one that it took the session over from.
    begun: Vec<TurnId>,
    /// Whether the engine has given a diff of its own for the running turn.
    has_engines_diff: bool,
}

/// What one checkpoint adds to a commit.
struct Taken {
    files: TurnFiles,
    events: Vec<Payload>,
}

impl TurnCheckpoints {
    /// `None` for a session that cannot write, which pays nothing.
    pub fn of(spec: &Arc<SessionSpec>) -> Option<Box<Self>> {
        let checkpoints = || Self {
            spec: spec.clone(),
            turns: TurnsInProgress::default(),
            ended_at: None,
            secrets: None,
        };
        spec.posture.can_write().then(|| Box::new(checkpoints()))
    }

    /// Keep the workspaces until the records are committed.
    pub async fn add_to(
        &mut self,
        shared: &Shared,
        session: &SessionRef,
        records: &mut Vec<Record>,
    ) -> Vec<Workspace> {
        let mut held = Vec::new();
        for record in std::mem::take(records) {
            match &record {
                Record::Delivery(turn, Delivery::Queued) => {
                    self.turns.begun.retain(|other| other != turn)
                }
                Record::Event(scope, Payload::Diff(_)) => {
                    self.turns.has_engines_diff |= scope.agent.is_none()
                }
                Record::Event(scope, Payload::TurnResult(result))
                    if let Some(turn) = &scope.turn =>
                {
                    let taken = self.after(shared, session, turn, records, &mut held).await;
                    add(records, turn, taken, "after");
                    if self.spec.is_repair && result.status == TurnStatus::Lost {
                        let files = newest_files(shared, turn, records).await.ok().flatten();
                        let result = lost_repair::result(shared, session, turn, files).await;
                        records.extend(result.ok().flatten());
                    }
                }
                _ => {}
            }
            let begins = match &record {
                Record::Delivery(turn, Delivery::Sent) => Some(turn),
                Record::Event(scope, Payload::TurnStart(TurnStart { origin: Origin::Engine })) => {
                    scope.turn.as_ref()
                }
                _ => None,
            };
            let begins = begins.filter(|turn| !self.turns.begun.contains(turn)).cloned();
            records.push(record);
            if let Some(turn) = begins {
                records.push(Record::Files(turn.clone(), Box::default()));
                add(records, &turn, self.before(shared, session, &mut held).await, "before");
                self.turns.begun.push(turn);
            }
        }
        held
    }

    async fn before(
        &self,
        shared: &Shared,
        session: &SessionRef,
        held: &mut Vec<Workspace>,
    ) -> Result<Option<Taken>> {
        let spec = self.spec.clone();
        // A repair takes its own, around its agent's work alone.
        let is_wanted = !spec.skips_checkpoints && spec.connect.is_none() && !spec.is_repair;
        let Some(root) = root_of(spec.working_folder()).filter(|_| is_wanted).map(PathBuf::from)
        else {
            return Ok(None);
        };
        // A turn that is handed over goes on, and needs its checkpoint.
        let closing = if shared.config.keep.is_some() { &shared.closed } else { &shared.closing };
        let (session, closing) = (session.clone(), closing.clone());
        let last = shared.store.read(move |db| db.last_files(&session)).await?;
        let take = move |workspace: &mut Workspace| {
            workspace.coverage.cancel = closing;
            let root = &workspace.repository.root;
            let last =
                last.and_then(|last| workspace.checkpoint(&last.after.or(last.before)?).ok());
            let checkpoint = workspace.scan(scopes(&spec, root), last.as_ref())?.checkpoint;
            let outside =
                spec.add_dirs.iter().filter(|folder| last.is_none() && !folder.starts_with(root));
            let outside = outside.map(|folder| folder.display().to_string()).collect();
            let events = Vec::from_iter(not_covered(&checkpoint, last.as_ref(), outside));
            Ok(Some(Taken { files: workspace.begin(&checkpoint, None)?, events }))
        };
        let (taken, workspace) = shared.in_workspace(&root, take).await?;
        held.push(workspace);
        Ok(taken)
    }

    async fn after(
        &mut self,
        shared: &Shared,
        session: &SessionRef,
        turn: &TurnId,
        uncommitted: &[Record],
        held: &mut Vec<Workspace>,
    ) -> Result<Option<Taken>> {
        let is_late = self.turns.begun.extract_if(.., |other| other == turn).count() == 0;
        let files = newest_files(shared, turn, uncommitted).await?;
        let Some((root, files)) =
            files.filter(TurnFiles::is_open).and_then(|files| Some((files.root.clone()?, files)))
        else {
            return Ok(None);
        };
        if self.secrets.is_none() {
            let spec = shared.with_environment(session, (*self.spec).clone());
            self.secrets = Some(Secrets::of(shared, &spec).await);
        }
        let secrets = self.secrets.clone().unwrap_or_default();
        let (session, id) = (session.clone(), turn.clone());
        let last_heard = if is_late {
            shared.store.read(move |db| db.last_heard(&session, &id)).await?
        } else {
            self.ended_at.take()
        };
        let has_engines_diff = std::mem::take(&mut self.turns.has_engines_diff);
        let (is_repair, limit) = (self.spec.is_repair, shared.limits.tool_output_bytes);
        let take = move |workspace: &mut Workspace| {
            let (scan, mut found) = workspace.since(&files)?;
            let later = BTreeSet::from_iter(
                last_heard.iter().flat_map(|time| scan.written_after(*time + AFTERMATH)),
            );
            let mut is_late = is_late;
            for change in
                found.changes.changes.iter_mut().filter(|change| later.contains(&change.path))
            {
                (change.has_others_edit, is_late) = (true, true);
            }
            let before = files.before.as_deref().map(|id| workspace.checkpoint(id)).transpose()?;
            let mut events =
                Vec::from_iter(not_covered(&scan.checkpoint, before.as_ref(), Vec::new()));
            if !found.lost.is_empty() {
                let lost = named(&names(&found.lost));
                events.push(notice(
                    "no_copy",
                    format!("{lost} went during this turn; git ignores that, so there is no copy"),
                ));
            }
            secrets.withhold(&mut found.changes, &workspace.repository.root);
            let diff = if is_repair {
                // Only the repair itself knows the secrets to keep out of its transcript.
                let why = "not shown, because the repair did not finish";
                without_content(&found.changes, &workspace.objects, why)
            } else {
                patch(&found.changes, &workspace.objects, Form::Readable, limit).diff
            };
            if is_late && !diff.files.is_empty() {
                let message = "this turn's changes were found after a crash, and include any that were made since";
                events.push(notice("checkpoint_late", message.into()));
            }
            // The engine's own diff may show an edit that the turn then took back.
            events.extend(
                (has_engines_diff || !diff.files.is_empty()).then_some(Payload::Diff(diff)),
            );
            let files =
                workspace.end(TurnFiles { is_late, ..files }, &scan.checkpoint, &found.changes)?;
            Ok(Some(Taken { files, events }))
        };
        let (taken, workspace) = shared.in_workspace(&root, take).await?;
        held.push(workspace);
        Ok(taken)
    }
}

async fn newest_files(
    shared: &Shared,
    turn: &TurnId,
    uncommitted: &[Record],
) -> Result<Option<TurnFiles>> {
    let newest = uncommitted.iter().rev().find_map(|record| match record {
        Record::Files(other, files) if other == turn => Some((**files).clone()),
        _ => None,
    });
    let turn = turn.clone();
    match newest {
        None => shared.store.read(move |db| db.files(&turn)).await,
        newest => Ok(newest),
    }
}

/// A checkpoint that failed costs the turn only a notice.
fn add(records: &mut Vec<Record>, turn: &TurnId, taken: Result<Option<Taken>>, when: &str) {
    let events = match taken {
        Ok(None) => Vec::new(),
        Ok(Some(Taken { files, events })) => {
            records.push(Record::Files(turn.clone(), Box::new(files)));
            events
        }
        Err(error) => {
            let message = format!(
                "no checkpoint was taken {when} this turn, so it has no true diff: {error}"
            );
            vec![notice("checkpoint_failed", message)]
        }
    };
    records.extend(events.into_iter().map(|event| Record::Event(turn.into(), event)));
}

/// Names what `earlier` did not name already.
fn not_covered(
    checkpoint: &Checkpoint,
    earlier: Option<&Checkpoint>,
    mut more: Vec<String>,
) -> Option<Payload> {
    let told = BTreeSet::from_iter(earlier.into_iter().flat_map(Checkpoint::uncovered));
    more.extend(checkpoint.uncovered().into_iter().filter(|name| !told.contains(name)));
    let message = || {
        format!(
            "diffs and rewinds do not cover what is ignored, very large or outside the repository: {}",
            named(&more)
        )
    };
    (!more.is_empty()).then(|| notice("not_covered", message()))
}

fn notice(code: &str, message: String) -> Payload {
    Payload::Notice(Message::new(code, message))
}
