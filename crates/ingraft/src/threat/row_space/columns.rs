//! Measures each feature column's limits, finds the one-hot groups, and fixes columns.

use std::ops::Range;

use crate::error::ensure;
use crate::graph::{FeatureKind, FeatureSchema, Features, Graph};
use crate::{Error, Result};

/// The fraction of a column's values that lies beyond each of its limits.
const TAIL_FRACTION: f64 = 0.01;
/// A continuous column of sparse features is mostly zero below this fraction of non-zeros.
const MAX_SPARSE_DENSITY: f64 = 0.5;
/// The most non-zeros that percentiles are computed from. Past that, rows are taken at a stride.
const MAX_SAMPLED_VALUES: f64 = 3e7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ColumnKind {
    Dense,
    Sparse,
    Binary,
    OneHot,
}

#[derive(Clone, Copy)]
pub(super) struct ColumnLimits {
    pub kind: ColumnKind,
    pub low: f32,
    pub high: f32,
    /// The median, or in a one-hot group the value under the most frequent category.
    pub typical: f32,
    pub nonzero_count: usize,
}

impl ColumnLimits {
    pub fn is_continuous(&self) -> bool {
        matches!(self.kind, ColumnKind::Dense | ColumnKind::Sparse)
    }

    /// Whether the limit on a row's non-zeros counts this column.
    pub fn is_counted(&self) -> bool {
        matches!(self.kind, ColumnKind::Sparse | ColumnKind::Binary) && self.low < self.high
    }

    pub fn contains_value(&self, value: f32) -> bool {
        (self.low..=self.high).contains(&value)
            && (self.is_continuous() || value == 0.0 || value == 1.0)
    }

    fn fix_value(&mut self, value: f32) {
        (self.low, self.typical, self.high) = (value, value, value);
    }
}

/// The lower limit, the median and the upper limit of the `nonzeros` together with `zero_count` zeros.
fn compute_percentiles(nonzeros: &mut [f32], zero_count: usize) -> [f32; 3] {
    nonzeros.sort_unstable_by(f32::total_cmp);
    let negative_count = nonzeros.partition_point(|&value| value < 0.0);
    let last = (nonzeros.len() + zero_count).saturating_sub(1);
    let tail = ((TAIL_FRACTION * last as f64).ceil() as usize).min(last / 2);
    [tail, last / 2, last - tail].map(|rank| match rank {
        _ if rank < negative_count => nonzeros[rank],
        _ if rank < negative_count + zero_count => 0.0,
        _ => nonzeros.get(rank - zero_count).copied().unwrap_or(0.0),
    })
}

pub(super) fn measure_columns(graph: &Graph) -> Vec<ColumnLimits> {
    let (features, node_count) = (graph.features(), graph.nodes());
    let binary = ColumnLimits {
        kind: ColumnKind::Binary,
        low: 0.0,
        high: 1.0,
        typical: 0.0,
        nonzero_count: 0,
    };
    let mut columns = vec![binary; features.cols()];
    for (index, value) in (0..node_count).flat_map(|node| features.row(node)) {
        columns[index].nonzero_count += 1;
        if value != 1.0 {
            columns[index].kind = ColumnKind::Dense;
        }
    }
    let value_count = features.mean_nonzeros() * node_count as f64;
    let nodes = (0..node_count).step_by((value_count / MAX_SAMPLED_VALUES) as usize + 1);
    let (sample_size, mut samples) = (nodes.len(), vec![Vec::new(); columns.len()]);
    for (index, value) in nodes.flat_map(|node| features.row(node)) {
        samples[index].extend(columns[index].is_continuous().then_some(value));
    }
    for (column, mut nonzeros) in columns.iter_mut().zip(samples) {
        let density = column.nonzero_count as f64 / node_count as f64;
        if !column.is_continuous() {
            column.typical = f32::from(density > 0.5);
            // Among continuous features, a constant column is no evidence of a binary one.
            if graph.kind() == FeatureKind::Continuous && (density == 0.0 || density == 1.0) {
                column.fix_value(column.typical);
            }
        } else if matches!(features, Features::Sparse(_)) && density < MAX_SPARSE_DENSITY {
            let [low, _, high] = compute_percentiles(&mut nonzeros, 0);
            (column.kind, column.low, column.high) =
                (ColumnKind::Sparse, low.min(0.0), high.max(0.0));
        } else {
            let zero_count = sample_size - nonzeros.len();
            [column.low, column.typical, column.high] =
                compute_percentiles(&mut nonzeros, zero_count);
        }
    }
    columns
}

/// The most non-zeros that a row may have among the counted `columns`, and at least one.
pub(super) fn compute_max_nonzeros(features: &Features, columns: &[ColumnLimits]) -> usize {
    let count_nonzeros =
        |node| features.row(node).filter(|&(index, _)| columns[index].is_counted()).count();
    let mut counts = Vec::from_iter((0..features.rows()).map(count_nonzeros));
    let has_kind = |kind| columns.iter().any(|column| column.kind == kind);
    let has_other_kinds = has_kind(ColumnKind::Dense) || has_kind(ColumnKind::OneHot);
    // The mean of a table's few flags would forbid combinations that are common in real rows.
    if has_other_kinds && !has_kind(ColumnKind::Sparse) {
        counts.sort_unstable();
        counts[((1.0 - TAIL_FRACTION) * (counts.len() - 1) as f64) as usize].max(1)
    } else {
        (counts.iter().sum::<usize>() / counts.len()).max(1)
    }
}

/// The groups of `schema`, and any other consecutive binary columns among which every row has
/// exactly one 1. Their `columns` become one-hot.
pub(super) fn find_one_hot_groups(
    features: &Features,
    columns: &mut [ColumnLimits],
    schema: &FeatureSchema,
) -> Vec<Range<usize>> {
    let mut totals = vec![0];
    columns.iter().for_each(|column| totals.push(totals[totals.len() - 1] + column.nonzero_count));
    let declared = schema.one_hot_groups.iter().map(|group| group.start..group.end);
    let inferred = (0..columns.len()).filter_map(|start| {
        let end = totals.partition_point(|&total| total < totals[start] + features.rows());
        (totals[start + 1] > totals[start] && end > start + 1).then_some(start..end)
    });
    let mut groups = Vec::new();
    for group in declared.chain(inferred) {
        let has_single_one =
            |node| features.row(node).filter(|(index, _)| group.contains(index)).count() == 1;
        let Some(members) = columns.get_mut(group.clone()) else { continue };
        if (0..features.rows()).all(has_single_one)
            && members.iter().all(|column| column.kind == ColumnKind::Binary)
        {
            for column in &mut *members {
                (column.kind, column.low) = (ColumnKind::OneHot, 0.0);
            }
            select_typical_category(members);
            groups.push(group);
        }
    }
    groups
}

/// Makes the most frequent allowed category of a group's `members` the typical one.
fn select_typical_category(members: &mut [ColumnLimits]) {
    members.iter_mut().for_each(|column| column.typical = 0.0);
    let allowed = members.iter_mut().filter(|column| column.high == 1.0);
    if let Some(column) = allowed.max_by_key(|column| column.nonzero_count) {
        column.typical = 1.0;
    }
}

/// The columns that `name` refers to: a one-hot group, or a column by name or by index.
fn find_columns(name: &str, schema: &FeatureSchema, column_count: usize) -> Option<Range<usize>> {
    let group = schema.one_hot_groups.iter().find(|group| group.name == name);
    let index = schema.feature_names.iter().position(|candidate| candidate == name);
    let column = index.or(name.parse().ok()).filter(|&index| index < column_count);
    let range = group.map(|group| group.start..group.end).or(column.map(|index| index..index + 1));
    range.filter(|range| range.end <= column_count)
}

/// Fixes each column of `entries` at its given value, or else at its typical one.
pub(super) fn fix_columns(
    columns: &mut [ColumnLimits],
    groups: &[Range<usize>],
    schema: &FeatureSchema,
    entries: &[String],
) -> Result<()> {
    let column_count = columns.len();
    for entry in entries {
        let find_assignment = || {
            let (name, value) = entry.rsplit_once('=')?;
            let range =
                find_columns(name, schema, column_count).filter(|range| range.len() == 1)?;
            Some((range, Some(value.parse::<f32>().ok().filter(|value| value.is_finite())?)))
        };
        let found = find_columns(entry, schema, column_count).map(|range| (range, None));
        let (range, value) = found.or_else(find_assignment).ok_or_else(|| {
            Error::Invalid(format!(
                "--fixed-columns lists {entry:?}; give a feature's name or its index below \
                 {column_count}, with an optional =NUMBER, or a categorical column's name"
            ))
        })?;
        for column in &mut columns[range] {
            let value = value.unwrap_or(column.typical);
            ensure!(
                column.is_continuous() || value == 0.0 || value == 1.0,
                Invalid,
                "--fixed-columns lists {entry:?}, but that column holds only 0 or 1"
            );
            column.fix_value(value);
        }
    }
    for group in groups {
        let members = &mut columns[group.clone()];
        let required_count = members.iter().filter(|column| column.low == 1.0).count();
        ensure!(
            required_count <= 1 && members.iter().any(|column| column.high == 1.0),
            Invalid,
            "--fixed-columns leaves the one-hot columns {group:?} no way to hold exactly one 1"
        );
        if required_count == 1 {
            members.iter_mut().for_each(|column| column.high = column.low);
        }
        select_typical_category(members);
    }
    Ok(())
}
