//! Making sessions and acting on them.

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::{Value, json};

use super::{Local, summary};
use crate::{
    Answer, AskType, Attachment, Decision, Family, HostTool, Posture, Prompt, Session, SessionId,
    SessionInfo, SessionSpec, Turn,
    server::{
        backend::Act,
        bodies::{Amendment, Chosen, NewAnswer, NewPrompt, NewSession, Upload},
        problem::{Problem, Reply},
    },
};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

impl Local {
    pub(super) async fn create(&self, new: NewSession) -> Reply<Value> {
        self.here(new.host)?;
        if new.labels.is_some_and(|labels| !labels.is_empty()) {
            return Err(Problem::new(
                503,
                "no_host",
                "no host fits: only the hosts of a hub have labels",
            ));
        }
        let (engine, folder) = (new.engine.unwrap_or(Family::CODEX), self.policy.folder(&new.cwd)?);
        let fallback = if self.policy.reaches(Posture::ReadLocal) {
            Posture::ReadLocal
        } else {
            Posture::Converse
        };
        let answerable = new.can_answer.unwrap_or_default();
        if answerable.contains(&AskType::Permissions) {
            self.policy.require(Posture::Ask, "granting permissions")?;
        } else if new.adopt.is_some() {
            self.policy.require(Posture::Ask, "adopting a conversation that may be anyone's")?;
        }
        let settings = Amendment {
            posture: new.posture.or(Some(fallback)),
            model: new.model,
            instructions: new.instructions,
            config: new.config,
            cwd: None,
            add_dirs: new.add_dirs,
            network: new.network,
            profile: new.profile,
        };
        let mut spec = self.amendment(&engine, settings)?(SessionSpec::new(engine, folder));
        if let Some(id) = new.id {
            spec = spec.id(id);
        }
        if let Some(adopt) = new.adopt {
            spec = spec.adopt(adopt);
        }
        for ask_type in answerable {
            spec = spec.can_answer(ask_type);
        }
        for tool in new.tools.unwrap_or_default() {
            spec = spec.tool(HostTool::new(tool.name, tool.description, tool.input_schema));
        }
        self.show(&self.service.create(spec).await?).await
    }

    pub(super) async fn act(&self, id: &SessionId, owner: Option<&str>, act: Act) -> Reply<Value> {
        let (session, info) = self.find(id).await?;
        self.authorize(&info, owner, &act)?;
        let _claim = match act {
            Act::Prompt(_) | Act::Compact | Act::Proceed => self.claim_folder(&info).await?,
            _ => Vec::new(),
        };
        match act {
            Act::Show => return self.detail(&session, &info).await,
            Act::Amend(change) => {
                session.amend(self.amendment(&info.engine, change)?).await?;
                return self.show(&session).await;
            }
            Act::Forget => return Ok(session.forget().await.map(|()| Value::Null)?),
            Act::Prompt(new) => return Ok(accepted(session.send(prompt(*new)?).await?)),
            Act::Turn(turn) => {
                let turn = session.turn(&turn).await?;
                return Ok(
                    json!({"turn": turn.id(), "after": turn.cursor(), "result": turn.result().await?}),
                );
            }
            Act::Fork => return self.show(&session.fork().await?).await,
            Act::Compact => return Ok(accepted(session.compact().await?)),
            Act::Proceed => {
                return Ok(
                    json!({"turns": Vec::from_iter(session.proceed().await?.iter().map(Turn::id))}),
                );
            }
            Act::Attend => {
                return Ok(
                    json!({"again_ms": self.owners.attend(id, owner).map(|pause| pause.as_millis() as u64)}),
                );
            }
            Act::Verdict => {
                self.owners.attend(id, owner);
                return self.verdict(&session).await;
            }
            Act::Cancel => {
                session.stop().await?;
                return self.verdict(&session).await;
            }
            Act::Undo { force } => {
                let restored = if force {
                    self.service.force_undo(id).await?
                } else {
                    self.service.undo(id).await?
                };
                return Ok(json!({"restored": restored}));
            }
            Act::Answer(ask, new) => session.answer(&ask, answer(new)?).await?,
            Act::Interrupt(Some(turn)) => session.turn(&turn).await?.interrupt().await?,
            Act::Interrupt(None) => session.interrupt().await?,
            Act::Stop => session.stop().await?,
            Act::Release => drop(session.release()),
        }
        Ok(json!({}))
    }

    fn authorize(&self, info: &SessionInfo, owner: Option<&str>, act: &Act) -> Reply<()> {
        match act {
            Act::Verdict | Act::Cancel | Act::Undo { .. } if !info.is_repair => {
                return Err(Problem::new(
                    404,
                    "not_found",
                    format!("session {} is not a repair", info.id),
                ));
            }
            Act::Amend(_) if info.is_repair => {
                return Err(Problem::invalid("a repair's settings are fixed"));
            }
            Act::Undo { .. } => self.policy.require(Posture::Ask, "undoing a repair")?,
            Act::Answer(..) if info.is_repair => self.policy.require(Posture::Ask, "a repair")?,
            Act::Amend(_)
            | Act::Prompt(_)
            | Act::Answer(..)
            | Act::Fork
            | Act::Compact
            | Act::Proceed => self.require_drivable(info)?,
            _ => {}
        }
        let ends_it = matches!(
            act,
            Act::Cancel
                | Act::Stop
                | Act::Forget
                | Act::Interrupt(_)
                | Act::Answer(_, NewAnswer { decision: Some(Decision::Cancel), .. })
        );
        if ends_it && info.is_repair { self.owners.require(info, owner) } else { Ok(()) }
    }

    /// A link may have taken the folder's place since the session was made.
    pub(super) fn require_drivable(&self, info: &SessionInfo) -> Reply<()> {
        if info.cwd.exists() {
            self.policy.folder(&info.cwd)?;
        }
        if info.posture.can_write() {
            info.add_dirs
                .iter()
                .filter(|folder| folder.exists())
                .try_for_each(|folder| self.policy.folder(folder).map(drop))?;
        }
        self.require_widening(info.network && info.posture.can_write(), info.profile.is_some())?;
        self.require_posture(&info.engine, info.posture)
    }

    /// Through the network a command reaches this server, and a profile can start programs.
    fn require_widening(&self, has_network: bool, has_profile: bool) -> Reply<()> {
        let wanted = [(has_network, "opening the network"), (has_profile, "a codex profile")];
        wanted
            .into_iter()
            .filter(|(is_wanted, _)| *is_wanted)
            .try_for_each(|(_, what)| self.policy.require(Posture::Ask, what))
    }

    fn amendment(
        &self,
        engine: &Family,
        change: Amendment,
    ) -> Reply<impl FnOnce(SessionSpec) -> SessionSpec + use<>> {
        change.posture.map(|posture| self.require_posture(engine, posture)).transpose()?;
        let config = self.policy.settings(change.config, false)?;
        self.require_widening(change.network == Some(true), change.profile.is_some())?;
        let cwd = change.cwd.map(|folder| self.policy.folder(&folder)).transpose()?;
        let added = change.add_dirs.iter().flatten().map(|folder| self.policy.folder(folder));
        let added = added.collect::<Reply<Vec<_>>>()?;
        Ok(move |mut spec: SessionSpec| {
            if let Some(cwd) = cwd {
                spec = spec.cwd(cwd);
            }
            for folder in added {
                spec = spec.add_dir(folder);
            }
            if let Some(network) = change.network {
                spec = spec.network(network);
            }
            if let Some(profile) = change.profile {
                spec = spec.profile(profile);
            }
            if let Some(posture) = change.posture {
                spec = spec.posture(posture);
            }
            if let Some(model) = change.model {
                spec = spec.model(model);
            }
            if let Some(instructions) = change.instructions {
                spec = spec.instructions(instructions);
            }
            config.into_iter().fold(spec, |spec: SessionSpec, (key, value)| spec.config(key, value))
        })
    }

    async fn show(&self, session: &Session) -> Reply<Value> {
        self.detail(session, &session.info().await?).await
    }

    async fn detail(&self, session: &Session, info: &SessionInfo) -> Reply<Value> {
        let (mut shown, mut pending) = (summary(info, &self.name, true), pending(session).await?);
        (shown["asks"], shown["queue"], shown["undelivered"]) =
            (pending["asks"].take(), pending["queue"].take(), json!([]));
        Ok(shown)
    }
}

pub async fn pending(session: &Session) -> crate::Result<Value> {
    let queue = Vec::from_iter(session.queue().await?.into_iter().map(accepted));
    Ok(json!({"asks": session.open_asks().await?, "queue": queue}))
}

fn accepted(turn: Turn) -> Value {
    json!({"turn": turn.id(), "after": turn.cursor()})
}

fn prompt(new: NewPrompt) -> Reply<Prompt> {
    let mut prompt = Prompt::text(new.text.unwrap_or_default());
    for Upload { name, mut data, .. } in new.attachments.unwrap_or_default() {
        // `base64` wraps its lines.
        data.retain(|c| !c.is_ascii_whitespace());
        let bytes = BASE64.decode(data).map_err(|error| {
            Problem::invalid(format!("the data of {name:?} is not base64: {error}"))
        })?;
        prompt = prompt.attach(Attachment::new(name, bytes));
    }
    if let Some(id) = new.id {
        prompt = prompt.id(id);
    }
    if let Some(key) = new.key {
        prompt = prompt.key(key);
    }
    if let Some(mode) = new.mode {
        prompt = prompt.mode(mode);
    }
    if let Some(approve) = new.approve {
        prompt = prompt.approve(approve);
    }
    if let Some(model) = new.model {
        prompt = prompt.model(model);
    }
    if let Some(effort) = new.effort {
        prompt = prompt.effort(effort);
    }
    if let Some(schema) = new.output_schema {
        prompt = prompt.output_schema(schema);
    }
    Ok(prompt)
}

fn answer(new: NewAnswer) -> Reply<Answer> {
    match (new.decision, new.answers, new.content) {
        (Some(decision), None, None) => Ok(decision.into()),
        (None | Some(Decision::Accept), Some(answers), None) if !answers.is_empty() => {
            Ok(Answer::questions(answers.into_iter().flat_map(|(id, chosen)| {
                let texts = match chosen {
                    Chosen::One(text) => vec![text],
                    Chosen::Several(texts) => texts,
                };
                texts.into_iter().map(move |text| (id.clone(), text))
            })))
        }
        (Some(Decision::Decline), None, Some(Value::String(text))) => Ok(Answer::tool_error(text)),
        (None | Some(Decision::Accept), None, Some(Value::String(text))) => {
            Ok(Answer::tool_output(text))
        }
        (None | Some(Decision::Accept), None, Some(form)) => Ok(Answer::form(form)),
        _ => Err(Problem::invalid(
            "give a `decision`, the `answers` to questions, or the `content` of a form or a host tool",
        )),
    }
}
