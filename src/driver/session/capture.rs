//! A command's output in bounded memory.

use serde::{Deserialize, Serialize};

/// Keeps the head and the tail of a text of any length.
#[derive(Serialize, Deserialize)]
pub struct Capture {
    head: String,
    tail: Tail,
    half: usize,
    total: u64,
}

impl Capture {
    pub fn new(limit: usize) -> Self {
        // Leaves room for the line that marks the cut.
        let half = limit.saturating_sub(64).max(2) / 2;
        Self { head: String::new(), tail: Tail::new(limit - half.min(limit - 1)), half, total: 0 }
    }

    pub fn push(&mut self, text: &str) {
        let room =
            if self.total == self.head.len() as u64 { self.half - self.head.len() } else { 0 };
        let (head, tail) = text.split_at(text.floor_char_boundary(room));
        self.head.push_str(head);
        self.tail.push(tail);
        self.total += text.len() as u64;
    }

    /// Chooses between the streamed output and the engine's final copy. Codex leaves a command's first
    /// output out of the stream, and 0.147 sometimes leaves it out of the final copy.
    pub fn finish(self, reported: String, limit: usize) -> String {
        let streamed_end = &self.tail.text
            [self.tail.text.floor_char_boundary(self.tail.text.len().saturating_sub(256))..];
        let is_cut_like_ours = reported.len() > limit / 2 && reported.ends_with(streamed_end);
        if (reported.len() as u64) < self.total && !is_cut_like_ours {
            return self.into_text();
        }
        if reported.len() <= limit {
            return reported;
        }
        let mut whole = Self::new(limit);
        whole.push(&reported);
        whole.into_text()
    }

    pub fn into_text(mut self) -> String {
        if self.total > (self.head.len() + self.tail.limit) as u64
            || self.total > (self.head.len() + self.tail.text.len()) as u64
        {
            self.tail.limit = self.half;
        }
        let tail = self.tail.take();
        match self.total - (self.head.len() + tail.len()) as u64 {
            0 => self.head + &tail,
            cut => format!("{}{}{tail}", self.head, gap(cut)),
        }
    }
}

pub fn gap(bytes: u64) -> String {
    format!("\n[... {bytes} bytes left out ...]\n")
}

/// Keeps the newest `limit` bytes of a text.
#[derive(Serialize, Deserialize)]
pub struct Tail {
    text: String,
    limit: usize,
}

impl Tail {
    pub fn new(limit: usize) -> Self {
        Self { text: String::new(), limit }
    }

    pub fn push(&mut self, text: &str) {
        if text.len() >= self.limit {
            self.text.clear();
        }
        self.text.push_str(newest(text, self.limit));
        // Trimming only at twice the limit keeps the cost linear.
        if self.text.len() > 2 * self.limit {
            self.trim();
        }
    }

    pub fn take(&mut self) -> String {
        self.trim();
        std::mem::take(&mut self.text)
    }

    fn trim(&mut self) {
        let excess = self.text.len() - newest(&self.text, self.limit).len();
        self.text.drain(..excess);
    }
}

fn newest(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_output_is_kept_whole_or_as_head_and_tail_within_the_limit() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let limit = random.usize(100..400);
            let (mut capture, mut whole) = (Capture::new(limit), String::new());
            for _ in 0..random.usize(0..12) {
                let chunk: String = (0..random.usize(0..90))
                    .map(|_| ['a', 'é', '語', '🦀'][random.usize(0..4)])
                    .collect();
                capture.push(&chunk);
                whole += &chunk;
            }
            let kept = capture.into_text();
            assert!(kept.len() <= limit);
            match kept.split_once("\n[... ") {
                None => assert_eq!(kept, whole),
                Some((head, rest)) => {
                    let (cut, tail) = rest.split_once(" bytes left out ...]\n").unwrap();
                    assert!(
                        whole.len() > limit - 4 && whole.starts_with(head) && whole.ends_with(tail)
                    );
                    assert_eq!(
                        head.len() + cut.parse::<usize>().unwrap() + tail.len(),
                        whole.len()
                    );
                }
            }
        }
    }

    #[test]
    fn the_fuller_of_the_stream_and_the_report_wins() {
        let finish = |streamed: &str, reported: &str| {
            let mut capture = Capture::new(1000);
            capture.push(streamed);
            capture.finish(reported.into(), 1000)
        };
        assert_eq!(finish("two\n", "one\ntwo\n"), "one\ntwo\n");
        assert_eq!(finish("two\nthree\n", "three\n"), "two\nthree\n");
    }
}
