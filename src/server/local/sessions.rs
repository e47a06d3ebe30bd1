//! Making sessions and acting on them.

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;

use super::{Local, work};
use crate::{
    Answer, Attachment, Budget, Decision, Family, HostTool, Posture, Prompt, Rule, Session,
    SessionId, SessionInfo, SessionSpec, Worktree,
    payload::FileOutcomes,
    server::{
        backend::Act,
        bodies::{
            Amendment, Chosen, FileQuery, LIST_PAGE, NewAnswer, NewPrompt, NewSession, NewWorktree,
            Time, Upload, page_length,
        },
        needs::Effect,
        problem::{Problem, Reply},
        replies::{
            Accepted, Attendance, Done, Files, McpServers, Pending, Restored, SessionDetail,
            Skills, Summary, TurnDetail, Turns, Verbatim, to_value,
        },
    },
};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

impl Local {
    pub(super) async fn create(&self, new: NewSession) -> Reply<SessionDetail> {
        if new.labels.is_some_and(|labels| !labels.is_empty()) {
            return Err(Problem::new(
                503,
                "no_host",
                "no host fits: only the hosts of a hub have labels",
            ));
        }
        let (engine, folder) = (new.engine.unwrap_or(Family::CODEX), self.policy.folder(&new.cwd)?);
        let posture = match new.posture {
            Some(posture) => posture,
            None => self.default_posture(&engine)?,
        };
        let settings = Amendment {
            posture: Some(posture),
            model: new.model,
            instructions: new.instructions,
            config: new.config,
            cwd: None,
            add_dirs: new.add_dirs,
            network: new.network,
            profile: new.profile,
            checkpoints: new.checkpoints,
            budget: new.budget,
            rules: new.rules,
            ask_timeout: new.ask_timeout,
            title: new.title,
            meta: new
                .meta
                .map(|meta| meta.into_iter().map(|(key, value)| (key, Some(value))).collect()),
        };
        let (_, ceiling) = self.service.config().max_budgets();
        let mut spec = self.amendment(settings)?(SessionSpec::new(engine, folder).budget(ceiling));
        if let Some(id) = new.id {
            spec = spec.id(id);
        }
        if let Some(NewWorktree { base, branch, setup }) = new.worktree {
            let mut worktree = Worktree::new();
            if let Some(base) = base {
                worktree = worktree.base(base);
            }
            if let Some(branch) = branch {
                worktree = worktree.branch(branch);
            }
            if let Some(setup) = setup {
                worktree = worktree.setup(setup);
            }
            spec = spec.worktree(worktree);
        }
        if let Some(adopt) = new.adopt {
            spec = spec.adopt(adopt);
        }
        for ask_type in new.can_answer.unwrap_or_default() {
            spec = spec.can_answer(ask_type);
        }
        for tool in new.tools.unwrap_or_default() {
            spec = spec.tool(HostTool::new(tool.name, tool.description, tool.input_schema));
        }
        self.show(&self.service.create(spec).await?).await
    }

    fn default_posture(&self, engine: &Family) -> Reply<Posture> {
        let posture = if self.policy.reaches(Posture::ReadLocal) {
            Posture::ReadLocal
        } else {
            Posture::Converse
        };
        self.require_posture(engine, posture).map(|()| posture)
    }

    pub(super) async fn act(&self, id: &SessionId, owner: Option<&str>, act: Act) -> Reply<Value> {
        let (session, info) = self.find(id).await?;
        let (id, needs) = (session.id(), act.needs());
        self.authorize_session(&needs, &info, owner)?;
        let _reserved = if needs.effect == Effect::RunsTurn {
            self.claim_folder(&info).await?
        } else {
            Vec::new()
        };
        let done = |()| to_value(Done {});
        Ok(match act {
            Act::Show => to_value(self.detail(&session, info).await?),
            Act::Amend(change) => {
                let may_lift_hold = change.budget.is_some() && info.held.is_some();
                session.amend(self.amendment(*change)?).await?;
                if may_lift_hold {
                    self.recover(&info).await?;
                }
                to_value(self.show(&session).await?)
            }
            Act::Forget => session.forget().await.and_then(to_value),
            Act::Prompt(new) => to_value(Accepted::from(session.send(prompt(*new)?).await?)),
            Act::Turn(id) => {
                let turn = session.turn(&id).await?;
                to_value(TurnDetail {
                    undelivered_text: None,
                    turn: id,
                    after: turn.cursor(),
                    result: turn.result().await?,
                })
            }
            Act::Fork => to_value(self.show(&session.fork().await?).await?),
            Act::ForkWith(asked) => to_value(self.show(&work::fork(&session, asked).await?).await?),
            Act::Diff(asked) => to_value(work::diff(&session, asked).await?),
            Act::Rewind(asked) => to_value(work::rewind(&session, asked).await?),
            Act::Commit(asked) => to_value(session.commit(asked.message.as_deref()).await?),
            Act::Merge => to_value(session.merge().await?),
            Act::Skills => to_value(Skills { skills: session.skills().await? }),
            Act::Files(FileQuery { q, limit }) => {
                let files = session
                    .find_files(&q.unwrap_or_default(), page_length(limit, LIST_PAGE)?)
                    .await?;
                to_value(Files { files })
            }
            Act::McpServers => to_value(McpServers { servers: session.mcp_servers().await? }),
            Act::Compact => to_value(Accepted::from(session.compact().await?)),
            Act::Proceed => {
                let turns = session.proceed().await?.iter().map(|turn| turn.id().clone()).collect();
                to_value(Turns { turns })
            }
            Act::Attend => {
                let again_ms = self.owners.attend(id, owner).map(|pause| pause.as_millis() as u64);
                to_value(Attendance { again_ms })
            }
            Act::Verdict => {
                self.owners.attend(id, owner);
                to_value(self.verdict(&session).await?)
            }
            Act::Cancel => {
                session.stop().await?;
                to_value(self.verdict(&session).await?)
            }
            Act::Undo { force } => {
                let outcomes = self.service.undo_and_report(id, force).await?;
                let (restored, FileOutcomes { removed, kept, .. }) = (outcomes.touched(), outcomes);
                to_value(Restored { restored, removed, kept })
            }
            Act::Answer(ask, new) => session.answer(&ask, answer(new)?).await.and_then(done),
            Act::Interrupt(Some(turn)) => {
                session.turn(&turn).await?.interrupt().await.and_then(done)
            }
            Act::Interrupt(None) => session.interrupt().await.and_then(done),
            Act::Stop => session.stop().await.and_then(done),
            Act::Release => {
                drop(session.release());
                to_value(Done {})
            }
        }?)
    }

    /// Its folders are stored with their links followed.
    fn amendment(
        &self,
        change: Amendment,
    ) -> Reply<impl FnOnce(SessionSpec) -> SessionSpec + use<>> {
        let cwd = change.cwd.map(|folder| self.policy.folder(&folder)).transpose()?;
        let added = change.add_dirs.iter().flatten().map(|folder| self.policy.folder(folder));
        let added = added.collect::<Reply<Vec<_>>>()?;
        let ask_timeout = change.ask_timeout.map(Time::duration).transpose()?;
        let (_, ceiling) = self.service.config().max_budgets();
        Ok(move |mut spec: SessionSpec| {
            if let Some(budget) = &change.budget {
                spec = spec.budget(Budget::from(budget).or(ceiling));
            }
            if let Some(rules) = change.rules {
                spec = spec.rules(rules.into_iter().map(Rule::from));
            }
            if let Some(ask_timeout) = ask_timeout {
                spec = spec.ask_timeout(ask_timeout);
            }
            if let Some(title) = change.title {
                spec = spec.title(title);
            }
            for (key, value) in change.meta.unwrap_or_default() {
                spec = spec.meta(key, value.unwrap_or_default());
            }
            if let Some(cwd) = cwd {
                spec = spec.cwd(cwd);
            }
            for folder in added {
                spec = spec.add_dir(folder);
            }
            if let Some(network) = change.network {
                spec = spec.network(network);
            }
            if let Some(is_on) = change.checkpoints {
                spec = spec.checkpoints(is_on);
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
            for (key, value) in change.config.unwrap_or_default() {
                spec = spec.config(key, value);
            }
            spec
        })
    }

    async fn show(&self, session: &Session) -> Reply<SessionDetail> {
        self.detail(session, session.info().await?).await
    }

    async fn detail(&self, session: &Session, info: SessionInfo) -> Reply<SessionDetail> {
        Ok(SessionDetail {
            summary: self.summary(info),
            pending: pending(session).await?,
            undelivered: Vec::new(),
        })
    }

    pub(super) fn summary(&self, info: SessionInfo) -> Summary {
        Summary { info, host: self.name.clone(), host_online: true }
    }
}

pub async fn pending(session: &Session) -> crate::Result<Pending> {
    let queue = session.queue().await?.into_iter().map(Accepted::from).collect();
    let asks =
        session.open_asks().await?.iter().map(Verbatim::new).collect::<crate::Result<_>>()?;
    let rules = session.rules().await?.iter().map(Verbatim::new).collect::<crate::Result<_>>()?;
    Ok(Pending { asks, queue, rules })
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
    if let Some(review) = new.review {
        prompt = prompt.review(review);
    }
    if let Some(budget) = &new.budget {
        prompt = prompt.budget(Budget::from(budget));
    }
    prompt = prompt.plan(new.plan == Some(true));
    Ok(new.skills.into_iter().flatten().fold(prompt, Prompt::skill))
}

fn answer(new: NewAnswer) -> Reply<Answer> {
    match (new.decision, new.answers, new.content) {
        (Some(Decision::Decline), None, None) if let Some(message) = new.message => {
            Ok(Answer::decline_with(message))
        }
        _ if new.message.is_some() => {
            Err(Problem::invalid("a `message` goes with the decision `decline` alone"))
        }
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
