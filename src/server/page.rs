//! The files of the page. They need no token.

use axum::{
    http::header,
    routing::{MethodRouter, get},
};

use super::app::App;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../web/", $name))),)*] };
}

const PAGE: &[(&str, &str)] = files! {
    "adopt.js" "api.js" "app.js" "app.webmanifest" "asks.js" "attachments.js" "build.js"
    "choices.js" "commands.js" "comments.js" "completion.js" "composer.js" "credentials.js"
    "deltas.js" "dialogs.css" "dialogs.js" "dom.js" "engines-screen.js" "engines.js" "file-diff.js"
    "frame.js" "home.js" "host-list.js" "hosts.js" "icon.svg" "index.html" "items.js" "layout.css"
    "login.js" "markdown.js" "new-session.js" "notifications.js" "outcomes.js" "output.js"
    "overview.css" "palette.js" "panel.js" "patch.js" "preferences.js" "progress.js" "repair.js"
    "review.css" "review.js" "rewinds.js" "router.js" "rows.js" "rules.js" "scrolling.js"
    "search.js" "session-header.js" "session.css" "session.js" "settings.js" "settling.js"
    "sidebar.js" "sign-in.js" "store.js" "streams.js" "style.css" "tool-card.js" "transcript.css"
    "transcript.js" "turn-options.js" "verdict.js" "wording.js" "work.js" "worker.js"
};

/// Each with its path.
pub fn files() -> impl Iterator<Item = (String, MethodRouter<App>)> {
    PAGE.iter().map(|&(name, text)| {
        let media_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("webmanifest") => "application/manifest+json",
            Some("svg") => "image/svg+xml",
            _ => "text/plain; charset=utf-8",
        };
        let path = format!("/{}", name.trim_start_matches("index.html"));
        (path, get(async move || ([(header::CONTENT_TYPE, media_type)], text)))
    })
}
