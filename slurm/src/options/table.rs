//! Every option in the manual page of `sbatch`: implemented, harmless or refused, and why.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use berth_proto::memory::Kind;
use berth_proto::{Cause, Per};

use super::row::{harmless, put, refused, sets};
use super::{Complaint, Export, Information, JobOption, extras, resources, set, step};
use crate::limits;
use crate::values::{
    parse_begin, parse_bool, parse_dependencies, parse_licenses, parse_mail_types, parse_time_limit,
    parse_warning, split_list,
};

/// The options of `sbatch`.
pub fn sbatch() -> impl Iterator<Item = &'static JobOption> + Clone {
    of_any_job().chain(BATCH)
}

/// The options of `salloc`.
pub fn salloc() -> impl Iterator<Item = &'static JobOption> + Clone {
    [step::SALLOC, step::ALLOCATION]
        .into_iter()
        .flatten()
        .chain(of_any_job().filter(|opt| opt.long != "test-only"))
}

/// The options of `srun`.
pub fn srun() -> impl Iterator<Item = &'static JobOption> + Clone {
    let files = BATCH
        .iter()
        .filter(|opt| ["error", "export", "input", "open-mode", "output", "test-only"].contains(&opt.long));
    let shared = of_any_job().filter(|opt| step::SRUN.iter().all(|own| own.long != opt.long));
    [step::SRUN, step::ALLOCATION].into_iter().flatten().chain(files).chain(shared)
}

fn of_any_job() -> impl Iterator<Item = &'static JobOption> + Clone {
    [JOB, RESOURCES, extras::EXTRAS, COMMAND].into_iter().flatten()
}

const BURST_BUFFERS: &str = "berth has no burst buffers";
const CORES: &str = "berth chooses sockets and cores itself; see --hint and --threads-per-core";
const FEATURES: &str = "ask for features with --constraint: the script runs on the job's first node";
const FEDERATION: &str = "a command reaches one cluster, the one at BERTH_SOCKET";
const GPUS: &str = "berth chooses a job's GPUs itself, and leaves their settings alone";
const IDENTITY: &str = "a job runs as the user who submits it";
const PLACEMENT: &str = "berth chooses the nodes and lays out the tasks";
const POWER: &str = "berth does not manage the power of nodes";
const TOPOLOGY: &str = "berth does not know the network";

/// What describes a job, whichever command or interface asks for it.
static JOB: &[JobOption] = &[
    sets("account", "NAME", "the account to charge", |o, given| {
        put(&mut o.spec.account, given.text().into())
    })
    .short('A')
    .variables(&["ACCOUNT"]),
    sets("begin", "DATE", "start no earlier than this", |o, given| {
        put(&mut o.spec.begin_ms, parse_begin(&given.text())?)
    })
    .short('b'),
    sets("chdir", "DIR", "the job's working directory", |o, given| {
        put(&mut o.chdir, OsStr::from_bytes(given.bytes()).into())
    })
    .short('D'),
    sets("comment", "TEXT", "a note to keep with the job", |o, given| {
        put(&mut o.spec.comment, given.text().into())
    }),
    sets("cpus-per-task", "N", "CPUs for each task", resources::cpus_per_task)
        .short('c')
        .complaint(Complaint::Numeric),
    sets("dependency", "LIST", "wait for other jobs, as in afterok:17", |o, given| {
        put(
            &mut o.request.dependencies,
            Some(parse_dependencies(&given.text())?).filter(|all| !all.items.is_empty()),
        )
    })
    .short('d')
    .complaint(Complaint::Submission(Cause::InvalidDependency)),
    sets("exclude", "NODES", "nodes not to use", |o, given| {
        put(&mut o.resources.excluded_nodes, set::hosts(given)?)
    })
    .short('x'),
    sets("exclusive", "[=user]", "share no node with another job, or another user", set::exclusive)
        .variables(&["EXCLUSIVE"]),
    sets("hold", "", "hold the job until it is released", |o, _| put(&mut o.request.hold, true)).short('H'),
    sets("job-name", "NAME", "the job's name", |o, given| put(&mut o.spec.name, given.text().into()))
        .short('J')
        .variables(&["JOB_NAME"]),
    sets("mail-type", "TYPES", "send mail on BEGIN, END, FAIL, REQUEUE, TIME_LIMIT or ALL", |o, given| {
        put(&mut o.spec.mail.get_or_insert_default().types, parse_mail_types(&given.text())?)
    }),
    sets("mail-user", "ADDRESS", "where to send it, if not to the job's owner", |o, given| {
        put(&mut o.spec.mail.get_or_insert_default().to, given.text().into())
    }),
    sets("mem", "SIZE", "memory on each node, or 0 for all of it", |o, given| {
        set::memory(o, given, Kind::PerNodeMb)
    })
    .variables(&["MEM_PER_NODE"]),
    sets("mem-per-cpu", "SIZE", "memory for each CPU", |o, given| set::memory(o, given, Kind::PerCpuMb))
        .variables(&["MEM_PER_CPU"]),
    sets("nice", "[=N]", "lower the job's priority, by 100 if not said", set::nice),
    sets("nodefile", "FILE", "a file of nodes that the job must have", set::node_file).short('F'),
    sets("nodelist", "NODES", "nodes that the job must have", |o, given| {
        put(&mut o.resources.required_nodes, set::hosts(given)?)
    })
    .short('w'),
    sets("nodes", "N[-M]", "how many nodes", set::nodes).short('N'),
    sets("ntasks", "N", "how many tasks", |o, given| put(&mut o.resources.tasks, set::count(given)?))
        .short('n')
        .complaint(Complaint::Numeric),
    sets("ntasks-per-node", "N", "tasks on each node", |o, given| {
        put(&mut o.resources.tasks_per_node, set::count(given)?)
    })
    .also(&["tasks-per-node"])
    .complaint(Complaint::Numeric),
    sets("oversubscribe", "", "undo --exclusive; no CPU is ever shared", |o, _| {
        o.resources.exclusive_user = false;
        put(&mut o.resources.exclusive, false)
    })
    .short('s'),
    sets("partition", "NAMES", "the partitions that may run the job", |o, given| {
        put(&mut o.spec.partitions, split_list(&given.text()).map(String::from).collect())
    })
    .short('p')
    .variables(&["PARTITION"]),
    sets("propagate", "[=LIMITS]", "which of your resource limits the job gets", |o, given| {
        put(
            &mut o.propagate,
            Some(limits::parse(&if given.value.is_some() { given.text() } else { "ALL".into() })?),
        )
    }),
    sets(
        "signal",
        "[B:]SIG[@S]",
        "signal the steps, or the script, S seconds before the limit",
        |o, given| put(&mut o.spec.warning, Some(parse_warning(&given.text())?)),
    )
    .variables(&["SIGNAL"]),
    sets("time", "TIME", "the time limit: M, M:S, H:M:S, D-H[:M[:S]]", |o, given| {
        put(&mut o.spec.time_limit_s, parse_time_limit(&given.text())?)
    })
    .short('t')
    .variables(&["TIMELIMIT"]),
    sets("wckey", "KEY", "a label to list and cancel the job by", |o, given| {
        put(&mut o.spec.wckey, given.text().into())
    })
    .variables(&["WCKEY"]),
    harmless("acctg-freq", "LIST", "time is counted exactly, and memory sampled more often in a young job")
        .variables(&["ACCTG_FREQ"]),
    harmless("delay-boot", "TIME", "nodes are never rebooted for a job").variables(&["DELAY_BOOT"]),
    harmless("wait-all-nodes", "0|1", "a job gets only nodes that are ready").variables(&["WAIT_ALL_NODES"]),
    refused("bb", "SPEC", BURST_BUFFERS),
    refused("bbf", "FILE", BURST_BUFFERS),
    refused("cluster-constraint", "LIST", FEDERATION),
    refused("container", "PATH", "berth does not run containers").variables(&["CONTAINER"]),
    refused("core-spec", "N", CORES).short('S').variables(&["CORE_SPEC"]).except(&["0"]),
    refused("cpu-freq", "SPEC", POWER),
    refused("gid", "GROUP", IDENTITY),
    refused("gpu-freq", "SPEC", GPUS).variables(&["GPU_FREQ"]),
    refused("gpus-per-socket", "N", GPUS).except(&["0"]),
    refused("gres-flags", "TYPE", GPUS).variables(&["GRES_FLAGS"]).except(&["disable-binding"]),
    refused("mcs-label", "LABEL", "berth has no security labels"),
    refused("network", "TYPE", TOPOLOGY).variables(&["NETWORK"]),
    refused("power", "FLAGS", POWER).variables(&["POWER"]),
    refused("profile", "TYPES", "berth does not profile jobs").variables(&["PROFILE"]).except(&["none"]),
    sets("qos", "NAME", "the quality of service", |o, given| put(&mut o.spec.qos, given.text().into()))
        .short('q')
        .variables(&["QOS"]),
    refused("reboot", "", POWER),
    refused("spread-job", "", PLACEMENT).variables(&["SPREAD_JOB"]),
    refused("switches", "N[@TIME]", TOPOLOGY).variables(&["REQ_SWITCH", "WAIT4SWITCH"]),
    refused("thread-spec", "N", CORES).variables(&["THREAD_SPEC"]).except(&["0"]),
    refused("uid", "USER", IDENTITY),
    sets("clusters", "NAMES", "this cluster's name, or all", |o, g| {
        put(&mut o.clusters, Some(g.text().into()))
    })
    .short('M')
    .variables(&["CLUSTERS", "SLURM_CLUSTERS"])
    .also(&["cluster"]),
];

/// What a job needs beside CPUs and memory, and by when.
static RESOURCES: &[JobOption] = &[
    sets("constraint", "FEATURES", "what its nodes must have, as in a&(b|c)", |o, given| {
        o.resources.features = given.text().into();
        extras::edit(o, |extras| extras.counts_features = given.bytes().contains(&b'*'))
    })
    .short('C')
    .variables(&["CONSTRAINT"]),
    sets("cpus-per-gpu", "N", "CPUs for each GPU", resources::cpus_per_gpu)
        .variables(&["CPUS_PER_GPU"])
        .complaint(Complaint::Numeric),
    sets("deadline", "DATE", "give the job up if it cannot end by then", |o, given| {
        put(&mut o.spec.deadline_ms, parse_begin(&given.text())?)
    }),
    sets("gpus", "[TYPE:]N", "GPUs in all", |o, given| resources::gpus(o, given, Per::Job))
        .short('G')
        .variables(&["GPUS"])
        .complaint(BAD_GRES),
    sets("gpus-per-node", "[TYPE:]N", "GPUs on each node", |o, given| resources::gpus(o, given, Per::Node))
        .variables(&["GPUS_PER_NODE"])
        .complaint(BAD_GRES),
    sets("gpus-per-task", "[TYPE:]N", "GPUs for each task", |o, given| resources::gpus(o, given, Per::Task))
        .variables(&["GPUS_PER_TASK"])
        .complaint(BAD_GRES),
    sets("gres", "LIST", "generic resources on each node, as in gpu:a100:2", resources::gres)
        .variables(&["GRES"])
        .complaint(BAD_GRES),
    sets("hint", "HINT", "nomultithread uses one thread of each core", resources::hint)
        .variables(&["HINT", "SLURM_HINT"]),
    sets("licenses", "LIST", "licences, as in matlab:2,ansys", |o, given| {
        put(&mut o.resources.licenses, parse_licenses(&given.text())?)
    })
    .short('L')
    .complaint(Complaint::Submission(Cause::InvalidLicense)),
    sets("mem-per-gpu", "SIZE", "memory for each GPU", |o, given| set::memory(o, given, Kind::PerGpuMb))
        .variables(&["MEM_PER_GPU"]),
    sets("ntasks-per-gpu", "N", "tasks for each GPU", |o, given| {
        put(&mut o.resources.tasks_per_gpu, set::count(given)?)
    })
    .complaint(Complaint::Numeric),
    sets("reservation", "NAME", "run in this advance reservation", set::reservation)
        .variables(&["RESERVATION"]),
    sets("threads-per-core", "N", "use this many threads of each core", resources::threads_per_core)
        .variables(&["THREADS_PER_CORE"])
        .complaint(Complaint::Numeric),
    sets("time-min", "TIME", "accept a limit this short to start sooner", set::time_min),
    sets("cores-per-socket", "N", "use only nodes with at least this many", |o, given| {
        put(&mut o.resources.cores_per_socket, set::count(given)?)
    }),
    sets("distribution", "TYPE", "lay ranks out in block, cyclic or plane=N", step::distribution)
        .short('m')
        .variables(&["DISTRIBUTION"]),
    sets("extra-node-info", "S[:C[:T]]", "sockets, cores and threads in one", resources::layout).short('B'),
    sets("mincpus", "N", "at least this many CPUs on each node", |o, given| {
        put(&mut o.resources.min_cpus, set::count(given)?)
    }),
    sets("ntasks-per-core", "N", "a core for every so many tasks", |o, given| {
        put(&mut o.resources.tasks_per_core, set::count(given)?)
    }),
    sets("overcommit", "", "allow more tasks than CPUs", step::overcommit)
        .short('O')
        .variables(&["OVERCOMMIT"]),
    sets("sockets-per-node", "N", "use only nodes with at least this many", |o, given| {
        put(&mut o.resources.sockets_per_node, set::count(given)?)
    }),
    sets("use-min-nodes", "", "take the least of a range of nodes", |o, _| {
        put(&mut o.resources.use_min_nodes, true)
    })
    .variables(&["USE_MIN_NODES"]),
];

const BAD_GRES: Complaint = Complaint::Submission(Cause::InvalidGres);

/// What concerns a batch script.
static BATCH: &[JobOption] = &[
    sets("array", "INDEXES", "submit an array, as in 0-99, 1,5 or 0-99:2%10", set::array)
        .short('a')
        .variables(&["ARRAY_INX"])
        .complaint(Complaint::Submission(Cause::InvalidArray)),
    sets("error", "FILE", "the file for standard error", |o, given| {
        put(&mut o.process.stderr, set::file(given))
    })
    .short('e')
    .variables(&["ERROR"]),
    sets("export", "LIST", "variables to pass on: ALL, NONE, or A,B=1", |o, given| {
        put(&mut o.export, Export::parse(given.bytes())?)
    })
    .variables(&["EXPORT"]),
    sets("export-file", "FILE", "take the variables from a file or descriptor", |o, given| {
        put(&mut o.export_file, Some(OsStr::from_bytes(given.bytes()).into()))
    }),
    sets("ignore-pbs", "", "treat #PBS and #BSUB lines as comments", |o, _| put(&mut o.ignore_pbs, true))
        .variables(&["IGNORE_PBS"]),
    sets("input", "FILE", "the file for standard input", |o, given| {
        put(&mut o.process.stdin, set::file(given))
    })
    .short('i')
    .variables(&["INPUT"]),
    sets("kill-on-invalid-dep", "yes|no", "cancel the job if its dependencies fail", |o, given| {
        put(&mut o.spec.kill_on_invalid_dependency, parse_bool(&given.text())?)
    }),
    sets("no-requeue", "", "never run the job again", |o, _| put(&mut o.spec.requeue, Some(false)))
        .variables(&["NO_REQUEUE"]),
    sets("open-mode", "MODE", "append to, or truncate, the output files", set::open_mode)
        .variables(&["OPEN_MODE"]),
    sets("output", "FILE", "the file for standard output", |o, given| {
        put(&mut o.process.stdout, set::file(given))
    })
    .short('o')
    .variables(&["OUTPUT"]),
    sets("parsable", "", "print only the job id", |o, _| put(&mut o.parsable, true)),
    sets("requeue", "", "let the job run again after a node fails", |o, _| {
        put(&mut o.spec.requeue, Some(true))
    })
    .variables(&["REQUEUE"]),
    sets("test-only", "", "say when and where the job would start, and submit nothing", |o, _| {
        put(&mut o.test_only, true)
    }),
    sets("wait", "", "wait for the job, and exit with its status", |o, _| put(&mut o.wait, true))
        .short('W')
        .variables(&["WAIT"]),
    sets("wrap", "COMMAND", "run this shell command in place of a script", |o, given| {
        put(&mut o.wrap, given.value.clone())
    }),
    refused("batch", "LIST", FEATURES).variables(&["BATCH"]),
    sets("get-user-env", "[=SECONDS][L]", "start from the login environment", set::login_environment)
        .variables(&["GET_USER_ENV"]),
];

/// What concerns the command itself.
static COMMAND: &[JobOption] = &[
    sets("help", "", "print this help", |o, _| put(&mut o.information, Some(Information::Help))).short('h'),
    sets("quiet", "", "print only errors", |o, _| put(&mut o.quiet, true)).short('Q'),
    sets("usage", "", "list the options in brief", |o, _| put(&mut o.information, Some(Information::Usage))),
    sets("verbose", "", "list the options given, and where", |o, _| put(&mut o.verbose, true))
        .short('v')
        .variables(&["DEBUG"]),
    sets("version", "", "print the version", |o, _| put(&mut o.information, Some(Information::Version)))
        .short('V'),
];
