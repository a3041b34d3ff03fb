//! Sums over a dense matrix.

use crate::kernel::dispatch::dispatch;
use crate::kernel::formula::{Formula, Other};
use crate::{Device, Matrix};

impl Matrix {
    /// The sum of each column, as one row.
    pub fn column_sums(&self) -> Self {
        dispatch!(self.device(), sum_columns(self, None))
    }

    /// The inner product of each column with the same column of `other`, as one row.
    pub(crate) fn column_dots(&self, other: &Self) -> Self {
        self.assert_same_shape(other);
        dispatch!(Device::from_operands([self, other]), sum_columns(self, Some(other)))
    }

    /// The sum of each row, as one column.
    pub fn row_sums(&self) -> Self {
        dispatch!(self.device(), sum_rows(self, None))
    }

    /// The inner product of each row with the same row of `other`, as one column.
    pub fn row_dots(&self, other: &Self) -> Self {
        self.assert_same_shape(other);
        dispatch!(Device::from_operands([self, other]), sum_rows(self, Some(other)))
    }

    /// As a 1 × 1 matrix, the sum over all cells of the formula `F`, with y from `other`.
    pub(crate) fn sum_formula<F: Formula>(&self, other: &Self) -> Self {
        self.assert_same_shape(other);
        dispatch!(Device::from_operands([self, other]), sum_formula::<F>(self, other))
    }

    /// As a 1 × 1 matrix, the sum of the entry-wise product.
    pub fn inner_product(&self, other: &Self) -> Self {
        self.assert_same_shape(other);
        dispatch!(Device::from_operands([self, other]), compute_inner_product(self, other))
    }

    /// Undoes a broadcast from `shape` by summing what was repeated.
    pub(crate) fn sum_to(&self, shape: (usize, usize)) -> Self {
        match (shape.0 == self.rows(), shape.1 == self.cols()) {
            (true, true) => self.clone(),
            (true, false) => self.row_sums(),
            (false, true) => self.column_sums(),
            (false, false) => self.sum_formula::<Other>(self),
        }
    }
}
