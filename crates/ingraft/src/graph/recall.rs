//! Recall by class, which defences select on and evaluators report.

use super::LabeledNodes;

/// For each of `class_count` classes, the fraction of its `nodes` that pass `is_hit(node, class)`.
pub(crate) fn compute_recalls(
    nodes: &LabeledNodes,
    class_count: usize,
    is_hit: impl Fn(usize, usize) -> bool,
) -> Vec<Option<f64>> {
    let mut counts = vec![(0.0, 0.0); class_count];
    for (node, class) in nodes.iter() {
        counts[class].0 += f64::from(is_hit(node, class));
        counts[class].1 += 1.0;
    }
    counts.into_iter().map(|(hits, total)| (total > 0.0).then(|| hits / total)).collect()
}

/// The mean of the `recalls` that are defined, or 0 if none is.
pub(crate) fn compute_balanced_accuracy(recalls: &[Option<f64>]) -> f64 {
    let defined = recalls.iter().flatten();
    defined.clone().fold(0.0, |sum, recall| sum + recall) / defined.count().max(1) as f64
}
