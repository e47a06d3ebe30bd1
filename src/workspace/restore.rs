//! Takes changes back, in two steps. Planning copies all that is to be replaced, and touches nothing.
//! Applying replaces only what the plan has a copy of, and can be repeated after a crash.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    path::Path,
};

use super::{
    changes::{Change, ChangeSet},
    disk::{Kind, Stat, Version, capture, holds, is_real_folder, set_mode},
    objects::{HashKind, Objects},
    path::{TreePath, names, path_of},
};
use crate::payload::FileOutcomes;

const NEW_FOLDER: Version = Version::Folder { mode: 0o755 };

pub struct RestorePlan {
    /// From what is there now to what is wanted. Taking these back undoes the restoring.
    pub steps: ChangeSet,
    /// These are not as the changes left them.
    pub edited: Vec<TreePath>,
    /// What these held has no copy.
    pub uncopied: Vec<TreePath>,
    /// Something that the changes did not make is in the way of these.
    pub blocked: Vec<TreePath>,
    /// These stay, because they were moved here from a place that is not covered.
    pub moved_in: Vec<TreePath>,
    /// The same, but each took the place of a file that is to come back.
    pub moved_over: Vec<TreePath>,
}

impl RestorePlan {
    pub fn to_take_back(set: &ChangeSet, root: &Path, objects: &Objects) -> io::Result<Self> {
        let steps = ChangeSet { hash: set.hash, changes: Vec::new() };
        let [edited, uncopied, blocked, moved_in, moved_over] = Default::default();
        let mut plan = Self { steps, edited, uncopied, blocked, moved_in, moved_over };
        let now_at =
            |path: &TreePath| Stat::at(&root.join(path.to_path())).map(|stat| stat.uncovered());
        let mut moves = set.moves();
        let identities = BTreeMap::from_iter(
            set.changes.iter().map(|change| (&change.path, change.before.identity())),
        );
        moves.retain(|from, to| now_at(to).and_then(Version::identity) == identities[from]);
        let sources = BTreeSet::from_iter(moves.values());

        let mut steps = BTreeMap::new();
        for change in &set.changes {
            let (path, file) = (&change.path, change.on_disk(root));
            if !sources.contains(path) && holds(&file, change.before) {
                continue;
            } else if change.is_moved_in
                && change.before == Version::Absent
                && !sources.contains(path)
            {
                plan.moved_in.push(path.clone());
                continue;
            }
            let wanted = moves.get(path).and_then(now_at).unwrap_or(change.before);
            let has_no_copy = wanted.is_uncovered() && !moves.contains_key(path)
                || wanted.content().is_some_and(|id| objects.size(id).is_none());
            if has_no_copy || wanted != change.before {
                plan.uncopied.push(path.clone());
            }
            if has_no_copy {
                continue;
            }
            let is_as_left =
                change.rebuilt.into_iter().chain([change.after]).any(|left| holds(&file, left));
            if change.is_moved_in && !sources.contains(path) && file.exists() {
                plan.moved_over.push(path.clone());
            }
            // Moving such a file back is what the refusal asks for.
            let was_moved_back = change.is_moved_in && !file.exists();
            if !(is_as_left || was_moved_back) || change.has_others_edit {
                plan.edited.push(path.clone());
            }
            let found = match now_at(path).filter(|_| sources.contains(path)) {
                Some(moved) => moved,
                None => capture(&file, set.hash, objects)?,
            };
            if found.is_uncovered() && !sources.contains(path) {
                plan.blocked.push(path.clone());
            }
            let step = Change {
                before: found,
                after: wanted,
                is_ignored: change.is_ignored,
                ..Change::default()
            };
            steps.insert(path.clone(), Change { path: path.clone(), ..step });
        }
        plan.make_way(&mut steps, root);
        plan.steps.changes = steps.into_values().collect();
        Ok(plan)
    }

    /// Adds the folders that have gone since, and finds what is in the way.
    fn make_way(&mut self, steps: &mut BTreeMap<TreePath, Change>, root: &Path) {
        let mut missing = BTreeSet::new();
        for step in steps.values().filter(|step| step.after != Version::Absent) {
            let mut is_blocked = matches!(step.before, Version::Folder { .. })
                && !step.after.is_blank()
                && has_others_files(&step.path, steps, root);
            for folder in step.path.folders().filter(|folder| !steps.contains_key(folder)) {
                match Stat::at(&root.join(folder.to_path())) {
                    Some(stat) => is_blocked |= stat.kind != Kind::Folder,
                    None => drop(missing.insert(folder)),
                }
            }
            self.blocked.extend(is_blocked.then(|| step.path.clone()));
        }
        let step = |path: TreePath| {
            (path.clone(), Change { path, after: NEW_FOLDER, ..Change::default() })
        };
        steps.extend(missing.into_iter().map(step));
    }
}

fn has_others_files(folder: &TreePath, steps: &BTreeMap<TreePath, Change>, root: &Path) -> bool {
    let mut entries = fs::read_dir(root.join(folder.to_path())).into_iter().flatten().flatten();
    entries.any(|entry| {
        let path = folder.join(&entry.file_name());
        match steps.get(&path).map(|step| step.before) {
            Some(Version::Folder { .. }) => has_others_files(&path, steps, root),
            known => known.is_none(),
        }
    })
}

/// Carries out a plan's steps. A path that has changed since the plan is left as it is.
pub fn apply(plan: &ChangeSet, root: &Path, objects: &Objects) -> FileOutcomes {
    let moves = plan.moves();
    let restorer =
        Restorer { root, objects, origins: moves.iter().map(|(from, to)| (to, from)).collect() };
    let folders = || plan.changes.iter().filter(|step| is_real_folder(&step.on_disk(root)));
    // A folder that is to change may be closed to writing.
    for step in folders() {
        if let Version::Folder { mode } = step.before {
            let _ = set_mode(&step.on_disk(root), mode | 0o700);
        }
    }
    // One step may wait for another, as a file for the folder in its place. So all are tried until none
    // gets further: the deepest first to make room, the outermost first to fill it.
    let mut left = Vec::from_iter(&plan.changes);
    loop {
        let count = left.len();
        let cleared =
            left.iter().rev().filter(|step| restorer.make_room(step).unwrap_or(false)).count();
        let waiting = left.clone();
        left.retain(|step| !restorer.fill(step, &waiting).unwrap_or(false));
        if cleared == 0 && left.len() == count {
            break;
        }
    }
    for step in folders().rev() {
        if let (_, Version::Folder { mode }) | (Version::Folder { mode }, _) =
            (step.before, step.after)
        {
            let _ = set_mode(&step.on_disk(root), mode);
        }
    }

    let left = BTreeSet::from_iter(left.into_iter().map(|step| &step.path));
    let (mut restored, mut removed, mut kept) = (Vec::new(), Vec::new(), Vec::new());
    for step in plan.files() {
        match step.after.is_blank() {
            _ if left.contains(&step.path) => kept.push(&step.path),
            true if moves.contains_key(&step.path) => {}
            true => removed.push(&step.path),
            _ => restored.push(&step.path),
        }
    }
    FileOutcomes { restored: names(restored), removed: names(removed), kept: names(kept) }
}

struct Restorer<'a> {
    root: &'a Path,
    objects: &'a Objects,
    /// Where each thing that has no copy comes from, by where it goes.
    origins: BTreeMap<&'a TreePath, &'a TreePath>,
}

impl Restorer<'_> {
    /// Says whether it removed something. A file stays until another file takes its place.
    fn make_room(&self, step: &Change) -> io::Result<bool> {
        let file = step.on_disk(self.root);
        match (step.before, step.after) {
            (Version::Folder { .. }, Version::Folder { .. }) => return Ok(false),
            // This removes only an empty folder.
            (Version::Folder { .. }, _) if is_real_folder(&file) => fs::remove_dir(file)?,
            (found, wanted)
                if found.content().is_some()
                    && wanted.content().is_none()
                    && holds(&file, found) =>
            {
                fs::remove_file(file)?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Says whether the step is done.
    fn fill(&self, step: &Change, waiting: &[&Change]) -> io::Result<bool> {
        let file = step.on_disk(self.root);
        if step.before.is_uncovered() && holds(&file, step.before) {
            // It has yet to be moved away.
            return Ok(false);
        } else if holds(&file, step.after)
            || matches!(step.after, Version::Folder { .. }) && is_real_folder(&file)
        {
            return Ok(true);
        }
        let Some(folder) = file.parent().filter(|folder| is_real_folder(folder)) else {
            return Ok(false);
        };
        let is_free = file.symlink_metadata().is_err();
        match step.after {
            Version::Folder { .. } if is_free => fs::create_dir(&file)?,
            Version::File { .. } | Version::Link(_)
                if is_free || step.before.content().is_some() && holds(&file, step.before) =>
            {
                // The same name at a second try, which so finds what a kill left.
                let scratch =
                    folder.join(format!(".turnwire-{}", HashKind::Sha1.of(step.path.bytes())?));
                let written =
                    self.write(&scratch, step.after).and_then(|()| fs::rename(&scratch, file));
                written.inspect_err(|_| drop(fs::remove_file(&scratch)))?
            }
            wanted if is_free && let Some(origin) = self.origins.get(&step.path) => {
                let from = self.root.join(origin.to_path());
                if !holds(&from, wanted) || waiting.iter().any(|other| other.path.is_inside(origin))
                {
                    return Ok(false);
                }
                fs::rename(from, file)?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn write(&self, file: &Path, version: Version) -> io::Result<()> {
        let _ = fs::remove_file(file);
        match version {
            Version::File { mode, id } => {
                let new = File::create_new(file)?;
                set_mode(file, mode & 0o700)?;
                self.objects.copy_to(id, new)?;
                set_mode(file, mode)
            }
            Version::Link(id) => {
                let target = path_of(&self.objects.content(id)?);
                super::disk::link(&target, file)
            }
            _ => Ok(()),
        }
    }
}
