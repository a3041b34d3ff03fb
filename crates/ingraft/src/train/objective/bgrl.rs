//! BGRL: *Large-Scale Representation Learning on Graphs via Bootstrapping* (Thakoor et al., ICLR
//! 2022).
//!
//! The trained encoder and a predictor give q₁ and q₂ on the two views, and a target encoder
//! without gradients gives y₁ and y₂:
//!
//! ```text
//! L = 2 − mean cos(q₁, y₂) − mean cos(q₂, y₁)
//! ```
//!
//! After each step, target ← τ · target + (1 − τ) · encoder, where τ rises to 1 along a half cosine.
//!
//! Departures: the default is 150 epochs in place of 10,000, with the schedules scaled to fit. To
//! learn in so few, it has a higher learning rate, and pairs a heavily augmented view with the
//! unchanged graph. A layer's bias stays 0, because the batch normalisation after it cancels it.

use ingraft_tensor::{Matrix, Module, Precision, Tensor};

use super::{Objective, ObjectiveConfig, TrainingStep};
use crate::model::{Encoder, Linear};
use crate::train::optimizer::compute_cosine_decay;
use crate::{Result, RunContext};

/// The objective of BGRL: predict a moving average of the encoder on the other view.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bgrl {
    /// The width of the predictor's hidden layer.
    pub predictor_width: usize,
    /// τ at the first step: the fraction of the target's weights that an update keeps.
    pub target_momentum: f32,
}

struct BgrlObjective {
    target_momentum: f32,
    target: Encoder,
    precision: Precision,
    predictor: [Linear; 2],
    /// The slope of the PReLU between the predictor's layers.
    predictor_slope: Tensor,
}

impl ObjectiveConfig for Bgrl {
    fn create_objective(
        &self,
        encoder: &Encoder,
        context: &RunContext,
    ) -> Result<Box<dyn Objective>> {
        let (width, seed) = (encoder.get_output_width(), context.seed.stream("predictor"));
        // As in the authors' program, the target starts from its own random weights.
        let target = Encoder::new(
            encoder.config(),
            encoder.get_feature_count(),
            context.seed.stream("target"),
        )?;
        Ok(Box::new(BgrlObjective {
            target_momentum: self.target_momentum,
            target: target.to_device(context.device)?,
            precision: context.select_precision(context.device),
            predictor: [
                Linear::new(width, self.predictor_width, seed.derive_step(0)),
                Linear::new(self.predictor_width, width, seed.derive_step(1)),
            ],
            predictor_slope: Matrix::from_value(1, 1, 0.25).into(),
        }))
    }
}

impl Objective for BgrlObjective {
    fn compute_loss(&mut self, encoder: &mut Encoder, step: &TrainingStep) -> Result<Tensor> {
        let views = step.draw_views()?;
        // Only variables are multiplied in a lower precision. No gradient may reach them, nor a
        // poisoner's trigger through them.
        let mut target = self.target.to_trainable(self.precision);
        let targets = views.embed_nodes(&mut target)?.detach().normalize_rows();
        drop(target);
        let node_count = targets.rows() / 2;
        let swapped_targets =
            [node_count, 0].map(|first| targets.slice_rows(first..first + node_count));
        let [hidden_layer, output_layer] = &self.predictor;
        let hidden =
            hidden_layer.forward(&views.embed_nodes(encoder)?).prelu(&self.predictor_slope);
        let predictions = output_layer.forward(&hidden).normalize_rows();
        let cosine_sum = predictions.dot(&Tensor::stack_rows(&swapped_targets));
        Ok(cosine_sum.mul_scalar(-1.0 / node_count as f32).add_scalar(2.0))
    }

    fn get_parameters(&mut self) -> Vec<&mut Tensor> {
        let layers = self.predictor.iter_mut().flat_map(Linear::parameters_mut);
        layers.chain([&mut self.predictor_slope]).collect()
    }

    fn finish_step(&mut self, encoder: &Encoder, step: &TrainingStep) -> Result<()> {
        let rate = (1.0 - self.target_momentum) * compute_cosine_decay(step.index, step.step_count);
        // As a matrix the rate is data, so that every step is the same graph of kernels on a GPU.
        let rate = Tensor::from(Matrix::from_value(1, 1, rate));
        for (target, online) in self.target.parameters_mut().into_iter().zip(encoder.list_weights())
        {
            *target = (online.detach() - &*target) * &rate + &*target;
            target.matrix().check()?;
        }
        Ok(())
    }
}
