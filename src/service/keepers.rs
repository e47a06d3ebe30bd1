//! The keepers of one store: where they are, and taking their engines over.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{
    Config, engine,
    shared::{Shared, stored_tag},
};
use crate::{
    Error, Result,
    process::sweep::ProcessTree,
    store::{KEEPERS, Store},
    transport::keeper::{KeeperFiles, KeeperLink},
};

/// A younger lock that is free may be about to be taken.
const NEWBORN: Duration = Duration::from_secs(10);

pub struct Keepers {
    folder: PathBuf,
    store_identity: String,
    /// The program, and how long it waits for a client, if this service has its own engines kept.
    pub ours: Option<(PathBuf, Duration)>,
    taking_over: tokio::sync::Mutex<()>,
}

impl Keepers {
    pub fn new(config: &Config, store: &Store) -> Result<Self> {
        let folder = config.data_dir.clone().unwrap_or_default().join(KEEPERS);
        let ours = |time| {
            if config.data_dir.is_none() {
                return Err(Error::invalid(
                    "a service in memory cannot keep engines; give it a data folder",
                ));
            }
            KeeperFiles::check(&folder)?;
            Ok((config.locate_keeper()?, time))
        };
        Ok(Self {
            ours: config.keep.map(ours).transpose()?,
            folder,
            store_identity: store.identity.clone(),
            taking_over: Default::default(),
        })
    }

    pub fn files(&self, engine: &str) -> KeeperFiles {
        KeeperFiles::new(&self.folder, engine)
    }

    /// Marks the engine and its keeper. They have no owner's tag, since they must outlive its sweep.
    pub fn tag(&self, engine: &str) -> String {
        stored_tag(&self.store_identity, engine)
    }

    pub async fn end(&self, engine: &str, patience: Duration) {
        KeeperLink::end(&self.files(engine), &mut ProcessTree::tagged(&self.tag(engine)), patience)
            .await;
    }
}

impl Shared {
    /// Takes over each engine that waits for a client, and clears up after keepers that have died.
    pub async fn take_over_all(self: &Arc<Self>) -> Result<()> {
        let keepers = &self.pool.keepers;
        for (engine, age) in KeeperFiles::list(&keepers.folder) {
            if self.pool.has(&engine) {
                continue;
            }
            let id = engine.clone();
            if self.store.read(move |db| Ok(db.is_keeper_alive(&id))).await? {
                self.take_over(&engine).await?;
            } else if age > NEWBORN {
                keepers.end(&engine, Duration::ZERO).await;
            }
        }
        Ok(())
    }

    /// Gives each of the engine's sessions an actor and its lease. An engine that we cannot go on with is
    /// ended. False if it is not to be had just now.
    pub async fn take_over(self: &Arc<Self>, engine: &str) -> Result<bool> {
        let keepers = &self.pool.keepers;
        let _alone = keepers.taking_over.lock().await;
        if self.closing.is_cancelled() || self.pool.has(engine) {
            return Ok(!self.closing.is_cancelled());
        }
        let (taken, id) = (engine::TakenOver::attach(&self.pool, engine).await, engine.to_owned());
        let (sessions, is_attended) = self.store.read(move |db| db.sessions_on(&id)).await?;
        let taken = match taken {
            Ok(Some(taken)) => taken,
            Err(error) if !is_attended => {
                tracing::warn!(engine, %error, "engine not taken over, and ended");
                keepers.end(engine, Duration::ZERO).await;
                return Ok(true);
            }
            Ok(None) | Err(_) => return Ok(false),
        };
        // A lease that is no session's is dropped, which closes it.
        let mut leases = taken.run();
        for (session, lease_id) in sessions {
            let rejoined = leases.remove(&lease_id);
            self.actors.notify(self, &session, |intent| {
                (intent.rejoined, intent.is_borrowed) = (rejoined, keepers.ours.is_none())
            });
        }
        Ok(true)
    }
}
