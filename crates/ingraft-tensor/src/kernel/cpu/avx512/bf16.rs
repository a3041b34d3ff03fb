//! The dense product with operands rounded to `bf16` and sums kept in `f32`.
//!
//! `vdpbf16ps` multiplies pairs that are adjacent along the inner dimension, at twice the rate of
//! `f32`. Both operands are therefore packed into 32-bit words that each hold such a pair.

use std::arch::x86_64::*;
use std::cell::RefCell;
use std::mem::transmute;

use faer::Accum;

use super::{COLS, ROWS, VECTORS, load_vector, prefetch_values, store_sums};
use crate::buffer::LANES;
use crate::kernel::cpu::view::View;

/// The inner length of a block, at which a packed panel of B stays in the first-level cache.
const DEPTH: usize = 256;
/// Rows of A packed at a time, which stay in the second-level cache.
const HEIGHT: usize = 384;

thread_local! {
    static PACKED: RefCell<[Vec<__m512i>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw")
}

/// Writes or adds `a · b` to the row-major `out`. The rows of `b` must be contiguous.
pub fn multiply_views(out: &mut [f32], accum: Accum, a: View, b: View) {
    assert!(is_supported() && !b.transposed);
    // SAFETY: the processor has the instructions, as just asserted.
    PACKED.with_borrow_mut(|packed| unsafe { multiply_blocks(out, accum, a, b, packed) });
}

#[target_feature(enable = "avx512bf16,avx512bw")]
fn multiply_blocks(
    out: &mut [f32],
    accum: Accum,
    a: View,
    b: View,
    packed: &mut [Vec<__m512i>; 2],
) {
    let [packed_a, panel] = packed;
    let n = b.cols;
    for start in (0..a.cols).step_by(DEPTH) {
        let inner = start..a.cols.min(start + DEPTH);
        let add = start > 0 || accum == Accum::Add;
        for top in (0..a.rows).step_by(HEIGHT) {
            let block = a.slice_rows(top..a.rows.min(top + HEIGHT)).slice_cols(inner.clone());
            let strides = pack_left(packed_a, block);
            for left in (0..n).step_by(COLS) {
                let cols = COLS.min(n - left);
                pack_pairs(
                    panel,
                    b.slice_rows(inner.clone()).slice_cols(left..left + cols),
                    VECTORS,
                );
                for row in (0..block.rows).step_by(ROWS) {
                    for i in row..block.rows.min(row + ROWS) {
                        prefetch_values(&out[(top + i) * n + left..][..cols]);
                    }
                    let words = &bytemuck::cast_slice(packed_a)[row * strides.0..];
                    let sums = multiply_tile(words, strides, panel.as_chunks().0);
                    for (i, sums) in sums.iter().enumerate().take(block.rows - row) {
                        store_sums(&mut out[(top + row + i) * n + left..][..cols], sums, add);
                    }
                }
            }
        }
    }
}

/// Rounds `low` then `high` to 32 consecutive `bf16` values.
#[inline]
#[target_feature(enable = "avx512bf16,avx512f")]
fn round_to_bf16(low: __m512, high: __m512) -> __m512i {
    // SAFETY: both types are 64 bytes in which every pattern is valid.
    unsafe { transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high, low)) }
}

/// Interleaves each two rows of `from` into `vectors` vectors of pairs, padding with zeros.
#[target_feature(enable = "avx512bf16,avx512bw")]
fn pack_pairs(packed: &mut Vec<__m512i>, from: View, vectors: usize) {
    const INTERLEAVE: [u16; 32] = [
        0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25, 10, 26, 11, 27, 12,
        28, 13, 29, 14, 30, 15, 31,
    ];
    let order = bytemuck::cast(INTERLEAVE);
    let row =
        |i: usize| if i < from.rows { &from.data[i * from.stride..][..from.cols] } else { &[] };
    packed.resize(from.rows.div_ceil(2) * vectors, _mm512_setzero_si512());
    for (pair, packed) in packed.chunks_exact_mut(vectors).enumerate() {
        let (even, odd) = (row(2 * pair), row(2 * pair + 1));
        for (vector, packed) in packed.iter_mut().enumerate() {
            let both =
                round_to_bf16(load_vector(even, vector * LANES), load_vector(odd, vector * LANES));
            *packed = _mm512_permutexvar_epi16(order, both);
        }
    }
}

/// Packs a block of A, padded to whole tiles, in whichever layout needs no transposition. Returns
/// the words from one row to the next, and from one pair to the next.
#[target_feature(enable = "avx512bf16,avx512bw")]
fn pack_left(packed: &mut Vec<__m512i>, a: View) -> (usize, usize) {
    let height = a.rows.next_multiple_of(ROWS);
    if a.transposed {
        // An odd number of lines between pairs spreads them over all the sets of the cache.
        let vectors = height.div_ceil(LANES) | 1;
        pack_pairs(packed, a.to_transposed(), vectors);
        return (1, vectors * LANES);
    }
    let vectors = a.cols.div_ceil(2 * LANES);
    packed.resize(height * vectors, _mm512_setzero_si512());
    for (i, packed) in packed.chunks_exact_mut(vectors).enumerate().take(a.rows) {
        let row = &a.data[i * a.stride..][..a.cols];
        for (vector, packed) in packed.iter_mut().enumerate() {
            *packed = round_to_bf16(
                load_vector(row, 2 * vector * LANES),
                load_vector(row, (2 * vector + 1) * LANES),
            );
        }
    }
    (vectors * LANES, 1)
}

#[inline]
#[target_feature(enable = "avx512bf16,avx512bw")]
fn multiply_tile(
    a: &[i32],
    strides: (usize, usize),
    panel: &[[__m512i; VECTORS]],
) -> [[__m512; VECTORS]; ROWS] {
    assert!((ROWS - 1) * strides.0 + panel.len().saturating_sub(1) * strides.1 < a.len());
    let mut sums = [[_mm512_setzero_ps(); VECTORS]; ROWS];
    for (pair, b) in panel.iter().enumerate() {
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: the assertion above covers the largest index.
            let a =
                _mm512_set1_epi32(unsafe { *a.get_unchecked(row * strides.0 + pair * strides.1) });
            for (sum, &b) in sums.iter_mut().zip(b) {
                // SAFETY: both types are 128 bytes in which every pattern is valid.
                let [a, b] = unsafe { transmute::<[__m512i; 2], [__m512bh; 2]>([a, b]) };
                *sum = _mm512_dpbf16_ps(*sum, a, b);
            }
        }
    }
    sums
}
