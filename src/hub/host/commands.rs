//! Takes orders from hubs: commands from the durable consumer, and calls that change nothing.

use std::{sync::Arc, time::Duration};

use async_nats::{
    Request, Subscriber,
    jetstream::{
        self,
        consumer::{PullConsumer, pull},
    },
};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Membership, under_way::Begun};
use crate::{
    ErrorKind, Result, SessionId, TurnId, TurnResult, TurnStatus,
    hub::{
        bus::{PAUSE, REQUEST, encode},
        layout,
        records::{DONE, HostOrder, Reminder, Ticket},
    },
    payload::Message,
    plumbing::random,
    server::{
        backend::{Act, ApiCall, Backend},
        needs::Effect,
        problem::{Problem, Reply, log_refused},
    },
};

/// NATS delivers a command again if it is not acknowledged within this time. That is harmless, and it is
/// how long a crash delays the next command.
const ACKNOWLEDGEMENT: Duration = Duration::from_secs(5);
const PULL: Duration = Duration::from_secs(3);
/// How long a reply waits for the mirror, so that the caller can read what it has caused.
const MIRRORING: Duration = Duration::from_secs(2);

pub struct OrderIntake {
    consumer: PullConsumer,
    calls: Subscriber,
}

/// What is left to do of a command that has been acknowledged. It holds no text of a user's.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RemainingWork {
    /// The call is kept only if it can be made again without harm.
    Call(Ticket, Option<ApiCall>),
    /// A prompt that did not become the turn that the hub named.
    Refusal(Ticket, Reply<Value>),
}

impl Membership {
    pub(super) async fn open_intake(self: &Arc<Self>) -> Result<OrderIntake> {
        let (name, bus) = (self.context.name(), &self.context.bus);
        let config = pull::Config {
            durable_name: Some(name.into()),
            filter_subject: layout::commands(name, ">"),
            ack_wait: ACKNOWLEDGEMENT,
            // With more than one, later prompts could overtake one that is delivered again.
            max_ack_pending: 1,
            ..Default::default()
        };
        let create = || bus.jetstream.create_consumer_on_stream(config.clone(), layout::COMMANDS);
        let consumer = bus.patiently("set up the host's consumer", create).await?;
        let calls = bus.subscribe(layout::calls(name)).await?;
        Ok(OrderIntake { consumer, calls })
    }

    /// Finishes what the last process left.
    pub(super) async fn finish_commands(&self) -> Result<()> {
        let name = self.context.name();
        for remaining in self.context.store(|db| db.unfinished_commands()).await? {
            match remaining {
                RemainingWork::Refusal(ticket, outcome) => {
                    self.refuse(ticket, outcome, String::new()).await
                }
                RemainingWork::Call(ticket, call) => {
                    let message = format!(
                        "the host {name} restarted during this call, which may have taken effect"
                    );
                    self.carry_out(ticket, call.ok_or(Problem::new(504, "timeout", message))).await;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn serve(
        self: &Arc<Self>,
        OrderIntake { consumer, mut calls }: OrderIntake,
        closing: &CancellationToken,
    ) {
        let answer_calls = async {
            while let Some(Some(message)) = closing.run_until_cancelled(calls.next()).await {
                // Another host could make NATS deliver its own messages here. Those keep their original
                // subject.
                if *message.subject == layout::calls(self.context.name()) {
                    self.context.tasks.spawn(self.clone().answer(message));
                }
            }
            drop(calls);
        };
        let take_commands = async {
            while let Some(pulled) = closing.run_until_cancelled(pull(&consumer)).await {
                let Some(message) = pulled else { continue };
                match self.take(&message).await {
                    Ok(()) => drop(message.ack().await),
                    Err(error) => tracing::warn!("a command will come again: {error}"),
                }
            }
        };
        tokio::join!(answer_calls, take_commands);
    }

    /// Anything but an order or a reminder is a ping. A hub repeats an order while it waits.
    async fn answer(self: Arc<Self>, message: async_nats::Message) {
        if let Some(inbox) = message.reply {
            let answer = match serde_json::from_slice(&message.payload) {
                Ok(Reminder { awaited }) if self.is_done_with(&awaited).await => DONE,
                _ => &[],
            };
            let _ = self.context.bus.client.publish(inbox, answer.into()).await;
        }
        if let Ok(HostOrder { ticket, call }) = serde_json::from_slice(&message.payload)
            && let Some(_begun) = self.context.under_way.begin(&ticket.id)
        {
            let objects = self.context.objects();
            let opened = objects.open(&call).await;
            objects.discard(&call).await;
            let outcome = self.call(opened.map_err(Problem::from)).await;
            self.reply(&ticket, &outcome).await;
        }
    }

    /// A command is marked as under way before it is stored. So asking the store first leaves no moment at
    /// which a running command looks done.
    async fn is_done_with(&self, command: &str) -> bool {
        let id = command.to_owned();
        self.context.store(move |db| db.has_taken(&id)).await.unwrap_or(false)
            && !self.context.under_way.has(command)
    }

    /// Returns once the store has the command.
    async fn take(self: &Arc<Self>, message: &jetstream::Message) -> Result<()> {
        let Ok(HostOrder { ticket, call: body }) = serde_json::from_slice(&message.payload) else {
            tracing::warn!("dropped a message on {} that is no command", message.subject);
            return Ok(());
        };
        let id = ticket.id.clone();
        if self.context.store(move |db| db.has_taken(&id)).await? {
            return Ok(());
        }
        let call = match self.context.objects().open::<ApiCall>(&body).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            call => call.map_err(Problem::from),
        };
        let (host, begun) = (self.clone(), self.context.under_way.begin(&ticket.id));
        if ticket.prompt.is_some() {
            self.take_prompt(ticket, call, begun).await?;
        } else {
            let repeatable = call.as_ref().ok().and_then(repeatable);
            self.note(&ticket, Some(RemainingWork::Call(ticket.clone(), repeatable))).await?;
            let host = self.clone();
            self.context.tasks.spawn(async move {
                host.carry_out(ticket, call).await;
                drop(begun);
            });
        }
        self.context.tasks.spawn(async move { host.context.objects().discard(&body).await });
        Ok(())
    }

    /// The hub has named its turn, so storing it twice is harmless.
    async fn take_prompt(
        self: &Arc<Self>,
        ticket: Ticket,
        call: Reply<ApiCall>,
        begun: Option<Begun>,
    ) -> Result<()> {
        let text = match &call {
            Ok(ApiCall::Session { act: Act::Prompt(prompt), .. }) => prompt.text.clone(),
            _ => None,
        };
        let outcome = async { self.context.local.call_or_fail(call?).await }.await;
        let (host, turn) = (self.clone(), ticket.prompt.as_ref().map(|(_, turn)| turn.as_str()));
        if outcome.as_ref().is_ok_and(|accepted| accepted["turn"].as_str() == turn) {
            self.note(&ticket, None).await?;
            self.context.tasks.spawn(async move {
                host.mirrored(ticket.prompt.as_ref().map(|(session, _)| session)).await;
                host.reply(&ticket, &outcome).await;
                drop(begun);
            });
        } else {
            self.note(&ticket, Some(RemainingWork::Refusal(ticket.clone(), outcome.clone())))
                .await?;
            self.context.tasks.spawn(async move {
                host.refuse(ticket, outcome, text.unwrap_or_default()).await;
                drop(begun);
            });
        }
        Ok(())
    }

    /// Reports a refused prompt to the hub. If the hub has stopped waiting, it has told its caller that the
    /// prompt was accepted, so a turn is recorded that ends at once.
    async fn refuse(&self, ticket: Ticket, outcome: Reply<Value>, mut text: String) {
        if !self.reply(&ticket, &outcome).await
            && let Some((session, turn)) = ticket.prompt.clone()
        {
            let result = match outcome {
                // Its key was first used with another id.
                Ok(earlier) => TurnResult {
                    into: earlier["turn"].as_str().map(TurnId::trusted),
                    ..TurnResult::new(TurnStatus::Merged, None)
                },
                Err(problem) => TurnResult::new(
                    TurnStatus::Failed,
                    Some(Message::new(&problem.code, problem.message)),
                ),
            };
            let ids = [turn, TurnId::trusted(format!("t_{}", random()))];
            text.truncate(text.floor_char_boundary(self.context.service.limits().prompt_chars));
            match self
                .context
                .store(move |db| db.refuse(&db.find(&session)?, ids, text, result))
                .await
            {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return tracing::warn!("a refused prompt ends at the next start: {error}");
                }
                _ => {}
            }
        }
        self.finish(&ticket).await;
    }

    async fn carry_out(&self, ticket: Ticket, call: Reply<ApiCall>) {
        let outcome = self.call(call).await;
        if outcome.as_ref().is_ok() || !self.context.service.is_shutting_down() {
            self.finish(&ticket).await;
        }
        self.reply(&ticket, &outcome).await;
    }

    async fn call(&self, call: Reply<ApiCall>) -> Reply<Value> {
        let call = call?;
        let (session, is_install) = (call.session().cloned(), matches!(call, ApiCall::Install(..)));
        if self.context.is_draining() && call.needs().effect == Effect::Creates {
            return Err(Problem::new(
                503,
                "shut_down",
                format!("the host {} is draining, and takes no new work", self.context.name()),
            ));
        }
        let outcome = self.context.local.call_or_fail(call).await;
        if is_install {
            self.registry.beat().await?;
        } else if session.is_some() {
            self.mirrored(session.as_ref()).await;
        }
        outcome
    }

    async fn mirrored(&self, session: Option<&SessionId>) {
        let _ = timeout(MIRRORING, self.mirror.catch_up(session)).await;
    }

    /// Gives whether a hub was still waiting for the reply.
    async fn reply(&self, ticket: &Ticket, outcome: &Reply<Value>) -> bool {
        if let Err(Problem { status, code, .. }) = outcome {
            log_refused(None, None, *status, code);
        }
        let (bus, objects) = (&self.context.bus, self.context.objects());
        let name = format!("{}reply-{}", ticket.object_prefix, ticket.id);
        let Ok(body) = objects.pack(name, outcome).await else { return false };
        let request = Request::new().payload(encode(&body)).timeout(Some(REQUEST));
        let is_heard = bus.client.send_request(ticket.reply_to.clone(), request).await.is_ok();
        if !is_heard {
            objects.discard(&body).await;
        }
        is_heard
    }

    async fn note(&self, ticket: &Ticket, remaining: Option<RemainingWork>) -> Result<()> {
        let id = ticket.id.clone();
        self.context.store(move |db| db.note_command(&id, remaining.as_ref())).await
    }

    async fn finish(&self, ticket: &Ticket) {
        if let Err(error) = self.note(ticket, None).await {
            tracing::warn!("a command was not marked as done: {error}");
        }
    }
}

async fn pull(consumer: &PullConsumer) -> Option<jetstream::Message> {
    let batch = consumer.batch().max_messages(1).expires(PULL).messages();
    // A leader that has died never says that the request has expired.
    let pulled = timeout(PULL + 4 * PAUSE, async { batch.await.ok()?.next().await?.ok() }).await;
    if matches!(pulled, Ok(None)) {
        sleep(PAUSE).await;
    }
    pulled.ok().flatten()
}

/// The call, if it must be made again after a restart. Losing a stop or an interrupt would let the queue
/// run on.
fn repeatable(call: &ApiCall) -> Option<ApiCall> {
    match call {
        ApiCall::Session {
            id,
            act: act @ (Act::Stop | Act::Forget | Act::Interrupt(Some(_))),
            ..
        } => Some(ApiCall::Session { id: id.clone(), owner: None, act: act.clone() }),
        _ => None,
    }
}
