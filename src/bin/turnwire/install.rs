//! `turnwire install`.

use std::process::Stdio;

use turnwire::{Config, Family, InstallScope};

use crate::{
    args::InstallFlags,
    exit::{Exit, Failure, Outcome},
    terminal::{self, BOLD, paint, visible},
};

pub fn install(config: &Config, args: &InstallFlags) -> Outcome {
    let family = Family::new(&args.engine);
    with_consent(
        config,
        &family,
        if args.local { InstallScope::DataDir } else { InstallScope::Global },
        args.yes,
    )?;
    let found = config.locate(&family)?;
    terminal::note(&visible(&format!("Sessions will run {}.", found.display())));
    terminal::note(&format!(
        "If you have not logged in yet, {}. `turnwire doctor` checks the rest.",
        config.login_advice(&family)?
    ));
    Ok(Exit::Done)
}

/// Shows the exact command, and runs it only after a yes.
pub fn with_consent(
    config: &Config,
    family: &Family,
    scope: InstallScope,
    yes: bool,
) -> Outcome<()> {
    let mut command = config.install_command(family, scope)?;
    let words: Vec<_> = [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    let shown = shlex::try_join(words.iter().map(AsRef::as_ref))
        .map_err(|error| Failure::usage(error.to_string()))?;
    terminal::note(&format!(
        "To install {family}, turnwire runs:\n\n    {}\n",
        paint(BOLD, &shown)
    ));
    if !(yes || terminal::is_interactive() && terminal::confirm("Run it?")?) {
        return Err(Failure::usage(
            "nothing was installed; answer yes on a terminal, or pass --yes",
        ));
    }
    let status = command.stdin(Stdio::null()).stdout(std::io::stderr()).status()?;
    let hint =
        if scope == InstallScope::Global { "; if it lacked permission, try --local" } else { "" };
    status
        .success()
        .then_some(())
        .ok_or_else(|| Failure::new(Exit::Failed, format!("npm ended with {status}{hint}")))
}
