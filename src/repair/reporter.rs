//! The way from a repair into its transcript.

use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::mpsc;

use super::evidence::{log, redact::Redactor};
use crate::{
    AskId, Payload,
    driver::protocol::{Activity, Report},
    payload::Message,
};

pub struct Reporter {
    reports: mpsc::Sender<Vec<Report>>,
    redactor: Redactor,
}

impl Reporter {
    pub fn new(reports: mpsc::Sender<Vec<Report>>, redactor: Redactor) -> Self {
        Self { reports, redactor }
    }

    /// A session that has gone has also cancelled the repair.
    pub async fn report(&self, report: Report) {
        let _ = self.reports.send(vec![report]).await;
    }

    /// For what is free of secrets already.
    pub async fn activity(&self, activity: Activity) {
        self.report(Report::Activity(None, activity)).await;
    }

    pub async fn event(&self, payload: Payload) {
        self.activity(Activity::Event(payload)).await;
    }

    pub async fn error(&self, code: &str, message: &str) {
        self.event(Payload::Error(Message::new(code, self.text(message)))).await;
    }

    /// Passes on what an agent did, without its secrets. Each attempt numbers its items afresh, so
    /// their ids get `prefix`.
    pub async fn relay(&self, prefix: &str, agent: Option<String>, activity: Activity) {
        let own = |id: &mut String| id.insert_str(0, prefix);
        let activity = match activity {
            Activity::Said(kind, id, text) => {
                Some(Activity::Said(kind, format!("{prefix}{id}"), self.text(&text)))
            }
            Activity::ToolBegan(mut call) => {
                own(&mut call.id);
                self.hidden(&call).map(Activity::ToolBegan)
            }
            Activity::ToolEnded(mut tool) => {
                own(&mut tool.0.id);
                own(&mut tool.1.id);
                self.hidden(&tool).map(Activity::ToolEnded)
            }
            Activity::Asked { key, mut ask } => {
                ask.tool_call.iter_mut().for_each(own);
                // A draft's empty id could not be read back. The session gives it the real one.
                ask.id = AskId::trusted("draft");
                // What a person approves must be all there is, so nothing goes merely for its shape.
                rewritten(&ask, &|text| self.redactor.known_values(text).into())
                    .map(|ask| Activity::Asked { key, ask })
            }
            Activity::Retrying(cause) => self.hidden(&cause).map(Activity::Retrying),
            Activity::Used(call) => Some(Activity::Used(call)),
            // The repair gives the whole diff itself.
            Activity::Event(Payload::Diff(_)) => None,
            Activity::Event(payload) => serde_json::to_value(&payload)
                .ok()
                .and_then(|value| self.hidden(&value))
                .map(|value| Activity::Event(Payload::decode(payload.kind(), &value.to_string()))),
            // A secret can span two deltas, so an item is passed on only when it is whole.
            _ => None,
        };
        if let Some(activity) = activity {
            self.report(Report::Activity(agent, activity)).await;
        }
    }

    fn text(&self, text: &str) -> String {
        Vec::from_iter(self.redactor.text(text).split('\n').map(log::capped)).join("\n")
    }

    fn hidden<T: Serialize + DeserializeOwned>(&self, value: &T) -> Option<T> {
        rewritten(value, &|text| self.text(text))
    }
}

fn rewritten<T: Serialize + DeserializeOwned>(
    value: &T,
    change: &dyn Fn(&str) -> String,
) -> Option<T> {
    fn visit(value: &mut serde_json::Value, change: &dyn Fn(&str) -> String) {
        match value {
            serde_json::Value::String(text) => *text = change(text),
            serde_json::Value::Array(items) => {
                items.iter_mut().for_each(|item| visit(item, change))
            }
            serde_json::Value::Object(table) => {
                table.values_mut().for_each(|item| visit(item, change))
            }
            _ => {}
        }
    }
    let mut tree = serde_json::to_value(value).ok()?;
    visit(&mut tree, change);
    serde_json::from_value(tree).ok()
}
