//! What a reading of Slurm's files leaves out, and the operator's leave to do so.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::Place;
use super::section::Entry;
use crate::text::printable;

/// Words that only say where among equals a job or a task is put.
const PLACEMENT: [&str; 4] = [
    "SelectTypeParameters=CR_CORE_DEFAULT_DIST_BLOCK",
    "SelectTypeParameters=CR_LLN",
    "SelectTypeParameters=CR_ONE_TASK_PER_CORE",
    "SelectTypeParameters=CR_Pack_Nodes",
];

/// By key and reason: where it came first, and how often.
type Notes = BTreeMap<(String, &'static str), (Place, usize)>;

#[derive(Default)]
pub(super) struct Omissions {
    /// The operator will be shown the list, so that more may be left out than in silence.
    pub are_listed: bool,
    /// Each is `Key`, or `Key=word` for one word of a list.
    waivers: Vec<String>,
    notes: RefCell<Notes>,
    used: RefCell<BTreeSet<String>>,
}

impl Omissions {
    pub fn listed(waivers: &[String]) -> Self {
        Self { are_listed: true, waivers: waivers.to_vec(), ..Self::default() }
    }

    pub fn note(&self, place: &Place, what: &str, why: &'static str) {
        self.notes.borrow_mut().entry((what.into(), why)).or_insert_with(|| (place.clone(), 0)).1 += 1;
    }

    /// Takes what is waived out of an entry. False if that is all of it.
    pub fn keeps(&self, entry: &mut Entry) -> bool {
        let waivers = self.waivers.iter().map(|name| (name.as_str(), "waived"));
        let placement = PLACEMENT.map(|name| (name, "berth places jobs and tasks in its own way"));
        for (name, why) in waivers.chain(placement).filter(|_| self.are_listed) {
            let (key, word) = name.split_once('=').map_or((name, None), |(key, word)| (key, Some(word)));
            let is_meant = |own: &&str| word.is_none_or(|word| word.eq_ignore_ascii_case(own.trim()));
            if entry.is(key) && entry.value.split(',').any(|own| is_meant(&own)) {
                self.note(&entry.place, name, why);
                self.used.borrow_mut().insert(name.into());
                entry.value =
                    entry.value.split(',').filter(|own| !is_meant(own)).collect::<Vec<_>>().join(",");
                if entry.value.is_empty() {
                    return false;
                }
            }
        }
        true
    }

    pub fn unused_waiver(&self) -> Option<&String> {
        self.waivers.iter().find(|name| !self.used.borrow().contains(*name))
    }

    /// A line for each setting, in the order of the files.
    pub fn into_lines(self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.notes.into_inner());
        notes.sort_by_key(|(_, (place, _))| (place.file.clone(), place.line));
        let line = |((what, why), (place, count)): ((String, &str), (Place, usize))| {
            let more = if count > 1 { format!(" ({count} times)") } else { String::new() };
            format!("{place}: left out {}{more}: {why}", printable(&what))
        };
        notes.into_iter().map(line).collect()
    }
}
