//! Sets of array indexes such as `1-9:2,20`, as ascending runs that do not overlap.

use berth_proto::Run;

use super::{ValueError, number};

/// The highest index that any cluster can be configured to take.
pub const MAX_TASK_ID: u32 = 999_999_999;

/// Ranges with steps that interleave have to be listed one by one, up to this many indexes.
const MAX_INTERLEAVED: u64 = 1 << 20;

/// Reads the value of `--array`, with or without brackets: the indexes, and the `%N` throttle or zero.
pub fn parse_array(text: &str) -> Result<(Vec<Run>, u32), ValueError> {
    let list = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let (tasks, throttle) = list.split_once('%').unwrap_or((list, "0"));
    let throttle = number(throttle).ok_or_else(|| {
        ValueError::new(text, "an array", "'%' takes the number of tasks that may run at once")
    })?;
    Ok((parse_tasks(tasks)?, throttle))
}

/// Reads indexes and ranges in any order.
pub fn parse_tasks(text: &str) -> Result<Vec<Run>, ValueError> {
    let invalid = |advice: &str| ValueError::new(text, "a list of array indexes", advice);
    let runs: Option<Vec<Run>> = text.split(',').map(run).collect();
    let runs =
        runs.ok_or_else(|| invalid("use numbers and ascending ranges, as in 0-15, 1,3,7 or 0-15:4"))?;
    if runs.iter().any(|run| run.last > MAX_TASK_ID) {
        return Err(invalid(&format!("no index may be above {MAX_TASK_ID}")));
    }
    normalise(runs)
        .ok_or_else(|| invalid(&format!("ranges with steps overlap in more than {MAX_INTERLEAVED} indexes")))
}

fn run(text: &str) -> Option<Run> {
    let (range, step) = text.trim().split_once(':').unwrap_or((text.trim(), "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last, step): (u32, u32, u32) = (number(first)?, number(last)?, number(step)?);
    let last = last - last.checked_sub(first)?.checked_rem(step)?;
    Some(Run { first, last, step: if first == last { 1 } else { step } })
}

fn normalise(mut runs: Vec<Run>) -> Option<Vec<Run>> {
    runs.sort_unstable_by_key(|run| run.first);
    let mut budget = MAX_INTERLEAVED;
    let mut pieces = Vec::with_capacity(runs.len());
    let mut reach = runs.first().map_or(0, |run| run.last);
    let overlapping = |_: &Run, next: &Run| {
        let overlaps = next.first <= reach;
        reach = reach.max(next.last);
        overlaps
    };
    for group in runs.chunk_by(overlapping) {
        for &run in group {
            if run.step == 1 || group.len() == 1 {
                pieces.push(run);
            } else {
                budget = budget.checked_sub(u64::from((run.last - run.first) / run.step) + 1)?;
                let indexes = (run.first..=run.last).step_by(run.step as usize);
                pieces.extend(indexes.map(|index| Run { first: index, last: index, step: 1 }));
            }
        }
    }
    pieces.sort_unstable_by_key(|run| run.first);
    pieces.dedup_by(|next, kept| {
        let joins = kept.step == 1 && next.step == 1 && next.first <= kept.last + 1;
        if joins {
            kept.last = kept.last.max(next.last);
        }
        joins
    });
    Some(pieces)
}

/// `1-9:2,20`, without brackets.
pub fn format_tasks(runs: &[Run]) -> String {
    let format = |&Run { first, last, step }: &Run| match step {
        _ if first == last => first.to_string(),
        1 => format!("{first}-{last}"),
        _ => format!("{first}-{last}:{step}"),
    };
    runs.iter().map(format).collect::<Vec<_>>().join(",")
}
