//! Fused losses, each computed together with its gradient.

use super::cca::compute_cca_loss;
use crate::kernel::dispatch::dispatch;
use crate::kernel::formula::{PlusScaled, Scale, SoftmaxError, Times, exp};
use crate::{Device, Matrix, Precision, Tensor};

/// The InfoNCE loss of the stacked views `z` and its gradient, both times `fraction`.
fn info_nce(z: &Matrix, temperature: f32, precision: Precision, fraction: f32) -> (Tensor, Matrix) {
    let [totals, weighted_sums] =
        dispatch!(z.device(), compute_info_nce_sums(z, temperature, precision));
    let rows = z.rows();
    let positives =
        Matrix::stack_rows(&[&z.slice_rows(rows / 2..rows), &z.slice_rows(0..rows / 2)]);
    let gaps =
        Tensor::from(z.row_dots(&positives)).add_scalar(-1.0).mul_scalar(temperature.recip());
    let loss = (Tensor::from(totals).ln() - &gaps).sum().mul_scalar(fraction / rows as f32);
    let gradient = weighted_sums.combine_entries::<PlusScaled>(&positives, -2.0);
    (loss, gradient.apply_formula::<Scale>(fraction / (rows as f32 * temperature)))
}

impl Tensor {
    /// A loss whose gradient was computed along with it.
    fn with_gradient(&self, (loss, gradient): (Self, Matrix)) -> Self {
        Self::record_unary(loss, self.get_node_ref(), move |factor| {
            // A loss is usually the root of the tape, so `factor` is 1. On a GPU a clone shares
            // storage.
            match factor.device() == Device::Cpu && factor.item() == 1.0 {
                true => gradient.clone(),
                false => gradient.clone().combine_entries::<Times>(&factor, 0.0),
            }
        })
    }

    /// The mean cross-entropy of these logits, given the class of each row.
    pub fn cross_entropy(&self, classes: &[usize]) -> Self {
        assert_eq!(classes.len(), self.rows(), "expected one class for each row");
        let weight = 1.0 / classes.len() as f32;
        let log_probabilities = self.matrix().clone().log_softmax();
        let one_hot = Matrix::one_hot(classes, self.cols(), self.device());
        let loss = log_probabilities.sum_formula::<Times>(&one_hot).apply_formula::<Scale>(-weight);
        self.with_gradient((
            loss.into(),
            log_probabilities.combine_entries::<SoftmaxError>(&one_hot, weight),
        ))
    }

    /// The sum over all entries of the binary cross-entropy between these logits and `targets`, on
    /// the CPU.
    pub fn binary_cross_entropy(&self, targets: &Matrix) -> Self {
        let loss = self
            .matrix()
            .sum_entries_by(targets, |x, y| x.max(0.0) - x * y + exp(-x.abs()).ln_1p());
        let gradient =
            self.detach().sigmoid().into_matrix().combine_entries::<PlusScaled>(targets, -1.0);
        self.with_gradient((Matrix::from_value(1, 1, loss).into(), gradient))
    }

    /// GRACE's InfoNCE loss. The rows are of unit length: first one view's, then the other's.
    ///
    /// It takes memory in proportion to the number of rows, not to its square.
    pub fn info_nce(&self, temperature: f32) -> Self {
        assert!(
            self.rows() > 0 && self.rows().is_multiple_of(2),
            "expected two views of equal size"
        );
        self.with_gradient(info_nce(self.matrix(), temperature, self.get_precision(), 1.0))
    }

    /// InfoNCE in which a node's negatives are the other nodes of its batch. The `batches` hold
    /// every node once, so the time grows with the nodes and not with their square.
    pub fn info_nce_in_batches(&self, temperature: f32, batches: &[&[usize]]) -> Self {
        let (nodes, mut indices, mut next_indices) = (self.rows() / 2, vec![0; self.rows()], 0..);
        let part = |batch: &&[usize]| {
            let rows = Vec::from_iter(
                [0, nodes].iter().flat_map(|view| batch.iter().map(move |node| view + node)),
            );
            rows.iter().zip(&mut next_indices).for_each(|(&row, index)| indices[row] = index);
            let fraction = batch.len() as f32 / nodes as f32;
            info_nce(&self.matrix().select_rows(&rows), temperature, self.get_precision(), fraction)
        };
        let (losses, parts): (Vec<_>, Vec<_>) = batches.iter().map(part).unzip();
        let by_batch = Matrix::stack_rows(&Vec::from_iter(&parts));
        drop(parts);
        self.with_gradient((Self::stack_rows(&losses).sum(), by_batch.select_rows(&indices)))
    }

    /// CCA-SSG's loss, with weight `gamma` on decorrelation. The rows are first one view's, then
    /// the other's; each view's columns are standardised as part of the loss.
    pub fn cca_loss(&self, gamma: f32) -> Self {
        assert!(
            self.rows() > 0 && self.rows().is_multiple_of(2),
            "expected two views of equal size"
        );
        self.with_gradient(compute_cca_loss(self.matrix(), gamma, self.get_precision()))
    }
}
