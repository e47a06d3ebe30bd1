//! `turnwire acp`: an editor's agent, in front of any family.

mod asks;
mod connection;
mod diffs;
mod follower;
mod prompts;
mod settings;
mod updates;

use std::{collections::HashMap, path::PathBuf, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;
use turnwire::{
    ErrorKind, Family, Listing, Posture, Service, Session, SessionId, SessionInfo, SessionStatus,
    Turn, TurnStatus,
};

use self::{
    connection::{Call, Editor, Refusal, Reply},
    follower::Follower,
    prompts::Block,
    settings::EditorsServer,
};
use crate::{
    args::{AcpFlags, SessionFlags},
    exit::{Exit, Outcome},
    select, signals, spec, waiting,
};

const PAGE: usize = 100;
/// For each step of the exit that depends on another process.
const PARTING: Duration = Duration::from_secs(3);

struct Agent<'a> {
    service: &'a Service,
    flags: SessionFlags,
    ceiling: Posture,
    editor: Editor,
    key_prefix: String,
    open: HashMap<SessionId, OpenSession>,
}

struct OpenSession {
    session: Session,
    shown: watch::Receiver<u64>,
    /// The posture that the editor shows.
    mode: Posture,
    is_new: bool,
    /// The editor's prompts, of which some may have ended.
    turns: Vec<Turn>,
    _following: AbortOnDropHandle<()>,
}

#[derive(Deserialize)]
#[serde(tag = "method", content = "params", rename_all_fields = "camelCase")]
enum Request {
    #[serde(rename = "initialize")]
    Initialize {},
    #[serde(rename = "session/new")]
    New {
        cwd: PathBuf,
        #[serde(default)]
        mcp_servers: Vec<EditorsServer>,
    },
    #[serde(rename = "session/load")]
    Load {
        session_id: SessionId,
        #[serde(default)]
        mcp_servers: Vec<EditorsServer>,
    },
    #[serde(rename = "session/list")]
    List { cwd: Option<PathBuf>, cursor: Option<String> },
    #[serde(rename = "session/prompt")]
    Prompt { session_id: SessionId, prompt: Vec<Block> },
    #[serde(rename = "session/set_mode")]
    SetMode { session_id: SessionId, mode_id: Posture },
    #[serde(rename = "session/cancel")]
    Cancel { session_id: SessionId },
    #[serde(rename = "session/close")]
    Close { session_id: SessionId },
}

pub async fn serve(
    service: &Service,
    AcpFlags { max_posture, session: mut flags, .. }: AcpFlags,
) -> Outcome {
    let ceiling = max_posture.unwrap_or(Posture::Ask.max(flags.posture.unwrap_or(Posture::Ask)));
    flags.check_for_door(ceiling)?;
    flags.posture.get_or_insert(Posture::Ask.min(ceiling));
    let (mut signals, (editor, mut calls)) = (signals::listen()?, Editor::connect());
    let key_prefix = format!("acp-{}-", uuid::Uuid::new_v4().simple());
    let mut agent = Agent { service, flags, ceiling, editor, key_prefix, open: HashMap::new() };
    // One at a time, so that a cancel never overtakes its prompt.
    let answer_all = async {
        while let Some(call) = calls.recv().await {
            agent.answer(call).await;
        }
    };
    tokio::select! {
        () = answer_all => {}
        _ = signals.recv() => {}
    }
    // Only an engine that is at work is worth keeping.
    let delegating = waiting::on_sub_agents(service).await?;
    for OpenSession { session, .. } in agent.open.values() {
        if session
            .info()
            .await
            .is_ok_and(|info| info.status == SessionStatus::Idle && !delegating.contains(&info.id))
        {
            let _ = timeout(PARTING, session.release()).await;
        }
    }
    let _ = timeout(PARTING, agent.editor.flush()).await;
    Ok(Exit::Done)
}

impl Agent<'_> {
    async fn answer(&mut self, Call { id, method, params }: Call) {
        let params = if params.is_null() { json!({}) } else { params };
        let outcome = match serde_json::from_value(json!({"method": method, "params": params})) {
            Ok(request) => self.carry_out(request, id.clone().unwrap_or_default()).await,
            Err(error) if error.to_string().starts_with(&format!("unknown variant `{method}`")) => {
                Err(Refusal::no_method(&method))
            }
            Err(error) => Err(Refusal::invalid(error)),
        };
        if let Some((id, reply)) = id.zip(outcome.transpose()) {
            self.editor.reply(id, reply).await;
        }
    }

    /// `None` for a request that sends its own reply.
    async fn carry_out(&mut self, request: Request, id: Value) -> Reply<Option<Value>> {
        match request {
            Request::Initialize {} => return self.capabilities().map(Some),
            Request::List { cwd, cursor } => return self.list(cwd, cursor).await.map(Some),
            Request::New { cwd, mcp_servers } => {
                let mut spec = SessionFlags { cwd: Some(cwd), ..self.flags.clone() }
                    .new_spec(self.service.limits())?;
                if self.flags.family() == Family::CODEX {
                    spec = settings::with_servers(spec, &Default::default(), &mcp_servers);
                }
                self.show(self.service.create(spec).await?, &mcp_servers, id, true).await?;
            }
            Request::Load { session_id, mcp_servers } => {
                let session = self.service.session(&session_id).await?;
                let info = session.info().await?;
                if info.engine == Family::CODEX {
                    // One that is running keeps the servers that it has.
                    match session
                        .amend(|spec| settings::with_servers(spec, &info.meta, &mcp_servers))
                        .await
                    {
                        Err(error) if error.kind() != ErrorKind::Conflict => {
                            return Err(error.into());
                        }
                        _ => {}
                    }
                }
                self.show(session, &mcp_servers, id, false).await?;
            }
            Request::Prompt { session_id, prompt } => self.prompt(&session_id, prompt, id).await?,
            Request::SetMode { session_id, mode_id } => {
                self.require_posture(mode_id)?;
                let (service, open) = (self.service, self.find(&session_id)?);
                spec::change_posture(service, &open.session, mode_id).await?;
                open.mode = mode_id;
                return Ok(Some(json!({})));
            }
            Request::Cancel { session_id } => {
                let open = self.find(&session_id)?;
                // The running turn may be another's, or from before the editor restarted.
                if !open.end_own_turns().await? {
                    open.session.interrupt().await?;
                }
            }
            Request::Close { session_id } => {
                self.find(&session_id)?.close().await?;
                self.open.remove(&session_id);
                return Ok(Some(json!({})));
            }
        }
        Ok(None)
    }

    fn capabilities(&self) -> Reply {
        let media = select::engine(self.service, &self.flags.family())?.media;
        let takes = |kind: &str| media.iter().any(|media| media.starts_with(kind));
        Ok(json!({
            "protocolVersion": 1,
            "agentInfo": {"name": "turnwire", "version": env!("CARGO_PKG_VERSION")},
            "authMethods": [],
            "agentCapabilities": {
                "loadSession": true,
                "promptCapabilities": {"image": takes("image/"), "audio": takes("audio/"), "embeddedContext": true},
                "sessionCapabilities": {"list": {}, "close": {}},
            },
        }))
    }

    async fn list(&self, cwd: Option<PathBuf>, cursor: Option<String>) -> Reply {
        let mut listing = Listing::newest(PAGE).by_update();
        if let Some(cwd) = cwd {
            listing = listing.in_folder(cwd);
        }
        if let Some(cursor) = cursor {
            let place = cursor.split_once(' ').and_then(|(time, number)| {
                Some((humantime::parse_rfc3339(time).ok()?, number.parse().ok()?))
            });
            let (time, number) = place
                .ok_or(Refusal::invalid("`cursor` takes the `nextCursor` of the page before"))?;
            listing = listing.updated_before(time, number);
        }
        let (page, time) = (self.service.sessions(listing).await?, |info: &SessionInfo| {
            humantime::format_rfc3339_millis(info.updated).to_string()
        });
        let next = page.get(PAGE - 1).map(|last| format!("{} {}", time(last), last.number));
        // Editors make a session whenever a panel opens.
        let used = page.iter().filter(|info| info.last_seq > 0 && !info.is_repair);
        let sessions = used.map(|info| json!({"sessionId": info.id, "cwd": info.cwd, "title": info.title, "updatedAt": time(info)}));
        Ok(json!({"sessions": Vec::from_iter(sessions), "nextCursor": next}))
    }

    /// Replays the session, replies, and follows it from then on.
    async fn show(
        &mut self,
        session: Session,
        servers: &[EditorsServer],
        id: Value,
        is_new: bool,
    ) -> Reply<()> {
        let info = session.info().await?;
        let engine = select::engine(self.service, &info.engine)?;
        self.open.remove(&info.id);
        let mut follower =
            Follower::new(self.editor.clone(), session.clone(), &info, self.key_prefix.clone());
        follower.replay(info.last_seq).await?;
        if info.queued > 0 && info.posture <= self.ceiling && !info.is_repair {
            session.recover().await?;
        }
        let mut reply = json!({"modes": settings::modes(&engine, info.posture, self.ceiling)});
        if is_new {
            reply["sessionId"] = json!(info.id);
        }
        self.editor.reply(id, Ok(reply)).await;

        if info.engine != Family::CODEX && !servers.is_empty() {
            let names =
                Vec::from_iter(servers.iter().map(|server| server.name.as_str())).join(", ");
            let note = format!(
                "{} is not given the editor's MCP servers ({names}); add them in its own settings.\n\n",
                info.engine
            );
            self.editor
                .update(&info.id, updates::chunk("agent_thought_chunk", "servers", &note))
                .await;
        }
        let (shown, editor, followed) =
            (follower.shown.subscribe(), self.editor.clone(), session.clone());
        let following = tokio::spawn(async move {
            let offer = async {
                editor.update(followed.id(), prompts::commands(&followed, &engine).await).await
            };
            if let (Err(error), ()) = tokio::join!(follower.follow(), offer) {
                tracing::debug!("a session is no longer followed: {error}");
            }
        });
        self.open.insert(
            info.id,
            OpenSession {
                session,
                shown,
                mode: info.posture,
                is_new,
                turns: Vec::new(),
                _following: AbortOnDropHandle::new(following),
            },
        );
        Ok(())
    }

    async fn prompt(&mut self, session: &SessionId, blocks: Vec<Block>, id: Value) -> Reply<()> {
        let session = self.find(session)?.session.clone();
        let info = session.info().await?;
        let shown_mode = std::mem::replace(&mut self.find(&info.id)?.mode, info.posture);
        if shown_mode != info.posture {
            let update =
                json!({"sessionUpdate": "current_mode_update", "currentModeId": info.posture});
            self.editor.update(&info.id, update).await;
        }
        self.require_posture(info.posture)?;
        if shown_mode < info.posture {
            return Err(Refusal::failed(format!(
                "the session's posture was widened to {} elsewhere; choose a mode, and send the prompt again",
                info.posture
            )));
        }
        // A person is here to try again, and would otherwise wait behind the hold without end.
        if info.held.is_some() {
            session.proceed().await?;
        }
        let key = format!("{}{}", self.key_prefix, uuid::Uuid::new_v4().simple());
        let turn =
            prompts::send(&session, blocks, |prompt| self.flags.with_budget(prompt.key(key)))
                .await?;
        let (editor, open) = (self.editor.clone(), self.find(session.id())?);
        open.turns.push(turn.clone());
        let shown = open.shown.clone();
        tokio::spawn(async move {
            editor.reply(id, stop_reason(&session, &turn, info.last_seq, shown).await).await
        });
        Ok(())
    }

    fn require_posture(&self, posture: Posture) -> Reply<()> {
        let refusal = || {
            Refusal::invalid(format!(
                "the posture {posture} needs --max-posture {posture}; choose a narrower mode"
            ))
        };
        (posture <= self.ceiling).then_some(()).ok_or_else(refusal)
    }

    fn find(&mut self, id: &SessionId) -> Reply<&mut OpenSession> {
        self.open
            .get_mut(id)
            .ok_or_else(|| Refusal::invalid(format!("session {id} is not open; load it first")))
    }
}

impl OpenSession {
    /// Says whether there were any.
    async fn end_own_turns(&mut self) -> Reply<bool> {
        let mut has_own = false;
        while let Some(turn) = self.turns.pop() {
            if turn.result().await?.is_none() {
                has_own = true;
                turn.interrupt().await?;
            }
        }
        Ok(has_own)
    }

    async fn close(&mut self) -> Reply<()> {
        self.end_own_turns().await?;
        // Editors make a session whenever a panel opens, and it may have a worktree.
        if self.is_new && self.session.info().await?.last_seq == 0 {
            self.session.forget().await?;
        }
        drop(self.session.release());
        Ok(())
    }
}

/// Returns once the turn, which was sent after the event `after`, has ended and the editor has been sent all of it.
async fn stop_reason(
    session: &Session,
    turn: &Turn,
    mut after: u64,
    mut shown: watch::Receiver<u64>,
) -> Reply {
    let result = loop {
        tokio::select! {
            result = turn.wait() => break result?,
            stall = waiting::next_stall(session, turn, &mut after) => {
                // An editor can show a held prompt only as one that hangs.
                if let Some(cause) = stall? {
                    turn.interrupt().await?;
                    return Err(Refusal::failed(format!("the prompt was not sent: {cause}")));
                }
            }
        }
    };
    let last = session.info().await?.last_seq;
    let _ = shown.wait_for(|shown| *shown >= last).await;
    let reason = match (result.status, result.code.as_deref()) {
        (_, Some("budget_spent")) => "max_turn_requests",
        (TurnStatus::Completed | TurnStatus::Merged, _) => "end_turn",
        (TurnStatus::Interrupted | TurnStatus::Cancelled, _) => "cancelled",
        _ => return Err(Refusal::failed(updates::ending(&result).unwrap_or_default())),
    };
    Ok(json!({"stopReason": reason}))
}
