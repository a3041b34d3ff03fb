//! Node tables: the role of each column, and the ids, labels, features and splits in them.

use std::collections::HashSet;

use super::edge_layout::is_index_name;
use super::edges::Edges;
use super::encoding::{FeatureColumn, encode_features};
use super::frame::{Content, Frame, LABEL_NAMES};
use super::id_column::{detect_id_column, is_identifier_name, read_ids};
use super::ids::Ids;
use super::row::Row;
use super::rows::{Rows, find_column};
use crate::graph::{FeatureSchema, Features, Id, Role};
use crate::io::cell::{parse_id, parse_number};
use crate::io::inventory::{Inventory, ReadContext, Unused};
use crate::io::names::{is_one_of, normalize_name, split_words};
use crate::io::{Parsed, labels, require};

/// What one file says about the nodes, in its row order.
#[derive(Default)]
pub(super) struct NodeData {
    pub row_count: usize,
    /// Whether its row order becomes the node order. That of a file of features does not.
    pub is_ordering: bool,
    /// `None` if a row's number is its node.
    pub ids: Option<Ids>,
    /// Empty if there are none.
    pub labels: Vec<Option<Id>>,
    pub features: Option<Features>,
    pub schema: FeatureSchema,
    pub splits: Vec<[Vec<usize>; 3]>,
}

/// What to read from a table.
#[derive(Clone, Copy)]
pub(super) struct Request {
    /// The role of the file: [`Role::Nodes`], [`Role::Labels`], [`Role::Features`] or
    /// [`Role::Split`].
    pub role: Role,
    pub needs_labels: bool,
    pub needs_features: bool,
}

/// A table whose columns are being assigned their roles.
pub(super) struct TableReader<'a> {
    pub frame: &'a Frame,
    pub contents: Vec<Content>,
    pub inventory: Inventory,
}

impl TableReader<'_> {
    pub fn assign_named(&mut self, name: &str, role: Role) -> Parsed<Option<usize>> {
        let is_none = name == "none" && !self.inventory.names.iter().any(|column| column == name);
        (!is_none)
            .then(|| self.inventory.assign_role(find_column(&self.inventory, name)?, role))
            .transpose()
    }

    /// Whether `column` is named like a label. `y` beside a numeric `x` may be a coordinate.
    fn has_label_name(&self, column: usize) -> bool {
        is_one_of(self.frame.get_name(column), &LABEL_NAMES)
            && self.contents[column] != Content::Drawing
            && !self.may_be_coordinate(column)
    }

    fn may_be_coordinate(&self, column: usize) -> bool {
        let is_numeric = |column: usize, name| {
            self.contents[column] == Content::Number
                && is_one_of(self.frame.get_name(column), &[name])
        };
        is_numeric(column, "y") && (0..self.frame.width).any(|other| is_numeric(other, "x"))
    }

    fn detect_label_column(&mut self, request: Request) -> Parsed<Option<usize>> {
        let (frame, free) = (self.frame, self.inventory.find_unassigned(|_, _| true));
        let named =
            Vec::from_iter(free.iter().copied().filter(|&column| self.has_label_name(column)));
        let is_integer =
            |cell| parse_number(cell).is_none_or(|value| value.is_nan() || value.fract() == 0.0);
        let holds_classes = |column| frame.iter_cells(column).all(is_integer);
        let is_data =
            |&column: &usize| frame.header.is_none() || !is_index_name(frame.get_name(column));
        let column = match (&named[..], &Vec::from_iter(free.iter().copied().filter(is_data))[..]) {
            (&[only], _) => Some(only),
            (&[first, second, ..], _) => {
                let (first, second) = (frame.get_name(first), frame.get_name(second));
                return Err(format!(
                    "has both {first} and {second}; select one with --label-column"
                )
                .into());
            }
            (_, &[only]) if request.role == Role::Labels => Some(only),
            _ if request.role == Role::Labels => {
                return Err("has no label column; select it with --label-column".into());
            }
            (_, &[.., last]) if frame.header.is_none() && request.role == Role::Nodes => {
                require!(
                    frame.width <= 2 || self.contents[last] == Content::Text,
                    "has no header to show which column holds labels; give --label-column its \
                     number from 1, or none"
                );
                Some(last)
            }
            _ => {
                require!(
                    !free
                        .iter()
                        .any(|&column| self.may_be_coordinate(column) && holds_classes(column)),
                    "column y may be a label or a coordinate; give --label-column y or none"
                );
                let is_fallback = |&column: &usize| {
                    Some(frame.get_name(column)) == frame.reader.fallback_label_name
                };
                free.into_iter().find(is_fallback).filter(|&column| holds_classes(column))
            }
        };
        column.map(|column| self.inventory.assign_role(column, Role::Labels)).transpose()
    }

    fn read_labels(&self, column: usize, context: &ReadContext) -> Parsed<Vec<Option<Id>>> {
        let read_label = |row: &Row| {
            let cell = row.get_cell(column);
            let label = (!cell.is_empty()).then(|| parse_id(cell)).transpose();
            label.map_err(|error| self.frame.locate_error(row, column, error))
        };
        let labels: Vec<_> = self.frame.rows.iter().map(read_label).collect::<Result<_, _>>()?;
        if context.options.missing_labels.is_none() {
            labels::check_table_labels(&labels)?;
        }
        Ok(labels)
    }

    /// Whether `column` may be derived from the labels, as `label_1` or `label_id` is.
    fn resembles_label(&self, column: usize) -> bool {
        let words = split_words(self.frame.get_name(column));
        self.has_label_name(column) || words.first().is_some_and(|word| word == "label")
    }

    /// Whether `column` identifies a row or marks a set, and so says nothing about a node.
    fn is_row_metadata(&self, column: usize) -> bool {
        let name = self.frame.get_name(column);
        let is_mask = split_words(name).last().is_some_and(|word| word == "mask");
        let is_key = || {
            let (mut seen, mut cells) = (HashSet::new(), self.frame.iter_cells(column));
            cells.all(|cell| cell.parse::<u64>().is_ok_and(|value| seen.insert(value)))
        };
        // Names such as `userid` and `row` are keys only if their values are distinct integers.
        let may_be_key = normalize_name(name).ends_with("id")
            || is_one_of(name, &["", "no", "nr", "row", "rownum", "rownumber"]);
        self.frame.header.is_some()
            && (is_index_name(name)
                || is_identifier_name(name)
                || is_mask
                || may_be_key && is_key())
    }

    /// Assigns the feature columns that the options name.
    fn assign_given_features(&mut self, context: &mut ReadContext) -> Parsed<Vec<FeatureColumn>> {
        context.mark_used(&["feature_columns", "categorical_columns", "impute"]);
        let find_all = |names: &Option<Vec<String>>| -> Parsed<Vec<usize>> {
            let is_none = |name: &&String| *name == "none" && !self.inventory.names.contains(name);
            names
                .iter()
                .flatten()
                .filter(|name| !is_none(name))
                .map(|name| find_column(&self.inventory, name))
                .collect()
        };
        let (mut columns, categorical) = (
            find_all(&context.options.feature_columns)?,
            find_all(&context.options.categorical_columns)?,
        );
        columns
            .extend(Vec::from_iter(categorical.iter().filter(|column| !columns.contains(column))));
        let assign_column = |index: usize| {
            let is_categorical = categorical.contains(&index);
            self.inventory
                .assign_role(index, if is_categorical { Role::OneHot } else { Role::Features })?;
            let content = Content::from_cells(self.frame.iter_cells(index));
            require!(
                is_categorical || content != Content::Text,
                "column {} holds text; encode it with --categorical-columns",
                self.inventory.names[index]
            );
            Ok(FeatureColumn { index, content, is_categorical })
        };
        columns.into_iter().map(assign_column).collect()
    }

    /// Adds every remaining numeric column to `features`, and restores the table's column order.
    fn assign_default_features(&mut self, features: &mut Vec<FeatureColumn>) -> Parsed<()> {
        let is_feature = |column: usize, _: &str| {
            self.contents[column].is_numeric()
                && !self.is_row_metadata(column)
                && !self.resembles_label(column)
        };
        for index in self.inventory.find_unassigned(is_feature) {
            self.inventory.assign_role(index, Role::Features)?;
            features.push(FeatureColumn {
                index,
                content: self.contents[index],
                is_categorical: false,
            });
        }
        features.sort_by_key(|column| column.index);
        Ok(())
    }

    fn classify_unused(
        &self,
        column: usize,
        lacks_labels: bool,
        offers_categories: bool,
    ) -> Unused {
        match self.contents[column] {
            Content::Drawing => Unused::Explained("drawing attributes"),
            _ if lacks_labels && self.resembles_label(column) => {
                Unused::Resembles(Role::Labels, "--label-column")
            }
            Content::Temporal => Unused::Explained("dates are not features"),
            Content::Text
                if offers_categories
                    && !self.is_row_metadata(column)
                    && !self.resembles_label(column) =>
            {
                Unused::Explained("text; --categorical-columns encodes it")
            }
            Content::Number
            | Content::Vector(_)
            | Content::Indices
            | Content::Text
            | Content::Empty => Unused::Note,
        }
    }
}

impl NodeData {
    pub fn read_table(
        rows: Rows,
        request: Request,
        edges: &Edges,
        context: &mut ReadContext,
    ) -> Parsed<Self> {
        let (frame, options) = (&Frame::from_rows(rows, edges, context)?, context.options);
        let inventory = frame.reader.create_inventory(frame.header.as_ref(), frame.width, context);
        let contents = (0..frame.width).map(|column| frame.infer_content(column)).collect();
        let mut reader = TableReader { frame, contents, inventory };
        let mut data = Self {
            row_count: frame.rows.len(),
            is_ordering: request.role != Role::Features,
            ..Self::default()
        };

        // Columns that options name are assigned first, so that no default takes them.
        // `--id-column` is for the first table, and for any later one that has a column of that
        // name.
        let is_present = |name: &&str| {
            frame.header.is_some() && reader.inventory.names.iter().any(|other| other == name)
        };
        let id_name = options
            .id_column
            .as_deref()
            .filter(|name| !context.is_used("id_column") || is_present(name));
        let label_name = options.label_column.as_deref().filter(|name| {
            request.needs_labels
                && (request.role != Role::Features
                    || *name == "none"
                    || is_present(name)
                    || frame.header.is_none())
        });
        context.mark_used(if label_name.is_some() {
            &["id_column", "label_column"]
        } else {
            &["id_column"]
        });
        let given_id = id_name.map(|name| reader.assign_named(name, Role::Id)).transpose()?;
        let given_label =
            label_name.map(|name| reader.assign_named(name, Role::Labels)).transpose()?;
        // The labels that another table supplies must not leak into the features.
        if let Some(name) = options.label_column.as_deref().filter(|_| label_name.is_none()) {
            reader.inventory.assign_unique(Role::Ignored, "--ignore", |column, _| {
                frame.get_name(column) == name
            })?;
        }
        let mut features = if request.needs_features {
            reader.assign_given_features(context)?
        } else {
            Vec::new()
        };
        let id_column = match given_id {
            Some(column) => column,
            None => detect_id_column(frame, &reader.inventory, edges)?
                .map(|column| reader.inventory.assign_role(column, Role::Id))
                .transpose()?,
        };
        data.ids = id_column.map(|column| read_ids(frame, column, edges)).transpose()?;
        // A single column with pandas' default header starts with 0, as a column of labels may.
        require!(
            !(id_column.is_none()
                && frame.header.is_none()
                && options.node_header.is_none()
                && frame.rows[0].is_default_header()
                && frame.rows.len() > edges.count_indexed_nodes()),
            "its first row may be pandas' default header or a node; give --node-header true or false"
        );
        data.splits = reader.read_splits(context)?;
        let label_column = match given_label {
            None if request.needs_labels => reader.detect_label_column(request)?,
            given => given.flatten(),
        };
        if let Some(column) = label_column {
            data.labels = reader.read_labels(column, context)?;
        }
        if request.needs_features && options.feature_columns.is_none() {
            reader.assign_default_features(&mut features)?;
        }
        if !features.is_empty() {
            let (matrix, schema) = encode_features(frame, &features, context)?;
            (data.features, data.schema) = ((matrix.cols() > 0).then(|| matrix.into()), schema);
        }
        require!(
            request.role != Role::Features
                || data.features.is_some()
                || options.feature_columns.is_some(),
            "has no column of numbers beside its ids; see --categorical-columns"
        );
        let lacks_labels = request.needs_labels && label_column.is_none() && given_label.is_none();
        let unused =
            Vec::from_iter((0..frame.width).map(|column| {
                reader.classify_unused(column, lacks_labels, request.needs_features)
            }));
        reader.inventory.report_roles(context, |column, _| unused[column]).map(|()| data)
    }
}
