//! The time of a search or a filtered list in a large store, against one of a tenth.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;
use turnwire::{Listing, Service, SessionStatus, TurnStatus, testkit::Rig};

use crate::{meter::median, programs::Programs, report::at_most};

const SESSIONS: usize = 10_000;
/// With the prompt, a hundred messages.
const PROMPT: &str = "messages 98";
/// So many sessions, spread evenly, are rare in each way.
const RARE: usize = 10;
const PAGE: usize = 100;
const PAIRS: usize = 41;

pub fn search(programs: &Programs) -> Result<()> {
    let rigs = (programs.stand_in_rig()?, programs.stand_in_rig()?);
    Runtime::new()?.block_on(async {
        let (small, large) = (fill(&rigs.0, SESSIONS / 10).await?, fill(&rigs.1, SESSIONS).await?);
        let page = Listing::newest(PAGE);
        for (what, listing, found) in [
            ("A word in most messages", page.clone().search("w1"), PAGE),
            ("A word in one message of 500", page.clone().search("w900"), PAGE),
            ("Two common words", page.clone().search("w7 w30"), PAGE),
            ("A word in ten sessions", page.clone().search("walrus"), RARE),
            ("A word in none", page.clone().search("unicorn"), 0),
            ("A common word, by update", page.clone().search("w30").by_update(), PAGE),
            (
                "A common word and a rare value",
                page.clone().search("w30").meta("team", "rare"),
                RARE,
            ),
            ("A rare value", page.clone().meta("team", "rare"), RARE),
            ("A common value, by update", page.clone().meta("team", "common").by_update(), PAGE),
            ("A rare outcome", page.clone().status(TurnStatus::Interrupted), RARE),
            ("Idle, by update", page.status(SessionStatus::Idle).by_update(), PAGE),
        ] {
            let time = async |service: &Service| {
                let began = Instant::now();
                ensure!(
                    service.sessions(listing.clone()).await?.len() == found,
                    "{what} found something else"
                );
                Ok(began.elapsed().as_secs_f64() * 1e3)
            };
            let (mut slow, mut fast) = (Vec::new(), Vec::new());
            for _ in 0..PAIRS {
                slow.push(time(&large).await?);
                fast.push(time(&small).await?);
            }
            let (slow, fast) = (median(slow), median(fast));
            at_most(
                &format!("{what}, {slow:.2} ms against {fast:.2} ms with a tenth"),
                slow / fast,
                2.0,
                "×",
            );
        }
        let (oldest, began) =
            (large.sessions(Listing::newest(RARE).before(RARE as u64 + 1)).await?, Instant::now());
        for info in &oldest {
            large.session(&info.id).await?.forget().await?;
        }
        println!(
            "- Forgetting an indexed session: {:.0} ms",
            began.elapsed().as_secs_f64() * 1e3 / RARE as f64
        );
        tokio::join!(small.shutdown(), large.shutdown());
        Ok(())
    })
}

/// Gives a service whose index is complete.
async fn fill(rig: &Rig, sessions: usize) -> Result<Service> {
    let service = Service::open(rig.config()).await?;
    let one = async |number: usize| {
        let is_rare = number.is_multiple_of(sessions / RARE);
        let spec = rig.spec().meta("team", if is_rare { "rare" } else { "common" });
        let (session, turn) = service.start(spec, PROMPT).await?;
        ensure!(turn.wait().await?.status == TurnStatus::Completed, "a turn failed");
        if is_rare {
            session.send("walrus").await?;
            let waiting = session.send("wait").await?;
            waiting
                .events()
                .any(async |event| event.is_ok_and(|event| event.kind() == "turn_start"))
                .await;
            waiting.interrupt().await?;
        }
        session.release().await;
        Ok(())
    };
    stream::iter(0..sessions).map(&one).buffer_unordered(16).try_collect::<()>().await?;
    let began = Instant::now();
    service.sessions(Listing::newest(1).search("w1")).await?;
    println!(
        "- With {sessions} sessions, the first search finished the index in {:.1} s",
        began.elapsed().as_secs_f64()
    );
    Ok(service)
}
