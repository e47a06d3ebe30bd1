//! Collects the answer to an ask from lines that a person types.

use turnwire::{Answer, Ask, AskType, Decision, Question};

use crate::terminal::{BOLD, DIM, labelled, paint};

const KEYS: [(Decision, &str, &str); 4] = [
    (Decision::Accept, "y", "yes"),
    (Decision::AcceptForSession, "s", "session"),
    (Decision::Decline, "n", "no"),
    (Decision::Cancel, "c", "cancel"),
];

pub struct Form {
    pub ask: Ask,
    answers: Vec<(String, String)>,
}

pub enum Fed {
    /// The line is not an answer.
    Unrelated,
    /// A question is still to be answered.
    More,
    Done(Answer),
}

impl Form {
    pub fn new(ask: Ask) -> Self {
        Self { ask, answers: Vec::new() }
    }

    /// What to show before the next line is read.
    pub fn prompt(&self) -> String {
        if let Some(question) = self.question() {
            let choices = (1..).zip(&question.options).map(|(number, choice)| {
                format!(
                    "\n  {} {}",
                    labelled(BOLD, &format!("[{number}]"), &choice.label),
                    paint(DIM, &choice.description)
                )
            });
            let hint = if question.free_text { "a number or your own answer" } else { "a number" };
            return format!(
                "{}{}\n  Type {hint}, or - to decline.",
                paint(BOLD, &question.question),
                String::from_iter(choices)
            );
        }
        match self.ask.kind {
            AskType::Form => "  Type a JSON object, or n to decline.".into(),
            AskType::HostTool => "  Type the tool's output, or n to decline.".into(),
            _ => {
                let key = |id| KEYS.iter().find(|key| key.0 == id).map_or("", |key| key.1);
                self.ask
                    .options
                    .iter()
                    .map(|option| labelled(BOLD, &format!("  [{}]", key(option.id)), &option.label))
                    .collect()
            }
        }
    }

    pub fn feed(&mut self, line: &str) -> Fed {
        let line = line.trim();
        let Some(question) = self.question() else {
            return decide(&self.ask, line).map_or(Fed::Unrelated, Fed::Done);
        };
        let by_number = line
            .parse::<usize>()
            .ok()
            .and_then(|number| question.options.get(number.checked_sub(1)?));
        let choice = by_number.or_else(|| {
            question.options.iter().find(|choice| choice.label.eq_ignore_ascii_case(line))
        });
        let answer = match choice {
            Some(choice) => choice.label.clone(),
            None if line == "-" => return Fed::Done(Answer::decline()),
            // A slip of the finger, more likely than an answer.
            None if line.len() == 1
                && line.parse::<u8>().is_ok()
                && !question.options.is_empty() =>
            {
                return Fed::More;
            }
            None if question.free_text && !line.is_empty() => line.into(),
            None => return Fed::Unrelated,
        };
        self.answers.push((question.id.clone(), answer));
        if self.question().is_some() {
            Fed::More
        } else {
            Fed::Done(Answer::questions(self.answers.drain(..)))
        }
    }

    fn question(&self) -> Option<&Question> {
        self.ask.questions.get(self.answers.len())
    }
}

/// A decision by its key or name; else a form's content or a host tool's output.
pub fn decide(ask: &Ask, line: &str) -> Option<Answer> {
    match (decision(line), ask.kind) {
        (Some(decision), _) => Some(decision.into()),
        (None, AskType::Form) => serde_json::from_str(line).ok().map(Answer::form),
        (None, AskType::HostTool) => Some(Answer::tool_output(line)),
        (None, _) => None,
    }
}

pub fn is_decision(line: &str) -> bool {
    decision(line).is_some()
}

fn decision(line: &str) -> Option<Decision> {
    let word = line.trim().to_lowercase();
    KEYS.iter()
        .find(|(decision, key, name)| [decision.as_str(), key, name].contains(&word.as_str()))
        .map(|key| key.0)
}
