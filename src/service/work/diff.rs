//! The patch of one turn, or of a whole session.

use super::{
    history::{History, why_no_checkpoints},
    secrets::Secrets,
};
use crate::{
    Error, Result, Session, WhichTurn,
    payload::Diff,
    store::TurnWork,
    workspace::patch::{Form, patch},
};

impl Session {
    /// All that its turns have changed, as a patch that `git apply` takes at the repository's root.
    ///
    /// It leaves out the turns whose files were rewound, and has what a running turn has changed so far.
    /// A file that git ignores or that is too large to copy is only named.
    pub async fn diff(&self) -> Result<Diff> {
        let history = self.history().await?;
        let standing = history.turns.iter().filter(|work| work.files_rewind.is_none());
        self.patch_of(&history, standing.collect()).await
    }

    /// The same for one turn.
    pub async fn turn_diff(&self, turn: impl Into<WhichTurn>) -> Result<Diff> {
        let history = self.history().await?;
        let place =
            self.place_of(&history, &turn.into(), |work| work.files_rewind.is_none()).await?;
        self.patch_of(&history, vec![&history.turns[place]]).await
    }

    async fn patch_of(&self, history: &History, turns: Vec<&TurnWork>) -> Result<Diff> {
        let is_unknown = |work: &&TurnWork| {
            let is_open = work.files.as_ref().is_some_and(|files| files.is_open());
            !history.spec.is_repair && (work.lacks_checkpoint() || is_open && work.has_ended)
        };
        let (unknown, known): (Vec<_>, Vec<_>) = turns.into_iter().partition(is_unknown);
        let Some(root) = history.root(known.iter().copied())? else {
            return unknown.first().map_or(Ok(Diff::default()), |work| {
                let why = why_no_checkpoints(&history.spec);
                Err(Error::invalid(format!(
                    "turn {} has no checkpoints to compare: {why}",
                    work.turn
                )))
            });
        };
        let files = Vec::from_iter(known.iter().filter_map(|work| work.files.clone()));
        let secrets = Secrets::of(&self.shared, &history.spec).await;
        let limit = self.shared.limits.frame_bytes;
        let (patch, _) = (self.shared)
            .in_workspace(&root, move |workspace| {
                let mut changes = workspace.sum(&files)?;
                secrets.withhold(&mut changes, &workspace.repository.root);
                Ok(patch(&changes, &workspace.objects, Form::Exact, limit))
            })
            .await?;
        if patch.is_cut {
            return Err(Error::past_limit("the patch is too large", "frame_bytes", limit));
        }
        let gap = |work: &&TurnWork| {
            format!("# turn {} has no checkpoints, so its changes are not here\n", work.turn)
        };
        Ok(Diff { diff: unknown.iter().map(gap).chain([patch.diff.diff]).collect(), ..patch.diff })
    }
}
