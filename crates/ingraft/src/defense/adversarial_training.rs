//! Adversarial training against node injection, as in the *Graph Robustness Benchmark* (Zheng et al.,
//! NeurIPS 2021).
//!
//! Each epoch joins 20 new nodes to 20 random training nodes each, gives them the features that ten
//! steps of the gradient's sign find against the current model, and trains on that graph.
//!
//! Departures: a step is a fraction of a column's range, and training is transductive, as for every
//! model here.

use std::sync::Arc;

use ingraft_tensor::{Matrix, Module, Precision, Seed, Tensor};

use crate::graph::{FeatureRange, Graph, sample_indices};
use crate::model::{Encoder, NodeModel, RelaxedGraph};
use crate::train::{ModelTrainer, Supervised, TrainingData};
use crate::{Result, RunContext};

const NODE_COUNT: usize = 20;
const DEGREE: usize = 20;
const STEP_COUNT: usize = 10;
const STEP_FRACTION: f32 = 0.01;

/// Trains the model with these settings.
pub(crate) struct AdversarialTraining(pub Supervised);

/// The graph with new nodes that raise the training loss of `model`.
fn attack_model(
    model: &Encoder,
    data: &TrainingData,
    range: &FeatureRange,
    seed: Seed,
) -> Result<RelaxedGraph> {
    let edges = Vec::from_iter((0..NODE_COUNT).flat_map(|index| {
        let ends =
            sample_indices(data.train.nodes.iter().copied(), DEGREE, seed.derive_step(index));
        ends.into_iter().map(move |end| (end, data.graph.nodes() + index))
    }));
    let mut rows = Tensor::from(Matrix::zeros(NODE_COUNT, range.low.len()));
    for _ in 0..STEP_COUNT {
        let variable = rows.variable(Precision::F32);
        let scores = model.embed_relaxed(
            &RelaxedGraph::from_injection(&data.graph, variable.clone(), &edges)?,
            None,
        )?;
        let gradient =
            data.train.compute_cross_entropy(&scores).backward()?.take_gradient(&variable)?;
        rows = range.apply_sign_step(variable.matrix(), &gradient, STEP_FRACTION).into();
    }
    RelaxedGraph::from_injection(&data.graph, rows, &edges)
}

impl ModelTrainer for AdversarialTraining {
    fn fit_model(&self, data: &TrainingData, context: &RunContext) -> Result<Arc<dyn NodeModel>> {
        let range = FeatureRange::from_graph(&data.graph);
        self.0.fit_encoder_with_loss(data, context, |model, dropout| {
            let attacked =
                attack_model(&model.to_frozen(), data, &range, dropout.seed.stream("attack"))?;
            Ok(data.train.compute_cross_entropy(&model.embed_relaxed(&attacked, Some(dropout))?))
        })
    }

    fn estimate_memory(&self, graph: &Graph, class_count: usize) -> usize {
        2 * self.0.estimate_memory(graph, class_count)
    }
}
