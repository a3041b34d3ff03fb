//! Copies of a dense matrix's entries in another order.

use std::ops::Range;

use super::parallel::{TASK_SIZE, for_each_chunk, for_each_row};
use crate::Matrix;

fn copy_entries(destination: &mut [f32], source: &[f32]) {
    for_each_chunk(destination, TASK_SIZE, |index, chunk| {
        chunk.copy_from_slice(&source[index * TASK_SIZE..][..chunk.len()]);
    });
}

pub(super) fn stack_rows(parts: &[&Matrix]) -> Matrix {
    let column_count = parts.first().map_or(0, |part| part.cols());
    let mut stacked =
        Matrix::allocate_scratch(parts.iter().map(|part| part.rows()).sum(), column_count);
    let mut offset = 0;
    for entries in parts.iter().map(|part| part.as_slice()) {
        copy_entries(&mut stacked.as_mut_slice()[offset..][..entries.len()], entries);
        offset += entries.len();
    }
    stacked
}

pub(super) fn slice_rows(values: &Matrix, rows: Range<usize>) -> Matrix {
    let mut slice = Matrix::allocate_scratch(rows.len(), values.cols());
    copy_entries(slice.as_mut_slice(), &values.as_slice()[rows.start * values.cols()..]);
    slice
}

pub(super) fn select_rows(
    values: &Matrix,
    row_count: usize,
    get_source_row: impl Fn(usize) -> usize + Sync,
) -> Matrix {
    let mut selected = Matrix::allocate_scratch(row_count, values.cols());
    for_each_row(&mut selected, |i, row| row.copy_from_slice(values.row(get_source_row(i))));
    selected
}

impl Matrix {
    /// A copy of the listed columns of a matrix on the CPU.
    pub fn select_columns(&self, columns: &[usize]) -> Self {
        let mut selected = Self::allocate_scratch(self.rows(), columns.len());
        for_each_row(&mut selected, |i, row| {
            let source = self.row(i);
            row.iter_mut().zip(columns).for_each(|(out, &column)| *out = source[column]);
        });
        selected
    }
}

pub(super) fn transpose_matrix(values: &Matrix) -> Matrix {
    // Sixteen output rows at a time use the whole of each cache line that is read.
    const BAND: usize = 16;
    let (rows, cols) = values.shape();
    let mut out = Matrix::allocate_scratch(cols, rows);
    let band = BAND * (TASK_SIZE / (BAND * rows).max(1)).max(1);
    for_each_chunk(out.as_mut_slice(), band * rows, |index, chunk| {
        for (part, chunk) in chunk.chunks_mut(BAND * rows).enumerate() {
            for i in 0..rows {
                let row = &values.row(i)[index * band + part * BAND..];
                chunk[i..].iter_mut().step_by(rows).zip(row).for_each(|(out, value)| *out = *value);
            }
        }
    });
    out
}
