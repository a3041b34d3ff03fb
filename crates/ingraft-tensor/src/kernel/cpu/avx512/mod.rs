//! Wide dense products with AVX-512. faer has none in `bf16`, and is a tenth slower in `f32`.

#![allow(unsafe_code)]

pub(super) mod bf16;
pub(super) mod single;

use std::arch::x86_64::*;

use crate::buffer::LANES;

/// Rows of a register tile. With `VECTORS`, its sums fill 24 of the 32 registers.
const ROWS: usize = 6;
/// Vectors across a register tile.
const VECTORS: usize = 4;
const COLS: usize = VECTORS * LANES;

/// Prefetches `values` into the first-level cache.
#[inline]
#[target_feature(enable = "avx512f")]
fn prefetch_values(values: &[f32]) {
    values.chunks(LANES).for_each(|line| _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()));
}

/// The first `len` lanes.
#[inline(always)]
fn create_lane_mask(len: usize) -> __mmask16 {
    ((1u32 << len.min(LANES)) - 1) as __mmask16
}

/// A vector of `values` from `start` on, with zeros past their end.
#[inline]
#[target_feature(enable = "avx512f")]
fn load_vector(values: &[f32], start: usize) -> __m512 {
    if let Some(full_vector) = values.get(start..start + LANES) {
        return bytemuck::pod_read_unaligned(bytemuck::cast_slice(full_vector));
    }
    let lanes = create_lane_mask(values.len().saturating_sub(start));
    // SAFETY: only the lanes inside `values` are read.
    unsafe { _mm512_maskz_loadu_ps(lanes, values.as_ptr().wrapping_add(start)) }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn store_sums(out: &mut [f32], sums: &[__m512; VECTORS], add: bool) {
    if let Ok(full_vector) = <&mut [f32; COLS]>::try_from(&mut *out) {
        let sum = |index: usize| {
            if add {
                _mm512_add_ps(sums[index], load_vector(full_vector, index * LANES))
            } else {
                sums[index]
            }
        };
        *full_vector = bytemuck::cast([sum(0), sum(1), sum(2), sum(3)]);
        return;
    }
    for (vector, &sum) in sums.iter().enumerate() {
        let start = vector * LANES;
        let sum = if add { _mm512_add_ps(sum, load_vector(out, start)) } else { sum };
        let lanes = create_lane_mask(out.len().saturating_sub(start));
        // SAFETY: only the lanes inside `out` are written.
        unsafe { _mm512_mask_storeu_ps(out.as_mut_ptr().wrapping_add(start), lanes, sum) };
    }
}
