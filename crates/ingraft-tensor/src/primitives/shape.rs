//! A dense matrix's entries in another order.

use std::ops::Range;

use crate::kernel::dispatch::dispatch;
use crate::{Device, Matrix};

impl Matrix {
    /// The vertical concatenation of `parts`.
    pub fn stack_rows(parts: &[&Self]) -> Self {
        let is_aligned = parts.iter().all(|part| part.cols() == parts[0].cols());
        assert!(is_aligned, "stacked matrices differ in width");
        dispatch!(Device::from_operands(parts.iter().copied()), stack_rows(parts))
    }

    /// A copy of consecutive rows.
    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        assert!(
            rows.start + rows.len() <= self.rows(),
            "rows {rows:?} are out of range 0..{}",
            self.rows()
        );
        dispatch!(self.device(), slice_rows(self, rows.start..rows.start + rows.len()))
    }

    /// A copy of the listed rows, which may repeat.
    pub fn select_rows(&self, rows: &[usize]) -> Self {
        dispatch!(self.device(), select_rows(self, rows))
    }

    /// The transpose.
    pub fn to_transposed(&self) -> Self {
        dispatch!(self.device(), transpose(self))
    }

    pub(crate) fn assert_same_shape(&self, other: &Self) {
        assert_eq!(self.shape(), other.shape(), "matrices differ in shape");
    }

    pub(crate) fn assert_broadcasts_to(&self, target: &Self) {
        let (from, to) = (self.shape(), target.shape());
        let fits = [to.0, 1].contains(&from.0) && [to.1, 1].contains(&from.1);
        assert!(fits, "{from:?} does not broadcast to {to:?}");
    }
}
