//! Says why an agent failed, and what to do about it.

use crate::{ErrorKind, payload::Message, process::command::CommandEnd, repair::job::Job};

const REASON_CHARS: usize = 1_000;

/// `None` if it did not fail.
pub fn describe(job: &Job, end: CommandEnd, complaint: Option<Message>) -> Option<Message> {
    if end == CommandEnd::TimedOut {
        let limit = humantime::format_duration(job.service.limits().repair_agent);
        let message = format!(
            "the agent was ended after {limit} (the limit `repair_agent`); raise that with --limit"
        );
        return Some(Message::new("timeout", message));
    }
    let (complaint, family) = (complaint?, &job.provider.spec.family);
    let cure = match complaint.code.as_str() {
        code if code == Message::UNAUTHORIZED || code == ErrorKind::LoggedOut.as_str() => {
            match &job.provider.key_variable {
                Some(variable) => format!("check the key in {variable}"),
                None => {
                    let login = job.service.config().login_advice(family).unwrap_or_default();
                    format!("{login}, or check your provider's key")
                }
            }
        }
        Message::QUOTA_SPENT => {
            "wait for the limit to reset, or choose another provider with --engine".into()
        }
        Message::RATE_LIMITED => "wait a little, and repair again".into(),
        Message::CONTEXT_FULL => "choose a model with a larger context".into(),
        _ if let Some(variable) = &job.provider.key_variable
            && complaint.message.contains(variable) =>
        {
            format!("set {variable} to your provider's key")
        }
        _ => format!("check the model and the provider in {family}'s settings"),
    };
    let reason = job.redactor.text(complaint.message.trim());
    let what = format!("the agent failed ({end}): {reason:.REASON_CHARS$}");
    Some(Message::new(
        "agent_failed",
        format!("{}; {cure}", what.trim_end_matches([':', ' ', '.'])),
    ))
}
