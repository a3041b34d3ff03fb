//! The scaling of the first trained layer's input, which is then folded into that layer.

use ingraft_tensor::{Matrix, Tensor};

use crate::graph::Features;
use crate::model::{DenseLayer, Linear};

/// The standard deviation that the median column of an encoder's embeddings is given.
const EMBEDDING_DEVIATION: f32 = 0.5;

/// (x − center) · scale, for each column.
pub(super) struct Standardization {
    center: Option<Tensor>,
    scale: Matrix,
}

impl Standardization {
    /// Sparse columns are not centred, and their non-zeros get a mean square of 1.
    pub fn from_features(rows: &Features) -> Self {
        let is_dense = matches!(rows, Features::Dense(_));
        let means = match is_dense {
            true => rows.compute_mean_row(0..rows.rows()),
            false => vec![0.0; rows.cols()],
        };
        let mut sums = vec![(0.0, 0); rows.cols()];
        for (column, value) in (0..rows.rows()).flat_map(|node| rows.row(node)) {
            sums[column].0 += (f64::from(value) - f64::from(means[column])).powi(2);
            sums[column].1 += 1;
        }
        let compute_scale = |(&(sum, count), &mean): (&(f64, usize), &f32)| {
            let zero_count = if is_dense { rows.rows() - count } else { 0 };
            let sum = sum + zero_count as f64 * f64::from(mean).powi(2);
            let scale = (sum / (count + zero_count) as f64).sqrt().recip() as f32;
            if scale.is_normal() { scale } else { 1.0 }
        };
        let scales = Vec::from_iter(sums.iter().zip(&means).map(compute_scale));
        let center = is_dense.then(|| Matrix::from_row(&means).into());
        Self { center, scale: Matrix::from_row(&scales) }
    }

    /// One scale for all columns, since an encoder's nearly constant columns are only noise.
    pub fn from_embeddings(rows: &Features) -> Self {
        let Self { center, mut scale } = Self::from_features(rows);
        scale.as_mut_slice().sort_unstable_by(f32::total_cmp);
        let median = scale[(0, scale.cols() / 2)];
        Self { center, scale: Matrix::from_value(1, scale.cols(), EMBEDDING_DEVIATION * median) }
    }

    pub fn transform_rows(&self, rows: Features) -> Features {
        match rows {
            Features::Sparse(rows) => {
                rows.map_values(|_, column, value| value * self.scale[(0, column)]).into()
            }
            Features::Dense(rows) => {
                let rows = self.center.iter().fold(rows, |rows, center| rows - center);
                Features::Dense(rows * &self.scale.clone().into())
            }
        }
    }

    /// The layer that gives for raw rows what `layer` gives for standardised ones.
    pub fn prepend_to_layer(self, layer: DenseLayer) -> DenseLayer {
        let weight = layer.linear.weight * &self.scale.to_transposed().into();
        let linear = Linear { weight, bias: layer.linear.bias };
        DenseLayer { center: self.center, linear, nonlinearity: layer.nonlinearity }
    }
}
