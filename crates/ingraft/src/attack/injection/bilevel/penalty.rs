//! `bilevel` against a victim who is known to run `label-check`.
//!
//! The attacker fits the same classifier, and penalises each injected node's label margin. A node's
//! multiplier grows while the node is at risk of removal and decays otherwise, so each margin ends
//! close to the threshold.

use ingraft_tensor::{Device, Matrix, Tensor};

use crate::Result;
use crate::attack::injection::PseudoLabeledInput;
use crate::defense::label_check::{self, MAX_LABEL_MARGIN};
use crate::graph::Graph;
use crate::model::DesignMatrix;

/// The factors of a multiplier in a round where its node's margin exceeds half of
/// `MAX_LABEL_MARGIN`, and in any other round.
const MULTIPLIER_GROWTH: f32 = 1.5;
const MULTIPLIER_DECAY: f32 = 0.85;

pub(super) struct DetectionPenalty {
    multipliers: Vec<f32>,
}

impl DetectionPenalty {
    pub fn new(input: &PseudoLabeledInput) -> Self {
        Self { multipliers: vec![1.0 / input.budget.nodes as f32; input.budget.nodes] }
    }

    /// The weighted sum of the label margins on the poisoned `graph`, and the fraction of injected
    /// nodes that are detected. `propagate_weights` gives Â² X times a matrix, with gradients for
    /// the injected features and links.
    pub fn compute_penalty(
        &mut self,
        input: &PseudoLabeledInput,
        graph: &Graph,
        propagate_weights: impl Fn(&Matrix) -> Tensor,
        device: Device,
    ) -> Result<(Tensor, f32)> {
        let injected_nodes = Vec::from_iter(input.graph.nodes()..graph.nodes());
        let weights =
            label_check::fit_ridge_classifier(graph, input.validation, input.class_count, device)?;
        let inverse_norms = DesignMatrix::new(graph, &injected_nodes)
            .compute_row_lengths()
            .into_iter()
            .map(f32::recip);
        let inverse_norms = Matrix::from_column(&Vec::from_iter(inverse_norms));
        let scores =
            propagate_weights(&weights).gather_rows(injected_nodes) * &inverse_norms.into();
        let (mut coefficients, mut detected_count) =
            (Matrix::zeros(scores.rows(), scores.cols()), 0.0);
        for (node, multiplier) in self.multipliers.iter_mut().enumerate() {
            let row = scores.matrix().row(node);
            let other_classes = (0..row.len()).filter(|&class| class != input.base);
            let runner_up =
                other_classes.max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap_or(input.base);
            let margin = row[runner_up] - row[input.base];
            let is_at_risk = margin > MAX_LABEL_MARGIN / 2.0;
            let factor = if is_at_risk { MULTIPLIER_GROWTH } else { MULTIPLIER_DECAY };
            *multiplier = (*multiplier * factor).clamp(1e-6, 1e3);
            (coefficients[(node, runner_up)], coefficients[(node, input.base)]) =
                (*multiplier, -*multiplier);
            detected_count += f32::from(margin > MAX_LABEL_MARGIN);
        }
        Ok((scores.dot(&coefficients.into()), detected_count / self.multipliers.len() as f32))
    }
}
