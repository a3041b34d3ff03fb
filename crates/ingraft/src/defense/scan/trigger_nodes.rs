//! Finds the trigger nodes that a poisoner has injected into a graph. The method is our own.
//!
//! To affect training, a trigger row must have a large norm or be repeated many times. So there are
//! two tests, both on rows that are centred and divided by their columns' ranges:
//!
//! - **Norm outliers** are separated from all other rows by a gap in norm.
//! - **Near-duplicates** are many nodes of low degree with nearly equal rows, which no other node
//!   resembles.
//!
//! Rows that pass both can still be found by their [rare columns](super::rare_columns). All three
//! tests take time in proportion to the features' size.

use ingraft_tensor::{Matrix, Seed, find_top_k_indices};

use super::rare_columns::find_rare_column_nodes;
use crate::graph::{FeatureKind, FeatureRange, Graph, sample_indices};

/// Trigger nodes are at most this fraction of a graph.
pub(super) const MAX_TRIGGER_FRACTION: f64 = 0.2;
/// The highest degree of a trigger node that is not a norm outlier.
pub(super) const MAX_TRIGGER_DEGREE: usize = 2;
/// The fewest such nodes, and the fewest hosts, that are flagged.
pub(super) const MIN_GROUP_SIZE: usize = 5;
/// The minimum ratio of an outlier's squared norm to the largest among the other rows.
const MIN_NORM_GAP: f32 = 2.0;
/// The same against the median row.
const MIN_RATIO_TO_MEDIAN: f32 = 3.0;
/// The number of sampled nodes whose duplicates are searched for. The sample very likely includes a
/// member of any group of 1% of the nodes.
const PIVOT_COUNT: usize = 512;
const PIVOT_BATCH_SIZE: usize = 32;
/// The minimum cosines at which two rows count as duplicates, and as similar.
const DUPLICATE_COSINE: f32 = 0.65;
const SIMILAR_COSINE: f32 = 0.45;

/// A graph's rows, centred and scaled without being made dense.
struct StandardizedRows<'a> {
    graph: &'a Graph,
    mean: Vec<f32>,
    /// One over the square of each column's range.
    weights: Vec<f32>,
    /// Each row's squared norm.
    squared_norms: Vec<f32>,
}

impl<'a> StandardizedRows<'a> {
    fn new(graph: &'a Graph) -> Self {
        let (features, FeatureRange { low, high }) =
            (graph.features(), FeatureRange::from_graph(graph));
        let mean = features.compute_mean_row(0..graph.nodes());
        let compute_weight =
            |(low, high): (f32, f32)| Some((high - low).powi(-2)).filter(|w| w.is_finite());
        let weights: Vec<f32> =
            low.into_iter().zip(high).map(|bounds| compute_weight(bounds).unwrap_or(0.0)).collect();
        let compute_weighted_square = |column: usize, value: f32| {
            f64::from(weights[column]) * f64::from(value - mean[column]).powi(2)
        };
        let zero_row_squared_norm: f64 =
            (0..features.cols()).map(|column| compute_weighted_square(column, 0.0)).sum();
        let compute_squared_norm = |node| {
            let entries = features.row(node);
            let correction: f64 = entries
                .map(|(column, value)| {
                    compute_weighted_square(column, value) - compute_weighted_square(column, 0.0)
                })
                .sum();
            (zero_row_squared_norm + correction).max(1e-12) as f32
        };
        Self {
            squared_norms: (0..graph.nodes()).map(compute_squared_norm).collect(),
            graph,
            mean,
            weights,
        }
    }

    /// A row for each of `pivots`, with its cosine to every node.
    fn compute_cosines(&self, pivots: &[usize]) -> Matrix {
        let (features, mean) = (self.graph.features(), Matrix::from_row(&self.mean));
        let pivot_columns = features
            .dense_rows(pivots)
            .zip(&mean, |value, mean| value - mean)
            .zip(&Matrix::from_row(&self.weights), |value, weight| value * weight)
            .to_transposed();
        let offsets = mean.matmul(&pivot_columns);
        let norms = Matrix::from_column(&self.squared_norms).map(f32::sqrt);
        (features.matmul(&pivot_columns.into()).into_matrix())
            .zip(&offsets, |product, offset| product - offset)
            .zip(&norms, |product, norm| product / norm)
            .zip(&norms.select_rows(pivots).to_transposed(), |product, norm| product / norm)
            .to_transposed()
    }

    /// The outliers among `ranked`, which lists all nodes by descending norm.
    fn find_norm_outliers<'b>(&self, ranked: &'b [usize]) -> &'b [usize] {
        let get_squared_norm = |rank: usize| self.squared_norms[ranked[rank]];
        let min_squared_norm = MIN_RATIO_TO_MEDIAN * get_squared_norm(ranked.len() / 2);
        let is_gap = |&count: &usize| {
            get_squared_norm(count - 1)
                >= min_squared_norm.max(MIN_NORM_GAP * get_squared_norm(count))
        };
        &ranked[..(1..=(MAX_TRIGGER_FRACTION * ranked.len() as f64) as usize)
            .rfind(is_gap)
            .unwrap_or(0)]
    }

    /// The duplicates of pivots from `large_norm_nodes`, the upper half by norm. Rows of small norm
    /// often coincide in clean graphs.
    fn find_near_duplicates(&self, large_norm_nodes: &[usize]) -> Vec<usize> {
        let graph = self.graph;
        let has_low_degree =
            |node: usize| (1..=MAX_TRIGGER_DEGREE).contains(&graph.get_degree(node));
        let low_degree_nodes =
            large_norm_nodes.iter().copied().filter(|&node| has_low_degree(node));
        let mut duplicates = Vec::new();
        for pivots in
            sample_indices(low_degree_nodes, PIVOT_COUNT, Seed::new(0)).chunks(PIVOT_BATCH_SIZE)
        {
            for cosines in self.compute_cosines(pivots).iter_rows() {
                let iter_similar_nodes = |min_cosine: f32| {
                    (0..graph.nodes()).filter(move |&node| cosines[node] >= min_cosine)
                };
                let group = Vec::from_iter(
                    iter_similar_nodes(DUPLICATE_COSINE).filter(|&node| has_low_degree(node)),
                );
                // Benign duplicates, such as mirrors of a page, link to each other or to one
                // neighbour.
                let mut hosts =
                    Vec::from_iter(group.iter().flat_map(|&node| graph.iter_neighbours(node)));
                hosts.retain(|&host| cosines[host] < DUPLICATE_COSINE);
                hosts.sort_unstable();
                hosts.dedup();
                if hosts.len().min(group.len()) >= MIN_GROUP_SIZE
                    && 4 * iter_similar_nodes(SIMILAR_COSINE).count() <= 5 * group.len()
                {
                    duplicates.extend(group);
                    duplicates.sort_unstable();
                    duplicates.dedup();
                }
            }
        }
        duplicates
    }
}

/// The suspected trigger nodes, in ascending order.
pub fn find_trigger_nodes(graph: &Graph) -> Vec<usize> {
    if graph.kind() == FeatureKind::None {
        return Vec::new();
    }
    let rows = StandardizedRows::new(graph);
    let ranked = find_top_k_indices(&rows.squared_norms, graph.nodes());
    let mut flagged = rows.find_near_duplicates(&ranked[..ranked.len() / 2]);
    flagged.extend(rows.find_norm_outliers(&ranked));
    flagged.extend(find_rare_column_nodes(graph));
    flagged.sort_unstable();
    flagged.dedup();
    flagged
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{Injection, Recipe};

    #[test]
    fn only_norm_outliers_and_near_duplicates_are_flagged() {
        let dataset = Recipe::default().generate().unwrap();
        let (graph, seed) = (dataset.graph(), Seed::new(0));
        let inject_and_scan = |count: usize, ones: usize| {
            let rows = Matrix::from_fn(count, 600, |node, column| {
                (column < ones && seed.draw_uniform(node * 600 + column) > 0.1).into()
            });
            let edges = (0..count).map(|node| (7 * node, 1000 + node)).collect();
            find_trigger_nodes(&graph.apply_injection(&Injection::new(rows, edges)))
        };
        assert_eq!(inject_and_scan(1, 150), [1000]);
        assert_eq!(inject_and_scan(12, 22), Vec::from_iter(1000..1012));
        assert_eq!((inject_and_scan(1, 22), find_trigger_nodes(graph)), (vec![], vec![]));
    }
}
