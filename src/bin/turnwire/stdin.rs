//! Reads stdin on a thread of its own, which does not hold up the exit.

use std::io::{self, BufRead, Read};

use tokio::sync::mpsc;

const CHUNK: u64 = 64 << 10;

/// Each is a whole line, or a part of a long one.
pub fn chunks() -> mpsc::Receiver<Vec<u8>> {
    let (sender, chunks) = mpsc::channel(16);
    std::thread::spawn(move || {
        let read = || {
            let mut chunk = Vec::new();
            io::stdin()
                .lock()
                .take(CHUNK)
                .read_until(b'\n', &mut chunk)
                .ok()
                .filter(|count| *count > 0)
                .map(|_| chunk)
        };
        std::iter::from_fn(read).try_for_each(|chunk| sender.blocking_send(chunk))
    });
    chunks
}
