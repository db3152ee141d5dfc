//! Words for messages: suggestions, and other people's text made safe to print.

use std::borrow::Cow;

/// Longer words are not typing mistakes, and are cut short in messages.
const MAX_WORD_CHARS: usize = 200;

/// The known word that `word` is most likely a misspelling of, in any letter case.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_WORD_CHARS {
        return None;
    }
    let word = word.to_ascii_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::osa_distance(&word, &name.to_ascii_lowercase()), name))
        .filter(|(distance, _)| *distance <= word.len().div_ceil(4))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// ` (did you mean X?)` for the [`closest`] word, or nothing.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(word, known).map(|name| format!(" (did you mean {name}?)")).unwrap_or_default()
}

/// `text` with control characters written as escapes, so that it stays on its line and cannot drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if c.is_control() {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// `text` in single quotes for a message, cut short if it is very long.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(MAX_WORD_CHARS).collect();
    let more = if start.len() < text.len() { "..." } else { "" };
    format!("'{}{more}'", printable(&start))
}
