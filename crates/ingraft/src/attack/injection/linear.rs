//! The linear surrogate of AFGSM, GANI and Nettack: a two-layer GCN without its activation, Â² X V₁ V₂.

use ingraft_tensor::{Adam, Matrix, Precision, Tensor};

use crate::graph::{Graph, Injection};
use crate::model::{initialize_glorot, normalize_adjacency};
use crate::threat::PoisoningInput;
use crate::train::TrainingData;
use crate::{Result, RunContext};

const HIDDEN_WIDTH: usize = 16;
const LEARNING_RATE: f32 = 0.01;
const MAX_STEPS: usize = 200;
const EARLY_STOPPING_EPOCHS: usize = 30;

pub(crate) struct LinearSurrogate {
    /// The graph that it was trained on.
    pub graph: Graph,
    /// W = V₁ V₂
    pub weights: Matrix,
}

impl LinearSurrogate {
    /// Trains on the graph after `injection`, and keeps the weights with the best validation loss.
    pub fn fit_on_injection(
        input: &PoisoningInput,
        injection: &Injection,
        context: &RunContext,
    ) -> Result<Self> {
        Self::fit_on_data(&input.build_training_data(injection), context)
    }

    /// The same on `data` as it is.
    pub fn fit_on_data(input: &TrainingData, context: &RunContext) -> Result<Self> {
        let (graph, train) = (input.graph.clone(), &input.train);
        let adjacency = normalize_adjacency(&graph);
        let column_count = graph.features().cols();
        // Each factor's seed is derived from its input width, unless that would make them equal.
        let first_step = if column_count == HIDDEN_WIDTH { 0 } else { column_count };
        let mut factors = [
            (column_count, HIDDEN_WIDTH, first_step),
            (HIDDEN_WIDTH, input.class_count, HIDDEN_WIDTH),
        ]
        .map(|(input_width, output_width, step)| {
            initialize_glorot(input_width, output_width, context.seed.derive_step(step))
                .variable(Precision::F32)
        });
        let (mut optimizer, mut best) = (
            Adam::new(LEARNING_RATE),
            (f32::INFINITY, 0, factors[0].matrix().matmul(factors[1].matrix())),
        );
        for step in context.progress.with_stage("training a surrogate").steps(MAX_STEPS) {
            let step = step?;
            let weights = factors[0].matmul(&factors[1]);
            let scores = adjacency.matmul(&adjacency.matmul(&graph.features().matmul(&weights)));
            let validation_scores =
                Tensor::from(scores.matrix().select_rows(&input.validation.nodes));
            let loss = validation_scores.cross_entropy(&input.validation.classes).item();
            if loss < best.0 {
                best = (loss, step, weights.into_matrix());
            } else if step >= best.1 + EARLY_STOPPING_EPOCHS {
                break;
            }
            optimizer.step(
                &mut factors,
                &scores
                    .gather_rows(train.nodes.iter().copied())
                    .cross_entropy(&train.classes)
                    .backward()?,
            )?;
        }
        Ok(Self { graph, weights: best.2 })
    }

    /// X W
    pub fn project_features(&self) -> Matrix {
        self.graph.features().matmul(&self.weights.clone().into()).into_matrix()
    }

    /// Â² X W
    pub fn compute_scores(&self) -> Matrix {
        let adjacency = normalize_adjacency(&self.graph);
        adjacency.multiply_dense(&adjacency.multiply_dense(&self.project_features()))
    }
}
