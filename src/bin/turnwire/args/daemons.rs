//! The flags of `serve`, `host` and `hub`.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use turnwire::{Budget, Posture};

use super::pair;
use crate::logging::LogFormat;

#[derive(Args)]
pub struct ServeFlags {
    #[command(flatten)]
    pub log: LogFlags,
    #[command(flatten)]
    pub listen: ListenFlags,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct HostFlags {
    /// Its name among the hosts: letters, digits, _ and -
    #[arg(long)]
    pub name: String,
    /// A label that a new session can ask for
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// Take no new session while this many are at work [default: 64]
    #[arg(long, value_name = "N")]
    pub capacity: Option<usize>,
    #[command(flatten)]
    pub log: LogFlags,
    #[command(flatten)]
    pub policy: PolicyFlags,
    #[command(flatten)]
    pub nats: NatsFlags,
}

#[derive(Args)]
pub struct HubFlags {
    /// How many servers of the cluster keep each stream [default: as it is; at first 1]
    #[arg(long, value_name = "N")]
    pub replicas: Option<usize>,
    /// How long NATS keeps events; 0 is for ever [default: as it is; at first 0]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub retention: Option<Duration>,
    #[command(flatten)]
    pub log: LogFlags,
    #[command(flatten)]
    pub listen: ListenFlags,
    #[command(flatten)]
    pub nats: NatsFlags,
}

#[derive(Args)]
#[command(next_help_heading = "NATS")]
pub struct NatsFlags {
    /// nats://[USER:PASSWORD@]HOST:PORT, or tls://…; separate several with commas
    #[arg(long, value_name = "URL", env = "TURNWIRE_NATS", hide_env_values = true)]
    pub nats: String,
    /// A .creds file to sign in with
    #[arg(long, value_name = "FILE")]
    pub nats_creds: Option<PathBuf>,
    /// Insist on TLS, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    pub nats_ca: Option<PathBuf>,
    /// Our own certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "nats_key")]
    pub nats_cert: Option<PathBuf>,
    /// Its key, in PEM
    #[arg(long, value_name = "FILE", requires = "nats_cert")]
    pub nats_key: Option<PathBuf>,
}

#[derive(Args)]
pub struct LogFlags {
    /// Write nothing but the log to stderr, in this format [default: text, after a link for the page]
    #[arg(long = "log", value_name = "FORMAT")]
    pub format: Option<LogFormat>,
}

#[derive(Args)]
pub struct ListenFlags {
    /// HOST:PORT, or a port on loopback; port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4747")]
    pub listen: String,
    /// Also answer under this host name, as behind a proxy
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// The largest body of a request [default: 64 MiB]
    #[arg(long, value_name = "BYTES")]
    pub max_body: Option<usize>,
    /// The most connections at once [default: 512]
    #[arg(long, value_name = "N")]
    pub max_connections: Option<usize>,
}

#[derive(Args)]
pub struct PolicyFlags {
    /// Allow sessions in this folder and below it
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub allow: Vec<PathBuf>,
    /// The widest posture; from `ask` up, callers can run any command as you
    /// [default: ask if --listen or --nats is on loopback, else workspace-write]
    #[arg(long, value_name = "POSTURE")]
    pub max_posture: Option<Posture>,
    /// The most that one turn may use, such as tokens=200000,tool_calls=50,time=30m,usd=2
    #[arg(long, value_name = "LIMITS")]
    pub max_budget: Option<Budget>,
    /// The same for one session
    #[arg(long, value_name = "LIMITS")]
    pub max_session_budget: Option<Budget>,
    /// Let callers set this key of an engine's configuration, and those below it
    #[arg(long, value_name = "KEY")]
    pub allow_config: Vec<String>,
    /// Codex's configuration for every repair, such as a custom provider
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub repair_config: Vec<(String, String)>,
    /// How long a repair goes on without its owner [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub owner_grace: Option<Duration>,
    /// How long running turns get to end after a signal [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub drain: Option<Duration>,
    /// Let turns outlive this process by this long, for the next one to take over; there is then no drain
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub keep: Option<Duration>,
}
