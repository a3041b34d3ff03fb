//! Conjugate gradients (Hestenes and Stiefel 1952), for a symmetric positive definite operator.
//!
//! The step sizes are 1 × 1 matrices, so on a GPU each iteration is the same graph, and the host
//! reads only the residual's length.

use ingraft_tensor::{DeviceError, Matrix};

const MAX_ITERATIONS: usize = 300;

/// The x for which `apply(x)` is `right`, within `tolerance` times the length of `right`. It starts
/// from `solution`, and is on that matrix's device.
pub(super) fn solve_system(
    apply: impl Fn(&Matrix) -> Matrix,
    right: &Matrix,
    mut solution: Matrix,
    tolerance: f32,
) -> Result<Matrix, DeviceError> {
    let max_square =
        (tolerance * tolerance * right.inner_product(right).item()).max(f32::MIN_POSITIVE);
    let mut residual =
        right.clone().minus_product(&apply(&solution), &Matrix::from_value(1, 1, 1.0));
    let (mut direction, mut square) = (residual.clone(), residual.inner_product(&residual));
    for _ in 0..MAX_ITERATIONS {
        solution.check().and(direction.check())?;
        if square.copy_to_host()?.item() <= max_square {
            break;
        }
        let image = apply(&direction);
        let step = square.clone().divide_by(&direction.inner_product(&image));
        solution = solution.plus_product(&direction, &step);
        residual = residual.minus_product(&image, &step);
        let previous_square = std::mem::replace(&mut square, residual.inner_product(&residual));
        let ratio = square.clone().divide_by(&previous_square);
        direction = residual.clone().plus_product(&direction, &ratio);
    }
    Ok(solution)
}
