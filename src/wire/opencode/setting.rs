//! OpenCode's configuration, with its keys in their order: that decides which rule wins.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::wire::jsonc;

#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Setting {
    Table(IndexMap<String, Setting>),
    Other(Value),
}

impl Default for Setting {
    fn default() -> Self {
        Self::Other(Value::Null)
    }
}

/// Stands for a `{` in which OpenCode must not see a substitution. It is no Unicode character.
const INERT_BRACE: &str = "\u{fdd0}";

impl Setting {
    pub fn of(value: impl Into<Value>) -> Self {
        match value.into() {
            Value::Object(fields) => {
                Self::table(fields.into_iter().map(|(key, value)| (key, Self::of(value))))
            }
            other => Self::Other(other),
        }
    }

    pub fn table(entries: impl IntoIterator<Item = (String, Self)>) -> Self {
        Self::Table(entries.into_iter().collect())
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        jsonc(text)
    }

    /// What `opencode debug config` prints, without the instructions, which OpenCode loads by itself.
    pub fn of_printed(mut self) -> Self {
        *self.at(["instructions"]) = Self::default();
        self.unmask(&Self::default());
        self
    }

    /// It masks each value whose key looks like a secret's name, even the action for `*secret*`. Such a
    /// rule is taken to deny.
    fn unmask(&mut self, stand_in: &Self) {
        match self {
            Self::Table(table) => {
                let deny = Self::of("deny");
                for (key, value) in table {
                    value.unmask(if key == "permission" { &deny } else { stand_in });
                }
            }
            masked if masked.as_str() == Some("***") => *masked = stand_in.clone(),
            Self::Other(_) => {}
        }
    }

    /// An agent that is written in Markdown, as a whole configuration. OpenCode skips one that it
    /// cannot read.
    pub fn of_agent(name: &str, markdown: &str) -> Self {
        let markdown = markdown.trim_start_matches('\u{feff}');
        let parts = markdown.strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
        let (head, prompt) = parts.unwrap_or(("", markdown));
        // It forgives a description that is not YAML.
        let plain = || {
            Vec::from_iter(head.lines().filter(|line| !line.starts_with("description:"))).join("\n")
        };
        let mut config = Self::default();
        if let Ok(mut agent) =
            serde_yaml_ng::from_str::<Self>(head).or_else(|_| serde_yaml_ng::from_str(&plain()))
        {
            *agent.at(["prompt"]) = Self::of(prompt.trim());
            let name = agent.get("name").as_str().unwrap_or(name).to_owned();
            *config.at(["agent", &name]) = agent;
        }
        config
    }

    /// Keeps OpenCode from substituting in it. A project could spell a `{env:NAME}` in such a way that
    /// it turns a harmless rule into another only after we have weighed it.
    pub fn inert(&self) -> Self {
        let inert = |text: &str| text.replace('{', INERT_BRACE);
        match self {
            Self::Table(_) => {
                Self::table(self.entries().map(|(key, value)| (inert(key), value.inert())))
            }
            Self::Other(Value::Array(_)) => Self::of(Value::from_iter(self.texts().map(inert))),
            Self::Other(Value::String(text)) => Self::of(inert(text)),
            other => other.clone(),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default().replace(INERT_BRACE, "\\u007b")
    }

    /// `null` if there is no such key.
    pub fn get(&self, key: &str) -> &Self {
        static NULL: Setting = Setting::Other(Value::Null);
        match self {
            Self::Table(table) => table.get(key).unwrap_or(&NULL),
            Self::Other(_) => &NULL,
        }
    }

    /// The setting at `path`, with tables made on the way.
    pub fn at<'a>(&mut self, path: impl IntoIterator<Item = &'a str>) -> &mut Self {
        path.into_iter().fold(self, |setting, key| {
            if let Self::Other(_) = setting {
                *setting = Self::table([]);
            }
            match setting {
                Self::Table(table) => table.entry(key.into()).or_default(),
                other => other,
            }
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let table = if let Self::Table(table) = self { Some(table) } else { None };
        table.into_iter().flatten().map(|(key, value)| (key.as_str(), value))
    }

    pub fn value(&self) -> Option<&Value> {
        if let Self::Other(value) = self { Some(value) } else { None }
    }

    pub fn is_null(&self) -> bool {
        self.value().is_some_and(Value::is_null)
    }

    pub fn as_str(&self) -> Option<&str> {
        self.value()?.as_str()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.value().and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    /// Adds a later configuration, as OpenCode does.
    pub fn add_layer(&mut self, mut layer: Self) {
        let instructions =
            self.get("instructions").texts().chain(layer.get("instructions").texts());
        *layer.at(["instructions"]) = Self::of(Value::from_iter(instructions));
        *layer.at(["permission"]) = layer.permission();
        let agents = layer.get("agent").entries().chain(layer.get("mode").entries());
        for (name, mut agent) in
            Vec::from_iter(agents.map(|(name, agent)| (name.to_owned(), agent.clone())))
        {
            *agent.at(["permission"]) = agent.permission_with_tools();
            *agent.at(["tools"]) = Self::default();
            layer.at(["agent", &name]).merge(agent);
        }
        self.merge(layer);
    }

    /// A key that is set again keeps its place.
    fn merge(&mut self, later: Self) {
        match (self, later) {
            (Self::Table(table), Self::Table(later)) => later
                .into_iter()
                .for_each(|(key, value)| table.entry(key).or_default().merge(value)),
            (_, later) if later.is_null() => {}
            (earlier, later) => *earlier = later,
        }
    }

    /// One word stands for every permission.
    fn permission(&self) -> Self {
        match self.get("permission") {
            word if word.as_str().is_some() => Self::table([("*".into(), word.clone())]),
            table => table.clone(),
        }
    }

    /// The rules of a configuration or an agent, with those of the older key `tools`.
    pub fn permission_with_tools(&self) -> Self {
        let mut rules = Self::table(self.get("tools").entries().map(|(tool, is_on)| {
            let permission = if ["write", "patch"].contains(&tool) { "edit" } else { tool };
            let is_on = is_on.value() == Some(&Value::Bool(true));
            (permission.into(), Self::of(if is_on { "allow" } else { "deny" }))
        }));
        rules.merge(self.permission());
        rules
    }
}

/// Replaces each `{KIND:NAME}`, as OpenCode does before it parses a configuration.
pub fn substitute(text: &str, kind: &str, value_of: impl Fn(&str) -> String) -> String {
    let opening = format!("{{{kind}:");
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once(&opening)
        && let Some((name, after)) = after.split_once('}')
    {
        done.extend([before, &value_of(name)]);
        rest = after;
    }
    done + rest
}
