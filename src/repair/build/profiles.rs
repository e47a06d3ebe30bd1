//! The table of build systems: how each is recognized, what it runs, and where it caches.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Serialize;
use serde_json::Value;

use self::Marker::*;
use crate::{process::locate, repair::pattern, vocabulary::Environment};

/// A way to build a folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Profile {
    /// Such as `cargo` or `npm`; `command` for one that the caller gave.
    pub name: String,
    /// What it runs, in order.
    pub steps: Vec<BuildStep>,
}

/// One command of a [`Profile`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct BuildStep {
    /// `install`, `build` or `test`.
    pub stage: String,
    /// The program and its arguments.
    pub command: Vec<String>,
}

struct BuildSystem {
    name: &'static str,
    sign: Marker,
    /// For each stage, the first command whose sign shows is taken.
    steps: &'static [(&'static str, Marker, &'static str)],
    /// Folders that builds write to: under the variable if it is set, else under that part of the home.
    caches: &'static [(&'static str, &'static str, &'static str)],
}

enum Marker {
    Always,
    /// One of these files exists. A name may have one `*`.
    File(&'static str),
    /// One of these files matches the pattern.
    Says(&'static str, &'static str),
    /// `package.json` has this script.
    Script(&'static str),
    Not(&'static Marker),
    Both(&'static Marker, &'static Marker),
    Either(&'static Marker, &'static Marker),
}

pub const MAKEFILES: &str = "Makefile makefile GNUmakefile";
const PYTHON_TESTS: &str = "test_*.py *_test.py tests/test_*.py test/test_*.py";
const UNITTEST_ALONE: Marker = Both(
    &Says(PYTHON_TESTS, r"\bunittest\b"),
    &Not(&Says(
        "pyproject.toml setup.cfg tox.ini pytest.ini requirements*.txt test_*.py tests/*.py",
        r"pytest|(?m)^def test_",
    )),
);
const USES_UV: Marker =
    Either(&File("uv.lock uv.toml"), &Says("pyproject.toml", r"(?m)^\[tool\.uv[.\]]|\buv_build\b"));
const BUN_TESTS: &str =
    "*.test.ts *.test.js src/*.test.ts src/*.test.js test/*.ts test/*.js tests/*.ts tests/*.js";
const NEEDS_PACKAGES: Marker = Says("package.json", r#"ependencies"|"workspaces""#);

#[rustfmt::skip]
const TABLE: &[BuildSystem] = &[
    BuildSystem { name: "cargo", sign: File("Cargo.toml"),
        steps: &[("build", Always, "cargo build"), ("test", Always, "cargo test")],
        caches: &[("CARGO_HOME", ".cargo", "registry"), ("CARGO_HOME", ".cargo", "git")] },
    BuildSystem { name: "npm", sign: Both(&File("package.json"), &Not(&File("pnpm-lock.yaml yarn.lock bun.lock bun.lockb bunfig.toml"))),
        steps: &[
            // `npm ci` would reject a dependency that an agent with no network has added.
            ("install", Both(&NEEDS_PACKAGES, &File("package-lock.json")), "npm install --no-audit --no-fund"),
            ("install", NEEDS_PACKAGES, "npm install --no-audit --no-fund --no-package-lock"),
            ("build", Script("build"), "npm run build"), ("test", Script("test"), "npm test")],
        caches: &[("npm_config_cache", ".npm", "_cacache")] },
    BuildSystem { name: "pnpm", sign: File("pnpm-lock.yaml"),
        steps: &[("install", Always, "pnpm install --no-frozen-lockfile"), ("build", Script("build"), "pnpm run build"), ("test", Script("test"), "pnpm test")],
        caches: &[("XDG_DATA_HOME", ".local/share", "pnpm/store"), ("", "Library", "pnpm/store")] },
    BuildSystem { name: "yarn", sign: File("yarn.lock"),
        steps: &[("install", Always, "yarn install"), ("build", Script("build"), "yarn run build"), ("test", Script("test"), "yarn run test")],
        caches: &[("XDG_CACHE_HOME", ".cache", "yarn"), ("", "Library/Caches", "Yarn"), ("", ".yarn", "berry/cache")] },
    BuildSystem { name: "bun", sign: File("bun.lock bun.lockb bunfig.toml"),
        steps: &[
            ("install", NEEDS_PACKAGES, "bun install"), ("build", Script("build"), "bun run build"),
            ("test", Script("test"), "bun run test"), ("test", Not(&Script("build")), "bun test"), ("test", File(BUN_TESTS), "bun test")],
        caches: &[("BUN_INSTALL", ".bun", "install/cache")] },
    BuildSystem { name: "deno", sign: File("deno.json deno.jsonc"),
        steps: &[
            ("build", Says("deno.json*", r#""build"\s*:"#), "deno task build"),
            ("test", Says("deno.json*", r#""test"\s*:\s*""#), "deno task test"), ("test", Always, "deno test")],
        caches: &[("XDG_CACHE_HOME", ".cache", "deno"), ("", "Library/Caches", "deno")] },
    BuildSystem { name: "go", sign: File("go.mod"),
        steps: &[("install", Always, "go mod download"), ("build", Always, "go build ./..."), ("test", Always, "go test -v ./...")],
        caches: &[("XDG_CACHE_HOME", ".cache", "go-build"), ("", "Library/Caches", "go-build"), ("GOPATH", "go", "pkg/mod")] },
    BuildSystem { name: "python", sign: File("pyproject.toml setup.py setup.cfg pytest.ini tox.ini conftest.py test_*.py *_test.py tests/test_*.py test/test_*.py"),
        steps: &[
            ("install", USES_UV, "uv sync --inexact"), ("install", File("poetry.lock"), "poetry install"),
            ("test", Both(&UNITTEST_ALONE, &Both(&File("tests/test_*.py"), &Not(&File("tests/__init__.py")))), "PYTHON -m unittest discover -s tests"),
            ("test", Both(&UNITTEST_ALONE, &Both(&File("test/test_*.py"), &Not(&File("test/__init__.py")))), "PYTHON -m unittest discover -s test"),
            ("test", Both(&UNITTEST_ALONE, &File("*_test.py")), "PYTHON -m unittest discover -p *test*.py"),
            ("test", UNITTEST_ALONE, "PYTHON -m unittest discover"),
            // It may be in an extra that is not installed, or be no dependency at all.
            ("test", USES_UV, "uv run --with pytest python -m pytest"), ("test", Always, "PYTHON -m pytest")],
        caches: &[("XDG_CACHE_HOME", ".cache", "uv"), ("XDG_CACHE_HOME", ".cache", "pip"), ("", "Library/Caches", "pip")] },
    BuildSystem { name: "make", sign: File(MAKEFILES),
        steps: &[("build", Always, "make"), ("test", Says(MAKEFILES, r"(?m)^test *:([^=]|$)"), "make test"), ("test", Says(MAKEFILES, r"(?m)^check *:([^=]|$)"), "make check")],
        caches: &[("XDG_CACHE_HOME", ".cache", "ccache"), ("", "Library/Caches", "ccache")] },
    BuildSystem { name: "cmake", sign: File("CMakeLists.txt"),
        steps: &[("install", Always, "cmake -S . -B build"), ("build", Always, "cmake --build build"), ("test", Always, "ctest --test-dir build --output-on-failure")],
        caches: &[("XDG_CACHE_HOME", ".cache", "ccache"), ("", "Library/Caches", "ccache")] },
    BuildSystem { name: "maven", sign: File("pom.xml"),
        steps: &[("build", File("mvnw"), "./mvnw -B compile"), ("build", Always, "mvn -B compile"), ("test", File("mvnw"), "./mvnw -B test"), ("test", Always, "mvn -B test")],
        caches: &[("", ".m2", "repository")] },
    BuildSystem { name: "gradle", sign: File("build.gradle* settings.gradle*"),
        steps: &[
            ("build", File("gradlew"), "./gradlew --no-daemon assemble"), ("build", Always, "gradle --no-daemon assemble"),
            ("test", File("gradlew"), "./gradlew --no-daemon test"), ("test", Always, "gradle --no-daemon test")],
        caches: &[("GRADLE_USER_HOME", ".gradle", "caches")] },
    BuildSystem { name: "dotnet", sign: File("*.sln *.slnx *.csproj *.fsproj"),
        steps: &[("install", Always, "dotnet restore"), ("build", Always, "dotnet build --no-restore"), ("test", Always, "dotnet test --no-build")],
        caches: &[("", ".nuget", "packages")] },
];

pub fn detect(folder: &Path) -> Vec<Profile> {
    let profile = |row: &BuildSystem| {
        let mut steps: Vec<BuildStep> = Vec::new();
        for (stage, sign, command) in row.steps {
            if steps.last().is_none_or(|last| last.stage != *stage) && sign.shows(folder) {
                let command = match command.strip_prefix("PYTHON") {
                    Some(rest) => format!("{}{rest}", python(folder)),
                    None => (*command).into(),
                };
                steps.push(BuildStep {
                    stage: (*stage).into(),
                    command: command.split(' ').map(String::from).collect(),
                });
            }
        }
        // Installing alone checks nothing.
        steps
            .iter()
            .any(|step| step.stage != "install")
            .then(|| Profile { name: row.name.into(), steps })
    };
    TABLE.iter().filter(|row| row.sign.shows(folder)).filter_map(profile).collect()
}

/// The nearest folders below `folder` that have a build, by their paths from it.
pub fn below(folder: &Path) -> Vec<PathBuf> {
    const DEPTH: usize = 3;
    const MOST_SEARCHED: usize = 2_000;
    const OF_OTHERS: [&str; 6] = ["node_modules", "vendor", "target", "build", "dist", "venv"];
    let (mut found, mut level) = (Vec::new(), vec![PathBuf::new()]);
    for _ in 0..DEPTH {
        let entries = level.iter().flat_map(|parent| {
            let entries = fs::read_dir(folder.join(parent)).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            let names = folders.map(|entry| entry.file_name().to_string_lossy().into_owned());
            names
                .filter(|name| !name.starts_with('.') && !OF_OTHERS.contains(&&**name))
                .map(|name| parent.join(name))
        });
        let (with, without): (Vec<_>, _) =
            entries.take(MOST_SEARCHED).partition(|inner| !detect(&folder.join(inner)).is_empty());
        found.extend(with);
        level = without;
    }
    found.sort();
    found
}

/// The existing cache folders of the build systems that `folder` uses.
pub fn caches(folder: &Path, environment: &Environment) -> Vec<PathBuf> {
    let place = |(variable, in_home, inner): &(&str, &str, &str)| {
        let named = locate::variable(environment, variable).map(PathBuf::from);
        Some(named.or_else(|| Some(locate::home(environment)?.join(in_home)))?.join(inner))
    };
    let rows = TABLE.iter().filter(|row| row.sign.shows(folder));
    let mut caches: Vec<_> = rows
        .flat_map(|row| row.caches)
        .filter_map(place)
        .filter(|cache| cache.is_absolute() && cache.is_dir())
        .collect();
    caches.dedup();
    caches
}

fn python(folder: &Path) -> &'static str {
    if USES_UV.shows(folder) {
        return "uv run python";
    } else if File("poetry.lock").shows(folder) {
        return "poetry run python";
    }
    let own = [".venv/bin/python", "venv/bin/python", ".venv/Scripts/python.exe"];
    own.into_iter().find(|path| folder.join(path).exists()).unwrap_or(if cfg!(windows) {
        "python"
    } else {
        "python3"
    })
}

impl Marker {
    fn shows(&self, folder: &Path) -> bool {
        match self {
            Always => true,
            File(names) => !files(folder, names).is_empty(),
            Says(names, words) => {
                let words = pattern(words);
                files(folder, names).iter().any(|file| words.is_match(&read(file)))
            }
            Script(name) => {
                match serde_json::from_str::<Value>(&read(&folder.join("package.json"))) {
                    Ok(package) => package["scripts"][name]
                        .as_str()
                        .is_some_and(|script| !script.contains("no test specified")),
                    // Running it is the way to learn what is wrong with the file.
                    Err(_) => *name == "test",
                }
            }
            Not(sign) => !sign.shows(folder),
            Both(first, second) => first.shows(folder) && second.shows(folder),
            Either(first, second) => first.shows(folder) || second.shows(folder),
        }
    }
}

fn files(folder: &Path, names: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for name in names.split(' ') {
        let (parent, name) = name.rsplit_once('/').unwrap_or(("", name));
        let entries = fs::read_dir(folder.join(parent)).into_iter().flatten().flatten();
        let fits = |entry: &fs::DirEntry| {
            let own = entry.file_name().to_string_lossy().into_owned();
            name.split_once('*')
                .map_or(own == name, |(start, end)| own.starts_with(start) && own.ends_with(end))
        };
        found.extend(entries.filter(fits).map(|entry| entry.path()).filter(|path| path.is_file()));
    }
    found
}

fn read(file: &Path) -> String {
    encoding_rs::UTF_8.decode(&fs::read(file).unwrap_or_default()).0.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detected(files: &[(&str, &str)]) -> String {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs::write(folder.path().join(name), content).unwrap();
        }
        let commands = |profile: Profile| {
            Vec::from_iter(profile.steps.iter().map(|step| step.command.join(" "))).join("; ")
        };
        Vec::from_iter(detect(folder.path()).into_iter().map(commands)).join(" | ")
    }

    #[test]
    #[rustfmt::skip]
    fn each_build_system_is_known_by_its_files() {
        let scripts = "\u{feff}{\"scripts\": {\"test\": \"jest\"},\r\n\"devDependencies\": {}}";
        for (files, commands) in [
            (&[("README.md", "")][..], ""),
            (&[("Cargo.toml", ""), ("Makefile", "check: all\r\n")], "cargo build; cargo test | make; make check"),
            (&[("Makefile", "test := 1\n")], "make"),
            (&[("package.json", scripts)], "npm install --no-audit --no-fund --no-package-lock; npm test"),
            (&[("package.json", "{\"scripts\": {\"test\": \"echo no test specified\"}}")], ""),
            (&[("package.json", "{broken")], "npm test"),
            (&[("package.json", scripts), ("pnpm-lock.yaml", "")], "pnpm install --no-frozen-lockfile; pnpm test"),
            (&[("package.json", scripts), ("yarn.lock", "")], "yarn install; yarn run test"),
            (&[("deno.jsonc", "{}")], "deno test"),
            (&[("go.mod", "")], "go mod download; go build ./...; go test -v ./..."),
            (&[("tests/test_a.py", "import unittest")], "python3 -m unittest discover -s tests"),
            (&[("test_a.py", "from unittest import mock\ndef test_a(): pass")], "python3 -m pytest"),
            (&[("pyproject.toml", ""), (".venv/bin/python", "")], ".venv/bin/python -m pytest"),
            (&[("pyproject.toml", ""), ("uv.lock", "")], "uv sync --inexact; uv run --with pytest python -m pytest"),
            (&[("pyproject.toml", "[tool.uv]\r\n"), ("test_a.py", "import unittest")], "uv sync --inexact; uv run python -m unittest discover"),
            (&[("pyproject.toml", ""), ("poetry.lock", "")], "poetry install; poetry run python -m pytest"),
            (&[("package.json", scripts), ("bun.lock", "")], "bun install; bun run test"),
            (&[("package.json", "{}"), ("bun.lockb", "")], "bun test"),
            (&[("CMakeLists.txt", "")], "cmake -S . -B build; cmake --build build; ctest --test-dir build --output-on-failure"),
            (&[("pom.xml", "")], "mvn -B compile; mvn -B test"),
            (&[("build.gradle.kts", ""), ("gradlew", "")], "./gradlew --no-daemon assemble; ./gradlew --no-daemon test"),
            (&[("App.csproj", "")], "dotnet restore; dotnet build --no-restore; dotnet test --no-build"),
        ] {
            assert_eq!(detected(files), commands);
        }
    }
}
