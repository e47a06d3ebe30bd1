//! Runs an engine's own login command. The engine gets the secrets and stores them; we only show its link.

use std::{fmt, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{mpsc, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    Service, Session,
    family::{Ability, Protocol},
    shared::Shared,
    shut_down,
};
use crate::{
    Error, ErrorKind, Family, Listing, LoginFlow, LoginLink, Result, StatusFilter,
    plumbing::random,
    process::{Child, Launch, sweep::tag_variable},
    wire,
};

/// As long as codex's code lasts.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
const PRINTED_BYTES: usize = 64 << 10;
/// A shorter part of a code is no secret, and hiding it would garble the words that have its letters.
const SECRET_BYTES: usize = 6;
const CODE_BYTES: usize = 4096;

/// A login that waits for a person. It is cancelled when the last clone is dropped.
#[derive(Clone)]
pub struct Login {
    link: LoginLink,
    codes: mpsc::Sender<String>,
    progress: watch::Receiver<Progress>,
    cancel: CancellationToken,
}

#[derive(Default)]
struct Progress {
    link: Option<LoginLink>,
    outcome: Option<Result<()>>,
}

/// The other end of a [`Login`].
struct LoginTask {
    launch: Launch,
    shows_code: bool,
    takes_code: bool,
    codes: mpsc::Receiver<String>,
    progress: watch::Sender<Progress>,
    cancel: CancellationToken,
}

impl Service {
    /// Starts an engine's own login, and returns once it has the link to show. It opens no browser.
    ///
    /// When it succeeds, the queues that were held for it go on. Codex ends its present login as a new one begins.
    pub async fn login(&self, family: &Family, flow: LoginFlow) -> Result<Login> {
        let row = self.config().row(family)?;
        row.require(Ability::Login).map_err(|error| {
            Error::new(
                error.kind(),
                format!("{error}; {} in a terminal", self.config().advice_to_log_in(row)),
            )
        })?;
        let is_codex = row.protocol == Protocol::AppServer;
        let shows_code = is_codex && flow == LoginFlow::Device;
        let words = row.login.command.iter().flat_map(|command| command.split(' ').skip(1));
        let arguments =
            words.chain(shows_code.then_some("--device-auth")).map(String::from).collect();
        let mut launch = Launch { arguments, ..self.config().launch(row, None)? };
        // A browser that it started would be ended with it.
        launch.environment.insert("BROWSER".into(), "true".into());
        if self.shared.closing.is_cancelled() {
            return Err(shut_down());
        }
        let ((sender, codes), (progress, mut heard)) =
            (mpsc::channel(4), watch::channel(Progress::default()));
        let cancel = CancellationToken::new();
        let mut task = LoginTask {
            launch,
            shows_code,
            takes_code: !is_codex,
            codes,
            progress,
            cancel: cancel.clone(),
        };
        let (service, family) = (self.clone(), family.clone());
        self.shared.tasks.spawn(async move {
            let outcome = async {
                task.run(&service.shared).await?;
                service.proceed_after_login(&family).await
            };
            let outcome = outcome.await;
            task.progress.send_modify(|progress| progress.outcome = Some(outcome));
        });
        let has_news = |progress: &Progress| progress.link.is_some() || progress.outcome.is_some();
        let link = async {
            let progress = heard.wait_for(has_news).await.map_err(|_| shut_down())?;
            let failure = progress.outcome.clone().and_then(Result::err);
            progress
                .link
                .clone()
                .ok_or(failure.unwrap_or(Error::engine("the login ended, and showed no link")))
        };
        let link = self.shared.within_call_limit(link).await?;
        Ok(Login { link, codes: sender, progress: heard, cancel })
    }

    /// Lifts the holds that waited for a login to this engine, in every process. [`login`](Self::login) does that
    /// itself. A queue that no process is running still waits for one.
    pub async fn proceed_after_login(&self, family: &Family) -> Result<()> {
        self.shared.pool.stop_sharing();
        for info in self.sessions(Listing::newest(usize::MAX).status(StatusFilter::Held)).await? {
            if info.engine == *family && info.held.is_some_and(|hold| hold.code == "logged_out") {
                match async { lift_hold(&self.session(&info.id).await?).await }.await {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// A session with a server or an environment of its own has another login, and its next prompt would only fail.
async fn lift_hold(session: &Session) -> Result<()> {
    let (spec, _) = session.spec().await?;
    if spec.connect.is_none() && !spec.has_own_environment {
        session.post(|db, session| db.post_proceed(session)).await?;
    }
    Ok(())
}

impl Login {
    /// What to show the person.
    pub fn link(&self) -> &LoginLink {
        &self.link
    }

    /// Passes on the code that the page [gave](LoginLink::gives_code). It is neither stored nor logged.
    pub async fn enter_code(&self, code: &str) -> Result<()> {
        let code = code.trim();
        if !self.link.gives_code {
            return Err(Error::invalid("this login takes no code; it ends by itself"));
        } else if !code.contains('#') || code.len() > CODE_BYTES || code.contains(char::is_control)
        {
            return Err(Error::invalid(
                "that is not the code; copy all of it, with the # in its middle",
            ));
        }
        self.codes
            .send(code.into())
            .await
            .map_err(|_| Error::new(ErrorKind::Conflict, "this login has ended"))
    }

    /// `None` while it waits.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.progress.borrow().outcome.clone()
    }

    /// Returns when the person has signed in, or with an error after 15 minutes.
    pub async fn wait(&self) -> Result<()> {
        let _ = self.progress.clone().wait_for(|progress| progress.outcome.is_some()).await;
        self.outcome().unwrap_or_else(|| Err(shut_down()))
    }

    /// Returns when its process has gone.
    pub async fn cancel(&self) {
        self.cancel.cancel();
        let _ = self.wait().await;
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

impl LoginTask {
    async fn run(&mut self, shared: &Arc<Shared>) -> Result<()> {
        let (mut child, mut stdin, mut stdout, mut stderr) =
            Child::spawn(&self.launch, &tag_variable(&random()), &shared.pool.owner_tag).map_err(
                |error| Error::engine(format!("the login could not be started: {error}")),
            )?;
        let (mut printed, mut secrets, mut chunk) = (Vec::new(), Vec::new(), [0; 4096]);
        let (mut deadline, cancelled) = (
            std::pin::pin!(sleep(PATIENCE)),
            Error::new(ErrorKind::LoggedOut, "the login was cancelled"),
        );
        let ending = loop {
            tokio::select! {
                biased;
                () = self.cancel.cancelled() => break Err(cancelled),
                () = shared.closing.cancelled() => break Err(shut_down()),
                () = &mut deadline => break Err(Error::new(ErrorKind::Timeout, "nobody signed in within 15 minutes")),
                Ok(count @ 1..) = stdout.read(&mut chunk) => printed.extend(&chunk[..count]),
                Some(line) = stderr.next() => printed.extend(line.bytes().chain([b'\n'])),
                status = child.exited() => break Ok(status),
                code = self.codes.recv() => {
                    let Some(code) = code else { break Err(cancelled) };
                    // If it has ended, its status says why.
                    let _ = stdin.write_all(format!("{code}\n").as_bytes()).await;
                    secrets.extend(code.split('#').filter(|part| part.len() >= SECRET_BYTES).map(String::from));
                }
            }
            printed.truncate(PRINTED_BYTES);
            if let Some(link) =
                wire::login::link(&plain(&printed), self.shows_code, self.takes_code)
            {
                self.progress.send_modify(|progress| progress.link = Some(link));
            }
        };
        let complaint = child.end().await;
        if ending?.is_some_and(|status| status.success()) {
            return Ok(());
        }
        let said = plain(if complaint.trim().is_empty() { &printed } else { complaint.as_bytes() });
        let why = said.trim().lines().last().unwrap_or("it gave no reason").to_owned();
        let why = secrets.iter().fold(why, |why, secret| why.replace(secret, "…"));
        Err(Error::new(ErrorKind::LoggedOut, format!("the login failed: {why:.600}")))
    }
}

fn plain(printed: &[u8]) -> String {
    anstream::adapter::strip_str(&String::from_utf8_lossy(printed)).to_string()
}
