//! The meta-gradient of every pair of nodes, as factors of low rank.
//!
//! Â enters the loss through two products of the form Â² B: the scores, with B = X W, and the training
//! rows H. If G is the gradient of such a product, that of Â is G (Â B)ᵀ + (Â G) Bᵀ. For H that holds
//! with G the selection of the training nodes and B = X times the gradient of Hᵀ, so G is sparse.
//!
//! With g the gradient of Â and sᵤ = 1 / √dᵤ, a pair's gradient is sᵤ sᵥ (gᵤᵥ + gᵥᵤ) + δᵤ + δᵥ, where
//! δᵤ = −Σᵥ Âᵤᵥ (gᵤᵥ + gᵥᵤ) / (2 dᵤ) is the gradient of the degree.

use std::ops::Range;

use ingraft_tensor::{Csr, Matrix, Precision, Seed, Tensor};

use super::surrogate::train_weights;
use crate::graph::{Features, Graph, LabeledNodes};
use crate::model::normalize_adjacency;
use crate::train::TrainingData;
use crate::{Error, Result};

const HIDDEN_WIDTH: usize = 16;
/// The root mean square length of the rows of H after scaling, which is about Cora's.
const SCALED_ROW_LENGTH: f32 = 2.0;

/// What stays the same in all steps.
pub(super) struct MetaProblem<'a> {
    data: &'a TrainingData,
    pseudo_labels: LabeledNodes,
    uses_cross_entropy: bool,
    transposed_features: Features,
    feature_scale: f32,
}

/// The gradient is P + Pᵀ + Q, where P = `sparse_left` · `sparse_right` and Q = `left` · `right`.
pub(super) struct MetaGradient {
    sparse_left: Csr,
    sparse_right: Matrix,
    left: Matrix,
    right: Matrix,
}

impl<'a> MetaProblem<'a> {
    pub fn new(
        data: &'a TrainingData,
        pseudo_labels: LabeledNodes,
        uses_cross_entropy: bool,
    ) -> Self {
        let transposed_features = match data.graph.features() {
            Features::Sparse(rows) => rows.get_transpose().clone().into(),
            Features::Dense(rows) => Features::Dense(rows.transpose()),
        };
        Self { data, pseudo_labels, uses_cross_entropy, transposed_features, feature_scale: 1.0 }
    }

    pub fn with_scaled_features(self) -> Self {
        let adjacency = normalize_adjacency(&self.data.graph);
        let spread = adjacency.select_rows(&self.data.train.nodes).get_transpose().to_dense();
        let rows =
            self.multiply_features(&self.transposed_features, adjacency.multiply_dense(&spread));
        let mean_square = rows.row_dots(&rows).sum_entries() / rows.cols() as f32;
        Self { feature_scale: SCALED_ROW_LENGTH / mean_square.sqrt().max(1e-12), ..self }
    }

    /// Initial weights, uniform on ±1/√fan_out as in the authors' program.
    pub fn draw_weights(&self, seed: Seed) -> [Matrix; 2] {
        let widths = [self.transposed_features.rows(), HIDDEN_WIDTH, self.data.class_count];
        [0, 1].map(|layer| {
            let bound = (widths[layer + 1] as f32).sqrt().recip();
            Matrix::draw_uniform(widths[layer], widths[layer + 1], bound, seed.derive_step(layer))
        })
    }

    fn multiply_features(&self, features: &Features, values: Matrix) -> Matrix {
        features.matmul(&values.into()).mul_scalar(self.feature_scale).into_matrix()
    }

    /// The meta-gradient at `graph`, when training starts from the `initial` weights.
    pub fn compute_gradient(&self, graph: &Graph, initial: [Matrix; 2]) -> Result<MetaGradient> {
        let (adjacency, train) = (normalize_adjacency(graph), &self.data.train);
        let propagate = |values: &Matrix| adjacency.multiply_dense(values);
        let train_arcs = adjacency.select_rows(&train.nodes);
        let two_hop_weights = propagate(&train_arcs.get_transpose().to_dense());
        let transposed_rows =
            self.multiply_features(&self.transposed_features, two_hop_weights.clone());
        let transposed_rows = Tensor::from(transposed_rows).variable(Precision::F32);
        let weights = train_weights(&transposed_rows, &train.classes, initial);

        let projected = self.multiply_features(graph.features(), weights.matrix().clone());
        let one_hop = propagate(&projected);
        let scores = Tensor::from(propagate(&one_hop)).variable(Precision::F32);
        let log_probabilities = self.pseudo_labels.compute_log_probabilities(&scores);
        let confidences =
            if self.uses_cross_entropy { log_probabilities } else { log_probabilities.exp() };
        let score_gradient =
            confidences.mean_row().mul_scalar(-1.0).backward()?.take_gradient(&scores)?;
        let one_hop_gradient = propagate(&score_gradient);
        let projected_gradient = propagate(&one_hop_gradient);
        let weight_gradient =
            self.multiply_features(&self.transposed_features, projected_gradient.clone());
        let row_gradient =
            weights.backward_from(weight_gradient)?.take_gradient(&transposed_rows)?;
        if !row_gradient.is_finite() {
            return Err(Error::Diverged);
        }
        let row_effects = self.multiply_features(graph.features(), row_gradient);
        let one_hop_effects = propagate(&row_effects);

        let mut degree_terms = two_hop_weights.row_dots(&row_effects);
        drop(two_hop_weights);
        for (gradient, values, factor) in [
            (&score_gradient, scores.matrix(), 1.0),
            (&one_hop_gradient, &one_hop, 2.0),
            (&projected_gradient, &projected, 1.0),
        ] {
            degree_terms.zip_in_place(&gradient.row_dots(values), |sum, term| sum + factor * term);
        }
        for (index, node, weight) in train_arcs.iter_entries() {
            let term = weight * one_hop_effects[(node, index)];
            degree_terms[(train.nodes[index], 0)] += term;
            degree_terms[(node, 0)] += 2.0 * term;
        }
        let scales = Matrix::from_fn(graph.nodes(), 1, |node, _| {
            (1.0 + graph.get_degree(node) as f32).sqrt().recip()
        });
        let degree_gradient =
            degree_terms.zip(&scales, |term, scale| -0.5 * term * scale * scale).to_transposed();

        let scale_and_transpose =
            |values: Matrix| values.zip(&scales, |value, scale| value * scale).to_transposed();
        let [g0, g1, b1, b0] =
            [score_gradient, one_hop_gradient, one_hop, projected].map(scale_and_transpose);
        let ones = Matrix::from_value(1, graph.nodes(), 1.0);
        let selection = Csr::from_selection(graph.nodes(), train.nodes.iter().copied());
        Ok(MetaGradient {
            sparse_left: Csr::stack_rows(&[&selection, &train_arcs])
                .get_transpose()
                .map_values(|node, _, weight| weight * scales[(node, 0)]),
            sparse_right: Matrix::stack_rows(
                &[one_hop_effects, row_effects].map(scale_and_transpose).each_ref(),
            ),
            left: Matrix::stack_rows(&[&g0, &g1, &b1, &b0, &degree_gradient, &ones])
                .to_transposed(),
            right: Matrix::stack_rows(&[&b1, &b0, &g0, &g1, &ones, &degree_gradient]),
        })
    }
}

impl MetaGradient {
    /// The gradient of the weight of every pair that has one end among `nodes`.
    pub fn compute_rows(&self, nodes: Range<usize>) -> Matrix {
        let Self { sparse_left, sparse_right, left, right } = self;
        let rows =
            sparse_left.select_rows(&Vec::from_iter(nodes.clone())).multiply_dense(sparse_right);
        let columns = Matrix::from_fn(sparse_right.rows(), nodes.len(), |row, offset| {
            sparse_right[(row, nodes.start + offset)]
        });
        let add = |first: f32, second: f32| first + second;
        left.slice_rows(nodes)
            .matmul(right)
            .zip(&rows, add)
            .zip(&sparse_left.multiply_dense(&columns).to_transposed(), add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::reference::{read_graph, read_matrix};

    #[test]
    fn meta_gradient_matches_pytorch() {
        let (graph, labels) = read_graph();
        for (train_count, uses_cross_entropy) in [(20, true), (8, false)] {
            let read = |key: &str| read_matrix(&format!("metattack-{train_count}/{key}"));
            let nodes = labels.iter().copied().enumerate();
            let (train, others) =
                (nodes.clone().take(train_count).collect(), nodes.skip(train_count));
            let data = TrainingData::new(&graph, [&train; 2], 3);
            let problem = MetaProblem::new(&data, others.collect(), uses_cross_entropy);
            let gradient = problem.compute_gradient(&graph, ["first", "second"].map(read)).unwrap();
            let actual = Matrix::stack_rows(&[
                &gradient.compute_rows(0..25),
                &gradient.compute_rows(25..60),
            ]);
            let expected = read("gradient");
            let scale = expected.as_slice().iter().fold(0.0, |max, entry| entry.abs().max(max));
            for (u, v) in (0..60).flat_map(|u| (0..60).map(move |v| (u, v))).filter(|(u, v)| u != v)
            {
                let (actual, expected) = (actual[(u, v)], expected[(u, v)]);
                assert!(
                    (actual - expected).abs() < 1e-4 * scale,
                    "({u}, {v}): {actual}, not {expected}"
                );
            }
        }
    }
}
