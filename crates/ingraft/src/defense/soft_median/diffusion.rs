//! Graph diffusion by personalised PageRank (Gasteiger et al. 2019): Π = α (I − (1 − α) Â)⁻¹.

use std::collections::VecDeque;
use std::sync::Arc;

use ingraft_tensor::{Csr, CsrBuilder, Tensor, find_top_k_indices};
use rayon::prelude::*;

use crate::Result;
use crate::model::{Architecture, RelaxedGraph, create_ones};

pub(super) const NEIGHBOUR_COUNT: usize = 64;
/// α
const TELEPORT_PROBABILITY: f32 = 0.15;
/// A node's residual is pushed while it exceeds this times its degree.
const PUSH_THRESHOLD: f32 = 4e-4;
/// A relaxed edge that is lighter than this is left out of the pushes.
const MIN_WEIGHT: f32 = 0.01;
const POWER_STEPS: usize = 10;
const ROWS_PER_TASK: usize = 256;

/// The push algorithm of Andersen, Chung and Lang (2006), for a walk on A + I.
struct PushState<'a> {
    adjacency: &'a Csr,
    degrees: &'a [f32],
    threshold: f32,
    /// The mass that has ever arrived at each node, and the part that it has not pushed on.
    masses: Vec<[f32; 2]>,
    touched: Vec<usize>,
    queue: VecDeque<usize>,
}

impl PushState<'_> {
    #[inline(always)]
    fn add_mass(&mut self, node: usize, mass: f32) {
        let ([arrived, residual], limit) =
            (&mut self.masses[node], self.threshold * self.degrees[node]);
        if *arrived == 0.0 {
            self.touched.push(node);
        }
        if *residual <= limit && *residual + mass > limit {
            self.queue.push_back(node);
        }
        (*arrived, *residual) = (*arrived + mass, *residual + mass);
    }

    /// The largest entries of row `source` of Π, scaled to a sum of 1.
    fn compute_row(&mut self, source: usize) -> Vec<(usize, f32)> {
        // The mass is scaled up for a hub, which would otherwise never push.
        self.add_mass(source, (2.0 * self.threshold * self.degrees[source]).max(1.0));
        while let Some(node) = self.queue.pop_front() {
            // What returns through the node's own loop is a geometric series, which is pushed at once.
            let rate = (1.0 - TELEPORT_PROBABILITY) / self.degrees[node];
            let mass = std::mem::take(&mut self.masses[node][1]) * rate / (1.0 - rate);
            self.masses[node][0] += mass;
            for (other, weight) in self.adjacency.row(node) {
                self.add_mass(other, mass * weight);
            }
        }
        let take_entry =
            |&node: &usize| std::mem::take(&mut self.masses[node])[0] / self.degrees[node].sqrt();
        let entries = Vec::from_iter(self.touched.iter().map(take_entry));
        let largest = find_top_k_indices(&entries, NEIGHBOUR_COUNT);
        let total: f32 = largest.iter().map(|&index| entries[index]).sum();
        let row = largest
            .into_iter()
            .map(|index| (self.touched[index], entries[index] / total))
            .collect();
        self.touched.clear();
        row
    }
}

fn compute_entries_to_threshold(adjacency: &Csr, threshold: f32) -> Csr {
    let degrees = &Vec::from_iter(adjacency.row_sums().into_iter().map(|sum| sum + 1.0));
    let create_state = || {
        let masses = vec![[0.0; 2]; degrees.len()];
        PushState {
            adjacency,
            degrees,
            threshold,
            masses,
            touched: Vec::new(),
            queue: VecDeque::new(),
        }
    };
    let compute_rows = |state: &mut PushState, first: usize| {
        let mut rows = CsrBuilder::new(degrees.len(), ROWS_PER_TASK * NEIGHBOUR_COUNT);
        (first..degrees.len().min(first + ROWS_PER_TASK))
            .for_each(|node| rows.push_row(state.compute_row(node)));
        rows.into_csr()
    };
    let firsts = (0..degrees.len()).into_par_iter().step_by(ROWS_PER_TASK);
    let parts: Vec<Csr> = firsts.map_init(create_state, compute_rows).collect();
    Csr::stack_rows(&Vec::from_iter(&parts))
}

/// The largest entries of each row of Π, scaled to a sum of 1.
pub(super) fn compute_top_entries(adjacency: &Csr) -> Csr {
    compute_entries_to_threshold(adjacency, PUSH_THRESHOLD)
}

/// The whole of Π on a relaxed graph, for the gradient of its edges.
pub(super) struct LinearDiffusion<'a> {
    graph: &'a RelaxedGraph,
    pub adjacency: Csr,
    normalized: Arc<Csr>,
}

impl<'a> LinearDiffusion<'a> {
    pub fn new(graph: &'a RelaxedGraph) -> Result<Self> {
        let adjacency = graph.build_adjacency(MIN_WEIGHT)?;
        let normalized = Architecture::Gcn.build_operator(
            &adjacency,
            None,
            &Vec::from_iter(0..adjacency.rows()),
        );
        Ok(Self { graph, adjacency, normalized: Arc::new(normalized) })
    }

    /// Π times `values`, with Π as a constant.
    fn diffuse_values(&self, values: &Tensor) -> Tensor {
        let restart = values.clone().mul_scalar(TELEPORT_PROBABILITY);
        (0..POWER_STEPS).fold(values.clone(), |state, _| {
            self.normalized.matmul(&state).mul_scalar(1.0 - TELEPORT_PROBABILITY) + &restart
        })
    }

    /// Π times the constant `values`. Its differential is (1 − α) / α · Π dÂ Π `values`, so the
    /// candidate pairs are visited once and not in every step.
    fn diffuse_with_gradient(&self, scales: &Tensor, values: &Tensor) -> Result<Tensor> {
        let diffused = self.diffuse_values(&values.detach());
        let step = self.graph.propagate_gcn(scales, diffused.clone())?;
        let differential =
            (step.clone() - &step.detach()).mul_scalar(TELEPORT_PROBABILITY.recip() - 1.0);
        Ok(self.diffuse_values(&differential) + &diffused)
    }

    /// `output`, with the gradient of the edges that the Π-weighted mean of `messages` has.
    pub fn attach_edge_gradient(&self, output: Tensor, messages: &Tensor) -> Result<Tensor> {
        if !self.graph.get_changes().1.is_tracked() {
            return Ok(output);
        }
        let scales = self.graph.compute_gcn_scales()?;
        let totals = self.diffuse_with_gradient(&scales, &create_ones(messages.rows()))?;
        let mean = self.diffuse_with_gradient(&scales, messages)? * &totals.recip();
        Ok(output + &(mean.clone() - &mean.detach()))
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Matrix;

    use super::*;
    use crate::graph::Recipe;
    use crate::model::normalize_adjacency;

    #[test]
    fn pushes_match_the_dense_series() {
        let dataset = Recipe { nodes: 50, ..Recipe::default() }.generate().unwrap();
        let adjacency = normalize_adjacency(dataset.graph());
        let identity = Matrix::from_fn(50, 50, |row, column| (row == column).into());
        let series = (0..200).fold(identity.clone(), |sum, _| {
            adjacency.multiply_dense(&sum).zip(&identity, |sum, one| 0.85 * sum + one)
        });
        let expected = series.clone().zip(&series.row_sums(), |entry, total| entry / total);
        for (threshold, tolerance) in [(1e-7, 1e-4), (PUSH_THRESHOLD, 3e-2)] {
            let actual =
                compute_entries_to_threshold(dataset.graph().adjacency(), threshold).to_dense();
            let errors = actual.zip(&expected, |actual, expected| (actual - expected).abs());
            assert!(
                errors.as_slice().iter().all(|&error| error < tolerance),
                "threshold {threshold}"
            );
        }
    }
}
