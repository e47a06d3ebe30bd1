//! What a commit has inside some folders.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::{
    checkpoint::UsualModes,
    disk::Version,
    git::{self, Repository},
    objects::ObjectId,
    path::TreePath,
};
use crate::{Result, plumbing::lock};

#[derive(Clone, Default)]
pub struct Tree(pub HashMap<TreePath, Node>);

#[derive(Clone, Copy)]
pub struct Node {
    pub kind: NodeKind,
    pub id: ObjectId,
    /// Only if it was asked for.
    pub size: Option<u64>,
}

/// The first three are places in [`UsualModes`].
#[derive(Clone, Copy, PartialEq)]
pub enum NodeKind {
    File,
    Program,
    /// Or a submodule.
    Folder,
    Link,
}

/// The last tree of a `HEAD`, with its commit and scopes. Listing one takes a quarter of a checkpoint's
/// time, and most turns leave `HEAD` where it was or move it a little.
static LAST_HEAD: Mutex<Option<KeptTree>> = Mutex::new(None);

type KeptTree = (ObjectId, Vec<TreePath>, Arc<Tree>);

impl Tree {
    pub fn of_head(
        repository: &Repository,
        head: Option<ObjectId>,
        scopes: &[TreePath],
        with_sizes: bool,
    ) -> Result<Arc<Self>> {
        let Some(head) = head else { return Ok(Arc::default()) };
        let last = lock(&LAST_HEAD).clone().filter(|last| last.1 == scopes && !with_sizes);
        let tree = match last {
            Some((commit, _, tree)) if commit == head => return Ok(tree),
            // It fails if the last commit was another repository's.
            Some((commit, _, tree))
                if let Ok(new) = tree.moved(repository, commit, head, scopes) =>
            {
                new
            }
            _ => Self::read(repository, Some(head), scopes, with_sizes)?,
        };
        let tree = Arc::new(tree);
        *lock(&LAST_HEAD) = Some((head, scopes.into(), tree.clone()));
        Ok(tree)
    }

    pub fn read(
        repository: &Repository,
        commit: Option<ObjectId>,
        scopes: &[TreePath],
        with_sizes: bool,
    ) -> Result<Self> {
        let Some(commit) = commit.map(String::from) else { return Ok(Self::default()) };
        let paths = Vec::from_iter(scopes.iter().map(|scope| format!("./{}", scope.name())));
        let mut arguments = vec!["--literal-pathspecs", "ls-tree", "-r", "-t", "-z"];
        arguments.extend(with_sizes.then_some("--long"));
        arguments.extend([&*commit, "--"].into_iter().chain(paths.iter().map(String::as_str)));
        let node = |line: &[u8]| {
            let (mut words, path) = git::entry(line)?;
            let (mode, id, size) = (words.next()?, words.nth(1)?, words.next());
            Some((wanted(path, scopes)?, Node::new(mode, id, size)?))
        };
        repository.exchange(&arguments, &[], &[0], |output| {
            let (mut nodes, mut line) = (Vec::new(), Vec::new());
            while output.read_until(0, &mut line)? > 0 {
                nodes.extend(line.strip_suffix(b"\0").and_then(node));
                line.clear();
            }
            Ok(Self(nodes.into_iter().collect()))
        })
    }

    /// The tree of `to`, given that this is the tree of `from`.
    fn moved(
        &self,
        repository: &Repository,
        from: ObjectId,
        to: ObjectId,
        scopes: &[TreePath],
    ) -> Result<Self> {
        let (from, to) = (from.to_string(), to.to_string());
        let options = ["-r", "-t", "-z", "--no-renames", "--ignore-submodules=none"];
        let listed = repository.read(&[&["diff-tree"], &options[..], &[&from, &to]].concat())?;
        let (mut tree, mut added) = (self.clone(), Vec::new());
        // Each change is `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`, and then its path.
        for [change, path] in Vec::from_iter(git::fields(&listed)).as_chunks().0 {
            let words = Vec::from_iter(str::from_utf8(change).unwrap_or_default().split(' '));
            let (Some(path), [_, mode, _, id, status]) = (wanted(path, scopes), &words[..]) else {
                continue;
            };
            tree.0.remove(&path);
            // Added last, because a file can take a folder's name, and is listed before it.
            added.extend(
                Node::new(mode, id, None).filter(|_| *status != "D").map(|node| (path, node)),
            );
        }
        tree.0.extend(added);
        Ok(tree)
    }
}

fn wanted(path: &[u8], scopes: &[TreePath]) -> Option<TreePath> {
    // A commit can be made by hand to hold any name.
    let is_safe = path
        .split(|byte| *byte == b'/')
        .all(|name| !matches!(name, b"" | b"." | b"..") && !name.eq_ignore_ascii_case(b".git"));
    Some(TreePath::new(path))
        .filter(|path| is_safe && scopes.iter().any(|scope| path.is_inside(scope)))
}

impl Node {
    fn new(mode: &str, id: &str, size: Option<&str>) -> Option<Self> {
        let kind = match mode {
            "100755" => NodeKind::Program,
            "120000" => NodeKind::Link,
            "040000" | "160000" => NodeKind::Folder,
            _ => NodeKind::File,
        };
        Some(Self { kind, id: ObjectId::parse(id)?, size: size.and_then(|size| size.parse().ok()) })
    }

    pub fn version(&self, [file, program, folder]: UsualModes) -> Version {
        match self.kind {
            NodeKind::File => Version::File { mode: file, id: self.id },
            NodeKind::Program => Version::File { mode: program, id: self.id },
            NodeKind::Folder => Version::Folder { mode: folder },
            NodeKind::Link => Version::Link(self.id),
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_moved_tree_is_the_one_that_git_lists() {
        let folder = tempfile::tempdir().unwrap();
        let script = "git init -q; commit() { git add -A; git -c user.name=a -c user.email=a@b commit -qm c; }
            mkdir -p in/a in/gone out; touch in/a/x in/b in/gone/y in/run out/z; commit
            rm -r in/a in/b in/gone; mkdir in/b; echo 1 | tee in/a in/b/x out/z; chmod +x in/run; ln -s a in/link; commit";
        let environment = crate::vocabulary::Environment::from([(
            "PATH".into(),
            std::env::var_os("PATH").unwrap(),
        )]);
        let mut shell = std::process::Command::new("sh");
        shell.args(["-ec", script]).env_clear().envs(&environment).current_dir(&folder);
        assert!(shell.output().unwrap().status.success());
        let repository = Repository::at(folder.path().into(), "git".into(), environment);
        let [old, new] = ["HEAD~", "HEAD"].map(|name| repository.commit(name).unwrap());
        let scopes = [TreePath::new("in")];
        let read = |commit| Tree::read(&repository, Some(commit), &scopes, false).unwrap();
        let nodes = |tree: Tree| {
            std::collections::BTreeMap::from_iter(
                tree.0.into_iter().map(|(path, node)| (path, (node.kind as u8, node.id))),
            )
        };
        for (from, to) in [(old, new), (new, old)] {
            assert_eq!(
                nodes(read(from).moved(&repository, from, to, &scopes).unwrap()),
                nodes(read(to))
            );
        }
    }
}
