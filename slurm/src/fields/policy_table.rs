//! The fields of `sacctmgr`: accounts, users, associations, QOS and the cluster.

use berth_proto::LimitKind::{self, *};
use berth_proto::{self as pb, PreemptMode};
use berth_state::{AssociationView, State};

use super::Value::{self, Absent};
use super::{Field, Getter, Table};
use crate::policy::{ADMIN_LEVELS, PREEMPT_MODES, QOS_FLAGS, format_tres, word_for};

pub struct Managed;

impl Table for Managed {
    type Row<'a> = ManagedRow<'a>;
}

#[derive(Clone, Copy)]
pub struct ManagedRow<'a> {
    pub state: &'a State,
    pub account: Option<&'a pb::Account>,
    pub user: Option<&'a pb::Person>,
    pub association: Option<&'a AssociationView<'a>>,
    pub qos: Option<&'a pb::Qos>,
    /// Spaces before the account's name.
    pub indent: usize,
}

impl<'a> ManagedRow<'a> {
    fn of_association(&self, get: fn(&'a AssociationView<'a>) -> Value<'a>) -> Value<'a> {
        self.association.map_or(Absent, get)
    }

    fn of_qos(&self, get: fn(&'a pb::Qos) -> Value<'a>) -> Value<'a> {
        self.qos.map_or(Absent, get)
    }

    fn limits(&self, kind: LimitKind) -> impl Iterator<Item = (&'a str, u64)> {
        let all = self.qos.map(|qos| &qos.limits).or(self.association.map(|view| &view.limits));
        let own = all.into_iter().flatten().filter(move |limit| limit.kind() == kind);
        own.map(|limit| (limit.tres.as_str(), limit.value()))
    }

    fn amount(&self, kind: LimitKind, tres: &str) -> Value<'a> {
        self.limits(kind).find(|&(name, _)| name == tres).map_or(Absent, |(_, amount)| Value::number(amount))
    }

    fn wall(&self, kind: LimitKind) -> Value<'a> {
        self.limits(kind).next().map_or(Absent, |(_, minutes)| Value::Elapsed(minutes.saturating_mul(60)))
    }

    fn tres(&self, kind: LimitKind) -> Value<'a> {
        Value::filled(format_tres(self.limits(kind), true))
    }

    fn account_name(&self) -> Value<'a> {
        let name =
            self.association.map(|view| &view.def.account).or(self.account.map(|account| &account.name));
        name.map_or(Absent, |name| Value::Indented(self.indent, name.into()))
    }

    fn user_name(&self) -> Value<'a> {
        let name = self.user.map(|user| &user.name).or(self.association.map(|view| &view.def.user));
        name.map_or(Absent, Value::filled)
    }

    fn coordinators(&self) -> Value<'a> {
        match self.user {
            Some(user) => Value::filled(self.state.policy().coordinated_by(&user.name).join(",")),
            None => self.account.map_or(Absent, |account| Value::list(&account.coordinators)),
        }
    }
}

const fn field(
    names: &'static str,
    header: &'static str,
    width: i16,
    get: Getter<Managed>,
) -> Field<Managed> {
    Field::<Managed>::new(names, get).listed("", names, header).sacct(names, width)
}

/// An abbreviation means the first field that it fits.
pub static MANAGED_FIELDS: &[Field<Managed>] = &[
    field("Account,Acct", "Account", 10, |r| r.account_name()),
    field("AdminLevel", "Admin", 9, |r| {
        r.user.map_or(Absent, |user| Value::text(word_for(user.level(), ADMIN_LEVELS)))
    }),
    field("Cluster", "Cluster", 10, |r| r.association.map_or(Absent, |_| Value::text(r.state.site().name()))),
    field("Coordinators", "Coord Accounts", 20, |r| r.coordinators()),
    field("DefaultAccount", "Def Acct", 10, |r| {
        r.user.map_or(Absent, |user| Value::text(&user.default_account))
    }),
    field("DefaultQOS", "Def QOS", 9, |r| r.of_association(|view| Value::filled(view.default_qos))),
    field("Description", "Descr", 20, |r| {
        r.qos
            .map(|qos| &qos.description)
            .or(r.account.map(|account| &account.description))
            .map_or(Absent, Value::text)
    }),
    field("Fairshare,Shares", "Share", 9, |r| {
        r.of_association(|view| view.def.shares.map_or(Value::text("parent"), Value::number))
    }),
    field("Flags", "Flags", 40, |r| {
        r.of_qos(|qos| {
            Value::filled(qos.flags().map(|flag| word_for(flag, QOS_FLAGS)).collect::<Vec<_>>().join(","))
        })
    }),
    field("GraceTime", "GraceTime", 10, |r| r.of_qos(|qos| Value::Elapsed(qos.grace_s.into()))),
    field("GrpCPUs", "GrpCPUs", 8, |r| r.amount(GrpTres, "cpu")),
    field("GrpCPUMins", "GrpCPUMins", 11, |r| r.amount(GrpTresMins, "cpu")),
    field("GrpJobs", "GrpJobs", 7, |r| r.amount(GrpJobs, "")),
    field("GrpMemory", "GrpMem", 7, |r| r.amount(GrpTres, "mem")),
    field("GrpNodes", "GrpNodes", 8, |r| r.amount(GrpTres, "node")),
    field("GrpSubmitJobs", "GrpSubmit", 9, |r| r.amount(GrpSubmit, "")),
    field("GrpTRES", "GrpTRES", 13, |r| r.tres(GrpTres)),
    field("GrpTRESMins", "GrpTRESMins", 13, |r| r.tres(GrpTresMins)),
    field("GrpTRESRunMins", "GrpTRESRunMins", 13, |r| r.tres(GrpTresRunMins)),
    field("GrpWall", "GrpWall", 11, |r| r.wall(GrpWall)),
    field("ID", "ID", 6, |r| {
        r.qos.map(|qos| qos.id).or(r.association.map(|view| view.def.id)).map_or(Absent, Value::number)
    }),
    field("MaxCPUs,MaxCPUsPerJob", "MaxCPUs", 8, |r| r.amount(MaxTres, "cpu")),
    field("MaxCPUMins,MaxCPUMinsPerJob", "MaxCPUMins", 11, |r| r.amount(MaxTresMins, "cpu")),
    field("MaxJobs", "MaxJobs", 7, |r| r.amount(MaxJobs, "")),
    field("MaxJobsPA,MaxJobsPerAccount", "MaxJobsPA", 9, |r| r.amount(MaxJobsPerAccount, "")),
    field("MaxJobsPU,MaxJobsPerUser", "MaxJobsPU", 9, |r| r.amount(MaxJobs, "")),
    field("MaxNodes,MaxNodesPerJob", "MaxNodes", 8, |r| r.amount(MaxTres, "node")),
    field("MaxSubmitJobs", "MaxSubmit", 9, |r| r.amount(MaxSubmit, "")),
    field("MaxSubmitPA,MaxSubmitJobsPA,MaxSubmitJobsPerAccount", "MaxSubmitPA", 11, |r| {
        r.amount(MaxSubmitPerAccount, "")
    }),
    field("MaxSubmitPU,MaxSubmitJobsPU,MaxSubmitJobsPerUser", "MaxSubmitPU", 11, |r| r.amount(MaxSubmit, "")),
    field("MaxTRES,MaxTRESPerJob", "MaxTRES", 13, |r| r.tres(MaxTres)),
    field("MaxTRESMins,MaxTRESMinsPerJob", "MaxTRESMins", 13, |r| r.tres(MaxTresMins)),
    field("MaxTRESPA,MaxTRESPerAccount", "MaxTRESPA", 13, |r| r.tres(MaxTresPerAccount)),
    field("MaxTRESPerNode", "MaxTRESPerNode", 14, |r| r.tres(MaxTresPerNode)),
    field("MaxTRESPU,MaxTRESPerUser", "MaxTRESPU", 13, |r| r.tres(MaxTresPerUser)),
    field("MaxWall,MaxWallDurationPerJob", "MaxWall", 11, |r| r.wall(MaxWall)),
    field("MinTRESPerJob", "MinTRES", 13, |r| r.tres(MinTres)),
    field("Name", "Name", 10, |r| r.of_qos(|qos| Value::text(&qos.name))),
    field("Organization", "Org", 20, |r| {
        r.account.map_or(Absent, |account| Value::text(&account.organization))
    }),
    field("ParentID", "ParentID", 8, |r| r.of_association(|view| Value::number(view.parent_id))),
    field("ParentName", "ParentName", 10, |r| r.of_association(|view| Value::filled(&view.def.parent))),
    field("Partition", "Partition", 10, |r| r.of_association(|view| Value::filled(&view.def.partition))),
    field("Preempt", "Preempt", 10, |r| r.of_qos(|qos| Value::list(&qos.preempts))),
    field("PreemptMode", "PreemptMode", 11, |r| {
        r.of_qos(|qos| match qos.preempt_mode() {
            PreemptMode::Off => Value::text("cluster"),
            mode => Value::text(word_for(mode, PREEMPT_MODES).to_ascii_lowercase()),
        })
    }),
    field("Priority", "Priority", 10, |r| {
        r.qos
            .map(|qos| qos.priority)
            .or(r.association.and_then(|view| view.priority))
            .map_or(Absent, Value::number)
    }),
    field("QOS,QosLevel", "QOS", 20, |r| {
        r.of_association(|view| {
            Value::filled(view.qos.iter().map(String::as_str).collect::<Vec<_>>().join(","))
        })
    }),
    field("UsageFactor", "UsageFactor", 11, |r| {
        r.of_qos(|qos| Value::decimal(f64::from(qos.usage_factor_millionths) / 1e6, 6))
    }),
    field("User", "User", 10, |r| r.user_name()),
    // In Slurm's default formats, for what berth does not have.
    field("ControlHost", "ControlHost", 15, |_| Absent),
    field("ControlPort", "ControlPort", 12, |_| Absent),
    field("RPC", "RPC", 5, |_| Absent),
    field("PreemptExemptTime", "PreemptExemptTime", 19, |_| Absent),
    field("UsageThreshold", "UsageThres", 10, |_| Absent),
];
