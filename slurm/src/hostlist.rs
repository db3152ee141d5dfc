//! Host lists such as `n[01-04,07],login`.

use std::fmt::Write;

use crate::values::{ValueError, number};

/// The most names that a list may stand for.
pub const MAX_HOSTS: u64 = 1 << 20;
/// The most bytes that those names may take together.
const MAX_BYTES: u64 = 32 << 20;

/// Numbers `first..=last`, padded with zeros to `width`.
#[derive(Clone, Copy)]
struct Span {
    first: u64,
    last: u64,
    width: usize,
}

/// Text, and the bracket after it if there is one.
struct Piece<'a> {
    text: &'a str,
    spans: Vec<Span>,
}

/// Every name in `list`, in order and with repeats. Commas and white space separate names.
pub fn expand(list: &str) -> Result<Vec<String>, ValueError> {
    Ok(parse(list)?.0.iter().flat_map(|pattern| names(pattern)).collect())
}

/// How many names `expand` would give, without making them.
pub fn count(list: &str) -> Result<u64, ValueError> {
    Ok(parse(list)?.1)
}

/// A list's patterns, and how many names they stand for.
fn parse(list: &str) -> Result<(Vec<Vec<Piece<'_>>>, u64), ValueError> {
    let invalid = |why: &str| ValueError::new(list, "a host list", why);
    let patterns: Vec<_> = split(list).map(pieces).collect::<Result<_, _>>().map_err(invalid)?;
    let (mut hosts, mut bytes) = (0u64, 0u64);
    for pattern in &patterns {
        let (count, longest) = measure(pattern);
        hosts = hosts.saturating_add(count);
        bytes = bytes.saturating_add(count.saturating_mul(longest));
    }
    if hosts > MAX_HOSTS || bytes > MAX_BYTES {
        return Err(invalid(&format!("it stands for more than {MAX_HOSTS} names or 32 MiB")));
    }
    Ok((patterns, hosts))
}

/// The items of a list, where a separator inside brackets does not count.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut in_bracket = false;
    list.split(move |c: char| {
        in_bracket = c == '[' || (in_bracket && c != ']');
        !in_bracket && (c == ',' || c.is_whitespace())
    })
    .filter(|pattern| !pattern.is_empty())
}

fn pieces(mut pattern: &str) -> Result<Vec<Piece<'_>>, &'static str> {
    let mut pieces = Vec::new();
    while let Some((text, rest)) = pattern.split_once('[') {
        let (inside, rest) = rest.split_once(']').ok_or("a '[' is not closed")?;
        pieces.push(Piece { text, spans: inside.split(',').map(span).collect::<Result<_, _>>()? });
        pattern = rest;
    }
    pieces.push(Piece { text: pattern, spans: Vec::new() });
    if pieces.iter().any(|piece| piece.text.contains(']')) {
        return Err("a ']' has no '['");
    }
    Ok(pieces)
}

fn span(text: &str) -> Result<Span, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (number(first), number(last), first.len()) {
        (Some(first), Some(last), width) if width <= 20 && first <= last => Ok(Span { first, last, width }),
        _ => Err("brackets hold numbers and ascending ranges, as in n[1-4,7]"),
    }
}

/// How many names a pattern stands for, and the length of the longest.
fn measure(pattern: &[Piece]) -> (u64, u64) {
    pattern.iter().fold((1, 0), |(count, length), piece| {
        let sizes = piece.spans.iter().map(|span| (span.last - span.first).saturating_add(1));
        let digits = piece.spans.iter().map(|span| span.width.max(digit_count(span.last))).max();
        (
            count.saturating_mul(sizes.reduce(u64::saturating_add).unwrap_or(1)),
            length + (piece.text.len() + digits.unwrap_or(0)) as u64,
        )
    })
}

fn names(pattern: &[Piece]) -> Vec<String> {
    let mut names = vec![String::new()];
    for piece in pattern {
        let numbers =
            |&Span { first, last, width }: &Span| (first..=last).map(move |n| format!("{n:0width$}"));
        let numbers: Vec<String> = piece.spans.iter().flat_map(numbers).collect();
        names.iter_mut().for_each(|name| name.push_str(piece.text));
        match numbers.as_slice() {
            [] => {}
            [only] => names.iter_mut().for_each(|name| name.push_str(only)),
            _ => {
                names =
                    names.iter().flat_map(|name| numbers.iter().map(move |n| format!("{name}{n}"))).collect()
            }
        }
    }
    names
}

fn digit_count(n: u64) -> usize {
    n.checked_ilog10().map_or(1, |log| log as usize + 1)
}

/// A name's prefix, and the number that ends it.
fn split_number(name: &str) -> (&str, Option<Span>) {
    let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match span(&name[prefix.len()..]) {
        Ok(span) => (prefix, Some(span)),
        Err(_) => (name, None),
    }
}

/// The list for `names` in the order given: `n1,n2,n3` becomes `n[1-3]`.
pub fn compress<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let mut list = String::new();
    let (mut prefix, mut spans) = (String::new(), Vec::<Span>::new());
    for name in names {
        let (text, number) = split_number(name.as_ref());
        if text != prefix || number.is_none() || spans.is_empty() {
            write_group(&mut list, &prefix, &spans);
            text.clone_into(&mut prefix);
            spans.clear();
        }
        match (number, spans.last_mut()) {
            (Some(next), Some(span))
                if span.last.checked_add(1) == Some(next.first)
                    && span.width.max(digit_count(next.first)) == next.width =>
            {
                span.last = next.first;
            }
            _ => spans.extend(number),
        }
    }
    write_group(&mut list, &prefix, &spans);
    list.pop();
    list
}

/// Appends one prefix with its numbers, and a comma.
fn write_group(list: &mut String, prefix: &str, spans: &[Span]) {
    if prefix.is_empty() && spans.is_empty() {
        return;
    }
    let bracketed = spans.len() > 1 || spans.iter().any(|span| span.first < span.last);
    list.push_str(prefix);
    for (i, &Span { first, last, width }) in spans.iter().enumerate() {
        if bracketed {
            list.push(if i == 0 { '[' } else { ',' });
        }
        let _ = write!(list, "{first:0width$}");
        if first < last {
            let _ = write!(list, "-{last:0width$}");
        }
    }
    list.push_str(if bracketed { "]," } else { "," });
}

/// Sorts as Slurm does: by prefix, then by the width of the number, then by its value.
pub fn sort<S: AsRef<str>>(names: &mut [S]) {
    fn key(name: &str) -> (&str, Option<(usize, u64)>) {
        let (prefix, number) = split_number(name);
        (prefix, number.map(|span| (span.width, span.first)))
    }
    names.sort_by(|a, b| key(a.as_ref()).cmp(&key(b.as_ref())));
}
