//! Lists an engine's own conversations, and brings an adopted one's turns into its transcript.

use std::collections::{HashMap, HashSet};

use super::{
    Service, bounds,
    family::{Ability, Protocol, claude, claude_conversation, opencode},
    intake,
    leasing::own_environment,
    pool::Lease,
    shared::Shared,
    work::blocking,
};
use crate::{
    EngineThread, Error, Family, Payload, Result, SessionSpec, ThreadListing, TurnResult,
    driver::session::Capture,
    payload::{Input, Message, Origin, Phase, ToolResult, ToolStatus, TurnStart},
    plumbing::random,
    store::{Adoption, NewSession},
    vocabulary::PastTurn,
    wire::{self, codex::params::Call},
};

/// Of a longer conversation, only the newest turns are brought in.
const MOST_TURNS: usize = 1000;

impl Service {
    /// The conversations that an engine keeps, whoever began them, newest first. Each can be
    /// [adopted](SessionSpec::adopt).
    pub async fn threads(
        &self,
        family: &Family,
        mut listing: ThreadListing,
    ) -> Result<Vec<EngineThread>> {
        let (shared, row, engine) = (&self.shared, self.config().row(family)?, family.clone());
        row.require(Ability::Threads)?;
        bounds::search(&listing.search)?;
        intake::canonicalize_each(&mut listing.roots);
        let mut threads = match row.protocol {
            Protocol::AppServer => shared.codex_threads(family, &listing).await?,
            Protocol::StreamJson => {
                let home = claude::home(&shared.config.environment);
                let all = move || claude_conversation::threads(engine, &home);
                blocking(move || Ok(chosen(all(), &listing))).await?
            }
            Protocol::Acp => {
                let spec = SessionSpec::new(engine, "");
                let printed =
                    shared.opencode_prints(&spec, &wire::opencode::history::LIST_ARGUMENTS).await?;
                chosen(wire::opencode::history::threads(family, &printed), &listing)
            }
        };
        let family = family.clone();
        let mut sessions =
            HashMap::<_, _>::from_iter(shared.store.read(move |db| db.handles(&family)).await?);
        threads.iter_mut().for_each(|thread| thread.session = sessions.remove(&thread.handle));
        Ok(threads)
    }
}

fn chosen(
    threads: impl IntoIterator<Item = EngineThread>,
    listing: &ThreadListing,
) -> Vec<EngineThread> {
    threads.into_iter().filter(|thread| listing.fits(thread)).take(listing.limit).collect()
}

impl Shared {
    /// Codex's own search tells upper case from lower, so ours is used.
    async fn codex_threads(
        &self,
        family: &Family,
        listing: &ThreadListing,
    ) -> Result<Vec<EngineThread>> {
        let read = |result: &str| {
            let (page, next) = wire::codex::threads::threads(family, result);
            (chosen(page, listing), next)
        };
        let spec = SessionSpec::new(family.clone(), "");
        let found = self
            .codex_pages(&spec, listing.limit, wire::codex::threads::list_threads, read)
            .await?;
        Ok(chosen(found, listing))
    }

    async fn opencode_prints(&self, spec: &SessionSpec, arguments: &[&str]) -> Result<String> {
        let launch = self.config.launch(self.config.row(&spec.family)?, own_environment(spec)?)?;
        let failed = |why| Error::engine(format!("`opencode {}` failed: {why}", arguments[0]));
        self.within_call_limit(async {
            opencode::printed(&launch, arguments, &random()).await.map_err(failed)
        })
        .await
    }

    /// A conversation whose history cannot be read may still go on, so a failure is only a notice.
    pub(super) async fn bring_history(&self, new: &mut NewSession) {
        let Some(handle) = &new.spec.adopt else { return };
        let notice = match Box::pin(self.past_turns(&new.spec, handle)).await {
            Ok(mut turns) => {
                let is_cut = turns.len() > MOST_TURNS;
                turns.drain(..turns.len().saturating_sub(MOST_TURNS));
                let first_line = turns.first().and_then(|first| first.prompt.trim().lines().next());
                let title =
                    first_line.unwrap_or_default().chars().take(intake::TITLE_CHARS).collect();
                let turns = (1..)
                    .zip(turns)
                    .map(|(number, turn)| events(number, turn, self.limits.tool_output_bytes));
                new.adoption = Some(Adoption { title, turns: turns.collect() });
                is_cut.then(|| {
                    format!(
                        "only the newest {MOST_TURNS} of the earlier turns are in this transcript"
                    )
                })
            }
            Err(error) => Some(format!("the earlier turns are not in this transcript: {error}")),
        };
        new.first_event =
            notice.map(|message| Payload::Notice(Message::new("history_incomplete", message)));
    }

    /// Oldest first.
    async fn past_turns(&self, spec: &SessionSpec, handle: &str) -> Result<Vec<PastTurn>> {
        let row = self.config.row(&spec.family)?;
        row.require(Ability::Threads)?;
        match row.protocol {
            Protocol::AppServer => self.codex_turns(spec, handle).await,
            Protocol::StreamJson => {
                let (home, handle) = (
                    claude::home(&self.config.launch_environment(own_environment(spec)?)),
                    handle.to_owned(),
                );
                let missing =
                    Error::invalid(format!("{} has no conversation {handle}", home.display()));
                blocking(move || claude_conversation::past_turns(&home, &handle).ok_or(missing))
                    .await
            }
            Protocol::Acp => Ok(wire::opencode::history::past_turns(
                &self.opencode_prints(spec, &["export", "--pure", handle]).await?,
            )),
        }
    }

    async fn codex_turns(&self, spec: &SessionSpec, handle: &str) -> Result<Vec<PastTurn>> {
        let list = |cursor: Option<&str>| Call::list_turns(handle, cursor, 20);
        let mut turns =
            self.codex_pages(spec, MOST_TURNS + 1, list, wire::codex::threads::past_turns).await?;
        turns.reverse();
        Ok(turns)
    }

    /// Reads a list until it ends or has given `enough` items. `read` gives a page's items and the next cursor.
    async fn codex_pages<T>(
        &self,
        spec: &SessionSpec,
        enough: usize,
        list: impl Fn(Option<&str>) -> Call,
        read: impl Fn(&str) -> (Vec<T>, Option<String>),
    ) -> Result<Vec<T>> {
        let pages = async |lease: &mut Lease| {
            let (mut items, mut cursor) = (Vec::new(), None);
            loop {
                let (page, next) = read(&lease.call(list(cursor.as_deref())).await?);
                items.extend(page);
                if next.is_none() || next == cursor || items.len() >= enough {
                    return Ok(items);
                }
                cursor = next;
            }
        };
        self.with_lease(spec, async |lease| self.within_call_limit(pages(lease)).await).await
    }
}

/// The same events as a turn that we had run would have, but for its usage and its diff.
fn events(
    number: usize,
    PastTurn { prompt, events: past, status }: PastTurn,
    output_bytes: usize,
) -> Vec<Payload> {
    let input = Input { text: prompt, adopted: true, ..Input::default() };
    let mut events =
        vec![Payload::Input(input), Payload::TurnStart(TurnStart { origin: Origin::Prompt })];
    let (mut result, mut open) = (TurnResult::new(status, None), HashSet::new());
    // An engine's ids may repeat from turn to turn.
    let own = |id: &mut String| *id = format!("adopted-{number}-{id}");
    for mut event in past {
        match &mut event {
            Payload::Text(said) => {
                own(&mut said.id);
                result.text = Some(said.text.clone())
                    .filter(|_| said.phase != Some(Phase::Commentary))
                    .or(result.text);
            }
            Payload::Thought(thought) => own(&mut thought.id),
            Payload::ToolCall(call) => {
                own(&mut call.id);
                open.insert(call.id.clone());
            }
            Payload::ToolResult(ended) => {
                own(&mut ended.id);
                ended.output = Capture::new(output_bytes)
                    .finish(std::mem::take(&mut ended.output), output_bytes);
                if !open.remove(&ended.id) {
                    continue;
                }
            }
            _ => {}
        }
        events.push(event);
    }
    let cut = |id| {
        Payload::ToolResult(ToolResult {
            id,
            status: ToolStatus::Interrupted,
            output: String::new(),
            exit_code: None,
        })
    };
    events.extend(open.into_iter().map(cut).chain([Payload::TurnResult(result)]));
    events
}
