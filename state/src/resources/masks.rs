//! Which of a node's CPUs and GPUs a job gets, once the scheduler has said how many.

use berth_proto as pb;

use super::GPU;
use crate::site::threads_per_cpu_core;

/// A node's CPUs and GPUs that are in use.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Masks {
    /// With no zero byte at the end.
    cpus: Vec<u8>,
    gpus: u64,
}

fn is_set(mask: &[u8], bit: u32) -> bool {
    mask.get(bit as usize / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
}

fn set(mask: &mut Vec<u8>, bit: u32) {
    let at = bit as usize / 8;
    mask.resize(mask.len().max(at + 1), 0);
    mask[at] |= 1 << (bit % 8);
}

impl Masks {
    /// Marks a share's CPUs and GPUs as used, or as free again.
    pub fn toggle(&mut self, share: &pb::Share) {
        self.cpus.resize(self.cpus.len().max(share.cpu_mask.len()), 0);
        self.cpus.iter_mut().zip(&share.cpu_mask).for_each(|(all, own)| *all ^= own);
        while self.cpus.pop_if(|byte| *byte == 0).is_some() {}
        self.gpus ^= share.gpu_mask;
    }

    /// Fills in a share's masks from what is free: its GPUs, and then CPUs near them.
    pub fn assign(&self, node: &pb::NodeDef, share: &mut pb::Share, tasks_per_socket: u32) {
        let (mut first, mut near) = (0, Vec::new());
        share.gpu_mask = 0;
        for (slot, gres) in node.gres.iter().enumerate().filter(|(_, gres)| gres.name == GPU) {
            let wanted = share.gres.get(slot).map_or(0, |&count| count as usize);
            let free = (first..first + gres.count).filter(|gpu| self.gpus >> gpu & 1 == 0);
            share.gpu_mask = free.take(wanted).fold(share.gpu_mask, |mask, gpu| mask | 1 << gpu);
            near.extend(gres.sockets.iter().filter(|_| wanted > 0));
            first += gres.count;
        }
        let on_socket = match tasks_per_socket {
            0 => u32::MAX,
            tasks => tasks.saturating_mul(share.cpus.div_ceil(share.tasks.max(1))),
        };
        share.cpu_mask = self.pick_cpus(node, share.cpus, on_socket, &near);
    }

    /// Whole cores while the job needs that many threads, from the fullest socket that holds it all. A
    /// socket gives more than `on_socket` only if the others have too few free.
    fn pick_cpus(&self, node: &pb::NodeDef, count: u32, on_socket: u32, near: &[u32]) -> Vec<u8> {
        let threads = threads_per_cpu_core(node);
        let per_socket = (node.cpus / node.sockets.max(1)).max(1).next_multiple_of(threads);
        let cpus_of = |socket: u32| socket * per_socket..node.cpus.min((socket + 1) * per_socket);
        let free_among = |cpus: std::ops::Range<u32>| cpus.filter(|&cpu| !is_set(&self.cpus, cpu));
        let mut sockets: Vec<u32> = (0..node.cpus.div_ceil(per_socket)).collect();
        sockets.sort_by_cached_key(|socket| {
            let free = free_among(cpus_of(*socket)).count();
            (!near.contains(socket), free == 0, free < count as usize, free.abs_diff(count as usize))
        });
        let cores = || sockets.iter().flat_map(|&socket| cpus_of(socket).step_by(threads as usize));
        let free_in = |core: u32| free_among(core..node.cpus.min(core + threads));
        let is_whole = |core: &u32| free_in(*core).count() == threads as usize;

        let mut mask = Vec::new();
        let mut missing = count;
        let within_bound = sockets.iter().flat_map(|&socket| {
            cpus_of(socket)
                .step_by(threads as usize)
                .filter(is_whole)
                .take(on_socket.div_ceil(threads) as usize)
        });
        let whole = within_bound.take((count / threads) as usize);
        for cpu in whole.chain(cores().filter(|core| !is_whole(core))).chain(cores()).flat_map(free_in) {
            if missing == 0 {
                break;
            }
            missing -= u32::from(!is_set(&mask, cpu));
            set(&mut mask, cpu);
        }
        mask
    }
}
