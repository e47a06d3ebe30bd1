//! Reads what an engine's login command prints.

use crate::LoginLink;

/// `None` until the link, and the code if `has_code`, have been printed whole.
pub fn link(printed: &str, has_code: bool, gives_code: bool) -> Option<LoginLink> {
    let mut words = printed.get(..printed.rfind('\n')?)?.split_whitespace();
    let url = words.find(|word| word.starts_with("https://"))?.into();
    let is_code = |word: &&str| {
        word.contains('-')
            && word.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '-')
    };
    let code = if has_code { Some(words.find(is_code)?.into()) } else { None };
    Some(LoginLink { url, code, gives_code })
}
