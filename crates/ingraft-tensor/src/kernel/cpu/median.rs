//! The weighted median of each column over the rows that a sparse row names.

use rayon::prelude::*;

use super::parallel::run_vectorized;
use crate::buffer::LANES;
use crate::{Csr, Matrix};

/// Values that differ by less than 2 to the power of minus this of their range count as equal.
const BISECTION_STEPS: usize = 14;
const ROWS_PER_TASK: usize = 64;

/// For each lane, the index of the first of the sorted `values` at which half of `weights` is reached.
/// Bisection has no branches, so it is several times faster than a selection for each lane.
#[inline(always)]
fn find_lane_medians(values: &[[f32; LANES]], weights: &[f32]) -> [u32; LANES] {
    let half_weight = weights.iter().sum::<f32>() / 2.0;
    let (mut low, mut high) = ([f32::MAX; LANES], [f32::MIN; LANES]);
    for row in values {
        for lane in 0..LANES {
            low[lane] = if row[lane] < low[lane] { row[lane] } else { low[lane] };
            high[lane] = if row[lane] > high[lane] { row[lane] } else { high[lane] };
        }
    }
    for _ in 0..BISECTION_STEPS {
        let middle: [f32; LANES] = std::array::from_fn(|lane| 0.5 * (low[lane] + high[lane]));
        let mut below = [0.0; LANES];
        for (row, &weight) in values.iter().zip(weights) {
            for lane in 0..LANES {
                below[lane] += if row[lane] <= middle[lane] { weight } else { 0.0 };
            }
        }
        for lane in 0..LANES {
            let is_reached = below[lane] >= half_weight;
            high[lane] = if is_reached { middle[lane] } else { high[lane] };
            low[lane] = if is_reached { low[lane] } else { middle[lane] };
        }
    }
    let (mut medians, mut indices) = ([f32::MIN; LANES], [0; LANES]);
    for (row, index) in values.iter().zip(0..) {
        for lane in 0..LANES {
            let is_closer = (row[lane] <= high[lane]) & (row[lane] > medians[lane]);
            medians[lane] = if is_closer { row[lane] } else { medians[lane] };
            indices[lane] = if is_closer { index } else { indices[lane] };
        }
    }
    indices
}

/// For each row of `weights` and each column of `dense`, the row of `dense` that holds the median.
/// No row of `weights` may be empty.
pub(crate) fn find_median_rows(weights: &Csr, dense: &Matrix) -> Vec<u32> {
    let (width, entries) = (dense.cols(), dense.as_padded_slice());
    let mut sources = vec![0; weights.rows() * width];
    sources.par_chunks_mut(ROWS_PER_TASK * width).enumerate().for_each(|(task, sources)| {
        let mut values = Vec::new();
        run_vectorized(
            #[inline(always)]
            || {
                for (sources, row) in sources.chunks_mut(width).zip(task * ROWS_PER_TASK..) {
                    let range = weights.get_row_range(row);
                    let senders = &weights.indices()[range.clone()];
                    for (block, sources) in sources.chunks_mut(LANES).enumerate() {
                        // The last block reads into the next row or the padding, and discards that.
                        let load = |&sender: &u32| {
                            entries[sender as usize * width + block * LANES..].first_chunk()
                        };
                        values.clear();
                        values.extend(senders.iter().filter_map(load));
                        let indices = find_lane_medians(&values, &weights.values()[range.clone()]);
                        for (source, index) in sources.iter_mut().zip(indices) {
                            *source = senders[index as usize];
                        }
                    }
                }
            },
        );
    });
    sources
}
