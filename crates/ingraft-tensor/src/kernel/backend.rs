//! The primitives that each device implements.

use std::ops::Range;

use super::formula::Formula;
use super::operands::{AdamStep, Factor};
use crate::{Csr, DeviceError, Matrix, Precision, Seed};

/// One method for each primitive, with no default, so that a primitive that a device lacks does not
/// compile. The callers in `primitives` check the shapes and document the results.
pub(crate) trait Backend {
    /// A matrix of unspecified values.
    fn allocate_matrix(shape: (usize, usize)) -> Matrix;
    fn submit_work() -> Result<(), DeviceError>;

    fn apply_formula<F: Formula>(x: Matrix, a: f32) -> Matrix;
    fn combine_entries<F: Formula>(x: Matrix, y: &Matrix, a: f32) -> Matrix;
    fn combine_with_factors<F: Formula>(x: Matrix, y: &Matrix, a: &Matrix) -> Matrix;
    fn combine_with_draws<F: Formula>(x: Matrix, seed: Seed, a: f32) -> Matrix;
    fn encode_one_hot(classes: &[usize], class_count: usize) -> Matrix;
    fn match_argmax(scores: &Matrix, classes: &[usize]) -> Matrix;
    fn compute_log_softmax(values: Matrix) -> Matrix;

    fn stack_rows(parts: &[&Matrix]) -> Matrix;
    fn slice_rows(values: &Matrix, rows: Range<usize>) -> Matrix;
    fn select_rows(values: &Matrix, rows: &[usize]) -> Matrix;
    fn transpose(values: &Matrix) -> Matrix;

    /// Each entry is multiplied by the same one of `factors`, if there are any.
    fn sum_rows(values: &Matrix, factors: Option<&Matrix>) -> Matrix;
    fn sum_columns(values: &Matrix, factors: Option<&Matrix>) -> Matrix;
    fn sum_formula<F: Formula>(x: &Matrix, y: &Matrix) -> Matrix;
    fn compute_inner_product(x: &Matrix, y: &Matrix) -> Matrix;

    fn multiply_dense(factors: [Factor; 2], precision: Precision) -> Matrix;
    fn compute_gram(values: &Matrix, precision: Precision) -> Matrix;
    fn multiply_sparse(sparse: &Csr, dense: &Matrix, precision: Precision) -> Matrix;

    fn sum_messages(
        arcs: &Csr,
        weights: &Matrix,
        messages: &Matrix,
        precision: Precision,
    ) -> Matrix;
    /// The product with `order`, which is a selection.
    fn reorder_entries(order: &Csr, values: &Matrix) -> Matrix;
    fn compute_edge_softmax(arcs: &Csr, scores: [&Matrix; 2], mask: Option<&Matrix>) -> Matrix;
    fn differentiate_edge_softmax(
        arcs: &Csr,
        scores: [&Matrix; 2],
        weights: &Matrix,
        gradient: Matrix,
    ) -> [Matrix; 2];
    fn compute_head_dots(arcs: &Csr, head_count: usize, ends: [&Matrix; 2]) -> Matrix;

    /// For the stacked views `z`, as in `cpu::info_nce`: D exp(−1/t), and Σⱼ Eᵢⱼ (1/Dᵢ + 1/Dⱼ) zⱼ.
    fn compute_info_nce_sums(z: &Matrix, temperature: f32, precision: Precision) -> [Matrix; 2];
    fn update_adam(
        step: &AdamStep,
        parameter: &mut Matrix,
        gradient: &Matrix,
        moments: &mut [Matrix; 2],
    );
}
