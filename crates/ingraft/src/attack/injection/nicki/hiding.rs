//! NICKI-hide's hiding targets: edges and features that a typical node of the base class might
//! have.
//!
//! Each injected node gets a degree from the power law that the base class follows, and spends 70%
//! of it on fixed edges into that class. The hiding loss moves its features towards the target rows
//! PF, the paper's pretend features:
//!
//! ```text
//! L_f = − mean over injected a of Σ_d x̄_ad ln(PF̄_ad + 1e-14)      (bars: rows divided by their sums)
//! ```
//!
//! Departures from the authors' program: the degrees are scaled to fit the edge budget, the fixed
//! edges are all kept when the graph is discretised, and unknown labels are predicted. The target
//! rows are the mean of what the CVAE decodes, which is what their CVAE in effect gives.

use std::collections::BTreeSet;

use ingraft_tensor::{Matrix, Seed, Tensor};

use super::cvae;
use crate::attack::injection::{
    PseudoLabeledInput, allocate_proportionally, binarize_top_k, sample_weighted,
};
use crate::graph::FeatureRange;
use crate::{Result, RunContext};

/// The fraction of a node's edges that stay inside its class.
const INTRA_CLASS_FRACTION: f64 = 0.7;

/// L_f of a row that has no column in common with its target: −ln 1e-14.
pub(super) const MAX_LOSS: f32 = 32.236;
/// How far the logit of a target column starts above the others at α = 1.
const INITIAL_LOGIT_GAP: f32 = 10.0;

pub(super) struct HidingTargets {
    pub edges: Vec<(usize, usize)>,
    /// The target rows, with each column's range mapped to 0 to 1. None if the graph has no
    /// features.
    pub features: Option<Matrix>,
}

impl HidingTargets {
    pub fn new(input: &PseudoLabeledInput, context: &RunContext) -> Result<Self> {
        let features = (input.get_column_count() > 0).then(|| -> Result<_> {
            let rows = cvae::generate_features(
                input,
                &context.with_stream("features").with_stage("pretend features"),
            )?;
            // The injected nodes share one row of logits, which could not follow a different target
            // row for each.
            let mut row = rows.mean_row().into_matrix();
            if let Some(ones_per_row) = input.budget.get_ones_per_row() {
                binarize_top_k(row.as_mut_slice(), ones_per_row);
            }
            Ok(row.select_rows(&vec![0; rows.rows()]))
        });
        Ok(Self {
            edges: sample_hiding_edges(input, context.seed.stream("edges")),
            features: features.transpose()?,
        })
    }
}

/// γ of the power law, from a least-squares line through the degrees' log-log survival function.
fn estimate_power_law_exponent(mut degrees: Vec<usize>) -> Option<f64> {
    degrees.sort_unstable();
    let to_point = |equal_degrees: &[usize]| {
        let greater_count =
            degrees.len() - degrees.partition_point(|&degree| degree <= equal_degrees[0]);
        ((equal_degrees[0] as f64).ln(), (greater_count as f64 / degrees.len() as f64 + 1e-4).ln())
    };
    let points: Vec<(f64, f64)> = degrees
        .chunk_by(|a, b| a == b)
        .filter(|equal_degrees| equal_degrees[0] > 0)
        .map(to_point)
        .collect();
    let mean_log_degree = points.iter().map(|point| point.0).sum::<f64>() / points.len() as f64;
    let compute_moment = |coordinate: fn(&(f64, f64)) -> f64| {
        points.iter().map(|point| (point.0 - mean_log_degree) * coordinate(point)).sum::<f64>()
    };
    Some(1.0 - compute_moment(|point| point.1) / compute_moment(|point| point.0))
        .filter(|&gamma| points.len() > 1 && gamma > 1.0)
}

fn sample_hiding_edges(input: &PseudoLabeledInput, seed: Seed) -> Vec<(usize, usize)> {
    let (graph, clean_count, budget) = (input.graph, input.graph.nodes(), input.budget);
    let mut base_nodes = input.list_class_nodes(input.base);
    let gamma = estimate_power_law_exponent(
        base_nodes.iter().map(|&node| graph.get_degree(node)).collect(),
    );
    let sample_degree = |node| {
        let sample_pareto = |gamma: f64| {
            f64::from(seed.stream("degrees").draw_uniform(node))
                .powf(-1.0 / (gamma - 1.0))
                .min(clean_count as f64)
        };
        gamma.map_or(1.0, |gamma| {
            ((graph.mean_degree().floor() + 0.5) * sample_pareto(gamma)).round()
        })
    };
    let degrees = allocate_proportionally(
        &(0..budget.nodes).map(sample_degree).collect::<Vec<_>>(),
        budget.edges,
    );

    base_nodes.extend(clean_count..clean_count + budget.nodes);
    let get_degree = |node: usize| {
        if node < clean_count { graph.get_degree(node) } else { degrees[node - clean_count] }
    };
    let mut edges = BTreeSet::new();
    for node in clean_count..clean_count + budget.nodes {
        let to_edge = |neighbour: usize| (neighbour.min(node), neighbour.max(node));
        let candidates: Vec<usize> = base_nodes
            .iter()
            .copied()
            .filter(|&neighbour| neighbour != node && !edges.contains(&to_edge(neighbour)))
            .collect();
        let count = (INTRA_CLASS_FRACTION * get_degree(node) as f64) as usize;
        let sampled = sample_weighted(
            candidates.iter().map(|&neighbour| get_degree(neighbour)),
            count,
            seed.derive_step(node),
        );
        edges.extend(sampled.into_iter().map(|index| to_edge(candidates[index])));
    }
    edges.into_iter().collect()
}

/// Feature logits that favour the columns of `target_rows` in proportion to `weight`. From
/// equal logits the generator would spend most of its epochs finding those columns.
pub(super) fn compute_initial_logits(target_rows: &Matrix, weight: f32) -> Matrix {
    let row = target_rows.select_rows(&[0]);
    let max_value = row.as_slice().iter().copied().fold(1e-12, f32::max);
    let gap = INITIAL_LOGIT_GAP * weight;
    row.map(move |value| gap * value / max_value)
}

/// L_f for the soft `rows`.
pub(super) fn compute_hiding_loss(
    rows: Tensor,
    target_rows: &Matrix,
    range: &FeatureRange,
) -> Tensor {
    let normalize_by_row_sums =
        |rows: Tensor| rows.clone() * &rows.sum_rows().clamp_min(1e-12).recip();
    let negative_log_targets = normalize_by_row_sums(target_rows.clone().into())
        .add_scalar(1e-14)
        .ln()
        .mul_scalar(-1.0 / target_rows.rows() as f32);
    normalize_by_row_sums(range.to_unit(rows)).dot(&negative_log_targets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn power_law_exponent_is_recovered() {
        // A fraction 1/d² of these degrees exceeds d, which is γ = 3.
        let degrees = (1..=10_000).map(|rank| (10_000.0 / f64::from(rank)).sqrt().ceil() as usize);
        assert!((estimate_power_law_exponent(degrees.collect()).unwrap() - 3.0).abs() < 0.25);
        assert_eq!(estimate_power_law_exponent(vec![0, 4, 4]), None);
    }

    #[test]
    fn hiding_loss_penalizes_non_target_features() {
        let range = FeatureRange { low: vec![0.0; 3], high: vec![1.0; 3] };
        let compute_loss = |row: [f32; 3]| {
            compute_hiding_loss(
                Matrix::from_row(&row).into(),
                &Matrix::from_row(&[1.0, 1.0, 0.0]),
                &range,
            )
            .item()
        };
        assert!((compute_loss([1.0, 1.0, 0.0]) - 2f32.ln()).abs() < 1e-5);
        assert!((compute_loss([0.0, 0.0, 2.0]) - MAX_LOSS).abs() < 1e-2);
    }
}
