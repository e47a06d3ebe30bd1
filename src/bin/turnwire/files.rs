//! Reads what the user points at: a prompt, an attachment, a schema, rules, our configuration.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde::Deserialize;
use serde_json::Value;
use turnwire::{AcpAgent, Attachment, Limits, Price, Rule};

use crate::exit::{Failure, Outcome};

/// UTF-8 and UTF-16 take at most this many bytes for a character, a CRLF included.
const MAX_BYTES_A_CHAR: usize = 4;

pub fn prompt_from_stdin(limits: &Limits) -> Outcome<String> {
    Ok(text(io::stdin(), "the prompt on stdin", limits)?.trim_end_matches(['\r', '\n']).into())
}

/// Reads one byte past the limit at most, which the library then refuses by name.
pub fn attachment(path: &Path, limits: &Limits) -> Outcome<Attachment> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| {
            file.take((limits.attachment_bytes as u64).saturating_add(1)).read_to_end(&mut bytes)
        })
        .map_err(|error| unreadable(&path.display().to_string(), &error))?;
    if bytes.len() > limits.attachment_bytes {
        return Err(Failure::usage(format!(
            "{} is too large: the limit `attachment_bytes` is {}",
            path.display(),
            limits.attachment_bytes
        )));
    }
    Ok(Attachment::new(path.file_name().unwrap_or_default().to_string_lossy(), bytes))
}

pub fn json(path: &Path, limits: &Limits) -> Outcome<Value> {
    serde_json::from_str(&text_file(path, limits)?)
        .map_err(|error| Failure::usage(format!("{} is not JSON: {error}", path.display())))
}

/// A JSON list of rules.
pub fn rules(path: &Path, limits: &Limits) -> Outcome<Vec<Rule>> {
    let unfit = |why: String| Failure::usage(format!("{}: {why}", path.display()));
    let Value::Array(rules) = json(path, limits)? else {
        return Err(unfit(
            r#"expected a list, such as [{"decision": "accept", "command": ["npm", "test"]}]"#
                .into(),
        ));
    };
    let read = |(number, written): (usize, &Value)| {
        let rule =
            Rule::deserialize(written).map_err(|error| unfit(format!("rule {number}: {error}")))?;
        // The type itself skips the keys of later releases.
        let known = serde_json::json!(rule);
        match written.as_object().into_iter().flatten().find(|(key, value)| known[key] != **value) {
            Some((key, _)) => Err(unfit(format!("rule {number} has the unknown key {key:?}"))),
            None => Ok(rule),
        }
    };
    (1..).zip(&rules).map(read).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    pub agents: BTreeMap<String, AcpAgent>,
    /// By model.
    pub prices: BTreeMap<String, Price>,
}

pub fn config(path: &Path) -> Outcome<ConfigFile> {
    if !path.exists() {
        return Ok(ConfigFile::default());
    }
    toml::from_str(&text_file(path, &Limits::default())?)
        .map_err(|error| Failure::usage(format!("{}: {error}", path.display())))
}

fn text_file(path: &Path, limits: &Limits) -> Outcome<String> {
    let name = path.display().to_string();
    text(File::open(path).map_err(|error| unreadable(&name, &error))?, &name, limits)
}

fn text(source: impl Read, name: &str, limits: &Limits) -> Outcome<String> {
    let (mut bytes, most) =
        (Vec::new(), limits.prompt_chars.saturating_add(1).saturating_mul(MAX_BYTES_A_CHAR));
    source
        .take((most as u64).saturating_add(1))
        .read_to_end(&mut bytes)
        .map_err(|error| unreadable(name, &error))?;
    if bytes.len() > most {
        return Err(Failure::usage(format!(
            "{name} is too long; the limit prompt_chars is {}",
            limits.prompt_chars
        )));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into()),
        _ => Err(Failure::usage(format!(
            "{name} is not text in UTF-8, or in UTF-16 with a byte-order mark"
        ))),
    }
}

fn unreadable(name: &str, error: &io::Error) -> Failure {
    Failure::usage(format!("cannot read {name}: {error}"))
}
