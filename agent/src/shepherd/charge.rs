//! Works out, in the agent, what a shepherd is to do: each task's rank, CPUs and GPUs.

use berth_proto::{self as pb, BindTo, Per};
use berth_slurm::env::Environment;
use berth_slurm::ranks;

use crate::contain::{Warden, bits};

const GPU_VARIABLES: [&str; 5] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "SLURM_GPUS_ON_NODE",
    "SLURM_STEP_GPUS",
];

/// One node's part of a step.
pub struct Part<'a> {
    launch: &'a pb::Launch,
    job: &'a pb::Job,
    step: &'a pb::Step,
    pub spec: &'a pb::StepSpec,
    pub program: &'a pb::Program,
    /// The step's nodes, and this one's place among them.
    names: Vec<String>,
    index: usize,
    /// The step's share of this node.
    pub share: &'a pb::Share,
    warden: &'a Warden,
}

impl<'a> Part<'a> {
    /// `None` if the order is incomplete.
    pub fn of(launch: &'a pb::Launch, job: &'a pb::Job, node: &str, warden: &'a Warden) -> Option<Self> {
        let step = launch.step.as_ref()?;
        let name = |share: &pb::Share| {
            launch
                .node_names
                .get(job.shares.binary_search_by_key(&share.node, |whole| whole.node).ok()?)
                .cloned()
        };
        let names = step.shares.iter().map(name).collect::<Option<Vec<_>>>()?;
        let (index, spec) = (names.iter().position(|name| name == node)?, step.spec.as_ref()?);
        let (program, share) = (spec.program.as_ref()?, step.shares.get(index)?);
        Some(Self { launch, job, step, spec, program, names, index, share, warden })
    }

    /// Adds the variables that all its tasks share to those of the node.
    pub fn variables(&self, mut variables: Environment) -> Vec<u8> {
        let gpus = self.share.gpu_mask;
        self.warden.set_gpu_variables(&mut variables, gpus, gpus);
        if gpus != 0 {
            variables.set("SLURM_STEP_GPUS", Warden::gpu_indexes(gpus));
        }
        variables.set("SLURM_GTIDS", self.ranks().iter().map(u32::to_string).collect::<Vec<_>>().join(","));
        variables.add_missing(
            &Environment::of_step(self.launch, self.job, self.step, &self.names, self.index).into_block(),
        );
        let mut submitted = Environment::for_step(&self.program.environment);
        if self.job.shares.iter().any(|share| share.gpu_mask != 0) {
            submitted.remove(|name| GPU_VARIABLES.iter().any(|known| known.as_bytes() == name));
        }
        variables.add_missing(&submitted.into_block());
        variables.into_block()
    }

    fn task_counts(&self) -> Vec<u32> {
        self.step.shares.iter().map(|share| share.tasks).collect()
    }

    fn ranks(&self) -> Vec<u32> {
        let counts = self.task_counts();
        let here = ranks::blocks(&counts, self.spec.plane).filter(|(node, _)| *node == self.index);
        here.flat_map(|(_, ranks)| ranks).collect()
    }

    /// Completes a charge.
    pub fn charge(&self, common: pb::Charge) -> pb::Charge {
        let task = |(local, rank): (usize, u32)| pb::TaskCharge {
            rank,
            environment: self.task_variables(local, rank),
            cpus: self.cpus(local),
        };
        let job = pb::JobNames {
            id: self.job.id,
            array_id: self.job.array_id,
            task: self.job.task,
            user: self.job.owner.as_ref().map(|owner| owner.name.clone()).unwrap_or_default(),
            name: self.job.spec.as_ref().map(|spec| spec.name.clone()).unwrap_or_default(),
        };
        let mpi = if self.program.mpi() == pb::Mpi::Default {
            self.warden.settings().mpi
        } else {
            self.program.mpi
        };
        pb::Charge {
            client: self.spec.client.clone(),
            // The shepherd inherits the variables.
            program: Some(pb::Program { environment: Vec::new(), mpi, ..self.program.clone() }),
            node_names: self.names.clone(),
            node_index: self.index as u32,
            task_counts: self.task_counts(),
            plane: self.spec.plane,
            job: Some(job),
            tasks: self.ranks().into_iter().enumerate().map(task).collect(),
            hooks: self.warden.settings().hooks.clone(),
            ..common
        }
    }

    fn task_variables(&self, local: usize, rank: u32) -> Vec<u8> {
        let mut variables = Environment::default();
        variables.set("SLURM_PROCID", rank);
        variables.set("SLURM_LOCALID", local);
        let asked = self.spec.resources.as_ref();
        let per_task = asked
            .and_then(|asked| asked.gres.iter().find(|gres| gres.name == "gpu" && gres.per() == Per::Task));
        let tasks_per_gpu = asked.map_or(0, |asked| asked.tasks_per_gpu as usize);
        let own = match (per_task.map(|gres| gres.count as usize), local.checked_div(tasks_per_gpu)) {
            (Some(count), _) => local * count..(local + 1) * count,
            (None, Some(gpu)) => gpu..gpu + 1,
            (None, None) => 0..0,
        };
        let all = self.share.gpu_mask;
        let own =
            bits(&all.to_le_bytes()).skip(own.start).take(own.len()).fold(0, |mask, gpu| mask | 1 << gpu);
        self.warden.set_gpu_variables(&mut variables, all, own);
        variables.into_block()
    }

    /// A task's equal part of the step's CPUs, widened to the whole cores or sockets that it touches.
    fn cpus(&self, local: usize) -> Vec<u32> {
        let to = self.program.cpu_binding.as_ref().map_or(BindTo::Auto, pb::CpuBinding::to);
        let (all, tasks): (Vec<_>, _) =
            (bits(&self.share.cpu_mask).collect(), self.share.tasks.max(1) as usize);
        let asked = self.spec.resources.as_ref().map_or(0, |asked| asked.cpus_per_task).max(1) as usize;
        let confines = self.warden.settings().cpus() != pb::CpuConfinement::None;
        let node = self.warden.node();
        let per_socket = (node.cpus / node.sockets.max(1)).max(1) as usize;
        let unit = match to {
            BindTo::Auto if confines && tasks > 1 && tasks * asked == all.len() => 1,
            BindTo::Auto | BindTo::None | BindTo::List => return Vec::new(),
            BindTo::Threads => 1,
            BindTo::Cores => (per_socket / node.cores_per_socket.max(1) as usize).max(1),
            BindTo::Sockets => per_socket,
        };
        let stride = (all.len() / tasks).max(1);
        let own: Vec<_> =
            all.iter().cycle().skip(local * stride).take(asked.min(stride)).map(|cpu| cpu / unit).collect();
        let mut mask = vec![0_u8; self.share.cpu_mask.len()];
        all.iter().filter(|&cpu| own.contains(&(cpu / unit))).for_each(|cpu| mask[cpu / 8] |= 1 << (cpu % 8));
        self.warden.host_cpus(&mask)
    }
}
