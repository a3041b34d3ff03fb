//! Sparse matrices on the GPU, and the primitives that take them.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex};

use super::command::Action;
use super::compile::{BATCH_SIZE, BLOCK_SIZE, MAX_GROUP_ENTRIES};
use super::expression::{Expression, choose_width, plan_kernel};
use super::matrix::{DeviceMatrix, read_entries, read_optional};
use super::queue::Argument::{Read, Write};
use super::queue::{DeviceBuffer, Queue};
use super::storage::Storage;
use super::{Result, lock_mutex};
use crate::kernel::formula::{Plus, PreluSlope, Times};
use crate::kernel::operands::NEGATIVE_SLOPE;
use crate::primitives::attention::sum_at_senders;
use crate::{Csr, DeviceError, Matrix, Precision};

/// About as many threads as a large GPU needs to hide the latency of memory.
const MIN_THREAD_COUNT: usize = 100_000;

#[derive(Clone)]
struct DeviceCsr {
    row_starts: DeviceBuffer,
    columns: DeviceBuffer,
    values: DeviceBuffer,
    /// The rows with more than `MAX_GROUP_ENTRIES` entries, longest first.
    hubs: DeviceBuffer,
    /// The entries in the longest of the other rows.
    max_row_entries: usize,
}

/// A sparse matrix's copy for each queue that has used it.
#[derive(Clone, Default)]
pub(crate) struct DeviceCopies(Arc<Mutex<Vec<DeviceCsr>>>);

impl std::fmt::Debug for DeviceCopies {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} copies on the GPU", lock_mutex(&self.0).len())
    }
}

impl DeviceCsr {
    fn get_or_upload(sparse: &Csr) -> Result<Self> {
        let (queue, mut copies) =
            (Queue::get_current()?, lock_mutex(&sparse.get_device_copies().0));
        if let Some(copy) = copies.iter().find(|copy| queue.owns_buffer(&copy.values)) {
            return Ok(copy.clone());
        }
        let (row_count, entry_count) = (sparse.rows(), sparse.nnz());
        if row_count.max(entry_count) > i32::MAX as usize {
            return Err(DeviceError(format!(
                "a sparse matrix of {row_count} rows and {entry_count} entries exceeds the GPU's \
                 limit of {}",
                i32::MAX
            )));
        }
        let count_entries = |row: &u32| sparse.get_row_range(*row as usize).len();
        let rows = 0..row_count as u32;
        let entry_counts = rows.clone().map(|row| count_entries(&row));
        let max_row_entries =
            entry_counts.filter(|&count| count <= MAX_GROUP_ENTRIES).max().unwrap_or(0);
        let mut hubs = Vec::from_iter(rows.filter(|row| count_entries(row) > MAX_GROUP_ENTRIES));
        hubs.sort_by_key(|row| Reverse(count_entries(row)));
        let row_starts = Vec::from_iter(sparse.indptr().iter().map(|&start| start as u32));
        let parts = [&row_starts, sparse.indices(), bytemuck::cast_slice(sparse.values()), &hubs];
        let (whole, mut end) = (queue.upload_buffer(bytemuck::cast_slice(&parts.concat()))?, 0);
        let [row_starts, columns, values, hubs] = parts.map(|part| {
            end += size_of_val(part);
            whole.slice_bytes(end - size_of_val(part)..end)
        });
        Ok(copies.push_mut(Self { row_starts, columns, values, hubs, max_row_entries }).clone())
    }
}

/// The product of `sparse` with `dense`, with `weights` in place of its values if there are any.
pub(super) fn multiply_sparse(
    sparse: &Csr,
    weights: Option<&Matrix>,
    dense: &Matrix,
    precision: Precision,
) -> Matrix {
    let (head_count, column_count) = (weights.map_or(1, Matrix::cols), dense.cols());
    let build = || {
        let DeviceCsr { row_starts, columns, values, hubs, max_row_entries } =
            DeviceCsr::get_or_upload(sparse)?;
        // The product is bound by the bytes of the rows that it gathers, which `bf16` halves.
        let head_width = column_count / head_count;
        let is_rounded = precision == Precision::Bf16
            && head_width.is_multiple_of(8)
            && Precision::is_wide(sparse.rows(), sparse.cols(), column_count);
        let ((name, width), dense) = match is_rounded {
            true => (("multiply_sparse_8", 8), Read(DeviceMatrix::from_matrix(dense).get_bf16()?)),
            false => {
                let names = ["multiply_sparse_1", "multiply_sparse_4"];
                (choose_width(names, head_width), read_entries(dense)?)
            }
        };
        let (vector_count, hub_count) = (column_count / width, hubs.get_byte_count() / 4);
        let lane_count = vector_count.next_power_of_two().min(32);
        // A product too small to fill the GPU is bound by latency, so more threads share each row.
        let group_count = (MIN_THREAD_COUNT / (sparse.rows() * vector_count).max(1))
            .min(max_row_entries.div_ceil(BATCH_SIZE))
            .next_power_of_two();
        let row_thread_count = (lane_count * group_count).min(BLOCK_SIZE);
        let task_count = hub_count + sparse.rows().div_ceil(BLOCK_SIZE / row_thread_count);
        let block_count = task_count * vector_count.div_ceil(lane_count);
        let mut inputs = vec![Read(row_starts), Read(columns), Read(hubs), hub_count.into()];
        let weights = weights.map_or(Ok(Read(values)), read_entries)?;
        inputs.extend([
            weights,
            head_count.into(),
            dense,
            lane_count.into(),
            row_thread_count.into(),
        ]);
        Ok(Expression::new(Action::Kernel { name, block_count, shared_bytes: 0 }, inputs))
    };
    DeviceMatrix::defer_expression((sparse.rows(), column_count), build).into()
}

pub(super) fn compute_edge_softmax(
    arcs: &Csr,
    [senders, receivers]: [&Matrix; 2],
    mask: Option<&Matrix>,
) -> Matrix {
    let (row_count, head_count) = (arcs.rows(), senders.cols());
    let compute = || {
        let DeviceCsr { row_starts, columns, .. } = DeviceCsr::get_or_upload(arcs)?;
        let queue = Queue::get_current()?;
        let weights = queue.allocate_buffer(4 * arcs.nnz() * head_count)?;
        let mut arguments = vec![Write(weights.clone()), Read(row_starts), Read(columns)];
        arguments.extend([read_entries(senders)?, read_entries(receivers)?, read_optional(mask)?]);
        arguments.extend([row_count.into(), head_count.into(), NEGATIVE_SLOPE.into()]);
        queue.record_command(
            plan_kernel("compute_edge_softmax", row_count * head_count),
            arguments,
        )?;
        Ok(Storage::from(weights))
    };
    DeviceMatrix::from_storage((arcs.nnz(), head_count), compute()).into()
}

pub(super) fn differentiate_edge_softmax(
    arcs: &Csr,
    [senders, receivers]: [&Matrix; 2],
    weights: &Matrix,
    gradient: Matrix,
) -> [Matrix; 2] {
    // Against ones, a head's inner product copies a node's value to its arcs, and a sum undoes that.
    let [sender_ones, receiver_ones] =
        [senders, receivers].map(|x| x.allocate_scratch_like().fill_with(1.0));
    let to_arcs = |receivers, senders| compute_head_dots(arcs, weights.cols(), receivers, senders);
    let to_receivers =
        |values: &Matrix| multiply_sparse(arcs, Some(values), &sender_ones, Precision::F32);

    let weighted = gradient.combine_entries::<Times>(weights, 0.0);
    let means = to_receivers(&weighted);
    let scores = to_arcs(receivers, &sender_ones)
        .combine_entries::<Plus>(&to_arcs(&receiver_ones, senders), 0.0);
    let slopes = weighted
        .minus_product(weights, &to_arcs(&means, &sender_ones))
        .combine_entries::<PreluSlope>(&scores, NEGATIVE_SLOPE);
    [sum_at_senders(arcs, &slopes, &receiver_ones, Precision::F32), to_receivers(&slopes)]
}

pub(super) fn compute_head_dots(
    arcs: &Csr,
    head_count: usize,
    receivers: &Matrix,
    senders: &Matrix,
) -> Matrix {
    let build = || {
        let DeviceCsr { row_starts, columns, .. } = DeviceCsr::get_or_upload(arcs)?;
        let mut inputs = vec![Read(row_starts), Read(columns), arcs.rows().into()];
        let width = senders.cols() / head_count;
        inputs.extend([read_entries(receivers)?, read_entries(senders)?, width.into()]);
        Ok(Expression::new(plan_kernel("compute_head_dots", arcs.nnz() * head_count), inputs))
    };
    DeviceMatrix::defer_expression((arcs.nnz(), head_count), build).into()
}
