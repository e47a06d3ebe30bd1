//! Prompts, which wait in the stream of commands for as long as their host is away.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use futures::TryStreamExt;
use serde_json::Value;
use uuid::Uuid;

use super::{Front, sessions::LocatedSession};
use crate::{
    Error, ErrorKind, SessionId, TurnId,
    hub::{
        bus::Presence,
        layout::{self, Address},
        records::HostOrder,
    },
    plumbing::random,
    server::{
        backend::{Act, ApiCall},
        bodies::NewPrompt,
        problem::Reply,
        replies::{Accepted, to_value},
    },
};

/// After this, the caller is told that the prompt waits.
const DELIVERY: Duration = Duration::from_secs(20);

impl Front {
    pub(super) async fn prompt(
        &self,
        found @ LocatedSession { address, .. }: &LocatedSession,
        mut prompt: Box<NewPrompt>,
    ) -> Reply<Value> {
        let (host, id) = (&address.host, &address.id);
        let turn = prompt.id.get_or_insert_with(|| turn_id(id, prompt.key.as_deref())).clone();
        let is_here = self.is_online(host) && self.bus.ping(host).await == Presence::Here;
        if !is_here {
            self.check_waiting(found, &turn, &prompt).await?;
        }
        let call = ApiCall::Session { id: id.clone(), owner: None, act: Act::Prompt(prompt) };
        let mut sent = self
            .prepare(host, &address.object_prefix(), &call, Some((id.clone(), turn.clone())))
            .await?;
        // The subject alone tells which prompts wait, and in what order.
        let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        self.store(&sent, &format!("prompt.{id}.{turn}.{micros}")).await?;
        let reply = self.reply(&mut sent, if is_here { DELIVERY } else { Duration::ZERO }).await;
        reply.unwrap_or_else(|_| Ok(to_value(Accepted { turn, after: 0, undelivered: true })?))
    }

    /// The host makes the other checks when it is back, and ends a turn that fails them.
    async fn check_waiting(
        &self,
        LocatedSession { address, entry }: &LocatedSession,
        turn: &TurnId,
        prompt: &NewPrompt,
    ) -> Reply<()> {
        let (host, id) = (&address.host, &address.id);
        if prompt.text.as_deref().unwrap_or_default().trim().is_empty()
            && prompt.attachments.as_ref().is_none_or(Vec::is_empty)
            && prompt.skills.as_ref().is_none_or(Vec::is_empty)
            && prompt.review.is_none()
        {
            return Err(Error::invalid("the prompt is empty").into());
        }
        let waiting = self.undelivered(host, Some(id)).await?.remove(id).unwrap_or_default();
        let limit =
            self.hosts.read(|table| table.rows.get(host).map_or(0, |row| row.value.queued_prompts));
        let count = waiting.len().saturating_add(entry.info.queued as usize);
        if count >= limit && !waiting.contains(turn) {
            let message = format!(
                "{count} prompts wait for the host {host}; its limit queued_prompts is {limit}"
            );
            return Err(Error::new(ErrorKind::QueueFull, message).into());
        }
        Ok(())
    }

    /// The prompt of a turn that waits for its host. If it was sent twice, the first one counts.
    pub(super) async fn undelivered_prompt(
        &self,
        Address { host, id, .. }: &Address,
        turn: &TurnId,
    ) -> Reply<Option<Box<NewPrompt>>> {
        let subject = layout::commands(host, &format!("prompt.{id}.{turn}.*"));
        let stored = self.bus.stored_message(&self.commands, &subject, Some(1)).await?;
        let order = stored.and_then(|stored| serde_json::from_slice(&stored.payload).ok());
        let Some(HostOrder { call, .. }) = order else {
            return Ok(None);
        };
        match self.bus.objects(host).open(&call).await {
            Ok(ApiCall::Session { act: Act::Prompt(prompt), .. }) => Ok(Some(prompt)),
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error.into()),
            // Its content has expired, or a later hub wrote it. It waits all the same.
            _ => Ok(Some(Box::default())),
        }
    }

    /// The turns that wait for a host, of one session or of all, in order. The host may be `*`.
    pub(super) async fn undelivered(
        &self,
        host: &str,
        session: Option<&SessionId>,
    ) -> Reply<HashMap<SessionId, Vec<TurnId>>> {
        let filter =
            layout::commands(host, &format!("prompt.{}.>", session.map_or("*", SessionId::as_str)));
        let list = || async {
            self.commands.info_with_subjects(&filter).await?.try_collect::<Vec<_>>().await
        };
        let read = |(subject, _): &(String, usize)| {
            let mut parts = subject.rsplit('.');
            Some((
                parts.next()?.parse().ok()?,
                parts.next()?.parse().ok()?,
                parts.next()?.parse().ok()?,
            ))
        };
        let subjects = self.bus.patiently("list the waiting prompts", list).await?;
        let mut prompts: Vec<(u128, TurnId, SessionId)> =
            subjects.iter().filter_map(read).collect();
        prompts.sort();
        let mut waiting = HashMap::<_, Vec<_>>::new();
        for (_, turn, session) in prompts {
            let turns = waiting.entry(session).or_default();
            if !turns.contains(&turn) {
                turns.push(turn);
            }
        }
        Ok(waiting)
    }
}

/// The id is derived from the key, so every hub gives a retry the same turn, even while the host is away.
fn turn_id(session: &SessionId, key: Option<&str>) -> TurnId {
    let derived = |key| {
        Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{session}/{key}").as_bytes())
            .simple()
            .to_string()
    };
    TurnId::trusted(format!("t_{}", key.map_or_else(random, derived)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hubs of different releases must agree on it.
    #[test]
    fn a_key_always_names_the_same_turn() {
        assert_eq!(
            turn_id(&"s_1".parse().unwrap(), Some("ticket-42")).as_str(),
            "t_d60ff319af3757a4a47e23e0e613ede2"
        );
    }
}
