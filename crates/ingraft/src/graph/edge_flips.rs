//! Edges added to a graph and removed from it. A flip is a pair of nodes, with the lower one first.

use std::sync::Arc;

use ingraft_tensor::CsrBuilder;

use super::{Graph, build_symmetric_adjacency};
use crate::Result;
use crate::error::ensure;

impl Graph {
    /// Whether an edge joins `u` and `v`. A node outside the graph has none.
    pub fn has_edge(&self, u: usize, v: usize) -> bool {
        let get_row = || &self.adjacency.indices()[self.adjacency.get_row_range(u)];
        u.max(v) < self.nodes() && get_row().binary_search(&(v as u32)).is_ok()
    }

    /// The number of pairs of distinct nodes.
    pub fn count_pairs(&self) -> usize {
        self.nodes() * (self.nodes() - 1) / 2
    }

    /// Fails unless `flips` are distinct pairs of this graph's nodes.
    pub(crate) fn check_edge_flips(&self, flips: &[(usize, usize)]) -> Result<()> {
        let mut pairs = Vec::from_iter(flips.iter().map(|&(u, v)| (u.min(v), u.max(v))));
        pairs.sort_unstable();
        for (index, &(u, v)) in pairs.iter().enumerate() {
            ensure!(u < v && v < self.nodes(), OverBudget, "({u}, {v}) is not a pair of old nodes");
            ensure!(
                pairs.get(index + 1) != Some(&(u, v)),
                OverBudget,
                "({u}, {v}) is flipped twice"
            );
        }
        Ok(())
    }

    /// This graph without those of `flips` that are edges, and with the others.
    pub(crate) fn apply_edge_flips(&self, flips: &[(usize, usize)]) -> Self {
        let flipped = build_symmetric_adjacency(self.nodes(), flips).0;
        let mut adjacency = CsrBuilder::new(self.nodes(), self.adjacency.nnz() + flipped.nnz());
        for node in 0..self.nodes() {
            if flipped.get_row_range(node).is_empty() {
                adjacency.push_row(self.adjacency.row(node));
                continue;
            }
            let mut entries = Vec::from_iter(self.adjacency.row(node).chain(flipped.row(node)));
            entries.sort_by_key(|entry| entry.0);
            let runs = entries.chunk_by(|first, second| first.0 == second.0);
            adjacency.push_row(runs.filter(|run| run.len() == 1).map(|run| run[0]));
        }
        Self { adjacency: Arc::new(adjacency.into_csr()), ..self.clone() }
    }

    /// The flips that turn this graph's edges into those of `other`, in ascending order.
    pub(crate) fn list_edge_flips(&self, other: &Self) -> Vec<(usize, usize)> {
        self.apply_edge_flips(&Vec::from_iter(other.iter_edges())).iter_edges().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flips_add_and_remove_edges() {
        let path = Graph::new(4, &[(0, 1), (1, 2), (2, 3)], None).unwrap();
        let flipped = path.apply_edge_flips(&[(2, 1), (0, 3)]);
        assert_eq!(Vec::from_iter(flipped.iter_edges()), [(0, 1), (0, 3), (2, 3)]);
        assert_eq!(path.list_edge_flips(&flipped), [(0, 3), (1, 2)]);
        for flips in [&[(1, 1)][..], &[(0, 4)], &[(0, 2), (2, 0)]] {
            assert!(path.check_edge_flips(flips).is_err(), "{flips:?}");
        }
    }
}
