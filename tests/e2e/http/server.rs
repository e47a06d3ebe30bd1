//! Runs `turnwire serve`.

use std::ops::Deref;

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
};

use super::client::{Api, TOKEN};
use crate::support::{
    Finished, Lab, TURNWIRE, finish, in_time,
    processes::{self, Signal},
};

pub struct Serving {
    pub api: Api,
    child: Child,
}

impl Deref for Serving {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Lab {
    /// A server on a free port of loopback, with the workspace allowed.
    pub async fn serve(&self, flags: &[&str]) -> Serving {
        if !self.environment().contains_key("TURNWIRE_TOKEN") {
            self.set("TURNWIRE_TOKEN", TOKEN);
        }
        let listen =
            if flags.contains(&"--listen") { &[][..] } else { &["--listen", "127.0.0.1:0"] };
        let mut child =
            self.command(TURNWIRE).arg("serve").args(listen).args(flags).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        match in_time("the server's URL", lines.next_line()).await.unwrap() {
            Some(url) => Serving { api: Api::at(&url), child },
            None => panic!("the server did not start: {:?}", finish(child).await),
        }
    }
}

impl Serving {
    pub fn signal(&self, signal: Signal) {
        assert!(processes::signal(self.child.id().unwrap(), signal));
    }

    pub async fn exited(self) -> Finished {
        finish(self.child).await.exits(0)
    }

    pub async fn stop(self) -> Finished {
        self.signal(Signal::Term);
        self.exited().await
    }

    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }
}
