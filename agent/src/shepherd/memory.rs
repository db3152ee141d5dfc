//! The NUMA policy of `--mem-bind`.

use berth_proto::{self as pb, BindingKind};
use nix::errno::Errno;

pub struct Policy {
    mode: libc::c_int,
    nodes: u64,
}

impl Policy {
    /// For a node's task with this index. `None` leaves the policy as it is.
    pub fn of(binding: &pb::Binding, local: usize) -> Option<Self> {
        let (mode, nodes) = match binding.kind() {
            BindingKind::Near => (libc::MPOL_LOCAL, 0),
            BindingKind::Masks if binding.prefer => (libc::MPOL_PREFERRED, binding.mask_of(local)),
            BindingKind::Masks => (libc::MPOL_BIND, binding.mask_of(local)),
            _ => return None,
        };
        Some(Self { mode, nodes })
    }

    /// Its kind and its mask, as `--mem-bind=verbose` prints them.
    pub fn describe(policy: Option<&Self>) -> (&'static str, u64) {
        policy.map_or(("NONE", 0), |policy| (if policy.nodes == 0 { "LOC" } else { "MASK" }, policy.nodes))
    }

    /// Binds the calling thread, and what it goes on to run. Makes only a system call.
    pub fn enter(&self) -> nix::Result<()> {
        // The kernel reads one bit less than it is told of.
        let bits = libc::c_ulong::from(u64::BITS + 1);
        // SAFETY: the mask holds the 64 bits that the kernel reads.
        let result =
            unsafe { libc::syscall(libc::SYS_set_mempolicy, self.mode, &raw const self.nodes, bits) };
        match Errno::result(result) {
            // A kernel without NUMA has only local memory.
            Ok(_) | Err(Errno::ENOSYS) => Ok(()),
            Err(cause) => Err(cause),
        }
    }
}
