//! Pages of all hosts' sessions, and of their open asks.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    path::PathBuf,
    time::SystemTime,
};

use futures::future::join_all;

use super::{Front, hosts::unknown, sessions::summary};
use crate::{
    SessionInfo, StatusFilter,
    hub::{bus::Presence, records::SessionEntry},
    server::{
        bodies::{LIST_PAGE, ListOrder, Page, SessionPage, bad_cursor, page_length},
        problem::Reply,
        replies::{Approval, Approvals, Sessions},
    },
};

/// A session's place in a list: when it was made or last changed, its number on its host, and that host.
pub type Place<'a> = (u128, u64, &'a str);

pub fn place<'a>(order: Option<ListOrder>, host: &'a str, info: &SessionInfo) -> Place<'a> {
    let time = if order == Some(ListOrder::Updated) { info.updated } else { info.created };
    (time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis(), info.number, host)
}

pub fn cursor((created, number, host): Place, ask: &str) -> String {
    format!("{created}.{number}.{host}.{ask}")
}

pub fn read_cursor(after: &Option<String>) -> Reply<(Place<'_>, &str)> {
    let Some(after) = after else { return Ok(((u128::MAX, 0, ""), "")) };
    let mut parts = after.split('.');
    let mut read = || {
        Some((
            (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?),
            parts.next()?,
        ))
    };
    read().ok_or_else(bad_cursor)
}

impl Front {
    pub(super) async fn list_sessions(&self, page: SessionPage) -> Reply<Sessions> {
        let (status, meta) = (page.status()?, page.meta()?);
        if page.q.as_ref().is_some_and(|text| !text.trim().is_empty()) {
            return self.search(page).await;
        }
        let (limit, (after, _)) = (page_length(page.limit, LIST_PAGE)?, read_cursor(&page.after)?);
        let waiting = self.undelivered("*", None).await?;
        let is_wanted = |place @ (_, _, host): Place, entry: &SessionEntry| {
            // A prompt that waits for its host makes an idle session a queued one.
            let has_status = |status: StatusFilter| match waiting.get(&entry.info.id) {
                Some(turns) if !self.is_online(host) => {
                    status.fits(&summary(host, entry, false, turns.len()).info)
                }
                _ => status.fits(&entry.info),
            };
            place < after
                && status.is_none_or(has_status)
                && meta.iter().all(|(key, value)| entry.info.meta.get(key) == Some(value))
        };
        let mut found =
            self.newest((&page.host, &page.cwd), page.order, limit + 1, is_wanted).await?;
        let next = (found.len() > limit)
            .then(|| cursor(place(page.order, &found[limit - 1].0, &found[limit - 1].1.info), ""));
        found.truncate(limit);
        // Undelivered prompts suggest that a host has died, sooner than its missing heartbeat does.
        let doubtful = found
            .iter()
            .filter(|(host, entry)| waiting.contains_key(&entry.info.id) && self.is_online(host));
        let pings = Vec::from_iter(
            HashSet::<&String>::from_iter(doubtful.map(|(host, _)| host))
                .into_iter()
                .map(|host| async move { (host, self.bus.ping(host).await) }),
        );
        let presences: HashMap<_, _> = join_all(pings).await.into_iter().collect();
        let sessions = Vec::from_iter(found.iter().map(|(host, entry)| {
            let is_online = self.is_online(host)
                && presences.get(host).is_none_or(|presence| *presence == Presence::Here);
            summary(
                host,
                entry,
                is_online,
                waiting.get(&entry.info.id).filter(|_| !is_online).map_or(0, Vec::len),
            )
        }));
        Ok(Sessions { sessions, next, unsearched: Vec::new() })
    }

    /// By session from the newest, then by id, as on one machine.
    pub(super) async fn list_approvals(&self, page: Page) -> Reply<Approvals> {
        let (limit, (after, last)) =
            (page_length(page.limit, LIST_PAGE)?, read_cursor(&page.after)?);
        let (mut approvals, mut next) = (Vec::new(), None);
        for (host, entry) in self
            .newest((&page.host, &page.cwd), None, limit + 2, |place, entry| {
                place <= after && entry.info.open_asks > 0
            })
            .await?
        {
            let pending = self.pending(&host, &entry).await?;
            let asks = pending.asks.iter();
            let mut asks = Vec::from_iter(asks.filter_map(|ask| Some((ask["id"].as_str()?, ask))));
            asks.retain(|(id, _)| place(None, &host, &entry.info) < after || *id > last);
            asks.sort_by_key(|(id, _)| *id);
            for (id, ask) in asks {
                if approvals.len() == limit {
                    return Ok(Approvals { approvals, next });
                }
                approvals.push(Approval {
                    ask: ask.clone(),
                    session: entry.info.id.clone(),
                    host: host.clone(),
                });
                next = Some(cursor(place(None, &host, &entry.info), id));
            }
        }
        Ok(Approvals { approvals, next: None })
    }

    async fn newest(
        &self,
        (only_host, cwd): (&Option<String>, &Option<PathBuf>),
        order: Option<ListOrder>,
        limit: usize,
        is_wanted: impl Fn(Place, &SessionEntry) -> bool,
    ) -> Reply<Vec<(String, SessionEntry)>> {
        tokio::try_join!(self.hosts.refresh(), self.sessions.refresh())?;
        // A relative `cwd` starts from each host's first allowed folder.
        let folders: HashMap<_, _> = self.hosts.read(|table| {
            let hosts = table
                .rows
                .iter()
                .filter(|(name, _)| only_host.as_ref().is_none_or(|host| host == *name));
            hosts
                .map(|(name, row)| {
                    (
                        name.clone(),
                        row.value
                            .allow
                            .first()
                            .zip(cwd.as_ref())
                            .map(|(first, cwd)| first.join(cwd)),
                    )
                })
                .collect()
        });
        if let Some(host) = only_host.as_ref().filter(|_| folders.is_empty()) {
            return Err(unknown(host));
        }
        let is_there = |host: &str, entry: &SessionEntry| {
            folders
                .get(host)
                .is_some_and(|folder| folder.as_ref().is_none_or(|cwd| *cwd == entry.info.cwd))
        };
        Ok(self.sessions.read(|table| {
            let mut found = Vec::from_iter(table.sessions().filter(|(host, entry)| {
                is_there(host, entry) && is_wanted(place(order, host, &entry.info), entry)
            }));
            found.sort_unstable_by_key(|(host, entry)| Reverse(place(order, host, &entry.info)));
            found
                .into_iter()
                .take(limit)
                .map(|(host, entry)| (host.into(), entry.clone()))
                .collect()
        }))
    }
}
