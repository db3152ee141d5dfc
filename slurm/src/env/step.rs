//! The environments of allocations, steps and tasks.

use berth_proto as pb;

use super::{Environment, entries, name_of, per_node};
use crate::hostlist;

/// What a batch script is told as the one task on its node.
const OF_SCRIPT: &[&str] = &[
    "ENVIRONMENT",
    "HOSTNAME",
    "SLURMD_NODENAME",
    "SLURM_CPUS_ON_NODE",
    "SLURM_GTIDS",
    "SLURM_LOCALID",
    "SLURM_NODEID",
    "SLURM_PROCID",
    "SLURM_TOPOLOGY_ADDR",
    "SLURM_TOPOLOGY_ADDR_PATTERN",
];

/// What a task that calls `srun` has been told of its own step, and the new one must not inherit.
const OF_TASK: &[&str] =
    &["PMI_FD", "PMI_JOBID", "PMI_RANK", "PMI_SIZE", "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_SERVER_URI"];

/// What follows `SLURM_` in the variables that can describe an allocation. Others, such as `SLURM_STDOUTMODE`,
/// would tell the next `srun` what to do on its own host.
const OF_ALLOCATION: &str = "CLUSTER_NAME CPUS_PER_GPU CPUS_PER_TASK GPUS GPUS_PER_NODE GPUS_PER_TASK HINT JOBID \
    JOB_ACCOUNT JOB_CPUS_PER_NODE JOB_DEPENDENCY JOB_GID JOB_ID JOB_LICENSES JOB_NAME JOB_NODELIST JOB_NUM_NODES \
    JOB_PARTITION JOB_QOS JOB_RESERVATION JOB_UID JOB_USER MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE NNODES \
    NODELIST NODE_ALIASES NPROCS NTASKS NTASKS_PER_GPU NTASKS_PER_NODE PRIO_PROCESS RESTART_COUNT SUBMIT_DIR \
    SUBMIT_HOST TASKS_PER_NODE THREADS_PER_CORE GPU_BIND MEM_BIND NTASKS_PER_SOCKET";

impl Environment {
    /// The part of what a node says of an allocation that may enter a shell on another host.
    pub fn granted(block: &[u8]) -> Vec<u8> {
        let is_known = |name: &[u8]| OF_ALLOCATION.split(' ').any(|known| known.as_bytes() == name);
        join(entries(block).filter(|entry| name_of(entry).strip_prefix(b"SLURM_").is_some_and(is_known)))
    }

    /// What `salloc` gives its command.
    pub fn of_allocation(launch: &pb::Launch, job: &pb::Job) -> Self {
        let mut env = Self::of_batch_job(launch, job, "");
        env.remove(|name| OF_SCRIPT.iter().any(|known| known.as_bytes() == name));
        env
    }

    /// What all of a step's tasks on its node with this index share. `names` are the step's nodes.
    pub fn of_step(
        launch: &pb::Launch,
        job: &pb::Job,
        step: &pb::Step,
        names: &[String],
        index: usize,
    ) -> Self {
        let (mut env, spec) = (Self::default(), step.spec.as_ref());
        let tasks: u64 = step.shares.iter().map(|share| u64::from(share.tasks)).sum();
        let tasks_per_node = per_node(&step.shares, |share| share.tasks);
        env.set("SLURM_STEP_ID", step.number);
        env.set("SLURM_STEPID", step.number);
        env.set("SLURM_STEP_NODELIST", hostlist::compress(names));
        env.set("SLURM_STEP_NUM_NODES", names.len());
        env.set("SLURM_STEP_NUM_TASKS", tasks);
        env.set_bytes("SLURM_STEP_TASKS_PER_NODE", &tasks_per_node);
        if !spec.and_then(|spec| spec.program.as_ref()).is_some_and(|program| program.preserve_counts) {
            env.set("SLURM_NNODES", names.len());
            env.set("SLURM_NTASKS", tasks);
            env.set("SLURM_NPROCS", tasks);
            env.set_bytes("SLURM_TASKS_PER_NODE", &tasks_per_node);
        }
        if let Some(asked) = spec.and_then(|spec| spec.resources.as_ref()) {
            let counts = [
                ("SLURM_CPUS_PER_TASK", asked.cpus_per_task),
                ("SLURM_NTASKS_PER_NODE", asked.tasks_per_node),
            ];
            counts.into_iter().filter(|&(_, count)| count > 0).for_each(|(name, count)| env.set(name, count));
        }
        env.set("SLURM_NODEID", index);
        env.set("SLURM_CPUS_ON_NODE", step.shares.get(index).map_or(0, |share| share.cpus));
        for name in ["SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR"] {
            env.set(name, names.get(index).map_or("", String::as_str));
        }
        env.set("SLURM_TOPOLOGY_ADDR_PATTERN", "node");
        env.add_missing(&Self::of_allocation(launch, job).0);
        env
    }

    /// The variables of `block` that a step may take from the `srun` that starts it.
    pub fn for_step(block: &[u8]) -> Self {
        let mut env = Self(block.to_vec());
        env.remove(|name| {
            OF_TASK.iter().chain(&[crate::limits::PREFIX]).any(|known| name.starts_with(known.as_bytes()))
        });
        env
    }

    /// The variables that only some jobs are given, and none inherits.
    pub fn not_inherited() -> impl Iterator<Item = &'static str> {
        super::NOT_INHERITED.iter().copied()
    }

    /// Adds the variables of `block` that are not set yet.
    pub fn add_missing(&mut self, block: &[u8]) {
        let names: std::collections::HashSet<_> = entries(&self.0).map(name_of).collect();
        let added = join(entries(block).filter(|entry| !names.contains(name_of(entry))));
        self.0.extend(added);
    }

    pub fn remove(&mut self, is_unwanted: impl Fn(&[u8]) -> bool) {
        self.0 = join(entries(&self.0).filter(|entry| !is_unwanted(name_of(entry))));
    }

    pub fn into_block(self) -> Vec<u8> {
        self.0
    }
}

fn join<'a>(entries: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    entries.flat_map(|entry| [entry, b"\0"]).collect::<Vec<_>>().concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_grants_what_describes_an_allocation_and_nothing_else() {
        let resources = pb::Resources {
            tasks_per_node: 1,
            tasks_per_gpu: 1,
            cpus_per_task: 1,
            cpus_per_gpu: 1,
            threads_per_core: 1,
            has_gpus_per_node: true,
            ..Default::default()
        };
        let spec = pb::JobSpec {
            account: "a".into(),
            reservation: "r".into(),
            resources: Some(resources.into()),
            process: Some(Default::default()),
            ..Default::default()
        };
        let job = pb::Job { spec: Some(spec), owner: Some(Default::default()), ..Default::default() };
        let honest = Environment::of_allocation(&pb::Launch::default(), &job).into_block();
        let sent =
            [b"LD_PRELOAD=x\0PATH=x\0SLURM_STDOUTMODE=x\0SLURM_=x\0BERTH_SOCKET=x\0", &honest[..]].concat();
        assert_eq!(Environment::granted(&sent), honest);
    }
}
