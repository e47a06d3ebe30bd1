//! `floor CODEX PROMPT [THREADS]` runs one turn on each thread with the raw client, and prints its tally.

use std::process::Command;

use anyhow::{Context, Result};
use turnwire_bench::raw::Client;

fn main() -> Result<()> {
    let argument = |at| std::env::args().nth(at).context("usage: floor CODEX PROMPT [THREADS]");
    let mut client = Client::start(Command::new(argument(1)?))?;
    for _ in 1..argument(3).map_or(Ok(1), |count| count.parse::<usize>())? {
        client.add_thread()?;
    }
    let tally = client.turn(&argument(2)?, || {})?;
    println!("{}", serde_json::to_string(&tally)?);
    Ok(())
}
