//! The [`Objective`] trait, and one module for each pre-training loss.

mod bgrl;
mod cca;
mod dgi;
mod info_nce;

pub use bgrl::Bgrl;
pub use cca::Cca;
pub use dgi::Dgi;
pub use info_nce::InfoNce;

use std::fmt::Debug;

use ingraft_tensor::{Device, Seed, Tensor};

use super::{ViewPair, Views};
use crate::model::{Encoder, EncoderConfig, Input};
use crate::{Result, RunContext};

/// The hyperparameters of an [`Objective`]. The `Debug` text must show all of them, because it
/// identifies a trained encoder in the cache.
pub trait ObjectiveConfig: Debug + Send + Sync {
    /// Initialises the objective for one training run of the untrained `encoder`.
    fn create_objective(
        &self,
        encoder: &Encoder,
        context: &RunContext,
    ) -> Result<Box<dyn Objective>>;
}

/// A self-supervised loss, with the heads and other state that it needs during one training run.
pub trait Objective: Send {
    /// Returns the 1 × 1 loss of `step`. It must depend on every parameter of `encoder` and of the
    /// objective.
    fn compute_loss(&mut self, encoder: &mut Encoder, step: &TrainingStep) -> Result<Tensor>;

    /// The weights that are optimised together with the encoder's, always in the same order. Before
    /// the first step, the trainer moves them to its device and makes them variables.
    fn get_parameters(&mut self) -> Vec<&mut Tensor> {
        Vec::new()
    }

    /// Called after the optimiser has updated `encoder`.
    fn finish_step(&mut self, _encoder: &Encoder, _step: &TrainingStep) -> Result<()> {
        Ok(())
    }
}

/// The data of one optimiser step.
pub struct TrainingStep<'a> {
    /// The seed of this step's random values.
    pub seed: Seed,
    /// The number of steps before this one.
    pub index: usize,
    /// The maximum number of steps in the run.
    pub step_count: usize,
    pub(super) config: &'a EncoderConfig,
    pub(super) device: Device,
    pub(super) features: &'a Input,
    pub(super) views: &'a Views,
}

impl TrainingStep<'_> {
    /// Draws this step's two augmented views of the graph.
    pub fn draw_views(&self) -> Result<ViewPair<'_>> {
        Ok(self.views.draw_pair(self.features, self.config, self.device, self.seed)?)
    }
}
