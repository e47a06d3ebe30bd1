//! Pages of sessions and of open asks.

use std::{
    path::PathBuf,
    time::{Duration, UNIX_EPOCH},
};

use super::Local;
use crate::{
    Listing, SessionInfo,
    server::{
        bodies::{LIST_PAGE, ListOrder, Page, SessionPage, bad_cursor, page_length},
        problem::Reply,
        replies::{Approval, Approvals, Sessions, Verbatim},
    },
};

impl Local {
    pub(super) async fn sessions(&self, page: SessionPage) -> Reply<Sessions> {
        let (limit, order) =
            (page_length(page.limit, LIST_PAGE)?, page.order.unwrap_or(ListOrder::Created));
        let (status, mut listing) = (page.status()?, self.narrowed(&page.cwd, limit + 1)?);
        if let Some(status) = status {
            listing = listing.status(status);
        }
        for (key, value) in page.meta()? {
            listing = listing.meta(key, value);
        }
        if let Some(words) = page.q {
            listing = listing.search(words);
        }
        let number = |text: &str| text.parse::<u64>().map_err(|_| bad_cursor());
        let listing = match (order, page.after) {
            (ListOrder::Created, after) => {
                listing.before(after.as_deref().map_or(Ok(u64::MAX), number)?)
            }
            (ListOrder::Updated, None) => listing.by_update(),
            (ListOrder::Updated, Some(after)) => {
                let (millis, last) = after.split_once('.').ok_or_else(bad_cursor)?;
                let updated = UNIX_EPOCH + Duration::from_millis(number(millis)?.min(1 << 47));
                listing.updated_before(updated, number(last)?)
            }
        };
        let mut sessions = self.service.sessions(listing).await?;
        let cursor = |last: &SessionInfo| match order {
            ListOrder::Created => last.number.to_string(),
            ListOrder::Updated => {
                format!(
                    "{}.{}",
                    last.updated.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis(),
                    last.number
                )
            }
        };
        let next = (sessions.len() > limit).then(|| cursor(&sessions[limit - 1]));
        sessions.truncate(limit);
        let sessions = sessions.into_iter().map(|info| self.summary(info)).collect();
        Ok(Sessions { sessions, next, unsearched: Vec::new() })
    }

    /// By session from the newest, then by id: an order in which a closed ask still has a place.
    pub(super) async fn approvals(&self, page: Page) -> Reply<Approvals> {
        let limit = page_length(page.limit, LIST_PAGE)?;
        let (number, last) = page
            .after
            .as_deref()
            .map_or(Some((u64::MAX, "")), |after| {
                after.split_once('.').and_then(|(number, ask)| Some((number.parse().ok()?, ask)))
            })
            .ok_or_else(bad_cursor)?;
        let listing =
            self.narrowed(&page.cwd, usize::MAX)?.waiting().before(number.saturating_add(1));
        let (mut approvals, mut cursor) = (Vec::new(), None);
        for info in self.service.sessions(listing).await? {
            // It may have been forgotten just now.
            let Ok(session) = self.service.session(&info.id).await else { continue };
            let mut asks = session.open_asks().await?;
            asks.retain(|ask| info.number < number || ask.id().as_str() > last);
            asks.sort_by(|a, b| a.id().cmp(b.id()));
            for ask in asks {
                if approvals.len() == limit {
                    return Ok(Approvals { approvals, next: cursor });
                }
                approvals.push(Approval {
                    ask: Verbatim::new(&ask)?,
                    session: info.id.clone(),
                    host: self.name.clone(),
                });
                cursor = Some(format!("{}.{}", info.number, ask.id()));
            }
        }
        Ok(Approvals { approvals, next: None })
    }

    fn narrowed(&self, cwd: &Option<PathBuf>, limit: usize) -> Reply<Listing> {
        let folder = cwd.as_deref().map(|cwd| self.policy.folder(cwd)).transpose()?;
        Ok(match folder {
            Some(folder) => self.listing(limit).in_folder(folder),
            None => self.listing(limit),
        })
    }
}
