//! Three clients on each of the stand-in's floods, at its size and at ten times that.

use anyhow::{Result, ensure};
use turnwire::{Event, Payload};
use turnwire_bench::Tally;

use crate::{
    meter::{self, median},
    programs::{Programs, command},
    report::at_most,
};

const CLIENTS: [&str; 3] = ["turnwire", "codes", "floor"];
const RUNS: usize = 5;

struct Figures {
    cpu: f64,
    peak: f64,
}

pub fn floods(programs: &Programs) -> Result<()> {
    println!("| Flood | turnwire | codex-codes | Floor |\n|---|---|---|---|");
    let flood = |scene: &str, size: u64| {
        let figures = compare(programs, &format!("{scene} {size}"))?;
        compare(programs, &format!("{scene} {}", size * 10)).map(|_| figures)
    };
    let deltas = flood("deltas", 1_000_000)?;
    let items = flood("items", 20_000)?;
    let approvals = flood("approvals", 2_000)?;
    let frame = flood("bigframe", 32)?;
    compare(programs, "output 64")?;
    let output = flood("output", 640)?;
    println!();
    at_most("Deltas, CPU against the floor", deltas[0].cpu / deltas[2].cpu, 1.5, "×");
    at_most("Commands, CPU against codex-codes", items[0].cpu / items[1].cpu, 1.0, "×");
    at_most("Approvals, CPU against codex-codes", approvals[0].cpu / approvals[1].cpu, 3.0, "×");
    at_most("A large frame, memory against codex-codes", frame[0].peak / frame[1].peak, 1.0, "×");
    at_most("Command output, memory", output[0].peak, 40.0, " MiB");
    Ok(())
}

/// The clients take turns, so that a slow spell of the machine falls on all of them.
fn compare(programs: &Programs, prompt: &str) -> Result<[Figures; 3]> {
    let mut runs = CLIENTS.map(|_| Vec::new());
    for _ in 0..RUNS {
        let mut tallies = Vec::new();
        for (client, runs) in CLIENTS.iter().zip(&mut runs) {
            let (figures, tally) = run(programs, client, prompt)?;
            runs.push(figures);
            tallies.push(tally);
        }
        ensure!(
            tallies.iter().all(|tally| *tally == tallies[0]),
            "the clients disagree on {prompt}: {tallies:?}"
        );
    }
    let medians = runs.map(|runs| Figures {
        cpu: median(runs.iter().map(|run| run.cpu)),
        peak: median(runs.iter().map(|run| run.peak)),
    });
    let cells =
        medians.each_ref().map(|Figures { cpu, peak }| format!("{cpu:.2} s, {peak:.0} MiB"));
    println!("| `{prompt}` | {} |", cells.join(" | "));
    Ok(medians)
}

fn run(programs: &Programs, client: &str, prompt: &str) -> Result<(Figures, Tally)> {
    let (rig, engine) = (programs.stand_in_rig()?, programs.built("turnwire-testkit"));
    let is_ours = client == "turnwire";
    let arguments = match is_ours {
        // The largest flood is past the default limit on a frame.
        true => {
            &["run", "--json", "--approve", "accept", "--limit", "frame_bytes=400000000", prompt][..]
        }
        false => &[&engine.to_string_lossy(), prompt],
    };
    let cost = meter::cost(command(&rig, &programs.built(client), arguments))?;
    let tally = if is_ours { tally(&cost.stdout)? } else { serde_json::from_str(&cost.stdout)? };
    Ok((Figures { cpu: cost.cpu_seconds, peak: cost.peak_mib }, tally))
}

fn tally(lines: &str) -> Result<Tally> {
    let mut tally = Tally::default();
    for line in lines.lines() {
        match serde_json::from_str::<Event>(line)?.payload() {
            Payload::TextDelta(delta) => tally.text_delta_bytes += delta.text.len() as u64,
            Payload::ToolDelta(delta) => {
                tally.output_delta_bytes += delta.skipped + delta.text.len() as u64
            }
            Payload::Text(message) => tally.message_bytes += message.text.len() as u64,
            Payload::ToolResult(_) => tally.commands += 1,
            Payload::ApprovalResolved(_) => tally.approvals += 1,
            _ => {}
        }
    }
    Ok(tally)
}
