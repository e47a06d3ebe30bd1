//! Ctrl-C, and the signals that ask a program to end.

use std::io;

use tokio::sync::mpsc;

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
        // Under `nohup` no output is a terminal, and the signal must stay ignored.
        if io::IsTerminal::is_terminal(&io::stderr()) {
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
