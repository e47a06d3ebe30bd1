//! Finds the sessions of a list, in a time that depends on the page and not on the store.
//!
//! Each condition can name the newest session, up to some key, that meets it. They take turns at that until
//! all name the same one, so the rarest sets the pace.

use std::{cmp::Reverse, path::MAIN_SEPARATOR_STR};

use rusqlite::{params_from_iter, types::Value};

use super::{Db, Sql, events::SEQ_BITS, streams::UPDATED, to_json, to_millis, words};
use crate::{Listing, Result, SessionInfo, SessionStatus, StatusFilter, TurnStatus};

/// Up to this many sessions are sorted by their update. More are dense enough to be met by walking that order.
const FEW: usize = 256;
const HIGHEST_KEY: i64 = i64::MAX >> SEQ_BITS;

struct Finder<'a> {
    db: &'a Db,
    listing: &'a Listing,
    query: Option<String>,
    /// Each takes the highest key and the lowest, and then its values.
    conditions: Vec<(String, Vec<Value>)>,
}

/// A session's key, and the place of its match if there is a search.
type Found = (i64, Option<i64>);

impl Db {
    /// Needs a snapshot.
    pub fn list(&self, listing: &Listing) -> Result<Vec<SessionInfo>> {
        let query = listing.search.as_deref().map(words::query);
        if query == Some(None) || listing.limit == 0 {
            return Ok(Vec::new());
        }
        let finder =
            Finder { db: self, listing, query: query.flatten(), conditions: conditions(listing)? };
        if listing.is_by_update { finder.by_update() } else { finder.by_key() }
    }
}

fn conditions(listing: &Listing) -> Result<Vec<(String, Vec<Value>)>> {
    let text = |text: &str| Value::from(text.to_owned());
    let newest = |column: &str, rows: &str| {
        format!(
            "SELECT {column} FROM {rows} AND {column} BETWEEN ?2 AND ?1 ORDER BY {column} DESC LIMIT 1"
        )
    };
    let mut all = Vec::new();
    let status = listing.status;
    if listing.is_waiting || status == Some(SessionStatus::Waiting.into()) {
        all.push((newest("session", "asks WHERE true"), Vec::new()));
    }
    if listing.is_unfinished
        || status == Some(StatusFilter::Held)
        || matches!(status, Some(StatusFilter::Now(SessionStatus::Queued | SessionStatus::Running)))
    {
        all.push((newest("session", "turns WHERE result_seq IS NULL"), Vec::new()));
    }
    if let Some(StatusFilter::LastTurn(outcome)) = status {
        let is_indexed = if outcome == TurnStatus::Completed {
            "true"
        } else {
            "last_turn ->> 'status' <> 'completed'"
        };
        let rows = format!("sessions WHERE last_turn ->> 'status' = ?3 AND {is_indexed}");
        all.push((newest("key", &rows), vec![text(outcome.as_str())]));
    }
    for (name, value) in &listing.meta {
        all.push((
            newest("session", "meta WHERE name = ?3 AND value = ?4"),
            vec![text(name), text(value)],
        ));
    }
    if let Some(cwd) = &listing.cwd {
        all.push((newest("key", "sessions WHERE cwd = ?3"), vec![text(&cwd.to_string_lossy())]));
    }
    // `join("")` adds a closing separator, so that `/a` does not match `/ab`.
    let roots =
        Vec::from_iter(listing.roots.iter().map(|root| root.join("").display().to_string()));
    let rows = "sessions WHERE substr(id, 1, length(?3)) = ?3
                AND (?4 = '[]' OR EXISTS (SELECT 1 FROM json_each(?4) WHERE instr(cwd || ?5, value) = 1))";
    let prefix = listing.id_prefix.as_deref().unwrap_or_default();
    all.push((
        newest("key", rows),
        vec![text(prefix), to_json(&roots)?.into(), text(MAIN_SEPARATOR_STR)],
    ));
    Ok(all)
}

impl Finder<'_> {
    /// The newest session in this range of keys that meets every condition.
    fn find(&self, lowest: i64, mut key: i64) -> Result<Option<Found>> {
        'again: while key >= lowest {
            for (sql, values) in &self.conditions {
                let range = [key, lowest].map(Value::from);
                let found =
                    self.db.connection.number(sql, params_from_iter(range.iter().chain(values)))?;
                if std::mem::replace(&mut key, found.unwrap_or(0)) != key {
                    continue 'again;
                }
            }
            let Some(query) = &self.query else { return Ok(Some((key, None))) };
            let place = self.db.newest_match(query, lowest, key)?.unwrap_or(0);
            if std::mem::replace(&mut key, place >> SEQ_BITS) == key {
                return Ok(Some((key, Some(place))));
            }
        }
        Ok(None)
    }

    fn newest_first(&self, mut highest: i64) -> impl Iterator<Item = Result<Found>> {
        std::iter::from_fn(move || {
            let found = self.find(1, highest).transpose()?;
            highest = found.as_ref().map_or(0, |(key, _)| key - 1);
            Some(found)
        })
    }

    fn page(&self, found: impl Iterator<Item = Result<Found>>) -> Result<Vec<SessionInfo>> {
        let Listing { status, search, limit, .. } = self.listing;
        let describe = |found: Result<Found>| {
            let (key, place) = found?;
            let Some(mut info) = self
                .db
                .info_by_key(key)?
                .filter(|info| status.is_none_or(|status| status.fits(info)))
            else {
                return Ok(None);
            };
            info.hit = place
                .zip(search.as_ref())
                .map(|(place, typed)| self.db.hit(place, typed, &info.title))
                .transpose()?;
            Ok(Some(info))
        };
        found.map(describe).filter_map(Result::transpose).take(*limit).collect()
    }

    fn before(&self) -> i64 {
        self.listing.before.min(HIGHEST_KEY as u64) as i64
    }

    fn by_key(&self) -> Result<Vec<SessionInfo>> {
        self.page(self.newest_first(self.before() - 1))
    }

    fn by_update(&self) -> Result<Vec<SessionInfo>> {
        let db = &self.db.connection;
        let end = (self.listing.updated_before.map_or(i64::MAX, to_millis), self.before());
        let is_filtered = self.query.is_some() || self.conditions.len() > 1;
        let few = self
            .newest_first(HIGHEST_KEY)
            .take(if is_filtered { FEW } else { 0 })
            .collect::<Result<Vec<_>>>()?;
        if is_filtered && few.len() < FEW {
            let sql = format!("SELECT {UPDATED} FROM sessions WHERE key = ?");
            let dated =
                few.into_iter().map(|found| Ok((db.number(&sql, [found.0])?.unwrap_or(0), found)));
            let mut dated = dated.collect::<Result<Vec<_>>>()?;
            dated.retain(|(updated, found)| (*updated, found.0) < end);
            dated.sort_by_key(|dated| Reverse(*dated));
            return self.page(dated.into_iter().map(|(_, found)| Ok(found)));
        }
        // A session's row does not have the time of its newest deltas.
        let sql =
            "SELECT updated, session FROM streams WHERE (updated, session) < (?, ?) ORDER BY 1, 2";
        let mut streaming: Vec<(i64, i64)> =
            db.all(sql, [end.0, end.1], |row| Ok(row.try_into()?))?;
        let mut statement = db.prepare_cached(
            "SELECT updated, key FROM sessions INDEXED BY sessions_by_update WHERE updated_second <= ?1 / 1000 AND (updated, key) < (?1, ?2)
             AND id IS NOT NULL AND key NOT IN (SELECT session FROM streams) ORDER BY updated_second DESC, updated DESC, key DESC",
        )?;
        let mut settled =
            statement.query_map([end.0, end.1], |row| <(i64, i64)>::try_from(row))?.peekable();
        let merged = std::iter::from_fn(|| {
            let is_later = |streamed: &mut (i64, i64)| !matches!(settled.peek(), Some(Ok(other)) if other > streamed);
            streaming.pop_if(is_later).map(Ok).or_else(|| settled.next())
        });
        self.page(
            merged
                .map(|dated| dated.map_err(Into::into).and_then(|(_, key)| self.find(key, key)))
                .filter_map(Result::transpose),
        )
    }
}
