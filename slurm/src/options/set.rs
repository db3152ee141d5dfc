//! The setters that are too long for their rows of the table.

use berth_proto::{Memory, memory};

use super::{Given, Options, Problem};
use crate::config::MAX_NODES;
use crate::values::{
    ValueError, parse_array, parse_count, parse_memory, parse_nice, parse_node_range, parse_time_min,
};
use crate::{hostlist, input};

pub(super) fn count(given: &Given) -> Result<u32, ValueError> {
    parse_count(&given.text())
}

pub(super) fn file(given: &Given) -> Vec<u8> {
    if given.bytes().eq_ignore_ascii_case(b"none") { b"/dev/null" } else { given.bytes() }.to_vec()
}

pub(super) fn array(options: &mut Options, given: &Given) -> Result<(), Problem> {
    (options.request.tasks, options.request.throttle) = parse_array(&given.text())?;
    Ok(())
}

pub(super) fn nodes(options: &mut Options, given: &Given) -> Result<(), Problem> {
    (options.resources.min_nodes, options.resources.max_nodes) = parse_node_range(&given.text())?;
    Ok(())
}

pub(super) fn memory(
    options: &mut Options,
    given: &Given,
    kind: fn(u64) -> memory::Kind,
) -> Result<(), Problem> {
    let kind = match kind(parse_memory(&given.text())?) {
        memory::Kind::PerCpuMb(0) => memory::Kind::PerNodeMb(0),
        kind => kind,
    };
    options.rule_out(&["mem", "mem-per-cpu", "mem-per-gpu"], given)?;
    options.resources.memory = Some(Memory { kind: Some(kind) });
    Ok(())
}

pub(super) fn nice(options: &mut Options, given: &Given) -> Result<(), Problem> {
    options.spec.nice = parse_nice(given.value.as_ref().map(|_| given.text()).as_deref())?;
    Ok(())
}

/// The time is a bound on the login shell, and its node has one of its own.
pub(super) fn login_environment(options: &mut Options, given: &Given) -> Result<(), Problem> {
    match given.text().trim_start_matches(|letter: char| letter.is_ascii_digit()) {
        "" | "L" | "l" => options.wants_login = true,
        "S" | "s" => return Err(Problem::Unsupported("the environment is that of a login shell: use L")),
        _ => return Err(ValueError::new(&given.text(), "a mode", "use seconds, L or both").into()),
    }
    Ok(())
}

pub(super) fn exclusive(options: &mut Options, given: &Given) -> Result<(), Problem> {
    let sharing = match given.text().to_ascii_lowercase().as_str() {
        "" | "exclusive" | "yes" | "1" => (true, false),
        "user" => (false, true),
        "oversubscribe" => (false, false),
        "mcs" | "topo" => return Err(Problem::Unsupported("give it no value, or the value user")),
        other => return Err(ValueError::new(other, "a kind of exclusion", "give no value, or user").into()),
    };
    (options.resources.exclusive, options.resources.exclusive_user) = sharing;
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

pub(super) fn time_min(options: &mut Options, given: &Given) -> Result<(), Problem> {
    options.spec.time_min_s = parse_time_min(&given.text())?;
    Ok(())
}

pub(super) fn reservation(options: &mut Options, given: &Given) -> Result<(), Problem> {
    if given.text().contains(',') {
        return Err(Problem::Unsupported("a job may name one reservation, not a list"));
    }
    options.spec.reservation = given.text().into();
    Ok(())
}
