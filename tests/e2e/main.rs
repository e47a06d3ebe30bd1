//! The library and the binary against real engines, and against the stand-in for their faults.
//!
//! Tests of real engines are skipped unless `TURNWIRE_E2E=1`, which `scripts/test` sets.

/// Lists a module's tests: `async fn(&Lab)`, each run on every engine of its group.
macro_rules! cases {
    ($($engines:ident: [$($test:ident),* $(,)?])*) => {
        pub fn cases() -> Vec<crate::Case> {
            vec![$($(crate::Case {
                name: concat!(module_path!(), "::", stringify!($test)),
                engines: crate::$engines,
                test: |lab| Box::pin($test(lab)),
            },)*)*]
        }
    };
}

mod account;
mod acp;
mod asks;
mod attachments;
mod chaos;
mod chat;
mod claude_settings;
mod claude_transcript;
mod codex_settings;
mod codex_transcript;
mod command_line;
mod companion;
mod compatibility;
mod conformance;
mod conversation;
mod crashes;
mod doors;
mod families;
mod faults;
mod folders;
mod forgetting;
mod gemini;
mod hidden_processes;
mod http;
mod hub;
mod interrupts;
mod keeping;
mod layers;
mod local_model;
mod model_failures;
mod needs;
mod opencode;
mod panics;
mod parity;
mod pool;
mod postures;
mod pressure;
mod protocol;
mod recordings;
mod released;
mod remote;
mod repair;
mod setup;
mod support;
mod terminals;
mod turn_options;
mod two_processes;
mod unattended;
mod work;

use std::{pin::Pin, process::ExitCode};

use libtest_mimic::{Arguments, Trial};

use crate::support::{Engine, Lab};

/// `scripts/test` installs these.
const CODEX: &[Engine] = &[Engine::Codex("0.147.0"), Engine::Codex("0.177.3")];
const EVERY_FAMILY: &[Engine] = &[
    Engine::Codex("0.177.3"),
    Engine::LoggedIn("0.177.3"),
    Engine::Claude,
    Engine::OpenCode,
    Engine::Gemini,
];
const OTHER_FAMILIES: &[Engine] = &[Engine::Claude, Engine::OpenCode, Engine::Gemini];
const LOGGED_IN: &[Engine] = &[Engine::LoggedIn("0.147.0"), Engine::LoggedIn("0.177.3")];
const NEWEST_LOGGED_IN: &[Engine] = &[Engine::LoggedIn("0.177.3")];
const CURRENT_USERS: &[Engine] =
    &[Engine::LoggedIn("0.177.3"), Engine::Claude, Engine::OpenCode, Engine::Gemini];
const EVERY_CODEX: &[Engine] =
    &[Engine::Codex("0.144.0"), Engine::Codex("0.147.0"), Engine::Codex("0.177.3")];
const REPAIRERS: &[Engine] =
    &[Engine::Codex("0.144.0"), Engine::Codex("0.177.3"), Engine::OpenCode];
const PROVIDERS: &[Engine] = &[Engine::Codex("0.177.3"), Engine::Claude, Engine::OpenCode];
const REWINDERS: &[Engine] = &[
    Engine::Codex("0.144.0"),
    Engine::Codex("0.147.0"),
    Engine::LoggedIn("0.177.3"),
    Engine::Claude,
];
/// These count tokens during a turn.
const COUNTERS: &[Engine] =
    &[Engine::Codex("0.147.0"), Engine::LoggedIn("0.177.3"), Engine::Claude, Engine::Gemini];
const DELEGATORS: &[Engine] = &[Engine::Codex("0.177.3"), Engine::Claude];
const FORKERS: &[Engine] = &[Engine::Codex("0.177.3"), Engine::Claude, Engine::OpenCode];
const ONE_OF_EACH: &[Engine] =
    &[Engine::Codex("0.177.3"), Engine::Claude, Engine::OpenCode, Engine::Gemini];
const PLANNERS: &[Engine] =
    &[Engine::Codex("0.147.0"), Engine::LoggedIn("0.177.3"), Engine::Claude];
const SUBSCRIBERS: &[Engine] = &[Engine::LoggedIn("0.177.3"), Engine::Claude];
const HISTORIANS: &[Engine] =
    &[Engine::Codex("0.147.0"), Engine::LoggedIn("0.177.3"), Engine::Claude, Engine::OpenCode];
const CLAUDE: &[Engine] = &[Engine::Claude];
const OPENCODE: &[Engine] = &[Engine::OpenCode];
const GEMINI: &[Engine] = &[Engine::Gemini];
const ACP: &[Engine] = &[Engine::OpenCode, Engine::Gemini];
const LOCAL_MODEL: &[Engine] = &[Engine::LocalModel];
const NEWEST: &[Engine] = &[Engine::Codex("0.177.3")];
const OLDEST: &[Engine] = &[Engine::Codex("0.144.0")];
const STAND_IN: &[Engine] = &[Engine::StandIn];
const ACCOUNT: &[Engine] = &[Engine::Account];

pub struct Case {
    name: &'static str,
    engines: &'static [Engine],
    test: for<'a> fn(&'a Lab) -> Pin<Box<dyn Future<Output = ()> + 'a>>,
}

fn main() -> ExitCode {
    let modules = [
        account::cases,
        acp::cases,
        asks::cases,
        attachments::cases,
        chaos::cases,
        chat::cases,
        claude_settings::cases,
        claude_transcript::cases,
        codex_settings::cases,
        codex_transcript::cases,
        command_line::cases,
        companion::accounts::cases,
        companion::extensions::cases,
        companion::reviews::cases,
        companion::threads::cases,
        compatibility::cases,
        conformance::cases,
        conversation::cases,
        families::cases,
        crashes::cases,
        doors::cases,
        faults::cases,
        forgetting::cases,
        folders::cases,
        gemini::cases,
        hidden_processes::cases,
        http::access::cases,
        http::browser::cases,
        http::companion::cases,
        http::description::cases,
        http::lifetime::cases,
        http::operating::cases,
        http::pressure::cases,
        http::released::cases,
        http::repairs::cases,
        http::sessions::cases,
        http::streams::cases,
        http::unattended::cases,
        http::work::cases,
        hub::absence::cases,
        hub::browser::cases,
        hub::chaos::cases,
        hub::finding::cases,
        hub::loss::cases,
        hub::names::cases,
        hub::released::cases,
        hub::security::cases,
        hub::sessions::cases,
        interrupts::cases,
        keeping::chaos::cases,
        keeping::endings::cases,
        keeping::limits::cases,
        keeping::turns::cases,
        layers::cases,
        local_model::cases,
        model_failures::cases,
        opencode::cases,
        panics::cases,
        parity::cases,
        pool::cases,
        postures::cases,
        pressure::cases,
        protocol::cases,
        recordings::cases,
        released::cases,
        remote::cases,
        repair::bounds::cases,
        repair::causes::cases,
        repair::cheats::cases,
        repair::consent::cases,
        repair::engines::cases,
        repair::experiment::cases,
        repair::setups::cases,
        repair::undoing::cases,
        repair::verdicts::cases,
        setup::cases,
        terminals::cases,
        turn_options::cases,
        two_processes::cases,
        unattended::budgets::cases,
        unattended::feed::cases,
        unattended::rules::cases,
        unattended::search::cases,
        unattended::usage::cases,
        work::checkpoints::cases,
        work::forks::cases,
        work::histories::cases,
        work::rewinds::cases,
        work::worktrees::cases,
    ];
    let mode = std::env::var("TURNWIRE_E2E").unwrap_or_default();
    let missing = std::env::var("TURNWIRE_E2E_MISSING").unwrap_or_default();
    let mut trials = Vec::new();
    for Case { name, engines, test } in modules.into_iter().flat_map(|cases| cases()) {
        let name = name.trim_start_matches("e2e::");
        // Whatever `serve` passes, a hub with one host must pass too.
        let through_hub =
            engines.last().filter(|_| name.starts_with("http::")).map(|engine| (engine, true));
        for (&engine, is_hub) in engines.iter().map(|engine| (engine, false)).chain(through_hub) {
            let name = format!("{name}::{engine}{}", if is_hub { "::through_hub" } else { "" });
            let is_enabled = match engine {
                Engine::LocalModel => mode == "local",
                Engine::Account => mode == "account",
                Engine::StandIn if needs::of(&name).next().is_none() => true,
                _ => mode == "1" && !needs::of(&name).any(|need| missing.contains(need)),
            };
            let trial = Trial::test(name, move || {
                Lab::conduct(engine, is_hub, test);
                Ok(())
            });
            trials.push(trial.with_ignored_flag(!is_enabled));
        }
    }
    needs::assert_each_part_names_one(&Vec::from_iter(trials.iter().map(Trial::name)));
    outgrow_nohup();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// Under `nohup` the programs under test would inherit an ignored SIGHUP. A handler is not inherited.
fn outgrow_nohup() {
    use tokio::signal::unix::{SignalKind, signal};

    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    drop(runtime.block_on(async { signal(SignalKind::hangup()) }).unwrap());
}
