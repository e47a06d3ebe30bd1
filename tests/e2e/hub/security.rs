//! Credentials, TLS, and the permissions that the manual gives.

use std::fs;

use async_nats::ConnectOptions;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use serde_json::{Value, json};

use super::id_of;
use crate::{
    http::server::Daemon,
    support::{Lab, NatsServer, assert_has, eventually},
};

cases! {
    STAND_IN: [
        under_the_manuals_permissions_a_host_works_and_cannot_read_anothers_commands,
        a_host_that_may_not_create_streams_asks_for_a_hub,
        a_creds_file_signs_in,
    ]
    NEWEST: [tls_and_a_password_work_and_stay_out_of_commands_and_logs]
}

fn manuals_permissions() -> &'static str {
    let manual = include_str!("../../../docs/hub.md").split_once("```conf\n").unwrap().1;
    manual.split_once("```").unwrap().0
}

async fn a_host_that_may_not_create_streams_asks_for_a_hub(lab: &Lab) {
    let nats = NatsServer::start(lab, "guarded", manuals_permissions()).await;
    let url = format!("nats://alpha:alpha-secret@127.0.0.1:{}", nats.port);
    let host = lab.cli(&["host", "--nats", &url, "--name", "alpha"]).await;
    assert_has(host.exits(1).stderr, "start a hub first");
}

async fn under_the_manuals_permissions_a_host_works_and_cannot_read_anothers_commands(lab: &Lab) {
    let config = manuals_permissions();
    let user = &config[config.find("    { user: alpha").unwrap()..config.rfind("  ]").unwrap()];
    let nats = NatsServer::start(
        lab,
        "guarded",
        &config.replace(user, &(user.to_owned() + &user.replace("alpha", "beta"))),
    )
    .await;
    let url = |user: &str| format!("nats://{user}:{user}-secret@127.0.0.1:{}", nats.port);
    let hub = lab.hub(&url("hub"), &[]).await;
    let (alpha, beta) =
        tokio::join!(async { lab.host(&url("alpha"), "alpha", &[]).await }, async {
            lab.host(&url("beta"), "beta", &[]).await
        });
    let refusals = || {
        nats.log()
            .lines()
            .filter(|line| line.contains("Violation") && !line.contains("STREAM.CREATE.OBJ_"))
            .count()
    };

    let large = json!({"text": "bigframe 2", "attachments": [{"name": "a", "data": "////".repeat(500_000)}]});
    let (own, others) = (hub.session_on("alpha").await, hub.session_on("beta").await);
    assert_eq!(hub.prompt_with(&own, large.clone()).await.rest().await.statuses(), ["completed"]);
    hub.send("DELETE", &own, "").await.is(204);
    beta.stop().await;
    hub.send_prompt(&others, large).await;
    assert_eq!(refusals(), 0, "{}", nats.log());

    let options = ConnectOptions::with_user_and_password("alpha".into(), "alpha-secret".into());
    let client = options.connect(nats.url()).await.unwrap();
    let mut subscriptions = Vec::new();
    for subject in [
        ">",
        "turnwire.command.>",
        "turnwire.call.beta",
        "turnwire.inbox.beta.>",
        "turnwire.hub.>",
        "turnwire.event.>",
        "$O.>",
    ] {
        subscriptions.push(client.subscribe(subject).await.unwrap());
    }
    let requests = [
        "$JS.API.CONSUMER.MSG.NEXT.turnwire-commands.beta",
        "$JS.API.CONSUMER.CREATE.turnwire-commands.alpha.turnwire.command.beta.>",
        "$JS.API.CONSUMER.CREATE.turnwire-commands",
        "$JS.API.CONSUMER.DURABLE.CREATE.turnwire-commands.alpha",
        "$JS.API.STREAM.MSG.GET.turnwire-commands",
        "$JS.API.STREAM.MSG.GET.turnwire-events",
        "$JS.API.STREAM.MSG.GET.KV_turnwire-sessions",
        "$JS.API.STREAM.MSG.GET.OBJ_turnwire-beta",
        "$JS.API.CONSUMER.CREATE.OBJ_turnwire-beta",
        "$JS.API.STREAM.UPDATE.OBJ_turnwire-alpha",
        "$JS.API.STREAM.CREATE.copy",
        "$JS.ACK.turnwire-commands.beta.1.1.1.1.1",
        "$JS.ACK.turnwire-commands.beta.turnwire-commands.alpha.1.1.1",
        "$JS.ACK._.account.turnwire-commands.beta.1.1.1.1.1",
        "turnwire.command.beta.call",
        "$KV.turnwire-hosts.beta",
        &format!("$KV.turnwire-sessions.{}", id_of(&others)),
    ];
    let newer_servers = [
        "$JS.ACK._.account.turnwire-commands.alpha.1.1.1.1.1",
        "$JS.FC._.account.OBJ_turnwire-alpha.c.1",
    ];
    for subject in newer_servers.into_iter().chain(requests) {
        client.publish(subject.to_owned(), "{}".into()).await.unwrap();
    }
    eventually("each is refused", async || refusals() == subscriptions.len() + requests.len())
        .await;
    assert!(!newer_servers.iter().any(|subject| nats.log().contains(subject)), "{}", nats.log());

    // The one way that it may make a consumer must not take another filter.
    let client = ConnectOptions::with_user_and_password("alpha".into(), "alpha-secret".into())
        .custom_inbox_prefix("turnwire.inbox.alpha")
        .connect(nats.url())
        .await
        .unwrap();
    let config = json!({"durable_name": "alpha", "ack_policy": "explicit", "filter_subject": "turnwire.command.beta.>"});
    let request = json!({"stream_name": "turnwire-commands", "config": config}).to_string();
    let reply = client
        .request(
            "$JS.API.CONSUMER.CREATE.turnwire-commands.alpha.turnwire.command.alpha.>",
            request.into(),
        )
        .await
        .unwrap();
    assert_has(String::from_utf8_lossy(&reply.payload), "did not match filtered subject");

    // Nor can it command another host, by aiming a consumer of its own bucket there.
    let beta = lab.host(&url("beta"), "beta", &[]).await;
    let ticket = json!({"id": "stray", "reply_to": "turnwire.hub.x", "shelf": "", "prompt": null});
    let order =
        json!({"ticket": ticket, "call": {"inline": {"create": {"id": "stray", "cwd": "."}}}});
    client.request("$O.turnwire-alpha.C.stray", order.to_string().into()).await.unwrap();
    for target in ["turnwire.call.beta", "turnwire.command.beta.call"] {
        let config = json!({"ack_policy": "none", "deliver_subject": target, "filter_subject": "$O.turnwire-alpha.C.stray"});
        let request = json!({"stream_name": "OBJ_turnwire-alpha", "config": config}).to_string();
        let reply = client
            .request("$JS.API.CONSUMER.CREATE.OBJ_turnwire-alpha", request.into())
            .await
            .unwrap();
        assert_has(String::from_utf8_lossy(&reply.payload), "created");
    }
    hub.prompt(&others, "items 300").await.rest().await;
    lab.cli_on("beta", &["log", "stray"]).await.exits(2);
    tokio::join!(alpha.stop(), beta.stop(), hub.stop());
}

async fn tls_and_a_password_work_and_stay_out_of_commands_and_logs(lab: &Lab) {
    let make = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=ca -keyout ca.key -out ca.pem && $new -subj /CN=other -keyout other.key -out other.pem &&
        $new -subj /CN=both -CA ca.pem -CAkey ca.key -keyout both.key -out both.pem \\
          -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    lab.shell(make).await.exits(0);
    let [ca, certificate, key] = ["ca.pem", "both.pem", "both.key"].map(|name| lab.inside(name));
    let config = format!(
        "tls {{ ca_file: {ca:?}, cert_file: {certificate:?}, key_file: {key:?}, verify: true }}
         authorization {{ user: us, password: \"hunter2@/\" }}"
    );
    let nats = NatsServer::start(lab, "secure", &config).await;
    let url = format!("tls://us:hunter2%40%2F@127.0.0.1:{}", nats.port);
    let flags = ["--nats-ca", "ca.pem", "--nats-cert", "both.pem", "--nats-key", "both.key"];
    for (url, flags) in [
        (&url.replace("hunter2", "wrong"), &flags[..]),
        (&url, &flags[..2]),
        (&url, &[&["--nats-ca", "other.pem"], &flags[2..]].concat()),
    ] {
        assert_has(
            lab.cli(&[&["hub", "--nats", url], flags].concat()).await.exits(1).stderr,
            "cannot connect to NATS",
        );
    }

    let mut host = lab.on_host("a");
    host.args(["host", "--name", "a"])
        .args(flags)
        .env("TURNWIRE_NATS", &url)
        .env("RUST_LOG", "async_nats=trace,turnwire=trace");
    let (hub, host) = (lab.hub(&url, &flags).await, Daemon::start(host).await.0);
    let output =
        hub.prompt(&hub.session_on("a").await, "run: echo marzipan; env").await.rest().await;
    assert!(output.answer().contains("HOME=") && !output.answer().contains("hunter2"));
    let log = host.stop().await.stderr;
    assert!(!log.contains("hunter2") && !log.contains("marzipan"), "{log}");
    hub.stop().await;
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, claims: Value) -> String {
    let body = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "name": "test", "nats": claims});
    let signed = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), body]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

async fn a_creds_file_signs_in(lab: &Lab) {
    let (operator, system, account, user) = (
        KeyPair::new_operator(),
        KeyPair::new_account(),
        KeyPair::new_account(),
        KeyPair::new_user(),
    );
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "wildcards": true, "disk_storage": -1, "mem_storage": -1});
    let config = format!(
        "operator: {:?}\nsystem_account: {system_key:?}\nresolver: MEMORY\nresolver_preload {{ {system_key}: {:?}, {}: {:?} }}",
        jwt(&operator, &operator, json!({"type": "operator", "version": 2})),
        jwt(&operator, &system, json!({"type": "account", "version": 2})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "version": 2, "limits": limits})),
        system_key = system.public_key(),
    );
    let nats = NatsServer::start(lab, "signed", &config).await;
    let url = nats.url();
    let token = jwt(
        &account,
        &user,
        json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1}),
    );
    let block =
        |name, text| format!("-----BEGIN {name}-----\r\n{text}\r\n------END {name}------\r\n\r\n");
    let creds = format!(
        "\u{feff}{}{}",
        block("NATS USER JWT", token),
        block("USER NKEY SEED", user.seed().unwrap())
    );
    fs::write(lab.inside("user.creds"), creds).unwrap();

    assert_has(lab.cli(&["hub", "--nats", &url]).await.exits(1).stderr, "authorization");
    let flags = ["--nats-creds", "user.creds"];
    let (hub, host) = (lab.hub(&url, &flags).await, lab.host(&url, "a", &flags).await);
    assert_eq!(
        hub.prompt(&hub.session_on("a").await, "hello").await.rest().await.answer(),
        "hello"
    );
    tokio::join!(host.stop(), hub.stop());
}
