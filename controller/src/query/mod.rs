//! Answers queries from a published state.

use std::ops::ControlFlow;

use berth_proto as pb;
use berth_state::Time;
use berth_storage::{History, Published};
use tonic::Status;

pub fn answer(
    _request: &pb::QueryRequest,
    _at: &Published,
    _history: &History,
    _now: Time,
    _emit: impl FnMut(pb::Rows) -> ControlFlow<()>,
) -> Result<(), Status> {
    Err(Status::unimplemented("this controller has no table to list"))
}
