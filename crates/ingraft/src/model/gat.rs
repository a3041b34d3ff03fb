//! Graph attention (Veličković et al. 2018), as PyTorch Geometric's `GATConv` computes it.
//!
//! With z = W x, and for each head:
//!
//! ```text
//! αᵢⱼ = softmax over j of LeakyReLU(a_src · zⱼ + a_dst · zᵢ),    outᵢ = Σⱼ αᵢⱼ zⱼ
//! ```
//!
//! j runs over i and its senders. The heads are concatenated or averaged, and the bias is added last.

use std::sync::Arc;

use ingraft_tensor::{Csr, Matrix, Seed, Tensor};

use super::message_passing::LayerAdjacency;
use super::{Dropout, Heads, Input, Linear, initialize_glorot};

#[derive(Clone, Debug)]
pub(super) struct Gat {
    pub linear: Linear,
    /// `a_src` and `a_dst`, each with a row for each head.
    pub attention: [Tensor; 2],
}

impl Gat {
    pub fn new(inputs: usize, outputs: usize, heads: Heads, seed: Seed) -> Self {
        let (count, width) = match heads {
            Heads::Joined(count) => (count, outputs / count),
            Heads::Averaged(count) => (count, outputs),
        };
        let attention =
            ["source", "target"].map(|end| initialize_glorot(count, width, seed.stream(end)));
        let weight = initialize_glorot(inputs, count * width, seed);
        Self { linear: Linear { weight, bias: Matrix::zeros(1, outputs).into() }, attention }
    }

    pub fn forward(
        &self,
        input: &Input,
        adjacency: &LayerAdjacency,
        dropout: Option<Dropout>,
    ) -> Tensor {
        let messages = input.matmul(&self.linear.weight);
        let [senders, receivers] = self.score_ends(&messages);
        let (receivers, present) =
            (adjacency.receivers.matmul(&receivers), adjacency.values.as_ref().map(Tensor::matrix));
        let mut weights = adjacency.operator.edge_softmax(&senders, &receivers, present);
        if let Some(Dropout { rate, seed }) = dropout {
            weights = weights.dropout(rate, seed.stream("attention"));
        }
        self.combine_heads(adjacency.operator.aggregate_messages(&weights, &messages))
            + &self.linear.bias
    }

    /// For each column of the heads side by side, a 1 in the column of its head.
    fn mark_heads(&self) -> Tensor {
        let (heads, width) = self.attention[0].shape();
        Matrix::from_fn(heads * width, heads, |index, head| (index / width == head).into()).into()
    }

    /// Each node's score for each head, as a sender and as a receiver.
    fn score_ends(&self, messages: &Tensor) -> [Tensor; 2] {
        // Each head's vector goes into a column of its own, so that one product scores all heads.
        let in_head = self.mark_heads();
        self.attention.each_ref().map(|vectors| {
            messages.matmul(&(in_head.clone() * &vectors.clone().reshape(in_head.rows(), 1)))
        })
    }

    /// The output before the bias, with each term of the softmax multiplied by its arc's weight.
    pub fn attend_weighted(
        &self,
        arcs: &Arc<Csr>,
        arc_weights: &Tensor,
        messages: &Tensor,
    ) -> Tensor {
        let [senders, receivers] = self.score_ends(messages);
        let weights = arcs.edge_softmax(&senders, &receivers, None) * arc_weights;
        let totals = arcs.aggregate_messages(
            &weights,
            &Matrix::from_value(arcs.cols(), weights.cols(), 1.0).into(),
        );
        let scales = totals.clamp_min(1e-15).recip().matmul(&self.mark_heads().transpose());
        self.combine_heads(arcs.aggregate_messages(&weights, messages) * &scales)
    }

    /// The layer's output, from that of its heads side by side.
    pub fn combine_heads(&self, joined: Tensor) -> Tensor {
        let (heads, width) = self.attention[0].shape();
        if self.linear.bias.cols() == heads * width {
            return joined;
        }
        let mean = Matrix::from_fn(heads * width, width, |index, to| {
            f32::from(index % width == to) / heads as f32
        });
        joined.matmul(&mean.into())
    }
}
