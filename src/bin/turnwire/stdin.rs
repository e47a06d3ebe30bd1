//! Reads stdin on a thread of its own, which does not hold up the exit.

use std::io;

use tokio::sync::mpsc;

pub fn lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(64);
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    lines
}

/// Each is a whole line, or a part of a long one.
#[cfg(any(feature = "acp", feature = "mcp"))]
pub fn chunks() -> mpsc::Receiver<Vec<u8>> {
    use std::io::{BufRead, Read};

    const CHUNK: u64 = 64 << 10;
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
