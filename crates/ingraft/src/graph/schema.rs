//! The names and structure of a graph's feature columns, and the provenance of its data.

use serde::{Deserialize, Serialize};

use crate::cli_enum::cli_enum;

/// Consecutive feature columns that encode one categorical column. Each node has exactly one 1
/// among them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OneHotGroup {
    /// The name of the categorical column.
    pub name: String,
    /// The index of the first feature column.
    pub start: usize,
    /// One past the index of the last feature column.
    pub end: usize,
}

/// What the input said about its feature columns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FeatureSchema {
    /// One name for each feature column, or none if the input has no names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub feature_names: Vec<String>,
    /// The one-hot groups, in column order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub one_hot_groups: Vec<OneHotGroup>,
}

impl FeatureSchema {
    /// Whether it can describe `column_count` feature columns.
    pub(crate) fn matches_width(&self, column_count: usize) -> bool {
        let is_in_range =
            |group: &OneHotGroup| group.start < group.end && group.end <= column_count;
        [0, column_count].contains(&self.feature_names.len())
            && self.one_hot_groups.iter().all(is_in_range)
    }
}

cli_enum! {
    /// What a reader used a column, an array, a sheet or a file for.
    pub enum Role {
        /// The edges: an edge table, an edge array or an adjacency matrix.
        Edges,
        /// The first endpoint of each edge.
        Source,
        /// The second endpoint of each edge.
        Target,
        /// Edge weights, of which 0 means no edge.
        Weight,
        /// A node table.
        Nodes,
        /// Node ids.
        Id,
        /// Class labels.
        Labels,
        /// Numeric features.
        Features,
        /// A categorical feature, encoded as a one-hot group.
        OneHot,
        /// Membership of the training, validation or test set.
        Split,
        /// Names or counts that describe other arrays.
        Metadata,
        /// Not used.
        Ignored,
    }
}

/// The role of one column, array, sheet or file of the input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputRole {
    /// The name of the file or directory that contains it.
    pub source: String,
    /// Its name, or for a column without one its number from 1.
    pub name: String,
    /// What it was used for.
    pub role: Role,
}
