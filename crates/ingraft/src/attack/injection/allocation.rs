//! Sampling and allocation of an attack's budget.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ingraft_tensor::{Seed, find_top_k_indices};

/// The indices of `count` distinct items, sampled with probabilities proportional to `weights`.
pub(super) fn sample_weighted(
    weights: impl Iterator<Item = usize>,
    count: usize,
    seed: Seed,
) -> Vec<usize> {
    // The largest ln(u) / weight are such a sample (Efraimidis and Spirakis 2006).
    let keys: Vec<f32> = weights
        .enumerate()
        .map(|(index, weight)| seed.draw_uniform(index).ln() / weight as f32)
        .collect();
    find_top_k_indices(&keys, count)
}

/// Integers proportional to `weights` that sum to `total`. Each is at least 1 if `total` is at
/// least the number of weights.
pub(super) fn allocate_proportionally(weights: &[f64], total: usize) -> Vec<usize> {
    let (mut counts, weight_sum) = (vec![0; weights.len()], weights.iter().sum::<f64>());
    // Each unit goes to a count of 0, else to the largest deficit, else to the lowest index.
    let rank_entry = |index: usize, count: usize| {
        let deficit = weights[index] / weight_sum * total as f64 - count as f64;
        // A float's bits are in its order once those of a negative one are inverted.
        let bits = deficit.to_bits().cast_signed();
        (count == 0, if bits < 0 { bits ^ i64::MAX } else { bits }, Reverse(index))
    };
    let mut queue = BinaryHeap::from_iter((0..weights.len()).map(|index| rank_entry(index, 0)));
    for _ in 0..total {
        let Some(mut first) = queue.peek_mut() else { break };
        let Reverse(index) = first.2;
        counts[index] += 1;
        *first = rank_entry(index, counts[index]);
    }
    counts
}

/// Sets the `count` largest values to 1 and the others to 0.
pub(super) fn binarize_top_k(row: &mut [f32], count: usize) {
    let top_columns = find_top_k_indices(row, count);
    row.fill(0.0);
    top_columns.into_iter().for_each(|column| row[column] = 1.0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocation_is_proportional_with_a_minimum_of_one() {
        assert_eq!(allocate_proportionally(&[1.0, 2.0, 1.0], 9), [2, 5, 2]);
        assert_eq!(allocate_proportionally(&[100.0, 1.0, 1.0], 5), [3, 1, 1]);
        assert_eq!(allocate_proportionally(&[1.0, 1.0, 1.0], 2), [1, 1, 0]);
    }
}
