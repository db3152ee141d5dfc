//! The setters that are too long for their rows of the table.

use std::mem::discriminant;

use berth_proto::{Memory, memory};

use super::{Given, Options, Problem};
use crate::config::MAX_NODES;
use crate::values::{ValueError, number, parse_array, parse_memory, parse_nice, parse_number};
use crate::{hostlist, input};

/// Slurm's limit on a count of tasks, CPUs or nodes.
const MAX_COUNT: u32 = i32::MAX as u32;

pub(super) fn count(given: &Given) -> Result<u32, ValueError> {
    parse_number(&given.text(), 1..=MAX_COUNT)
}

pub(super) fn file(given: &Given) -> Vec<u8> {
    if given.bytes().eq_ignore_ascii_case(b"none") { b"/dev/null" } else { given.bytes() }.to_vec()
}

pub(super) fn array(options: &mut Options, given: &Given) -> Result<(), Problem> {
    (options.request.tasks, options.request.throttle) = parse_array(&given.text())?;
    Ok(())
}

pub(super) fn nodes(options: &mut Options, given: &Given) -> Result<(), Problem> {
    let text = given.text();
    let count = |text: &str| {
        let units = [(['k', 'K'], 1 << 10), (['m', 'M'], 1 << 20)];
        let scaled = units.into_iter().find_map(|(letters, unit)| Some((text.strip_suffix(letters)?, unit)));
        let (digits, unit) = scaled.unwrap_or((text, 1));
        number::<u32>(digits)?.checked_mul(unit).filter(|count| (1..=MAX_COUNT).contains(count))
    };
    let (min, max) = text.split_once('-').unwrap_or((&text, &text));
    let range = count(min).zip(count(max)).filter(|(min, max)| min <= max);
    (options.resources.min_nodes, options.resources.max_nodes) = range.ok_or_else(|| {
        ValueError::new(&text, "a valid node count", "use 1 or more, or a range such as 2-4")
    })?;
    Ok(())
}

/// A stronger source may ask for memory in the other way, but one source may not ask in both.
pub(super) fn memory(
    options: &mut Options,
    given: &Given,
    kind: fn(u64) -> memory::Kind,
) -> Result<(), Problem> {
    let kind = match kind(parse_memory(&given.text())?) {
        memory::Kind::PerCpuMb(0) => memory::Kind::PerNodeMb(0),
        kind => kind,
    };
    let earlier = options.memory_asked.replace((given.opt.long, options.source.clone()));
    if earlier.is_some_and(|(long, source)| {
        long != given.opt.long && discriminant(&source) == discriminant(&options.source)
    }) {
        return Err(Problem::MemoryTwice);
    }
    options.resources.memory = Some(Memory { kind: Some(kind) });
    Ok(())
}

pub(super) fn nice(options: &mut Options, given: &Given) -> Result<(), Problem> {
    options.spec.nice = parse_nice(given.value.as_ref().map(|_| given.text()).as_deref())?;
    Ok(())
}

pub(super) fn exclusive(options: &mut Options, given: &Given) -> Result<(), Problem> {
    options.resources.exclusive = match given.text().to_ascii_lowercase().as_str() {
        "" | "exclusive" | "yes" | "1" => true,
        "oversubscribe" => false,
        "user" | "mcs" | "topo" => {
            return Err(Problem::Unsupported(
                "a job shares nodes with anyone or with no one, so give it no value",
            ));
        }
        other => {
            return Err(ValueError::new(other, "a kind of exclusion", "give --exclusive no value").into());
        }
    };
    Ok(())
}

pub(super) fn open_mode(options: &mut Options, given: &Given) -> Result<(), Problem> {
    let mode = given.text().to_ascii_lowercase();
    let abbreviates = |word: &str| !mode.is_empty() && word.starts_with(&mode);
    if !abbreviates("append") && !abbreviates("truncate") {
        return Err(ValueError::new(&mode, "a mode", "use append or truncate").into());
    }
    options.process.append = abbreviates("append");
    Ok(())
}

pub(super) fn node_file(options: &mut Options, given: &Given) -> Result<(), Problem> {
    options.resources.required_nodes = distinct(given, input::host_file)?;
    Ok(())
}

pub(super) fn hosts(given: &Given) -> Result<Vec<String>, ValueError> {
    distinct(given, input::hosts)
}

fn distinct(
    given: &Given,
    read: fn(&str) -> Result<Vec<String>, ValueError>,
) -> Result<Vec<String>, ValueError> {
    let mut names = read(&given.text())?;
    if names.len() > MAX_NODES {
        return Err(ValueError::new(
            &given.text(),
            "a list of nodes",
            format!("it names more than {MAX_NODES}"),
        ));
    }
    hostlist::sort(&mut names);
    names.dedup();
    Ok(names)
}
