//! Who owns each running repair, and whether they still follow it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use crate::{
    RepairRun, SessionId, SessionInfo, SessionStatus,
    plumbing::lock,
    server::{
        gate::is_same_secret,
        problem::{Problem, Reply},
    },
};

pub struct RepairOwners {
    grace: Duration,
    claims: Arc<Mutex<HashMap<SessionId, RepairOwnership>>>,
}

struct RepairOwnership {
    secret: String,
    /// When it is aborted, unless it is detached.
    deadline: Option<Instant>,
    /// Once a follower has shown the secret, no other counts as the owner.
    is_shown: bool,
}

impl RepairOwners {
    pub fn new(grace: Duration) -> Self {
        Self { grace, claims: Arc::default() }
    }

    /// Watches over a repair until it ends, and gives its owner's secret.
    pub fn adopt(&self, run: &RepairRun, is_detached: bool) -> String {
        let (run, claims, secret) =
            (run.clone(), self.claims.clone(), uuid::Uuid::new_v4().simple().to_string());
        let claim = RepairOwnership {
            secret: secret.clone(),
            deadline: (!is_detached).then(|| Instant::now() + self.grace),
            is_shown: false,
        };
        lock(&claims).insert(run.id().clone(), claim);
        tokio::spawn(async move {
            let abandoned = async {
                let deadline = || lock(&claims).get(run.id()).and_then(|claim| claim.deadline);
                while let Some(time) = deadline() {
                    if time <= Instant::now() {
                        tracing::info!(repair = %run.id(), "its owner has stopped following");
                        let _ = run.abandon().await;
                        break;
                    }
                    sleep_until(time).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                _ = run.turn().wait() => {}
                () = abandoned => {}
            }
            lock(&claims).remove(run.id());
        });
        secret
    }

    /// Notes a follower. If that keeps a repair alive, it gives how soon to say so again.
    pub fn attend(&self, id: &SessionId, secret: Option<&str>) -> Option<Duration> {
        let mut claims = lock(&self.claims);
        let claim = claims.get_mut(id).filter(|claim| claim.deadline.is_some())?;
        secret.map_or(!claim.is_shown, |secret| is_same_secret(secret, &claim.secret)).then(|| {
            (claim.deadline, claim.is_shown) =
                (Some(Instant::now() + self.grace), secret.is_some());
            self.grace / 5
        })
    }

    /// Fails if the repair is running and the secret is not its owner's.
    pub fn require(&self, repair: &SessionInfo, secret: Option<&str>) -> Reply<()> {
        let message = match lock(&self.claims).get(&repair.id) {
            _ if repair.status == SessionStatus::Idle => return Ok(()),
            Some(claim) if secret.is_some_and(|secret| is_same_secret(secret, &claim.secret)) => {
                return Ok(());
            }
            Some(_) => {
                "only the client that started this repair may end it, with the `owner` secret that it was given"
            }
            None => "this repair was not started through this server",
        };
        Err(Problem::forbidden("not_owner", message))
    }
}
