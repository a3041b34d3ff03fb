//! Matrix Market's coordinate and array formats (Boisvert, Pozo and Remington 1996).

use ingraft_tensor::Csr;

use super::array::build_coo;
use super::{Parsed, require};
use crate::graph::limits;

fn parse_count(field: &str) -> Parsed<usize> {
    Ok(field.parse().map_err(|_| format!("{field:?} is not a non-negative integer"))?)
}

fn parse_value(field: &str) -> Parsed<f64> {
    Ok(field.parse().map_err(|_| format!("{field:?} is not a number"))?)
}

/// The entries of a matrix, as far as they have been read.
#[derive(Default)]
struct MatrixParser {
    is_dense: bool,
    is_symmetric: bool,
    /// The shape and the number of stored entries, once the size line is read.
    size: Option<([usize; 2], usize)>,
    entry_count: usize,
    /// The coordinates of the array format's next value. It stores columns in order.
    cursor: [usize; 2],
    coordinates: [Vec<usize>; 2],
    values: Vec<f64>,
}

impl MatrixParser {
    fn parse_size(&self, fields: &[&str]) -> Parsed<([usize; 2], usize)> {
        let counts = fields.iter().copied().map(parse_count).collect::<Parsed<Vec<_>>>()?;
        let expected = if self.is_dense { 2 } else { 3 };
        require!(counts.len() == expected, "the size line needs {expected} integers");
        let (rows, cols) = (counts[0], counts[1]);
        limits::check_counts(rows.max(cols), 0, 0)?;
        require!(rows == cols || !self.is_symmetric, "a symmetric matrix must be square");
        let dense_count = if self.is_symmetric { rows * (rows + 1) / 2 } else { rows * cols };
        Ok(([rows, cols], counts.get(2).copied().unwrap_or(dense_count)))
    }

    fn parse_line(&mut self, fields: &[&str]) -> Parsed<()> {
        let Some(([rows, cols], expected_count)) = self.size else {
            self.size = Some(self.parse_size(fields)?);
            return Ok(());
        };
        self.entry_count += 1;
        require!(self.entry_count <= expected_count, "exceeds the {expected_count} stated entries");
        let ([row, column], value) = match (self.is_dense, fields) {
            (true, [value]) => {
                let position @ [row, column] = self.cursor;
                let first_row = if self.is_symmetric { column + 1 } else { 0 };
                self.cursor =
                    if row + 1 < rows { [row + 1, column] } else { [first_row, column + 1] };
                (position, parse_value(value)?)
            }
            (false, [row, column, value @ ..]) if value.len() < 2 => {
                let (row, column) = (parse_count(row)?, parse_count(column)?);
                require!(
                    (1..=rows).contains(&row) && (1..=cols).contains(&column),
                    "entry ({row}, {column}) is outside the {rows} x {cols} matrix, counting from 1"
                );
                ([row - 1, column - 1], value.first().map_or(Ok(1.0), |value| parse_value(value))?)
            }
            _ => return Err(format!("has {} fields, which is not an entry", fields.len()).into()),
        };
        let mirrored = (self.is_symmetric && row != column).then_some([column, row]);
        if value != 0.0 || !self.is_dense {
            for [row, column] in [[row, column]].into_iter().chain(mirrored) {
                self.coordinates[0].push(row);
                self.coordinates[1].push(column);
                self.values.push(value);
            }
        }
        Ok(())
    }
}

pub(super) fn parse_matrix(text: &str) -> Parsed<Csr> {
    let banner = text.trim_start().lines().next().unwrap_or_default().to_lowercase();
    let mut parser = match Vec::from_iter(banner.trim_start_matches('%').split_whitespace())[..] {
        [
            "matrixmarket",
            "matrix",
            format @ ("coordinate" | "array"),
            "real" | "double" | "integer" | "unsigned-integer" | "pattern",
            symmetry @ ("general" | "symmetric"),
        ] => MatrixParser {
            is_dense: format == "array",
            is_symmetric: symmetry == "symmetric",
            ..MatrixParser::default()
        },
        _ => {
            return Err(
                "line 1 is not the %%MatrixMarket banner of a general or symmetric matrix \
                        of real numbers"
                    .into(),
            );
        }
    };
    let mut fields = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        fields.clear();
        fields.extend(line.split_whitespace());
        if fields.first().is_some_and(|field| !field.starts_with('%')) {
            parser.parse_line(&fields).map_err(|error| format!("line {number}: {error}"))?;
        }
    }
    let MatrixParser { size, entry_count, coordinates: [rows, columns], values, .. } = parser;
    let (shape, expected_count) = size.ok_or("has no size line")?;
    require!(
        entry_count == expected_count,
        "has {entry_count} of its {expected_count} entries; the file is truncated"
    );
    build_coo(&shape, [&rows, &columns], values.iter().copied())
}
