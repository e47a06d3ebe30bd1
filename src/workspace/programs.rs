//! Keeps git from starting the programs that a repository's settings name. They are often scripts in the
//! checkout, where an agent can rewrite them.

use std::ffi::OsString;

use super::git::{Repository, fields, read_all};
use crate::{Result, vocabulary::Environment};

/// How git passes `-c` on to its children. It beats every file.
pub const SETTINGS_VARIABLE: &str = "GIT_CONFIG_PARAMETERS";
pub const NO_HOOKS: (&str, &str) = ("core.hookspath", "/dev/null");
/// How each such setting's name ends, and a value with which it does nothing.
const HARMLESS: [(&str, &str); 8] = [
    NO_HOOKS,
    ("core.fsmonitor", "false"),
    (".clean", ""),
    (".smudge", ""),
    (".process", ""),
    (".required", "false"),
    (".driver", "false"),
    (".command", "true"),
];

pub type Settings = Vec<(String, &'static str)>;

impl Repository {
    /// One for each hook folder, monitor, filter and merge driver that is configured.
    pub fn settings_against_programs(&self) -> Result<Settings> {
        let arguments = [
            "config",
            "-z",
            "--show-scope",
            "--name-only",
            "--get-regexp",
            r"^(core|filter|merge|hook)\.",
        ];
        let listed = self.exchange(&arguments, &[], &[0, 1], read_all)?;
        let harmless = |[scope, key]: &[&[u8]; 2]| {
            let (_, value) = HARMLESS.iter().find(|(end, _)| key.ends_with(end.as_bytes()))?;
            // Every command of ours has this one.
            let is_ours = *scope == b"command" && *key == b"core.fsmonitor";
            (!is_ours).then(|| (String::from_utf8_lossy(key).into(), *value))
        };
        Ok(Vec::from_iter(fields(&listed)).as_chunks().0.iter().filter_map(harmless).collect())
    }
}

/// Gives every git that runs in `environment` these settings. Returns what the variable held before.
pub fn impose(settings: &Settings, environment: &mut Environment) -> Option<OsString> {
    let mut all =
        environment.get(std::ffi::OsStr::new(SETTINGS_VARIABLE)).cloned().unwrap_or_default();
    for (key, value) in settings {
        let gap = if all.is_empty() { "" } else { " " };
        all.push(format!("{gap}'{}'='{value}'", key.replace('\'', r"'\''")));
    }
    environment.insert(SETTINGS_VARIABLE.into(), all)
}
