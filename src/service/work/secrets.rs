//! Keeps out of diffs what a file held that the agent may not read.
//!
//! Codex and Claude Code cannot change such a file unasked. OpenCode's rules for reading and for editing are
//! apart, so overwriting a file would show it.

use std::{path::Path, sync::Arc};

use crate::{
    Family, Posture, SessionSpec,
    service::{family::opencode, intake, shared::Shared},
    workspace::ChangeSet,
};

type IsReadable = Arc<dyn Fn(&Path) -> bool + Send + Sync>;

#[derive(Clone, Default)]
pub struct Secrets(Option<IsReadable>);

impl Secrets {
    pub async fn of(shared: &Shared, spec: &SessionSpec) -> Self {
        // Under `ask` a person has seen each edit.
        if spec.family != Family::OPENCODE || spec.posture == Posture::Ask {
            return Self::default();
        }
        let (config, own) = (&shared.config, spec.environment.as_ref());
        let launch = config.row(&spec.family).and_then(|row| config.launch(row, own)).ok();
        let (spec, environment) = (intake::in_force(spec.clone()), config.launch_environment(own));
        let rules = opencode::readable_files(&spec, &environment, launch);
        Self(Some(match tokio::time::timeout(shared.limits.startup, rules).await {
            Ok(Ok(readable)) => Arc::new(move |path| readable.allows(path)),
            _ => Arc::new(|_| false),
        }))
    }

    pub fn withhold(&self, set: &mut ChangeSet, root: &Path) {
        let Some(is_readable) = &self.0 else { return };
        for change in &mut set.changes {
            change.is_withheld =
                change.before.content().is_some() && !is_readable(&change.on_disk(root));
        }
    }
}
