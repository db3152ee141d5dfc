use berth_proto::{Backfill, Site, UNLIMITED, memory::Kind};
use berth_slurm::config::ConfigError;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::config::load;
use crate::{assert_says, seeded};

const SITE: &str = "\
ClusterName=demo
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdTimeout=20
NodeName=n[1-2] CPUs=4 RealMemory=8000 Features=intel,ib
NodeName=g1 CPUs=8 RealMemory=8000 Gres=gpu:a100:2
PartitionName=batch Nodes=n[1-2] Default=YES DefaultTime=60 MaxTime=2-00:00:00
PartitionName=all Nodes=n[1-2],g1 MaxTime=INFINITE
";

fn conf(text: &str) -> Result<Site, ConfigError> {
    load(&[("slurm.conf", text)])
}

#[test]
fn policy_has_slurms_defaults_and_capacity_berths() {
    let site = conf(SITE).unwrap();
    let settings = site.settings.unwrap();
    assert_eq!(settings.default_memory.unwrap().kind, Some(Kind::PerNodeMb(0)));
    assert!(settings.memory_is_consumable && settings.requeue_by_default);
    assert!(!settings.return_to_service && !settings.enforce_partition_limits);
    assert_eq!(
        (settings.node_timeout_s, settings.max_array_size, settings.max_jobs),
        (20, 4_000_001, 10_000_000)
    );
    assert_eq!((site.nodes[0].sockets, site.nodes[0].cores_per_socket), (4, 1));
    let times: Vec<_> = site.partitions.iter().map(|p| (p.default_time_s, p.max_time_s)).collect();
    assert_eq!(times, [(Some(3600), 172_800), (None, UNLIMITED)]);
    assert!(!conf(&SITE.replace("CR_CPU_Memory", "CR_CPU")).unwrap().settings.unwrap().memory_is_consumable);
}

#[test]
fn the_select_and_scheduler_plugins_keep_their_meaning() {
    let chosen = |lines: &str| {
        let site =
            conf(&format!("{lines}\nNodeName=n CPUs=4 ThreadsPerCore=2\nPartitionName=p Nodes=n")).unwrap();
        let settings = site.settings.unwrap();
        assert!(!settings.prefer_short);
        (
            site.partitions[0].exclusive,
            settings.whole_cores,
            settings.memory_is_consumable,
            settings.backfill(),
        )
    };
    assert_eq!(chosen(""), (false, true, true, Backfill::InOrder));
    assert_eq!(chosen("SelectTypeParameters=CR_Core"), (false, true, false, Backfill::InOrder));
    assert_eq!(
        chosen("SelectTypeParameters=CR_CPU SchedulerType=sched/builtin"),
        (false, false, false, Backfill::Off)
    );
    assert_eq!(chosen("SelectType=select/linear"), (true, true, false, Backfill::InOrder));
    assert_eq!(
        chosen("SelectType=select/linear SelectTypeParameters=CR_Memory"),
        (true, true, true, Backfill::InOrder)
    );
    assert_eq!(
        chosen("PartitionName=DEFAULT OverSubscribe=EXCLUSIVE"),
        (true, true, true, Backfill::InOrder)
    );
}

#[test]
fn gres_conf_says_which_sockets_gpus_are_near() {
    let site = "NodeName=g Sockets=4 CoresPerSocket=8 Gres=gpu:a:2,gpu:b:1\nPartitionName=p Nodes=g";
    let gres =
        "Name=gpu Type=a File=/dev/nvidia[0-1] Cores=0-9\nName=gpu Type=b File=/dev/nvidia2 Cores=24-31";
    let site = load(&[("slurm.conf", site), ("gres.conf", gres)]).unwrap();
    assert_eq!(
        site.nodes[0].gres.iter().map(|gres| &gres.sockets[..]).collect::<Vec<_>>(),
        [&[0, 1][..], &[3]]
    );
}

#[test]
fn the_files_beside_it_confine_jobs_only_under_their_plugins() {
    let cgroup = (
        "cgroup.conf",
        "CgroupAutomount=yes\r\nConstrainRAMSpace=yes\r\nAllowedRAMSpace=101.5\r\nConstrainCores=yes",
    );
    let gres = ("gres.conf", "NodeName=g1 Name=gpu Type=a100 File=/dev/nvidia[2-3]");
    let with = |lines: &str| {
        load(&[
            ("slurm.conf", &format!("{SITE}{lines}")),
            cgroup,
            gres,
            ("job_container.conf", "BasePath=/scratch"),
        ])
        .unwrap()
    };
    let plain = with("").node_settings.unwrap();
    assert!(
        plain.cpus == 0 && !plain.confine_memory && !plain.confine_devices && plain.private_tmp.is_empty()
    );

    let site = with(
        "TaskPlugin=task/affinity,task/cgroup\nJobContainerType=job_container/tmpfs\nPropagateResourceLimitsExcept=memlock",
    );
    assert_eq!(site.nodes[2].gres[0].files, ["/dev/nvidia2", "/dev/nvidia3"]);
    let confined = site.node_settings.unwrap();
    assert_eq!(
        (confined.cpus(), confined.confine_memory, confined.confine_devices),
        (berth_proto::CpuConfinement::Cpuset, true, false)
    );
    assert_eq!(
        (confined.memory_percent, confined.swap_percent, confined.private_tmp.as_str()),
        (102, None, "/scratch")
    );
    assert_eq!(confined.withheld_limits, ["MEMLOCK"]);

    let typo = load(&[
        ("slurm.conf", &format!("{SITE}TaskPlugin=cgroup")),
        ("cgroup.conf", "\nConstrainRAMSpac=yes"),
    ]);
    assert_says(typo.unwrap_err(), &["cgroup.conf:2: ", "did you mean ConstrainRAMSpace?"]);
}

#[test]
fn defaults_includes_sets_and_continued_lines_change_nothing() {
    let main = "\u{feff}clustername = Demo # a comment\r\nSELECTTYPEPARAMETERS=cr_cpu_memory\r\n\
        SlurmctldHost=head\r\nAccountingStorageEnforce=0\r\nSlurmdTimeout=20\r\n\
        PartitionName=DEFAULT MaxTime=2-0 AllowGroups=ALL\r\n\
        PartitionName=batch Nodes=fast \\\r\n  default=yes DefaultTime=\"1:00:00\"\r\n\
        PartitionName=all Nodes=ALL MaxTime=UNLIMITED\r\ninclude %c.nodes\r\n";
    let nodes = "NodeName=DEFAULT Procs=4\nNodeName=default RealMemory=8000 State=UNKNOWN\n\
        NodeName=n[1-2] Feature=intel,ib\nNodeName=g1 CPUs=8 Gres=gpu:a100:2\nNodeSet=fast Feature=ib";
    assert_eq!(load(&[("slurm.conf", main), ("demo.nodes", nodes)]).unwrap(), conf(SITE).unwrap());
}

#[test]
fn nothing_that_restricts_is_dropped() {
    for (line, cause) in [
        ("AccountingStorageEnforce=limits,wckeys", "'wckeys' is not supported"),
        ("PartitionName=p Nodes=g1 AllocNodes=head", "AllocNodes='head' is not supported"),
        ("PartitionName=p Nodes=g1 TRESBillingWeights=\"CPUs=2\"", "TRESBillingWeights"),
        ("PartitionName=p Nodes=g1 AllowGroups=no-such-group", "'no-such-group' is not a group"),
        ("PriorityFlags=NO_FAIR_TREE", "PriorityFlags"),
        ("PreemptMode=SUSPEND,GANG", "PreemptMode"),
        ("SchedulerParameters=bf_continue,max_array_tasks=9", "SchedulerParameters"),
        ("SelectType=select/cray_aries", "SelectType"),
        ("SelectTypeParameters=CR_Socket", "CR_Socket"),
        ("PrologSlurmctld=/bin/true", "PrologSlurmctld"),
        ("Prolog=/etc/prolog.d/*", "no pattern"),
        ("NodeName=x State=DRAIN", "State"),
        ("MaxArraySiz=5", "did you mean MaxArraySize?"),
        ("SlurmctldPrt=5", "did you mean SlurmctldPort?"),
        ("PartitionName=p Nodes=g1 OverSubscribe=FORCE:2", "OverSubscribe"),
        ("Licenses=a:1,a:2", "each once"),
        ("NodeName=x Gres=gpu:65", "at most 64 GPUs"),
        ("NodeName=x Gres=a,b,c,d,e,f,g,h", "at most 7 kinds"),
        ("NodeName=x Gres=disk:4G", "at most 4294967295 of disk"),
        ("NodeName=x Sockets=2 Gres=gpu:1(S:2)", "a socket 2"),
        ("NodeName=x CPUs=0", "CPUs: '0'"),
        ("NodeName=x RealMemory=0", "RealMemory"),
        ("NodeName=n2", "already defined"),
        ("PartitionName=p Nodes=zz", "no node is named 'zz'"),
        ("PartitionName=p Nodes=g1 Default=YES", "both be the default"),
        ("DefMemPerCPU=1 DefMemPerNode=1", "not both"),
        ("# a comment\rMaxJobCount=5", "bare carriage return"),
        ("KillWait 5", "Key=value"),
        ("Include missing.conf", "missing.conf"),
        ("Include slurm.conf", "includes itself"),
    ] {
        assert_says(conf(&format!("{SITE}{line}")).unwrap_err(), &["slurm.conf:9: ", cause]);
    }
}

#[test]
fn includes_that_multiply_are_refused() {
    let files = [("slurm.conf", "Include a\n"), ("a", "Include b\n"), ("b", "Include c\n"), ("c", "#\n")];
    let files = files.map(|(name, line)| (name, line.repeat(100)));
    let error = load(&files.each_ref().map(|(name, text)| (*name, text.as_str()))).unwrap_err();
    assert_says(error, &["10000 files"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn layout_changes_nothing(space in "( |\t| \\\\\r?\n){1,2}", end in " ?(# x=y)?(\r?\n){1,2}", upper: bool) {
        let word = |word: &str| {
            let (key, value) = word.split_once('=').unwrap();
            format!("{}={value}", if upper { key.to_uppercase() } else { key.to_lowercase() })
        };
        let line = |line: &str| line.split(' ').map(word).collect::<Vec<_>>().join(&space) + &end;
        prop_assert_eq!(conf(&SITE.lines().map(line).collect::<String>()).unwrap(), conf(SITE).unwrap());
    }

    #[test]
    fn any_edit_gives_a_valid_site_or_one_line(edits in vec((0..SITE.len() - 3, "[\\[\\]\"=0-9#\\\\,:\n -]{0,2}"), 1..3)) {
        let mut text = SITE.to_owned();
        edits.iter().for_each(|(at, new)| text.replace_range(*at..=*at, new));
        match conf(&text) {
            Ok(site) => {
                let exists = |name: &String| site.nodes.iter().any(|node| node.name == *name);
                prop_assert!(site.partitions.iter().flat_map(|partition| &partition.nodes).all(exists));
            }
            Err(error) => assert_says(error, &["slurm.conf:"]),
        }
    }
}
