//! Gathers rows into chunks, and sends each as it fills.

use std::mem::take;
use std::ops::ControlFlow;

use berth_proto as pb;
use berth_slurm::fields::wire::{Encoder, Mark};
use berth_slurm::fields::{Field, JobRow, Jobs, Table, Value};
use tonic::Status;

/// Why an answer ends early.
pub enum Stop {
    CallerLeft,
    Failed(Status),
}

impl From<Status> for Stop {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

pub struct Output<'a> {
    encoder: Encoder,
    emit: &'a mut dyn FnMut(pb::Rows) -> ControlFlow<()>,
    /// These leave with the first chunk.
    answer: Option<Box<pb::Answer>>,
    cluster: String,
    warnings: Vec<String>,
}

impl<'a> Output<'a> {
    pub fn new(cluster: &str, emit: &'a mut dyn FnMut(pb::Rows) -> ControlFlow<()>) -> Self {
        Self {
            encoder: Encoder::default(),
            emit,
            answer: None,
            cluster: cluster.to_owned(),
            warnings: Vec::new(),
        }
    }

    pub fn answer(&mut self, answer: pb::Answer) {
        self.answer = Some(answer.into());
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    pub fn row<'r, T: Table>(&mut self, columns: &[&Field<T>], row: &'r T::Row<'r>) -> Result<(), Stop> {
        self.make_room()?;
        for field in columns {
            self.encoder.push(&(field.get)(row));
        }
        Ok(())
    }

    pub fn values<'v>(&mut self, row: impl Iterator<Item = Value<'v>>) -> Result<(), Stop> {
        self.make_room()?;
        row.for_each(|value| self.encoder.push(&value));
        Ok(())
    }

    /// A step shows its job's value where it has none of its own.
    pub fn step_row(&mut self, columns: &[&Field<Jobs>], row: &JobRow) -> Result<(), Stop> {
        self.make_room()?;
        columns.iter().for_each(|field| self.encoder.push(&field.step.unwrap_or(field.get)(row)));
        Ok(())
    }

    /// Adds whole rows that are already encoded.
    pub fn copy(&mut self, source: &Encoder, from: Mark, to: Mark) -> Result<(), Stop> {
        self.make_room()?;
        self.encoder.copy(source, from, to);
        Ok(())
    }

    fn make_room(&mut self) -> Result<(), Stop> {
        if self.encoder.is_full() { self.flush() } else { Ok(()) }
    }

    /// Sends what has been gathered, even if that is nothing.
    pub fn flush(&mut self) -> Result<(), Stop> {
        let (cluster, warnings) = (take(&mut self.cluster), take(&mut self.warnings));
        let rows = pb::Rows { cluster, warnings, answer: self.answer.take(), ..self.encoder.take() };
        self.send(rows)
    }

    /// Sends a message that holds something other than rows.
    pub fn send(&mut self, message: pb::Rows) -> Result<(), Stop> {
        match (self.emit)(message) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Stop::CallerLeft),
        }
    }
}
