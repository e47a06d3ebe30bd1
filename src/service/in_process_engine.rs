//! Lets a task of our own stand where an engine would, as a repair does. The session then gives
//! it the transcript, the throttle, asks, interrupts from any process and crash recovery.

use tokio::sync::mpsc;

use super::{Service, Session, Turn, engine::EngineMessage, intake, pool::Lease};
use crate::{
    Prompt, Result, SessionSpec,
    driver::protocol::{Order, Report},
    plumbing::lock,
};

/// The engine's end of a [`Lease`].
pub struct InProcessEngine {
    pub orders: Orders,
    pub reports: mpsc::Sender<Vec<Report>>,
}

pub struct Orders(pub(super) mpsc::UnboundedReceiver<EngineMessage>);

impl Orders {
    /// A session that has gone counts as having closed.
    pub async fn next(&mut self) -> Order {
        while let Some(message) = self.0.recv().await {
            if let EngineMessage::Order(_, order) = message {
                return order;
            }
        }
        Order::Close
    }
}

impl Service {
    /// Starts a session of one turn, which `serve` runs. It is dropped if the turn never reaches it.
    pub(crate) async fn start_in_process<F: Future<Output = ()> + Send + 'static>(
        &self,
        spec: SessionSpec,
        prompt: Prompt,
        serve: impl FnOnce(InProcessEngine, Turn) -> F + Send + 'static,
    ) -> Result<(Session, Turn)> {
        let mut new = intake::session(spec, &self.shared.config)?;
        let first = intake::prompt(prompt, &new.spec, &self.shared.config)?;
        new.spec.is_repair = true;
        self.shared
            .uncancelled(|shared| async move {
                let (session, turn) = shared.store.write(|db| db.start(new, first)).await?;
                let (key, (lease, engine_end)) = (session.key, Lease::in_process());
                lock(&shared.in_process_leases).insert(key, lease);
                let session = Session::new(shared.clone(), session);
                let turn = session.drive(turn);
                let released = session.release();
                shared.tasks.spawn(serve(engine_end, turn.clone()));
                shared.tasks.clone().spawn(async move {
                    released.await;
                    lock(&shared.in_process_leases).remove(&key);
                });
                Ok((session, turn))
            })
            .await
    }
}
