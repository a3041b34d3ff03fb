//! Dense layers that map each row by itself, with a bound on their rounding error.
//!
//! The bound is on the difference between any two `f32` evaluations, whatever the order of their
//! sums. It follows from the usual bound for an inner product of k terms: its error is at most
//! k u / (1 − k u) times the sum of their magnitudes, where u = 2⁻²⁴.

use ingraft_tensor::{Matrix, Tensor};

use super::encoder::Layer;
use super::{Activation, Encoder, InputScaling, Linear};
use crate::graph::Features;

/// The most terms for which [`bound_sum_error`] holds.
const MAX_TERM_COUNT: usize = 1 << 20;
/// An error this large may come with an overflow, after which nothing is bounded.
const MAX_FINITE_ERROR: f32 = 1e20;
/// The difference between two implementations of a function of one entry, such as tanh, whose
/// value is between −1 and 1.
pub(crate) const POINTWISE_ERROR: f32 = 16.0 * f32::EPSILON;

/// The most that two evaluations of a sum of `term_count` products differ, as a fraction of the sum
/// of their magnitudes. It has slack for four more operations, and for rounding in the bound itself.
pub(crate) fn bound_sum_error(term_count: usize) -> f32 {
    match term_count <= MAX_TERM_COUNT {
        true => 1.25 * f32::EPSILON * (term_count + 4) as f32,
        false => f32::INFINITY,
    }
}

/// What follows a dense layer.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Nonlinearity {
    /// x where it is positive, and this multiple of x elsewhere. 0 is ReLU, and 1 the identity.
    NegativeSlope(f32),
    Elu,
}

impl Nonlinearity {
    pub const RELU: Self = Self::NegativeSlope(0.0);
    pub const IDENTITY: Self = Self::NegativeSlope(1.0);

    fn apply_to_rows(self, rows: Tensor) -> Tensor {
        match self {
            Self::RELU => rows.relu(),
            Self::IDENTITY => rows,
            Self::NegativeSlope(slope) => rows.prelu(&Matrix::from_value(1, 1, slope).into()),
            Self::Elu => rows.elu(),
        }
    }

    /// The error of the output, for an `input` that has this `error`.
    fn propagate_error(self, input: f32, error: f32) -> f32 {
        match self {
            _ if error.is_nan() || error > MAX_FINITE_ERROR => f32::INFINITY,
            Self::NegativeSlope(slope) if input + error < 0.0 => slope.abs() * error,
            Self::NegativeSlope(slope) => slope.abs().max(1.0) * error,
            Self::Elu => error + POINTWISE_ERROR,
        }
    }
}

/// x ↦ nonlinearity((x − center) W + b)
#[derive(Clone, Debug)]
pub(crate) struct DenseLayer {
    /// It is not folded into b, since a column with a large mean would then lose its precision.
    pub center: Option<Tensor>,
    pub linear: Linear,
    pub nonlinearity: Nonlinearity,
}

/// Rows, with a bound on each entry's error unless they are exact.
#[derive(Clone)]
pub(crate) struct RoundedRows {
    pub values: Features,
    pub errors: Option<Matrix>,
}

impl DenseLayer {
    pub fn new(linear: Linear, nonlinearity: Nonlinearity) -> Self {
        Self { center: None, linear, nonlinearity }
    }

    fn center_rows(&self, rows: &Features) -> Features {
        match (&self.center, rows) {
            (None, _) => rows.clone(),
            (Some(center), Features::Dense(rows)) => Features::Dense(rows.clone() - center),
            (Some(center), Features::Sparse(rows)) => {
                Features::Dense(Tensor::from(rows.to_dense()) - center)
            }
        }
    }

    pub fn forward(&self, rows: &Features) -> Tensor {
        let Linear { weight, bias } = &self.linear;
        self.nonlinearity.apply_to_rows(self.center_rows(rows).matmul(weight) + bias)
    }

    /// The output with its errors. An input with no `errors` may have been divided by its row's sum.
    pub fn forward_with_errors(&self, input: &RoundedRows) -> (Matrix, Matrix) {
        let (Linear { weight, bias }, rows) = (&self.linear, self.center_rows(&input.values));
        let full_error = bound_sum_error(rows.cols());
        // A zero adds no error, unless the other evaluation may have a non-zero there.
        let bound_row_error = |row| bound_sum_error(2 * rows.row(row).count());
        let list_row_errors = || Vec::from_iter((0..rows.rows()).map(bound_row_error));
        let copy_dense = || rows.dense_rows(&Vec::from_iter(0..rows.rows()));
        let term_errors: Features = match (&rows, &input.errors) {
            (_, Some(errors)) => copy_dense()
                .zip(errors, |x, error| error + full_error * (x.abs() + 2.0 * error))
                .into(),
            (Features::Sparse(rows), None) => {
                let row_errors = list_row_errors();
                rows.map_values(|row, _, x| x.abs() * row_errors[row]).into()
            }
            (Features::Dense(_), None) => {
                let row_errors = Matrix::from_column(&list_row_errors());
                copy_dense().zip(&row_errors, |x, error| x.abs() * error).into()
            }
        };
        let errors = term_errors.matmul(&weight.matrix().clone().map(f32::abs).into());
        let errors = errors.into_matrix().zip(bias.matrix(), |sum, b| sum + full_error * b.abs());
        let (sums, nonlinearity) = (rows.matmul(weight) + bias, self.nonlinearity);
        let errors =
            errors.zip(sums.matrix(), |error, sum| nonlinearity.propagate_error(sum, error));
        (nonlinearity.apply_to_rows(sums).into_matrix(), errors)
    }
}

/// A function of each feature row alone. With no layers it is the identity.
#[derive(Clone, Debug)]
pub(crate) struct DenseStack {
    /// With `RowSum`, the first layer has no centre.
    pub input_scaling: InputScaling,
    pub layers: Vec<DenseLayer>,
}

impl DenseStack {
    pub const IDENTITY: Self = Self { input_scaling: InputScaling::None, layers: Vec::new() };

    /// What `encoder` computes for a node without edges.
    pub fn from_isolated_encoder(encoder: &Encoder) -> Self {
        let config = encoder.config();
        let convert_layer = |(index, layer): (usize, &Layer)| {
            let mut weight = match layer {
                Layer::Gcn(linear) => linear.weight.clone(),
                Layer::Gat(gat) => gat.combine_heads(gat.linear.weight.clone()),
                Layer::Sage(sage) => sage.root.clone(),
            };
            let mut bias = layer.get_linear().bias.clone();
            if let Some(norm) = encoder.norms.get(index) {
                (weight, bias) = (weight * &norm.compute_scale(), norm.normalize_frozen(bias));
            }
            let nonlinearity = match config.activation {
                _ if index >= config.count_activations() => Nonlinearity::IDENTITY,
                Activation::Relu => Nonlinearity::RELU,
                Activation::Prelu => Nonlinearity::NegativeSlope(encoder.get_slope(index).item()),
                Activation::Elu => Nonlinearity::Elu,
            };
            DenseLayer::new(Linear { weight, bias }, nonlinearity)
        };
        let layers = encoder.layers.iter().enumerate().map(convert_layer).collect();
        Self { input_scaling: config.input_scaling, layers }
    }

    fn scale_rows(&self, rows: &Features) -> Features {
        match (self.input_scaling, rows) {
            (InputScaling::None, _) => rows.clone(),
            (InputScaling::RowSum, Features::Sparse(_)) => rows.divide_by_row_sums(1.0),
            (InputScaling::RowSum, Features::Dense(rows)) => {
                let magnitudes = rows.clone().relu().mul_scalar(2.0) - rows;
                Features::Dense(rows.clone() * &magnitudes.sum_rows().clamp_min(1.0).recip())
            }
        }
    }

    /// The output for each of `rows`, with their gradients if they are dense.
    pub fn forward(&self, rows: &Features) -> Features {
        let apply_layer = |rows, layer: &DenseLayer| Features::Dense(layer.forward(&rows));
        self.layers.iter().fold(self.scale_rows(rows), apply_layer)
    }

    pub fn forward_with_errors(&self, rows: &Features) -> RoundedRows {
        let input = RoundedRows { values: self.scale_rows(rows), errors: None };
        self.layers.iter().fold(input, |rows, layer| {
            let (values, errors) = layer.forward_with_errors(&rows);
            RoundedRows { values: values.into(), errors: Some(errors) }
        })
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::*;
    use crate::graph::Graph;
    use crate::model::{Architecture, EncoderConfig};

    fn to_matrix(rows: &Features) -> Matrix {
        rows.dense_rows(&Vec::from_iter(0..rows.rows()))
    }

    #[test]
    fn a_stack_equals_its_encoder_on_nodes_without_edges() -> crate::Result<()> {
        let rows = Features::from(Matrix::draw_uniform(9, 12, 2.0, Seed::new(1)));
        for (architecture, activation, input_scaling) in [
            (Architecture::Gcn, Activation::Prelu, InputScaling::RowSum),
            (Architecture::Gat, Activation::Elu, InputScaling::None),
            (Architecture::Sage, Activation::Relu, InputScaling::None),
        ] {
            let config = EncoderConfig {
                activation,
                input_scaling,
                batch_norm_count: 1,
                ..EncoderConfig::new(architecture, vec![16, 8])
            };
            let mut encoder = Encoder::new(&config, 12, Seed::new(0))?;
            for tensor in encoder.get_state() {
                *tensor = tensor.clone().add_scalar(0.1);
            }
            let expected = encoder.embed_graph(&Graph::from_features(rows.clone()))?;
            let actual = to_matrix(&DenseStack::from_isolated_encoder(&encoder).forward(&rows));
            let errors = actual.zip(expected.matrix(), |first, second| (first - second).abs());
            assert!(errors.as_slice().iter().all(|&error| error < 1e-4), "{architecture}");
        }
        Ok(())
    }

    #[test]
    fn the_error_bound_covers_an_evaluation_in_f64() {
        let seed = Seed::new(2);
        let rows = Matrix::draw_uniform(50, 300, 1e4, seed);
        let mut layers = [(300, 40, 0), (40, 5, 1)].map(|(inputs, outputs, step)| {
            DenseLayer::new(
                Linear::new(inputs, outputs, seed.derive_step(step)),
                Nonlinearity::RELU,
            )
        });
        layers[1].nonlinearity = Nonlinearity::IDENTITY;
        let stack = DenseStack { layers: layers.to_vec(), ..DenseStack::IDENTITY };
        let RoundedRows { values, errors } = stack.forward_with_errors(&rows.clone().into());
        let (values, errors, mut max_ratio) = (to_matrix(&values), errors.unwrap(), 0.0f64);
        let apply_linear = |row: Vec<f64>, Linear { weight, bias }: &Linear| {
            Vec::from_iter((0..weight.cols()).map(|j| {
                let terms = row.iter().enumerate();
                terms.map(|(i, x)| x * f64::from(weight.matrix()[(i, j)])).sum::<f64>()
                    + f64::from(bias.matrix()[(0, j)])
            }))
        };
        for (index, row) in rows.iter_rows().enumerate() {
            let hidden = apply_linear(row.iter().map(|&x| x.into()).collect(), &layers[0].linear);
            let hidden = hidden.into_iter().map(|x| x.max(0.0)).collect();
            for (column, exact) in apply_linear(hidden, &layers[1].linear).into_iter().enumerate() {
                let error = (exact - f64::from(values[(index, column)])).abs();
                max_ratio = max_ratio.max(error / f64::from(errors[(index, column)]));
            }
        }
        assert!(max_ratio < 0.5 && max_ratio > 1e-5, "{max_ratio}");
    }
}
