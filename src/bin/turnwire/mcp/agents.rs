//! The sessions that one client has started, and what its tools do with them.

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use turnwire::{
    ApprovalPolicy, Family, Posture, Prompt, Service, Session, SessionId, SessionStatus, Turn,
    server::{Policy, PolicyCheck},
};

use super::{Depth, tools::*};
use crate::{
    args::{McpFlags, SessionFlags},
    exit::{Failure, Outcome},
    render::{Piece, Renderer},
    waiting, work,
};

/// Less than the minute after which codex gives a call up.
const WAIT_SECONDS: f64 = 45.0;
const LONGEST_WAIT_SECONDS: f64 = 3600.0;
/// Of an answer, a patch or a page. All of it goes into a model's context.
const MOST_CHARS: usize = 40_000;

pub struct Agents {
    service: Service,
    policy: PolicyCheck,
    flags: McpFlags,
    depth: Depth,
    /// Each with the last prompt that it was sent.
    started: Mutex<Started>,
}

type Started = IndexMap<SessionId, (Session, Turn)>;

impl Agents {
    pub fn new(service: &Service, mut flags: McpFlags, depth: Depth) -> Outcome<Self> {
        flags.session.check_for_door(flags.max_posture)?;
        flags.session.cwd = flags.session.cwd.map(std::path::absolute).transpose()?;
        if flags.allow.is_empty() {
            flags.allow.push(flags.session.folder().into());
        }
        let policy = flags.allow.iter().try_fold(Policy::new(flags.max_posture), Policy::allow)?;
        let policy = PolicyCheck::new(service.clone(), policy)?;
        Ok(Self { service: service.clone(), policy, flags, depth, started: Mutex::default() })
    }

    /// `cancelled` ends only a wait.
    pub async fn carry_out(&self, call: ToolCall, cancelled: &CancellationToken) -> Outcome<Value> {
        // A wait ends early for an ask or a hold that comes after this event.
        let (mut seen, mut skip) = (0, 0);
        let ((session, turn), seconds) = match call {
            ToolCall::StartAgent(new) => (self.start(&new).await?, new.wait_seconds),
            ToolCall::SendPrompt(SendPrompt { session, prompt, wait_seconds }) => {
                let session = self.find(&session).await?.0;
                seen = session.info().await?.last_seq;
                (self.send(&mut *self.started.lock().await, session, &prompt).await?, wait_seconds)
            }
            ToolCall::WaitForTurn(WaitForTurn { session, turn, wait_seconds, offset }) => {
                let (session, last) = self.find(&session).await?;
                (seen, skip) = (session.info().await?.last_seq, offset.unwrap_or(0));
                let turn =
                    if let Some(id) = turn { session.turn(&id.parse()?).await? } else { last };
                ((session, turn), wait_seconds)
            }
            ToolCall::ListSessions(Nothing {}) => return self.list().await,
            ToolCall::ReadTranscript(ReadTranscript { session, after }) => {
                return page(&self.find(&session).await?.0, after.unwrap_or(0)).await;
            }
            ToolCall::ShowDiff(OneTurn { session, turn, offset }) => {
                return diff(&self.find(&session).await?.0, turn, offset.unwrap_or(0)).await;
            }
            ToolCall::StopSession(OneSession { session }) => {
                self.find(&session).await?.0.stop().await?;
                return Ok(json!({"session": session, "status": "stopped"}));
            }
        };
        let patience = Duration::from_secs_f64(
            seconds.unwrap_or(WAIT_SECONDS).clamp(0.0, LONGEST_WAIT_SECONDS),
        );
        tokio::select! {
            _ = tokio::time::timeout(patience, turn.wait()) => {}
            _ = waiting::next_stall(&session, &turn, &mut seen) => {}
            () = cancelled.cancelled() => {}
        }
        standing(&session, &turn, skip).await
    }

    async fn start(&self, new: &StartAgent) -> Outcome<(Session, Turn)> {
        if self.depth.is_spent() {
            return Err(Failure::usage(
                "agents are nested as deeply as --max-depth allows; do this task yourself",
            ));
        }
        let mut flags = self.flags.session.clone();
        let usual = flags.family();
        let engine = new.engine.as_ref().map_or(usual.clone(), Family::new);
        if engine != usual {
            flags = SessionFlags {
                model: None,
                config: Vec::new(),
                profile: None,
                connect: None,
                ..flags
            };
        }
        let posture =
            new.posture.or(flags.posture).unwrap_or(Posture::ReadLocal.min(self.flags.max_posture));
        if posture < Posture::WorkspaceWrite {
            (flags.add_dir, flags.network) = (Vec::new(), false);
        }
        flags.worktree |= new.worktree == Some(true);
        let cwd = self.policy.admit(
            &engine,
            posture,
            new.cwd.as_deref().unwrap_or(flags.folder()),
            flags.worktree,
        )?;
        (flags.engine, flags.cwd, flags.posture) =
            (Some(engine.to_string()), Some(cwd), Some(posture));

        let mut started = self.started.lock().await;
        self.require_room(&started, None).await?;
        let session = self
            .service
            .create(flags.new_spec(self.service.limits())?.meta("started_by", "mcp"))
            .await?;
        let sent = self.send(&mut started, session.clone(), &new.prompt).await;
        if sent.is_err() {
            session.forget().await?;
        }
        sent
    }

    async fn send(
        &self,
        started: &mut Started,
        session: Session,
        text: &str,
    ) -> Outcome<(Session, Turn)> {
        self.require_room(started, Some(session.id())).await?;
        let can_ask = session.info().await?.posture >= Posture::Ask;
        let prompt = Prompt::text(text).approve(if can_ask {
            ApprovalPolicy::Ask
        } else {
            ApprovalPolicy::Decline
        });
        let turn = self.policy.send(&session, self.flags.session.with_budget(prompt)).await?;
        // An idle engine would not count among those at work.
        drop(session.release_after_sub_agents());
        started.insert(session.id().clone(), (session.clone(), turn.clone()));
        Ok((session, turn))
    }

    async fn require_room(&self, started: &Started, besides: Option<&SessionId>) -> Outcome<()> {
        let (mut working, delegating) = (Vec::new(), waiting::on_sub_agents(&self.service).await?);
        for (id, (session, _)) in started.iter().filter(|(id, _)| Some(*id) != besides) {
            let is_at_work = session.info().await.is_ok_and(|info| match info.held {
                // Only this hold never ends by itself.
                Some(hold) => hold.code != "budget_spent" && info.queued > 0,
                None => info.status != SessionStatus::Idle,
            });
            working.extend((is_at_work || delegating.contains(id)).then(|| id.as_str()));
        }
        if working.len() >= self.flags.max_agents {
            let (count, ids) = (working.len(), working.join(", "));
            return Err(Failure::usage(format!(
                "{count} agents are at work, the most that --max-agents allows; wait for one or stop it: {ids}"
            )));
        }
        Ok(())
    }

    async fn find(&self, id: &str) -> Outcome<(Session, Turn)> {
        let found = self
            .started
            .lock()
            .await
            .iter()
            .find(|(other, _)| other.as_str() == id)
            .map(|(_, found)| found.clone());
        found.ok_or_else(|| {
            Failure::usage(format!("you have started no session {id:?}; list_sessions has yours"))
        })
    }

    async fn list(&self) -> Outcome<Value> {
        let mut sessions = Vec::new();
        for (session, _) in self.started.lock().await.values() {
            // A person may have had it forgotten.
            sessions.extend(session.info().await.ok().map(|info| {
                json!({
                    "session": info.id, "title": info.title, "engine": info.engine, "cwd": info.cwd, "posture": info.posture,
                    "status": info.status, "last_turn": info.last_turn, "usage": info.usage, "worktree": info.worktree,
                })
            }));
        }
        Ok(json!({"sessions": sessions}))
    }
}

async fn standing(session: &Session, turn: &Turn, offset: usize) -> Outcome<Value> {
    let (info, result) = (session.info().await?, turn.result().await?);
    let mut reply = json!({"session": info.id, "turn": turn.id(), "worktree": info.worktree});
    match result {
        Some(result) => {
            (reply["status"], reply["answer"]) = (
                result.status.as_str().into(),
                result.text.map(|text| clip(&text, Some(offset))).into(),
            );
            (reply["code"], reply["error"]) = (result.code.into(), result.error.into());
        }
        None if let Some(hold) = info.held => {
            (reply["status"], reply["error"]) = ("held".into(), hold.message.into())
        }
        None if let Some(ask) = session.open_asks().await?.first() => {
            let (what, id) = (ask.script.as_ref().unwrap_or(&ask.title), ask.id());
            let note = format!(
                "a person must answer this, on the page or with `turnwire answer {} {id} DECISION`: {what:.500}",
                info.id
            );
            (reply["status"], reply["note"]) = ("waiting".into(), note.into());
        }
        None => {
            (reply["status"], reply["note"]) =
                ("running".into(), "call wait_for_turn for its answer".into())
        }
    }
    if let Some(keys) = reply.as_object_mut() {
        keys.retain(|_, value| !value.is_null());
    }
    Ok(reply)
}

async fn diff(session: &Session, turn: Option<String>, offset: usize) -> Outcome<Value> {
    let diff = work::diff(session, turn.as_deref().map(str::parse).transpose()?).await?;
    let files = Vec::from_iter(diff.files.iter().map(work::file_line));
    Ok(json!({"files": clip(&files.join("\n"), None), "diff": clip(&diff.diff, Some(offset))}))
}

async fn page(session: &Session, mut after: u64) -> Outcome<Value> {
    let (mut renderer, mut text) = (Renderer::verbose(), String::new());
    while let events @ [_, ..] = &session.transcript(after, 256).await?[..] {
        for event in events {
            if text.len() >= MOST_CHARS {
                return Ok(json!({"text": text, "next": after}));
            }
            after = event.seq();
            let shown = (!event.kind().ends_with("_delta"))
                .then(|| renderer.render(event))
                .into_iter()
                .flatten();
            let pieces = shown.map(|piece| match piece {
                Piece::Answer(answer) => answer,
                Piece::Line(line) | Piece::Outcome(line) => {
                    format!("{}\n", anstream::adapter::strip_str(&line))
                }
            });
            text += &clip(&String::from_iter(pieces), None);
        }
    }
    Ok(json!({"text": text}))
}

/// As many characters as one reply takes. `offset` is where to begin, for a text whose rest can be asked for.
fn clip(text: &str, offset: Option<usize>) -> String {
    let mut rest = text.chars().skip(offset.unwrap_or(0));
    let part = String::from_iter(rest.by_ref().take(MOST_CHARS));
    match (rest.count(), offset) {
        (0, _) => part,
        (left, None) => format!("{part}\n[{left} more characters are left out]\n"),
        (left, Some(offset)) => format!(
            "{part}\n[{left} more characters follow; give the offset {}]\n",
            offset + MOST_CHARS
        ),
    }
}
