//! Works out, in the agent, what a shepherd is to do: each task's rank, CPUs and GPUs.

use berth_proto::{self as pb, BindTo, BindingKind, Per};
use berth_slurm::env::Environment;
use berth_slurm::ranks;

use crate::contain::{Warden, bits};

const GPU: &str = "gpu";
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
        let task = |(local, rank): (usize, u32)| {
            let (gpus, remarks) = self.gpus(local);
            let mut variables = Environment::default();
            variables.set("SLURM_PROCID", rank);
            variables.set("SLURM_LOCALID", local);
            self.warden.set_gpu_variables(&mut variables, self.share.gpu_mask, gpus);
            pb::TaskCharge { rank, environment: variables.into_block(), cpus: self.cpus(local), remarks }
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

    /// What `--gpu-bind` says, or else what the counts of GPUs and tasks imply.
    fn gpu_binding(&self) -> Option<(BindingKind, usize)> {
        // As in Slurm, a step of one task keeps all its GPUs.
        let has_several = self.share.tasks > 1 || self.step.shares.len() > 1;
        if let Some(given) = self.program.gpu_binding.as_ref() {
            return has_several.then_some((given.kind(), given.count as usize));
        }
        let asked = self.spec.resources.as_ref()?;
        match asked.gres.iter().find(|gres| gres.name == GPU && gres.per() == Per::Task) {
            Some(gres) => Some((BindingKind::PerTask, gres.count as usize)),
            None => (asked.tasks_per_gpu != 0).then_some((BindingKind::Single, asked.tasks_per_gpu as usize)),
        }
    }

    /// A task's own GPUs, or zero for all the step's, and what the user is to be told of them.
    fn gpus(&self, local: usize) -> (u64, String) {
        let all = Vec::from_iter(bits(&self.share.gpu_mask.to_le_bytes()));
        let Some((kind, count)) = self.gpu_binding().filter(|_| !all.is_empty()) else {
            return Default::default();
        };
        let given = self.program.gpu_binding.as_ref();
        let is_own = |&(at, gpu): &(usize, &usize)| match kind {
            BindingKind::None => true,
            BindingKind::Near => self.is_near(*gpu, local),
            BindingKind::Masks => given.is_some_and(|given| given.mask_of(local) >> at & 1 == 1),
            BindingKind::PerTask => at / count.max(1) == local,
            BindingKind::Single => at == local / count.max(1) % all.len(),
        };
        let own = all.iter().enumerate().filter(is_own).fold(0, |mask, (_, gpu)| mask | 1 << gpu);
        let mut remarks = String::new();
        let own = match own {
            0 if kind == BindingKind::Near => self.share.gpu_mask,
            0 => {
                let node = &self.warden.node().name;
                remarks = format!(
                    "slurmstepd-{node}: error: --gpu-bind names none of the step's GPUs for task {local} of this \
                     node, which gets the first\n"
                );
                1 << all[0]
            }
            own => own,
        };
        if given.is_some_and(|given| given.verbose) {
            let (step, list) = (self.share.gpu_mask, Warden::gpu_indexes(own));
            remarks += &format!("gpu-bind: usable_gres={own:#X}; bit_alloc={step:#X}; global_list={list}\n");
        }
        (own, remarks)
    }

    /// Whether the node's GPU with that index is near a socket of the task's CPUs.
    fn is_near(&self, gpu: usize, local: usize) -> bool {
        let kinds = self.warden.node().gres.iter().filter(|gres| gres.name == GPU);
        let near = kinds.flat_map(|gres| (0..gres.count).map(move |_| &gres.sockets)).nth(gpu);
        let mut sockets =
            self.part_of_cpus(local).into_iter().map(|cpu| (cpu / self.cpus_per_socket()) as u32);
        near.is_none_or(|near| near.is_empty() || sockets.any(|socket| near.contains(&socket)))
    }

    fn cpus_per_socket(&self) -> usize {
        let node = self.warden.node();
        (node.cpus / node.sockets.max(1)).max(1) as usize
    }

    fn cpus_per_task(&self) -> usize {
        self.spec.resources.as_ref().map_or(0, |asked| asked.cpus_per_task).max(1) as usize
    }

    fn part_of_cpus(&self, local: usize) -> Vec<usize> {
        let all = Vec::from_iter(bits(&self.share.cpu_mask));
        let stride = (all.len() / self.share.tasks.max(1) as usize).max(1);
        all.into_iter().cycle().skip(local * stride).take(self.cpus_per_task().min(stride)).collect()
    }

    /// A task's equal part of the step's CPUs, widened to the whole cores or sockets that it touches.
    fn cpus(&self, local: usize) -> Vec<u32> {
        let to = self.program.cpu_binding.as_ref().map_or(BindTo::Auto, pb::CpuBinding::to);
        let (all, tasks): (Vec<_>, _) =
            (bits(&self.share.cpu_mask).collect(), self.share.tasks.max(1) as usize);
        let confines = self.warden.settings().cpus() != pb::CpuConfinement::None;
        let (node, per_socket) = (self.warden.node(), self.cpus_per_socket());
        let unit = match to {
            BindTo::Auto if confines && tasks > 1 && tasks * self.cpus_per_task() == all.len() => 1,
            BindTo::Auto | BindTo::None | BindTo::List => return Vec::new(),
            BindTo::Threads => 1,
            BindTo::Cores => (per_socket / node.cores_per_socket.max(1) as usize).max(1),
            BindTo::Sockets => per_socket,
        };
        let own = Vec::from_iter(self.part_of_cpus(local).into_iter().map(|cpu| cpu / unit));
        let mut mask = vec![0_u8; self.share.cpu_mask.len()];
        all.iter().filter(|&cpu| own.contains(&(cpu / unit))).for_each(|cpu| mask[cpu / 8] |= 1 << (cpu % 8));
        self.warden.host_cpus(&mask)
    }
}
