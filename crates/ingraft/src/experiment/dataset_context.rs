//! What the runs on one graph share.

use ingraft_tensor::Matrix;

use super::Supplied;
use super::cache::ResultCache;
use crate::Result;
use crate::evaluate::classes::ClassMetrics;
use crate::graph::{Dataset, Graph, LabeledNodes, Split, Summary};
use crate::train::TrainingData;

/// A graph, with the supplied values and the cached results that belong to it.
#[derive(Clone, Copy)]
pub(super) struct DatasetContext<'a> {
    pub dataset: &'a Dataset,
    pub summary: &'a Summary,
    pub supplied: &'a Supplied,
    pub cache: &'a ResultCache,
}

impl DatasetContext<'_> {
    /// The graph as models see it.
    pub fn prepare_graph(&self, normalize_rows: bool) -> Result<Graph> {
        let graph = self.dataset.graph();
        if normalize_rows {
            graph.with_features(graph.features().divide_by_row_sums(1.0))
        } else {
            Ok(graph.clone())
        }
    }

    /// `graph` with the training and validation labels of `split`.
    pub fn build_training_data(&self, graph: &Graph, split: &Split) -> TrainingData {
        TrainingData::new(graph, [&split.train, &split.validation], self.summary.classes)
    }

    /// The per-class figures on `nodes` of the models that give these `scores`.
    pub fn measure_classes(&self, nodes: &LabeledNodes, scores: &[&Matrix]) -> ClassMetrics {
        ClassMetrics::new(self.dataset.classes(), nodes, scores)
    }
}
