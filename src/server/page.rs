//! The files that need no token: the page, and the description of the API.

use axum::{Router, http::header, routing::get};

use super::routes::App;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../web/", $name))),)*] };
}

const PAGE: &[(&str, &str)] = files! {
    "api.js" "app.js" "asks.js" "build.js" "composer.js" "dom.js" "engines.js" "hosts.js"
    "icon.svg" "index.html" "items.js" "layout.css" "markdown.js" "new-session.js" "output.js"
    "palette.js" "panel.js" "progress.js" "repair.js" "session.js" "sidebar.js" "style.css"
    "transcript.css" "transcript.js" "verdict.js"
};

pub fn routes() -> Router<App> {
    let files = PAGE.iter().copied().chain([("openapi.json", include_str!("openapi.json"))]);
    files.fold(Router::new(), |router, (name, text)| {
        let media_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "application/json",
        };
        let path = format!("/{}", name.trim_start_matches("index.html"));
        router.route(&path, get(async move || ([(header::CONTENT_TYPE, media_type)], text)))
    })
}
