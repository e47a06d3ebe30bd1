//! The engine-neutral public types. Nothing here touches a runtime, a file or a clock.

#[macro_use]
mod words;

mod account;
mod answer;
mod ask;
mod budget;
mod error;
mod event;
mod extensions;
mod family;
mod feed;
mod id;
mod info;
mod limits;
mod listing;
mod live;
mod oversight;
pub mod payload;
mod prompt;
mod repair;
mod review;
mod rule;
#[cfg(feature = "server")]
mod schema;
mod spec;
mod stats;
mod threads;
mod usage;
mod work;

pub use account::{Account, AccountStatus, LoginFlow, LoginLink, RateLimit};
pub use answer::Answer;
pub use ask::{Ask, AskOption, AskType, Choice, Decision, Question};
pub use budget::Budget;
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use extensions::{McpServer, McpStatus, Skill};
pub use family::Family;
#[cfg(feature = "server")]
pub(crate) use feed::SessionNews;
pub use feed::{FeedCursor, FeedEntry, FeedFilter, FeedItem};
pub use id::{AskId, SessionId, TurnId};
pub use info::{EngineInfo, Hit, LastTurn, Model, PostureInfo, SessionInfo, SessionStatus};
pub use limits::Limits;
pub(crate) use limits::MAX_NAME_BYTES;
pub use listing::{Listing, StatusFilter};
pub use live::{LiveSession, Owner, WaitingFor};
pub(crate) use oversight::Oversight;
pub use payload::{Payload, TurnResult, TurnStatus};
pub use prompt::{ApprovalPolicy, Attachment, Mode, Prompt};
pub(crate) use prompt::{Content, Part, TurnOptions};
pub use review::ReviewTarget;
pub use rule::Rule;
pub(crate) use spec::Environment;
pub use spec::{HostTool, Posture, SessionSpec};
pub use stats::{Histogram, Stats};
pub(crate) use threads::PastTurn;
pub use threads::{EngineThread, ThreadListing};
pub use usage::{Price, Usd};
pub(crate) use work::Checkout;
pub use work::{Forgotten, Fork, Landing, Rewind, WhichTurn, Worktree, WorktreeInfo};
