//! Lets a task of our own stand where an engine would, as a repair does. The session then gives
//! it the transcript, the throttle, asks, interrupts from any process and crash recovery.

use tokio::sync::mpsc;

use super::engine::EngineMessage;
use crate::driver::protocol::{Order, Report};

/// The engine's end of a [`Lease`](super::pool::Lease).
pub struct InProcessEngine {
    pub orders: Orders,
    pub reports: mpsc::Sender<Vec<Report>>,
}

pub struct Orders(pub(super) mpsc::UnboundedReceiver<EngineMessage>);

impl Orders {
    /// A session that has gone counts as having closed.
    pub async fn next(&mut self) -> Order {
        while let Some(message) = self.0.recv().await {
            if let EngineMessage::Order(_, order, _) = message {
                return order;
            }
        }
        Order::Close
    }
}
