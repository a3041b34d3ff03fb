//! HAO: *Understanding and Improving Graph Injection Attack by Promoting Unnoticeability* (Chen et
//! al., ICLR 2022), added to plain projected gradient ascent.
//!
//! Each injected node a links to random target nodes. Against a frozen GCN Q, and with r_a the
//! degree-normalised sum of its neighbours' rows, its features maximise
//!
//! ```text
//! J = mean over target nodes of −ln Q[target]  +  mean over a of cos(x_a, r_a)
//! ```
//!
//! by steps of the gradient's sign. Binary rows are then projected onto their budget. Many values
//! end at their upper bound, and the last gradient breaks those ties.

use ingraft_tensor::{Matrix, Precision, Tensor};
use rand::RngExt;
use rand_distr::StandardNormal;

use super::{PseudoLabeledInput, binarize_top_k};
use crate::attack::AttackMethod;
use crate::error::ensure;
use crate::graph::{FeatureRange, Injection, Perturbation, sample_indices};
use crate::model::{Input, MessagePassingPlan};
use crate::threat::{Poisoning, PoisoningInput};
use crate::{Result, RunContext};

/// The step size, as a fraction of the column's range.
const STEP_SIZE: f32 = 0.01;
/// A target node whose target-class probability is below this contributes no gradient.
const MIN_TARGET_PROBABILITY: f32 = 1e-8;

pub(crate) struct Hao {
    pub step_count: usize,
}

impl AttackMethod<Poisoning> for Hao {
    fn run_attack(&self, input: &PoisoningInput, context: &RunContext) -> Result<Perturbation> {
        let input = &PseudoLabeledInput::new(input)?;
        let (clean_graph, clean_count, injected_count) =
            (input.graph, input.graph.nodes(), input.budget.nodes);
        ensure!(
            input.get_column_count() > 0,
            NotApplicable,
            "hao works on the injected nodes' features, and this graph has none"
        );
        let sample_edges = |(index, degree)| {
            sample_indices(
                input.target_nodes.iter().copied(),
                degree,
                context.seed.derive_step(index),
            )
            .into_iter()
            .map(move |target_node| (target_node, clean_count + index))
        };
        let edges: Vec<_> =
            input.allocate_equal_degrees().into_iter().enumerate().flat_map(sample_edges).collect();
        let graph = clean_graph.apply_injection(&Injection::new(
            Matrix::zeros(injected_count, input.get_column_count()),
            edges.clone(),
        ));
        let mut neighbour_sums = Matrix::zeros(injected_count, input.get_column_count());
        for &(target_node, node) in &edges {
            let weight = (graph.get_degree(target_node) as f32).sqrt().recip();
            clean_graph.features().row(target_node).for_each(|(column, value)| {
                neighbour_sums[(node - clean_count, column)] += weight * value
            });
        }
        let neighbour_directions = Tensor::from(neighbour_sums).normalize_rows();

        let gcn = input.fit_clean_surrogate(&context.with_stream("surrogate"))?;
        let (message_passing, sources) =
            MessagePassingPlan::from_outputs(gcn.config(), graph.adjacency(), &input.target_nodes);
        let (clean_sources, injected_sources) =
            sources.split_at(sources.partition_point(|&node| node < clean_count));
        let clean_rows = Input::from(clean_graph.features().select_rows(clean_sources));
        let is_target = Tensor::from(Matrix::from_fn(input.class_count, 1, |class, _| {
            (class == input.target).into()
        }));

        let (range, mut rng) = (FeatureRange::from_graph(clean_graph), context.seed.create_rng());
        let FeatureRange { low, high } = &range;
        let draw_initial_value = |_, column: usize| {
            (rng.sample::<f32, _>(StandardNormal) * high[column] / 10.0)
                .clamp(low[column], high[column])
        };
        let (mut rows, mut gradient) = (
            Matrix::from_fn(injected_count, input.get_column_count(), draw_initial_value),
            Matrix::zeros(injected_count, input.get_column_count()),
        );
        for step in context.progress.steps(self.step_count) {
            step?;
            let variable = Tensor::from(rows).variable(Precision::F32);
            let model_input = clean_rows.clone().append_rows(
                variable.gather_rows(injected_sources.iter().map(|node| node - clean_count)).into(),
            );
            let target_log_probability = gcn
                .forward(&model_input, &message_passing, None)
                .log_softmax()
                .matmul(&is_target)
                .clamp_min(MIN_TARGET_PROBABILITY.ln())
                .mean_row();
            let homophily = variable
                .clone()
                .normalize_rows()
                .dot(&neighbour_directions)
                .mul_scalar(1.0 / injected_count as f32);
            gradient =
                (homophily - &target_log_probability).backward()?.take_gradient(&variable)?;
            rows = range.apply_sign_step(variable.matrix(), &gradient, STEP_SIZE);
        }
        if let Some(ones_per_row) = input.budget.get_ones_per_row() {
            rows.zip_in_place(
                Tensor::from(gradient).normalize_rows().matrix(),
                |value, gradient| value + STEP_SIZE * gradient,
            );
            (0..injected_count).for_each(|node| binarize_top_k(rows.row_mut(node), ones_per_row));
        }
        Ok(Injection::new(input.budget.get_row_limits(clean_graph).project_rows(rows, None), edges)
            .into())
    }
}
