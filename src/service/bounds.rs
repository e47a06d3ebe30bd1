//! The size of each thing that a caller gives. `docs/library.md` lists these limits.

use serde::Serialize;
use serde_json::Value;

use crate::{
    Error, ErrorKind, Limits, Prompt, Result, ReviewTarget, Rule, SessionSpec, Worktree,
    vocabulary::MAX_NAME_BYTES,
};

const MAX_ATTACHMENTS: usize = 256;
const MAX_SKILLS: usize = 32;
const MAX_FILE_NAME_BYTES: usize = 1024;
const MAX_ADDED_FOLDERS: usize = 64;
/// Also for an engine's address.
const MAX_PATH_BYTES: usize = 4096;
const MAX_SETUP_BYTES: usize = 16 << 10;
const MAX_RULES: usize = 1024;
const MAX_META_KEYS: usize = 32;
/// For a title, a value of `meta` and a search.
const MAX_LINE_BYTES: usize = 1024;
/// Neither the store nor codex could read back JSON that is nested much deeper.
const MAX_DEPTH: usize = 100;

pub fn spec(spec: &SessionSpec, limits: &Limits) -> Result<()> {
    at_most("a session", spec.add_dirs.len(), MAX_ADDED_FOLDERS, "added folders")?;
    for path in [&spec.cwd].into_iter().chain(&spec.add_dirs).chain(&spec.token_file) {
        at_most("a path", path.as_os_str().len(), MAX_PATH_BYTES, "bytes")?;
    }
    at_most(
        "an engine's address",
        spec.connect.as_ref().map_or(0, String::len),
        MAX_PATH_BYTES,
        "bytes",
    )?;
    for (what, value) in
        [("model", &spec.model), ("handle", &spec.adopt), ("profile", &spec.profile)]
    {
        value.iter().try_for_each(|value| name(what, value))?;
    }
    if let Some(Worktree { base, branch, setup }) = &spec.worktree {
        [base, branch].into_iter().flatten().try_for_each(|value| name("branch or base", value))?;
        at_most(
            "a set-up command",
            setup.as_ref().map_or(0, String::len),
            MAX_SETUP_BYTES,
            "bytes",
        )?;
        if setup.as_ref().is_some_and(|command| command.trim().is_empty() || command.contains('\0'))
        {
            return Err(Error::invalid("a set-up command cannot be empty, or hold a NUL"));
        }
    }
    spec.config.keys().try_for_each(|key| name("configuration key", key))?;
    spec.tools.iter().try_for_each(|tool| name("tool name", &tool.name))?;
    if spec.instructions.as_ref().is_some_and(|text| text.chars().count() > limits.prompt_chars) {
        return Err(Error::past_limit(
            "the instructions are too long",
            "prompt_chars",
            limits.prompt_chars,
        ));
    }
    spec.config
        .values()
        .chain(spec.tools.iter().map(|tool| &tool.input_schema))
        .try_for_each(shallow)?;
    json("the tools have", &spec.tools, limits)?;
    json("the configuration has", &spec.config, limits)
}

/// The settings that can change while a session runs.
pub fn changeable(
    SessionSpec { oversight, title, meta, .. }: &SessionSpec,
    limits: &Limits,
) -> Result<()> {
    at_most("a session", oversight.rules.len(), MAX_RULES, "rules")?;
    json("the rules have", &oversight.rules, limits)?;
    oversight.rules.iter().try_for_each(Rule::check)?;
    oversight.budget.check()?;
    at_most("`meta`", meta.len(), MAX_META_KEYS, "keys")?;
    for (key, value) in meta {
        name("key of `meta`", key)?;
        at_most("a value of `meta`", value.len(), MAX_LINE_BYTES, "bytes")?;
        if key.contains('=') {
            return Err(Error::invalid(
                "a key of `meta` cannot hold `=`, which parts it from its value in a filter",
            ));
        }
    }
    let Some(title) = title else { return Ok(()) };
    at_most("a title", title.len(), MAX_LINE_BYTES, "bytes")?;
    if title.is_empty() || title.contains(char::is_control) {
        return Err(Error::invalid("a title is one line of text, with no control characters"));
    }
    Ok(())
}

pub fn search(text: &str) -> Result<()> {
    at_most("a search", text.len(), MAX_LINE_BYTES, "bytes")
}

/// Its text is measured later, once it is known which attachments are text.
pub fn prompt(
    Prompt { key, options, attachments, skills, .. }: &Prompt,
    limits: &Limits,
) -> Result<()> {
    for (what, value) in
        [("key", key), ("model", &options.model), ("reasoning effort", &options.effort)]
    {
        value.iter().try_for_each(|value| name(what, value))?;
    }
    at_most("a prompt", skills.len(), MAX_SKILLS, "skills")?;
    skills.iter().try_for_each(|skill| name("skill's name", skill))?;
    if let Some(ReviewTarget::Base(revision) | ReviewTarget::Commit(revision)) = &options.review {
        name("branch or commit", revision)?;
    }
    if let Some(schema) = &options.output_schema {
        shallow(schema)?;
        json("the output schema has", schema, limits)?;
    }
    at_most("a prompt", attachments.len(), MAX_ATTACHMENTS, "attachments")?;
    for attachment in attachments {
        at_most("an attachment's name", attachment.name.len(), MAX_FILE_NAME_BYTES, "bytes")?;
        if attachment.bytes.len() > limits.attachment_bytes {
            let what = format_args!("{} is too large", attachment.name);
            return Err(Error::past_limit(what, "attachment_bytes", limits.attachment_bytes));
        }
    }
    let total: usize = attachments.iter().map(|attachment| attachment.bytes.len()).sum();
    if total > limits.prompt_attachment_bytes {
        let what = format_args!("the attachments have {total} bytes");
        return Err(Error::past_limit(
            what,
            "prompt_attachment_bytes",
            limits.prompt_attachment_bytes,
        ));
    }
    Ok(())
}

pub fn shallow(value: &Value) -> Result<()> {
    let mut level = vec![value];
    for _ in 0..MAX_DEPTH {
        let members =
            level.iter().filter_map(|value| value.as_object()).flat_map(|object| object.values());
        level =
            level.iter().filter_map(|value| value.as_array()).flatten().chain(members).collect();
    }
    if level.is_empty() {
        Ok(())
    } else {
        Err(Error::invalid(format!("JSON may be nested at most {MAX_DEPTH} deep")))
    }
}

fn json(what_has: &str, value: &impl Serialize, limits: &Limits) -> Result<()> {
    let bytes = serde_json::to_vec(value).map_or(0, |json| json.len());
    if bytes > limits.json_bytes {
        return Err(Error::past_limit(
            format_args!("{what_has} {bytes} bytes"),
            "json_bytes",
            limits.json_bytes,
        ));
    }
    Ok(())
}

fn name(what: &str, value: &str) -> Result<()> {
    let kind = if value.len() > MAX_NAME_BYTES {
        ErrorKind::LimitExceeded
    } else if value.is_empty() || value.contains(char::is_control) {
        ErrorKind::InvalidInput
    } else {
        return Ok(());
    };
    Err(Error::new(
        kind,
        format!("a {what} is 1 to {MAX_NAME_BYTES} bytes with no control characters"),
    ))
}

fn at_most(what: &str, count: usize, limit: usize, unit: &str) -> Result<()> {
    if count > limit {
        return Err(Error::new(
            ErrorKind::LimitExceeded,
            format!("{what} takes at most {limit} {unit}"),
        ));
    }
    Ok(())
}
