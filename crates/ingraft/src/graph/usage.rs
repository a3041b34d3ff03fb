//! How much a graph's nodes use each feature column, and what sizes and degrees are usual.

use super::{FeatureRange, Features, Graph};

impl Graph {
    /// The 5th percentile of the degrees.
    pub(crate) fn compute_low_degree(&self) -> usize {
        let mut degrees = Vec::from_iter((0..self.nodes()).map(|node| self.get_degree(node)));
        degrees.sort_unstable();
        degrees.get(degrees.len() / 20).copied().unwrap_or(0)
    }
}

impl Features {
    /// The 95th percentile of `measure_node` over the rows.
    pub(crate) fn compute_size_limit(&self, measure_node: impl Fn(usize) -> f32) -> f32 {
        let mut sizes = Vec::from_iter((0..self.rows()).map(measure_node));
        sizes.sort_unstable_by(f32::total_cmp);
        let rank = (0.95 * sizes.len().saturating_sub(1) as f64) as usize;
        sizes.get(rank).copied().unwrap_or(0.0)
    }
}

impl FeatureRange {
    /// The bound of `column` that is farthest from 0.
    pub(crate) fn get_extreme(&self, column: usize) -> f32 {
        let (low, high) = (self.low[column], self.high[column]);
        if -low > high { low } else { high }
    }

    /// The usage of each non-zero entry of `node`: its square, relative to its column's extreme.
    pub(crate) fn iter_entry_usage(
        &self,
        features: &Features,
        node: usize,
    ) -> impl Iterator<Item = (usize, f64)> {
        let compute_usage = |(column, value): (usize, f32)| {
            (column, (f64::from(value) / f64::from(self.get_extreme(column))).powi(2))
        };
        features.row(node).map(compute_usage)
    }

    /// The usage of each column by `nodes`. For binary features it is the number that have a 1.
    pub(crate) fn compute_column_usage(
        &self,
        features: &Features,
        nodes: impl Iterator<Item = usize>,
    ) -> Vec<f64> {
        let mut totals = vec![0.0; features.cols()];
        for (column, usage) in nodes.flat_map(|node| self.iter_entry_usage(features, node)) {
            totals[column] += usage;
        }
        totals
    }
}
