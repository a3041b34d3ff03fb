//! A defence that is one function, which cleans each graph before the model sees it.

use std::sync::Arc;

use super::{DefendedModel, DefenseMethod};
use crate::Result;
use crate::graph::{Graph, LabeledNodes};
use crate::train::{Pipeline, TrainingConfig, TrainingData};

/// Takes a graph with its training and validation nodes. Returns the same nodes with other edges or
/// features, and the training nodes whose labels it rejects.
pub type DefenseFn =
    dyn Fn(&Graph, [&LabeledNodes; 2]) -> Result<(Graph, Vec<usize>)> + Send + Sync;

pub(crate) struct GraphCleaner(pub Arc<DefenseFn>);

impl DefenseMethod for GraphCleaner {
    fn configure_training(&self, _: &mut TrainingConfig) {}

    fn filter_training_data(&self, data: TrainingData) -> Result<TrainingData> {
        let (graph, removed_nodes) = self.0(&data.graph, [&data.train, &data.validation])?;
        Ok(TrainingData { graph, ..data }.remove_labels(removed_nodes))
    }

    fn wrap_model(
        self: Arc<Self>,
        pipeline: Pipeline,
        data: &TrainingData,
    ) -> Result<DefendedModel> {
        Ok(DefendedModel::with_test_time_filter(self, pipeline, data))
    }
}
