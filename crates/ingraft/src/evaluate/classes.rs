//! Per-class metrics. Accuracy alone hides a rare class that a model never predicts.

use std::collections::BTreeMap;

use ingraft_tensor::Matrix;
use serde::{Deserialize, Serialize};

use super::compute_mean;
use super::interval::compute_wilson_interval;
use crate::graph::{LabeledNodes, compute_balanced_accuracy};

/// The fraction of a class's recall that a defence should keep.
pub(crate) const RETAINED_RECALL: f64 = 0.9;
/// Below this fraction of its recall a class is lost, however few test nodes it has.
const MIN_RETAINED_RECALL: f64 = 0.5;

/// A value for each class name. It is `None` where its denominator is empty.
pub type ByClass = BTreeMap<String, Option<f64>>;

/// How well a classifier does on each class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassMetrics {
    /// The mean recall of the classes that have nodes.
    pub balanced_accuracy: f64,
    /// Its 95% interval.
    pub balanced_accuracy_interval: [f64; 2],
    /// The fraction of each class's nodes that is classified correctly.
    pub recall: ByClass,
    /// The fraction of the predictions of each class that is correct.
    pub precision: ByClass,
    /// The number of nodes in each class.
    pub support: BTreeMap<String, usize>,
    /// The area under the ROC curve, if there are two classes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auroc: Option<f64>,
}

/// What a defence costs each class when there is no attack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassCost {
    /// The undefended model's balanced accuracy.
    pub balanced_accuracy_without_defense: f64,
    /// Its recall.
    pub recall_without_defense: ByClass,
    /// The classes that keep under half of their recall, or significantly less than 90% of it.
    pub lost_classes: Vec<String>,
}

pub(crate) fn name_classes<T>(
    class_names: &[String],
    values: impl IntoIterator<Item = T>,
) -> BTreeMap<String, T> {
    class_names.iter().cloned().zip(values).collect()
}

/// The probability that a node of class 1 outranks one of class 0, with ties counted as half.
fn compute_auroc(nodes: &LabeledNodes, scores: &Matrix) -> Option<f64> {
    let margin = |node: usize| f64::from(scores[(node, 1)]) - f64::from(scores[(node, 0)]);
    let mut ranked = Vec::from_iter(nodes.iter().map(|(node, class)| (margin(node), class)));
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut negative_count, mut positive_count, mut concordant_pairs) = (0.0, 0.0, 0.0);
    for ties in ranked.chunk_by(|a, b| a.0 == b.0) {
        let positives = ties.iter().filter(|tie| tie.1 == 1).count() as f64;
        let negatives = ties.len() as f64 - positives;
        concordant_pairs += positives * (negative_count + negatives / 2.0);
        (negative_count, positive_count) = (negative_count + negatives, positive_count + positives);
    }
    (negative_count * positive_count > 0.0)
        .then(|| concordant_pairs / (negative_count * positive_count))
}

impl ClassMetrics {
    /// The metrics on `nodes`, as means over some models. Each model gives a score matrix with a
    /// row for every node of the graph and a column for each of `class_names`.
    pub fn new(class_names: &[String], nodes: &LabeledNodes, models: &[&Matrix]) -> Self {
        let class_count = class_names.len();
        let [mut support, mut predicted_counts, mut hit_counts] =
            [(); 3].map(|()| vec![0; class_count]);
        nodes.classes.iter().for_each(|&class| support[class] += 1);
        for scores in models {
            let predictions = scores.select_rows(&nodes.nodes).argmax_rows();
            for (predicted, &class) in predictions.into_iter().zip(&nodes.classes) {
                predicted_counts[predicted] += 1;
                hit_counts[class] += usize::from(predicted == class);
            }
        }
        let divide_hits = |class: usize, total: usize| {
            (total > 0).then(|| hit_counts[class] as f64 / total as f64)
        };
        let recalls = Vec::from_iter(
            (0..class_count).map(|class| divide_hits(class, support[class] * models.len())),
        );
        let balanced_accuracy = compute_balanced_accuracy(&recalls);
        // The classes are independent samples, so their distances to each end add in quadrature.
        let compute_distance = |end: usize| {
            let squares = recalls.iter().zip(&support).filter_map(|(&recall, &count)| {
                Some((compute_wilson_interval(recall?, count)[end] - recall?).powi(2))
            });
            squares.sum::<f64>().sqrt() / recalls.iter().flatten().count().max(1) as f64
        };
        let precisions = (0..class_count).map(|class| divide_hits(class, predicted_counts[class]));
        let aurocs = models.iter().filter(|_| class_count == 2);
        Self {
            balanced_accuracy,
            balanced_accuracy_interval: [
                (balanced_accuracy - compute_distance(0)).max(0.0),
                (balanced_accuracy + compute_distance(1)).min(1.0),
            ],
            precision: name_classes(class_names, precisions),
            recall: name_classes(class_names, recalls),
            support: name_classes(class_names, support),
            auroc: compute_mean(aurocs.filter_map(|scores| compute_auroc(nodes, scores))),
        }
    }

    /// The fraction of all nodes that is classified correctly.
    pub fn compute_accuracy(&self) -> f64 {
        let classes = self.recall.values().zip(self.support.values());
        let hits: f64 = classes.map(|(recall, &count)| recall.unwrap_or(0.0) * count as f64).sum();
        hits / self.support.values().sum::<usize>().max(1) as f64
    }

    /// The balanced accuracy of a classifier that ignores its input.
    pub fn get_chance_level(&self) -> f64 {
        1.0 / self.recall.values().flatten().count().max(1) as f64
    }

    /// Whether the interval of the balanced accuracy reaches the chance level.
    pub fn is_at_chance(&self) -> bool {
        self.balanced_accuracy_interval[0] <= self.get_chance_level()
    }
}

impl ClassCost {
    /// Compares a `defended` model with the `undefended` one on the same nodes.
    pub(crate) fn new(defended: &ClassMetrics, undefended: ClassMetrics) -> Self {
        let is_lost = |name: &String| {
            let (after, before) = (defended.recall[name]?, (*undefended.recall.get(name)?)?);
            let [_, high] = compute_wilson_interval(after, defended.support[name]);
            Some(after < MIN_RETAINED_RECALL * before || high < RETAINED_RECALL * before)
        };
        let lost = defended.recall.keys().filter(|name| is_lost(name) == Some(true));
        Self {
            lost_classes: lost.cloned().collect(),
            balanced_accuracy_without_defense: undefended.balanced_accuracy,
            recall_without_defense: undefended.recall,
        }
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::*;

    /// Nodes 0 to 19 are fraud, and the other 180 legitimate.
    fn compute_metrics(fraud_score: impl Fn(usize) -> f32) -> ClassMetrics {
        let nodes = (0..200).map(|node| (node, usize::from(node < 20))).collect();
        let scores = Matrix::from_fn(200, 2, |node, class| class as f32 * fraud_score(node));
        ClassMetrics::new(&["legit".into(), "fraud".into()], &nodes, &[&scores])
    }

    #[test]
    fn a_constant_model_has_high_accuracy_and_is_at_chance() {
        let constant = compute_metrics(|_| -1.0);
        assert_eq!((constant.compute_accuracy(), constant.auroc), (0.9, Some(0.5)));
        assert!(constant.is_at_chance() && constant.precision["fraud"].is_none());

        let useful = compute_metrics(|node| if (5..30).contains(&node) { 1.0 } else { -1.0 });
        assert_eq!((useful.recall["fraud"], useful.precision["fraud"]), (Some(0.75), Some(0.6)));
        assert!(!useful.is_at_chance());
        assert_eq!(ClassCost::new(&constant, useful.clone()).lost_classes, ["fraud"]);
        assert!(ClassCost::new(&useful, constant).lost_classes.is_empty());
    }

    #[test]
    fn auroc_equals_the_count_over_all_pairs() {
        let score = |node| (4.0 * Seed::new(1).draw_uniform(node)).floor() + f32::from(node < 10);
        let pairs = (0..20).flat_map(|fraud| (20..200).map(move |legit| (fraud, legit)));
        let concordant_pairs = pairs.map(|(fraud, legit)| {
            f64::from(score(fraud) > score(legit)) + f64::from(score(fraud) == score(legit)) / 2.0
        });
        assert!(
            (compute_metrics(score).auroc.unwrap() - compute_mean(concordant_pairs).unwrap()).abs()
                < 1e-12
        );
    }
}
