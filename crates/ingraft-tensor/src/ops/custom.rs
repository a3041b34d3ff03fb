//! Differentiable operations that are defined outside this crate, or that can fail.

use crate::tape::check_gradient_shape;
use crate::{Matrix, Tensor, TensorError};

/// A function of matrices with its vector-Jacobian product.
///
/// ```
/// use ingraft_tensor::{CustomOp, Matrix, Precision, Tensor, TensorError};
///
/// struct Square;
///
/// impl CustomOp for Square {
///     fn forward(&self, inputs: &[&Matrix]) -> Result<Matrix, TensorError> {
///         Ok(inputs[0].clone().map(|x| x * x))
///     }
///
///     fn backward(
///         &self,
///         inputs: &[&Matrix],
///         output_gradient: Matrix,
///         _needs_gradient: &[bool],
///     ) -> Result<Vec<Option<Matrix>>, TensorError> {
///         Ok(vec![Some(output_gradient.zip(inputs[0], |gradient, x| 2.0 * x * gradient))])
///     }
/// }
///
/// let x = Tensor::from(Matrix::from_row(&[1.0, -3.0])).variable(Precision::F32);
/// let gradients = Tensor::apply_custom_op(Square, &[&x])?.sum().backward()?;
/// assert_eq!(gradients.get(&x)?.as_slice(), [2.0, -6.0]);
/// # Ok::<(), TensorError>(())
/// ```
pub trait CustomOp: Send + Sync {
    /// Computes the output.
    fn forward(&self, inputs: &[&Matrix]) -> Result<Matrix, TensorError>;

    /// Returns an entry for each input, which must hold its gradient if `needs_gradient` is true
    /// at its index.
    fn backward(
        &self,
        inputs: &[&Matrix],
        output_gradient: Matrix,
        needs_gradient: &[bool],
    ) -> Result<Vec<Option<Matrix>>, TensorError>;
}

impl Tensor {
    /// Applies `op` to `inputs`. The backward pass fails if `op` omits a gradient that is needed,
    /// or returns one of the wrong shape.
    pub fn apply_custom_op(
        op: impl CustomOp + 'static,
        inputs: &[&Self],
    ) -> Result<Self, TensorError> {
        let values = Vec::from_iter(inputs.iter().map(|input| input.detach()));
        let output = op.forward(&Vec::from_iter(values.iter().map(Self::matrix)))?;
        let rule = move |output_gradient, needs_gradient: &[bool]| {
            let inputs = Vec::from_iter(values.iter().map(Self::matrix));
            let gradients = op.backward(&inputs, output_gradient, needs_gradient)?;
            let (expected, actual) = (inputs.len(), gradients.len());
            if actual != expected {
                return Err(TensorError::GradientCount { expected, actual });
            }
            for index in (0..expected).filter(|&index| needs_gradient[index]) {
                let shape = inputs[index].shape();
                let gradient = gradients[index].as_ref();
                check_gradient_shape(
                    shape,
                    gradient.ok_or(TensorError::MissingGradient { shape })?,
                )?;
            }
            Ok(gradients)
        };
        Ok(Self::record_fallible(output, inputs.iter().map(|input| input.get_node_ref()), rule))
    }
}
