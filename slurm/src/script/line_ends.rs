//! Windows line ends, which no shell can run, become Unix ones.
//!
//! A self-extracting script carries a binary payload after its commands, in which a CR and an LF may
//! meet by chance. Those must stay.

pub(super) fn to_unix(script: Vec<u8>) -> Vec<u8> {
    if !script.contains(&b'\r') {
        return script;
    }
    let lines: Vec<&[u8]> = script.split_inclusive(|&byte| byte == b'\n').collect();
    let (text, payload) = lines.split_at(text_lines(&script, &lines));
    let mut clean = Vec::with_capacity(script.len());
    for line in text {
        match line.strip_suffix(b"\r\n") {
            Some(content) => clean.extend(content.iter().chain(b"\n")),
            None => clean.extend_from_slice(line),
        }
    }
    clean.extend(payload.iter().copied().flatten());
    clean
}

/// How many lines come before the payload.
fn text_lines(script: &[u8], lines: &[&[u8]]) -> usize {
    let Some(binary) = lines.iter().position(|line| is_binary(line)) else { return lines.len() };
    if !script.split(|&byte| byte == b'\n').next().is_some_and(|first| first.ends_with(b"\r")) {
        return 0;
    }
    // The payload's first bytes need not look binary, so the end of the commands is the better guide.
    let before = &lines[..binary];
    let plain = |line: &&[u8]| str::from_utf8(line).is_ok() && !has_control(line);
    match final_exit(before) {
        Some(exit) => exit + 1 + marker_lines(before.split_at(exit + 1)),
        None => before.iter().rposition(plain).map_or(0, |last| last + 1),
    }
}

/// Text in an 8-bit encoding is not UTF-8, and text may hold a control character, but hardly both.
fn is_binary(line: &[u8]) -> bool {
    line.contains(&0) || (has_control(line) && str::from_utf8(line).is_err())
}

/// White space and the escape that begins a colour do not count.
fn has_control(line: &[u8]) -> bool {
    line.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace() && *byte != 0x1b)
}

/// The last unindented `exit`, unless a block that it is part of closes after it.
fn final_exit(lines: &[&[u8]]) -> Option<usize> {
    fn first_word(line: &[u8]) -> &[u8] {
        line.split(|byte| byte.is_ascii_whitespace() || *byte == b';').next().unwrap_or_default()
    }
    let ends = |line: &&[u8]| matches!(first_word(line), b"exit" | b"fi" | b"done" | b"esac" | b"}");
    lines.iter().rposition(ends).filter(|&last| first_word(lines[last]) == b"exit")
}

/// Counts a line after the commands that they search for, such as `__ARCHIVE__`, with blank ones before it.
fn marker_lines((commands, after): (&[&[u8]], &[&[u8]])) -> usize {
    const LENGTHS: std::ops::RangeInclusive<usize> = 3..=80;
    let first = after.iter().map(|line| line.trim_ascii()).enumerate().find(|(_, line)| !line.is_empty());
    let is_named =
        |marker: &[u8]| commands.iter().any(|line| line.windows(marker.len()).any(|part| part == marker));
    first
        .filter(|(_, marker)| LENGTHS.contains(&marker.len()) && is_named(marker))
        .map_or(0, |(blank, _)| blank + 1)
}
