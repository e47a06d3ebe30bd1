//! An answer to an ask, and whether it fits.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Ask, AskType, Decision, Error, Question, Result};

/// What a person, or the host program, says to an [`Ask`].
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub(crate) decision: Decision,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) answers: BTreeMap<String, Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) content: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<String>,
}

impl Answer {
    /// Allows it this once.
    pub fn accept() -> Self {
        Decision::Accept.into()
    }

    /// Refuses it; the turn goes on.
    pub fn decline() -> Self {
        Decision::Decline.into()
    }

    /// Refuses it, and tells the model why or what to do instead.
    pub fn decline_with(message: impl Into<String>) -> Self {
        let message = Some(message.into()).filter(|text| !text.trim().is_empty());
        Self { message, ..Self::decline() }
    }

    /// What the model reads for a decline that has a message.
    pub(crate) fn note(&self) -> Option<String> {
        Some(format!("The user declined that request, and says: {}", self.message.as_ref()?))
    }

    /// Answers questions, as pairs of question id and answer. Repeat an id to choose several.
    pub fn questions<K, V>(answers: impl IntoIterator<Item = (K, V)>) -> Self
    where
        K: Into<String>,
        V: Into<String>,
    {
        let mut answer = Self::accept();
        for (id, text) in answers {
            answer.answers.entry(id.into()).or_default().push(text.into());
        }
        answer
    }

    /// Fills in a form with a JSON object.
    pub fn form(content: Value) -> Self {
        Self { content: Some(content), ..Self::accept() }
    }

    /// The result of a host tool.
    pub fn tool_output(text: impl Into<String>) -> Self {
        Self { content: Some(Value::String(text.into())), ..Self::accept() }
    }

    /// The failure of a host tool. The model reads `text`.
    pub fn tool_error(text: impl Into<String>) -> Self {
        Self { content: Some(Value::String(text.into())), ..Self::decline() }
    }

    /// The answers in words, for an ask that the engine does not wait on.
    pub(crate) fn as_prompt(&self, ask: &Ask) -> Option<String> {
        let line = |asked: &Question| {
            let given = self.answers.get(&asked.id)?.join(", ");
            Some(format!("My answer to {}: {given}", Value::from(asked.question.as_str())))
        };
        ask.questions
            .iter()
            .filter(|_| ask.is_async)
            .filter_map(line)
            .reduce(|lines, next| lines + "\n" + &next)
    }

    pub(crate) fn chars(&self) -> usize {
        let content = self.content.iter().map(|content| {
            content.as_str().map_or_else(|| content.to_string().len(), |text| text.chars().count())
        });
        self.answers
            .values()
            .flatten()
            .chain(&self.message)
            .map(|text| text.chars().count())
            .chain(content)
            .sum()
    }

    pub(crate) fn check(&self, ask: &Ask) -> Result<()> {
        if !self.answers.is_empty() {
            return self.check_questions(&ask.questions);
        }
        if !ask.offers(self.decision) {
            let mut offered: Vec<_> = ask.options.iter().map(|option| option.id.as_str()).collect();
            if !ask.questions.is_empty() {
                offered.insert(0, "an answer to each question");
            }
            return Err(Error::invalid(format!(
                "`{}` was not offered; this ask takes: {}",
                self.decision,
                offered.join(", ")
            )));
        }
        match (ask.kind, &self.content) {
            (AskType::Form, content) if self.decision.grants() => check_form(ask, content.as_ref()),
            (AskType::HostTool, Some(Value::String(_))) => Ok(()),
            (AskType::HostTool, _) if self.decision.grants() => {
                Err(Error::invalid("a host tool is answered with its output, as text"))
            }
            (_, None) => Ok(()),
            (kind, Some(_)) => Err(Error::invalid(format!("a {kind} ask takes a decision alone"))),
        }
    }

    fn check_questions(&self, questions: &[Question]) -> Result<()> {
        if let Some(id) = self.answers.keys().find(|id| !questions.iter().any(|q| q.id == **id)) {
            return Err(Error::invalid(format!("this ask has no question {id:?}")));
        }
        for Question { id, options, free_text, .. } in questions {
            let given = self.answers.get(id).map_or(&[][..], Vec::as_slice);
            if given.is_empty() {
                return Err(Error::invalid(format!("question {id:?} has no answer")));
            }
            let labels: Vec<_> = options.iter().map(|choice| choice.label.as_str()).collect();
            if !free_text && given.iter().any(|text| !labels.contains(&text.as_str())) {
                let labels = labels.join(", ");
                return Err(Error::invalid(format!("question {id:?} takes one of: {labels}")));
            }
        }
        Ok(())
    }
}

fn check_form(ask: &Ask, content: Option<&Value>) -> Result<()> {
    if content.is_some_and(|content| !content.is_object()) {
        return Err(Error::invalid("a form is answered with a JSON object"));
    }
    let required = ask.input.as_ref().and_then(|schema| schema["required"].as_array());
    let mut fields = required.into_iter().flatten().filter_map(Value::as_str);
    match fields.find(|field| content.and_then(|content| content.get(field)).is_none()) {
        Some(field) => Err(Error::invalid(format!("the form needs a value for {field:?}"))),
        None => Ok(()),
    }
}

impl From<Decision> for Answer {
    fn from(decision: Decision) -> Self {
        Self { decision, answers: BTreeMap::new(), content: None, message: None }
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").field("decision", &self.decision).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Choice;

    fn two_questions() -> Ask {
        let question = |id: &str, free_text| Question {
            id: id.into(),
            header: String::new(),
            question: String::new(),
            options: vec![Choice { label: "green".into(), description: String::new() }],
            free_text,
            multiple: false,
        };
        let questions = vec![question("colour", false), question("name", true)];
        Ask { questions, ..Ask::draft(AskType::Question, "", &[Decision::Decline]) }
    }

    #[test]
    fn an_answer_that_does_not_fit_names_the_cause() {
        let both = [Decision::Accept, Decision::Decline];
        let command = Ask::draft(AskType::Command, "", &both);
        let tool = Ask::draft(AskType::HostTool, "", &both);
        let form = Ask {
            input: Some(json!({"required": ["name"]})),
            ..Ask::draft(AskType::Form, "", &both)
        };
        for (ask, answer, cause) in [
            (&command, Decision::AcceptForSession.into(), "was not offered"),
            (&command, Answer::tool_output("x"), "a decision alone"),
            (&command, Answer::questions([("colour", "green")]), "no question"),
            (&two_questions(), Answer::accept(), "an answer to each question"),
            (&two_questions(), Answer::questions([("colour", "green")]), "\"name\" has no answer"),
            (
                &two_questions(),
                Answer::questions([("colour", "red"), ("name", "A")]),
                "one of: green",
            ),
            (&tool, Answer::accept(), "its output"),
            (&form, Answer::form(json!({})), "a value for \"name\""),
            (&form, Answer::form(json!(3)), "a JSON object"),
        ] {
            let error = answer.check(ask).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn questions_take_options_free_text_or_a_refusal() {
        let answer = Answer::questions([("colour", "green"), ("name", "anything")]);
        assert_eq!(answer.check(&two_questions()), Ok(()));
        assert_eq!(Answer::decline().check(&two_questions()), Ok(()));
    }
}
