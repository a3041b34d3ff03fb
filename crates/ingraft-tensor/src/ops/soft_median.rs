//! The soft median of Geisler et al. (*Robustness of Graph Neural Networks at Scale*, 2021).
//!
//! For a sparse row a, with x̄ the a-weighted median of the rows xⱼ in each column:
//!
//! ```text
//! out = Σⱼ wⱼ xⱼ,    wⱼ ∝ aⱼ exp(−‖xⱼ − x̄‖ / scale),    Σⱼ wⱼ = Σⱼ aⱼ
//! ```

use std::sync::Arc;

use crate::kernel::cpu::median::find_median_rows;
use crate::kernel::cpu::vector::sum_by;
use crate::kernel::formula::{Plus, Times, exp};
use crate::primitives::attention::{compute_head_dots, sum_at_senders, sum_messages};
use crate::{Csr, Matrix, Precision, Tensor};

/// What the backward pass keeps of the forward pass.
struct SoftMedian {
    arcs: Arc<Csr>,
    messages: Tensor,
    scale: f32,
    /// For each entry of `medians`, its row in `messages`.
    median_rows: Vec<u32>,
    medians: Matrix,
    /// ‖xⱼ − x̄‖ and wⱼ of each entry of `arcs`.
    distances: Vec<f32>,
    weights: Matrix,
}

impl SoftMedian {
    fn new(arcs: Arc<Csr>, messages: Tensor, scale: f32) -> Self {
        let (rows, width) = (messages.matrix(), messages.cols());
        let median_rows = find_median_rows(&arcs, rows);
        let medians = Matrix::from_fn(arcs.rows(), width, |row, column| {
            rows[(median_rows[row * width + column] as usize, column)]
        });
        let mut distances = vec![0.0; arcs.nnz()];
        let measure_row = |(): &mut (), row: usize, distances: &mut [f32]| {
            for (distance, (sender, _)) in distances.iter_mut().zip(arcs.row(row)) {
                *distance =
                    sum_by(rows.row(sender), medians.row(row), |x, m| (x - m) * (x - m)).sqrt();
            }
        };
        arcs.for_each_row_range(&mut distances, 1, width, || (), measure_row);
        let mut weights = Matrix::from_column(arcs.values());
        for range in (0..arcs.rows()).map(|row| arcs.get_row_range(row)) {
            let (weights, distances) =
                (&mut weights.as_mut_slice()[range.clone()], &distances[range]);
            let (total, nearest) =
                (weights.iter().sum::<f32>(), distances.iter().copied().fold(f32::MAX, f32::min));
            for (weight, distance) in weights.iter_mut().zip(distances) {
                *weight *= exp((nearest - distance) / scale);
            }
            let factor = total / weights.iter().sum::<f32>();
            weights.iter_mut().for_each(|weight| *weight *= factor);
        }
        Self { arcs, messages, scale, median_rows, medians, distances, weights }
    }

    fn compute_input_gradient(&self, gradient: &Matrix) -> Matrix {
        let Self { arcs, weights, medians, .. } = self;
        let rows = self.messages.matrix();
        // Each entry becomes the gradient of its distance, divided by that distance.
        let mut slopes = compute_head_dots(arcs, 1, [gradient, rows]);
        for range in (0..arcs.rows()).map(|row| arcs.get_row_range(row)) {
            let (weights, slopes) =
                (&weights.as_slice()[range.clone()], &mut slopes.as_mut_slice()[range.clone()]);
            let mean = sum_by(weights, slopes, |w, slope| w * slope) / weights.iter().sum::<f32>();
            for ((slope, weight), distance) in
                slopes.iter_mut().zip(weights).zip(&self.distances[range])
            {
                let is_defined = *distance > 1e-12;
                *slope = if is_defined {
                    weight * (mean - *slope) / (self.scale * distance)
                } else {
                    0.0
                };
            }
        }
        let [sender_ones, receiver_ones] =
            [arcs.cols(), arcs.rows()].map(|count| Matrix::from_value(count, 1, 1.0));
        let to_receivers = |values| sum_messages(arcs, &slopes, values, Precision::F32);
        let to_senders = |weights, values| sum_at_senders(arcs, weights, values, Precision::F32);
        let mut result = to_senders(weights, gradient)
            .plus_product(rows, &to_senders(&slopes, &receiver_ones))
            .combine_entries::<Plus>(&to_senders(&slopes, medians).map(|sum| -sum), 0.0);
        let to_medians =
            (medians.clone().combine_entries::<Times>(&to_receivers(&sender_ones), 0.0))
                .zip(&to_receivers(rows), |own, others| own - others);
        for (index, (&row, part)) in self.median_rows.iter().zip(to_medians.as_slice()).enumerate()
        {
            result[(row as usize, index % rows.cols())] += part;
        }
        result
    }
}

impl Csr {
    /// For each row, the soft median of the `messages` that it names, on the CPU. Its values are
    /// positive weights, and it has at least one. As `scale` grows, this tends to [`Self::matmul`].
    pub fn aggregate_soft_median(self: &Arc<Self>, messages: &Tensor, scale: f32) -> Tensor {
        assert_eq!(messages.rows(), self.cols(), "expected a message for each column");
        let state = SoftMedian::new(self.clone(), messages.detach(), scale);
        let value = sum_messages(self, &state.weights, messages.matrix(), Precision::F32);
        Tensor::record_unary(value, messages.get_node_ref(), move |gradient| {
            state.compute_input_gradient(&gradient)
        })
    }
}
