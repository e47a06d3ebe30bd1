//! Events as JSON, the way that users of `--json` see them.

use std::fmt;

use serde_json::Value;
use turnwire::{Ask, Event, Events, Payload, Prompt, Session, SessionId, Turn, TurnStatus};

use super::in_time;

#[derive(Default)]
pub struct Transcript(pub Vec<Value>);

impl Transcript {
    pub async fn of(session: &Session) -> Self {
        let mut events: Vec<Event> = Vec::new();
        while let page @ [_, ..] =
            &session.transcript(events.last().map_or(0, Event::seq), 1000).await.unwrap()[..]
        {
            events.extend_from_slice(page);
        }
        Self(events.iter().map(|event| serde_json::to_value(event).unwrap()).collect())
    }

    /// Waits for the turn to end.
    pub async fn of_turn(turn: &Turn) -> Self {
        let (mut events, mut all) = (turn.events(), Vec::new());
        while let Some(event) = in_time("an event", events.next()).await {
            all.push(serde_json::to_value(event.unwrap()).unwrap());
        }
        Self(all)
    }

    pub async fn run(session: &Session, prompt: impl Into<Prompt>) -> Self {
        Self::of_turn(&session.send(prompt).await.unwrap()).await
    }

    /// Two transcripts are the same when they agree in this form.
    pub fn folded(&self) -> Vec<&Value> {
        self.0.iter().filter(|event| !event["kind"].as_str().unwrap().ends_with("_delta")).collect()
    }

    pub fn parse(lines: &str) -> Self {
        Self(lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    pub fn session(&self) -> SessionId {
        self.0[0]["session"].as_str().unwrap().parse().unwrap()
    }

    /// The payloads of this kind.
    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|event| event["kind"] == kind).map(|event| &event["payload"]).collect()
    }

    #[track_caller]
    pub fn one(&self, kind: &str) -> &Value {
        match self.all(kind)[..] {
            [only] => only,
            _ => panic!("expected one {kind} in:\n{self}"),
        }
    }

    /// One text field of each payload of this kind that has it.
    pub fn each(&self, kind: &str, field: &str) -> Vec<&str> {
        self.all(kind).into_iter().filter_map(|payload| payload[field].as_str()).collect()
    }

    pub fn statuses(&self) -> Vec<&str> {
        self.each("turn_result", "status")
    }

    /// The last message of the one turn, which must have completed.
    #[track_caller]
    pub fn answer(&self) -> &str {
        assert_eq!(self.statuses(), ["completed"], "{self}");
        self.one("turn_result")["text"].as_str().unwrap_or_default()
    }

    /// The message of the first notice with this code.
    #[track_caller]
    pub fn notice(&self, code: &str) -> &str {
        let notice = self.all("notice").into_iter().find(|notice| notice["code"] == code);
        notice.unwrap_or_else(|| panic!("expected a notice {code} in:\n{self}"))["message"]
            .as_str()
            .unwrap()
    }
}

impl fmt::Display for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let recent = &self.0[self.0.len().saturating_sub(80)..];
        recent.iter().try_for_each(|event| {
            writeln!(
                f,
                "{} {} {} {:.300}",
                event["seq"],
                event["turn"],
                event["kind"],
                event["payload"].to_string()
            )
        })
    }
}

/// Runs a turn that must complete, and gives its last message.
pub async fn say(session: &Session, prompt: impl Into<Prompt>) -> String {
    let result = in_time("a turn", session.send(prompt).await.unwrap().wait()).await.unwrap();
    assert_eq!(result.status, TurnStatus::Completed, "{}", Transcript::of(session).await);
    result.text.unwrap_or_default()
}

pub async fn until(events: &mut Events, kind: &str) -> Event {
    loop {
        match in_time(kind, events.next())
            .await
            .unwrap_or_else(|| panic!("the turn ended with no {kind}"))
            .unwrap()
        {
            event if event.kind() == kind => return event,
            _ => {}
        }
    }
}

pub async fn next_ask(events: &mut Events) -> Ask {
    match until(events, "approval_request").await.payload() {
        Payload::ApprovalRequest(ask) => (**ask).clone(),
        other => panic!("unreadable ask: {other:?}"),
    }
}
