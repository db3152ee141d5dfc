//! How a new process gets into a cell. Nothing here allocates, locks or panics, so all of it is safe
//! between `fork` or `vfork` and `exec`.

use std::ffi::CStr;
use std::fs::File;

use berth_proto as pb;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, CpuSet, sched_setaffinity, unshare};
use nix::unistd::{Pid, write};

use super::scratch::Bind;

const NONE: Option<&CStr> = None;

#[derive(Default)]
pub struct Door {
    pub(super) cgroups: Vec<File>,
    pub(super) affinity: Option<CpuSet>,
    pub(super) binds: Vec<Bind>,
    pub(super) limits: Vec<pb::ResourceLimit>,
}

impl Door {
    /// Call this first, while the process has the supervisor's rights and descriptors.
    pub fn enter(&self) -> nix::Result<()> {
        for file in &self.cgroups {
            write(file, b"0")?;
        }
        if let Some(cpus) = &self.affinity {
            sched_setaffinity(Pid::from_raw(0), cpus)?;
        }
        if !self.binds.is_empty() {
            unshare(CloneFlags::CLONE_NEWNS)?;
            // Mounts still come in, as an automounter's must, but none goes out.
            mount(NONE, c"/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
        }
        for (source, target) in &self.binds {
            mount(
                Some(source.as_c_str()),
                target.as_c_str(),
                NONE,
                MsFlags::MS_BIND | MsFlags::MS_REC,
                NONE,
            )?;
        }
        Ok(())
    }

    /// Gives the process its submitter's soft limits, as far as the node's hard ones allow. Call this
    /// last, since they may forbid what comes before `exec`.
    pub fn limit(&self) {
        for &pb::ResourceLimit { resource, soft } in &self.limits {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: the calls only write and read `limit`.
            unsafe {
                if libc::getrlimit(resource as _, &mut limit) == 0 {
                    limit.rlim_cur = soft.min(limit.rlim_max);
                    libc::setrlimit(resource as _, &limit);
                }
            }
        }
    }
}
