//! The commands that begin with a slash.

use std::{path::PathBuf, time::Instant};

use indexmap::IndexSet;
use turnwire::{
    Fork, Listing, Mode, Posture, Prompt, ReviewTarget, Rewind, SessionInfo, WhichTurn,
};

use super::{Chat, printer};
use crate::{
    exit::{Failure, Outcome},
    files, inquiry, listing,
    render::patch_lines,
    select, spec,
    terminal::{BOLD, DIM, labelled, paint, visible},
    work,
};

const LISTED_SESSIONS: usize = 20;
const DIFF_LINES: usize = 2000;

/// Each with its arguments and its meaning.
pub const COMMANDS: [(&str, &str, &str); 21] = [
    ("/steer", "TEXT", "join the running turn"),
    ("/attach", "FILE", "send a file with the next message"),
    ("/plan", "[TEXT | off]", "get a plan, and no edit"),
    ("/review", "[base REF | commit SHA] [TEXT]", "review the changes"),
    ("/diff", "[TURN]", "show what has changed"),
    ("/rewind", "[TURN | undo] [force]", "take the last turn back"),
    ("/fork", "[TURN]", "go on in a copy"),
    ("/new", "", "begin another session here"),
    ("/sessions", "[ID]", "list this folder's, or go to one"),
    ("/status", "", "the session and the account"),
    ("/posture", "[POSTURE]", "what the agent may do"),
    ("/model", "[NAME | default]", "the model for later messages"),
    ("/effort", "[LEVEL | default]", "the same for reasoning effort"),
    ("/skills", "", "list what $NAME invokes"),
    ("/mcp", "", "how the MCP servers stand"),
    ("/interrupt", "", "end the turn (Ctrl-C)"),
    ("/stop", "", "end the queue too (Ctrl-C twice)"),
    ("/proceed", "", "run a queue that is held"),
    ("/compact", "", "summarize, to free the context"),
    ("/help", "", "this list"),
    ("/quit", "", "leave (Ctrl-D)"),
];

impl Chat<'_> {
    pub(super) async fn typed(&mut self, line: &str, began: Instant) -> Outcome<()> {
        let line = &line.replace(" \\\n", "\n");
        let (word, rest) = first_word(line);
        let argument = Some(rest).filter(|rest| !rest.is_empty());
        self.read_session().await;
        match word {
            "/help" => self.help(),
            "/steer" => self.send(rest, Mode::Steer).await?,
            "/attach" => {
                let path = typed_path(argument.ok_or(Failure::usage("/attach needs a file"))?);
                self.attachments.push(files::attachment(&path, self.service.limits())?);
                self.hint(&format!("{} goes with the next message", path.display()));
            }
            "/plan" => {
                self.require("plan", "plan mode")?;
                self.args.plan = argument != Some("off");
                match argument {
                    Some("off") => self.hint("the next message gets no plan"),
                    Some(text) => self.send(text, Mode::Queue).await?,
                    None => self.hint("the next message gets a plan"),
                }
            }
            "/model" | "/effort" => {
                self.require(
                    "turn_options",
                    "another model or effort in a session; start one with --model",
                )?;
                self.choose(word == "/model", argument).await?;
            }
            "/review" => self.submit(review(rest), Mode::Queue).await?,
            "/diff" => self.diff(argument.map(str::parse).transpose()?).await?,
            "/rewind" => drop(self.session()?.rewind(rewind(rest)?).await?),
            "/fork" => {
                let at: Option<WhichTurn> = argument.map(str::parse).transpose()?;
                let parent = self.session()?.id().clone();
                let fork = at.map_or_else(Fork::new, |turn| Fork::new().at(turn));
                let fork = self.session()?.fork_with(fork).await?;
                let id = fork.id().clone();
                self.enter(fork, 0).await?;
                self.hint(&format!("this is now the fork {id}; `/sessions {parent}` goes back"));
            }
            "/new" => self.begin_another(),
            "/sessions" => match argument {
                Some(id) => self.switch(id).await?,
                None => self.list_sessions().await?,
            },
            "/status" => self.status().await?,
            "/posture" => self.posture(argument.map(str::parse).transpose()?).await?,
            "/skills" => {
                let skills = self.place().skills().await?;
                self.list(skills.iter().map(inquiry::skill_line), "there are no skills");
            }
            "/mcp" => {
                let servers = self.session()?.mcp_servers().await?;
                self.list(
                    servers.iter().map(inquiry::server_line),
                    "the session has no MCP servers",
                );
            }
            "/interrupt" => self.session()?.interrupt().await?,
            "/stop" => self.session()?.stop().await?,
            "/proceed" => self.proceed().await?,
            "/compact" => drop(self.session()?.compact().await?),
            _ if word.strip_prefix('/').is_some_and(|name| {
                name.chars().all(char::is_alphabetic) && !PathBuf::from(word).exists()
            }) =>
            {
                return Err(Failure::usage(format!(
                    "there is no command {word}; /help lists them"
                )));
            }
            _ => self.answer_or_send(line, began).await?,
        }
        Ok(())
    }

    async fn proceed(&mut self) -> Outcome<()> {
        let session = self.session()?.clone();
        if session.proceed().await?.is_empty() {
            self.hint("nothing is queued");
        } else if let Some(hold) =
            session.info().await?.held.filter(|hold| hold.code == "budget_spent")
        {
            self.hint(&hold.message);
        }
        Ok(())
    }

    /// Sets or shows the model, or else the effort.
    async fn choose(&mut self, is_model: bool, wanted: Option<&str>) -> Outcome<()> {
        let chosen = if is_model { &mut self.model } else { &mut self.effort };
        if let Some(wanted) = wanted {
            if wanted.contains(char::is_whitespace) {
                return Err(Failure::usage("give one word, or `default`"));
            }
            *chosen = (wanted != "default").then(|| wanted.into());
        }
        let own = self.status.model.as_ref().filter(|_| is_model).map(|model| format!(", {model}"));
        let own = format!("the session's own{}", own.unwrap_or_default());
        let mut line = format!("later messages use {}", chosen.as_ref().unwrap_or(&own));
        // Only codex has a catalogue. It lacks other providers' models, and their efforts, so nothing is refused.
        let is_checked = !is_model && chosen.is_some();
        if (wanted.is_none() || is_checked)
            && let Ok(models) = self.service.models(&self.status.engine).await
        {
            let names = models
                .into_iter()
                .flat_map(|model| if is_model { vec![model.id] } else { model.efforts });
            let names = IndexSet::<_>::from_iter(names);
            if wanted.is_none_or(|wanted| !names.contains(wanted)) {
                let lead = if wanted.is_some() { ", which no listed model has" } else { "" };
                line += &format!("{lead}; there is: {}", Vec::from_iter(names).join(", "));
            }
        }
        self.hint(&line);
        Ok(())
    }

    fn help(&mut self) {
        let gap = if printer::width() < 76 { "\n    " } else { " " };
        let line = |(name, arguments, meaning): (&str, &str, &str)| {
            let usage = format!("{name} {arguments}");
            let usage = if gap == " " { format!("{usage:39}") } else { usage };
            format!("  {usage}{gap}{}", paint(DIM, meaning))
        };
        self.printer.line(&COMMANDS.map(line).join("\n"));
        self.hint("A message waits for the turn before it.\nTab completes /commands, @files and $skills.\nEnd a line with ` \\` to go on in the next.");
    }

    fn list(&mut self, lines: impl Iterator<Item = String>, if_none: &str) {
        let lines = Vec::from_iter(lines).join("\n");
        if lines.is_empty() { self.hint(if_none) } else { self.printer.line(&lines) }
    }

    async fn diff(&mut self, turn: Option<WhichTurn>) -> Outcome<()> {
        let session = self.session()?.clone();
        let diff = work::diff(&session, turn).await?;
        let mut lines = patch_lines(&diff.diff);
        self.list(lines.by_ref().take(DIFF_LINES), "no file was changed");
        if lines.next().is_some() {
            self.hint(&format!("… `turnwire diff {}` has the rest", session.id()));
        }
        Ok(())
    }

    async fn list_sessions(&mut self) -> Outcome<()> {
        let place = self.place();
        let sessions = self
            .service
            .sessions(Listing::newest(LISTED_SESSIONS).in_folder(&place.folder).by_update())
            .await?;
        let line = |info: &SessionInfo| {
            let mark = if place.session.as_ref().is_some_and(|session| *session.id() == info.id) {
                "›"
            } else {
                " "
            };
            let facts = format!(
                "{} · {} · {}",
                info.engine,
                listing::age(info.updated),
                listing::outcome(info)
            );
            format!("{mark} {}  {:.48}  {}", info.id, visible(&info.title), paint(DIM, &facts))
        };
        self.list(
            sessions.iter().filter(|info| !info.is_repair).map(line),
            "this folder has no sessions",
        );
        Ok(())
    }

    async fn switch(&mut self, id: &str) -> Outcome<()> {
        let session = select::session(self.service, &id.parse()?).await?;
        if session.info().await?.is_repair {
            return Err(Failure::usage(format!("{id} is a repair, which takes no messages")));
        }
        self.printer.line(&labelled(BOLD, "session", session.id().as_str()));
        self.enter(session, super::RECAP_EVENTS).await
    }

    async fn status(&mut self) -> Outcome<()> {
        let place = self.place();
        let mut facts = vec![
            ("folder", place.folder.display().to_string()),
            ("engine", self.status.engine.to_string()),
        ];
        if let Some(session) = &place.session {
            let info = session.info().await?;
            facts.push(("session", format!("{} · {} · {}", info.id, info.status, info.title)));
            facts.extend(info.worktree.map(|worktree| {
                ("worktree", format!("{} on {}", worktree.path.display(), worktree.branch))
            }));
            facts.push((
                "tokens",
                format!("{} in, {} out", info.usage.input_tokens, info.usage.output_tokens),
            ));
            facts.extend(
                (info.budget != Default::default()).then(|| ("budget", info.budget.to_string())),
            );
            facts.extend(info.held.map(|hold| ("held", hold.message)));
        }
        facts.push(("now", self.status.line(self.model.as_deref())));
        self.list(
            facts.into_iter().map(|(name, fact)| labelled(DIM, &format!("{name:8}"), &fact)),
            "",
        );
        if self.require("account", "").is_ok() {
            let account = self.service.account(&self.status.engine).await?;
            self.printer.line(&inquiry::account_lines(&account));
        }
        Ok(())
    }

    async fn posture(&mut self, wanted: Option<Posture>) -> Outcome<()> {
        let offered = select::engine(self.service, &self.status.engine)?.postures;
        let names = Vec::from_iter(offered.iter().map(|offer| offer.posture.as_str())).join(", ");
        let Some(posture) = wanted else {
            self.hint(&format!("it is {}; there is: {names}", self.status.posture));
            return Ok(());
        };
        let offer = offered.into_iter().find(|offer| offer.posture == posture);
        let offer = offer
            .ok_or_else(|| Failure::usage(format!("{} has only: {names}", self.status.engine)))?;
        match self.place().session {
            Some(session) => spec::change_posture(self.service, &session, posture).await?,
            None => self.args.session.posture = Some(posture),
        }
        self.status.posture = posture;
        self.hint(
            format!("the posture is now {posture}. {}", offer.note.unwrap_or_default()).trim_end(),
        );
        Ok(())
    }

    /// A setting that the engine lacks would have each later message refused.
    fn require(&self, ability: &str, what: &str) -> Outcome<()> {
        let info = select::engine(self.service, &self.status.engine)?;
        if info.abilities.iter().any(|other| other == ability) {
            return Ok(());
        }
        Err(Failure::usage(format!("{} does not support {what}", info.engine)))
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    (word, rest.trim())
}

fn review(arguments: &str) -> Prompt {
    let (word, rest) = first_word(arguments);
    let (name, text) = first_word(rest);
    match word.trim_start_matches("--") {
        "base" => Prompt::text(text).review(ReviewTarget::Base(name.into())),
        "commit" => Prompt::text(text).review(ReviewTarget::Commit(name.into())),
        _ => Prompt::text(arguments).review(ReviewTarget::Uncommitted),
    }
}

/// It takes the flags of `turnwire rewind` too, which its errors name.
fn rewind(arguments: &str) -> Outcome<Rewind> {
    let (mut targets, mut switches) = (Vec::new(), Vec::<fn(Rewind) -> Rewind>::new());
    for word in arguments.split_whitespace() {
        match word.trim_start_matches("--") {
            "undo" => targets.push(Rewind::undo()),
            "force" => switches.push(Rewind::force),
            "files-only" => switches.push(Rewind::files_only),
            "memory-only" => switches.push(Rewind::memory_only),
            turn => targets.push(Rewind::to(turn.parse::<WhichTurn>()?)),
        }
    }
    if targets.len() > 1 {
        return Err(Failure::usage("give one turn, or `undo`"));
    }
    let rewind = targets.pop().unwrap_or_else(|| Rewind::to(WhichTurn::Last));
    Ok(switches.into_iter().fold(rewind, |rewind, switch| switch(rewind)))
}

/// A path as typed, or as a terminal quotes one that is dropped on it.
fn typed_path(text: &str) -> PathBuf {
    let path = match shlex::split(text).as_deref() {
        Some([unquoted]) if !PathBuf::from(text).exists() => PathBuf::from(unquoted),
        _ => PathBuf::from(text),
    };
    path.strip_prefix("~")
        .ok()
        .zip(std::env::home_dir())
        .map_or(path.clone(), |(rest, home)| home.join(rest))
}
