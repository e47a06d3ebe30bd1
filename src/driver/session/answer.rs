//! Collects the messages that make up a turn's answer.

use serde::{Deserialize, Serialize};
use serde_json::Map;

use crate::payload::{Phase, Text};

#[derive(Default, Serialize, Deserialize)]
pub struct TurnAnswer {
    pieces: Vec<AnswerPiece>,
}

#[derive(Serialize, Deserialize)]
struct AnswerPiece {
    id: String,
    text: String,
    /// Whether it counts only until the next message.
    is_provisional: bool,
}

impl TurnAnswer {
    /// A message with no phase is the answer if it turns out to be the last.
    pub fn add(&mut self, message: &Text) {
        if message.phase != Some(Phase::Commentary) {
            self.pieces.retain(|piece| !piece.is_provisional);
            self.pieces.push(AnswerPiece {
                id: message.id.clone(),
                text: message.text.clone(),
                is_provisional: message.phase.is_none(),
            });
        }
    }

    /// A retry is going to say this message again.
    pub fn retried(&mut self, id: &str) {
        self.pieces.iter_mut().for_each(|piece| piece.is_provisional |= piece.id == id);
    }

    /// A further prompt has joined the turn, and the answer to that one is the turn's.
    pub fn steered(&mut self) {
        self.pieces.iter_mut().for_each(|piece| piece.is_provisional = true);
    }

    /// Its pieces, with an empty line between them.
    pub fn take(&mut self) -> Option<String> {
        // Under a schema each piece is a whole object, and the last supersedes the others.
        let is_object =
            |piece: &AnswerPiece| serde_json::from_str::<Map<_, _>>(&piece.text).is_ok();
        if self.pieces.len() > 1 && self.pieces.iter().all(is_object) {
            self.pieces.drain(..self.pieces.len() - 1);
        }
        let texts = self.pieces.drain(..).map(|piece| piece.text);
        texts.reduce(|so_far, next| format!("{}\n\n{next}", so_far.trim_end_matches('\n')))
    }
}
