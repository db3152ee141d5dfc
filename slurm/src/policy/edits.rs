//! The settings that `sacctmgr` gives to accounts, users, clusters and QOS.

use berth_proto::{self as pb, Entity, LimitKind, PreemptMode, UNLIMITED};

use super::find_named;
use super::values::{
    ADMIN_LEVELS, PREEMPT_MODES, QOS_FLAGS, format_tres, parse_amount, parse_millionths, parse_word,
    tres_items,
};
use crate::values::{ValueError, parse_duration, parse_number, split_list};

#[derive(Clone, Copy)]
enum Setting {
    /// A limit on jobs or, if it has a name, on that one resource.
    Amount(LimitKind, &'static str),
    Tres(LimitKind),
    Wall(LimitKind),
    Description,
    Organization,
    Parent,
    DefaultAccount,
    Level,
    Shares,
    Priority,
    DefaultQos,
    Qos,
    Flags,
    Preempt,
    PreemptMode,
    GraceTime,
    UsageFactor,
    RawUsage,
}

const ACCOUNT: &[Entity] = &[Entity::Account];
const USER: &[Entity] = &[Entity::User];
const QOS: &[Entity] = &[Entity::Qos];
const TREE: &[Entity] = &[Entity::Account, Entity::User, Entity::Cluster];
const ALL: &[Entity] = &[Entity::Account, Entity::User, Entity::Cluster, Entity::Qos];

/// The first of each list of names is the one to print.
static SETTINGS: &[(&str, &[Entity], Setting)] = {
    use LimitKind::*;
    use Setting::{Amount, Tres, Wall};
    &[
        ("Description", &[Entity::Account, Entity::Qos], Setting::Description),
        ("Organization", ACCOUNT, Setting::Organization),
        ("Parent", ACCOUNT, Setting::Parent),
        ("DefaultAccount", USER, Setting::DefaultAccount),
        ("AdminLevel", USER, Setting::Level),
        ("Fairshare,Shares", TREE, Setting::Shares),
        ("Priority", ALL, Setting::Priority),
        ("DefQOS,DefaultQOS", TREE, Setting::DefaultQos),
        ("QOS,QosLevel", TREE, Setting::Qos),
        ("Flags", QOS, Setting::Flags),
        ("Preempt", QOS, Setting::Preempt),
        ("PreemptMode", QOS, Setting::PreemptMode),
        ("GraceTime", QOS, Setting::GraceTime),
        ("UsageFactor", QOS, Setting::UsageFactor),
        ("RawUsage", ALL, Setting::RawUsage),
        ("GrpJobs", ALL, Amount(GrpJobs, "")),
        ("GrpSubmitJobs", ALL, Amount(GrpSubmit, "")),
        ("GrpTRES", ALL, Tres(GrpTres)),
        ("GrpTRESMins", ALL, Tres(GrpTresMins)),
        ("GrpTRESRunMins", ALL, Tres(GrpTresRunMins)),
        ("GrpWall", ALL, Wall(GrpWall)),
        ("MaxJobs", TREE, Amount(MaxJobs, "")),
        ("MaxSubmitJobs", TREE, Amount(MaxSubmit, "")),
        ("MaxTRES,MaxTRESPerJob", ALL, Tres(MaxTres)),
        ("MaxTRESMins,MaxTRESMinsPerJob", ALL, Tres(MaxTresMins)),
        ("MaxTRESPerNode", ALL, Tres(MaxTresPerNode)),
        ("MaxWall,MaxWallDurationPerJob", ALL, Wall(MaxWall)),
        ("MaxJobsPerUser,MaxJobsPU", QOS, Amount(MaxJobs, "")),
        ("MaxJobsPerAccount,MaxJobsPA", QOS, Amount(MaxJobsPerAccount, "")),
        ("MaxSubmitJobsPerUser,MaxSubmitJobsPU,MaxSubmitPU", QOS, Amount(MaxSubmit, "")),
        ("MaxSubmitJobsPerAccount,MaxSubmitJobsPA,MaxSubmitPA", QOS, Amount(MaxSubmitPerAccount, "")),
        ("MaxTRESPerUser,MaxTRESPU", QOS, Tres(MaxTresPerUser)),
        ("MaxTRESPerAccount,MaxTRESPA", QOS, Tres(MaxTresPerAccount)),
        ("MinTRESPerJob", QOS, Tres(MinTres)),
        // From before Slurm had TRES.
        ("GrpCPUs", ALL, Amount(GrpTres, "cpu")),
        ("GrpCPUMins", ALL, Amount(GrpTresMins, "cpu")),
        ("GrpCPURunMins", ALL, Amount(GrpTresRunMins, "cpu")),
        ("GrpMemory", ALL, Amount(GrpTres, "mem")),
        ("GrpNodes", ALL, Amount(GrpTres, "node")),
        ("MaxCPUs,MaxCPUsPerJob", ALL, Amount(MaxTres, "cpu")),
        ("MaxCPUMins,MaxCPUMinsPerJob", ALL, Amount(MaxTresMins, "cpu")),
        ("MaxNodes,MaxNodesPerJob", ALL, Amount(MaxTres, "node")),
        ("MaxCPUsPerUser", QOS, Amount(MaxTresPerUser, "cpu")),
        ("MaxNodesPerUser", QOS, Amount(MaxTresPerUser, "node")),
    ]
};

fn find(entity: Entity, key: &str) -> Option<(&'static str, Setting)> {
    let own = SETTINGS.iter().filter(|(_, entities, _)| entities.contains(&entity));
    find_named(key.trim_end_matches(['+', '-']), own.map(|&(names, _, setting)| (names, (names, setting))))
}

pub fn is_edit(entity: Entity, key: &str) -> bool {
    find(entity, key).is_some()
}

/// Adds `key=text` to the edits, and returns the setting's full name. The key of a list may end in + or -.
pub fn edit(
    edits: &mut pb::Edits,
    entity: Entity,
    key: &str,
    text: &str,
) -> Result<&'static str, ValueError> {
    let unknown = || ValueError::new(key, "a setting that berth has for this", "see sacctmgr --help");
    let (names, setting) = find(entity, key).ok_or_else(unknown)?;
    let lower = || Some(text.to_ascii_lowercase());
    let name = |name: &str| Ok(name.to_ascii_lowercase());
    match setting {
        Setting::Qos => change_list(&mut edits.qos, key, text, name)?,
        Setting::Preempt => change_list(&mut edits.preempts, key, text, name)?,
        Setting::Flags => change_list(&mut edits.flags, key, text, |flag| {
            Ok(parse_word(flag, QOS_FLAGS)?.as_str_name().into())
        })?,
        _ if key.ends_with(['+', '-']) => {
            return Err(ValueError::new(key, "a list", "give the new value, with ="));
        }
        Setting::Amount(kind, tres) => edits.limits.push(limit(kind, tres.into(), parse_amount(tres, text)?)),
        Setting::Tres(kind) => {
            for (tres, amount) in tres_items(text)? {
                let amount = parse_amount(&tres, amount)?;
                edits.limits.push(limit(kind, tres, amount));
            }
        }
        Setting::Wall(kind) => {
            let seconds = Some(parse_duration(text)?).filter(|&seconds| seconds != UNLIMITED);
            edits.limits.push(limit(kind, String::new(), seconds.map(|seconds| seconds.div_ceil(60).into())));
        }
        Setting::Description => edits.description = lower(),
        Setting::Organization => edits.organization = lower(),
        Setting::Parent => edits.parent = lower(),
        Setting::DefaultAccount => edits.default_account = lower(),
        Setting::Level => edits.level = Some(parse_word(text, ADMIN_LEVELS)?.into()),
        Setting::Shares if text.eq_ignore_ascii_case("parent") => {
            edits.shares = Some(pb::Clearable::default())
        }
        Setting::Shares => edits.shares = Some(pb::Clearable { value: clearable(text)?.or(Some(1)) }),
        Setting::Priority => edits.priority = Some(pb::Clearable { value: clearable(text)? }),
        Setting::DefaultQos => edits.default_qos = if text == "-1" { Some(String::new()) } else { lower() },
        Setting::PreemptMode if text.is_empty() || text.eq_ignore_ascii_case("cluster") => {
            edits.preempt_mode = Some(PreemptMode::Off.into());
        }
        Setting::PreemptMode => edits.preempt_mode = Some(parse_word(text, PREEMPT_MODES)?.into()),
        Setting::GraceTime if text.contains(':') => edits.grace_s = Some(parse_duration(text)?),
        Setting::GraceTime => edits.grace_s = Some(clearable(text)?.unwrap_or(0)),
        Setting::UsageFactor => edits.usage_factor_millionths = Some(usage_factor(text)?),
        Setting::RawUsage => edits.reset_usage = parse_number(text, 0..=0)? == 0,
    }
    Ok(names.split(',').next().unwrap_or(names))
}

/// The settings that give these limits, under their longest names.
pub(super) fn limit_settings(entity: Entity, limits: &[pb::Limit]) -> Vec<(&'static str, String)> {
    let setting = |&(names, _, setting): &(&'static str, &[Entity], Setting)| {
        let of = |kind| limits.iter().filter(move |limit| limit.kind() == kind);
        let text = match setting {
            Setting::Amount(kind, "") | Setting::Wall(kind) => of(kind).next()?.value().to_string(),
            Setting::Tres(kind) => {
                format_tres(of(kind).map(|limit| (limit.tres.as_str(), limit.value())), false)
            }
            _ => return None,
        };
        names.split(',').max_by_key(|name| name.len()).zip(Some(text).filter(|text| !text.is_empty()))
    };
    SETTINGS.iter().filter(|(_, entities, _)| entities.contains(&entity)).filter_map(setting).collect()
}

fn limit(kind: LimitKind, tres: String, value: Option<u64>) -> pb::Limit {
    pb::Limit { kind: kind.into(), tres, value }
}

fn clearable(text: &str) -> Result<Option<u32>, ValueError> {
    (text != "-1").then(|| parse_number(text, 0..=u32::MAX)).transpose()
}

fn usage_factor(text: &str) -> Result<u32, ValueError> {
    let millionths = parse_millionths(if text == "-1" { "1" } else { text })?;
    u32::try_from(millionths)
        .map_err(|_| ValueError::new(text, "a usage factor", "use a number from 0 to 4000"))
}

/// `key=a,b` replaces the list. `key+=a`, `key-=a` and `key=+a,-b` change it.
fn change_list(
    changes: &mut Option<pb::NameChanges>,
    key: &str,
    text: &str,
    parse: impl Fn(&str) -> Result<String, ValueError>,
) -> Result<(), ValueError> {
    let changes = changes.get_or_insert_default();
    let text = if text == "-1" { "" } else { text };
    changes.replace |= !key.ends_with(['+', '-']) && !text.starts_with(['+', '-']);
    for item in split_list(text) {
        let list =
            if key.ends_with('-') || item.starts_with('-') { &mut changes.remove } else { &mut changes.add };
        list.push(parse(item.trim_start_matches(['+', '-']))?);
    }
    Ok(())
}
