//! Aligned storage that is recycled between training steps.
//!
//! A step allocates the same few sizes as the step before. The system allocator returns large
//! blocks to the operating system, and the resulting page faults cost as much as the arithmetic.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::{Pod, Zeroable};

use crate::kernel::cpu::memory_hints::request_huge_pages;

/// Floats in a cache line, and in the widest vector register.
pub(crate) const LANES: usize = 16;
/// Buffers of fewer cache lines are not pooled, as the allocator is fast enough for them.
const MIN_POOLED_LINES: usize = 1024;
/// A pooled buffer is freed after this many allocations without reuse.
const MAX_IDLE_REQUESTS: u64 = 200;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f32; LANES]);

struct Pool {
    requests: u64,
    /// Each buffer with the value of `requests` when it was returned.
    idle_buffers: Vec<(u64, Vec<Line>)>,
}

fn lock_pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> = Mutex::new(Pool { requests: 0, idle_buffers: Vec::new() });
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    fn take_buffer(&mut self, lines: usize) -> Option<Vec<Line>> {
        self.requests += 1;
        let now = self.requests;
        self.idle_buffers.retain(|(returned, _)| now - returned < MAX_IDLE_REQUESTS);
        // The most recently returned buffer is the most likely to be cached.
        let fits = |buffer: &Vec<Line>| (lines..=lines + lines / 4).contains(&buffer.len());
        let index = self.idle_buffers.iter().rposition(|(_, buffer)| fits(buffer))?;
        Some(self.idle_buffers.remove(index).1)
    }
}

/// Frees every pooled buffer.
pub(crate) fn clear_pool() {
    lock_pool().idle_buffers.clear();
}

pub(crate) struct Buffer(Vec<Line>);

impl Buffer {
    /// Capacity for `len` floats of unspecified value, and for one vector load past the last of
    /// them.
    pub(crate) fn allocate_scratch(len: usize) -> Self {
        let lines = len.div_ceil(LANES) + 1;
        let recycled = (lines >= MIN_POOLED_LINES).then(|| lock_pool().take_buffer(lines));
        Self(recycled.flatten().unwrap_or_else(|| {
            let mut buffer = Vec::with_capacity(lines);
            request_huge_pages(buffer.spare_capacity_mut());
            buffer.resize(lines, Line::zeroed());
            buffer
        }))
    }

    #[inline]
    pub(crate) fn as_slice(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }

    #[inline]
    pub(crate) fn as_mut_slice(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.0.len() >= MIN_POOLED_LINES {
            let mut pool = lock_pool();
            let now = pool.requests;
            pool.idle_buffers.push((now, std::mem::take(&mut self.0)));
        }
    }
}
