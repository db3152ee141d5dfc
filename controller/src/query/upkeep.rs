//! What only administrators may read: the configuration, and a backup.

use berth_proto as pb;
use berth_state::{State, as_configured};
use tonic::Status;

use super::Source;
use super::output::{Output, Stop};

pub fn write_configuration(
    state: &State,
    table: &pb::ConfigurationTable,
    out: &mut Output,
) -> Result<(), Stop> {
    let (held, obstacle) = match table.proposed.as_ref().map(|site| state.try_site(site)) {
        Some(Err(refusal)) => (0, Some(refusal)),
        Some(Ok(held)) => (held, None),
        None => (0, None),
    };
    let configuration = pb::Configuration { site: Some(as_configured(state.site().into())), obstacle, held };
    out.send(pb::Rows { configuration: Some(configuration.into()), ..Default::default() })
}

pub fn write_backup(source: Source, out: &mut Output) -> Result<(), Stop> {
    berth_storage::write_backup(source.at, source.history, |piece| {
        out.send(pb::Rows { backup: piece.into(), ..Default::default() })
    })
}

impl From<berth_storage::Error> for Stop {
    fn from(error: berth_storage::Error) -> Self {
        Status::internal(error.to_string()).into()
    }
}
