//! Graph convolution (Kipf and Welling 2017), as PyTorch Geometric's `GCNConv` computes it.
//!
//! ```text
//! outᵢ = b + Σⱼ wⱼᵢ / √(Dᵢ Dⱼ) · W xⱼ
//! ```
//!
//! The sum runs over i and its senders, and D is the weighted in-degree with the loop counted.

use std::sync::Arc;

use ingraft_tensor::{Csr, Matrix, Seed, Tensor};

use super::message_passing::LayerAdjacency;
use super::{Architecture, Input, Linear, initialize_glorot};
use crate::graph::Graph;

pub(crate) fn create_layer(inputs: usize, outputs: usize, seed: Seed) -> Linear {
    Linear {
        weight: initialize_glorot(inputs, outputs, seed),
        bias: Matrix::zeros(1, outputs).into(),
    }
}

/// Â, the matrix that a GCN layer multiplies by.
pub(crate) fn normalize_adjacency(graph: &Graph) -> Arc<Csr> {
    Arc::new(Architecture::Gcn.build_operator(
        graph.adjacency(),
        None,
        &Vec::from_iter(0..graph.nodes()),
    ))
}

pub(super) fn forward_layer(layer: &Linear, input: &Input, adjacency: &LayerAdjacency) -> Tensor {
    input.propagate_product(&adjacency.operator, adjacency.values.as_ref(), &layer.weight)
        + &layer.bias
}
