//! Searches on each host, which has the index, and merges their pages.

use futures::future::join_all;
use serde::Deserialize;

use super::{
    Front,
    lists::{Place, cursor, place, read_cursor},
};
use crate::{
    SessionInfo,
    server::{
        backend::ApiCall,
        bodies::{LIST_PAGE, ListOrder, SessionPage, page_length},
        problem::Reply,
        replies::{Sessions, Summary},
    },
};

#[derive(Default, Deserialize)]
struct HostsPage {
    sessions: Vec<SessionInfo>,
    next: Option<String>,
}

impl Front {
    pub(super) async fn search(&self, page: SessionPage) -> Reply<Sessions> {
        let (limit, (after, _)) = (page_length(page.limit, LIST_PAGE)?, read_cursor(&page.after)?);
        let hosts = self.chosen_hosts(page.host.as_deref()).await?;
        let hosts = Vec::from_iter(hosts.into_iter().map(|host| host.name));
        let pages = join_all(hosts.iter().map(|host| self.search_host(host, &page, after))).await;
        let (mut sessions, mut unsearched, mut has_more) = (Vec::new(), Vec::new(), false);
        for (host, found) in hosts.iter().zip(pages) {
            let Some(found) = found? else {
                unsearched.push(host.clone());
                continue;
            };
            has_more |= found.next.is_some();
            // A host cannot show a session under an id that is another's.
            let is_its = |info: &SessionInfo| {
                self.sessions
                    .read(|table| table.find(&info.id))
                    .is_none_or(|found| found.address.host == *host)
            };
            let summary = |info| Summary { info, host: host.clone(), host_online: true };
            sessions.extend(found.sessions.into_iter().filter(is_its).map(summary));
        }
        sessions.sort_by(|a, b| {
            place(page.order, &b.host, &b.info).cmp(&place(page.order, &a.host, &a.info))
        });
        has_more |= sessions.len() > limit;
        sessions.truncate(limit);
        let next = sessions
            .last()
            .filter(|_| has_more)
            .map(|last| cursor(place(page.order, &last.host, &last.info), ""));
        Ok(Sessions { sessions, next, unsearched })
    }

    /// `None` if it cannot be asked.
    async fn search_host(
        &self,
        host: &str,
        page: &SessionPage,
        after: Place<'_>,
    ) -> Reply<Option<HostsPage>> {
        let (millis, number, last_host) = after;
        let own_cursor = page.after.as_ref().and_then(|_| match page.order {
            Some(ListOrder::Updated) => Some(format!(
                "{}.{}",
                millis.min(u64::MAX.into()),
                number.saturating_add(u64::from(host < last_host))
            )),
            _ if host == last_host => Some(number.to_string()),
            _ => self.sessions.read(|table| {
                let shown = table.sessions().filter(|(other, entry)| {
                    *other == host && place(None, host, &entry.info) >= after
                });
                shown.map(|(_, entry)| entry.info.number).min().map(|number| number.to_string())
            }),
        });
        let call = ApiCall::Sessions(Box::new(SessionPage { after: own_cursor, ..page.clone() }));
        match self.ask_if_here(host, "", &call).await {
            Some(Ok(found)) => Ok(serde_json::from_value(found).ok()),
            Some(Err(problem)) if problem.code == "unsupported" => Ok(None),
            // The folder is another host's.
            Some(Err(problem)) if page.cwd.is_some() && matches!(problem.status, 400 | 403) => {
                Ok(Some(HostsPage::default()))
            }
            Some(Err(problem)) => Err(problem),
            None => Ok(None),
        }
    }
}
