//! Finds a program the way a terminal would, and where a desktop app's bare `PATH` would not.

use std::{
    cmp::Reverse,
    env::consts::{ARCH, EXE_SUFFIX, OS},
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use crate::{plumbing::children, vocabulary::Environment};

/// Where installers put programs, under the home folder.
const HOME_FOLDERS: &[&str] = &[
    ".local/bin",
    ".npm-global/bin",
    ".volta/bin",
    ".bun/bin",
    ".local/share/pnpm",
    "AppData/Roaming/npm",
];
const SYSTEM_FOLDERS: &[&str] =
    if cfg!(target_os = "macos") { &["/opt/homebrew/bin", "/usr/local/bin"] } else { &[] };

/// The folders to search, in order: `PATH`, then `own`, then the usual places.
pub fn search_path(environment: &Environment, own: Option<PathBuf>) -> Vec<PathBuf> {
    let path = variable(environment, "PATH").unwrap_or_default();
    // A relative entry would run a program from whatever project we were started in.
    let mut folders: Vec<_> =
        std::env::split_paths(path).filter(|folder| folder.is_absolute()).chain(own).collect();
    if let Some(home) = home(environment) {
        folders.extend(HOME_FOLDERS.iter().map(|folder| home.join(folder)));
        let mut nodes = Vec::from_iter(children(&home.join(".nvm/versions/node")));
        nodes.sort_by_cached_key(|node| Reverse(version_of(node)));
        folders.extend(nodes.into_iter().map(|node| node.join("bin")));
    }
    folders.extend(SYSTEM_FOLDERS.iter().map(PathBuf::from));
    folders
}

/// `program` is a name to search for, or a path.
pub fn find(program: impl AsRef<OsStr>, folders: &[PathBuf]) -> Option<PathBuf> {
    // One name with the list's separator in it would make the whole list fail.
    let is_usable = |folder: &&PathBuf| folder.is_dir() && std::env::join_paths([folder]).is_ok();
    let path = std::env::join_paths(folders.iter().filter(is_usable)).ok();
    which::which_in(program, path, std::env::current_dir().unwrap_or_default()).ok()
}

/// The native program behind npm's launcher for `package`. It needs no `node` and no shell,
/// starts sooner, and is the process that a signal reaches.
pub fn behind_launcher(launcher: &Path, package: &str, name: &str) -> Option<PathBuf> {
    let real = fs::canonicalize(launcher).ok()?;
    let root = if is_batch_file(launcher) {
        let folder = launcher.parent()?;
        [folder.join("node_modules"), folder.join("..")]
            .map(|modules| modules.join(package))
            .into_iter()
            .find(|root| root.is_dir())?
    } else {
        Some(real.parent()?.parent()?).filter(|root| root.ends_with(package))?.to_owned()
    };
    let os = match OS {
        "macos" => "darwin",
        "windows" => "win32",
        other => other,
    };
    let platform = format!("{package}-{os}-{}", if ARCH == "aarch64" { "arm64" } else { "x64" });
    let homes = root
        .ancestors()
        .map(|folder| folder.join("node_modules").join(&platform))
        .chain([root.clone()]);
    let targets = homes.flat_map(|home| sorted_children(&home.join("vendor")));
    targets
        .map(|target| target.join("bin").join(format!("{name}{EXE_SUFFIX}")))
        // Other packages put theirs here, under this name on every system.
        .chain([root.join("bin").join(format!("{name}.exe"))])
        .find(|native| native.is_file())
}

/// Windows runs these through `cmd.exe`.
pub fn is_batch_file(program: &Path) -> bool {
    program.extension().is_some_and(|extension| {
        ["cmd", "bat"].iter().any(|batch| extension.eq_ignore_ascii_case(batch))
    })
}

pub fn home(environment: &Environment) -> Option<PathBuf> {
    variable(environment, "HOME")
        .or_else(|| variable(environment, "USERPROFILE"))
        .map(PathBuf::from)
}

/// A variable that is set and not empty. Windows ignores the case of its name.
pub fn variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a OsStr> {
    let mut named = environment
        .iter()
        .filter(|(key, _)| *key == name || cfg!(windows) && key.eq_ignore_ascii_case(name));
    named.next().map(|(_, value)| value.as_os_str()).filter(|value| !value.is_empty())
}

/// The numbers in a name such as `v22.1.0`.
fn version_of(folder: &Path) -> Vec<u32> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    name.split(['v', '.']).filter_map(|number| number.parse().ok()).collect()
}

fn sorted_children(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(children(folder));
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(unix)]
    #[test]
    fn the_newest_node_is_found_beside_a_folder_that_no_path_can_hold() {
        let home = tempfile::tempdir().unwrap();
        let tool =
            |version: &str| home.path().join(format!(".nvm/versions/node/{version}/bin/tool"));
        for version in ["v9.11.2", "v22.1.0", "v23:odd"] {
            fs::create_dir_all(tool(version).parent().unwrap()).unwrap();
            std::os::unix::fs::symlink("/bin/sh", tool(version)).unwrap();
        }
        let environment = Environment::from_iter([("HOME".into(), home.path().into())]);
        assert_eq!(find("tool", &search_path(&environment, None)), Some(tool("v22.1.0")));
    }

    #[test]
    fn a_cmd_shim_is_traded_for_the_native_program_or_nothing() {
        let prefix = tempfile::tempdir().unwrap();
        let (shim, package) =
            (prefix.path().join("tool.CMD"), prefix.path().join("node_modules/@maker/tool"));
        fs::create_dir_all(package.join("bin")).unwrap();
        fs::write(&shim, "").unwrap();
        assert_eq!(behind_launcher(&shim, "@maker/tool", "tool"), None);
        fs::write(package.join("bin/tool.exe"), "").unwrap();
        assert_eq!(
            behind_launcher(&shim, "@maker/tool", "tool"),
            Some(package.join("bin/tool.exe"))
        );
    }
}
