//! A request to the model, read the same way whichever API it came by.

use std::sync::Arc;

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    /// OpenAI's Responses, which codex speaks.
    Responses,
    /// Anthropic's Messages, which Claude Code speaks.
    Messages,
    /// OpenAI's Chat Completions, which OpenCode speaks to a compatible provider.
    Chat,
    /// Google's `streamGenerateContent`, which Gemini CLI speaks.
    Gemini,
}

impl Api {
    pub fn of(target: &str) -> Option<Self> {
        let path = target.strip_prefix("POST /")?.split('?').next()?;
        let routes = [
            ("responses", Self::Responses),
            ("messages", Self::Messages),
            ("chat/completions", Self::Chat),
            (":streamGenerateContent", Self::Gemini),
        ];
        routes.into_iter().find(|route| path.ends_with(route.0)).map(|route| route.1)
    }
}

/// What the model was sent.
#[derive(Clone, Debug)]
pub struct ModelRequest {
    pub(super) api: Api,
    pub(super) body: Arc<Value>,
    /// Whether it came by ChatGPT's back end.
    pub(super) is_logged_in: bool,
}

pub enum HistoryEntry {
    /// What a person wrote, and the number of the message that holds it.
    Typed(usize, String),
    ToolOutput(String),
}

impl ModelRequest {
    /// The whole JSON body. Gemini's API names the model in its path, and that is added as `model`.
    pub fn body(&self) -> &Value {
        &self.body
    }

    /// The text of each user message, without what the engine adds itself. Claude Code and
    /// Gemini CLI join neighbouring messages, so for them each block of text counts as one.
    pub fn user_messages(&self) -> Vec<String> {
        let typed = |entry| match entry {
            HistoryEntry::Typed(_, text) => Some(text),
            HistoryEntry::ToolOutput(_) => None,
        };
        self.entries().into_iter().filter_map(typed).collect()
    }

    /// Each image, piece of audio and document, as a `data:` URL.
    pub fn media(&self) -> Vec<String> {
        let url = |part: &Value| {
            let urls = [&part["image_url"], &part["image_url"]["url"], &part["audio_url"]];
            let inline = part["source"]["media_type"].as_str().zip(part["source"]["data"].as_str());
            let data = &part["inlineData"];
            let inline = inline.or(data["mimeType"].as_str().zip(data["data"].as_str()));
            urls.iter()
                .find_map(|url| url.as_str().map(String::from))
                .or(inline.map(|(kind, data)| format!("data:{kind};base64,{data}")))
        };
        self.messages().iter().flat_map(parts).filter_map(url).collect()
    }

    /// The names of the tools on offer, as `NAMESPACE.NAME` where they have one.
    pub fn tools(&self) -> Vec<String> {
        let name = |tool: &Value| {
            [&tool["name"], &tool["function"]["name"], &tool["type"]]
                .iter()
                .find_map(|name| name.as_str())
                .unwrap_or_default()
                .to_owned()
        };
        let mut names = Vec::new();
        // Some models get their tools in an input item instead.
        for tool in [&*self.body]
            .into_iter()
            .chain(self.messages())
            .flat_map(|holder| list(&holder["tools"]))
        {
            match list(&tool["tools"]) {
                [] if self.api == Api::Gemini => {
                    names.extend(list(&tool["functionDeclarations"]).iter().map(name))
                }
                [] => names.push(name(tool)),
                members => names.extend(
                    members.iter().map(|member| format!("{}.{}", name(tool), name(member))),
                ),
            }
        }
        names
    }

    fn messages(&self) -> &[Value] {
        list(
            &self.body[match self.api {
                Api::Responses => "input",
                Api::Gemini => "contents",
                Api::Messages | Api::Chat => "messages",
            }],
        )
    }

    pub(super) fn entries(&self) -> Vec<HistoryEntry> {
        let output = |value: &Value| {
            HistoryEntry::ToolOutput(value.as_str().map_or_else(|| value.to_string(), String::from))
        };
        let mut entries = Vec::new();
        for (number, message) in self.messages().iter().enumerate() {
            let parts = parts(message);
            if message["type"].as_str().is_some_and(|kind| kind.ends_with("call_output")) {
                entries.push(output(&message["output"]));
            } else if message["role"] == "tool" {
                entries.push(output(&message["content"]));
            } else if message["role"] == "user" {
                entries.extend(
                    parts
                        .iter()
                        .filter(|part| part["type"] == "tool_result")
                        .map(|part| output(&part["content"])),
                );
                let responses =
                    parts.iter().filter_map(|part| part.pointer("/functionResponse/response"));
                entries.extend(
                    responses.map(|response| output(response.get("output").unwrap_or(response))),
                );
                let texts = message["content"]
                    .as_str()
                    .into_iter()
                    .chain(parts.iter().filter_map(|part| part["text"].as_str()));
                let typed: Vec<_> = texts.filter(|text| !is_injected(text)).collect();
                match self.api {
                    Api::Messages | Api::Gemini => entries.extend(typed.iter().map(|text| {
                        HistoryEntry::Typed(number, text.trim_end_matches('\n').into())
                    })),
                    _ if typed.is_empty() => {}
                    _ => entries.push(HistoryEntry::Typed(number, typed.join("\n"))),
                }
            }
        }
        entries
    }
}

fn parts(message: &Value) -> &[Value] {
    list(message.get("parts").unwrap_or(&message["content"]))
}

fn is_injected(text: &str) -> bool {
    ["<", "# AGENTS.md", "[Request interrupted", "[Image"]
        .iter()
        .any(|start| text.starts_with(start))
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
