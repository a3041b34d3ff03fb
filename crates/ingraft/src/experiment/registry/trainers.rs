//! The defences that replace supervised training, each with its published defaults.

use std::sync::Arc;

use crate::defense::{AdversarialTraining, PaperGnnGuard, Rigbd, SoftMedianGdc};
use crate::train::{ModelTrainer, Supervised};

#[derive(Clone, Copy)]
pub(in crate::experiment) struct TrainerSpec {
    pub set_defaults: fn(Supervised) -> Supervised,
    pub create_trainer: fn(Supervised) -> Arc<dyn ModelTrainer>,
    /// Whether it reads `--architecture`. Otherwise it is a GCN.
    pub has_any_architecture: bool,
}

impl TrainerSpec {
    pub const PLAIN: Self = Self {
        set_defaults: |settings| settings,
        create_trainer: |settings| Arc::new(settings),
        has_any_architecture: true,
    };
    pub(super) const SOFT_MEDIAN_GDC: Self = Self {
        set_defaults: |settings| Supervised {
            width: 64,
            weight_decay: 1e-3,
            early_stopping_epochs: Some(50),
            ..settings
        },
        create_trainer: |settings| Arc::new(SoftMedianGdc(settings)),
        has_any_architecture: false,
    };
    pub(super) const GNNGUARD_PAPER: Self = Self {
        create_trainer: |settings| Arc::new(PaperGnnGuard(settings)),
        has_any_architecture: false,
        ..Self::PLAIN
    };
    pub(super) const ADVERSARIAL_TRAINING: Self =
        Self { create_trainer: |settings| Arc::new(AdversarialTraining(settings)), ..Self::PLAIN };
    pub(super) const RIGBD: Self = Self {
        set_defaults: |settings| Supervised { width: 64, epochs: 400, ..settings },
        create_trainer: |settings| Arc::new(Rigbd(settings)),
        has_any_architecture: false,
    };
}
