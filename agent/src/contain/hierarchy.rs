//! Finds the cgroups beneath which this agent may make its own.

use std::fs;
use std::path::{Path, PathBuf};

use berth_proto as pb;
use nix::unistd::{AccessFlags, Pid, access, geteuid};

use super::cgroup::set;
use super::devices;

/// In version 2 a cgroup that hands out controllers can hold no process, so the agent lives in this leaf.
const LEAF: &str = "berth-agent";

pub fn probe() -> (pb::Cgroups, pb::Powers) {
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let (mounts, own) = (read("/proc/self/mountinfo"), read("/proc/self/cgroup"));
    let writable = |controller| {
        let dir = locate(&mounts, &own, controller).filter(|dir| access(dir, AccessFlags::W_OK).is_ok());
        dir.and_then(|dir| dir.into_os_string().into_string().ok()).unwrap_or_default()
    };
    let (cgroups, powers) = match (writable("freezer"), writable("")) {
        (freezer, unified) if freezer.is_empty() && !unified.is_empty() => version_2(Path::new(&unified)),
        (freezer, _) => {
            let [memory, cpuset, devices] = ["memory", "cpuset", "devices"].map(writable);
            version_1(pb::Cgroups { freezer, memory, cpuset, devices, ..Default::default() })
        }
    };
    (cgroups, pb::Powers { mounts: can_mount(), ..powers })
}

fn version_1(mut cgroups: pb::Cgroups) -> (pb::Cgroups, pb::Powers) {
    if !cgroups.cpuset.is_empty() {
        cgroups.mems = fs::read_to_string(Path::new(&cgroups.cpuset).join("cpuset.mems")).unwrap_or_default();
    }
    let powers = pb::Powers {
        track: !cgroups.freezer.is_empty(),
        cpus: !cgroups.mems.trim().is_empty(),
        memory: !cgroups.memory.is_empty(),
        devices: !cgroups.devices.is_empty() && is_system_administrator(),
        mounts: false,
    };
    (cgroups, powers)
}

fn version_2(own: &Path) -> (pb::Cgroups, pb::Powers) {
    let base =
        own.parent().filter(|parent| own.ends_with(LEAF) && access(*parent, AccessFlags::W_OK).is_ok());
    let base = base.unwrap_or(own);
    // Others' processes are not ours to move. With any there, jobs are tracked but get no controller.
    let is_alone =
        fs::read_to_string(base.join("cgroup.procs")).is_ok_and(|all| all.trim() == Pid::this().to_string());
    if is_alone {
        fs::create_dir(base.join(LEAF)).ok();
        set(&base.join(LEAF), "cgroup.procs", 0).ok();
    }
    let memory = set(base, "cgroup.subtree_control", "+memory").is_ok();
    // Beside processes this would be accepted too, and would leave the cgroup fit only for threads.
    let cpus = memory && set(base, "cgroup.subtree_control", "+cpuset").is_ok();
    let cgroups =
        pb::Cgroups { unified: base.to_string_lossy().into(), unified_cpuset: cpus, ..Default::default() };
    (cgroups, pb::Powers { track: true, cpus, memory, devices: devices::can_filter(), mounts: false })
}

fn can_mount() -> bool {
    geteuid().is_root() && is_system_administrator()
}

/// Root in a container usually lacks CAP_SYS_ADMIN.
fn is_system_administrator() -> bool {
    const CAP_SYS_ADMIN: u32 = 21;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> CAP_SYS_ADMIN & 1 == 1)
}

/// This process's directory for a controller of version 1, or with "" in the unified hierarchy.
fn locate(mountinfo: &str, own: &str, controller: &str) -> Option<PathBuf> {
    let names = |list: &str| list.split(',').any(|name| name == controller);
    let path = own.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        names(controllers).then_some(Path::new(path))
    })?;
    mountinfo.lines().find_map(|line| {
        let (mount, source) = line.split_once(" - ")?;
        let (mut mount, mut source) = (mount.split(' '), source.split(' '));
        let (root, point, kind, options) = (mount.nth(3)?, mount.next()?, source.next()?, source.nth(1)?);
        let matches =
            if controller.is_empty() { kind == "cgroup2" } else { kind == "cgroup" && names(options) };
        let below = path.strip_prefix(root).ok().filter(|below| matches && !below.starts_with(".."))?;
        Some(Path::new(point).components().chain(below.components()).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_its_cgroups_under_joint_and_partial_mounts() {
        let mounts = "1 0 0:1 / /cg/cpu,freezer rw shared:1 - cgroup cgroup rw,cpu,freezer\n\
                      2 0 0:2 /docker/x /cg/memory rw - cgroup cgroup rw,memory\n\
                      3 0 0:3 / /cg/unified rw - cgroup2 cgroup2 rw\n\
                      4 0 0:4 /other /cg/cpuset rw - cgroup cgroup rw,cpuset\n";
        let own = "4:cpuset:/mine\n3:memory:/docker/x/a:b\n2:cpu,freezer:/\n0::/system.slice/berth.service\n";
        let found = ["freezer", "memory", "", "cpuset", "devices"].map(|name| locate(mounts, own, name));
        let expected = ["/cg/cpu,freezer", "/cg/memory/a:b", "/cg/unified/system.slice/berth.service"];
        assert_eq!(found[..3], expected.map(|path| Some(PathBuf::from(path))));
        assert_eq!(found[3..], [None, None]);
    }
}
