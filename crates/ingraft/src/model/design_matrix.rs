//! Linear models on twice-propagated features: surrogates for a GCN whose training is convex.
//!
//! With H = (Â² X)[labelled nodes] and Y their one-hot labels, the weights W minimise one of
//!
//! ```text
//! ridge:    ‖HW − (Y − 1/C)‖² + λ‖W‖²        logistic:    Σ cross-entropy(HW, Y) + λ‖W‖²/2
//! ```
//!
//! Linear systems are solved by conjugate gradients on sparse products, so H is never stored.
//! Only those systems are solved on a GPU.

use std::collections::HashMap;
use std::sync::Arc;

use ingraft_tensor::{Csr, Device, DeviceError, Matrix, Tensor};
use rayon::prelude::*;

use super::{conjugate_gradient, normalize_adjacency};
use crate::graph::{Features, Graph};

/// The residual, relative to the right side, at which a solution has converged.
const TOLERANCE: f32 = 1e-3;
/// The same for a Newton step, which the next step corrects.
const NEWTON_STEP_TOLERANCE: f32 = 0.1;
const MAX_NEWTON_STEPS: usize = 30;
/// The decrease in the mean loss under which Newton's method has converged.
const MIN_LOSS_DECREASE: f32 = 1e-3;
/// The most entries of a row of Â that are visited for each path through its node.
const MAX_EXPANDED_DEGREE: usize = if cfg!(test) { 5 } else { 2000 };

/// The matrix H, for some nodes of a graph.
pub(crate) struct DesignMatrix {
    features: Features,
    adjacency: Arc<Csr>,
    /// The rows of Â for those nodes.
    rows: Csr,
    /// Where linear systems are solved.
    device: Device,
}

/// The class probabilities P that a logistic model gives its training rows.
pub(crate) struct Softmax(Tensor);

fn compute_inner_product(a: &Matrix, b: &Matrix) -> f32 {
    ingraft_tensor::dot(a.as_slice(), b.as_slice())
}

impl Softmax {
    pub fn from_scores(scores: &Matrix) -> Self {
        Self(Tensor::from(scores.clone()).log_softmax().exp())
    }

    /// Y − P
    pub fn compute_residuals(&self, labels: &[usize]) -> Matrix {
        let probabilities = self.0.matrix();
        Matrix::from_fn(probabilities.rows(), probabilities.cols(), |row, class| {
            f32::from(labels[row] == class) - probabilities[(row, class)]
        })
    }

    /// How P changes when the scores move by `change`: each row times diag(p) − ppᵀ.
    pub fn apply_jacobian(&self, change: Matrix) -> Matrix {
        let means = Tensor::from(change.row_dots(self.0.matrix()));
        ((Tensor::from(change) - &means) * &self.0).into_matrix()
    }
}

impl DesignMatrix {
    pub fn new(graph: &Graph, nodes: &[usize]) -> Self {
        let adjacency = normalize_adjacency(graph);
        Self {
            features: graph.features().clone(),
            rows: adjacency.select_rows(nodes),
            adjacency,
            device: Device::Cpu,
        }
    }

    /// The same for other nodes of the graph.
    pub fn select_nodes(&self, nodes: &[usize]) -> Self {
        Self {
            features: self.features.clone(),
            rows: self.adjacency.select_rows(nodes),
            adjacency: self.adjacency.clone(),
            device: self.device,
        }
    }

    /// The same, solving its linear systems on `device`.
    pub fn with_device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// The same with each row of H scaled to unit length.
    pub fn with_unit_rows(self) -> Self {
        let lengths = self.compute_row_lengths();
        Self { rows: self.rows.map_values(|index, _, weight| weight / lengths[index]), ..self }
    }

    /// The length of each row of H, at least 1e-12.
    pub fn compute_row_lengths(&self) -> Vec<f32> {
        // A hub's row of ÂX is computed once, and not again for each of its neighbours.
        let is_hub = |node: usize| self.adjacency.get_row_range(node).len() > MAX_EXPANDED_DEGREE;
        let compute_hub_row = |hub: usize| {
            let mut row = vec![0.0; self.features.cols()];
            for (node, weight) in self.adjacency.row(hub) {
                self.features.row(node).for_each(|(column, value)| row[column] += weight * value);
            }
            (hub, row)
        };
        let hubs = (0..self.adjacency.rows()).into_par_iter().filter(|&node| is_hub(node));
        let hub_rows: HashMap<usize, Vec<f32>> = hubs.map(compute_hub_row).collect();
        let allocate_scratch =
            || [self.adjacency.rows(), self.features.cols()].map(|len| vec![0.0; len]);
        let length = |[path_weights, row]: &mut [Vec<f32>; 2], index: usize| {
            let paths = || {
                self.rows.row(index).filter(|&(node, _)| !is_hub(node)).flat_map(|(node, first)| {
                    self.adjacency.row(node).map(move |(end, second)| (end, first * second))
                })
            };
            paths().for_each(|(end, weight)| path_weights[end] += weight);
            let ends = Vec::from_iter(
                paths()
                    .map(|(end, _)| (end, std::mem::take(&mut path_weights[end])))
                    .filter(|end| end.1 != 0.0),
            );
            let cells = || {
                let of_ends = ends.iter().flat_map(|&(end, weight)| {
                    self.features.row(end).map(move |(column, value)| (column, weight * value))
                });
                let hubs = self.rows.row(index).filter(|&(node, _)| is_hub(node));
                of_ends.chain(hubs.flat_map(|(hub, weight)| {
                    hub_rows[&hub].iter().map(move |value| weight * value).enumerate()
                }))
            };
            cells().for_each(|(column, value)| row[column] += value);
            cells()
                .map(|(column, _)| std::mem::take(&mut row[column]).powi(2))
                .sum::<f32>()
                .sqrt()
                .max(1e-12)
        };
        (0..self.rows.rows()).into_par_iter().map_init(allocate_scratch, length).collect()
    }

    /// H · `weights`
    pub fn multiply_weights(&self, weights: &Matrix) -> Matrix {
        self.multiply_features(&self.features, weights)
    }

    /// [`multiply_weights`](Self::multiply_weights), with `features` that may be a copy on another device.
    fn multiply_features(&self, features: &Features, weights: &Matrix) -> Matrix {
        self.rows.multiply_dense(
            &self.adjacency.multiply_dense(features.matmul(&weights.clone().into()).matrix()),
        )
    }

    /// Hᵀ · `values`. Â is symmetric.
    pub fn multiply_transpose(&self, values: &Matrix) -> Matrix {
        self.multiply_transposed(&self.features, values)
    }

    fn multiply_transposed(&self, features: &Features, values: &Matrix) -> Matrix {
        let at_nodes =
            self.adjacency.multiply_dense(&self.rows.get_transpose().multiply_dense(values));
        match features {
            Features::Sparse(features) => features.get_transpose().multiply_dense(&at_nodes),
            Features::Dense(features) => {
                at_nodes.to_transposed().matmul(features.matrix()).to_transposed()
            }
        }
    }

    /// The weights of ridge regression.
    pub fn fit_ridge(
        &self,
        labels: &[usize],
        classes: usize,
        lambda: f32,
    ) -> Result<Matrix, DeviceError> {
        let uniform = Softmax::from_scores(&Matrix::zeros(labels.len(), classes));
        let right = self.multiply_transpose(&uniform.compute_residuals(labels));
        self.solve_regularized(None, lambda, &right, None, TOLERANCE)
    }

    /// The weights of logistic regression, by Newton's method from `weights`.
    pub fn fit_logistic(
        &self,
        labels: &[usize],
        lambda: f32,
        mut weights: Matrix,
    ) -> Result<Matrix, DeviceError> {
        let count = labels.len() as f32;
        let objective = |weights: &Matrix, scores: &Matrix| {
            Tensor::from(scores.clone()).cross_entropy(labels).item()
                + lambda * compute_inner_product(weights, weights) / (2.0 * count)
        };
        let mut scores = self.multiply_weights(&weights);
        for _ in 0..MAX_NEWTON_STEPS {
            let (probabilities, before) =
                (Softmax::from_scores(&scores), objective(&weights, &scores));
            let descent = self
                .multiply_transpose(&probabilities.compute_residuals(labels))
                .zip(&weights, move |slope, weight| slope - lambda * weight);
            let step = self.solve_regularized(
                Some(&probabilities),
                lambda,
                &descent,
                None,
                NEWTON_STEP_TOLERANCE,
            )?;
            let change = self.multiply_weights(&step);
            let attempt = |halvings: i32| {
                let fraction = 0.5f32.powi(halvings);
                let [weights, scores] = [(&weights, &step), (&scores, &change)]
                    .map(|(from, by)| from.clone().zip(by, move |from, by| from + fraction * by));
                let after = objective(&weights, &scores);
                (after < before).then_some((weights, scores, before - after))
            };
            let Some((moved, new_scores, gain)) = (0..12).find_map(attempt) else { break };
            (weights, scores) = (moved, new_scores);
            if gain < MIN_LOSS_DECREASE {
                break;
            }
        }
        Ok(weights)
    }

    /// The inverse of the logistic objective's Hessian times `right`, starting from `initial_solution`.
    pub fn solve_hessian(
        &self,
        probabilities: &Softmax,
        lambda: f32,
        right: &Matrix,
        initial_solution: Option<Matrix>,
    ) -> Result<Matrix, DeviceError> {
        self.solve_regularized(
            Some(probabilities),
            lambda,
            right,
            initial_solution,
            NEWTON_STEP_TOLERANCE / 5.0,
        )
    }

    /// (Hᵀ D H + λI)⁻¹ · `right`, where D is the derivative of `probabilities`, or else I.
    fn solve_regularized(
        &self,
        probabilities: Option<&Softmax>,
        lambda: f32,
        right: &Matrix,
        initial_solution: Option<Matrix>,
        tolerance: f32,
    ) -> Result<Matrix, DeviceError> {
        let features = match &self.features {
            Features::Dense(rows) => Features::Dense(rows.to_device(self.device)?),
            sparse @ Features::Sparse(_) => sparse.clone(),
        };
        let probabilities =
            probabilities.map(|p| p.0.to_device(self.device).map(Softmax)).transpose()?;
        let lambda = Matrix::from_value(1, 1, lambda);
        let apply = |x: &Matrix| {
            let scores = self.multiply_features(&features, x);
            let change = probabilities.iter().fold(scores, |scores, p| p.apply_jacobian(scores));
            self.multiply_transposed(&features, &change).plus_product(x, &lambda)
        };
        let initial_solution =
            initial_solution.unwrap_or_else(|| Matrix::zeros(right.rows(), right.cols()));
        conjugate_gradient::solve_system(
            apply,
            right,
            initial_solution.to_device(self.device)?,
            tolerance,
        )?
        .copy_to_host()
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::*;
    use crate::graph::{FeatureKind, Recipe};

    #[test]
    fn solution_satisfies_dense_equations() {
        for feature_kind in [FeatureKind::Binary, FeatureKind::Continuous] {
            let dataset =
                Recipe { nodes: 50, features: 40, words: 5, feature_kind, ..Recipe::default() }
                    .generate()
                    .unwrap();
            let (graph, nodes) = (dataset.graph(), [3, 9, 20, 21, 40]);
            let adjacency = normalize_adjacency(graph).to_dense();
            let h = adjacency
                .matmul(&adjacency)
                .matmul(&graph.features().to_sparse().to_dense())
                .select_rows(&nodes);
            let (h, right) =
                (Tensor::from(h).normalize_rows(), Matrix::draw_uniform(40, 3, 1.0, Seed::new(0)));
            let solution = DesignMatrix::new(graph, &nodes)
                .with_unit_rows()
                .solve_regularized(None, 0.5, &right, None, TOLERANCE)
                .unwrap();
            let left = h
                .matrix()
                .to_transposed()
                .matmul(&h.matrix().matmul(&solution))
                .zip(&solution, |product, x| product + 0.5 * x);
            assert!(
                left.zip(&right, |a, b| (a - b).abs()).as_slice().iter().all(|&error| error < 5e-3)
            );
        }
    }
}
