//! Gives a fork its parent's title, and copies of the turns that it remembers.

use std::path::PathBuf;

use rusqlite::{Connection, params};

use super::{
    SessionRef, Sql,
    events::{EVENTS, LAST_SEQ},
    to_json,
};
use crate::{Result, TurnId, plumbing::random};

pub struct Inheritance {
    pub parent: SessionRef,
    /// Each with whether the fork's files have its changes.
    pub turns: Vec<(TurnId, bool)>,
    /// The fork's own checkout, if it has one.
    pub root: Option<PathBuf>,
}

/// Each event keeps its number, plus one for the fork's first. Turns get new ids. Usage is left out,
/// because programs sum it, and so is a command that still runs in the parent.
pub(super) fn copy(db: &Connection, fork: &SessionRef, from: &Inheritance) -> Result<()> {
    let Inheritance { parent, turns, root } = from;
    let title: String = parent.row(db, "title", |row| Ok(row.get(0)?))?;
    db.run(
        "UPDATE sessions SET title = ?, parent = ? WHERE key = ?",
        params![title, parent.id.as_str(), fork.key],
    )?;

    let (prefix, [first, last]) = (format!("t_{:.14}_", random()), parent.places());
    // A steering prompt comes with the turn that it joined.
    let chosen = format!(
        "WITH listed AS (SELECT value ->> 0 AS id FROM json_each(?1)),
         chosen AS MATERIALIZED (SELECT id AS old, ?2 || position AS new FROM turns WHERE session = {} AND (id IN listed OR job = 'adopted'
           OR delivery = 'steered' AND (SELECT payload ->> 'into' FROM events WHERE place = {first} + result_seq) IN listed))",
        parent.key
    );
    let (listed, key, start) = (to_json(turns)?, fork.key, fork.place(1));
    let copy_turns = format!(
        "{chosen} INSERT INTO turns (session, id, job, approve, delivery, started, interrupted, after_seq, result_seq, content)
         SELECT {key}, new, job, approve, delivery, started, interrupted, after_seq + 1, result_seq + 1, '{{\"parts\":[]}}'
         FROM chosen JOIN turns ON id = old ORDER BY position"
    );
    let copy_events = format!(
        "{chosen}, parents (place, ts, kind, turn, agent, payload) AS ({EVENTS} WHERE place BETWEEN {first} AND {last})
         INSERT INTO events (place, ts, kind, turn, agent, payload)
         SELECT {start} + (place & {LAST_SEQ}), ts, kind, new, agent, iif(kind <> 'turn_result', payload,
           json_replace(payload, '$.into', (SELECT new FROM chosen WHERE old = payload ->> 'into')))
         FROM parents JOIN chosen ON old = turn WHERE kind NOT IN ('text_delta', 'tool_delta', 'usage', 'usage_update')
         AND (kind <> 'tool_call' OR payload ->> 'id' IN
           (SELECT payload ->> 'id' FROM events WHERE place BETWEEN {first} AND {last} AND kind = 'tool_result'))"
    );
    let copy_work = format!(
        "{chosen} INSERT INTO work (session, turn, memory, engine_turn, files, inherited, files_rewind)
         SELECT {key}, new, memory, engine_turn, iif(?3 IS NULL OR files ->> 'root' IS NULL, files, json_replace(files, '$.root', ?3)), 1, iif(value ->> 1, NULL, 0)
         FROM json_each(?1) JOIN chosen ON old = value ->> 0 JOIN work ON turn = old ORDER BY number"
    );
    // Each is used once, so none is cached.
    db.execute(&copy_turns, [&listed, &prefix])?;
    db.execute(&copy_events, [&listed, &prefix])?;
    db.execute(&copy_work, params![listed, prefix, root.as_ref().and_then(|root| root.to_str())])?;
    Ok(())
}
