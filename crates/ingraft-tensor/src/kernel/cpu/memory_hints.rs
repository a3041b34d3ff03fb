//! Huge pages and prefetches for large buffers. Neither changes a result.
//!
//! A sparse product reads rows at random. Nearly every such read of a large matrix misses the
//! caches and, with 4 KiB pages, the address translation cache too.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

/// Asks Linux to back the whole huge pages within `memory` by such pages. It may decline.
pub(crate) fn request_huge_pages<T>(memory: &mut [MaybeUninit<T>]) {
    #[cfg(target_os = "linux")]
    {
        const PAGE_SIZE: usize = 2 << 20;
        let start = memory.as_mut_ptr().cast::<u8>();
        let offset = start.align_offset(PAGE_SIZE);
        let length = size_of_val(memory).saturating_sub(offset) / PAGE_SIZE * PAGE_SIZE;
        if length > 0 {
            // SAFETY: the range lies within `memory`, and this advice changes none of its content.
            unsafe { libc::madvise(start.add(offset).cast(), length, libc::MADV_HUGEPAGE) };
        }
    }
    let _ = memory;
}

/// Starts loading the cache line of `values[index]`.
#[inline(always)]
pub(super) fn prefetch_entry(values: &[f32], index: usize) {
    let address = values.as_ptr().wrapping_add(index);
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: every x86-64 processor has SSE, and a prefetch faults at no address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }
        _ => { _ = address; }
    }
}
