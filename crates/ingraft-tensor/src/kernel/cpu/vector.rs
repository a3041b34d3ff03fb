//! Loops over one row, written so that the compiler vectorises them.

use crate::buffer::LANES;
use crate::kernel::formula::exp;

/// Sums `f(a[i], b[i])` in one running sum per lane, as a single sum could not be vectorised.
#[inline(always)]
pub(crate) fn sum_by(a: &[f32], b: &[f32], f: impl Fn(f32, f32) -> f32) -> f32 {
    assert_eq!(a.len(), b.len(), "vectors differ in length");
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut total = 0.0;
    if !a.is_empty() {
        let mut lanes = [0.0; LANES];
        for (a, b) in a.iter().zip(b) {
            for lane in 0..LANES {
                lanes[lane] += f(a[lane], b[lane]);
            }
        }
        // Given the reduction tree below, the compiler would split the loop above into narrow
        // vectors.
        let mut lanes = std::hint::black_box(lanes);
        for width in [8, 4, 2, 1] {
            for lane in 0..width {
                lanes[lane] += lanes[lane + width];
            }
        }
        total = lanes[0];
    }
    a_rest.iter().zip(b_rest).fold(total, |total, (&a, &b)| total + f(a, b))
}

/// The inner product of two vectors of one length.
#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    sum_by(a, b, |a, b| a * b)
}

#[inline(always)]
pub(crate) fn sum_values(values: &[f32]) -> f32 {
    sum_by(values, values, |value, _| value)
}

/// `out += factor · values`
#[inline(always)]
pub(crate) fn add_scaled(out: &mut [f32], factor: f32, values: &[f32]) {
    for (out, value) in out.iter_mut().zip(values) {
        *out += factor * value;
    }
}

/// Subtracts ln Σ exp from every value.
#[inline(always)]
pub(crate) fn log_softmax(values: &mut [f32]) {
    let max_value = values.iter().copied().fold(f32::MIN, f32::max);
    let shift = sum_by(values, values, |value, _| exp(value - max_value)).ln();
    values.iter_mut().for_each(|value| *value = *value - max_value - shift);
}

/// The positions of the `count` largest values, largest first. Ties go to the lower position.
pub fn find_top_k_indices(values: &[f32], count: usize) -> Vec<usize> {
    // Adding zero turns −0 into +0, which the total order would otherwise distinguish.
    let order =
        |&a: &usize, &b: &usize| (values[b] + 0.0).total_cmp(&(values[a] + 0.0)).then(a.cmp(&b));
    // Trimming the candidates whenever they have doubled bounds the memory, and most later values
    // then fail one comparison.
    let (mut positions, mut first_excluded) = (Vec::new(), None);
    for position in 0..values.len() {
        if first_excluded.is_none_or(|excluded| order(&position, &excluded).is_lt()) {
            positions.push(position);
            if positions.len() > count.saturating_mul(2).max(64) {
                first_excluded = Some(*positions.select_nth_unstable_by(count, order).1);
                positions.truncate(count);
            }
        }
    }
    if count < positions.len() {
        positions.select_nth_unstable_by(count, order);
        positions.truncate(count);
    }
    positions.sort_unstable_by(order);
    positions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn top_k_breaks_ties_by_index() {
        assert_eq!(find_top_k_indices(&[1.0, 3.0, -0.0, 3.0, 0.0], 4), [1, 3, 0, 2]);
        assert_eq!(find_top_k_indices(&[1.0, 2.0], 5), [1, 0]);
        let values = Vec::from_iter((0..1000).map(|index| (index * 37 % 101) as f32));
        let mut expected = Vec::from_iter(0..1000);
        expected.sort_by_key(|index| 101 - index * 37 % 101);
        for count in [0, 1, 25, 400, 1000] {
            assert_eq!(find_top_k_indices(&values, count), expected[..count]);
        }
    }
}
