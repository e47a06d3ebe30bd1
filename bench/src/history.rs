//! What the store costs: its size, and the time to read it when it is large.

use std::fs;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;
use turnwire::{Event, Service, SessionInfo, TurnStatus, testkit::Rig};

use crate::{
    meter::{MIB, median, wall_seconds},
    programs::Programs,
    report::at_most,
};

const SESSIONS: usize = 10_000;
/// A thousand events, and a few more.
const PROMPT: &str = "items 500";
const TAIL: u64 = 200;

pub fn growth(programs: &Programs) -> Result<()> {
    let rig = programs.real_rig()?;
    let first = wall_seconds(programs.turnwire(&rig, &["run", "--json", "say: hello"]))?.1;
    let first: Event = serde_json::from_str(first.lines().next().context("no events came")?)?;
    let before = store_bytes(&rig)?;
    let arguments = ["run", "--resume", first.session().as_str(), "stream: 4222 0.01"];
    let reply = wall_seconds(programs.turnwire(&rig, &arguments))?.1.len() as f64;
    let growth = store_bytes(&rig)? - before;
    let what = format!(
        "Growth of the store, {:.0} kB for a reply of {:.0} kB at 100 deltas a second",
        growth / 1e3,
        reply / 1e3
    );
    at_most(&what, growth / reply, 1.5, "×");
    Ok(())
}

fn store_bytes(rig: &Rig) -> Result<f64> {
    let files = fs::read_dir(rig.root().join("data"))?;
    files.map(|file| Ok(file?.metadata()?.len() as f64)).sum()
}

pub fn reading(programs: &Programs) -> Result<()> {
    let (small, large) = (programs.stand_in_rig()?, programs.stand_in_rig()?);
    let runtime = Runtime::new()?;
    runtime.block_on(fill(&small, SESSIONS / 10))?;
    let events = runtime.block_on(fill(&large, SESSIONS))?;
    let pairs = (0..41).map(|_| Ok((read(programs, &large)?, read(programs, &small)?)));
    let pairs = pairs.collect::<Result<Vec<_>>>()?;
    let (slow, fast) =
        (median(pairs.iter().map(|pair| pair.0)), median(pairs.iter().map(|pair| pair.1)));
    let what = format!(
        "Open, list and read a tail, {:.1} ms with {SESSIONS} sessions and {events} events ({:.0} MiB) against {:.1} ms with a tenth",
        slow * 1e3,
        store_bytes(&large)? / MIB,
        fast * 1e3,
    );
    at_most(&what, slow / fast, 2.0, "×");
    Ok(())
}

/// Gives the number of events.
async fn fill(rig: &Rig, sessions: usize) -> Result<u64> {
    let service = Service::open(rig.config()).await?;
    let one = async |_| {
        let (session, turn) = service.start(rig.spec(), PROMPT).await?;
        ensure!(turn.wait().await?.status == TurnStatus::Completed, "a turn failed");
        session.release().await;
        Ok(session.info().await?.last_seq)
    };
    let counts =
        stream::iter(0..sessions).map(&one).buffer_unordered(16).try_collect::<Vec<u64>>().await;
    service.shutdown().await;
    Ok(counts?.iter().sum())
}

/// Two runs of the command line, each of which opens the store.
fn read(programs: &Programs, rig: &Rig) -> Result<f64> {
    let (listing, list) = wall_seconds(programs.turnwire(rig, &["sessions", "--json"]))?;
    let list: Vec<SessionInfo> = serde_json::from_str(&list)?;
    let session = list.last().context("no session is listed")?;
    let after = (session.last_seq - TAIL).to_string();
    let arguments = ["log", "--json", session.id.as_str(), "--after", &after];
    let (reading, tail) = wall_seconds(programs.turnwire(rig, &arguments))?;
    ensure!(tail.lines().count() as u64 > TAIL / 2, "the tail is short");
    Ok(listing + reading)
}
