//! Matrix products.

use std::sync::Arc;

use crate::primitives::product::multiply_factors;
use crate::{Csr, Tensor};

/// The size from which a transpose takes longer than handing it to another thread.
const MIN_PREFETCHED_ENTRIES: usize = 20_000;

impl Tensor {
    /// `self · other`
    pub fn matmul(&self, other: &Self) -> Self {
        let precision = self.get_precision().max(other.get_precision());
        // Each side is kept only for the other's gradient.
        let left = other.is_tracked().then(|| self.detach());
        let right = self.is_tracked().then(|| other.detach());
        let value =
            multiply_factors(self.matrix().as_factor(), other.matrix().as_factor(), precision);
        Self::record_op(value, [self.get_node_ref(), other.get_node_ref()], move |gradient, _| {
            vec![
                right.as_ref().map(|right| {
                    multiply_factors(
                        gradient.as_factor(),
                        right.matrix().as_transposed_factor(),
                        precision,
                    )
                }),
                left.as_ref().map(|left| {
                    multiply_factors(
                        left.matrix().as_transposed_factor(),
                        gradient.as_factor(),
                        precision,
                    )
                }),
            ]
        })
    }
}

impl Csr {
    /// Transposing is sequential, so another thread does it during the forward pass.
    fn prefetch_transpose(self: &Arc<Self>) {
        let is_pending = self.nnz() >= MIN_PREFETCHED_ENTRIES && !self.has_transpose();
        if is_pending && rayon::current_num_threads() > 1 {
            // The task may wait until the pool is idle, and must not keep the matrix alive.
            let sparse = Arc::downgrade(self);
            rayon::spawn(move || _ = sparse.upgrade().map(|sparse| sparse.get_transpose().nnz()));
        }
    }

    /// `self · dense`, where only `dense` can have a gradient.
    pub fn matmul(self: &Arc<Self>, dense: &Tensor) -> Tensor {
        let (sparse, precision) = (self.clone(), dense.get_precision());
        if dense.is_tracked() {
            self.prefetch_transpose();
        }
        Tensor::record_unary(
            self.multiply_with_precision(dense.matrix(), precision),
            dense.get_node_ref(),
            move |gradient| sparse.get_transpose().multiply_with_precision(&gradient, precision),
        )
    }
}
