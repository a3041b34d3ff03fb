//! Chooses the walk length, the self weight and the class balance on validation nodes.

use ingraft_tensor::{Matrix, Tensor};

use super::walk::Walk;
use crate::graph::{LabeledNodes, compute_balanced_accuracy, compute_recalls};

pub(super) const STEP_COUNTS: [usize; 4] = [2, 4, 6, 10];
/// The weights of a node's own class probabilities, where the walk's votes weigh 1 together.
const SELF_WEIGHTS: [f32; 6] = [0.0, 0.1, 0.25, 0.5, 1.0, 3.0];
/// The fractions of each class's mean tally that are subtracted, so that a rare class needs fewer
/// votes to win.
const BALANCE_FRACTIONS: [f32; 5] = [1.0, 0.75, 0.5, 0.25, 0.0];
/// The fraction of each class's undefended recall that a candidate is penalised for missing. It is
/// above what a defence should keep on test nodes, to leave room for sampling error.
const TARGET_RETENTION: f64 = 0.95;

/// Scores predictions on validation nodes.
pub(super) struct Validator<'a> {
    nodes: &'a LabeledNodes,
    undefended_recalls: Vec<Option<f64>>,
}

impl<'a> Validator<'a> {
    pub fn new(nodes: &'a LabeledNodes, undefended_scores: &Matrix) -> Self {
        let predicted = undefended_scores.argmax_rows();
        let is_hit = |node: usize, class| predicted[node] == class;
        Self { nodes, undefended_recalls: compute_recalls(nodes, undefended_scores.cols(), is_hit) }
    }

    /// The balanced accuracy, less the mean shortfall from each class's target recall. Without that
    /// penalty one class's recall would be traded freely for another's.
    pub fn compute_selection_score(&self, is_hit: impl Fn(usize, usize) -> bool) -> f64 {
        let recalls = compute_recalls(self.nodes, self.undefended_recalls.len(), is_hit);
        let penalized =
            recalls.iter().zip(&self.undefended_recalls).map(|(&recall, &undefended)| {
                Some(recall? - (TARGET_RETENTION * undefended? - recall?).max(0.0))
            });
        compute_balanced_accuracy(&Vec::from_iter(penalized))
    }

    /// The best walk length, and the best offset of each node's tally. `one_hot_votes` has each
    /// node's vote, and `probabilities` the class probabilities from its own features.
    pub fn select_offsets(
        &self,
        walk: &Walk,
        one_hot_votes: &Matrix,
        probabilities: &Matrix,
    ) -> (usize, Matrix) {
        let [vote_means, probability_means] = [one_hot_votes, probabilities]
            .map(|rows| Tensor::from(rows.clone()).mean_row().into_matrix());
        let compute_offset = |(weight, balance): (f32, f32), node: usize, class: usize| {
            weight * probabilities[(node, class)]
                - balance * (vote_means[(0, class)] + weight * probability_means[(0, class)])
        };
        let (class_count, mut best) =
            (one_hot_votes.cols(), (f64::MIN, STEP_COUNTS[0], (0.0, 0.0)));
        // A longer walk and a larger self weight give each voter less weight, so they win a tie.
        for steps in STEP_COUNTS {
            let tallies = Walk { steps, ..walk.clone() }.average_powers(one_hot_votes);
            for weights in SELF_WEIGHTS
                .into_iter()
                .flat_map(|weight| BALANCE_FRACTIONS.map(|balance| (weight, balance)))
            {
                let selection_score = self.compute_selection_score(|node, class| {
                    let compute_tally =
                        |class| tallies[(node, class)] + compute_offset(weights, node, class);
                    (0..class_count).all(|other_class| {
                        other_class == class || compute_tally(other_class) < compute_tally(class)
                    })
                });
                if selection_score >= best.0 {
                    best = (selection_score, steps, weights);
                }
            }
        }
        let (_, steps, weights) = best;
        let offsets = Matrix::from_fn(one_hot_votes.rows(), class_count, |node, class| {
            compute_offset(weights, node, class)
        });
        (steps, offsets)
    }
}
