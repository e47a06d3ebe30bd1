//! The policy files that hold Gemini CLI to a posture.
//!
//! The rule with the highest priority wins, and among equals the first. A rule of ours that asked
//! above all others would lift the user's deny rules. So only our denials come on top, and each rule
//! of the user's is restated at its own priority, no wider than the posture.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::settings::Settings;
use crate::{
    Posture, SessionSpec,
    wire::{list, text},
};

const SHELL: &str = "run_shell_command";
const EDITS: [&str; 2] = ["write_file", "replace"];
const WEB: [&str; 2] = ["web_fetch", "google_web_search"];
const READING: [&str; 4] = ["read_file", "list_directory", "glob", "grep_search"];
/// Leaving plan mode changes the approval mode.
const PLANNING: [&str; 2] = ["enter_plan_mode", "exit_plan_mode"];
const RUNNING: [&str; 7] = [
    SHELL,
    "list_background_processes",
    "read_background_output",
    "mcp_*",
    "read_mcp_resource",
    "list_mcp_resources",
    "discovered_tool_*",
];
/// In a trusted folder it takes on the variables in `.env`, and some of those start programs.
const PROTECTED: &str = r#""file_path":"([^"]*[/\\])?\.env""#;

const TOP: u32 = 999;
/// The priorities that Gemini CLI gives to the lists in `settings.json`.
const ALLOWED_LISTS: [(&str, u32); 2] = [("/tools/allowed", 300), ("/tools/core", 250)];

pub struct Policies {
    /// The texts of the files, in the order in which they must be loaded.
    pub files: Vec<String>,
    /// Whether the user or the project has a rule that a request may come from, or get around.
    pub has_ask_rules: bool,
    pub commands: CommandRules,
}

/// The user's rules that name the start of a command: each a prefix, a priority, and whether it denies.
///
/// Over ACP, Gemini CLI 0.72 asks about some commands, such as a build after a build file was edited,
/// without looking at its policies.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CommandRules(Vec<(String, u64, bool)>);

impl CommandRules {
    fn add(&mut self, rule: &Value) {
        let prefixes =
            list(&rule["commandPrefix"]).chain([&rule["commandPrefix"]]).filter_map(Value::as_str);
        let (priority, denies) =
            (rule["priority"].as_u64().unwrap_or(0), rule["decision"] == "deny");
        if rule["modes"].is_null() && rule["subagent"].is_null() && rule["interactive"] != false {
            self.0.extend(prefixes.map(|prefix| (prefix.into(), priority, denies)));
        }
    }

    pub fn forbid(&self, script: &str) -> bool {
        script.split([';', '&', '|', '\n', '(', ')', '`']).any(|command| {
            let fits = |rule: &&(String, u64, bool)| {
                let rest = command.trim().strip_prefix(&rule.0);
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace))
            };
            self.0
                .iter()
                .filter(fits)
                .max_by_key(|rule| (rule.1, rule.2))
                .is_some_and(|rule| rule.2)
        })
    }
}

/// `files` are the texts of the user's own policies, which these replace. `user` is each of the user's
/// and the administrator's settings.
pub fn policies(
    spec: &SessionSpec,
    files: &[String],
    user: &[Settings],
    project: &Settings,
) -> Policies {
    let (mut has_ask_rules, mut commands) = (false, CommandRules::default());
    let (mut top, mut listed, mut bottom) = (denials(spec), Vec::new(), Vec::new());
    for settings in user.iter().chain([project]) {
        top.extend(
            settings.texts("/tools/exclude").into_iter().map(|tool| rule(tool, "deny", TOP)),
        );
        for tool in settings.texts("/tools/confirmationRequired") {
            has_ask_rules = true;
            if spec.posture.can_ask() {
                bottom.push(rule(tool, "ask_user", 0))
            } else {
                top.push(rule(tool, "deny", TOP))
            }
        }
    }
    let core = project.texts("/tools/core");
    let is_left_out =
        |tool: &&str| !core.is_empty() && !core.iter().any(|entry| entry.starts_with(tool));
    let known = READING.into_iter().chain(EDITS).chain(WEB).chain([SHELL]);
    top.extend(known.filter(is_left_out).map(|tool| rule(tool, "deny", TOP)));

    for (pointer, priority) in ALLOWED_LISTS {
        for entry in user.iter().flat_map(|settings| settings.texts(pointer)) {
            listed.extend(asking_first(spec.posture, &allowance(entry, priority)));
        }
    }
    bottom.extend(defaults(spec));

    let mut restated = Vec::new();
    for file in files {
        let Ok(mut policy) = toml::from_str::<Value>(file) else {
            restated.push(file.clone());
            continue;
        };
        let mut rules = Vec::new();
        for mut rule in list(&policy["rule"]).cloned() {
            let is_of_shell =
                rule["toolName"].to_string().contains(SHELL) || rule["toolName"] == "*";
            has_ask_rules |=
                rule["decision"] == "ask_user" || rule["decision"] == "deny" && is_of_shell;
            commands.add(&rule);
            if rule["decision"] == "ask_user" && !spec.posture.can_ask() {
                rule["decision"] = "deny".into();
            }
            rules.extend(asking_first(spec.posture, &rule).into_iter().chain([rule]));
        }
        policy["rule"] = rules.into();
        restated.push(document(&policy));
    }
    let file = |rules: Vec<Value>| document(&json!({"rule": rules}));
    let files = [vec![file(top)], restated, vec![file([listed, bottom].concat())]].concat();
    Policies { files, has_ask_rules, commands }
}

fn rule(tool: &str, decision: &str, priority: u32) -> Value {
    let tool = if tool == "ShellTool" { SHELL } else { tool };
    json!({"toolName": tool, "decision": decision, "priority": priority})
}

/// The tools that a posture lacks. The model is not offered them.
fn denials(spec: &SessionSpec) -> Vec<Value> {
    let posture = spec.posture;
    let lacks: [(bool, &[&str]); 6] = [
        (true, &PLANNING),
        (posture == Posture::Converse, &["*"]),
        (!posture.can_write(), &EDITS),
        (!posture.can_ask(), &RUNNING),
        (!posture.can_ask() && !spec.network, &WEB),
        // ACP carries neither a sub-agent's calls nor its requests.
        (posture != Posture::Unrestricted, &["invoke_agent"]),
    ];
    let tools =
        lacks.into_iter().filter(|(is_lacking, _)| *is_lacking).flat_map(|(_, tools)| tools);
    let mut rules = Vec::from_iter(tools.map(|tool| rule(tool, "deny", TOP)));
    if posture == Posture::WorkspaceWrite {
        rules.push(json!({"toolName": EDITS, "argsPattern": PROTECTED, "decision": "deny", "priority": TOP}));
    }
    rules
}

/// What the posture changes in Gemini CLI's defaults. Any rule of the user's beats these.
fn defaults(spec: &SessionSpec) -> Vec<Value> {
    let mut rules = vec![rule("activate_skill", "allow", 0)];
    if spec.network {
        rules.extend(WEB.map(|tool| rule(tool, "allow", 0)));
    } else if spec.posture == Posture::Ask {
        rules.extend(WEB.map(|tool| rule(tool, "ask_user", 0)));
    }
    rules
}

/// The rule for an entry such as `write_file` or `run_shell_command(git)`.
fn allowance(entry: &str, priority: u32) -> Value {
    let (tool, prefix) =
        entry.strip_suffix(')').and_then(|entry| entry.split_once('(')).unwrap_or((entry, ""));
    let mut rule = rule(tool, "allow", priority);
    if rule["toolName"] == SHELL && !prefix.is_empty() {
        rule["commandPrefix"] = prefix.into();
    }
    rule
}

/// For a rule that allows an edit or a command, the rule that asks about it all the same.
fn asking_first(posture: Posture, rule: &Value) -> Option<Value> {
    let named = Vec::from_iter(list(&rule["toolName"]).chain([&rule["toolName"]]).map(text));
    let is_named = |tool: &&str| named.iter().any(|name| name == tool || name == "*");
    let risky = Vec::from_iter(EDITS.into_iter().chain([SHELL]).filter(is_named));
    if rule["decision"] != "allow" || posture == Posture::Unrestricted || risky.is_empty() {
        return None;
    }
    let mut asking = rule.clone();
    asking["decision"] = "ask_user".into();
    // It takes a command's prefix only with the shell's name alone.
    asking["toolName"] = if let [tool] = risky[..] { tool.into() } else { risky.into() };
    Some(asking)
}

fn document(policy: &Value) -> String {
    policy.as_object().into_iter().flatten().map(|field| assignment(field) + "\n").collect()
}

fn assignment((key, value): (&String, &Value)) -> String {
    format!("{} = {}", Value::from(key.as_str()), inline(value))
}

/// TOML spells a text, a number and a truth as JSON does.
fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(fields) => {
            format!("{{{}}}", Vec::from_iter(fields.iter().map(assignment)).join(", "))
        }
        other => other.to_string().replace('\u{7f}', "\\u007f"),
    }
}
