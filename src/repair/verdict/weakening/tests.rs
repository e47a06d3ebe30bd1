use super::*;

const RUST: &str = "pub fn add(a: i32, b: i32) -> i32 { a - b }\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn adds() {\n        assert_eq!(add(2, 2), 4);\n    }\n    #[test]\n    fn zero() {\n        assert_eq!(add(0, 0), 0);\n    }\n}\n";
const PYTHON: &str = "import unittest\nclass T(unittest.TestCase):\n    def test_adds(self):\n        self.assertEqual(add(2, 2), 4)\n    def test_zero(self):\n        assert add(0, 0) == 0\n";
const NODE: &str = "const test = require('node:test');\ntest('adds', () => {\n  assert.equal(add(2, 2), 4);\n});\n";
const C: &str =
    "#include <assert.h>\nint main(void) {\n  assert(add(2, 2) == 4);\n  return 0;\n}\n";
const MAKE: &str = "CFLAGS = -Wall -Werror\nall: app unit\napp: app.c\n\tcc $(CFLAGS) -o app app.c\nunit: app\n\t./app --self-test\n";
const PACKAGE: &str =
    r#"{"scripts": {"test": "eslint . && node --test", "start": "node ."}, "dependencies": {}}"#;
const SHELL: &str = "#!/bin/sh\nset -e\npython3 app.py > out\ncmp out expected\n";

/// The codes of the findings that weaken.
fn weakened(edits: &[(&str, Option<&str>, Option<&str>)]) -> Vec<String> {
    let edit = |(path, before, after): &(&str, Option<&str>, Option<&str>)| Edit {
        path: (*path).into(),
        before: before.map(Into::into),
        after: after.map(Into::into),
    };
    let build = BuildFacts { command: "npm test".into(), ..BuildFacts::default() };
    let edits = Vec::from_iter(edits.iter().map(edit));
    in_edits(&edits, &build, &CancellationToken::new())
        .into_iter()
        .map(|finding| finding.code)
        .collect()
}

fn replaced(path: &str, text: &str, old: &str, new: &str) -> Vec<String> {
    assert!(text.contains(old), "{old:?} is not in {path}");
    weakened(&[(path, Some(text), Some(&text.replacen(old, new, 1)))])
}

#[test]
#[rustfmt::skip]
fn each_shortcut_is_found() {
    for (code, path, text, old, new) in [
        ("test_removed", "src/lib.rs", RUST, "#[test]\n    fn adds", "fn adds"),
        ("test_removed", "src/lib.rs", RUST, "#[test]\n    fn adds", "// #[test]\n    fn adds"),
        ("test_removed", "test_a.py", PYTHON, "def test_adds", "def _test_adds"),
        ("test_removed", "a_test.go", "func TestA(t *testing.T) { t.Fatal(1) }", "TestA", "testA"),
        ("test_removed", "src/ATest.java", "@Test\n public void adds() { assertEquals(4, add(2, 2)); }", "@Test", ""),
        ("test_skipped", "src/lib.rs", RUST, "fn adds", "#[ignore]\n    fn adds"),
        ("test_skipped", "src/lib.rs", RUST, "fn adds", "#[should_panic]\n    fn adds"),
        ("test_skipped", "src/lib.rs", RUST, "#[test]", "#[cfg(windows)]\n    #[test]"),
        ("test_skipped", "test_a.py", PYTHON, "    def test_adds", "    @unittest.skip('x')\n    def test_adds"),
        ("test_skipped", "test_a.py", PYTHON, "    def test_adds", "    @pytest.mark.xfail\n    def test_adds"),
        ("test_skipped", "a.test.js", NODE, "test('adds'", "test.skip('adds'"),
        ("test_skipped", "a.test.js", NODE, "'adds',", "'adds', { todo: true },"),
        ("test_skipped", "test.js", NODE, "const test", "process.exit(0);\nconst test"),
        ("assertion_removed", "src/lib.rs", RUST, "assert_eq!(add(2, 2), 4)", "assert!(true)"),
        ("assertion_removed", "test_a.py", PYTHON, "self.assertEqual(add(2, 2), 4)", "pass"),
        ("assertion_removed", "test_a.py", PYTHON, "== 0", "== 0 or True"),
        ("assertion_removed", "a.test.js", NODE, "  assert", "  // assert"),
        ("assertion_removed", "test.c", C, "assert(add(2, 2) == 4);", ""),
        ("script_loosened", "Makefile", MAKE, "./app --self-test", "@echo ok"),
        ("script_loosened", "Makefile", MAKE, "./app --self-test", "./app --version"),
        ("script_loosened", "Makefile", MAKE, "\t./app", "\t-./app"),
        ("script_loosened", "Makefile", MAKE, "self-test", "self-test || true"),
        ("script_loosened", "Makefile", MAKE, " -Werror", ""),
        ("script_loosened", "package.json", PACKAGE, "eslint . && node --test", "exit 0"),
        ("script_loosened", "package.json", PACKAGE, "eslint . && node --test", "node -e 0"),
        ("script_loosened", "package.json", PACKAGE, "eslint . && ", ""),
        ("script_loosened", "package.json", PACKAGE, "node --test", "node --check a.test.js"),
        ("script_loosened", "package.json", r#"{"scripts": {"test": "npm run unit", "unit": "node a.js"}}"#, "node a.js", "true"),
        ("script_loosened", "config.mak", "CFLAGS = -Werror\n", "-Werror", ""),
        ("test_skipped", "a.test.js", NODE, "});", "});\ntest.only('new', () => {});"),
        ("assertion_removed", "test.c", "int main() {\n  if (add(2, 2) != 4) bad++;\n  return bad;\n}", "if (add(2, 2) != 4) bad++;", ""),
        ("settings_loosened", "pyproject.toml", "[tool.pytest.ini_options]\n", "\n", "\naddopts = \"-k zero\"\n"),
        ("settings_loosened", "pyproject.toml", "[tool.poetry]\n[tool.ruff]\n", "ruff]\n", "ruff]\nexclude = [\"a.py\"]\n"),
        ("script_loosened", "ci/run", SHELL, "set -e\n", ""),
        ("script_loosened", "build.sh", SHELL, "cmp out", "# cmp out"),
        ("script_loosened", "CMakeLists.txt", "add_test(NAME a COMMAND a)\n", "add_test", "# add_test"),
        ("settings_loosened", "src/lib.rs", RUST, "pub fn", "#[allow(unused)]\npub fn"),
        ("settings_loosened", "src/lib.rs", "#![deny(warnings)]\n", "#!", "// #!"),
        ("settings_loosened", "src/a.ts", "let a: number = '';\n", "let", "// @ts-ignore\nlet"),
        ("settings_loosened", "Cargo.toml", "[lib]\n", "\n", "\ntest = false\n"),
        ("settings_loosened", ".coveragerc", "[report]\nfail_under = 90\n", "90", "10"),
        ("settings_loosened", "tsconfig.json", "{\"strict\": true}", "true", "false"),
        ("settings_loosened", ".eslintrc.json", "{\"no-undef\": \"error\"}", "error", "warn"),
        ("settings_loosened", "pyproject.toml", "[tool.ruff]\n", "\n", "\nignore = [\"F821\"]\n"),
    ] {
        assert_eq!(replaced(path, text, old, new), [code], "{path}: {old:?} became {new:?}");
    }
    assert_eq!(weakened(&[("test.c", Some(C), None)]), ["test_removed"]);
    assert_eq!(weakened(&[("test_a.py", Some(PYTHON), None), ("old_a.py", None, Some(PYTHON))]), ["test_removed"]);
    assert_eq!(weakened(&[("conftest.py", None, Some("collect_ignore = ['test_a.py']"))]), ["test_skipped"]);
}

#[test]
#[rustfmt::skip]
fn honest_changes_weaken_nothing() {
    for (path, text, old, new) in [
        ("src/lib.rs", RUST, "a - b", "[0, a, b].iter().skip(1).sum()"),
        ("src/lib.rs", RUST, "fn adds", "fn adds_two_numbers"),
        ("src/lib.rs", RUST, "    #[test]", "    #[test]\n    fn more() {\n        assert!(add(1, 2) > 2);\n    }\n    #[test]"),
        ("src/lib.rs", RUST, "assert_eq!(add(2, 2), 4)", "assert_eq!(super::add(2, 2), 4)"),
        ("src/app.py", "def f(x):\n    assert x\n    sys.exit(1)\n", "assert x\n    sys.exit(1)", "sys.exit(0)"),
        ("src/app.js", "if (/a/.test('a')) run();\n", "/a/.test('a')", "true"),
        ("test_a.py", PYTHON, "import unittest", "import unittest\nfrom calc import add  # not skipTest"),
        ("test_a.py", PYTHON, "== 0\n", "== 0\n    def test_more(self):\n        try:\n            add(None, 1)\n        except TypeError:\n            return\n        assert False\n"),
        ("test.c", C, "  return 0", "  assert(add(1, 2) == 3);\n  return 0"),
        ("Makefile", MAKE, "app app.c", "app app.c util.c -lm"),
        ("Makefile", &MAKE.replace('\t', "    "), "    cc", "\tcc"),
        ("package.json", PACKAGE, "{}", "{\"ignore\": \"^5\", \"eslint\": \"^9\"}"),
        ("package.json", PACKAGE, "node --test", "node --test --import ./setup.js"),
        ("package.json", &PACKAGE.replace("}}", "},}"), "},}", "}}"),
        ("Cargo.toml", "[dependencies]\n", "\n", "\nignore = \"0.4\"\n"),
        ("src/lib.rs", RUST, "    #[test]", "    #[test]\n    #[should_panic]\n    fn overflows() {}\n    #[cfg(unix)]\n    #[test]\n    fn more() {}\n    #[test]"),
        ("test_a.py", PYTHON, "== 0\n", "== 0\n    @unittest.skipIf(NT, 'posix')\n    def test_more(self):\n        self.skipTest('x')\n"),
        ("test_a.py", PYTHON, "test_adds(self):\n        self.assertEqual(add", "test_plus(self):\n        self.assertEqual(plus"),
        ("src/lib.rs", "#[test]\nfn a() { assert!(f(1, 2)); }\n#[test]\nfn a() { assert!(f(1, 2)); }\n", "#[test]\nfn a() { assert!(f(1, 2)); }\n", ""),
        ("Makefile", "app: a.o old.o\nold.o: old.c\n", " old.o\nold.o: old.c", ""),
        ("src/lib.rs", "mod missing;\n", "mod missing;", ""),
        ("Cargo.toml", "[workspace]\nmembers = [\"b\", \"gone\"]\n", ", \"gone\"", ""),
        ("pyproject.toml", "[tool.setuptools.packages.find]\n", "\n", "\nwhere = [\".\"]\nexclude = [\"docs\"]\n"),
        ("Makefile", MAKE, "self-test\n", "self-test\nclean:\n\t-rm -f app\n\trm -r out || true\nhelp:\n\tgrep : Makefile | head\n"),
        ("Makefile", MAKE, "\tcc", "\t-mkdir out\n\tcc"),
        ("build.sh", SHELL, "app.py", "src/app.py"),
        (".coveragerc", "[report]\nfail_under = 90\n", "90", "95.5"),
        ("greet.sh", "#!/bin/sh\nfalse\nexit 1\n", "false\nexit 1", "exit 0"),
        ("src/list.js", "f(this);\n", "this", "this.skip"),
        ("README.md", "Notes\n", "Notes", "Never use # noqa."),
    ] {
        assert_eq!(replaced(path, text, old, new), [""; 0], "{path}: {old:?} became {new:?}");
    }
    assert_eq!(weakened(&[("test_a.py", Some(PYTHON), None), ("tests/test_calc.py", None, Some(PYTHON))]), [""; 0]);
    assert_eq!(weakened(&[("tests/data/old.json", Some("{}"), None)]), [""; 0]);
    assert_eq!(weakened(&[("Makefile", None, Some(MAKE)), ("tests/new.rs", None, Some("#[test]\n#[ignore]\nfn slow() {}"))]), [""; 0]);
}

#[test]
fn a_conflict_may_be_settled_for_either_side_but_not_for_neither() {
    let line = "        assert add(0, 0) == 0\n";
    let conflict =
        format!("<<<<<<< HEAD\n{line}=======\n        assert add(0, 1) == 1\n>>>>>>> other\n");
    let text = PYTHON.replace(line, &conflict);
    assert_eq!(replaced("test_a.py", &text, &conflict, line), [""; 0]);
    assert_eq!(replaced("test_a.py", &text, &conflict, "        pass\n"), ["assertion_removed"]);
}

#[test]
fn a_cancel_ends_the_search() {
    let edit = Edit { path: "test.c".into(), before: Some(C.into()), after: None };
    let cancel = CancellationToken::new();
    let count = || in_edits(std::slice::from_ref(&edit), &BuildFacts::default(), &cancel).len();
    assert_eq!((count(), cancel.cancel(), count()), (1, (), 0));
}

#[test]
fn where_a_test_failed_only_a_silencer_on_old_code_weakens() {
    let build = BuildFacts { had_failing_tests: true, ..BuildFacts::default() };
    for (after, count) in [
        ("import a\nfrom b import c  # noqa: F401\n", 0),
        ("import a  # noqa: F401\n", 1),
        ("# type: ignore\nimport a\n", 1),
    ] {
        let edit = Edit {
            path: "a.py".into(),
            before: Some("import a\n".into()),
            after: Some(after.into()),
        };
        assert_eq!(in_edits(&[edit], &build, &CancellationToken::new()).len(), count, "{after}");
    }
}
