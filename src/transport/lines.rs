//! Splits a byte stream on LF alone, in memory bounded by the frame limit.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

use super::Incoming;

const CHUNK: usize = 64 << 10;
/// How much of an oversized frame is kept, to tell what it was.
const HEAD: usize = 512;

pub struct Lines {
    buffer: Vec<u8>,
    /// Where the next line begins, and how far it is known to have no LF.
    start: usize,
    scanned: usize,
    limit: usize,
    is_skipping: bool,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { buffer: Vec::new(), start: 0, scanned: 0, limit, is_skipping: false }
    }

    /// Reads once, and gives the number of bytes. Safe to cancel.
    pub async fn fill(&mut self, reader: &mut (impl AsyncRead + Unpin)) -> io::Result<usize> {
        self.buffer.drain(..self.start);
        self.scanned -= std::mem::take(&mut self.start);
        if self.buffer.len() < CHUNK {
            // Gives back the room that one large frame took.
            self.buffer.shrink_to(4 * CHUNK);
        }
        self.buffer.reserve(CHUNK);
        reader.read_buf(&mut self.buffer).await
    }

    pub fn next(&mut self) -> Option<Incoming<'_>> {
        loop {
            let start = self.start;
            let newline =
                memchr::memchr(b'\n', &self.buffer[self.scanned..]).map(|at| self.scanned + at);
            let end = newline.unwrap_or(self.buffer.len());
            self.scanned = newline.map_or(end, |at| at + 1);
            let is_oversized = end - start > self.limit;
            if newline.is_some() || is_oversized || self.is_skipping {
                self.start = self.scanned;
            }
            let was_skipping = self.is_skipping;
            self.is_skipping = newline.is_none() && (was_skipping || is_oversized);
            return match (was_skipping, newline) {
                (true, Some(_)) => continue,
                (false, _) if is_oversized => {
                    Some(Incoming::Oversized(&self.buffer[start..end.min(start + HEAD)]))
                }
                (false, Some(_)) => Some(Incoming::Frame(&self.buffer[start..end])),
                (_, None) => None,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lines_are_the_same_however_the_bytes_are_cut() {
        let mut random = fastrand::Rng::with_seed(3);
        let long = "x".repeat(41);
        let input =
            format!("a\u{2028}b\r\n\n{long}\n{}\n{long}{long}{long}\nlast\ncut off", &long[1..]);
        for _ in 0..500 {
            let (mut lines, mut seen, mut rest) = (Lines::new(40), Vec::new(), input.as_bytes());
            while !rest.is_empty() {
                let mut chunk = rest.split_off(..random.usize(1..=rest.len().min(60))).unwrap();
                lines.fill(&mut chunk).await.unwrap();
                while let Some(incoming) = lines.next() {
                    seen.push(match incoming {
                        Incoming::Frame(line) => String::from_utf8(line.to_vec()).unwrap(),
                        Incoming::Oversized(_) => "oversized".into(),
                    });
                }
                assert!(lines.buffer.len() <= 100);
            }
            assert_eq!(seen, ["a\u{2028}b\r", "", "oversized", &long[1..], "oversized", "last"]);
        }
    }
}
