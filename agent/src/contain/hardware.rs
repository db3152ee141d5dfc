//! What this host has, as far as the agent may use it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use berth_proto as pb;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::processes::figure_kb;

const AMD: &str = "0x1002";

pub struct Hardware {
    /// The kernel's numbers for the threads of each core, socket by socket.
    pub cores: Vec<Vec<u32>>,
    pub inventory: pb::Inventory,
}

fn number(path: PathBuf) -> Option<u32> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The entries of a directory that are named `prefix` and a number, by that number.
fn numbered(dir: &Path, prefix: &str) -> BTreeMap<u32, PathBuf> {
    let entry = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?, entry.path()))
    };
    fs::read_dir(dir).into_iter().flatten().flatten().filter_map(entry).collect()
}

impl Hardware {
    pub fn detect() -> Self {
        let allowed = sched_getaffinity(Pid::from_raw(0)).ok();
        let is_allowed = |cpu: u32| match &allowed {
            Some(allowed) => (cpu as usize) < CpuSet::count() && allowed.is_set(cpu as usize) == Ok(true),
            None => true,
        };
        Self::read(Path::new("/"), is_allowed)
    }

    fn read(root: &Path, is_allowed: impl Fn(u32) -> bool) -> Self {
        // Core ids repeat from die to die, so a core goes by its first thread.
        let mut cores = BTreeMap::<(u32, u32), Vec<u32>>::new();
        for (cpu, dir) in numbered(&root.join("sys/devices/system/cpu"), "cpu") {
            let siblings = fs::read_to_string(dir.join("topology/thread_siblings_list"));
            let Some(siblings) = siblings.ok().filter(|_| is_allowed(cpu)) else { continue };
            let socket = number(dir.join("topology/physical_package_id")).unwrap_or(0);
            cores.entry((socket, first_of(&siblings).unwrap_or(cpu))).or_default().push(cpu);
        }
        if cores.is_empty() {
            let cpus = (0..CpuSet::count() as u32).filter(|&cpu| is_allowed(cpu));
            cores.extend(cpus.map(|cpu| ((0, cpu), vec![cpu])));
        }
        let sockets: BTreeSet<u32> = cores.keys().map(|&(socket, _)| socket).collect();
        let socket_near = |device: PathBuf| {
            let cpu = first_of(&fs::read_to_string(device.join("local_cpulist")).ok()?)?;
            let (&(socket, _), _) = cores.iter().find(|(_, threads)| threads.contains(&cpu))?;
            Some(sockets.range(..socket).count() as u32)
        };
        let gpus = gpus(root)
            .into_iter()
            .map(|(file, device)| pb::Gpu { file, socket: device.and_then(socket_near) });
        let inventory = pb::Inventory {
            cpus: cores.values().map(Vec::len).sum::<usize>() as u32,
            sockets: sockets.len() as u32,
            cores: cores.len() as u32,
            memory_mb: figure_kb(&root.join("proc/meminfo"), "MemTotal:").unwrap_or(0) >> 10,
            gpus: gpus.collect(),
            ..Default::default()
        };
        Self { cores: cores.into_values().collect(), inventory }
    }
}

/// Of a list such as `4-7,12`.
fn first_of(cpus: &str) -> Option<u32> {
    cpus.trim().split([',', '-']).next()?.parse().ok()
}

/// Each GPU's file and its directory in sysfs, by PCI address: the order in which vendors' tools count.
fn gpus(root: &Path) -> Vec<(String, Option<PathBuf>)> {
    let cards = fs::read_dir(root.join("proc/driver/nvidia/gpus")).into_iter().flatten().flatten();
    let addresses: BTreeMap<u32, PathBuf> = cards
        .filter_map(|card| {
            let text = fs::read_to_string(card.path().join("information")).ok()?;
            let minor =
                text.lines().find_map(|line| line.strip_prefix("Device Minor:")?.trim().parse().ok())?;
            Some((minor, root.join("sys/bus/pci/devices").join(card.file_name())))
        })
        .collect();
    let nvidia = numbered(&root.join("dev"), "nvidia").into_keys();
    let nvidia = nvidia.map(|minor| (format!("/dev/nvidia{minor}"), addresses.get(&minor).cloned()));
    // Without ROCm's driver, a card of AMD's is only a display.
    let amd = numbered(&root.join("sys/class/drm"), "renderD").into_iter().filter_map(|(minor, dir)| {
        let is_amd = fs::read_to_string(dir.join("device/vendor")).is_ok_and(|vendor| vendor.trim() == AMD);
        (is_amd && root.join("dev/kfd").exists())
            .then(|| (format!("/dev/dri/renderD{minor}"), dir.join("device").canonicalize().ok()))
    });
    let mut all: Vec<_> = nvidia.chain(amd).collect();
    all.sort_by_key(|(_, device)| device.as_ref().and_then(|dir| dir.file_name().map(ToOwned::to_owned)));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sockets_threads_memory_and_gpus() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        };
        for cpu in 0..8 {
            let dir = format!("sys/devices/system/cpu/cpu{cpu}/topology");
            write(&format!("{dir}/thread_siblings_list"), &format!("{},{}\n", cpu % 4, cpu % 4 + 4));
            write(&format!("{dir}/physical_package_id"), &format!("{}\n", cpu % 2));
        }
        write("sys/devices/system/cpu/cpufreq/boost", "");
        write("proc/meminfo", "MemTotal:        8388608 kB\n");
        for (minor, address, cpus) in [(0, "0000:81:00.0", "1,3"), (1, "0000:01:00.0", "0,2")] {
            write(&format!("dev/nvidia{minor}"), "");
            write(
                &format!("proc/driver/nvidia/gpus/{address}/information"),
                &format!("Device Minor: \t {minor}\n"),
            );
            write(&format!("sys/bus/pci/devices/{address}/local_cpulist"), cpus);
        }
        write("dev/nvidiactl", "");

        let Hardware { cores, inventory } = Hardware::read(root.path(), |_| true);
        assert_eq!(cores, [[0, 4], [2, 6], [1, 5], [3, 7]]);
        assert_eq!(
            (inventory.cpus, inventory.sockets, inventory.cores, inventory.memory_mb),
            (8, 2, 4, 8192)
        );
        let gpus: Vec<_> = inventory.gpus.iter().map(|gpu| (gpu.file.as_str(), gpu.socket)).collect();
        assert_eq!(gpus, [("/dev/nvidia1", Some(0)), ("/dev/nvidia0", Some(1))]);
        assert_eq!(Hardware::read(root.path(), |cpu| cpu % 4 == 1).cores, [[1, 5]]);
    }
}
