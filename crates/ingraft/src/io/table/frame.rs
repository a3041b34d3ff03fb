//! A node table in memory: its header, its rows, and the kind of content of each column.

use super::edge_layout::MAX_TITLE_ROWS;
use super::edges::Edges;
use super::numbers::looks_numeric;
use super::row::Row;
use super::rows::{ColumnType, HEAD_LENGTH, Rows};
use crate::graph::limits;
use crate::io::cell::{is_compact_date, is_date, is_missing, parse_id, parse_number, split_list};
use crate::io::inventory::ReadContext;
use crate::io::names::{is_one_of, normalize_name, split_words};
use crate::io::{Parsed, ReadOptions, require};

pub(super) const ID_NAMES: [&str; 3] = ["id", "nodeid", "node"];
pub(super) const LABEL_NAMES: [&str; 8] =
    ["label", "labels", "class", "classlabel", "category", "target", "pagetype", "y"];

/// What a column holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Number,
    /// A list of this many numbers.
    Vector(usize),
    /// A list of the feature columns that are 1.
    Indices,
    Text,
    Temporal,
    Drawing,
    Empty,
}

impl Content {
    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Number | Self::Vector(_) | Self::Indices)
    }

    /// The content that most of the first `cells` show. A word among numbers is an error later.
    pub fn from_cells<'a>(cells: impl Iterator<Item = &'a str>) -> Self {
        let cells = Vec::from_iter(cells.filter(|cell| !is_missing(cell)).take(HEAD_LENGTH));
        let count_cells =
            |predicate: &dyn Fn(&str) -> bool| cells.iter().filter(|cell| predicate(cell)).count();
        let is_list = |cell: &str| {
            split_list(cell).all(|item| item.parse::<f64>().is_ok())
                && (cell.starts_with('[') || split_list(cell).count() > 2)
        };
        let number_count = count_cells(&|cell| parse_number(cell).is_some() || looks_numeric(cell));
        match () {
            _ if cells.is_empty() => Self::Empty,
            _ if count_cells(&is_compact_date) == cells.len() => Self::Temporal,
            _ if number_count == cells.len() => Self::Number,
            _ if 2 * count_cells(&is_list) > cells.len() => {
                let length = split_list(cells[0]).count();
                let is_index_set = |cell: &str| {
                    split_list(cell).all(|item| item.parse::<u32>().is_ok())
                        && split_list(cell).filter(|&item| item == "0").count() < 2
                };
                let is_uniform = cells.iter().all(|cell| split_list(cell).count() == length);
                if !is_uniform && count_cells(&is_index_set) == cells.len() {
                    Self::Indices
                } else {
                    Self::Vector(length)
                }
            }
            _ if 2 * number_count >= cells.len() => Self::Number,
            _ if 2 * count_cells(&is_date) > cells.len() => Self::Temporal,
            _ => Self::Text,
        }
    }
}

pub(super) struct Frame {
    /// The exhausted reader, which locates rows.
    pub reader: Rows,
    pub header: Option<Row>,
    pub rows: Vec<Row>,
    pub width: usize,
}

/// Skips any title, and returns the header if there is one.
fn detect_header(reader: &mut Rows, edges: &Edges, options: &ReadOptions) -> Option<Row> {
    if reader.schema_header.is_some() {
        return reader.schema_header.clone();
    }
    let starts_with_node =
        |row: &Row| parse_id(row.get_cell(0)).is_ok_and(|id| edges.may_contain(&id));
    let selected = Vec::from_iter(
        [&options.id_column, &options.label_column]
            .into_iter()
            .flatten()
            .map(|name| normalize_name(name)),
    );
    let is_column_name = |name: &str| {
        let is_conventional = is_one_of(name, &ID_NAMES)
            || is_one_of(name, &LABEL_NAMES)
            || is_one_of(name, &["name"]);
        name.len() > 1
            && parse_number(name).is_none()
            && name != "none"
            && (is_conventional || selected.contains(&normalize_name(name)))
    };
    let is_wide = reader.head.iter().any(|row| row.get_width() > 1);
    let is_title = |row: &Row| {
        is_wide
            && row.get_width() == 1
            && !starts_with_node(row)
            && parse_number(row.get_cell(0)).is_none()
    };
    let is_named = |row: &Row| row.cells.iter().any(is_column_name) && !is_title(row);
    let leading_rows =
        reader.head.iter().take(MAX_TITLE_ROWS).take_while(|row| !starts_with_node(row));
    let named_index =
        leading_rows.into_iter().position(is_named).filter(|_| options.node_header != Some(false));
    let first_width = reader.head.front()?.get_width();
    if let Some(comment) = reader
        .comment_header
        .take_if(|row| named_index.is_none() && row.get_width() == first_width && is_named(row))
    {
        return Some(comment);
    }
    reader.skip_title(
        named_index.unwrap_or(reader.head.iter().take_while(|row| is_title(row)).count()),
    );

    let (first, rest) = (reader.head.front()?, || reader.head.iter().skip(1));
    let is_above_numbers = |column: usize| {
        let cell = first.get_cell(column);
        (column == 0 || !is_missing(cell))
            && !Content::from_cells([cell].into_iter()).is_numeric()
            && Content::from_cells(rest().map(|row| row.get_cell(column))).is_numeric()
    };
    let is_repeated =
        |column: usize| rest().any(|row| row.get_cell(column) == first.get_cell(column));
    let is_data = starts_with_node(first)
        || parse_number(first.get_cell(0)).is_some()
        || (usize::from(is_wide)..first.get_width()).any(is_repeated);
    // Up to three cells 0, 1, 2 may be the row of node 0, unless the first column holds no ids.
    let is_default_header = first.is_default_header()
        && is_wide
        && (first.get_width() > 3 || is_repeated(0) || !rest().any(starts_with_node));
    let is_header = named_index.is_some()
        || is_default_header
        || !is_data
        || !starts_with_node(first) && (0..first.get_width()).any(is_above_numbers);
    if options.node_header.unwrap_or(is_header) { reader.take_header() } else { None }
}

impl Frame {
    pub fn from_rows(mut reader: Rows, edges: &Edges, context: &mut ReadContext) -> Parsed<Self> {
        context.mark_used(&["node_header"]);
        let header = detect_header(&mut reader, edges, context.options);
        let data_width = reader.head.iter().map(Row::get_width).max().ok_or("lists no node")?;
        let (width, mut rows) = (header.as_ref().map_or(data_width, Row::get_width), Vec::new());
        reader.consume_all(header.as_ref(), context, |row| {
            let cell_count = row.get_width();
            require!(
                cell_count <= width,
                "has {cell_count} cells, where the first row has {width}"
            );
            rows.push(row.clone());
            Ok(limits::check_counts(rows.len(), 0, 0)?)
        })?;
        require!(!rows.is_empty(), "lists no node");
        Ok(Self { reader, header, rows, width })
    }

    /// The column's name in the header, which may be empty.
    pub fn get_name(&self, column: usize) -> &str {
        self.header.as_ref().map_or("", |header| header.get_cell(column))
    }

    pub fn iter_cells(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().map(move |row| row.get_cell(column))
    }

    pub fn infer_content(&self, column: usize) -> Content {
        // Dates are often exported as Unix times or as integers such as 20250515.
        let has_date_name = match &split_words(self.get_name(column))[..] {
            [_, .., last] if last == "at" => true,
            [.., last] => ["date", "datetime", "timestamp"].contains(&last.as_str()),
            [] => false,
        };
        match self.reader.column_types.get(column) {
            Some(ColumnType::Drawing) => Content::Drawing,
            Some(ColumnType::Temporal) => Content::Temporal,
            _ if has_date_name
                && self.iter_cells(column).take(HEAD_LENGTH).any(|cell| cell.len() >= 8) =>
            {
                Content::Temporal
            }
            _ => Content::from_cells(self.iter_cells(column)),
        }
    }

    /// `error` with the location of `row` and the name of `column`.
    pub fn locate_error(&self, row: &Row, column: usize, error: impl std::fmt::Display) -> String {
        let name = Some(self.get_name(column)).filter(|name| !name.is_empty());
        let name = name.map_or((column + 1).to_string(), str::to_owned);
        format!("{}: column {name}: {error}", self.reader.format_location(row.position))
    }
}
