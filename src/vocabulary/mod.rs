//! The engine-neutral public types. Nothing here touches a runtime, a file or a clock.

#[macro_use]
mod words;

mod answer;
mod ask;
mod error;
mod event;
mod id;
mod info;
mod limits;
mod listing;
mod live;
pub mod payload;
mod prompt;
mod repair;
#[cfg(feature = "server")]
mod schema;
mod spec;
mod stats;
mod work;

pub use answer::Answer;
pub use ask::{Ask, AskOption, AskType, Choice, Decision, Question};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use id::{AskId, SessionId, TurnId};
pub use info::{EngineInfo, Model, PostureInfo, SessionInfo, SessionStatus};
pub use limits::Limits;
pub(crate) use limits::MAX_NAME_BYTES;
pub use listing::Listing;
pub use live::{LiveSession, Owner, WaitingFor};
pub use payload::{Payload, TurnResult, TurnStatus};
pub use prompt::{ApprovalPolicy, Attachment, Mode, Prompt};
pub(crate) use prompt::{Content, Part};
pub(crate) use spec::Environment;
pub use spec::{Family, HostTool, Posture, SessionSpec};
pub use stats::{Histogram, Stats};
pub(crate) use work::Checkout;
pub use work::{Forgotten, Fork, Landing, Rewind, WhichTurn, Worktree, WorktreeInfo};
