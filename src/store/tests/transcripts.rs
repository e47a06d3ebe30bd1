//! Random commits of several sessions, against a list of what each has said.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{
    ErrorKind, Event, Family, Listing, Payload, SessionId, SessionSpec,
    driver::session::{CommitKind, Record, Scope},
    store::{Db, NewSession, SessionRef, Sql, Store, User, search, streams::CAPACITY},
};

const SESSIONS: usize = 6;

struct Speaker {
    session: SessionRef,
    /// The payload of each event, in order.
    said: Vec<Value>,
    messages: usize,
}

impl Speaker {
    fn new(db: &mut Db, number: usize) -> Self {
        let new = NewSession {
            id: SessionId::trusted(format!("s_{number}")),
            tag: "tag".into(),
            spec: SessionSpec::new(Family::CODEX, "/"),
            memory: Default::default(),
            first_event: None,
            inheritance: None,
            adoption: None,
        };
        let session = db.create(new).unwrap();
        assert!(matches!(db.claim(&session, None), Ok(crate::store::Claimed::Ours(_))));
        Self { session, said: Vec::new(), messages: 0 }
    }

    /// It is in all that this session says, and in nothing else.
    fn mark(&self) -> String {
        format!("<{}>", self.session.id)
    }

    fn say(&mut self, kind: &str, payload: Value) -> Record {
        let record = Record::Event(Scope::default(), Payload::decode(kind, &payload.to_string()));
        self.said.push(payload);
        record
    }

    fn delta(&mut self, marks: usize) -> Record {
        let (id, text) = (self.messages.to_string(), self.mark().repeat(marks));
        self.say("text_delta", json!({"id": id, "offset": self.said.len(), "text": text}))
    }

    fn end_message(&mut self, db: &mut Db, text: &str, answer: &str) {
        let id = self.messages.to_string();
        self.messages += 1;
        let mut records = vec![
            self.say("text", json!({"id": id, "text": text})),
            Record::DeltasReplaced(Scope::default(), id),
            self.say("turn_result", json!({"status": "completed", "text": answer})),
            Record::NothingOpen,
        ];
        db.commit(&self.session, &mut records, CommitKind::Announced).unwrap();
    }

    fn read_all(&self, db: &Db) -> Vec<Value> {
        let mut events: Vec<Event> = Vec::new();
        loop {
            let page = db.events(&self.session, events.last().map_or(0, Event::seq), 99).unwrap();
            if page.is_empty() {
                return payloads(&events);
            }
            events.extend(page);
        }
    }
}

fn payloads(events: &[Event]) -> Vec<Value> {
    events.iter().map(|event| serde_json::from_str(event.raw.get()).unwrap()).collect()
}

fn user() -> User {
    User { id: "me".into(), name: "test".into() }
}

/// One beat: most sessions stream, and now and then one commits alone or ends its message.
fn beat(db: &mut Db, speakers: &mut [Speaker], random: &mut fastrand::Rng) {
    let mut group = Vec::new();
    for speaker in speakers {
        match random.usize(..60) {
            0 => {
                let text = speaker.mark().repeat(random.usize(1..2000));
                speaker.end_message(db, &text, &text)
            }
            1 => {
                let mut records = vec![speaker.delta(random.usize(1..400))];
                db.commit(&speaker.session, &mut records, CommitKind::Announced).unwrap()
            }
            2..10 => {}
            _ => {
                let deltas = (0..random.usize(1..4)).map(|_| speaker.delta(3)).collect::<Vec<_>>();
                group.push((speaker.session.clone(), deltas));
            }
        }
    }
    let group = group.iter().map(|(session, deltas)| (session, &deltas[..]));
    db.commit_streamed(group).unwrap().into_iter().for_each(Result::unwrap);
}

fn is_in_any_file(folder: &Path, text: &str) -> bool {
    let files = fs::read_dir(folder).unwrap().flat_map(|entry| fs::read(entry.unwrap().path()));
    files.into_iter().any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

#[test]
fn any_page_of_a_transcript_reads_as_it_was_said() {
    let (mut db, mut random) = (Db::open(None, user()).unwrap(), fastrand::Rng::with_seed(3));
    let mut speakers = Vec::from_iter((0..SESSIONS).map(|number| Speaker::new(&mut db, number)));
    while speakers.iter().map(|speaker| speaker.said.len()).sum::<usize>()
        < CAPACITY as usize * 3 / 2
    {
        beat(&mut db, &mut speakers, &mut random);
        let Speaker { session, said, .. } = &speakers[random.usize(..SESSIONS)];
        let (at, limit) = (said.len().saturating_sub(random.usize(..80)), random.usize(1..20));
        let after = db.events(session, at as u64, limit).unwrap();
        assert_eq!(payloads(&after), said[at..said.len().min(at + limit)]);
        assert!(after.iter().zip(at as u64 + 1..).all(|(event, seq)| event.seq() == seq));
        let before = db.events_before(session, at as u64 + 1, limit).unwrap();
        assert_eq!(payloads(&before), said[at.saturating_sub(limit)..at]);
        assert_eq!(db.info(session).unwrap().last_seq, said.len() as u64);
    }
    speakers.iter().for_each(|speaker| assert_eq!(speaker.read_all(&db), speaker.said));
    let rows = db.connection.one("SELECT count(*) FROM recent_deltas", [], |row| Ok(row.get(0)?));
    assert!(rows.unwrap() < Some(CAPACITY));
}

#[test]
fn an_answer_that_repeats_the_last_message_is_stored_once() {
    let mut db = Db::open(None, user()).unwrap();
    let mut speaker = Speaker::new(&mut db, 0);
    let text = "\0\u{1f}\u{7f}\"\\/\n\t\u{2028}é😀 \\u0041 {\"text\":1}".repeat(50);
    speaker.end_message(&mut db, &text, &text);
    speaker.end_message(&mut db, &text, &format!("{text}!"));
    assert_eq!(speaker.read_all(&db), speaker.said);
    let sql = "SELECT length(payload) < 50 FROM events WHERE kind = 'turn_result' ORDER BY place";
    assert_eq!(
        db.connection.all(sql, [], |row| Ok(row.get::<_, bool>(0)?)).unwrap(),
        [true, false]
    );
}

#[test]
fn deltas_that_a_killed_process_never_pruned_go_and_those_of_an_open_message_stay() {
    let mut db = Db::open(None, user()).unwrap();
    let mut speaker = Speaker::new(&mut db, 0);
    let mut speak = |db: &mut Db, is_ended| {
        let mut first = vec![speaker.delta(1)];
        db.commit(&speaker.session, &mut first, CommitKind::Announced).unwrap();
        let rest = Vec::from_iter((0..5000).map(|_| speaker.delta(1)));
        db.commit_streamed([(&speaker.session, &rest[..])].into_iter()).unwrap();
        if is_ended {
            speaker.end_message(db, "whole", "whole");
        }
    };
    speak(&mut db, true);
    db.prune(true).unwrap();
    speak(&mut db, true);
    speak(&mut db, false);
    db.replaced.clear();
    db.connection.run("UPDATE events SET ts = ts - 60000 WHERE streamed IS NULL", []).unwrap();
    assert!(!db.prune_leftovers().unwrap(), "a living owner may still prune these");
    db.connection.run("UPDATE events SET ts = ts - 60000", []).unwrap();
    while db.prune_leftovers().unwrap() {}
    let said = &speaker.said;
    assert_eq!(speaker.read_all(&db), [&said[5001..5003], &said[10_004..]].concat());
}

#[tokio::test]
async fn forget_leaves_nothing_of_one_session_and_all_of_the_others() {
    for seed in 0..8 {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(Some(folder.path().into()), user()).await.unwrap();
        let talk = move |db: &mut Db| {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut speakers = Vec::from_iter((0..SESSIONS).map(|number| Speaker::new(db, number)));
            for count in 1..200 {
                beat(db, &mut speakers, &mut random);
                if count % 30 == 0 {
                    db.prune(true)?;
                }
            }
            random.shuffle(&mut speakers);
            Ok(speakers
                .into_iter()
                .map(|speaker| (speaker.read_all(db), speaker))
                .collect::<Vec<_>>())
        };
        let mut speakers = store.write(talk).await.unwrap();
        while let Some((_, speaker)) = speakers.pop() {
            let mark = speaker.mark();
            assert!(is_in_any_file(folder.path(), &mark));
            let forget = move |db: &mut Db| {
                db.abandon(&speaker.session)?;
                db.forget(&speaker.session)?;
                Ok(db.events(&speaker.session, 0, 1).unwrap_err().kind())
            };
            assert_eq!(store.write(forget).await.unwrap(), ErrorKind::NotFound);
            store.erase_forgotten().await.unwrap();
            assert!(!is_in_any_file(folder.path(), &mark), "{mark} is left, with seed {seed}");
            let check = move |db: &Db| {
                speakers.iter().for_each(|(before, other)| assert_eq!(&other.read_all(db), before));
                Ok(speakers)
            };
            speakers = store.read(check).await.unwrap();
        }
    }
}

#[tokio::test]
async fn forget_leaves_no_word_in_an_index_that_is_being_merged() {
    for seed in 0..4 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let store = Store::open(Some(folder.path().into()), user()).await.unwrap();
        let new = |db: &mut Db| Ok(Vec::from_iter((0..SESSIONS).map(|n| Speaker::new(db, n))));
        let mut speakers = store.write(new).await.unwrap();
        let stem = |speaker: &Speaker| format!("secret{}x", speaker.session.key);
        while !speakers.is_empty() {
            // Each message adds a segment to the index, and merges a little of the older ones.
            for _ in 0..random.usize(1..3) {
                for mut speaker in std::mem::take(&mut speakers) {
                    // The first letter mixes the sessions' words on the index's pages.
                    let text = String::from_iter((0..random.usize(1..600)).map(|_| {
                        format!("{}{}{} all ", random.lowercase(), stem(&speaker), random.u32(..))
                    }));
                    let speak = move |db: &mut Db| {
                        speaker.end_message(db, &text, &text);
                        Ok(speaker)
                    };
                    speakers.push(store.write(speak).await.unwrap());
                    store.catch_up_index().await.unwrap();
                }
            }
            let speaker = speakers.swap_remove(random.usize(..speakers.len()));
            let stem = stem(&speaker);
            let forget = move |db: &mut Db| {
                db.abandon(&speaker.session)?;
                db.forget(&speaker.session)
            };
            store.write(forget).await.unwrap();
            store.erase_forgotten().await.unwrap();
            assert!(!is_in_any_file(folder.path(), &stem), "{stem} is left, with seed {seed}");

            let check = |db: &mut Db| {
                db.connection.run("INSERT INTO words (words) VALUES ('integrity-check')", [])?;
                db.list(&Listing::newest(SESSIONS).search("all"))
            };
            assert_eq!(store.write(check).await.unwrap().len(), speakers.len());
        }
    }
}

#[tokio::test]
async fn forget_takes_long_messages_out_of_the_index_over_several_steps() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(Some(folder.path().into()), user()).await.unwrap();
    let talk = |db: &mut Db| {
        let mut speaker = Speaker::new(db, 0);
        for number in 0..8 {
            speaker.end_message(db, &format!("{number}secret ").repeat(12_500), "");
        }
        Ok(speaker.session)
    };
    let session = store.write(talk).await.unwrap();
    store.catch_up_index().await.unwrap();
    let first_step = move |db: &mut Db| {
        db.connection.run("BEGIN", [])?;
        search::remove_some(&db.connection, session.key, i64::MAX)?;
        let sql = "SELECT 1 FROM words WHERE words MATCH ?";
        let is_found =
            |number: &i32| db.connection.has_row(sql, [format!("{number}secret")]).unwrap();
        let left = Vec::from_iter((0..8).filter(is_found));
        db.connection.run("ROLLBACK", [])?;
        db.abandon(&session)?;
        db.forget(&session).map(|()| left)
    };
    assert_eq!(store.write(first_step).await.unwrap(), [3, 4, 5, 6, 7]);
    store.erase_forgotten().await.unwrap();
    assert!(!is_in_any_file(folder.path(), "secret"));
}

#[test]
fn taking_a_word_out_does_not_read_through_its_segment() {
    let db = Db::open(None, user()).unwrap();
    // The condition is the one that FTS5 uses.
    let sql = "EXPLAIN QUERY PLAN DELETE FROM words_idx WHERE (segid, (pgno/2)) = (1, 2)";
    let plan: String = db.connection.one(sql, [], |row| Ok(row.get(3)?)).unwrap().unwrap();
    assert!(plan.contains("words_by_page"), "{plan}");
}

#[test]
fn a_stream_never_outgrows_the_reserve_that_forget_moves_it_in() {
    let mut db = Db::open(None, user()).unwrap();
    let mut speaker = Speaker::new(&mut db, 0);
    for _ in 0..2000 {
        let deltas = [speaker.delta(200)];
        db.commit_streamed([(&speaker.session, &deltas[..])].into_iter()).unwrap();
    }
    let sql = "SELECT coalesce(sum(last_seq - first_seq + 1), 0) * 1000 FROM streams";
    let unsettled: i64 = db.connection.one(sql, [], |row| Ok(row.get(0)?)).unwrap().unwrap();
    assert!(unsettled < crate::store::reserve::BYTES as i64 / 4, "{unsettled} bytes");
    assert_eq!(speaker.read_all(&db), speaker.said);
}
