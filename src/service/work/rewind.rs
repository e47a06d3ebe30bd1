//! Stores a planned rewind, and carries out one that is stored.

use super::{COPIES, blocking, object_id, rewind_plan::RewindPlan};
use crate::{
    Payload, Result, Rewind, Session,
    payload::{FileOutcomes, Message, Rewound},
    service::shared::Shared,
    store::{Claim, SessionRef},
    workspace::{self, Objects, named, names, restore},
};

impl Session {
    /// Puts the files and the agent's memory back to just before a turn, or takes such a rewind back.
    ///
    /// The session keeps its id and its transcript, which gets a `rewound` event. Only paths that those
    /// turns changed are touched. If one has been edited since, or a turn is unfinished, nothing happens and
    /// the error is a [`Conflict`](crate::ErrorKind::Conflict). Once a file has been touched, the rewind is
    /// finished even if this process is killed.
    pub async fn rewind(&self, rewind: Rewind) -> Result<Rewound> {
        let number =
            self.uncancelled(|this| async move { this.store_rewind(&rewind).await }).await?;
        self.watch().until(move |db, session| db.rewound(session, number)).await
    }

    async fn store_rewind(&self, rewind: &Rewind) -> Result<i64> {
        let version = self.read(|db, session| db.idle_version(session, "rewind")).await?;
        if self.read(|db, session| db.is_owned(session)).await? {
            // A rewind that is refused must not end the commands that still run in the background.
            self.plan_rewind(rewind).await?;
            self.command(|db, session| db.post_stop_if_idle(session)).await?;
            self.until_unowned().await?;
        }
        let RewindPlan { mut job, files, overruled } = self.plan_rewind(rewind).await?;
        let (mut _held, is_repair) = (None, self.info().await?.is_repair);
        if let Some((workspace, plan)) = files {
            let save = move || {
                // A repair that is running would take the undoing for its own agent's work.
                if is_repair && workspace.repository.own_folder().is_ok() {
                    workspace.repository.lock()?;
                }
                let id = workspace.save(&plan.steps)?;
                let replaced = plan.steps.changes.iter().filter_map(|step| step.before.content());
                workspace.objects.sync(object_id(&id)?, replaced).map_err(workspace::failed)?;
                Ok((Some(id), Some(workspace)))
            };
            (job.steps, _held) = blocking(save).await?;
        }
        let number =
            self.write_unowned(move |db, session| db.begin_rewind(session, &job, version)).await?;
        self.wake_actor();
        for (other, paths) in overruled {
            let message = format!(
                "session {} was forced back over the changes to {}",
                self.id(),
                named(&names(&paths))
            );
            let notice = Payload::Notice(Message::new("undone", message));
            // That session may have been forgotten by now.
            let _ = self.shared.store.write(move |db| db.annotate(&other, notice)).await;
        }
        Ok(number)
    }
}

/// The owner does this first, so no turn can begin in between.
pub async fn finish_rewind(shared: &Shared, session: &SessionRef, claim: &mut Claim) -> Result<()> {
    let Some(mut rewind) = claim.rewind.take() else { return Ok(()) };
    let job = &mut rewind.job;
    let mut failure = None;
    if let Some((root, steps)) = job.root.clone().zip(job.steps.clone()) {
        let folder = shared.data_folder()?.join(COPIES);
        let apply = move || {
            let objects = Objects::open(&folder).map_err(workspace::failed)?;
            Ok(objects
                .record(object_id(&steps)?)
                .map(|steps| restore::apply(&steps, &root, &objects)))
        };
        match blocking(apply).await? {
            Ok(mut paths) => {
                paths.kept.append(&mut job.event.paths.kept);
                paths.kept.sort();
                paths.kept.dedup();
                paths.restored.retain(|path| paths.kept.binary_search(path).is_err());
                job.event.paths = paths;
            }
            // Another try would fail too, and keep the session from all other work.
            Err(error) => {
                (job.event.files, failure) =
                    (false, Some(Payload::Error(workspace::failed(error).into())))
            }
        }
    }
    claim.stored.memory = job.memory_after.clone();
    let is_undo_of_repair = claim.spec.is_repair && job.undoes.is_none();
    let notice = summary(&job.event.paths).filter(|_| is_undo_of_repair);
    let notice = notice.map(|summary| Payload::Notice(Message::new("undone", summary))).or(failure);
    let session = session.clone();
    shared
        .store
        .write_patiently(&shared.closing, move |db| {
            db.finish_rewind(&session, &rewind, notice.clone())
        })
        .await
}

fn summary(FileOutcomes { restored, removed, .. }: &FileOutcomes) -> Option<String> {
    let parts = [("restored", restored), ("removed", removed)]
        .into_iter()
        .filter(|part| !part.1.is_empty());
    let parts = Vec::from_iter(parts.map(|(deed, paths)| format!("{deed} {}", named(paths))));
    (!parts.is_empty()).then(|| parts.join("; "))
}
