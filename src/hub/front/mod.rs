//! A hub: the backend that reaches every host. All that it knows, it has read from NATS.

mod feed;
mod hosts;
mod lists;
mod orders;
mod placement;
mod prompts;
mod purge;
mod replica;
mod search;
mod sessions;
mod transcript;

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_nats::jetstream::stream::Stream;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use self::{replica::Replica, transcript::Transcript};
use super::{
    Nats,
    bus::{Bus, PAUSE},
    layout::{self, Storage},
    records::{Registration, SessionRecord},
};
use crate::{
    Error, ErrorKind, Event, FeedFilter, Result, SessionId,
    plumbing::unless_it_panics,
    server::{
        Server,
        backend::{ApiCall, Backend, Cursor, Following, OpenFeed},
        problem::Reply,
        replies::{Hosts, to_value},
    },
};

/// How long the calls under way get to end when the hub stops.
const WIND_DOWN: Duration = Duration::from_secs(5);
const MOST_REPLICAS: usize = 5;

/// The settings of a hub. They are kept in NATS, so one that is not given stays as it is.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Hub {
    storage: Storage,
}

impl Hub {
    /// A hub that changes no setting. At first there is one copy of everything, kept for ever.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many servers of the cluster keep each stream, from 1 to 5.
    pub fn replicas(mut self, count: usize) -> Self {
        self.storage.replicas = Some(count);
        self
    }

    /// How long NATS keeps events and large messages: two minutes or more, or zero for ever.
    pub fn retention(mut self, time: Duration) -> Self {
        self.storage.retention = Some(time);
        self
    }

    /// Connects, sets up the streams, and reads the hosts and their sessions.
    pub async fn join(self, nats: Nats) -> Result<JoinedHub> {
        let Storage { replicas, retention } = self.storage;
        if replicas.is_some_and(|count| !(1..=MOST_REPLICAS).contains(&count)) {
            return Err(Error::invalid(format!("NATS keeps 1 to {MOST_REPLICAS} replicas")));
        } else if retention.is_some_and(|time| {
            !time.is_zero() && !(layout::DEDUPLICATION..=crate::Limits::NEVER).contains(&time)
        }) {
            return Err(Error::invalid(
                "the retention is from two minutes to some years, or 0 for ever",
            ));
        }
        let bus = Bus::connect(nats, layout::HUB_INBOX.into()).await?;
        if replicas > Some(1) && bus.client.server_info().cluster.is_none() {
            return Err(Error::invalid("replicas need a cluster, and this NATS server is alone"));
        }
        layout::prepare(&bus, self.storage).await?;
        let front = Arc::new(Front {
            hosts: Replica::new(&bus, layout::HOSTS).await?,
            sessions: Replica::new(&bus, layout::SESSIONS).await?,
            commands: bus.stream(layout::COMMANDS).await?,
            events: bus.stream(layout::EVENTS).await?,
            placing: Mutex::default(),
            calls: TaskTracker::new(),
            bus,
        });
        let (mut background, own) = (JoinSet::new(), front.clone());
        background.spawn(async move {
            // These never return. After a panic they begin again, or the hub would serve stale lists.
            loop {
                let work = async {
                    tokio::join!(
                        own.hosts.keep(),
                        own.sessions.keep(),
                        own.make_buckets_for_hosts(),
                        own.purge_forgotten()
                    )
                };
                unless_it_panics(work).await;
                tokio::time::sleep(PAUSE).await;
            }
        });
        tokio::try_join!(front.hosts.refresh(), front.sessions.refresh())?;
        Ok(JoinedHub { front, _background: background })
    }
}

/// A hub that is connected, ready to serve.
#[must_use]
pub struct JoinedHub {
    front: Arc<Front>,
    _background: JoinSet<()>,
}

impl JoinedHub {
    /// Serves until `stop`. Sessions go on without it.
    pub async fn serve(self, server: Server, stop: impl Future<Output = ()>) {
        let wind_down = async {
            self.front.calls.close();
            let _ = tokio::time::timeout(WIND_DOWN, self.front.calls.wait()).await;
        };
        server.run(Arc::new(self.front.clone()), stop, wind_down).await;
    }
}

impl fmt::Debug for JoinedHub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinedHub").finish_non_exhaustive()
    }
}

struct Front {
    bus: Bus,
    hosts: Replica<Registration>,
    sessions: Replica<SessionRecord>,
    commands: Stream,
    events: Stream,
    /// The hosts of the sessions that this hub is making right now. They count as load, so that a burst of
    /// new sessions does not all go to one host.
    placing: Mutex<Vec<std::sync::Weak<str>>>,
    calls: TaskTracker,
}

impl Front {
    async fn answer(self: &Arc<Self>, call: ApiCall) -> Reply<Value> {
        match call {
            ApiCall::Hosts => Ok(to_value(self.list_hosts().await?)?),
            ApiCall::ForgetHost(name) => self.forget_host(&name).await,
            ApiCall::Engines(place) => Ok(to_value(self.engines(place).await?)?),
            ApiCall::Stats => Ok(to_value(self.stats().await?)?),
            ApiCall::Sessions(page) => Ok(to_value(self.list_sessions(*page).await?)?),
            ApiCall::Approvals(page) => Ok(to_value(self.list_approvals(page).await?)?),
            ApiCall::Create(_) | ApiCall::Repair(_) => self.place(call).await,
            ApiCall::LoginCode(engine, _) => {
                let message = format!(
                    "that code is a secret, which is not sent through NATS; run `turnwire login {engine}` on the host"
                );
                Err(Error::new(ErrorKind::Unsupported, message).into())
            }
            ApiCall::Account(..)
            | ApiCall::Login(..)
            | ApiCall::ShowLogin(..)
            | ApiCall::CancelLogin(..)
            | ApiCall::Threads(..)
            | ApiCall::Skills(..)
            | ApiCall::Files(_)
            | ApiCall::Models(..)
            | ApiCall::Install(..)
            | ApiCall::Repository(_)
            | ApiCall::Plan(_) => self.forward(call).await,
            ApiCall::Session { id, owner, act } => self.act(&id, owner, act).await,
        }
    }
}

impl Backend for Arc<Front> {
    fn call(&self, call: ApiCall) -> BoxFuture<'_, Reply<Value>> {
        self.calls.track_future(self.answer(call)).boxed()
    }

    fn events(
        &self,
        id: SessionId,
        cursor: Cursor,
        limit: usize,
    ) -> BoxFuture<'_, Reply<Vec<Event>>> {
        Box::pin(async move {
            let transcript = Transcript::new(self, &self.find(&id).await?);
            Ok(match cursor {
                Cursor::After(seq) => transcript.after(seq, limit).await?,
                Cursor::Before(seq) => transcript.before(seq, limit).await?,
            })
        })
    }

    fn follow(&self, id: SessionId, after: u64) -> BoxFuture<'_, Reply<Following>> {
        Box::pin(
            async move { Ok(Transcript::new(self, &self.find(&id).await?).follow(after).await?) },
        )
    }

    fn feed(&self, filter: FeedFilter, after: Option<String>) -> BoxFuture<'_, Reply<OpenFeed>> {
        feed::open(self.clone(), filter, after).boxed()
    }

    fn hosts(&self) -> BoxStream<'static, Reply<Hosts>> {
        self.clone().follow_hosts().map(Ok).boxed()
    }
}
