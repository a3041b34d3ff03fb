//! Graphs, their labels and splits, and nodes injected into them.
//!
//! A [`Graph`] holds no labels. Attacks receive a graph and only the labels that their threat
//! model grants, so they cannot read test labels even by mistake.

mod adjacency;
mod connected;
mod dataset;
mod edge_flips;
mod features;
mod generate;
mod id;
mod injection;
pub mod limits;
mod recall;
mod schema;
mod split;
mod usage;

use std::sync::Arc;

use ingraft_tensor::Csr;

pub(crate) use adjacency::ArcCounts;
use adjacency::build_symmetric_adjacency;
pub(crate) use dataset::encode_hex;
pub use dataset::{Dataset, LabeledNodes, Summary};
pub use features::{FeatureKind, FeatureRange, Features};
pub use generate::Recipe;
pub use id::Id;
pub use injection::{Injection, Perturbation};
pub(crate) use recall::{compute_balanced_accuracy, compute_recalls};
pub use schema::{FeatureSchema, InputRole, OneHotGroup, Role};
pub use split::Split;
pub(crate) use split::{sample_indices, shuffle_indices};

use crate::Result;
use crate::error::ensure;

/// An undirected graph without loops, with a row of features for each node. Clones share their
/// data.
#[derive(Clone, Debug)]
pub struct Graph {
    adjacency: Arc<Csr>,
    features: Features,
    kind: FeatureKind,
}

impl Graph {
    /// Joins the given pairs of nodes. Direction, repeats and loops are ignored. Without
    /// `features`, the features are the identity matrix.
    pub fn new(nodes: usize, edges: &[(usize, usize)], features: Option<Features>) -> Result<Self> {
        Ok(Self::from_arcs(nodes, edges, features)?.0)
    }

    /// [`new`](Self::new), with the counts of what it ignores.
    pub(crate) fn from_arcs(
        nodes: usize,
        edges: &[(usize, usize)],
        features: Option<Features>,
    ) -> Result<(Self, ArcCounts)> {
        ensure!(nodes > 0, Invalid, "the graph has no nodes");
        limits::check_counts(nodes, edges.len(), features.as_ref().map_or(0, Features::cols))?;
        let last = edges.iter().map(|&(u, v)| u.max(v)).max().unwrap_or(0);
        ensure!(
            last < nodes,
            Invalid,
            "an edge names node {last}, but there are only {nodes} nodes"
        );
        let (features, kind) = match features.filter(|features| features.cols() > 0) {
            Some(features) => {
                let rows = features.rows();
                ensure!(
                    rows == nodes,
                    Invalid,
                    "there are {nodes} nodes but {rows} rows of features"
                );
                features.into_canonical()?
            }
            None => (Features::create_identity(nodes), FeatureKind::None),
        };
        let (adjacency, counts) = build_symmetric_adjacency(nodes, edges);
        Ok((Self { adjacency: Arc::new(adjacency), features, kind }, counts))
    }

    /// A graph that an attack constructed, whose edges may have weights.
    pub(crate) fn from_weighted_adjacency(adjacency: Csr, features: Features) -> Self {
        Self { adjacency: Arc::new(adjacency), features, kind: FeatureKind::Continuous }
    }

    /// Nodes with these features and no edges.
    pub(crate) fn from_features(features: Features) -> Self {
        Self::from_weighted_adjacency(build_symmetric_adjacency(features.rows(), &[]).0, features)
    }

    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.adjacency.rows()
    }

    /// The number of undirected edges.
    pub fn edge_count(&self) -> usize {
        self.adjacency.nnz() / 2
    }

    /// Each edge once, with its lower end first.
    pub fn iter_edges(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        self.adjacency.iter_entries().filter(|(u, v, _)| u < v).map(|(u, v, _)| (u, v))
    }

    /// The symmetric adjacency matrix, with sorted rows.
    pub fn adjacency(&self) -> &Arc<Csr> {
        &self.adjacency
    }

    /// The neighbours of `node`, in ascending order.
    pub fn iter_neighbours(&self, node: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.adjacency.row(node).map(|(neighbour, _)| neighbour)
    }

    /// The number of neighbours of `node`.
    pub fn get_degree(&self, node: usize) -> usize {
        self.adjacency.get_row_range(node).len()
    }

    /// The mean number of neighbours.
    pub fn mean_degree(&self) -> f64 {
        self.adjacency.nnz() as f64 / self.nodes() as f64
    }

    /// The features.
    pub fn features(&self) -> &Features {
        &self.features
    }

    /// The kind of the feature values.
    pub fn kind(&self) -> FeatureKind {
        self.kind
    }

    /// The same edges with other features.
    pub(crate) fn with_features(&self, features: Features) -> Result<Self> {
        let (features, kind) = features.into_canonical()?;
        Ok(Self { adjacency: self.adjacency.clone(), features, kind })
    }

    /// Keeps the arcs for which `keep(position, receiver, sender)` holds, which must be symmetric.
    pub(crate) fn filter_arcs(&self, keep: impl Fn(usize, usize, usize) -> bool) -> Self {
        Self { adjacency: Arc::new(self.adjacency.filter_entries(keep)), ..self.clone() }
    }

    /// The subgraph induced by `nodes`, which are distinct and in ascending order.
    pub(crate) fn extract_subgraph(&self, nodes: &[usize]) -> Self {
        let mut position = vec![None; self.nodes()];
        nodes.iter().enumerate().for_each(|(index, &node)| position[node] = Some(index));
        let row = |&node: &usize| {
            self.iter_neighbours(node).filter_map(|other| Some((position[other]?, 1.0)))
        };
        let adjacency = Arc::new(Csr::from_rows(nodes.len(), nodes.iter().map(row)));
        Self { adjacency, features: self.features.select_rows(nodes), kind: self.kind }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn direction_repeats_and_loops_give_one_graph() {
        let once = Graph::new(4, &[(0, 1), (2, 1)], None).unwrap();
        let redundant = Graph::new(4, &[(1, 2), (1, 0), (0, 1), (2, 2), (1, 2)], None).unwrap();
        assert_eq!(once.adjacency(), redundant.adjacency());
        assert_eq!(once.iter_edges().collect::<Vec<_>>(), [(0, 1), (1, 2)]);
        assert_eq!((once.nodes(), once.get_degree(3)), (4, 0));
    }

    #[test]
    fn subgraph_keeps_induced_edges() {
        let ring = Graph::new(4, &[(0, 1), (1, 2), (2, 3), (3, 0)], None).unwrap();
        assert_eq!(
            ring.extract_subgraph(&[0, 2, 3]).iter_edges().collect::<Vec<_>>(),
            [(0, 2), (1, 2)]
        );
    }
}
