//! The primitives on the CPU.
//!
//! Dense products are faer's, unless `avx512` or `int16` has them. The rest is plain Rust over
//! fixed-size lanes, compiled once for each instruction set and chosen at run time. Work is
//! partitioned by its shape alone and the partial sums are added in order, so results are bitwise
//! independent of the thread count.

mod adam;
mod attention;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod copy;
mod dense;
mod elementwise;
mod info_nce;
#[cfg(target_arch = "x86_64")]
mod int16;
pub(crate) mod median;
pub(crate) mod memory_hints;
pub(crate) mod parallel;
mod sparse;
mod sums;
pub(crate) mod top_k;
pub(crate) mod vector;
mod view;

use std::ops::Range;

pub(crate) use dense::{get_fastest_precision, supports_precision};

use super::backend::Backend;
use super::formula::Formula;
use super::operands::{AdamStep, Factor};
use crate::{Csr, DeviceError, Matrix, Precision, Seed};

pub(crate) struct Cpu;

impl Backend for Cpu {
    fn allocate_matrix((row_count, column_count): (usize, usize)) -> Matrix {
        Matrix::allocate_scratch(row_count, column_count)
    }

    fn submit_work() -> Result<(), DeviceError> {
        Ok(())
    }

    fn apply_formula<F: Formula>(x: Matrix, a: f32) -> Matrix {
        x.map(
            #[inline(always)]
            move |x| F::evaluate_entry(x, 0.0, a),
        )
    }

    fn combine_entries<F: Formula>(x: Matrix, y: &Matrix, a: f32) -> Matrix {
        x.zip(
            y,
            #[inline(always)]
            move |x, y| F::evaluate_entry(x, y, a),
        )
    }

    fn combine_with_factors<F: Formula>(x: Matrix, y: &Matrix, a: &Matrix) -> Matrix {
        elementwise::combine_with_factors::<F>(x, y, a)
    }

    fn combine_with_draws<F: Formula>(x: Matrix, seed: Seed, a: f32) -> Matrix {
        elementwise::combine_with_draws::<F>(x, seed, a)
    }

    fn encode_one_hot(classes: &[usize], class_count: usize) -> Matrix {
        let mut encoded = Matrix::zeros(classes.len(), class_count);
        classes.iter().enumerate().for_each(|(row, &class)| encoded[(row, class)] = 1.0);
        encoded
    }

    fn match_argmax(scores: &Matrix, classes: &[usize]) -> Matrix {
        let predicted = scores.argmax_rows();
        Matrix::from_fn(classes.len(), 1, |row, _| (predicted[row] == classes[row]).into())
    }

    fn compute_log_softmax(mut values: Matrix) -> Matrix {
        parallel::for_each_row(
            &mut values,
            #[inline(always)]
            |_, row| vector::log_softmax(row),
        );
        values
    }

    fn stack_rows(parts: &[&Matrix]) -> Matrix {
        copy::stack_rows(parts)
    }

    fn slice_rows(values: &Matrix, rows: Range<usize>) -> Matrix {
        copy::slice_rows(values, rows)
    }

    fn select_rows(values: &Matrix, rows: &[usize]) -> Matrix {
        copy::select_rows(values, rows.len(), |index| rows[index])
    }

    fn transpose(values: &Matrix) -> Matrix {
        copy::transpose_matrix(values)
    }

    fn sum_rows(values: &Matrix, factors: Option<&Matrix>) -> Matrix {
        match factors {
            None => values.row_sums_by(values, |x, _| x),
            Some(factors) => values.row_sums_by(factors, |x, y| x * y),
        }
    }

    fn sum_columns(values: &Matrix, factors: Option<&Matrix>) -> Matrix {
        sums::sum_columns(values, factors)
    }

    fn sum_formula<F: Formula>(x: &Matrix, y: &Matrix) -> Matrix {
        Matrix::from_value(1, 1, x.sum_entries_by(y, |x, y| F::evaluate_entry(x, y, 0.0)))
    }

    fn compute_inner_product(x: &Matrix, y: &Matrix) -> Matrix {
        Matrix::from_value(1, 1, vector::dot(x.as_slice(), y.as_slice()))
    }

    fn multiply_dense(factors: [Factor; 2], precision: Precision) -> Matrix {
        dense::multiply_factors(factors, precision)
    }

    fn compute_gram(values: &Matrix, precision: Precision) -> Matrix {
        dense::compute_gram(values, precision)
    }

    fn multiply_sparse(sparse: &Csr, dense: &Matrix, _: Precision) -> Matrix {
        sparse::multiply_dense(sparse, dense)
    }

    fn sum_messages(arcs: &Csr, weights: &Matrix, messages: &Matrix, _: Precision) -> Matrix {
        attention::sum_messages(arcs, weights, messages)
    }

    fn reorder_entries(order: &Csr, values: &Matrix) -> Matrix {
        copy::select_rows(values, order.rows(), |index| order.indices()[index] as usize)
    }

    fn compute_edge_softmax(arcs: &Csr, scores: [&Matrix; 2], mask: Option<&Matrix>) -> Matrix {
        attention::compute_edge_softmax(arcs, scores, mask)
    }

    fn differentiate_edge_softmax(
        arcs: &Csr,
        scores: [&Matrix; 2],
        weights: &Matrix,
        gradient: Matrix,
    ) -> [Matrix; 2] {
        attention::differentiate_edge_softmax(arcs, scores, weights, gradient)
    }

    fn compute_head_dots(arcs: &Csr, head_count: usize, ends: [&Matrix; 2]) -> Matrix {
        attention::compute_head_dots(arcs, head_count, ends)
    }

    fn compute_info_nce_sums(z: &Matrix, temperature: f32, precision: Precision) -> [Matrix; 2] {
        info_nce::compute_sums(z, temperature, precision, info_nce::MAX_KEPT_BYTES)
    }

    fn update_adam(
        step: &AdamStep,
        parameter: &mut Matrix,
        gradient: &Matrix,
        moments: &mut [Matrix; 2],
    ) {
        adam::update_parameter(step, parameter, gradient, moments);
    }
}
