//! The primitives on an NVIDIA GPU.
//!
//! NVIDIA's libraries are loaded when first needed, and NVRTC then compiles the kernels in
//! `source/`, so nothing of CUDA is needed to build. Dense products are cuBLAS's.
//!
//! A primitive returns an `expression`, to which later formulas are fused. Evaluating it records a
//! `command` in the thread's `queue`, which submits a whole step to its `stream` as one graph.

mod command;
mod compile;
mod dense;
mod driver;
mod expression;
mod fused_kernels;
mod info_nce;
mod libraries;
mod matrix;
mod memory;
mod queue;
mod sparse;
mod storage;
mod stream;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use driver::get_gpu;
pub use libraries::CudaLibrary;
pub(crate) use matrix::DeviceMatrix;
pub(crate) use queue::release_memory;
pub(crate) use sparse::DeviceCopies;

use super::backend::Backend;
use super::formula::{Formula, Other, Times, TimesNegativePart};
use crate::kernel::operands::{AdamStep, Factor};
use crate::{Csr, DeviceError, Matrix, Precision, Seed};
use dense::{Terms, compute_entries};
use expression::{Operand, OperandKind};
use matrix::{broadcast_operand, read_entries};
use queue::{Argument, Queue};

type Result<T> = std::result::Result<T, DeviceError>;

fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn append_formula<F: Formula>(
    x: Matrix,
    get_operands: impl FnOnce() -> Result<[Operand; 2]>,
) -> Matrix {
    let entries = DeviceMatrix::from_matrix(&x);
    drop(x);
    entries.append_formula(F::CODE, get_operands()).into()
}

pub(crate) struct Cuda;

impl Backend for Cuda {
    fn allocate_matrix(shape: (usize, usize)) -> Matrix {
        dense::create_zeros(shape)
    }

    fn submit_work() -> Result<()> {
        Queue::get_current()?.submit_commands()
    }

    fn apply_formula<F: Formula>(x: Matrix, a: f32) -> Matrix {
        append_formula::<F>(x, || Ok([0.0.into(), a.into()]))
    }

    fn combine_entries<F: Formula>(x: Matrix, y: &Matrix, a: f32) -> Matrix {
        append_formula::<F>(x, || Ok([broadcast_operand(y)?, a.into()]))
    }

    fn combine_with_factors<F: Formula>(x: Matrix, y: &Matrix, a: &Matrix) -> Matrix {
        append_formula::<F>(x, || Ok([broadcast_operand(y)?, broadcast_operand(a)?]))
    }

    fn combine_with_draws<F: Formula>(x: Matrix, seed: Seed, a: f32) -> Matrix {
        let (kind, row_stride) = (OperandKind::Draws, x.cols());
        append_formula::<F>(x, || {
            Ok([
                Operand { word: Argument::from_slice(&[seed.to_bits()])?, kind, row_stride },
                a.into(),
            ])
        })
    }

    fn encode_one_hot(classes: &[usize], class_count: usize) -> Matrix {
        let shape = (classes.len(), class_count);
        compute_entries("encode_one_hot", shape, || Ok(vec![Argument::from_slice(classes)?]))
    }

    fn match_argmax(scores: &Matrix, classes: &[usize]) -> Matrix {
        compute_entries("match_argmax", (classes.len(), 1), || {
            Ok(vec![read_entries(scores)?, scores.cols().into(), Argument::from_slice(classes)?])
        })
    }

    fn compute_log_softmax(values: Matrix) -> Matrix {
        dense::compute_log_softmax(values)
    }

    fn stack_rows(parts: &[&Matrix]) -> Matrix {
        DeviceMatrix::stack_rows(&Vec::from_iter(
            parts.iter().copied().map(DeviceMatrix::from_matrix),
        ))
        .into()
    }

    fn slice_rows(values: &Matrix, rows: Range<usize>) -> Matrix {
        DeviceMatrix::from_matrix(values).slice_rows(rows).into()
    }

    fn select_rows(values: &Matrix, rows: &[usize]) -> Matrix {
        Csr::from_selection(values.rows(), rows.iter().copied()).multiply_dense(values)
    }

    fn transpose(values: &Matrix) -> Matrix {
        match values.shape() {
            (row_count @ 1, column_count) | (row_count, column_count @ 1) => {
                values.clone().reshape(column_count, row_count)
            }
            (row_count, column_count) => {
                let shape = (column_count, row_count);
                compute_entries("transpose", shape, || Ok(vec![read_entries(values)?]))
            }
        }
    }

    fn sum_rows(values: &Matrix, factors: Option<&Matrix>) -> Matrix {
        Terms::new(values, factors).sum_rows()
    }

    fn sum_columns(values: &Matrix, factors: Option<&Matrix>) -> Matrix {
        Terms::new(values, factors).sum_columns()
    }

    fn sum_formula<F: Formula>(x: &Matrix, y: &Matrix) -> Matrix {
        match F::CODE {
            Other::CODE => Terms::new(y, None).sum_all(),
            Times::CODE => Terms::new(x, Some(y)).sum_all(),
            TimesNegativePart::CODE => Terms::new(x, Some(y)).with_max_factor(0.0).sum_all(),
            _ => Terms::new(&Self::combine_entries::<F>(x.clone(), y, 0.0), None).sum_all(),
        }
    }

    fn compute_inner_product(x: &Matrix, y: &Matrix) -> Matrix {
        Self::sum_formula::<Times>(x, y)
    }

    fn multiply_dense(factors: [Factor; 2], precision: Precision) -> Matrix {
        dense::multiply_dense(factors, precision)
    }

    fn compute_gram(values: &Matrix, precision: Precision) -> Matrix {
        dense::multiply_dense([values.as_transposed_factor(), values.as_factor()], precision)
    }

    fn multiply_sparse(sparse: &Csr, dense: &Matrix, precision: Precision) -> Matrix {
        sparse::multiply_sparse(sparse, None, dense, precision)
    }

    fn sum_messages(
        arcs: &Csr,
        weights: &Matrix,
        messages: &Matrix,
        precision: Precision,
    ) -> Matrix {
        sparse::multiply_sparse(arcs, Some(weights), messages, precision)
    }

    fn reorder_entries(order: &Csr, values: &Matrix) -> Matrix {
        order.multiply_dense(values)
    }

    fn compute_edge_softmax(arcs: &Csr, scores: [&Matrix; 2], mask: Option<&Matrix>) -> Matrix {
        sparse::compute_edge_softmax(arcs, scores, mask)
    }

    fn differentiate_edge_softmax(
        arcs: &Csr,
        scores: [&Matrix; 2],
        weights: &Matrix,
        gradient: Matrix,
    ) -> [Matrix; 2] {
        sparse::differentiate_edge_softmax(arcs, scores, weights, gradient)
    }

    fn compute_head_dots(arcs: &Csr, head_count: usize, ends: [&Matrix; 2]) -> Matrix {
        sparse::compute_head_dots(arcs, head_count, ends[0], ends[1])
    }

    fn compute_info_nce_sums(z: &Matrix, temperature: f32, precision: Precision) -> [Matrix; 2] {
        info_nce::compute_sums(z, temperature, precision)
    }

    fn update_adam(
        step: &AdamStep,
        parameter: &mut Matrix,
        gradient: &Matrix,
        moments: &mut [Matrix; 2],
    ) {
        dense::update_adam(step, parameter, gradient, moments);
    }
}
