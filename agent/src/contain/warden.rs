//! The agent's side of containment: from a job's share of the node to the bounds that a supervisor sets.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use berth_proto as pb;
use berth_slurm::env::Environment;
use berth_slurm::limits;

use super::hardware::Hardware;
use super::{devices, hierarchy};
use crate::launcher::Attempt;

const GPU: &str = "gpu";
/// A node may lack this share of its configured memory, as firmware and kernels take more or less.
const MEMORY_TOLERANCE_PERCENT: u64 = 10;

/// A node that shares its host with others, as those of `berth up` do, and is taken at its word.
#[derive(Clone, Debug)]
pub struct SharedHost {
    /// How many CPUs the nodes before it have. Its own follow theirs, round and round the host's.
    pub first_cpu: u32,
    /// Where berth's commands are, since they are not installed.
    pub commands: PathBuf,
}

pub struct Warden {
    hardware: Hardware,
    cgroups: pb::Cgroups,
    powers: pb::Powers,
    shared: Option<SharedHost>,
    /// Tells this node's cgroups and directories from those of other nodes on the host.
    prefix: String,
    kept_dirs: Vec<Vec<u8>>,
    node: pb::NodeDef,
    settings: pb::NodeSettings,
}

pub fn bits(mask: &[u8]) -> impl Iterator<Item = usize> {
    (0..mask.len() * 8).filter(|bit| mask.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1))
}

fn list(numbers: impl Iterator<Item = usize>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

impl Warden {
    /// `needed` are the directories that every job must be able to reach.
    pub fn new(incarnation: &str, shared: Option<SharedHost>, needed: &[&Path]) -> Self {
        let (cgroups, powers) = hierarchy::probe();
        // The commands are links to this program.
        let program = std::env::current_exe().unwrap_or_default();
        let commands =
            shared.iter().flat_map(|shared| [Some(shared.commands.as_path()), program.parent()]).flatten();
        let needed = needed.iter().copied().chain(commands);
        let mut kept_dirs: Vec<_> = needed.map(|dir| dir.as_os_str().as_bytes().to_vec()).collect();
        // Outer ones first, or they would hide the mounts of inner ones.
        kept_dirs.sort();
        Self {
            hardware: Hardware::detect(),
            cgroups,
            powers,
            shared,
            prefix: format!("berth.{}", incarnation.rsplit('/').next().unwrap_or_default()),
            kept_dirs,
            node: pb::NodeDef::default(),
            settings: pb::NodeSettings::default(),
        }
    }

    pub fn inventory(&self) -> pb::Inventory {
        let (shares_host, powers) = (self.shared.is_some(), Some(self.powers));
        pb::Inventory { shares_host, powers, ..self.hardware.inventory.clone() }
    }

    pub fn set_up(&mut self, node: pb::NodeDef, settings: pb::NodeSettings) {
        (self.node, self.settings) = (node, settings);
    }

    pub fn settings(&self) -> &pb::NodeSettings {
        &self.settings
    }

    pub fn node(&self) -> &pb::NodeDef {
        &self.node
    }

    pub fn commands_dir(&self) -> Option<&Path> {
        self.shared.as_ref().map(|shared| shared.commands.as_path())
    }

    /// Hardware that the configuration promises and the host lacks.
    pub fn shortfall(&self) -> Option<String> {
        let (found, node) = (&self.hardware.inventory, &self.node);
        let files: Vec<_> = self.gpu_files().flatten().collect();
        let missing: Vec<_> = files.iter().copied().filter(|file| devices::named(file).is_none()).collect();
        let (promised, seen) = (self.gpu_files().count(), found.gpus.len());
        let wanted_mb = node.memory_mb.max(node.configured_memory_mb);
        if self.shared.is_some() {
            None
        } else if found.cpus < node.cpus {
            Some(format!("Low CPU count ({} < {})", found.cpus, node.cpus))
        } else if found.memory_mb < wanted_mb - wanted_mb / 100 * MEMORY_TOLERANCE_PERCENT {
            Some(format!("Low RealMemory ({} < {wanted_mb})", found.memory_mb))
        } else if let Some(first) = missing.first() {
            let present = promised - missing.len();
            Some(format!(
                "gres/gpu count reported lower than configured ({present} < {promised}): no {first}"
            ))
        } else {
            (files.len() < promised)
                .then(|| format!("gres/gpu count reported lower than configured ({seen} < {promised})"))
        }
    }

    /// Each of the node's GPUs: its configured file, or else that of the host's GPU in the same place.
    fn gpu_files(&self) -> impl Iterator<Item = Option<&str>> {
        let kinds = self.node.gres.iter().filter(|gres| gres.name == GPU);
        let configured = kinds.flat_map(|gres| (0..gres.count as usize).map(|at| gres.files.get(at)));
        let found = |at| self.hardware.inventory.gpus.get(at).map(|gpu: &pb::Gpu| &gpu.file);
        configured.enumerate().map(move |(at, file)| file.or(found(at)).map(String::as_str))
    }

    /// The kernel's numbers for some of the node's CPUs, given as a mask like a share's.
    pub fn host_cpus(&self, mask: &[u8]) -> Vec<u32> {
        let (cores, node) = (&self.hardware.cores, &self.node);
        let has_threads = node.threads_per_core > 1
            && node.sockets.saturating_mul(node.cores_per_socket).saturating_mul(node.threads_per_core)
                == node.cpus;
        let units: Vec<&[u32]> = if !has_threads && node.cpus as usize <= cores.len() {
            cores.iter().map(Vec::as_slice).collect()
        } else {
            cores.iter().flat_map(|threads| threads.chunks(1)).collect()
        };
        let first = self.shared.as_ref().map_or(0, |shared| shared.first_cpu as usize);
        let unit = |cpu: usize| units.get((first + cpu).checked_rem(units.len())?).copied();
        let mut cpus: Vec<u32> = bits(mask).filter_map(unit).flatten().copied().collect();
        cpus.sort_unstable();
        cpus.dedup();
        cpus
    }

    fn memory_limit(&self, given_mb: u64) -> Option<pb::MemoryLimit> {
        let bytes = |percent: u32| given_mb.saturating_mul(1 << 20).saturating_mul(percent.into()) / 100;
        // Slurm gives 1 MB to a node whose memory is not stated.
        let is_stated = self.node.memory_mb > 1 && given_mb > 0;
        (self.settings.confine_memory && self.powers.memory && is_stated).then(|| pb::MemoryLimit {
            bytes: bytes(self.settings.memory_percent)
                .max(self.settings.min_memory_mb.saturating_mul(1 << 20)),
            swap_bytes: self.settings.swap_percent.map(bytes),
        })
    }

    fn confines_devices(&self) -> bool {
        self.settings.confine_devices && self.powers.devices
    }

    /// The bounds of `step` ("batch", or "step_3"), which has `own` of its job's share of this node.
    /// `submitted` is the environment that carries its submitter's resource limits.
    pub fn confine(
        &self,
        attempt: Attempt,
        step: &str,
        job: &pb::Share,
        own: &pb::Share,
        submitted: &[u8],
    ) -> pb::Confinement {
        let mut cgroups = self.cgroups.clone();
        if self.settings.cpus() != pb::CpuConfinement::Cpuset || !self.powers.cpus {
            (cgroups.cpuset, cgroups.unified_cpuset) = (String::new(), false);
        }
        let is_bound = self.settings.cpus() != pb::CpuConfinement::None;
        let cpus = if is_bound { self.host_cpus(&own.cpu_mask) } else { Vec::new() };
        let others = self
            .gpu_files()
            .enumerate()
            .filter(|(at, _)| self.confines_devices() && own.gpu_mask >> at & 1 == 0);
        let limits = limits::of_job(submitted, &self.settings.withheld_limits).into_iter();
        pb::Confinement {
            job: format!("{}.job_{}.{}", self.prefix, attempt.job, attempt.number),
            step: step.into(),
            cgroups: Some(cgroups),
            cpus: if cpus.len() < self.hardware.inventory.cpus as usize { cpus } else { Vec::new() },
            job_memory: self.memory_limit(job.memory_mb),
            step_memory: self.memory_limit(own.memory_mb).filter(|_| own.memory_mb < job.memory_mb),
            denied_devices: others.filter_map(|(_, file)| devices::named(file?)).collect(),
            private_tmp: if self.powers.mounts { self.settings.private_tmp.clone() } else { String::new() },
            kept_dirs: if self.settings.private_tmp.is_empty() { Vec::new() } else { self.kept_dirs.clone() },
            limits: limits
                .map(|(resource, soft)| pb::ResourceLimit { resource: resource as u32, soft })
                .collect(),
        }
    }

    /// The node's indexes for the GPUs of a mask.
    pub fn gpu_indexes(mask: u64) -> String {
        list(bits(&mask.to_le_bytes()))
    }

    /// Tells a process that it is to use the GPUs `used`, of the GPUs `cell` that its cell has. Where the
    /// others are out of its reach, the vendors' libraries count from 0 among those that are not.
    pub fn set_gpu_variables(&self, variables: &mut Environment, cell: u64, used: u64) {
        if used == 0 {
            return;
        }
        let is_hidden =
            self.confines_devices() && self.gpu_files().all(|file| file.and_then(devices::named).is_some());
        let visible = if is_hidden {
            list(
                bits(&cell.to_le_bytes())
                    .enumerate()
                    .filter(|(_, gpu)| used >> gpu & 1 == 1)
                    .map(|(at, _)| at),
            )
        } else {
            Self::gpu_indexes(used)
        };
        for name in ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"] {
            variables.set_bytes(name, visible.as_bytes());
        }
        variables.set_bytes("SLURM_GPUS_ON_NODE", cell.count_ones().to_string().as_bytes());
    }
}
