//! The feature matrix of a node table: numbers, lists, one-hot groups and imputed cells.

use std::collections::BTreeSet;

use ingraft_tensor::Csr;

use super::frame::{Content, Frame};
use super::numbers::{NumberParser, check_decimal_marks};
use super::row::Row;
use crate::graph::{FeatureSchema, Id, OneHotGroup, limits};
use crate::io::cell::{is_missing, parse_id, split_list};
use crate::io::inventory::{ReadContext, format_names};
use crate::io::{Imputation, Parsed, require};

/// A table column that becomes one or more feature columns.
pub(super) struct FeatureColumn {
    pub index: usize,
    pub content: Content,
    pub is_categorical: bool,
}

enum Encoding {
    Number {
        parser: NumberParser,
        fill_value: Option<f32>,
    },
    Vector(usize),
    Indices,
    /// The sorted categories. `None` is the category of empty cells.
    OneHot(Vec<Option<Id>>),
}

/// The entries of a row that has ones in these `columns`.
pub(super) fn encode_index_set(mut columns: Vec<u32>) -> Vec<(usize, f32)> {
    columns.sort_unstable();
    columns.dedup();
    columns.into_iter().map(|column| (column as usize, 1.0)).collect()
}

fn compute_fill_value(frame: &Frame, column: usize, imputation: Imputation) -> f32 {
    let mut parser = NumberParser::new(&frame.reader);
    let mut values =
        Vec::from_iter(frame.iter_cells(column).flat_map(|cell| parser.parse_cell(cell, 0)));
    match imputation {
        _ if values.is_empty() => 0.0,
        Imputation::Zero => 0.0,
        Imputation::Mean => {
            (values.iter().map(|&x| f64::from(x)).sum::<f64>() / values.len() as f64) as f32
        }
        // The lower median is a value that the column has, so a binary column stays binary.
        Imputation::Median => {
            let middle = (values.len() - 1) / 2;
            *values.select_nth_unstable_by(middle, f32::total_cmp).1
        }
    }
}

fn parse_category(cell: &str) -> Option<Id> {
    (!cell.is_empty()).then(|| parse_id(cell).unwrap_or_else(|_| cell.into()))
}

impl Encoding {
    fn new(frame: &Frame, column: &FeatureColumn, imputation: Option<Imputation>) -> Self {
        let cells = frame.iter_cells(column.index);
        match column.content {
            _ if column.is_categorical => {
                Self::OneHot(Vec::from_iter(BTreeSet::from_iter(cells.map(parse_category))))
            }
            Content::Vector(length) => Self::Vector(length),
            Content::Indices => Self::Indices,
            Content::Number
            | Content::Text
            | Content::Temporal
            | Content::Drawing
            | Content::Empty => Self::Number {
                parser: NumberParser::new(&frame.reader),
                fill_value: imputation
                    .map(|imputation| compute_fill_value(frame, column.index, imputation)),
            },
        }
    }

    /// Whether `cell` has no value. In a categorical column, `NA` is a category like any other.
    fn is_empty_cell(&self, cell: &str) -> bool {
        match self {
            Self::Number { .. } => cell != "0" && is_missing(cell),
            Self::OneHot(_) => cell.is_empty(),
            Self::Vector(_) | Self::Indices => false,
        }
    }

    /// Appends the non-zero entries of `cell` at column `offset`, and returns the next offset.
    fn encode_cell(
        &mut self,
        cell: &str,
        row: &Row,
        offset: usize,
        entries: &mut Vec<(usize, f32)>,
    ) -> Parsed<usize> {
        let is_empty = self.is_empty_cell(cell);
        let mut push_entry = |column: usize, value: f32| {
            entries.extend((value != 0.0).then_some((offset + column, value)))
        };
        let width = match self {
            Self::Number { parser, fill_value } => {
                push_entry(
                    0,
                    fill_value
                        .filter(|_| is_empty)
                        .map_or_else(|| parser.parse_cell(cell, row.position), Ok)?,
                );
                1
            }
            Self::OneHot(categories) => {
                push_entry(categories.binary_search(&parse_category(cell)).unwrap_or(0), 1.0);
                categories.len()
            }
            Self::Vector(length) => {
                let item_count = split_list(cell).count();
                require!(item_count == *length, "has {item_count} numbers, expected {length}");
                for (column, item) in split_list(cell).enumerate() {
                    let value =
                        item.parse::<f64>().ok().map(|x| x as f32).filter(|x| x.is_finite());
                    push_entry(
                        column,
                        value.ok_or_else(|| format!("{item} is not a finite number"))?,
                    );
                }
                item_count
            }
            Self::Indices => {
                let parse_index =
                    |item: &str| item.parse().map_err(|_| format!("{item} is not an index"));
                *entries =
                    encode_index_set(split_list(cell).map(parse_index).collect::<Result<_, _>>()?);
                entries.last().map_or(0, |last| last.0 + 1)
            }
        };
        Ok(offset + width)
    }
}

/// The names of the feature columns. A table of lists alone has none worth recording.
fn build_schema(frame: &Frame, columns: &[FeatureColumn], encodings: &[Encoding]) -> FeatureSchema {
    let mut schema = FeatureSchema::default();
    for (column, encoding) in columns.iter().zip(encodings) {
        let (names, name) = (&mut schema.feature_names, frame.get_name(column.index));
        let (start, name) =
            (names.len(), if name.is_empty() { &(column.index + 1).to_string() } else { name });
        match encoding {
            Encoding::Number { .. } | Encoding::Indices => names.push(name.to_owned()),
            Encoding::Vector(length) => {
                names.extend((0..*length).map(|index| format!("{name}[{index}]")))
            }
            Encoding::OneHot(categories) => {
                let format_category = |id: &Option<Id>| id.as_ref().map_or_default(Id::to_string);
                names.extend(categories.iter().map(|id| format!("{name}={}", format_category(id))));
                schema.one_hot_groups.push(OneHotGroup {
                    name: name.to_owned(),
                    start,
                    end: names.len(),
                });
            }
        }
    }
    let is_unnamed =
        frame.header.is_none() || matches!(encodings, [Encoding::Vector(_) | Encoding::Indices]);
    if is_unnamed {
        schema.feature_names.clear();
    }
    schema
}

pub(super) fn encode_features(
    frame: &Frame,
    columns: &[FeatureColumn],
    context: &mut ReadContext,
) -> Parsed<(Csr, FeatureSchema)> {
    let imputation = context.options.impute;
    let mut encodings =
        Vec::from_iter(columns.iter().map(|column| Encoding::new(frame, column, imputation)));
    require!(
        encodings.len() == 1
            || !encodings.iter().any(|encoding| matches!(encoding, Encoding::Indices)),
        "has a column of index lists beside other features; select with --feature-columns"
    );
    let (mut matrix_rows, mut width, mut empty_counts) =
        (Vec::new(), 0, vec![0usize; columns.len()]);
    for row in &frame.rows {
        let (mut entries, mut offset) = (Vec::new(), 0);
        for ((column, encoding), empty_count) in
            columns.iter().zip(&mut encodings).zip(&mut empty_counts)
        {
            let cell = row.get_cell(column.index);
            let mut encode = || {
                if encoding.is_empty_cell(cell) {
                    // In a short line of text, the cells after a gap have moved left.
                    let is_short =
                        frame.reader.separator.is_some() && row.cells.len() < frame.width;
                    require!(!is_short, "the row has {} of {} cells", row.cells.len(), frame.width);
                    require!(
                        imputation.is_some(),
                        "the cell has no value; fill such cells with --impute"
                    );
                    *empty_count += 1;
                }
                encoding.encode_cell(cell, row, offset, &mut entries)
            };
            offset = encode().map_err(|error| frame.locate_error(row, column.index, error))?;
        }
        width = width.max(offset);
        limits::check_counts(0, 0, width)?;
        matrix_rows.push(entries);
    }
    let parsers = encodings.iter().filter_map(|encoding| match encoding {
        Encoding::Number { parser, .. } => Some(parser),
        Encoding::Vector(_) | Encoding::Indices | Encoding::OneHot(_) => None,
    });
    check_decimal_marks(&Vec::from_iter(parsers), &frame.reader)?;
    let imputed = columns.iter().zip(&empty_counts).filter(|(_, count)| **count > 0);
    let imputed = Vec::from_iter(
        imputed.map(|(column, count)| format!("{count} of {}", frame.get_name(column.index))),
    );
    if !imputed.is_empty() {
        context.notes.push(format!("imputed empty cells: {}", format_names(&imputed)));
    }
    Ok((Csr::from_rows(width, matrix_rows), build_schema(frame, columns, &encodings)))
}
