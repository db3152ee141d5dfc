//! Dependency lists such as `afterok:17:18,singleton`.

use berth_proto::{Dependencies, Dependency, DependencyKind, DependencyState};

use super::{ValueError, number};
use crate::text::{quoted, suggest};

const KINDS: [(&str, DependencyKind); 6] = [
    ("after", DependencyKind::After),
    ("afterany", DependencyKind::AfterAny),
    ("aftercorr", DependencyKind::AfterCorr),
    ("afternotok", DependencyKind::AfterNotOk),
    ("afterok", DependencyKind::AfterOk),
    ("singleton", DependencyKind::Singleton),
];

/// Reads the value of `--dependency`. An empty text, or `0`, is no dependency.
pub fn parse_dependencies(text: &str) -> Result<Dependencies, ValueError> {
    let invalid = |advice: String| ValueError::new(text, "a dependency", advice);
    let mut dependencies = Dependencies { items: Vec::new(), any: text.contains('?') };
    if dependencies.any && text.contains(',') {
        return Err(invalid("join its parts with ',' (all of them) or '?' (any of them), not both".into()));
    }
    for clause in text.split([',', '?']).filter(|clause| !clause.is_empty() && text != "0") {
        dependencies.items.extend(parse_clause(clause).map_err(invalid)?);
    }
    Ok(dependencies)
}

fn parse_clause(clause: &str) -> Result<Vec<Dependency>, String> {
    // A bare id is the oldest spelling of afterany.
    let (name, jobs) = match clause.split_once(':') {
        _ if clause.starts_with(|c: char| c.is_ascii_digit()) => ("afterany", Some(clause)),
        Some((name, jobs)) => (name, Some(jobs)),
        None => (clause, None),
    };
    let &(name, kind) =
        KINDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = KINDS.map(|(known, _)| known);
            format!("{} is not one of {}{}", quoted(name), names.join(", "), suggest(name, names))
        })?;
    match (kind, jobs) {
        (DependencyKind::Singleton, None) => {
            Ok(vec![Dependency { kind: kind.into(), ..Dependency::default() }])
        }
        (DependencyKind::Singleton, Some(_)) => Err("singleton takes no job id".into()),
        (_, jobs) => (jobs.unwrap_or_default().split(':'))
            .map(|job| {
                parse_target(kind, job).ok_or_else(|| format!("{name} takes job ids, as in {name}:17:18_2"))
            })
            .collect(),
    }
}

fn parse_target(kind: DependencyKind, text: &str) -> Option<Dependency> {
    let (job, minutes) = match text.split_once('+') {
        Some((job, minutes)) if kind == DependencyKind::After => (job, number::<u32>(minutes)?),
        _ => (text, 0),
    };
    let (job, task) = match job.split_once('_').unwrap_or((job, "*")) {
        (job, "*") => (job, None),
        (job, task) => (job, Some(number(task)?)),
    };
    let job = number(job).filter(|&job| job > 0)?;
    Some(Dependency {
        kind: kind.into(),
        job,
        task,
        delay_s: minutes.checked_mul(60)?,
        ..Dependency::default()
    })
}

/// As listings print them, leaving out those that are met: `afterok:17(unfulfilled)`. Empty if none is left.
pub fn format_dependencies(dependencies: &Dependencies) -> String {
    let format = |item: &Dependency| {
        let state = match item.state() {
            DependencyState::Unfulfilled => "unfulfilled",
            DependencyState::Failed => "failed",
            DependencyState::Met => return None,
        };
        Some(format!("{}({state})", format_item(item)?))
    };
    join(dependencies, format)
}

/// As `--dependency` takes them: `afterok:17`.
pub fn format_dependency_option(dependencies: &Dependencies) -> String {
    join(dependencies, format_item)
}

fn format_item(item: &Dependency) -> Option<String> {
    let (name, kind) = KINDS.into_iter().find(|&(_, kind)| kind == item.kind())?;
    let job = if kind == DependencyKind::Singleton { String::new() } else { format!(":{}", item.job) };
    let task = item.task.map(|task| format!("_{task}")).unwrap_or_default();
    let delay = if item.delay_s > 0 { format!("+{}", item.delay_s / 60) } else { String::new() };
    Some(format!("{name}{job}{task}{delay}"))
}

fn join(dependencies: &Dependencies, format: impl Fn(&Dependency) -> Option<String>) -> String {
    let separator = if dependencies.any { "?" } else { "," };
    dependencies.items.iter().filter_map(format).collect::<Vec<_>>().join(separator)
}
