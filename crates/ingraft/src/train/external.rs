//! The caller's own training function.

use std::sync::Arc;

use super::{ModelTrainer, TrainingData};
use crate::graph::Graph;
use crate::model::{ExternalInterface, FitFn, NodeModel};
use crate::{Result, RunContext};

#[derive(Clone)]
pub(crate) struct ExternalTrainer {
    pub interface: ExternalInterface,
    pub function: Arc<FitFn>,
    /// The graph on which trained models will meet triggers, if they will.
    pub test_graph: Option<Graph>,
}

impl ModelTrainer for ExternalTrainer {
    fn fit_model(&self, data: &TrainingData, context: &RunContext) -> Result<Arc<dyn NodeModel>> {
        let query = self.interface.build_query(&data.graph);
        let function = (self.function)(query, [&data.train, &data.validation], context.seed)?;
        Ok(Arc::new(match &self.test_graph {
            Some(graph) => {
                self.interface.create_model(function, graph)?.calibrate_on_graph(graph, false)?
            }
            None => self.interface.create_model(function, &data.graph)?,
        }))
    }

    fn estimate_memory(&self, _: &Graph, _: usize) -> usize {
        0
    }
}
