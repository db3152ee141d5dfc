use std::fs;

use berth_proto::Site;
use berth_slurm::config::{self, ConfigError, Import};
use berth_slurm::policy::{parse_dump, parse_usage};
use proptest::prelude::*;
use proptest::sample::subsequence;

use crate::config::load;
use crate::{assert_says, seeded};

const NODES: &str = "NodeName=n[1-4] CPUs=4 RealMemory=8000\nPartitionName=main Nodes=ALL Default=YES\n";
const BESIDE: [(&str, &str); 4] = [
    ("cgroup.conf", "ConstrainCores=yes\nConstrainRAMSpace=yes\nAllowedRAMSpace=110\nMinRAMSpace=50\n"),
    ("gres.conf", "Name=gpu Type=a100 File=/dev/nvidia[0-1] Cores=4-7\n"),
    ("job_container.conf", "BasePath=/scratch\n"),
    ("job_submit.lua", "-- ''' \"\"\" \\ é\t\r\nfunction slurm_job_submit() return 0 end\r\n"),
];

/// Lines of which any may go together.
const LINES: [&str; 36] = [
    "MaxMemPerCPU=4096",
    "NodeName=scratch TmpDisk=100000",
    "PartitionName=capped Nodes=n1 MaxMemPerNode=3000",
    "ClusterName=Big",
    "SelectTypeParameters=CR_CPU",
    "SchedulerType=sched/builtin",
    "DefMemPerCPU=1500 DefCpuPerGPU=2 DefMemPerGPU=2048",
    "MaxArraySize=0 MaxJobCount=5 MinJobAge=0 KillWait=0 SlurmdTimeout=0",
    "JobRequeue=0 ReturnToService=2 EnforcePartLimits=ALL",
    "Licenses=matlab:4,ansys@db",
    "AccountingStorageEnforce=safe,qos",
    "PriorityType=priority/multifactor",
    "PriorityWeightAge=7 PriorityWeightTRES=CPU=1000,Mem=0.25G,GRES/gpu=3000 PriorityMaxAge=1-12",
    "PriorityDecayHalfLife=0 PriorityUsageResetPeriod=MONTHLY PriorityCalcPeriod=1 PriorityFlags=MAX_TRES",
    "PreemptType=preempt/qos PreemptMode=CANCEL",
    "TaskPlugin=task/affinity",
    "TaskPlugin=task/cgroup",
    "JobContainerType=job_container/tmpfs",
    "Prolog=/etc/prolog TaskEpilog=\"/etc/task epilog\" PrologEpilogTimeout=90",
    "HealthCheckProgram=/usr/sbin/nhc",
    "HealthCheckInterval=120",
    "PropagateResourceLimitsExcept=STACK,MEMLOCK",
    "PropagateResourceLimits=NONE",
    "MailProg=/bin/smail MailDomain=lab.example MaxBatchRequeue=0 UnkillableStepTimeout=180",
    "MpiDefault=pmix_v4",
    "PrivateData=users,cloud,jobs FirstJobId=700000",
    "JobSubmitPlugins=lua",
    "NodeName=g[08-11],gx Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=65536 Gres=gpu:a100:2,tmp:1G",
    "NodeName=c1 CPUs=8 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Weight=0 Features=a,b",
    "NodeName=bare",
    "PartitionName=empty Nodes=",
    "PartitionName=a Nodes=n3,n1 State=DRAIN MaxTime=1-0 DefaultTime=90 DefMemPerNode=0 OverSubscribe=EXCLUSIVE",
    "PartitionName=b Nodes=n2 AllowAccounts=X,y DenyQos=z QOS=part RootOnly=yes MinNodes=1 MaxNodes=0",
    "PartitionName=c Nodes=n2 Priority=9 PreemptMode=OFF GraceTime=5 DenyAccounts=x AllowQos=q AllowGroups=root",
    "PartitionName=d Nodes=n[1-2] TRESBillingWeights=\"CPU=1.5,Mem=2K,GRES/gpu:a100=0.000001\" PriorityTier=0",
    "SlurmctldHost=head(10.0.0.1) SchedulerParameters=bf_continue",
];

fn import(text: &str, waivers: &[&str]) -> Result<Import, Vec<ConfigError>> {
    let dir = tempfile::tempdir().unwrap();
    let files = BESIDE.iter().copied().chain([("slurm.conf", text)]);
    files.for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
    config::import(&dir.path().join("slurm.conf"), &Vec::from_iter(waivers.iter().map(ToString::to_string)))
}

fn as_slurm_conf(text: &str) -> Site {
    load(&[&[("slurm.conf", text)], &BESIDE[..]].concat()).unwrap()
}

#[test]
fn one_run_names_all_that_needs_a_waiver() {
    let text = format!(
        "{NODES}VSizeFactor=100\nAccountingStorageEnforce=limits,wckeys\nPartitionName=p Nodes=n1 AllocNodes=a"
    );
    let errors = import(&text, &[]).err().unwrap();
    let keys: Vec<_> = errors.iter().filter_map(ConfigError::key).collect();
    assert_eq!(keys, ["AccountingStorageEnforce", "VSizeFactor", "AllocNodes"]);

    let done = import(&text, &["vsizefactor", "AllocNodes", "AccountingStorageEnforce=wckeys"]).unwrap();
    assert_eq!(
        done.site,
        as_slurm_conf(&format!("{NODES}AccountingStorageEnforce=limits\nPartitionName=p Nodes=n1"))
    );
    assert_says(&done.left_out[1], &["slurm.conf:4: left out AccountingStorageEnforce=wckeys: waived"]);
    import(&format!("{NODES}DownNodes=n1 State=DOWN Reason=fan"), &["DownNodes"]).unwrap();
    assert_says(&import(NODES, &["UsePAM"]).err().unwrap()[0], &["no setting 'UsePAM' to waive"]);
}

#[test]
fn a_limit_needs_a_waiver_unless_it_is_the_default() {
    for (key, default) in [("InactiveLimit", 0), ("MaxStepCount", 40_000), ("FairShareDampeningFactor", 1)] {
        import(&format!("{NODES}{key}={default}"), &[]).unwrap();
        let text = format!("{NODES}{key}=5");
        assert_eq!(import(&text, &[]).err().unwrap()[0].key(), Some(key));
        import(&text, &[key]).unwrap();
    }
}

#[test]
fn spank_plugins_need_a_waiver() {
    let dir = tempfile::tempdir().unwrap();
    let conf = dir.path().join("slurm.conf");
    fs::write(&conf, NODES).unwrap();
    let import = |plugins: &str, waivers: &[String]| {
        fs::write(dir.path().join("plugstack.conf"), plugins).unwrap();
        config::import(&conf, waivers)
    };
    import("\u{feff}# required old.so\r\n \r\n", &[]).unwrap();
    let plugins = "# Quotas\nrequired quota.so a,b\n";
    let errors = import(plugins, &[]).err().unwrap();
    assert_says(&errors[0], &["plugstack.conf:2", "quota.so", "SPANK"]);
    let done = import(plugins, &[errors[0].key().unwrap().into()]).unwrap();
    assert_says(&done.left_out[0], &["left out plugstack.conf: waived"]);
}

#[test]
fn what_restricts_nobody_is_listed_and_needs_no_waiver() {
    let text = format!(
        "{NODES}TopologyPlugin=topology/tree\nSelectTypeParameters=CR_Core_Memory,CR_LLN\nSlurmUser=slurm"
    );
    let done = import(&text, &[]).unwrap();
    assert_eq!((done.site, done.left_out.len()), (as_slurm_conf(NODES), 3));
    for (line, name) in done.left_out.iter().zip(["TopologyPlugin", "CR_LLN", "SlurmUser"]) {
        assert_says(line, &["left out", name]);
    }
}

#[test]
fn colons_in_a_dump_part_only_settings() {
    let load =
        parse_dump("Account - a:GrpTRES=cpu=1,gres/gpu:a100=2:MaxWall=1:30:00:Description='x:y':MaxJobs=3")
            .unwrap();
    let edits = load.items[0].edits.clone().unwrap();
    let limits: Vec<_> = edits.limits.iter().map(|limit| (limit.tres.as_str(), limit.value())).collect();
    assert_eq!(
        (limits, edits.description()),
        (vec![("cpu", 1), ("gres/gpu:a100", 2), ("", 90), ("", 3)], "x:y")
    );
    assert_says(parse_dump("\nUser - 'a':MaxJobsAccrue=1").unwrap_err(), &["line 2", "MaxJobsAccrue"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_import_reads_back_to_the_same_site(
        lines in subsequence(LINES.to_vec(), 0..=LINES.len()),
        (memory, minutes, weight) in (1..1_u64 << 30, 1..1_000_000_u32, 0..1_u64 << 40),
    ) {
        let (whole, fraction) = (weight / 1_000_000, weight % 1_000_000);
        let text = format!(
            "{NODES}{}\nNodeName=r RealMemory={memory}\n\
             PartitionName=r Nodes=r MaxTime={minutes} TRESBillingWeights=mem={whole}.{fraction:06}G",
            lines.join("\n")
        );
        let toml = import(&text, &[]).unwrap().toml;
        prop_assert_eq!(load(&[("site.toml", &toml)]).unwrap(), as_slurm_conf(&text));
    }

    #[test]
    fn no_dump_or_usage_makes_a_panic(text in "(User - |Account\\|User\\|RawUsage\n|QOS - )([:='\",|é\n1-]|gres/|MaxJobs|GrpTRES){0,20}") {
        for error in [parse_dump(&text).err(), parse_usage(&text).err()].into_iter().flatten() {
            assert_says(error, &["line "]);
        }
    }
}
