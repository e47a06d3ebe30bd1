//! A panic of ours ends the work that it hit with an error, and nothing else.
//!
//! The panics come from a `tracing` subscriber, which the library calls from inside each of its tasks.

use std::sync::atomic::{AtomicBool, Ordering};

use tracing::{Event, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    layer::{Context, SubscriberExt},
};
use turnwire::Service;

use crate::support::{Lab, Transcript, assert_has, eventually, in_time, processes, say};

cases! {
    STAND_IN: [
        in_a_session_its_follower_is_told_and_the_session_goes_on,
        in_an_engines_task_its_turn_ends_and_the_engine_is_replaced,
    ]
}

/// Panics once, at the first line of the log that has this message.
struct PanicAt(&'static str, AtomicBool);

impl<S: Subscriber> Layer<S> for PanicAt {
    fn on_event(&self, event: &Event, _: Context<S>) {
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| {
            if format!("{value:?}").starts_with(self.0) && !self.1.swap(true, Ordering::SeqCst) {
                std::panic::resume_unwind(Box::new("a planted fault"));
            }
        });
    }
}

/// Runs all of the service's tasks on one thread, which alone has the subscriber.
fn with_panic_at<F: Future>(
    lab: &Lab,
    message: &'static str,
    test: impl FnOnce(Service) -> F + Send,
) {
    let config = lab.config();
    let run = || {
        // While only one subscriber exists, `tracing` lets whichever thread first reaches a line decide for all.
        let _second = tracing::Dispatch::new(tracing_subscriber::registry());
        let _own = tracing::subscriber::set_default(
            tracing_subscriber::registry().with(PanicAt(message, false.into())),
        );
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let service = Service::open(config).await.unwrap();
            in_time("the test", test(service.clone())).await;
            in_time("the shutdown", service.shutdown()).await;
        });
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap());
}

async fn in_a_session_its_follower_is_told_and_the_session_goes_on(lab: &Lab) {
    for message in ["session claimed", "turn started"] {
        let spec = lab.spec();
        with_panic_at(lab, message, async |service| {
            let (session, turn) = service.start(spec, "wait").await.unwrap();
            assert_has(turn.wait().await.unwrap_err(), "panicked");
            turn.interrupt().await.ok();
            eventually("the turn has ended", async || turn.result().await.unwrap().is_some()).await;
            assert_eq!(say(&session, "again").await, "again");
        });
        assert_eq!(processes::engines(lab), [0; 0]);
    }
}

async fn in_an_engines_task_its_turn_ends_and_the_engine_is_replaced(lab: &Lab) {
    for (message, prompt) in [("engine started", "hello"), ("skipped a frame", "junk")] {
        let spec = lab.spec();
        with_panic_at(lab, message, async |service| {
            let (session, turn) = service.start(spec, prompt).await.unwrap();
            let events = Transcript::of_turn(&turn).await;
            assert_has(&events.one("error")["message"], "panicked");
            assert_eq!(events.statuses().len(), 1);
            assert_eq!(say(&session, "again").await, "again");
            assert_eq!(service.stats().await.unwrap().engine_processes, 1);
        });
    }
}
