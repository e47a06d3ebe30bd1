//! The patterns of OpenCode's rules, in which `*` is any text and `?` any one character.

use std::collections::BTreeSet;

/// Past this many partial patterns, two patterns are too intricate to compare.
const MOST_STEPS: usize = 50_000;

/// Whether `pattern` matches `text`. If that is a pattern too, whether it matches all that one does.
pub fn covers(pattern: &str, text: &str) -> bool {
    let text = Vec::from_iter(text.chars());
    spellings(pattern).any(|pattern| {
        // Whether the pattern so far matches the text up to each place.
        let mut reached = Vec::from_iter((0..=text.len()).map(|place| place == 0));
        for sign in pattern.chars() {
            if sign == '*' {
                let first = reached.iter().position(|is_reached| *is_reached);
                reached[first.unwrap_or(text.len() + 1)..].fill(true);
                continue;
            }
            reached.rotate_right(1);
            reached[0] = false;
            for (is_reached, &letter) in reached[1..].iter_mut().zip(&text) {
                *is_reached &= sign == letter || sign == '?' && letter != '*';
            }
        }
        reached[text.len()]
    })
}

/// A closing ` *` may be left out: `git *` matches `git`.
fn spellings(pattern: &str) -> impl Iterator<Item = &str> {
    [pattern].into_iter().chain(pattern.strip_suffix(" *"))
}

/// Patterns that together match just what both of these match. `None` if that takes too many.
pub fn common(one: &str, other: &str) -> Option<Vec<String>> {
    if covers(other, one) {
        return Some(vec![one.into()]);
    } else if covers(one, other) {
        return Some(vec![other.into()]);
    }
    let pairs = spellings(one).flat_map(|one| spellings(other).map(move |other| (one, other)));
    let mut open = Vec::from_iter(pairs.map(|(one, other)| (String::new(), one, other)));
    let (mut seen, mut found) = (BTreeSet::new(), BTreeSet::new());
    while let Some(state) = open.pop() {
        if !seen.insert(state.clone()) {
            continue;
        } else if seen.len() > MOST_STEPS {
            return None;
        }
        let (so_far, one, other) = state;
        let with = |sign| match sign {
            '*' if so_far.ends_with('*') => so_far.clone(),
            sign => format!("{so_far}{sign}"),
        };
        for (one, other) in [(one, other), (other, one)] {
            let (mut after_one, mut after_other) = (one.chars(), other.chars());
            let signs = (after_one.next(), after_other.next());
            let (rest, other_rest) = (after_one.as_str(), after_other.as_str());
            match signs {
                (None, None) if so_far.ends_with(" *") => drop(found.insert(format!("{so_far}*"))),
                (None, None) => drop(found.insert(so_far.clone())),
                (Some('*'), Some('*')) => open.push((with('*'), rest, other)),
                (Some('*'), next) => {
                    open.push((so_far.clone(), rest, other));
                    open.extend(next.map(|sign| (with(sign), one, other_rest)));
                }
                (Some(sign), Some(next)) if next != '*' && (sign == next || sign == '?') => {
                    open.push((with(next), rest, other_rest))
                }
                _ => {}
            }
        }
    }
    Some(found.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_as_it_does_in_opencode() {
        for (pattern, text, is_match) in [
            ("*.env", "a/b.env", true),
            ("*.env", "a.env.example", false),
            ("git *", "git", true),
            ("git *", "gitk", false),
            ("a?c", "aéc", true),
            ("a?c", "ac", false),
            ("a*", "", false),
        ] {
            assert_eq!(covers(pattern, text), is_match, "{pattern} {text}");
        }
    }

    #[test]
    fn common_patterns_match_just_what_both_match() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = |signs: &str| {
            let length = random.usize(..6);
            String::from_iter(
                (0..length).filter_map(|_| random.choice(signs.chars().collect::<Vec<_>>())),
            )
        };
        for _ in 0..2000 {
            let (one, other) = (draw("ab**?"), draw("ab**?"));
            let both = common(&one, &other).unwrap();
            for text in (0..30).map(|_| draw("ab")) {
                let is_in_both = covers(&one, &text) && covers(&other, &text);
                let is_in_common = both.iter().any(|pattern| covers(pattern, &text));
                assert_eq!(is_in_common, is_in_both, "{one} {other} {both:?} {text}");
            }
        }
    }
}
