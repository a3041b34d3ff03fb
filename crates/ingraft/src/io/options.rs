//! The options that resolve what a graph's files leave ambiguous.

use serde::Serialize;

use crate::cli_enum::cli_enum;

cli_enum! {
    /// The layout of a table of edges.
    pub enum EdgeFormat {
        /// One edge in each row
        Pairs,
        /// A node and then its neighbours in each row
        AdjacencyList,
        /// A dense adjacency matrix
        Matrix,
    }
}

cli_enum! {
    /// The character between the cells of a text table.
    pub enum Separator {
        /// ,
        Comma,
        /// ;
        Semicolon,
        /// A tab
        Tab,
        /// |
        Pipe,
        /// One or more spaces
        Space,
    }
}

cli_enum! {
    /// The decimal mark of a text table. The other mark may separate thousands.
    pub enum DecimalMark {
        /// 1,234.5
        Point,
        /// 1.234,5
        Comma,
    }
}

cli_enum! {
    /// The value that replaces an empty cell in a numeric feature column.
    pub enum Imputation {
        /// The column's median
        Median,
        /// The column's mean
        Mean,
        /// 0
        Zero,
    }
}

/// How to read a graph's files. Each field is the [setting](crate::Settings) of the same name. A
/// column is given by its name, or by its number from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ReadOptions {
    /// The path of a table with a row for each node.
    pub nodes: Option<String>,
    /// The path of a feature file, or the name of an array.
    pub features: Option<String>,
    /// The path of a label file, or the name of an array.
    pub labels: Option<String>,
    /// The name of the array that holds the edges.
    pub adjacency: Option<String>,
    /// The id column, or `none` for the row number.
    pub id_column: Option<String>,
    /// The label column, or `none`.
    pub label_column: Option<String>,
    /// The labels that mean "no label".
    pub missing_labels: Option<Vec<String>>,
    /// The numeric feature columns, or `none`.
    pub feature_columns: Option<Vec<String>>,
    /// The columns to encode as one-hot groups.
    pub categorical_columns: Option<Vec<String>>,
    /// How to fill empty feature cells.
    pub impute: Option<Imputation>,
    /// The column that assigns nodes to sets, or `none`.
    pub split_column: Option<String>,
    /// The columns or arrays of the training, validation and test sets.
    pub masks: Option<Vec<String>>,
    /// The two endpoint columns.
    pub edge_columns: Option<Vec<String>>,
    /// The edge weight column, or `none`.
    pub weight_column: Option<String>,
    /// The layout of the edge table.
    pub edge_format: Option<EdgeFormat>,
    /// Whether the edge table has a header.
    pub header: Option<bool>,
    /// Whether the node, label and feature tables have a header.
    pub node_header: Option<bool>,
    /// The separator of every text table.
    pub separator: Option<Separator>,
    /// The decimal mark of every text table.
    pub decimal_mark: Option<DecimalMark>,
    /// Columns, arrays, sheets and files to leave out, and rows as `FILE:LINE`.
    pub ignore: Option<Vec<String>>,
}

impl ReadOptions {
    /// The names of the fields that are set.
    pub(super) fn list_given(&self) -> Vec<String> {
        let serde_json::Value::Object(fields) = serde_json::json!(self) else { return Vec::new() };
        fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| name).collect()
    }
}
