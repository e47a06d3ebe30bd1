//! `turnwire serve`.

use std::{
    fs,
    io::{self, Write},
    net::{SocketAddr, ToSocketAddrs},
};

use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use turnwire::{
    Config, Posture, Service,
    server::{Listen, Policy, Server},
};

use crate::{
    args::{ListenFlags, LogFlags, PolicyFlags, ServeFlags},
    exit::{Exit, Failure, Outcome},
    signals,
    spec::toml_or_string,
    terminal,
};

pub async fn serve(service: &Service, args: ServeFlags) -> Outcome {
    let address = address(&args.listen.listen)?;
    let policy = policy(args.policy, address.ip().is_loopback())?;
    until_signal(async |stop| {
        Ok(announce(address, args.listen, &args.log).await?.serve(service, policy, stop).await?)
    })
    .await
}

/// Gives `work` a future that the first signal ends. The second one ends `work` itself.
pub async fn until_signal(
    work: impl AsyncFnOnce(WaitForCancellationFutureOwned) -> Outcome<()>,
) -> Outcome {
    let (mut signals, stop) = (signals::listen()?, CancellationToken::new());
    let impatience = async {
        signals.recv().await;
        tracing::info!("stopping; a second signal does not wait for what is running");
        stop.cancel();
        signals.recv().await;
    };
    tokio::select! {
        outcome = work(stop.clone().cancelled_owned()) => outcome?,
        () = impatience => {}
    }
    Ok(Exit::Done)
}

/// Binds, and says where.
pub async fn announce(address: SocketAddr, flags: ListenFlags, log: &LogFlags) -> Outcome<Server> {
    let mut listen =
        flags.allow_host.iter().fold(Listen::new(address, token()?), Listen::allow_host);
    if let Some(max_body) = flags.max_body {
        listen = listen.max_body(max_body);
    }
    if let Some(max_connections) = flags.max_connections {
        listen = listen.max_connections(max_connections);
    }
    #[cfg(unix)]
    allow_many_open_files();
    let server = Server::bind(listen).await?;
    terminal::print(&server.url())?;
    // The link holds the token, so it is left out when stderr is said to be a log.
    if log.format.is_none() {
        terminal::note(&format!("Open {}", server.link()));
    }
    tracing::info!(url = server.url(), pid = std::process::id(), "listening");
    if !address.ip().is_loopback() {
        tracing::warn!(
            "this is plain HTTP, so the token crosses the network in clear; put TLS in front"
        );
    }
    Ok(server)
}

/// The soft limit is often 256, which is too few for the connections.
#[cfg(unix)]
fn allow_many_open_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    /// The most that macOS takes.
    const MANY: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|count| count.max(maximum.unwrap_or(MANY).min(MANY)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

pub fn address(text: &str) -> Outcome<SocketAddr> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        return Ok(([127, 0, 0, 1], port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(Iterator::min);
    found.ok_or_else(|| {
        Failure::usage(format!("cannot listen on {text:?}; give HOST:PORT, such as 127.0.0.1:4747"))
    })
}

pub fn policy(flags: PolicyFlags, is_on_loopback: bool) -> Outcome<Policy> {
    let default = if is_on_loopback { Posture::Ask } else { Posture::WorkspaceWrite };
    let max_posture = flags.max_posture.unwrap_or(default);
    let mut policy = flags.allow.iter().try_fold(Policy::new(max_posture), Policy::allow)?;
    let own = [std::env::home_dir(), Config::default_data_dir().ok()]
        .map(|folder| fs::canonicalize(folder?).ok());
    let mut allowed = flags.allow.iter().filter_map(|folder| fs::canonicalize(folder).ok());
    if max_posture == Posture::WorkspaceWrite
        && allowed.any(|folder| own.iter().flatten().any(|own| own.starts_with(&folder)))
    {
        tracing::warn!(
            "an allowed folder holds your home or the data folder, so an agent could rewrite its own limits; narrow --allow"
        );
    }
    for key in &flags.allow_config {
        policy = policy.allow_config(key);
    }
    if let Some(owner_grace) = flags.owner_grace {
        policy = policy.owner_grace(owner_grace);
    }
    if let Some(drain) = flags.drain {
        policy = policy.drain(drain);
    }
    Ok(flags
        .repair_config
        .iter()
        .fold(policy, |policy, (key, value)| policy.repair_config(key, toml_or_string(value))))
}

/// `TURNWIRE_TOKEN`, else the file `token` in the data folder, which the first server writes.
fn token() -> Outcome<String> {
    if let Some(token) = std::env::var_os("TURNWIRE_TOKEN").filter(|token| !token.is_empty()) {
        return Ok(token.to_string_lossy().trim().into());
    }
    let folder = Config::default_data_dir()?;
    let file = folder.join("token");
    let read = || {
        if !file.exists() {
            let mut maker = fs::DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut maker, 0o700);
            // A hub opens no store, so the folder may be missing.
            maker.recursive(true).create(&folder)?;
            // Only its owner can read a temporary file, and a rival server never sees half of it.
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            writeln!(draft, "{}", uuid::Uuid::new_v4().simple())?;
            let _ = draft.persist_noclobber(&file);
        }
        Ok::<_, io::Error>(encoding_rs::UTF_8.decode(&fs::read(&file)?).0.trim().to_owned())
    };
    match read() {
        Ok(token) if !token.is_empty() => Ok(token),
        Ok(_) => Err(Failure::usage(format!(
            "{} is empty; delete it to get a new token",
            file.display()
        ))),
        Err(error) => {
            Err(Failure::usage(format!("cannot keep a token in {}: {error}", file.display())))
        }
    }
}
