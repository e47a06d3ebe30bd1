//! The handle of one turn.

use std::fmt;

use super::{Events, Session};
use crate::{Error, ErrorKind, Result, TurnId, TurnResult, store::TurnRef};

/// A prompt and all that it causes. Dropping the handle cancels nothing.
#[derive(Clone)]
pub struct Turn {
    pub(super) session: Session,
    pub(super) turn: TurnRef,
}

impl Turn {
    /// Its id.
    pub fn id(&self) -> &TurnId {
        &self.turn.id
    }

    /// Its events, from its `input` to its `turn_result`, however late this is called.
    ///
    /// Sub-agents and background commands may go on after that; [`Session::events`] has those.
    pub fn events(&self) -> Events {
        self.session.follow(self.turn.after_seq, Some(self.turn.id.clone()))
    }

    /// The cursor from which [`Session::events`] gives this turn's first event next.
    pub fn cursor(&self) -> u64 {
        self.turn.after_seq
    }

    /// Waits for its result. A turn that fails is a result too: the error is for a store that
    /// fails or a service that shuts down first.
    pub async fn wait(&self) -> Result<TurnResult> {
        let turn = self.turn.clone();
        self.session.watch().until(move |db, session| db.result(session, &turn)).await
    }

    /// Its result, if it has ended.
    pub async fn result(&self) -> Result<Option<TurnResult>> {
        let turn = self.turn.clone();
        self.session.read(move |db, session| db.result(session, &turn)).await
    }

    /// Interrupts this turn and no other. If it is still waiting behind another, it is cancelled.
    ///
    /// A steering prompt that the engine already has cannot be withdrawn. That is a
    /// [`Conflict`](ErrorKind::Conflict), and the turn that it joins goes on.
    pub async fn interrupt(&self) -> Result<()> {
        let turn = self.turn.id.clone();
        self.session.command(move |db, session| db.post_interrupt(session, Some(turn))).await?;
        let turn = self.turn.clone();
        if self.session.read(move |db, session| db.has_joined_a_turn(session, &turn)).await? {
            let message = "it is too late to withdraw this steering prompt, because the engine has it; \
                           to end the turn that it joins, interrupt the session";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(())
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Turn").field(self.id()).finish()
    }
}
