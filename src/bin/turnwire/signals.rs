//! Ctrl-C, and the signals that ask a program to end.

use std::io;

use tokio::sync::mpsc;

use crate::exit::{Exit, Outcome};

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

/// From now on these signals arrive here, and no longer end the process.
pub fn listen() -> io::Result<mpsc::Receiver<Signal>> {
    let (sender, signals) = mpsc::channel(4);
    macro_rules! forward {
        ($source:expr, $signal:expr) => {{
            let (mut source, sender) = ($source?, sender.clone());
            tokio::spawn(async move {
                while source.recv().await.is_some() && sender.send($signal).await.is_ok() {}
            });
        }};
    }
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        forward!(signal(SignalKind::interrupt()), Signal::Interrupt);
        forward!(signal(SignalKind::terminate()), Signal::Terminate);
        // As it is under `nohup`.
        if !is_ignored(libc::SIGHUP) {
            forward!(signal(SignalKind::hangup()), Signal::Terminate);
        }
    }
    #[cfg(windows)]
    {
        forward!(tokio::signal::windows::ctrl_c(), Signal::Interrupt);
        forward!(tokio::signal::windows::ctrl_close(), Signal::Terminate);
    }
    Ok(signals)
}

/// Drops `command` at the first signal. The service's shutdown then finishes what must not be left half done,
/// and ends the rest.
pub async fn interruptible(command: impl Future<Output = Outcome>) -> Outcome {
    let mut signals = listen()?;
    tokio::select! {
        outcome = command => outcome,
        _ = signals.recv() => Ok(Exit::Interrupted),
    }
}

#[cfg(unix)]
pub fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
