//! `turnwire repair` and `turnwire undo`.

use std::io;

use turnwire::{
    ApprovalPolicy, ErrorKind, Family, InstallScope, Repair, RepairPlan, Service, SessionId,
};

use crate::{
    args,
    exit::{Exit, Failure, Outcome},
    install, run,
    screen::{Layout, Screen},
    signals,
    spec::toml_or_string,
    terminal::{self, BOLD, DIM, WARN, labelled, paint, visible},
    watch::Watcher,
    work,
};

pub async fn repair(service: &Service, args: args::RepairFlags) -> Outcome {
    if args.settings {
        return settings(service, &args).await;
    }
    let may_ask = terminal::is_interactive();
    let mut signals = signals::listen()?;
    let plan = tokio::select! {
        plan = plan(service, &args, may_ask) => plan?,
        _ = signals.recv() => return Ok(Exit::Interrupted),
    };
    if args.dry_run {
        return show(&plan, args.json);
    }
    let repair = plan.start().await?;
    work::say_where(repair.session()).await?;
    let screen = Screen::new(if args.json { Layout::Json } else { Layout::Repair });
    let watcher = Watcher::new(repair.session().clone(), screen, ApprovalPolicy::Ask);
    let endings =
        run::see_through(service, repair.session(), vec![repair.turn().clone()], watcher, signals)
            .await?;
    match repair.wait().await {
        Ok(result)
            if !may_ask && result.findings.iter().any(|finding| finding.code == "declined") =>
        {
            Err(Failure::usage("there is no terminal to ask on; pass --yes to start the agent"))
        }
        Ok(result) => {
            if args.worktree && !result.changed.is_empty() {
                let way = format!(
                    "`turnwire diff {} | git apply`, at the root, brings the changes to your checkout",
                    result.repair
                );
                terminal::note(&paint(DIM, &way));
            }
            Ok(result.verdict.into())
        }
        // The transcript has shown the error.
        Err(_) => Ok(run::exit(&endings)),
    }
}

async fn plan(service: &Service, args: &args::RepairFlags, may_ask: bool) -> Outcome<RepairPlan> {
    let mut repair = describe(args);
    if may_ask
        && args.profile.is_none()
        && let profiles @ [_, _, ..] = &service.profiles(&repair).await?[..]
    {
        terminal::note("This folder can be built in several ways:");
        for (number, profile) in (1..).zip(profiles) {
            let commands = Vec::from_iter(profile.steps.iter().map(|step| step.command.join(" ")));
            terminal::note(&labelled(
                BOLD,
                &format!("  [{number}] {}", profile.name),
                &commands.join(" && "),
            ));
        }
        let reply = off_thread(|| Ok(terminal::ask("Which one?")?)).await?;
        let chosen = (1..)
            .zip(profiles)
            .find(|(number, profile)| [number.to_string(), profile.name.clone()].contains(&reply));
        repair =
            repair.profile(&chosen.ok_or_else(|| Failure::usage("no build was chosen"))?.1.name);
    }
    let plan = service.plan_repair(repair.clone()).await?;
    let is_missing =
        plan.problem.as_ref().is_some_and(|problem| problem.kind() == ErrorKind::EngineMissing);
    if is_missing && may_ask && !args.dry_run {
        let (config, engine) = (service.config().clone(), plan.engine.clone());
        // `--yes` agrees to the agent, not to an installation.
        let installed = off_thread(move || {
            install::with_consent(&config, &engine, InstallScope::DataDir, false)
        })
        .await;
        if installed.is_ok() {
            return Ok(service.plan_repair(repair).await?);
        }
    }
    Ok(plan)
}

/// Waits for a person in such a way that Ctrl-C is still heard.
async fn off_thread<T: Send + 'static>(
    wait: impl FnOnce() -> Outcome<T> + Send + 'static,
) -> Outcome<T> {
    let (sender, outcome) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(wait()));
    outcome.await.map_err(io::Error::other)?
}

fn describe(args: &args::RepairFlags) -> Repair {
    let mut repair = Repair::new(&args.cwd).attempts(args.attempts);
    if let Some(dir) = &args.dir {
        repair = repair.dir(dir);
    }
    if let Some(profile) = &args.profile {
        repair = repair.profile(profile);
    }
    if let Some(request) = &args.request {
        repair = repair.request(request);
    }
    if let Some(ci_run) = &args.ci_run {
        repair = repair.ci_run(ci_run);
    }
    if let Some(ci_log) = &args.ci_log {
        repair = repair.ci_log(ci_log);
    }
    if let Some(engine) = &args.engine {
        repair = repair.engine(Family::new(engine));
    }
    if let Some(auto_approve) = auto_approve(args) {
        repair = repair.auto_approve(auto_approve);
    }
    repair = args
        .config
        .iter()
        .fold(repair, |repair, (key, value)| repair.config(key, toml_or_string(value)));
    if !args.command.is_empty() {
        repair = repair.command(&args.command);
    }
    if args.conflicts {
        repair = repair.conflicts();
    }
    if args.interactive {
        repair = repair.interactive();
    }
    if args.network {
        repair = repair.network();
    }
    if args.worktree {
        repair = repair.worktree();
    }
    if !args.yes {
        repair = repair.ask_first();
    }
    repair
}

fn auto_approve(args: &args::RepairFlags) -> Option<bool> {
    (args.auto_approve || args.no_auto_approve).then_some(args.auto_approve)
}

fn show(plan: &RepairPlan, json: bool) -> Outcome {
    if json {
        terminal::print_json(plan)?;
        return Ok(Exit::Done);
    }
    let argv = shlex::try_join(plan.argv.iter().map(String::as_str))
        .map_err(|error| Failure::usage(error.to_string()))?;
    terminal::print(&visible(&plan.to_string()))?;
    for (heading, text) in [
        ("The agent would run as:", argv.as_str()),
        ("Its prompt would be:", plan.prompt.trim_end()),
    ] {
        terminal::print(&format!("\n{}\n{}", paint(BOLD, heading), visible(text)))?;
    }
    if let Some(problem) = &plan.problem {
        terminal::note(&labelled(WARN, "note:", &problem.to_string()));
    }
    Ok(Exit::Done)
}

async fn settings(service: &Service, args: &args::RepairFlags) -> Outcome {
    let settings = service
        .set_repair_settings(&args.cwd, args.engine.as_ref().map(Family::new), auto_approve(args))
        .await?;
    if args.json {
        terminal::print_json(&settings)?;
    } else {
        let (repository, switch) =
            (settings.repository.display(), if settings.auto_approve { "on" } else { "off" });
        terminal::print(&visible(&format!(
            "repository    {repository}\nprovider      {}\nauto-approve  {switch}",
            settings.engine
        )))?;
    }
    Ok(Exit::Done)
}

pub async fn undo(service: &Service, repair: &SessionId, force: bool) -> Outcome {
    let session = crate::select::session(service, repair).await?;
    let repair = session.id();
    let outcomes = service.undo_and_report(repair, force).await?;
    work::show_outcomes(&outcomes)?;
    if outcomes.restored.is_empty() && outcomes.removed.is_empty() {
        terminal::note("There is nothing to restore.");
    } else {
        terminal::note(&paint(DIM, &format!("`turnwire rewind {repair} --undo` takes this back")));
    }
    Ok(Exit::Done)
}
