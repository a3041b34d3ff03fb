//! NICKI: *Node Injection for Class-specific Network Poisoning* (Sharma, Kukreja, Kharbanda and
//! Chakraborty, Neural Networks 2023).
//!
//! A generator scores every candidate feature and edge, and a relaxed top-k turns the scores into a
//! relaxed graph. A surrogate Q is trained on that graph. The generator then takes one step towards
//! injected nodes that Q cannot tell from the target nodes, whose mean prediction is q̄:
//!
//! ```text
//! L = − mean over injected a of Σ_c q̄_c ln Q_ac  +  α · (the hiding loss, for NICKI-hide)
//! ```
//!
//! Each epoch's graph is also discretised, and the one that does most harm to a new GCN is kept.
//!
//! Departures from the authors' program: the target nodes are predicted, not read from the test
//! labels; the surrogate's training loss does not reach the generator; and by default the networks
//! are 128 wide, not as wide as the features. On sparse features the same loss is by default
//! minimised on the discrete graph, as [`Sampling::Discrete`] describes, and the generator starts
//! from the target class's columns.

mod cvae;
mod generator;
mod hiding;
mod sampler;

use ingraft_tensor::{Adam, Matrix, Module, Tensor};

use super::relaxed_graph::{CandidateNodes, RelaxedGraph};
use super::{PseudoLabeledInput, create_surrogate_config};
use crate::attack::AttackMethod;
use crate::graph::{FeatureKind, FeatureRange, Features, Graph, Perturbation};
use crate::model::Encoder;
use crate::threat::{Budget, Poisoning, PoisoningInput};
use crate::train::Supervised;
use crate::{Result, RunContext};
use generator::Generator;
pub(crate) use generator::Widths;
use hiding::HidingTargets;
use sampler::{Sample, Sampler};

/// The authors' program scales its loss by this.
const LOSS_SCALE: f32 = 10.0;
/// The steps and the learning rate of a surrogate on the discrete graph. On validation nodes it
/// served as well as one that is trained for four times as long.
const SHORT_TRAINING: (usize, f32) = (50, 0.04);
/// The factor of the initial feature logits, which was chosen on validation nodes.
const TARGET_LOGIT_SCALE: f32 = 1.5;

/// The graph that the surrogate is trained on and the loss is computed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sampling {
    /// The relaxed graph, as published. Its entries can exceed 1, so the generator can lower the
    /// loss by a few heavy ones while most of the discrete graph stays random.
    Relaxed,
    /// The discrete graph, with the relaxation's gradient passed straight through. Each weight
    /// matrix has one second moment, since Adam would otherwise raise a rare column as fast as an
    /// important one. Edges are scored once for all injected nodes, with a rising sharpness.
    Discrete,
}

impl Sampling {
    /// The stronger one on `graph`. A top-k selection can build only sparse, non-negative rows.
    pub fn select_for_graph(graph: &Graph) -> Self {
        let is_selectable = match graph.kind() {
            FeatureKind::Binary => true,
            FeatureKind::Continuous => {
                matches!(graph.features(), Features::Sparse(_))
                    && FeatureRange::from_graph(graph).low.iter().all(|&low| low == 0.0)
            }
            FeatureKind::None => false,
        };
        if is_selectable { Self::Discrete } else { Self::Relaxed }
    }
}

/// The settings of NICKI.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Nicki {
    /// The generator's size.
    pub widths: Widths,
    /// The graph that the generator is trained on.
    pub sampling: Sampling,
    /// The number of generator updates.
    pub epochs: usize,
    /// Adam's learning rate. At 0 the attack is the best of `epochs` draws from an untrained
    /// generator.
    pub learning_rate: f32,
    /// How many clean nodes may be linked to, if not all.
    pub candidates: Option<usize>,
    /// For NICKI-hide, the weight of the hiding loss.
    pub alpha: Option<f32>,
}

/// The loss that makes the injected nodes of `relaxed` look like the target nodes to `surrogate`.
fn compute_misclassification_loss(
    input: &PseudoLabeledInput,
    relaxed: RelaxedGraph,
    surrogate: &Encoder,
) -> Tensor {
    let log_probabilities = relaxed.compute_scores(surrogate).log_softmax();
    let target_distribution =
        log_probabilities.gather_rows(input.target_nodes.iter().copied()).exp().mean_row();
    let injected_nodes = input.graph.nodes()..log_probabilities.rows();
    log_probabilities
        .gather_rows(injected_nodes)
        .mean_row()
        .dot(&target_distribution)
        .mul_scalar(-1.0)
}

/// Initial feature logits that favour the columns which the target nodes use often, and more than
/// other nodes do. The loss alone leads to rare columns, since a surrogate assigns the frequent ones
/// to the base class as soon as injected nodes use them.
fn compute_target_logits(input: &PseudoLabeledInput, range: &FeatureRange) -> Matrix {
    let features = input.graph.features();
    let target_mean = features.compute_mean_row(input.target_nodes.iter().copied());
    let overall_mean = features.compute_mean_row(0..features.rows());
    Matrix::from_fn(1, features.cols(), |_, column| {
        let [target, overall] = [&target_mean, &overall_mean]
            .map(|mean| (mean[column] / range.high[column].max(1e-12) + 1e-4).ln());
        TARGET_LOGIT_SCALE * (2.0 * target - overall)
    })
}

impl Nicki {
    /// The surrogate for `sample`, if the generator learns, and the target accuracy of a GCN that
    /// is trained on its discrete graph. Every epoch uses the same seeds, so that accuracies differ
    /// only by the graph.
    fn fit_surrogate(
        &self,
        input: &PseudoLabeledInput,
        Sample { relaxed, injection, .. }: &Sample,
        context: &RunContext,
    ) -> Result<(Option<Encoder>, f64)> {
        let (gcn, train) = (create_surrogate_config(), input.extend_training_nodes(injection));
        let (scoring, is_learning) = (&context.with_stream("judge"), self.learning_rate > 0.0);
        if self.sampling == Sampling::Discrete {
            let (graph, (epochs, learning_rate)) =
                (input.graph.apply_injection(injection), SHORT_TRAINING);
            let gcn = Supervised { epochs, learning_rate, ..gcn };
            let surrogate = input.fit_model(&gcn, &graph, &train, scoring)?;
            let target_accuracy = input.score_model(&surrogate, &graph)?;
            return Ok((is_learning.then_some(surrogate), target_accuracy));
        }
        let fit_on_relaxed = || {
            let context = context.with_stream("surrogate");
            input.fit_model(&gcn, &relaxed.to_weighted_graph(), &train, &context)
        };
        let (surrogate, target_accuracy) = rayon::join(
            || is_learning.then(fit_on_relaxed),
            || input.compute_target_accuracy(&gcn, injection, scoring),
        );
        Ok((surrogate.transpose()?, target_accuracy?))
    }
}

impl AttackMethod<Poisoning> for Nicki {
    fn estimate_memory(&self, graph: &Graph, budget: &Budget) -> usize {
        let (column_count, pair_count) = (
            graph.features().cols(),
            budget.nodes * (self.candidates.unwrap_or(graph.nodes()) + budget.nodes),
        );
        let width = if let Widths::Fixed(width) = self.widths { width } else { column_count };
        // Weights with their gradients and moments, and each pair's key, mesh position and
        // gradient.
        16 * width * (3 * column_count + 5 * width + graph.nodes()) + 80 * pair_count
    }

    /// Trains the generator, and returns the most harmful graph that it drew.
    fn run_attack(&self, input: &PoisoningInput, context: &RunContext) -> Result<Perturbation> {
        let input = &PseudoLabeledInput::new(input)?;
        let seed = context.seed;
        let (clean_count, injected_count) = (input.graph.nodes(), input.budget.nodes);
        let targets = self
            .alpha
            .map(|_| HidingTargets::new(input, &context.with_stream("disguise")))
            .transpose()?;
        let hiding_edges = targets.as_ref().map_or(&[][..], |targets| &targets.edges);
        let mut candidates = input.select_candidates(self.candidates, seed);
        candidates
            .extend(hiding_edges.iter().map(|&(u, v)| u.min(v)).filter(|&node| node < clean_count));
        candidates.sort_unstable();
        candidates.dedup();
        let sampler = Sampler::new(
            input,
            self.sampling,
            CandidateNodes::new(input.graph, &candidates, injected_count),
            hiding_edges,
        );
        let hiding_features = targets.as_ref().and_then(|targets| targets.features.as_ref());
        let hiding = self.alpha.zip(hiding_features);
        let mut generator = Generator::new(
            input,
            &candidates,
            hiding_features,
            &self.widths,
            seed.stream("generator"),
        );
        let mut optimizer = Adam::new(self.learning_rate);
        if self.sampling == Sampling::Discrete {
            optimizer = optimizer.with_one_second_moment();
            let hiding_weight = self.alpha.unwrap_or(0.0).min(1.0);
            let target_logits = compute_target_logits(input, &sampler.range);
            generator.shift_feature_logits(target_logits.map(|x| (1.0 - hiding_weight) * x));
            if let Some((_, target_rows)) = hiding {
                generator.shift_feature_logits(hiding::compute_initial_logits(
                    target_rows,
                    hiding_weight,
                ));
            }
        }
        let mut generator = generator
            .move_to(context.device)?
            .to_trainable(context.select_precision(context.device));
        let mut best = (f64::INFINITY, input.create_empty_injection());
        for epoch in context.progress.steps(self.epochs) {
            let epoch = epoch?;
            let (elapsed_fraction, noise) =
                (epoch as f32 / self.epochs as f32, seed.stream("noise").derive_step(epoch));
            let sample = sampler.sample_graph(&generator, elapsed_fraction, noise)?;
            let (surrogate, mut score) = self.fit_surrogate(input, &sample, context)?;
            let Sample { relaxed, rows, injection } = sample;
            let hiding_loss = hiding.zip(rows).map(|((alpha, target_rows), rows)| {
                hiding::compute_hiding_loss(rows, target_rows, &sampler.range).mul_scalar(alpha)
            });
            // By damage alone, the epoch that is kept would be one that hides badly.
            if let (Some(loss), Sampling::Discrete) = (&hiding_loss, self.sampling) {
                score += f64::from(loss.item() / hiding::MAX_LOSS);
            }
            if score < best.0 {
                best = (score, injection);
            }

            let Some(surrogate) = surrogate else { continue };
            let loss = compute_misclassification_loss(input, relaxed, &surrogate);
            let loss = hiding_loss.into_iter().fold(loss, |loss, term| loss + &term);
            optimizer.step(generator.parameters_mut(), &loss.mul_scalar(LOSS_SCALE).backward()?)?;
        }
        Ok(best.1.into())
    }
}
