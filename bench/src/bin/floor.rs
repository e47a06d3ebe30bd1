//! `floor CODEX PROMPT` runs one turn with the raw client, and prints its tally.

use std::process::Command;

use anyhow::{Context, Result};
use turnwire_bench::raw::Client;

fn main() -> Result<()> {
    let argument = |at| std::env::args().nth(at).context("usage: floor CODEX PROMPT");
    let tally = Client::start(Command::new(argument(1)?))?.turn(&argument(2)?, || {})?;
    println!("{}", serde_json::to_string(&tally)?);
    Ok(())
}
