//! Many sessions, and many followers, on one server.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use turnwire_bench::raw::Client;

use crate::{
    meter::{cpu_seconds, peak, pss, tree_pss},
    programs::{Programs, command},
    report::at_most,
    server::Server,
};

const SESSIONS: usize = 500;
const SEPARATE_SESSIONS: usize = 50;
const CALLERS: usize = 10;
const FOLLOWERS: usize = 200;
const COMMANDS: usize = 20_000;
/// Past the delay before deltas are pruned.
const SETTLE: Duration = Duration::from_secs(12);
const IDLE: Duration = Duration::from_secs(20);

pub fn sessions(programs: &Programs) -> Result<()> {
    let separate = process_each(programs)? * (SESSIONS / SEPARATE_SESSIONS) as f64;
    let rig = programs.real_rig()?;
    let server = Server::start(programs.turnwire(&rig, &["serve"]))?;
    let began = Instant::now();
    in_parallel(0..CALLERS, |_| {
        (0..SESSIONS / CALLERS)
            .try_for_each(|_| server.complete(&server.session()?, "say: hello").map(drop))
    })?;
    println!(
        "- {SESSIONS} sessions, a turn each, {CALLERS} at a time: {:.0} s, with {:.1} s of our CPU",
        began.elapsed().as_secs_f64(),
        cpu_seconds(server.pid())?
    );
    thread::sleep(SETTLE);
    let total = tree_pss(server.pid())?;
    let what =
        format!("Their total PSS, {total:.0} MiB against {separate:.0} MiB with a process each");
    at_most(&what, total / separate * 100.0, 16.6, "%");
    at_most("Our own PSS", pss(server.pid())?, 60.0, " MiB");
    let before = cpu_seconds(server.pid())?;
    thread::sleep(IDLE);
    let share = (cpu_seconds(server.pid())? - before) / IDLE.as_secs_f64();
    at_most("Our share of a core while they idle", share * 100.0, 1.0, "%");
    let began = Instant::now();
    drop(server);
    println!("- Stopping them: {:.1} s", began.elapsed().as_secs_f64());
    Ok(())
}

fn process_each(programs: &Programs) -> Result<f64> {
    let (rig, mut clients) = (programs.real_rig()?, Vec::new());
    for _ in 0..SEPARATE_SESSIONS {
        let mut client = Client::start(command(&rig, &programs.codex, &[]))?;
        ensure!(client.turn("say: hello", || {})?.message_bytes > 0, "no answer came");
        clients.push(client);
    }
    thread::sleep(SETTLE);
    clients.iter().map(|client| tree_pss(client.pid())).sum()
}

pub fn followers(programs: &Programs) -> Result<()> {
    let rig = programs.stand_in_rig()?;
    let server = Server::start(programs.turnwire(&rig, &["serve"]))?;
    let session = server.session()?;
    let streams = (0..FOLLOWERS).map(|_| server.follow(&format!("sessions/{session}/events")));
    let streams = streams.collect::<Result<Vec<_>>>()?;
    let began = Instant::now();
    server.prompt(&session, &format!("items {COMMANDS}"))?;
    let seen = in_parallel(streams, |stream| {
        let (mut digest, mut count) = (DefaultHasher::new(), 0);
        // One that falls behind may miss the deltas of a finished item.
        for event in stream.filter(|event| !event.contains(r#""kind":"text_delta""#)) {
            event.hash(&mut digest);
            count += 1;
            if event.contains(r#""kind":"turn_result""#) {
                return Ok((digest.finish(), count));
            }
        }
        anyhow::bail!("a stream ended early")
    })?;
    ensure!(
        seen.iter().all(|one| *one == seen[0] && one.1 > 2 * COMMANDS),
        "the followers disagree: {seen:?}"
    );
    println!(
        "- {FOLLOWERS} followers of `items {COMMANDS}` each got the same {} events: {:.1} s, with {:.1} s of our CPU and {:.0} MiB",
        seen[0].1,
        began.elapsed().as_secs_f64(),
        cpu_seconds(server.pid())?,
        peak(server.pid())?,
    );
    Ok(())
}

pub fn in_parallel<I: Send, T: Send>(
    inputs: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(inputs.into_iter().map(|input| scope.spawn(|| work(input))));
        threads.into_iter().map(|thread| thread.join().ok().context("a thread failed")?).collect()
    })
}
