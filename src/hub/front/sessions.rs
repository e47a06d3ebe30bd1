//! Calls for one session. Its host answers them; while it is away, the mirror answers what it can.

use std::sync::Arc;

use serde_json::Value;

use super::{Front, orders::away, replica::Table, transcript::Transcript};
use crate::{
    SessionId, SessionStatus, TurnId,
    hub::{
        layout::Address,
        records::{SessionEntry, SessionRecord},
    },
    server::{
        backend::{Act, ApiCall},
        local::verdict,
        problem::{Problem, Reply},
        replies::{Attendance, Pending, SessionDetail, Summary, TurnDetail, to_value},
    },
};

pub struct LocatedSession {
    pub address: Address,
    pub entry: SessionEntry,
}

impl Table<SessionRecord> {
    /// Each with its host.
    pub fn sessions(&self) -> impl Iterator<Item = (&str, &SessionEntry)> {
        self.rows.iter().filter_map(|(key, row)| self.session(key, &row.value))
    }

    pub fn find(&self, id: &SessionId) -> Option<LocatedSession> {
        let rows = self.rows.range(format!("{id}.")..format!("{id}/"));
        let sessions = rows.filter_map(|(key, row)| Some((key, self.session(key, &row.value)?.1)));
        let (key, entry) = sessions.max_by_key(|(_, entry)| entry.info.number)?;
        Some(LocatedSession { address: Address::from_key(key)?, entry: entry.clone() })
    }

    /// The generated id that begins so.
    fn complete(&self, prefix: &SessionId) -> crate::Result<SessionId> {
        let rows = self
            .rows
            .range(prefix.to_string()..)
            .take_while(|(key, _)| key.starts_with(prefix.as_str()));
        let ids =
            rows.filter_map(|(key, row)| Some(self.session(key, &row.value)?.1.info.id.clone()));
        prefix.complete(
            ids.filter(SessionId::is_generated).filter(|_| prefix.as_str().starts_with("s_")),
        )
    }

    pub fn is_unreadable(&self, id: &SessionId) -> bool {
        self.unreadable.range(format!("{id}.")..format!("{id}/")).next().is_some()
    }

    /// The host's name is taken from the key, because NATS's permissions cannot check a value.
    pub fn session<'a>(
        &self,
        key: &'a str,
        record: &'a SessionRecord,
    ) -> Option<(&'a str, &'a SessionEntry)> {
        let (SessionRecord::Session(entry), mut parts) = (record, key.split('.')) else {
            return None;
        };
        let (id, host) = (parts.next()?, parts.next()?);
        let is_anothers = matches!(self.rows.get(id).map(|row| &row.value), Some(SessionRecord::Claim(owner)) if owner != host);
        (id == entry.info.id.as_str() && !is_anothers).then_some((host, entry))
    }
}

impl Front {
    pub(super) async fn find(&self, id: &SessionId) -> Reply<LocatedSession> {
        if let Some(found) = self.sessions.read(|table| table.find(id)) {
            return Ok(found);
        }
        self.find_fresh(id).await
    }

    async fn find_fresh(&self, id: &SessionId) -> Reply<LocatedSession> {
        self.sessions.refresh().await?;
        let unreadable = || {
            let advice = "if its host runs a later turnwire, upgrade this hub";
            let message = format!("this hub cannot read the record of session {id}; {advice}");
            Problem::new(400, "unsupported", message)
        };
        let missing = || Problem::not_found(format!("there is no session {id}"));
        self.sessions.read(|table| match table.find(id) {
            Some(found) => Ok(found),
            None if table.is_unreadable(id) => Err(unreadable()),
            None => table.find(&table.complete(id)?).ok_or_else(missing),
        })
    }

    pub(super) async fn act(
        self: &Arc<Self>,
        id: &SessionId,
        owner: Option<String>,
        act: Act,
    ) -> Reply<Value> {
        let found = self.find(id).await?;
        let (id, host, object_prefix) =
            (&found.address.id, &found.address.host, found.address.object_prefix());
        let call = ApiCall::Session { id: id.clone(), owner, act: act.clone() };
        match act {
            Act::Prompt(prompt) => self.prompt(&found, prompt).await,
            Act::Show => match self.ask_if_here(host, &object_prefix, &call).await {
                Some(shown) => shown,
                None => Ok(to_value(self.show_away(id).await?)?),
            },
            Act::Turn(turn) => self.turn(&found, &turn, &call).await,
            Act::Attend => {
                self.ask_if_here(host, &object_prefix, &call).await.unwrap_or_else(|| {
                    let info = &found.entry.info;
                    let is_at_work = info.is_repair && info.status != SessionStatus::Idle;
                    Ok(to_value(Attendance { again_ms: is_at_work.then_some(1000) })?)
                })
            }
            Act::Verdict if found.entry.info.is_repair => {
                match self.ask_if_here(host, &object_prefix, &call).await {
                    Some(shown) => shown,
                    None => {
                        let transcript = Transcript::new(self, &found);
                        let page_before = |seq, limit| transcript.before(seq, limit);
                        Ok(to_value(verdict(&found.entry.info, page_before).await?)?)
                    }
                }
            }
            Act::Forget => {
                let outcome = self.order(host, &object_prefix, &call).await;
                // A 404 means that the host forgot it earlier, and that NATS missed this.
                if outcome.as_ref().err().is_none_or(|problem| problem.status == 404) {
                    self.purge(&found.address).await?;
                }
                outcome
            }
            Act::Fork | Act::ForkWith(_) => {
                let fork = self.order(host, &object_prefix, &call).await?;
                if let Some(Ok(id)) = fork["id"].as_str().map(str::parse) {
                    self.claim(&id, host).await?;
                }
                Ok(fork)
            }
            _ => self.order(host, &object_prefix, &call).await,
        }
    }

    async fn show_away(&self, id: &SessionId) -> Reply<SessionDetail> {
        let LocatedSession { address, entry } = self.find_fresh(id).await?;
        let undelivered =
            self.undelivered(&address.host, Some(id)).await?.remove(id).unwrap_or_default();
        let pending = self.pending(&address.host, &entry).await?;
        let summary = summary(&address.host, &entry, false, undelivered.len());
        Ok(SessionDetail { summary, pending, undelivered })
    }

    pub(super) async fn pending(&self, host: &str, entry: &SessionEntry) -> Reply<Pending> {
        match self.bus.objects(host).open(&entry.pending).await {
            Err(error) if error.kind() == crate::ErrorKind::NotFound => Ok(Pending::default()),
            pending => Ok(pending?),
        }
    }

    async fn turn(
        self: &Arc<Self>,
        found @ LocatedSession { address, .. }: &LocatedSession,
        turn: &TurnId,
        call: &ApiCall,
    ) -> Reply<Value> {
        let (host, object_prefix) = (&address.host, address.object_prefix());
        let answer = self.ask_if_here(host, &object_prefix, call).await;
        if let Some(answer) = answer
            .clone()
            .filter(|answer| !answer.as_ref().is_err_and(|problem| problem.status == 404))
        {
            return answer;
        }
        if answer.is_none()
            && let Some(mirrored) = Transcript::new(self, found).turn(turn).await?
        {
            return Ok(to_value(mirrored)?);
        } else if let Some(prompt) = self.undelivered_prompt(address, turn).await? {
            let (turn, undelivered_text) = (turn.clone(), prompt.text);
            return Ok(to_value(TurnDetail { turn, after: 0, result: None, undelivered_text })?);
        }
        // The host may have taken the prompt after the mirror was read and before the waiting prompts were.
        self.ask_if_here(host, &object_prefix, call).await.unwrap_or_else(|| Err(away(host)))
    }
}

/// A session as its host last showed it, with the prompts that wait for that host.
pub fn summary(
    host: &str,
    SessionEntry { info, .. }: &SessionEntry,
    is_online: bool,
    undelivered: usize,
) -> Summary {
    let mut info = info.clone();
    info.queued = info.queued.saturating_add(undelivered as u64);
    if undelivered > 0 && info.status == SessionStatus::Idle {
        info.status = SessionStatus::Queued;
    }
    Summary { info, host: host.into(), host_online: is_online }
}
