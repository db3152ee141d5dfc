//! The fields of every listing: what each command calls one, and how a replica works out its value.
//!
//! A query names fields by [`Field::name`]. No field holds a job's script or environment.

mod demand;
mod group;
mod job;
mod job_table;
mod policy_table;
mod priority_table;
mod reservation_table;
mod share_table;
mod site_policy;
mod site_table;
mod step;
mod usage;
mod value;
pub mod wire;

pub use group::{Group, meets};
pub use job::{Context, JobRow, Ranking, Tasks};
pub use job_table::{JOB_FIELDS, SACCT_UNKNOWN, SQUEUE_UNKNOWN};
pub use policy_table::{MANAGED_FIELDS, Managed, ManagedRow};
pub use priority_table::{PRIORITY_FIELDS, Priorities, PriorityRow};
pub use reservation_table::{LICENSE_FIELDS, Licenses, RESERVATION_FIELDS, ReservationRow, Reservations};
pub use share_table::{SHARE_FIELDS, ShareRow, Shares};
pub use site_table::{SINFO_UNKNOWN, SITE_FIELDS};
pub use value::Value;

/// A kind of row.
pub trait Table: 'static {
    type Row<'a>: 'a;

    /// Starts to bring a row's data into the cache.
    fn warm(_: &Self::Row<'_>) {}
}

/// Jobs and their steps.
pub struct Jobs;

impl Table for Jobs {
    type Row<'a> = JobRow<'a>;

    fn warm(row: &JobRow) {
        row.job.warm();
    }
}

/// Nodes, partitions and settings.
pub struct Site;

impl Table for Site {
    type Row<'a> = Group<'a>;
}

pub type Getter<T> = for<'a> fn(&'a <T as Table>::Row<'a>) -> Value<'a>;

pub struct Field<T: Table> {
    pub name: &'static str,
    pub get: Getter<T>,
    /// What orders rows by this field.
    pub key: Getter<T>,
    /// The value in the row of a step, if it has one there.
    pub step: Option<Getter<T>>,
    pub grouping: Grouping,
    /// In `squeue` or `sinfo`.
    pub listed: Option<Listed>,
    /// In `sacct`.
    pub accounted: Option<Accounted>,
}

/// What a field means for nodes that might share a row of `sinfo`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// They must agree in it.
    Same,
    /// They must agree in it under `--exact`. Otherwise the least is shown, with a `+`.
    Least,
    /// It sums them up.
    Total,
}

#[derive(Clone, Copy, Debug)]
pub struct Listed {
    /// For `-o`. Each of these letters means the field.
    pub letters: &'static str,
    /// For `-O`, separated by commas.
    pub names: &'static str,
    pub header: &'static str,
    pub absent: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub struct Accounted {
    /// Separated by commas. Each is its own header.
    pub names: &'static str,
    /// Negative for text on the left.
    pub width: i16,
    pub absent: &'static str,
}

/// A field of Slurm's whose true value berth does not have: its letters and its name.
pub type Unknown = (&'static str, &'static str);

impl<T: Table> Field<T> {
    const fn new(name: &'static str, get: Getter<T>) -> Self {
        Self { name, get, key: get, step: None, grouping: Grouping::Same, listed: None, accounted: None }
    }

    const fn listed(self, letters: &'static str, names: &'static str, header: &'static str) -> Self {
        Self { listed: Some(Listed { letters, names, header, absent: "(null)" }), ..self }
    }

    const fn sacct(self, names: &'static str, width: i16) -> Self {
        Self { accounted: Some(Accounted { names, width, absent: "" }), ..self }
    }

    /// The word for an absent value, in the command named last.
    const fn or(mut self, absent: &'static str) -> Self {
        match (&mut self.listed, &mut self.accounted) {
            (_, Some(accounted)) => accounted.absent = absent,
            (Some(listed), None) => listed.absent = absent,
            (None, None) => panic!("no command has been named"),
        }
        self
    }

    const fn ordered_by(self, key: Getter<T>) -> Self {
        Self { key, ..self }
    }

    const fn in_step(self, get: Getter<T>) -> Self {
        Self { step: Some(get), ..self }
    }

    const fn also_in_step(self) -> Self {
        Self { step: Some(self.get), ..self }
    }

    const fn grouped(self, grouping: Grouping) -> Self {
        Self { grouping, ..self }
    }
}
