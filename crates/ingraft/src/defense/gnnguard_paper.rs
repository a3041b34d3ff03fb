//! GNNGuard as its paper defines it: *Defending Graph Neural Networks against Adversarial Attacks*
//! (Zhang and Zitnik, NeurIPS 2020), in the reading of Mujkanovic et al. (2022).
//!
//! With s the positive part of the cosine of a layer's input rows, and Nᵤ the neighbours with s > 0:
//!
//! ```text
//! αᵤᵥ = sᵤᵥ / Σᵥ sᵤᵥ · Nᵤ / (Nᵤ + 1),    αᵤᵤ = 1 / (Nᵤ + 1)
//! an arc is kept if sigmoid(w · [αᵤᵥ, αᵥᵤ]) > ½
//! ω = β · the previous layer's ω + (1 − β) · α
//! ```
//!
//! Each of two layers sums its messages with the weights ω. β and w are learned, and gradients pass
//! through the cosines of hidden rows. Departure: the gate's threshold has a straight-through
//! gradient, without which w could not be learned.

use std::sync::Arc;

use ingraft_tensor::{Matrix, Module, Tensor};

use crate::graph::Graph;
use crate::model::{
    Capabilities, Dropout, Input, InputScaling, Linear, NodeModel, Output, RelaxedGraph,
    WeightedArcs,
};
use crate::train::{ModelTrainer, Supervised, TrainingData};
use crate::{Result, RunContext};

/// Trains the model with these settings.
pub(crate) struct PaperGnnGuard(pub Supervised);

#[derive(Clone)]
struct GuardedModel {
    layers: [Linear; 2],
    /// The two entries of w.
    gate: [Tensor; 2],
    /// The logit of β.
    memory: Tensor,
}

/// What a forward pass needs of a graph.
struct GuardedGraph {
    input: Input,
    arcs: WeightedArcs,
    feature_cosines: Tensor,
}

impl GuardedGraph {
    fn new(graph: &RelaxedGraph) -> Self {
        let arcs = WeightedArcs::new(graph);
        let cosines = graph.copy_features().normalize_rows().row_dots(&arcs.pattern);
        Self {
            input: graph.create_input(InputScaling::None),
            arcs,
            feature_cosines: Matrix::from_column(&cosines).into(),
        }
    }
}

impl Module for GuardedModel {
    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        let layers = self.layers.iter_mut().flat_map(Linear::parameters_mut);
        layers.chain(&mut self.gate).chain([&mut self.memory]).collect()
    }
}

impl GuardedModel {
    /// α of each arc and loop, after the gate.
    fn weigh_arcs(&self, arcs: &WeightedArcs, cosines: Tensor) -> Tensor {
        let is_similar = Tensor::from(cosines.matrix().clone().map(|cosine| (cosine > 0.0).into()));
        let similarities = cosines.relu() * &arcs.weights;
        let counts = arcs.sum_at_receivers(&(arcs.weights.clone() * &is_similar));
        let loops = counts.clone().add_scalar(1.0).recip();
        let factors =
            counts * &loops * &arcs.sum_at_receivers(&similarities).clamp_min(1e-6).recip();
        let forward = arcs.gather_receivers(&factors) * &similarities;
        let backward = arcs.gather_senders(&factors) * &similarities;
        // At a logit of 0 the gate is open, so that a candidate of weight 0 has a gradient.
        let is_kept = (forward.clone() * &self.gate[0] + &(backward * &self.gate[1]))
            .sigmoid()
            .round_straight_through();
        forward * &is_kept + &(arcs.gather_receivers(&loops) * &arcs.loops)
    }

    fn compute_scores(&self, graph: &GuardedGraph, dropout: Option<Dropout>) -> Tensor {
        let (GuardedGraph { input, arcs, feature_cosines }, [first, second]) =
            (graph, &self.layers);
        let first_weights = self.weigh_arcs(arcs, feature_cosines.clone());
        let mut hidden =
            (arcs.pattern.aggregate_messages(&first_weights, &input.matmul(&first.weight))
                + &first.bias)
                .relu();
        let new_weights =
            self.weigh_arcs(arcs, arcs.pattern.compute_end_dots(&hidden.clone().normalize_rows()));
        let weights =
            (first_weights - &new_weights) * &self.memory.clone().sigmoid() + &new_weights;
        if let Some(Dropout { rate, seed }) = dropout {
            hidden = hidden.dropout(rate, seed);
        }
        arcs.pattern.aggregate_messages(&weights, &hidden.matmul(&second.weight)) + &second.bias
    }
}

impl NodeModel for GuardedModel {
    fn get_capabilities(&self) -> Capabilities {
        Capabilities::for_queries(Output::Predictions)
    }

    fn forward_graph(&self, graph: &Graph) -> Result<Tensor> {
        Ok(self.compute_scores(&GuardedGraph::new(&RelaxedGraph::from_graph(graph)?), None))
    }

    fn forward_relaxed(&self, graph: &RelaxedGraph) -> Result<Option<Tensor>> {
        Ok(Some(self.compute_scores(&GuardedGraph::new(graph), None)))
    }
}

impl ModelTrainer for PaperGnnGuard {
    fn fit_model(&self, data: &TrainingData, context: &RunContext) -> Result<Arc<dyn NodeModel>> {
        let graph = GuardedGraph::new(&RelaxedGraph::from_graph(&data.graph)?);
        let [first, second, memory] =
            [1.0, 1.0, 0.0].map(|value| Tensor::from(Matrix::from_value(1, 1, value)));
        Ok(Arc::new(self.0.fit_module(
            GuardedModel {
                layers: self.0.create_layers(data, context.seed),
                gate: [first, second],
                memory,
            },
            &data.validation.classes,
            &context.on_cpu(),
            |model, dropout| {
                Ok(data.train.compute_cross_entropy(&model.compute_scores(&graph, Some(dropout))))
            },
            |model| Ok(data.validation.gather_rows(&model.compute_scores(&graph, None))),
        )?))
    }

    fn estimate_memory(&self, graph: &Graph, class_count: usize) -> usize {
        self.0.estimate_memory(graph, class_count) + 512 * graph.edge_count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::reference::{assert_matches, read_graph, read_matrix};

    #[test]
    fn scores_match_a_dense_reference() {
        let layers = ["first", "second"].map(|name| {
            let weight = read_matrix(&format!("gnnguard-paper/{name}"));
            Linear { bias: Matrix::zeros(1, weight.cols()).into(), weight: weight.into() }
        });
        let [first, second, memory] =
            [1.0, -0.9, 0.4].map(|value| Matrix::from_value(1, 1, value).into());
        let model = GuardedModel { layers, gate: [first, second], memory };
        assert_matches(
            "gnnguard-paper/output",
            model.forward_graph(&read_graph().0).unwrap().matrix(),
        );
    }
}
