//! The entries that describe one thing: the cluster, a group of nodes, or a partition.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use berth_proto::{Memory, memory};

use super::{ConfigError, Place};
use crate::text::{quoted, suggest};
use crate::values::{ValueError, parse_number};

#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    pub place: Place,
}

impl Entry {
    pub fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    /// An error that leaving this entry out would get past.
    pub fn error(&self, cause: impl Display) -> ConfigError {
        ConfigError { key: Some(self.key.clone()), ..self.place.error(cause) }
    }
}

pub(super) struct Section {
    pub place: Place,
    pub entries: Vec<Entry>,
    /// The keys asked for so far, to suggest in place of one that is left over.
    known: Vec<&'static str>,
}

impl Section {
    pub fn new(place: Place, entries: Vec<Entry>) -> Self {
        Self { place, entries, known: Vec::new() }
    }

    /// Removes `key` and parses its value. Of several, all must be valid and the last wins.
    pub fn take<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, ValueError>,
    ) -> Result<Option<T>, ConfigError> {
        self.known.push(key);
        self.entries.extract_if(.., |entry| entry.is(key)).try_fold(None, |_, entry| {
            parse(&entry.value).map(Some).map_err(|error| entry.error(format!("{key}: {error}")))
        })
    }

    pub fn text(&mut self, key: &'static str) -> Result<Option<String>, ConfigError> {
        self.take(key, |text| Ok(text.to_owned()))
    }

    pub fn number<T>(&mut self, key: &'static str, range: RangeInclusive<T>) -> Result<Option<T>, ConfigError>
    where
        T: FromStr + PartialOrd + Display + Clone,
    {
        self.take(key, |text| parse_number(text, range.clone()))
    }

    /// One of two keys that exclude each other. Zero, either way, is all of a node's memory.
    pub fn default_memory(
        &mut self,
        [per_cpu, per_node]: [&'static str; 2],
        parse: fn(&str) -> Result<u64, ValueError>,
    ) -> Result<Option<Memory>, ConfigError> {
        let second = self.entries.iter().rfind(|entry| entry.is(per_cpu) || entry.is(per_node));
        let place = second.map_or(&self.place, |entry| &entry.place).clone();
        let kind = match (self.take(per_cpu, parse)?, self.take(per_node, parse)?) {
            (Some(1..), Some(1..)) => {
                return Err(place.error(format!("set {per_cpu} or {per_node}, not both")));
            }
            (Some(mb @ 1..), _) => memory::Kind::PerCpuMb(mb),
            (None, None) => return Ok(None),
            (_, mb) => memory::Kind::PerNodeMb(mb.unwrap_or(0)),
        };
        Ok(Some(Memory { kind: Some(kind) }))
    }

    /// The same for a cap, where zero is none.
    pub fn max_memory(
        &mut self,
        keys: [&'static str; 2],
        parse: fn(&str) -> Result<u64, ValueError>,
    ) -> Result<Option<Memory>, ConfigError> {
        Ok(self.default_memory(keys, parse)?.filter(|cap| cap.kind != Some(memory::Kind::PerNodeMb(0))))
    }

    /// Refuses the first entry that nothing has taken. `also_known` are further keys to suggest.
    pub fn finish(&self, also_known: impl IntoIterator<Item = &'static str>) -> Result<(), ConfigError> {
        let Some(entry) = self.entries.first() else { return Ok(()) };
        let suggestion = suggest(&entry.key, self.known.iter().copied().chain(also_known));
        Err(entry.error(format!("unknown key {}{suggestion}", quoted(&entry.key))))
    }
}
