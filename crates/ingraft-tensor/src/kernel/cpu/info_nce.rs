//! The two sums over all pairs in the InfoNCE loss and its gradient, in tiles.
//!
//! With both views stacked into N unit rows z, E = exp(z zᵀ / t) with a zero diagonal, D its row
//! sums and i′ the same node as i in the other view:
//!
//! ```text
//! L       = mean over i of ln Dᵢ − zᵢ·zᵢ′ / t
//! ∂L/∂zᵢ = (Σⱼ Eᵢⱼ (1/Dᵢ + 1/Dⱼ) zⱼ − 2 zᵢ′) / (N t)
//! ```
//!
//! E is symmetric, so only its lower triangle is computed, and each tile serves both its rows and
//! its columns. Tiles are kept for the gradient while they fit a memory limit, and computed again
//! past it.

use std::ops::Range;
use std::sync::{Condvar, Mutex, PoisonError};

use faer::Accum;
use rayon::prelude::*;

use super::dense::multiply_views;
use super::parallel::run_vectorized;
use super::vector::{add_scaled, sum_values};
use super::view::View;
use crate::kernel::formula::exp;
use crate::{Matrix, Precision};

/// Rows in a block. A tile and its two blocks of operands fit the second-level cache.
const BLOCK: usize = 192;
/// The bytes of tiles that are kept between the two passes.
pub(super) const MAX_KEPT_BYTES: usize = 512 << 20;

/// The sums of one block of rows, which tiles add to in a fixed order.
struct OrderedAccumulator<'a> {
    /// How many tiles have added to the sums.
    state: Mutex<(usize, &'a mut [f32])>,
    turn: Condvar,
}

impl OrderedAccumulator<'_> {
    fn add_in_order(&self, turn: usize, add: impl FnOnce(&mut [f32])) {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.turn.wait_while(state, |state| state.0 != turn);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        add(state.1);
        state.0 += 1;
        self.turn.notify_all();
    }
}

/// A tile of the lower triangle. Each round pairs a block with exactly one other (a round-robin
/// schedule), so the tiles of a round never wait for each other.
#[derive(Clone, Copy)]
struct Tile {
    round: usize,
    row: usize,
    col: usize,
}

struct Tiling<'a> {
    z: &'a Matrix,
    /// Each block of z, transposed and divided by the temperature.
    scaled: Vec<Matrix>,
    tiles: Vec<Tile>,
    temperature: f32,
    precision: Precision,
}

impl<'a> Tiling<'a> {
    fn new(z: &'a Matrix, temperature: f32, precision: Precision) -> Self {
        let blocks = z.rows().div_ceil(BLOCK);
        let pairs = (0..blocks).flat_map(|round| {
            (0..blocks).map(move |row| (round, row, (blocks + round - row) % blocks))
        });
        let lower = pairs.filter(|&(_, row, col)| col <= row);
        let tiles = lower.map(|(round, row, col)| Tile { round, row, col }).collect();
        let mut tiling = Self { z, scaled: Vec::new(), tiles, temperature, precision };
        let scale = |block| {
            z.slice_rows(tiling.get_block_range(block))
                .to_transposed()
                .map(|value| value / temperature)
        };
        tiling.scaled = (0..blocks).into_par_iter().map(scale).collect();
        tiling
    }

    fn get_block_range(&self, block: usize) -> Range<usize> {
        block * BLOCK..self.z.rows().min((block + 1) * BLOCK)
    }

    fn get_block(&self, block: usize) -> View<'_> {
        self.z.as_view().slice_rows(self.get_block_range(block))
    }

    /// Fills `out` with a tile of E, times exp(−1/t) so that no temperature overflows it.
    fn compute_exponentials(&self, tile: Tile, out: &mut [f32]) {
        let (rows, cols) = (self.get_block(tile.row), self.scaled[tile.col].as_view());
        multiply_views(out, Accum::Replace, rows, cols, self.precision);
        let (shift, values) = (self.temperature.recip(), &mut *out);
        run_vectorized(
            #[inline(always)]
            move || {
                for value in values {
                    *value = exp(*value - shift);
                }
            },
        );
        if tile.row == tile.col {
            out.iter_mut().step_by(cols.cols + 1).for_each(|value| *value = 0.0);
        }
    }

    /// Sums of `width` columns for every row, which `visit` fills from the values of each tile.
    /// The first tiles have a row in `kept`, which is filled unless it `is_filled` already.
    ///
    /// Tiles are dequeued in order, so any tile that a thread waits for is already in progress.
    /// For that to hold, `visit` must not start parallel work of its own.
    fn accumulate_tiles(
        &self,
        width: usize,
        (kept, is_filled): (&mut Matrix, bool),
        visit: impl Fn(Tile, &mut [f32], &[OrderedAccumulator]) + Sync,
    ) -> Matrix {
        let mut sums = Matrix::zeros(self.z.rows(), width);
        let to_accumulator =
            |sums| OrderedAccumulator { state: Mutex::new((0, sums)), turn: Condvar::new() };
        let blocks: Vec<_> =
            sums.as_mut_slice().chunks_mut(BLOCK * width).map(to_accumulator).collect();
        let queue = Mutex::new((self.tiles.iter(), kept.as_mut_slice().chunks_mut(BLOCK * BLOCK)));
        let next =
            || queue.lock().ok().and_then(|mut queue| Some((*queue.0.next()?, queue.1.next())));
        (0..rayon::current_num_threads().min(blocks.len())).into_par_iter().for_each(|_| {
            let mut scratch = Matrix::allocate_scratch(BLOCK, BLOCK);
            while let Some((tile, slot)) = next() {
                let is_ready = is_filled && slot.is_some();
                let size =
                    self.get_block_range(tile.row).len() * self.get_block_range(tile.col).len();
                let values = &mut slot.unwrap_or(scratch.as_mut_slice())[..size];
                if !is_ready {
                    self.compute_exponentials(tile, values);
                }
                visit(tile, values, &blocks);
            }
        });
        sums
    }
}

/// For the stacked views `z`: D times exp(−1/t), and Σⱼ Eᵢⱼ (1/Dᵢ + 1/Dⱼ) zⱼ.
pub(super) fn compute_sums(
    z: &Matrix,
    temperature: f32,
    precision: Precision,
    max_kept_bytes: usize,
) -> [Matrix; 2] {
    let tiling = Tiling::new(z, temperature, precision);
    let mut kept = Matrix::allocate_scratch(
        tiling.tiles.len().min(max_kept_bytes / (4 * BLOCK * BLOCK)),
        BLOCK * BLOCK,
    );

    let totals = tiling.accumulate_tiles(1, (&mut kept, false), |tile, values, blocks| {
        let (mut row_sums, mut column_sums) = ([0.0; BLOCK], [0.0; BLOCK]);
        run_vectorized(
            #[inline(always)]
            || {
                for (row_sum, row) in row_sums
                    .iter_mut()
                    .zip(values.chunks_exact(tiling.get_block_range(tile.col).len()))
                {
                    *row_sum = sum_values(row);
                    add_scaled(&mut column_sums, 1.0, row);
                }
            },
        );
        blocks[tile.row].add_in_order(tile.round, |totals| add_scaled(totals, 1.0, &row_sums));
        if tile.col != tile.row {
            blocks[tile.col]
                .add_in_order(tile.round, |totals| add_scaled(totals, 1.0, &column_sums));
        }
    });

    let inverse = totals.clone().map(f32::recip);
    let weighted_sums =
        tiling.accumulate_tiles(z.cols(), (&mut kept, true), |tile, values, blocks| {
            let [row_inverses, column_inverses] = [tile.row, tile.col]
                .map(|block| &inverse.as_slice()[tiling.get_block_range(block)]);
            run_vectorized(
                #[inline(always)]
                || {
                    for (row, &row_inverse) in
                        values.chunks_exact_mut(column_inverses.len()).zip(row_inverses)
                    {
                        for (weight, column_inverse) in row.iter_mut().zip(column_inverses) {
                            *weight *= row_inverse + column_inverse;
                        }
                    }
                },
            );
            let weights = View::new(values, row_inverses.len(), column_inverses.len());
            let add = |to: usize, weights: View, from: usize| {
                blocks[to].add_in_order(tile.round, |sums| {
                    multiply_views(sums, Accum::Add, weights, tiling.get_block(from), precision)
                });
            };
            add(tile.row, weights, tile.col);
            if tile.col != tile.row {
                add(tile.col, weights.to_transposed(), tile.row);
            }
        });
    [totals, weighted_sums]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Seed, Tensor};

    #[test]
    fn tiles_equal_the_dense_formula_whether_kept_or_recomputed() {
        let (rows, t) = (1000, 0.4);
        let z = Tensor::from(Matrix::draw_uniform(rows, 40, 1.0, Seed::new(1))).normalize_rows();
        let z = z.variable(Precision::F32);
        let logits = z.matmul(&z.transpose()).mul_scalar(1.0 / t);
        let no_self = Matrix::from_fn(rows, rows, |i, j| if i == j { -1e4 } else { 0.0 });
        let positives: Vec<usize> = (0..rows).map(|i| (i + rows / 2) % rows).collect();
        let dense = (logits + &no_self.into()).cross_entropy(&positives);
        let (expected, gradients) = (dense.item(), dense.backward().unwrap());
        let expected_gradient = gradients.get(&z).unwrap();

        for (precision, tolerance) in
            [(Precision::F32, 1e-5), (Precision::Bf16, 3e-3), (Precision::I16, 5e-4)]
        {
            assert_eq!(
                compute_sums(z.matrix(), t, precision, MAX_KEPT_BYTES),
                compute_sums(z.matrix(), t, precision, 1 << 20)
            );
            let z = z.variable(precision);
            let tiled = z.info_nce(t);
            let (loss, gradient) =
                (tiled.item(), tiled.backward().unwrap().take_gradient(&z).unwrap());
            assert!((loss - expected).abs() < tolerance * expected);
            let error = gradient.zip(expected_gradient, |a, b| (a - b).abs()).sum_entries();
            assert!(error < tolerance * expected_gradient.clone().map(f32::abs).sum_entries());
        }
    }
}
