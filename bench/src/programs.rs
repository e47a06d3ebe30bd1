//! The programs under measurement, and the scratch homes that they run in.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use turnwire::{Family, testkit::Rig};

pub struct Programs {
    folder: PathBuf,
    /// The native program, not npm's launcher, so that no client pays for Node.
    pub codex: PathBuf,
    pub nats: PathBuf,
}

impl Programs {
    pub fn find() -> Result<Self> {
        let named = |variable| std::env::var_os(variable).context("run this through scripts/bench");
        Ok(Self {
            folder: std::env::current_exe()?.with_file_name(""),
            codex: std::path::absolute(named("BENCH_CODEX")?)?,
            nats: named("BENCH_NATS")?.into(),
        })
    }

    pub fn built(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn real_rig(&self) -> Result<Rig> {
        self.rig(&self.codex)
    }

    pub fn stand_in_rig(&self) -> Result<Rig> {
        self.rig(&self.built("turnwire-testkit"))
    }

    /// Not in the temporary folder, which may be in memory, where syncing is free.
    fn rig(&self, engine: &Path) -> Result<Rig> {
        Ok(Rig::new_in("/var/tmp", Family::CODEX, engine)?)
    }

    pub fn turnwire(&self, rig: &Rig, arguments: &[&str]) -> Command {
        command(rig, &self.built("turnwire"), arguments)
    }
}

pub fn command(rig: &Rig, program: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(rig.environment())
        .current_dir(rig.workspace())
        .stdin(Stdio::null());
    command
}
