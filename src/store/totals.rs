//! Sums over all that has ever happened in the store.

use rusqlite::Connection;
use serde::{Serialize, de::DeserializeOwned};

use super::{Sql, json_at, to_json};
use crate::{Histogram, Result, payload::Usage};

pub const TOKENS: Total<Usage> = Total { name: "tokens", zero: Usage::default };
pub const TURN_TIMES: Total<Histogram> = Total { name: "turn_times", zero: Histogram::for_turns };
/// The last commit of the feed that search has indexed.
pub const INDEXED: Total<i64> = Total { name: "indexed", zero: i64::default };

pub struct Total<T> {
    name: &'static str,
    zero: fn() -> T,
}

impl<T: Serialize + DeserializeOwned> Total<T> {
    pub fn read(&self, db: &Connection) -> Result<T> {
        let sql = "SELECT total FROM totals WHERE name = ?";
        Ok(db.one(sql, [self.name], |row| json_at(row, "total"))?.unwrap_or_else(self.zero))
    }

    pub fn update(&self, db: &Connection, change: impl FnOnce(&mut T)) -> Result<usize> {
        let mut total = self.read(db)?;
        change(&mut total);
        db.run("REPLACE INTO totals VALUES (?, ?)", [self.name, &to_json(&total)?])
    }
}
