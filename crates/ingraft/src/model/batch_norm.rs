//! Batch normalisation (Ioffe and Szegedy 2015), as PyTorch's `BatchNorm1d` computes it.
//!
//! ```text
//! out = (x − mean) / √(variance + ε) · weight + bias
//! ```
//!
//! Pre-training takes the mean and the variance of each column over the nodes of one view. Every
//! other pass uses the running statistics, so the layer is then an affine map of each row by itself.

use ingraft_tensor::{ColumnStatistics, DeviceError, Matrix, Tensor};

/// PyTorch's default ε.
const EPSILON: f32 = 1e-5;
/// The weight of the latest batch in the running statistics, as in BGRL's program.
const MOMENTUM: f32 = 0.99;

#[derive(Clone, Debug)]
pub(super) struct BatchNorm {
    pub weight: Tensor,
    pub bias: Tensor,
    pub running_mean: Tensor,
    pub running_variance: Tensor,
}

impl BatchNorm {
    /// The keys of [`get_state`](Self::get_state) in PyTorch's `state_dict`.
    pub const KEYS: [&str; 4] = ["weight", "bias", "running_mean", "running_var"];

    pub fn new(width: usize) -> Self {
        let [weight, bias, running_mean, running_variance] =
            [1.0, 0.0, 0.0, 1.0].map(|value| Matrix::from_value(1, width, value).into());
        Self { weight, bias, running_mean, running_variance }
    }

    /// The two parameters, then the two running statistics.
    pub fn get_state(&mut self) -> [&mut Tensor; 4] {
        [&mut self.weight, &mut self.bias, &mut self.running_mean, &mut self.running_variance]
    }

    /// The factor of each column under the running statistics, as one row.
    pub fn compute_scale(&self) -> Tensor {
        self.running_variance.clone().add_scalar(EPSILON).rsqrt() * &self.weight
    }

    /// Normalises `rows` with the running statistics.
    pub fn normalize_frozen(&self, rows: Tensor) -> Tensor {
        let scale = self.compute_scale();
        rows * &scale + &(self.bias.clone() - &(scale * &self.running_mean))
    }

    /// Normalises each of `batch_count` equal batches of `rows` with its own statistics, and updates
    /// the running ones batch by batch.
    pub fn normalize_batches(&mut self, rows: Tensor, batch_count: usize) -> Tensor {
        let batch_size = (rows.rows() / batch_count) as f32;
        let bessel_correction = batch_size / (batch_size - 1.0).max(1.0);
        let (standardized, statistics) = rows.standardize_columns(batch_count, EPSILON);
        let update = |running: &mut Tensor, latest: Tensor| {
            *running = latest.mul_scalar(MOMENTUM) + &running.clone().mul_scalar(1.0 - MOMENTUM);
        };
        for ColumnStatistics { mean, variance } in statistics {
            update(&mut self.running_mean, mean.into());
            update(
                &mut self.running_variance,
                Tensor::from(variance).mul_scalar(bessel_correction),
            );
        }
        standardized * &self.weight + &self.bias
    }

    /// On a GPU, adds the update of the running statistics to the current step.
    pub fn check_statistics(&self) -> Result<(), DeviceError> {
        self.running_mean.matrix().check()?;
        self.running_variance.matrix().check()
    }
}
