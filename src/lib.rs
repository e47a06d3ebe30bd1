//! Drives coding agents, above all `codex app-server`, and also Claude Code, OpenCode and Gemini CLI:
//! no prompt lost or sent twice, every turn and approval ended exactly once, nothing left running.
//!
//! A [`Service`] holds a store of [`Session`]s. A session takes [`Prompt`]s, runs each as a
//! [`Turn`], and records all that happens as [`Event`]s, which any process can follow.
//!
//! ```no_run
//! use turnwire::{Answer, Config, Family, Payload, Posture, Prompt, Service, SessionSpec};
//!
//! # async fn example() -> turnwire::Result<()> {
//! let service = Service::open(Config::new(Config::default_data_dir()?)).await?;
//! let spec = SessionSpec::new(Family::CODEX, ".").posture(Posture::Ask);
//! let session = service.create(spec).await?;
//! let turn = session.send(Prompt::text("fix the build").key("ticket-42")).await?;
//!
//! let mut events = turn.events();
//! while let Some(event) = events.next().await {
//!     match event?.payload() {
//!         Payload::Text(message) => println!("{}", message.text),
//!         Payload::ApprovalRequest(ask) if session.awaits_answer(ask).await? => {
//!             session.answer(ask.id(), Answer::decline()).await?
//!         }
//!         _ => {}
//!     }
//! }
//! println!("{}", turn.wait().await?.status);
//! service.shutdown().await;
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[macro_use]
mod vocabulary;

mod driver;
#[cfg(feature = "hub")]
pub mod hub;
mod pace;
mod plumbing;
mod process;
#[cfg(feature = "repair")]
mod repair;
#[cfg(feature = "server")]
pub mod server;
mod service;
mod store;
#[cfg(feature = "testkit")]
pub mod testkit;
mod transport;
pub mod wire;
mod workspace;

#[cfg(feature = "repair")]
pub use repair::{BuildStep, Profile, Repair, RepairPlan, RepairRun, RepairSettings};
pub use service::{AcpAgent, Config, Events, Feed, InstallScope, Login, Service, Session, Turn};
#[cfg(feature = "doctor")]
pub use service::{Check, Diagnosis, Health};
pub use transport::run_keeper;
pub use vocabulary::{
    Account, AccountStatus, Answer, ApprovalPolicy, Ask, AskId, AskOption, AskType, Attachment,
    Budget, Choice, Decision, EngineInfo, EngineThread, Error, ErrorKind, Event, Family,
    FeedCursor, FeedEntry, FeedFilter, FeedItem, Forgotten, Fork, Histogram, Hit, HostTool,
    Landing, LastTurn, Limits, Listing, LiveSession, LoginFlow, LoginLink, McpServer, McpStatus,
    Mode, Model, Owner, Payload, Posture, PostureInfo, Price, Prompt, Question, RateLimit, Result,
    ReviewTarget, Rewind, Rule, SessionId, SessionInfo, SessionSpec, SessionStatus, Skill, Stats,
    StatusFilter, ThreadListing, TurnId, TurnResult, TurnStatus, Usd, WaitingFor, WhichTurn,
    Worktree, WorktreeInfo, payload,
};
