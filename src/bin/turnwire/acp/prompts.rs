//! Turns an editor's blocks of content into a prompt, and offers the commands that one may begin with.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use turnwire::{Attachment, EngineInfo, Prompt, ReviewTarget, Session, Turn};

use super::connection::{Refusal, Reply};

/// Each is also the name of the ability that it needs.
const COMMANDS: [(&str, &str, Option<&str>); 3] = [
    ("plan", "Plan, and edit nothing", Some("what to plan")),
    ("review", "Review the uncommitted changes", Some("what to look for")),
    ("compact", "Summarize the conversation, to free its context", None),
];

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text { text: String },
    Image { data: String },
    Audio { data: String },
    ResourceLink { uri: String },
    Resource { resource: Resource },
}

#[derive(Deserialize)]
pub struct Resource {
    uri: String,
    text: Option<String>,
    blob: Option<String>,
}

pub async fn commands(session: &Session, engine: &EngineInfo) -> Value {
    let command = |name: &str, description: &str, hint: Option<&str>| json!({"name": name, "description": description, "input": hint.map(|hint| json!({"hint": hint}))});
    let own =
        COMMANDS.iter().filter(|(name, ..)| engine.abilities.iter().any(|ability| ability == name));
    let skills = session.skills().await.unwrap_or_default();
    let skills = skills
        .iter()
        .map(|skill| command(&skill.name, &skill.description, Some("what to use it for")));
    let all = Vec::from_iter(
        own.map(|(name, description, hint)| command(name, description, *hint)).chain(skills),
    );
    json!({"sessionUpdate": "available_commands_update", "availableCommands": all})
}

/// `finish` adds what every prompt has.
pub async fn send(
    session: &Session,
    blocks: Vec<Block>,
    finish: impl FnOnce(Prompt) -> Prompt,
) -> Reply<Turn> {
    let (text, attachments) = parts(blocks)?;
    let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((&text, ""));
    let prompt = match first.strip_prefix('/') {
        Some("compact") => return Ok(session.compact().await?),
        Some("plan") => Prompt::text(rest).plan(true),
        Some("review") => Prompt::text(rest).review(ReviewTarget::Uncommitted),
        Some(name)
            if session
                .skills()
                .await
                .is_ok_and(|skills| skills.iter().any(|skill| skill.name == name)) =>
        {
            Prompt::text(rest).skill(name)
        }
        _ => Prompt::text(&text),
    };
    Ok(session.send(finish(attachments.into_iter().fold(prompt, Prompt::attach))).await?)
}

/// A link is only named, so the agent reads it under its posture.
fn parts(blocks: Vec<Block>) -> Reply<(String, Vec<Attachment>)> {
    let (mut whole, mut attachments) = (String::new(), Vec::new());
    let decoded = |data: String| {
        BASE64_STANDARD
            .decode(data)
            .map_err(|error| Refusal::invalid(format!("an attachment is not base64: {error}")))
    };
    for block in blocks {
        let (words, attachment) = match block {
            Block::Text { text } => (text, None),
            Block::ResourceLink { uri } => (place(&uri), None),
            Block::Image { data } => {
                (String::new(), Some(Attachment::new("image", decoded(data)?)))
            }
            Block::Audio { data } => {
                (String::new(), Some(Attachment::new("audio", decoded(data)?)))
            }
            Block::Resource { resource: Resource { uri, text, blob } } => {
                let bytes =
                    text.map_or_else(|| decoded(blob.unwrap_or_default()), |text| Ok(text.into()))?;
                (place(&uri), Some(Attachment::new(place(&uri), bytes)))
            }
        };
        let is_joined = whole.is_empty()
            || words.is_empty()
            || whole.ends_with(char::is_whitespace)
            || words.starts_with(char::is_whitespace);
        whole.extend([if is_joined { "" } else { " " }, &words]);
        attachments.extend(attachment);
    }
    Ok((whole, attachments))
}

fn place(uri: &str) -> String {
    uri.strip_prefix("file://").map_or(uri.into(), |path| {
        percent_encoding::percent_decode_str(path).decode_utf8_lossy().into()
    })
}
