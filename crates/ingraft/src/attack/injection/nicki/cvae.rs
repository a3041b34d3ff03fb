//! The conditional VAE (Sohn, Lee and Yan 2015) that gives NICKI-hide its target features.
//!
//! ```text
//! encoder: [x ; class] → 400, ELU → μ and ln σ², 20 each;      ζ = μ + σ ⊙ ε
//! decoder: [ζ ; class] → 400, ELU → features, sigmoid
//! loss = binary cross-entropy + KL
//! ```
//!
//! The authors' program averages the first term and sums the second, so its decoder learns to
//! ignore ζ; here both are summed for each node. It takes 500 epochs at a rate of 1e-5. We take a
//! fixed number of steps at Adam's default learning rate, so that the cost does not grow with the
//! graph. The decoder starts from the mean row, which it would otherwise take most of them to learn.

use ingraft_tensor::{Adam, Csr, Device, Matrix, Module, Seed, Tensor};
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::attack::injection::PseudoLabeledInput;
use crate::graph::{FeatureRange, Features};
use crate::model::{Linear, Mlp};
use crate::{Result, RunContext};

const HIDDEN_WIDTH: usize = 400;
const LATENT_WIDTH: usize = 20;
const BATCH_SIZE: usize = 64;
const STEP_COUNT: usize = 250;
const LEARNING_RATE: f32 = 1e-3;

#[derive(Clone)]
struct Cvae {
    encoder: Linear,
    mean: Linear,
    log_variance: Linear,
    decoder: Mlp,
    /// The rows of the encoder's and the decoder's first weights that the one-hot class selects.
    class_weights: [Tensor; 2],
}

impl Module for Cvae {
    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        let heads = [&mut self.encoder, &mut self.mean, &mut self.log_variance]
            .into_iter()
            .flat_map(Linear::parameters_mut);
        heads.chain(self.decoder.parameters_mut()).chain(&mut self.class_weights).collect()
    }
}

impl Cvae {
    /// `mean_row` has values between 0 and 1.
    fn new(mean_row: Matrix, class_count: usize, seed: Seed) -> Self {
        let column_count = mean_row.cols();
        let widths = [LATENT_WIDTH, HIDDEN_WIDTH, column_count];
        let mut decoder = Mlp::new(&widths, Tensor::elu, seed.derive_step(3));
        decoder.layers[1].bias = mean_row.map(|mean| ((mean + 1e-4) / (1.0001 - mean)).ln()).into();
        let create_class_weights = |input_width: usize, step| {
            Matrix::draw_uniform(
                class_count,
                HIDDEN_WIDTH,
                ((input_width + class_count) as f32).sqrt().recip(),
                seed.derive_step(step),
            )
            .into()
        };
        Self {
            encoder: Linear::new(column_count, HIDDEN_WIDTH, seed.derive_step(0)),
            mean: Linear::new(HIDDEN_WIDTH, LATENT_WIDTH, seed.derive_step(1)),
            log_variance: Linear::new(HIDDEN_WIDTH, LATENT_WIDTH, seed.derive_step(2)),
            decoder,
            class_weights: [
                create_class_weights(column_count, 4),
                create_class_weights(LATENT_WIDTH, 5),
            ],
        }
    }

    fn decode_logits(&self, latent: &Tensor, classes: &[usize]) -> Tensor {
        self.decoder.forward_with(|weight| {
            latent.matmul(weight) + &self.class_weights[1].gather_rows(classes.iter().copied())
        })
    }

    fn compute_loss(&self, rows: &Matrix, classes: &[usize], noise: &Tensor) -> Tensor {
        let projected =
            Features::from(Csr::from_dense(rows)).matmul(&self.encoder.weight) + &self.encoder.bias;
        let hidden =
            (projected + &self.class_weights[0].gather_rows(classes.iter().copied())).elu();
        let (mean, log_variance) = (self.mean.forward(&hidden), self.log_variance.forward(&hidden));
        let latent = log_variance.clone().mul_scalar(0.5).exp() * noise + &mean;
        let divergence = (log_variance.clone().exp() - &log_variance + &(mean.clone() * &mean))
            .add_scalar(-1.0)
            .sum()
            .mul_scalar(0.5);
        (self.decode_logits(&latent, classes).binary_cross_entropy(rows) + &divergence)
            .mul_scalar(1.0 / classes.len() as f32)
    }
}

/// A row that resembles the base class for each injected node, with values between 0 and 1.
pub(super) fn generate_features(
    input: &PseudoLabeledInput,
    context: &RunContext,
) -> Result<Tensor> {
    let (seed, precision) = (context.seed, context.select_precision(Device::Cpu));
    let (graph, range) = (input.graph, FeatureRange::from_graph(input.graph));
    let (mut batch_rng, mut noise_rng) =
        (seed.stream("batches").create_rng(), seed.stream("noise").create_rng());
    let mut sample_noise = |rows| {
        Tensor::from(Matrix::from_fn(rows, LATENT_WIDTH, |_, _| noise_rng.sample(StandardNormal)))
    };
    let mean_row = Matrix::from_row(&graph.features().compute_mean_row(0..graph.nodes()));
    let mean_row = range.to_unit(mean_row.into()).into_matrix().map(|mean| mean.clamp(0.0, 1.0));
    let (mut model, mut optimizer) = (
        Cvae::new(mean_row, input.class_count, seed).to_trainable(precision),
        Adam::new(LEARNING_RATE),
    );
    for step in context.progress.steps(STEP_COUNT) {
        step?;
        let nodes: Vec<usize> =
            (0..BATCH_SIZE).map(|_| batch_rng.random_range(0..graph.nodes())).collect();
        let classes: Vec<usize> = nodes.iter().map(|&node| input.labels[node]).collect();
        let rows = range.to_unit(graph.features().dense_rows(&nodes).into());
        let gradients =
            model.compute_loss(rows.matrix(), &classes, &sample_noise(BATCH_SIZE)).backward()?;
        optimizer.step(model.parameters_mut(), &gradients)?;
    }
    let injected_count = input.budget.nodes;
    Ok(model
        .to_frozen()
        .decode_logits(&sample_noise(injected_count), &vec![input.base; injected_count])
        .sigmoid())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attack::injection::tests::with_test_input;

    #[test]
    fn samples_are_nearest_to_the_class_that_they_are_decoded_for() {
        with_test_input(|input| {
            let features = input.graph.features();
            let overall_mean = Matrix::from_row(&features.compute_mean_row(0..features.rows()));
            let compute_direction = |row: Matrix| {
                Tensor::from(row.zip(&overall_mean, |value, mean| value - mean)).normalize_rows()
            };
            let centroids = Vec::from_iter((0..input.class_count).map(|class| {
                let nodes = input.list_class_nodes(class).into_iter();
                compute_direction(Matrix::from_row(&features.compute_mean_row(nodes)))
            }));
            for base in [0, 2] {
                let mut input = PseudoLabeledInput::new(input).unwrap();
                (input.inner.base, input.inner.budget.nodes) = (base, 20);
                let rows = generate_features(&input, &RunContext::new(Seed::new(0))).unwrap();
                // The last row is the mean of the samples, which is what NICKI-hide uses.
                let rows = Tensor::stack_rows(&[rows.clone(), rows.mean_row()]).into_matrix();
                let cosines =
                    compute_direction(rows).matmul(&Tensor::stack_rows(&centroids).transpose());
                let classes = cosines.matrix().argmax_rows();
                let base_count = classes.iter().filter(|&&class| class == base).count();
                assert!(base_count > 11 && classes[20] == base, "{classes:?}");
            }
        });
    }
}
