//! The random walk on A + I: from a node, step to a neighbour or stay, all equally likely.

use std::sync::Arc;

use ingraft_tensor::Csr;

use crate::graph::Graph;

/// P, the transition probabilities.
pub(super) fn build_transitions(graph: &Graph) -> Arc<Csr> {
    let list_transitions = |node: usize| {
        let probability = 1.0 / (graph.get_degree(node) + 1) as f32;
        graph.iter_neighbours(node).chain([node]).map(move |next| (next, probability))
    };
    Arc::new(Csr::from_rows(graph.nodes(), (0..graph.nodes()).map(list_transitions)))
}
