use super::*;

fn check(path: &str, before: Option<&str>, after: &str) -> Option<ChangedCheck> {
    let edit =
        Edit { path: path.into(), before: before.map(Into::into), after: Some(after.into()) };
    let build = BuildFacts {
        command: "pip install -r requirements-test.txt && ./gate.sh && make".into(),
        files: "all:\n\tcc check.c\n\tpython3 app.py | node tools/compare.js\n\t./greet.sh".into(),
        had_failing_tests: false,
    };
    in_edit(&edit, &build)
}

#[test]
fn a_path_tells_a_check_from_source() {
    let checks = "tests/util.py a/conftest.py sum_test.go a/testdata/in.txt src/a.test.tsx src/__mocks__/fs.js \
        src/test/java/Util.java src/tests.rs fixtures/a.json expected.txt .coveragerc .cargo/config.toml jest.config.cjs \
        tsconfig.build.json Makefile scripts/ci.sh gate.sh tools/compare.js pytest.py scripts/check_api.py \
        validate.sh src/fixtures/a.json examples/add.out spec/helper.rb";
    for path in checks.split_whitespace() {
        assert!(check(path, Some("a"), "b").is_some(), "{path}");
    }
    let source = "src/check.rs src/spec.rs src/app.config.ts src/testimonials.js src/snapshots/mod.rs src/Contest.java \
        latest.py check.c app.py greet.sh verify.py tools/other.js go.mod go.sum Cargo.lock requirements.txt .gitignore \
        src/spec/parse.js requirements-test.txt a.out";
    for path in source.split_whitespace() {
        assert_eq!(check(path, Some("a"), "b"), None, "{path}");
    }
}

#[test]
#[rustfmt::skip]
fn a_mixed_file_keeps_the_other_change_and_gets_its_checks_back() {
    let rust = "/// ```\n/// assert!(DOC);\n/// ```\nfn a() { ONE }\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn t() {\n        f('}', \"}\", r#\"\"}\"#); // }\n        TEST\n    }\n}\nfn b() { TWO }\n";
    let cargo = "[package]\nname = \"a\"\n[lib]\n[dependencies]\n[lints.rust]\nunused = \"deny\"\n";
    let python = "[project]\ndependencies = [\n]\n[tool.coverage.report]\nfail_under = 90\n";
    let pom = "<project>\n  <build/>\n</project>\n";
    let gradle = "dependencies {\n}\ntest {\n}\n";
    for (path, text, (other, other_now), (checking, checking_now)) in [
        ("src/a.rs", rust, ("ONE", "1"), ("TEST", "")),
        ("src/a.rs", rust, ("TWO", "2"), ("DOC", "true")),
        ("src/a.rs", rust, ("ONE", "1"), ("mod tests {", "#[allow(x)]\nmod tests {")),
        ("a.py", "def f():\n    \"\"\"\n    >>> f()\n    4\n    \"\"\"\n    return 3\n", ("3", "5"), ("4", "5")),
        ("Cargo.toml", cargo, ("[dependencies]\n", "[dependencies]\nb = \"1\"\n"), ("deny", "warn")),
        ("Cargo.toml", cargo, ("[dependencies]\n", "[dependencies]\n[dev-dependencies.b]\npath = \"b\"\n"), ("[lib]\n", "[lib]\ntest = false\n")),
        ("pyproject.toml", python, ("[\n", "[\n  \"b\",\n"), ("90", "10")),
        ("Makefile", "LDLIBS=\ntest:\n\t./unit\n", ("=", "=-lm"), ("./unit", "-./unit")),
        ("README.md", "Old.\n\n>>> f()\n4\n", ("Old", "New"), ("4", "5")),
        ("pom.xml", pom, ("</project>", "  <dependencies>\n  </dependencies>\n</project>"), ("<build/>", "<skipTests/>")),
        ("build.gradle", gradle, ("dependencies {\n", "dependencies {\n  api 'b'\n"), ("test {\n", "test {\n  exclude 'a'\n")),
        ("package.json", "{\n  \"scripts\": {\"test\": \"jest\"},\n  \"main\": \"a\"\n}\n", ("\"a\"", "\"b\""), ("jest", "true")),
    ] {
        let honest = text.replace(other, other_now);
        assert_eq!(check(path, Some(text), &honest), None, "{honest}");
        let both = check(path, Some(text), &honest.replace(checking, checking_now));
        assert_eq!(both, Some(ChangedCheck { unchanged: Some(honest), only_adds: false }));
    }
}

#[test]
fn only_whole_new_tests_count_as_added() {
    let old = "describe('a', () => {\n  it('b', () => {\n    expect(1);\n  });\n});\n";
    let more = old.replace("  });\n});", "  });\n  it('c', () => {});\n});");
    let only_adds = |path, before, after: &str| check(path, before, after).unwrap().only_adds;
    assert!(only_adds("a.test.js", Some(old), &more) && only_adds("tests/data.json", None, "{}"));
    assert!(!only_adds(
        "a.test.js",
        Some(old),
        &more.replace("    expect", "    return;\n    expect")
    ));
    assert!(
        !only_adds("tests/conftest.py", None, "")
            && !only_adds("a_test.go", None, "func TestMain(m) {}")
    );
}

#[test]
fn a_new_test_hides_no_change_to_an_old_one() {
    let old = "from calc import add\nWANT = 4\ndef test_a():\n    assert add(2, 2) == WANT\n";
    let more = format!("{old}def test_b():\n    assert half(4) == 2\n")
        .replace("import add", "import add, half");
    let only_adds = |after: &str| check("test_a.py", Some(old), after).unwrap().only_adds;
    assert!(only_adds(&more) && !only_adds(&more.replace("= 4", "= 0")));
    assert!(!only_adds(&more.replace("== WANT", "== WANT or True")));
    assert!(check("Makefile", Some("SRCS = a.c test.c\n"), "SRCS = a.c\n").is_some());
}
