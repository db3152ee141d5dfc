//! Slurm's words for accounts, QOS, limits and the policy of a partition, read and written.

mod dump;
mod edits;
mod partition;
mod values;

pub use dump::{LineError, format_dump, parse_dump, parse_usage};
pub use edits::{edit, is_edit};
pub use partition::{PARTITION_KEYS, PartitionKey};
pub use values::{
    ADMIN_LEVELS, PREEMPT_MODES, QOS_FLAGS, USAGE_RESETS, format_tres, format_weights, parse_weights,
    parse_word, word_for,
};

/// Whether `word` is `name`, or its beginning, in any case.
pub fn abbreviates(word: &str, name: &str) -> bool {
    !word.is_empty() && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

/// The item that has `word` among its names, which commas separate; or else the first with a name that begins so.
pub fn find_named<T: Copy>(word: &str, items: impl Iterator<Item = (&'static str, T)> + Clone) -> Option<T> {
    let find =
        |is_meant: &dyn Fn(&str) -> bool| items.clone().find(|(names, _)| names.split(',').any(is_meant));
    find(&|name| name.eq_ignore_ascii_case(word))
        .or_else(|| find(&|name| abbreviates(word, name)))
        .map(|(_, item)| item)
}
