//! One fused pass of Adam over a parameter and its moments.

use rayon::prelude::*;

use super::parallel::{TASK_SIZE, run_vectorized};
use crate::Matrix;
use crate::kernel::operands::{AdamStep, EPSILON, get_moment_rates};

/// Weights that only decay become subnormal, which some processors handle a hundred times slower.
#[inline(always)]
fn flush_to_zero(value: f32) -> f32 {
    if value.abs() < 1e-30 { 0.0 } else { value }
}

pub(super) fn update_parameter(
    step: &AdamStep,
    parameter: &mut Matrix,
    gradient: &Matrix,
    moments: &mut [Matrix; 2],
) {
    let AdamStep { size, spread, l2, shrink, .. } = *step;
    let mean_square = step.mean_square.as_ref().map(Matrix::item);
    let [first_rate, second_rate] = get_moment_rates();
    let [first, second] =
        moments.each_mut().map(|moment| moment.as_mut_slice().par_chunks_mut(TASK_SIZE));
    let weights = parameter.as_mut_slice().par_chunks_mut(TASK_SIZE);
    let chunks = (weights, gradient.as_slice().par_chunks(TASK_SIZE), first, second);
    chunks.into_par_iter().for_each(|(weights, gradient, first, second)| {
        run_vectorized(
            #[inline(always)]
            move || {
                for (((w, g), m), v) in weights.iter_mut().zip(gradient).zip(first).zip(second) {
                    let g = g + l2 * *w;
                    *m = flush_to_zero(*m + first_rate * (g - *m));
                    *v = flush_to_zero(*v + second_rate * (mean_square.unwrap_or(g * g) - *v));
                    *w = flush_to_zero(*w * shrink - size * *m / (v.sqrt() * spread + EPSILON));
                }
            },
        );
    });
}
