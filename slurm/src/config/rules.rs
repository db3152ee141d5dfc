//! The site's own rules, in both formats: its submit filter, what is private, and its first job id.

use std::collections::BTreeSet;

use berth_proto::{Private, SiteRules};

use super::native::time;
use super::section::Section;
use super::{ConfigError, Place};
use crate::policy::parse_word;
use crate::values::{ValueError, split_list};

const MAX_FILTER_BYTES: usize = 1 << 20;
const FILTER_TIME_LIMIT_S: u32 = 2;
/// Below the time for which a command waits for an answer.
const MAX_FILTER_TIME_LIMIT_S: u32 = 10;
/// Leaves ids to come, even for tools that hold them in a double.
pub const MAX_FIRST_JOB_ID: u64 = 1 << 48;

/// berth has neither cloud nodes to show nor a listing of events to hide.
pub(crate) const PRIVATE_DATA: &[(&str, Option<Private>)] = &[
    ("accounts", Some(Private::Accounts)),
    ("jobs", Some(Private::Jobs)),
    ("nodes", Some(Private::Nodes)),
    ("partitions", Some(Private::Partitions)),
    ("reservations", Some(Private::Reservations)),
    ("usage", Some(Private::Usage)),
    ("users", Some(Private::Users)),
    ("cloud", None),
    ("events", None),
    ("none", None),
];

pub(super) fn defaults() -> SiteRules {
    SiteRules { filter_time_limit_s: FILTER_TIME_LIMIT_S, first_job_id: 1, ..SiteRules::default() }
}

fn shared(section: &mut Section, [private, first]: [&'static str; 2]) -> Result<SiteRules, ConfigError> {
    let kinds = section.take(private, |list| {
        split_list(list).map(|word| parse_word(word, PRIVATE_DATA)).collect::<Result<BTreeSet<_>, _>>()
    });
    Ok(SiteRules {
        private_data: kinds?.into_iter().flatten().flatten().map(Into::into).collect(),
        first_job_id: section.number(first, 1..=MAX_FIRST_JOB_ID)?.unwrap_or(1),
        ..defaults()
    })
}

pub(super) fn from_toml(section: &mut Section, file: &Place) -> Result<SiteRules, ConfigError> {
    let limit = section.take("submit_filter_time_limit", |text| match time(text)? {
        seconds @ 1..=MAX_FILTER_TIME_LIMIT_S => Ok(seconds),
        _ => {
            Err(ValueError::new(text, "a valid limit", format!("use 1 to {MAX_FILTER_TIME_LIMIT_S} seconds")))
        }
    })?;
    let inline = section.take("submit_filter", script)?;
    let named = section.take("submit_filter_file", |name| script_beside(file, name))?;
    if inline.is_some() && named.is_some() {
        return Err(file.error("set submit_filter or submit_filter_file, not both"));
    }
    Ok(SiteRules {
        submit_filter: inline.or(named).unwrap_or_default(),
        filter_time_limit_s: limit.unwrap_or(FILTER_TIME_LIMIT_S),
        ..shared(section, ["private_data", "first_job_id"])?
    })
}

pub(super) fn from_slurm_conf(section: &mut Section, file: &Place) -> Result<SiteRules, ConfigError> {
    let filter = section.take("JobSubmitPlugins", |list| {
        let plugins =
            split_list(list).map(|name| parse_word(name.trim_start_matches("job_submit/"), &[("lua", ())]));
        plugins
            .collect::<Result<Vec<_>, _>>()?
            .first()
            .map(|()| script_beside(file, "job_submit.lua"))
            .transpose()
    });
    let submit_filter = filter?.flatten().unwrap_or_default();
    Ok(SiteRules { submit_filter, ..shared(section, ["PrivateData", "FirstJobId"])? })
}

fn script_beside(file: &Place, name: &str) -> Result<String, ValueError> {
    let text = crate::input::read_text(&file.file.with_file_name("").join(name), MAX_FILTER_BYTES);
    script(&text.map_err(|error| ValueError::new(name, "a readable file", error.to_string()))?)
}

/// An empty one is refused, since it would let every job through.
fn script(text: &str) -> Result<String, ValueError> {
    if text.trim().is_empty() || text.len() > MAX_FILTER_BYTES {
        return Err(ValueError::new(text, "a submit filter", "it must hold Lua, and 1 MiB at most"));
    }
    Ok(text.replace("\r\n", "\n"))
}
