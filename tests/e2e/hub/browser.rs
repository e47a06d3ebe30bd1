//! The page of a hub with several hosts.

use crate::{http::browser::browse_with_cues, support::Lab};

cases! {
    STAND_IN: [a_person_sees_the_hosts_and_one_inbox]
}

async fn a_person_sees_the_hosts_and_one_inbox(lab: &Lab) {
    let url = lab.nats().await.url();
    let hub = lab.hub(&url, &[]).await;
    let (a, b) = (
        lab.host(&url, "athens", &["--label", "gpu=<b>"]).await,
        lab.host(&url, "bergen", &[]).await,
    );
    let away = lab.host(&url, "cusco", &[]).await;
    hub.prompt(&hub.session_on("cusco").await, "still readable").await.rest().await;
    away.stop().await;
    for host in ["athens", "bergen"] {
        hub.prompt(&hub.session_on(host).await, "approvals 1")
            .await
            .until("approval_request")
            .await;
    }
    let mut hosts = Some((a, b));
    browse_with_cues(lab, &hub.address, "hosts.cjs", async |cue| {
        match cue {
            "kill NATS" => lab.nats().await.kill(),
            "restart NATS" => lab.nats().await.restart().await,
            _ => {
                let (a, b) = hosts.take()?;
                tokio::join!(a.stop(), b.stop());
            }
        }
        None
    })
    .await;
    let newest = hub.get("/v1/sessions").await.is(200)["sessions"][0].take();
    assert_eq!(
        (newest["host"].as_str(), newest["title"].as_str()),
        (Some("bergen"), Some("made here"))
    );
    hub.stop().await;
}
