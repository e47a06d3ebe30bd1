//! The test kit's servers as a program, for tests in any language.

use std::{io, process::ExitCode};

use turnwire::testkit::{ScriptedModel, serve_mcp, serve_stand_in};

const USAGE: &str = "usage:
  turnwire-testkit model       print the URL of a scripted model, and serve until stdin closes
  turnwire-testkit mcp FILE    an MCP server whose tools make codex ask
  turnwire-testkit app-server  a stand-in for codex, with floods and faults";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os()
        .skip(1)
        .map(|argument| argument.to_string_lossy().into_owned())
        .collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["model"] => serve_model(),
        ["mcp", file] => serve_mcp(file.as_ref()),
        ["app-server" | "--version", ..] => serve_stand_in(&arguments),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn serve_model() -> io::Result<()> {
    let model = ScriptedModel::start()?;
    println!("{}", model.url());
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}
