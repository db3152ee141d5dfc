//! The environment of a batch script: what was submitted, under the variables that Slurm documents.

mod step;

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use berth_proto as pb;

use crate::hostlist;

/// Holds the script's process id, which only that process knows.
pub const TASK_PID: &str = "SLURM_TASK_PID";

/// Set in a submission that asks for the login environment, whatever it exports.
pub const GET_USER_ENV: &str = "SLURM_GET_USER_ENV";

/// Variables that describe an allocation or a step, and that not every job is given. A job submitted
/// from inside another would otherwise take them for its own. The array variables are not here: users
/// set them by hand to run one task again.
const NOT_INHERITED: &[&str] = &[
    TASK_PID,
    GET_USER_ENV,
    "SLURM_CPUS_PER_GPU",
    "SLURM_CPUS_PER_TASK",
    "SLURM_GPUS",
    "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_TASK",
    "SLURM_HINT",
    "SLURM_JOB_ACCOUNT",
    "SLURM_GPUS_ON_NODE",
    "SLURM_JOB_DEPENDENCY",
    "SLURM_JOB_LICENSES",
    "SLURM_JOB_RESERVATION",
    "SLURM_JOB_GPUS",
    "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_GPU",
    "SLURM_MEM_PER_NODE",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_NTASKS_PER_CORE",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_NTASKS_PER_SOCKET",
    "SLURM_RESTART_COUNT",
    "SLURM_STEPID",
    "SLURM_STEP_ID",
    "SLURM_THREADS_PER_CORE",
];

/// `NAME=value` entries, each followed by a NUL.
#[derive(Debug, Default)]
pub struct Environment(Vec<u8>);

impl Environment {
    /// The variables that the scheduler gives a batch script on `node`.
    pub fn of_batch_job(launch: &pb::Launch, job: &pb::Job, node: &str) -> Self {
        let mut env = Self(Vec::with_capacity(launch.environment.len() + 1024));
        env.set("ENVIRONMENT", "BATCH");
        env.set("SLURM_CLUSTER_NAME", &launch.cluster_name);
        env.describe_job(job);
        env.describe_nodes(&usable_shares(launch, job), &launch.node_names, node);
        if let Some(resources) = job.spec.as_ref().and_then(|spec| spec.resources.as_deref()) {
            env.describe_request(job, resources);
        }
        if let (Some(task), Some(array)) = (job.task, &launch.array) {
            env.set("SLURM_ARRAY_JOB_ID", job.array_id);
            env.set("SLURM_ARRAY_TASK_ID", task);
            env.set("SLURM_ARRAY_TASK_COUNT", array.count);
            env.set("SLURM_ARRAY_TASK_MIN", array.min);
            env.set("SLURM_ARRAY_TASK_MAX", array.max);
            env.set("SLURM_ARRAY_TASK_STEP", array.step);
        }
        env
    }

    /// What a hook or the mail program is told of a job. None of it is from the user's environment.
    pub fn describe_for_hooks(&mut self, job: &pb::Job, nodes: &[String]) {
        self.describe_job(job);
        self.set("SLURM_JOB_NODELIST", hostlist::compress(nodes));
        self.set("SLURM_JOB_GROUP", job.owner.as_ref().map_or("", |owner| &owner.group_name));
        if let Some(task) = job.task {
            self.set("SLURM_ARRAY_JOB_ID", job.array_id);
            self.set("SLURM_ARRAY_TASK_ID", task);
        }
        let Some(spec) = &job.spec else { return };
        self.set("SLURM_JOB_COMMENT", &spec.comment);
        self.set("SLURM_JOB_CONSTRAINTS", spec.resources.as_deref().map_or("", |asked| &asked.features));
        self.set_bytes(
            "SLURM_JOB_WORK_DIR",
            spec.process.as_deref().map_or(&[], |process| &process.work_dir),
        );
    }

    /// Sets a variable that is not set yet. A value ends at its first NUL.
    pub fn set_bytes(&mut self, name: &str, value: &[u8]) {
        let value = value.split(|&byte| byte == 0).next().unwrap_or_default();
        for part in [name.as_bytes(), b"=", value, b"\0"] {
            self.0.extend_from_slice(part);
        }
    }

    /// The finished environment: these variables, and those of `submitted` that they do not replace.
    pub fn over(self, submitted: &[u8]) -> Vec<u8> {
        let mut hidden: Vec<&[u8]> = entries(&self.0).map(name_of).collect();
        hidden.extend(NOT_INHERITED.iter().map(|name| name.as_bytes()));
        let mut block = Vec::with_capacity(submitted.len() + self.0.len());
        for entry in entries(submitted) {
            if !hidden.contains(&name_of(entry)) && !entry.starts_with(crate::limits::PREFIX.as_bytes()) {
                block.extend_from_slice(entry);
                block.push(0);
            }
        }
        block.extend_from_slice(&self.0);
        block
    }

    pub fn set(&mut self, name: &str, value: impl Display) {
        self.set_bytes(name, value.to_string().as_bytes());
    }

    fn set_filled(&mut self, name: &str, value: &str) {
        if !value.is_empty() {
            self.set(name, value);
        }
    }

    fn describe_job(&mut self, job: &pb::Job) {
        self.set("SLURM_JOB_ID", job.id);
        self.set("SLURM_JOBID", job.id);
        self.set("SLURM_PRIO_PROCESS", 0);
        if job.attempt > 0 {
            self.set("SLURM_RESTART_COUNT", job.attempt);
        }
        if let Some(dependencies) = job.dependencies.as_ref().filter(|list| !list.items.is_empty()) {
            self.set("SLURM_JOB_DEPENDENCY", crate::values::format_dependency_option(dependencies));
        }
        if let Some(owner) = &job.owner {
            self.set("SLURM_JOB_USER", &owner.name);
            self.set("SLURM_JOB_UID", owner.uid);
            self.set("SLURM_JOB_GID", owner.gid);
        }
        let Some(spec) = &job.spec else { return };
        self.set("SLURM_JOB_NAME", &spec.name);
        self.set("SLURM_JOB_QOS", &spec.qos);
        self.set("SLURM_JOB_PARTITION", spec.partitions.first().map_or("", String::as_str));
        if !spec.account.is_empty() {
            self.set("SLURM_JOB_ACCOUNT", &spec.account);
        }
        self.set_filled("SLURM_JOB_RESERVATION", &spec.reservation);
        if let Some(process) = &spec.process {
            self.set_bytes("SLURM_SUBMIT_DIR", &process.submit_dir);
            self.set("SLURM_SUBMIT_HOST", &process.submit_host);
            // The job's steps append as its script does.
            self.set_filled("SLURM_OPEN_MODE", if process.append { "a" } else { "" });
        }
    }

    fn describe_nodes(&mut self, shares: &[pb::Share], names: &[String], node: &str) {
        let list = hostlist::compress(names);
        self.set("SLURM_JOB_NODELIST", &list);
        self.set("SLURM_NODELIST", &list);
        self.set("SLURM_JOB_NUM_NODES", shares.len());
        self.set("SLURM_NNODES", shares.len());
        self.set_bytes("SLURM_JOB_CPUS_PER_NODE", &per_node(shares, |share| share.cpus));
        self.set_bytes("SLURM_TASKS_PER_NODE", &per_node(shares, |share| share.tasks));
        self.set("SLURM_CPUS_ON_NODE", shares.first().map_or(0, |share| share.cpus));
        for name in ["HOSTNAME", "SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR"] {
            self.set(name, node);
        }
        self.set("SLURM_TOPOLOGY_ADDR_PATTERN", "node");
        self.set("SLURM_NODE_ALIASES", "(null)");
        for name in ["SLURM_GTIDS", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_PROCID"] {
            self.set(name, 0);
        }
    }

    /// Scripts test whether these are set, so each appears only if it was asked for.
    fn describe_request(&mut self, job: &pb::Job, asked: &pb::Resources) {
        if counts_tasks(asked) {
            let tasks: u64 = tasks_by_node(job, asked).map(u64::from).sum();
            self.set("SLURM_NTASKS", tasks);
            self.set("SLURM_NPROCS", tasks);
        }
        let counts = [
            ("SLURM_NTASKS_PER_NODE", asked.tasks_per_node),
            ("SLURM_NTASKS_PER_GPU", asked.tasks_per_gpu),
            ("SLURM_NTASKS_PER_CORE", asked.tasks_per_core),
            ("SLURM_NTASKS_PER_SOCKET", asked.extras().tasks_per_socket),
            ("SLURM_OVERCOMMIT", asked.overcommit.into()),
            ("SLURM_CPUS_PER_TASK", asked.cpus_per_task),
            ("SLURM_CPUS_PER_GPU", asked.cpus_per_gpu),
            ("SLURM_THREADS_PER_CORE", asked.threads_per_core),
        ];
        counts.into_iter().filter(|&(_, count)| count > 0).for_each(|(name, count)| self.set(name, count));
        self.set_filled("SLURM_DISTRIBUTION", &asked.distribution);
        self.set_filled("SLURM_GPU_BIND", &asked.extras().gpu_bind);
        self.set_filled("SLURM_MEM_BIND", &asked.extras().mem_bind);
        self.set_filled("SLURM_HINT", &asked.hint);
        self.set_filled("SLURM_JOB_LICENSES", &crate::values::format_licenses(&asked.licenses));
        self.set_filled("SLURM_GPUS", &gpus(asked, pb::Per::Job));
        self.set_filled("SLURM_GPUS_PER_TASK", &gpus(asked, pb::Per::Task));
        if asked.has_gpus_per_node {
            self.set("SLURM_GPUS_PER_NODE", gpus(asked, pb::Per::Node));
        }
        match asked.memory.and_then(|memory| memory.kind) {
            Some(pb::memory::Kind::PerNodeMb(0)) | None => {}
            Some(pb::memory::Kind::PerNodeMb(mb)) => self.set("SLURM_MEM_PER_NODE", mb),
            Some(pb::memory::Kind::PerCpuMb(mb)) => self.set("SLURM_MEM_PER_CPU", mb),
            Some(pb::memory::Kind::PerGpuMb(mb)) => self.set("SLURM_MEM_PER_GPU", mb),
        }
    }
}

/// The `NAME=value` entries of a block in which each is followed by a NUL.
pub fn entries(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    block.split(|&byte| byte == 0).filter(|entry| !entry.is_empty())
}

pub fn name_of(entry: &[u8]) -> &[u8] {
    entry.split(|&byte| byte == b'=').next().unwrap_or(entry)
}

/// An entry's name and value, as a command takes them.
pub fn split(entry: &[u8]) -> Option<(&OsStr, &OsStr)> {
    let name = name_of(entry);
    Some((OsStr::from_bytes(name), OsStr::from_bytes(entry.get(name.len() + 1..)?)))
}

pub fn value_of<'a>(block: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entries(block).find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// Whether a job starts from its user's login environment, as after `--export=NONE` or `--export=NAME`.
pub fn needs_login(submitted: &[u8]) -> bool {
    let exports_all =
        |list: &[u8]| list.split(|&byte| byte == b',').any(|word| word.eq_ignore_ascii_case(b"ALL"));
    value_of(submitted, GET_USER_ENV).is_some()
        || value_of(submitted, "PATH").is_none()
        || !value_of(submitted, "SLURM_EXPORT_ENV").is_none_or(exports_all)
}

/// The CPUs that a job may use on each node. One that names no count of tasks has as many as those hold.
fn usable_shares(launch: &pb::Launch, job: &pb::Job) -> Vec<pb::Share> {
    let none = pb::Resources::default();
    let asked = job.spec.as_ref().and_then(|spec| spec.resources.as_deref()).unwrap_or(&none);
    let threads = launch.node_threads.iter().copied().chain(std::iter::repeat(1));
    let usable = |((share, threads), tasks): ((&pb::Share, u32), u32)| {
        let is_partial = (1..threads).contains(&asked.threads_per_core);
        let cpus = if is_partial { share.cpus / threads * asked.threads_per_core } else { share.cpus };
        let tasks = if counts_tasks(asked) { tasks } else { (cpus / asked.cpus_per_task.max(1)).max(1) };
        pb::Share { cpus, tasks, ..pb::Share::default() }
    };
    job.shares.iter().zip(threads).zip(tasks_by_node(job, asked)).map(usable).collect()
}

/// A job that overcommits was placed as one task a node, so its own are spread evenly here.
fn tasks_by_node(job: &pb::Job, asked: &pb::Resources) -> impl Iterator<Item = u32> {
    let nodes = u32::try_from(job.shares.len()).unwrap_or(u32::MAX);
    (0..).zip(&job.shares).map(move |(at, share)| match (asked.overcommit, asked.tasks) {
        (false, _) => share.tasks,
        (true, 0) => asked.tasks_per_node.max(1),
        (true, tasks) => tasks.saturating_sub(at).div_ceil(nodes),
    })
}

fn counts_tasks(asked: &pb::Resources) -> bool {
    asked.tasks > 0 || asked.tasks_per_node > 0 || asked.gres.iter().any(|gres| gres.per() == pb::Per::Task)
}

/// The GPUs that a job asks for in one way, as its option spells them.
fn gpus(asked: &pb::Resources, per: pb::Per) -> String {
    let wanted = asked.gres.iter().filter(|gres| gres.name == berth_state::GPU && gres.per() == per);
    let each =
        wanted.map(|gres| format!("{}:{}", gres.r#type, gres.count).trim_start_matches(':').to_owned());
    each.collect::<Vec<_>>().join(",")
}

/// A count for each node, with repeats folded: `72(x2),36`.
fn per_node(shares: &[pb::Share], count: fn(&pb::Share) -> u32) -> Vec<u8> {
    let mut text = Vec::new();
    for run in shares.chunk_by(|a, b| count(a) == count(b)) {
        let comma = if text.is_empty() { "" } else { "," };
        write!(text, "{comma}{}", run.first().map_or(0, count)).ok();
        if run.len() > 1 {
            write!(text, "(x{})", run.len()).ok();
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(resources: pb::Resources, submitted: &str) -> Vec<u8> {
        let share = |cpus, tasks| pb::Share { cpus, tasks, ..Default::default() };
        let job = pb::Job {
            id: 7,
            spec: Some(pb::JobSpec {
                name: "a\0B=1".into(),
                resources: Some(resources.into()),
                ..Default::default()
            }),
            shares: vec![share(4, 2), share(4, 2), share(2, 1)],
            ..Default::default()
        };
        let launch =
            pb::Launch { node_names: ["n1", "n2", "n3"].map(Into::into).into(), ..Default::default() };
        Environment::of_batch_job(&launch, &job, "n1").over(submitted.as_bytes())
    }

    fn value<'a>(block: &'a [u8], name: &str) -> Option<&'a str> {
        value_of(block, name).map(|value| str::from_utf8(value).unwrap())
    }

    #[test]
    fn describes_the_allocation() {
        let block = environment(pb::Resources { tasks: 5, cpus_per_task: 2, ..Default::default() }, "");
        assert_eq!(value(&block, "SLURM_JOB_NODELIST"), Some("n[1-3]"));
        assert_eq!(value(&block, "SLURM_JOB_CPUS_PER_NODE"), Some("4(x2),2"));
        assert_eq!(value(&block, "SLURM_TASKS_PER_NODE"), Some("2(x2),1"));
        assert_eq!(value(&block, "SLURM_NTASKS"), Some("5"));
        assert_eq!(value(&block, "SLURM_CPUS_PER_TASK"), Some("2"));
        assert_eq!(value(&block, "B"), None);
    }

    #[test]
    fn the_submitting_jobs_allocation_is_not_inherited() {
        let submitted =
            "SLURM_JOB_ID=6\0SLURM_NTASKS=9\0SLURM_MEM_PER_NODE=9\0SLURM_ARRAY_TASK_ID=3\0A=b=c\0";
        let block = environment(pb::Resources::default(), submitted);
        assert_eq!(value(&block, "SLURM_JOB_ID"), Some("7"));
        assert_eq!(value(&block, "SLURM_NTASKS"), None);
        assert_eq!(value(&block, "SLURM_MEM_PER_NODE"), None);
        assert_eq!(value(&block, "SLURM_ARRAY_TASK_ID"), Some("3"));
        assert_eq!(value(&block, "A"), Some("b=c"));
    }

    #[test]
    fn only_a_partial_environment_needs_the_login_shell() {
        assert!(!needs_login(b"PATH=/bin\0"));
        assert!(!needs_login(b"PATH=/bin\0SLURM_EXPORT_ENV=ALL,A=1\0"));
        assert!(needs_login(b"PATH=/bin\0SLURM_EXPORT_ENV=PATH\0"));
        assert!(needs_login(b"PATHS=/bin\0"));
    }
}
