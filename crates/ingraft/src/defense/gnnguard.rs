//! GNNGuard (Zhang and Zitnik 2020). The edge weights are part of each layer, in `model/gnnguard.rs`.

use std::sync::Arc;

use super::{DefendedModel, DefenseMethod};
use crate::Result;
use crate::error::ensure;
use crate::graph::{FeatureKind, Graph};
use crate::train::{Pipeline, TrainingConfig, TrainingData};

pub(crate) struct GnnGuard(());

impl GnnGuard {
    pub fn new(graph: &Graph) -> Result<Self> {
        ensure!(
            graph.kind() != FeatureKind::None,
            NotApplicable,
            "the gnnguard defence compares features, and this graph has none"
        );
        Ok(Self(()))
    }
}

impl DefenseMethod for GnnGuard {
    fn configure_training(&self, config: &mut TrainingConfig) {
        config.gnnguard = true;
    }

    fn filter_training_data(&self, data: TrainingData) -> Result<TrainingData> {
        Ok(data)
    }

    fn wrap_model(self: Arc<Self>, pipeline: Pipeline, _: &TrainingData) -> Result<DefendedModel> {
        Ok(pipeline.into())
    }
}
