//! Lets in only a client that can write in the data folder.
//!
//! A sandboxed command has our user, can read any token that we could store, and with the network open can
//! connect to a socket. It cannot write there. One that could would need no keeper to answer its own ask.

use std::{collections::VecDeque, fs, io, path::PathBuf, time::Duration};

use tokio::{
    io::AsyncReadExt,
    net::{UnixListener, UnixStream},
    sync::mpsc,
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{
    files::KeeperFiles,
    protocol::{FromKeeper, Inbound, Outbound, ToKeeper, VERSION},
};
use crate::plumbing::random;

const PATIENCE: Duration = Duration::from_secs(10);
/// Past this many, the oldest is sent away, so that strangers cannot keep a client out by waiting.
const MOST_WAITING: usize = 16;
const LONGEST_REQUEST: u64 = 4096;

pub struct Admitted {
    pub socket: UnixStream,
    /// With what it has sent after its request.
    pub inbound: Inbound,
    pub keep: Option<Duration>,
}

pub async fn run(listener: UnixListener, files: KeeperFiles, admitted: mpsc::Sender<Admitted>) {
    let mut waiting = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (files, admitted) = (files.clone(), admitted.clone());
        waiting.push_back(tokio::spawn(async move {
            if let Ok(Ok(client)) = timeout(PATIENCE, examine(socket, &files)).await {
                let _ = admitted.send(client).await;
            }
        }));
        if waiting.len() > MOST_WAITING {
            waiting.pop_front().inspect(|oldest| oldest.abort());
        }
    }
}

struct Proof(PathBuf);

impl Drop for Proof {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub async fn examine(mut socket: UnixStream, files: &KeeperFiles) -> io::Result<Admitted> {
    let proof = Proof(files.lock.with_extension(random()));
    let name = proof.0.file_name().unwrap_or_default().to_string_lossy().into();
    let mut outbound = Outbound::default();
    outbound.push(&FromKeeper::Hello { version: VERSION, proof: name }, &[])?;
    outbound.flush(&mut socket).await?;
    let mut inbound = Inbound::default();
    match inbound.next(&mut (&mut socket).take(LONGEST_REQUEST)).await? {
        (ToKeeper::Attach { keep }, _) if proof.0.exists() => {
            Ok(Admitted { socket, inbound, keep })
        }
        _ => Err(io::ErrorKind::PermissionDenied.into()),
    }
}
