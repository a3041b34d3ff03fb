//! Strided views, which are the operands of the dense kernels.

use std::ops::Range;

use faer::MatRef;

use crate::Matrix;
use crate::kernel::operands::Factor;

/// A rectangle of a matrix, or of its transpose.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub data: &'a [f32],
    pub rows: usize,
    pub cols: usize,
    /// The distance between rows, or between columns if `transposed`.
    pub stride: usize,
    pub transposed: bool,
}

impl<'a> View<'a> {
    pub fn new(data: &'a [f32], rows: usize, cols: usize) -> Self {
        Self { data, rows, cols, stride: cols, transposed: false }
    }

    pub fn to_transposed(self) -> Self {
        Self { rows: self.cols, cols: self.rows, transposed: !self.transposed, ..self }
    }

    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        let offset = rows.start * if self.transposed { 1 } else { self.stride };
        Self { data: &self.data[offset..], rows: rows.len(), ..self }
    }

    pub fn slice_cols(self, cols: Range<usize>) -> Self {
        self.to_transposed().slice_rows(cols).to_transposed()
    }

    /// Row `index` of a view that is not transposed.
    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub fn get_row(self, index: usize) -> &'a [f32] {
        &self.data[index * self.stride..][..self.cols]
    }

    pub fn to_faer(self) -> MatRef<'a, f32> {
        if self.transposed {
            self.to_transposed().to_faer().transpose()
        } else {
            MatRef::from_row_major_slice_with_stride(self.data, self.rows, self.cols, self.stride)
        }
    }
}

impl<'a> Factor<'a> {
    pub(super) fn as_view(self) -> View<'a> {
        if self.transposed { self.matrix.as_view().to_transposed() } else { self.matrix.as_view() }
    }
}

impl Matrix {
    pub(crate) fn as_view(&self) -> View<'_> {
        View::new(self.as_slice(), self.rows(), self.cols())
    }
}
