//! Proofs that no injected node, whatever its features, can change a prediction.
//!
//! Take the difference of two classes' entries throughout. For a node v with n = deg v + 1, let F
//! be its own term and S the graph's term, and let U = P T. If v gains m new neighbours, and each
//! present neighbour u gains k_u, then the difference of its two logits is at least
//!
//! ```text
//! F + (n S − 2 m (|w₁| + |w₂|) − L_v(m) − Σ_u L_u(k_u)) / (n + m)
//! L_u(k) = (2 |w₂| + w₂ U_u) · k / (deg u + 1 + k)
//! ```
//!
//! since every entry of T and of U lies between −1 and 1. No other edge affects v.
//!
//! **New neighbours.** With every k_u = 0 the bound falls as m grows, so bisection finds the radius.
//!
//! **Edges anywhere.** Each L_u is concave, so for each m the worst placement of the other edges is
//! the greedy one.
//!
//! **Rounding.** The bound is evaluated in `f64`, and must exceed the most that an `f32` evaluation
//! of the attacked graph can differ from it, in any order of summation.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use ingraft_tensor::Matrix;
use rayon::prelude::*;

use super::{BoundedLogits, NodeTerms, iter_batches};
use crate::graph::Graph;
use crate::model::{POINTWISE_ERROR, bound_sum_error};

/// The most new nodes or edges that are certified. The rounding error of a mean grows with them.
pub const MAX_RADIUS: usize = 1000;

/// A row of `f64` values for each node.
struct Rows {
    values: Vec<f64>,
    width: usize,
}

impl Rows {
    fn from_matrix(matrix: &Matrix) -> Self {
        Self { values: matrix.as_slice().iter().map(|&x| x.into()).collect(), width: matrix.cols() }
    }

    fn get_row(&self, node: usize) -> &[f64] {
        &self.values[node * self.width..][..self.width]
    }

    fn get_difference(&self, node: usize, [first, second]: [usize; 2]) -> f64 {
        self.get_row(node)[first] - self.get_row(node)[second]
    }

    /// The product with P.
    fn average_neighbours(&self, graph: &Graph) -> Self {
        let mut values = self.values.clone();
        values.par_chunks_mut(self.width).enumerate().with_min_len(1024).for_each(
            |(node, sums)| {
                for neighbour in graph.iter_neighbours(node) {
                    sums.iter_mut().zip(self.get_row(neighbour)).for_each(|(sum, x)| *sum += x);
                }
                sums.iter_mut().for_each(|sum| *sum /= (graph.get_degree(node) + 1) as f64);
            },
        );
        Self { values, ..*self }
    }

    /// `self` · `factors[0]` + `other` · `factors[1]`
    fn combine_linearly(mut self, other: &Self, factors: [f64; 2]) -> Self {
        let pairs = self.values.iter_mut().zip(&other.values);
        pairs.for_each(|(x, y)| *x = *x * factors[0] + y * factors[1]);
        self
    }
}

/// What one more edge at a neighbour takes from a margin.
#[derive(PartialEq)]
struct EdgeLoss {
    loss: f64,
    /// The neighbour's degree plus one, with the edges that it has been given already.
    size: f64,
}

impl Eq for EdgeLoss {}

impl Ord for EdgeLoss {
    fn cmp(&self, other: &Self) -> Ordering {
        self.loss.total_cmp(&other.loss)
    }
}

impl PartialOrd for EdgeLoss {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Lower bounds on the margins of one network on one graph.
pub(super) struct MarginBounds {
    graph: Graph,
    step_weights: [f64; 2],
    self_logits: Rows,
    mean_messages: Rows,
    graph_logits: Rows,
    /// For each node, the rounding error of a difference of two logits.
    tolerances: Vec<f64>,
}

/// For each of `rows`, the most rounding error of an entry of f and of T.
fn bound_term_errors(network: &BoundedLogits, graph: &Graph) -> [Rows; 2] {
    let (mut self_errors, mut message_errors) = (Vec::new(), Vec::new());
    let find_max = |errors: &[f32]| f64::from(errors.iter().copied().fold(0.0, f32::max));
    for rows in iter_batches(graph.features()) {
        let hidden = network.trunk.forward_with_errors(&rows);
        let (_, errors) = network.self_head.forward_with_errors(&hidden);
        self_errors.extend(errors.iter_rows().map(find_max));
        let (outputs, errors) = network.message_head.forward_with_errors(&hidden);
        let errors = errors.zip(&outputs, |error, output| {
            // The slope of tanh at x is at most 1, and at most 1 / (1 + x²).
            let distance = (output.abs() - error).max(0.0);
            (error / (1.0 + distance * distance)).min(2.0) + POINTWISE_ERROR
        });
        message_errors.extend(errors.iter_rows().map(find_max));
    }
    [self_errors, message_errors].map(|values| Rows { values, width: 1 })
}

/// The most that two `f32` evaluations of a difference of each node's logits differ. An attack only
/// lowers the weights of the present nodes, and its own messages are bounded as they are computed.
fn compute_tolerances(network: &BoundedLogits, graph: &Graph, self_logits: &Rows) -> Vec<f64> {
    let weights = network.step_weights.each_ref().map(|weight| f64::from(weight.item().abs()));
    let [self_errors, message_errors] = bound_term_errors(network, graph);
    let bound_mean_error =
        |node| f64::from(bound_sum_error(graph.get_degree(node) + 1 + MAX_RADIUS));
    let sum_errors = Rows { values: (0..graph.nodes()).map(bound_mean_error).collect(), width: 1 };
    let mean_errors =
        message_errors.average_neighbours(graph).combine_linearly(&sum_errors, [1.0; 2]);
    let graph_errors = message_errors
        .combine_linearly(&mean_errors, weights)
        .average_neighbours(graph)
        .combine_linearly(&sum_errors, [1.0, weights[0] + weights[1]]);
    let compute_tolerance = |node: usize| {
        let magnitude: f64 = self_logits.get_row(node).iter().map(|logit| logit.abs()).sum();
        let last_error = magnitude * f64::from(bound_sum_error(1));
        2.0 * (self_errors.values[node] + graph_errors.values[node] + last_error)
    };
    (0..graph.nodes()).map(compute_tolerance).collect()
}

impl MarginBounds {
    /// `terms` are those of `network` on `graph`.
    pub fn new(network: &BoundedLogits, graph: &Graph, terms: &NodeTerms) -> Self {
        let step_weights = network.step_weights.each_ref().map(|weight| weight.item().into());
        let [self_logits, messages] =
            [&terms.self_logits, &terms.messages].map(|rows| Rows::from_matrix(rows.matrix()));
        let mean_messages = messages.average_neighbours(graph);
        let relayed = messages.combine_linearly(&mean_messages, step_weights);
        Self {
            graph: graph.clone(),
            step_weights,
            tolerances: compute_tolerances(network, graph, &self_logits),
            self_logits,
            mean_messages,
            graph_logits: relayed.average_neighbours(graph),
        }
    }

    fn get_size(&self, node: usize) -> f64 {
        (self.graph.get_degree(node) + 1) as f64
    }

    /// The limit of L at `node`, for the lead of the first of `classes` over the second.
    fn compute_max_loss(&self, node: usize, classes: [usize; 2]) -> f64 {
        let weight = self.step_weights[1];
        2.0 * weight.abs() + weight * self.mean_messages.get_difference(node, classes)
    }

    /// Whether the first of `classes` stays above the second at `node`, if it gains `node_count`
    /// neighbours and the sum of L over its present neighbours is `neighbour_loss`.
    fn keeps_lead(
        &self,
        node: usize,
        classes: [usize; 2],
        node_count: usize,
        neighbour_loss: f64,
    ) -> bool {
        let ([first, second], size, count) =
            (self.step_weights, self.get_size(node), node_count as f64);
        let sum = size * self.graph_logits.get_difference(node, classes)
            - 2.0 * count * (first.abs() + second.abs())
            - self.compute_max_loss(node, classes) * count / (size + count)
            - neighbour_loss;
        self.self_logits.get_difference(node, classes) + sum / (size + count)
            > self.tolerances[node]
    }

    fn iter_other_classes(&self, class: usize) -> impl Iterator<Item = usize> + use<> {
        (0..self.self_logits.width).filter(move |&other| other != class)
    }

    /// The most new neighbours with which `node` provably stays in `class`.
    pub fn compute_radius(&self, node: usize, class: usize) -> usize {
        self.iter_other_classes(class).fold(MAX_RADIUS, |radius, other| {
            let is_safe = |count| self.keeps_lead(node, [class, other], count, 0.0);
            if is_safe(radius) {
                return radius;
            }
            let (mut safe_count, mut unsafe_count) = (0, radius);
            while unsafe_count - safe_count > 1 {
                let middle = safe_count.midpoint(unsafe_count);
                *(if is_safe(middle) { &mut safe_count } else { &mut unsafe_count }) = middle;
            }
            safe_count
        })
    }

    /// Whether some other class provably stays above `target` at `node`.
    pub fn excludes_class(&self, node: usize, target: usize, node_count: usize) -> bool {
        let is_above = |other| self.keeps_lead(node, [other, target], node_count, 0.0);
        node_count <= MAX_RADIUS && self.iter_other_classes(target).any(is_above)
    }

    /// Whether `node` provably stays in `class` wherever `edge_count` injected edges are placed.
    pub fn withstands_edges(&self, node: usize, class: usize, edge_count: usize) -> bool {
        let keeps_lead_over = |other| {
            let (classes, mut neighbour_loss) = ([class, other], 0.0);
            let mut losses = BinaryHeap::from_iter(self.graph.iter_neighbours(node).map(|next| {
                let size = self.get_size(next);
                EdgeLoss { loss: self.compute_max_loss(next, classes) / (size + 1.0), size }
            }));
            (0..=edge_count).rev().all(|node_count| {
                let is_safe = self.keeps_lead(node, classes, node_count, neighbour_loss);
                if let Some(mut worst) = losses.peek_mut() {
                    let EdgeLoss { loss, size } = *worst;
                    neighbour_loss += loss;
                    *worst = EdgeLoss { loss: loss * size / (size + 2.0), size: size + 1.0 };
                }
                is_safe
            })
        };
        edge_count <= MAX_RADIUS && self.iter_other_classes(class).all(keeps_lead_over)
    }
}
