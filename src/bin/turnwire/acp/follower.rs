//! Shows one session in the editor, whoever prompts it or answers its asks.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use turnwire::{
    Ask, AskId, Decision, Event, Payload, Result, Session, SessionInfo, TurnId, payload::Resolution,
};

use super::{
    asks::Card,
    connection::Editor,
    updates::{Updates, card_id},
};

pub struct Follower {
    editor: Editor,
    session: Session,
    updates: Updates,
    /// How the keys of this editor's prompts begin.
    key_prefix: String,
    editors_turns: HashSet<TurnId>,
    /// Each with the id of its card. Dropping one takes the card away.
    cards: HashMap<AskId, (String, DropGuard)>,
    title: String,
    /// The number of the last event that the editor has been sent.
    pub shown: watch::Sender<u64>,
}

impl Follower {
    pub fn new(editor: Editor, session: Session, info: &SessionInfo, key_prefix: String) -> Self {
        let folder = info.worktree.as_ref().map_or(&info.cwd, |worktree| &worktree.path);
        Self {
            editor,
            session,
            updates: Updates::new(folder.clone()),
            key_prefix,
            editors_turns: HashSet::new(),
            cards: HashMap::new(),
            title: String::new(),
            shown: watch::Sender::new(0),
        }
    }

    /// Sends all that is stored, but for asks.
    pub async fn replay(&mut self, through: u64) -> Result<()> {
        let mut after = 0;
        while after < through
            && let page @ [.., last] = &self.session.transcript(after, 256).await?[..]
        {
            after = last.seq();
            for event in page {
                if let Some(update) = self.updates.of(event, false) {
                    self.send(update).await;
                }
                self.shown.send_replace(event.seq());
            }
        }
        Ok(())
    }

    pub async fn follow(mut self) -> Result<()> {
        let mut events = self.session.events(*self.shown.borrow());
        // An ask that is also still to come as an event gets its card now.
        for ask in self.session.open_asks().await? {
            self.asked(&ask).await;
        }
        while let Some(event) = events.next().await {
            let event = event?;
            self.show(&event).await?;
            self.shown.send_replace(event.seq());
        }
        Ok(())
    }

    async fn show(&mut self, event: &Event) -> Result<()> {
        if let (Payload::Input(input), Some(turn)) = (event.payload(), event.turn())
            && input.key.as_ref().is_some_and(|key| key.starts_with(&self.key_prefix))
        {
            self.editors_turns.insert(turn.clone());
        }
        let is_editors = event.turn().is_some_and(|turn| self.editors_turns.contains(turn));
        if let Some(update) = self.updates.of(event, is_editors) {
            self.send(update).await;
        }
        match event.payload() {
            Payload::ApprovalRequest(ask) if !ask.automatic => self.asked(ask).await,
            Payload::ApprovalResolved(end) => self.resolved(end).await,
            Payload::TurnResult(_) => {
                let title = self.session.info().await?.title;
                if title != self.title {
                    self.send(json!({"sessionUpdate": "session_info_update", "title": title}))
                        .await;
                    self.title = title;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn asked(&mut self, ask: &Ask) {
        if self.cards.contains_key(ask.id()) {
            return;
        }
        let (shown, closed) = (self.updates.card(ask), CancellationToken::new());
        if !self.updates.is_open(card_id(ask)) {
            let mut call = shown.clone();
            call["sessionUpdate"] = "tool_call".into();
            self.send(call).await;
        }
        self.cards.insert(ask.id().clone(), (card_id(ask).into(), closed.clone().drop_guard()));
        tokio::spawn(
            Card {
                editor: self.editor.clone(),
                session: self.session.clone(),
                ask: ask.clone(),
                shown,
                closed,
            }
            .put(),
        );
    }

    /// An editor that does not know `$/cancel_request` still ends a card whose call has moved on.
    async fn resolved(&mut self, end: &Resolution) {
        let Some((call, _closed)) = self.cards.remove(&end.id) else { return };
        let status = match end.decision {
            Decision::Accept | Decision::AcceptForSession if call == end.id.as_str() => "completed",
            Decision::Accept | Decision::AcceptForSession => "in_progress",
            _ => "failed",
        };
        self.send(
            json!({"sessionUpdate": "tool_call_update", "toolCallId": call, "status": status}),
        )
        .await;
    }

    async fn send(&self, update: Value) {
        self.editor.update(self.session.id(), update).await;
    }
}
