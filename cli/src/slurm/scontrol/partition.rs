//! `scontrol update PartitionName=...`.

use berth_proto::{self as pb, PartitionField as Field};
use berth_slurm::config::parse_partition_state;
use berth_slurm::policy::PARTITION_KEYS;
use berth_slurm::values::{ValueError, parse_bool, parse_time_limit};

use super::change::{Setting, known};
use crate::slurm::Error;

const OWN_KEYS: [&str; 6] = ["PartitionName", "Partition", "State", "Default", "DefaultTime", "MaxTime"];

pub fn update(settings: &[Setting]) -> Result<pb::UpdatePartition, Error> {
    let keys: Vec<_> = OWN_KEYS.into_iter().chain(PARTITION_KEYS.iter().map(|key| key.slurm)).collect();
    let (mut values, mut fields) = (pb::PartitionDef::default(), Vec::new());
    for &setting in settings {
        let (key, text) = known(setting, &keys)?;
        let field = set(&mut values, key, text)
            .map_err(|error| Error::new(format!("Invalid {key} value ({error})")))?;
        fields.extend(field.map(i32::from));
    }
    if fields.is_empty() {
        return Err(Error::bare("No changes specified"));
    }
    Ok(pb::UpdatePartition { values: Some(values), fields })
}

/// Returns the field that is to change, unless the key only names the partition.
fn set(values: &mut pb::PartitionDef, key: &str, text: &str) -> Result<Option<Field>, ValueError> {
    if let Some(key) = PARTITION_KEYS.iter().find(|known| known.slurm == key) {
        return (key.set)(values, text).map(|()| Some(key.field));
    }
    let field = match key {
        "State" => parse_partition_state(text).map(|state| values.set_state(state)).map(|()| Field::State),
        "Default" => parse_bool(text).map(|is_so| values.is_default = is_so).map(|()| Field::Default),
        "DefaultTime" if text.eq_ignore_ascii_case("none") => Ok(Field::DefaultTime),
        "DefaultTime" => {
            parse_time_limit(text).map(|time| values.default_time_s = Some(time)).map(|()| Field::DefaultTime)
        }
        "MaxTime" => parse_time_limit(text).map(|time| values.max_time_s = time).map(|()| Field::MaxTime),
        _ => {
            values.name = text.into();
            return Ok(None);
        }
    };
    field.map(Some)
}
