//! The differentiable relaxation of top-k selection.

use crate::kernel::cpu::parallel::{TASK_SIZE, for_each_row_with_cost};
use crate::kernel::cpu::top_k;
use crate::{CustomOp, Matrix, Tensor, TensorError};

struct RelaxedTopK {
    count: usize,
}

impl CustomOp for RelaxedTopK {
    fn forward(&self, inputs: &[&Matrix]) -> Result<Matrix, TensorError> {
        let keys = inputs[0];
        let mut relaxed = Matrix::allocate_scratch(keys.rows(), keys.cols());
        for_each_row_with_cost(&mut relaxed, TASK_SIZE, |i, row| {
            top_k::relax_forward(keys.row(i), self.count, row)
        });
        Ok(relaxed)
    }

    fn backward(
        &self,
        inputs: &[&Matrix],
        mut output_gradient: Matrix,
        _needs_gradient: &[bool],
    ) -> Result<Vec<Option<Matrix>>, TensorError> {
        for_each_row_with_cost(&mut output_gradient, TASK_SIZE, |i, row| {
            top_k::relax_backward(inputs[0].row(i), self.count, row)
        });
        Ok(vec![Some(output_gradient)])
    }
}

impl Tensor {
    /// A differentiable relaxation of marking the `count` largest entries of each row: non-negative
    /// values in the same order that sum to `count` (Xie and Ermon 2019, temperature 2).
    ///
    /// Its `count` rounds are sequential, so the keys must be on the CPU.
    pub fn relaxed_top_k(&self, count: usize) -> Result<Self, TensorError> {
        Self::apply_custom_op(RelaxedTopK { count }, &[self])
    }
}
