//! Training, in two stages of full-batch Adam with a class-balanced cross-entropy.
//!
//! 1. Fit the labelled nodes.
//! 2. Continue on the labels and on a [teacher's](super::teacher) classes for all other nodes. A
//!    share of the loss is now of the worst logits that the [certificate](super::certificate)
//!    allows. If that costs validation accuracy, the stage is repeated with a smaller share.
//!
//! The first stage selects its epoch by balanced validation accuracy, and the second by the sum of
//! that and the certified one. Both run on the CPU, since that choice reads the logits.

use std::sync::Arc;

use ingraft_tensor::{Adam, Csr, Matrix, Module, Precision, Seed, Tensor};

use super::standardization::Standardization;
use super::teacher::{compute_validation_score, select_teacher};
use super::{BoundedLogits, Propagation, iter_batches};
use crate::defense::{Teacher, build_transitions};
use crate::graph::{FeatureKind, Features, Graph, LabeledNodes};
use crate::model::{DenseLayer, DenseStack, Input, Linear, Nonlinearity};
use crate::train::TrainingData;
use crate::{Error, Result, RunContext};

const WIDTH: usize = 64;
const HIDDEN_DROPOUT: f32 = 0.5;
/// Only sparse features have it. Dense ones may be too few to spare any.
const INPUT_DROPOUT: f32 = 0.2;
const LEARNING_RATE: f32 = 0.02;
/// The weight decay of each stage is this over its number of targets, up to the maximum.
const WEIGHT_DECAY_SCALES: [f32; 2] = [1.5, 0.2];
const MAX_WEIGHT_DECAY: f32 = 5e-3;
const INITIAL_STEP_WEIGHT: f32 = 2.0;
/// The fractions of the loss that the penalty may have, in the order in which they are tried.
const PENALTY_SHARES: [f32; 3] = [0.5, 0.1, 0.02];
/// The weight of a loss on the graph's term alone, relative to the penalty's. It keeps the messages
/// informative for later nodes, whose own term is less reliable.
const GRAPH_LOSS_WEIGHT: f32 = 0.4;
/// The balanced validation accuracy that the penalty may always cost.
const TOLERATED_ACCURACY_LOSS: f64 = 0.005;
const VALIDATION_INTERVAL: usize = 5;

/// The settings of training.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BoundedLogitsConfig {
    /// The steps of each stage.
    pub epochs: usize,
    /// The new neighbours that the penalty assumes at each node.
    pub penalty_nodes: usize,
    /// The weight of the teacher's classes, where that of the labels is 1.
    pub distillation_weight: f32,
}

/// Classes of some nodes, with the weight of each.
struct Targets {
    /// A row for each node, with any weight at its class. They sum to 1.
    weights: Tensor,
    /// −1 at each node's class, and 1 at the others: the direction of the worst messages.
    directions: Tensor,
}

impl Targets {
    fn from_weights(weights: Matrix) -> Self {
        let directions = weights.clone().map(|weight| if weight > 0.0 { -1.0 } else { 1.0 });
        Self { weights: weights.into(), directions: directions.into() }
    }

    /// `nodes` of `data`, with the same total weight for each class.
    fn from_nodes(nodes: &LabeledNodes, data: &TrainingData) -> Self {
        let mut sizes = vec![0; data.class_count];
        nodes.classes.iter().for_each(|&class| sizes[class] += 1);
        let present_count = sizes.iter().filter(|&&size| size > 0).count();
        let mut weights = Matrix::zeros(data.graph.nodes(), data.class_count);
        for (node, class) in nodes.iter() {
            weights[(node, class)] = 1.0 / (sizes[class] * present_count) as f32;
        }
        Self::from_weights(weights)
    }

    fn compute_loss(&self, logits: Tensor) -> Tensor {
        logits.log_softmax().dot(&self.weights).mul_scalar(-1.0)
    }
}

/// What differs between the stages.
#[derive(Clone, Copy)]
struct Stage<'a> {
    targets: &'a Targets,
    weight_decay: f32,
    penalty_share: f32,
}

struct Trainer<'a> {
    config: BoundedLogitsConfig,
    data: &'a TrainingData,
    validation: Targets,
    /// The input of the trained layers.
    rows: Features,
    transitions: Arc<Csr>,
    /// 1 / (deg v + 1 + `penalty_nodes`) for each node v, as one column.
    attacked_weights: Tensor,
}

impl Trainer<'_> {
    fn evaluate_network(&self, network: &BoundedLogits) -> Propagation {
        network.propagate_terms(network.compute_terms(&self.rows), &self.transitions)
    }

    /// The logits whose differences are the certificate's bounds for the classes of `targets`.
    fn compute_worst_logits(
        &self,
        network: &BoundedLogits,
        Propagation { terms, mean_messages, graph_logits }: &Propagation,
        targets: &Targets,
    ) -> Tensor {
        let [first_size, second_size] = (network.step_weights.each_ref())
            .map(|weight| weight.clone().relu().mul_scalar(2.0) - weight);
        let new_share = self.attacked_weights.clone().mul_scalar(self.config.penalty_nodes as f32);
        let self_share = new_share.clone() * &self.attacked_weights;
        let max_change =
            new_share.clone() * &(first_size + &second_size) + &(self_share.clone() * &second_size);
        graph_logits.clone() * &new_share.mul_scalar(-1.0).add_scalar(1.0)
            - &(mean_messages.clone() * &(self_share * &network.step_weights[1]))
            + &(targets.directions.clone() * &max_change)
            + &terms.self_logits
    }

    fn compute_loss(&self, network: &BoundedLogits, stage: Stage, seed: Seed) -> Tensor {
        let (Stage { targets, penalty_share, .. }, input) = (stage, Input::from(self.rows.clone()));
        let input = match self.rows {
            Features::Sparse(_) => input.apply_dropout(INPUT_DROPOUT, seed.stream("input")),
            Features::Dense(_) => input,
        };
        let Linear { weight, bias } = &network.trunk.layers[0].linear;
        let hidden = (input.matmul(weight) + bias).relu().dropout(HIDDEN_DROPOUT, seed);
        let terms = network.apply_heads(&Features::Dense(hidden));
        let propagation = network.propagate_terms(terms, &self.transitions);
        let loss = targets.compute_loss(propagation.compute_logits());
        if penalty_share == 0.0 {
            return loss;
        }
        let worst_logits = self.compute_worst_logits(network, &propagation, targets);
        let penalty = targets.compute_loss(propagation.graph_logits).mul_scalar(GRAPH_LOSS_WEIGHT)
            + &targets.compute_loss(worst_logits);
        loss.mul_scalar(1.0 - penalty_share) + &penalty.mul_scalar(penalty_share)
    }

    fn compute_selection_score(&self, network: &BoundedLogits, stage: Stage) -> f64 {
        let propagation = self.evaluate_network(network);
        let worst_logits = (stage.penalty_share > 0.0)
            .then(|| self.compute_worst_logits(network, &propagation, &self.validation));
        let logits = worst_logits.into_iter().chain([propagation.compute_logits()]);
        logits.map(|logits| compute_validation_score(self.data, logits.matrix())).sum()
    }

    fn run_stage(
        &self,
        initial: &BoundedLogits,
        stage: Stage,
        context: &RunContext,
    ) -> Result<BoundedLogits> {
        let (mut network, epochs) = (initial.to_trainable(Precision::F32), self.config.epochs);
        let mut layer_adam = Adam::with_l2(LEARNING_RATE, stage.weight_decay);
        // Weight decay would shrink the graph's term, which the penalty weighs already.
        let mut step_adam = Adam::new(INITIAL_STEP_WEIGHT * LEARNING_RATE);
        // An earlier epoch is kept only if it leads by more than any one validation node.
        let slack = self.validation.weights.matrix().as_slice().iter().copied().fold(0.0, f32::max);
        let (mut best, mut best_score) = (initial.clone(), 0.0);
        for epoch in context.progress.steps(epochs) {
            let epoch = epoch?;
            let loss = self.compute_loss(&network, stage, context.seed.derive_step(epoch));
            if !loss.item().is_finite() {
                return Err(Error::Diverged);
            }
            let (gradients, mut parameters) = (loss.backward()?, network.parameters_mut());
            step_adam.step(parameters.split_off(parameters.len() - 2), &gradients)?;
            layer_adam.step(parameters, &gradients)?;
            if (epochs - 1 - epoch).is_multiple_of(VALIDATION_INTERVAL) {
                let frozen = network.to_frozen();
                let score = self.compute_selection_score(&frozen, stage);
                if score >= best_score - 1.001 * f64::from(slack) {
                    (best, best_score) = (frozen, score.max(best_score));
                }
            }
        }
        Ok(best)
    }

    /// Whether `network` has a lower balanced validation accuracy than `reference`, by more than the
    /// standard error of the difference.
    fn loses_accuracy(&self, network: &BoundedLogits, reference: &BoundedLogits) -> bool {
        let [after, before] = [network, reference]
            .map(|network| self.evaluate_network(network).compute_scores().argmax_rows());
        let (mut loss, mut variance) = (0.0, 0.0);
        for (node, class) in self.data.validation.iter() {
            let change = f64::from(before[node] == class) - f64::from(after[node] == class);
            let change = change * f64::from(self.validation.weights.matrix()[(node, class)]);
            (loss, variance) = (loss + change, variance + change * change);
        }
        loss > 1.001 * variance.sqrt().max(TOLERATED_ACCURACY_LOSS)
    }

    /// Both stages. Also returns the teacher, if the result was trained on one.
    fn fit_layers(
        &self,
        model_scores: &Matrix,
        context: &RunContext,
    ) -> Result<(BoundedLogits, Option<Teacher>)> {
        let Self { data, config, .. } = *self;
        let compute_decay = |index: usize, target_count: usize| {
            (WEIGHT_DECAY_SCALES[index] / target_count as f32).min(MAX_WEIGHT_DECAY)
        };
        let (mut targets, mut target_count) =
            (Targets::from_nodes(&data.train, data), data.train.nodes.len());
        let initial =
            BoundedLogits::initialize_weights(self.rows.cols(), data.class_count, context.seed);
        let stage = Stage {
            targets: &targets,
            weight_decay: compute_decay(0, target_count),
            penalty_share: 0.0,
        };
        let first_context = context.with_stream("labels").with_stage("certified model, stage 1");
        let first = self.run_stage(&initial, stage, &first_context)?;

        let teacher = (config.distillation_weight > 0.0).then(|| {
            let scores = self.evaluate_network(&first).compute_scores();
            let (teacher, classes) = select_teacher(data, &self.transitions, scores, model_scores);
            let distilled = Targets::from_nodes(&classes, data).weights;
            let weights = distilled.mul_scalar(config.distillation_weight) + &targets.weights;
            let weights = weights.mul_scalar((1.0 + config.distillation_weight).recip());
            (targets, target_count) =
                (Targets::from_weights(weights.into_matrix()), classes.nodes.len());
            teacher
        });
        let context = context.with_stream("penalty").with_stage("certified model, stage 2");
        for penalty_share in PENALTY_SHARES {
            let stage = Stage {
                targets: &targets,
                weight_decay: compute_decay(1, target_count),
                penalty_share,
            };
            let second = self.run_stage(&first, stage, &context)?;
            if !self.loses_accuracy(&second, &first) {
                return Ok((second, teacher));
            }
        }
        Ok((first, None))
    }
}

impl BoundedLogits {
    fn initialize_weights(input_width: usize, class_count: usize, seed: Seed) -> Self {
        let hidden = Linear::new(input_width, WIDTH, seed.stream("hidden"));
        let [self_head, message_head] = ["self", "message"].map(|name| {
            let linear = Linear::new(WIDTH, class_count, seed.stream(name));
            DenseLayer::new(linear, Nonlinearity::IDENTITY)
        });
        let layers = vec![DenseLayer::new(hidden, Nonlinearity::RELU)];
        let step_weights = [(); 2].map(|()| Matrix::from_value(1, 1, INITIAL_STEP_WEIGHT).into());
        let trunk = DenseStack { layers, ..DenseStack::IDENTITY };
        Self { trunk, self_head, message_head, step_weights }
    }
}

/// The output of `encoder` for each node of `graph`, and the scaling that it needs.
fn prepare_input(encoder: &DenseStack, graph: &Graph) -> (Features, Option<Standardization>) {
    let rows = graph.features();
    if encoder.layers.is_empty() {
        let is_continuous = graph.kind() == FeatureKind::Continuous;
        return (rows.clone(), is_continuous.then(|| Standardization::from_features(rows)));
    }
    let embed_batch =
        |rows: Features| encoder.forward(&rows).dense_rows(&Vec::from_iter(0..rows.rows()));
    let batches = Vec::from_iter(iter_batches(rows).map(embed_batch));
    let embeddings = Matrix::stack_rows(&Vec::from_iter(&batches)).into();
    let standardization = Standardization::from_embeddings(&embeddings);
    (embeddings, Some(standardization))
}

impl BoundedLogitsConfig {
    /// Trains a network on top of the frozen `encoder`. `model_scores` are the undefended model's.
    /// Also returns the teacher, if there was one.
    pub(super) fn fit_network(
        self,
        mut encoder: DenseStack,
        data: &TrainingData,
        model_scores: &Matrix,
        context: &RunContext,
    ) -> Result<(BoundedLogits, Option<Teacher>)> {
        let graph = &data.graph;
        let (rows, standardization) = prepare_input(&encoder, graph);
        let sizes = (0..graph.nodes()).map(|node| graph.get_degree(node) + 1 + self.penalty_nodes);
        let attacked_weights = Vec::from_iter(sizes.map(|size| 1.0 / size as f32));
        let trainer = Trainer {
            config: self,
            data,
            validation: Targets::from_nodes(&data.validation, data),
            rows: standardization.iter().fold(rows, |rows, scaling| scaling.transform_rows(rows)),
            transitions: build_transitions(graph),
            attacked_weights: Matrix::from_column(&attacked_weights).into(),
        };
        let (network, teacher) =
            trainer.fit_layers(model_scores, &context.with_stream("bounded-logits"))?;
        let hidden = network.trunk.layers[0].clone();
        encoder.layers.push(match standardization {
            Some(standardization) => standardization.prepend_to_layer(hidden),
            None => hidden,
        });
        Ok((BoundedLogits { trunk: encoder, ..network }, teacher))
    }
}
