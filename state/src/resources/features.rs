//! Feature expressions, as `--constraint` takes them.
//!
//! `&` (or a comma) and `|` bind equally, from left to right. In `[a|b]`, one alternative must hold for all
//! of the job's nodes, so each alternative makes a shape of its own.

use std::iter::Peekable;

const MAX_DEPTH: usize = 8;
const MAX_BYTES: usize = 4096;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the expression is malformed")]
    Malformed,
    #[error("counts of nodes with a feature (\"name*2\") are not supported")]
    Count,
    #[error("write counts of nodes as a*2 or [a*2&b*1], with nothing beside them")]
    Counts,
    #[error("an expression may have {MAX_BYTES} bytes, {MAX_DEPTH} levels and one list in brackets at most")]
    TooLarge,
}

/// One expression without brackets for each alternative.
pub fn alternatives(text: &str) -> Result<Vec<String>, Error> {
    if text.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let Some((before, rest)) = text.split_once('[') else { return Ok(vec![text.to_owned()]) };
    let (list, after) = rest.split_once(']').ok_or(Error::Malformed)?;
    if rest.contains('[') {
        return Err(Error::TooLarge);
    }
    let mut depth = 0;
    let is_separator = |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == '|' && depth == 0
    };
    Ok(list.split(is_separator).map(|one| format!("{before}({one}){after}")).collect())
}

/// The features of `a*2` or `[a*2&b*1]`, each with its count of nodes.
pub fn counts(text: &str) -> Result<Vec<(String, u32)>, Error> {
    if text.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let list = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let count = |item: &str| {
        let (name, count) = item.split_once('*')?;
        let is_name = !name.trim().is_empty() && !name.contains(['|', '(', ')', '[', ']']);
        Some((name.trim().to_owned(), count.trim().parse().ok().filter(|&count| is_name && count > 0)?))
    };
    list.split(['&', ',']).map(count).collect::<Option<_>>().ok_or(Error::Counts)
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_operator = |letter| "&,|()".contains(letter);
    let pieces = text.split_inclusive(is_operator).flat_map(move |piece| {
        let (name, operator) = piece.split_at(piece.find(is_operator).unwrap_or(piece.len()));
        [name.trim(), operator]
    });
    pieces.filter(|token| !token.is_empty())
}

/// Whether a node satisfies an expression without brackets. `has` is asked about every name in it.
pub fn holds(text: &str, has: &mut impl FnMut(&str) -> bool) -> Result<bool, Error> {
    let mut tokens = tokens(text).peekable();
    if tokens.peek().is_none() {
        return Ok(true);
    }
    let value = expression(&mut tokens, has, 0)?;
    tokens.next().map_or(Ok(value), |_| Err(Error::Malformed))
}

fn expression<'a>(
    tokens: &mut Peekable<impl Iterator<Item = &'a str>>,
    has: &mut impl FnMut(&str) -> bool,
    depth: usize,
) -> Result<bool, Error> {
    let (mut value, mut operator) = (true, "&");
    loop {
        let operand = match tokens.next().ok_or(Error::Malformed)? {
            "(" if depth == MAX_DEPTH => return Err(Error::TooLarge),
            "(" => {
                let inner = expression(tokens, has, depth + 1)?;
                tokens.next_if_eq(&")").map(|_| inner).ok_or(Error::Malformed)?
            }
            "&" | "," | "|" | ")" => return Err(Error::Malformed),
            name if name.contains('*') => return Err(Error::Count),
            name => has(name),
        };
        value = if operator == "|" { value || operand } else { value && operand };
        match tokens.next_if(|token| matches!(*token, "&" | "," | "|")) {
            Some(next) => operator = next,
            None => return Ok(value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_a_and_b(text: &str) -> Result<Vec<bool>, Error> {
        alternatives(text)?.iter().map(|one| holds(one, &mut |name| ["a", "b"].contains(&name))).collect()
    }

    #[test]
    fn reads_operators_from_left_to_right() {
        for (text, value) in [("", true), ("a,b", true), ("a&c", false), ("a|b&c", false), ("a|(b&c)", true)]
        {
            assert_eq!(on_a_and_b(text), Ok(vec![value]), "{text}");
        }
        assert_eq!(on_a_and_b("a&[c|(c|b)|b&c]"), Ok(vec![false, true, false]));
    }

    #[test]
    fn refuses_what_it_cannot_read() {
        for text in ["a&", "|a", "(a", "a)", "[a", "()", "[]", "a(b)"] {
            assert_eq!(on_a_and_b(text), Err(Error::Malformed), "{text}");
        }
        assert_eq!(on_a_and_b("[a*2&b*1]"), Err(Error::Count));
        assert_eq!(on_a_and_b(&"(".repeat(4000)), Err(Error::TooLarge));
    }

    #[test]
    fn reads_counts_of_nodes() {
        assert_eq!(counts("[a*2&b*1]"), Ok(vec![("a".into(), 2), ("b".into(), 1)]));
        for text in ["a*0", "*1", "a*2&b", "a|b*1", "[a*1", "a*99999999999"] {
            assert_eq!(counts(text), Err(Error::Counts), "{text}");
        }
    }

    #[test]
    fn never_panics() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..10))
                .filter_map(|_| rng.choice("ab\u{e9}&|,()[]* ".chars().collect::<Vec<_>>()))
                .collect();
            assert!(
                on_a_and_b(&text).is_err() || text.matches('(').count() == text.matches(')').count(),
                "{text}"
            );
        }
    }
}
