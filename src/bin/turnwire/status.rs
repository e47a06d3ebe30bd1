//! `turnwire status`.

use turnwire::{LiveSession, Service};

use crate::{
    exit::Outcome,
    listing::age,
    terminal::{self, BOLD, paint, visible},
};

const HEADINGS: [&str; 7] =
    ["SESSION", "OWNER", "ENGINE", "WAITING FOR", "SINCE", "UPDATED", "QUEUED"];

pub async fn status(service: &Service, json: bool) -> Outcome<()> {
    let sessions = service.live_sessions().await?;
    if json {
        return Ok(terminal::print_json(&sessions)?);
    } else if sessions.is_empty() {
        terminal::note(
            "No session is running or has work left. `turnwire sessions` lists them all.",
        );
        return Ok(());
    }
    let rows = [HEADINGS.map(String::from)].into_iter().chain(sessions.iter().map(cells));
    let lines = terminal::columns(&Vec::from_iter(rows));
    terminal::print(&paint(BOLD, lines[0].trim_end()))?;
    Ok(lines[1..].iter().try_for_each(|line| terminal::print(line.trim_end()))?)
}

fn cells(live: &LiveSession) -> [String; HEADINGS.len()] {
    let with_pid =
        |name: &str, pid: Option<u32>| pid.map_or(name.into(), |pid| format!("{name} (pid {pid})"));
    [
        live.session.to_string(),
        live.owner.as_ref().map_or("none".into(), |owner| with_pid(&owner.name, Some(owner.pid))),
        with_pid(live.engine.as_str(), live.engine_pid),
        format!("{} {:.60}", live.waiting_for, live.item.as_deref().unwrap_or_default()),
        age(live.since),
        age(live.updated),
        live.queued.to_string(),
    ]
    .map(|cell| visible(cell.trim_end()).replace(['\n', '\t'], " "))
}
