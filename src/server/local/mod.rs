//! The backend of one machine: a service, used through its public API within a policy.

mod authorize;
mod engines;
mod lists;
mod logins;
mod nesting;
mod owners;
mod policy_check;
mod repairs;
mod sessions;
mod work;

use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use serde_json::Value;

pub use self::policy_check::PolicyCheck;
use self::{
    logins::Logins,
    nesting::{ActiveFolders, WrittenFolders},
    owners::RepairOwners,
};
#[cfg(feature = "hub")]
pub use self::{repairs::verdict, sessions::pending};
use super::{
    Policy,
    backend::{ApiCall, Backend, Cursor, Following, OpenFeed},
    feed::FeedMessage,
    problem::{Problem, Reply},
    replies::{Engines, Hosts, Models, Summary, to_value},
};
use crate::{
    EngineInfo, Error, ErrorKind, Event, FeedEntry, FeedFilter, FeedItem, Listing, Posture, Result,
    Service, Session, SessionId, SessionInfo, vocabulary::SessionNews,
};

const PREFIX_CANDIDATES: usize = 100;

pub struct Local {
    service: Service,
    policy: Policy,
    name: String,
    /// Read once for its postures: asking the service looks for each program on disk.
    families: Vec<EngineInfo>,
    owners: RepairOwners,
    active_folders: ActiveFolders,
    written_folders: WrittenFolders,
    installing: tokio::sync::Mutex<()>,
    logins: Logins,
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
            active_folders: ActiveFolders::default(),
            written_folders: WrittenFolders::default(),
            installing: Default::default(),
            logins: Logins::default(),
        })
    }

    pub async fn resume_queues(&self) -> Result<()> {
        if !self.policy.reaches(Posture::Ask) {
            let all = self.service.sessions(self.listing(usize::MAX)).await?;
            all.iter()
                .filter(|info| info.last_seq > 0)
                .for_each(|info| self.written_folders.note(info));
        }
        // A session that was taken over has its engine and its background commands, even if it is idle.
        for live in self.service.live_sessions().await? {
            if live.owner.is_some_and(|owner| owner.pid == std::process::id()) {
                let _ = self
                    .claim_folder(&self.service.session(&live.session).await?.info().await?)
                    .await;
            }
        }
        for info in self.service.sessions(self.listing(usize::MAX).unfinished()).await? {
            if let Err(problem) = self.recover(&info).await {
                tracing::warn!(session = %info.id, code = problem.code, "queue not resumed");
            }
        }
        Ok(())
    }

    pub async fn drain(&self) {
        if self.service.config().keeps_for().is_none() {
            let _ = tokio::time::timeout(self.policy.drain, self.service.drain()).await;
        }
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
        self.authorize(&call.needs())?;
        Ok(match call {
            ApiCall::Hosts => to_value(Hosts { hosts: vec![self.describe()?] }),
            ApiCall::ForgetHost(_) => {
                return Err(Problem::conflict("this host is the server itself"));
            }
            ApiCall::Engines(_) => to_value(Engines { engines: self.engines()? }),
            ApiCall::Models(engine, _) => {
                to_value(Models { models: self.service.models(&engine).await? })
            }
            ApiCall::Install(engine, consent) => to_value(self.install(&engine, consent).await?),
            ApiCall::Account(engine, _) => to_value(self.service.account(&engine).await?),
            ApiCall::Login(engine, new) => {
                to_value(self.logins.start(&self.service, engine, new.flow).await?)
            }
            ApiCall::ShowLogin(engine, _) => to_value(self.logins.show(&engine).await?),
            ApiCall::CancelLogin(engine, _) => to_value(self.logins.cancel(&engine).await?),
            ApiCall::LoginCode(engine, given) => {
                to_value(self.logins.enter_code(&engine, &given.code).await?)
            }
            ApiCall::Threads(engine, query) => to_value(self.threads(&engine, query).await?),
            ApiCall::Skills(engine, folder) => to_value(self.skills(engine, folder).await?),
            ApiCall::Files(query) => to_value(self.files(query).await?),
            ApiCall::Stats => to_value(self.service.stats().await?),
            ApiCall::Sessions(page) => to_value(self.sessions(*page).await?),
            ApiCall::Approvals(page) => to_value(self.approvals(page).await?),
            ApiCall::Create(new) => to_value(self.create(*new).await?),
            ApiCall::Repository(change) => to_value(self.repository(change).await?),
            ApiCall::Plan(new) => to_value(self.plan(*new).await?),
            ApiCall::Repair(new) => to_value(self.repair(*new).await?),
            ApiCall::Session { id, owner, act } => {
                return self.act(&id, owner.as_deref(), act).await;
            }
        }?)
    }

    /// The store may be shared with the command line, whose sessions can be anywhere.
    async fn find(&self, id: &SessionId) -> Reply<(Session, SessionInfo)> {
        let session = match self.service.session(id).await {
            Err(error) if error.kind() == ErrorKind::NotFound && id.as_str().starts_with("s_") => {
                let ids = self
                    .service
                    .sessions(self.listing(PREFIX_CANDIDATES).id_prefix(id.as_str()))
                    .await?;
                let ids = ids.into_iter().map(|info| info.id).filter(SessionId::is_generated);
                self.service.session(&id.complete(ids)?).await?
            }
            session => session?,
        };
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

    fn follow(&self, id: SessionId, after: u64) -> BoxFuture<'_, Reply<Following>> {
        Box::pin(
            async move { Ok(self.find(&id).await?.0.events(after).map_err(Problem::from).boxed()) },
        )
    }

    fn feed(&self, filter: FeedFilter, after: Option<String>) -> BoxFuture<'_, Reply<OpenFeed>> {
        Box::pin(async move {
            let filter = match after {
                Some(cursor) => filter.after(cursor.parse()?),
                None => filter,
            };
            let feed = self
                .service
                .feed(self.policy.folders.iter().fold(filter, FeedFilter::under))
                .await?;
            let host = self.name.clone();
            let message = move |FeedEntry { cursor, item }| match item {
                FeedItem::Session(info) => {
                    let summary = Summary { info: *info, host: host.clone(), host_online: true };
                    FeedMessage::new(cursor, &SessionNews::changed(&summary.info.id, &summary))
                }
                item => FeedMessage::new(cursor, &item),
            };
            Ok((feed.start().to_string(), feed.map_ok(message).map_err(Problem::from).boxed()))
        })
    }

    fn hosts(&self) -> BoxStream<'static, Reply<Hosts>> {
        let hosts = self.describe().map(|host| Hosts { hosts: vec![host] });
        stream::iter([hosts.map_err(Problem::from)]).boxed()
    }
}
