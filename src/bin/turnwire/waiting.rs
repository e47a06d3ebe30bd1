//! What a session waits for, where its status does not say.

use turnwire::{Result, Service, SessionId, WaitingFor};

/// The sessions that are idle but for sub-agents that have outlived their turn.
pub async fn on_sub_agents(service: &Service) -> Result<Vec<SessionId>> {
    let live = service.live_sessions().await?.into_iter();
    Ok(live
        .filter(|live| live.waiting_for == WaitingFor::Agents)
        .map(|live| live.session)
        .collect())
}

/// Returns the hold's message once an event after `after` says that `turn` is held, or nothing once
/// one is an ask for a person.
#[cfg(any(feature = "acp", feature = "mcp"))]
pub async fn next_stall(
    session: &turnwire::Session,
    turn: &turnwire::Turn,
    after: &mut u64,
) -> Result<Option<String>> {
    use turnwire::Payload;

    let mut events = session.events(*after);
    while let Some(event) = events.next().await {
        let event = event?;
        *after = event.seq();
        match event.payload() {
            Payload::ApprovalRequest(ask) if !ask.automatic => return Ok(None),
            Payload::Notice(notice)
                if notice.code == "queue_held" && event.turn() == Some(turn.id()) =>
            {
                return Ok(Some(notice.message.clone()));
            }
            _ => {}
        }
    }
    std::future::pending().await
}
