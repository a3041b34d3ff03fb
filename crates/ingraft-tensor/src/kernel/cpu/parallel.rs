//! Spreads loops over threads and vector lanes.
//!
//! Only code that is inlined into [`run_vectorized`] gets the wide instructions, which is why closures
//! with long bodies carry `#[inline(always)]` throughout the kernels.

use rayon::prelude::*;

use crate::Matrix;

/// The minimum number of floats in a parallel task.
pub(crate) const TASK_SIZE: usize = 1 << 16;

/// Runs `f` compiled for the widest vector instructions of this processor.
#[inline(always)]
pub(crate) fn run_vectorized<R>(f: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(f)
}

/// Calls `f(index, chunk)` on each chunk of `values`.
#[inline(always)]
pub(crate) fn for_each_chunk(values: &mut [f32], len: usize, f: impl Fn(usize, &mut [f32]) + Sync) {
    let task = |(index, chunk)| {
        run_vectorized(
            #[inline(always)]
            || f(index, chunk),
        )
    };
    if values.len() > 2 * len {
        values.par_chunks_mut(len).enumerate().for_each(task);
    } else if !values.is_empty() {
        values.chunks_mut(len).enumerate().for_each(task);
    }
}

/// Calls `f(i, row)` on each row of `out`, where a row takes `cost` floats of work.
#[inline(always)]
pub(crate) fn for_each_row_with_cost(
    out: &mut Matrix,
    cost: usize,
    f: impl Fn(usize, &mut [f32]) + Sync,
) {
    let (cols, rows) = (out.cols(), (TASK_SIZE / cost.max(1)).max(1));
    for_each_chunk(
        out.as_mut_slice(),
        rows * cols,
        #[inline(always)]
        |index, chunk| {
            for (i, row) in chunk.chunks_exact_mut(cols).enumerate() {
                f(index * rows + i, row);
            }
        },
    );
}

/// Calls `f(i, row)` on each row of `out`.
#[inline(always)]
pub(crate) fn for_each_row(out: &mut Matrix, f: impl Fn(usize, &mut [f32]) + Sync) {
    for_each_row_with_cost(out, out.cols(), f);
}

/// A row of `cols` sums, to which `add(i, sums)` adds the part of each `i` below `rows`.
#[inline(always)]
pub(crate) fn sum_over_rows(
    rows: usize,
    cols: usize,
    add: impl Fn(usize, &mut [f32]) + Sync,
) -> Matrix {
    let step = (TASK_SIZE / cols.max(1)).max(64);
    let mut parts = Matrix::zeros(rows.div_ceil(step), cols);
    for_each_row_with_cost(
        &mut parts,
        TASK_SIZE,
        #[inline(always)]
        |part, sums| {
            for i in part * step..rows.min((part + 1) * step) {
                add(i, sums);
            }
        },
    );
    let mut total = Matrix::zeros(1, cols);
    for part in parts.iter_rows() {
        super::vector::add_scaled(total.as_mut_slice(), 1.0, part);
    }
    total
}
