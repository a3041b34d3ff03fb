//! A stack of message-passing layers.

use std::ops::Range;

use ingraft_tensor::{Device, DeviceError, Matrix, Module, Seed, Tensor};

use super::batch_norm::BatchNorm;
use super::gat::Gat;
use super::sage::Sage;
use super::{
    Activation, Architecture, EncoderConfig, Input, Linear, MessagePassingPlan, ReceptiveField, gcn,
};
use crate::error::ensure;
use crate::graph::Graph;
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(super) enum Layer {
    Gcn(Linear),
    Gat(Gat),
    Sage(Sage),
}

/// A graph neural network. It gives embeddings, or class scores if it was trained with labels.
#[derive(Clone, Debug)]
pub struct Encoder {
    config: EncoderConfig,
    pub(super) layers: Vec<Layer>,
    /// The batch normalisations of the first layers.
    pub(super) norms: Vec<BatchNorm>,
    /// PReLU's slopes: one for each layer, or one for all. Other activations have none.
    pub(super) slopes: Vec<Tensor>,
}

/// The dropout of one training step.
#[derive(Clone, Copy)]
pub(crate) struct Dropout {
    pub rate: f32,
    pub seed: Seed,
}

impl Layer {
    pub fn get_linear(&self) -> &Linear {
        match self {
            Self::Gcn(linear)
            | Self::Gat(Gat { linear, .. })
            | Self::Sage(Sage { neighbours: linear, .. }) => linear,
        }
    }

    /// The weight, the bias, then any other tensors.
    fn get_state(&mut self) -> Vec<&mut Tensor> {
        let (linear, others) = match self {
            Self::Gcn(linear) => (linear, Default::default()),
            Self::Gat(Gat { linear, attention }) => (linear, &mut attention[..]),
            Self::Sage(Sage { neighbours, root }) => (neighbours, std::slice::from_mut(root)),
        };
        linear.parameters_mut().into_iter().chain(others).collect()
    }
}

impl Encoder {
    /// An untrained encoder for rows of `features` columns, initialised as in PyTorch Geometric.
    pub fn new(config: &EncoderConfig, features: usize, seed: Seed) -> Result<Self> {
        config.check_shape()?;
        let inputs = std::iter::once(features).chain(config.widths.iter().copied());
        let layer = |(index, (inputs, &outputs))| match config.architecture {
            Architecture::Gcn => {
                Layer::Gcn(gcn::create_layer(inputs, outputs, seed.derive_step(index)))
            }
            Architecture::Gat => {
                Layer::Gat(Gat::new(inputs, outputs, config.heads[index], seed.derive_step(index)))
            }
            Architecture::Sage => Layer::Sage(Sage::new(inputs, outputs, seed.derive_step(index))),
        };
        let layers = inputs.zip(&config.widths).enumerate().map(layer).collect();
        let normalized_widths = &config.widths[..config.batch_norm_count];
        let norms = normalized_widths.iter().map(|&width| BatchNorm::new(width)).collect();
        let slope_count = match config.activation {
            Activation::Prelu if config.slope_per_layer => config.count_activations().max(1),
            Activation::Prelu => 1,
            Activation::Relu | Activation::Elu => 0,
        };
        let slopes = vec![Matrix::from_value(1, 1, 0.25).into(); slope_count];
        Ok(Self { config: config.clone(), layers, norms, slopes })
    }

    /// Its shape.
    pub fn config(&self) -> &EncoderConfig {
        &self.config
    }

    /// The number of feature columns that it takes.
    pub fn get_feature_count(&self) -> usize {
        self.layers[0].get_linear().weight.rows()
    }

    /// The number of columns in its output.
    pub fn get_output_width(&self) -> usize {
        self.config.widths[self.layers.len() - 1]
    }

    /// Fails unless it takes the features of `graph`.
    pub(super) fn check_features(&self, graph: &Graph) -> Result<()> {
        let (expected, found) = (self.get_feature_count(), graph.features().cols());
        ensure!(
            expected == found,
            Invalid,
            "the encoder takes {expected} features, but the graph has {found}"
        );
        Ok(())
    }

    /// A row of output for each node of `graph`.
    pub fn embed_graph(&self, graph: &Graph) -> Result<Tensor> {
        self.check_features(graph)?;
        let embeddings = self.embed_field(&ReceptiveField::from_graph(&self.config, graph));
        if embeddings.matrix().is_finite() { Ok(embeddings) } else { Err(Error::Diverged) }
    }

    pub(crate) fn embed_field(&self, field: &ReceptiveField) -> Tensor {
        self.forward(&field.input, &field.message_passing, None)
    }

    /// `dropout` applies to the hidden layers and, for GAT, also to the input and the attention.
    pub(crate) fn forward(
        &self,
        input: &Input,
        message_passing: &MessagePassingPlan,
        dropout: Option<Dropout>,
    ) -> Tensor {
        self.forward_layers(0..self.layers.len(), input, message_passing, dropout)
    }

    /// [`forward`](Self::forward) through only `layers`, which `message_passing` is planned for.
    pub(super) fn forward_layers(
        &self,
        layers: Range<usize>,
        input: &Input,
        message_passing: &MessagePassingPlan,
        dropout: Option<Dropout>,
    ) -> Tensor {
        self.run_layers(layers, input, message_passing, dropout, |index, output| {
            self.finish_layer(index, output)
        })
    }

    /// The training pass over `view_count` views of equal size, one after another. Batch
    /// normalisation uses each view's own statistics, and updates the running ones.
    pub(crate) fn forward_views(
        &mut self,
        input: &Input,
        message_passing: &MessagePassingPlan,
        view_count: usize,
    ) -> Result<Tensor, DeviceError> {
        let mut norms = std::mem::take(&mut self.norms);
        let layers = 0..self.layers.len();
        let embeddings =
            self.run_layers(layers, input, message_passing, None, |index, mut output| {
                if let Some(norm) = norms.get_mut(index) {
                    output = norm.normalize_batches(output, view_count);
                }
                self.apply_activation(index, output)
            });
        self.norms = norms;
        self.norms.iter().try_for_each(BatchNorm::check_statistics)?;
        Ok(embeddings)
    }

    /// Passes messages through each of `layers`, and its index and output through `finish_layer`.
    fn run_layers(
        &self,
        layers: Range<usize>,
        input: &Input,
        message_passing: &MessagePassingPlan,
        dropout: Option<Dropout>,
        mut finish_layer: impl FnMut(usize, Tensor) -> Tensor,
    ) -> Tensor {
        let (mut input, mut message_passing, mut index) =
            (input.clone(), message_passing.clone(), layers.start);
        loop {
            let adjacency = message_passing.take_next_layer(self.config.architecture, &input);
            let dropout =
                dropout.map(|dropout| Dropout { seed: dropout.seed.derive_step(index), ..dropout });
            if let Some(Dropout { rate, seed }) =
                dropout.filter(|_| index > 0 || self.config.architecture == Architecture::Gat)
            {
                input = input.apply_dropout(rate, seed);
            }
            let output = match &self.layers[index] {
                Layer::Gcn(layer) => gcn::forward_layer(layer, &input, &adjacency),
                Layer::Gat(layer) => layer.forward(&input, &adjacency, dropout),
                Layer::Sage(layer) => layer.forward(&input, &adjacency),
            };
            let output = finish_layer(index, output);
            index += 1;
            if index == layers.end {
                return message_passing.select_outputs(output);
            }
            input = output.into();
        }
    }

    /// Applies the frozen batch normalisation and the activation that follow layer `index`, if any.
    /// Each row is mapped by itself.
    pub(crate) fn finish_layer(&self, index: usize, mut output: Tensor) -> Tensor {
        if let Some(norm) = self.norms.get(index) {
            output = norm.normalize_frozen(output);
        }
        self.apply_activation(index, output)
    }

    fn apply_activation(&self, index: usize, output: Tensor) -> Tensor {
        match self.config.activation {
            _ if index >= self.config.count_activations() => output,
            Activation::Relu => output.relu(),
            Activation::Prelu => output.prelu(self.get_slope(index)),
            Activation::Elu => output.elu(),
        }
    }

    /// The slope of the PReLU that follows layer `index`.
    pub(super) fn get_slope(&self, index: usize) -> &Tensor {
        &self.slopes[index.min(self.slopes.len() - 1)]
    }

    /// The weight and bias that layer `index` applies to its neighbours' rows.
    pub(crate) fn get_linear(&self, index: usize) -> &Linear {
        self.layers[index].get_linear()
    }

    /// The product with `last` of the matrix that the encoder would be without its biases, its
    /// activations and the graph.
    pub(crate) fn multiply_linearized(&self, last: &Matrix) -> Matrix {
        self.layers.iter().enumerate().rev().fold(last.clone(), |product, (index, layer)| {
            let mut weight = match layer {
                Layer::Gcn(linear) => linear.weight.clone(),
                Layer::Gat(gat) => gat.combine_heads(gat.linear.weight.clone()),
                Layer::Sage(sage) => sage.neighbours.weight.clone() + &sage.root,
            };
            if let Some(norm) = self.norms.get(index) {
                weight = weight * &norm.compute_scale();
            }
            weight.matrix().matmul(&product)
        })
    }

    /// Every tensor, whether or not it is a parameter: the layers', the batch normalisations', then
    /// the slopes.
    pub(crate) fn get_state(&mut self) -> Vec<&mut Tensor> {
        let layers = self.layers.iter_mut().flat_map(Layer::get_state);
        let norms = self.norms.iter_mut().flat_map(BatchNorm::get_state);
        layers.chain(norms).chain(&mut self.slopes).collect()
    }
}

impl Module for Encoder {
    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        let mut parameters = Vec::new();
        for (index, layer) in self.layers.iter_mut().enumerate() {
            let mut tensors = layer.get_state();
            // Batch normalisation cancels the bias, whose gradient is then only rounding error.
            if index < self.norms.len() {
                tensors.remove(1);
            }
            parameters.extend(tensors);
        }
        parameters
            .extend(self.norms.iter_mut().flat_map(|norm| [&mut norm.weight, &mut norm.bias]));
        parameters.extend(self.slopes.iter_mut().take(self.config.count_activations()));
        parameters
    }

    /// Also moves the tensors that are not parameters.
    fn to_device(&self, device: Device) -> Result<Self, DeviceError> {
        let mut moved = self.clone();
        for tensor in moved.get_state() {
            *tensor = tensor.detach().to_device(device)?;
        }
        Ok(moved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Features;

    #[test]
    fn linearized_encoder_includes_batch_norm_scales() {
        let config = EncoderConfig {
            activation: Activation::Prelu,
            batch_norm_count: 2,
            ..EncoderConfig::new(Architecture::Gcn, vec![4, 3])
        };
        let mut encoder = Encoder::new(&config, 5, Seed::new(0)).unwrap();
        // With a slope of 1, no biases and no edges, the encoder is linear.
        encoder.slopes[0] = Matrix::from_value(1, 1, 1.0).into();
        for norm in &mut encoder.norms {
            let ramp = Matrix::from_fn(1, norm.weight.cols(), |_, column| 2.0 + column as f32);
            (norm.weight, norm.running_variance) = (ramp.clone().into(), ramp.into());
        }
        let identity = |size| Linear::create_identity(size).weight;
        let graph = Graph::new(5, &[], Some(Features::Dense(identity(5)))).unwrap();
        let expected = encoder.embed_graph(&graph).unwrap();
        let error = Tensor::from(encoder.multiply_linearized(identity(3).matrix())) - &expected;
        assert!(error.dot(&error).item() < 1e-8 * expected.dot(&expected).item());
    }
}
