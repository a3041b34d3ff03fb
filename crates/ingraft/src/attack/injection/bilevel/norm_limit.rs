//! `bilevel` against a victim who runs `scan`: continuous rows are no heavier than real ones.

use ingraft_tensor::Matrix;

use crate::graph::{FeatureRange, Features, Graph};

/// A limit on a row's distance from an origin, with each column in units of its range, as in `scan`.
pub(super) struct NormLimit {
    range: FeatureRange,
    /// The mean row, or zeros for sparse features, so that shrinking a row keeps it sparse.
    origin: Vec<f32>,
    max_norm: f32,
}

impl NormLimit {
    pub fn new(graph: &Graph) -> Self {
        let (features, range) = (graph.features(), FeatureRange::from_graph(graph));
        let mut origin = features.compute_mean_row(0..graph.nodes());
        for (column, value) in origin.iter_mut().enumerate() {
            if matches!(features, Features::Sparse(_)) && range.contains_value(column, 0.0) {
                *value = 0.0;
            }
        }
        let limit = Self { range, origin, max_norm: 0.0 };
        let zero_row_total: f32 =
            (0..features.cols()).map(|column| limit.compute_square(column, 0.0)).sum();
        let compute_norm = |node| {
            let corrections = features.row(node).map(|(column, value)| {
                limit.compute_square(column, value) - limit.compute_square(column, 0.0)
            });
            (zero_row_total + corrections.sum::<f32>()).max(0.0).sqrt()
        };
        Self { max_norm: features.compute_size_limit(compute_norm), ..limit }
    }

    fn compute_square(&self, column: usize, value: f32) -> f32 {
        let width = self.range.high[column] - self.range.low[column];
        if width > 0.0 { ((value - self.origin[column]) / width).powi(2) } else { 0.0 }
    }

    /// Moves each of `rows` that exceeds the limit towards the origin.
    pub fn shrink_rows(&self, rows: &mut Matrix) {
        for node in 0..rows.rows() {
            let row = rows.row_mut(node);
            let squares = row.iter().enumerate().map(|(column, &x)| self.compute_square(column, x));
            let scale = self.max_norm / squares.sum::<f32>().sqrt();
            if scale < 1.0 {
                for (column, (value, origin)) in row.iter_mut().zip(&self.origin).enumerate() {
                    *value = (origin + scale * (*value - origin))
                        .clamp(self.range.low[column], self.range.high[column]);
                }
            }
        }
    }
}
