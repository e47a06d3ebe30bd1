//! A message that is lost with its connection, while the host stays up.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    task::JoinSet,
};

use crate::support::{Lab, eventually};

cases! {
    STAND_IN: [a_lost_call_is_made_again, a_command_whose_reply_is_lost_says_so]
}

/// How each begins, after the protocol's own line.
const CALL: &str = "\r\n{\"ticket\":";
const REPLY: &str = "\r\n{\"inline\":";

async fn a_lost_call_is_made_again(lab: &Lab) {
    let nats = lab.nats().await;
    let relay = Relay::to(nats.port).await;
    let (hub, host) = (lab.hub(&relay.url, &[]).await, lab.host(&nats.url(), "a", &[]).await);
    let session = hub.session_on("a").await;
    for message in [CALL, REPLY] {
        let shown = relay.losing(message, hub.get(&session)).await.is(200);
        assert_eq!(shown["host_online"], true);
    }
    tokio::join!(host.stop(), hub.stop());
}

async fn a_command_whose_reply_is_lost_says_so(lab: &Lab) {
    let nats = lab.nats().await;
    let relay = Relay::to(nats.port).await;
    let (hub, host) = (lab.hub(&relay.url, &[]).await, lab.host(&nats.url(), "a", &[]).await);
    let session = hub.session_on("a").await;
    let accepted = relay.losing(REPLY, hub.send_prompt(&session, json!({"text": "once"}))).await;
    assert_eq!(hub.turn(&session, &accepted).await.answer(), "once");
    assert_eq!(lab.log_on("a", &session).await.statuses(), ["completed"]);

    let create = hub.post("/v1/sessions", json!({"cwd": "."}));
    relay.losing(REPLY, create).await.refuses(504, "timeout", "its reply was lost");
    let count = async || hub.get("/v1/hosts").await.is(200)["hosts"][0]["sessions"].clone();
    eventually("the one new session is listed", async || count().await == 2).await;
    tokio::join!(host.stop(), hub.stop());
}

/// Stands between a client and NATS.
struct Relay {
    url: String,
    doomed: Arc<Mutex<Option<&'static str>>>,
    _task: JoinSet<()>,
}

impl Relay {
    async fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("nats://{}", listener.local_addr().unwrap());
        let (doomed, mut task) = (Arc::new(Mutex::new(None)), JoinSet::new());
        let own = doomed.clone();
        task.spawn(async move {
            loop {
                let mut client = listener.accept().await.unwrap().0;
                let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                let (client, server) = (client.split(), server.split());
                tokio::select! {
                    () = pass(client.0, server.1, &own) => {}
                    () = pass(server.0, client.1, &own) => {}
                }
            }
        });
        Self { url, doomed, _task: task }
    }

    /// Closes the connection in place of passing on the next such message.
    async fn losing<T>(&self, message: &'static str, work: impl Future<Output = T>) -> T {
        *self.doomed.lock().unwrap() = Some(message);
        let outcome = work.await;
        assert_eq!(*self.doomed.lock().unwrap(), None, "nothing was lost");
        outcome
    }
}

async fn pass(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, doomed: &Mutex<Option<&str>>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        let bytes = &buffer[..length];
        let is_it = |part: &mut &str| memchr::memmem::find(bytes, part.as_bytes()).is_some();
        let is_lost = doomed.lock().unwrap().take_if(is_it).is_some();
        if is_lost || to.write_all(bytes).await.is_err() {
            return;
        }
    }
}
