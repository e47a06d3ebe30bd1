//! The backend of one machine: a service, used through its public API within a policy.

mod engines;
mod lists;
mod nesting;
mod owners;
mod repairs;
mod sessions;

use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture};
use serde_json::{Value, json};

use self::{nesting::ActiveFolders, owners::RepairOwners};
#[cfg(feature = "hub")]
pub use self::{repairs::verdict, sessions::pending};
use super::{
    Policy,
    backend::{ApiCall, Backend, Cursor, Feed},
    problem::{Problem, Reply},
};
use crate::{EngineInfo, Error, Event, Listing, Result, Service, Session, SessionId, SessionInfo};

pub struct Local {
    service: Service,
    policy: Policy,
    name: String,
    /// Read once for its postures: asking the service looks for each program on disk.
    families: Vec<EngineInfo>,
    owners: RepairOwners,
    worked: ActiveFolders,
    installing: tokio::sync::Mutex<()>,
}

impl Local {
    pub fn new(service: Service, policy: Policy, name: String) -> Result<Self> {
        if policy.folders.is_empty() {
            return Err(Error::invalid("the policy allows no folder"));
        }
        Ok(Self {
            families: service.engines(),
            owners: RepairOwners::new(policy.owner_grace),
            service,
            policy,
            name,
            worked: ActiveFolders::default(),
            installing: Default::default(),
        })
    }

    pub async fn resume_queues(&self) -> Result<()> {
        for info in self.service.sessions(self.listing(usize::MAX).unfinished()).await? {
            if let Err(problem) = self.recover(&info).await {
                tracing::warn!(session = %info.id, "its queue is left as it is: {}", problem.message);
            }
        }
        Ok(())
    }

    pub async fn drain(&self) {
        let _ = tokio::time::timeout(self.policy.drain, self.service.drain()).await;
    }

    async fn recover(&self, info: &SessionInfo) -> Reply<()> {
        if !info.is_repair {
            self.require_drivable(info)?;
            let _claim = self.claim_folder(info).await?;
            self.service.session(&info.id).await?.recover().await?;
        }
        Ok(())
    }

    async fn answer(&self, call: ApiCall) -> Reply<Value> {
        match call {
            ApiCall::Hosts => Ok(json!({"hosts": [self.describe()]})),
            ApiCall::ForgetHost(name) => {
                self.here(Some(name))?;
                Err(Problem::new(409, "conflict", "this host is the server itself"))
            }
            ApiCall::Engines(place) => {
                self.here(place.host).map(|()| json!({"engines": self.engines()}))
            }
            ApiCall::Models(engine, place) => {
                self.here(place.host)?;
                Ok(json!({"models": self.service.models(&engine).await?}))
            }
            ApiCall::Install(engine, consent) => self.install(&engine, consent).await,
            ApiCall::Stats => Ok(json!(self.service.stats().await?)),
            ApiCall::Sessions(page) => self.sessions(page).await,
            ApiCall::Approvals(page) => self.approvals(page).await,
            ApiCall::Create(new) => self.create(*new).await,
            ApiCall::Repository(change) => self.repository(change).await,
            ApiCall::Plan(new) => Ok(json!(self.plan(*new).await?)),
            ApiCall::Repair(new) => self.repair(*new).await,
            ApiCall::Session { id, owner, act } => self.act(&id, owner.as_deref(), act).await,
        }
    }

    /// The store may be shared with the command line, whose sessions can be anywhere.
    async fn find(&self, id: &SessionId) -> Reply<(Session, SessionInfo)> {
        let session = self.service.session(id).await?;
        let info = session.info().await?;
        if !self.policy.covers(&info.cwd) {
            return Err(Problem::forbidden(
                "folder_not_allowed",
                format!("session {id} works outside the allowed folders (--allow)"),
            ));
        }
        Ok((session, info))
    }

    fn listing(&self, limit: usize) -> Listing {
        self.policy.folders.iter().fold(Listing::newest(limit), Listing::under)
    }

    fn here(&self, host: Option<String>) -> Reply<()> {
        match host {
            Some(host) if host != self.name => Err(Problem::new(
                404,
                "not_found",
                format!("there is no host {host:?}; this server is {:?}", self.name),
            )),
            _ => Ok(()),
        }
    }
}

pub fn summary(info: &SessionInfo, host: &str, is_online: bool) -> Value {
    let mut summary = json!(info);
    (summary["host"], summary["host_online"]) = (host.into(), is_online.into());
    summary
}

impl Backend for Local {
    fn call(&self, call: ApiCall) -> BoxFuture<'_, Reply<Value>> {
        self.answer(call).boxed()
    }

    fn events(
        &self,
        id: SessionId,
        cursor: Cursor,
        limit: usize,
    ) -> BoxFuture<'_, Reply<Vec<Event>>> {
        Box::pin(async move {
            let (session, _) = self.find(&id).await?;
            Ok(match cursor {
                Cursor::After(seq) => session.transcript(seq, limit).await?,
                Cursor::Before(seq) => session.transcript_before(seq, limit).await?,
            })
        })
    }

    fn follow(&self, id: SessionId, after: u64) -> BoxFuture<'_, Reply<Feed>> {
        Box::pin(
            async move { Ok(self.find(&id).await?.0.events(after).map_err(Problem::from).boxed()) },
        )
    }
}
