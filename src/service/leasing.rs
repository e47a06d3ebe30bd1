//! Works out which engine a session needs, and takes a lease on it from the pool.

use std::{ffi::OsString, sync::Arc};

use super::{
    config::CONNECT_TOKEN,
    family::Protocol,
    intake, launch,
    pool::{Lease, Target},
    shared::Shared,
    shut_down,
    work::blocking,
};
use crate::{
    Error, ErrorKind, Result, SessionSpec,
    driver::protocol::{Opening, Order, Report},
    plumbing::random,
    process::{Launch, locate, sweep::tag_variable},
    transport::Endpoint,
    vocabulary::Environment,
    wire::jsonrpc::Call,
    workspace::{
        git::root_of,
        programs::{SETTINGS_VARIABLE, impose},
    },
};

/// A lease that was taken before its session asked for one.
pub struct EarlyLease {
    target: Target,
    lease: Lease,
}

impl Shared {
    /// A lease on an engine that fits `spec`, for requests that need no conversation.
    pub fn lease(&self, spec: &SessionSpec) -> Result<Lease> {
        Ok(self.pool.lease(self.config.row(&spec.family)?, self.target(spec)?))
    }

    /// Runs `work` with such a lease, and closes that whatever the outcome.
    pub async fn with_lease<T>(
        &self,
        spec: &SessionSpec,
        work: impl AsyncFnOnce(&mut Lease) -> Result<T>,
    ) -> Result<T> {
        let mut lease = self.lease(spec)?;
        let outcome = work(&mut lease).await;
        lease.close().await;
        outcome
    }

    /// A lease for the conversation of `opening`, whose terms it completes.
    pub async fn lease_for(&self, spec: &SessionSpec, opening: &mut Opening) -> Result<Lease> {
        let target = self.target_for(spec, opening).await?;
        Ok(self.pool.lease(self.config.row(&spec.family)?, target))
    }

    /// Opens a conversation as a session would, makes the request if there is one, and closes it.
    pub async fn try_conversation(&self, spec: &SessionSpec, call: Option<Call>) -> Result<String> {
        let mut opening = Box::new(Opening::fresh(spec.clone(), tag_variable(&random())));
        let mut lease = self.lease_for(spec, &mut opening).await?;
        lease.order(Order::Open(opening));
        let ending = |report| match report {
            Report::Opened(_) => Some(Ok(String::new())),
            Report::OpenFailed(error) | Report::Gone { error, .. } => Some(Err(error)),
            Report::Closed => Some(Err(Error::engine("it closed before it had opened a session"))),
            _ => None,
        };
        let outcome = loop {
            match (lease.reports().await.into_iter().find_map(ending), call.clone()) {
                (Some(Ok(_)), Some(call)) => break self.within_call_limit(lease.call(call)).await,
                (Some(outcome), _) => break outcome,
                (None, _) => {}
            }
        };
        lease.close().await;
        outcome
    }

    pub async fn within_call_limit<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late =
            |_| Error::new(ErrorKind::Timeout, "the engine did not answer within the limit `call`");
        tokio::time::timeout(self.limits.call, work).await.map_err(late)?
    }

    /// A lease for a session, whose engine may be kept. It gives `early` if that still fits.
    pub async fn lease_for_session(
        &self,
        spec: &SessionSpec,
        opening: &mut Opening,
        early: Option<EarlyLease>,
    ) -> Result<Lease> {
        let target = self.kept_if_wanted(self.target_for(spec, opening).await?);
        Ok(match early {
            Some(early) if early.target == target => early.lease,
            _ => self.pool.lease(self.config.row(&spec.family)?, target),
        })
    }

    /// Starts a local app-server for a session that is still being stored. Unlike the other engines, it
    /// does nothing in a session's folder until it is told to. The session reports any failure, when it
    /// opens.
    pub async fn lease_early(&self, spec: &SessionSpec) -> Option<EarlyLease> {
        let row = self.config.row(&spec.family).ok()?;
        if row.protocol != Protocol::AppServer
            || spec.connect.is_some()
            || self.draining.is_cancelled()
        {
            return None;
        }
        let mut opening = Opening::fresh(spec.clone(), String::new());
        let target = self.kept_if_wanted(self.target_for(spec, &mut opening).await.ok()?);
        Some(EarlyLease { lease: self.pool.lease(row, target.clone()), target })
    }

    /// Only a session can be taken over. A repair's agent must end with us.
    fn kept_if_wanted(&self, target: Target) -> Target {
        match target {
            Target::Local(launch) if self.config.keep.is_some() => Target::Kept(launch),
            target => target,
        }
    }

    async fn target_for(&self, spec: &SessionSpec, opening: &mut Opening) -> Result<Target> {
        let (row, mut target) = (self.config.row(&spec.family)?, self.target(spec)?);
        opening.spec = Arc::new(intake::in_force((*opening.spec).clone()));
        opening.terms.login_advice = "run `codex login` where its server runs".into();
        if let Target::Local(mut launch) = target {
            // The folder may have gone since the session was made.
            intake::folder(spec.working_folder()).map_err(|error| {
                Error::invalid(match &spec.checkout {
                    Some(checkout) => format!(
                        "{error}; start a session with --worktree --base {}",
                        checkout.info.branch
                    ),
                    None => format!("{error}; if the folder has moved, resume with --cwd"),
                })
            })?;
            let work = tokio::time::timeout(self.limits.startup, async {
                let hidden = self.disarm_git(spec, &mut launch).await;
                let launch =
                    launch::for_session(launch, row, opening, self.config.advice_to_log_in(row))
                        .await?;
                if let Some(users) = hidden {
                    opening.terms.added_variable = Some(SETTINGS_VARIABLE.into());
                    let users = users
                        .map(|value| (SETTINGS_VARIABLE.into(), value.to_string_lossy().into()));
                    opening.terms.replaced_variables.extend(users);
                }
                Result::<_>::Ok(launch)
            });
            let late = |_| {
                let message = format!(
                    "{} did not give its settings or its conversation within the limit `startup`",
                    row.binary
                );
                Error::new(ErrorKind::Timeout, message)
            };
            let outcome = self.closing.run_until_cancelled(work).await.ok_or_else(shut_down)?;
            target = Target::Local(outcome.map_err(late)??);
        }
        Ok(target)
    }

    /// Engines run `git status` by themselves, outside any sandbox, and that starts a repository's filters.
    /// If the launch had to be changed against that, this gives the user's own value of the variable.
    async fn disarm_git(
        &self,
        spec: &SessionSpec,
        launch: &mut Launch,
    ) -> Option<Option<OsString>> {
        let root = root_of(spec.working_folder()).filter(|_| !spec.posture.can_ask())?;
        let repository = self.repository(root).ok()?;
        let settings = blocking(move || repository.settings_against_programs()).await.ok()?;
        (!settings.is_empty()).then(|| impose(&settings, &mut launch.environment))
    }

    fn target(&self, spec: &SessionSpec) -> Result<Target> {
        if self.closing.is_cancelled() {
            return Err(shut_down());
        }
        Ok(match &spec.connect {
            Some(url) => Target::Remote(Endpoint { url: url.clone(), token: self.token(spec)? }),
            None => {
                let row = self.config.row(&spec.family)?;
                Target::Local(self.config.launch(row, own_environment(spec)?)?)
            }
        })
    }

    fn token(&self, spec: &SessionSpec) -> Result<Option<String>> {
        let Some(file) = &spec.token_file else {
            let environment = spec.environment.as_ref().unwrap_or(&self.config.environment);
            return Ok(locate::variable(environment, CONNECT_TOKEN)
                .map(|token| token.to_string_lossy().trim().into()));
        };
        let bytes = std::fs::read(file).map_err(|error| {
            Error::invalid(format!("cannot read the token in {}: {error}", file.display()))
        })?;
        Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.trim().into()))
    }
}

/// Fails if the session's own environment is not at hand. Ours could have another account, or secrets
/// that the session must not see.
pub fn own_environment(spec: &SessionSpec) -> Result<Option<&Environment>> {
    if spec.has_own_environment && spec.environment.is_none() {
        return Err(Error::invalid(
            "this session runs in an environment of its own, which is never stored; give it again with `Session::amend`",
        ));
    }
    Ok(spec.environment.as_ref())
}
