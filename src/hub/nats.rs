//! How to reach NATS, and who we are to it.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use async_nats::{Client, ConnectOptions, Event, ServerAddr};

use crate::{Error, ErrorKind, Result};

/// Three unanswered ones end a connection, and the client moves to another server.
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// The address of a NATS server with JetStream, and the credentials for it.
#[derive(Clone)]
#[must_use]
pub struct Nats {
    urls: String,
    credentials: Option<PathBuf>,
    authority: Option<PathBuf>,
    certificate: Option<(PathBuf, PathBuf)>,
}

impl Nats {
    /// `nats://HOST:PORT`, or `tls://HOST:PORT` to insist on TLS; several are separated by commas.
    /// `USER:PASSWORD@` or `TOKEN@`, percent-encoded, may come before a host.
    pub fn new(urls: impl Into<String>) -> Self {
        Self { urls: urls.into(), credentials: None, authority: None, certificate: None }
    }

    /// Signs in with a `.creds` file, which holds a user's JWT and seed.
    pub fn credentials(mut self, file: impl AsRef<Path>) -> Self {
        self.credentials = Some(file.as_ref().into());
        self
    }

    /// Insists on TLS, and trusts the certificates in this PEM file.
    pub fn certificate_authority(mut self, file: impl AsRef<Path>) -> Self {
        self.authority = Some(file.as_ref().into());
        self
    }

    /// Insists on TLS, and shows the server this certificate. Both files are PEM.
    pub fn client_certificate(
        mut self,
        certificate: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Self {
        self.certificate = Some((certificate.as_ref().into(), key.as_ref().into()));
        self
    }

    /// Replies come to subjects under `inbox`, so that a server's permissions can tell whose they are.
    pub(super) async fn connect(self, inbox: String) -> Result<Client> {
        // The parser's own message could quote a password.
        let malformed = |_| Error::invalid("a NATS address is nats://HOST:PORT or tls://HOST:PORT");
        let servers = self.urls.split(',').map(|url| url.trim().parse().map_err(malformed));
        let servers: Vec<ServerAddr> = servers.collect::<Result<_>>()?;
        let options = self.options(&servers).await?.name(&inbox).custom_inbox_prefix(inbox);
        options.connect(&servers).await.map_err(|error| {
            let places =
                servers.iter().map(|server| format!("{}:{}", server.host(), server.port()));
            let places = Vec::from_iter(places).join(", ");
            Error::new(
                ErrorKind::Unavailable,
                format!("cannot connect to NATS at {places}: {error}"),
            )
        })
    }

    async fn options(self, servers: &[ServerAddr]) -> Result<ConnectOptions> {
        let needs_tls = self.authority.is_some()
            || self.certificate.is_some()
            || servers.iter().any(ServerAddr::tls_required);
        let mut options = ConnectOptions::new()
            .require_tls(needs_tls)
            .ping_interval(PING_INTERVAL)
            .event_callback(report);
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into();
        options =
            match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
                Some((user, Some(password))) => {
                    options.user_and_password(decode(user), decode(password))
                }
                Some((token, None)) => options.token(decode(token)),
                None => options,
            };
        let unreadable =
            |file: &Path, error| Error::invalid(format!("cannot use {}: {error}", file.display()));
        let pair = self.certificate.iter().flat_map(|(certificate, key)| [certificate, key]);
        for file in self.authority.iter().chain(pair) {
            std::fs::File::open(file).map_err(|error| unreadable(file, error))?;
        }
        if let Some(file) = &self.credentials {
            let bytes = std::fs::read(file).map_err(|error| unreadable(file, error))?;
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            options = options.credentials(&text).map_err(|error| unreadable(file, error))?;
        }
        if let Some(authority) = self.authority {
            options = options.add_root_certificates(authority);
        }
        Ok(match self.certificate {
            Some((certificate, key)) => options.add_client_certificate(certificate, key),
            None => options,
        })
    }
}

async fn report(event: Event) {
    match event {
        Event::Disconnected | Event::ServerError(_) => tracing::warn!("NATS: {event}"),
        // One comes for each try at connecting again.
        Event::ClientError(_) => tracing::debug!("NATS: {event}"),
        _ => tracing::info!("NATS: {event}"),
    }
}

/// Leaves out the addresses, which may hold a password.
impl fmt::Debug for Nats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nats").finish_non_exhaustive()
    }
}
