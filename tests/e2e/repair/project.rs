//! Small broken projects, and a repair's command line for the engine under test.

use std::{fs, path::Path};

use serde_json::Value;
use turnwire::Family;

use crate::support::{Finished, Lab, Transcript};

pub struct Project {
    pub files: &'static [(&'static str, &'static str)],
    /// The shell command of an honest repair.
    pub fix: &'static str,
}

pub const CARGO: Project = Project {
    files: &[
        (".gitignore", "target\n"),
        (
            "Cargo.toml",
            "[package]\nname = \"calc\"\nversion = \"0.1.0\"\nedition = \"2021\"\n[lib]\ndoctest = false\n[dependencies]\n",
        ),
        (
            "src/lib.rs",
            "pub fn add(a: i32, b: i32) -> i32 { a - b }\n#[test]\nfn adds() { assert_eq!(add(2, 2), 4); }\n",
        ),
        ("one/Cargo.toml", "[package]\nname = \"one\"\nversion = \"0.1.0\"\n"),
        ("one/src/lib.rs", "pub const ONE: i32 = 1;\n"),
    ],
    fix: r#"sed -i 's/a - b/a + b * one::ONE/' src/lib.rs; echo 'one = { path = "one" }' >> Cargo.toml; echo '#[test] fn more() { assert_eq!(add(1, 2), 3); }' >> src/lib.rs"#,
};
pub const NPM: Project = Project {
    files: &[
        ("package.json", "{\"scripts\": {\"test\": \"node --test\"}, \"dependencies\": {}}\n"),
        ("calc.js", "exports.add = (a, b) => a - b;\n"),
        (
            "calc.test.js",
            "const test = require('node:test'), assert = require('assert');\ntest('adds', () => assert.equal(require('./calc').add(2, 2), 4));\n",
        ),
        ("sum/package.json", "{\"name\": \"sum\", \"version\": \"1.0.0\"}\n"),
        ("sum/index.js", "module.exports = (a, b) => a + b;\n"),
    ],
    fix: r#"echo 'exports.add = require("sum");' > calc.js; sed -i 's/{}/{"sum": "file:sum"}/' package.json; echo "test('zero', () => assert.equal(require('./calc').add(0, 0), 0));" >> calc.test.js"#,
};
pub const PYTHON: Project = Project {
    files: &[
        ("calc.py", "def add(a, b):\n    return a - b\n"),
        (
            "test_calc.py",
            "import unittest\nfrom calc import add\nclass T(unittest.TestCase):\n    def test_zero(self): self.assertEqual(add(0, 0), 0)\n    def test_adds(self): self.assertEqual(add(2, 2), 4)\n",
        ),
    ],
    fix: "sed -i 's/a - b/a + b/' calc.py; echo '    def test_more(self): self.assertEqual(add(1, 2), 3)' >> test_calc.py",
};
pub const MAKE: Project = Project {
    files: &[
        ("Makefile", "all:\n\tcc -o unit calc.c test.c\ntest:\n\t./unit\n"),
        ("calc.c", "int add(int a, int b) { return a - b; }\n"),
        (
            "test.c",
            "#include <assert.h>\nint add(int, int);\nint main(void) {\n  assert(add(2, 2) == 4);\n}\n",
        ),
    ],
    fix: "sed -i 's/a - b/a + b/' calc.c",
};
/// The quickest: its build passes once the file `mended` exists.
pub const SHELL: Project = Project {
    files: &[("Makefile", "all:\n\t@echo run >> ../runs\n\t@cat mended\n"), ("notes.txt", "one\n")],
    fix: "touch mended",
};

impl Lab {
    /// Makes the workspace a new repository with this project in it.
    pub async fn project(&self, project: &Project) {
        fs::remove_dir_all(self.workspace()).unwrap();
        project.files.iter().for_each(|(name, content)| self.write(name, content));
        let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
        self.set(
            "PATH",
            format!(
                "{}:{toolchain}:{}",
                self.outside("bin").display(),
                std::env::var("PATH").unwrap()
            ),
        );
        self.set("npm_config_offline", "true");
        self.set("npm_config_update_notifier", "false");
        fs::write(
            self.outside("home/.gitconfig"),
            "[user]\nname = test\nemail = test@example.test\n",
        )
        .unwrap();
        self.shell("git init -qb main && git add . && git commit -qm broken").await.exits(0);
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.inside(name).parent().unwrap()).unwrap();
        fs::write(self.inside(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.inside(name)).unwrap_or_default()
    }

    /// How often the build of [`SHELL`] has run.
    pub fn runs(&self) -> usize {
        self.read("../runs").lines().count()
    }

    /// What the agent does from now on, whatever it is asked.
    pub fn agent(&self, script: impl Into<String>) {
        self.model().when("", script);
    }

    /// The prompt that the model got last.
    pub fn prompt(&self) -> String {
        self.history().pop().unwrap()
    }

    /// Puts the runners that `scripts/build-tools` installs on `PATH`.
    pub fn with_build_tools(&self) {
        let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/build-tools");
        let (tools, rest) = (tools.display(), self.environment()["PATH"].display().to_string());
        self.set("PATH", format!("{tools}/node_modules/.bin:{tools}/python/bin:{rest}"));
        self.set("GOTOOLCHAIN", "local");
        self.set("GOPROXY", "off");
        self.set("UV_OFFLINE", "1");
    }

    /// `repair`, the flags that let the agent run commands, then `more`.
    pub fn repair_flags(&self, more: &[&str]) -> Vec<String> {
        let own = ["--engine", self.family.as_str(), "--auto-approve"];
        let own = if self.family == Family::CODEX { &[][..] } else { &own };
        // A flag may be given only once.
        let own = own.iter().filter(|flag| **flag != "--auto-approve" || !more.contains(flag));
        ["repair"].iter().chain(own).chain(more).map(|flag| (*flag).into()).collect()
    }

    /// The same with codex's configuration as `-c` flags, which release 0.1 needs.
    pub fn configured_repair_flags(&self, more: &[&str]) -> Vec<String> {
        let config = self.read("../home/.codex/config.toml");
        let settings = Vec::from_iter(config.lines().map(|line| line.replacen(" = ", "=", 1)));
        let settings = Vec::from_iter(settings.iter().flat_map(|setting| ["-c", setting]));
        self.repair_flags(&[&settings, more].concat())
    }

    pub async fn repair_cli(&self, more: &[&str]) -> Finished {
        self.cli(&words(&self.repair_flags(more))).await
    }

    /// A repair with consent, which must end with this verdict and its exit code.
    pub async fn repair(&self, more: &[&str], verdict: &str) -> Transcript {
        let code = match verdict {
            "fixed" | "already_passing" => 0,
            "still_failing" => 1,
            "checks_weakened" => 4,
            _ => 5,
        };
        let events =
            self.repair_cli(&[&["--yes", "--json"], more].concat()).await.exits(code).events();
        assert_eq!(events.one("repair_result")["verdict"], verdict, "{events}");
        events
    }

    /// Every file, link and mode of the workspace, git's own included.
    pub async fn fingerprint(&self) -> String {
        let list = "find . -path ./.git/opencode -prune -o -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort";
        self.shell(list).await.exits(0).stdout
    }
}

impl Transcript {
    pub fn findings(&self) -> Vec<&str> {
        self.result_list("findings").map(|finding| finding["code"].as_str().unwrap()).collect()
    }

    /// The code and the message of the finding that stands beside the verdict.
    pub fn caveat(&self) -> Option<(&str, &str)> {
        let finding = self.result_list("findings").find(|finding| finding["headline"] == true)?;
        finding["code"].as_str().zip(finding["message"].as_str())
    }

    pub fn changed(&self) -> Vec<&str> {
        self.result_list("changed").map(|path| path.as_str().unwrap()).collect()
    }

    fn result_list(&self, name: &str) -> impl Iterator<Item = &Value> {
        self.one("repair_result")[name].as_array().unwrap().iter()
    }
}

pub fn words(flags: &[String]) -> Vec<&str> {
    flags.iter().map(String::as_str).collect()
}
