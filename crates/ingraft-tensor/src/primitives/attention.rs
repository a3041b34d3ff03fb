//! Edge softmax and the products that use it.
//!
//! `arcs` has a row for each receiver and a column for each sender. Whatever belongs to arcs is a
//! matrix with one row for each entry of `arcs` and one column for each head.

use crate::kernel::dispatch::dispatch;
use crate::{Csr, Device, Matrix, Precision};

/// The softmax, over the arcs into each receiver, of LeakyReLU(sender's + receiver's score). Arcs
/// with a 0 in `mask` are left out.
pub(crate) fn compute_edge_softmax(
    arcs: &Csr,
    scores: [&Matrix; 2],
    mask: Option<&Matrix>,
) -> Matrix {
    let device = Device::from_operands(scores.into_iter().chain(mask));
    dispatch!(device, compute_edge_softmax(arcs, scores, mask))
}

/// The gradients of the senders' and the receivers' scores, from that of `weights`.
pub(crate) fn differentiate_edge_softmax(
    arcs: &Csr,
    scores: [&Matrix; 2],
    weights: &Matrix,
    gradient: Matrix,
) -> [Matrix; 2] {
    let device = Device::from_operands([weights, &gradient]);
    dispatch!(device, differentiate_edge_softmax(arcs, scores, weights, gradient))
}

/// For each receiver and head, the weighted sum of that head's columns of the senders' messages.
pub(crate) fn sum_messages(
    arcs: &Csr,
    weights: &Matrix,
    messages: &Matrix,
    precision: Precision,
) -> Matrix {
    dispatch!(
        Device::from_operands([weights, messages]),
        sum_messages(arcs, weights, messages, precision)
    )
}

/// [`sum_messages`] with every arc reversed.
pub(crate) fn sum_at_senders(
    arcs: &Csr,
    weights: &Matrix,
    rows: &Matrix,
    precision: Precision,
) -> Matrix {
    let reversed =
        dispatch!(weights.device(), reorder_entries(arcs.get_transpose_order(), weights));
    sum_messages(arcs.get_transpose(), &reversed, rows, precision)
}

/// For each arc and head, the inner product of that head's columns at its receiver and its sender.
pub(crate) fn compute_head_dots(arcs: &Csr, head_count: usize, ends: [&Matrix; 2]) -> Matrix {
    dispatch!(Device::from_operands(ends), compute_head_dots(arcs, head_count, ends))
}
