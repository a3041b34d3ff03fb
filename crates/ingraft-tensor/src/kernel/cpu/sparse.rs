//! Products that involve a sparse matrix.

use std::ops::Range;

use rayon::prelude::*;

use super::memory_hints::prefetch_entry;
use super::parallel::{TASK_SIZE, for_each_row, for_each_row_with_cost, run_vectorized};
use super::vector;
use crate::buffer::LANES;
use crate::{Csr, Matrix};

/// The number of columns that are processed at a time, where whole rows would not stay in the
/// cache.
const PANEL: usize = 2 * LANES;
/// The entries of a dense operand from which its rows are mostly read from main memory.
const MIN_PREFETCHED_SIZE: usize = 1 << 20;
/// How many entries ahead a row is prefetched.
const PREFETCH_DISTANCE: usize = 48;

/// Σ weight · `dense[column · stride..][..WIDTH]`, summed in registers.
#[inline(always)]
fn sum_weighted_rows<const WIDTH: usize>(
    entries: impl Iterator<Item = (usize, f32)>,
    dense: &[f32],
    stride: usize,
) -> [f32; WIDTH] {
    let mut sums = [0.0; WIDTH];
    for (column, weight) in entries {
        let start = column * stride;
        let row = &dense[start..start + WIDTH];
        for lane in 0..WIDTH {
            sums[lane] = weight.mul_add(row[lane], sums[lane]);
        }
    }
    sums
}

/// Sets `out` to the weighted sum of rows of `dense`, each read from column `first` on.
#[inline(always)]
pub(crate) fn combine_rows(
    out: &mut [f32],
    entries: impl Iterator<Item = (usize, f32)> + Clone,
    dense: &Matrix,
    first: usize,
) {
    let (stride, mut done) = (dense.cols(), 0);
    // A matrix of no rows has no such column, and no entry reads it.
    let from = |column: usize| dense.as_padded_slice().get(first + column..).unwrap_or_default();
    macro_rules! combine_blocks {
        ($($width:expr),*) => {$(
            while out.len() - done >= $width {
                let sums = sum_weighted_rows::<{ $width }>(entries.clone(), from(done), stride);
                out[done..done + $width].copy_from_slice(&sums);
                done += $width;
            }
        )*};
    }
    combine_blocks!(8 * LANES, 4 * LANES, PANEL, LANES);
    // A full vector load reads into the next row or the padding. Those lanes are discarded.
    let rest = &mut out[done..];
    if rest.len() > LANES / 2 {
        let sums = sum_weighted_rows::<LANES>(entries, from(done), stride);
        rest.copy_from_slice(&sums[..rest.len()]);
    } else if !rest.is_empty() {
        let sums = sum_weighted_rows::<{ LANES / 2 }>(entries, from(done), stride);
        // A loop of constant length is one masked store, where a copy would be a call.
        for (lane, sum) in sums.into_iter().enumerate() {
            if let Some(out) = rest.get_mut(lane) {
                *out = sum;
            }
        }
    }
}

/// The entries of row `i`. Each also prefetches the row of `dense` that a later entry reads.
#[inline(always)]
fn iter_prefetching<'a>(
    sparse: &'a Csr,
    i: usize,
    dense: &'a Matrix,
) -> impl Iterator<Item = (usize, f32)> + Clone + use<'a> {
    let Range { start, end } = sparse.get_row_range(i);
    let distance = PREFETCH_DISTANCE.min(sparse.nnz() - end);
    let later_columns = &sparse.indices()[start + distance..end + distance];
    let (values, stride) = (dense.as_slice(), dense.cols());
    sparse.row(i).zip(later_columns).map(move |(entry, &column)| {
        prefetch_entry(values, column as usize * stride);
        entry
    })
}

/// The floats of work in a row of a product with `width` columns.
pub(crate) fn estimate_row_cost(sparse: &Csr, width: usize) -> usize {
    (sparse.nnz() / sparse.rows().max(1) + 2) * width.max(2 * LANES) / 4
}

pub(super) fn multiply_dense(sparse: &Csr, dense: &Matrix) -> Matrix {
    let mut out = Matrix::allocate_scratch(sparse.rows(), dense.cols());
    // The processor prefetches the rest of a wide row by itself.
    if dense.cols() <= 4 * LANES && dense.as_slice().len() >= MIN_PREFETCHED_SIZE {
        for_each_row_with_cost(
            &mut out,
            estimate_row_cost(sparse, dense.cols()),
            #[inline(always)]
            |i, row| combine_rows(row, iter_prefetching(sparse, i, dense), dense, 0),
        );
        return out;
    }
    let mut fill = |part: &Matrix, first: usize| {
        for_each_row_with_cost(
            &mut out,
            estimate_row_cost(sparse, part.cols()),
            #[inline(always)]
            |i, row| combine_rows(&mut row[first..first + part.cols()], sparse.row(i), part, 0),
        );
    };
    // Copying a panel is faster only if its rows are read often and it fits in the cache.
    let is_reused = sparse.nnz() >= 20 * sparse.rows().max(sparse.cols());
    if !(is_reused && dense.cols() >= 4 * PANEL && (4000..50_000).contains(&dense.rows())) {
        fill(dense, 0);
        return out;
    }
    for first in (0..dense.cols()).step_by(PANEL) {
        let width = PANEL.min(dense.cols() - first);
        let mut panel = Matrix::allocate_scratch(dense.rows(), width);
        for_each_row(&mut panel, |i, row| row.copy_from_slice(&dense.row(i)[first..first + width]));
        fill(&panel, first);
    }
    out
}

impl Csr {
    /// For each entry (i, j), the inner product of rows i and j of `rows`.
    pub fn dense_row_dots(&self, rows: &Matrix) -> Vec<f32> {
        let mut dots = vec![0.0; self.nnz()];
        self.for_each_row_range(
            &mut dots,
            1,
            rows.cols(),
            || (),
            #[inline(always)]
            |(), i, dots| {
                for (dot, (j, _)) in dots.iter_mut().zip(self.row(i)) {
                    *dot = vector::dot(rows.row(i), rows.row(j));
                }
            },
        );
        dots
    }

    /// For each entry (i, j), the inner product of rows i and j of `rows`.
    pub fn sparse_row_dots(&self, rows: &Self) -> Vec<f32> {
        let mut dots = vec![0.0; self.nnz()];
        self.for_each_row_range(
            &mut dots,
            1,
            4 * LANES,
            || vec![0.0; rows.cols()],
            |dense_row, i, dots| {
                rows.row(i).for_each(|(column, value)| dense_row[column] += value);
                for (dot, (j, _)) in dots.iter_mut().zip(self.row(i)) {
                    *dot = rows.row(j).map(|(column, value)| dense_row[column] * value).sum();
                }
                rows.row(i).for_each(|(column, _)| dense_row[column] = 0.0);
            },
        );
        dots
    }

    /// Calls `f(state, i, part)` with the part of `out` that belongs to each row i, where `out` has
    /// `width` values for each entry and an entry takes `cost` floats of work.
    #[inline(always)]
    pub(crate) fn for_each_row_range<S>(
        &self,
        mut out: &mut [f32],
        width: usize,
        cost: usize,
        state: impl Fn() -> S + Sync + Send,
        f: impl Fn(&mut S, usize, &mut [f32]) + Sync,
    ) {
        let step = (TASK_SIZE / estimate_row_cost(self, cost)).max(1);
        let task = |first: usize| {
            let rows = first..self.rows().min(first + step);
            let entries = self.indptr()[rows.end] - self.indptr()[first];
            (rows, out.split_off_mut(..entries * width).expect("`width` values for each entry"))
        };
        let tasks: Vec<_> = (0..self.rows()).step_by(step).map(task).collect();
        tasks.into_par_iter().for_each_init(state, |state, (rows, mut out)| {
            run_vectorized(
                #[inline(always)]
                || {
                    for i in rows {
                        f(
                            state,
                            i,
                            out.split_off_mut(..self.get_row_range(i).len() * width)
                                .expect("as counted"),
                        );
                    }
                },
            );
        });
    }
}
