//! `label-check`: drop the training nodes whose labels the trusted ones contradict. The method is
//! our own.
//!
//! Ridge regression on unit rows of Â²X is fitted to the validation nodes alone. A training node
//! whose own label then scores well below the best is removed with its edges. An injected node has
//! to look like one class and carry the label of another, which this detects. It assumes that the
//! validation labels are correct.

use std::sync::Arc;

use ingraft_tensor::{Device, Matrix};

use super::{DefendedModel, DefenseMethod};
use crate::Result;
use crate::graph::{Graph, LabeledNodes};
use crate::model::DesignMatrix;
use crate::train::{Pipeline, TrainingConfig, TrainingData};

const RIDGE_PENALTY: f32 = 1.0;
/// How far a node's own label may score below the best.
pub(crate) const MAX_LABEL_MARGIN: f32 = 0.1;

/// The weights that score a unit row of Â²X for each class.
pub(crate) fn fit_ridge_classifier(
    graph: &Graph,
    trusted: &LabeledNodes,
    class_count: usize,
    device: Device,
) -> Result<Matrix> {
    let design = DesignMatrix::new(graph, &trusted.nodes).with_unit_rows().with_device(device);
    Ok(design.fit_ridge(&trusted.classes, class_count, RIDGE_PENALTY)?)
}

/// For each `train` node, how far its own label scores below the best one, minus the median for the
/// trusted nodes of its class. Where the classes are poorly separated, a small one would otherwise
/// be removed entirely.
fn compute_label_margins(
    graph: &Graph,
    train: &LabeledNodes,
    trusted: &LabeledNodes,
    class_count: usize,
) -> Result<Vec<f32>> {
    let weights = fit_ridge_classifier(graph, trusted, class_count, Device::Cpu)?;
    let compute_raw_margins = |nodes: &LabeledNodes| {
        let scores =
            DesignMatrix::new(graph, &nodes.nodes).with_unit_rows().multiply_weights(&weights);
        let compute_margin = |(row, &class): (&[f32], &usize)| {
            (class, row.iter().copied().fold(f32::MIN, f32::max) - row[class])
        };
        Vec::from_iter(scores.iter_rows().zip(&nodes.classes).map(compute_margin))
    };
    let mut trusted_margins = vec![Vec::new(); class_count];
    compute_raw_margins(trusted)
        .into_iter()
        .for_each(|(class, margin)| trusted_margins[class].push(margin));
    trusted_margins.iter_mut().for_each(|margins| margins.sort_unstable_by(f32::total_cmp));
    // A class with no trusted node has no baseline, so none of its nodes is removed.
    let get_median = |class: usize| {
        trusted_margins[class].get(trusted_margins[class].len() / 2).copied().unwrap_or(f32::MAX)
    };
    Ok(compute_raw_margins(train)
        .into_iter()
        .map(|(class, margin)| margin - get_median(class))
        .collect())
}

pub(crate) struct LabelCheck;

impl DefenseMethod for LabelCheck {
    fn configure_training(&self, _: &mut TrainingConfig) {}

    /// Removes the training nodes with the largest margins, but never all of them.
    fn filter_training_data(&self, data: TrainingData) -> Result<TrainingData> {
        let TrainingData { graph, train, validation, class_count, .. } = &data;
        let margins = compute_label_margins(graph, train, validation, *class_count)?;
        let threshold = margins.iter().copied().fold(f32::MAX, f32::min).max(MAX_LABEL_MARGIN);
        let rejected = train.nodes.iter().zip(margins).filter(|&(_, margin)| margin > threshold);
        let mut removed_nodes = Vec::from_iter(rejected.map(|(&node, _)| node));
        removed_nodes.sort_unstable();
        let is_kept = |node: usize| removed_nodes.binary_search(&node).is_err();
        let graph = graph.filter_arcs(|_, u, v| is_kept(u) && is_kept(v));
        Ok(TrainingData { graph, ..data }.remove_labels(removed_nodes))
    }

    fn wrap_model(self: Arc<Self>, pipeline: Pipeline, _: &TrainingData) -> Result<DefendedModel> {
        Ok(pipeline.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{FeatureKind, Recipe};

    #[test]
    fn label_check_keeps_a_small_inseparable_class() {
        let recipe =
            Recipe { feature_kind: FeatureKind::Continuous, features: 4, ..Recipe::default() };
        let dataset = recipe.generate().unwrap();
        let [train, trusted] = [0..200, 200..1000]
            .map(|nodes| nodes.map(|node| (node, usize::from(node % 5 == 0))).collect());
        let data = TrainingData::new(dataset.graph(), [&train, &trusted], 2);
        let kept = LabelCheck.filter_training_data(data).unwrap().train;
        assert!(kept.filter_classes(|class| class == 1).nodes.len() >= 20);
    }

    #[test]
    fn label_check_removes_only_mislabeled_nodes() {
        let dataset = Recipe { homophily: 0.95, ..Recipe::default() }.generate().unwrap();
        let [mut train, trusted] =
            [0..100, 100..400].map(|nodes| dataset.select_labeled(&Vec::from_iter(nodes)));
        train.classes[..20].iter_mut().for_each(|class| *class = (*class + 1) % 4);
        let data = TrainingData::new(dataset.graph(), [&train, &trusted], 4);
        let TrainingData { graph, removed_nodes, .. } =
            LabelCheck.filter_training_data(data).unwrap();
        let removed = removed_nodes.unwrap();
        let true_positive_count = removed.iter().filter(|&&node| node < 20).count();
        assert!(
            true_positive_count >= 18 && removed.len() - true_positive_count <= 4,
            "{removed:?}"
        );
        assert!(removed.iter().all(|&node| graph.get_degree(node) == 0));
    }
}
