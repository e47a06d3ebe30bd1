//! Turns a reviewer's JSON into an event for programs, and an answer for people.

use super::{PromptKind, SessionMachine};
use crate::{
    Payload, TurnId, TurnStatus,
    driver::protocol::{Activity, Speech},
    payload::Review,
    wire::review,
};

impl SessionMachine {
    /// What is to be recorded in the place of one of the agent's own activities.
    pub(super) fn as_reviewed(&mut self, mut activity: Activity) -> Activity {
        let is_review = |turn: &TurnId| {
            self.sent
                .as_ref()
                .is_some_and(|sent| sent.turn == *turn && sent.kind == PromptKind::Review)
        };
        let Some(running) = self.running.as_mut().filter(|running| is_review(&running.turn)) else {
            return activity;
        };
        running.is_review = true;
        match &mut activity {
            // Its deltas, which are of the JSON, then find no message.
            Activity::Began(Speech::Message(_), _) => return Activity::Progress,
            Activity::Said(Speech::Message(_), _, text) | Activity::Recalled { text, .. } => {
                if let Some(review) = review::parse(text, self.setup.spec.working_folder()) {
                    *text = review.to_string();
                    running.review = Some(review);
                }
            }
            _ => {}
        }
        activity
    }

    pub(super) fn report_review(
        &mut self,
        turn: &TurnId,
        review: Option<Review>,
        status: TurnStatus,
    ) {
        match review {
            _ if status != TurnStatus::Completed => {}
            Some(review) => self.out.event(turn, Payload::Review(review)),
            None => self.out.notice(
                turn,
                "review_unreadable",
                "the model did not give its findings as data; its answer has them in words",
            ),
        }
    }
}
