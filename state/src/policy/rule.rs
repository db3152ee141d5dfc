//! One limit, and whose it is.

use berth_proto::{self as pb, LimitKind};

use super::amounts::Resource;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rule {
    pub kind: LimitKind,
    pub resource: Resource,
    pub value: u64,
    pub source: Source,
    /// As a person would name the source.
    pub whose: String,
}

/// Where a limit is set, by id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Association(u32),
    Qos(u32),
}

impl Rule {
    pub fn new(limit: &pb::Limit, source: Source, whose: String) -> Option<Self> {
        Some(Self {
            kind: limit.kind(),
            resource: Resource::new(&limit.tres),
            value: limit.value?,
            source,
            whose,
        })
    }

    pub fn is_same_limit(&self, other: &Self) -> bool {
        self.kind == other.kind && self.resource == other.resource
    }

    /// Whether it is on the sum of all the jobs beneath, rather than handed down.
    pub fn is_for_group(&self) -> bool {
        use LimitKind::*;
        matches!(self.kind, GrpJobs | GrpSubmit | GrpTres | GrpTresMins | GrpTresRunMins | GrpWall)
    }

    pub fn is_per_job(&self) -> bool {
        use LimitKind::*;
        matches!(self.kind, MaxTres | MaxTresMins | MaxTresPerNode | MinTres | MaxWall)
    }

    pub fn is_on_submissions(&self) -> bool {
        matches!(self.kind, LimitKind::GrpSubmit | LimitKind::MaxSubmit | LimitKind::MaxSubmitPerAccount)
    }

    /// Whether it is on usage, which stays after a job has ended.
    pub fn is_budget(&self) -> bool {
        matches!(self.kind, LimitKind::GrpTresMins | LimitKind::GrpWall)
    }

    /// Slurm's name for the limit, as in `GrpTRES cpu`.
    pub fn name(&self) -> String {
        let of_qos = matches!(self.source, Source::Qos(_));
        let name = match self.kind {
            LimitKind::GrpTresMins => "GrpTRESMins",
            LimitKind::GrpJobs => "GrpJobs",
            LimitKind::GrpTres => "GrpTRES",
            LimitKind::GrpTresRunMins => "GrpTRESRunMins",
            LimitKind::GrpSubmit => "GrpSubmit",
            LimitKind::GrpWall => "GrpWall",
            LimitKind::MaxTresMins => "MaxTRESMins",
            LimitKind::MaxTres => "MaxTRES",
            LimitKind::MaxTresPerNode => "MaxTRESPerNode",
            LimitKind::MinTres => "MinTRES",
            LimitKind::MaxJobsPerAccount => "MaxJobsPerAccount",
            LimitKind::MaxJobs if of_qos => "MaxJobsPerUser",
            LimitKind::MaxJobs => "MaxJobs",
            LimitKind::MaxTresPerAccount => "MaxTRESPerAccount",
            LimitKind::MaxTresPerUser => "MaxTRESPerUser",
            LimitKind::MaxSubmitPerAccount => "MaxSubmitJobsPerAccount",
            LimitKind::MaxSubmit if of_qos => "MaxSubmitJobsPerUser",
            LimitKind::MaxSubmit => "MaxSubmitJobs",
            LimitKind::MaxWall => "MaxWall",
        };
        format!("{name} {}", self.resource.name()).trim_end().into()
    }

    /// What Slurm gives as the reason of a job that this limit holds back.
    pub fn word(&self) -> &'static str {
        // For CPUs, memory, nodes, billing, licences and generic resources. Slurm spells the first two
        // in more than one way.
        macro_rules! by_resource {
            ($before:literal, $cpu:literal, $memory:literal, $after:literal, $limit:literal) => {
                match &self.resource {
                    Resource::Job | Resource::Cpu => concat!($before, $cpu),
                    Resource::Memory => concat!($before, $memory),
                    Resource::Node => concat!($before, "Node", $after, $limit),
                    Resource::Billing => concat!($before, "Billing", $after),
                    Resource::Named(name) if name.starts_with("license/") => {
                        concat!($before, "License", $after)
                    }
                    Resource::Named(_) => concat!($before, "GRES", $after),
                }
            };
        }
        use LimitKind::*;
        match (self.kind, matches!(self.source, Source::Qos(_))) {
            (GrpJobs, false) => "AssocGrpJobsLimit",
            (GrpJobs, true) => "QOSGrpJobsLimit",
            (GrpSubmit, false) => "AssocGrpSubmitJobsLimit",
            (GrpSubmit, true) => "QOSGrpSubmitJobsLimit",
            (GrpWall, false) => "AssocGrpWallLimit",
            (GrpWall, true) => "QOSGrpWallLimit",
            (MaxJobs, false) => "AssocMaxJobsLimit",
            (MaxJobs, true) => "QOSMaxJobsPerUserLimit",
            (MaxSubmit, false) => "AssocMaxSubmitJobLimit",
            (MaxSubmit, true) => "QOSMaxSubmitJobPerUserLimit",
            (MaxWall, false) => "AssocMaxWallDurationPerJobLimit",
            (MaxWall, true) => "QOSMaxWallDurationPerJobLimit",
            (MaxJobsPerAccount, _) => "MaxJobsPerAccount",
            (MaxSubmitPerAccount, _) => "MaxSubmitJobsPerAccount",
            (GrpTres, false) => by_resource!("AssocGrp", "CpuLimit", "MemLimit", "", "Limit"),
            (GrpTres, true) => by_resource!("QOSGrp", "CpuLimit", "MemLimit", "", "Limit"),
            (GrpTresMins, false) => by_resource!("AssocGrp", "CPUMinutesLimit", "MemMinutes", "Minutes", ""),
            (GrpTresMins, true) => by_resource!("QOSGrp", "CPUMinutesLimit", "MemoryMinutes", "Minutes", ""),
            (GrpTresRunMins, false) => {
                by_resource!("AssocGrp", "CPURunMinutesLimit", "MemRunMinutes", "RunMinutes", "")
            }
            (GrpTresRunMins, true) => {
                by_resource!("QOSGrp", "CPURunMinutesLimit", "MemoryRunMinutes", "RunMinutes", "")
            }
            (MaxTres, false) => by_resource!("AssocMax", "CpuPerJobLimit", "MemPerJob", "PerJob", "Limit"),
            (MaxTres, true) => by_resource!("QOSMax", "CpuPerJobLimit", "MemoryPerJob", "PerJob", "Limit"),
            (MaxTresMins, false) => {
                by_resource!("AssocMax", "CpuMinutesPerJobLimit", "MemMinutesPerJob", "MinutesPerJob", "")
            }
            (MaxTresMins, true) => {
                by_resource!("QOSMax", "CpuMinutesPerJobLimit", "MemoryMinutesPerJob", "MinutesPerJob", "")
            }
            (MaxTresPerNode, false) => by_resource!("AssocMax", "CpuPerNode", "MemPerNode", "PerNode", ""),
            (MaxTresPerNode, true) => by_resource!("QOSMax", "CpuPerNode", "MemoryPerNode", "PerNode", ""),
            (MaxTresPerUser, _) => {
                by_resource!("QOSMax", "CpuPerUserLimit", "MemoryPerUser", "PerUser", "Limit")
            }
            (MaxTresPerAccount, _) => {
                by_resource!("Max", "CpuPerAccount", "MemoryPerAccount", "PerAccount", "")
            }
            (MinTres, _) => by_resource!("QOSMin", "CpuNotSatisfied", "Memory", "", ""),
        }
    }
}
