//! NICKI's metrics, measured on classifiers that are trained from scratch and that no attack has
//! seen.

use serde::{Deserialize, Serialize};

use super::harm::Harm;
use super::{compute_difference, compute_fraction, compute_mean};
use crate::defense::DefendedModel;
use crate::graph::LabeledNodes;
use crate::threat::PoisoningInput;

/// What an injection does to some nodes, as means over the victims.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// Accuracy on the target class without the attack.
    pub target_accuracy_clean: Option<f64>,
    /// The same after it.
    pub target_accuracy: Option<f64>,
    /// The first minus the second.
    pub target_drop: Option<f64>,
    /// The standard deviation of `target_accuracy` over the victims.
    pub target_accuracy_std: Option<f64>,
    /// Accuracy on the other classes without the attack.
    pub other_accuracy_clean: Option<f64>,
    /// The same after it.
    pub other_accuracy: Option<f64>,
    /// Accuracy on all classes without the attack.
    pub accuracy_clean: Option<f64>,
    /// The same after it.
    pub accuracy: Option<f64>,
    /// The fraction of the target class's nodes that is predicted as each class without the attack.
    pub confusion_row_clean: Vec<Option<f64>>,
    /// The same after it.
    pub confusion_row: Vec<Option<f64>>,
    /// The number of nodes in the target class.
    pub target_nodes: usize,
    /// Those that most victims classify correctly without the attack, and misclassify after it.
    #[serde(skip)]
    pub flipped: Vec<usize>,
}

/// Whether most of `victims` predict `node` as the target class.
fn is_majority_correct(input: &PoisoningInput, victims: &[DefendedModel], node: usize) -> bool {
    compute_fraction(victims.iter().map(|victim| victim.predicted[node] == input.target))
        > Some(0.5)
}

/// The accuracy that is lost on those target-class `nodes` that most `clean` models classify
/// correctly. Each poisoned model is compared with the clean one of the same seed.
pub(crate) fn measure_harm(
    input: &PoisoningInput,
    [clean, poisoned]: [&[DefendedModel]; 2],
    nodes: &LabeledNodes,
) -> Harm {
    let is_counted =
        |&(node, class): &_| class == input.target && is_majority_correct(input, clean, node);
    let counted: LabeledNodes = nodes.iter().filter(is_counted).collect();
    let harms = clean.iter().zip(poisoned).filter_map(|(before, after)| {
        compute_difference(
            counted.compute_accuracy(&before.predicted),
            counted.compute_accuracy(&after.predicted),
        )
    });
    Harm::from_retrained_models(&Vec::from_iter(harms), counted.nodes.len())
}

impl Score {
    /// Compares the victims of the clean and of the poisoned graph on `nodes`.
    pub(crate) fn new(
        input: &PoisoningInput,
        [clean, poisoned]: [&[DefendedModel]; 2],
        nodes: &LabeledNodes,
    ) -> Self {
        let [targets, others] = [true, false]
            .map(|expected| nodes.filter_classes(|class| (class == input.target) == expected));
        let compute_mean_accuracy = |victims: &[DefendedModel], nodes: &LabeledNodes| {
            compute_mean(
                victims.iter().filter_map(|victim| nodes.compute_accuracy(&victim.predicted)),
            )
        };
        let compute_confusion_row = |victims: &[DefendedModel]| {
            let iter_predictions = || {
                victims
                    .iter()
                    .flat_map(|victim| targets.nodes.iter().map(|&node| victim.predicted[node]))
            };
            (0..input.class_count)
                .map(|class| {
                    compute_fraction(iter_predictions().map(|predicted| predicted == class))
                })
                .collect()
        };
        let (before, after) =
            (compute_mean_accuracy(clean, &targets), compute_mean_accuracy(poisoned, &targets));
        let squared_deviations = poisoned
            .iter()
            .filter_map(|victim| {
                compute_difference(targets.compute_accuracy(&victim.predicted), after)
            })
            .map(|deviation| deviation * deviation);
        Self {
            target_accuracy_clean: before,
            target_accuracy: after,
            target_drop: compute_difference(before, after),
            target_accuracy_std: (poisoned.len() > 1 && after.is_some())
                .then(|| (squared_deviations.sum::<f64>() / (poisoned.len() - 1) as f64).sqrt()),
            other_accuracy_clean: compute_mean_accuracy(clean, &others),
            other_accuracy: compute_mean_accuracy(poisoned, &others),
            accuracy_clean: compute_mean_accuracy(clean, nodes),
            accuracy: compute_mean_accuracy(poisoned, nodes),
            confusion_row_clean: compute_confusion_row(clean),
            confusion_row: compute_confusion_row(poisoned),
            target_nodes: targets.nodes.len(),
            flipped: targets
                .nodes
                .iter()
                .copied()
                .filter(|&node| {
                    is_majority_correct(input, clean, node)
                        && !is_majority_correct(input, poisoned, node)
                })
                .collect(),
        }
    }
}
