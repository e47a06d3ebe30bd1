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
    "api.js" "app.js" "asks.js" "build.js" "composer.js" "dom.js" "engines.js" "hosts.js"
    "icon.svg" "index.html" "items.js" "layout.css" "markdown.js" "new-session.js" "output.js"
    "palette.js" "panel.js" "progress.js" "repair.js" "session.js" "sidebar.js" "style.css"
    "transcript.css" "transcript.js" "verdict.js" "work.js"
};

/// Each with its path.
pub fn files() -> impl Iterator<Item = (String, MethodRouter<App>)> {
    PAGE.iter().map(|&(name, text)| {
        let media_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/plain; charset=utf-8",
        };
        let path = format!("/{}", name.trim_start_matches("index.html"));
        (path, get(async move || ([(header::CONTENT_TYPE, media_type)], text)))
    })
}
