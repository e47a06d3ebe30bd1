//! What the store does when SQLite or our own code is at fault, or another process wants it.

use std::{path::Path, sync::Arc, time::Duration};

use rusqlite::Connection;
use tokio::sync::Notify;

use crate::{
    ErrorKind,
    store::{Db, Durability, Sql, Store, User},
};

async fn open(folder: &Path, id: &str) -> Store {
    Store::open(Some(folder.into()), User { id: id.into(), name: "test".into() }).await.unwrap()
}

#[test]
fn sqlite_is_one_that_keeps_the_commits_of_two_processes() {
    assert!(rusqlite::version_number() >= 3_051_003, "{}", rusqlite::version());
}

#[test]
fn syncs_go_past_the_drives_cache_on_macos() {
    let folder = tempfile::tempdir().unwrap();
    let db =
        Db::open(Some(folder.path().into()), User { id: "a".into(), name: "test".into() }).unwrap();
    for name in ["fullfsync", "checkpoint_fullfsync"] {
        assert!(
            db.connection.pragma_query_value(None, name, |row| row.get::<_, bool>(0)).unwrap(),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_job_that_panics_fails_alone_and_leaves_nothing_half_done() {
    let folder = tempfile::tempdir().unwrap();
    let add = |db: &Connection, status| db.run("INSERT INTO endings VALUES (?, 1)", [status]);
    let (store, other) = (open(folder.path(), "a").await, open(folder.path(), "b").await);
    let faulty = move |db: &mut Db| {
        db.write::<()>(Durability::Synced, |db, _| {
            add(db, "lost")?;
            panic!("a fault of ours")
        })
    };
    let error = store.write(faulty).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Store && error.to_string().contains("panicked"), "{error}");

    for (store, status) in [(&other, "failed"), (&store, "completed")] {
        store
            .write(move |db| db.write(Durability::Written, |db, _| add(db, status)))
            .await
            .unwrap();
    }
    let endings = store.read(|db| db.stats()).await.unwrap().ended_turns;
    assert_eq!(Vec::from_iter(endings.keys()), ["completed", "failed"]);
}

#[tokio::test]
async fn long_jobs_let_another_process_write() {
    let folder = tempfile::tempdir().unwrap();
    let (busy, other, holds_lock) =
        (open(folder.path(), "a").await, open(folder.path(), "b").await, Arc::new(Notify::new()));
    let endless_job = async || {
        loop {
            let holds_lock = holds_lock.clone();
            let step = move |db: &mut Db| {
                db.write(Durability::Written, |_, _| {
                    holds_lock.notify_one();
                    std::thread::sleep(Duration::from_millis(600));
                    Ok(())
                })
            };
            busy.write_step(step).await.unwrap();
        }
    };
    let write = async {
        holds_lock.notified().await;
        other.write(|db| db.write(Durability::Written, |_, _| Ok(()))).await
    };
    tokio::select! {
        () = endless_job() => {}
        () = endless_job() => {}
        outcome = write => outcome.unwrap(),
    }
}
