//! The commands that show a session's changes, take them back or land them.

use std::{
    io::{IsTerminal, Write},
    path::Path,
};

use turnwire::{
    Forgotten, Fork, Landing, Rewind, Service, Session, WhichTurn, WorktreeInfo,
    payload::{Diff, FileDiff, FileOutcomes, Rewound},
};

use crate::{
    args::Work,
    exit::{Exit, Outcome},
    render::patch_lines,
    select,
    terminal::{self, DIM, WARN, labelled, paint, visible},
};

pub async fn work(service: &Service, command: Work) -> Outcome {
    match command {
        Work::Diff { session, turn, stat, json } => {
            let session = select::session_to_read(service, &session).await?;
            let diff = diff(&session, turn).await?;
            if json { terminal::print_json(&diff)? } else { show_diff(&diff, stat)? }
        }
        Work::Rewind { session, turn, files_only, memory_only, force, undo: _, json } => {
            let mut rewind = turn.map_or_else(Rewind::undo, Rewind::to);
            if files_only {
                rewind = rewind.files_only();
            }
            if memory_only {
                rewind = rewind.memory_only();
            }
            if force {
                rewind = rewind.force();
            }
            let rewound = select::session(service, &session).await?.rewind(rewind).await?;
            if json {
                terminal::print_json(&rewound)?;
            } else {
                show_outcomes(&rewound.paths)?;
                let way_back = format!("; `turnwire rewind {session} --undo` takes that back");
                terminal::note(&paint(
                    DIM,
                    &(headline(&rewound) + if rewound.undone { "" } else { &way_back }),
                ));
            }
        }
        Work::Fork { session, at, worktree } => {
            let fork = at.map_or_else(Fork::new, |turn| Fork::new().at(turn));
            let fork = select::session(service, &session)
                .await?
                .fork_with(if worktree { fork.worktree() } else { fork })
                .await?;
            say_where(&fork).await?;
            terminal::print(fork.id().as_str())?
        }
        Work::Commit { session, message } => {
            let landing =
                select::session(service, &session).await?.commit(message.as_deref()).await?;
            show_landing(&landing, "There is nothing to commit.")?
        }
        Work::Merge { session } => show_landing(
            &select::session(service, &session).await?.merge().await?,
            "There is nothing to merge.",
        )?,
    }
    Ok(Exit::Done)
}

/// Of one turn, or else of the whole session.
pub async fn diff(session: &Session, turn: Option<WhichTurn>) -> turnwire::Result<Diff> {
    match turn {
        Some(turn) => session.turn_diff(turn).await,
        None => session.diff().await,
    }
}

fn show_diff(diff: &Diff, stat: bool) -> Outcome<()> {
    if diff.files.is_empty() {
        terminal::note("No file was changed.");
    }
    if stat {
        diff.files.iter().try_for_each(|file| terminal::print(&visible(&file_line(file))))?;
    } else if std::io::stdout().is_terminal() {
        patch_lines(&diff.diff).try_for_each(|line| terminal::print(&line))?;
    } else {
        // A patch must keep every byte.
        std::io::stdout().write_all(diff.diff.as_bytes())?;
    }
    Ok(())
}

pub fn file_line(
    FileDiff { path, status, added, removed, old_path, note, .. }: &FileDiff,
) -> String {
    let from = old_path.as_ref().map(|old| format!("{old} → ")).unwrap_or_default();
    let lines = if added + removed > 0 { format!("  +{added} -{removed}") } else { String::new() };
    let note = note.as_ref().map(|note| format!("  ({note})")).unwrap_or_default();
    one_line(&format!("{status:8} {from}{path}{lines}{note}"))
}

pub fn headline(Rewound { to, files, memory, undone, .. }: &Rewound) -> String {
    let what = match (files, memory) {
        (true, true) => "the files and the memory",
        (true, false) => "the files",
        (false, _) => "the memory",
    };
    if *undone {
        format!("undid the rewind of {what} to turn {to}")
    } else {
        format!("rewound {what} to before turn {to}")
    }
}

pub fn outcome_lines(FileOutcomes { restored, removed, kept, .. }: &FileOutcomes) -> Vec<String> {
    let lists = [("restored", restored), ("removed", removed), ("kept", kept)];
    let lines = lists
        .into_iter()
        .flat_map(|(deed, paths)| paths.iter().map(move |path| format!("{deed} {path}")));
    lines.map(|line| one_line(&line)).collect()
}

pub fn show_outcomes(outcomes: &FileOutcomes) -> Outcome<()> {
    outcome_lines(outcomes).iter().try_for_each(|line| terminal::print(&visible(line)))?;
    if !outcomes.kept.is_empty() {
        let why = "what was kept has no copy to put back, came from a place that is not covered, or could not be written";
        terminal::note(&labelled(WARN, "note:", why));
    }
    Ok(())
}

/// A line that names its worktree, if it has one.
pub async fn place(session: &Session) -> turnwire::Result<Option<String>> {
    let line = |WorktreeInfo { path, branch, .. }| {
        paint(DIM, &format!("worktree {} on the branch {branch}", path.display()))
    };
    Ok(session.info().await?.worktree.map(line))
}

pub async fn say_where(session: &Session) -> Outcome<()> {
    place(session).await?.inspect(|line| terminal::note(line));
    Ok(())
}

pub fn say_what_is_left(Forgotten { kept_branch, ignored_files, deleted, .. }: &Forgotten) {
    if let Some(branch) = kept_branch {
        terminal::note(&visible(&format!(
            "The branch {branch} stays: it has work that is not merged."
        )));
    }
    if let Some(folder) = ignored_files.as_deref().map(Path::display) {
        terminal::note(&visible(&format!("The files that git ignores are now in {folder}.")));
    }
    if !deleted.is_empty() {
        terminal::note(&paint(
            DIM,
            &format!("caches and copies, deleted with the worktree: {:.2000}", deleted.join(", ")),
        ));
    }
}

fn show_landing(Landing { branch, commit, files, .. }: &Landing, otherwise: &str) -> Outcome<()> {
    let Some(commit) = commit else {
        terminal::note(otherwise);
        return Ok(());
    };
    files.iter().for_each(|path| terminal::note(&paint(DIM, &one_line(path))));
    Ok(terminal::print(&visible(&format!("{commit} {branch}")))?)
}

/// A line break in a name must not pass for a further file.
pub fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}
