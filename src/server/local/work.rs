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
    let mut rewind = match (turn, undo) {
        _ if files_only && memory_only => {
            return Err(Problem::invalid("give only one of `files_only` and `memory_only`"));
        }
        (Some(turn), false) => Rewind::to(which(turn)?),
        (None, true) => Rewind::undo(),
        _ => return Err(Problem::invalid("give either a `turn` or `undo`")),
    };
    if files_only {
        rewind = rewind.files_only();
    }
    if memory_only {
        rewind = rewind.memory_only();
    }
    if force {
        rewind = rewind.force();
    }
    Ok(session.rewind(rewind).await?)
}

pub async fn fork(
    session: &Session,
    Forking { at, worktree, owner: _ }: Forking,
) -> Reply<Session> {
    let fork = at.map(which).transpose()?.map_or_else(Fork::new, |turn| Fork::new().at(turn));
    Ok(session.fork_with(if worktree == Some(true) { fork.worktree() } else { fork }).await?)
}

fn which(name: TurnName) -> Reply<WhichTurn> {
    Ok(match name {
        TurnName::Number(number) => WhichTurn::Number(number),
        TurnName::Text(text) => text.parse()?,
    })
}
