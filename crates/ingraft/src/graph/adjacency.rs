//! The symmetric adjacency matrix of a list of arcs.

use std::ops::Range;

use ingraft_tensor::{Csr, CsrBuilder};
use rayon::prelude::*;

/// The most ranges of nodes that are built in parallel. Each takes its own passes over the arcs.
const MAX_RANGE_COUNT: usize = 8;
/// Shorter lists are built by one thread.
const MIN_PARALLEL_ARCS: usize = 1 << 14;

/// How a list of arcs differs from one that has each edge once in each direction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ArcCounts {
    pub one_way: usize,
    pub repeated: usize,
    pub loops: usize,
}

/// The rows of `nodes`, each sorted and without repeats.
fn build_rows(nodes: Range<usize>, node_count: usize, arcs: &[(usize, usize)]) -> (Csr, ArcCounts) {
    // Other nodes share one last slot, which avoids an unpredictable branch.
    let get_slot = |node: usize| node.wrapping_sub(nodes.start).min(nodes.len());
    let mut ends = vec![0; nodes.len() + 1];
    for &(source, target) in arcs {
        ends[get_slot(source)] += 1;
        ends[get_slot(target)] += 1;
    }
    let mut total = 0;
    for end in &mut ends[..nodes.len()] {
        total += std::mem::replace(end, total);
    }
    ends[nodes.len()] = total;
    // An entry is twice the neighbour, plus 1 if the arc was listed in the other direction.
    let mut entries = vec![0; total + 1];
    for &(source, target) in arcs {
        for (node, entry) in [(source, 2 * target), (target, 2 * source + 1)] {
            let slot = get_slot(node);
            entries[ends[slot]] = entry as u32;
            ends[slot] += usize::from(slot < nodes.len());
        }
    }
    let (mut rows, mut counts) = (CsrBuilder::new(node_count, total), ArcCounts::default());
    let mut start = 0;
    for (node, end) in nodes.clone().zip(ends) {
        let row = &mut entries[std::mem::replace(&mut start, end)..end];
        row.sort_unstable();
        rows.push_row(row.chunk_by(|a, b| a / 2 == b / 2).filter_map(|copies| {
            let neighbour = copies[0] as usize / 2;
            let listed_count = copies.iter().filter(|&entry| entry % 2 == 0).count();
            if neighbour == node {
                counts.loops += listed_count;
                return None;
            }
            counts.one_way += usize::from(listed_count == 0);
            counts.repeated += listed_count.saturating_sub(1);
            Some((neighbour, 1.0))
        }));
    }
    (rows.into_csr(), counts)
}

/// The adjacency matrix of `arcs` between `node_count` nodes, without loops or repeats.
pub(super) fn build_symmetric_adjacency(
    node_count: usize,
    arcs: &[(usize, usize)],
) -> (Csr, ArcCounts) {
    if arcs.len() < MIN_PARALLEL_ARCS {
        return build_rows(0..node_count, node_count, arcs);
    }
    let range_count = rayon::current_num_threads().min(MAX_RANGE_COUNT);
    let get_start = |index: usize| index * node_count / range_count;
    let build_range = |index| build_rows(get_start(index)..get_start(index + 1), node_count, arcs);
    let parts: Vec<_> = (0..range_count).into_par_iter().map(build_range).collect();
    let sum = |get: fn(&ArcCounts) -> usize| parts.iter().map(|part| get(&part.1)).sum();
    let counts = ArcCounts {
        one_way: sum(|counts| counts.one_way),
        repeated: sum(|counts| counts.repeated),
        loops: sum(|counts| counts.loops),
    };
    (Csr::stack_rows(&Vec::from_iter(parts.iter().map(|part| &part.0))), counts)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use ingraft_tensor::Seed;

    use super::*;

    #[test]
    fn adjacency_and_counts_match_a_set_of_the_arcs() {
        let draw_node = |index| (Seed::new(0).draw_uniform(index) * 301.0) as usize;
        for arc_count in [0, 500, 2 * MIN_PARALLEL_ARCS] {
            let arcs = (0..arc_count).map(|arc| (draw_node(2 * arc), draw_node(2 * arc + 1)));
            let arcs = Vec::from_iter(arcs);
            let listed = BTreeSet::from_iter(arcs.iter().copied().filter(|(u, v)| u != v));
            let both = BTreeSet::from_iter(listed.iter().flat_map(|&(u, v)| [(u, v), (v, u)]));
            let loops = arcs.iter().filter(|(u, v)| u == v).count();
            let (one_way, repeated) = (both.len() - listed.len(), arc_count - loops - listed.len());
            let (adjacency, counts) = build_symmetric_adjacency(303, &arcs);
            assert_eq!(counts, ArcCounts { one_way, repeated, loops });
            assert!(adjacency.iter_entries().map(|(u, v, _)| (u, v)).eq(both));
            assert_eq!(adjacency.rows(), 303);
        }
    }
}
