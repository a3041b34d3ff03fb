//! GCBA's defence by random subsampling (Zhang et al. 2023): each epoch of pre-training sees a new
//! random subset of the nodes and of the feature columns.

use std::sync::Arc;

use super::{DefendedModel, DefenseMethod};
use crate::Result;
use crate::train::{Pipeline, TrainingConfig, TrainingData};

pub(crate) struct Subsample {
    pub keep_ratio: f64,
}

impl DefenseMethod for Subsample {
    fn configure_training(&self, config: &mut TrainingConfig) {
        config.keep_ratio = Some(self.keep_ratio);
    }

    fn filter_training_data(&self, data: TrainingData) -> Result<TrainingData> {
        Ok(data)
    }

    fn wrap_model(self: Arc<Self>, pipeline: Pipeline, _: &TrainingData) -> Result<DefendedModel> {
        Ok(pipeline.into())
    }
}
