//! Multinomial logistic regression with an L2 penalty, run to convergence by L-BFGS.
//!
//! The objective is scikit-learn's: c · Σ cross-entropy + ‖W‖²/2, with a free bias and
//! `class_weight="balanced"`.

use std::collections::VecDeque;

use ingraft_tensor::{Matrix, Precision, Tensor, dot};

use crate::Result;
use crate::model::Linear;

const MAX_STEPS: usize = 300;
/// The recent steps from which the curvature is estimated.
const HISTORY_LENGTH: usize = 10;
/// The length of the mean loss's gradient at which the fit ends.
const TOLERANCE: f32 = 1e-4;

fn compute_inner_product(a: &Matrix, b: &Matrix) -> f32 {
    dot(a.as_slice(), b.as_slice())
}

/// The two-loop recursion (Nocedal 1980): the inverse Hessian's estimate times `gradient`.
fn compute_lbfgs_direction(mut direction: Matrix, history: &VecDeque<(Matrix, Matrix)>) -> Matrix {
    let mut coefficients = Vec::new();
    for (step, change) in history.iter().rev() {
        let coefficient =
            compute_inner_product(step, &direction) / compute_inner_product(step, change);
        direction.zip_in_place(change, move |value, change| value - coefficient * change);
        coefficients.push(coefficient);
    }
    let scale = history.back().map_or(1.0, |(step, change)| {
        compute_inner_product(step, change) / compute_inner_product(change, change)
    });
    direction = direction.map(move |value| value * scale);
    for ((step, change), coefficient) in history.iter().zip(coefficients.into_iter().rev()) {
        let coefficient = coefficient
            - compute_inner_product(change, &direction) / compute_inner_product(step, change);
        direction.zip_in_place(step, move |value, step| value + coefficient * step);
    }
    direction
}

/// Fits `classes` outputs to `rows`, each of which is in the class that `labels` gives.
pub(crate) fn fit_logistic_regression(
    rows: &Tensor,
    labels: &[usize],
    classes: usize,
    c: f32,
) -> Result<Linear> {
    let (width, mut class_sizes) = (rows.cols(), vec![0; classes]);
    labels.iter().for_each(|&class| class_sizes[class] += 1);
    let present_count = class_sizes.iter().filter(|&&size| size > 0).count();
    let loss_weights = Tensor::from(Matrix::from_fn(labels.len(), classes, |row, class| {
        if labels[row] == class { -1.0 / (present_count * class_sizes[class]) as f32 } else { 0.0 }
    }));
    // The last row of the parameters is the bias.
    let layer = |parameters: &Tensor| Linear {
        weight: parameters.gather_rows(0..width),
        bias: parameters.gather_rows([width]),
    };
    let evaluate = |parameters: &Matrix| -> Result<_> {
        let parameters = Tensor::from(parameters.clone()).variable(Precision::F32);
        let layer = layer(&parameters);
        let loss = layer.forward(rows).log_softmax().dot(&loss_weights)
            + &layer.weight.dot(&layer.weight).mul_scalar(0.5 / (c * labels.len() as f32));
        Ok((loss.item(), loss.backward()?.take_gradient(&parameters)?))
    };
    let (mut parameters, mut history) = (Matrix::zeros(width + 1, classes), VecDeque::new());
    let (mut loss, mut gradient) = evaluate(&parameters)?;
    for _ in 0..MAX_STEPS {
        let direction = compute_lbfgs_direction(gradient.clone(), &history);
        let attempt = |halvings: i32| -> Result<_> {
            let step = direction.clone().map(move |value| -value * 0.5f32.powi(halvings));
            let moved = step.clone().zip(&parameters, |step, value| value + step);
            let (new_loss, new_gradient) = evaluate(&moved)?;
            let is_sufficient = new_loss < loss + 1e-4 * compute_inner_product(&step, &gradient);
            Ok(is_sufficient.then_some((step, moved, new_loss, new_gradient)))
        };
        // No step lowers the loss once rounding is all that is left.
        let Some(accepted) = (0..12).map(attempt).find_map(Result::transpose) else { break };
        let (step, moved, new_loss, new_gradient) = accepted?;
        let change = new_gradient.clone().zip(&gradient, |new, old| new - old);
        if compute_inner_product(&step, &change) > 0.0 {
            history.push_back((step, change));
            if history.len() > HISTORY_LENGTH {
                history.pop_front();
            }
        }
        (parameters, loss, gradient) = (moved, new_loss, new_gradient);
        if compute_inner_product(&gradient, &gradient).sqrt() < TOLERANCE {
            break;
        }
    }
    Ok(layer(&parameters.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fit_reaches_closed_form_optimum() {
        // Three in four rows at +1 are in class 0 and one in four at −1, so the log-odds are x ln
        // 3.
        let rows = Tensor::from(Matrix::from_fn(80, 1, |row, _| if row < 40 { 1.0 } else { -1.0 }));
        let labels = Vec::from_iter((0..80).map(|row| usize::from((row % 4 == 0) == (row < 40))));
        let Linear { weight, bias } = fit_logistic_regression(&rows, &labels, 2, 100.0).unwrap();
        assert!(
            (weight.matrix()[(0, 0)] - weight.matrix()[(0, 1)] - 3f32.ln()).abs() < 5e-3
                && (bias.matrix()[(0, 0)] - bias.matrix()[(0, 1)]).abs() < 5e-3
        );
    }
}
