//! The computed entries of a matrix on the GPU, in `f32` and perhaps in `bf16`.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::Result;
use super::queue::{Allocation, DeviceBuffer, Queue};
use crate::Precision;

/// The entries between the rows of a copy in `bf16`, whose padding is zero. Tensor cores need
/// 16-byte alignment.
pub(super) fn get_bf16_stride(column_count: usize) -> usize {
    column_count.next_multiple_of(8)
}

#[derive(Clone)]
pub(super) struct Storage {
    pub f32_entries: DeviceBuffer,
    bf16_entries: Bf16Copy,
}

#[derive(Clone)]
enum Bf16Copy {
    Absent,
    /// Its kernel writes it only if it is requested before the queue's next submission.
    Speculative(Weak<Allocation>, Range<u64>),
    Requested(DeviceBuffer),
}

impl From<DeviceBuffer> for Storage {
    fn from(f32_entries: DeviceBuffer) -> Self {
        Self { f32_entries, bf16_entries: Bf16Copy::Absent }
    }
}

impl Storage {
    /// New storage, which `write` fills. A kernel cannot know which precision will be read, so it
    /// is given both, and the queue removes the stores that turn out to be dead.
    pub fn build_storage(
        (row_count, column_count): (usize, usize),
        write: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        let queue = Queue::get_current()?;
        let mut storage = Self::from(queue.allocate_buffer(4 * row_count * column_count)?);
        // Only `round_and_pad` writes padding.
        let is_unpadded = get_bf16_stride(column_count) == column_count;
        let bf16_entries = (is_unpadded
            && Precision::is_wide(row_count, column_count, column_count))
        .then(|| queue.allocate_buffer(2 * row_count * column_count))
        .transpose()?;
        if let Some(DeviceBuffer { allocation, addresses }) = &bf16_entries {
            storage.bf16_entries =
                Bf16Copy::Speculative(Arc::downgrade(allocation), addresses.clone());
        }
        write(&storage)?;
        bf16_entries.into_iter().for_each(|buffer| queue.hold_speculatively(buffer));
        Ok(storage)
    }

    pub fn get_bf16(&self) -> Option<DeviceBuffer> {
        match &self.bf16_entries {
            Bf16Copy::Absent => None,
            Bf16Copy::Speculative(allocation, addresses) => Some(DeviceBuffer {
                allocation: allocation.upgrade()?,
                addresses: addresses.clone(),
            }),
            Bf16Copy::Requested(buffer) => Some(buffer.clone()),
        }
    }

    pub fn keep_bf16(&mut self, buffer: DeviceBuffer) {
        self.bf16_entries = Bf16Copy::Requested(buffer);
    }

    /// Shares `rows` of a matrix with `column_count` columns.
    pub fn slice_rows(&self, rows: Range<usize>, column_count: usize) -> Self {
        let slice = |buffer: &DeviceBuffer, stride| {
            buffer.slice_bytes(rows.start * stride..rows.end * stride)
        };
        let bf16_entries = self.get_bf16().map_or(Bf16Copy::Absent, |buffer| {
            let part = slice(&buffer, 2 * get_bf16_stride(column_count));
            Bf16Copy::Speculative(Arc::downgrade(&part.allocation), part.addresses)
        });
        Self { f32_entries: slice(&self.f32_entries, 4 * column_count), bf16_entries }
    }
}
