//! The invariants of a graph's continuous rows, which an injected row must satisfy too.

use ingraft_tensor::{Matrix, dot, find_top_k_indices};

use crate::graph::{FeatureKind, FeatureRange, Features, Graph};

/// The relative spread within which a statistic of the rows counts as constant.
const TOLERANCE: f32 = 1e-3;
const BISECTION_STEPS: usize = 50;
/// The maximum number of passes over the invariants, each of which may disturb the others.
const PROJECTION_ROUNDS: usize = 30;

/// A statistic that a graph's preprocessing may have made equal for all rows.
#[derive(Clone, Copy)]
pub(crate) enum Statistic {
    Sum,
    L1Norm,
    L2Norm,
}

impl Statistic {
    pub fn compute_value(self, values: &[f32]) -> f32 {
        match self {
            Self::Sum => values.iter().sum(),
            Self::L1Norm => values.iter().map(|value| value.abs()).sum(),
            Self::L2Norm => dot(values, values).sqrt(),
        }
    }

    pub fn is_close(self, values: &[f32], expected: f32) -> bool {
        // A sum of zero has no scale of its own.
        let scale = expected.abs().max(Self::L2Norm.compute_value(values));
        (self.compute_value(values) - expected).abs() <= TOLERANCE * scale
    }
}

/// The statistics that all non-zero rows of continuous features share, with their values.
pub(super) fn find_invariants(graph: &Graph) -> Vec<(Statistic, f32)> {
    if graph.kind() != FeatureKind::Continuous {
        return Vec::new();
    }
    let get_values = |node| Vec::from_iter(graph.features().row(node).map(|(_, value)| value));
    let list_rows = || (0..graph.nodes()).map(get_values).filter(|row| !row.is_empty());
    let first = list_rows().next().unwrap_or_default();
    let candidates = [Statistic::Sum, Statistic::L1Norm, Statistic::L2Norm]
        .map(|statistic| (statistic, statistic.compute_value(&first)));
    let is_shared = |&(statistic, value): &(Statistic, f32)| {
        list_rows().all(|row| statistic.is_close(&row, value))
    };
    candidates.into_iter().filter(is_shared).collect()
}

/// The limits on one injected row: each column's range and, for continuous features, the maximum
/// non-zero count of a real row and any sum or norm that all non-zero rows share.
pub(crate) struct RowLimits {
    range: FeatureRange,
    max_nonzeros: usize,
    invariants: Vec<(Statistic, f32)>,
    features: Features,
}

impl RowLimits {
    /// The limits of `graph`. Unless `is_strict`, they are only the columns' ranges.
    pub fn new(graph: &Graph, is_strict: bool) -> Self {
        let (features, range) = (graph.features().clone(), FeatureRange::from_graph(graph));
        let (mut max_nonzeros, mut invariants) = (features.cols(), Vec::new());
        if is_strict && graph.kind() == FeatureKind::Continuous {
            let counts = (0..graph.nodes()).map(|node| features.row(node).count());
            (max_nonzeros, invariants) = (counts.max().unwrap_or(0), find_invariants(graph));
        }
        Self { range, max_nonzeros, invariants, features }
    }

    pub fn is_valid_row(&self, row: &[f32]) -> bool {
        row.iter().enumerate().all(|(column, &value)| self.range.contains_value(column, value))
            && row.iter().filter(|&&value| value != 0.0).count() <= self.max_nonzeros
            && self.invariants.iter().all(|&(statistic, value)| statistic.is_close(row, value))
    }

    /// Moves each of `rows`, which are inside the columns' ranges, inside the other limits. The
    /// entries that stay non-zero are those that gain most along `gradient`, or else the largest.
    pub fn project_rows(&self, mut rows: Matrix, gradient: Option<&Matrix>) -> Matrix {
        if self.invariants.is_empty() && self.max_nonzeros == self.features.cols() {
            return rows;
        }
        for node in 0..rows.rows() {
            if !self.is_valid_row(rows.row(node)) {
                let row = rows.row(node);
                let projected =
                    self.project_row(row, gradient.map_or(row, |gradient| gradient.row(node)));
                rows.row_mut(node).copy_from_slice(&projected);
            }
        }
        rows
    }

    fn project_row(&self, row: &[f32], gradient: &[f32]) -> Vec<f32> {
        let FeatureRange { low, high } = &self.range;
        let compute_gain = |column: usize| match self.range.contains_value(column, 0.0) {
            true => row[column] * gradient[column],
            false => f32::MAX,
        };
        let gains = Vec::from_iter((0..row.len()).map(compute_gain));
        let support = find_top_k_indices(&gains, self.max_nonzeros);
        let mut values = Vec::from_iter(support.iter().map(|&column| row[column]));
        let max_range =
            support.iter().map(|&column| high[column] - low[column]).fold(0.0, f32::max);
        for _ in 0..PROJECTION_ROUNDS {
            for &(statistic, expected) in &self.invariants {
                // A shift sets a sum and a scale a norm. Either rises with `amount`.
                let adjust_values = |amount: f32| {
                    let adjust_entry = |(&value, &column): (&f32, &usize)| {
                        let adjusted = match statistic {
                            Statistic::Sum => value + amount * max_range,
                            Statistic::L1Norm | Statistic::L2Norm => value * (20.0 * amount).exp(),
                        };
                        adjusted.clamp(low[column], high[column])
                    };
                    Vec::from_iter(values.iter().zip(&support).map(adjust_entry))
                };
                let (_, amount) = (0..BISECTION_STEPS).fold((-1.0, 1.0), |(below, above), _| {
                    let middle = f32::midpoint(below, above);
                    let is_below = statistic.compute_value(&adjust_values(middle)) < expected;
                    if is_below { (middle, above) } else { (below, middle) }
                });
                values = adjust_values(amount);
            }
            let mut projected = vec![0.0; row.len()];
            support.iter().zip(&values).for_each(|(&column, &value)| projected[column] = value);
            if self.is_valid_row(&projected) {
                return projected;
            }
        }
        // The chosen columns cannot meet the limits, but every real row does.
        let real_gains = Vec::from_iter((0..self.features.rows()).map(|node| {
            let terms = self.features.row(node).map(|(column, value)| value * gradient[column]);
            terms.reduce(|sum, term| sum + term).unwrap_or(f32::MIN)
        }));
        self.features.dense_rows(&find_top_k_indices(&real_gains, 1)).as_slice().to_vec()
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::*;

    #[test]
    fn projected_rows_keep_the_sparsity_and_the_sum_or_norm_of_real_rows() {
        let seed = Seed::new(0);
        let sparse = Features::from(Matrix::from_fn(200, 40, |node, column| {
            f32::from((node + column) % 8 == 0) * seed.draw_uniform(node * 40 + column)
        }));
        for (features, power) in [(sparse.divide_by_row_sums(0.0), 1), (sparse.normalize_rows(), 2)]
        {
            let graph = Graph::new(200, &[], Some(features)).unwrap();
            let limits = RowLimits::new(&graph, true);
            let dense_rows = Matrix::from_fn(20, 40, |node, column| {
                limits.range.high[column] * seed.derive_step(node).draw_uniform(column)
            });
            assert!(dense_rows.iter_rows().all(|row| !limits.is_valid_row(row)));
            assert!(
                dense_rows.iter_rows().all(|row| RowLimits::new(&graph, false).is_valid_row(row))
            );
            for row in limits.project_rows(dense_rows, None).iter_rows() {
                let total: f32 = row.iter().map(|value| value.powi(power)).sum();
                let nonzero_count = row.iter().filter(|&&value| value != 0.0).count();
                assert!((total - 1.0).abs() < 3e-3 && nonzero_count <= 5, "{row:?}");
            }
        }
    }
}
