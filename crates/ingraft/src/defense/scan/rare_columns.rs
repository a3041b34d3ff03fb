//! Finds trigger nodes whose rows have a real row's size, but consist of columns that the rest of
//! the graph seldom uses. The method is our own.
//!
//! Columns are ranked by their usage among the nodes of higher degree, which a poisoner's nodes do
//! not change. A column's quantile is the fraction of that usage that lies in rarer columns. The
//! quantiles of a real row's entries are roughly uniform, so their mean is near 1/2, with a variance
//! of 1/12 over their number.
//!
//! In a nearly regular graph the ranking includes nodes of low degree. If it then includes suspects,
//! the columns are ranked again without them.

use super::trigger_nodes::{MAX_TRIGGER_DEGREE, MAX_TRIGGER_FRACTION, MIN_GROUP_SIZE};
use crate::graph::{FeatureRange, Graph};

/// The highest mean quantile of a suspected row.
const MAX_MEAN_QUANTILE: f64 = 0.15;
/// The fewest standard deviations by which that mean is below 1/2, which excludes short rows.
const MIN_Z_SCORE: f64 = 4.0;
/// The least mean usage of a column. With less, a column may be unused by chance.
const MIN_MEAN_USAGE: f64 = 1.0;

/// The quantile of each column. Columns of equal `usage` share the middle of their quantiles.
fn compute_quantiles(usage: &[f64]) -> Vec<f64> {
    let mut columns = Vec::from_iter(0..usage.len());
    columns.sort_by(|&a, &b| usage[a].total_cmp(&usage[b]));
    let total: f64 = usage.iter().sum();
    let (mut quantiles, mut rarer_usage) = (vec![0.0; usage.len()], 0.0);
    for tied in columns.chunk_by(|&a, &b| usage[a] == usage[b]) {
        let tied_usage = usage[tied[0]] * tied.len() as f64;
        tied.iter()
            .for_each(|&column| quantiles[column] = (rarer_usage + tied_usage / 2.0) / total);
        rarer_usage += tied_usage;
    }
    quantiles
}

/// The nodes whose rows rank the columns: those of a degree above `max_degree`.
///
/// In a nearly regular graph those are few, and many of them are hosts, whose class would then
/// define the usual columns. The candidates stay in the reference there.
fn list_reference_nodes(graph: &Graph, max_degree: usize) -> Vec<usize> {
    let list_nodes_above = |degree: usize| {
        Vec::from_iter((0..graph.nodes()).filter(|&node| graph.get_degree(node) > degree))
    };
    let [exclusive, inclusive] = [max_degree, MAX_TRIGGER_DEGREE].map(list_nodes_above);
    if 2 * exclusive.len() >= inclusive.len() { exclusive } else { inclusive }
}

/// The nodes of at most `max_degree` whose rows consist of columns that `reference` seldom uses.
fn list_suspects(
    graph: &Graph,
    range: &FeatureRange,
    max_degree: usize,
    reference: &[usize],
) -> Vec<usize> {
    let features = graph.features();
    let usage = range.compute_column_usage(features, reference.iter().copied());
    if usage.iter().sum::<f64>() < MIN_MEAN_USAGE * usage.len() as f64 {
        return Vec::new();
    }
    let quantiles = compute_quantiles(&usage);
    let is_suspected = |&node: &usize| {
        let [mut total, mut squares, mut weighted_quantiles] = [0.0; 3];
        for (column, usage) in range.iter_entry_usage(features, node) {
            total += usage;
            squares += usage * usage;
            weighted_quantiles += usage * quantiles[column];
        }
        // An empty row gives NaN, which passes neither test.
        let (mean, effective_count) = (weighted_quantiles / total, total * total / squares);
        mean <= MAX_MEAN_QUANTILE && (0.5 - mean) * (12.0 * effective_count).sqrt() >= MIN_Z_SCORE
    };
    let is_candidate = |&node: &usize| (1..=max_degree).contains(&graph.get_degree(node));
    (0..graph.nodes()).filter(is_candidate).filter(is_suspected).collect()
}

/// The nodes of low degree with such rows, if they are attached to several hosts.
pub(super) fn find_rare_column_nodes(graph: &Graph) -> Vec<usize> {
    let max_degree = MAX_TRIGGER_DEGREE.max(graph.compute_low_degree());
    let range = FeatureRange::from_graph(graph);
    let mut reference = list_reference_nodes(graph, max_degree);
    let mut suspects = list_suspects(graph, &range, max_degree, &reference);
    // Planted nodes in the reference make their own columns seem less rare, and so hide each other.
    if reference.extract_if(.., |node| suspects.binary_search(node).is_ok()).count() > 0 {
        suspects = list_suspects(graph, &range, max_degree, &reference);
    }
    // Real nodes with a vocabulary of their own link to each other.
    let mut hosts = Vec::from_iter(suspects.iter().flat_map(|&node| graph.iter_neighbours(node)));
    hosts.retain(|host| suspects.binary_search(host).is_err());
    hosts.sort_unstable();
    hosts.dedup();
    let is_group = hosts.len().min(suspects.len()) >= MIN_GROUP_SIZE
        && suspects.len() as f64 <= MAX_TRIGGER_FRACTION * graph.nodes() as f64;
    if is_group { suspects } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Matrix;

    use super::*;
    use crate::graph::{Injection, Recipe, sample_indices};

    #[test]
    fn only_planted_nodes_are_flagged_in_a_regular_graph() {
        let dataset = Recipe::default().generate().unwrap();
        let (features, seed) = (dataset.graph().features(), ingraft_tensor::Seed::new(0));
        let ring = (0..1000).flat_map(|node| (1..=3).map(move |step| (node, (node + step) % 1000)));
        let graph = Graph::new(1000, &Vec::from_iter(ring), Some(features.clone())).unwrap();
        assert!(find_rare_column_nodes(&graph).is_empty());

        let usage = FeatureRange::from_graph(&graph).compute_column_usage(features, 0..1000);
        let mut columns = Vec::from_iter(0..600);
        columns.sort_by(|&a, &b| usage[a].total_cmp(&usage[b]));
        let parts = Vec::from_iter(
            (0..28).map(|node| sample_indices(columns[..100].to_vec(), 22, seed.derive_step(node))),
        );
        let hosts =
            Vec::from_iter((0..1000).filter(|&node| dataset.labels()[node] == Some(0)).take(28));
        for degree in [1, 6] {
            let rows =
                Matrix::from_fn(28, 600, |node, column| parts[node].contains(&column).into());
            let edges = (0..28 * degree)
                .map(|edge| (hosts[(edge / degree + edge % degree) % 28], 1000 + edge / degree));
            let poisoned = graph.apply_injection(&Injection::new(rows, edges.collect()));
            assert_eq!(find_rare_column_nodes(&poisoned), Vec::from_iter(1000..1028), "{degree}");
        }
    }

    #[test]
    fn tied_columns_share_the_middle_of_their_quantiles() {
        assert_eq!(compute_quantiles(&[4.0, 0.0, 2.0, 2.0]), [0.75, 0.0, 0.25, 0.25]);
    }
}
