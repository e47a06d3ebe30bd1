//! An MCP server whose tools make codex ask its client.

use std::{
    io::{self, BufRead, Write},
    path::Path,
};

use serde_json::{Value, json};

/// Serves MCP on stdio until stdin closes, as `turnwire-testkit mcp FILE` does.
///
/// The tool `touch` appends a line to `file`, and has no read-only hint, so codex asks before it
/// calls it. The tools `form` and `url` raise an elicitation of that mode and return its answer.
pub fn serve_mcp(file: &Path) -> io::Result<()> {
    let send = |mut frame: Value| {
        frame["jsonrpc"] = "2.0".into();
        writeln!(io::stdout(), "{frame}")
    };
    let text = |id: &Value, text: String| json!({"id": id, "result": {"content": [{"type": "text", "text": text}]}});
    for line in io::stdin().lock().lines() {
        let frame: Value = serde_json::from_str(&line?)?;
        let Some(id) = frame.get("id") else { continue };
        // An elicitation's id is the text of the id of the call that it holds up.
        let elicit = |params: Value| json!({"id": id.to_string(), "method": "elicitation/create", "params": params});
        send(match (frame["method"].as_str(), frame["params"]["name"].as_str()) {
            (None, _) => text(
                &serde_json::from_str(id.as_str().unwrap_or_default())?,
                frame["result"].to_string(),
            ),
            (Some("initialize"), _) => json!({"id": id, "result": {
                "protocolVersion": frame["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "turnwire-testkit", "version": "1"},
            }}),
            (Some("tools/list"), _) => {
                json!({"id": id, "result": {"tools": (["touch", "form", "url"].map(tool))}})
            }
            (Some("tools/call"), Some("touch")) => {
                writeln!(
                    std::fs::File::options().create(true).append(true).open(file)?,
                    "touched"
                )?;
                text(id, "touched".into())
            }
            (Some("tools/call"), Some("form")) => elicit(json!({
                "mode": "form",
                "message": "What is your name?",
                "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
            })),
            (Some("tools/call"), Some("url")) => elicit(
                json!({"mode": "url", "message": "Please sign in.", "url": "https://example.invalid/", "elicitationId": "1"}),
            ),
            _ => json!({"id": id, "error": {"code": -32601, "message": "Method not found"}}),
        })?;
    }
    Ok(())
}

fn tool(name: &str) -> Value {
    json!({
        "name": name,
        "description": "A tool for tests.",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": name != "touch"},
    })
}
