//! What a repair's agent has changed over its attempts, apart from what the builds wrote.

use std::{collections::BTreeSet, path::Path, time::SystemTime};

use super::{
    ignored,
    job::Job,
    pattern,
    verdict::{
        checks::{self, BuildFacts},
        edit::Edit,
        experiment::Subject,
        weakening,
    },
};
use crate::{
    Result, TurnId,
    driver::session::TurnFiles,
    payload::{Diff, Finding},
    service::work::Workspace,
    workspace::{
        self, Change, ChangeSet, GitState, TreePath, Version, capture, holds,
        patch::{Form, patch},
    },
};

/// Codex's sandbox makes these folders to mount over, and leaves them if it is killed.
const MOUNT_POINTS: [&str; 3] = [".agents", ".aws", ".codex"];

pub struct AgentChanges<'a> {
    job: &'a Job,
    turn: TurnId,
    /// When the repair's first build began.
    built: SystemTime,
    files: TurnFiles,
    set: Option<ChangeSet>,
    /// The files that the builds have written.
    outputs: BTreeSet<TreePath>,
}

/// How things stood as an attempt began.
pub struct AttemptStart {
    time: SystemTime,
    git: GitState,
    absent_mount_points: Vec<std::path::PathBuf>,
}

impl<'a> AgentChanges<'a> {
    pub fn new(job: &'a Job, turn: TurnId) -> Self {
        Self {
            job,
            turn,
            built: SystemTime::now(),
            files: TurnFiles::default(),
            set: None,
            outputs: BTreeSet::new(),
        }
    }

    pub fn files(&self) -> Vec<&Change> {
        self.set.iter().flat_map(ChangeSet::files).collect()
    }

    /// It fails, and leaves nothing, if the repair is cancelled meanwhile.
    pub async fn begin_attempt(&mut self) -> Result<AttemptStart> {
        let (cancel, built, earlier) =
            (self.job.runner.cancel.clone(), self.built, self.files.clone());
        let begin = move |workspace: &mut Workspace| {
            workspace.coverage.cancel = cancel;
            let last = earlier.after.map(|id| workspace.checkpoint(&id)).transpose()?;
            let scan = workspace.scan(vec![TreePath::default()], last.as_ref())?;
            let mount_points = MOUNT_POINTS.map(|name| workspace.repository.root.join(name));
            let start = AttemptStart {
                time: SystemTime::now(),
                git: workspace.repository.state(),
                absent_mount_points: mount_points
                    .into_iter()
                    .filter(|folder| !folder.exists())
                    .collect(),
            };
            let outputs = Vec::from_iter(scan.written_after(built).cloned());
            Ok((workspace.begin(&scan.checkpoint, earlier.changes)?, (start, outputs)))
        };
        let (start, outputs) = self.record(begin).await?;
        let known = BTreeSet::from_iter(self.files().into_iter().map(|change| change.path.clone()));
        self.outputs.extend(outputs.into_iter().filter(|path| !known.contains(path)));
        Ok(start)
    }

    /// Gives what the agent did that a diff does not show.
    pub async fn end_attempt(&mut self, start: AttemptStart) -> Result<Vec<Finding>> {
        let files = self.files.clone();
        let end = move |workspace: &mut Workspace| {
            // This removes only an empty folder.
            start.absent_mount_points.iter().for_each(|folder| drop(std::fs::remove_dir(folder)));
            let before = workspace.checkpoint(files.before.as_deref().unwrap_or_default())?;
            let (scan, found) = workspace.since(&files)?;
            let root = &workspace.repository.root;
            let mut findings =
                ignored::findings(root, start.time, &before, &scan.checkpoint, &found);
            for what in start.git.differences(&workspace.repository.state()) {
                let message =
                    format!("{what} changed while the agent ran; undo restores files only");
                findings.push(Finding::note("git_changed", message));
            }
            Ok((workspace.end(files, &scan.checkpoint, &found.changes)?, (found.changes, findings)))
        };
        let (set, findings) = self.record(end).await?;
        self.set = Some(set);
        Ok(findings)
    }

    /// Notes what a rerun wrote, so that undo does not take that for somebody's later edit.
    pub async fn note_rerun(&mut self) -> Result<()> {
        let Some(mut set) = self.set.clone() else { return Ok(()) };
        let (files, outputs) = (self.files.clone(), self.outputs.clone());
        let note = move |workspace: &mut Workspace| {
            let lock_file = pattern(r"[.-]lock(\.\w+)?$|go\.sum$");
            for change in &mut set.changes {
                let file = change.on_disk(&workspace.repository.root);
                let is_output = change.before == Version::Absent
                    || outputs.contains(&change.path)
                    || lock_file.is_match(&change.path.name());
                if is_output && !change.after.is_uncovered() && !holds(&file, change.after) {
                    change.rebuilt = Some(
                        capture(&file, set.hash, &workspace.objects).map_err(workspace::failed)?,
                    );
                }
            }
            Ok((TurnFiles { changes: Some(workspace.save(&set)?), ..files }, set))
        };
        self.set = Some(self.record(note).await?);
        Ok(())
    }

    /// `None` if it changed no file.
    pub async fn diff(&self) -> Option<Diff> {
        let mut set = self.set.clone().filter(|set| set.files().next().is_some())?;
        self.job.service.secrets(&self.job.provider.spec).await.withhold(&mut set, self.root());
        let (limit, redactor) =
            (self.job.service.limits().tool_output_bytes, self.job.redactor.clone());
        let show = move |workspace: &mut Workspace| {
            let mut diff = patch(&set, &workspace.objects, Form::Plain, limit).diff;
            redactor.in_place(&mut diff.diff);
            Ok(diff)
        };
        Some(self.job.service.in_workspace(self.root(), show).await.ok()?.0)
    }

    /// Gives what is known to weaken a check, and the changed files that check. After a merge's conflicts
    /// those come twice: as each side had them.
    pub async fn examine(
        &self,
        had_failing_tests: bool,
    ) -> Result<(Vec<Finding>, Vec<Vec<Subject>>)> {
        let (job, changes) = (self.job, Vec::from_iter(self.files().into_iter().cloned()));
        let (command, folder, cancel) =
            (job.build_line(), job.folder.clone(), job.runner.cancel.clone());
        let examine = move |workspace: &mut Workspace| {
            let changes = changes.iter().take_while(|_| !cancel.is_cancelled());
            let edits = Vec::from_iter(
                changes.clone().map(|change| Edit::read(change, &workspace.objects)),
            );
            let build = BuildFacts::read(command, &folder, had_failing_tests);
            let subjects = |theirs: &bool| {
                let subject = |(change, edit): (&Change, &Edit)| {
                    Some((change.clone(), checks::in_side(edit, *theirs, &build)?))
                };
                changes.clone().zip(&edits).filter_map(subject).collect()
            };
            let sides =
                if edits.iter().any(Edit::had_conflict) { &[false, true][..] } else { &[false] };
            Ok((weakening::in_edits(&edits, &build, &cancel), sides.iter().map(subjects).collect()))
        };
        Ok(job.service.in_workspace(self.root(), examine).await?.0)
    }

    async fn record<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Workspace) -> Result<(TurnFiles, T)> + Send + 'static,
    ) -> Result<T> {
        let ((files, value), _held) = self.job.service.in_workspace(self.root(), work).await?;
        self.job.service.set_files(&self.turn, &files).await?;
        self.files = files;
        Ok(value)
    }

    fn root(&self) -> &Path {
        &self.job.repository.root
    }
}
