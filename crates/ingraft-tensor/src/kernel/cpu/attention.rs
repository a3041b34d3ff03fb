//! Edge softmax and the products that use it, as `primitives::attention` defines them.

use super::parallel::for_each_row_with_cost;
use super::sparse::{combine_rows, estimate_row_cost};
use super::vector::{add_scaled, dot};
use crate::kernel::formula::exp;
use crate::kernel::operands::NEGATIVE_SLOPE;
use crate::{Csr, Matrix};

/// A matrix over arcs, of which `f(i, part)` fills the rows that lead to receiver i.
#[inline(always)]
fn fill_arc_matrix(
    arcs: &Csr,
    heads: usize,
    cost: usize,
    f: impl Fn(usize, &mut [f32]) + Sync,
) -> Matrix {
    let mut out = Matrix::allocate_scratch(arcs.nnz(), heads);
    arcs.for_each_row_range(
        out.as_mut_slice(),
        heads,
        cost,
        || (),
        #[inline(always)]
        |(), i, part| f(i, part),
    );
    out
}

pub(super) fn compute_edge_softmax(
    arcs: &Csr,
    scores: [&Matrix; 2],
    mask: Option<&Matrix>,
) -> Matrix {
    let (heads, [senders, receivers]) = (scores[0].cols(), scores.map(Matrix::as_slice));
    let mask = mask.map_or(&[][..], Matrix::as_slice);
    fill_arc_matrix(
        arcs,
        heads,
        32 * heads,
        #[inline(always)]
        |i, part| {
            let first = arcs.get_row_range(i).start;
            for head in 0..heads {
                let mut max_score = f32::MIN;
                for (arc_index, (j, _)) in arcs.row(i).enumerate() {
                    let score = senders[j * heads + head] + receivers[i * heads + head];
                    part[arc_index * heads + head] = match mask.get(first + arc_index) == Some(&0.0)
                    {
                        true => f32::MIN,
                        false => score.max(NEGATIVE_SLOPE * score),
                    };
                    max_score = max_score.max(part[arc_index * heads + head]);
                }
                part.chunks_exact_mut(heads).for_each(|arc| arc[head] -= max_score);
            }
            for weight in part.iter_mut() {
                *weight = exp(*weight);
            }
            for head in 0..heads {
                let scale = part.chunks_exact(heads).map(|arc| arc[head]).sum::<f32>().recip();
                part.chunks_exact_mut(heads).for_each(|arc| arc[head] *= scale);
            }
        },
    )
}

pub(super) fn differentiate_edge_softmax(
    arcs: &Csr,
    [senders, receivers]: [&Matrix; 2],
    weights: &Matrix,
    gradient: Matrix,
) -> [Matrix; 2] {
    let heads = weights.cols();
    let [senders, receivers, weights, gradient] =
        [senders, receivers, weights, &gradient].map(Matrix::as_slice);
    let scores = fill_arc_matrix(arcs, heads, 32 * heads, |i, part| {
        for head in 0..heads {
            let mean: f32 = arcs
                .get_row_range(i)
                .map(|arc_index| {
                    weights[arc_index * heads + head] * gradient[arc_index * heads + head]
                })
                .sum();
            for ((arc_index, (j, _)), out) in
                arcs.get_row_range(i).zip(arcs.row(i)).zip(part.chunks_exact_mut(heads))
            {
                let slope = if senders[j * heads + head] + receivers[i * heads + head] > 0.0 {
                    1.0
                } else {
                    NEGATIVE_SLOPE
                };
                out[head] = slope
                    * weights[arc_index * heads + head]
                    * (gradient[arc_index * heads + head] - mean);
            }
        }
    });
    let mut sums = [Matrix::zeros(arcs.cols(), heads), Matrix::zeros(arcs.rows(), heads)];
    for ((i, j, _), score) in arcs.iter_entries().zip(scores.iter_rows()) {
        add_scaled(sums[0].row_mut(j), 1.0, score);
        add_scaled(sums[1].row_mut(i), 1.0, score);
    }
    sums
}

pub(super) fn sum_messages(arcs: &Csr, weights: &Matrix, messages: &Matrix) -> Matrix {
    let (heads, weights) = (weights.cols(), weights.as_slice());
    let width = messages.cols() / heads;
    let mut out = Matrix::allocate_scratch(arcs.rows(), messages.cols());
    for_each_row_with_cost(
        &mut out,
        estimate_row_cost(arcs, messages.cols()),
        #[inline(always)]
        |i, row| {
            for (head, out) in row.chunks_exact_mut(width).enumerate() {
                let entries = arcs
                    .row(i)
                    .zip(arcs.get_row_range(i))
                    .map(|((j, _), arc_index)| (j, weights[arc_index * heads + head]));
                combine_rows(out, entries, messages, head * width);
            }
        },
    );
    out
}

pub(super) fn compute_head_dots(
    arcs: &Csr,
    heads: usize,
    [receivers, senders]: [&Matrix; 2],
) -> Matrix {
    let width = senders.cols() / heads;
    fill_arc_matrix(
        arcs,
        heads,
        senders.cols(),
        #[inline(always)]
        |i, part| {
            for ((j, _), dots) in arcs.row(i).zip(part.chunks_exact_mut(heads)) {
                let ends =
                    receivers.row(i).chunks_exact(width).zip(senders.row(j).chunks_exact(width));
                for (out, (receiver, sender)) in dots.iter_mut().zip(ends) {
                    *out = dot(receiver, sender);
                }
            }
        },
    )
}
