//! One connection to an app-server: the handshake, liveness, and routing by thread.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use serde::{Deserialize, Serialize};

use super::{
    link::{Link, OWN, Purpose},
    opening::{OpenProgress, ThreadOpener},
    releasing::Releasing,
    thread::Thread,
    unrouted_frames::UnroutedFrames,
};
use crate::{
    Error, ErrorKind, Limits,
    driver::{
        calls::{CallError, Calls},
        protocol::{Dialect, DialectInput, DialectOutput, LeaseId, Order, Report},
        saving,
    },
    payload::Message,
    wire::{
        codex::{
            InitializeParams, RequestClass, ServerRequest,
            delta_fast_path::DeltaFastPath,
            failure::Quotas,
            notification::{Notification, Update},
            params::{Call, INITIALIZED},
            reply,
            tool_log::LogRecord,
        },
        jsonrpc::{self, Frame, Id},
        salvage::{self, Head},
    },
};

const MAX_WARNINGS: usize = 32;

#[derive(Serialize, Deserialize)]
pub struct Connection {
    link: Link,
    states: BTreeMap<LeaseId, ThreadState>,
    is_ready: bool,
    /// Whether other clients use this server. A request for a thread that is not ours is then theirs.
    has_other_clients: bool,
    #[serde(with = "saving")]
    last_heard: Instant,
    #[serde(with = "saving")]
    probed_at: Option<Instant>,
    skipped_frames: u64,
    /// Set once two deltas in a row were for one item. It reads further ones without parsing the whole
    /// frame.
    #[serde(skip)]
    fast_path: Option<DeltaFastPath>,
}

/// Where one session is in its use of the connection.
#[derive(Serialize, Deserialize)]
enum ThreadState {
    Opening(Box<ThreadOpener>),
    Open(Box<Thread>),
    Closing(Releasing),
}

impl Connection {
    pub fn new(now: Instant, limits: Arc<Limits>) -> Self {
        let mut calls = Calls::new();
        calls.submit(
            now,
            InitializeParams::ours().into(),
            (OWN, Purpose::Initialize),
            limits.startup,
        );
        let link = Link {
            now,
            lease_id: OWN,
            limits,
            version: String::new(),
            unloads_at_once: false,
            quotas: Quotas::default(),
            warnings: Vec::new(),
            calls,
            routes: BTreeMap::new(),
            unrouted: UnroutedFrames::default(),
            output: VecDeque::new(),
        };
        Self {
            link,
            states: BTreeMap::new(),
            is_ready: false,
            has_other_clients: false,
            last_heard: now,
            probed_at: None,
            skipped_frames: 0,
            fast_path: None,
        }
    }

    fn order(&mut self, lease_id: LeaseId, order: Order) {
        if !self.expects_frames() {
            self.last_heard = self.link.now;
        }
        self.link.lease_id = lease_id;
        match (order, self.states.get_mut(&lease_id)) {
            (Order::Open(plan), _) => {
                self.has_other_clients |= plan.spec.connect.is_some();
                let opening = ThreadOpener::begin(&mut self.link, *plan);
                self.states.insert(lease_id, ThreadState::Opening(Box::new(opening)));
            }
            (Order::Raw(ticket, call), _) => {
                // A raw request may change the settings of any thread.
                for state in self.states.values_mut() {
                    if let ThreadState::Open(thread) = state {
                        thread.is_sealed = false;
                    }
                }
                self.link.call(call, Purpose::Raw(ticket));
            }
            (Order::Close, Some(ThreadState::Opening(opening))) => opening.close_when_open(),
            (Order::Close, Some(ThreadState::Open(thread))) => {
                let (threads, is_working) = (thread.ids(), thread.is_working());
                self.release(threads, is_working);
            }
            (Order::Close, Some(ThreadState::Closing(_))) => {}
            (Order::Close | Order::Detach, _) => self.end_lease(Report::Closed),
            (order, Some(ThreadState::Open(thread))) => thread.order(&mut self.link, order),
            (_, _) => {}
        }
    }

    fn release(&mut self, threads: Vec<String>, is_working: bool) {
        let lease_id = self.link.lease_id;
        self.link.calls.withdraw(|(owner, _)| *owner == lease_id);
        let releasing = Releasing::begin(&mut self.link, threads, is_working);
        self.states.insert(lease_id, ThreadState::Closing(releasing));
        self.advance_releases(|_, _| {});
    }

    /// Gives `news` to each release, ends the leases of those that are done, and begins the next archive.
    fn advance_releases(&mut self, mut news: impl FnMut(&mut Releasing, &mut Link)) {
        let (mut done, mut is_archiving, mut waiting) = (Vec::new(), false, Vec::new());
        for (&lease_id, state) in &mut self.states {
            let ThreadState::Closing(releasing) = state else { continue };
            self.link.lease_id = lease_id;
            news(releasing, &mut self.link);
            is_archiving |= releasing.is_archiving();
            if releasing.is_done() {
                done.push(lease_id);
            } else if releasing.awaits_archive() {
                waiting.push((lease_id, releasing));
            }
        }
        let next = waiting.into_iter().min_by_key(|(_, releasing)| !releasing.is_working());
        if let Some((lease_id, releasing)) = next.filter(|_| !is_archiving) {
            self.link.lease_id = lease_id;
            releasing.archive(&mut self.link);
        }
        for lease_id in done {
            self.link.lease_id = lease_id;
            self.end_lease(Report::Closed);
        }
    }

    fn end_lease(&mut self, last: Report) {
        let lease_id = self.link.lease_id;
        self.states.remove(&lease_id);
        self.link.routes.retain(|_, owner| *owner != lease_id);
        self.link.calls.withdraw(|(owner, _)| *owner == lease_id);
        self.link.report(last);
    }

    fn frame(&mut self, bytes: &[u8]) {
        if let Some(fast_path) = &self.fast_path
            && let Some(text) = fast_path.read(bytes)
            && let Some((thread, link)) =
                open_thread(&mut self.link, &mut self.states, &fast_path.thread)
        {
            link.delta(thread.agent(&fast_path.thread), &fast_path.item, &text);
        } else if let Err(why) = salvage::read(bytes, |line| self.dispatch(line)) {
            self.skip(bytes, &why);
        }
    }

    fn dispatch(&mut self, line: &str) -> serde_json::Result<()> {
        if let Some(notification) = Notification::at_once(line) {
            self.notified(notification, line);
            return Ok(());
        }
        match Frame::parse(line)? {
            Frame::Notification { method, params } => {
                self.notified(Notification::parse(&method, params)?, line)
            }
            Frame::Request { id, method, params } => {
                self.requested(id, ServerRequest::new(method, serde_json::from_str(params)?), line);
            }
            Frame::Reply { id, outcome } => {
                if let Some(call) =
                    self.link.calls.settle(self.link.now, &id, outcome.as_ref().err())
                {
                    self.replied(call, outcome.map_err(CallError::Refused));
                }
            }
        }
        Ok(())
    }

    fn notified(&mut self, notification: Notification<'_>, line: &str) {
        match notification {
            Notification::Delta { thread: id, item, text } => match self.thread(&id) {
                Some((thread, link)) => {
                    let is_run = link.delta(thread.agent(&id), &item, &text);
                    self.fast_path = is_run.then(|| DeltaFastPath::cut(line, &id, &item)).flatten();
                }
                None => self.keep_unrouted(&id, line),
            },
            Notification::Thread { thread: id, update } => match (self.thread(&id), update) {
                (Some((thread, _)), Update::Unloaded) if thread.agent(&id).is_none() => {
                    let error = Error::engine(
                        "codex unloaded the conversation at another client's request",
                    );
                    self.end_lease(Report::Gone { error, transient: true });
                }
                (Some((thread, link)), update) => thread.update(link, &id, update),
                // A shared server tells every client of these, for every thread.
                (None, Update::Idle) => {}
                (None, Update::Unloaded) => {
                    self.advance_releases(|releasing, _| releasing.unloaded(&id))
                }
                (None, _) => self.keep_unrouted(&id, line),
            },
            Notification::Quota(params) => {
                self.link.quotas.update(&params);
                self.each_thread(Thread::tell_limits);
            }
            Notification::Warning(warning) => self.warned(warning),
            Notification::Ignored => {}
        }
    }

    fn warned(&mut self, warning: Message) {
        if self.link.warnings.len() < MAX_WARNINGS && !self.link.warnings.contains(&warning) {
            self.link.warnings.push(warning.clone());
            self.each_thread(|thread, link| thread.warn(link, None, warning.clone()));
        }
    }

    fn each_thread(&mut self, mut act: impl FnMut(&mut Thread, &mut Link)) {
        for (&lease_id, state) in &mut self.states {
            if let ThreadState::Open(thread) = state {
                self.link.lease_id = lease_id;
                act(thread, &mut self.link);
            }
        }
    }

    fn requested(&mut self, id: Id, request: ServerRequest, line: &str) {
        let from = request.thread().unwrap_or_default().to_owned();
        if let Some((thread, link)) = self.thread(&from) {
            thread.request(link, &from, id, request);
        } else if from.is_empty()
            || request.class() == RequestClass::Unknown && !self.has_other_clients
            || self.link.routes.contains_key(&from)
        {
            self.link.write(super::thread::refusal(&id, &request));
        } else {
            self.keep_unrouted(&from, line);
        }
    }

    fn thread(&mut self, id: &str) -> Option<(&mut Thread, &mut Link)> {
        open_thread(&mut self.link, &mut self.states, id)
    }

    fn keep_unrouted(&mut self, thread: &str, line: &str) {
        if !self.link.routes.contains_key(thread) {
            self.link.unrouted.keep(thread, line, self.link.now + self.link.limits.call);
        }
    }

    fn replied(
        &mut self,
        (lease_id, purpose): (LeaseId, Purpose),
        outcome: Result<&str, CallError>,
    ) {
        let link = &mut self.link;
        link.lease_id = lease_id;
        match (purpose, self.states.get_mut(&lease_id)) {
            (Purpose::Initialize, _) => self.initialized(outcome),
            (Purpose::Raw(ticket), _) => {
                let reply = outcome.map(String::from).map_err(|error| {
                    let kind = if matches!(error, CallError::Unanswered) {
                        ErrorKind::Timeout
                    } else {
                        ErrorKind::Engine
                    };
                    Error::new(kind, format!("codex: {error}"))
                });
                link.report(Report::Reply(ticket, reply));
            }
            (purpose, Some(ThreadState::Closing(releasing))) => {
                releasing.replied(link, purpose, outcome);
                self.advance_releases(|_, _| {});
            }
            (purpose, Some(ThreadState::Opening(opening))) => {
                match opening.replied(link, purpose, outcome) {
                    Ok(OpenProgress::Waiting) => {}
                    Ok(OpenProgress::Open(thread)) => {
                        drop(self.states.insert(lease_id, ThreadState::Open(thread)))
                    }
                    Ok(OpenProgress::Unwanted(thread)) => {
                        self.release(thread.into_iter().collect(), false)
                    }
                    Err(error) => self.end_lease(Report::OpenFailed(error)),
                }
            }
            (purpose, Some(ThreadState::Open(thread))) => thread.replied(link, purpose, outcome),
            (_, _) => {}
        }
    }

    fn initialized(&mut self, outcome: Result<&str, CallError>) {
        let link = &mut self.link;
        let output = match outcome {
            Ok(result) => {
                link.version = reply::version(result);
                link.write(jsonrpc::notification(INITIALIZED));
                link.calls.widen(link.limits.calls_in_flight);
                self.is_ready = true;
                DialectOutput::Ready
            }
            Err(CallError::Unanswered) => {
                let limit = humantime::format_duration(link.limits.startup);
                let message = format!(
                    "codex did not answer the handshake within {limit} (the limit `startup`)"
                );
                DialectOutput::Broken(Error::new(ErrorKind::Timeout, message))
            }
            Err(error) => DialectOutput::Broken(Error::engine(format!(
                "codex refused the handshake: {error}"
            ))),
        };
        if !self.is_ready {
            link.calls.withdraw(|_| true);
        }
        link.output.push_back(output);
    }

    /// Gives up on a frame, without leaving either side waiting for it.
    fn skip(&mut self, start: &[u8], why: &str) {
        self.skipped_frames += 1;
        let count = self.skipped_frames;
        match Head::of(start) {
            Head { id: Some(id), method: None } => {
                if let Some(call) = self.link.calls.settle(self.link.now, &id, None) {
                    return self.replied(call, Err(CallError::Unanswered));
                }
            }
            Head { id: Some(id), .. } => {
                self.link.write(salvage::refusal(&id, why));
            }
            Head { id: None, .. } => {}
        }
        tracing::warn!(count, "skipped a frame from codex that {why}");
        self.each_thread(|thread, link| thread.frame_skipped(link, why));
    }

    fn tick(&mut self) {
        let now = self.link.now;
        if self.liveness_deadline().is_some_and(|deadline| deadline <= now) {
            if self.probed_at.is_some() {
                let limit = humantime::format_duration(self.link.limits.liveness);
                let message =
                    format!("codex is frozen: it sent nothing for {limit} (the limit `liveness`)");
                return self.link.output.push_back(DialectOutput::Broken(Error::engine(message)));
            }
            self.probed_at = Some(now);
            self.link.lease_id = OWN;
            self.link.call(Call::probe(), Purpose::Probe);
        }
        while let Some(call) = self.link.calls.poll_expired(now) {
            self.replied(call, Err(CallError::Unanswered));
        }
        self.each_thread(Thread::tick);
        self.advance_releases(Releasing::tick);
    }

    /// Half the limit passes in silence before a probe, and the other half after it.
    fn liveness_deadline(&self) -> Option<Instant> {
        let since = self.probed_at.unwrap_or(self.last_heard);
        (self.is_ready && self.expects_frames()).then(|| since + self.link.limits.liveness / 2)
    }

    fn expects_frames(&self) -> bool {
        !self.link.calls.is_idle() || self.threads().any(Thread::is_working)
    }

    fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.states.values().filter_map(|state| match state {
            ThreadState::Open(thread) => Some(&**thread),
            _ => None,
        })
    }

    fn settle_unrouted(&mut self) {
        while let Some(line) = self.link.unrouted.poll_claimed() {
            self.frame(line.as_bytes());
        }
        while let Some(line) = self.link.unrouted.poll_abandoned(self.link.now) {
            if !self.has_other_clients
                && let Ok(Frame::Request { id, method, params }) = Frame::parse(&line)
            {
                let request =
                    ServerRequest::new(method, serde_json::from_str(params).unwrap_or_default());
                self.link.write(super::thread::refusal(&id, &request));
            }
        }
    }
}

/// The open thread with this id, and the link, now serving its lease.
fn open_thread<'a>(
    link: &'a mut Link,
    states: &'a mut BTreeMap<LeaseId, ThreadState>,
    id: &str,
) -> Option<(&'a mut Thread, &'a mut Link)> {
    link.lease_id = *link.routes.get(id)?;
    match states.get_mut(&link.lease_id)? {
        ThreadState::Open(thread) => Some((thread, link)),
        _ => None,
    }
}

impl Dialect for Connection {
    fn handle(&mut self, now: Instant, input: DialectInput<'_>) {
        self.link.now = now;
        if matches!(input, DialectInput::Frame(_) | DialectInput::Oversized(_)) {
            (self.last_heard, self.probed_at) = (now, None);
        }
        match input {
            DialectInput::Order(lease_id, order) => self.order(lease_id, order),
            DialectInput::Frame(bytes) => self.frame(bytes),
            DialectInput::Oversized(start) => {
                self.skip(start, &salvage::too_long(self.link.limits.frame_bytes))
            }
            DialectInput::Tick => self.tick(),
        }
        self.settle_unrouted();
    }

    fn log(&mut self, now: Instant, line: &str) {
        self.link.now = now;
        if let Some(record) = LogRecord::parse(line)
            && let Some((thread, link)) = self.thread(&record.thread)
        {
            thread.logged(link, record);
        }
    }

    fn poll_output(&mut self) -> Option<DialectOutput> {
        let link = &mut self.link;
        link.output
            .pop_front()
            .or_else(|| link.calls.poll_write(link.now).map(DialectOutput::Write))
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let own = [
            self.link.calls.poll_timeout(),
            self.link.unrouted.poll_timeout(),
            self.liveness_deadline(),
        ];
        let of_leases = self.states.values().map(|state| match state {
            ThreadState::Opening(_) => None,
            ThreadState::Open(thread) => thread.poll_timeout(),
            ThreadState::Closing(releasing) => releasing.poll_timeout(),
        });
        own.into_iter().chain(of_leases).flatten().min()
    }
}
