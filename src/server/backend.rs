//! What the routes need from whatever has the sessions. Calls are data, so they can travel.

use futures::{future::BoxFuture, stream::BoxStream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    bodies::*,
    feed::FeedMessage,
    problem::{Problem, Reply},
    replies::Hosts,
};
use crate::{
    AskId, Error, ErrorKind, Event, Family, FeedFilter, SessionId, TurnId,
    plumbing::unless_it_panics,
};

pub type Following = BoxStream<'static, Reply<Event>>;
/// The cursor at which it begins, and its messages.
pub type OpenFeed = (String, BoxStream<'static, Reply<FeedMessage>>);

pub trait Backend: Send + Sync {
    /// Gives one of the [`replies`](super::replies) as JSON, which a hub passes on as its host wrote it.
    fn call(&self, call: ApiCall) -> BoxFuture<'_, Reply<Value>>;

    /// The same, with a panic turned into an error.
    fn call_or_fail(&self, call: ApiCall) -> BoxFuture<'_, Reply<Value>> {
        let panicked = || Problem {
            status: 500,
            ..Error::panicked(ErrorKind::Engine, "answering a call").into()
        };
        Box::pin(async move {
            unless_it_panics(self.call(call)).await.unwrap_or_else(|| Err(panicked()))
        })
    }

    /// Up to `limit` stored events, in order.
    fn events(
        &self,
        session: SessionId,
        cursor: Cursor,
        limit: usize,
    ) -> BoxFuture<'_, Reply<Vec<Event>>>;

    /// The events after a number, then each new one.
    fn follow(&self, session: SessionId, after: u64) -> BoxFuture<'_, Reply<Following>>;

    /// What happens in all sessions after a cursor, or from now on.
    fn feed(&self, filter: FeedFilter, after: Option<String>) -> BoxFuture<'_, Reply<OpenFeed>>;

    /// The hosts as they are now, and again after each change.
    fn hosts(&self) -> BoxStream<'static, Reply<Hosts>>;
}

#[derive(Clone, Copy)]
pub enum Cursor {
    After(u64),
    Before(u64),
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApiCall {
    Hosts,
    ForgetHost(String),
    Engines(Where),
    Models(Family, Where),
    Install(Family, Installation),
    Account(Family, Where),
    Login(Family, NewLogin),
    ShowLogin(Family, Where),
    CancelLogin(Family, Where),
    /// A hub never sends it on.
    LoginCode(Family, LoginCode),
    Threads(Family, ThreadQuery),
    Skills(Family, Folder),
    Files(FolderFileQuery),
    Stats,
    Sessions(Box<SessionPage>),
    Approvals(Page),
    Create(Box<NewSession>),
    Repository(RepositoryChange),
    Plan(Box<NewRepair>),
    Repair(Box<NewRepair>),
    /// `owner` is the secret of a repair, if the caller gave one.
    Session {
        id: SessionId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        owner: Option<String>,
        act: Act,
    },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Show,
    Amend(Box<Amendment>),
    Forget,
    Prompt(Box<NewPrompt>),
    Turn(TurnId),
    Answer(AskId, NewAnswer),
    Interrupt(Option<TurnId>),
    Stop,
    Fork,
    /// A fork with an option. A plain one stays `Fork`, which any host reads.
    ForkWith(Forking),
    Diff(ChosenTurn),
    Rewind(Rewinding),
    Commit(Committing),
    Merge,
    Skills,
    Files(FileQuery),
    McpServers,
    Compact,
    Proceed,
    Release,
    /// Says that the caller follows. A repair that needs this answers with `again_ms`.
    Attend,
    Verdict,
    Cancel,
    Undo {
        force: bool,
    },
}

impl ApiCall {
    /// The session that it is for, or is to make.
    #[cfg(feature = "hub")]
    pub fn session(&self) -> Option<&SessionId> {
        match self {
            Self::Session { id, .. } => Some(id),
            Self::Create(new) => new.id.as_ref(),
            Self::Repair(new) => new.id.as_ref(),
            _ => None,
        }
    }
}
