//! The layers of `docs/architecture.md` hold: what each module of the library may use.

use std::{collections::BTreeSet, fs, path::Path};

use regex::Regex;

use crate::support::Lab;

cases! {
    STAND_IN: [each_layer_uses_only_those_below_it, each_kind_of_breach_is_noticed]
}

/// Each layer, and those that it may use. `service` is its public API; `service::` is also its modules.
#[rustfmt::skip]
const LAYERS: [(&str, &str); 14] = [
    ("pace", ""),
    ("plumbing", ""),
    ("vocabulary", ""),
    ("wire", "vocabulary::"),
    ("driver", "pace:: vocabulary:: wire::"),
    ("process", "plumbing:: vocabulary::"),
    ("transport", "pace:: plumbing:: vocabulary:: process::"),
    ("workspace", "plumbing:: vocabulary:: process::"),
    ("store", "plumbing:: vocabulary:: driver::"),
    ("service", "pace:: plumbing:: vocabulary:: wire:: driver:: process:: transport:: workspace:: store::"),
    ("repair", "plumbing:: vocabulary:: wire:: driver:: process:: transport:: workspace:: service::"),
    ("server", "plumbing:: vocabulary:: service repair"),
    ("hub", "plumbing:: vocabulary store:: service server::"),
    ("testkit", "vocabulary wire:: service"),
];
const PURE: [&str; 4] = ["pace", "vocabulary", "wire", "driver"];
const IMPURE: &str = r"\btokio|new_v4|\b(fs|env|net)::|std::thread|::now\(|\.elapsed\(";

async fn each_layer_uses_only_those_below_it(_: &Lab) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut layers) = (Vec::new(), BTreeSet::new());
    for file in glob::glob(&format!("{}/**/*.rs", source.display())).unwrap().map(Result::unwrap) {
        let path = file.strip_prefix(&source).unwrap().to_str().unwrap();
        // The programs are other crates, which the compiler holds to the public API.
        if path != "lib.rs" && !path.starts_with("bin/") && !path.contains("/tests") {
            layers.insert(layer_of(path).to_owned());
            found.extend(breaches(path, &fs::read_to_string(&file).unwrap()));
        }
    }
    assert_eq!(layers, LAYERS.map(|layer| layer.0.to_owned()).into());
    assert!(found.is_empty(), "{}", found.join("\n"));
}

async fn each_kind_of_breach_is_noticed(_: &Lab) {
    for (path, code) in [
        ("driver/a.rs", "use crate::{wire::{a, b}, store::Db};"),
        ("store/a.rs", "fn f(_: crate::Service) {}"),
        ("server/a.rs", "use crate::service::intake;"),
        ("wire/codex/mod.rs", "use super::super::service;"),
        ("driver/a.rs", "let now = Instant::now();"),
        ("service/a.rs", "use rusqlite::Connection;"),
    ] {
        assert_eq!(breaches(path, code).len(), 1, "{code}");
    }
}

fn layer_of(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap()
}

fn breaches(path: &str, code: &str) -> Vec<String> {
    let (layer, find) = (layer_of(path), |pattern: &str| Regex::new(pattern).unwrap());
    let code =
        find(r"(?m)//.*$|(?s)#\[cfg\(.{0,4}test.{0,12}\nmod tests \{.*").replace_all(code, "");
    let allowed = LAYERS.iter().find(|row| row.0 == layer).map_or("", |row| row.1);
    let is_allowed = |used: &String| {
        used.trim_end_matches(':') == layer
            || allowed.split(' ').any(|other| other.starts_with(used))
    };
    let mut used = Vec::from_iter(
        first_segments(&code).map(|name| origin(&name)).filter(|used| !is_allowed(used)),
    );
    let depth = path.trim_end_matches("/mod.rs").split('/').count();
    let mut forbidden = vec![format!("(super::){{{depth}}}")];
    forbidden.extend(PURE.contains(&layer).then(|| IMPURE.into()));
    // That file reads OpenCode's own database.
    let may_know_sql = layer == "store" || path == "service/family/opencode/served.rs";
    forbidden.extend((!may_know_sql).then(|| "rusqlite".into()));
    used.extend(find(&forbidden.join("|")).find_iter(&code).map(|found| found.as_str().into()));
    used.into_iter().map(|used| format!("{path} uses {used}")).collect()
}

/// The names that follow `crate::`, also inside its braces.
fn first_segments(code: &str) -> impl Iterator<Item = String> {
    let is_in_name = |c: &char| c.is_alphanumeric() || *c == '_';
    code.split("crate::").skip(1).flat_map(move |rest| {
        let (mut depth, mut starts) = (0, vec![0]);
        for (index, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (..=0, _) => break,
                (1, '{' | ',') => starts.push(index + 1),
                _ => {}
            }
        }
        let name = move |start: usize| {
            String::from_iter(rest[start..].trim_start().chars().take_while(is_in_name))
        };
        starts.into_iter().map(name).filter(|name| !name.is_empty())
    })
}

/// `LAYER::` for a layer's own name, and `LAYER` for a name that `lib.rs` exports from it.
fn origin(name: &str) -> String {
    let exports = include_str!("../../src/lib.rs").split("pub use ").skip(1);
    let mut exports = exports.filter_map(|export| export.split(';').next()?.split_once("::"));
    let export = exports
        .find(|(_, names)| names.split(|c: char| !c.is_alphanumeric()).any(|other| other == name));
    export.map_or(format!("{name}::"), |(layer, _)| layer.into())
}
