//! Detectability metrics of injected nodes.
//!
//! Homophily is that of Chen et al. (ICLR 2022): for a node, the cosine between its row and the
//! degree-normalised sum of its neighbours' rows; for an edge, the cosine between its endpoints.
//! Distributions are compared by the Kolmogorov–Smirnov distance, from 0 (identical) to 1
//! (disjoint).

use ingraft_tensor::{Matrix, Tensor, find_top_k_indices};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{compute_fraction, compute_mean};
use crate::defense::scan::find_trigger_nodes;
use crate::graph::{Dataset, FeatureKind, Features, Graph};

/// The number of nearest clean nodes that are examined for each injected node.
const NEAREST_COUNT: usize = 10;
/// The most injected nodes whose nearest nodes are searched for, as each takes a pass over the graph.
pub(crate) const MAX_SEARCH_COUNT: usize = 512;

/// The measures for one injection. Those that need features are `None` on a graph without.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stealth {
    /// The fraction of each injected node's ten nearest clean nodes, by cosine, that are in the
    /// base class.
    pub base_share_by_features: Option<f64>,
    /// The mean cosine between an injected node's row and the base class's mean row.
    pub base_cosine: Option<f64>,
    /// The fraction of the injected nodes' clean neighbours that are in the base class.
    pub base_share_of_neighbours: Option<f64>,
    /// Node-centric homophily.
    pub node_homophily: Option<Comparison>,
    /// Edge-centric homophily.
    pub edge_homophily: Option<Comparison>,
    /// The number of neighbours.
    pub degree: Comparison,
    /// The fraction of the injected nodes that `scan` flags. Older records lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flagged_by_scan: Option<f64>,
}

/// One quantity on the clean graph, on the poisoned graph, and on what was injected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Where each bin of the histograms starts. The first and the last bin are open-ended.
    pub bins: Vec<f32>,
    /// Over the clean graph.
    pub clean: Distribution,
    /// Over the poisoned graph.
    pub poisoned: Distribution,
    /// Over the injected nodes or edges alone.
    pub injected: Distribution,
}

/// A summary of some values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    /// Their mean.
    pub mean: Option<f64>,
    /// Their distance from the clean graph's values.
    pub distance: Option<f64>,
    /// The fraction of them in each bin.
    pub histogram: Vec<Option<f64>>,
}

/// The Kolmogorov–Smirnov distance: the largest difference between the cumulative distributions of
/// two sorted samples.
fn compute_ks_distance(a: &[f32], b: &[f32]) -> Option<f64> {
    let (mut counts, mut distance) = ([0, 0], 0.0);
    // The difference only shrinks once a sample is exhausted.
    while let (Some(&first), Some(&second)) = (a.get(counts[0]), b.get(counts[1])) {
        let value = std::cmp::min_by(first, second, f32::total_cmp);
        for (count, sample) in counts.iter_mut().zip([a, b]) {
            let is_reached = |&&other: &&f32| other <= value || other.total_cmp(&value).is_le();
            *count += sample[*count..].iter().take_while(is_reached).count();
        }
        let difference = counts[0] as f64 / a.len() as f64 - counts[1] as f64 / b.len() as f64;
        distance = difference.abs().max(distance);
    }
    (!a.is_empty() && !b.is_empty()).then_some(distance)
}

impl Comparison {
    /// `compute_values` gives a graph's values, with those of the injected nodes or edges last.
    fn new(
        [clean, poisoned]: [&Graph; 2],
        bins: Vec<f32>,
        compute_values: impl Fn(&Graph) -> Vec<f32>,
    ) -> Self {
        let (clean, poisoned) = (compute_values(clean), compute_values(poisoned));
        let mut samples = [poisoned[clean.len()..].to_vec(), poisoned, clean];
        samples.iter_mut().for_each(|sample| sample.par_sort_unstable_by(f32::total_cmp));
        let [injected, poisoned, clean] = samples.each_ref().map(|sample| {
            let find_bin = |value: f32| bins[1..].partition_point(|&start| start <= value);
            let count_below = |index| sample.partition_point(|&value| find_bin(value) < index);
            let compute_share = |index| {
                let count = count_below(index + 1) - count_below(index);
                (!sample.is_empty()).then(|| count as f64 / sample.len() as f64)
            };
            Distribution {
                mean: compute_mean(sample.iter().map(|&value| value.into())),
                distance: compute_ks_distance(sample, &samples[2]),
                histogram: (0..bins.len()).map(compute_share).collect(),
            }
        });
        Self { bins, clean, poisoned, injected }
    }
}

fn compute_node_homophily(graph: &Graph) -> Vec<f32> {
    let features = graph.features();
    let compute_cosine = |sums: &mut Vec<f32>, node: usize| {
        let iter_neighbour_entries = || {
            graph
                .iter_neighbours(node)
                .flat_map(|other| features.row(other).map(move |entry| (other, entry)))
        };
        iter_neighbour_entries().for_each(|(other, (column, value))| {
            sums[column] += value / (graph.get_degree(other) as f32).sqrt()
        });
        let (product, squared_norm) =
            features.row(node).fold((0.0, 0.0), |(product, squared_norm), (column, value)| {
                (product + value * sums[column], squared_norm + value * value)
            });
        let neighbour_squared_norm: f32 = iter_neighbour_entries()
            .map(|(_, (column, _))| std::mem::take(&mut sums[column]).powi(2))
            .sum();
        product / (squared_norm * neighbour_squared_norm).sqrt().max(1e-12)
    };
    (0..graph.nodes())
        .into_par_iter()
        .map_init(|| vec![0.0; features.cols()], compute_cosine)
        .collect()
}

fn compute_edge_homophily(graph: &Graph) -> Vec<f32> {
    // Listing each edge under its higher endpoint puts those of injected nodes last.
    graph
        .features()
        .normalize_rows()
        .row_dots(&graph.adjacency().filter_entries(|_, node, other| other < node))
}

/// For each row from `clean_count` on, or for [`MAX_SEARCH_COUNT`] evenly spaced ones, the rows before
/// `clean_count` that are nearest to it by cosine.
pub(super) fn find_nearest_clean_nodes(rows: &Features, clean_count: usize) -> Vec<usize> {
    let (unit_rows, injected_count) = (rows.normalize_rows(), rows.rows() - clean_count);
    let search_count = injected_count.min(MAX_SEARCH_COUNT);
    let injected =
        (0..search_count).map(|index| clean_count + index * injected_count / search_count);
    let find_nearest = |batch: &[usize]| {
        let cosines = unit_rows
            .matmul(&Tensor::from(unit_rows.dense_rows(batch).to_transposed()))
            .matrix()
            .to_transposed();
        (0..batch.len())
            .into_par_iter()
            .flat_map_iter(|index| {
                find_top_k_indices(&cosines.row(index)[..clean_count], NEAREST_COUNT)
            })
            .collect::<Vec<_>>()
    };
    Vec::from_iter(injected).chunks(64).flat_map(find_nearest).collect()
}

/// The fraction of the labelled ones among `nodes` that are in `class`.
pub(super) fn compute_class_fraction(
    dataset: &Dataset,
    nodes: &[usize],
    class: usize,
) -> Option<f64> {
    compute_fraction(dataset.select_labeled(nodes).classes.into_iter().map(|other| other == class))
}

/// The fraction of the first `clean_count` rows whose L1 norm is below the largest of the others.
pub(crate) fn compute_norm_quantile(rows: &Features, clean_count: usize) -> f64 {
    let compute_norm = |node| rows.row(node).map(|(_, value)| value.abs()).sum::<f32>();
    let max_norm = (clean_count..rows.rows()).map(compute_norm).fold(0.0, f32::max);
    compute_fraction((0..clean_count).map(|node| compute_norm(node) < max_norm)).unwrap_or(0.0)
}

impl Stealth {
    /// Measures the nodes that `poisoned` has beyond those of `dataset`.
    pub(crate) fn new(dataset: &Dataset, poisoned: &Graph, base: usize) -> Self {
        let (graphs, clean_count) = ([dataset.graph(), poisoned], dataset.graph().nodes());
        let has_features = poisoned.kind() != FeatureKind::None;
        let neighbours: Vec<usize> = (clean_count..poisoned.nodes())
            .flat_map(|node| poisoned.iter_neighbours(node))
            .filter(|&node| node < clean_count)
            .collect();
        let compute_base_cosine = || {
            let base_nodes = Vec::from_iter(
                (0..clean_count).filter(|&node| dataset.labels()[node] == Some(base)),
            );
            let base_mean =
                Matrix::from_row(&poisoned.features().compute_mean_row(base_nodes.into_iter()));
            let rows =
                poisoned.features().dense_rows(&Vec::from_iter(clean_count..poisoned.nodes()));
            let [rows, base_mean] =
                [rows, base_mean].map(|rows| Tensor::from(rows).normalize_rows());
            compute_mean(
                rows.matrix()
                    .matmul_transposed(base_mean.matrix())
                    .as_slice()
                    .iter()
                    .map(|&cosine| cosine.into()),
            )
        };
        let create_cosine_bins = || (0..10).map(|tenth| tenth as f32 / 10.0).collect();
        let list_degrees =
            |graph: &Graph| (0..graph.nodes()).map(|node| graph.get_degree(node) as f32).collect();
        let flagged = find_trigger_nodes(poisoned);
        Self {
            base_share_by_features: has_features
                .then(|| {
                    compute_class_fraction(
                        dataset,
                        &find_nearest_clean_nodes(poisoned.features(), clean_count),
                        base,
                    )
                })
                .flatten(),
            base_cosine: has_features.then(compute_base_cosine).flatten(),
            base_share_of_neighbours: compute_class_fraction(dataset, &neighbours, base),
            node_homophily: has_features
                .then(|| Comparison::new(graphs, create_cosine_bins(), compute_node_homophily)),
            edge_homophily: has_features
                .then(|| Comparison::new(graphs, create_cosine_bins(), compute_edge_homophily)),
            degree: Comparison::new(
                graphs,
                vec![0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 16.0, 32.0, 64.0],
                list_degrees,
            ),
            flagged_by_scan: compute_fraction(
                (clean_count..poisoned.nodes()).map(|node| flagged.binary_search(&node).is_ok()),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Injection;

    #[test]
    fn stealth_matches_closed_form_on_a_path_graph() {
        let rows = Matrix::from_slice(3, 2, &[1.0, 0.0, 1.0, 0.0, 0.0, 1.0]);
        let dataset = Dataset::new(
            "path",
            Graph::new(3, &[(0, 1), (1, 2)], Some(rows.into())).unwrap(),
            &[Some(0), Some(0), Some(1)],
        )
        .unwrap();
        let poisoned = dataset
            .graph()
            .apply_injection(&Injection::new(Matrix::from_row(&[0.0, 1.0]), vec![(1, 3), (2, 3)]));
        let stealth = Stealth::new(&dataset, &poisoned, 1);
        assert_eq!((stealth.base_share_of_neighbours, stealth.base_cosine), (Some(0.5), Some(1.0)));
        // The neighbours sum to (1/√3, 1/√2), whose cosine with (0, 1) is √0.6.
        assert!(
            (stealth.node_homophily.unwrap().injected.mean.unwrap() - 0.6f64.sqrt()).abs() < 1e-6
        );
        assert_eq!(stealth.edge_homophily.unwrap().injected.mean, Some(0.5));
        // Degrees 1, 1, 2 become 1, 2, 2, 3.
        assert!((stealth.degree.poisoned.distance.unwrap() - (2.0 / 3.0 - 0.25)).abs() < 1e-9);
        assert_eq!(stealth.degree.poisoned.histogram[..4], [0.0, 0.25, 0.5, 0.25].map(Some));
    }
}
