//! A graph whose injected edges and features are continuous, so that a loss has a gradient for
//! each.

use std::sync::Arc;

use ingraft_tensor::{Csr, CsrBuilder, Matrix, Tensor};

use crate::graph::{Features, Graph};
use crate::model::{Encoder, Input};

/// The nodes that k injected nodes may link to: M clean nodes, followed by the injected nodes.
///
/// Links are a k × (M + k) matrix of the edges from each injected node to each candidate before it.
#[derive(Clone)]
pub(super) struct CandidateNodes {
    /// Selects the rows of the candidates, in ascending order, from those of all nodes.
    selection: Arc<Csr>,
    /// The transpose of `selection`.
    scatter: Arc<Csr>,
    /// A + I, for all nodes.
    looped_adjacency: Arc<Csr>,
    injected_count: usize,
}

/// The clean graph with k more nodes.
pub(super) struct RelaxedGraph<'a> {
    graph: &'a Graph,
    candidates: CandidateNodes,
    /// The k injected feature rows, unless the graph has no features.
    features: Option<Tensor>,
    links: Tensor,
    /// The column of 1/√degree, with the self-loop and the links counted.
    inverse_sqrt_degrees: Tensor,
}

/// A + I with `extra_count` more nodes, which have only self-loops.
pub(super) fn add_self_loops(graph: &Graph, extra_count: usize) -> Arc<Csr> {
    let (clean_count, arcs) = (graph.nodes(), graph.adjacency());
    let mut looped_adjacency =
        CsrBuilder::new(clean_count + extra_count, arcs.nnz() + clean_count + extra_count);
    (0..clean_count)
        .for_each(|node| looped_adjacency.push_row(arcs.row(node).chain([(node, 1.0)])));
    (clean_count..clean_count + extra_count)
        .for_each(|node| looped_adjacency.push_row([(node, 1.0)]));
    Arc::new(looped_adjacency.into_csr())
}

impl CandidateNodes {
    /// `clean_nodes` is in ascending order.
    pub fn new(graph: &Graph, clean_nodes: &[usize], injected_count: usize) -> Self {
        let node_count = graph.nodes() + injected_count;
        let selection = Csr::from_selection(
            node_count,
            clean_nodes.iter().copied().chain(graph.nodes()..node_count),
        );
        Self {
            scatter: Arc::new(selection.get_transpose().clone()),
            selection: Arc::new(selection),
            looped_adjacency: add_self_loops(graph, injected_count),
            injected_count,
        }
    }

    /// M
    pub fn get_clean_count(&self) -> usize {
        self.selection.rows() - self.injected_count
    }

    /// The node in a `column` of the links.
    pub fn get_node(&self, column: usize) -> usize {
        self.selection.indices()[column] as usize
    }

    /// The column of `node` in the links, if it is a candidate.
    pub fn find_column(&self, node: usize) -> Option<usize> {
        self.selection.indices().binary_search(&(node as u32)).ok()
    }

    /// Links with no edge.
    pub fn create_empty_links(&self) -> Matrix {
        Matrix::zeros(self.injected_count, self.selection.rows())
    }

    /// The endpoints and the weight of each edge among `links`, with the injected node second.
    fn list_weighted_edges(&self, links: &Matrix) -> Vec<(usize, usize, f32)> {
        let to_edge = |(row, column, weight)| {
            (self.get_node(column), self.get_node(self.get_clean_count() + row), weight)
        };
        Csr::from_dense(links).iter_entries().map(to_edge).collect()
    }

    /// The edges that the binary `links` represent.
    pub fn list_edges(&self, links: &Matrix) -> Vec<(usize, usize)> {
        self.list_weighted_edges(links).into_iter().map(|(u, v, _)| (u, v)).collect()
    }
}

/// `zero_row_count` rows of zeros, followed by `rows`.
fn prepend_zero_rows(rows: Tensor, zero_row_count: usize) -> Tensor {
    Tensor::stack_rows(&[Matrix::zeros(zero_row_count, rows.cols()).into(), rows])
}

impl<'a> RelaxedGraph<'a> {
    pub fn new(
        graph: &'a Graph,
        candidates: &CandidateNodes,
        features: Option<Tensor>,
        links: Tensor,
    ) -> Self {
        let link_degrees = candidates.scatter.matmul(&links.sum_columns().transpose())
            + &prepend_zero_rows(links.sum_rows(), graph.nodes());
        let inverse_sqrt_degrees = (link_degrees
            + &Matrix::from_column(&candidates.looped_adjacency.row_sums()).into())
            .rsqrt();
        Self { graph, candidates: candidates.clone(), features, links, inverse_sqrt_degrees }
    }

    /// Every node's features.
    pub fn build_input(&self) -> Input {
        match &self.features {
            Some(rows) => {
                Input::from(self.graph.features().clone()).append_rows(rows.clone().into())
            }
            None => Features::create_identity(self.inverse_sqrt_degrees.rows()).into(),
        }
    }

    /// Â · `rows`, with Â the normalised adjacency matrix of a GCN.
    pub fn propagate_rows(&self, rows: Tensor) -> Tensor {
        let (clean_count, messages) = (self.graph.nodes(), rows * &self.inverse_sqrt_degrees);
        let from_injected =
            self.links.transpose().matmul(&messages.gather_rows(clean_count..messages.rows()));
        let CandidateNodes { selection, scatter, looped_adjacency, .. } = &self.candidates;
        let to_injected =
            prepend_zero_rows(self.links.matmul(&selection.matmul(&messages)), clean_count);
        (looped_adjacency.matmul(&messages) + &scatter.matmul(&from_injected) + &to_injected)
            * &self.inverse_sqrt_degrees
    }

    /// The class scores that a two-layer `gcn` gives every node.
    pub fn compute_scores(&self, gcn: &Encoder) -> Tensor {
        let (first, second) = (gcn.get_linear(0), gcn.get_linear(1));
        let hidden = gcn.finish_layer(
            0,
            self.propagate_rows(self.build_input().matmul(&first.weight)) + &first.bias,
        );
        self.propagate_rows(hidden.matmul(&second.weight)) + &second.bias
    }

    /// This graph as a weighted [`Graph`] without gradients, for training.
    pub fn to_weighted_graph(&self) -> Graph {
        let (node_count, edges) = (
            self.inverse_sqrt_degrees.rows(),
            self.candidates.list_weighted_edges(self.links.matrix()),
        );
        let injected_arcs =
            edges.iter().flat_map(|&(u, v, weight)| [(v, u, weight), (u, v, weight)]);
        let features = self.features.as_ref().map_or_else(
            || Features::create_identity(node_count),
            |rows| self.graph.features().append_rows(rows.matrix()),
        );
        Graph::from_weighted_adjacency(
            Csr::from_entries(
                (node_count, node_count),
                self.graph.adjacency().iter_entries().chain(injected_arcs),
            ),
            features,
        )
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::*;
    use crate::RunContext;
    use crate::graph::{Recipe, Split};
    use crate::model::Architecture;
    use crate::train::Supervised;

    #[test]
    fn relaxed_graph_scores_match_the_weighted_graph() {
        let dataset = Recipe { nodes: 50, features: 20, ..Recipe::default() }.generate().unwrap();
        let (graph, seed) = (dataset.graph(), Seed::new(0));
        let split = Split::draw_random(&dataset, seed).unwrap();
        let gcn = Supervised::new(Architecture::Gcn)
            .fit_encoder(graph, [&split.train, &split.validation], 4, &RunContext::new(seed))
            .unwrap();
        let candidates = CandidateNodes::new(graph, &Vec::from_iter((0..50).step_by(2)), 3);
        let links = Matrix::from_fn(3, 28, |node, column| {
            if column < 25 + node { seed.draw_uniform(node * 53 + column) } else { 0.0 }
        });
        let relaxed = RelaxedGraph::new(
            graph,
            &candidates,
            Some(Matrix::draw_uniform(3, 20, 1.0, seed).into()),
            links.into(),
        );
        let error = relaxed
            .compute_scores(&gcn)
            .into_matrix()
            .zip(gcn.embed_graph(&relaxed.to_weighted_graph()).unwrap().matrix(), |a, b| {
                (a - b).abs()
            });
        assert!(error.sum_entries() < 1e-3);
    }
}
