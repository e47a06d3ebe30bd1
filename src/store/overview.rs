//! How sessions stand: one of them, or counts over all.

use rusqlite::Row;

use super::{
    Db, SessionRef, Sql, events::SEQ_BITS, json_at, optional_json_at, streams::UPDATED, time_at,
    totals,
};
use crate::{
    Result, SessionId, SessionInfo, SessionSpec, SessionStatus, Stats,
    driver::{memory::Memory, session::Spending},
    plumbing::lock,
};

impl Db {
    pub fn info(&self, session: &SessionRef) -> Result<SessionInfo> {
        session.row(&self.connection, &info_columns(), read_info)
    }

    pub(super) fn info_by_key(&self, key: i64) -> Result<Option<SessionInfo>> {
        let sql =
            format!("SELECT {} FROM sessions WHERE key = ? AND id IS NOT NULL", info_columns());
        self.connection.one(&sql, [key], read_info)
    }

    pub fn stats(&self) -> Result<Stats> {
        let count = |rows: &str| {
            let sql = format!("SELECT count(*) FROM {rows}");
            self.connection.number(&sql, []).map(|count| count.unwrap_or(0) as u64)
        };
        let tally = |row: &Row| Ok((row.get(0)?, row.get::<_, i64>(1)? as u64));
        Ok(Stats {
            sessions: count("sessions WHERE id IS NOT NULL")?,
            ended_turns: self
                .connection
                .all("SELECT status, turns FROM endings", [], tally)?
                .into_iter()
                .collect(),
            running_turns: count("turns WHERE result_seq IS NULL AND delivery <> 'queued'")?,
            queued: count("turns WHERE result_seq IS NULL AND delivery = 'queued'")?,
            open_asks: count("asks")?,
            engine_processes: 0,
            tokens: totals::TOKENS.read(&self.connection)?,
            turn_times: totals::TURN_TIMES.read(&self.connection)?,
            commit_times: lock(&self.commit_times).clone(),
        })
    }
}

fn info_columns() -> String {
    let unfinished = "FROM turns WHERE session = sessions.key AND result_seq IS NULL";
    let (first, next) =
        (format!("(sessions.key << {SEQ_BITS})"), format!("((sessions.key + 1) << {SEQ_BITS})"));
    format!(
        "key, id, parent, title, created, {UPDATED}, memory, brief_spec, spending, last_turn, verdict, caveat,
         coalesce(
           (SELECT last_seq FROM streams WHERE session = sessions.key),
           (SELECT max(place) - {first} FROM events WHERE place > {first} AND place < {next}), 0) AS last_seq,
         (SELECT count(*) {unfinished} AND delivery = 'queued') AS queued,
         (SELECT count(*) {unfinished} AND delivery <> 'queued') AS in_flight,
         (SELECT count(*) FROM asks WHERE session = sessions.key) AS open_asks"
    )
}

fn read_info(row: &Row) -> Result<SessionInfo> {
    let (spec, memory): (SessionSpec, Memory) =
        (json_at(row, "brief_spec")?, json_at(row, "memory")?);
    let count = |column| row.get::<_, i64>(column).map(|count| count as u64);
    let (open_asks, queued) = (count("open_asks")?, count("queued")?);
    Ok(SessionInfo {
        id: SessionId::trusted(row.get::<_, String>("id")?),
        number: count("key")?,
        engine: spec.family,
        cwd: spec.cwd,
        posture: spec.posture,
        add_dirs: spec.add_dirs,
        network: spec.network,
        profile: spec.profile,
        worktree: spec.checkout.map(|checkout| checkout.info),
        parent: row.get::<_, Option<String>>("parent")?.map(SessionId::trusted),
        model: spec.model,
        handle: memory.handle,
        is_repair: spec.is_repair,
        title: row.get("title")?,
        meta: spec.meta,
        last_turn: optional_json_at(row, "last_turn")?,
        verdict: row.get::<_, Option<String>>("verdict")?.and_then(|word| word.parse().ok()),
        caveat: row.get("caveat")?,
        usage: json_at::<Spending>(row, "spending")?.session.usage,
        budget: spec.oversight.budget,
        hit: None,
        status: match (open_asks, count("in_flight")?, queued) {
            (1.., _, _) => SessionStatus::Waiting,
            (_, 1.., _) => SessionStatus::Running,
            (_, _, 1..) => SessionStatus::Queued,
            _ => SessionStatus::Idle,
        },
        queued,
        held: memory.hold.filter(|_| queued > 0).map(|hold| hold.cause),
        open_asks,
        last_seq: count("last_seq")?,
        created: time_at(row, "created")?,
        updated: time_at(row, "updated")?,
    })
}
