//! Reads a run of one item's deltas by comparing bytes, at a third of the cost of parsing them.
//!
//! Such frames differ only in their text and their time. One that has been parsed in full shows
//! where those two are.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::wire::jsonrpc::BorrowedText;

pub struct DeltaFastPath {
    pub thread: String,
    pub item: String,
    /// Each hole, with the bytes that come before it.
    holes: Vec<(String, Hole)>,
    end: String,
}

#[derive(Clone, Copy)]
enum Hole {
    Text,
    Digits,
}

impl DeltaFastPath {
    /// `line` has been read as a delta of this thread and item.
    pub fn cut(line: &str, thread: &str, item: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Frame<'a> {
            #[serde(borrow)]
            params: Params<'a>,
            #[serde(rename = "emittedAtMs")]
            time: Option<&'a RawValue>,
        }
        #[derive(Deserialize)]
        struct Params<'a> {
            #[serde(borrow)]
            delta: &'a RawValue,
        }

        let Frame { params, time } = serde_json::from_str(line).ok()?;
        let values = [(Some(params.delta), Hole::Text), (time, Hole::Digits)];
        let mut values = Vec::from_iter(
            values.into_iter().filter_map(|(value, hole)| Some((value?.get(), hole))),
        );
        values.sort_by_key(|(value, _)| value.as_ptr());
        let (mut holes, mut done) = (Vec::new(), 0);
        for (value, hole) in values {
            let start = value.as_ptr().addr().checked_sub(line.as_ptr().addr())?;
            holes.push((line.get(done..start)?.into(), hole));
            done = start + value.len();
        }
        Some(Self {
            thread: thread.into(),
            item: item.into(),
            holes,
            end: line.get(done..)?.into(),
        })
    }

    /// The text of a frame that fits. One that does not, or is damaged, must be parsed in full.
    pub fn read<'a>(&self, mut frame: &'a [u8]) -> Option<Cow<'a, str>> {
        let mut text = None;
        for (before, hole) in &self.holes {
            frame = frame.strip_prefix(before.as_bytes())?;
            let length = match hole {
                Hole::Digits => frame.iter().position(|byte| !byte.is_ascii_digit())?,
                Hole::Text => {
                    let mut values =
                        serde_json::Deserializer::from_slice(frame).into_iter::<BorrowedText>();
                    text = Some(values.next()?.ok()?.0);
                    values.byte_offset()
                }
            };
            frame = frame.get(length..).filter(|_| length > 0)?;
        }
        text.filter(|_| frame == self.end.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::codex::notification::Notification;

    /// As codex writes it, with its keys sorted, and as a version that gives no time does.
    const SHAPES: [&str; 3] = [
        r#"{"method":"item/agentMessage/delta","params":{"threadId":"t","turnId":"u","itemId":"i","delta":"TEXT"},"emittedAtMs":TIME}"#,
        r#"{"emittedAtMs":TIME,"method":"item/plan/delta","params":{"delta":"TEXT","itemId":"i","threadId":"t"}}"#,
        r#"{"method":"item/commandExecution/outputDelta","params":{"threadId":"t","itemId":"i","delta":"TEXT"}}"#,
    ];

    #[test]
    fn it_reads_what_the_parser_reads_or_nothing() {
        let mut random = fastrand::Rng::with_seed(11);
        for shape in SHAPES {
            let frame = |text: &str, time: &str| shape.replace("TEXT", text).replace("TIME", time);
            let fast_path = DeltaFastPath::cut(&frame("first", "9"), "t", "i").unwrap();
            let next = frame(r#"é\n\",\"itemId\":\"x"#, "1798232255777");
            assert_eq!(fast_path.read(next.as_bytes()).unwrap(), "é\n\",\"itemId\":\"x");
            assert_eq!(fast_path.read(frame(r"\ud83d", "1").as_bytes()), None);
            for _ in 0..5000 {
                let mut bytes = next.clone().into_bytes();
                let at = random.usize(..bytes.len());
                bytes.splice(at..at + random.usize(..2), random.choice(b"\"\\,} x7\xff").copied());
                let Some(read) = fast_path.read(&bytes) else { continue };
                let line = str::from_utf8(&bytes).unwrap();
                assert!(
                    matches!(Notification::at_once(line), Some(Notification::Delta { thread, item, text }) if thread == "t" && item == "i" && text == read),
                    "{line}"
                );
            }
        }
    }
}
