//! Pages of sessions and of open asks.

use super::Local;
use crate::{
    Listing,
    server::{
        bodies::{LIST_PAGE, Page, bad_cursor, page_length},
        problem::Reply,
        replies::{Approval, Approvals, Sessions, Verbatim},
    },
};

impl Local {
    pub(super) async fn sessions(&self, page: Page) -> Reply<Sessions> {
        let limit = page_length(page.limit, LIST_PAGE)?;
        let before =
            page.after.as_deref().map_or(Ok(u64::MAX), str::parse).map_err(|_| bad_cursor())?;
        let mut sessions =
            self.service.sessions(self.narrowed(&page, limit + 1)?.before(before)).await?;
        let next = (sessions.len() > limit).then(|| sessions[limit - 1].number.to_string());
        sessions.truncate(limit);
        Ok(Sessions {
            sessions: sessions.into_iter().map(|info| self.summary(info)).collect(),
            next,
        })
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
        let listing = self.narrowed(&page, usize::MAX)?.waiting().before(number.saturating_add(1));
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

    fn narrowed(&self, page: &Page, limit: usize) -> Reply<Listing> {
        let folder = page.cwd.as_deref().map(|cwd| self.policy.folder(cwd)).transpose()?;
        Ok(match folder {
            Some(folder) => self.listing(limit).in_folder(folder),
            None => self.listing(limit),
        })
    }
}
