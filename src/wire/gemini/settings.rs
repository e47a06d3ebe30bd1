//! Gemini CLI's `settings.json`, and its list of trusted folders.

use std::path::Path;

use serde_json::Value;

use crate::wire::{jsonc, list};

/// The keys of a project's settings that neither widen anything nor start a program.
const HARMLESS: [&str; 7] = [
    "/$schema",
    "/ui",
    "/general/vimMode",
    "/model",
    "/context/fileName",
    "/tools/exclude",
    "/tools/confirmationRequired",
];

#[derive(Default)]
pub struct Settings(Value);

impl Settings {
    pub fn parse(text: &str) -> Result<Self, String> {
        jsonc(text).map(Self)
    }

    /// A setting that is a list of texts, or one text.
    pub(super) fn texts(&self, pointer: &str) -> Vec<&str> {
        let Some(value) = self.0.pointer(pointer) else { return Vec::new() };
        list(value).chain([value]).filter_map(Value::as_str).collect()
    }

    pub fn login_kind(&self) -> Option<&str> {
        self.texts("/security/auth/selectedType").pop()
    }

    pub fn policy_paths(&self) -> Vec<&str> {
        self.texts("/policyPaths")
    }

    pub fn instruction_names(&self) -> Vec<&str> {
        self.texts("/context/fileName")
    }

    pub fn trusts_every_folder(&self) -> bool {
        self.0["security"]["folderTrust"]["enabled"] == false
    }

    /// Such a hook can forbid a call, as a rule does.
    pub fn has_tool_hooks(&self) -> bool {
        list(&self.0["hooks"]["BeforeTool"]).next().is_some()
    }

    pub fn is_harmless(&self) -> bool {
        fn check(value: &Value, pointer: &str) -> bool {
            let all_inside = |fields: &serde_json::Map<_, _>| {
                fields.iter().all(|(key, value)| check(value, &format!("{pointer}/{key}")))
            };
            value.is_null()
                || HARMLESS.contains(&pointer)
                || value.as_object().is_some_and(all_inside)
        }
        check(&self.0, "")
    }
}

/// What the user has said of `folder`, in the text of `trustedFolders.json`. The longest path decides.
pub fn trust(listed: &str, folder: &Path) -> Option<bool> {
    let listed: Value = jsonc(listed).ok()?;
    let applies = |(path, level): &(&String, &Value)| {
        let path = Path::new(path);
        folder.starts_with(path.parent().filter(|_| *level == "TRUST_PARENT").unwrap_or(path))
    };
    let (_, level) =
        listed.as_object()?.iter().filter(applies).max_by_key(|(path, _)| path.len())?;
    Some(level != "DO_NOT_TRUST")
}
