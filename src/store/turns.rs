//! The durable queue of prompts, and each turn's result.

use rusqlite::{Connection, Row, params};

use super::{
    Db, Durability, SessionRef, Sql,
    events::{Appender, event_at},
    failed, json_at, optional_json_at,
    ownership::Owners,
    to_json,
};
use crate::{
    ApprovalPolicy, Budget, Error, ErrorKind, Payload, Result, TurnId, TurnResult, TurnStatus,
    driver::session::{Delivery, Pending, PromptKind},
    vocabulary::{Content, Part},
};

const JOBS: [(PromptKind, &str); 4] = [
    (PromptKind::Prompt, "prompt"),
    (PromptKind::Steer, "steer"),
    (PromptKind::Compact, "compact"),
    (PromptKind::Review, "review"),
];
const DELIVERIES: [(Delivery, &str); 4] = [
    (Delivery::Queued, "queued"),
    (Delivery::Sent, "sent"),
    (Delivery::Steered, "steered"),
    (Delivery::Taken, "taken"),
];
const UNFINISHED: &str = "SELECT id, position, after_seq, job, approve, budget, delivery, started, interrupted FROM turns WHERE session = ? AND result_seq IS NULL";

/// A checked prompt, ready to be stored.
pub struct NewTurn {
    pub id: TurnId,
    pub key: Option<String>,
    pub kind: PromptKind,
    pub approve: ApprovalPolicy,
    pub budget: Budget,
    pub content: Content,
    pub title: String,
    /// Its `input` event and any notices.
    pub events: Vec<Payload>,
    pub queue_limit: usize,
}

#[derive(Clone)]
pub struct TurnRef {
    pub id: TurnId,
    pub position: i64,
    /// Its events come after this one.
    pub after_seq: u64,
}

impl TurnRef {
    fn read(row: &Row) -> Result<Self> {
        let id = TurnId::trusted(row.get::<_, String>("id")?);
        Ok(Self {
            id,
            position: row.get("position")?,
            after_seq: row.get::<_, i64>("after_seq")? as u64,
        })
    }
}

impl Db {
    /// Puts a prompt in the queue and on disk, or finds the earlier try of it.
    pub fn accept(&mut self, session: &SessionRef, turn: NewTurn) -> Result<TurnRef> {
        self.require_file()?;
        let turn =
            self.write(Durability::Synced, |db, owners| accept(db, owners, session, turn))?;
        self.watchers.wake(session.key);
        Ok(turn)
    }

    pub fn turn(&self, session: &SessionRef, id: &TurnId) -> Result<TurnRef> {
        let sql = "SELECT id, position, after_seq FROM turns WHERE id = ? AND session = ?";
        self.connection.one(sql, params![id.as_str(), session.key], TurnRef::read)?.ok_or_else(
            || Error::new(ErrorKind::NotFound, format!("session {} has no turn {id}", session.id)),
        )
    }

    pub fn unfinished(&self, session: &SessionRef) -> Result<Vec<TurnRef>> {
        self.connection.all(
            &format!("{UNFINISHED} ORDER BY position"),
            [session.key],
            TurnRef::read,
        )
    }

    pub fn queue(&self, session: &SessionRef) -> Result<Vec<TurnRef>> {
        let sql = format!("{UNFINISHED} AND delivery = 'queued' ORDER BY position");
        self.connection.all(&sql, [session.key], TurnRef::read)
    }

    /// An earlier release took output schemas of any size. Reading one could use up all memory, again at
    /// every start, so its size is checked first.
    pub fn content(&self, turn: &TurnId, json_bytes: usize) -> Result<Content> {
        let sql = "SELECT 1 FROM turns WHERE id = ?1 AND octet_length(content) > ?2
                   AND octet_length(content -> 'output_schema') > ?2";
        let values = params![turn.as_str(), i64::try_from(json_bytes).unwrap_or(i64::MAX)];
        if self.connection.has_row(sql, values)? {
            return Err(Error::past_limit(
                "the output schema is too large",
                "json_bytes",
                json_bytes,
            ));
        }
        content(&self.connection, turn)
    }

    /// Whether it is a steering prompt that the engine has, or had.
    pub fn has_joined_a_turn(&self, session: &SessionRef, turn: &TurnRef) -> Result<bool> {
        let sql = "SELECT 1 FROM turns WHERE position = ? AND delivery = 'steered'";
        Ok(match self.result(session, turn)? {
            Some(result) => result.status == TurnStatus::Merged,
            None => self.connection.has_row(sql, [turn.position])?,
        })
    }

    pub fn result(&self, session: &SessionRef, turn: &TurnRef) -> Result<Option<TurnResult>> {
        let db = &self.connection;
        session.require_exists(db)?;
        let seq = db.number("SELECT result_seq FROM turns WHERE position = ?", [turn.position])?;
        let Some(seq) = seq else { return Ok(None) };
        let event = event_at(db, session, seq)?;
        match Payload::decode(event.kind(), event.raw.get()) {
            Payload::TurnResult(result) => Ok(Some(result)),
            _ => {
                Err(failed(format_args!("the result of turn {} is from a later turnwire", turn.id)))
            }
        }
    }
}

pub(super) fn accept(
    db: &Connection,
    owners: &Owners,
    session: &SessionRef,
    turn: NewTurn,
) -> Result<TurnRef> {
    if let Some(earlier) = earlier_try(db, session, &turn)? {
        return Ok(earlier);
    }
    let sql = "SELECT count(*) FROM turns WHERE session = ? AND result_seq IS NULL";
    let waiting = db.number(sql, [session.key])?.unwrap_or(0);
    if waiting as usize >= turn.queue_limit {
        let message = format!(
            "{waiting} prompts are unfinished; the limit queued_prompts is {}",
            turn.queue_limit
        );
        return Err(Error::new(ErrorKind::QueueFull, message));
    }
    owners.living(db, session)?;
    let mut transcript = Appender::begin(db, session)?;
    let (id, after_seq) = (turn.id, transcript.seq);
    db.run(
        "INSERT INTO turns (session, id, key, job, approve, budget, delivery, after_seq, content) VALUES (?, ?, ?, ?, ?, nullif(?, '{}'), 'queued', ?, ?)",
        params![session.key, id.as_str(), turn.key, word(&JOBS, turn.kind), turn.approve.as_str(), to_json(&turn.budget)?, after_seq, to_json(&turn.content)?],
    )?;
    let position = db.last_insert_rowid();
    for (index, part) in (0i64..).zip(&turn.content.parts) {
        if let Part::Media { bytes, .. } = part {
            db.run("INSERT INTO blobs VALUES (?, ?, ?)", params![position, index, bytes])?;
        }
    }
    db.run(
        "UPDATE sessions SET title = ? WHERE key = ? AND title = ''",
        params![turn.title, session.key],
    )?;
    for payload in turn.events {
        transcript.append(&(&id).into(), payload)?;
    }
    transcript.finish()?;
    Ok(TurnRef { id, position, after_seq: after_seq as u64 })
}

fn earlier_try(db: &Connection, session: &SessionRef, turn: &NewTurn) -> Result<Option<TurnRef>> {
    let sql = "SELECT id, position, after_seq, session = ?2 AND job IN ('prompt', 'steer', 'review') AS is_ours FROM turns
               WHERE id = ?1 OR (session = ?2 AND key = ?3) ORDER BY session = ?2 AND key IS ?3 DESC";
    // A prompt that a host refused after a hub had accepted it is a turn with no content.
    let is_same =
        |earlier: Content| earlier.is_same_prompt(&turn.content) || earlier.parts.is_empty();
    let read = |row: &Row| Ok((TurnRef::read(row)?, row.get::<_, bool>("is_ours")?));
    match db.one(sql, params![turn.id.as_str(), session.key, turn.key], read)? {
        None => Ok(None),
        Some((earlier, true)) if is_same(content(db, &earlier.id)?) => Ok(Some(earlier)),
        Some((earlier, _)) => {
            let what = match (earlier.id == turn.id, turn.key.is_some()) {
                (true, true) => "id or key",
                (true, false) => "id",
                (false, _) => "key",
            };
            Err(Error::new(
                ErrorKind::Conflict,
                format!("this {what} was used for a different prompt, turn {}", earlier.id),
            ))
        }
    }
}

fn content(db: &Connection, turn: &TurnId) -> Result<Content> {
    let read =
        |row: &Row| Ok((row.get::<_, i64>("position")?, json_at::<Content>(row, "content")?));
    let missing = || failed(format_args!("part of the prompt of turn {turn} is missing"));
    let (position, mut content) = db
        .one("SELECT position, content FROM turns WHERE id = ?", [turn.as_str()], read)?
        .ok_or_else(missing)?;
    for (index, part) in (0i64..).zip(&mut content.parts) {
        if let Part::Media { bytes, .. } = part {
            let sql = "SELECT bytes FROM blobs WHERE turn = ? AND part = ?";
            *bytes = db.one(sql, [position, index], |row| Ok(row.get(0)?))?.ok_or_else(missing)?;
        }
    }
    Ok(content)
}

pub(super) fn queued(
    db: &Connection,
    session: &SessionRef,
    after: i64,
    through: i64,
) -> Result<Vec<Pending>> {
    let sql = format!(
        "{UNFINISHED} AND delivery = 'queued' AND position > ? AND position <= ? ORDER BY position"
    );
    db.all(&sql, [session.key, after, through], read_pending)
}

/// The prompts that were sent and have no result, and the engine's own unfinished turn.
pub(super) fn in_flight(
    db: &Connection,
    session: &SessionRef,
) -> Result<(Vec<Pending>, Option<TurnId>)> {
    let prompts = db.all(
        &format!("{UNFINISHED} AND delivery <> 'queued' AND job <> 'engine' ORDER BY position"),
        [session.key],
        read_pending,
    )?;
    let own = db.one(&format!("{UNFINISHED} AND job = 'engine'"), [session.key], |row| {
        Ok(row.get::<_, String>("id")?)
    })?;
    Ok((prompts, own.map(TurnId::trusted)))
}

/// A steering prompt that goes back into the queue becomes an ordinary prompt.
pub(super) fn set_delivery(db: &Connection, turn: &TurnId, delivery: Delivery) -> Result<usize> {
    let sql = "UPDATE turns SET delivery = ?1, job = iif(?1 = 'queued' AND job = 'steer', 'prompt', job) WHERE id = ?2";
    db.run(sql, [word(&DELIVERIES, delivery), turn.as_str()])
}

fn read_pending(row: &Row) -> Result<Pending> {
    let text = |column| row.get::<_, String>(column);
    let turn = TurnId::trusted(text("id")?);
    let mut pending = Pending::new(
        turn,
        row.get("position")?,
        meaning(&JOBS, &text("job")?)?,
        text("approve")?.parse()?,
    );
    pending.delivery = meaning(&DELIVERIES, &text("delivery")?)?;
    pending.budget = optional_json_at(row, "budget")?.unwrap_or_default();
    pending.has_started = row.get("started")?;
    pending.is_interrupted = row.get("interrupted")?;
    Ok(pending)
}

fn word<T: PartialEq>(table: &[(T, &'static str)], value: T) -> &'static str {
    table.iter().find(|entry| entry.0 == value).map_or("", |entry| entry.1)
}

fn meaning<T: Copy>(table: &[(T, &str)], word: &str) -> Result<T> {
    table
        .iter()
        .find(|entry| entry.1 == word)
        .map(|entry| entry.0)
        .ok_or_else(|| failed(format_args!("a turn is marked {word:?}")))
}
