//! The dense product in `f32`.

use std::arch::x86_64::*;
use std::cell::RefCell;

use faer::Accum;

use super::{COLS, ROWS, VECTORS, load_vector, prefetch_values, store_sums};
use crate::buffer::LANES;
use crate::kernel::cpu::view::View;

/// The inner length of a block, which is long enough to amortise storing the sums.
const DEPTH: usize = 256;
/// Rows of A taken at a time, which stay in the second-level cache.
const HEIGHT: usize = 384;

thread_local! {
    static PACKED: RefCell<[Vec<__m512>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

/// Whether the CPU has AVX-512, and `cols` columns fill at least 7/8 of their tiles.
pub fn supports_width(cols: usize) -> bool {
    is_x86_feature_detected!("avx512f") && 8 * cols >= 7 * cols.next_multiple_of(COLS)
}

/// Writes or adds `a · b` to the row-major `out`. The rows of `b` must be contiguous.
pub fn multiply_views(out: &mut [f32], accum: Accum, a: View, b: View) {
    assert!(supports_width(b.cols) && !b.transposed);
    // SAFETY: the processor has the instructions, as just asserted.
    PACKED.with_borrow_mut(|packed| unsafe { multiply_blocks(out, accum, a, b, packed) });
}

#[target_feature(enable = "avx512f")]
fn multiply_blocks(out: &mut [f32], accum: Accum, a: View, b: View, packed: &mut [Vec<__m512>; 2]) {
    let ([packed_a, panel], n) = (packed, b.cols);
    let depth = a.cols.div_ceil(a.cols.div_ceil(DEPTH));
    for top in (0..a.rows).step_by(HEIGHT) {
        for start in (0..a.cols).step_by(depth) {
            let (inner, add) = (start..a.cols.min(start + depth), start > 0 || accum == Accum::Add);
            let block = a.slice_rows(top..a.rows.min(top + HEIGHT)).slice_cols(inner.clone());
            let (values, strides) = if block.transposed {
                // An odd number of lines between rows spreads them over all the sets of the cache.
                let vectors = block.rows.div_ceil(LANES) | 1;
                pack_rows(packed_a, block.to_transposed(), vectors);
                (bytemuck::cast_slice(packed_a), (1, vectors * LANES))
            } else {
                (block.data, (block.stride, 1))
            };
            for left in (0..n).step_by(COLS) {
                let cols = COLS.min(n - left);
                pack_rows(
                    panel,
                    b.slice_rows(inner.clone()).slice_cols(left..left + cols),
                    VECTORS,
                );
                for row in (0..block.rows).step_by(ROWS) {
                    // Indices past the last row are clamped to it, and their sums are discarded.
                    let rows = std::array::from_fn(|i| (row + i).min(block.rows - 1));
                    rows.iter().for_each(|i| prefetch_values(&out[(top + i) * n + left..][..cols]));
                    let starts = rows.map(|i| &values[i * strides.0..]);
                    let sums = multiply_tile(starts, strides.1, panel.as_chunks().0);
                    for (i, sums) in (row..block.rows).zip(&sums) {
                        store_sums(&mut out[(top + i) * n + left..][..cols], sums, add);
                    }
                }
            }
        }
    }
}

/// Copies each row of `from` into `vectors` vectors, padding with zeros.
#[target_feature(enable = "avx512f")]
fn pack_rows(packed: &mut Vec<__m512>, from: View, vectors: usize) {
    packed.resize(from.rows * vectors, _mm512_setzero_ps());
    for (i, packed) in packed.chunks_exact_mut(vectors).enumerate() {
        let row = &from.data[i * from.stride..][..from.cols];
        for (vector, packed) in packed.iter_mut().enumerate() {
            *packed = load_vector(row, vector * LANES);
        }
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn multiply_tile(
    a: [&[f32]; ROWS],
    step: usize,
    panel: &[[__m512; VECTORS]],
) -> [[__m512; VECTORS]; ROWS] {
    assert!(a.iter().all(|row| panel.len().saturating_sub(1) * step < row.len()));
    let mut sums = [[_mm512_setzero_ps(); VECTORS]; ROWS];
    for (index, b) in panel.iter().enumerate() {
        for (row, sums) in a.iter().zip(&mut sums) {
            // SAFETY: the assertion above covers the largest index.
            let a = _mm512_set1_ps(unsafe { *row.get_unchecked(index * step) });
            for (sum, &b) in sums.iter_mut().zip(b) {
                *sum = _mm512_fmadd_ps(a, b, *sum);
            }
        }
    }
    sums
}
