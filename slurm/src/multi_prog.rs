//! The file of `srun --multi-prog`: on each line some ranks, and the command that they run.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use berth_proto as pb;

use crate::script::split_words;
use crate::values::{ValueError, number};

pub fn parse(text: &str) -> Result<Vec<pb::CommandLine>, ValueError> {
    let text = text.replace("\r\n", "\n").replace("\\\n", "");
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let read = |line: &str| {
        command(line).ok_or_else(|| {
            ValueError::new(line, "a line for --multi-prog", "write ranks such as 0,2-3 or *, then a command")
        })
    };
    let commands = lines.map(read).collect::<Result<Vec<_>, _>>()?;
    if commands.is_empty() {
        Err(ValueError::new("", "a file for --multi-prog", "it has no command"))
    } else {
        Ok(commands)
    }
}

fn command(line: &str) -> Option<pb::CommandLine> {
    let (ranks, rest) = line.split_once(char::is_whitespace)?;
    let run = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(pb::Run { first: number(first)?, last: number(last)?, step: 1 })
            .filter(|run| run.first <= run.last)
    };
    let ranks = if ranks == "*" { Vec::new() } else { ranks.split(',').map(run).collect::<Option<_>>()? };
    Some(pb::CommandLine {
        ranks,
        arguments: split_words(rest.as_bytes())?.into_iter().map(OsString::into_vec).collect(),
    })
}
