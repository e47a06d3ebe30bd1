//! What a checkpoint costs in a large repository, beside `git status`.

use std::{fmt::Write, fs, time::Instant};

use anyhow::{Result, ensure};
use tokio::runtime::Runtime;
use turnwire::{Posture, Service, Session, testkit::Rig};

use crate::{
    meter::{MIB, median, wall_seconds},
    programs::{Programs, command},
    report::at_most,
};

const FILES: usize = 50_000;
const ROUNDS: usize = 11;
const CHANGED_FILES: usize = 10;
const COMMIT: &str =
    "git -c user.name=bench -c user.email=bench@localhost -c gc.auto=0 commit -qm all";

pub fn checkpoints(programs: &Programs) -> Result<()> {
    let (runtime, rig) = (Runtime::new()?, programs.real_rig()?);
    make_repository(&rig)?;
    // Timed beside each turn, because a machine's speed drifts.
    let status = || anyhow::Ok(shell(&rig, "exec git status")?.0);
    runtime.block_on(async {
        let service = Service::open(rig.config()).await?;
        let open = async |spec| {
            let session = service.create(spec).await?;
            session.send("say: hello").await?.wait().await?;
            anyhow::Ok(session)
        };
        let copies = rig.root().join("data/checkpoints");
        open(rig.spec()).await?;
        ensure!(!copies.exists(), "a read-only session took a checkpoint");
        let spec = rig.spec().posture(Posture::Unrestricted);
        let (plain, watched) = (open(spec.clone().checkpoints(false)).await?, open(spec).await?);

        let (mut firsts, mut befores, mut afters) = (Vec::new(), Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            fs::remove_dir_all(copies.join("stamps"))?;
            let status = status()?;
            firsts.push((turn(&watched, round).await?.0 - turn(&plain, round).await?.0, status));
            shell(&rig, "git checkout -q .; sleep 1; git status")?;
        }
        let size = || anyhow::Ok(shell(&rig, "du -sk ../data/checkpoints | cut -f1")?.1.trim().parse::<f64>()?);
        let at_first = size()?;
        for round in ROUNDS..2 * ROUNDS {
            let status = status()?;
            let (ours, floor) = (turn(&watched, round).await?, turn(&plain, round + 2 * ROUNDS).await?);
            befores.push((ours.0 - floor.0, status));
            afters.push((ours.1 - floor.1, status));
        }
        let growth = (size()? - at_first) / ROUNDS as f64;
        let mut committed = Vec::new();
        for round in 0..ROUNDS {
            shell(&rig, &format!("{COMMIT} -a; sleep 1; git status"))?;
            let status = status()?;
            committed.push((turn(&watched, round).await?.0 - turn(&plain, round).await?.0, status));
        }
        service.shutdown().await;

        for (what, pairs, target) in [
            ("The first checkpoint", firsts, 3.0),
            ("A checkpoint before a turn", befores, 1.5),
            ("A checkpoint after a turn, with its diff", afters, 1.5),
            ("A checkpoint after a new commit", committed, 1.5),
        ] {
            let (ours, status): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
            let [ours, status] = [ours, status].map(|seconds| median(seconds) * 1e3);
            at_most(&format!("{what}, {ours:.0} ms against {status:.0} ms for `git status`"), ours / status, target, "×");
        }
        let stamps = shell(&rig, "cat ../data/checkpoints/stamps/* | wc -c")?.1.trim().parse::<f64>()?;
        println!("- The data folder: {:.1} MiB once, then {growth:.0} KiB a round, for {} edited files of 2 KiB", stamps / MIB, 2 * CHANGED_FILES);
        Ok(())
    })
}

/// The seconds until the turn starts, and from its answer to its result.
async fn turn(session: &Session, round: usize) -> Result<(f64, f64)> {
    let folder = format!("package{round}/module0");
    let edit = format!(
        "run: for file in $(ls {folder}/* | head -{CHANGED_FILES}); do echo more >> $file; done"
    );
    let (began, mut times) = (Instant::now(), [0.0; 3]);
    let mut events = session.send(edit).await?.events();
    while let Some(event) = events.next().await {
        let kind = event?.kind().to_owned();
        if let Some(place) =
            ["turn_start", "text", "turn_result"].iter().position(|other| *other == kind)
        {
            times[place] = began.elapsed().as_secs_f64();
        }
    }
    Ok((times[0], times[2] - times[1]))
}

fn make_repository(rig: &Rig) -> Result<()> {
    for number in 0..FILES {
        let folder =
            rig.workspace().join(format!("package{}/module{}", number / 1000, number / 20 % 50));
        let mut text = String::new();
        (0..60).try_for_each(|line| {
            writeln!(text, "fn item_{number:05}_{line:02}() -> u8 {{ {line:02} }}")
        })?;
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("file{number}.rs")), text)?;
    }
    let script = format!(
        "git init -q; echo target > .gitignore; echo '* text=auto' > .gitattributes; git add .; {COMMIT}; git gc -q
         mkdir target; touch target/built draft; sleep 1; git status"
    );
    shell(rig, &script).map(drop)
}

fn shell(rig: &Rig, script: &str) -> Result<(f64, String)> {
    wall_seconds(command(rig, "sh".as_ref(), &["-ec", script]))
}
