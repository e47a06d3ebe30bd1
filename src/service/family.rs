//! The family table: how each engine is found, launched and resumed, and what it accepts.

use std::{sync::Arc, time::Instant};

use crate::{
    Error, ErrorKind, Family, Limits, Result,
    driver::{codex, protocol::Dialect},
};

pub struct Row {
    pub name: &'static str,
    pub binary: &'static str,
    /// The variable that names its binary.
    pub binary_variable: &'static str,
    /// The variable that moves its home folder.
    pub home_variable: &'static str,
    pub npm_package: &'static str,
    pub arguments: &'static [&'static str],
    pub resume: Resume,
    /// The media types that it carries, besides text.
    pub media: &'static [&'static str],
}

/// How an engine gets its memory back.
#[derive(Clone, Copy)]
pub enum Resume {
    /// The handle goes to `thread/resume` on a running app-server.
    AppServer,
}

const TABLE: &[Row] = &[Row {
    name: "codex",
    binary: "codex",
    binary_variable: "TURNWIRE_CODEX_BIN",
    home_variable: "CODEX_HOME",
    npm_package: "@openai/codex",
    arguments: &["app-server"],
    resume: Resume::AppServer,
    media: &[
        "image/png",
        "image/jpeg",
        "image/gif",
        "image/webp",
        "audio/wav",
        "audio/mpeg",
        "audio/mp4",
        "audio/ogg",
    ],
}];

impl Row {
    pub fn of(family: &Family) -> Result<&'static Self> {
        TABLE.iter().find(|row| row.name == family.as_str()).ok_or_else(|| {
            let known: Vec<_> = TABLE.iter().map(|row| row.name).collect();
            Error::new(
                ErrorKind::Unsupported,
                format!("there is no engine {:?}; there is: {}", family.as_str(), known.join(", ")),
            )
        })
    }

    pub fn dialect(&self, now: Instant, limits: Arc<Limits>) -> Box<dyn Dialect> {
        match self.resume {
            Resume::AppServer => Box::new(codex::Connection::new(now, limits)),
        }
    }
}
