//! Works out an agent's rules: what the user and the project allow, as far as the posture does.

use std::collections::BTreeSet;

use super::{
    Setting, pattern,
    rules::{
        Action::{Allow, Ask, Deny},
        Patterns, Rules,
    },
};
use crate::{Error, Posture, Result, SessionSpec};

/// These only read, or tell the model something.
const READING: &str = "read,glob,grep,skill,todowrite";
const WEB: &str = "webfetch,websearch";
const OUTSIDE: &str = "external_directory";
const MOST_PERMISSIONS: usize = 500;

/// What OpenCode would be configured with.
pub struct Layers {
    /// Without the project's files. They may narrow this, and never widen it.
    pub user: Setting,
    pub native: Setting,
    pub home: String,
    /// Folders outside the project that OpenCode reads unasked.
    pub skill_folders: Vec<String>,
}

/// The most that an agent may do.
pub struct Ceiling {
    pub rules: Rules,
    /// Whether a rule that asks can be put to somebody.
    pub can_ask: bool,
    /// What it may do unasked that OpenCode's defaults would ask about.
    lifted: Rules,
}

impl Ceiling {
    /// Every edit is asked about. That is the one moment at which the file still has its old text,
    /// and at which its path can be judged: OpenCode's own boundary is the whole repository, and it
    /// follows links.
    pub fn of(spec: &SessionSpec) -> Self {
        let (mut rules, mut lifted) = (Rules::default(), Rules::default());
        match spec.posture {
            Posture::Converse => rules.add("*", "*", Deny),
            Posture::ReadLocal | Posture::WorkspaceWrite => {
                rules.add("*", "*", Deny).add(READING, "*", Allow)
            }
            // ACP does not carry a sub-agent's requests, so those would wait for ever.
            Posture::Ask => {
                rules.add("*", "*", Ask).add(READING, "*", Allow).add("task", "*", Deny)
            }
            Posture::Unrestricted => {
                lifted.add(OUTSIDE, "*", Allow).add("doom_loop", "*", Allow);
                rules.add("*", "*", Allow)
            }
        };
        // Nor does it carry a question.
        rules.add("question", "*", Deny);
        if spec.posture.can_write() {
            rules.add("edit", "*", Ask);
            if spec.network {
                rules.add(WEB, "*", Allow);
            }
            for folder in &spec.add_dirs {
                let inside = folder.join("*");
                rules.add(OUTSIDE, &inside.to_string_lossy(), Allow);
                lifted.add(OUTSIDE, &inside.to_string_lossy(), Allow);
            }
        }
        Self { rules, can_ask: spec.posture.can_ask(), lifted }
    }

    /// Lets it read the files that come with a skill.
    pub fn with_skills(mut self, layers: &Layers) -> Self {
        for folder in &layers.skill_folders {
            self.rules.add(OUTSIDE, &format!("{folder}/*"), Allow);
            self.lifted.add(OUTSIDE, &format!("{folder}/*"), Allow);
        }
        self
    }

    /// The same for a sub-agent, which can ask nobody.
    pub fn unattended(&self) -> Self {
        let mut rules = self.rules.clone();
        rules.add("edit", "*", Allow);
        Self { rules, can_ask: false, lifted: self.lifted.clone() }
    }
}

/// The rules that OpenCode alone would give one agent.
pub struct AgentRules {
    user: Rules,
    native: Rules,
}

impl AgentRules {
    /// `None` is the agent that each configuration has as its default.
    pub fn of(layers: &Layers, agent: Option<&str>, ceiling: &Ceiling) -> Result<Self> {
        let rules = |config: &Setting| -> Result<Rules> {
            let agent = agent.unwrap_or(default_agent(config));
            let mut rules = built_in(agent, &ceiling.lifted);
            rules.add_table(&config.permission_with_tools(), &layers.home)?;
            rules.add_table(config.get("agent").get(agent).get("permission"), &layers.home)?;
            Ok(rules)
        };
        Ok(Self { user: rules(&layers.user)?, native: rules(&layers.native)? })
    }

    pub fn patterns(&self, permission: &str) -> Result<Patterns> {
        self.native.of(permission).narrowed_by(&self.user.of(permission))
    }

    /// A `permission` table that has the last word on everything.
    pub fn table(&self, ceiling: &Ceiling) -> Result<Setting> {
        let lists = [&self.user, &self.native, &ceiling.rules];
        let names = widest_first(lists.into_iter().flat_map(Rules::permissions))?;
        let entry = |name: String| {
            let own = self.patterns(&name)?;
            let own = if ceiling.can_ask { own } else { own.refusing_asks() };
            // With this ending it still matches the bare name, and as a new key it comes after the user's.
            Ok((format!("{name} *"), own.narrowed_by(&ceiling.rules.of(&name))?.setting()))
        };
        names.into_iter().map(entry).collect::<Result<Vec<_>>>().map(Setting::table)
    }
}

/// The names of permissions and of their overlaps, such that the last to match a tool is the most exact.
fn widest_first<'a>(given: impl Iterator<Item = &'a str>) -> Result<Vec<String>> {
    let too_many =
        || Error::invalid("OpenCode's rules name too many permissions to combine; use fewer");
    let mut names = BTreeSet::<String>::new();
    for name in BTreeSet::from_iter(given) {
        let overlaps: Option<Vec<_>> =
            names.iter().map(|other| pattern::common(name, other)).collect();
        names.extend(overlaps.ok_or_else(too_many)?.concat());
        names.insert(name.into());
        if names.len() > MOST_PERMISSIONS {
            return Err(too_many());
        }
    }
    let mut ordered = Vec::from_iter(names.iter().cloned());
    ordered.sort_by_cached_key(|name| {
        names.iter().filter(|other| pattern::covers(other, name)).count()
    });
    Ok(ordered)
}

pub fn default_agent(config: &Setting) -> &str {
    config.get("default_agent").as_str().unwrap_or("build")
}

/// The rules that OpenCode 1.19 starts an agent with.
fn built_in(agent: &str, lifted: &Rules) -> Rules {
    let mut rules = Rules::default();
    rules.add("*", "*", Allow).add("question,plan_enter,plan_exit", "*", Deny);
    match agent {
        "plan" => rules.add("edit", "*", Deny).add("task", "general", Deny),
        "general" => rules.add("todowrite", "*", Deny),
        "explore" => rules
            .add("*", "*", Deny)
            .add("read,glob,grep,list,bash", "*", Allow)
            .add(WEB, "*", Allow),
        _ => &mut rules,
    };
    rules.add("doom_loop", "*", Ask).add(OUTSIDE, "*", Ask);
    rules.add("read", "*.env", Ask).add("read", "*.env.*", Ask).add("read", "*.env.example", Allow);
    rules.append(lifted);
    rules
}
