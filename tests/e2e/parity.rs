//! What the model gets through turnwire, against what it gets from the engine alone.
//!
//! Each difference must be on the list in `docs/engines.md`, and each entry of that list must be one.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};
use turnwire::{Family, Posture, testkit::ModelRequest};

use crate::support::{Lab, TESTKIT, finish, say};

cases! {
    CURRENT_USERS: [the_model_gets_what_the_engine_alone_would_send]
}

const PROMPT: &str = "hello";
const POSTURES: [Posture; 5] = [
    Posture::Converse,
    Posture::ReadLocal,
    Posture::WorkspaceWrite,
    Posture::Ask,
    Posture::Unrestricted,
];

async fn the_model_gets_what_the_engine_alone_would_send(lab: &Lab) {
    let instructions = live_in(lab).await;
    let (service, listed) = (lab.service().await, listed_differences(lab));
    let (mut unlisted, mut seen) = (Vec::new(), BTreeSet::new());
    for posture in POSTURES {
        let alone = run_alone(lab, posture).await;
        let session = service.create(lab.spec().posture(posture)).await.unwrap();
        say(&session, PROMPT).await;
        session.stop().await.unwrap();
        let ours = lab.model().requests().pop().unwrap();
        for text in instructions {
            let has = |request: &ModelRequest| request.body().to_string().contains(text);
            assert_eq!((has(&alone), has(&ours)), (true, true), "{text} under {posture}");
        }
        for key in ["model", "reasoning", "output_config", "generationConfig"] {
            assert_eq!(ours.body()[key], alone.body()[key], "{key} under {posture}");
        }
        for difference in differences(&alone, &ours) {
            let applies =
                |entry: &&Listed| entry.postures.contains(&posture) && difference.is(&entry.sign);
            let signs = Vec::from_iter(listed.iter().filter(applies).map(|entry| &entry.sign));
            if signs.is_empty() {
                unlisted.push(format!("{posture}: {difference}"));
            }
            seen.extend(signs);
        }
    }
    assert!(unlisted.is_empty(), "docs/engines.md does not list:\n{}", unlisted.join("\n"));
    let stale =
        Vec::from_iter(listed.iter().map(|entry| &entry.sign).filter(|sign| !seen.contains(sign)));
    assert!(stale.is_empty(), "these are no differences: {stale:?}");
}

/// Fills the home and the project. Gives the instructions that the model must get.
async fn live_in(lab: &Lab) -> &'static [&'static str] {
    let repository =
        "git init -q -b main && echo target > .gitignore && echo one > tracked && git add . &&
        git -c user.name=a -c user.email=a@example.invalid commit -qm first &&
        echo two > tracked && mkdir target && head -c 20000000 /dev/zero > target/large";
    lab.shell(repository).await.exits(0);
    let skill =
        |name: &str| format!("---\nname: {name}\ndescription: The skill {name}.\n---\nDo it.");
    if lab.family == Family::CODEX {
        lab.configure(&format!(
            "model_reasoning_effort = 'high'\ndeveloper_instructions = 'CONFIGURED'\n{}",
            lab.mcp_toml("kit")
        ))
        .unwrap();
        lab.put("home/.codex/AGENTS.md", "OF_THE_USER");
        lab.put("home/.codex/skills/own/SKILL.md", skill("own"));
        lab.put("workspace/AGENTS.md", "OF_THE_PROJECT");
        lab.put("workspace/.agents/skills/shared/SKILL.md", skill("shared"));
        &["OF_THE_USER", "OF_THE_PROJECT", "CONFIGURED"]
    } else if lab.family == Family::OPENCODE {
        let config =
            json!({"$schema": "https://opencode.ai/config.json", "instructions": ["docs/*.md"]});
        let mcp =
            json!({"kit": {"type": "local", "command": [TESTKIT, "mcp", lab.outside("touched")]}});
        lab.put(
            "home/.config/opencode/opencode.json",
            json!({"$schema": config["$schema"], "mcp": mcp}),
        );
        lab.put("home/.config/opencode/AGENTS.md", "OF_THE_USER");
        lab.put("home/.config/opencode/skills/own/SKILL.md", skill("own"));
        lab.put("workspace/opencode.json", config);
        lab.put("workspace/AGENTS.md", "OF_THE_PROJECT");
        lab.put("workspace/docs/style.md", "LISTED");
        &["OF_THE_USER", "OF_THE_PROJECT", "LISTED"]
    } else if lab.family == Family::GEMINI {
        // It lists the skills of one folder in no fixed order, so only one of its own two stays.
        lab.configure_gemini(json!({"skills": {"disabled": ["antigravity-support"]}})).unwrap();
        lab.put("home/.gemini/GEMINI.md", "OF_THE_USER");
        lab.put("home/.gemini/skills/own/SKILL.md", skill("own"));
        lab.put("workspace/GEMINI.md", "OF_THE_PROJECT");
        &["OF_THE_USER", "OF_THE_PROJECT"]
    } else {
        // Claude Code takes this for a sandbox, in which it lets root skip permissions.
        lab.set("IS_SANDBOX", "1");
        lab.put(
            "home/.claude/settings.json",
            json!({"model": "sonnet", "effortLevel": "high", "language": "Welsh"}),
        );
        lab.put("home/.claude.json", json!({"mcpServers": {"kit": lab.mcp_server()}}));
        lab.put("home/.claude/CLAUDE.md", "OF_THE_USER");
        lab.put("home/.claude/skills/own/SKILL.md", skill("own"));
        lab.put("CLAUDE.md", "OF_THE_PARENT");
        lab.put("workspace/CLAUDE.md", "OF_THE_PROJECT\n@AGENTS.md");
        lab.put("workspace/AGENTS.md", "IMPORTED");
        lab.put("workspace/CLAUDE.local.md", "OF_THE_CHECKOUT");
        lab.put("workspace/.claude/rules/style.md", "OF_A_RULE");
        lab.put("workspace/.claude/skills/shared/SKILL.md", skill("shared"));
        &[
            "OF_THE_USER",
            "OF_THE_PARENT",
            "OF_THE_PROJECT",
            "IMPORTED",
            "OF_THE_CHECKOUT",
            "OF_A_RULE",
            "Welsh",
        ]
    }
}

/// The engine's own command for one prompt, with the flag that is nearest to the posture.
async fn run_alone(lab: &Lab, posture: Posture) -> ModelRequest {
    let arguments = match (lab.family.as_str(), posture) {
        ("codex", Posture::Converse | Posture::ReadLocal) => {
            "exec -c approval_policy=never --sandbox read-only"
        }
        ("codex", Posture::WorkspaceWrite) => {
            "exec -c approval_policy=never --sandbox workspace-write"
        }
        ("codex", Posture::Ask) => "exec -c approval_policy=on-request --sandbox workspace-write",
        ("codex", _) => "exec -c approval_policy=never --sandbox danger-full-access",
        ("opencode", _) => "run --title parity",
        ("gemini", _) => "--skip-trust --approval-mode yolo --prompt",
        ("claude", Posture::Unrestricted) => "--print --permission-mode bypassPermissions",
        _ => "--print --permission-mode manual",
    };
    let mut command = lab.command(&lab.binary);
    finish(command.args(arguments.split(' ')).arg(PROMPT).spawn().unwrap()).await.exits(0);
    lab.model().requests().pop().unwrap()
}

enum Difference {
    Tool(String),
    /// A run of changed lines.
    Text(String),
}

impl Difference {
    fn is(&self, sign: &str) -> bool {
        match self {
            Self::Tool(name) => glob::Pattern::new(sign).is_ok_and(|pattern| pattern.matches(name)),
            // A single word, such as a tool's name, counts only as a whole line.
            Self::Text(lines) if sign.contains([' ', '<']) => lines.contains(sign),
            Self::Text(lines) => lines.lines().any(|line| line.get(1..) == Some(sign)),
        }
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tool(name) => write!(f, "the tool {name}"),
            Self::Text(lines) => {
                lines.lines().take(5).try_for_each(|line| write!(f, "\n  {line:.200}"))
            }
        }
    }
}

fn differences(alone: &ModelRequest, ours: &ModelRequest) -> Vec<Difference> {
    let (theirs, own) = (BTreeSet::from_iter(alone.tools()), BTreeSet::from_iter(ours.tools()));
    let one_sided = Vec::from_iter(theirs.symmetric_difference(&own).cloned());
    let (before, after) =
        (instructions(alone.body(), &one_sided), instructions(ours.body(), &one_sided));
    let diff = TextDiff::from_lines(&before, &after);
    let runs = diff.grouped_ops(0).into_iter().map(|run| {
        let changes = run
            .iter()
            .flat_map(|op| diff.iter_changes(op))
            .filter(|change| change.tag() != ChangeTag::Equal);
        Difference::Text(changes.map(|change| format!("{}{change}", change.tag())).collect())
    });
    runs.chain(one_sided.iter().cloned().map(Difference::Tool)).collect()
}

/// All the prose of a request, but for the descriptions of the tools that only one side has.
fn instructions(part: &Value, one_sided: &[String]) -> String {
    let is_one_sided =
        |name: &str| one_sided.iter().any(|tool| tool.rsplit('.').next() == Some(name));
    let is_prose = |key: &str| ["text", "content", "instructions", "description"].contains(&key);
    match part {
        Value::Array(items) => {
            // The order of tools means nothing, and other items have no name.
            let mut items = Vec::from_iter(items);
            items.sort_by_key(|item| item["name"].as_str());
            items.into_iter().map(|item| instructions(item, one_sided)).collect()
        }
        Value::Object(_) if part["name"].as_str().is_some_and(is_one_sided) => String::new(),
        Value::Object(table) => String::from_iter(table.iter().map(|(key, value)| {
            match value.as_str() {
                Some(text) if is_prose(key) => text
                    .lines()
                    .filter(|line| !line.trim().is_empty())
                    .map(|line| format!("{line}\n"))
                    .collect(),
                _ => instructions(value, one_sided),
            }
        })),
        _ => String::new(),
    }
}

struct Listed {
    postures: Vec<Posture>,
    /// A tool's name, or words from the changed lines.
    sign: String,
}

/// Reads the rows `| POSTURES | DIFFERENCE | WHY |` under the engine's heading.
fn listed_differences(lab: &Lab) -> Vec<Listed> {
    let page = include_str!("../../docs/engines.md");
    let heading = format!("### Differences on `{}`\n", lab.family);
    let section = page.split(&heading).nth(1).unwrap_or_default().split("\n#").next().unwrap();
    let quoted = |cell: &str| Vec::from_iter(cell.split('`').skip(1).step_by(2).map(String::from));
    let mut listed = Vec::new();
    for row in section.lines().filter(|line| line.starts_with('|')).skip(2) {
        let [_, postures, difference, why, _] = Vec::from_iter(row.split('|').map(str::trim))[..]
        else {
            panic!("{row}")
        };
        assert!(!why.is_empty(), "{row}");
        let named =
            Vec::from_iter(quoted(postures).iter().map(|name| name.parse::<Posture>().unwrap()));
        let postures = match postures.split(' ').next() {
            Some("All") => POSTURES.into(),
            Some("Below") => {
                POSTURES.into_iter().take_while(|posture| *posture != named[0]).collect()
            }
            _ => named,
        };
        listed.extend(
            quoted(difference)
                .into_iter()
                .map(|sign| Listed { postures: Vec::clone(&postures), sign }),
        );
    }
    listed
}
