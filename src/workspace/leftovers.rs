//! Saves what git ignores from a worktree that is about to be removed, since its branch will not have it.

use std::{fs, io, path::Path};

use super::{
    disk::{Kind, Stat},
    git::fields,
    objects::HashKind,
    path::{TreePath, path_of},
    walk::is_artefact,
    worktree::Worktree,
};
use crate::{Error, Forgotten, Result, plumbing::create_private_folder};

impl Worktree {
    /// It leaves behind only tools' caches, and files of which the project has the same.
    pub(super) fn set_ignored_aside(&self, aside: &Path) -> Result<Forgotten> {
        let list = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let listed = self.checkout().read(&list)?;
        let paths = fields(&listed).map(|path| path.strip_suffix(b"/").unwrap_or(path));
        let paths = Vec::from_iter(paths.map(TreePath::new));
        let mut forgotten = Forgotten::default();
        for (place, path) in paths.iter().enumerate() {
            // A folder that has only ignored files comes before them.
            if paths.get(place + 1).is_some_and(|next| next.is_inside(path)) {
                continue;
            }
            let [ours, projects, saved] = [&*self.info.path, &self.project.root, aside]
                .map(|root| root.join(path_of(path.bytes())));
            if ours.ancestors().take_while(|inner| *inner != self.info.path).any(is_artefact)
                || is_same_file(&ours, &projects)
            {
                forgotten.deleted.push(path.name().into());
                continue;
            }
            move_to(&ours, &saved).map_err(|error| {
                Error::invalid(format!(
                    "cannot move {} to {}: {error}",
                    path.name(),
                    aside.display()
                ))
            })?;
            forgotten.ignored_files = Some(aside.into());
        }
        Ok(forgotten)
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let hash = |file| {
        let stat = Stat::at(file).filter(|stat| stat.kind == Kind::File)?;
        stat.hash_content(file, HashKind::Sha256).ok()
    };
    hash(other).is_some_and(|id| hash(one) == Some(id))
}

fn move_to(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), create_private_folder)?;
    fs::rename(from, to)
}
