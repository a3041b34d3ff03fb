//! Projects rows into a [`RowSpace`], and moves them within it.

use std::ops::Range;

use ingraft_tensor::find_top_k_indices;

use super::RowSpace;
use super::columns::ColumnKind;
use crate::threat::row_limits::Statistic;

const BISECTION_STEPS: usize = 32;
/// The most passes over the invariants, each of which may disturb the others.
const PROJECTION_ROUNDS: usize = 10;
/// Under an invariant, the length of a full step in multiples of the widest column's range.
const FULL_STEP_SPANS: f32 = 8.0;

/// The `fraction` of `changes` with the highest gains, rounded up. A change is a gain and a column.
fn select_best_changes(mut changes: Vec<(f32, usize)>, fraction: f32) -> Vec<(f32, usize)> {
    changes.sort_by(|first, second| second.0.total_cmp(&first.0));
    changes.truncate((fraction * changes.len() as f32).ceil() as usize);
    changes
}

impl RowSpace {
    /// An allowed row near `row`, if one is found. Of too many non-zeros, those with the highest
    /// `priorities` stay. Both have an entry for each column.
    pub(crate) fn project_row(&self, row: &[f32], priorities: &[f32]) -> Option<Vec<f32>> {
        let mut values = Vec::from_iter(self.columns.iter().zip(row).map(|(column, &value)| {
            let value = if column.is_continuous() { value } else { value.round() };
            value.max(column.low).min(column.high)
        }));
        for group in &self.groups {
            let category = self.find_best_category(group, row);
            group.clone().for_each(|index| values[index] = f32::from(index == category));
        }
        let mut support = self.counted_columns.clone();
        support.retain(|&index| values[index] != 0.0);
        support.sort_by(|&first, &second| priorities[second].total_cmp(&priorities[first]));
        support.drain(self.max_nonzeros.min(support.len())..).for_each(|index| values[index] = 0.0);
        self.restore_invariants(values, &support)
    }

    /// Moves the allowed `row` by `fraction` of the way to the allowed row that maximises the inner
    /// product with `slopes`. Of the discrete changes on that way, the best `fraction` is made.
    pub(crate) fn move_row(&self, row: &[f32], slopes: &[f32], fraction: f32) -> Vec<f32> {
        let mut values = row.to_vec();
        let support = self.move_support(&mut values, slopes, fraction);
        self.move_categories(&mut values, slopes, fraction);
        let dense = (0..row.len()).filter(|&index| self.columns[index].kind == ColumnKind::Dense);
        let movable = Vec::from_iter(dense.chain(support.iter().copied()));
        // An invariant couples the columns, so its optimum is found by projecting a gradient step.
        let step_size = (!self.invariants.is_empty()).then(|| {
            let span = movable.iter().map(|&index| self.get_span(index)).fold(0.0, f32::max);
            let slope = movable.iter().map(|&index| slopes[index].abs()).fold(1e-20, f32::max);
            FULL_STEP_SPANS * fraction * fraction * span / slope
        });
        for index in movable {
            let (column, value, slope) = (self.columns[index], row[index], slopes[index]);
            let limit = if slope > 0.0 { column.high } else { column.low };
            values[index] = match step_size {
                _ if !column.is_continuous() => 1.0,
                Some(step_size) => value + step_size * slope,
                None if slope == 0.0 => value,
                None => (value + fraction * (limit - value)).max(column.low).min(column.high),
            };
        }
        self.restore_invariants(values, &support).unwrap_or_else(|| row.to_vec())
    }

    /// The counted columns that are non-zero after a move. The others become 0 in `values`.
    fn move_support(&self, values: &mut [f32], slopes: &[f32], fraction: f32) -> Vec<usize> {
        let has_invariants = !self.invariants.is_empty();
        let compute_gain = |index: usize| match (self.columns[index], slopes[index]) {
            (column, slope) if has_invariants && column.low < 0.0 => slope.abs(),
            (_, slope) if has_invariants => slope,
            (column, slope) if slope < 0.0 && column.low < 0.0 => slope * column.low,
            (column, slope) => slope * column.high,
        };
        let gains = Vec::from_iter(self.counted_columns.iter().map(|&index| compute_gain(index)));
        let best = find_top_k_indices(&gains, self.max_nonzeros).into_iter();
        let best = best.filter(|&rank| has_invariants || gains[rank] > 0.0);
        let mut optimum = Vec::from_iter(best.map(|rank| self.counted_columns[rank]));
        optimum.sort_unstable();

        let current = self.counted_columns.iter().copied().filter(|&index| values[index] != 0.0);
        let (mut support, mut surplus): (Vec<_>, Vec<_>) =
            current.partition(|index| optimum.binary_search(index).is_ok());
        let missing = optimum.into_iter().filter(|&index| values[index] == 0.0);
        let additions = missing.map(|index| (compute_gain(index), index)).collect();
        support.extend(select_best_changes(additions, fraction).into_iter().map(|change| change.1));
        surplus.sort_by(|&first, &second| compute_gain(second).total_cmp(&compute_gain(first)));
        let kept_count = ((1.0 - fraction) * surplus.len() as f32) as usize;
        let kept_count = kept_count.min(self.max_nonzeros.saturating_sub(support.len()));
        surplus.drain(kept_count..).for_each(|index| values[index] = 0.0);
        support.extend(surplus);
        support
    }

    fn move_categories(&self, values: &mut [f32], slopes: &[f32], fraction: f32) {
        let changes = self.groups.iter().enumerate().filter_map(|(group_index, group)| {
            let current = self.find_best_category(group, values);
            let gain = slopes[self.find_best_category(group, slopes)] - slopes[current];
            (gain > 0.0).then_some((gain, group_index))
        });
        for (_, group_index) in select_best_changes(changes.collect(), fraction) {
            let group = &self.groups[group_index];
            let category = self.find_best_category(group, slopes);
            group.clone().for_each(|index| values[index] = f32::from(index == category));
        }
    }

    /// The allowed column of `group` with the highest of `scores`.
    fn find_best_category(&self, group: &Range<usize>, scores: &[f32]) -> usize {
        let allowed = group.clone().filter(|&index| self.columns[index].high == 1.0);
        let best = allowed.max_by(|&first, &second| scores[first].total_cmp(&scores[second]));
        best.unwrap_or(group.start)
    }

    /// `row` with the sum or norm of real rows, if shifting and scaling its dense columns and its
    /// `support` reaches it. Those columns may start outside their limits.
    fn restore_invariants(&self, mut row: Vec<f32>, support: &[usize]) -> Option<Vec<f32>> {
        if self.invariants.is_empty() {
            return Some(row);
        }
        let is_used =
            |&index: &usize| self.columns[index].kind == ColumnKind::Dense || row[index] != 0.0;
        let mut indices = Vec::from_iter((0..row.len()).filter(is_used).chain(support.to_vec()));
        indices.sort_unstable();
        indices.dedup();
        let limits = Vec::from_iter(indices.iter().map(|&index| match self.columns[index] {
            column if column.is_continuous() => (column.low, column.high),
            _ => (row[index], row[index]),
        }));
        let mut values = Vec::from_iter(indices.iter().map(|&index| row[index]));
        for _ in 0..PROJECTION_ROUNDS {
            for &(statistic, expected) in &self.invariants {
                values = fit_statistic(&values, &limits, statistic, expected);
            }
            if self.keeps_invariants(&values) {
                indices.iter().zip(values).for_each(|(&index, value)| row[index] = value);
                return self.keeps_invariants(&row).then_some(row);
            }
        }
        None
    }
}

/// `values` within their `limits`, after the shift that gives them the `expected` sum, or the scale
/// that gives them the `expected` norm.
fn fit_statistic(
    values: &[f32],
    limits: &[(f32, f32)],
    statistic: Statistic,
    expected: f32,
) -> Vec<f32> {
    let entries = || values.iter().copied().zip(limits.iter().copied());
    let distances = entries().map(|(value, (low, high))| (high - value).max(value - low));
    let max_shift = distances.fold(0.0, f32::max);
    let adjust = |amount: f32| {
        let (scale, shift) = match statistic {
            Statistic::Sum => (1.0, amount * max_shift),
            Statistic::L1Norm | Statistic::L2Norm => ((10.0 * amount).exp(), 0.0),
        };
        Vec::from_iter(entries().map(|(x, (low, high))| (x * scale + shift).max(low).min(high)))
    };
    let (_, amount) = (0..BISECTION_STEPS).fold((-1.0, 1.0), |(below, above), _| {
        let middle = f32::midpoint(below, above);
        let is_below = statistic.compute_value(&adjust(middle)) < expected;
        if is_below { (middle, above) } else { (below, middle) }
    });
    adjust(amount)
}
