//! Sends calls to a host. What changes something goes through the stream of commands.

use std::time::Duration;

use async_nats::Subscriber;
use bytes::Bytes;
use futures::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Front;
use crate::{
    SessionId, SessionInfo, TurnId,
    hub::{
        bus::{Presence, encode, unavailable},
        call_keys, layout,
        message_body::MessageBody,
        records::{DONE, HostOrder, Reminder, Ticket},
    },
    plumbing::random,
    server::{
        backend::ApiCall,
        needs::Effect,
        problem::{Problem, Reply},
    },
};

/// Longer than a host itself waits for an engine.
const CALL: Duration = Duration::from_secs(90);
const INSTALL: Duration = Duration::from_secs(20 * 60);
const PING_INTERVAL: Duration = Duration::from_secs(1);

/// An order, and the place where its reply will come.
pub struct OutgoingOrder {
    pub order: HostOrder,
    host: String,
    replies: Subscriber,
    /// Sent while we wait, since a call or a reply is lost with the connection that carries it.
    /// For a call that changes nothing, it is the order itself.
    reminder: Bytes,
}

/// Why there is no reply.
pub enum NoReply {
    /// The host has gone away, or takes too long.
    Unanswered,
    /// The host is done, and what it said did not get here.
    Lost,
}

fn changes_nothing(call: &ApiCall) -> bool {
    call.needs().effect == Effect::Reads
}

pub fn away(host: &str) -> Problem {
    Problem::new(
        503,
        "host_away",
        format!("the host {host} is away; only a prompt can wait for it"),
    )
}

impl Front {
    /// `object_prefix` is the session's, or empty if the call is for no session.
    pub(super) async fn order(
        &self,
        host: &str,
        object_prefix: &str,
        call: &ApiCall,
    ) -> Reply<Value> {
        if self.bus.ping(host).await != Presence::Here {
            return Err(self.unreachable(host));
        }
        let mut sent = self.prepare(host, object_prefix, call, None).await?;
        let fate = if changes_nothing(call) {
            self.bus
                .client
                .publish(layout::calls(host), sent.reminder.clone())
                .await
                .map_err(|error| unavailable("take a call", error))?;
            ""
        } else {
            self.store(&sent, "call").await?;
            "; the command is stored, and takes effect once it does"
        };
        let patience = if matches!(call, ApiCall::Install(..)) { INSTALL } else { CALL };
        self.reply(&mut sent, patience)
            .await
            .map_err(|silence| {
                let message = match silence {
                    NoReply::Unanswered => format!("the host {host} does not answer{fate}"),
                    NoReply::Lost => {
                        format!("the host {host} has dealt with this call, but its reply was lost")
                    }
                };
                Problem::new(504, "timeout", message)
            })?
            .map(with_added_keys)
    }

    /// Gives `None` if the host is away, so that the caller can answer from the copy in NATS.
    pub(super) async fn ask_if_here(
        &self,
        host: &str,
        object_prefix: &str,
        call: &ApiCall,
    ) -> Option<Reply<Value>> {
        if !self.is_online(host) {
            return None;
        }
        Some(self.order(host, object_prefix, call).await).filter(|reply| {
            !reply.as_ref().is_err_and(|problem| matches!(problem.status, 503 | 504))
        })
    }

    pub(super) fn unreachable(&self, host: &str) -> Problem {
        if self.bus.is_connected() {
            away(host)
        } else {
            unavailable("answer", "this hub has lost its connection").into()
        }
    }

    pub(super) async fn prepare(
        &self,
        host: &str,
        object_prefix: &str,
        call: &ApiCall,
        prompt: Option<(SessionId, TurnId)>,
    ) -> Reply<OutgoingOrder> {
        self.hosts
            .read(|table| {
                table
                    .rows
                    .get(host)
                    .map_or(Ok(()), |row| call_keys::check(call, &row.value.added_keys))
            })
            .map_err(|why| Problem {
                message: format!("the host {host} {}", why.message),
                ..why
            })?;
        let (id, reply_to) = (random(), self.bus.client.new_inbox());
        let body = self.bus.objects(host).pack(format!("{object_prefix}call-{id}"), call).await?;
        let replies = self.bus.subscribe(reply_to.clone()).await?;
        let order = HostOrder {
            ticket: Ticket { id, reply_to, object_prefix: object_prefix.into(), prompt },
            call: body,
        };
        let reminder = if changes_nothing(call) {
            encode(&order)
        } else {
            encode(&Reminder { awaited: order.ticket.id.clone() })
        };
        Ok(OutgoingOrder { order, host: host.into(), replies, reminder })
    }

    pub(super) async fn store(
        &self,
        OutgoingOrder { order, host, .. }: &OutgoingOrder,
        subject: &str,
    ) -> Reply<()> {
        self.bus.publish(&layout::commands(host, subject), &order.ticket.id, order).await.map_err(
            |error| {
                let advice = "It may yet arrive; a prompt is safe to send again with its key";
                Problem { message: format!("{error}. {advice}"), ..error.into() }
            },
        )
    }

    pub(super) async fn reply(
        &self,
        sent: &mut OutgoingOrder,
        patience: Duration,
    ) -> Result<Reply<Value>, NoReply> {
        let remind = async {
            loop {
                sleep(PING_INTERVAL).await;
                match self.bus.ping_with(&sent.host, sent.reminder.clone()).await {
                    Ok(answer) if answer == DONE => return NoReply::Lost,
                    Err(Presence::Gone) => return NoReply::Unanswered,
                    _ => {}
                }
            }
        };
        let message = tokio::select! {
            biased;
            message = sent.replies.next() => message.ok_or(NoReply::Unanswered)?,
            silence = timeout(patience, remind) => return Err(silence.unwrap_or(NoReply::Unanswered)),
        };
        // Tells the host that its reply has arrived.
        let _ =
            self.bus.client.publish(message.reply.ok_or(NoReply::Lost)?, Default::default()).await;
        let body: MessageBody =
            serde_json::from_slice(&message.payload).map_err(|_| NoReply::Lost)?;
        let objects = self.bus.objects(&sent.host);
        let outcome = objects.open(&body).await;
        objects.discard(&body).await;
        Ok(outcome.unwrap_or_else(|error| Err(error.into())))
    }
}

/// A host of release 0.1 gives a summary without some keys that the API promises.
fn with_added_keys(mut reply: Value) -> Value {
    if let Ok(summary) = SessionInfo::deserialize(&reply)
        && let (Value::Object(whole), Some(given)) = (json!(summary), reply.as_object_mut())
    {
        for (key, value) in whole {
            given.entry(key).or_insert(value);
        }
    }
    reply
}
