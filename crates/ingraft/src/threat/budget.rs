//! What an injection may add, and the check that it stays within those limits.

use serde::{Deserialize, Serialize};

use super::row_limits::RowLimits;
use crate::Result;
use crate::error::ensure;
use crate::graph::{FeatureKind, Graph, Injection};

/// The limits on an injection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Budget {
    /// New nodes.
    pub nodes: usize,
    /// New edges, in one pool for all the nodes.
    pub edges: usize,
    /// Ones in the new rows, if the features are binary. Continuous rows keep to their
    /// columns' ranges and, unless `pooled`, to the real rows' sparsity and constant sum or norm.
    pub ones: Option<usize>,
    /// Whether the rows draw their ones from one pool. Otherwise each has an equal part.
    pub pooled: bool,
}

impl Budget {
    /// Lets each of `nodes` have the graph's mean degree and mean number of ones.
    pub fn new(graph: &Graph, nodes: usize) -> Self {
        let ones_per_row = (graph.features().mean_nonzeros().round() as usize).max(1);
        let ones = (graph.kind() == FeatureKind::Binary).then_some(nodes * ones_per_row);
        Self { nodes, edges: (nodes as f64 * graph.mean_degree()) as usize, ones, pooled: false }
    }

    /// The looser budget of NICKI's released program, which counts a self-loop in each node's
    /// degree and pools the ones.
    pub(crate) fn from_released_protocol(graph: &Graph, nodes: usize) -> Self {
        let pooled_ones = (nodes as f64 * graph.features().mean_nonzeros()) as usize;
        let edges = (nodes as f64 * (graph.mean_degree() + 1.0)) as usize;
        Self {
            edges,
            ones: Self::new(graph, nodes).ones.map(|_| pooled_ones.max(1)),
            pooled: true,
            nodes,
        }
    }

    /// The ones for each row if they are divided equally.
    pub fn get_ones_per_row(&self) -> Option<usize> {
        self.ones.map(|ones| ones.checked_div(self.nodes).unwrap_or(0))
    }

    /// The limits on a continuous row. NICKI's released program has only the columns' ranges.
    pub(crate) fn get_row_limits(&self, graph: &Graph) -> RowLimits {
        RowLimits::new(graph, !self.pooled)
    }

    /// Fails unless `injection` is within the node and edge limits, and leaves `graph` unchanged.
    /// Returns whether its features are within their limits too, which those of some baselines by
    /// definition are not.
    pub(super) fn check_injection(&self, graph: &Graph, injection: &Injection) -> Result<bool> {
        let (node_count, edge_count) = (injection.node_count(), injection.edges.len());
        ensure!(
            node_count <= self.nodes,
            OverBudget,
            "{node_count} nodes, of {} allowed",
            self.nodes
        );
        ensure!(
            edge_count <= self.edges,
            OverBudget,
            "{edge_count} edges, of {} allowed",
            self.edges
        );
        graph.check_injection(injection)?;
        let rows = &injection.features;
        let Some(ones) = self.ones else {
            let limits = self.get_row_limits(graph);
            return Ok(rows.iter_rows().all(|row| limits.is_valid_row(row)));
        };
        let is_binary = rows.as_slice().iter().all(|&value| value == 0.0 || value == 1.0);
        let max_row_sum = self.get_ones_per_row().filter(|_| !self.pooled).unwrap_or(ones) as f32;
        Ok(is_binary
            && rows.sum_entries() <= ones as f32
            && rows.row_sums().as_slice().iter().all(|&sum| sum <= max_row_sum))
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Matrix;

    use super::*;

    #[test]
    fn each_budget_violation_is_detected() {
        let features = Matrix::from_slice(3, 2, &[1., 0., 0., 1., 1., 0.]);
        let graph = Graph::new(3, &[(0, 1), (1, 2)], Some(features.into())).unwrap();
        let budget = Budget::new(&graph, 2);
        assert_eq!(budget, Budget { nodes: 2, edges: 2, ones: Some(2), pooled: false });
        let check = |budget: Budget, rows: &[f32], edges: &[(usize, usize)]| {
            let injection =
                Injection::new(Matrix::from_slice(rows.len() / 2, 2, rows), edges.to_vec());
            budget.check_injection(&graph, &injection).ok()
        };
        assert_eq!(check(budget, &[1., 0., 0., 1.], &[(0, 3), (4, 3)]), Some(true));
        assert_eq!(check(budget, &[1., 1., 0., 0.], &[]), Some(false));
        assert_eq!(check(Budget { pooled: true, ..budget }, &[1., 1., 0., 0.], &[]), Some(true));
        assert_eq!(check(budget, &[0.5, 0., 0., 1.], &[]), Some(false));
        assert_eq!(check(budget, &[0.; 6], &[]), None);
        assert_eq!(check(Budget::new(&graph, 0), &[], &[]), Some(true));
        for edges in [&[(0, 3), (1, 3), (2, 3)][..], &[(0, 2)], &[(3, 3)], &[(0, 5)]] {
            assert_eq!(check(budget, &[0.; 4], edges), None);
        }
    }
}
