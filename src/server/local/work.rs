//! Diffs, rewinds and forks, from the bodies that ask for them.

use crate::{
    Fork, Rewind, Session, WhichTurn,
    payload::{Diff, Rewound},
    server::{
        bodies::{ChosenTurn, Forking, Rewinding, TurnName},
        problem::{Problem, Reply},
    },
};

pub async fn diff(session: &Session, ChosenTurn { turn }: ChosenTurn) -> Reply<Diff> {
    Ok(match turn {
        Some(turn) => session.turn_diff(turn.parse::<WhichTurn>()?).await?,
        None => session.diff().await?,
    })
}

pub async fn rewind(session: &Session, asked: Rewinding) -> Reply<Rewound> {
    let Rewinding { turn, undo, files_only, memory_only, force } = asked;
    let [undo, files_only, memory_only, force] =
        [undo, files_only, memory_only, force].map(Option::unwrap_or_default);
    let rewind = match (turn, undo) {
        _ if files_only && memory_only => {
            return Err(Problem::invalid("give only one of `files_only` and `memory_only`"));
        }
        (Some(turn), false) => Rewind::to(which(turn)?),
        (None, true) => Rewind::undo(),
        _ => return Err(Problem::invalid("give either a `turn` or `undo`")),
    };
    let switches = [
        (files_only, Rewind::files_only as fn(_) -> _),
        (memory_only, Rewind::memory_only),
        (force, Rewind::force),
    ];
    let rewind = switches
        .into_iter()
        .filter(|switch| switch.0)
        .fold(rewind, |rewind, switch| switch.1(rewind));
    Ok(session.rewind(rewind).await?)
}

pub async fn fork(
    session: &Session,
    Forking { at, worktree, owner: _ }: Forking,
) -> Reply<Session> {
    let fork = at.map(which).transpose()?.into_iter().fold(Fork::new(), Fork::at);
    Ok(session.fork_with(if worktree == Some(true) { fork.worktree() } else { fork }).await?)
}

fn which(name: TurnName) -> Reply<WhichTurn> {
    Ok(match name {
        TurnName::Number(number) => WhichTurn::Number(number),
        TurnName::Text(text) => text.parse()?,
    })
}
