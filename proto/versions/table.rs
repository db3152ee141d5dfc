//! Part of the build: works out which cluster version brought each field and each value of an enum.
//!
//! `N.txt` here lists all that released version N had. Whatever no list has belongs to the version after
//! the last, so nothing new can be left without one.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use protox::prost_reflect::{DescriptorPool, Kind};

/// The messages that can be asked which version they need.
const ROOTS: [&str; 7] =
    ["Command", "JobSpec", "NodeSettings", "QueryRequest", "Record", "StepSpec", "WriteRequest"];
/// What a request can hold that agents act upon.
const FOR_NODES: [&str; 4] = ["JobSpec", "NodeSettings", "Signal", "StepSpec"];
/// Fields that `apply` turns into one of those.
const LATER_FOR_NODES: [&str; 2] = ["Change.notify", "UpdateJobs.priority"];

/// A message's field, or an enum's value.
struct Member {
    number: i64,
    name: String,
    /// The message or enum that the field holds.
    holds: Option<Kind>,
}

type Types = BTreeMap<String, Vec<Member>>;

fn short(full_name: &str) -> String {
    full_name.trim_start_matches("berth.").to_owned()
}

fn held_name(member: &Member) -> Option<String> {
    match member.holds.as_ref()? {
        Kind::Message(message) => Some(short(message.full_name())),
        Kind::Enum(choice) => Some(short(choice.full_name())),
        _ => None,
    }
}

fn types(pool: &DescriptorPool) -> Types {
    let messages = pool.all_messages().map(|message| {
        let fields = message.fields().map(|field| Member {
            number: field.number().into(),
            name: field.name().into(),
            holds: Some(field.kind()),
        });
        (short(message.full_name()), fields.collect())
    });
    let enums = pool.all_enums().map(|choice| {
        let values = choice.values().map(|value| Member {
            number: value.number().into(),
            name: value.name().into(),
            holds: None,
        });
        (short(choice.full_name()), values.collect())
    });
    messages.chain(enums).collect()
}

/// A line for each type: its name, and `NUMBER:NAME` for each member.
fn listing(types: &Types) -> String {
    let line = |(name, members): (&String, &Vec<Member>)| {
        let members: String = members.iter().map(|each| format!(" {}:{}", each.number, each.name)).collect();
        format!("{name}{members}\n")
    };
    types.iter().map(line).collect()
}

/// Each released member, as `TYPE NUMBER:NAME`, with its first version; and the last released version.
fn released() -> (BTreeMap<String, u32>, u32) {
    let (mut since, mut last) = (BTreeMap::new(), 0);
    while let Ok(list) = fs::read_to_string(format!("versions/{}.txt", last + 1)) {
        last += 1;
        for (name, members) in list.lines().filter_map(|line| line.split_once(' ')) {
            for member in members.split(' ') {
                since.entry(format!("{name} {member}")).or_insert(last);
            }
        }
    }
    (since, last)
}

fn for_nodes(types: &Types) -> BTreeSet<String> {
    let (mut found, mut waiting) = (BTreeSet::new(), Vec::from(FOR_NODES.map(String::from)));
    while let Some(name) = waiting.pop() {
        if found.insert(name.clone()) {
            waiting.extend(types[&name].iter().filter_map(held_name));
        }
    }
    found
}

/// Writes `versions.rs`, and `unreleased.txt`, which a release copies here under its version.
pub fn write(pool: &DescriptorPool, out: &Path) -> Result<(), Box<dyn Error>> {
    let (types, (mut unseen, last)) = (types(pool), released());
    let ids: BTreeMap<&String, usize> = types.keys().zip(0..).collect();
    let (for_nodes, mut newest, mut arms) = (for_nodes(&types), last, String::new());
    for (owner, members) in &types {
        for member in members {
            let Member { number, name, .. } = member;
            let since = unseen.remove(&format!("{owner} {number}:{name}")).unwrap_or(last + 1);
            newest = newest.max(since);
            let holds = match (&member.holds, held_name(member)) {
                (Some(Kind::Message(_)), Some(held)) => format!("Message({})", ids[&held]),
                (_, Some(held)) => format!("Enum({})", ids[&held]),
                (_, None) if since == 1 => continue,
                (_, None) => "Plain".to_owned(),
            };
            let (id, field) = (ids[owner], format!("{owner}.{name}"));
            let for_nodes = for_nodes.contains(owner) || LATER_FOR_NODES.contains(&field.as_str());
            let need = format!("Need {{ version: {since}, name: \"{field}\", for_nodes: {for_nodes} }}");
            writeln!(arms, "({id}, {number}) => ({need}, Holds::{holds}),")?;
        }
    }
    if let Some((member, version)) = unseen.pop_first() {
        return Err(format!("version {version} stored and sent `{member}`, so it must stay as it is").into());
    }
    let mut code = format!(
        "/// The newest cluster version that this release has.\npub const NEWEST_VERSION: u32 = {newest};\n\
         fn member(owner: u16, number: i64) -> Option<(Need, Holds)> {{\n\
         Some(match (owner, number) {{\n{arms}_ => return None }}) }}\n"
    );
    for root in ROOTS {
        writeln!(
            code,
            "impl Versioned for crate::{root} {{ const TYPE: u16 = {}; }}",
            ids[&root.to_owned()]
        )?;
    }
    fs::write(out.join("versions.rs"), code)?;
    Ok(fs::write(out.join("unreleased.txt"), listing(&types))?)
}
