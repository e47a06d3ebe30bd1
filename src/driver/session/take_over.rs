//! Goes on with a session whose engine has outlived its last owner.
//!
//! Call [`restore`](SessionMachine::restore) in the place of `replay` and `recover`. Then give the machine the
//! deltas that were stored after it was saved, its inputs, and the reports that it has not had, and call
//! [`resume`](SessionMachine::resume).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Ceilings, InboxCommand, Moment, Pending, Scope, SessionInput, SessionMachine,
    asks::Asks,
    engine_state::{EnginePhase, EngineState},
    items::Items,
    leaving::STOP_GRACE,
    spending::Meter,
    turn::RunningTurn,
};
use crate::{ApprovalPolicy, Payload, TurnId, driver::protocol::Report, payload::Message};

macro_rules! saved_fields {
    ($($name:ident: $kind:ty,)*) => {
        /// All that the machine knows and the store does not. The queue and any stop are read from the store again.
        #[derive(Deserialize)]
        pub struct SavedSession {
            $($name: $kind,)*
            is_interrupting: bool,
            pub ceilings: Ceilings,
        }

        impl SessionMachine {
            /// Gives a [`SavedSession`]. Commit it with the last of the machine's records, or later.
            pub fn to_save(&self) -> impl Serialize {
                #[derive(Serialize)]
                struct Borrowed<'a> {
                    $($name: &'a $kind,)*
                    is_interrupting: bool,
                    ceilings: Ceilings,
                }
                let (is_interrupting, ceilings) = (self.interrupt_deadline.is_some(), self.setup.ceilings);
                Borrowed { $($name: &self.$name,)* is_interrupting, ceilings }
            }

            /// `then` is when it was saved.
            pub fn restore(&mut self, then: Moment, saved: SavedSession) {
                $(self.$name = saved.$name;)*
                self.interrupt_deadline = saved.is_interrupting.then_some(then.instant);
                self.now = then;
            }
        }
    };
}

saved_fields! {
    engine: EngineState,
    sent: Option<Pending>,
    steer: Option<Pending>,
    running: Option<RunningTurn>,
    latest: (Option<TurnId>, ApprovalPolicy),
    agents: BTreeMap<String, (Option<TurnId>, ApprovalPolicy)>,
    items: Items,
    asks: Asks,
    meter: Meter,
    interrupt_cause: Option<Message>,
    interrupt_reason: Option<Message>,
}

impl SavedSession {
    /// Whether it had told the engine to close the conversation.
    pub fn is_closing(&self) -> bool {
        matches!(self.engine.phase, EnginePhase::Closing { .. })
    }
}

impl SessionMachine {
    pub fn is_ending_work(&self) -> bool {
        self.interrupt_deadline.is_some()
            || matches!(self.engine.phase, EnginePhase::Closing { .. })
    }

    pub fn already_stored(&mut self, scope: Scope, payload: Payload) {
        if let Payload::TextDelta(delta) | Payload::ToolDelta(delta) = payload {
            self.items.already_stored(scope.agent, delta);
        }
    }

    /// For a process that only stands in for the one that set these.
    pub fn also_obey(&mut self, ceilings: Ceilings) {
        let Ceilings { turn, session } = self.setup.ceilings;
        self.setup.ceilings = Ceilings {
            turn: turn.within(ceilings.turn),
            session: session.within(ceilings.session),
        };
    }

    /// Takes the inputs that the missed reports must find in place: the queue, and any stop or interrupt. An
    /// answer is left, since its ask may have been withdrawn.
    pub fn prepare_to_catch_up(&mut self, inputs: &mut Vec<SessionInput>) {
        let goes_first =
            |input: &mut _| !matches!(input, SessionInput::Command(_, InboxCommand::Answer { .. }));
        inputs.extract_if(.., goes_first).for_each(|input| self.take(input));
    }

    /// Reports count from the moment at which the engine gave them, so a turn that ended or asked long ago
    /// has not been using its budget since.
    pub fn catch_up(&mut self, then: Moment, reports: Vec<Report>) {
        if then.instant > self.now.instant {
            self.now = then;
        }
        self.count_time();
        reports.into_iter().for_each(|report| self.report(self.now.instant, report));
        self.count_time();
    }

    /// The engine may have been paused and may not have had its orders, so the time that it is given begins again.
    pub fn resume(&mut self, now: Moment) {
        self.items.caught_up();
        self.last_activity = now.instant;
        self.interrupt_deadline =
            self.interrupt_deadline.map(|_| now.instant + self.setup.limits.interrupt);
        self.stop.iter_mut().for_each(|stop| stop.deadline = now.instant + STOP_GRACE);
        // The last owner's last commit may have been a quiet one.
        (self.commits.owes_announcement, self.out.is_urgent) = (true, true);
    }
}
