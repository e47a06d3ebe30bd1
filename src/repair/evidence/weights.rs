//! Says how much each line of a log is likely to tell of its failure.
//!
//! A line weighs the most of three things: how near it is to its step's end, how near to its step's
//! command, and how near to a sign of failure.

use std::collections::HashMap;

use super::{
    clues::Sign,
    steps::{Role, Step},
};

/// This many characters before a step's end, the weight has halved.
const TAIL_CHARS: f32 = 2_500.0;
/// What is left of a weight, one line further down and one line further up.
const DOWNWARDS: f32 = 0.93;
const UPWARDS: f32 = 0.82;
/// After this many signs of one form, the weight has halved.
const ALIKE: f32 = 4.0;
/// A first word that begins this many lines of a step marks them as progress.
const ROUTINE_LINES: usize = 40;
const ROUTINE: f32 = 0.6;
const PASSING: f32 = 0.1;
/// A step that did not fail may still have printed the cause, or another's log.
const OTHER_STEP: f32 = 0.25;

pub fn of(lines: &[&str], steps: &[Step]) -> Vec<f32> {
    let mut weights = vec![0.0; lines.len()];
    let failed =
        Vec::from_iter((0..steps.len()).filter(|index| steps[*index].role == Role::Failed));
    for (index, step) in steps.iter().enumerate() {
        let next = failed.partition_point(|other| *other < index);
        let neighbours = &failed[next.saturating_sub(1)..failed.len().min(next + 1)];
        let share = match (step.role, neighbours.iter().map(|other| other.abs_diff(index)).min()) {
            (Role::Failed, _) => 1.0,
            (Role::Other, Some(distance)) => OTHER_STEP / (distance as f32).sqrt(),
            _ => continue,
        };
        let own = in_step(&lines[step.lines.clone()]);
        weights.splice(step.lines.clone(), own.into_iter().map(|weight| weight * share));
    }
    weights
}

fn in_step(lines: &[&str]) -> Vec<f32> {
    let signs = Vec::from_iter(lines.iter().map(|line| Sign::of(line)));
    let mut clues = of_signs(lines, &signs);
    if let Some(command) = clues.first_mut() {
        *command = command.max(0.8);
    }
    let mut weights = clues.clone();
    spread(&clues, &signs, &mut weights, 0..lines.len(), DOWNWARDS);
    spread(&clues, &signs, &mut weights, (0..lines.len()).rev(), UPWARDS);

    let mut starts = HashMap::<_, usize>::new();
    lines.iter().for_each(|line| *starts.entry(first_word(line)).or_default() += 1);
    let mut distance = 0.0;
    for (index, line) in lines.iter().enumerate().rev() {
        let is_routine = first_word(line).is_some() && starts[&first_word(line)] >= ROUTINE_LINES;
        let share = match signs[index] {
            Sign::Passing | Sign::Announcing => PASSING,
            _ if is_routine => ROUTINE,
            _ => 1.0,
        };
        let nearness = 1.0 / (1.0 + distance / TAIL_CHARS);
        weights[index] = clues[index].max(weights[index].max(nearness) * share);
        distance += (line.len() + 1) as f32 * share;
    }
    weights
}

/// Of many signs of one form, the first and the last tell most, and one that is repeated tells nothing new.
fn of_signs(lines: &[&str], signs: &[Sign]) -> Vec<f32> {
    let mut first_of_shape = HashMap::new();
    for (index, sign) in signs.iter().enumerate() {
        if let Sign::Failure(form) = sign {
            let shape = lines[index].trim().replace(|c: char| c.is_ascii_digit(), "");
            first_of_shape.entry(shape).or_insert((*form, index));
        }
    }
    let mut by_form = HashMap::<_, Vec<_>>::new();
    first_of_shape
        .into_values()
        .for_each(|(form, index)| by_form.entry(form).or_default().push(index));
    let mut weights = vec![0.0; lines.len()];
    for mut places in by_form.into_values() {
        places.sort_unstable();
        for (before, index) in places.iter().enumerate() {
            let alike = before.min(places.len() - before) as f32;
            weights[*index] = signs[*index].rank() / (1.0 + alike / ALIKE);
        }
    }
    weights
}

/// Passes each clue's weight on to its neighbours, up to a test that passed.
fn spread(
    clues: &[f32],
    signs: &[Sign],
    weights: &mut [f32],
    order: impl Iterator<Item = usize>,
    left: f32,
) {
    let mut carried = 0.0_f32;
    for index in order {
        carried = match signs[index] {
            Sign::Passing => 0.0,
            Sign::Announcing => carried,
            _ => clues[index].max(carried * left),
        };
        weights[index] = weights[index].max(carried);
    }
}

fn first_word(line: &str) -> Option<&str> {
    line.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty())
}
