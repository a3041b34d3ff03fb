//! The gradient of the attack loss, through the training of a surrogate.
//!
//! The surrogate is logistic regression on Â²X. With W its weights and Z = Â² X W:
//!
//! ```text
//! loss = mean over target nodes of σ((Z[target] − soft maximum of the others) / 0.4)
//! ```
//!
//! At the optimum W, the implicit function theorem gives the gradient for the training rows H as
//! (Y − P) Uᵀ − D(HU) Wᵀ, where P are the fitted probabilities, D their derivative, and U the
//! inverse Hessian times ∂loss/∂W. So one pass of 2C columns serves every edge and feature.
//!
//! Ridge regression has a closed form, but its loss can be changed by overshooting a label, which
//! has no effect on a cross-entropy classifier.

use ingraft_tensor::{Device, Matrix, Precision, Tensor};

use super::penalty::DetectionPenalty;
use crate::Result;
use crate::attack::injection::PseudoLabeledInput;
use crate::attack::injection::relaxed_graph::{CandidateNodes, RelaxedGraph};
use crate::graph::{FeatureKind, Injection};
use crate::model::{DesignMatrix, Softmax};

/// λ divided by the mean squared row norm. It gives λ = 1.1 on Cora.
const L2_PENALTY: f64 = 0.06;
/// The same for continuous features.
const CONTINUOUS_L2_PENALTY: f64 = 0.1;
/// The temperature of the sigmoid that smooths the 0-1 loss of a margin.
const MARGIN_TEMPERATURE: f32 = 0.4;
/// The temperature of the soft maximum over the other classes.
const MAXIMUM_TEMPERATURE: f32 = 0.2;

/// The loss, and its gradients.
pub(super) struct MetaGradients {
    pub loss: f32,
    pub links: Matrix,
    pub features: Option<Matrix>,
}

pub(super) struct Surrogate<'a> {
    input: &'a PseudoLabeledInput<'a>,
    candidate_nodes: &'a CandidateNodes,
    lambda: f32,
    device: Device,
    /// The previous W and U, which initialise the next solves.
    warm_starts: [Option<Matrix>; 2],
    penalty: Option<DetectionPenalty>,
}

/// The loss for the target nodes' `scores`.
fn compute_attack_loss(scores: &Tensor, target: usize) -> Tensor {
    let is_target =
        Tensor::from(Matrix::from_fn(1, scores.cols(), |_, class| (class == target).into()));
    let other_logits =
        scores.clone().mul_scalar(1.0 / MAXIMUM_TEMPERATURE) + &is_target.clone().mul_scalar(-1e3);
    // Any column of x − log_softmax(x) is the soft maximum.
    let other_maximum =
        (other_logits.clone() - &other_logits.log_softmax()).mul_scalar(MAXIMUM_TEMPERATURE);
    let margins = ((scores.clone() - &other_maximum) * &is_target).sum_rows();
    margins.mul_scalar(1.0 / MARGIN_TEMPERATURE).sigmoid().mean_row()
}

/// Â² X · `weights`
fn propagate_weights(relaxed: &RelaxedGraph, weights: &Matrix) -> Tensor {
    let rows = relaxed.build_input().matmul(&weights.clone().into());
    relaxed.propagate_rows(relaxed.propagate_rows(rows))
}

fn create_variable(values: &Matrix) -> Tensor {
    Tensor::from(values.clone()).variable(Precision::F32)
}

impl<'a> Surrogate<'a> {
    pub fn new(
        input: &'a PseudoLabeledInput,
        candidate_nodes: &'a CandidateNodes,
        evade: bool,
        device: Device,
    ) -> Self {
        let graph = input.graph;
        let entries = (0..graph.nodes()).flat_map(|node| graph.features().row(node));
        let mean_squared_norm =
            entries.map(|(_, value)| f64::from(value).powi(2)).sum::<f64>() / graph.nodes() as f64;
        let relative_penalty = if graph.kind() == FeatureKind::Continuous {
            CONTINUOUS_L2_PENALTY
        } else {
            L2_PENALTY
        };
        let penalty = evade.then(|| DetectionPenalty::new(input));
        Self {
            input,
            candidate_nodes,
            lambda: (relative_penalty * mean_squared_norm).max(1e-12) as f32,
            device,
            warm_starts: [None, None],
            penalty,
        }
    }

    /// Trains the surrogate after the injection of `features` and `links`, and differentiates the
    /// attack loss through that training. The penalty on detection reaches the links only if
    /// `penalizes_links`.
    pub fn compute_meta_gradients(
        &mut self,
        features: &Matrix,
        links: &Matrix,
        penalizes_links: bool,
    ) -> Result<MetaGradients> {
        let (input, lambda) = (self.input, self.lambda);
        let injection = Injection::new(features.clone(), self.candidate_nodes.list_edges(links));
        let (graph, train) =
            (input.graph.apply_injection(&injection), input.extend_training_nodes(&injection));
        let design = DesignMatrix::new(&graph, &train.nodes).with_device(self.device);
        let [weights, adjoint] = std::mem::take(&mut self.warm_starts);
        let create_zero_weights = || Matrix::zeros(graph.features().cols(), input.class_count);
        let weights = design.fit_logistic(
            &train.classes,
            lambda,
            weights.unwrap_or_else(create_zero_weights),
        )?;
        let (probabilities, target_design) = (
            Softmax::from_scores(&design.multiply_weights(&weights)),
            design.select_nodes(&input.target_nodes),
        );
        let scores = create_variable(&target_design.multiply_weights(&weights));
        let attack_loss = compute_attack_loss(&scores, input.target);
        let mut loss = attack_loss.item();
        let score_gradient = attack_loss.backward()?.take_gradient(&scores)?;
        let adjoint = design.solve_hessian(
            &probabilities,
            lambda,
            &target_design.multiply_transpose(&score_gradient),
            adjoint,
        )?;

        let (links, features) = (
            create_variable(links),
            (input.get_column_count() > 0).then(|| create_variable(features)),
        );
        let relaxed =
            RelaxedGraph::new(input.graph, self.candidate_nodes, features.clone(), links.clone());
        let [logits, adjoint_logits] =
            [&weights, &adjoint].map(|weights| propagate_weights(&relaxed, weights));
        let [train_logits, train_adjoint_logits] =
            [&logits, &adjoint_logits].map(|rows| rows.gather_rows(train.nodes.iter().copied()));
        // Only the gradient of `proxy_loss` is used: it equals the meta-gradient.
        let mut proxy_loss = logits
            .gather_rows(input.target_nodes.iter().copied())
            .dot(&score_gradient.into())
            + &train_adjoint_logits.dot(&probabilities.compute_residuals(&train.classes).into())
            - &train_logits
                .dot(&probabilities.apply_jacobian(train_adjoint_logits.matrix().clone()).into());
        if let Some(penalty) = &mut self.penalty {
            let links = if penalizes_links { links.clone() } else { links.detach() };
            let relaxed =
                RelaxedGraph::new(input.graph, self.candidate_nodes, features.clone(), links);
            let propagate = |weights: &Matrix| propagate_weights(&relaxed, weights);
            let (penalty, detected_fraction) =
                penalty.compute_penalty(input, &graph, propagate, self.device)?;
            (proxy_loss, loss) = (proxy_loss + &penalty, loss + detected_fraction);
        }
        let mut gradients = proxy_loss.backward()?;
        self.warm_starts = [Some(weights), Some(adjoint)];
        let features = features.map(|features| gradients.take_gradient(&features)).transpose()?;
        Ok(MetaGradients { loss, links: gradients.take_gradient(&links)?, features })
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::*;
    use crate::attack::injection::tests::with_test_input;

    #[test]
    fn meta_gradient_matches_finite_differences() {
        with_test_input(|input| {
            let (clean_count, injected_count) = (input.graph.nodes(), input.budget.nodes);
            let candidate_nodes =
                CandidateNodes::new(input.graph, &Vec::from_iter(0..clean_count), injected_count);
            let features =
                Matrix::draw_uniform(injected_count, input.get_column_count(), 1.0, Seed::new(0))
                    .map(f32::abs);
            let links =
                Matrix::from_fn(injected_count, clean_count + injected_count, |node, column| {
                    (column == input.target_nodes[node]).into()
                });
            let compute_meta_gradients = |features: &Matrix| {
                Surrogate::new(input, &candidate_nodes, false, Device::Cpu)
                    .compute_meta_gradients(features, &links, false)
                    .unwrap()
            };
            let gradient = compute_meta_gradients(&features).features.unwrap();
            let norm = gradient.row_dots(&gradient).sum_entries().sqrt();
            let [loss_after, loss_before] = [0.2, -0.2].map(|step| {
                compute_meta_gradients(
                    &features.clone().zip(&gradient, |x, gradient| x + step * gradient / norm),
                )
                .loss
            });
            let estimate = (loss_after - loss_before) / 0.4;
            assert!((estimate / norm - 1.0).abs() < 0.05, "{estimate} against {norm}");
        });
    }
}
