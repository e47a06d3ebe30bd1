//! Our JSON-RPC calls on one connection: a cap on those in flight, deadlines, and retries.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::saving;
use crate::wire::jsonrpc::{self, Call, Id, RpcError};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
/// The waits add up to about 25 s.
const OVERLOAD_RETRIES: u32 = 9;

/// `P` says what each call is for, and comes back with its outcome.
#[derive(Serialize, Deserialize)]
pub struct Calls<P> {
    waiting: VecDeque<PendingCall<P>>,
    in_flight: BTreeMap<i64, PendingCall<P>>,
    next_id: i64,
    capacity: usize,
    retries: u32,
}

#[derive(Serialize, Deserialize)]
struct PendingCall<P> {
    call: Call,
    purpose: P,
    patience: Duration,
    retries: u32,
    /// While waiting, the earliest time to send. In flight, the deadline.
    #[serde(with = "saving")]
    time: Instant,
}

#[derive(Debug)]
pub enum CallError {
    Refused(RpcError),
    /// The engine may or may not have acted on it.
    Unanswered,
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // The reply to an unknown method lists every method there is.
            Self::Refused(error) => write!(f, "{:.600}", error.message),
            Self::Unanswered => {
                f.write_str("its reply was unreadable, or later than the limit `call`")
            }
        }
    }
}

impl<P> Calls<P> {
    /// One call at a time until [`widen`](Self::widen), so the first is the handshake.
    pub fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            in_flight: BTreeMap::new(),
            next_id: 1,
            capacity: 1,
            retries: OVERLOAD_RETRIES,
        }
    }

    /// For a protocol in which -32001 does not promise that the call had no effect.
    pub fn without_retries() -> Self {
        Self { retries: 0, ..Self::new() }
    }

    pub fn widen(&mut self, capacity: usize) {
        self.capacity = capacity;
    }

    pub fn submit(&mut self, not_before: Instant, call: Call, purpose: P, patience: Duration) {
        self.waiting.push_back(PendingCall {
            call,
            purpose,
            patience,
            retries: 0,
            time: not_before,
        });
    }

    /// The next frame that may be written now.
    pub fn poll_write(&mut self, now: Instant) -> Option<String> {
        if self.in_flight.len() >= self.capacity {
            return None;
        }
        let index = self.waiting.iter().position(|entry| entry.time <= now)?;
        let mut entry = self.waiting.remove(index)?;
        let id = self.next_id;
        self.next_id += 1;
        entry.time = now + entry.patience;
        let frame = jsonrpc::request(id, &entry.call.method, &entry.call.params);
        self.in_flight.insert(id, entry);
        Some(frame)
    }

    /// What the reply is for; `None` if the call has expired or is being retried.
    pub fn settle(&mut self, now: Instant, id: &Id, error: Option<&RpcError>) -> Option<P> {
        let Id::Number(id) = id else { return None };
        let mut entry = self.in_flight.remove(id)?;
        if error.is_some_and(|error| error.code == jsonrpc::OVERLOADED)
            && entry.retries < self.retries
        {
            entry.time = now + FIRST_BACKOFF * (1 << entry.retries);
            entry.retries += 1;
            self.waiting.push_front(entry);
            return None;
        }
        Some(entry.purpose)
    }

    pub fn poll_expired(&mut self, now: Instant) -> Option<P> {
        let (&id, _) = self.in_flight.iter().find(|(_, entry)| entry.time <= now)?;
        self.in_flight.remove(&id).map(|entry| entry.purpose)
    }

    /// Drops calls that have not been written yet. Those in flight will not be retried.
    pub fn withdraw(&mut self, mut unwanted: impl FnMut(&P) -> bool) {
        self.waiting.retain(|entry| !unwanted(&entry.purpose));
        for entry in self.in_flight.values_mut().filter(|entry| unwanted(&entry.purpose)) {
            entry.retries = OVERLOAD_RETRIES;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let sendable = self.waiting.iter().filter(|_| self.in_flight.len() < self.capacity);
        self.in_flight.values().chain(sendable).map(|entry| entry.time).min()
    }
}
