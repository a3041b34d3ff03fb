//! `bounded-logits`: a classifier that is certified against injected nodes. The method is our own.
//!
//! With P the row-normalised A + I, and f and g two heads of one MLP with an output for each class:
//!
//! ```text
//! T = tanh g(X)        logits = f(X) + P (w₁ T + w₂ P T)
//! ```
//!
//! A node's own term is out of an attacker's reach, and every message is bounded, so the worst that
//! new nodes can do has a closed form ([`certificate`]). The walk has two steps because a node's
//! certificate then depends on its neighbours alone, which makes all of them linear in the edges.
//! Evidence from further away reaches the model through distillation ([`training`]).

mod certificate;
mod file;
mod model;
mod portable;
mod standardization;
mod teacher;
#[cfg(test)]
mod tests;
mod training;

use std::sync::Arc;

use ingraft_tensor::{Csr, Matrix, Module, Tensor};

use crate::graph::Features;
use crate::model::{DenseLayer, DenseStack};
pub use certificate::MAX_RADIUS;
pub use portable::{CertifiedModel, CertifiedPredictions};
pub(crate) use training::BoundedLogitsConfig;

/// The number of steps of the walk.
const WALK_STEPS: usize = 2;
/// The rows that are evaluated at a time, which bounds the memory of the hidden layers.
const BATCH_SIZE: usize = 4096;

/// The weights, which do not depend on any graph.
#[derive(Clone, Debug)]
pub(crate) struct BoundedLogits {
    /// The layers that both heads share.
    trunk: DenseStack,
    /// f
    self_head: DenseLayer,
    /// g
    message_head: DenseLayer,
    /// w₁ and w₂, each 1 × 1.
    step_weights: [Tensor; 2],
}

/// What each node contributes by itself.
#[derive(Clone)]
struct NodeTerms {
    /// f(X)
    self_logits: Tensor,
    /// T
    messages: Tensor,
}

/// The parts of the logits on one graph.
struct Propagation {
    terms: NodeTerms,
    /// P T
    mean_messages: Tensor,
    /// P (w₁ T + w₂ P T)
    graph_logits: Tensor,
}

/// tanh. Features near the largest `f32` can overflow into NaN, which must not reach a neighbour.
fn bound_messages(outputs: Tensor) -> Tensor {
    let messages = outputs.mul_scalar(2.0).sigmoid().mul_scalar(2.0).add_scalar(-1.0);
    match messages.matrix().is_finite() {
        true => messages,
        false => messages.into_matrix().map(|x| if x.is_nan() { 0.0 } else { x }).into(),
    }
}

/// `rows` in batches of consecutive rows.
fn iter_batches(rows: &Features) -> impl Iterator<Item = Features> {
    let starts = (0..rows.rows()).step_by(BATCH_SIZE);
    starts
        .map(|start| rows.select_rows(&Vec::from_iter(start..rows.rows().min(start + BATCH_SIZE))))
}

impl BoundedLogits {
    fn get_feature_count(&self) -> usize {
        self.trunk.layers.first().unwrap_or(&self.self_head).linear.weight.rows()
    }

    fn apply_heads(&self, hidden: &Features) -> NodeTerms {
        let messages = bound_messages(self.message_head.forward(hidden));
        NodeTerms { self_logits: self.self_head.forward(hidden), messages }
    }

    /// The terms of nodes with these feature `rows`, without gradients.
    fn compute_terms(&self, rows: &Features) -> NodeTerms {
        let batches = iter_batches(rows).map(|rows| self.apply_heads(&self.trunk.forward(&rows)));
        let (self_logits, messages): (Vec<_>, Vec<_>) =
            batches.map(|terms| (terms.self_logits, terms.messages)).unzip();
        NodeTerms {
            self_logits: Tensor::stack_rows(&self_logits),
            messages: Tensor::stack_rows(&messages),
        }
    }

    /// w₁ T + w₂ P T
    fn relay_messages(&self, messages: &Tensor, mean_messages: &Tensor) -> Tensor {
        let [first, second] = &self.step_weights;
        messages.clone() * first + &(mean_messages.clone() * second)
    }

    /// Passes the messages of `terms` through the `transitions` P.
    fn propagate_terms(&self, terms: NodeTerms, transitions: &Arc<Csr>) -> Propagation {
        // A mean over very many neighbours could be rounded past the bound.
        let mean_messages = transitions.matmul(&terms.messages).clamp_min(-1.0).clamp_max(1.0);
        let relayed = self.relay_messages(&terms.messages, &mean_messages);
        Propagation { graph_logits: transitions.matmul(&relayed), terms, mean_messages }
    }
}

impl Module for BoundedLogits {
    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        let heads = [&mut self.self_head, &mut self.message_head];
        let layers = self.trunk.layers.iter_mut().chain(heads);
        layers
            .flat_map(|layer| layer.linear.parameters_mut())
            .chain(&mut self.step_weights)
            .collect()
    }
}

impl Propagation {
    fn compute_logits(&self) -> Tensor {
        self.graph_logits.clone() + &self.terms.self_logits
    }

    fn compute_scores(&self) -> Matrix {
        self.compute_logits().into_matrix()
    }
}
