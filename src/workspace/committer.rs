//! Runs the git commands that write to a repository, which may start its hooks and filters.

use std::time::Duration;

use tokio::runtime::Handle;

use super::{
    git::{Repository, fields, path_list, read_all},
    path::{TreePath, named, names},
    programs::{NO_HOOKS, impose},
};
use crate::{
    Error, ErrorKind, Result,
    process::command::{CommandEnd, Runner},
};

/// Every method blocks, and must be called off the runtime's threads.
#[derive(Clone)]
pub struct Committer {
    pub runner: Runner,
    pub runtime: Handle,
    pub limit: Duration,
    /// Whether hooks, filters and merge drivers run. The agent may have written them.
    pub runs_programs: bool,
}

impl Committer {
    pub fn run(&self, at: &Repository, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        match self.attempt(at, arguments, input)? {
            (output, None) => Ok(output),
            (_, Some(complaint)) => Err(Error::new(ErrorKind::Conflict, complaint)),
        }
    }

    /// Gives its output and, if it failed, why.
    pub fn attempt(
        &self,
        at: &Repository,
        arguments: &[&str],
        input: &[u8],
    ) -> Result<(Vec<u8>, Option<String>)> {
        let mut settings = Vec::new();
        if !self.runs_programs {
            settings = at.settings_against_programs()?;
            settings.push((NO_HOOKS.0.into(), NO_HOOKS.1));
        }
        let makes_commit = arguments.first().is_some_and(|verb| verb.starts_with("commit"));
        if makes_commit && at.read(&["var", "GIT_COMMITTER_IDENT"]).is_err() {
            settings.push(("user.name".into(), "turnwire"));
            settings.push(("user.email".into(), "turnwire@localhost"));
        }
        let mut launch = at.launch(arguments);
        impose(&settings, &mut launch.environment);
        self.runtime.block_on(async {
            let (mut git, _) = (self.runner.piped(&launch, input.to_vec(), self.limit))
                .map_err(|error| Error::invalid(format!("cannot run git: {error}")))?;
            let mut output = Vec::new();
            while let Some(more) = git.next().await {
                output.extend_from_slice(more);
            }
            let (verb, said) = (arguments.first().unwrap_or(&""), git.stderr.trim());
            let complaint = match git.end {
                CommandEnd::Exited(Some(0)) => None,
                CommandEnd::Cancelled => {
                    return Err(Error::new(
                        ErrorKind::ShutDown,
                        format!("a shutdown stopped git {verb}; try again"),
                    ));
                }
                CommandEnd::TimedOut => {
                    Some(format!("git {verb} did not end within the limit `build`"))
                }
                end => Some(format!("git {verb} failed ({end}): {said:.4000}")),
            };
            Ok((output, complaint))
        })
    }

    /// Without such a filter, git would store what must be encrypted, or check out a mere pointer.
    pub fn refuse_required_filters(&self, at: &Repository, paths: &[TreePath]) -> Result<()> {
        if self.runs_programs {
            return Ok(());
        }
        let input = path_list(paths);
        let attributes =
            at.exchange(&["check-attr", "-z", "--stdin", "filter"], &input, &[0], read_all)?;
        let arguments = ["config", "-z", "--type=bool", "--get-regexp", r"^filter\..*\.required$"];
        let required = at.exchange(&arguments, &[], &[0, 1], read_all)?;
        let is_required = |filter: &[u8]| {
            fields(&required).any(|line| line == [b"filter.", filter, b".required\ntrue"].concat())
        };
        let rows = Vec::from_iter(attributes.split(|byte| *byte == 0));
        let filtered = rows.as_chunks().0.iter().filter(|[_, _, filter]| is_required(filter));
        match Vec::from_iter(filtered.map(|[path, ..]| TreePath::new(*path))).as_slice() {
            [] => Ok(()),
            paths => Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "{} must pass through a filter of git's, which runs only for a session with the posture ask or wider; \
                     read the changes in {}, and land them with git yourself",
                    named(&names(paths)),
                    at.root.display()
                ),
            )),
        }
    }
}
