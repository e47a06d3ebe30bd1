//! Parses Markdown for the page, which builds its nodes from the tokens. The route is no part of the API.

use std::ops::Range;

use axum::{body::Bytes, response::Response};
use pulldown_cmark::{Event, HeadingLevel, LinkType, Options, Parser, Tag, TextMergeWithOffset};
use serde::Serialize;

use super::{
    problem::{Problem, Reply},
    route::json,
};

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Token {
    Text(String),
    /// An element of HTML, with a link's target or a list's first number.
    Open(&'static str, Option<String>),
    Close,
}

/// Takes a JSON list of texts, and gives the tokens of each.
pub async fn parse_all(body: Bytes) -> Reply<Response> {
    let texts: Vec<String> = serde_json::from_slice(&body)
        .map_err(|error| Problem::invalid(format!("the body must be a list of texts: {error}")))?;
    let parse = move || json(&Vec::from_iter(texts.iter().map(|text| tokens(text))));
    tokio::task::spawn_blocking(parse)
        .await
        .map_err(|_| Problem::invalid("the text cannot be parsed"))
}

/// Raw HTML stays text.
fn tokens(source: &str) -> Vec<Token> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let (mut tokens, mut endings) = (Vec::new(), Vec::new());
    let text = |text: &str| Token::Text(text.into());
    for (event, span) in
        TextMergeWithOffset::new(Parser::new_ext(source, options).into_offset_iter())
    {
        match event {
            Event::Start(tag @ (Tag::Emphasis | Tag::Strong))
                if is_part_of_a_name(source, &span) =>
            {
                let marks = source
                    .get(span.start..span.start + if tag == Tag::Strong { 2 } else { 1 })
                    .unwrap_or_default();
                tokens.push(text(marks));
                endings.push(text(marks));
            }
            Event::Start(tag) => {
                tokens.push(opening(tag));
                endings.push(Token::Close);
            }
            Event::End(_) => tokens.extend(endings.pop()),
            Event::Code(code) => {
                tokens.extend([Token::Open("code", None), text(&code), Token::Close])
            }
            Event::Text(part) | Event::Html(part) | Event::InlineHtml(part) => {
                tokens.push(text(&part))
            }
            Event::Rule => tokens.extend([Token::Open("hr", None), Token::Close]),
            Event::TaskListMarker(is_done) => {
                tokens.push(text(if is_done { "☑ " } else { "☐ " }))
            }
            _ => tokens.push(text("\n")),
        }
    }
    tokens
}

/// CommonMark reads emphasis into `src/**/*.rs and tests/**/*.py`, and into `__init__.py`.
fn is_part_of_a_name(source: &str, span: &Range<usize>) -> bool {
    let Some(((before, marked), after)) =
        source.get(..span.start).zip(source.get(span.clone())).zip(source.get(span.end..))
    else {
        return false;
    };
    let inner = marked.trim_matches(['*', '_']);
    let follows_a_folder = before.trim_end_matches('*').ends_with('/');
    let leads_on = inner.ends_with('/') && after.trim_start_matches('*').starts_with(['/', '.']);
    let is_glob = inner.starts_with(['/', '.']) && (follows_a_folder || leads_on);
    is_glob || marked.starts_with("__") && !inner.contains(' ')
}

fn opening(tag: Tag) -> Token {
    let (name, value) = match tag {
        // The page has the first two levels.
        Tag::Heading { level: HeadingLevel::H1 | HeadingLevel::H2, .. } => ("h3", None),
        Tag::Heading { .. } => ("h4", None),
        Tag::BlockQuote(_) => ("blockquote", None),
        Tag::CodeBlock(_) => ("pre", None),
        Tag::List(Some(first)) => ("ol", Some(first.to_string())),
        Tag::List(None) => ("ul", None),
        Tag::Item => ("li", None),
        Tag::Table(_) => ("table", None),
        Tag::TableHead | Tag::TableRow => ("tr", None),
        Tag::TableCell => ("td", None),
        Tag::Emphasis => ("em", None),
        Tag::Strong => ("strong", None),
        Tag::Strikethrough => ("del", None),
        Tag::Link { link_type: LinkType::Email, dest_url, .. } => {
            ("a", Some(format!("mailto:{dest_url}")))
        }
        Tag::Link { dest_url, .. } => ("a", Some(dest_url.to_string())),
        Tag::Image { dest_url, .. } => ("img", Some(dest_url.to_string())),
        _ => ("p", None),
    };
    Token::Open(name, value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(source: &str) -> String {
        let part = |token| match token {
            Token::Text(text) => text,
            Token::Open(name, _) => format!("<{name}>"),
            Token::Close => "</>".into(),
        };
        tokens(source).into_iter().map(part).collect()
    }

    #[test]
    fn names_keep_their_marks() {
        for text in [
            "src/**/*.rs and tests/**/*.py",
            "**/*.rs or a/**/b",
            "a/*.rs, b/*.py",
            "__init__.py",
            "2 * 3 * 4",
            "a <b>c</b>",
        ] {
            assert_eq!(shown(text), format!("<p>{text}</>"));
        }
        assert_eq!(
            shown("**src/**, **.env**/**b** _c_"),
            "<p><strong>src/</>, <strong>.env</>/<strong>b</> <em>c</></>"
        );
        assert_eq!(shown("    if __name__ == *a*"), "<pre>if __name__ == *a*</>");
    }
}
