//! `codes CODEX PROMPT` runs one turn with the crate `codex-codes`, and prints its tally.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use codex_codes::{Notification, ServerMessage, SyncClient, protocol::ThreadItemPayload};
use serde_json::{from_value, json};
use turnwire_bench::Tally;

fn main() -> Result<()> {
    let argument = |at| std::env::args().nth(at).context("usage: codes CODEX PROMPT");
    // Its own way to start one would first run whichever `codex` is on PATH.
    let mut codex = Command::new(argument(1)?);
    codex.arg("app-server").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut client = SyncClient::new(codex.spawn()?)?;
    client.initialize(&from_value(json!({"clientInfo": {"name": "codes", "version": "0"}}))?)?;
    let thread = client.thread_start(&from_value(json!({}))?)?.thread.id;
    let input = json!([{"type": "text", "text": argument(2)?}]);
    client.turn_start(&from_value(json!({"threadId": thread, "input": input}))?)?;

    let mut tally = Tally::default();
    loop {
        match client.next_message()?.context("the app-server has ended")? {
            ServerMessage::Request { id, .. } => {
                tally.approvals += 1;
                client.respond(id, &json!({"decision": "accept"}))?;
            }
            ServerMessage::Notification(notification) => match notification {
                Notification::AgentMessageDelta(more) => {
                    tally.text_delta_bytes += more.delta.len() as u64
                }
                Notification::CmdOutputDelta(more) => {
                    tally.output_delta_bytes += more.delta.len() as u64
                }
                Notification::ItemCompleted(done) => match done.item.payload {
                    ThreadItemPayload::AgentMessage { text, .. } => {
                        tally.message_bytes += text.len() as u64
                    }
                    ThreadItemPayload::CommandExecution { .. } => tally.commands += 1,
                    _ => {}
                },
                Notification::TurnCompleted(_) => break,
                _ => {}
            },
        }
    }
    println!("{}", serde_json::to_string(&tally)?);
    Ok(())
}
