//! A graph whose edges and new nodes are differentiable, for attacks on the whole graph.

mod arcs;
mod layers;
mod propagation;
mod verification;

use std::sync::Arc;

use ingraft_tensor::{Csr, Matrix, Tensor};

pub(crate) use arcs::WeightedArcs;
use propagation::Propagation;
pub(crate) use verification::{RelaxedInput, verify_relaxation};

use crate::Result;
use crate::error::ensure;
use crate::graph::{Features, Graph};

/// Pairs of nodes in ascending order, each with its lower node first.
pub type NodePairs = Arc<[(u32, u32)]>;

/// A graph with new nodes, in which the weights of some pairs differ from 1 for an edge and from 0
/// for any other pair.
#[derive(Clone)]
pub struct RelaxedGraph {
    graph: Graph,
    new_rows: Tensor,
    pairs: NodePairs,
    changes: Tensor,
    /// The edges of `graph`, with an empty row for each new node.
    adjacency: Arc<Csr>,
}

impl RelaxedGraph {
    /// `graph` with a new node for each of `new_rows`. The column `changes` has the amount that is
    /// added to the weight of each of `pairs`, so it is from −1 to 0 for an edge.
    pub fn new(graph: &Graph, new_rows: Tensor, pairs: NodePairs, changes: Tensor) -> Result<Self> {
        let node_count = graph.nodes() + new_rows.rows();
        ensure!(
            pairs.is_sorted_by(|first, second| first < second)
                && pairs.iter().all(|&(u, v)| u < v && (v as usize) < node_count),
            Invalid,
            "pairs must be distinct and ascending, with u < v < {node_count} in each"
        );
        let actual = (changes.shape(), new_rows.cols());
        let expected = ((pairs.len(), 1), graph.features().cols());
        ensure!(
            actual == expected,
            Invalid,
            "the shape of changes and the width of new_rows are {actual:?}, not {expected:?}"
        );
        let adjacency = match new_rows.rows() {
            0 => graph.adjacency().clone(),
            _ => Arc::new(Csr::from_entries(
                (node_count, node_count),
                graph.adjacency().iter_entries(),
            )),
        };
        Ok(Self { graph: graph.clone(), new_rows, pairs, changes, adjacency })
    }

    /// `graph` with changed weights and no new node.
    pub fn from_pairs(graph: &Graph, pairs: NodePairs, changes: Tensor) -> Result<Self> {
        Self::new(graph, Matrix::zeros(0, graph.features().cols()).into(), pairs, changes)
    }

    /// `graph` with new nodes, whose `edges` are fixed.
    pub fn from_injection(graph: &Graph, rows: Tensor, edges: &[(usize, usize)]) -> Result<Self> {
        let mut pairs =
            Vec::from_iter(edges.iter().map(|&(u, v)| (u.min(v) as u32, u.max(v) as u32)));
        pairs.sort_unstable();
        Self::new(graph, rows, pairs.into(), Matrix::from_value(edges.len(), 1, 1.0).into())
    }

    /// `graph` as it is.
    pub(crate) fn from_graph(graph: &Graph) -> Result<Self> {
        Self::from_pairs(graph, NodePairs::default(), Matrix::zeros(0, 1).into())
    }

    /// The graph before any change.
    pub fn get_graph(&self) -> &Graph {
        &self.graph
    }

    /// The features of the new nodes.
    pub fn get_new_rows(&self) -> &Tensor {
        &self.new_rows
    }

    /// The pairs whose weights change, and the changes.
    pub fn get_changes(&self) -> (&NodePairs, &Tensor) {
        (&self.pairs, &self.changes)
    }

    /// The number of old and new nodes.
    pub fn count_nodes(&self) -> usize {
        self.adjacency.rows()
    }

    /// The features of all nodes, without gradients.
    pub(crate) fn copy_features(&self) -> Features {
        match self.new_rows.rows() {
            0 => self.graph.features().clone(),
            _ => self.graph.features().append_rows(self.new_rows.matrix()),
        }
    }

    /// The weighted sum of the `messages` of each node's neighbours. A pair of weight 0 costs time
    /// only in the gradient of `changes`.
    pub fn sum_messages(&self, messages: &Tensor) -> Result<Tensor> {
        let (actual, expected) = (messages.rows(), self.count_nodes());
        ensure!(actual == expected, Invalid, "there are {actual} messages for {expected} nodes");
        let operation =
            Propagation { adjacency: self.adjacency.clone(), pairs: self.pairs.clone() };
        Ok(Tensor::apply_custom_op(operation, &[&self.changes, messages])?)
    }

    /// The degrees with a loop counted, to the power of −½.
    pub(crate) fn compute_gcn_scales(&self) -> Result<Tensor> {
        Ok(self.sum_messages(&create_ones(self.count_nodes()))?.add_scalar(1.0).rsqrt())
    }

    /// The product of GCN's Â with `messages`, given [`compute_gcn_scales`](Self::compute_gcn_scales).
    pub(crate) fn propagate_gcn(&self, scales: &Tensor, messages: Tensor) -> Result<Tensor> {
        let scaled = messages * scales;
        Ok((self.sum_messages(&scaled)? + &scaled) * scales)
    }

    /// The weighted adjacency matrix without gradients. Changes and weights under `min_weight` count as 0.
    pub(crate) fn build_adjacency(&self, min_weight: f32) -> Result<Csr> {
        let changes = self.pairs.iter().zip(self.changes.matrix().as_slice());
        let (pairs, changes): (Vec<_>, Vec<_>) =
            changes.filter(|(_, change)| change.abs() >= min_weight).unzip();
        let changes = Matrix::from_column(&changes).into();
        let arcs = WeightedArcs::new(&Self::new(
            &self.graph,
            self.new_rows.detach(),
            pairs.into(),
            changes,
        )?);
        let weights = arcs.weights.matrix().as_slice();
        Ok(arcs
            .pattern
            .with_values(weights.to_vec())
            .filter_entries(|index, _, _| weights[index] >= min_weight))
    }
}

/// A column of ones.
pub(crate) fn create_ones(row_count: usize) -> Tensor {
    Matrix::from_value(row_count, 1, 1.0).into()
}
