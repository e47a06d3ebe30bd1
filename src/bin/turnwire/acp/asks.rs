//! Puts one ask to the editor.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use turnwire::{Answer, Ask, AskOption, Decision, Session};

use super::{connection::Editor, updates::fenced};

pub struct Card {
    pub editor: Editor,
    pub session: Session,
    pub ask: Ask,
    pub shown: Value,
    /// Cancelled when the ask has been settled, wherever that was.
    pub closed: CancellationToken,
}

impl Card {
    /// With no choice from the editor, the ask stays open for the page or a terminal.
    pub async fn put(self) {
        let answer = if self.ask.questions.is_empty() {
            self.decision().await
        } else {
            self.answers().await
        };
        if let Some(answer) = answer
            && let Err(error) = self.session.answer(self.ask.id(), answer).await
        {
            tracing::debug!("the editor's answer was not taken: {error}");
        }
    }

    async fn decision(&self) -> Option<Answer> {
        let option = |AskOption { id, label, .. }: &AskOption| {
            let kind = match id {
                Decision::Accept => "allow_once",
                Decision::AcceptForSession => "allow_always",
                Decision::Decline => "reject_once",
                // The editor has a button of its own for that.
                _ => return None,
            };
            Some(json!({"optionId": id, "name": label, "kind": kind}))
        };
        let chosen =
            self.choose(&self.shown, self.ask.options.iter().filter_map(option).collect()).await?;
        Some(chosen.parse::<Decision>().ok()?.into())
    }

    /// A card has only buttons, so each question takes one choice.
    async fn answers(&self) -> Option<Answer> {
        let (mut shown, mut answers) = (self.shown.clone(), Vec::new());
        for question in &self.ask.questions {
            let meanings = question
                .options
                .iter()
                .map(|choice| format!("{}: {}\n", choice.label, choice.description));
            (shown["title"], shown["content"]) =
                (question.question.as_str().into(), json!([fenced(&String::from_iter(meanings))]));
            let choices = question.options.iter().enumerate();
            let choices = choices.map(|(number, choice)| json!({"optionId": number.to_string(), "name": choice.label, "kind": "allow_once"}));
            let decline =
                json!({"optionId": "decline", "name": "Do not answer", "kind": "reject_once"});
            match self.choose(&shown, choices.chain([decline]).collect()).await?.parse::<usize>() {
                Ok(number) => answers.push((&question.id, &question.options.get(number)?.label)),
                Err(_) => return Some(Answer::decline()),
            }
        }
        Some(Answer::questions(answers))
    }

    async fn choose(&self, shown: &Value, options: Vec<Value>) -> Option<String> {
        let params = json!({"sessionId": self.session.id(), "toolCall": shown, "options": options});
        let reply = self
            .editor
            .request("session/request_permission", params, self.closed.cancelled())
            .await;
        reply["outcome"]["optionId"]
            .as_str()
            .filter(|_| reply["outcome"]["outcome"] == "selected")
            .map(String::from)
    }
}
