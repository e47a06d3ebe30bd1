//! Takes secrets out of text, before it reaches a prompt or the store.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use crate::{repair::pattern, vocabulary::Environment};

pub const MARK: &str = "[redacted]";
/// A shorter value of a variable would be found in too many innocent places.
const SHORTEST_SECRET: usize = 8;
const NAMES: &str =
    "token|secret|passw(?:or)?d|passphrase|api[_-]?key|access[_-]?key|private[_-]?key|credentials?";

static SECRET_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!("(?i){NAMES}|_key$|_pat$|_auth$|_pass$|_pwd$")));

/// Each pattern's first group is kept, and the rest of its match is the secret.
static SHAPES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let capitals = NAMES.to_uppercase();
    [
        r"((?-u:\b))(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k_(?:live|test)_|sk-|pypi-AgE|AIza|ya29\.)[\w-]{16,}",
        r"((?-u:\b))(?:(?:npm|hf)_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----).+?-----END [A-Z ]+-----",
        // After a port, a slash begins the path.
        r"(://[^/\s:@]*:)(?:[^/\s]+|[0-9]*[^0-9/\s][^\s@]*)@",
        r"(://)[\w-]{20,}@",
        r"((?:curl .*-u|--user)[ =]?[^\s:]+:|mysql\w* .*-p|AccountKey=|hooks\.slack\.com/services/)[^\s;]{6,}",
        r#"(?i)((?:authorization|cookie)["']?\s*[:=]\s*["']?(?:bearer |basic |token )?)[^\s"':]{8,}"#,
        r"(?im)(^[<>\s]*(?:set-)?cookie: |^\s*passw(?:or)?d: )(?:\S+=.+|\w{12,}$)",
        r"((?:Bearer|--password|--token|--api-key) +)[\w.~+/=-]{12,}",
        &format!(r#"((?:(?:{capitals})[A-Z0-9_]*["']?(?:=| ?: | = )|_(?:KEY[A-Z0-9_]*|PASS|PWD)(?:["']?=| = |["']: )))(?:"[^"\n]{{6,}}"|'[^'\n]{{6,}}'|[^\s"'&(<\[]{{6,}})"#),
        &format!(r#"(?i)((?:{NAMES}|_KEY)["']? ?[=:] ?["'])[^\s"']{{12,}}"#),
        // In lower case these are everyday words of compilers and code, so the value needs a digit.
        &format!(r#"((?:(?i:{NAMES})|_KEY)["']? ?[=:] ?["']?)(?:[\w.~+/=!@#$%-]{{6,}}[0-9]|[\w.~+/=-]*[0-9][\w.~+/=!@#$%-]{{6}})[\w.~+/=!@#$%^*-]*"#),
    ]
    .map(pattern)
    .into()
});

#[derive(Clone, Default)]
pub struct Redactor {
    /// The values of the variables whose names say that they are secret.
    known: Vec<String>,
}

impl Redactor {
    pub fn new(environment: &Environment) -> Self {
        let secrets =
            environment.iter().filter(|(name, _)| is_secret_name(&name.to_string_lossy()));
        let lines = secrets.filter_map(|(_, value)| value.to_str()).flat_map(str::lines);
        let is_telling = |line: &&str| line.len() >= SHORTEST_SECRET && !line.starts_with("-----");
        let mut known: Vec<_> = lines.filter(is_telling).map(String::from).collect();
        known.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { known }
    }

    pub fn known_values<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for secret in &self.known {
            if text.contains(secret) {
                text = text.replace(secret, MARK).into();
            }
        }
        text
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = self.known_values(text);
        for shape in SHAPES.iter() {
            let hide = |found: &regex::Captures| {
                format!("{}{MARK}{}", &found[1], if found[1].starts_with("://") { "@" } else { "" })
            };
            if shape.is_match(&text) {
                text = shape.replace_all(&text, hide).into_owned().into();
            }
        }
        text
    }

    pub fn in_place(&self, text: &mut String) {
        if let Cow::Owned(redacted) = self.text(text) {
            *text = redacted;
        }
    }

    /// Whether a setting holds a secret, and not merely the name of a variable that does.
    pub fn is_in_setting(&self, key: &str, value: &Value) -> bool {
        let name = key.rsplit('.').next().unwrap_or(key).to_lowercase();
        match value {
            Value::Object(table) => table
                .iter()
                .any(|(inner, value)| self.is_in_setting(&format!("{key}.{inner}"), value)),
            Value::Array(items) => items.iter().any(|item| self.is_in_setting(key, item)),
            Value::String(text) => {
                let names_a_variable = name == "env_key"
                    || name.ends_with("_env_var")
                    || key.contains("env_http_headers")
                    || text.starts_with("{env:");
                let is_named = is_secret_name(&name) && !name.ends_with("_store")
                    || name.contains("auth") && key.contains("headers")
                    || name == "cookie"
                    || name == "key";
                is_named && !names_a_variable || self.text(text) != *text
            }
            _ => false,
        }
    }
}

fn is_secret_name(name: &str) -> bool {
    SECRET_NAME.is_match(name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redactor() -> Redactor {
        Redactor::new(
            &[
                ("DEPLOY_KEY".into(), "plain words only".into()),
                ("HOME".into(), "/home/someone".into()),
            ]
            .into(),
        )
    }

    #[test]
    fn secrets_go_by_their_shape_their_name_or_their_variable() {
        let long = "a1B2".repeat(9);
        for (before, secret, after) in [
            ("using ", format!("ghp_{long}"), " now"),
            ("key=", format!("sk-proj-{long}"), ""),
            ("", format!("AKIA{}", "A7".repeat(8)), ""),
            ("https://ci:", "hunter".into(), "@example.test/a"),
            ("Authorization: Bearer ", "abcdefghijk".into(), ""),
            ("export NPM_TOKEN=", "lettersonly".into(), " && go"),
            ("{\"password\": \"", "hunter2hunter".into(), "\"}"),
            ("//registry/:_authToken=", long.clone(), ""),
            ("https://", long.clone(), "@example.test/a"),
            ("postgres://u:", "ab/cd12345".into(), "@db/x"),
            ("postgres://u:", "p@ssW0rd".into(), "@db/x"),
            ("curl -u admin:", "S3cretPass".into(), " x"),
            ("+ mysql -uroot -p", "S3cretPass".into(), " db"),
            ("Cookie: ", "a=b; id=9f8e".into(), ""),
            ("  password: ", "correcthorsebattery".into(), ""),
            ("DB_PASS=", "HunterHunter".into(), ""),
            ("  SIGNING_KEY: ", long.clone(), ""),
            ("password = \"", "Tr0ub4dor&3horse".into(), "\""),
            ("echo ", "plain words only".into(), ""),
        ] {
            assert_eq!(
                redactor().text(&format!("{before}{secret}{after}")),
                format!("{before}{MARK}{after}")
            );
        }
    }

    #[test]
    fn diagnostics_and_code_are_left_alone() {
        for line in [
            "SyntaxError: Unexpected token: identifier",
            "error: PRIMARY_KEY: column missing",
            "let token = next_token(input);",
            "error: task-runner-for-the-whole-workspace failed in /home/someone",
            "src/token.rs:12:5 at https://example.test:8080/a@b",
            "test parser::token::splits_on_utf8 ... FAILED",
            "commit 3a742213db6b86cded311523818d3f1db6643c40",
        ] {
            assert_eq!(redactor().text(line), line);
        }
    }

    #[test]
    fn a_setting_may_name_a_variable_but_not_hold_its_value() {
        let holds = |key, value| redactor().is_in_setting(key, &value);
        assert!(holds("model_providers.a.experimental_bearer_token", json!("x")));
        assert!(holds("model_providers.a", json!({"http_headers": {"Authorization": "x"}})));
        assert!(holds("provider.a.options.apiKey", json!("x")));
        assert!(holds("model_providers.a.http_headers", json!({"X-Auth": "x"})));
        assert!(holds("note", json!("plain words only")));
        assert!(!holds(
            "model_providers.a",
            json!({"env_key": "MY_KEY", "env_http_headers": {"X-Api-Key": "MY_KEY"}})
        ));
        assert!(!holds("model_auto_compact_token_limit", json!(9000)));
    }
}
