//! GANI's fitness: the number of target nodes that the linear surrogate misclassifies after one
//! more node is injected.
//!
//! With r = 1/√(degree + 1), P = X W and sums over a node and its neighbours, the scores Â² P are
//!
//! ```text
//! rᵢ Vᵢ,    Vᵢ = Σⱼ rⱼ² Uⱼ,    Uⱼ = Σₖ rₖ Pₖ
//! ```
//!
//! The factor rᵢ changes no prediction. An injected node changes U only within one hop of its
//! neighbours and V within two, so only those differences are added up.

use ingraft_tensor::{Csr, Matrix};

use crate::attack::injection::relaxed_graph::add_self_loops;
use crate::graph::Graph;

pub(super) struct FitnessEvaluator<'a> {
    graph: &'a Graph,
    projected: &'a Matrix,
    /// The injected node's row of P.
    injected_row: &'a [f32],
    first_hop: Matrix,
    /// The rows of V for the target nodes.
    second_hop: Matrix,
    /// The target nodes, in ascending order.
    target_nodes: &'a [usize],
    /// For each node, the indices in `target_nodes` of itself and its neighbours.
    adjacent_targets: Csr,
    target: usize,
    initial_error_count: usize,
}

/// A matrix of deltas that tracks its modified rows.
pub(super) struct RowDeltas {
    values: Matrix,
    is_modified: Vec<bool>,
    modified_rows: Vec<usize>,
}

impl RowDeltas {
    fn add_scaled_row(&mut self, row: usize, factor: f32, values: &[f32]) {
        if !std::mem::replace(&mut self.is_modified[row], true) {
            self.modified_rows.push(row);
            self.values.row_mut(row).fill(0.0);
        }
        self.values
            .row_mut(row)
            .iter_mut()
            .zip(values)
            .for_each(|(sum, value)| *sum += factor * value);
    }

    fn drain_rows(&mut self, mut visit: impl FnMut(usize, &mut [f32])) {
        for row in self.modified_rows.drain(..) {
            self.is_modified[row] = false;
            visit(row, self.values.row_mut(row));
        }
    }
}

fn is_misclassified(scores: &[f32], target: usize) -> bool {
    scores.iter().any(|&score| score > scores[target])
}

impl<'a> FitnessEvaluator<'a> {
    pub fn new(
        graph: &'a Graph,
        projected: &'a Matrix,
        injected_row: &'a [f32],
        target_nodes: &'a [usize],
        target: usize,
    ) -> Self {
        let (adjacency, inverse_degrees) = (
            add_self_loops(graph, 0),
            Matrix::from_fn(graph.nodes(), 1, |node, _| 1.0 / (graph.get_degree(node) + 1) as f32),
        );
        let first_hop = adjacency.multiply_dense(
            &projected.clone().zip(&inverse_degrees, |p, inverse_degree| p * inverse_degree.sqrt()),
        );
        let target_adjacency = adjacency.select_rows(target_nodes);
        let second_hop = target_adjacency.multiply_dense(
            &first_hop.clone().zip(&inverse_degrees, |u, inverse_degree| u * inverse_degree),
        );
        let initial_error_count =
            second_hop.iter_rows().filter(|scores| is_misclassified(scores, target)).count();
        Self {
            graph,
            projected,
            injected_row,
            first_hop,
            second_hop,
            target_nodes,
            adjacent_targets: target_adjacency.get_transpose().clone(),
            target,
            initial_error_count,
        }
    }

    /// Buffers for the deltas of U and V.
    pub fn allocate_scratch(&self) -> [RowDeltas; 2] {
        [&self.first_hop, &self.second_hop].map(|template| RowDeltas {
            values: template.clone(),
            is_modified: vec![false; template.rows()],
            modified_rows: Vec::new(),
        })
    }

    /// The number of misclassified target nodes if the injected node is linked to `neighbours`.
    pub fn count_misclassified(
        &self,
        neighbours: &[usize],
        [first_hop_deltas, second_hop_deltas]: &mut [RowDeltas; 2],
    ) -> usize {
        let inverse_degree = |node: usize, extra_degree: usize| {
            1.0 / (self.graph.get_degree(node) + 1 + extra_degree) as f32
        };
        let injected_weight = 1.0 / (neighbours.len() + 1) as f32;
        let mut injected_first_hop: Vec<f32> =
            self.injected_row.iter().map(|p| p * injected_weight.sqrt()).collect();
        for &neighbour in neighbours {
            let (row, [before, after]) = (
                self.projected.row(neighbour),
                [0, 1].map(|extra_degree| inverse_degree(neighbour, extra_degree).sqrt()),
            );
            self.graph
                .iter_neighbours(neighbour)
                .chain([neighbour])
                .for_each(|node| first_hop_deltas.add_scaled_row(node, after - before, row));
            first_hop_deltas.add_scaled_row(neighbour, injected_weight.sqrt(), self.injected_row);
            injected_first_hop.iter_mut().zip(row).for_each(|(sum, p)| *sum += after * p);
        }
        first_hop_deltas.drain_rows(|node, delta| {
            let (before, after) =
                (inverse_degree(node, 0), inverse_degree(node, neighbours.contains(&node).into()));
            delta
                .iter_mut()
                .zip(self.first_hop.row(node))
                .for_each(|(delta, u)| *delta = after * (u + *delta) - before * u);
            self.adjacent_targets.row(node).for_each(|(target_index, _)| {
                second_hop_deltas.add_scaled_row(target_index, 1.0, delta)
            });
        });
        for &neighbour in neighbours {
            self.target_nodes.binary_search(&neighbour).into_iter().for_each(|target_index| {
                second_hop_deltas.add_scaled_row(target_index, injected_weight, &injected_first_hop)
            });
        }
        let mut error_count = self.initial_error_count;
        second_hop_deltas.drain_rows(|target_index, delta| {
            delta
                .iter_mut()
                .zip(self.second_hop.row(target_index))
                .for_each(|(delta, v)| *delta += v);
            error_count = error_count + usize::from(is_misclassified(delta, self.target))
                - usize::from(is_misclassified(self.second_hop.row(target_index), self.target));
        });
        error_count
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::*;
    use crate::graph::{Injection, Recipe, sample_indices};
    use crate::model::normalize_adjacency;

    #[test]
    fn incremental_error_count_matches_full_propagation() {
        let dataset = Recipe { nodes: 60, features: 1, ..Recipe::default() }.generate().unwrap();
        let (graph, seed) = (dataset.graph(), Seed::new(0));
        let (projected, injected_row, target_nodes) = (
            Matrix::draw_uniform(60, 3, 1.0, seed),
            [4.0, -3.0, 1.0],
            sample_indices(0..60, 25, seed),
        );
        let evaluator = FitnessEvaluator::new(graph, &projected, &injected_row, &target_nodes, 1);
        let mut scratch = evaluator.allocate_scratch();
        for trial in 0..50 {
            let neighbours = sample_indices(0..60, 1 + trial % 7, seed.derive_step(trial));
            let injection = Injection::new(
                Matrix::zeros(1, 1),
                neighbours.iter().map(|&node| (node, 60)).collect(),
            );
            let normalized = normalize_adjacency(&graph.apply_injection(&injection));
            let predicted = normalized
                .multiply_dense(&normalized.multiply_dense(&Matrix::stack_rows(&[
                    &projected,
                    &Matrix::from_row(&injected_row),
                ])))
                .argmax_rows();
            assert_eq!(
                evaluator.count_misclassified(&neighbours, &mut scratch),
                target_nodes.iter().filter(|&&node| predicted[node] != 1).count()
            );
        }
    }
}
