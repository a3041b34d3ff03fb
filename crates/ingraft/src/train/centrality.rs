//! GCA's adaptive augmentation (Zhu et al. 2021): the arcs and features of central nodes are dropped less often.
//!
//! An arc scores ln c of its receiver, and a feature column ln Σᵢ |Xᵢₖ| cᵢ. Within each family:
//!
//! ```text
//! probability = min(0.7, p · (s_max − s) / (s_max − s_mean))
//! ```
//!
//! Unlike in the authors' program, an unused column stays out of s_max and s_mean. There its score
//! of −∞ ends up masking every column.

use ingraft_tensor::Matrix;

use crate::cli_enum::cli_enum;
use crate::graph::Graph;

const MAX_DROP_PROBABILITY: f32 = 0.7;

cli_enum! {
    /// How GCA ranks nodes.
    pub enum Centrality {
        /// The number of neighbours
        Degree,
        /// The leading eigenvector of the adjacency matrix
        Eigenvector,
        /// PageRank with damping 0.85
        Pagerank,
    }
}

impl Centrality {
    fn compute_scores(self, graph: &Graph, pagerank_iterations: usize) -> Matrix {
        let adjacency = graph.adjacency();
        let (degrees, ones) =
            (Matrix::from_column(&adjacency.row_sums()), Matrix::from_value(graph.nodes(), 1, 1.0));
        match self {
            Self::Degree => degrees,
            // Iterating A + I in place of A also converges on a bipartite graph.
            Self::Eigenvector => (0..500).fold(ones, |vector, _| {
                let next = adjacency.multiply_dense(&vector).zip(&vector, |a, b| a + b);
                let length = next.row_dots(&next).sum_entries().sqrt();
                next.map(|value| if value > 1e-20 { value / length } else { 0.0 })
            }),
            Self::Pagerank => (0..pagerank_iterations).fold(ones, |rank, _| {
                let fractions = rank.clone().zip(&degrees, |rank, degree| rank / degree.max(1.0));
                adjacency
                    .multiply_dense(&fractions)
                    .zip(&rank, |received, previous| 0.85 * received + 0.15 * previous)
            }),
        }
    }

    /// The weight of each arc and of each feature column, whose logarithms are their scores.
    pub(super) fn compute_weights(self, graph: &Graph) -> [Vec<f32>; 2] {
        let (for_arcs, for_columns) =
            (self.compute_scores(graph, 200), self.compute_scores(graph, 10));
        let arcs =
            graph.adjacency().iter_entries().map(|(receiver, ..)| for_arcs[(receiver, 0)] + 1e-8);
        let mut columns = vec![0.0; graph.features().cols()];
        for node in 0..graph.nodes() {
            graph.features().row(node).for_each(|(column, value)| {
                columns[column] += value.abs() * for_columns[(node, 0)]
            });
        }
        [arcs.collect(), columns]
    }
}

/// The probability of dropping each item, at an overall `rate`.
pub(super) fn compute_drop_probabilities(weights: &[f32], rate: f32) -> Vec<f32> {
    let scores =
        weights.iter().filter(|&&weight| weight > 0.0).map(|&weight| f64::from(weight).ln());
    let max_score = scores.clone().fold(f64::MIN, f64::max);
    let spread = max_score - scores.clone().sum::<f64>() / scores.count().max(1) as f64;
    let probability = |&weight: &f32| match () {
        () if rate == 0.0 => 0.0,
        () if weight <= 0.0 => MAX_DROP_PROBABILITY,
        () if spread < 1e-6 => rate.min(MAX_DROP_PROBABILITY),
        () => (rate * ((max_score - f64::from(weight).ln()) / spread) as f32)
            .min(MAX_DROP_PROBABILITY),
    };
    weights.iter().map(probability).collect()
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    fn create_graph(edges: &[(usize, usize)]) -> Graph {
        let features = Matrix::from_fn(4, 3, |node, column| (column < 2 && node >= column).into());
        Graph::new(4, edges, Some(features.into())).unwrap()
    }

    #[test]
    fn star_drops_only_arcs_to_leaves() {
        let star = create_graph(&[(0, 1), (0, 2), (0, 3)]);
        for centrality in Centrality::value_variants() {
            let [arcs, columns] = centrality.compute_weights(&star);
            for (actual, expected) in
                compute_drop_probabilities(&arcs, 0.2).iter().zip([0.0, 0.0, 0.0, 0.4, 0.4, 0.4])
            {
                assert!((actual - expected).abs() < 1e-5, "{centrality}");
            }
            assert_eq!(
                compute_drop_probabilities(&columns, 0.25),
                [0.0, 0.5, MAX_DROP_PROBABILITY]
            );
            assert_eq!(compute_drop_probabilities(&columns, 0.0), [0.0; 3]);
        }
    }

    #[test]
    fn ring_has_uniform_drop_probabilities() {
        for centrality in Centrality::value_variants() {
            let [arcs, _] =
                centrality.compute_weights(&create_graph(&[(0, 1), (1, 2), (2, 3), (3, 0)]));
            assert_eq!(compute_drop_probabilities(&arcs, 0.3), [0.3; 8]);
        }
    }

    #[test]
    fn star_centralities_match_closed_form() {
        let star = create_graph(&[(0, 1), (0, 2), (0, 3)]);
        for (centrality, ratio) in
            [(Centrality::Eigenvector, 3f32.sqrt()), (Centrality::Pagerank, 3.0)]
        {
            let values = centrality.compute_scores(&star, 200);
            assert!((values[(0, 0)] / values[(1, 0)] - ratio).abs() < 1e-4);
        }
    }
}
