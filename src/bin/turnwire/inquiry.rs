//! The commands that ask an engine about itself.

use serde::Serialize;
use turnwire::{
    Account, AccountStatus, EngineThread, Family, McpServer, RateLimit, Service, SessionSpec,
    Skill, ThreadListing,
};

use crate::{
    args::{EngineFlags, Inquiry},
    exit::{Exit, Outcome},
    listing::{NEWEST, age, keep_newest},
    login, select,
    terminal::{self, BOLD, DIM, labelled, paint, visible},
};

pub async fn inquire(service: &Service, command: Inquiry) -> Outcome {
    match command {
        Inquiry::Login { engine, device, json } => {
            login::login(service, &Family::new(engine), device, json).await
        }
        Inquiry::Account(EngineFlags { engine, json }) => {
            show_account(service, &Family::new(engine), json).await
        }
        Inquiry::Threads { flags, search, cwd, all } => {
            let mut listing = ThreadListing::newest(if all { usize::MAX } else { NEWEST + 1 })
                .search(search.unwrap_or_default());
            if let Some(cwd) = cwd {
                listing = listing.under(cwd);
            }
            let mut threads = service.threads(&Family::new(flags.engine), listing).await?;
            if !all {
                keep_newest(&mut threads);
            }
            show(&threads, flags.json, thread_line, "No conversation fits.")
        }
        Inquiry::Skills { flags, cwd } => {
            let skills = service.skills(SessionSpec::new(Family::new(flags.engine), cwd)).await?;
            show(&skills, flags.json, skill_line, "There are no skills.")
        }
        Inquiry::Files { text, cwd, json } => show(
            &service.find_files(cwd, &text, NEWEST).await?,
            json,
            |path| visible(&path.replace('\n', "\\n")).into(),
            "No file fits.",
        ),
        Inquiry::McpServers { session, json } => {
            let servers = select::session(service, &session).await?.mcp_servers().await?;
            show(&servers, json, server_line, "The session has no MCP servers.")
        }
    }
}

fn show<T: Serialize>(all: &[T], json: bool, line: fn(&T) -> String, if_none: &str) -> Outcome {
    if json {
        terminal::print_json(&all)?;
    } else if all.is_empty() {
        terminal::note(if_none);
    } else {
        all.iter().try_for_each(|item| terminal::print(&line(item)))?;
    }
    Ok(Exit::Done)
}

fn thread_line(EngineThread { handle, title, cwd, updated, session, .. }: &EngineThread) -> String {
    let session = session.as_ref().map(|id| format!("  in the session {id}")).unwrap_or_default();
    let place = paint(DIM, &format!("{}{session}", cwd.display()));
    format!("{}  {:8}  {:.48}  {place}", visible(handle), age(*updated), visible(title))
}

pub fn skill_line(Skill { name, description, .. }: &Skill) -> String {
    format!(
        "{:24}  {}",
        visible(name),
        paint(DIM, &format!("{:.100}", description.replace('\n', " ")))
    )
}

pub fn server_line(McpServer { name, status, tools, error, .. }: &McpServer) -> String {
    let detail = error.clone().unwrap_or_else(|| tools.join(", "));
    format!("{:24}  {status:11}  {}", visible(name), paint(DIM, &format!("{detail:.200}")))
}

pub async fn show_account(service: &Service, engine: &Family, json: bool) -> Outcome {
    let account = service.account(engine).await?;
    if json {
        terminal::print_json(&account)?;
    } else {
        terminal::print(&account_lines(&account))?;
    }
    Ok(if account.status == AccountStatus::LoggedOut { Exit::NoEngine } else { Exit::Done })
}

pub fn account_lines(
    Account { engine, status, method, email, plan, limits, limits_error, .. }: &Account,
) -> String {
    let head = match status {
        AccountStatus::LoggedOut => format!("not logged in; run `turnwire login {engine}`"),
        AccountStatus::NotNeeded => "needs no login with its model provider".into(),
        _ => {
            let plan = plan.as_ref().map(|plan| format!("plan {plan}"));
            format!(
                "logged in: {}",
                Vec::from_iter([email, &plan, method].into_iter().flatten().cloned()).join(" · ")
            )
        }
    };
    let unread = limits_error.iter().map(|why| format!("its limits are not known: {why}"));
    let lines =
        limits.iter().map(limit_line).chain(unread).map(|line| format!("\n  {}", visible(&line)));
    labelled(BOLD, engine.as_str(), &head) + &String::from_iter(lines)
}

pub fn limit_line(
    RateLimit { id, used_percent, window_minutes, resets_at, .. }: &RateLimit,
) -> String {
    let length = |minutes: u64| {
        humantime::format_duration(std::time::Duration::from_secs(minutes.saturating_mul(60)))
    };
    let name = window_minutes.map_or(id.clone(), |minutes| format!("{id} ({})", length(minutes)));
    let reset = resets_at.as_ref().map(|time| format!(", resets at {time}")).unwrap_or_default();
    format!("{name}: {used_percent}% used{reset}")
}
