//! The options that few jobs give, which are kept in a job's `Extras`.

use berth_proto::{self as pb, BindingKind};

use super::row::{put, sets};
use super::step::cpu_lists;
use super::{Complaint, Given, JobOption, Options, Problem, set};
use crate::values::{MAX_NICE, ValueError, parse_count, parse_memory, parse_number, split_list};

/// The most tasks of a node that a map or a list of masks may name.
const MAX_MASKS: usize = 4096;

pub(super) static EXTRAS: &[JobOption] = &[
    sets("contiguous", "", "use nodes that follow one another", |o, _| edit(o, |x| x.contiguous = true)),
    sets("gpu-bind", "TYPE", "closest, single:N, per_task:N, map_gpu:LIST or none", gpu_bind)
        .variables(&["GPU_BIND"]),
    sets("mem-bind", "TYPE", "local, map_mem:LIST, mask_mem:LIST or none", mem_bind)
        .also(&["mem_bind"])
        .variables(&["MEM_BIND"]),
    sets("no-kill", "[=off]", "go on if a node other than the first fails", no_kill)
        .short('k')
        .variables(&["NO_KILL"]),
    sets("ntasks-per-socket", "N", "at most this many tasks for each socket", |o, given| {
        let count = set::count(given)?;
        edit(o, |x| x.tasks_per_socket = count)
    })
    .complaint(Complaint::Numeric),
    sets("prefer", "FEATURES", "use these in place of --constraint, if they are free", |o, given| {
        edit(o, |x| x.prefer = given.text().into())
    }),
    sets("priority", "N|TOP", "set the job's priority, as an operator may", priority),
    sets("tmp", "SIZE", "use only nodes with this much scratch disk", |o, given| {
        let mb = parse_memory(&given.text())?;
        edit(o, |x| x.tmp_mb = mb)
    }),
];

pub(super) fn edit(options: &mut Options, change: impl FnOnce(&mut pb::Extras)) -> Result<(), Problem> {
    options.resources.edit_extras(change);
    Ok(())
}

fn priority(options: &mut Options, given: &Given) -> Result<(), Problem> {
    if given.bytes().eq_ignore_ascii_case(b"top") {
        return put(&mut options.spec.nice, -MAX_NICE);
    }
    let priority = parse_number(&given.text(), 0..=u32::MAX)?;
    edit(options, |extras| extras.priority = priority)
}

fn no_kill(options: &mut Options, given: &Given) -> Result<(), Problem> {
    let is_on = match given.text().to_ascii_lowercase().as_str() {
        "" | "set" | "yes" | "1" => true,
        "off" | "no" | "0" => false,
        other => return Err(ValueError::new(other, "a switch", "give no value, or off").into()),
    };
    edit(options, |extras| extras.no_kill = is_on)
}

fn gpu_bind(options: &mut Options, given: &Given) -> Result<(), Problem> {
    let text = given.text().to_ascii_lowercase();
    let invalid = || {
        let advice = "use none, closest, single:N, per_task:N, map_gpu:LIST or mask_gpu:LIST";
        ValueError::new(&text, "a binding", advice)
    };
    let rest = text.strip_prefix("verbose,");
    let mut binding = pb::Binding { verbose: rest.is_some(), ..Default::default() };
    let rest = rest.unwrap_or(&text);
    let (word, value) = rest.split_once(':').unwrap_or((rest, ""));
    let kind = match (word, value) {
        ("none", "") => BindingKind::None,
        ("closest", "") => BindingKind::Near,
        ("single" | "per_task", count) => {
            binding.count = parse_count(count)?;
            if word == "single" { BindingKind::Single } else { BindingKind::PerTask }
        }
        ("map_gpu" | "mask_gpu", list) => {
            binding.masks = masks(split_list(list), word == "mask_gpu").ok_or_else(invalid)?;
            BindingKind::Masks
        }
        _ => return Err(invalid().into()),
    };
    binding.set_kind(kind);
    options.step.program.gpu_binding = Some(binding);
    edit(options, |extras| extras.gpu_bind = text)
}

fn mem_bind(options: &mut Options, given: &Given) -> Result<(), Problem> {
    let (text, mut binding) = (given.text().to_ascii_lowercase(), pb::Binding::default());
    let invalid = || ValueError::new(&text, "a binding", "use none, local, map_mem:LIST or mask_mem:LIST");
    let mut items = text.split([',', ':', '=']).peekable();
    while let Some(word) = items.next() {
        match word {
            "q" | "quiet" | "v" | "verbose" => binding.verbose = word.starts_with('v'),
            "p" | "prefer" => binding.prefer = true,
            "nosort" => {}
            "no" | "none" => binding.set_kind(BindingKind::None),
            "local" => binding.set_kind(BindingKind::Near),
            "map_mem" | "mask_mem" => {
                let is_number = |item: &&str| item.starts_with(|letter: char| letter.is_ascii_hexdigit());
                let list = std::iter::from_fn(|| items.next_if(is_number));
                binding.masks = masks(list, word == "mask_mem").ok_or_else(invalid)?;
                binding.set_kind(BindingKind::Masks);
            }
            "rank" | "sort" => return Err(Problem::Unsupported("use none, local, map_mem or mask_mem")),
            _ => return Err(invalid().into()),
        }
    }
    let asks_something = binding != pb::Binding::default();
    options.step.program.memory_binding = asks_something.then_some(binding);
    edit(options, |extras| extras.mem_bind = if asks_something { text } else { String::new() })
}

/// A list as `--cpu-bind` takes one, of numbers below 64.
fn masks<'a>(items: impl Iterator<Item = &'a str>, are_masks: bool) -> Option<Vec<u64>> {
    let mut masks = Vec::new();
    for item in items {
        for list in cpu_lists(item, are_masks)? {
            masks.push(list.cpus.iter().try_fold(0, |mask, &bit| Some(mask | 1_u64.checked_shl(bit)?))?);
        }
        (masks.len() <= MAX_MASKS).then_some(())?;
    }
    Some(masks).filter(|masks| !masks.is_empty())
}
