//! The product of a relaxed adjacency matrix with a dense one. It builds no matrix for the pairs,
//! which an attack replaces in every step.

use std::sync::Arc;

use ingraft_tensor::{Csr, CustomOp, Matrix, TensorError, dot};
use rayon::prelude::*;

use super::NodePairs;

const PAIRS_PER_TASK: usize = 1 << 14;

/// Its inputs are the changes of `pairs`, and the messages.
pub(super) struct Propagation {
    pub adjacency: Arc<Csr>,
    pub pairs: NodePairs,
}

impl Propagation {
    fn sum_messages(&self, changes: &Matrix, messages: &Matrix) -> Matrix {
        let mut sums = self.adjacency.multiply_dense(messages);
        let changes = self.pairs.iter().zip(changes.as_slice());
        for (&(u, v), &change) in changes.filter(|(_, change)| **change != 0.0) {
            for (receiver, sender) in [(u, v), (v, u)] {
                let terms =
                    sums.row_mut(receiver as usize).iter_mut().zip(messages.row(sender as usize));
                terms.for_each(|(sum, message)| *sum += change * message);
            }
        }
        sums
    }

    fn differentiate_changes(&self, messages: &Matrix, gradient: &Matrix) -> Matrix {
        let (width, messages, gradient) =
            (messages.cols(), messages.as_slice(), gradient.as_slice());
        let multiply_rows = |receiver: u32, sender: u32| {
            dot(
                &gradient[receiver as usize * width..][..width],
                &messages[sender as usize * width..][..width],
            )
        };
        let mut slopes = Matrix::zeros(self.pairs.len(), 1);
        let tasks = slopes.as_mut_slice().par_chunks_mut(PAIRS_PER_TASK);
        tasks.zip(self.pairs.par_chunks(PAIRS_PER_TASK)).for_each(|(slopes, pairs)| {
            for (slope, &(u, v)) in slopes.iter_mut().zip(pairs) {
                *slope = multiply_rows(u, v) + multiply_rows(v, u);
            }
        });
        slopes
    }
}

impl CustomOp for Propagation {
    fn forward(&self, inputs: &[&Matrix]) -> Result<Matrix, TensorError> {
        Ok(self.sum_messages(inputs[0], inputs[1]))
    }

    fn backward(
        &self,
        inputs: &[&Matrix],
        gradient: Matrix,
        needs_gradient: &[bool],
    ) -> Result<Vec<Option<Matrix>>, TensorError> {
        // The adjacency matrix is symmetric, so it is its own transpose.
        Ok(vec![
            needs_gradient[0].then(|| self.differentiate_changes(inputs[1], &gradient)),
            needs_gradient[1].then(|| self.sum_messages(inputs[0], &gradient)),
        ])
    }
}
