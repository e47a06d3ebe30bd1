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
    let (headings, rows) = (HEADINGS.map(String::from), Vec::from_iter(sessions.iter().map(cells)));
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(|column| {
        rows.iter().chain([&headings]).map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String]| {
        String::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")))
    };
    terminal::print(&paint(BOLD, line(&headings).trim_end()))?;
    Ok(rows.iter().try_for_each(|row| terminal::print(line(row).trim_end()))?)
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
