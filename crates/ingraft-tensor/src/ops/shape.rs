//! Operations that only move entries.

use std::ops::Range;
use std::sync::Arc;

use crate::{Csr, Matrix, Tensor};

impl Tensor {
    /// The vertical concatenation of `parts`.
    pub fn stack_rows(parts: &[Self]) -> Self {
        if let [only] = parts {
            return only.clone();
        }
        let heights: Vec<usize> = parts.iter().map(|part| part.rows()).collect();
        let value = Matrix::stack_rows(&parts.iter().map(Self::matrix).collect::<Vec<_>>());
        Self::record_op(
            value,
            parts.iter().map(Self::get_node_ref),
            move |gradient, needs_gradient| {
                let mut end = 0;
                let part = |(height, &needs_gradient): (&usize, &bool)| {
                    end += height;
                    needs_gradient.then(|| gradient.slice_rows(end - height..end))
                };
                heights.iter().zip(needs_gradient).map(part).collect()
            },
        )
    }

    /// A copy of consecutive rows.
    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        let (value, row_count) = (self.matrix().slice_rows(rows.clone()), self.rows());
        Self::record_unary(value, self.get_node_ref(), move |gradient| {
            let [above, below] = [rows.start, row_count - rows.start - rows.len()].map(|count| {
                let allocate =
                    || Matrix::allocate_scratch_on(gradient.device(), count, gradient.cols());
                (count > 0).then(|| allocate().fill_with(0.0))
            });
            Matrix::stack_rows(&Vec::from_iter(above.iter().chain([&gradient]).chain(&below)))
        })
    }

    /// The listed rows, which may repeat.
    pub fn gather_rows(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        Arc::new(Csr::from_selection(self.rows(), rows)).matmul(self)
    }

    /// The transpose.
    pub fn transpose(&self) -> Self {
        Self::record_unary(self.matrix().to_transposed(), self.get_node_ref(), |gradient| {
            gradient.to_transposed()
        })
    }

    /// The same entries in another shape.
    pub fn reshape(self, rows: usize, cols: usize) -> Self {
        let (origin, before) = (self.get_node_ref(), self.shape());
        Self::record_unary(self.into_matrix().reshape(rows, cols), origin, move |gradient| {
            gradient.reshape(before.0, before.1)
        })
    }
}
