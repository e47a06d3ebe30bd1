//! Frees a session's threads while the app-server lives on.
//!
//! An unsubscribed thread stays loaded and locked for a minute or more, unless the server is set to unload
//! it at once, as ours are from codex 0.177. Otherwise archiving unloads it, and unarchiving puts it back
//! where the user's own codex finds it. With an MCP server an archive can take two seconds, and every resume
//! waits behind it. So a connection makes one at a time.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::link::{Link, Purpose};
use crate::{
    driver::{calls::CallError, saving},
    wire::codex::{params::Call, reply},
};

/// Ending a thread's MCP servers takes two seconds.
const UNLOAD_PATIENCE: Duration = Duration::from_secs(5);
/// After waiting this long to be archived, an idle thread is left for the server to unload.
const QUEUE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Releasing {
    /// Sub-agents first, and the session's own last.
    threads: Vec<String>,
    loaded: Vec<String>,
    is_working: bool,
    phase: ReleasePhase,
}

#[derive(Serialize, Deserialize)]
enum ReleasePhase {
    Unloading {
        #[serde(with = "saving")]
        deadline: Instant,
    },
    AwaitingArchive {
        #[serde(with = "saving")]
        deadline: Option<Instant>,
    },
    Archiving,
    Finishing {
        replies: usize,
    },
}

impl Releasing {
    pub fn begin(link: &mut Link, threads: Vec<String>, is_working: bool) -> Self {
        // A thread that is still at work is never unloaded.
        let phase = if link.unloads_at_once && !is_working {
            for thread in &threads {
                link.call(Call::unsubscribe(thread), Purpose::Unsubscribe(thread.clone()));
            }
            ReleasePhase::Unloading { deadline: link.now + UNLOAD_PATIENCE }
        } else {
            ReleasePhase::awaiting_archive(link.now, is_working)
        };
        Self { loaded: threads.clone(), threads, is_working, phase }
    }

    pub fn is_done(&self) -> bool {
        match self.phase {
            ReleasePhase::Unloading { .. } | ReleasePhase::AwaitingArchive { .. } => {
                self.loaded.is_empty()
            }
            ReleasePhase::Archiving => false,
            ReleasePhase::Finishing { replies } => replies == 0,
        }
    }

    pub fn awaits_archive(&self) -> bool {
        matches!(self.phase, ReleasePhase::AwaitingArchive { .. })
    }

    pub fn is_working(&self) -> bool {
        self.is_working
    }

    pub fn is_archiving(&self) -> bool {
        matches!(self.phase, ReleasePhase::Archiving)
    }

    pub fn archive(&mut self, link: &mut Link) {
        if let Some(own) = self.threads.last() {
            link.call(Call::archive(own), Purpose::Archive);
            self.phase = ReleasePhase::Archiving;
        }
    }

    pub fn unloaded(&mut self, thread: &str) {
        self.loaded.retain(|loaded| loaded != thread);
    }

    pub fn replied(&mut self, link: &mut Link, purpose: Purpose, outcome: Result<&str, CallError>) {
        match (purpose, outcome, &mut self.phase) {
            (Purpose::Unsubscribe(thread), Ok(result), _) if reply::was_not_loaded(result) => {
                self.unloaded(&thread)
            }
            // A thread with no turns cannot be archived.
            (Purpose::Archive, Err(CallError::Refused(_)), _) => {
                self.finish(link, &[Call::unsubscribe])
            }
            // Sub-agents are archived with their parent.
            (Purpose::Archive, ..) => self.finish(link, &[Call::unarchive]),
            (Purpose::Release, _, ReleasePhase::Finishing { replies }) => *replies -= 1,
            _ => {}
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        match self.phase {
            ReleasePhase::Unloading { deadline } => Some(deadline),
            ReleasePhase::AwaitingArchive { deadline } => deadline,
            ReleasePhase::Archiving | ReleasePhase::Finishing { .. } => None,
        }
    }

    pub fn tick(&mut self, link: &mut Link) {
        if self.poll_timeout().is_none_or(|deadline| deadline > link.now) {
            return;
        }
        if self.awaits_archive() {
            self.finish(link, &[Call::end_commands, Call::unsubscribe]);
        } else {
            self.phase = ReleasePhase::awaiting_archive(link.now, self.is_working);
        }
    }

    fn finish(&mut self, link: &mut Link, last_calls: &[fn(&str) -> Call]) {
        for thread in &self.threads {
            last_calls.iter().for_each(|call| link.call(call(thread), Purpose::Release));
        }
        self.phase = ReleasePhase::Finishing { replies: self.threads.len() * last_calls.len() };
    }
}

impl ReleasePhase {
    /// Only an archive ends work that ignores an interrupt, so such a thread waits for as long as it takes.
    fn awaiting_archive(now: Instant, is_working: bool) -> Self {
        Self::AwaitingArchive { deadline: (!is_working).then(|| now + QUEUE_PATIENCE) }
    }
}
