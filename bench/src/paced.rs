//! Many sessions of the real codex that stream at a real model's pace, each to one follower.

use anyhow::{Context, Result, ensure};
use turnwire_bench::Tally;

use crate::{
    fleet::in_parallel,
    hub::Setup,
    meter::{self, bytes_written, children_cpu_seconds},
    programs::{Programs, command},
    report::at_most,
    server::Server,
};

pub const DELTAS: usize = 500;
pub const PROMPT: &str = "stream: 500 0.02";
/// On one app-server. The floor's client does not retry, and 200 turns at once never all end.
const FLOOR_THREADS: usize = 50;

struct Figures {
    /// Of the host, the server and NATS.
    cpu: [f64; 3],
    codex_cpu: f64,
    megabytes: f64,
}

pub fn paced(programs: &Programs) -> Result<()> {
    println!(
        "| Sessions | Our CPU a delta | The floor's | Against codex's | Written | Through a hub: host, hub, NATS |\n|---|---|---|---|---|---|"
    );
    let mut rows = Vec::new();
    for sessions in [50, 200] {
        let micros = |seconds: f64| format!("{:.0}", seconds * 1e6 / (sessions * DELTAS) as f64);
        let (alone, hub) = (ours(programs, sessions, 0)?, ours(programs, sessions, 1)?);
        let ratio = alone.cpu[1] / alone.codex_cpu;
        println!(
            "| {sessions} | {} µs | {} µs | {ratio:.2}× | {:.0} MB | {} µs |",
            micros(alone.cpu[1]),
            micros(
                in_parallel(0..sessions / FLOOR_THREADS, |_| floor(programs, FLOOR_THREADS))?
                    .iter()
                    .sum()
            ),
            alone.megabytes,
            hub.cpu.map(micros).join(", "),
        );
        rows.push((ratio, alone.megabytes));
    }
    println!();
    at_most("50 sessions, our CPU against codex's", rows[0].0, 0.1, "×");
    at_most("50 sessions, written", rows[0].1, 24.0, " MB");
    Ok(())
}

/// Each has had a turn, so opening its conversation is not counted.
pub fn open_sessions(server: &Server, count: usize) -> Result<Vec<String>> {
    let open = |_| {
        server
            .session()
            .and_then(|session| server.complete(&session, "say: hello").map(|_| session))
    };
    (0..count).map(open).collect()
}

fn ours(programs: &Programs, sessions: usize, nats_servers: usize) -> Result<Figures> {
    let setup = Setup::start(programs, programs.real_rig()?, nats_servers)?;
    let (server, owner) = (&setup.server, setup.owner_pid());
    let sessions = open_sessions(server, sessions)?;
    let (codex_before, written_before) = (children_cpu_seconds(owner)?, bytes_written(owner)?);
    let (events, cpu) =
        setup.cost(|| in_parallel(&sessions, |session| server.complete(session, PROMPT)))?;
    ensure!(
        events.iter().all(|count| *count > 10),
        "some follower got no stream of deltas: {events:?}"
    );
    Ok(Figures {
        cpu,
        codex_cpu: children_cpu_seconds(owner)? - codex_before,
        megabytes: (bytes_written(owner)? - written_before) as f64 / 1e6,
    })
}

fn floor(programs: &Programs, threads: usize) -> Result<f64> {
    let (rig, codex) =
        (programs.real_rig()?, programs.codex.to_str().context("codex's path is not UTF-8")?);
    let cost = meter::cost(command(
        &rig,
        &programs.built("floor"),
        &[codex, PROMPT, &threads.to_string()],
    ))?;
    let tally: Tally = serde_json::from_str(&cost.stdout)?;
    ensure!(
        tally.text_delta_bytes >= (threads * DELTAS) as u64,
        "the floor missed deltas: {tally:?}"
    );
    Ok(cost.cpu_seconds)
}
