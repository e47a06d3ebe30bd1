//! The lines that a session logs, made from its records.
//!
//! They hold ids, fixed words and numbers. No text from a user, a model or a tool may go into one, and
//! that includes an error's message, which can quote any of them.

use tracing::{Level, error_span, info, level_filters::LevelFilter, warn};

use crate::{
    Payload, TurnId,
    driver::{
        memory::Memory,
        session::{Delivery, Record},
    },
    payload::Lifecycle,
};

/// Called once its record has been committed.
type WriteLine = Box<dyn FnOnce() + Send>;

pub struct SessionLog {
    is_held: bool,
    engine_pid: Option<u32>,
}

impl SessionLog {
    pub fn new(memory: &Memory) -> Self {
        Self { is_held: memory.hold.is_some(), engine_pid: None }
    }

    pub fn lines(&mut self, records: &[Record]) -> Vec<WriteLine> {
        records.iter().filter_map(|record| self.line(record)).collect()
    }

    fn line(&mut self, record: &Record) -> Option<WriteLine> {
        match record {
            Record::Event(scope, payload) => event_line(scope.turn.as_ref(), payload),
            Record::Delivery(turn, Delivery::Sent | Delivery::Steered) => {
                line(Some(turn), || info!("prompt sent"))
            }
            Record::Delivery(turn, Delivery::Queued) => {
                line(Some(turn), || info!("prompt queued again"))
            }
            Record::Interrupted(turn) => line(Some(turn), || info!("interrupt asked for")),
            Record::Wait(wait, _) if wait.engine_pid != self.engine_pid => {
                self.engine_pid = wait.engine_pid;
                let pid = wait.engine_pid?;
                line(None, move || info!(pid, "engine in use"))
            }
            Record::Memory(memory) if memory.hold.is_some() != self.is_held => {
                self.is_held = !self.is_held;
                match memory.hold.clone() {
                    Some(hold) => line(None, move || {
                        warn!(code = hold.cause.code, until = hold.until, "queue held")
                    }),
                    None => line(None, || info!("hold lifted")),
                }
            }
            _ => None,
        }
    }
}

fn event_line(turn: Option<&TurnId>, payload: &Payload) -> Option<WriteLine> {
    match payload {
        Payload::Lifecycle(Lifecycle::Started(started)) => {
            let (version, posture, resumed) =
                (started.version.clone(), started.posture.as_str(), started.resumed);
            line(turn, move || info!(version, posture, resumed, "conversation opened"))
        }
        Payload::Lifecycle(Lifecycle::Stopped { expected, reason }) => {
            let (expected, reason) = (*expected, reason.clone());
            line(turn, move || info!(expected, reason, "conversation closed"))
        }
        Payload::TurnStart(_) => line(turn, || info!("turn started")),
        Payload::TurnResult(result) => {
            let (status, code) = (result.status.as_str(), result.code.clone());
            line(turn, move || info!(status, code, "turn ended"))
        }
        Payload::ApprovalRequest(ask) => {
            let (id, kind) = (ask.id.clone(), ask.kind.as_str());
            line(turn, move || info!(ask = id.as_str(), kind, "ask opened"))
        }
        Payload::ApprovalResolved(resolution) => {
            let (id, by) = (resolution.id.clone(), resolution.by.as_str());
            line(turn, move || info!(ask = id.as_str(), by, "ask closed"))
        }
        Payload::Notice(notice) => {
            let code = notice.code.clone();
            line(turn, move || info!(code, "notice recorded"))
        }
        Payload::Error(error) => {
            let code = error.code.clone();
            line(turn, move || warn!(code, "error recorded"))
        }
        Payload::RequestRefused(_) => line(turn, || info!("engine's request refused")),
        _ => None,
    }
}

fn line(turn: Option<&TurnId>, write: impl FnOnce() + Send + 'static) -> Option<WriteLine> {
    // A span costs more than a line, and is made even if none of these lines will be shown.
    let turn = turn.filter(|_| LevelFilter::current() >= Level::WARN).cloned();
    Some(Box::new(move || {
        let _span = turn.map(|turn| error_span!("turn", id = %turn).entered());
        write();
    }))
}
