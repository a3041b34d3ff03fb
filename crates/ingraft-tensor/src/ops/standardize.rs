//! The standardisation in batch normalisation.

use crate::kernel::formula::{Minus, Rsqrt, Scale, Shift, Times};
use crate::{Matrix, Tensor};

/// The statistics of each column over one batch of rows, each as one row.
#[derive(Clone, Debug)]
pub struct ColumnStatistics {
    /// The mean.
    pub mean: Matrix,
    /// The mean squared deviation, without Bessel's correction.
    pub variance: Matrix,
}

impl Tensor {
    /// Splits the rows into `batch_count` equal batches of consecutive rows, and maps each column of
    /// each batch to (x − mean) / √(variance + `epsilon`). Also returns each batch's statistics.
    pub fn standardize_columns(
        self,
        batch_count: usize,
        epsilon: f32,
    ) -> (Self, Vec<ColumnStatistics>) {
        assert!(
            self.rows() > 0 && self.rows().is_multiple_of(batch_count),
            "batches of equal size"
        );
        let batch_size = self.rows() / batch_count;
        let average = move |sums: Matrix| sums.apply_formula::<Scale>(1.0 / batch_size as f32);
        let get_batch = move |matrix: &Matrix, index: usize| {
            matrix.slice_rows(index * batch_size..(index + 1) * batch_size)
        };
        let (mut batches, mut statistics) = (Vec::new(), Vec::new());
        for index in 0..batch_count {
            let rows = get_batch(self.matrix(), index);
            let mean = average(rows.column_sums());
            let centred = rows.combine_entries::<Minus>(&mean, 0.0);
            let variance = average(centred.column_dots(&centred));
            let scale =
                variance.clone().apply_formula::<Shift>(epsilon).apply_formula::<Rsqrt>(0.0);
            batches.push((centred.combine_entries::<Times>(&scale, 0.0), scale));
            statistics.push(ColumnStatistics { mean, variance });
        }
        let output = Matrix::stack_rows(&Vec::from_iter(batches.iter().map(|(rows, _)| rows)));
        let output = Self::record_unary(output, self.get_node_ref(), move |gradient| {
            // Standardising removes the gradient's mean and its component along the output.
            let parts = Vec::from_iter(batches.iter().enumerate().map(|(index, (rows, scale))| {
                let gradient = get_batch(&gradient, index);
                let mean = average(gradient.column_sums());
                let projection = average(gradient.column_dots(rows));
                let residual =
                    gradient.combine_entries::<Minus>(&mean, 0.0).minus_product(rows, &projection);
                residual.combine_entries::<Times>(scale, 0.0)
            }));
            Matrix::stack_rows(&Vec::from_iter(&parts))
        });
        (output, statistics)
    }
}
