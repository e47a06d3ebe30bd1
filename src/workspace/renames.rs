//! Pairs each deleted file with the added one that it became.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    changes::{Change, ChangeSet},
    disk::{Version, quick_hash},
    objects::Objects,
    patch::text,
    path::TreePath,
};

/// With more pairs than this to compare, only a file that moved unchanged is found.
const MOST_COMPARISONS: usize = 10_000;

#[derive(Clone, Copy)]
pub struct FilePair<'a> {
    pub old_path: &'a TreePath,
    pub new_path: &'a TreePath,
    pub before: Version,
    pub after: Version,
    pub is_ignored: bool,
    pub is_withheld: bool,
}

/// One for each file of a patch, in the order of their new paths.
pub fn pair_up<'a>(set: &'a ChangeSet, objects: &Objects) -> Vec<FilePair<'a>> {
    let mut deleted = Vec::from_iter(set.files().filter(|change| change.after.is_blank()));
    let mut added = Vec::from_iter(set.files().filter(|change| change.before.is_blank()));
    let mut origins = BTreeMap::new();

    // Empty files are all alike, and a file and a link are never the same thing.
    let key = |version: Version| {
        let content = version.content().filter(|id| objects.size(*id) != Some(0));
        let key = (content, version.identity(), matches!(version, Version::Link(_)));
        (key.0.is_some() || key.1.is_some()).then_some(key)
    };
    let mut unchanged = HashMap::<_, Vec<&Change>>::new();
    for old in deleted.iter().rev() {
        key(old.before).into_iter().for_each(|key| unchanged.entry(key).or_default().push(old));
    }
    added.retain(|new| {
        let old = key(new.after).and_then(|key| unchanged.get_mut(&key)?.pop());
        old.map(|old| origins.insert(&new.path, old)).is_none()
    });
    let taken: HashSet<_> = origins.values().map(|old| &old.path).collect();
    deleted.retain(|old| !taken.contains(&old.path));

    if (1..=MOST_COMPARISONS).contains(&(deleted.len() * added.len())) {
        let mut candidates =
            Vec::from_iter(deleted.into_iter().map(|old| (old, lines(old.before, objects))));
        for new in added {
            let own = lines(new.after, objects);
            let percent = |other: &HashSet<u64>| {
                100 * own.intersection(other).count() / own.len().max(other.len()).max(1)
            };
            let best = candidates.iter().map(|(_, other)| percent(other)).zip(0..).max();
            if let Some((50.., place)) = best {
                origins.insert(&new.path, candidates.swap_remove(place).0);
            }
        }
    }

    let taken: HashSet<_> = origins.values().map(|old| &old.path).collect();
    let pair = |new: &'a Change| {
        let old = origins.get(&new.path).copied().unwrap_or(new);
        FilePair {
            old_path: &old.path,
            new_path: &new.path,
            before: old.before,
            after: new.after,
            is_ignored: old.is_ignored || new.is_ignored,
            is_withheld: old.is_withheld,
        }
    };
    set.files().filter(|change| !taken.contains(&change.path)).map(pair).collect()
}

fn lines(version: Version, objects: &Objects) -> HashSet<u64> {
    let text = text(version, objects).filter(|_| matches!(version, Version::File { .. }));
    text.unwrap_or_default()
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(quick_hash)
        .collect()
}
