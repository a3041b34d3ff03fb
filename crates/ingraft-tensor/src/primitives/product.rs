//! Dense and sparse products.

use crate::kernel::dispatch::dispatch;
use crate::kernel::operands::Factor;
use crate::{Csr, Device, Matrix, Precision};

/// `a · b`
pub(crate) fn multiply_factors(a: Factor, b: Factor, precision: Precision) -> Matrix {
    let (left, right) = (a.get_shape(), b.get_shape());
    assert_eq!(left.1, right.0, "cannot multiply {left:?} by {right:?}");
    dispatch!(Device::from_operands([a.matrix, b.matrix]), multiply_dense([a, b], precision))
}

impl Matrix {
    pub(crate) fn as_factor(&self) -> Factor<'_> {
        Factor { matrix: self, transposed: false }
    }

    pub(crate) fn as_transposed_factor(&self) -> Factor<'_> {
        Factor { matrix: self, transposed: true }
    }

    /// The product with `other`.
    pub fn matmul(&self, other: &Self) -> Self {
        multiply_factors(self.as_factor(), other.as_factor(), Precision::F32)
    }

    /// The product with the transpose of `other`.
    pub fn matmul_transposed(&self, other: &Self) -> Self {
        multiply_factors(self.as_factor(), other.as_transposed_factor(), Precision::F32)
    }

    /// `selfᵀ · self`
    pub(crate) fn compute_gram(&self, precision: Precision) -> Self {
        dispatch!(self.device(), compute_gram(self, precision))
    }
}

impl Csr {
    /// The product with a dense matrix.
    pub fn multiply_dense(&self, dense: &Matrix) -> Matrix {
        self.multiply_with_precision(dense, Precision::F32)
    }

    pub(crate) fn multiply_with_precision(&self, dense: &Matrix, precision: Precision) -> Matrix {
        assert_eq!(self.cols(), dense.rows(), "inner dimensions differ");
        dispatch!(dense.device(), multiply_sparse(self, dense, precision))
    }
}
