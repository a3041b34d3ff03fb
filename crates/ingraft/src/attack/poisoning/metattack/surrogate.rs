//! The training of Metattack's surrogate H W₁ W₂, written as forward operations so that the tape can
//! differentiate it with respect to H, the training nodes' rows of Â² X.
//!
//! Every gradient of W₁ is Hᵀ times a matrix with a row for each training node, so only the sum of
//! those coefficients is kept. With fewer training nodes than features, a step then needs only H Hᵀ.

use ingraft_tensor::{Csr, Matrix, Tensor};

const STEP_COUNT: usize = 100;
const LEARNING_RATE: f32 = 0.1;
const MOMENTUM: f32 = 0.9;

/// W₁ W₂ after gradient descent with momentum from `initial`. `transposed_rows` is Hᵀ.
pub(super) fn train_weights(
    transposed_rows: &Tensor,
    classes: &[usize],
    initial: [Matrix; 2],
) -> Tensor {
    let [first, mut second] = initial.map(Tensor::from);
    let rows = transposed_rows.transpose();
    let gram = (rows.rows() <= 2 * rows.cols()).then(|| rows.matmul(transposed_rows));
    let multiply_gram = |values: &Tensor| match &gram {
        Some(gram) => gram.matmul(values),
        None => rows.matmul(&transposed_rows.matmul(values)),
    };
    let one_hot =
        Tensor::from(Csr::from_selection(second.cols(), classes.iter().copied()).to_dense());
    let initial_hidden = rows.matmul(&first);
    let mut coefficients = Tensor::from(Matrix::zeros(rows.rows(), first.cols()));
    let mut velocities = [&coefficients, &second]
        .map(|weight| Tensor::from(Matrix::zeros(weight.rows(), weight.cols())));
    for _ in 0..STEP_COUNT {
        let hidden = multiply_gram(&coefficients) + &initial_hidden;
        let probabilities = hidden.matmul(&second).log_softmax().exp();
        let errors = (probabilities - &one_hot).mul_scalar(-LEARNING_RATE / classes.len() as f32);
        let steps = [errors.matmul(&second.transpose()), hidden.transpose().matmul(&errors)];
        for (velocity, step) in velocities.iter_mut().zip(steps) {
            *velocity = step + &velocity.clone().mul_scalar(MOMENTUM);
        }
        (coefficients, second) = (coefficients + &velocities[0], second + &velocities[1]);
    }
    (transposed_rows.matmul(&coefficients) + &first).matmul(&second)
}
