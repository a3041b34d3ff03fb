//! The loss of CCA-SSG and its gradient.
//!
//! With Z₁ and Z₂ the two views' embeddings after each column is standardised over the n nodes:
//!
//! ```text
//! L       = −tr(Z₁ᵀZ₂)/n + γ Σᵥ ‖Cᵥ‖²,    Cᵥ = ZᵥᵀZᵥ/n − I
//! ∂L/∂Z₁ = (4γ Z₁C₁ − Z₂) / n
//! ```
//!
//! Columns are only centred. Their scales go into the small matrices, which saves passes over the
//! large ones.

use crate::kernel::formula::{InverseLength, Scale};
use crate::primitives::product::multiply_factors;
use crate::{Matrix, Precision, Tensor};

const MIN_DEVIATION: f32 = 1e-8;

/// The loss of the stacked views `embeddings`, and its gradient.
pub(super) fn compute_cca_loss(
    embeddings: &Matrix,
    gamma: f32,
    precision: Precision,
) -> (Tensor, Matrix) {
    let (n, width) = (embeddings.rows() / 2, embeddings.cols());
    let (fraction, degrees_of_freedom) = (1.0 / n as f32, n.max(2) as f32 - 1.0);
    let views = [0, n].map(|first| {
        let rows = Tensor::from(embeddings.slice_rows(first..first + n));
        let mean = rows.mean_row();
        let centred = rows - &mean;
        let variances = centred
            .matrix()
            .column_dots(centred.matrix())
            .apply_formula::<Scale>(degrees_of_freedom.recip());
        (centred, Tensor::from(variances.apply_formula::<InverseLength>(MIN_DEVIATION)))
    });
    let both_scales = (views[0].1.clone() * &views[1].1).mul_scalar(fraction);
    let agreement =
        Tensor::from(views[0].0.matrix().column_dots(views[1].0.matrix())) * &both_scales;
    let identity = Matrix::one_hot(&Vec::from_iter(0..width), width, embeddings.device()).into();

    let [(first_penalty, first), (second_penalty, second)] = [0, 1].map(|view| {
        let ((centred, scale), (other, _)) = (&views[view], &views[1 - view]);
        let scaled =
            |square: Tensor, by| square * &scale.clone().mul_scalar(by) * &scale.transpose();
        let correlations = scaled(centred.matrix().compute_gram(precision).into(), fraction);
        let excess = correlations.clone() - &identity;
        // Standardising removes the part of the gradient along z. It would remove the mean too,
        // but a combination of centred columns has none.
        let projection = Tensor::from(correlations.matrix().column_dots(excess.matrix()))
            .mul_scalar(4.0 * gamma)
            - &agreement;
        let projection = projection.mul_scalar(degrees_of_freedom.recip()) * scale * scale;
        let (penalty, mixing) = (excess.dot(&excess), scaled(excess, 4.0 * gamma * fraction));
        let gradient =
            multiply_factors(centred.matrix().as_factor(), mixing.matrix().as_factor(), precision);
        (
            penalty,
            gradient
                .minus_product(other.matrix(), both_scales.matrix())
                .minus_product(centred.matrix(), projection.matrix()),
        )
    });
    drop(views);
    let loss = (first_penalty + &second_penalty).mul_scalar(gamma) - &agreement.sum();
    (loss, Matrix::stack_rows(&[&first, &second]))
}
