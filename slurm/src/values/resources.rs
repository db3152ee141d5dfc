//! Counts of nodes and tasks, generic resources and licences, as nodes have them and jobs ask for them.

use berth_proto::{Gres, GresRequest, License, Per};
use berth_state::GPU;

use super::{ValueError, format_tasks, number, parse_number, parse_tasks, split_list};

/// Slurm's limit on a count of tasks, CPUs or nodes.
const MAX_COUNT: u32 = i32::MAX as u32;

pub fn parse_count(text: &str) -> Result<u32, ValueError> {
    parse_number(text, 1..=MAX_COUNT)
}

/// `4`, or `2-4`.
pub fn parse_node_range(text: &str) -> Result<(u32, u32), ValueError> {
    let count = |text: &str| {
        let units = [(['k', 'K'], 1 << 10), (['m', 'M'], 1 << 20)];
        let scaled = units.into_iter().find_map(|(letters, unit)| Some((text.strip_suffix(letters)?, unit)));
        let (digits, unit) = scaled.unwrap_or((text, 1));
        number::<u32>(digits)?.checked_mul(unit).filter(|count| (1..=MAX_COUNT).contains(count))
    };
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    let range = count(min).zip(count(max)).filter(|(min, max)| min <= max);
    range.ok_or_else(|| ValueError::new(text, "a valid node count", "use 1 or more, or a range such as 2-4"))
}

/// The name of a cluster, partition, feature or resource: safe in every list and listing.
pub fn parse_name(text: &str) -> Result<String, ValueError> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.+".contains(c);
    if (1..=64).contains(&text.len()) && text.chars().all(allowed) {
        return Ok(text.to_owned());
    }
    Err(ValueError::new(text, "a name", "use 1 to 64 letters, digits, '-', '_', '.' and '+'"))
}

/// A count that may end in K, M, G, T or P.
fn scaled(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &text[digits.len()..];
    let power = ["", "K", "M", "G", "T", "P"].iter().position(|name| name.eq_ignore_ascii_case(unit))?;
    number::<u64>(digits)?.checked_mul(1 << (10 * power))
}

/// `name[:type][:count]`.
fn one_gres(item: &str) -> Result<Gres, ValueError> {
    let invalid =
        || ValueError::new(item, "a generic resource", "use name:count or name:type:count, as in gpu:a100:2");
    let (name, kind, count) = match item.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "no_consume", ..] => return Err(invalid()),
        [_, second] if second.parse::<f64>().is_ok() && scaled(second).is_none() => return Err(invalid()),
        [name, kind, amount] => (name, Some(kind), scaled(amount).ok_or_else(invalid)?),
        [name, second] => scaled(second).map_or((name, Some(second), 1), |count| (name, None, count)),
        _ => (item, None, 1),
    };
    let r#type = kind.map(parse_name).transpose()?.unwrap_or_default();
    Ok(Gres { name: parse_name(name)?, r#type, count, ..Gres::default() })
}

/// What a node has: a list in which each item may end in the sockets that it is near, as in `gpu:2(S:0-1)`.
pub fn parse_gres(text: &str) -> Result<Vec<Gres>, ValueError> {
    let mut is_inside = false;
    let items = text.split(|letter| {
        is_inside = letter == '(' || (is_inside && letter != ')');
        letter == ',' && !is_inside
    });
    let one = |item: &str| {
        let Some((gres, near)) = item.split_once('(') else { return one_gres(item) };
        let runs = near.strip_prefix("S:").and_then(|list| parse_tasks(list.strip_suffix(')')?).ok());
        let runs = runs.filter(|runs| runs.iter().all(|run| run.last < 64)).ok_or_else(|| {
            ValueError::new(item, "a resource with sockets", "number them from 0 to 63, as in gpu:2(S:0-1)")
        })?;
        let sockets = runs.iter().flat_map(|run| (run.first..=run.last).step_by(run.step.max(1) as usize));
        Ok(Gres { sockets: sockets.collect(), ..one_gres(gres)? })
    };
    items.map(str::trim).filter(|item| !item.is_empty()).map(one).collect()
}

/// `gpu:a100`, or `gpu` if it has no type.
pub fn gres_name(name: &str, kind: &str) -> String {
    if kind.is_empty() { name.to_owned() } else { format!("{name}:{kind}") }
}

/// Ascending numbers as `0-2,5`.
pub fn format_indexes(indexes: impl IntoIterator<Item = u32>) -> String {
    let mut runs: Vec<berth_proto::Run> = Vec::new();
    for index in indexes {
        match runs.last_mut() {
            Some(run) if run.last.checked_add(1) == Some(index) => run.last = index,
            _ => runs.push(berth_proto::Run { first: index, last: index, step: 1 }),
        }
    }
    format_tasks(&runs)
}

fn requests<T: AsRef<str>>(items: impl Iterator<Item = T>, per: Per) -> Result<Vec<GresRequest>, ValueError> {
    let mut all: Vec<GresRequest> = Vec::new();
    for (at, item) in items.enumerate() {
        let (item, Gres { name, r#type, count, .. }) = (item.as_ref(), one_gres(item.as_ref())?);
        let count = u32::try_from(count).ok().filter(|_| at < 64).ok_or_else(|| {
            ValueError::new(item, "within bounds", "ask for at most 64 resources, and under 4G of each")
        })?;
        all.retain(|earlier| (&earlier.name, &earlier.r#type) != (&name, &r#type));
        all.extend((count != 0).then_some(GresRequest { name, r#type, count, per: per.into() }));
    }
    Ok(all)
}

/// What `--gres` asks of each node.
pub fn parse_gres_requests(text: &str) -> Result<Vec<GresRequest>, ValueError> {
    let bare = split_list(text).filter(|item| !item.eq_ignore_ascii_case("none")).map(|item| {
        ["gres:", "gres/"].into_iter().find_map(|prefix| item.strip_prefix(prefix)).unwrap_or(item)
    });
    requests(bare, Per::Node)
}

/// A list of `[type:]count`, as `--gpus` and its kin take it.
pub fn parse_gpus(text: &str, per: Per) -> Result<Vec<GresRequest>, ValueError> {
    if text.trim().is_empty() {
        return Err(ValueError::new(text, "a count of GPUs", "use count or type:count"));
    }
    requests(split_list(text).map(|item| format!("{GPU}:{item}")), per)
}

/// A list of `name[@server][:count]`.
pub fn parse_licenses(text: &str) -> Result<Vec<License>, ValueError> {
    let one = |item: &str| {
        let (name, count) = item.split_once(':').unwrap_or((item, "1"));
        let count = number(count).filter(|_| name.splitn(2, '@').all(|part| parse_name(part).is_ok()));
        let count = count
            .ok_or_else(|| ValueError::new(item, "a licence", "use name or name:count, as in matlab:2"))?;
        Ok(License { name: name.to_owned(), count })
    };
    split_list(text).map(one).collect()
}

pub fn format_licenses<'a>(licenses: impl IntoIterator<Item = &'a License>) -> String {
    let one = |License { name, count }: &License| {
        if *count == 1 { name.clone() } else { format!("{name}:{count}") }
    };
    licenses.into_iter().map(one).collect::<Vec<_>>().join(",")
}
