//! RIGBD: *Robustness Inspired Graph Backdoor Defense* (Zhang et al., ICLR 2025).
//!
//! A host depends on the one edge to its trigger, so its prediction varies most when edges are
//! dropped at random. A GCN without self-loops ranks the training nodes by that variation, and the
//! leading nodes of one class are flagged. The model is then trained with the cross-entropy of the
//! other nodes, plus the flagged nodes' mean log-probability of that class.
//!
//! Departures: the paper takes the first node's class, and stops at two consecutive nodes of others.
//! That fails if an honest node leads, so it applies only where a likelihood ratio finds no class that
//! dominates a prefix. The authors' program is given the class. It restores the edges of a node that
//! loses all, which hides a host whose only edge is to its trigger. And it adds the probability,
//! whose gradient vanishes before the trigger is unlearned.

use std::sync::Arc;

use ingraft_tensor::{Matrix, Tensor, find_top_k_indices};

use crate::graph::{Graph, LabeledNodes};
use crate::model::{Dropout, Encoder, Input, MessagePassingPlan, NodeModel, ReceptiveField};
use crate::train::{ModelTrainer, Supervised, TrainingData};
use crate::{Result, RunContext};

const SAMPLE_COUNT: usize = 20;
const DROP_RATE: f32 = 0.5;
/// The loss has no gradient below this, or it would be unbounded.
const MIN_LOG_PROBABILITY: f32 = -10.0;
/// Fewer flagged nodes get less weight. A clean graph has one too, which must not suppress its class.
const FULL_WEIGHT_COUNT: f32 = 10.0;
/// How many times rarer than among all training nodes the other classes are taken to be in a prefix
/// of hosts. A weak trigger's hosts are mixed with honest nodes.
const PURITY_FACTORS: [f64; 2] = [10.0, 2.0];
/// If classes are independent of the ranking, a class and a factor reach this ratio with at most its
/// inverse as the probability (Ville's inequality).
const MIN_LIKELIHOOD_RATIO: f64 = 100.0;

/// The class that most dominates a prefix of `ranked_classes` and that prefix's length, if any does.
fn find_dominated_prefix(ranked_classes: &[usize], class_count: usize) -> Option<(usize, usize)> {
    let (mut best, mut best_score) = (None, MIN_LIKELIHOOD_RATIO.ln());
    for (class, factor) in (0..class_count).flat_map(|class| PURITY_FACTORS.map(|f| (class, f))) {
        let size = ranked_classes.iter().filter(|&&other| other == class).count();
        let share = size as f64 / ranked_classes.len() as f64;
        let member_score = ((1.0 - (1.0 - share) / factor) / share).ln();
        let mut score = 0.0;
        for (index, &other) in ranked_classes.iter().enumerate() {
            score += if other == class { member_score } else { -factor.ln() };
            if score > best_score {
                (best, best_score) = (Some((class, index + 1)), score);
            }
        }
    }
    best
}

/// The paper's rule: the first class, up to two consecutive nodes of others.
fn find_leading_run(ranked_classes: &[usize]) -> (usize, usize) {
    let class = ranked_classes.first().copied().unwrap_or(0);
    let end = ranked_classes.array_windows().position(|pair: &[_; 2]| !pair.contains(&class));
    (class, end.unwrap_or(ranked_classes.len().min(1)))
}

/// Trains the model with these settings.
pub(crate) struct Rigbd(pub Supervised);

impl Rigbd {
    /// For each training node, the sum over the samples of the divergence of its prediction.
    fn measure_variation(&self, data: &TrainingData, context: &RunContext) -> Result<Matrix> {
        let model = self.0.initialize_model(
            data.graph.features().cols(),
            data.class_count,
            context.seed,
        )?;
        let (input, config) = (Input::from(data.graph.features().clone()), model.config().clone());
        let plan = MessagePassingPlan::without_loops(&config, data.graph.adjacency());
        let model = self.0.fit_module(
            model,
            &data.validation.classes,
            &context.on_cpu(),
            |model, dropout| {
                Ok(data.train.compute_cross_entropy(&model.forward(&input, &plan, Some(dropout))))
            },
            |model| Ok(data.validation.gather_rows(&model.forward(&input, &plan, None))),
        )?;
        let predict =
            |plan| data.train.gather_rows(&model.forward(&input, &plan, None)).log_softmax();
        let original = predict(plan);
        let divergences = (0..SAMPLE_COUNT).map(|sample| {
            let seed = context.seed.derive_step(sample);
            let arcs = data
                .graph
                .adjacency()
                .filter_entries(|arc, _, _| seed.draw_uniform(arc) >= DROP_RATE);
            let differences =
                original.clone() - &predict(MessagePassingPlan::without_loops(&config, &arcs));
            (differences * &original.clone().exp()).sum_rows()
        });
        let zeros = Tensor::from(Matrix::zeros(original.rows(), 1));
        Ok(divergences.fold(zeros, |sum, divergence| sum + &divergence).into_matrix())
    }

    /// The training nodes that look like hosts, which all have one class.
    fn detect_hosts(&self, data: &TrainingData, context: &RunContext) -> Result<LabeledNodes> {
        let variation = self.measure_variation(data, context)?;
        let ranked = find_top_k_indices(variation.as_slice(), variation.rows());
        let classes = Vec::from_iter(ranked.iter().map(|&index| data.train.classes[index]));
        let (target, end) = find_dominated_prefix(&classes, data.class_count)
            .unwrap_or_else(|| find_leading_run(&classes));
        let mut flagged = ranked[..end].to_vec();
        flagged.retain(|&index| data.train.classes[index] == target);
        flagged.sort_unstable();
        Ok(flagged
            .into_iter()
            .map(|index| (data.train.nodes[index], data.train.classes[index]))
            .collect())
    }
}

impl ModelTrainer for Rigbd {
    fn fit_model(&self, data: &TrainingData, context: &RunContext) -> Result<Arc<dyn NodeModel>> {
        let flagged =
            self.detect_hosts(data, &context.with_stream("detection").with_stage("detecting"))?;
        let weight = (flagged.nodes.len() as f32 / FULL_WEIGHT_COUNT).min(1.0);
        let trusted = data.clone().remove_labels(flagged.nodes.clone()).train;
        let mut field = None;
        self.0.fit_encoder_with_loss(data, context, |model: &Encoder, dropout: Dropout| {
            let field = field
                .get_or_insert_with(|| ReceptiveField::from_graph(model.config(), &data.graph));
            let scores = model.forward(&field.input, &field.message_passing, Some(dropout));
            let confidence =
                flagged.compute_log_probabilities(&scores).clamp_min(MIN_LOG_PROBABILITY);
            Ok(trusted.compute_cross_entropy(&scores) + &confidence.mean_row().mul_scalar(weight))
        })
    }

    fn estimate_memory(&self, graph: &Graph, class_count: usize) -> usize {
        2 * self.0.estimate_memory(graph, class_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_significant_prefix_is_found_behind_honest_nodes() {
        assert_eq!(find_leading_run(&[2, 1, 2, 0, 1, 2]), (2, 3));
        let balanced = Vec::from_iter((0..300).map(|index| index % 3));
        let imbalanced = Vec::from_iter((1..300).map(|index| usize::from(index % 50 == 0)));
        assert_eq!(find_dominated_prefix(&balanced, 4), None);
        assert_eq!(find_dominated_prefix(&imbalanced, 2), None);
        let poisoned = [&[0, 1][..], &[2; 10], &[1], &[2; 10], &balanced].concat();
        assert_eq!(find_dominated_prefix(&poisoned, 3), Some((2, 23)));
        let mixed = [&[2, 0, 2, 2, 1, 2].repeat(10)[..], &balanced].concat();
        assert_eq!(find_dominated_prefix(&mixed, 3), Some((2, 58)));
    }
}
