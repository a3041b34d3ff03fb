//! GraphSAGE (Hamilton, Ying and Leskovec 2017), as PyTorch Geometric's `SAGEConv` computes it.
//!
//! ```text
//! outᵢ = Wₗ · mean of xⱼ over the senders + b + Wᵣ xᵢ
//! ```
//!
//! The mean of no senders is 0. Where arcs have weights, the mean is a weighted one.

use ingraft_tensor::{Seed, Tensor};

use super::message_passing::LayerAdjacency;
use super::{Input, Linear};

#[derive(Clone, Debug)]
pub(super) struct Sage {
    pub neighbours: Linear,
    pub root: Tensor,
}

impl Sage {
    pub fn new(inputs: usize, outputs: usize, seed: Seed) -> Self {
        Self {
            neighbours: Linear::new(inputs, outputs, seed),
            root: Linear::new(inputs, outputs, seed.stream("root")).weight,
        }
    }

    pub fn forward(&self, input: &Input, adjacency: &LayerAdjacency) -> Tensor {
        input.propagate_product(
            &adjacency.operator,
            adjacency.values.as_ref(),
            &self.neighbours.weight,
        ) + &self.neighbours.bias
            + &input.propagate_product(&adjacency.receivers, None, &self.root)
    }
}
