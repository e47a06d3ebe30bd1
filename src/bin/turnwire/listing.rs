//! `turnwire sessions`.

use std::time::SystemTime;

use turnwire::{Listing, Service, SessionInfo};

use crate::{
    args::ListFlags,
    exit::Outcome,
    terminal::{self, BOLD, DIM, paint, visible},
};

pub const NEWEST: usize = 100;
const HEADINGS: [&str; 6] = ["SESSION", "STATUS", "UPDATED", "POSTURE", "ENGINE", "OUTCOME"];

pub async fn sessions(service: &Service, flags: ListFlags) -> Outcome<()> {
    let ListFlags { cwd, search, status, meta, order, all, json } = flags;
    let is_filtered = cwd.is_some() || search.is_some() || status.is_some() || !meta.is_empty();
    let mut listing = Listing::newest(if all { usize::MAX } else { NEWEST + 1 });
    if let Some(cwd) = cwd {
        listing = listing.in_folder(cwd);
    }
    if let Some(search) = search {
        listing = listing.search(search);
    }
    if let Some(status) = status {
        listing = listing.status(status);
    }
    listing = meta.into_iter().fold(listing, |listing, (key, value)| listing.meta(key, value));
    let mut sessions =
        service.sessions(if order == "updated" { listing.by_update() } else { listing }).await?;
    if !all {
        keep_newest(&mut sessions);
    }
    if json {
        return Ok(terminal::print_json(&sessions)?);
    } else if sessions.is_empty() {
        terminal::note(if is_filtered {
            "No session fits."
        } else {
            "There are no sessions. `turnwire run` starts one."
        });
        return Ok(());
    }
    let rows = [HEADINGS.map(String::from)].into_iter().chain(sessions.iter().map(cells));
    let lines = terminal::columns(&Vec::from_iter(rows));
    terminal::print(&paint(BOLD, &format!("{}TITLE AND FOLDER", lines[0])))?;
    for (session, line) in sessions.iter().zip(&lines[1..]) {
        let folder = paint(DIM, &session.cwd.display().to_string());
        terminal::print(&format!("{line}{:.48}  {folder}", visible(&session.title)))?;
        if let Some(hit) = session.hit.as_ref().filter(|hit| hit.seq.is_some()) {
            terminal::print(&format!(
                "    {} {}",
                paint(DIM, &format!("{}:", hit.kind)),
                visible(&hit.snippet)
            ))?;
        }
    }
    Ok(())
}

pub fn keep_newest<T>(list: &mut Vec<T>) {
    if list.len() > NEWEST {
        list.truncate(NEWEST);
        terminal::note(&format!("These are the newest {NEWEST}; --all lists the rest too."));
    }
}

fn cells(session: &SessionInfo) -> [String; HEADINGS.len()] {
    let status = if session.held.is_some() { "held" } else { session.status.as_str() };
    [
        session.id.as_str(),
        status,
        &age(session.updated),
        session.posture.as_str(),
        session.engine.as_str(),
        &outcome(session),
    ]
    .map(|cell| visible(cell).to_string())
}

/// A repair's verdict, or how the last turn ended.
pub fn outcome(session: &SessionInfo) -> String {
    match (session.verdict, &session.last_turn) {
        (Some(verdict), _) => with_code(verdict, session.caveat.as_ref()),
        (None, Some(turn)) => with_code(turn.status, turn.code.as_ref()),
        (None, None) => "-".into(),
    }
}

pub fn age(time: SystemTime) -> String {
    let seconds = time.elapsed().unwrap_or_default().as_secs();
    let (size, unit) = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|unit| seconds >= unit.0)
        .unwrap_or((1, 's'));
    format!("{}{unit} ago", seconds / size)
}

pub fn with_code(outcome: impl std::fmt::Display, code: Option<&String>) -> String {
    code.map_or(outcome.to_string(), |code| format!("{outcome} ({code})"))
}
