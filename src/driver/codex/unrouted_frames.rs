//! Frames for a thread that has no route yet.
//!
//! A sub-agent can speak before the item that names it, and a resumed thread before we have read
//! its history. Such frames wait here, and are replayed once the route exists.

use std::{collections::VecDeque, time::Instant};

use serde::{Deserialize, Serialize};

use crate::driver::saving;

const MAX_BYTES: usize = 16 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct UnroutedFrames {
    waiting: VecDeque<UnroutedFrame>,
    bytes: usize,
    claimed: VecDeque<String>,
}

#[derive(Serialize, Deserialize)]
struct UnroutedFrame {
    thread: String,
    frame: String,
    #[serde(with = "saving")]
    deadline: Instant,
}

impl UnroutedFrames {
    pub fn keep(&mut self, thread: &str, frame: &str, deadline: Instant) {
        self.bytes += frame.len();
        self.waiting.push_back(UnroutedFrame {
            thread: thread.into(),
            frame: frame.into(),
            deadline,
        });
    }

    pub fn claim(&mut self, thread: &str) {
        let frames = self.take(thread);
        self.claimed.extend(frames);
    }

    /// Forgets what is left over from an earlier use of this thread.
    pub fn discard(&mut self, thread: &str) {
        self.take(thread);
    }

    pub fn poll_claimed(&mut self) -> Option<String> {
        self.claimed.pop_front()
    }

    /// A frame that has waited too long, or that there is no room for.
    pub fn poll_abandoned(&mut self, now: Instant) -> Option<String> {
        let is_full = self.bytes > MAX_BYTES;
        let entry = self.waiting.pop_front_if(|entry| is_full || entry.deadline <= now)?;
        self.bytes -= entry.frame.len();
        Some(entry.frame)
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.waiting.front().map(|entry| entry.deadline)
    }

    fn take(&mut self, thread: &str) -> Vec<String> {
        let (taken, kept): (VecDeque<_>, _) =
            self.waiting.drain(..).partition(|entry| entry.thread == thread);
        self.waiting = kept;
        self.bytes -= taken.iter().map(|entry| entry.frame.len()).sum::<usize>();
        taken.into_iter().map(|entry| entry.frame).collect()
    }
}
