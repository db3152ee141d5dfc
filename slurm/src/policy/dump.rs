//! The files that carry a site's policy: those of `sacctmgr dump`, and the usage that `sshare` lists.

use std::collections::BTreeMap;

use berth_proto::{self as pb, AdminLevel, Entity};
use berth_state::{Policy, ROOT_ACCOUNT};

use super::edits::{edit, limit_settings};
use super::{ADMIN_LEVELS, PREEMPT_MODES, QOS_FLAGS, parse_word, word_for};
use crate::text::printable;
use crate::values::{ValueError, parse_number, split_list};

/// How a dump writes `Fairshare=parent`.
const PARENT_SHARES: &str = "2147483647";
/// `None` only says which account the following lines are in.
const TITLES: [(&str, Option<Entity>); 6] = [
    ("Cluster", Some(Entity::Cluster)),
    ("Parent", None),
    ("Account", Some(Entity::Account)),
    ("Project", Some(Entity::Account)),
    ("User", Some(Entity::User)),
    ("QOS", Some(Entity::Qos)),
];
const MAX_SETTINGS: usize = 100;

#[derive(Debug, thiserror::Error)]
#[error("line {0}: {1}")]
pub struct LineError(u32, ValueError);

/// The lines that are neither blank nor comments, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (&str, u32)> {
    text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
}

pub fn parse_dump(text: &str) -> Result<pb::Load, LineError> {
    let (mut load, mut parent) = (pb::Load::default(), ROOT_ACCOUNT.to_owned());
    for (text, line) in lines(text) {
        match parse_item(text).map_err(|error| LineError(line, error))? {
            (None, item) => parent = item.name,
            (Some(entity), item) => {
                if entity == Entity::Cluster {
                    load.cluster.clone_from(&item.name);
                }
                load.items.push(pb::LoadItem { line, entity: entity.into(), parent: parent.clone(), ..item });
            }
        }
    }
    Ok(load)
}

fn parse_item(text: &str) -> Result<(Option<Entity>, pb::LoadItem), ValueError> {
    let malformed = || ValueError::new(text, "a line of a dump", "write Title - 'name':Key=value:...");
    let (title, rest) = text.split_once('-').ok_or_else(malformed)?;
    let entity = parse_word(title.trim(), &TITLES)?;
    let (name, mut rest) =
        value(rest.trim_start()).filter(|(name, _)| !name.is_empty()).ok_or_else(malformed)?;
    let name = if entity == Some(Entity::User) { name.into() } else { name.to_ascii_lowercase() };
    let (mut item, mut edits) = (pb::LoadItem { name, ..Default::default() }, pb::Edits::default());
    for _ in 0..MAX_SETTINGS {
        let Some(((key, after), entity)) = rest.split_once('=').zip(entity) else { break };
        let text;
        (text, rest) = value(after).ok_or_else(malformed)?;
        match (key.to_ascii_lowercase().as_str(), entity) {
            ("partition", Entity::User) => item.partition = text.into(),
            ("coordinator", Entity::User) => {
                item.coordinates = split_list(text).map(str::to_ascii_lowercase).collect()
            }
            ("parent" | "rawusage", _) => {
                return Err(ValueError::new(key, "a setting of a dump", "remove it"));
            }
            ("description", Entity::Account | Entity::Qos) => edits.description = Some(text.into()),
            ("fairshare", _) if text == PARENT_SHARES => edits.shares = Some(pb::Clearable::default()),
            _ => drop(edit(&mut edits, entity, key, text)?),
        }
    }
    rest.is_empty().then_some((entity, pb::LoadItem { edits: Some(edits), ..item })).ok_or_else(malformed)
}

/// A value, and what follows its colon. A colon belongs to the value inside quotes, in `1:30:00`, and in
/// `gres/gpu:a100=2`.
fn value(text: &str) -> Option<(&str, &str)> {
    if let Some(quote) = text.chars().next().filter(|first| ['\'', '"'].contains(first)) {
        let inside = &text[1..];
        return inside.split_once(&format!("{quote}:")).or_else(|| Some((inside.strip_suffix(quote)?, "")));
    }
    let parts = |&(at, _): &(usize, &str)| {
        let item = text[..at].rsplit([',', '=']).next().unwrap_or_default();
        !item.starts_with("gres/") && !text[at + 1..].starts_with(|next: char| next.is_ascii_digit())
    };
    Some(
        text.match_indices(':')
            .take(MAX_SETTINGS)
            .find(parts)
            .map_or((text, ""), |(at, _)| (&text[..at], &text[at + 1..])),
    )
}

/// The output of `sshare -P`, with its header.
pub fn parse_usage(text: &str) -> Result<Vec<pb::CarriedUsage>, LineError> {
    let mut lines = lines(text);
    let (header, first) = lines.next().unwrap_or(("", 1));
    let names: Vec<_> = header.split('|').collect();
    let column = |name: &str| names.iter().position(|own| own.eq_ignore_ascii_case(name));
    let (Some(account), Some(user), Some(raw)) = (column("Account"), column("User"), column("RawUsage"))
    else {
        let advice = "give the output of sshare -aP -o Account,User,Partition,RawUsage,GrpTRESRaw";
        return Err(LineError(
            first,
            ValueError::new(header, "a header with Account, User and RawUsage", advice),
        ));
    };
    let (partition, minutes) = (column("Partition"), column("GrpTRESRaw"));
    let row = |text: &str, line| {
        let cells: Vec<_> = text.split('|').map(str::trim).collect();
        if cells.len() != names.len() {
            return Err(ValueError::new(
                text,
                "a whole row",
                format!("the header has {} columns", names.len()),
            ));
        }
        let cell = |at: Option<usize>| at.map_or("", |at| cells[at]);
        let mut amounts = Vec::new();
        for (tres, minutes) in
            split_list(cell(minutes)).map(|item| item.split_once('=').unwrap_or((item, "")))
        {
            let seconds = parse_number(minutes, 0..=u64::MAX / 60)? * 60;
            let is_counted = ["cpu", "mem", "node"].contains(&tres)
                || tres.starts_with("gres/")
                || tres.starts_with("license/");
            amounts.extend(is_counted.then(|| pb::TresSeconds { tres: tres.into(), seconds }));
        }
        amounts.push(pb::TresSeconds {
            tres: "billing".into(),
            seconds: parse_number(cells[raw], 0..=u64::MAX)?,
        });
        let [account, user, partition] = [Some(account), Some(user), partition].map(|at| cell(at).to_owned());
        Ok(pb::CarriedUsage { line, account, user, partition, amounts })
    };
    lines.map(|(text, line)| row(text, line).map_err(|error| LineError(line, error))).collect()
}

/// A line being written.
struct Line(String);

impl Line {
    fn new(title: &str, name: &str) -> Self {
        Self(format!("{title} - {}", in_quotes(name)))
    }

    fn text(mut self, key: &str, text: &str) -> Self {
        self.0.extend((!text.is_empty()).then(|| format!(":{key}={}", in_quotes(text))));
        self
    }

    fn bare<T: std::fmt::Display>(mut self, settings: impl IntoIterator<Item = (&'static str, T)>) -> Self {
        self.0.extend(settings.into_iter().map(|(key, value)| format!(":{key}={value}")));
        self
    }

    fn association(self, def: &pb::Association) -> String {
        let pb::NameChanges { replace, add, remove } = def.qos.clone().unwrap_or_default();
        let added = add.iter().map(|name| format!("{}{name}", if replace { "" } else { "+" }));
        let qos: Vec<_> = added.chain(remove.iter().map(|name| format!("-{name}"))).collect();
        let line = (self.text("DefaultQOS", &def.default_qos))
            .bare([("Fairshare", def.shares.map_or(PARENT_SHARES.into(), |shares| shares.to_string()))])
            .bare(limit_settings(Entity::Account, &def.limits))
            .bare(def.priority.map(|priority| ("Priority", priority)));
        line.text("QOS", &qos.join(",")).0
    }
}

fn in_quotes(text: &str) -> String {
    let quote = if text.contains('\'') { '"' } else { '\'' };
    format!("{quote}{}{quote}", printable(text))
}

fn qos_line(qos: &pb::Qos) -> String {
    let flags: Vec<_> = qos.flags().map(|flag| word_for(flag, QOS_FLAGS)).collect();
    let line = (Line::new("QOS", &qos.name).text("Description", &qos.description))
        .text("Flags", &flags.join(","))
        .text("Preempt", &qos.preempts.join(","))
        .text(
            "PreemptMode",
            if qos.preempt_mode == 0 { "" } else { word_for(qos.preempt_mode(), PREEMPT_MODES) },
        )
        .bare([("GraceTime", qos.grace_s), ("Priority", qos.priority)])
        .bare([("UsageFactor", f64::from(qos.usage_factor_millionths) / 1e6)]);
    line.bare(limit_settings(Entity::Qos, &qos.limits)).0
}

/// What [`parse_dump`] reads: the QOS, and then the tree from its root down.
pub fn format_dump(cluster: &str, policy: &Policy) -> Vec<String> {
    let registry = policy.registry();
    let accounts: BTreeMap<_, _> = registry.accounts.iter().map(|each| (&each.name, each)).collect();
    let users: BTreeMap<_, _> = registry.users.iter().map(|each| (&each.name, each)).collect();
    let mut coordinated = BTreeMap::<_, Vec<&str>>::new();
    for account in accounts.values() {
        account.coordinators.iter().for_each(|user| coordinated.entry(user).or_default().push(&account.name));
    }
    let (mut lines, mut parent) = (Vec::from_iter(registry.qos.iter().map(qos_line)), "");
    for def in policy.associations().map(|view| view.def) {
        let holder = if def.user.is_empty() { &def.parent } else { &def.account };
        if holder != parent {
            lines.push(Line::new("Parent", holder).0);
            parent = holder;
        }
        let line = match (users.get(&def.user), accounts.get(&def.account)) {
            (Some(user), _) => {
                let level =
                    if user.level() == AdminLevel::None { "" } else { word_for(user.level(), ADMIN_LEVELS) };
                (Line::new("User", &user.name).text("Partition", &def.partition))
                    .text("DefaultAccount", &user.default_account)
                    .text("AdminLevel", level)
                    .text(
                        "Coordinator",
                        &coordinated.get(&user.name).map(|all| all.join(",")).unwrap_or_default(),
                    )
            }
            (None, Some(account)) if !holder.is_empty() => (Line::new("Account", &account.name))
                .text("Description", &account.description)
                .text("Organization", &account.organization),
            _ => Line::new("Cluster", cluster),
        };
        lines.push(line.association(def));
    }
    lines
}
