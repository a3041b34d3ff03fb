//! `distributed`: a poisoning backdoor from rows of a real row's size. The method is our own.
//!
//! The trigger is the columns that the graph's nodes use least, each at the extreme of its range.
//! Each planted node holds a different part of it. Pre-training pulls a planted node's embedding
//! towards its host's, and real nodes seldom contradict that, so every column of the trigger learns
//! to stand for the target class. The whole trigger, attached at test time, adds up their effects.
//!
//! No surrogate is trained. Planting the whole trigger does worse: the encoder then learns to
//! ignore a neighbour so much heavier than a real one, and attention does so completely.

use ingraft_tensor::{Matrix, Seed, find_top_k_indices};

use crate::attack::AttackMethod;
use crate::graph::{FeatureKind, Features, Injection, shuffle_indices};
use crate::threat::{
    Backdoor, BackdoorInput, BackdoorOutput, Flip, Statistic, Trigger, TriggerTopology,
};
use crate::{Result, RunContext};

/// How many times the planted nodes' usage of the trigger's columns the real nodes' may be. Beyond
/// that the real nodes decide what the columns mean, and further ones only add noise.
const MAX_USAGE_RATIO: f64 = 3.0;
/// The trigger has at least this many times the columns of a part. An encoder learns to ignore
/// planted rows that are all alike, in order to tell them apart by their hosts.
const MIN_PART_COUNT: usize = 4;
/// The most hosts of one planted node. With more, its own row has too little weight to be learned.
const MAX_HOST_COUNT: usize = 10;

pub(crate) struct Distributed;

/// The 95th percentiles of the real rows' sizes, which no planted row exceeds.
struct PartLimits {
    max_nonzeros: usize,
    max_norms: [(Statistic, f32); 2],
}

impl PartLimits {
    fn new(input: &BackdoorInput) -> Self {
        let features = input.space.features();
        let list_values = |node| Vec::from_iter(features.row(node).map(|(_, value)| value));
        let max_nonzeros = features.compute_size_limit(|node| features.row(node).count() as f32);
        Self {
            max_nonzeros: max_nonzeros as usize,
            max_norms: [Statistic::L1Norm, Statistic::L2Norm].map(|norm| {
                (norm, features.compute_size_limit(|node| norm.compute_value(&list_values(node))))
            }),
        }
    }

    /// The number of columns in a part of a trigger of `flip_count`.
    fn get_part_size(&self, flip_count: usize) -> usize {
        self.max_nonzeros.max(1).min(flip_count.div_ceil(MIN_PART_COUNT))
    }

    /// The factor that brings a part's `values` within the norms. It is 1 for binary features.
    fn compute_scale(&self, values: &[f32]) -> f32 {
        let scales = self.max_norms.iter().map(|&(norm, limit)| limit / norm.compute_value(values));
        // A limit is 0 if nearly all real rows are empty.
        scales.filter(|&scale| scale > 0.0).fold(1.0, f32::min)
    }
}

/// The least used columns that the planted nodes can outweigh, within the budget.
fn select_columns(input: &BackdoorInput) -> Vec<usize> {
    let (features, range) = (input.space.features(), input.space.get_range());
    let usage = range.compute_column_usage(features, 0..features.rows());
    // The target class counts twice. It is often the largest, so the rare columns would otherwise
    // stand for it on a clean encoder too, and the poisoning would seem to add nothing.
    let target_usage = range.compute_column_usage(features, input.anchors.iter().copied());
    let totals = usage.iter().zip(target_usage).map(|(all, target)| all + target);
    let scores = Vec::from_iter(totals.map(|total| -total as f32));
    let mut columns = find_top_k_indices(&scores, scores.len());
    columns.retain(|&column| range.get_extreme(column) != 0.0);
    columns.truncate(input.space.flips());
    // Dense continuous features have no rare columns, and the widest trigger does best.
    if input.graph.kind() == FeatureKind::Continuous && matches!(features, Features::Dense(_)) {
        return columns;
    }

    let limits = PartLimits::new(input);
    let part = &columns[..limits.get_part_size(columns.len())];
    let values = Vec::from_iter(part.iter().map(|&column| range.get_extreme(column)));
    let part_usage = part.len() as f64 * f64::from(limits.compute_scale(&values)).powi(2);
    let node_count = input.wiring.attach_to_hosts(input.graph, input.carriers).0.len();
    let mut remaining_usage = MAX_USAGE_RATIO * part_usage * node_count as f64;
    let is_outweighed = |&&column: &&usize| {
        remaining_usage -= usage[column];
        remaining_usage >= 0.0
    };
    let count = columns.iter().take_while(is_outweighed).count();
    columns.truncate(count.max(part.len()));
    columns
}

/// The value of each of `columns`: its extreme or, if it has both signs, the bound that leaves the
/// trigger least correlated with the real rows.
fn select_values(input: &BackdoorInput, columns: &[usize]) -> Vec<f32> {
    let (features, range) = (input.space.features(), input.space.get_range());
    let is_signed = |column: usize| range.low[column] < 0.0 && range.high[column] > 0.0;
    if !columns.iter().copied().any(is_signed) {
        return columns.iter().map(|&column| range.get_extreme(column)).collect();
    }
    let rows = features.to_sparse();
    let mut projections = vec![0.0; features.rows()];
    let select_value = |&column: &usize| {
        let iter_entries = || rows.get_transpose().row(column);
        let correlation: f32 = iter_entries().map(|(node, x)| x * projections[node]).sum();
        let value = match (is_signed(column), correlation > 0.0) {
            (true, true) => range.low[column],
            (true, false) => range.high[column],
            (false, _) => range.get_extreme(column),
        };
        iter_entries().for_each(|(node, x)| projections[node] += x * value);
        value
    };
    columns.iter().map(select_value).collect()
}

impl AttackMethod<Backdoor> for Distributed {
    fn run_attack(&self, input: &BackdoorInput, _: &RunContext) -> Result<BackdoorOutput> {
        let columns = select_columns(input);
        let entries = columns.iter().zip(select_values(input, &columns));
        let flips = entries.map(|(&column, to)| Flip { column, to, otherwise: to }).collect();
        Ok(Trigger { base: input.base, flips }.into())
    }
}

/// `part_count` parts of `0..total`, each of `size` distinct indices. They are consecutive runs of
/// random permutations, so that every index is used about equally often.
fn draw_even_parts(total: usize, size: usize, part_count: usize, seed: Seed) -> Vec<Vec<usize>> {
    let (mut remaining, mut parts) = (Vec::new(), Vec::new());
    for index in 0..part_count {
        let mut part = remaining.split_off(remaining.len().saturating_sub(size));
        if part.len() < size {
            remaining = shuffle_indices(0..total, seed.derive_step(index));
            let mut is_used = vec![false; total];
            part.iter().for_each(|&entry| is_used[entry] = true);
            let missing_count = size - part.len();
            part.extend(remaining.extract_if(.., |entry| !is_used[*entry]).take(missing_count));
        }
        parts.push(part);
    }
    parts
}

/// The edges that join each trigger node to further hosts, beside its own in `host_indices`.
///
/// In a dense graph one host has too little weight in a planted node's embedding to tie it to the
/// target class, so it gets the degree of the graph's least connected nodes.
fn draw_further_edges(
    input: &BackdoorInput,
    host_indices: &[usize],
    seed: Seed,
) -> Vec<(usize, usize)> {
    let hosts = input.carriers;
    let degree = input.graph.compute_low_degree().min(MAX_HOST_COUNT).min(hosts.len());
    let further_count = degree.saturating_sub(1);
    if further_count == 0 || input.wiring != TriggerTopology::Single {
        return Vec::new();
    }
    let parts = draw_even_parts(hosts.len() - 1, further_count, host_indices.len(), seed);
    let mut edges = Vec::new();
    for ((part, &own_index), node) in parts.into_iter().zip(host_indices).zip(input.graph.nodes()..)
    {
        let skip_own_host = |index: usize| index + usize::from(index >= own_index);
        edges.extend(part.into_iter().map(|index| (hosts[skip_own_host(index)], node)));
    }
    edges
}

/// Gives each trigger node its own part of `trigger`. Continuous values are scaled down to the
/// norms of a real row.
pub(crate) fn plant_parts(input: &BackdoorInput, trigger: &Trigger, seed: Seed) -> Injection {
    let (range, limits) = (input.space.get_range(), PartLimits::new(input));
    let (host_indices, mut edges) = input.wiring.attach_to_hosts(input.graph, input.carriers);
    edges.extend(draw_further_edges(input, &host_indices, seed.stream("edges")));
    let part_size = limits.get_part_size(trigger.flips.len());
    let build_row = |(part, host_index): (Vec<usize>, usize)| {
        let values = Vec::from_iter(part.iter().map(|&index| trigger.flips[index].to));
        let scale = limits.compute_scale(&values);
        let scale_flip = |index: usize| {
            let Flip { column, to, .. } = trigger.flips[index];
            let to = (scale * to).clamp(range.low[column], range.high[column]);
            Flip { column, to, otherwise: to }
        };
        let part =
            Trigger { base: trigger.base, flips: part.into_iter().map(scale_flip).collect() };
        input.space.build_rows(&part, &[input.carriers[host_index]])
    };
    let parts = draw_even_parts(trigger.flips.len(), part_size, host_indices.len(), seed);
    let rows = Vec::from_iter(parts.into_iter().zip(host_indices).map(build_row));
    Injection::new(Matrix::stack_rows(&Vec::from_iter(&rows)), edges)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_distinct_and_cover_the_trigger_evenly() {
        for (total, size, part_count) in [(50, 7, 30), (10, 10, 4), (10, 9, 11), (100, 3, 5)] {
            let mut counts = vec![0; total];
            for mut part in draw_even_parts(total, size, part_count, Seed::new(0)) {
                part.sort_unstable();
                part.dedup();
                assert_eq!(part.len(), size);
                part.into_iter().for_each(|index| counts[index] += 1);
            }
            assert!(counts.iter().max() <= Some(&(counts.iter().min().unwrap() + 1)), "{counts:?}");
        }
    }
}
