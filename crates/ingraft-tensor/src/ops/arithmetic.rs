//! Sums, differences and entry-wise products. The right side may be a row, a column or a number.

use std::ops::{Add, Mul, Sub};

use crate::kernel::formula::{Other, Plus, Scale, Shift, Times};
use crate::{Matrix, Tensor};

impl Add<&Tensor> for Tensor {
    type Output = Self;

    fn add(self, other: &Self) -> Self {
        let (inputs, shape) = ([self.get_node_ref(), other.get_node_ref()], other.shape());
        Self::record_op(
            self.into_matrix().combine_entries::<Plus>(other.matrix(), 0.0),
            inputs,
            move |gradient, needs_gradient| {
                let right = needs_gradient[1].then(|| gradient.sum_to(shape));
                vec![Some(gradient), right]
            },
        )
    }
}

impl Sub<&Tensor> for Tensor {
    type Output = Self;

    fn sub(self, other: &Self) -> Self {
        self + &other.clone().mul_scalar(-1.0)
    }
}

impl Mul<&Tensor> for Tensor {
    type Output = Self;

    fn mul(self, other: &Self) -> Self {
        let inputs = [self.get_node_ref(), other.get_node_ref()];
        let (left, right) = (other.is_tracked().then(|| self.detach()), other.detach());
        let times = |a: Matrix, b: &Matrix| a.combine_entries::<Times>(b, 0.0);
        Self::record_op(
            times(self.into_matrix(), other.matrix()),
            inputs,
            move |gradient, needs_gradient| {
                let to_right = left
                    .as_ref()
                    .map(|left| times(gradient.clone(), left.matrix()).sum_to(right.shape()));
                vec![needs_gradient[0].then(|| times(gradient, right.matrix())), to_right]
            },
        )
    }
}

impl Tensor {
    /// Multiplies every entry by `factor`.
    pub fn mul_scalar(self, factor: f32) -> Self {
        let (origin, scale) =
            (self.get_node_ref(), move |matrix: Matrix| matrix.apply_formula::<Scale>(factor));
        Self::record_unary(scale(self.into_matrix()), origin, scale)
    }

    /// Adds `term` to every entry.
    pub fn add_scalar(self, term: f32) -> Self {
        let origin = self.get_node_ref();
        Self::record_unary(self.into_matrix().apply_formula::<Shift>(term), origin, |gradient| {
            gradient
        })
    }

    fn sum_to(&self, shape: (usize, usize)) -> Self {
        let ((rows, cols), device) = (self.shape(), self.device());
        Self::record_unary(self.matrix().sum_to(shape), self.get_node_ref(), move |gradient| {
            Matrix::allocate_scratch_on(device, rows, cols).combine_entries::<Other>(&gradient, 0.0)
        })
    }

    /// The sum of all entries.
    pub fn sum(&self) -> Self {
        self.sum_to((1, 1))
    }

    /// The sum of each row, as one column.
    pub fn sum_rows(&self) -> Self {
        self.sum_to((self.rows(), 1))
    }

    /// The sum of each column, as one row.
    pub fn sum_columns(&self) -> Self {
        self.sum_to((1, self.cols()))
    }

    /// The mean of the rows.
    pub fn mean_row(&self) -> Self {
        self.sum_columns().mul_scalar(1.0 / self.rows() as f32)
    }

    /// The sum of the entry-wise product.
    pub fn dot(&self, other: &Self) -> Self {
        (self.clone() * other).sum()
    }
}
