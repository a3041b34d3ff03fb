//! Nodes added to a graph.

use std::sync::Arc;

use ingraft_tensor::{CsrBuilder, Matrix};

use super::{FeatureKind, Features, Graph, build_symmetric_adjacency};
use crate::Result;
use crate::error::ensure;

/// New nodes and their edges, stored separately from the clean graph.
#[derive(Clone, Debug, PartialEq)]
pub struct Injection {
    /// A row for each new node. It has no columns if the graph has no features.
    pub features: Matrix,
    /// Pairs of nodes. The new ones are indexed after the graph's nodes.
    pub edges: Vec<(usize, usize)>,
    /// The new nodes' classes, if the attack chooses them.
    pub labels: Option<Vec<usize>>,
}

impl Injection {
    /// New nodes whose labels, if any, the threat model sets.
    pub fn new(features: Matrix, edges: Vec<(usize, usize)>) -> Self {
        Self { features, edges, labels: None }
    }

    /// The number of new nodes.
    pub fn node_count(&self) -> usize {
        self.features.rows()
    }
}

/// What an attack changes in a graph.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Perturbation {
    /// The new nodes and their edges.
    pub injection: Injection,
    /// The pairs of old nodes whose edge is removed, or added if they have none.
    pub edge_flips: Vec<(usize, usize)>,
}

impl Perturbation {
    /// Flips edges of `graph`, and adds no node.
    pub fn from_edge_flips(graph: &Graph, edge_flips: Vec<(usize, usize)>) -> Self {
        let no_rows = Matrix::zeros(0, graph.get_injected_column_count());
        Self { injection: Injection::new(no_rows, Vec::new()), edge_flips }
    }
}

impl From<Injection> for Perturbation {
    fn from(injection: Injection) -> Self {
        Self { injection, edge_flips: Vec::new() }
    }
}

impl Graph {
    /// This graph after `perturbation`, with the injected nodes appended.
    pub fn apply_perturbation(&self, perturbation: &Perturbation) -> Result<Self> {
        self.check_injection(&perturbation.injection)?;
        self.check_edge_flips(&perturbation.edge_flips)?;
        let flipped = self.apply_edge_flips(&perturbation.edge_flips);
        let has_injection = perturbation.injection.node_count() > 0;
        Ok(if has_injection { flipped.apply_injection(&perturbation.injection) } else { flipped })
    }

    /// The number of columns in an injected node's row.
    pub(crate) fn get_injected_column_count(&self) -> usize {
        if self.kind == FeatureKind::None { 0 } else { self.features.cols() }
    }

    /// Fails unless `injection` fits this graph, and leaves its nodes and edges unchanged.
    pub(crate) fn check_injection(&self, injection: &Injection) -> Result<()> {
        let (old_count, new_count) = (self.nodes(), injection.node_count());
        for &(u, v) in &injection.edges {
            ensure!(
                u != v && (old_count..old_count + new_count).contains(&u.max(v)),
                OverBudget,
                "edge ({u}, {v}) joins no new node to another"
            );
        }
        let label_count = injection.labels.as_ref().map_or(new_count, Vec::len);
        ensure!(label_count == new_count, OverBudget, "{label_count} labels for {new_count} nodes");
        let column_count = self.get_injected_column_count();
        ensure!(
            injection.features.cols() == column_count && injection.features.is_finite(),
            OverBudget,
            "the new rows are not {column_count} finite numbers"
        );
        Ok(())
    }

    /// This graph with the injected nodes appended.
    pub(crate) fn apply_injection(&self, injection: &Injection) -> Self {
        let nodes = self.nodes() + injection.node_count();
        let (old, added) = (&self.adjacency, build_symmetric_adjacency(nodes, &injection.edges).0);
        let mut adjacency = CsrBuilder::new(nodes, old.nnz() + added.nnz());
        // Every new edge has a new end, so an old node's new neighbours come after its old ones.
        (0..self.nodes()).for_each(|node| adjacency.push_row(old.row(node).chain(added.row(node))));
        (self.nodes()..nodes).for_each(|node| adjacency.push_row(added.row(node)));
        let features = match self.kind {
            FeatureKind::None => Features::create_identity(nodes),
            FeatureKind::Binary | FeatureKind::Continuous => {
                self.features.append_rows(&injection.features)
            }
        };
        Self { adjacency: Arc::new(adjacency.into_csr()), features, kind: self.kind }
    }
}
