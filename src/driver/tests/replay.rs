//! Frames recorded from the real codex, replayed as they are and with damage.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::sim::{Sim, spec};
use crate::{Answer, ApprovalPolicy, Error, Payload, driver::session::PromptKind};

type Recording = Vec<(bool, Value)>;

fn recordings() -> Vec<(String, Recording)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/frames");
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert_eq!(paths.len(), 8);
    let frame = |line: &str| (line.starts_with('>'), serde_json::from_str(&line[2..]).unwrap());
    let read = |path: &Path| fs::read_to_string(path).unwrap().lines().map(frame).collect();
    paths
        .iter()
        .map(|path| (path.file_stem().unwrap().to_string_lossy().into(), read(path)))
        .collect()
}

/// Plays the engine's side through `alter`, and does what the user did where our frames show it.
fn replay(recording: &Recording, mut alter: impl FnMut(Value) -> Vec<Value>) -> Sim {
    let mut sim = Sim::new(spec());
    let start = recording.iter().find(|(_, frame)| frame["method"] == "turn/start").unwrap();
    sim.send(
        "t_recorded",
        start.1["params"]["input"][0]["text"].as_str().unwrap(),
        PromptKind::Prompt,
        ApprovalPolicy::Ask,
    );
    for (is_ours, frame) in recording {
        if !is_ours {
            alter(frame.clone()).iter().for_each(|frame| sim.receive(&frame.to_string()));
        } else if frame["method"] == "turn/interrupt" {
            sim.db.post_interrupt(&sim.session, None).unwrap();
        } else if let Some(request) = sim.db.open_asks(&sim.session).unwrap().first()
            && let Payload::ApprovalRequest(ask) = request.payload()
        {
            let answer =
                if ask.questions.is_empty() { Answer::accept() } else { Answer::decline() };
            // A damaged request may not take this answer.
            let _ = sim.db.post_answer(&sim.session, ask.id().clone(), answer, None);
        }
        sim.settle();
    }
    sim
}

#[test]
fn recordings_give_the_same_frames_and_these_transcripts() {
    for (name, recording) in recordings() {
        let sim = replay(&recording, |frame| vec![frame]);
        let mut ours = Vec::from_iter(
            recording.iter().filter(|(is_ours, _)| *is_ours).map(|(_, frame)| frame.clone()),
        );
        ours[0]["params"]["clientInfo"]["version"] = env!("CARGO_PKG_VERSION").into();
        assert_eq!(sim.written, ours, "{name}");
        insta::with_settings!({ snapshot_path => "../../../fixtures/transcripts", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, sim.transcript());
        });
    }
}

#[test]
fn new_fields_items_and_notifications_change_nothing() {
    for (name, recording) in recordings() {
        let from_the_future = |mut frame: Value| {
            for place in
                ["", "/params", "/params/item", "/params/turn", "/result", "/result/thread"]
            {
                frame
                    .pointer_mut(place)
                    .and_then(Value::as_object_mut)
                    .map(|object| object.insert("novel".into(), json!({"a": [1]})));
            }
            let params = json!({"threadId": frame["params"]["threadId"], "item": {"type": "hologram", "id": "h", "text": 3, "result": 4}});
            vec![
                json!({"method": "item/hologram/flickered", "params": 1}),
                json!({"method": "item/completed", "params": params}),
                frame,
            ]
        };
        assert_eq!(
            replay(&recording, from_the_future).transcript(),
            replay(&recording, |frame| vec![frame]).transcript(),
            "{name}"
        );
    }
}

#[test]
fn no_damage_panics_or_leaves_a_turn_or_an_ask_without_its_one_ending() {
    for (name, recording) in recordings() {
        for seed in 0..25 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut sim = replay(&recording, |mut frame| match random.u8(..24) {
                0 => Vec::new(),
                1 => vec![frame.clone(), frame],
                2..6 => {
                    mutate(&mut frame, &mut random);
                    vec![frame]
                }
                _ => vec![frame],
            });
            sim.disconnect(Error::engine("gone"), false);
            while sim.skip_to_deadline().is_some()
                || sim.db.has_work(&sim.session, i64::MAX).unwrap()
            {
                sim.settle();
            }
            super::interleavings::assert_ended_once(&sim, &format!("{name}, seed {seed}"));
        }
    }
}

/// Replaces one value, at any depth, with one of another type.
fn mutate(value: &mut Value, random: &mut fastrand::Rng) {
    let mut members: Vec<&mut Value> = match value {
        Value::Object(object) => object.values_mut().collect(),
        Value::Array(array) => array.iter_mut().collect(),
        _ => Vec::new(),
    };
    if !members.is_empty() && random.u8(..5) > 0 {
        return mutate(members.swap_remove(random.usize(..members.len())), random);
    }
    *value =
        [json!(null), json!(-1), json!(1e300), json!("novel"), json!([{}]), json!({}), json!(true)]
            [random.usize(..7)]
        .take();
}
