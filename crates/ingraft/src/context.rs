//! The seed, device, precision and progress reporting that trainers and attacks run with.

use ingraft_tensor::{Device, Precision, Seed};

use crate::Progress;

/// The inputs of a computation that are neither its data nor its method's settings.
#[derive(Clone)]
pub struct RunContext {
    /// The source of its random values.
    pub seed: Seed,
    /// The device for training. Trained models are returned on the CPU.
    pub device: Device,
    /// The lowest precision that wide dense products in training may use.
    pub precision: Precision,
    /// Receives its steps, and can cancel it.
    pub progress: Progress,
}

impl RunContext {
    /// A context on the CPU, in `f32`, that reports no progress.
    pub fn new(seed: Seed) -> Self {
        Self { seed, device: Device::Cpu, precision: Precision::F32, progress: Progress::default() }
    }

    /// A copy with another `seed`.
    pub fn with_seed(&self, seed: Seed) -> Self {
        Self { seed, ..self.clone() }
    }

    /// A copy whose seed is the stream `name` of this one's.
    pub fn with_stream(&self, name: &str) -> Self {
        self.with_seed(self.seed.stream(name))
    }

    /// A copy that reports its steps as the part `name` of the current stage.
    pub fn with_stage(&self, name: &str) -> Self {
        Self { progress: self.progress.with_stage(name), ..self.clone() }
    }

    /// A copy for a model whose layers have no GPU version.
    pub(crate) fn on_cpu(&self) -> Self {
        Self { device: Device::Cpu, ..self.clone() }
    }

    /// A copy that reports no steps of its own, for work that is one step of something else.
    pub(crate) fn as_single_step(&self) -> Self {
        Self { progress: self.progress.as_single_step(), ..self.clone() }
    }

    /// The precision of this context if `device` supports it, and otherwise `f32`.
    pub fn select_precision(&self, device: Device) -> Precision {
        if device.supports_precision(self.precision) { self.precision } else { Precision::F32 }
    }
}
