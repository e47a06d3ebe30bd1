//! Splits text of any script into the words that search knows.
//!
//! This is a stored format: taking a message out of the index needs the very words that went in.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, is_nfc};

/// Characters of a snippet before its word, and in all.
const BEFORE: usize = 40;
const SNIPPET: usize = 160;

#[derive(PartialEq)]
enum Class {
    Separator,
    Letter,
    /// A word by itself, so that a phrase of them finds any part of a text that has no spaces.
    Alone,
}

fn class(c: char) -> Class {
    match c as u32 {
        _ if c.is_ascii_alphanumeric() => Class::Letter,
        // Punctuation: Latin, Arabic, Devanagari, general, CJK, variation selectors and full-width.
        0..=0xBF
        | 0xD7
        | 0xF7
        | 0x60C
        | 0x61B
        | 0x61F
        | 0x6D4
        | 0x964
        | 0x965
        | 0x2000..=0x206F
        | 0x3000..=0x3004
        | 0x3008..=0x3020
        | 0x30FB
        | 0xFE00..=0xFE6F
        | 0xFEFF..=0xFF0F
        | 0xFF1A..=0xFF20
        | 0xFF3B..=0xFF40
        | 0xFF5B..=0xFF65 => Class::Separator,
        // Thai to Myanmar, Khmer, symbols, CJK, Hangul, half-width kana, emoji and rare ideographs.
        0xE00..=0x109F
        | 0x1780..=0x17FF
        | 0x20A0..=0x2BFF
        | 0x2E80..=0x9FFF
        | 0xAC00..=0xD7FF
        | 0xF900..=0xFAFF
        | 0xFF66..=0xFF9F
        | 0x1F000.. => Class::Alone,
        _ => Class::Letter,
    }
}

fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc(text) { text.into() } else { String::from_iter(text.nfc()).into() }
}

/// Each word with its offset.
fn split(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut chars = text.char_indices().peekable();
    std::iter::from_fn(move || {
        let (start, first) = chars.find(|(_, c)| class(*c) != Class::Separator)?;
        while class(first) == Class::Letter
            && chars.next_if(|(_, c)| class(*c) == Class::Letter).is_some()
        {}
        // Half-width kana have their voicing mark as a character of its own.
        chars.next_if(|(_, c)| matches!(c, '\u{FF9E}' | '\u{FF9F}'));
        Some((start, &text[start..chars.peek().map_or(text.len(), |next| next.0)]))
    })
}

/// Without case, width, or the accents of Latin, Greek, Hebrew and Arabic letters.
fn folded(word: &str) -> String {
    if word.is_ascii() {
        return word.to_ascii_lowercase();
    }
    let is_accent = |c: &char| matches!(*c as u32, 0x300..=0x36F | 0x591..=0x5C7 | 0x64B..=0x65F);
    // Through upper case, which also joins `ß` with `ss`, and the two forms of sigma.
    let plain = word.nfkd().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    plain.filter(|c| !is_accent(c) && (!c.is_ascii() || c.is_ascii_alphanumeric())).collect()
}

/// As the index takes it.
pub fn indexed(text: &str) -> String {
    split(&composed(text)).fold(String::new(), |words, (_, word)| words + &folded(word) + " ")
}

fn phrases(typed: &str) -> impl Iterator<Item = String> {
    typed.split_whitespace().map(indexed).filter(|phrase| !phrase.trim().is_empty())
}

/// The FTS5 query for all the parts of what was typed, each as a phrase. It has no quote of the user's.
pub fn query(typed: &str) -> Option<String> {
    phrases(typed)
        .map(|phrase| format!("\"{phrase}\""))
        .reduce(|query, phrase| query + " " + &phrase)
}

pub fn snippet(text: &str, typed: &str) -> String {
    let (text, first) = (composed(text), phrases(typed).next());
    let wanted = Vec::from_iter(first.iter().flat_map(|phrase| phrase.split_whitespace()));
    let begins_phrase = |(start, word): &(usize, &str)| {
        let words = || split(&text[*start..]).map(|(_, word)| folded(word)).take(wanted.len());
        wanted.first() == Some(&folded(word).as_str()) && words().eq(wanted.iter().copied())
    };
    let found = split(&text).find(begins_phrase).map_or(0, |(start, _)| start);
    let back = |end: usize, count| {
        text[..end].char_indices().nth_back(count).map_or(0, |(start, _)| start)
    };
    let start = back(found, BEFORE).min(back(text.len(), SNIPPET - 1));
    let end =
        text[start..].char_indices().nth(SNIPPET).map_or(text.len(), |(length, _)| start + length);
    let dots = |is_cut| if is_cut { "…" } else { "" };
    let line = Vec::from_iter(text[start..end].split_whitespace()).join(" ");
    format!("{}{line}{}", dots(start > 0), dots(end < text.len()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn width_makes_no_difference() {
        assert_eq!(super::indexed("ｶﾞｲﾄﾞ ﾊﾟｽ ＡＢ"), super::indexed("ガイド パス ab"));
    }
}
