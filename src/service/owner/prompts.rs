//! Loads a session's prompts from the store, and gives them to its engine.

use tokio::task::JoinHandle;

use super::OwnedSession;
use crate::{
    Result, TurnId, TurnStatus,
    driver::{
        protocol::{NextTurn, Report},
        session::{PromptKind, PromptOrder, Step},
    },
    service::shut_down,
    vocabulary::{Content, Part},
};

pub type PromptRead = JoinHandle<Result<Content>>;

impl OwnedSession<'_> {
    /// Has the first prompt in `steps` read while the commit that marks it as sent waits for the disk.
    pub(super) fn read_ahead(&mut self, steps: &[Step]) {
        self.read_ahead = steps.iter().find_map(|step| {
            let Step::SendPrompt(turn, _) = step else { return None };
            Some(self.read_prompt(turn))
        });
    }

    pub(super) async fn send_prompt(
        &mut self,
        turn: TurnId,
        order: PromptOrder,
        number: Option<u64>,
    ) {
        let read = self.read_ahead.take().unwrap_or_else(|| self.read_prompt(&turn));
        let content = match outcome(read).await {
            Ok(content) if content.options.review.is_some() => {
                Box::pin(self.shared.with_changes(self.session, content)).await
            }
            content => content,
        };
        match content {
            Ok(mut content) => {
                let note = self.machine.note().map(|note| Part::Text { text: note.into() });
                content.parts.splice(..0, note);
                self.order(order.with(turn, content), number).await
            }
            // A prompt that cannot be read fails alone, or it would stop its queue for ever.
            Err(error) => self.hear(vec![Report::Dropped(turn, TurnStatus::Failed, error.into())]),
        }
    }

    /// A prompt that cannot be read fails when it is to be sent.
    pub(super) async fn next_turn(&mut self) -> NextTurn {
        let Some(next) = self.machine.next_prompt() else { return NextTurn::default() };
        let (read, is_compaction) =
            (self.read_prompt(&next.turn), next.kind == PromptKind::Compact);
        NextTurn { options: outcome(read).await.unwrap_or_default().options, is_compaction }
    }

    fn read_prompt(&self, turn: &TurnId) -> PromptRead {
        let (shared, turn) = (self.shared.clone(), turn.clone());
        let json_bytes = shared.limits.json_bytes;
        tokio::spawn(
            async move { shared.store.read(move |db| db.content(&turn, json_bytes)).await },
        )
    }
}

async fn outcome(read: PromptRead) -> Result<Content> {
    read.await.map_err(|_| shut_down())?
}
