//! OpenCode's permission rules. The last that matches wins, so a list cannot be narrowed by adding
//! another to its end: the two are combined into one that gives the stricter verdict everywhere.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Setting, pattern};
use crate::{Error, Result, wire::without_dots};

/// Past this, the rules for one permission would not fit in a variable.
const MOST_PATTERNS: usize = 2000;

/// The strictest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    Deny,
    Ask,
    Allow,
}

impl Action {
    const ALL: [Self; 3] = [Self::Deny, Self::Ask, Self::Allow];

    fn word(self) -> &'static str {
        match self {
            Self::Deny => "deny",
            Self::Ask => "ask",
            Self::Allow => "allow",
        }
    }
}

/// Each rule is a permission, a pattern for what it is used on, and an action.
#[derive(Clone, Default)]
pub struct Rules(Vec<(String, String, Action)>);

/// The rules for one permission. The first pattern is `*`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Patterns(Vec<(String, Action)>);

/// The rules for a permission that is used on files.
#[derive(Clone, Serialize, Deserialize)]
pub struct AllowedPaths {
    pub patterns: Patterns,
    pub root: PathBuf,
}

impl AllowedPaths {
    pub fn allows(&self, path: &Path) -> bool {
        self.patterns.allows(&relative(&self.root, path))
    }
}

/// The path that OpenCode matches its rules against.
fn relative(root: &Path, path: &Path) -> String {
    let plain = without_dots(path);
    let from = |(climbed, base): (usize, &Path)| {
        Some("../".repeat(climbed) + &plain.strip_prefix(base).ok()?.to_string_lossy())
    };
    root.ancestors().enumerate().find_map(from).unwrap_or_else(|| plain.to_string_lossy().into())
}

impl Rules {
    pub fn add(&mut self, permissions: &str, pattern: &str, action: Action) -> &mut Self {
        let rule = |permission: &str| (permission.into(), pattern.replace('\\', "/"), action);
        self.0.extend(permissions.split(',').map(rule));
        self
    }

    pub fn append(&mut self, later: &Self) {
        self.0.extend_from_slice(&later.0);
    }

    /// Adds the `permission` table of a configuration.
    pub fn add_table(&mut self, table: &Setting, home: &str) -> Result<()> {
        for (permission, rule) in table.entries() {
            let whole = rule.as_str().map(|_| ("*", rule));
            for (pattern, action) in rule.entries().chain(whole) {
                let action =
                    Action::ALL.into_iter().find(|known| action.as_str() == Some(known.word()));
                let action = action.ok_or_else(|| {
                    Error::invalid(format!(
                        "OpenCode's permission {permission:?} must be \"allow\", \"ask\" or \"deny\"; mend it in opencode.json"
                    ))
                })?;
                let pattern = &pattern.replace('\\', "/");
                let in_home = pattern
                    .strip_prefix('~')
                    .filter(|rest| rest.is_empty() || rest.starts_with('/'));
                match in_home.or(pattern.strip_prefix("$HOME")) {
                    Some(rest) => self.add(permission, &format!("{home}{rest}"), action),
                    None => self.add(permission, pattern, action),
                };
            }
        }
        Ok(())
    }

    pub fn permissions(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(permission, ..)| permission.as_str())
    }

    pub fn of(&self, permission: &str) -> Patterns {
        let mut patterns = Patterns(vec![("*".into(), Action::Ask)]);
        for (_, pattern, action) in
            self.0.iter().filter(|rule| pattern::covers(&rule.0, permission))
        {
            patterns.push(pattern.clone(), *action);
        }
        patterns
    }
}

impl Patterns {
    fn push(&mut self, pattern: String, action: Action) {
        self.0.retain(|(earlier, _)| pattern != "*" && *earlier != pattern);
        self.0.push((pattern, action));
    }

    pub fn allows(&self, text: &str) -> bool {
        let text = text.replace('\\', "/");
        let rule = self.0.iter().rfind(|(pattern, _)| pattern::covers(pattern, &text));
        rule.is_some_and(|(_, action)| *action == Action::Allow)
    }

    /// For where nobody can be asked.
    pub fn refusing_asks(mut self) -> Self {
        self.0
            .iter_mut()
            .filter(|rule| rule.1 == Action::Ask)
            .for_each(|rule| rule.1 = Action::Deny);
        self
    }

    /// Under each of our patterns, `other` is restated as far as it is stricter.
    pub fn narrowed_by(self, other: &Self) -> Result<Self> {
        if self == *other {
            return Ok(self);
        }
        let too_intricate = |pattern: &str| {
            Error::invalid(format!(
                "OpenCode's permission rules are too intricate to combine, at the pattern {pattern:.200}; use fewer or simpler ones"
            ))
        };
        let mut narrowed = Self(Vec::new());
        for (pattern, action) in self.0 {
            narrowed.push(pattern.clone(), action);
            let first = other.0.iter().rposition(|(theirs, _)| pattern::covers(theirs, &pattern));
            for (theirs, limit) in
                other.0[first.unwrap_or(0)..].iter().skip_while(|rule| rule.1 >= action)
            {
                for both in
                    pattern::common(&pattern, theirs).ok_or_else(|| too_intricate(&pattern))?
                {
                    narrowed.push(both, action.min(*limit));
                }
            }
            if narrowed.0.len() > MOST_PATTERNS {
                return Err(too_intricate(&pattern));
            }
        }
        Ok(narrowed)
    }

    /// OpenCode leaves a tool out of the model's list only if its last rule denies everything.
    pub fn setting(&self) -> Setting {
        if self.0.iter().all(|(_, action)| *action == Action::Deny) {
            return Setting::of(Action::Deny.word());
        }
        Setting::table(
            self.0.iter().map(|(pattern, action)| (pattern.clone(), Setting::of(action.word()))),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::{Action::*, *};

    #[test]
    fn an_exception_in_one_list_does_not_lift_a_rule_of_the_other() {
        let (mut user, mut project) = (Rules::default(), Rules::default());
        user.add("*", "*", Allow).add("read", "*.env", Deny).add("read", "*test.env", Allow);
        project.add("read", "*", Deny).add("read", "src/*", Allow);
        let both = project.of("read").narrowed_by(&user.of("read")).unwrap();
        let paths = ["src/a.rs", "src/.env", "src/test.env", "test.env", "a.rs"];
        assert_eq!(paths.map(|path| both.allows(path)), [true, false, true, false, false]);
    }
}
