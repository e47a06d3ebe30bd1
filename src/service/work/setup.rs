//! Runs a worktree's set-up command where an engine would be, so that the session shows it and can end it.

use serde_json::json;

use crate::{
    Error, Result, SessionSpec,
    driver::protocol::{Activity, Order, Report},
    payload::ToolCall,
    plumbing::random,
    process::{
        Launch,
        command::{CommandEnd, Runner},
        locate,
    },
    service::{
        in_process_engine::InProcessEngine, leasing::own_environment, pool::Lease, shared::Shared,
    },
};

impl Shared {
    /// `tag` is the session's, by which the command is found after a crash.
    pub fn lease_for_setup(&self, spec: &SessionSpec, command: &str, tag: &str) -> Result<Lease> {
        let (shell, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
        let mut environment = self.config.launch_environment(own_environment(spec)?);
        environment.insert(tag.into(), "1".into());
        environment.insert("TURNWIRE_PROJECT".into(), spec.cwd.clone().into());
        environment.insert("PWD".into(), spec.working_folder().into());
        let launch = Launch {
            program: locate::find(shell, &self.config.search_path()).ok_or_else(|| {
                Error::invalid(format!("the set-up needs {shell}, which is not on PATH"))
            })?,
            arguments: vec![flag.into(), command.into()],
            environment,
            folder: Some(spec.working_folder().into()),
        };
        let call = ToolCall {
            id: format!("setup_{}", random()),
            tool: "command".into(),
            title: command.into(),
            input: json!({"command": command, "cwd": spec.working_folder(), "setup": true}),
        };
        let runner = Runner { owner_tag: self.pool.owner_tag.clone(), cancel: Default::default() };
        let mut running = (runner.merged(&launch, self.limits.build))
            .map_err(|error| Error::invalid(format!("cannot start the set-up: {error}")))?;
        let (lease, InProcessEngine { mut orders, reports }) = Lease::in_process();
        self.tasks.spawn(async move {
            let report = async |report| drop(reports.send(vec![report]).await);
            let obey = async {
                while !matches!(orders.next().await, Order::Close) {}
                runner.cancel.cancel();
                std::future::pending().await
            };
            let relay = async {
                report(Report::SetUp(Activity::ToolBegan(Box::new(call.clone())))).await;
                let mut decoder = encoding_rs::UTF_8.new_decoder();
                while let Some(bytes) = running.next().await {
                    let mut text = String::with_capacity(bytes.len() * 3 + 16);
                    let _ = decoder.decode_to_string(bytes, &mut text, false);
                    report(Report::SetUp(Activity::Delta { id: call.id.clone(), text })).await;
                }
            };
            tokio::select! { () = relay => {}, () = obey => {} }
            let result = running.end.result(&call.id, String::new());
            report(Report::SetUp(Activity::ToolEnded(Box::new((call, result))))).await;
            report(match running.end {
                end if end.is_success() => Report::SetUpDone,
                CommandEnd::Cancelled => Report::Closed,
                end => Report::OpenFailed(Error::engine(format!(
                    "the worktree's set-up failed ({end}); the next prompt runs it again"
                ))),
            })
            .await;
        });
        Ok(lease)
    }
}
