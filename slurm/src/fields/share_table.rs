//! The fields of `sshare`.

use berth_proto::LimitKind;
use berth_state::{FACTOR_ONE, ShareView};

use super::Value::{self, Absent};
use super::{Field, Getter, Table};
use crate::policy::format_tres;

pub struct Shares;

impl Table for Shares {
    type Row<'a> = ShareRow<'a>;
}

pub struct ShareRow<'a> {
    pub cluster: &'a str,
    pub view: &'a ShareView,
    /// Spaces before the account's name.
    pub indent: usize,
}

fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

fn decimal<'a>(number: f64) -> Value<'a> {
    Value::decimal(number, 6)
}

impl<'a> ShareRow<'a> {
    fn is_root(&self) -> bool {
        self.view.parent_id == 0
    }

    fn of_shares(&self) -> f64 {
        ratio(self.view.shares.0, self.view.shares.1)
    }

    fn of_usage(&self) -> f64 {
        if self.is_root() { 1.0 } else { ratio(self.view.usage, self.view.siblings_usage) }
    }

    fn level(&self) -> Value<'a> {
        match self.view.def.shares.filter(|_| !self.is_root()) {
            None => Absent,
            Some(0) => decimal(0.0),
            Some(_) => decimal(self.of_shares() / self.of_usage()),
        }
    }

    fn minutes(&self, pick: fn(&(String, u64, u64)) -> u64) -> Value<'a> {
        Value::text(format_tres(self.view.minutes.iter().map(|each| (each.0.as_str(), pick(each))), false))
    }
}

const fn field(name: &'static str, width: i16, get: Getter<Shares>) -> Field<Shares> {
    Field::<Shares>::new(name, get).listed("", name, name).sacct(name, width)
}

pub static SHARE_FIELDS: &[Field<Shares>] = &[
    field("Account", -20, |r| Value::Indented(r.indent, r.view.def.account.as_str().into())),
    field("Cluster", 10, |r| Value::text(r.cluster)),
    field("EffectvUsage", 13, |r| decimal(r.of_usage())),
    field("FairShare", 10, |r| {
        if r.view.def.user.is_empty() { Absent } else { decimal(ratio(r.view.factor.into(), FACTOR_ONE)) }
    }),
    field("GrpTRESMins", 30, |r| {
        let limits = r.view.def.limits.iter().filter(|limit| limit.kind() == LimitKind::GrpTresMins);
        Value::filled(format_tres(limits.map(|limit| (limit.tres.as_str(), limit.value())), false))
    }),
    field("GrpTRESRaw", 30, |r| r.minutes(|each| each.1)),
    field("ID", 6, |r| Value::number(r.view.def.id)),
    field("LevelFS", 10, |r| r.level()),
    field("NormShares", 11, |r| decimal(r.of_shares())),
    field("NormUsage", 11, |r| {
        if r.is_root() { Absent } else { decimal(ratio(r.view.usage, r.view.cluster_usage)) }
    }),
    field("Partition", 12, |r| Value::filled(&r.view.def.partition)),
    field("RawShares", 10, |r| {
        if r.is_root() { Absent } else { r.view.def.shares.map_or(Value::text("parent"), Value::number) }
    }),
    field("RawUsage", 11, |r| Value::number(r.view.usage / 1000)),
    field("TRESRunMins", 30, |r| r.minutes(|each| each.2)),
    field("User", 10, |r| Value::filled(&r.view.def.user)),
];
