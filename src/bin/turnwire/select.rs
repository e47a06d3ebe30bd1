//! Finds the session or the engine that a command names.

use turnwire::{EngineInfo, ErrorKind, Family, Listing, Service, Session, SessionId};

use crate::exit::{Failure, Outcome};

/// By its id, or by a prefix if that id is a generated one.
pub async fn session(service: &Service, id: &SessionId) -> turnwire::Result<Session> {
    session_among(service, id, SessionId::is_generated).await
}

/// For a command that only reads, where a prefix of any id is harmless.
pub async fn session_to_read(service: &Service, id: &SessionId) -> turnwire::Result<Session> {
    session_among(service, id, |_| true).await
}

async fn session_among(
    service: &Service,
    id: &SessionId,
    may_complete: fn(&SessionId) -> bool,
) -> turnwire::Result<Session> {
    match service.session(id).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let found =
                service.sessions(Listing::newest(usize::MAX).id_prefix(id.as_str())).await?;
            service
                .session(&id.complete(found.into_iter().map(|info| info.id).filter(may_complete))?)
                .await
        }
        session => session,
    }
}

pub fn engine(service: &Service, family: &Family) -> Outcome<EngineInfo> {
    let found = service.engines().into_iter().find(|info| info.engine == *family);
    found.ok_or_else(|| {
        Failure::usage(format!("there is no engine {family}; `turnwire doctor` lists them"))
    })
}
