//! Checks a spec or a prompt before anything is stored, and types attachments by their content.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use indexmap::IndexSet;
use serde_json::Value;

use super::{
    Config, bounds, budgets,
    family::{Ability, FamilyRow},
    launch, review,
};
use crate::{
    ApprovalPolicy, Attachment, Budget, Error, HostTool, Limits, Mode, Payload, Prompt, Result,
    SessionId, SessionSpec, TurnId,
    driver::{memory::Memory, session::PromptKind},
    payload::{AttachmentInfo, Input, Message},
    plumbing::random,
    store::{NewSession, NewTurn},
    transport::Endpoint,
    vocabulary::{Content, Part},
};

pub const TITLE_CHARS: usize = 80;
/// A name that ends like this promises something other than text.
const MEDIA_EXTENSIONS: &[&str] = &[
    "png", "jpg", "jpeg", "gif", "webp", "bmp", "heic", "pdf", "wav", "mp3", "m4a", "ogg", "flac",
];

pub fn session(spec: SessionSpec, config: &Config) -> Result<NewSession> {
    let spec = self::spec(spec, config)?;
    let memory =
        Memory { handle: spec.adopt.clone(), used: spec.adopt.is_some(), ..Memory::default() };
    let id = spec.id.clone().unwrap_or_else(|| SessionId::trusted(format!("s_{}", random())));
    Ok(NewSession {
        id,
        tag: random(),
        spec,
        memory,
        first_event: None,
        inheritance: None,
        adoption: None,
    })
}

/// Checks a change to a stored spec.
pub fn amendment(
    before: &SessionSpec,
    mut after: SessionSpec,
    config: &Config,
) -> Result<SessionSpec> {
    if after.oversight.budget != before.oversight.budget {
        budgets::check(Budget::new(), None, &after, config)?;
    }
    if after.fixed_part() == before.fixed_part() {
        return bounds::changeable(&after, &config.limits).map(|()| after);
    }
    if after.network && !before.network
        || after.add_dirs.iter().any(|added| !before.add_dirs.contains(added))
    {
        require_writable(&after)?;
    }
    after.add_dirs.retain(|added| {
        after.connect.is_some() || !before.add_dirs.contains(added) || is_in_place(added)
    });
    let after = spec(after, config)?;
    if (&after.family, &after.tools, &after.adopt) != (&before.family, &before.tools, &None) {
        return Err(Error::invalid("a session's engine, tools and handle cannot be changed"));
    } else if after.worktree != before.worktree {
        return Err(Error::invalid(
            "a session's worktree cannot be changed; `fork --worktree` makes a new one",
        ));
    } else if after.cwd != before.cwd && is_in_place(&before.cwd) {
        return Err(Error::invalid(format!(
            "the session works in {}, which is still there; leave --cwd out, or start a new session",
            before.cwd.display()
        )));
    }
    Ok(after)
}

/// Checks the spec of a session that a caller makes.
pub fn new_session(spec: SessionSpec, config: &Config) -> Result<NewSession> {
    require_writable(&spec)?;
    budgets::check(Budget::new(), None, &spec, config)?;
    // The spec may be a copy of another session's.
    let new = session(SessionSpec { checkout: None, ..spec }, config)?;
    new.spec.tools.iter().try_for_each(check_tool)?;
    Ok(new)
}

/// Codex would refuse it only at the first turn, and a session's tools cannot be changed.
fn check_tool(HostTool { name, input_schema, .. }: &HostTool) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let rule = if !is_plain || !(1..=128).contains(&name.len()) {
        "a tool name has 1 to 128 letters, digits, `-` and `_`"
    } else if name == "mcp" || name.starts_with("mcp__") {
        "that name is kept for MCP servers"
    } else if matches!(input_schema, Value::String(_) | Value::Number(_) | Value::Array(_)) {
        "its schema must be a JSON object"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("the tool {name:?} cannot be used: {rule}")))
}

/// A session that is narrowed later keeps these, to no effect.
fn require_writable(spec: &SessionSpec) -> Result<()> {
    if spec.posture.can_write() || spec.add_dirs.is_empty() && !spec.network {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "added folders and the network widen a posture that can write, and {} cannot; use workspace-write or ask",
        spec.posture
    )))
}

/// The stored spec as its engine gets it: in its worktree, and without the added folders that have gone or
/// have been replaced by a link.
pub fn in_force(mut spec: SessionSpec) -> SessionSpec {
    spec.cwd = spec.working_folder().into();
    spec.network &= spec.posture.can_write();
    spec.add_dirs
        .retain(|added| spec.posture.can_write() && (spec.connect.is_some() || is_in_place(added)));
    spec
}

fn is_in_place(canonical: &Path) -> bool {
    folder(canonical).is_ok_and(|found| found == canonical)
}

pub fn spec(mut spec: SessionSpec, config: &Config) -> Result<SessionSpec> {
    let row = config.row(&spec.family)?;
    row.posture_settings(spec.posture)?;
    let needs = [
        (Ability::HostTools, !spec.tools.is_empty()),
        (Ability::Instructions, spec.instructions.is_some()),
        (Ability::Configuration, !spec.config.is_empty()),
        (Ability::Connect, spec.connect.is_some()),
        (Ability::AddDirs, !spec.add_dirs.is_empty()),
        (Ability::Network, spec.network),
        (Ability::Profile, spec.profile.is_some()),
    ];
    needs.into_iter().filter(|need| need.1).try_for_each(|need| row.require(need.0))?;
    bounds::spec(&spec, &config.limits)?;
    bounds::changeable(&spec, &config.limits)?;
    spec.answerable = Vec::from_iter(IndexSet::<_>::from_iter(spec.answerable));
    spec.cwd = engines_folder(&spec.cwd, &spec)?;
    let added = spec.add_dirs.iter().map(|folder| engines_folder(folder, &spec));
    spec.add_dirs = Vec::from_iter(added.collect::<Result<BTreeSet<_>>>()?);
    if let Some(profile) = &spec.profile {
        if !profile.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(Error::invalid("a profile's name has only letters, digits, `-` and `_`"));
        } else if spec.connect.is_some() {
            return Err(Error::new(
                crate::ErrorKind::Unsupported,
                "a remote server cannot use a profile of this machine",
            ));
        }
    }
    spec.connect.as_deref().map(Endpoint::scheme).transpose()?;
    spec.token_file = spec.token_file.map(|file| std::path::absolute(&file).unwrap_or(file));
    for (what, value) in
        [("model", &spec.model), ("handle", &spec.adopt), ("profile", &spec.profile)]
    {
        value.as_ref().map(|value| launch::argument(what, value)).transpose()?;
    }
    Ok(spec)
}

fn engines_folder(path: &Path, spec: &SessionSpec) -> Result<PathBuf> {
    let found = match (&spec.connect, folder(path)) {
        // It may exist only on the engine's machine.
        (Some(_), Err(_)) if path.has_root() => path.into(),
        (_, found) => found?,
    };
    if found.to_str().is_none() {
        return Err(Error::invalid(format!(
            "the name of {} is not UTF-8, which engines need",
            found.display()
        )));
    }
    Ok(found)
}

pub fn folder(path: &Path) -> Result<PathBuf> {
    match dunce::canonicalize(path) {
        Ok(folder) if folder.is_dir() => Ok(folder),
        Ok(_) => Err(Error::invalid(format!("{} is not a folder", path.display()))),
        Err(error) => Err(Error::invalid(format!("cannot work in {}: {error}", path.display()))),
    }
}

/// Gives the folders of a filter the form in which sessions have theirs. One that has gone stays as it is.
pub fn canonicalize_each<'a>(folders: impl IntoIterator<Item = &'a mut PathBuf>) {
    for path in folders {
        if let Ok(found) = folder(path) {
            *path = found;
        }
    }
}

pub fn compaction(limits: &Limits) -> NewTurn {
    NewTurn {
        id: TurnId::trusted(format!("t_{}", random())),
        key: None,
        kind: PromptKind::Compact,
        approve: ApprovalPolicy::Decline,
        budget: Budget::new(),
        content: Content::default(),
        title: String::new(),
        events: Vec::new(),
        queue_limit: limits.queued_prompts,
    }
}

pub fn prompt(prompt: Prompt, spec: &SessionSpec, config: &Config) -> Result<NewTurn> {
    let (row, limits) = (config.row(&spec.family)?, &config.limits);
    check_settings(&prompt, row)?;
    bounds::prompt(&prompt, limits)?;
    let Prompt { text, attachments, skills, key, id, mode, approve, budget, mut options } = prompt;
    budget.check()?;
    budgets::check(budget, options.model.as_deref(), spec, config)?;
    let (mut text, skills) = (clean(&text), Vec::from_iter(IndexSet::<_>::from_iter(skills)));
    if let Some(target) = &options.review {
        review::check(spec)?;
        options.output_schema = Some(crate::wire::review::schema());
        text = format!("Review {target}.\n\n{text}").trim_end().into();
    } else if text.trim().is_empty() && !skills.is_empty() {
        text = format!("Use the skill {}.", skills.join(" and "));
    }
    let mut parts =
        Vec::from_iter((!text.trim().is_empty()).then(|| Part::Text { text: text.clone() }));
    let (mut carried, mut dropped) = (Vec::new(), Vec::new());
    for Attachment { name, bytes } in attachments {
        let size = bytes.len() as u64;
        match classify(&name, bytes, row) {
            Ok((media_type, part)) => {
                parts.push(part);
                carried.push(AttachmentInfo { name, media_type: media_type.into(), size });
            }
            Err(why) => {
                dropped.push(format!("{name} was left out: {why}"));
                parts.push(Part::Dropped { name });
            }
        }
    }
    if parts.len() == dropped.len() {
        return Err(Error::invalid(if dropped.is_empty() {
            "the prompt is empty".into()
        } else {
            format!("nothing is left of the prompt: {}", dropped.join("; "))
        }));
    }
    let chars: usize = parts.iter().map(text_chars).sum();
    if chars > limits.prompt_chars {
        return Err(Error::past_limit(
            format_args!("the prompt has {chars} characters of text"),
            "prompt_chars",
            limits.prompt_chars,
        ));
    }
    let title = text.trim().lines().next().or(carried.first().map(|first| first.name.as_str()));
    let title = title.unwrap_or_default().chars().take(TITLE_CHARS).collect();
    let notices =
        dropped.into_iter().map(|why| Payload::Notice(Message::new("attachment_dropped", why)));
    let review = options.review.clone();
    let kind = match (mode, &review) {
        (Mode::Steer, _) => PromptKind::Steer,
        (_, Some(_)) => PromptKind::Review,
        (_, None) => PromptKind::Prompt,
    };
    // `Shared::complete_prompt` finds their files.
    parts.extend(skills.iter().map(|name| Part::Skill {
        name: name.clone(),
        path: String::new(),
        text: String::new(),
    }));
    let input = Payload::Input(Input {
        text,
        attachments: carried,
        key: key.clone(),
        skills,
        review,
        adopted: false,
    });
    let blank = compaction(limits);
    Ok(NewTurn {
        id: id.unwrap_or(blank.id),
        key,
        kind,
        approve,
        // Another process may come to run it.
        budget: if spec.is_repair { budget } else { budget.within(config.ceilings.turn) },
        content: Content { parts, options },
        title,
        events: [input].into_iter().chain(notices).collect(),
        ..blank
    })
}

fn check_settings(prompt: &Prompt, row: &FamilyRow) -> Result<()> {
    let options = &prompt.options;
    let needs = [
        (Ability::Steer, prompt.mode == Mode::Steer),
        (Ability::Plan, options.plan),
        (Ability::Review, options.review.is_some()),
        (Ability::Skills, !prompt.skills.is_empty()),
        (Ability::TurnOptions, *options != Default::default()),
    ];
    needs.into_iter().filter(|need| need.1).try_for_each(|need| row.require(need.0))?;
    if prompt.mode == Mode::Steer
        && (*options != Default::default() || prompt.budget != Budget::new())
    {
        return Err(Error::invalid(
            "a steering prompt joins a running turn, so it cannot plan or review, or set a model, effort, output schema or budget",
        ));
    }
    if row.takes_options_at_launch() {
        for (what, value) in [("model", &options.model), ("level of effort", &options.effort)] {
            value.as_ref().map(|value| launch::argument(what, value)).transpose()?;
        }
    }
    if options.review.is_some() && (options.plan || options.output_schema.is_some()) {
        return Err(Error::invalid(
            "the answer to a review is its findings, so it cannot plan or have an output schema",
        ));
    } else if options.plan && options.output_schema.is_some() {
        return Err(Error::invalid(
            "the answer to a turn that plans is its plan, so it cannot have an output schema",
        ));
    }
    if options.output_schema.as_ref().is_some_and(|schema| !schema.is_object()) {
        return Err(Error::invalid("an output schema is a JSON object"));
    }
    Ok(())
}

fn text_chars(part: &Part) -> usize {
    match part {
        Part::Text { text } => text.chars().count(),
        Part::Dropped { name } => Part::dropped_note(name).chars().count(),
        Part::Media { .. } | Part::Skill { .. } | Part::Patch { .. } => 0,
    }
}

/// A byte-order mark and CRLF say how text was saved, not what it means.
pub fn clean(text: &str) -> String {
    text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n")
}

/// The attachment's media type and its part of the message, or why it cannot go.
fn classify(name: &str, bytes: Vec<u8>, row: &FamilyRow) -> Result<(&'static str, Part), String> {
    let extension = Path::new(name).extension().map(|extension| extension.to_ascii_lowercase());
    let promises_media =
        extension.is_some_and(|extension| MEDIA_EXTENSIONS.iter().any(|media| extension == *media));
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // Text comes first: many signatures are two letters that a sentence can begin with.
    if !(is_malformed || promises_media || text.contains('\0') || text.starts_with("%PDF-")) {
        let text = format!("The user attached the file {}:\n\n{}", Value::from(name), clean(&text));
        return Ok(("text/plain", Part::Text { text }));
    }
    let media_type = match infer::get(&bytes).map(|kind| kind.mime_type()) {
        Some("audio/x-wav") => "audio/wav",
        Some("audio/m4a") => "audio/mp4",
        Some(media_type) => media_type,
        None if promises_media => return Err("its content is not what its name says".into()),
        None => return Err("it is neither an image, audio, nor text in UTF-8 or UTF-16".into()),
    };
    if !row.media.contains(&media_type) {
        Err(format!("{} cannot carry {media_type}", row.family))
    } else if is_cut_short(media_type, &bytes) {
        Err(format!("it begins as {media_type}, but is damaged or cut short"))
    } else {
        Ok((media_type, Part::Media { name: name.into(), media_type: media_type.into(), bytes }))
    }
}

/// Codex swaps an image that it cannot decode for a line of text, and tells nobody.
fn is_cut_short(media_type: &str, bytes: &[u8]) -> bool {
    let lacks = |marker: &[u8]| memchr::memmem::rfind(bytes, marker).is_none();
    match media_type {
        "image/png" => lacks(b"IHDR") || lacks(b"IEND"),
        "image/jpeg" => lacks(b"\xFF\xDA") || lacks(b"\xFF\xD9"),
        "image/gif" => lacks(b"\0;"),
        "image/webp" => bytes
            .get(4..)
            .and_then(<[u8]>::first_chunk)
            .is_none_or(|size| bytes.len() < u32::from_le_bytes(*size) as usize),
        _ => false,
    }
}
