//! The functions of the victims' scores that attacks maximise. Each is a mean over the victims.

use ingraft_tensor::{Matrix, Tensor};

use crate::Result;
use crate::graph::Perturbation;
use crate::model::RelaxedGraph;
use crate::threat::GraphEvasionInput;

/// The cross-entropy past which TDGIA gains nothing from a victim.
const SMOOTH_LIMIT: f32 = 4.0;
#[derive(Clone, Copy)]
pub(super) enum DamageKind {
    /// tanh(best wrong score − score of the class)
    TanhMargin,
    CrossEntropy,
    /// The cross-entropy of the victims that are still correct.
    MaskedCrossEntropy,
    /// −max(0, 4 − cross-entropy)²
    SmoothCrossEntropy,
}

/// A [`DamageKind`] on one input.
pub(super) struct Damage<'a> {
    kind: DamageKind,
    pub input: &'a GraphEvasionInput<'a>,
    /// The factor on the scores. Without it, a model with large scores would saturate the damage.
    scale: f32,
}

/// The best wrong class, and its lead over `class`.
pub(super) fn find_best_wrong_class(scores: &[f32], class: usize) -> (usize, f32) {
    let others = scores
        .iter()
        .map(|score| score - scores[class])
        .enumerate()
        .filter(|entry| entry.0 != class);
    others.fold((class, f32::MIN), |best, next| if next.1 > best.1 { next } else { best })
}

impl DamageKind {
    /// The median margin of the clean model after scaling. A GCN on Cora has about 2.
    fn get_median_margin(self) -> f32 {
        match self {
            Self::TanhMargin => 1.4,
            Self::CrossEntropy | Self::MaskedCrossEntropy | Self::SmoothCrossEntropy => 2.0,
        }
    }
}

impl<'a> Damage<'a> {
    pub fn new(kind: DamageKind, input: &'a GraphEvasionInput<'a>) -> Result<Self> {
        let scores = input.score_relaxed(&RelaxedGraph::from_graph(&input.data.graph)?)?;
        let rows = scores.matrix().iter_rows().zip(&input.victims.classes);
        let mut margins =
            Vec::from_iter(rows.map(|(row, &class)| find_best_wrong_class(row, class).1.abs()));
        let (_, median, _) = margins.select_nth_unstable_by(scores.rows() / 2, f32::total_cmp);
        Ok(Self { kind, input, scale: kind.get_median_margin() / median.max(1e-6) })
    }

    /// One victim's damage. It replaces the scaled `scores` by its gradient.
    fn differentiate_victim(&self, scores: &mut [f32], class: usize) -> f32 {
        let (wrong_class, margin) = find_best_wrong_class(scores, class);
        let highest = scores[class] + margin.max(0.0);
        let log_total =
            highest + scores.iter().map(|score| (score - highest).exp()).sum::<f32>().ln();
        let entropy = log_total - scores[class];
        let (damage, slope) = match self.kind {
            DamageKind::TanhMargin => (margin.tanh(), 1.0 - margin.tanh().powi(2)),
            DamageKind::CrossEntropy => (entropy, 1.0),
            DamageKind::MaskedCrossEntropy => (entropy, f32::from(margin < 0.0)),
            DamageKind::SmoothCrossEntropy => {
                let gap = (SMOOTH_LIMIT - entropy).max(0.0);
                (-gap * gap, 2.0 * gap)
            }
        };
        for (index, score) in scores.iter_mut().enumerate() {
            let weight = match self.kind {
                DamageKind::TanhMargin => f32::from(index == wrong_class),
                DamageKind::CrossEntropy
                | DamageKind::MaskedCrossEntropy
                | DamageKind::SmoothCrossEntropy => (*score - log_total).exp(),
            };
            *score = slope * (weight - f32::from(index == class));
        }
        damage
    }

    /// The damage on `graph`, and its gradient with respect to `variable`.
    pub fn compute_gradient(
        &self,
        graph: &RelaxedGraph,
        variable: &Tensor,
    ) -> Result<(f32, Matrix)> {
        let scores = self.input.score_relaxed(graph)?;
        let mut gradient = scores.matrix().clone().map(|score| score * self.scale);
        let classes = self.input.victims.classes.iter().enumerate();
        let total: f32 = classes
            .map(|(index, &class)| self.differentiate_victim(gradient.row_mut(index), class))
            .sum();
        let count = gradient.rows() as f32;
        let gradient = gradient.map(|slope| slope * self.scale / count);
        Ok((total / count, scores.backward_from(gradient)?.take_gradient(variable)?))
    }

    /// The number of victims that the model itself loses to `perturbation`, plus a term under ½ that
    /// breaks ties by the margins.
    pub fn rank_perturbation(&self, perturbation: &Perturbation) -> Result<f64> {
        let scores = self.input.score_perturbation(perturbation)?;
        let rows = scores.iter_rows().zip(&self.input.victims.classes);
        let margins =
            rows.map(|(row, &class)| f64::from(find_best_wrong_class(row, class).1 * self.scale));
        Ok(margins
            .map(|margin| f64::from(margin > 0.0) + margin.tanh() / (2 * scores.rows()) as f64)
            .sum())
    }
}
