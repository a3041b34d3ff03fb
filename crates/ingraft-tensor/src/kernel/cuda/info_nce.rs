//! InfoNCE's sums over all pairs: fused on Hopper in `bf16`, and otherwise in bands of rows.

use std::ops::Range;

use super::Result;
use super::command::Action;
use super::compile::HOPPER;
use super::dense::{compute_entries, multiply_dense};
use super::driver::get_gpu;
use super::expression::plan_kernel;
use super::fused_kernels::{FUSED_KERNELS, FusedKernels, TILE_ROWS, TileKernel};
use super::matrix::{DeviceMatrix, read_entries, read_optional};
use super::queue::Argument::{Read, Write};
use super::queue::{Argument, Queue};
use crate::kernel::formula::{AtLeast, Plus, Recip};
use crate::{Matrix, Precision};

/// The most entries in a band of the similarity matrix.
const MAX_BAND_ENTRIES: usize = 1 << 26;
/// The steps of one launch, each of which writes two rows of partial sums.
const MAX_STEPS: usize = 256;
/// The fused exponential flushes to zero, and the sums are inverted.
const MIN_SUM: f32 = 1e-35;

pub(super) fn compute_sums(z: &Matrix, temperature: f32, precision: Precision) -> [Matrix; 2] {
    let (row_count, column_count) = z.shape();
    let can_fuse = precision == Precision::Bf16
        && Precision::is_wide(row_count, column_count, row_count)
        && column_count.is_multiple_of(2)
        && get_gpu().is_ok_and(|gpu| gpu.info.capability == HOPPER);
    match FUSED_KERNELS.iter().find(|kernels| can_fuse && column_count <= kernels.width) {
        None => compute_banded_sums(z, temperature, precision),
        Some(kernels) => kernels.compute_sums(z, temperature).unwrap_or_else(|failure| {
            [(row_count, 1), z.shape()]
                .map(|shape| DeviceMatrix::from_storage(shape, Err(failure.clone())).into())
        }),
    }
}

/// Each band is computed again for the second sum.
fn compute_banded_sums(z: &Matrix, temperature: f32, precision: Precision) -> [Matrix; 2] {
    let row_count = z.rows();
    let height = row_count.div_ceil(2).min(MAX_BAND_ENTRIES / row_count).max(1);
    let sum_bands = |inverse_sums: Option<&Matrix>, reduce: &dyn Fn(Matrix) -> Matrix| {
        let sum_band = |first: usize| {
            let rows = z.slice_rows(first..row_count.min(first + height));
            let similarities =
                multiply_dense([rows.as_factor(), z.as_transposed_factor()], precision);
            let sums = reduce(compute_entries("weigh_similarities", similarities.shape(), || {
                let inputs = [read_entries(&similarities)?, read_optional(inverse_sums)?];
                Ok([inputs, [first.into(), temperature.recip().into()]].concat())
            }));
            // An expression would keep its band in memory. A failure stays in `sums`.
            let _ = sums.check();
            sums
        };
        let bands = Vec::from_iter((0..row_count).step_by(height).map(sum_band));
        Matrix::stack_rows(&Vec::from_iter(&bands))
    };
    let sums = sum_bands(None, &|band| band.row_sums());
    let inverse_sums = sums.clone().apply_formula::<Recip>(0.0);
    [
        sums,
        sum_bands(Some(&inverse_sums), &|band| {
            multiply_dense([band.as_factor(), z.as_factor()], precision)
        }),
    ]
}

impl TileKernel {
    /// Among how many blocks to divide each tile's steps, so that the last wave of blocks is nearly
    /// full. A block costs about two steps to start, and adding up its results 1/28 of one.
    fn choose_split_count(self, tile_count: usize, step_count: usize) -> Result<usize> {
        let wave_size = get_gpu()?.multiprocessor_count * self.resident_block_count;
        let estimate_steps = |&split_count: &usize| {
            let block_count = tile_count * split_count;
            block_count.div_ceil(wave_size) * (step_count.div_ceil(split_count) + 2)
                + block_count / 28
        };
        Ok((1..=step_count.min(8)).min_by_key(estimate_steps).unwrap_or(1))
    }
}

impl FusedKernels {
    /// Launches `kernel`, whose parameters are a result of `shape` and then `inputs`.
    fn launch_kernel(
        &self,
        (kernel, block_count): (TileKernel, usize),
        shape: (usize, usize),
        inputs: &[&[Argument]],
    ) -> Result<Matrix> {
        let queue = Queue::get_current()?;
        let parts = queue.allocate_buffer(4 * shape.0 * shape.1)?;
        let shared_bytes = kernel.get_shared_bytes(self.width);
        let action = Action::Kernel { name: kernel.name, block_count, shared_bytes };
        queue.record_command(action, [vec![Write(parts.clone())], inputs.concat()].concat())?;
        Ok(DeviceMatrix::from_storage(shape, Ok(parts.into())).into())
    }

    fn compute_sums(&self, z: &Matrix, temperature: f32) -> Result<[Matrix; 2]> {
        let ((row_count, column_count), queue) = (z.shape(), Queue::get_current()?);
        let tile_count = row_count.div_ceil(TILE_ROWS);
        let padded_count = tile_count * TILE_ROWS;
        let tiles = queue.allocate_buffer(2 * padded_count * self.width)?;
        let mut arguments = vec![Write(tiles.clone()), read_entries(z)?];
        arguments.extend([row_count, column_count, self.width].map(Argument::from));
        queue
            .record_command(plan_kernel("pack_tiles", padded_count * self.width / 8), arguments)?;
        let inputs = [Read(tiles), row_count.into(), temperature.recip().into()];

        let sum_steps = |steps: Range<usize>| -> Result<Matrix> {
            let split_count = self.sum_exponentials.choose_split_count(tile_count, steps.len())?;
            let kernel = (self.sum_exponentials, tile_count * split_count);
            let shape = (2 * steps.len() + split_count, padded_count);
            let steps = [steps.start.into(), steps.end.into()];
            Ok(self.launch_kernel(kernel, shape, &[&inputs, &steps])?.column_sums())
        };
        let step_count = tile_count / 2 + 1;
        let mut sums = sum_steps(0..step_count.min(MAX_STEPS))?;
        for first in (MAX_STEPS..step_count).step_by(MAX_STEPS) {
            sums = sum_steps(first..step_count.min(first + MAX_STEPS))?
                .combine_entries::<Plus>(&sums, 0.0);
        }
        let inverse_sums = sums.apply_formula::<AtLeast>(MIN_SUM).apply_formula::<Recip>(0.0);

        let split_count = self.sum_weighted_rows.choose_split_count(tile_count, tile_count)?;
        let parts = self.launch_kernel(
            (self.sum_weighted_rows, tile_count * split_count),
            (split_count * row_count, column_count),
            &[&inputs, &[read_entries(&inverse_sums)?, column_count.into()]],
        )?;
        let get_part = |split: usize| parts.slice_rows(split * row_count..(split + 1) * row_count);
        let add_part = |sum: Matrix, split| sum.combine_entries::<Plus>(&get_part(split), 0.0);
        Ok([
            inverse_sums
                .reshape(padded_count, 1)
                .slice_rows(0..row_count)
                .apply_formula::<Recip>(0.0),
            (1..split_count).fold(get_part(0), add_part),
        ])
    }
}
