//! The test kit's servers as a program, for tests in any language.

use std::{io, process::ExitCode};

use turnwire::testkit::{ScriptedModel, serve_mcp, serve_stand_in};

const USAGE: &str = "usage:
  turnwire-testkit model [--when CUE SCRIPT]...
      Prints the URL of a scripted model, and serves until stdin closes. It obeys the directives in a
      prompt, or those of SCRIPT for a prompt that has CUE.
  turnwire-testkit mcp FILE
      An MCP server whose tools make codex ask.
  turnwire-testkit app-server
      A stand-in for codex, with floods and faults.";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os()
        .skip(1)
        .map(|argument| argument.to_string_lossy().into_owned())
        .collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["model", ref cues @ ..] if cues.chunks(3).all(|cue| matches!(cue, ["--when", _, _])) => {
            serve_model(cues)
        }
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

fn serve_model(cues: &[&str]) -> io::Result<()> {
    let model = ScriptedModel::start()?;
    cues.chunks(3).for_each(|cue| model.when(cue[1], cue[2]));
    println!("{}", model.url());
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}
