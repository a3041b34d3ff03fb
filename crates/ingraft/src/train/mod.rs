//! Fitting models: with labels, self-supervised, and the linear probe on top of a frozen encoder.

mod best_model;
mod centrality;
mod external;
pub(crate) mod logistic;
pub mod objective;
mod optimizer;
mod pretraining;
pub mod probe;
#[cfg(test)]
mod reference;
mod supervised;
mod trainer;
mod views;

pub use centrality::Centrality;
pub(crate) use external::ExternalTrainer;
pub use objective::{Objective, ObjectiveConfig, TrainingStep};
pub use optimizer::OptimizerConfig;
pub use pretraining::Pretraining;
pub(crate) use pretraining::Trainer;
pub use supervised::Supervised;
pub use trainer::{ModelTrainer, Pipeline, TrainingConfig, TrainingData};
pub(crate) use views::Views;
pub use views::{Augmentation, ViewPair};

use ingraft_tensor::Device;

/// Whether a loop should read its state after `step_count` steps. That makes the host wait for a
/// GPU, so there it is rare, and only bounds how far the host runs ahead.
pub(crate) fn is_polling_step(device: Device, step_count: usize) -> bool {
    const GPU_POLLING_INTERVAL: usize = 32;
    device == Device::Cpu || step_count.is_multiple_of(GPU_POLLING_INTERVAL)
}
