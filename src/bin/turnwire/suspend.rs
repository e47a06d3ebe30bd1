//! Makes Ctrl-Z wait until no transaction is open. Suspended inside one, we would keep every other
//! process from writing to the store.

use std::io;

use rustix::termios::{self, LocalModes, OptionalActions};
use tokio::signal::unix::{Signal, SignalKind, signal};
use turnwire::Service;

use crate::signals::is_ignored;

/// From now on Ctrl-Z only waits here. `None` if it is ignored.
pub fn listen() -> io::Result<Option<Signal>> {
    (!is_ignored(libc::SIGTSTP)).then(|| signal(SignalKind::from_raw(libc::SIGTSTP))).transpose()
}

pub async fn obey(mut requests: Signal, service: Service) {
    while requests.recv().await.is_some() {
        service.while_store_is_idle(suspend).await;
    }
}

fn suspend() {
    // The line editor goes back to raw mode as soon as it has sent the signal, and the shell will undo that.
    let raw = termios::tcgetattr(io::stdin())
        .ok()
        .filter(|modes| !modes.local_modes.contains(LocalModes::ICANON));
    // SAFETY: zeroes are a valid `sigaction`, which stands for the default action. The handler that is put
    // back is the one that was taken.
    unsafe {
        let (default, mut ours) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigaction(libc::SIGTSTP, &default, &mut ours);
        libc::raise(libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &ours, std::ptr::null_mut());
    }
    let is_in_foreground = termios::tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp());
    if let Some(modes) = raw.filter(|_| is_in_foreground) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes);
    }
}
