//! Maps and broadcasts over a dense matrix on the CPU.

use super::parallel::{TASK_SIZE, for_each_chunk, for_each_row};
use crate::kernel::formula::Formula;
use crate::{Matrix, Seed};

impl Matrix {
    /// Replaces each entry x by `f(x)`.
    #[inline(always)]
    pub fn map(mut self, f: impl Fn(f32) -> f32 + Sync) -> Self {
        for_each_chunk(
            self.as_mut_slice(),
            TASK_SIZE,
            #[inline(always)]
            |_, chunk| {
                for value in chunk {
                    *value = f(*value);
                }
            },
        );
        self
    }

    /// Replaces each entry x by `f(x, y)`, with y from `other`: a matrix of the same shape, or a
    /// single row, column or number that is repeated to that shape.
    #[inline(always)]
    pub fn zip_in_place(&mut self, other: &Self, f: impl Fn(f32, f32) -> f32 + Sync) {
        let ((rows, cols), from) = (self.shape(), other.shape());
        other.assert_broadcasts_to(self);
        if from == (rows, cols) {
            return for_each_chunk(
                self.as_mut_slice(),
                TASK_SIZE,
                #[inline(always)]
                |index, chunk| {
                    for (x, &y) in chunk.iter_mut().zip(&other.as_slice()[index * TASK_SIZE..]) {
                        *x = f(*x, y);
                    }
                },
            );
        }
        for_each_row(
            self,
            #[inline(always)]
            |i, row| match other.row(if from.0 == 1 { 0 } else { i }) {
                &[y] => {
                    for x in row {
                        *x = f(*x, y);
                    }
                }
                ys => {
                    for (x, &y) in row.iter_mut().zip(ys) {
                        *x = f(*x, y);
                    }
                }
            },
        );
    }

    /// [`zip_in_place`](Self::zip_in_place) by value.
    #[inline(always)]
    pub fn zip(mut self, other: &Self, f: impl Fn(f32, f32) -> f32 + Sync) -> Self {
        self.zip_in_place(other, f);
        self
    }
}

pub(super) fn combine_with_factors<F: Formula>(mut x: Matrix, y: &Matrix, a: &Matrix) -> Matrix {
    let row_step = usize::from(a.rows() > 1);
    for_each_row(
        &mut x,
        #[inline(always)]
        |i, row| match a.row(i * row_step) {
            &[a] => {
                for (x, &y) in row.iter_mut().zip(y.row(i)) {
                    *x = F::evaluate_entry(*x, y, a);
                }
            }
            factors => {
                for ((x, &y), &a) in row.iter_mut().zip(y.row(i)).zip(factors) {
                    *x = F::evaluate_entry(*x, y, a);
                }
            }
        },
    );
    x
}

/// The y of each entry is the draw of `seed` at its index.
pub(super) fn combine_with_draws<F: Formula>(mut x: Matrix, seed: Seed, a: f32) -> Matrix {
    for_each_chunk(
        x.as_mut_slice(),
        TASK_SIZE,
        #[inline(always)]
        |index, chunk| {
            // Local copies let the compiler prove that the writes do not alias the captured values.
            let (seed, a) = (seed, a);
            for (i, value) in chunk.iter_mut().enumerate() {
                *value = F::evaluate_entry(*value, seed.draw_uniform(index * TASK_SIZE + i), a);
            }
        },
    );
    x
}
