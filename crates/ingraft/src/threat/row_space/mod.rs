//! The feature rows that look real, and so are allowed on a node that is injected at test time.
//!
//! | Column | Limit |
//! |---|---|
//! | Continuous | Between its 1st and 99th percentiles |
//! | Continuous and mostly zero, in sparse features | Zero, or up to those percentiles of its non-zeros |
//! | Binary | 0 or 1 |
//! | In a one-hot group | Exactly one 1 in the group |
//! | Fixed | One value |
//!
//! The binary and the mostly zero columns together have at most their mean number of non-zeros.
//! Binary columns beside dense or one-hot ones have at most the 99th percentile of that number. A
//! sum or a norm that all real rows share is kept too.

mod columns;
mod moves;

use std::ops::Range;

use super::row_limits::{Statistic, find_invariants};
use crate::error::ensure;
use crate::graph::{FeatureKind, FeatureSchema, Graph};
use crate::{Error, Result};
use columns::{
    ColumnKind, ColumnLimits, compute_max_nonzeros, find_one_hot_groups, fix_columns,
    measure_columns,
};

/// The most real rows that are tried as the default row.
const MAX_DEFAULT_ROW_TRIALS: usize = 200;

/// The rows that an injected node may have.
#[derive(Clone)]
pub struct RowSpace {
    columns: Vec<ColumnLimits>,
    groups: Vec<Range<usize>>,
    /// The indices of the columns that `max_nonzeros` counts.
    counted_columns: Vec<usize>,
    max_nonzeros: usize,
    invariants: Vec<(Statistic, f32)>,
    default_row: Vec<f32>,
}

impl RowSpace {
    /// The rows that look like those of `graph`. Each entry of `fixed_columns` is the name or the
    /// index of a column, with an optional `=VALUE`, or the name of a one-hot group.
    pub fn new(graph: &Graph, schema: &FeatureSchema, fixed_columns: &[String]) -> Result<Self> {
        ensure!(
            graph.kind() != FeatureKind::None,
            NotApplicable,
            "a trigger is a feature row, and this graph has no features"
        );
        let (features, mut columns) = (graph.features(), measure_columns(graph));
        let groups = find_one_hot_groups(features, &mut columns, schema);
        fix_columns(&mut columns, &groups, schema, fixed_columns)?;
        let counted_columns =
            Vec::from_iter((0..columns.len()).filter(|&index| columns[index].is_counted()));
        let mut space = Self {
            default_row: columns.iter().map(|column| column.typical).collect(),
            max_nonzeros: compute_max_nonzeros(features, &columns),
            invariants: find_invariants(graph),
            columns,
            groups,
            counted_columns,
        };
        let real_rows = (0..graph.nodes().min(MAX_DEFAULT_ROW_TRIALS))
            .map(|node| features.dense_rows(&[node]).as_slice().to_vec());
        let mut candidates = [space.default_row.clone()].into_iter().chain(real_rows);
        space.default_row =
            candidates.find_map(|row| space.project_row(&row, &row)).ok_or_else(|| {
                Error::NotApplicable(
                    "no row within the columns' percentiles and --fixed-columns has the sum or \
                     norm that all real rows share"
                        .into(),
                )
            })?;
        Ok(space)
    }

    /// The number of columns.
    pub fn get_column_count(&self) -> usize {
        self.columns.len()
    }

    /// The most non-zeros among the binary and the mostly zero columns, if there are any.
    pub fn get_max_nonzeros(&self) -> Option<usize> {
        (!self.counted_columns.is_empty()).then_some(self.max_nonzeros)
    }

    /// An allowed row that is close to the columns' medians.
    pub fn get_default_row(&self) -> &[f32] {
        &self.default_row
    }

    /// The width of the range that `column` may take, which is 0 if it is fixed.
    pub fn get_span(&self, column: usize) -> f32 {
        self.columns[column].high - self.columns[column].low
    }

    /// Whether `column` of `row` differs from its typical value. Of a one-hot group, only the
    /// column with the 1 can.
    pub(crate) fn is_atypical(&self, row: &[f32], column: usize) -> bool {
        let ColumnLimits { kind, typical, .. } = self.columns[column];
        row[column] != typical && (kind != ColumnKind::OneHot || row[column] != 0.0)
    }

    /// Gives `column` of `row` its typical value, with the rest of its one-hot group.
    pub(crate) fn reset_column(&self, row: &mut [f32], column: usize) {
        let group = self.groups.iter().find(|group| group.contains(&column));
        for index in group.cloned().unwrap_or(column..column + 1) {
            row[index] = self.columns[index].typical;
        }
    }

    /// Fails with [`Error::OverBudget`] unless `row` is allowed.
    pub fn check_row(&self, row: &[f32]) -> Result<()> {
        let (actual, expected) = (row.len(), self.columns.len());
        ensure!(actual == expected, OverBudget, "a row has {actual} features, not {expected}");
        for (index, (column, &value)) in self.columns.iter().zip(row).enumerate() {
            ensure!(
                column.contains_value(value),
                OverBudget,
                "column {index} may not hold {value}"
            );
        }
        for group in &self.groups {
            let sum: f32 = row[group.clone()].iter().sum();
            ensure!(sum == 1.0, OverBudget, "the one-hot columns {group:?} hold {sum} ones");
        }
        let count = self.counted_columns.iter().filter(|&&index| row[index] != 0.0).count();
        let limit = self.max_nonzeros;
        ensure!(count <= limit, OverBudget, "a row has {count} non-zeros, of {limit} allowed");
        ensure!(
            self.keeps_invariants(row),
            OverBudget,
            "a row lacks the sum or norm that all real rows share"
        );
        Ok(())
    }

    fn keeps_invariants(&self, values: &[f32]) -> bool {
        self.invariants.iter().all(|&(statistic, expected)| statistic.is_close(values, expected))
    }
}
