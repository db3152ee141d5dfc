//! The keys of `slurm.conf` that berth has no setting for, and what becomes of each.
//!
//! Tuning and plumbing are dropped. A key that decides who may do what, what is charged, or what
//! runs beside a job is refused, unless its value asks for nothing.

use super::ConfigError;
use super::omissions::Omissions;
use super::section::Section;
use crate::text::quoted;

/// Keys separated by spaces. `Key=a|b` asks for nothing with one of those values, or an empty one.
pub(super) struct Keys {
    names: &'static str,
    why: &'static str,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Dropped,
    /// Restricts nobody but would be missed, so it is dropped only where the operator is told.
    Missed,
    Refused,
}

const fn dropped(why: &'static str, names: &'static str) -> Keys {
    Keys { names, why, fate: Fate::Dropped }
}

const fn missed(why: &'static str, names: &'static str) -> Keys {
    Keys { names, why, fate: Fate::Missed }
}

const fn refused(why: &'static str, names: &'static str) -> Keys {
    Keys { names, why, fate: Fate::Refused }
}

const DAEMONS: &str = "it is about how Slurm's own daemons run";
const RECORDS: &str = "berth keeps its own history, and tracks processes itself";
const TUNING: &str = "berth needs no such tuning";
const DETAIL: &str = "it is a detail of something that berth lacks, or does in its own way";
const ACCESS: &str = "berth cannot restrict access in this way";
const LIMIT: &str = "berth cannot enforce this limit";
const ORDER: &str = "berth cannot order, preempt or charge jobs in this way";
const HOOK: &str = "berth does not run this program or plugin";
const BEHAVIOUR: &str = "berth cannot run jobs in this way";

pub(super) const CLUSTER: &[Keys] = &[
    dropped(
        DAEMONS,
        "AuthAltParameters AuthAltTypes AuthInfo AuthType BackupAddr BackupController CommunicationParameters \
         ControlAddr ControlMachine CredType CryptoType DebugFlags LaunchType LogTimeFormat PluginDir RoutePlugin \
         SlurmctldAddr SlurmctldDebug SlurmctldHost SlurmctldLogFile SlurmctldParameters SlurmctldPidFile \
         SlurmctldPort SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg SlurmctldSyslogDebug SlurmdDebug \
         SlurmdLogFile SlurmdParameters SlurmdPidFile SlurmdPort SlurmdSpoolDir SlurmdSyslogDebug SlurmdUser \
         SlurmSchedLogFile SlurmSchedLogLevel SlurmUser SrunPortRange StateSaveLocation TmpFS \
         CertgenParameters CertgenType CertmgrParameters CertmgrType DataParserParameters HashPlugin TLSParameters TLSType",
    ),
    dropped(
        RECORDS,
        "AccountingStorageBackupHost AccountingStorageExternalHost AccountingStorageHost AccountingStorageLoc \
         AccountingStorageParameters AccountingStoragePass AccountingStoragePort AccountingStorageTRES \
         AccountingStorageType AccountingStorageUser AccountingStoreFlags AccountingStoreJobComment \
         AcctGatherEnergyType AcctGatherFilesystemType AcctGatherInterconnectType AcctGatherNodeFreq \
         AcctGatherProfileType ExtSensorsFreq ExtSensorsType GresTypes JobAcctGatherFrequency JobAcctGatherParams \
         JobAcctGatherType JobCompHost JobCompLoc JobCompParams JobCompPass JobCompPort JobCompUser MaxDBDMsgs \
         ProctrackType",
    ),
    dropped(
        TUNING,
        "BatchStartTimeout CompleteWait EioTimeout EpilogMsgTime FastSchedule GetEnvTimeout GroupUpdateForce \
         GroupUpdateTime KeepAliveTime MaxJobId MaxNodeCount MessageTimeout ReconfigFlags SchedulerParameters \
         SchedulerTimeSlice SlurmctldTimeout TCPTimeout TreeWidth",
    ),
    dropped(
        DETAIL,
        "AllowSpecResourcesUsage BcastExclude BcastParameters CpuFreqGovernors \
         HealthCheckNodeState \
         InteractiveStepOptions KillOnBadExit LaunchParameters \
         MCSParameters MpiParams PowerParameters PrEpParameters PriorityParameters \
         PrioritySiteFactorParameters PrologFlags RebootProgram ResumeFailProgram \
         ResumeProgram ResumeRate ResumeTimeout ScronParameters SuspendExcNodes SuspendExcParts \
         SuspendProgram SuspendRate SuspendTimeout SwitchParameters TaskPluginParam TopologyParam WaitTime \
         SuspendExcStates X11Parameters",
    ),
    refused(ACCESS, "DisableRootJobs=no MCSPlugin=mcs/none UsePAM=0|no"),
    refused(
        LIMIT,
        "MaxTasksPerNode=512 OverTimeLimit=0 \
         InactiveLimit=0 MaxStepCount=40000 PropagatePrioProcess=0 \
         ResvOverRun=0 VSizeFactor=0",
    ),
    refused(
        ORDER,
        "FairShareDampeningFactor=1 PreemptExemptTime=0|-1|00:00:00 PrioritySiteFactorPlugin=site_factor/none TrackWCKey=no",
    ),
    refused(HOOK, "CliFilterPlugins PlugStackConfig PrEpPlugins=prep/script PrologSlurmctld"),
    refused(BEHAVIOUR, "DownNodes FrontendName"),
    missed(
        HOOK,
        "BurstBufferType=burst_buffer/none CoreSpecPlugin=core_spec/none EpilogSlurmctld JobCompType=jobcomp/none \
         NodeFeaturesPlugins PowerPlugin=none ResvEpilog ResvProlog SlurmctldPlugstack SrunEpilog SrunProlog \
         SwitchType=switch/none TopologyPlugin=topology/none UnkillableStepProgram",
    ),
    missed(
        BEHAVIOUR,
        "CpuFreqDef DependencyParameters FederationParameters JobFileAppend=0 RequeueExit RequeueExitHold \
         SuspendTime=-1|infinite|none",
    ),
];

pub(super) const NODE: &[Keys] = &[
    dropped(DETAIL, "BcastAddr CpuBind NodeAddr NodeHostname Port Reason"),
    refused(LIMIT, "CoreSpecCount=0 CpuSpecList MemSpecLimit=0"),
    refused("nodes start in service: drain them with scontrol", "State=unknown|idle"),
];

pub(super) const PARTITION: &[Keys] = &[
    dropped(DETAIL, "CpuBind ResumeTimeout SuspendTimeout"),
    refused(
        ACCESS,
        "AllocNodes=all DisableRootJobs=no ExclusiveTopo=no ExclusiveUser=no Hidden=no ReqResv=no",
    ),
    refused(
        LIMIT,
        "MaxCPUsPerNode=unlimited|infinite MaxCPUsPerSocket=unlimited|infinite OverTimeLimit=0|none",
    ),
    refused(BEHAVIOUR, "SelectTypeParameters"),
    missed(BEHAVIOUR, "Alternate LLN=no PowerDownOnIdle=no SuspendTime=-1|infinite|none"),
];

pub(super) const CGROUP: &[Keys] = &[
    dropped(
        DETAIL,
        "AllowedDevicesFile CgroupAutomount CgroupMountpoint CgroupPlugin CgroupReleaseAgentDir EnableControllers \
         IgnoreSystemd IgnoreSystemdOnFailure MaxKmemPercent MemorySwappiness MinKmemSpace TaskAffinity",
    ),
    refused(LIMIT, "AllowedKmemSpace ConstrainKmemSpace=no MaxRAMPercent=100 MaxSwapPercent=100"),
];

pub(super) const GRES: &[Keys] = &[
    dropped(DETAIL, "AutoDetect Count CPUs Flags Links"),
    refused("berth confines one file for each GPU", "MultipleFiles"),
];

pub(super) const JOB_CONTAINER: &[Keys] = &[
    dropped(DETAIL, "AutoBasePath"),
    refused(HOOK, "InitScript"),
    refused("berth uses one BasePath on all nodes", "NodeName"),
];

/// Limits that hide among the words of a key that is otherwise tuning.
const HIDDEN_LIMITS: &[&str] =
    &["max_array_tasks", "max_script_size", "max_submit_line_size", "overmemorykill"];

/// Each key of a table, with the values that ask for nothing.
fn rows(table: &'static [Keys]) -> impl Iterator<Item = (&'static str, &'static str, &'static Keys)> {
    table.iter().flat_map(|keys| {
        keys.names.split(' ').map(move |row| {
            let (name, harmless) = row.split_once('=').unwrap_or((row, ""));
            (name, harmless, keys)
        })
    })
}

/// Drops or refuses whatever is left in `section`.
pub(super) fn finish(
    section: &mut Section,
    table: &'static [Keys],
    omissions: &Omissions,
) -> Result<(), ConfigError> {
    for entry in std::mem::take(&mut section.entries) {
        let value = entry.value.to_ascii_lowercase();
        let Some((name, harmless, keys)) = rows(table).find(|row| entry.is(row.0)) else {
            section.entries.push(entry);
            return section.finish(rows(table).map(|row| row.0));
        };
        let (fate, why) = match keys.fate {
            _ if value.split([',', '=']).any(|word| HIDDEN_LIMITS.contains(&word)) => (Fate::Refused, LIMIT),
            _ if value.is_empty() || harmless.split('|').any(|harmless| harmless == value) => {
                (Fate::Dropped, "this value asks for nothing")
            }
            fate => (fate, keys.why),
        };
        if fate == Fate::Refused || fate == Fate::Missed && !omissions.are_listed {
            return Err(entry.error(format!("{name}={} is not supported: {why}", quoted(&entry.value))));
        }
        omissions.note(&entry.place, name, why);
    }
    Ok(())
}
