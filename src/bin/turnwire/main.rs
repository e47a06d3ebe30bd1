//! The `turnwire` command line, built on the library's public API alone.

#[cfg(feature = "acp")]
mod acp;
mod args;
mod chat;
mod demo;
mod doctor;
mod exit;
mod feed;
mod files;
mod form;
mod hub;
mod inquiry;
mod install;
mod listing;
mod logging;
mod login;
mod manage;
#[cfg(feature = "mcp")]
mod mcp;
mod render;
mod repair;
mod report;
mod run;
mod screen;
mod select;
mod serve;
mod signals;
mod spec;
mod status;
mod stdin;
#[cfg(unix)]
mod suspend;
mod terminal;
mod waiting;
mod watch;
mod work;

use std::{io::Write, process::ExitCode};

use clap::{CommandFactory, FromArgMatches};
use turnwire::{Config, Family, Limits, Service};

use crate::{
    args::{Cli, Command},
    exit::{Exit, Failure, Outcome},
    signals::interruptible,
};

fn main() -> ExitCode {
    // glibc gives each thread a heap of its own, and each would keep the room of the largest message.
    // SAFETY: no other thread has started.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    if std::env::args_os().skip(1).eq(["keeper"]) {
        return turnwire::run_keeper()
            .map_or_else(|error| Failure::from(error).report(), |()| Exit::Done)
            .into();
    }
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let owner_name = format!("turnwire {}", matches.subcommand_name().unwrap_or_default());
    let log_format = cli.command.log_flags().map(|flags| flags.format);
    let log = log_format.map(|format| logging::for_daemon(format.unwrap_or_default()));
    if log.is_none() {
        logging::for_command();
    }
    // Sessions run on the worker, so a reader that blocks our output holds up nothing else.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let outcome = runtime
        .map_err(Failure::from)
        .and_then(|runtime| runtime.block_on(execute(cli, owner_name)));
    if log_format.flatten().is_some() {
        return outcome.unwrap_or_else(Failure::log).into();
    }
    drop(log);
    outcome.unwrap_or_else(Failure::report).into()
}

async fn execute(cli: Cli, owner_name: String) -> Outcome {
    let config = config(&cli)?.owner_name(owner_name);
    match cli.command {
        Command::Install(args) => install::install(&config, &args),
        Command::Completions { shell } => completions(shell),
        Command::Demo(args) => demo::demo(&config, &args).await,
        Command::Run(args) => {
            with_service(config, async |service| run::run(service, *args).await).await
        }
        Command::Review(args) => {
            with_service(config, async |service| run::run(service, (*args).into()).await).await
        }
        Command::Inquiry(command) => {
            with_service(config, async |service| {
                interruptible(inquiry::inquire(service, command)).await
            })
            .await
        }
        Command::Chat(args) => {
            with_service(config, async |service| chat::chat(service, *args).await).await
        }
        Command::Repair(args) => {
            let config =
                if args.dry_run && !args.settings { config.without_new_store() } else { config };
            with_service(config, async |service| repair::repair(service, *args).await).await
        }
        Command::Undo { repair, force } => {
            with_service(config, async |service| repair::undo(service, &repair, force).await).await
        }
        Command::Serve(args) => {
            with_service(config, async |service| serve::serve(service, *args).await).await
        }
        Command::Host(args) => {
            with_service(config, async |service| hub::host(service, *args).await).await
        }
        #[cfg(feature = "acp")]
        Command::Acp(args) => {
            with_service(config, async |service| acp::serve(service, *args).await).await
        }
        #[cfg(feature = "mcp")]
        Command::Mcp(args) => {
            let depth = mcp::Depth::of_this_process(args.max_depth);
            with_service(depth.passed_on(config), async |service| {
                mcp::serve(service, *args, depth).await
            })
            .await
        }
        Command::Hub(args) => hub::hub(*args).await,
        Command::Doctor(args) => {
            with_service(config, async |service| doctor::doctor(service, &args).await).await
        }
        Command::Work(command) => {
            with_service(config, async |service| interruptible(work::work(service, command)).await)
                .await
        }
        Command::Manage(command) => {
            with_service(config, async |service| manage::manage(service, command).await).await
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "turnwire", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Exit::Done)
}

async fn with_service(config: Config, command: impl AsyncFnOnce(&Service) -> Outcome) -> Outcome {
    #[cfg(unix)]
    let suspensions = suspend::listen()?;
    let service = Service::open(config).await?;
    #[cfg(unix)]
    if let Some(requests) = suspensions {
        tokio::spawn(suspend::obey(requests, service.clone()));
    }
    let outcome = command(&service).await;
    service.shutdown().await;
    outcome
}

fn config(cli: &Cli) -> Outcome<Config> {
    let mut limits = Limits::default();
    for (name, value) in &cli.limits {
        limits.set(name, value)?;
    }
    let folder = Config::default_data_dir()?;
    let file = files::config(&folder.join("config.toml"))?;
    let mut config = Config::new(folder).limits(limits);
    for (name, agent) in file.agents {
        config = config.agent(Family::new(name), agent);
    }
    for (model, price) in file.prices {
        config = config.price(model, price);
    }
    if let Some(flags) = cli.command.policy_flags() {
        config = config
            .max_budget(flags.max_budget.unwrap_or_default())
            .max_session_budget(flags.max_session_budget.unwrap_or_default());
    }
    if let Some(time) = cli.command.keep() {
        // A `turnwire` that was copied by itself is its own keeper.
        let own = std::env::current_exe()?;
        let smaller = Some(own.with_file_name("turnwire-keeper")).filter(|file| file.exists());
        config = config.keep(time).keeper(smaller.unwrap_or(own));
    }
    Ok(match std::env::var_os("TURNWIRE_RECORD_FRAMES").filter(|file| !file.is_empty()) {
        Some(file) => config.record_frames(file),
        None => config,
    })
}
