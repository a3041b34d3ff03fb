//! Soft Median GDC: *Robustness of Graph Neural Networks at Scale* (Geisler et al., NeurIPS 2021).
//!
//! A two-layer GCN in which a node's neighbours are the 64 largest entries of its row of
//! α (I − (1 − α) Â)⁻¹, and their messages are combined by a soft median instead of a sum.
//!
//! The choice of those entries has no gradient. An attack therefore gets the exact scores and the
//! exact gradient of the messages, but each layer's gradient of the edges is that of the diffusion's
//! weighted mean, without the truncation and the median.
//!
//! Departure: the rows are approximated by local pushes, as the authors do for large graphs.

mod diffusion;

use std::sync::Arc;

use ingraft_tensor::{Csr, Module, Tensor};

use crate::graph::Graph;
use crate::model::{
    Capabilities, Dropout, Input, InputScaling, Linear, NodeModel, Output, RelaxedGraph,
};
use crate::train::{ModelTrainer, Supervised, TrainingData};
use crate::{Result, RunContext};
use diffusion::{LinearDiffusion, NEIGHBOUR_COUNT, compute_top_entries};

const TEMPERATURE: f32 = 0.5;

/// Trains the model with these settings.
pub(crate) struct SoftMedianGdc(pub Supervised);

#[derive(Clone)]
struct SoftMedianModel([Linear; 2]);

impl Module for SoftMedianModel {
    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        self.0.iter_mut().flat_map(Linear::parameters_mut).collect()
    }
}

fn aggregate_messages(neighbours: &Arc<Csr>, messages: &Tensor) -> Tensor {
    neighbours.aggregate_soft_median(messages, TEMPERATURE * (messages.cols() as f32).sqrt())
}

impl SoftMedianModel {
    /// `aggregate` takes a layer's index and its messages.
    fn run_layers(
        &self,
        input: &Input,
        dropout: Option<Dropout>,
        aggregate: impl Fn(usize, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let [first, second] = &self.0;
        let mut hidden = (aggregate(0, &input.matmul(&first.weight))? + &first.bias).relu();
        if let Some(Dropout { rate, seed }) = dropout {
            hidden = hidden.dropout(rate, seed);
        }
        Ok(aggregate(1, &hidden.matmul(&second.weight))? + &second.bias)
    }
}

impl NodeModel for SoftMedianModel {
    fn get_capabilities(&self) -> Capabilities {
        Capabilities::for_queries(Output::Predictions)
    }

    fn forward_graph(&self, graph: &Graph) -> Result<Tensor> {
        let neighbours = Arc::new(compute_top_entries(graph.adjacency()));
        self.run_layers(&graph.features().clone().into(), None, |_, messages| {
            Ok(aggregate_messages(&neighbours, messages))
        })
    }

    fn forward_relaxed(&self, graph: &RelaxedGraph) -> Result<Option<Tensor>> {
        let diffusion = LinearDiffusion::new(graph)?;
        let neighbours = Arc::new(compute_top_entries(&diffusion.adjacency));
        let aggregate = |_, messages: &Tensor| {
            diffusion.attach_edge_gradient(aggregate_messages(&neighbours, messages), messages)
        };
        self.run_layers(&graph.create_input(InputScaling::None), None, aggregate).map(Some)
    }
}

impl ModelTrainer for SoftMedianGdc {
    fn fit_model(&self, data: &TrainingData, context: &RunContext) -> Result<Arc<dyn NodeModel>> {
        let (input, neighbours) = (
            Input::from(data.graph.features().clone()),
            Arc::new(compute_top_entries(data.graph.adjacency())),
        );
        let [train_layers, validation_layers] = [&data.train, &data.validation]
            .map(|set| [neighbours.clone(), Arc::new(neighbours.select_rows(&set.nodes))]);
        let score_nodes = |model: &SoftMedianModel, layers: &[Arc<Csr>; 2], dropout| {
            model.run_layers(&input, dropout, |index, messages| {
                Ok(aggregate_messages(&layers[index], messages))
            })
        };
        Ok(Arc::new(self.0.fit_module(
            SoftMedianModel(self.0.create_layers(data, context.seed)),
            &data.validation.classes,
            &context.on_cpu(),
            |model, dropout| {
                Ok(score_nodes(model, &train_layers, Some(dropout))?
                    .cross_entropy(&data.train.classes))
            },
            |model| score_nodes(model, &validation_layers, None),
        )?))
    }

    fn estimate_memory(&self, graph: &Graph, class_count: usize) -> usize {
        2 * self.0.estimate_memory(graph, class_count) + 64 * NEIGHBOUR_COUNT * graph.nodes()
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Precision;

    use super::*;
    use crate::model::reference::{assert_matches, read_matrix};

    #[test]
    fn soft_median_matches_a_dense_reference_and_tends_to_the_sum() {
        let weights = Arc::new(Csr::from_dense(&read_matrix("soft-median/weights")));
        let messages = Tensor::from(read_matrix("soft-median/messages")).variable(Precision::F32);
        let output = weights.aggregate_soft_median(&messages, 2.0);
        assert_matches("soft-median/output", output.matrix());
        assert_matches(
            "soft-median/gradient",
            output.dot(&output).backward().unwrap().get(&messages).unwrap(),
        );
        let error = weights.aggregate_soft_median(&messages, 1e7) - &weights.matmul(&messages);
        assert!(error.dot(&error).item() < 1e-6);
    }
}
