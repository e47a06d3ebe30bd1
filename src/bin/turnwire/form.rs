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
    answers: Vec<(String, Vec<String>)>,
}

pub enum LineOutcome {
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
            let numbers = if question.multiple { "one or more numbers" } else { "a number" };
            let hint =
                format!("{numbers}{}", if question.free_text { " or your own answer" } else { "" });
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
                let options = self.ask.options.iter();
                let options = options.map(|option| {
                    labelled(BOLD, &format!("  [{}]", key(option.id)), &option.label)
                });
                let why = takes_message(self.ask.kind)
                    .then(|| paint(DIM, "\n  n: TEXT declines, and tells the agent why"));
                options.chain(why).collect()
            }
        }
    }

    pub fn feed(&mut self, line: &str) -> LineOutcome {
        let line = line.trim();
        let Some(question) = self.question() else {
            return decide(&self.ask, line).map_or(LineOutcome::Unrelated, LineOutcome::Done);
        };
        let by_number =
            |word: &str| question.options.get(word.parse::<usize>().ok()?.checked_sub(1)?);
        let words = Vec::from_iter(line.split([',', ' ']).filter(|word| !word.is_empty()));
        let is_choice = words.len() == 1 || question.multiple && !words.is_empty();
        let chosen: Option<Vec<_>> = words.iter().map(|word| by_number(word)).collect();
        let by_label = || {
            Some(vec![
                question.options.iter().find(|choice| choice.label.eq_ignore_ascii_case(line))?,
            ])
        };
        let is_digit = |word: &&str| word.len() == 1 && word.parse::<u8>().is_ok();
        let given = match chosen.filter(|_| is_choice).or_else(by_label) {
            Some(chosen) => chosen.into_iter().map(|choice| choice.label.clone()).collect(),
            None if line == "-" => return LineOutcome::Done(Answer::decline()),
            // A slip of the finger, more likely than an answer.
            None if !words.is_empty()
                && words.iter().all(is_digit)
                && !question.options.is_empty() =>
            {
                return LineOutcome::More;
            }
            None if question.free_text && !line.is_empty() => vec![line.into()],
            None => return LineOutcome::Unrelated,
        };
        self.answers.push((question.id.clone(), given));
        if self.question().is_some() {
            LineOutcome::More
        } else {
            let pairs = self
                .answers
                .drain(..)
                .flat_map(|(id, given)| given.into_iter().map(move |text| (id.clone(), text)));
            LineOutcome::Done(Answer::questions(pairs))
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
        (None, kind)
            if takes_message(kind)
                && let Some(message) = line.strip_prefix("n:").or(line.strip_prefix("no:")) =>
        {
            Some(Answer::decline_with(message.trim()))
        }
        (None, AskType::Form) => serde_json::from_str(line).ok().map(Answer::form),
        (None, AskType::HostTool) => Some(Answer::tool_output(line)),
        (None, _) => None,
    }
}

fn takes_message(kind: AskType) -> bool {
    matches!(kind, AskType::Command | AskType::FileChange | AskType::Tool)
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
