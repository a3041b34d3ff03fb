//! From labelled data to a model, and from a model to class scores.

use std::sync::Arc;

use ingraft_tensor::Matrix;

use super::{Pretraining, Supervised, probe};
use crate::graph::{Features, Graph, LabeledNodes};
use crate::model::{Classifier, Linear, NodeModel, Output};
use crate::{Result, RunContext};

/// A graph with the labels that training may read. It holds no test label.
#[derive(Clone, Debug)]
pub struct TrainingData {
    /// The graph. A removed node stays in it, so that no index changes.
    pub graph: Graph,
    /// The training nodes.
    pub train: LabeledNodes,
    /// The validation nodes.
    pub validation: LabeledNodes,
    /// The number of classes.
    pub class_count: usize,
    /// The nodes that a defence took out of `train`, in ascending order, if one examined them.
    pub removed_nodes: Option<Vec<usize>>,
}

impl TrainingData {
    /// Data that no defence has changed.
    pub fn new(graph: &Graph, [train, validation]: [&LabeledNodes; 2], class_count: usize) -> Self {
        let (graph, train, validation) = (graph.clone(), train.clone(), validation.clone());
        Self { graph, train, validation, class_count, removed_nodes: None }
    }

    /// Takes `nodes` out of the training set, and records them. Their edges stay.
    pub fn remove_labels(self, mut nodes: Vec<usize>) -> Self {
        nodes.extend(self.removed_nodes.into_iter().flatten());
        nodes.sort_unstable();
        nodes.dedup();
        let train = self.train.iter().filter(|(node, _)| nodes.binary_search(node).is_err());
        Self { train: train.collect(), removed_nodes: Some(nodes), ..self }
    }
}

/// The options of training that a defence can change.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct TrainingConfig {
    /// Whether GNNGuard weighs each layer's edges.
    pub gnnguard: bool,
    /// If set, each epoch of pre-training sees only this fraction of the nodes and columns.
    pub keep_ratio: Option<f64>,
}

impl TrainingConfig {
    /// Training without a defence.
    pub const UNDEFENDED: Self = Self { gnnguard: false, keep_ratio: None };
}

/// A way to train a model.
pub trait ModelTrainer: Send + Sync {
    /// Trains a new model on `data`.
    fn fit_model(&self, data: &TrainingData, context: &RunContext) -> Result<Arc<dyn NodeModel>>;

    /// Roughly the bytes that training on `graph` takes.
    fn estimate_memory(&self, graph: &Graph, class_count: usize) -> usize;
}

impl ModelTrainer for Supervised {
    fn fit_model(&self, data: &TrainingData, context: &RunContext) -> Result<Arc<dyn NodeModel>> {
        let TrainingData { graph, train, validation, class_count, .. } = data;
        let model =
            Arc::new(self.fit_encoder(graph, [train, validation], *class_count, context)?);
        Ok(Arc::new(Classifier { model, head: Linear::create_identity(*class_count) }))
    }

    fn estimate_memory(&self, graph: &Graph, class_count: usize) -> usize {
        self.estimate_training_memory(graph, class_count)
    }
}

impl ModelTrainer for Pretraining {
    fn fit_model(&self, data: &TrainingData, context: &RunContext) -> Result<Arc<dyn NodeModel>> {
        Ok(Arc::new(self.fit_encoder(&data.graph, context)?))
    }

    fn estimate_memory(&self, graph: &Graph, _class_count: usize) -> usize {
        self.estimate_training_memory(graph)
    }
}

/// A classifier with its scores on the graph that it was fitted to.
#[derive(Clone)]
pub struct Pipeline {
    /// The model and its head.
    pub classifier: Classifier,
    /// The graph.
    pub graph: Graph,
    /// The score of each class at each node.
    pub scores: Matrix,
}

impl Pipeline {
    /// Fits a linear probe on `data`, unless `model` already gives predictions.
    pub fn fit_head(
        model: Arc<dyn NodeModel>,
        data: &TrainingData,
        context: &RunContext,
    ) -> Result<Self> {
        let rows = model.forward_graph(&data.graph)?;
        let head = match model.get_capabilities().output {
            Output::Predictions => Linear::create_identity(data.class_count),
            Output::Embeddings => probe::fit_probe(
                &Features::Dense(rows.clone()),
                &data.train,
                data.class_count,
                context,
            )?,
        };
        let classifier = Classifier { model, head };
        let scores = classifier.apply_head(&rows)?.into_matrix();
        Ok(Self { classifier, graph: data.graph.clone(), scores })
    }
}
