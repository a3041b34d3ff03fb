//! The dense primitives that take more than one launch, or a choice among launches.

use super::Result;
use super::command::{Action, Product};
use super::compile::BLOCK_SIZE;
use super::expression::{Expression, choose_width, plan_kernel};
use super::matrix::{DeviceMatrix, read_entries, read_optional};
use super::queue::{Argument, Queue};
use super::storage::get_bf16_stride;
use crate::kernel::formula::Minus;
use crate::kernel::operands::Factor;
use crate::kernel::operands::{AdamStep, EPSILON, get_moment_rates};
use crate::{Device, Matrix, Precision};

/// The result of the kernel `name`, which has a thread for each entry.
pub(super) fn compute_entries(
    name: &'static str,
    shape: (usize, usize),
    get_inputs: impl FnOnce() -> Result<Vec<Argument>>,
) -> Matrix {
    let build = || Ok(Expression::new(plan_kernel(name, shape.0 * shape.1), get_inputs()?));
    DeviceMatrix::defer_expression(shape, build).into()
}

pub(super) fn create_zeros(shape: (usize, usize)) -> Matrix {
    DeviceMatrix::defer_expression(shape, || Ok(Expression::plan_copy(shape, 0.into()))).into()
}

pub(super) fn multiply_dense(factors: [Factor; 2], precision: Precision) -> Matrix {
    let [(m, k), (_, n)] = factors.map(Factor::get_shape);
    if m * k * n == 0 {
        return create_zeros((m, n));
    }
    let has_bf16_factors = precision == Precision::Bf16
        && Precision::is_wide(m, k, n)
        && Device::Cuda.supports_precision(precision);
    if !has_bf16_factors {
        return defer_product(factors, [m, k, n], false);
    }
    // cuBLAS's fast kernels need a multiple of 8 for each size that counts a factor's stored columns.
    // Those are padded with zeros already, and a factor that stores k rows gets rows of zeros.
    let [a, b] = factors;
    let padded_m = if a.transposed { get_bf16_stride(m) } else { m };
    let padded_k = if a.transposed && !b.transposed { k } else { get_bf16_stride(k) };
    let pad_rows = |matrix: &Matrix, has_k_rows: bool| match has_k_rows && padded_k > k {
        true => Matrix::stack_rows(&[matrix, &create_zeros((padded_k - k, matrix.cols()))]),
        false => matrix.clone(),
    };
    let padded = [pad_rows(a.matrix, a.transposed), pad_rows(b.matrix, !b.transposed)];
    let factors = [Factor { matrix: &padded[0], ..a }, Factor { matrix: &padded[1], ..b }];
    let product = defer_product(factors, [padded_m, padded_k, n], true);
    if padded_m == m { product } else { product.slice_rows(0..m) }
}

/// `sizes` are m, k and n, and may include the padding of the factors' copies in `bf16`.
fn defer_product(factors: [Factor; 2], sizes: [usize; 3], has_bf16_factors: bool) -> Matrix {
    let read_factor = |Factor { matrix, .. }: &Factor| match has_bf16_factors {
        true => DeviceMatrix::from_matrix(matrix).get_bf16().map(Argument::Read),
        false => read_entries(matrix),
    };
    let strides = factors.map(|Factor { matrix, .. }| match has_bf16_factors {
        true => get_bf16_stride(matrix.cols()),
        false => matrix.cols(),
    });
    let transposed = factors.map(|factor| factor.transposed);
    let product = Action::Product(Product { sizes, transposed, strides, has_bf16_factors });
    let inputs = factors.iter().map(read_factor).collect::<Result<_>>();
    let build = || Ok(Expression::new(product, inputs?));
    DeviceMatrix::defer_expression((sizes[0], sizes[2]), build).into()
}

/// `TERMS` in `source/dense.cu`.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    values: &'a Matrix,
    factors: Option<&'a Matrix>,
    max_factor: f32,
}

impl<'a> Terms<'a> {
    pub fn new(values: &'a Matrix, factors: Option<&'a Matrix>) -> Self {
        Self { values, factors, max_factor: f32::INFINITY }
    }

    pub fn with_max_factor(self, max_factor: f32) -> Self {
        Self { max_factor, ..self }
    }

    /// The result of `kernel`, whose parameters are the terms, `sizes` and an epilogue.
    fn defer_sum(self, kernel: Action, sizes: &[usize], shape: (usize, usize)) -> Matrix {
        let build = || {
            let mut inputs = vec![read_entries(self.values)?, read_optional(self.factors)?];
            inputs.push(self.max_factor.into());
            inputs.extend(sizes.iter().copied().map(Argument::from));
            Ok(Expression::new(kernel, inputs))
        };
        DeviceMatrix::defer_expression(shape, build).into()
    }

    pub fn sum_rows(self) -> Matrix {
        self.sum_rows_of_shape(self.values.shape())
    }

    fn sum_rows_of_shape(self, (row_count, column_count): (usize, usize)) -> Matrix {
        let lane_count = column_count.div_ceil(8).next_power_of_two().min(BLOCK_SIZE);
        let kernel = plan_kernel("sum_rows", row_count * lane_count);
        self.defer_sum(kernel, &[column_count, lane_count], (row_count, 1))
    }

    /// Sums in a tree, whose shape depends on the shape of the terms alone.
    pub fn sum_columns(self) -> Matrix {
        const ROWS_PER_THREAD: usize = 8;
        let (row_count, column_count) = self.values.shape();
        let (name, width) = choose_width(["sum_columns_1", "sum_columns_4"], column_count);
        // Adjacent threads read one 128-byte line.
        let lane_count = (column_count / width).next_power_of_two().min(32 / width);
        let height = ROWS_PER_THREAD * BLOCK_SIZE / lane_count;
        // A second launch takes longer than summing a few more rows.
        let height = if row_count <= 4 * height { 4 * height } else { height };
        let part_count = row_count.div_ceil(height).max(1);
        let block_count = part_count * (column_count / width).div_ceil(lane_count);
        let kernel = Action::Kernel { name, block_count, shared_bytes: 0 };
        let sizes = [row_count, height, lane_count];
        let parts = self.defer_sum(kernel, &sizes, (part_count, column_count));
        if part_count == 1 { parts } else { Terms::new(&parts, None).sum_columns() }
    }

    pub fn sum_all(self) -> Matrix {
        /// Up to this many terms, one block is faster than the launches of a tree.
        const MAX_BLOCK_TERMS: usize = 64 * BLOCK_SIZE;
        match self.values.rows() * self.values.cols() {
            term_count @ ..=MAX_BLOCK_TERMS => self.sum_rows_of_shape((1, term_count)),
            _ => self.sum_columns().sum_to((1, 1)),
        }
    }
}

pub(super) fn compute_log_softmax(values: Matrix) -> Matrix {
    let (row_count, column_count) = values.shape();
    let find_shifts = || -> Result<_> {
        let queue = Queue::get_current()?;
        let shifts = [queue.allocate_buffer(4 * row_count)?, queue.allocate_buffer(4 * row_count)?];
        let mut arguments = Vec::from(shifts.clone().map(Argument::Write));
        arguments.extend([read_entries(&values)?, row_count.into(), column_count.into()]);
        queue
            .record_command(plan_kernel("find_softmax_shifts", row_count), arguments)
            .map(|()| shifts)
    };
    let shifts = find_shifts();
    (0..2).fold(values, |values, index| {
        let storage = shifts.clone().map(|shifts| shifts[index].clone().into());
        values.combine_entries::<Minus>(
            &DeviceMatrix::from_storage((row_count, 1), storage).into(),
            0.0,
        )
    })
}

pub(super) fn update_adam(
    step: &AdamStep,
    parameter: &mut Matrix,
    gradient: &Matrix,
    [first, second]: &mut [Matrix; 2],
) {
    let (shape, [first_rate, second_rate]) = (parameter.shape(), get_moment_rates());
    let (name, width) = choose_width(["update_adam_1", "update_adam_4"], shape.1);
    let constants =
        [step.size, step.spread, step.l2, step.shrink, first_rate, second_rate, EPSILON];
    let mut update = || {
        let mut arguments = Vec::new();
        for matrix in [&mut *parameter, first, second] {
            let mut owned =
                DeviceMatrix::from_matrix(&std::mem::replace(matrix, create_zeros(shape)));
            arguments.push(Argument::ReadAndWrite(owned.get_exclusive()?));
            *matrix = owned.into();
        }
        arguments.extend([read_entries(gradient)?, read_optional(step.mean_square.as_ref())?]);
        arguments.extend([Argument::from_slice(&constants)?, (shape.0 * shape.1).into()]);
        Queue::get_current()?
            .record_command(plan_kernel(name, shape.0 * shape.1 / width), arguments)
    };
    if let Err(failure) = update() {
        *parameter = DeviceMatrix::from_storage(shape, Err(failure)).into();
    }
}
