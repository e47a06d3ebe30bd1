//! Takes one command's output to the transcript, the log and the count of tests.

use std::time::{Duration, Instant};

use super::tally;
use crate::{
    driver::{
        protocol::Activity,
        session::capture::{Capture, Tail, gap},
    },
    repair::{evidence::log::LOG_BYTES, job::Job, reporter::Reporter},
};

/// Past this much of one command's output, the transcript gets only a sample each second.
const STREAMED_BYTES: u64 = 8 << 20;
const SAMPLE_BYTES: usize = 1024;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

pub struct StepOutput<'a> {
    id: String,
    pub log: Capture,
    tests: &'a mut tally::Tally,
    pub kept: Capture,
    unsent: String,
    bytes: u64,
    sample: Tail,
    sampled_bytes: u64,
    next_sample: Instant,
}

impl<'a> StepOutput<'a> {
    pub fn new(job: &Job, id: &str, tests: &'a mut tally::Tally) -> Self {
        Self {
            id: id.into(),
            log: Capture::new(LOG_BYTES),
            tests,
            kept: Capture::new(job.service.limits().tool_output_bytes),
            unsent: String::new(),
            bytes: 0,
            sample: Tail::new(SAMPLE_BYTES),
            sampled_bytes: 0,
            next_sample: Instant::now(),
        }
    }

    pub fn push(&mut self, line: &str) {
        self.tests.push(line);
        self.unsent.extend([line, "\n"]);
    }

    pub async fn stream(&mut self, reporter: &Reporter, is_last: bool) {
        let mut text = std::mem::take(&mut self.unsent);
        self.kept.push(&text);
        self.log.push(&text);
        self.bytes += text.len() as u64;
        if self.bytes > STREAMED_BYTES {
            self.sample.push(&text);
            self.sampled_bytes += text.len() as u64;
            if !is_last && Instant::now() < self.next_sample {
                return;
            }
            (text, self.next_sample) = (self.sample.take(), Instant::now() + SAMPLE_INTERVAL);
            if let left_out @ 1.. = std::mem::take(&mut self.sampled_bytes) - text.len() as u64 {
                text.insert_str(0, &gap(left_out));
            }
        }
        if !text.is_empty() {
            reporter.activity(Activity::Delta { id: self.id.clone(), text }).await;
        }
    }
}
