//! A relaxed graph as a sparse matrix, for the layers that compute a value for each arc.

use std::sync::Arc;

use ingraft_tensor::{Csr, CsrBuilder, Matrix, Tensor};

use super::{RelaxedGraph, create_ones};

/// Both arcs of every edge and of every candidate pair, and each node's loop.
#[derive(Clone)]
pub(crate) struct WeightedArcs {
    /// Receivers by senders.
    pub pattern: Arc<Csr>,
    /// A column with each entry's weight. That of a loop is 0.
    pub weights: Tensor,
    /// A column with 1 for each entry that is a loop.
    pub loops: Tensor,
    /// Select each entry's receiver, and its sender.
    end_selections: [Arc<Csr>; 2],
}

impl WeightedArcs {
    pub fn new(relaxed: &RelaxedGraph) -> Self {
        let RelaxedGraph { graph, pairs, changes, adjacency, .. } = relaxed;
        let node_count = relaxed.count_nodes();
        let added = pairs
            .iter()
            .enumerate()
            .filter(|(_, pair)| !graph.has_edge(pair.0 as usize, pair.1 as usize));
        let ends = Vec::from_iter(
            added.flat_map(|(index, &(u, v))| [u, v].map(|end| (end as usize, index, 1.0))),
        );
        let incidence = Csr::from_entries((node_count, pairs.len()), ends.into_iter());
        let arc_count = adjacency.nnz() + incidence.nnz() + node_count;
        let (mut pattern, mut pair_selection) =
            (CsrBuilder::new(node_count, arc_count), CsrBuilder::new(pairs.len(), arc_count));
        for node in 0..node_count {
            let find_pair = |other: usize| {
                pairs.binary_search(&(node.min(other) as u32, node.max(other) as u32)).ok()
            };
            let old =
                adjacency.row(node).map(|(sender, weight)| (sender, weight, find_pair(sender)));
            let get_other_end = |index: usize| (pairs[index].0 ^ pairs[index].1) as usize ^ node;
            let new =
                incidence.row(node).map(|(index, _)| (get_other_end(index), 0.0, Some(index)));
            pattern.push_row(old.chain(new).chain([(node, 0.0, None)]).map(
                |(sender, weight, pair)| {
                    pair_selection.push_row(pair.map(|index| (index, 1.0)));
                    (sender, weight)
                },
            ));
        }
        let pattern = Arc::new(pattern.into_csr());
        let (receivers, senders): (Vec<_>, Vec<_>) =
            pattern.iter_entries().map(|(i, j, _)| (i, j)).unzip();
        let weights = Arc::new(pair_selection.into_csr()).matmul(changes)
            + &Matrix::from_column(pattern.values()).into();
        Self {
            loops: Matrix::from_fn(arc_count, 1, |arc, _| (receivers[arc] == senders[arc]).into())
                .into(),
            end_selections: [receivers, senders]
                .map(|nodes| Arc::new(Csr::from_selection(node_count, nodes))),
            pattern,
            weights,
        }
    }

    /// For each node, the sum of the column `values` over the arcs that it receives.
    pub fn sum_at_receivers(&self, values: &Tensor) -> Tensor {
        self.pattern.aggregate_messages(values, &create_ones(self.pattern.cols()))
    }

    /// For each arc, its receiver's row of `rows`.
    pub fn gather_receivers(&self, rows: &Tensor) -> Tensor {
        self.end_selections[0].matmul(rows)
    }

    /// For each arc, its sender's row of `rows`.
    pub fn gather_senders(&self, rows: &Tensor) -> Tensor {
        self.end_selections[1].matmul(rows)
    }
}
