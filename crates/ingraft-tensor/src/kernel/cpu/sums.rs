//! Sums over a dense matrix.

use super::parallel::{for_each_row_with_cost, sum_over_rows};
use super::vector;
use crate::Matrix;

pub(super) fn sum_columns(values: &Matrix, factors: Option<&Matrix>) -> Matrix {
    let (row_count, column_count) = values.shape();
    let Some(factors) = factors else {
        return sum_over_rows(row_count, column_count, |i, sums| {
            vector::add_scaled(sums, 1.0, values.row(i))
        });
    };
    sum_over_rows(
        row_count,
        column_count,
        #[inline(always)]
        |i, sums| {
            for ((sum, x), y) in sums.iter_mut().zip(values.row(i)).zip(factors.row(i)) {
                *sum += x * y;
            }
        },
    )
}

impl Matrix {
    /// For each row, the sum of `f(x, y)` with y from the same cell of `other`.
    #[inline(always)]
    pub(super) fn row_sums_by(&self, other: &Self, f: impl Fn(f32, f32) -> f32 + Sync) -> Self {
        self.assert_same_shape(other);
        let mut sums = Self::allocate_scratch(self.rows(), 1);
        for_each_row_with_cost(
            &mut sums,
            self.cols(),
            #[inline(always)]
            |i, sum| {
                sum[0] = vector::sum_by(self.row(i), other.row(i), &f);
            },
        );
        sums
    }

    /// The sum over all cells of `f(x, y)`, with y from `other`.
    #[inline(always)]
    pub(crate) fn sum_entries_by(&self, other: &Self, f: impl Fn(f32, f32) -> f32 + Sync) -> f32 {
        self.row_sums_by(other, f).as_slice().iter().map(|&sum| f64::from(sum)).sum::<f64>() as f32
    }

    /// The sum of all entries of a matrix on the CPU.
    pub fn sum_entries(&self) -> f32 {
        self.sum_entries_by(self, |x, _| x)
    }
}
