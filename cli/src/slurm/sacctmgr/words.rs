//! The words after `sacctmgr`'s command and entity.

use berth_proto::{Entity, Selection};
use berth_slurm::policy::find_named;
use berth_slurm::values::split_list;

use crate::slurm::Error;

/// A word's key, which is empty for a bare name, and its value without quotes.
pub fn split(word: &str) -> (&str, &str) {
    let (key, value) = word.split_once('=').unwrap_or(("", word));
    (key, value.trim_matches(['"', '\'']))
}

#[derive(Clone, Copy, PartialEq)]
enum List {
    Own,
    Accounts,
    Users,
    Partitions,
    Qos,
    Clusters,
}

const LISTS: [(&str, List); 6] = [
    ("Names", List::Own),
    ("Accounts,Acct", List::Accounts),
    ("Users", List::Users),
    ("Partitions", List::Partitions),
    ("QOS,QosLevel", List::Qos),
    ("Clusters", List::Clusters),
];

/// Adds a condition. One that a change could not honour is refused, so that it never changes too much.
pub fn select(selection: &mut Selection, entity: Entity, word: &str, only_lists: bool) -> Result<(), Error> {
    use List::*;
    let (key, value) = split(word);
    let (own, others): (List, &[List]) = match entity {
        Entity::Qos => (Qos, &[]),
        Entity::Cluster => (Clusters, &[]),
        Entity::Coordinator => (Users, &[Accounts]),
        Entity::Account | Entity::Association if only_lists => {
            (Accounts, &[Users, Partitions, Qos, Clusters])
        }
        Entity::Account | Entity::Association => (Accounts, &[Clusters]),
        Entity::User if only_lists => (Users, &[Accounts, Partitions, Qos, Clusters]),
        Entity::User => (Users, &[Accounts, Partitions, Clusters]),
    };
    let list = if key.is_empty() { Some(Own) } else { find_named(key, LISTS.into_iter()) };
    let list = list
        .map(|list| if list == Own { own } else { list })
        .filter(|list| *list == own || others.contains(list));
    let list =
        list.ok_or_else(|| Error::bare(format!(" Unknown condition: {word} (see sacctmgr --help)")))?;
    let names = split_list(value).map(|name| {
        if matches!(list, Users | Partitions) { name.to_owned() } else { name.to_ascii_lowercase() }
    });
    let names: Vec<_> = names.collect();
    if names.is_empty() && !only_lists {
        return Err(Error::new(format!("{word} names nothing")));
    }
    match list {
        Own | Accounts => selection.accounts.extend(names),
        Users => selection.users.extend(names),
        Partitions => selection.partitions.extend(names),
        Qos => selection.qos.extend(names),
        Clusters => selection.clusters.extend(names),
    }
    Ok(())
}
