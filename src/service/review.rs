//! Tells a reviewer what to look at.
//!
//! A review is an ordinary turn that cannot write and has a schema. Codex's own `review/start` reports no
//! usage, gives its findings only as text, and would leave Claude Code out.

use serde_json::Value;

use super::{family::Protocol, shared::Shared, work::blocking};
use crate::{
    Error, ErrorKind, Posture, Result, ReviewTarget, SessionSpec,
    store::SessionRef,
    vocabulary::{Content, Part},
    wire::review::INSTRUCTIONS,
    workspace::review::Reviewed,
};

/// Of all patches together. Further files are only named.
const PATCH_BYTES: usize = 300_000;
const NAMED_FILES: usize = 500;

pub fn check(spec: &SessionSpec) -> Result<()> {
    if spec.connect.is_some() {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "a review needs the repository on this machine, so not a remote server",
        ));
    } else if spec.posture == Posture::Converse {
        return Err(Error::invalid(
            "a review reads files, which the posture converse cannot; use read-local",
        ));
    }
    Ok(())
}

impl Shared {
    /// `is_next` if no turn can change anything before this one, and it is no retry.
    pub(super) async fn check_review(
        &self,
        target: &ReviewTarget,
        spec: &SessionSpec,
        is_next: bool,
    ) -> Result<()> {
        let (repository, target) =
            (self.repository_around(spec.working_folder(), "a review")?, target.clone());
        let folder = spec.working_folder().to_owned();
        blocking(move || {
            if is_next {
                require_changes(&repository.reviewed(&target, &folder)?, &target)
            } else {
                repository.ends_of(&target).map(drop)
            }
        })
        .await
    }

    /// Completes a review's prompt with the changes as they are now.
    pub(super) async fn with_changes(
        &self,
        session: &SessionRef,
        mut content: Content,
    ) -> Result<Content> {
        let Some(target) = content.options.review.clone() else { return Ok(content) };
        let session = session.clone();
        let (spec, _) = self.store.read(move |db| db.spec(&session)).await?;
        check(&spec)?;
        let repository = self.repository_around(spec.working_folder(), "a review")?;
        // Codex runs git itself, in a sandbox that keeps the user's denied files from it.
        let runs_git = self.config.row(&spec.family)?.protocol == Protocol::AppServer;
        let describe = move || {
            let changes = repository.reviewed(&target, spec.working_folder())?;
            require_changes(&changes, &target)?;
            let (patches, left_out) =
                if runs_git { Default::default() } else { patches(&changes)? };
            let text =
                format!("{INSTRUCTIONS}\n\n{}", guide(&changes, (!runs_git).then_some(left_out)));
            Ok([Part::Text { text }].into_iter().chain(patches))
        };
        content.parts.extend(blocking(describe).await?);
        Ok(content)
    }
}

fn require_changes(changes: &Reviewed, target: &ReviewTarget) -> Result<()> {
    if changes.files.is_empty() && changes.untracked.is_empty() {
        return Err(Error::invalid(format!("there is nothing to review in {target}")));
    }
    Ok(())
}

/// With the files that had no room.
fn patches(changes: &Reviewed) -> Result<(Vec<Part>, Vec<String>)> {
    let (mut parts, mut left_out, mut room) = (Vec::new(), Vec::new(), PATCH_BYTES);
    for (number, file) in changes.files.iter().enumerate() {
        match (number < NAMED_FILES).then(|| changes.patch(file, room)).transpose()?.flatten() {
            Some(text) => {
                room = room.saturating_sub(text.len());
                parts.push(Part::Patch { path: changes.on_disk(file), text });
            }
            None => left_out.push(file.clone()),
        }
    }
    Ok((parts, left_out))
}

/// `left_out` is `None` for a reviewer that is given no patches.
fn guide(changes: &Reviewed, left_out: Option<Vec<String>>) -> String {
    let named = |files: &[String]| {
        let first =
            Value::from_iter(files.iter().take(NAMED_FILES).map(|file| changes.on_disk(file)));
        let more = files.len().saturating_sub(NAMED_FILES);
        if more > 0 { format!("{first}, and {more} more") } else { first.to_string() }
    };
    let mut lines = Vec::new();
    match left_out {
        _ if changes.files.is_empty() => {}
        None => lines.push(format!("`git diff {} -- .` shows the change.", changes.ends.join(" "))),
        Some(left_out) => {
            lines.push("The patch of each changed file follows.".into());
            if !left_out.is_empty() {
                lines.push(format!(
                    "These changed too, and have no room here, so read them: {}",
                    named(&left_out)
                ));
            }
        }
    }
    if !changes.untracked.is_empty() {
        lines.push(format!(
            "These files are new, and part of the change, so read them: {}",
            named(&changes.untracked)
        ));
    }
    lines.join("\n")
}
