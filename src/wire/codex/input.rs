//! The parts of a user's message.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// One part of a message, in exactly codex's variants.
///
/// The Responses API's `input_image` and `input_file` fail the whole turn, so there is no way to
/// write them:
///
/// ```
/// # use turnwire::wire::codex::UserInput;
/// let part = r#"{"type": "input_image", "image_url": "data:image/png;base64,"}"#;
/// assert!(serde_json::from_str::<UserInput>(part).is_err());
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[non_exhaustive]
pub enum UserInput {
    /// Text.
    Text {
        /// The text.
        text: String,
    },
    /// An image.
    Image {
        /// A `data:` URL. Codex refuses an `http:` one.
        url: String,
    },
    /// An image on the engine's machine.
    LocalImage {
        /// Its path.
        path: String,
    },
    /// Audio. Codex 0.144 refuses it.
    Audio {
        /// A `data:` URL.
        url: String,
    },
    /// Audio on the engine's machine. Codex 0.144 refuses it.
    LocalAudio {
        /// Its path.
        path: String,
    },
    /// A skill to use.
    Skill {
        /// Its name.
        name: String,
        /// The path of its `SKILL.md`.
        path: String,
    },
    /// A mention of an app or a plugin. It does not attach a file.
    Mention {
        /// Its name.
        name: String,
        /// Its address.
        path: String,
    },
}

impl UserInput {
    /// An image or audio as a `data:` URL; `None` for any other media type.
    pub fn media(media_type: &str, bytes: &[u8]) -> Option<Self> {
        let url = || {
            let mut url = format!("data:{media_type};base64,");
            BASE64_STANDARD.encode_string(bytes, &mut url);
            url
        };
        match media_type.split_once('/')?.0 {
            "image" => Some(Self::Image { url: url() }),
            "audio" => Some(Self::Audio { url: url() }),
            _ => None,
        }
    }
}

/// Shows the variant alone: the content is a prompt.
impl fmt::Debug for UserInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text { .. } => "Text",
            Self::Image { .. } => "Image",
            Self::LocalImage { .. } => "LocalImage",
            Self::Audio { .. } => "Audio",
            Self::LocalAudio { .. } => "LocalAudio",
            Self::Skill { .. } => "Skill",
            Self::Mention { .. } => "Mention",
        })
    }
}
