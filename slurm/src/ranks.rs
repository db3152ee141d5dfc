//! Which of a step's ranks run on which node.

use std::ops::Range;

/// Runs of ranks, ascending, each with its node's index. `counts` has each node's tasks. Nodes take `plane`
/// ranks in turn, or with zero all theirs at once.
pub fn blocks(counts: &[u32], plane: u32) -> impl Iterator<Item = (usize, Range<u32>)> {
    let turn = if plane == 0 { u32::MAX } else { plane };
    let rounds = counts.iter().max().map_or(0, |most| most.div_ceil(turn));
    let sizes = (0..rounds).flat_map(move |round| {
        counts.iter().map(move |count| count.saturating_sub(round * turn).min(turn)).enumerate()
    });
    sizes.filter(|&(_, size)| size > 0).scan(0_u32, |next, (node, size)| {
        let first = std::mem::replace(next, next.saturating_add(size));
        Some((node, first..*next))
    })
}

/// The ranks of each node.
pub fn by_node(counts: &[u32], plane: u32) -> Vec<Vec<u32>> {
    let mut nodes = vec![Vec::new(); counts.len()];
    blocks(counts, plane).for_each(|(node, ranks)| nodes[node].extend(ranks));
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_cyclic_and_plane() {
        assert_eq!(by_node(&[3, 2], 0), [vec![0, 1, 2], vec![3, 4]]);
        assert_eq!(by_node(&[3, 1], 1), [vec![0, 2, 3], vec![1]]);
        assert_eq!(by_node(&[4, 3], 2), [vec![0, 1, 4, 5], vec![2, 3, 6]]);
    }
}
