//! Small files to attach, and scripts that several tests play.

use serde_json::json;

/// An opaque green square.
pub const PNG: &[u8] = include_bytes!("../../../fixtures/green.png");
pub const PDF: &[u8] =
    b"%PDF-1.4\n1 0 obj << /Type /Catalog >> endobj\ntrailer << /Root 1 0 R >>\n%%EOF\n";
/// Four samples of silence.
pub const WAV: &[u8] = b"RIFF\x28\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\x01\0\x08\0data\x04\0\0\0\x80\x80\x80\x80";

/// Text as Windows PowerShell saves it.
pub fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// A script in which Claude Code asks for any of red, green and blue.
pub fn several_colours() -> String {
    let options =
        ["red", "green", "blue"].map(|label| json!({"label": label, "description": label}));
    let question = json!({"question": "Which colours?", "header": "Colours", "options": options, "multiSelect": true});
    format!("call: AskUserQuestion {}", json!({"questions": [question]}))
}
