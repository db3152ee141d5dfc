//! The submitter's resource limits, which travel to a job in its environment as they do in Slurm.

use nix::sys::resource::{Resource, getrlimit};

use crate::env;
use crate::values::ValueError;

pub const PREFIX: &str = "SLURM_RLIMIT_";
/// Before a value that the user asked for, which the site's list does not withhold.
const ASKED: &str = "U";

const LIMITS: [(&str, Resource); 10] = [
    ("AS", Resource::RLIMIT_AS),
    ("CORE", Resource::RLIMIT_CORE),
    ("CPU", Resource::RLIMIT_CPU),
    ("DATA", Resource::RLIMIT_DATA),
    ("FSIZE", Resource::RLIMIT_FSIZE),
    ("MEMLOCK", Resource::RLIMIT_MEMLOCK),
    ("NOFILE", Resource::RLIMIT_NOFILE),
    ("NPROC", Resource::RLIMIT_NPROC),
    ("RSS", Resource::RLIMIT_RSS),
    ("STACK", Resource::RLIMIT_STACK),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    LIMITS.iter().map(|&(name, _)| name)
}

/// The limits in a list such as `MEMLOCK,STACK`, `ALL` or `NONE`.
pub fn parse(list: &str) -> Result<Vec<&'static str>, ValueError> {
    let unknown = || {
        ValueError::new(
            list,
            "a list of limits",
            format!("use ALL, NONE, or some of {}", names().collect::<Vec<_>>().join(", ")),
        )
    };
    let list = list.to_ascii_uppercase();
    let find = |word: &str| names().find(|name| *name == word.trim().trim_start_matches("RLIMIT_"));
    match list.as_str() {
        "ALL" => Ok(names().collect()),
        "NONE" => Ok(Vec::new()),
        _ => list.split(',').map(|word| find(word).ok_or_else(unknown)).collect(),
    }
}

/// `environment`, with this process's soft limits: those that `--propagate` asked for, or else all.
pub fn add_own(environment: &[u8], asked: Option<&[&str]>) -> Vec<u8> {
    let mut variables: Vec<_> = env::entries(environment)
        .filter(|entry| !entry.starts_with(PREFIX.as_bytes()))
        .map(<[u8]>::to_vec)
        .collect();
    for (name, resource) in LIMITS.into_iter().filter(|(name, _)| asked.is_none_or(|all| all.contains(name)))
    {
        if let Ok((soft, _)) = getrlimit(resource) {
            variables.push(format!("{PREFIX}{name}={}{soft}", asked.map_or("", |_| ASKED)).into());
        }
    }
    variables.iter().flat_map(|entry| [entry.as_slice(), b"\0"]).collect::<Vec<_>>().concat()
}

/// The soft limits that a job with this submitted environment is to have.
pub fn of_job(submitted: &[u8], withheld: &[String]) -> Vec<(Resource, u64)> {
    let read = |entry: &[u8]| {
        let (name, value) = str::from_utf8(entry.strip_prefix(PREFIX.as_bytes())?).ok()?.split_once('=')?;
        let &(_, resource) = LIMITS.iter().find(|(known, _)| *known == name)?;
        let allowed = withheld.iter().all(|withheld| withheld != name).then_some(value);
        Some((resource, value.strip_prefix(ASKED).or(allowed)?.parse().ok()?))
    };
    env::entries(submitted).filter_map(read).collect()
}
