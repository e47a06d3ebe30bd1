//! Finds files by a part of their names, as for completion.

use std::{collections::VecDeque, fs, path::Path};

use super::{
    git::{Repository, fields},
    walk::is_artefact,
};
use crate::Result;

/// Outside a repository nothing says where a project ends, so only this many names are looked at.
const MOST_WALKED: usize = 50_000;

/// The paths, from `folder`, that have the letters of `typed` in order. The best come first.
pub fn find(
    repository: Option<Repository>,
    folder: &Path,
    typed: &str,
    limit: usize,
) -> Result<Vec<String>> {
    let paths = match repository {
        Some(repository) => listed(&repository, folder)?,
        None => walked(folder),
    };
    let typed = typed.trim_start_matches("./").to_lowercase();
    let mut ranked = Vec::from_iter(
        paths.into_iter().filter_map(|path| Some((rank(&path, &typed)?, path.len(), path))),
    );
    ranked.sort();
    ranked.dedup();
    // Git lists a file that has been deleted until that is staged.
    Ok(ranked
        .into_iter()
        .map(|(.., path)| path)
        .filter(|path| folder.join(path).exists())
        .take(limit)
        .collect())
}

fn rank(path: &str, typed: &str) -> Option<usize> {
    let path = path.to_lowercase();
    let (name, mut letters) = (path.rsplit('/').next()?, path.chars());
    let fits = [
        path.starts_with(typed) || name.starts_with(typed),
        name.contains(typed),
        path.contains(typed),
    ];
    fits.into_iter().position(|fits| fits).or_else(|| {
        typed.chars().all(|wanted| letters.any(|letter| letter == wanted)).then_some(fits.len())
    })
}

fn listed(repository: &Repository, folder: &Path) -> Result<Vec<String>> {
    let listed =
        repository.read(&["ls-files", "-z", "--cached", "--others", "--exclude-standard"])?;
    let inside = folder.strip_prefix(&repository.root).unwrap_or(Path::new(""));
    let relative = |path| {
        Some(Path::new(str::from_utf8(path).ok()?).strip_prefix(inside).ok()?.to_str()?.to_owned())
    };
    Ok(fields(&listed).filter_map(relative).collect())
}

fn walked(root: &Path) -> Vec<String> {
    let (mut folders, mut paths, mut room) =
        (VecDeque::from([root.to_owned()]), Vec::new(), MOST_WALKED);
    while let Some(folder) = folders.pop_front().filter(|_| room > 0) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(room) {
            room -= 1;
            let path = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                paths.extend(
                    path.strip_prefix(root)
                        .ok()
                        .and_then(Path::to_str)
                        .map(|path| path.replace(std::path::MAIN_SEPARATOR, "/")),
                );
            } else if !entry.file_name().as_encoded_bytes().starts_with(b".") && !is_artefact(&path)
            {
                folders.push_back(path);
            }
        }
    }
    paths
}
