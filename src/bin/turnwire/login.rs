//! `turnwire login`.

use turnwire::{ErrorKind, Family, Login, LoginFlow, Service};

use crate::{
    exit::{Exit, Failure, Outcome},
    inquiry, select, stdin,
    terminal::{self, BAD, BOLD, labelled, paint},
};

pub async fn login(service: &Service, engine: &Family, device: bool, json: bool) -> Outcome {
    let is_remote = device || std::env::var_os("SSH_CONNECTION").is_some();
    let login = match service
        .login(engine, if is_remote { LoginFlow::Device } else { LoginFlow::Browser })
        .await
    {
        Err(error)
            if error.kind() == ErrorKind::Unsupported && terminal::is_interactive() && !json =>
        {
            return in_terminal(service, engine).await.unwrap_or(Err(error.into()));
        }
        login => login?,
    };
    let link = login.link();
    if json {
        terminal::print_json(link)?;
    } else {
        terminal::print(&format!(
            "Open this link, and sign in:\n\n  {}\n",
            paint(BOLD, &link.url)
        ))?;
        if let Some(code) = &link.code {
            terminal::print(&format!("The page asks for this code: {}\n", paint(BOLD, code)))?;
        }
    }
    tokio::select! {
        biased;
        outcome = login.wait() => outcome?,
        () = pass_codes(&login), if link.gives_code => {
            return Err(Failure::usage("the input ended before it gave the page's code"));
        }
    }
    inquiry::show_account(service, engine, json).await
}

/// Returns only if the input ends with no code.
async fn pass_codes(login: &Login) {
    terminal::note("Then paste the code that the page gives:");
    let mut lines = stdin::lines();
    while let Some(line) = lines.recv().await {
        match login.enter_code(&line).await {
            Ok(()) => std::future::pending().await,
            Err(error) => terminal::note(&labelled(BAD, "error:", &error.to_string())),
        }
    }
}

/// For an engine whose login is a dialogue. `None` if it has no such command.
async fn in_terminal(service: &Service, engine: &Family) -> Option<Outcome> {
    let info = select::engine(service, engine).ok()?;
    let words = shlex::split(&info.login_command?)?;
    let (named, arguments) = words.split_first()?;
    let run = async {
        let program =
            if named == engine.as_str() { service.config().locate(engine)? } else { named.into() };
        let status = tokio::process::Command::new(program)
            .args(arguments)
            .kill_on_drop(true)
            .status()
            .await?;
        if !status.success() {
            return Err(Failure::new(Exit::NoEngine, format!("the login ended with {status}")));
        }
        service.proceed_after_login(engine).await?;
        Ok(Exit::Done)
    };
    Some(run.await)
}
