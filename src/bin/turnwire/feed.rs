//! `turnwire feed`.

use std::{
    collections::HashMap,
    io::{self, BufWriter, Write},
};

use futures::FutureExt;
use turnwire::{FeedFilter, FeedItem, Payload, Service, SessionId, SessionStatus};

use crate::{
    args::FeedFlags,
    exit::Outcome,
    listing,
    render::{Piece, Renderer},
    terminal::{self, DIM, paint, visible},
};

pub async fn follow(
    service: &Service,
    FeedFlags { after, kinds, meta, json }: FeedFlags,
) -> Outcome<()> {
    let filter = kinds.iter().map(|kind| kind.trim()).fold(FeedFilter::new(), FeedFilter::kind);
    let mut filter = meta.into_iter().fold(filter, |filter, (key, value)| filter.meta(key, value));
    if let Some(after) = after {
        filter = filter.after(after);
    }
    let mut feed = service.feed(filter).await?;
    terminal::note(&paint(DIM, &format!("following all sessions after {}", feed.start())));
    let (mut stdout, mut shown) = (BufWriter::new(io::stdout()), HashMap::new());
    loop {
        let entry = match feed.next().now_or_never() {
            Some(entry) => entry,
            None => {
                stdout.flush()?;
                feed.next().await
            }
        };
        match entry.transpose()? {
            Some(entry) if json => terminal::write_json(&mut stdout, &entry)?,
            Some(entry) => show(&entry.item, &mut shown)?,
            None => return Ok(()),
        }
    }
}

/// `statuses` keeps a summary from being shown again when only its usage has changed.
fn show(
    item: &FeedItem,
    statuses: &mut HashMap<SessionId, (SessionStatus, String)>,
) -> io::Result<()> {
    let (session, text) = match item {
        FeedItem::Event(event)
            if let Payload::TextDelta(delta) | Payload::ToolDelta(delta) = event.payload() =>
        {
            (event.session(), visible(&delta.text).to_string())
        }
        FeedItem::Event(event) => {
            let line = |(Piece::Answer(text) | Piece::Line(text) | Piece::Outcome(text))| text;
            (
                event.session(),
                Vec::from_iter(Renderer::verbose().render(event).into_iter().map(line)).join("\n"),
            )
        }
        FeedItem::Session(info) => {
            let now = (info.status, info.title.clone());
            if statuses.insert(info.id.clone(), now.clone()) == Some(now) {
                return Ok(());
            }
            let outcome = if info.status == SessionStatus::Idle {
                listing::outcome(info)
            } else {
                "-".into()
            };
            (&info.id, paint(DIM, &format!("{} {outcome} {}", info.status, info.title)))
        }
        FeedItem::Forgotten(id) => {
            statuses.remove(id);
            (id, paint(DIM, "forgotten"))
        }
        _ => return Ok(()),
    };
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    lines.try_for_each(|line| terminal::print(&format!("{} {line}", paint(DIM, session.as_str()))))
}
