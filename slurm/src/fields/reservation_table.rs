//! The fields of advance reservations, and of licences.

use berth_proto::{self as pb, UNLIMITED};
use berth_state::{LicenseId, NodeId, State, Time, threads_per_cpu_core};

use super::{Field, Getter, Table, Value};

pub struct Reservations;

impl Table for Reservations {
    type Row<'a> = ReservationRow<'a>;
}

pub struct ReservationRow<'a> {
    pub state: &'a State,
    pub now: Time,
    pub def: &'a pb::Reservation,
}

impl<'a> ReservationRow<'a> {
    fn end_ms(&self) -> Option<i64> {
        Some(self.def.end_ms).filter(|&end| Time(end) != Time::NEVER)
    }

    fn duration(&self) -> Value<'a> {
        let seconds = |end| Time(end).ms_since(Time(self.def.start_ms)) / 1000;
        self.end_ms().map_or(Value::Limit(UNLIMITED), |end| Value::Elapsed(seconds(end)))
    }

    fn cores(&self) -> u64 {
        let threads =
            |share: &pb::Share| self.state.site().node(NodeId(share.node)).map_or(1, threads_per_cpu_core);
        self.def.shares.iter().map(|share| u64::from(share.cpus / threads(share).max(1))).sum()
    }

    fn flags(&self) -> Value<'a> {
        let def = self.def;
        let flags = [
            (def.maintenance, "MAINT"),
            (def.ignore_jobs, "IGNORE_JOBS"),
            (!def.nodes.is_empty(), "SPEC_NODES"),
        ];
        let set: Vec<_> = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect();
        Value::text(set.join(","))
    }
}

const fn field(name: &'static str, get: Getter<Reservations>) -> Field<Reservations> {
    Field::<Reservations>::new(name, get)
}

pub static RESERVATION_FIELDS: &[Field<Reservations>] = &[
    field("name", |r| Value::text(&r.def.name)),
    field("start", |r| Value::time(Some(r.def.start_ms))),
    field("end", |r| Value::time(r.end_ms())),
    field("duration", |r| r.duration()),
    field("state", |r| Value::text(if r.now < Time(r.def.start_ms) { "INACTIVE" } else { "ACTIVE" })),
    field("users", |r| Value::list(&r.def.users)),
    field("accounts", |r| Value::list(&r.def.accounts)),
    field("partition", |r| Value::filled(&r.def.partition)),
    field("flags", |r| r.flags()),
    field("node_list", |r| {
        Value::hosts(r.def.shares.iter().map(|share| r.state.site().node_name(NodeId(share.node))))
    }),
    field("node_count", |r| Value::number(r.def.shares.len())),
    field("core_count", |r| Value::number(r.cores())),
    field("cpus", |r| Value::number(r.def.shares.iter().map(|share| u64::from(share.cpus)).sum::<u64>())),
    field("asked_nodes", |r| Value::hosts(r.def.nodes.iter().map(String::as_str))),
    field("asked_node_count", |r| Value::number(r.def.node_count)),
    field("asked_core_count", |r| Value::number(r.def.core_count)),
];

pub struct Licenses;

impl Table for Licenses {
    type Row<'a> = (&'a State, LicenseId);
}

const fn license(name: &'static str, get: Getter<Licenses>) -> Field<Licenses> {
    Field::<Licenses>::new(name, get)
}

pub static LICENSE_FIELDS: &[Field<Licenses>] = &[
    license("name", |&(state, id)| Value::text(state.site().license_name(id))),
    license("total", |&(state, id)| Value::number(state.site().license_count(id))),
    license("used", |&(state, id)| Value::number(state.licenses_in_use(id))),
    license("free", |&(state, id)| {
        Value::number(state.site().license_count(id).saturating_sub(state.licenses_in_use(id)))
    }),
];
