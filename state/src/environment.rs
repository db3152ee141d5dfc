//! Environments as stored: a base that many jobs share, and each job's changes to it.
//!
//! Both are entries sorted by name, each followed by a NUL. An entry is `NAME=value`, or in a list of
//! changes a bare `NAME` for a variable that the job lacks.

use std::cmp::Ordering;
use std::ffi::CStr;

fn entries(mut block: &[u8]) -> impl Iterator<Item = &[u8]> {
    // Several times as fast as `split`, which looks at one byte at a time.
    let next = move || {
        let entry = CStr::from_bytes_until_nul(block).map_or(block, CStr::to_bytes);
        let is_over = block.is_empty();
        block = block.get(entry.len() + 1..).unwrap_or_default();
        (!is_over).then_some(entry)
    };
    std::iter::from_fn(next).filter(|entry| !entry.is_empty())
}

fn name(entry: &[u8]) -> &[u8] {
    entry.split(|&byte| byte == b'=').next().unwrap_or(entry)
}

fn is_variable(name: &[u8], entry: &[u8]) -> bool {
    (1..entry.len()).contains(&name.len())
}

/// They come to at most `bytes`.
fn join<'a>(entries: impl Iterator<Item = &'a [u8]>, bytes: usize) -> Vec<u8> {
    let mut joined = Vec::with_capacity(bytes);
    for entry in entries {
        joined.extend_from_slice(entry);
        joined.push(0);
    }
    joined
}

/// Pairs up the entries of two sorted blocks by name.
fn pairs<'a>(left: &'a [u8], right: &'a [u8]) -> impl Iterator<Item = (Option<&'a [u8]>, Option<&'a [u8]>)> {
    let (mut left, mut right) = (entries(left).peekable(), entries(right).peekable());
    std::iter::from_fn(move || {
        let order = match (left.peek(), right.peek()) {
            (Some(a), Some(b)) if a == b => Ordering::Equal,
            (Some(a), Some(b)) => name(a).cmp(name(b)),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (None, None) => return None,
        };
        Some((left.next_if(|_| order.is_le()), right.next_if(|_| order.is_ge())))
    })
}

/// Sorts a submitted environment. Of two entries with one name, the later stands.
pub fn normalize(submitted: &[u8]) -> Vec<u8> {
    let mut all = Vec::with_capacity(submitted.len() / 32);
    all.extend(entries(submitted).map(|entry| (name(entry), entry)));
    all.retain(|&(name, entry)| is_variable(name, entry));
    all.reverse();
    all.sort_by_key(|&(name, _)| name);
    all.dedup_by_key(|&mut (name, _)| name);
    join(all.into_iter().map(|(_, entry)| entry), submitted.len() + 1)
}

/// What turns `base` into `wanted`, if that is little enough to store for each job.
pub fn changes(base: &[u8], wanted: &[u8]) -> Option<Vec<u8>> {
    const FEW_VARIABLES: usize = 8;
    const FEW_BYTES: usize = 512;
    let (mut changed, mut bytes) = (Vec::new(), 0);
    for (old, new) in pairs(base, wanted).filter(|(old, new)| old != new) {
        let entry = new.or(old.map(name))?;
        changed.push(entry);
        bytes += entry.len() + 1;
        if changed.len() > FEW_VARIABLES && bytes > FEW_BYTES {
            return None;
        }
    }
    // Changes that are most of the environment make a better base for the jobs to come.
    (bytes <= wanted.len() / 2).then(|| join(changed.into_iter(), bytes))
}

pub fn merge(base: &[u8], changes: &[u8]) -> Vec<u8> {
    let all = pairs(base, changes).filter_map(|(old, new)| new.or(old));
    join(all.filter(|entry| is_variable(name(entry), entry)), base.len() + changes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalizes_order_duplicates_and_junk() {
        assert_eq!(normalize(b"B=1\0A1=x\0junk\0=x\0A=\xff=\0\0B=2\0C="), b"A=\xff=\0A1=x\0B=2\0C=\0");
    }

    #[test]
    fn changes_rebuild_the_environment() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut random = || {
            let variable = |i| match rng.u8(..20) {
                0 => String::new(),
                1 => format!("V{i}=other\0"),
                _ => format!("V{i}=usual\0"),
            };
            normalize((0..40).map(variable).collect::<String>().as_bytes())
        };
        for _ in 0..300 {
            let (base, wanted) = (random(), random());
            assert_eq!(merge(&base, &changes(&base, &wanted).unwrap()), wanted);
        }
    }

    #[test]
    fn an_unlike_environment_has_no_changes_worth_storing() {
        assert_eq!(changes(b"A=1\0", b"B=2\0"), None);
    }
}
