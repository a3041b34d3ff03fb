//! Dense layers.

use ingraft_tensor::{Matrix, Module, Seed, Tensor};

/// x ↦ x W + b
#[derive(Clone, Debug)]
pub struct Linear {
    /// W, with a row for each input. PyTorch stores its transpose.
    pub weight: Tensor,
    /// b, as one row.
    pub bias: Tensor,
}

impl Linear {
    /// Weights and bias uniform on ±1/√`inputs`, as PyTorch initialises them.
    pub fn new(inputs: usize, outputs: usize, seed: Seed) -> Self {
        let draw = |rows, name| {
            Matrix::draw_uniform(rows, outputs, (inputs as f32).sqrt().recip(), seed.stream(name))
                .into()
        };
        Self { weight: draw(inputs, "weight"), bias: draw(1, "bias") }
    }

    /// The identity map.
    pub(crate) fn create_identity(width: usize) -> Self {
        Self {
            weight: Matrix::from_fn(width, width, |i, j| (i == j).into()).into(),
            bias: Matrix::zeros(1, width).into(),
        }
    }

    /// Applies the layer to each row.
    pub fn forward(&self, rows: &Tensor) -> Tensor {
        rows.matmul(&self.weight) + &self.bias
    }

    /// The largest output for each row.
    pub fn classify_rows(&self, rows: &Tensor) -> Vec<usize> {
        self.forward(rows).matrix().argmax_rows()
    }
}

impl Module for Linear {
    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        vec![&mut self.weight, &mut self.bias]
    }
}

/// Dense layers with an activation between them and none after the last.
#[derive(Clone, Debug)]
pub(crate) struct Mlp {
    pub layers: Vec<Linear>,
    activation: fn(Tensor) -> Tensor,
}

impl Mlp {
    /// `widths` starts with that of the input.
    pub fn new(widths: &[usize], activation: fn(Tensor) -> Tensor, seed: Seed) -> Self {
        let layers = widths
            .windows(2)
            .enumerate()
            .map(|(index, pair)| Linear::new(pair[0], pair[1], seed.derive_step(index)));
        Self { layers: layers.collect(), activation }
    }

    pub fn forward(&self, rows: &Tensor) -> Tensor {
        self.forward_with(|weight| rows.matmul(weight))
    }

    /// For an input that is known only by its `product` with the first weights.
    pub fn forward_with(&self, product: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
        let first = product(&self.layers[0].weight) + &self.layers[0].bias;
        self.layers[1..]
            .iter()
            .fold(first, |hidden, layer| layer.forward(&(self.activation)(hidden)))
    }
}

impl Module for Mlp {
    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        self.layers.iter_mut().flat_map(Linear::parameters_mut).collect()
    }
}
