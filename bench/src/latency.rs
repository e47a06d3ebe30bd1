//! What a person waits for, on the real codex.

use std::{
    process::{Child, Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use tokio::runtime::Runtime;
use turnwire::{Service, Session};
use turnwire_bench::raw::Client;

use crate::{
    meter::{median, wall_seconds},
    programs::{Programs, command},
    report::at_most,
};

const PROMPT: &str = "say: hello";
const DESKTOP_PROCESSES: usize = 400;

pub fn first_delta(programs: &Programs) -> Result<()> {
    let (runtime, rig, raw_rig) = (Runtime::new()?, programs.real_rig()?, programs.real_rig()?);
    let service = runtime.block_on(Service::open(rig.config()))?;
    let session = runtime.block_on(service.create(rig.spec()))?;
    let mut raw = Client::start(command(&raw_rig, &programs.codex, &[]))?;
    let pairs = (0..61).map(|_| {
        let ours = runtime.block_on(until_delta(&session))?;
        let (began, mut first) = (Instant::now(), None);
        raw.turn(PROMPT, || first = first.or(Some(began.elapsed().as_secs_f64())))?;
        Ok((ours, first.context("no delta came")?))
    });
    let pairs: Result<Vec<_>> = pairs.collect();
    runtime.block_on(service.shutdown());
    compare("First delta", "a raw client", &pairs?);
    Ok(())
}

async fn until_delta(session: &Session) -> Result<f64> {
    let (began, mut first) = (Instant::now(), None);
    let mut events = session.send(PROMPT).await?.events();
    while let Some(event) = events.next().await {
        if event?.kind() == "text_delta" {
            first.get_or_insert(began.elapsed().as_secs_f64());
        }
    }
    first.context("no delta came")
}

pub fn one_shot(programs: &Programs) -> Result<()> {
    one_shots(programs, "One shot")?;
    // A sweep looks at every process of the machine. Each of these ends with its stdin.
    let idle = |_| Command::new("cat").stdin(Stdio::piped()).spawn();
    let others = (0..DESKTOP_PROCESSES).map(idle).collect::<Result<Vec<Child>, _>>()?;
    one_shots(programs, &format!("One shot beside {DESKTOP_PROCESSES} idle processes"))?;
    others.into_iter().try_for_each(|mut other| other.wait().map(drop))?;
    Ok(())
}

fn one_shots(programs: &Programs, what: &str) -> Result<()> {
    let (rig, exec_rig, raw_rig) =
        (programs.real_rig()?, programs.real_rig()?, programs.real_rig()?);
    let exec = ["exec", "--json", "--skip-git-repo-check", PROMPT];
    let (mut pairs, mut floors) = (Vec::new(), Vec::new());
    for _ in 0..61 {
        let ours = wall_seconds(programs.turnwire(&rig, &["run", "--json", PROMPT]))?;
        let theirs = wall_seconds(command(&exec_rig, &programs.codex, &exec))?;
        ensure!(
            [&ours.1, &theirs.1].iter().all(|out| out.contains(r#""text":"hello""#)),
            "no answer came"
        );
        pairs.push((ours.0, theirs.0));
        let began = Instant::now();
        let mut raw = Client::start(command(&raw_rig, &programs.codex, &[]))?;
        raw.turn(PROMPT, || {})?;
        raw.close()?;
        floors.push(began.elapsed().as_secs_f64());
    }
    compare(what, "`codex exec`", &pairs);
    println!("- The same by a raw client of the app-server: {:.0} ms", median(floors) * 1e3);
    Ok(())
}

fn compare(what: &str, other: &str, pairs: &[(f64, f64)]) {
    let (ours, theirs) =
        (median(pairs.iter().map(|pair| pair.0)), median(pairs.iter().map(|pair| pair.1)));
    let what = format!("{what}, {:.0} ms against {:.0} ms for {other}", ours * 1e3, theirs * 1e3);
    at_most(&what, ours / theirs, 1.1, "×");
}
