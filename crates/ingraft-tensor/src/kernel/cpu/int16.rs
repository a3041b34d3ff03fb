//! The dense product with operands rounded to 16-bit integers, for AVX2.
//!
//! `vpmaddwd` multiplies pairs that are adjacent along the inner dimension, at twice the rate of
//! `f32`. The inner dimension is cut into blocks. Within a block, each row of A and each column of
//! B is scaled to the Euclidean length [`LENGTH`] and rounded. By the Cauchy–Schwarz inequality no
//! 32-bit sum can then overflow, and a dense vector keeps about 12 bits of each entry.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::array::from_fn;
use std::cell::RefCell;

use bytemuck::{Pod, Zeroable, cast};
use faer::Accum;

use super::view::View;

/// Rows of a register tile.
const ROWS: usize = 4;
/// Columns of a register tile, and of a packed panel: two vectors.
const COLS: usize = 16;
/// The inner length of a block, at which a panel of B stays in the first-level cache.
const DEPTH: usize = 256;
/// Rows of A, and columns of B, that are packed at a time and stay in the second-level cache.
const BREADTH: usize = 256;
/// The cache lines from one panel to the next. An odd number spreads them over the cache's sets.
const PANEL_STRIDE: usize = DEPTH / 2 + 1;
/// The length of a scaled vector, with room below `i16::MAX` for the rounding of its length.
const LENGTH: f32 = 32_000.0;
/// Added to each squared length, so that squares that underflow cannot make a scale too large.
const MIN_SQUARED_LENGTH: f32 = 1e-34;

/// Two neighbours along the inner dimension, the first in the low half.
type Pair = i32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct PanelRow([Pair; COLS]);

/// A rounded block of an operand.
struct PackedBlock {
    pairs: Vec<PanelRow>,
    /// For each row of A or column of B, the value of the integer 1.
    units: [[__m256; 2]; BREADTH / COLS],
}

thread_local! {
    static BLOCKS: RefCell<[PackedBlock; 2]> = RefCell::new(from_fn(|_| PackedBlock {
        pairs: vec![Zeroable::zeroed(); BREADTH / COLS * PANEL_STRIDE],
        units: Zeroable::zeroed(),
    }));
}

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

/// Writes or adds `a · b` to the row-major `out`. The rows of `b` must be contiguous.
pub fn multiply_views(out: &mut [f32], accum: Accum, a: View, b: View) {
    multiply_part(out, accum, [a, b], false);
}

/// Writes the upper triangle of `aᵀ · a`. The entries below it are unspecified.
pub fn compute_upper_gram(out: &mut [f32], a: View) {
    multiply_part(out, Accum::Replace, [a.to_transposed(), a], true);
}

fn multiply_part(out: &mut [f32], accum: Accum, [a, b]: [View; 2], is_upper: bool) {
    assert!(is_supported() && !b.transposed);
    // SAFETY: the processor has the instructions, as just asserted.
    BLOCKS.with_borrow_mut(|blocks| unsafe { multiply_blocks(out, accum, a, b, is_upper, blocks) });
}

/// The `COLS` entries of `values` from `start` on, with zeros past their end.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn load_vectors(values: &[f32], start: usize) -> [__m256; 2] {
    let address = values.as_ptr().wrapping_add(start);
    if start + COLS <= values.len() {
        // SAFETY: all `COLS` entries are inside `values`.
        return unsafe { [_mm256_loadu_ps(address), _mm256_loadu_ps(address.add(8))] };
    }
    let count = _mm256_set1_epi32(values.len().saturating_sub(start) as i32);
    let load_half = |first: i32| {
        let lanes =
            _mm256_cmpgt_epi32(count, cast::<[i32; 8], _>(from_fn(|lane| first + lane as i32)));
        // SAFETY: only the lanes inside `values` are read.
        unsafe { _mm256_maskload_ps(address.wrapping_add(first as usize), lanes) }
    };
    [load_half(0), load_half(8)]
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn add_squares(sums: [__m256; 2], values: [__m256; 2]) -> [__m256; 2] {
    [_mm256_fmadd_ps(values[0], values[0], sums[0]), _mm256_fmadd_ps(values[1], values[1], sums[1])]
}

/// The value of the integer 1 in each of eight vectors. It is not finite if an entry is not, and so
/// neither is any product with that vector.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn compute_units(squared_lengths: __m256) -> __m256 {
    let lengths =
        _mm256_sqrt_ps(_mm256_add_ps(squared_lengths, _mm256_set1_ps(MIN_SQUARED_LENGTH)));
    _mm256_mul_ps(lengths, _mm256_set1_ps(LENGTH.recip()))
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn round_scaled(values: __m256, scales: __m256) -> __m256i {
    _mm256_cvtps_epi32(_mm256_mul_ps(values, scales))
}

impl PackedBlock {
    /// Packs each row of `from` into `DEPTH / 2` consecutive pairs.
    #[target_feature(enable = "avx2,fma")]
    fn pack_rows(&mut self, from: View) {
        let packed: &mut [__m256i] = bytemuck::cast_slice_mut(&mut self.pairs);
        let starts = (0..from.cols).step_by(COLS);
        // Eight rows at a time, so that one vector holds their lengths.
        for first in (0..from.rows).step_by(8) {
            let get_row = |offset: usize| from.get_row((first + offset).min(from.rows - 1));
            let mut sums = [_mm256_setzero_ps(); 8];
            for (offset, sum) in sums.iter_mut().enumerate() {
                let (row, mut squares) = (get_row(offset), [_mm256_setzero_ps(); 2]);
                for start in starts.clone() {
                    squares = add_squares(squares, load_vectors(row, start));
                }
                *sum = _mm256_add_ps(squares[0], squares[1]);
            }
            let [low, high] = [0, 4].map(|at| {
                _mm256_hadd_ps(
                    _mm256_hadd_ps(sums[at], sums[at + 1]),
                    _mm256_hadd_ps(sums[at + 2], sums[at + 3]),
                )
            });
            let units = compute_units(_mm256_add_ps(
                _mm256_permute2f128_ps::<0x20>(low, high),
                _mm256_permute2f128_ps::<0x31>(low, high),
            ));
            self.units[first / COLS][first % COLS / 8] = units;
            let scales: [f32; 8] = cast(_mm256_div_ps(_mm256_set1_ps(1.0), units));
            for (offset, &scale) in scales.iter().enumerate() {
                let (row, scale) = (get_row(offset), _mm256_set1_ps(scale));
                let packed = &mut packed[(first + offset) * DEPTH / COLS..];
                for (packed, start) in packed.iter_mut().zip(starts.clone()) {
                    let [low, high] = load_vectors(row, start);
                    let words =
                        _mm256_packs_epi32(round_scaled(low, scale), round_scaled(high, scale));
                    *packed = _mm256_permute4x64_epi64::<0b11_01_10_00>(words);
                }
            }
        }
    }

    /// Packs each `COLS` columns of `from` into a panel of `PANEL_STRIDE` rows of pairs. An odd last
    /// row is paired with zeros.
    #[target_feature(enable = "avx2,fma")]
    fn pack_columns(&mut self, from: View) {
        let get_row = |index: usize| if index < from.rows { from.get_row(index) } else { &[] };
        let mut scales = [[_mm256_setzero_ps(); 2]; BREADTH / COLS];
        let scales = &mut scales[..from.cols.div_ceil(COLS)];
        for index in (0..from.rows).step_by(2) {
            let (even, odd) = (get_row(index), get_row(index + 1));
            for (panel, sums) in scales.iter_mut().enumerate() {
                let with_even = add_squares(*sums, load_vectors(even, panel * COLS));
                *sums = add_squares(with_even, load_vectors(odd, panel * COLS));
            }
        }
        for (scale, unit) in scales.as_flattened_mut().iter_mut().zip(self.units.as_flattened_mut())
        {
            *unit = compute_units(*scale);
            *scale = _mm256_div_ps(_mm256_set1_ps(1.0), *unit);
        }
        for pair in 0..from.rows.div_ceil(2) {
            let (even, odd) = (get_row(2 * pair), get_row(2 * pair + 1));
            for (panel, scales) in scales.iter().enumerate() {
                let (even, odd) =
                    (load_vectors(even, panel * COLS), load_vectors(odd, panel * COLS));
                let interleave = |half: usize| {
                    let high = _mm256_slli_epi32::<16>(round_scaled(odd[half], scales[half]));
                    _mm256_blend_epi16::<0b1010_1010>(round_scaled(even[half], scales[half]), high)
                };
                self.pairs[panel * PANEL_STRIDE + pair] = cast([interleave(0), interleave(1)]);
            }
        }
    }

    fn get_panel(&self, index: usize, pair_count: usize) -> &[PanelRow] {
        &self.pairs[index * PANEL_STRIDE..][..pair_count]
    }
}

#[target_feature(enable = "avx2,fma")]
fn multiply_blocks(
    out: &mut [f32],
    accum: Accum,
    a: View,
    b: View,
    is_upper: bool,
    [left_block, right_block]: &mut [PackedBlock; 2],
) {
    let split = |len: usize, step: usize| {
        (0..len).step_by(step).map(move |start| start..len.min(start + step))
    };
    for inner in split(a.cols, DEPTH) {
        let (add, pair_count) = (inner.start > 0 || accum == Accum::Add, inner.len().div_ceil(2));
        for rows in split(a.rows, BREADTH) {
            let block = a.slice_rows(rows.clone()).slice_cols(inner.clone());
            match a.transposed {
                true => left_block.pack_columns(block.to_transposed()),
                false => left_block.pack_rows(block),
            }
            for cols in split(b.cols, BREADTH).filter(|cols| !is_upper || cols.end > rows.start) {
                right_block.pack_columns(b.slice_rows(inner.clone()).slice_cols(cols.clone()));
                let row_units: &[f32; BREADTH] = bytemuck::cast_ref(&left_block.units);
                for top in (0..rows.len()).step_by(ROWS) {
                    let row = rows.start + top;
                    let skipped = if is_upper { row.saturating_sub(cols.start) } else { 0 };
                    for index in skipped / COLS..cols.len().div_ceil(COLS) {
                        let panel = right_block.get_panel(index, pair_count);
                        let sums = multiply_tile(left_block, a.transposed, top, panel);
                        for offset in (0..ROWS).filter(|offset| row + offset < rows.end) {
                            let out = &mut out[(row + offset) * b.cols..][cols.clone()];
                            let units = (row_units[top + offset], right_block.units[index]);
                            store_sums(&mut out[index * COLS..], sums[offset], units, add);
                        }
                    }
                }
            }
        }
    }
}

/// The sums of `ROWS` rows of `block` from `top` on, with each column of `panel`.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn multiply_tile(
    block: &PackedBlock,
    is_transposed: bool,
    top: usize,
    panel: &[PanelRow],
) -> [[__m256i; 2]; ROWS] {
    let mut sums = [[_mm256_setzero_si256(); 2]; ROWS];
    let mut add_products = |pairs: [Pair; ROWS], columns: &PanelRow| {
        let columns: &[__m256i; 2] = bytemuck::cast_ref(columns);
        for (sums, pair) in sums.iter_mut().zip(pairs) {
            for (sum, &columns) in sums.iter_mut().zip(columns) {
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(_mm256_set1_epi32(pair), columns));
            }
        }
    };
    if is_transposed {
        for (rows, columns) in block.get_panel(top / COLS, panel.len()).iter().zip(panel) {
            add_products(rows.0.as_chunks().0[top % COLS / ROWS], columns);
        }
    } else {
        let pairs = &bytemuck::cast_slice::<_, Pair>(&block.pairs)[top * DEPTH / 2..];
        let rows: &[[Pair; DEPTH / 2]] = &pairs.as_chunks().0[..ROWS];
        for (pair, columns) in (0..DEPTH / 2).zip(panel) {
            add_products(from_fn(|row| rows[row][pair]), columns);
        }
    }
    sums
}

/// Writes or adds one row of a tile to the first `COLS` entries of `out`, or to all that it has.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn store_sums(out: &mut [f32], sums: [__m256i; 2], units: (f32, [__m256; 2]), add: bool) {
    let addends = if add { load_vectors(out, 0) } else { [_mm256_setzero_ps(); 2] };
    let compute_values = |half: usize| {
        // The product of the two units alone could underflow.
        let scaled = _mm256_mul_ps(_mm256_cvtepi32_ps(sums[half]), _mm256_set1_ps(units.0));
        _mm256_fmadd_ps(scaled, units.1[half], addends[half])
    };
    let values = [compute_values(0), compute_values(1)];
    if out.len() < COLS {
        return out.copy_from_slice(&cast::<_, [f32; COLS]>(values)[..out.len()]);
    }
    // SAFETY: `out` has at least `COLS` entries.
    unsafe {
        _mm256_storeu_ps(out.as_mut_ptr(), values[0]);
        _mm256_storeu_ps(out.as_mut_ptr().add(8), values[1]);
    }
}
