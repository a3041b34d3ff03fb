//! What attacks, defences and evaluators need of a model.

use std::sync::Arc;

use ingraft_tensor::Tensor;

use super::triggers::check_nodes;
use super::{
    Encoder, Linear, ReceptiveField, RelaxedGraph, TriggerEmbedder, TriggerForward, TriggerLayout,
    TriggerSites, query_each_victim,
};
use crate::Result;
use crate::cli_enum::cli_enum;
use crate::error::ensure;
use crate::graph::Graph;

cli_enum! {
    /// What a model's rows mean.
    pub enum Output {
        /// Embeddings, on which a classifier is still to be fitted
        Embeddings,
        /// A score for each class, or in a single column the class itself
        Predictions,
    }
}

/// What a model can tell an attack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// What its rows mean.
    pub output: Output,
    /// Whether its [`TriggerForward`] records the gradient of the trigger rows.
    pub has_gradients: bool,
    /// Whether [`Isolation::Distant`](super::Isolation::Distant) is exact for it.
    pub is_local: bool,
}

impl Capabilities {
    /// Those of a model that has only the provided methods of [`NodeModel`].
    pub fn for_queries(output: Output) -> Self {
        Self { output, has_gradients: false, is_local: true }
    }
}

/// A function from a graph to a row for each node. The provided methods are correct for any model;
/// override them to be faster, or to give gradients.
pub trait NodeModel: Send + Sync {
    /// What it can tell an attack.
    fn get_capabilities(&self) -> Capabilities;

    /// A row for each node of `graph`.
    fn forward_graph(&self, graph: &Graph) -> Result<Tensor>;

    /// The rows of `nodes` alone.
    fn forward_nodes(&self, graph: &Graph, nodes: &[usize]) -> Result<Tensor> {
        check_nodes(graph, nodes)?;
        Ok(self.forward_graph(graph)?.gather_rows(nodes.iter().copied()))
    }

    /// Does the work that does not depend on the trigger.
    fn prepare_trigger_forward<'a>(
        &'a self,
        sites: TriggerSites<'a>,
    ) -> Result<TriggerForward<'a>> {
        Ok(query_each_victim(self, sites))
    }

    /// A row for each node of `graph`, with the gradients of its changes and of its new rows, if the
    /// model has them. An attack on the whole graph otherwise uses a surrogate.
    fn forward_relaxed(&self, _graph: &RelaxedGraph) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// The encoder that this model consists of, apart from a linear head.
    fn as_encoder(&self) -> Option<&Encoder> {
        None
    }
}

impl NodeModel for Encoder {
    fn get_capabilities(&self) -> Capabilities {
        Capabilities { output: Output::Embeddings, has_gradients: true, is_local: true }
    }

    fn forward_graph(&self, graph: &Graph) -> Result<Tensor> {
        self.embed_graph(graph)
    }

    fn forward_nodes(&self, graph: &Graph, nodes: &[usize]) -> Result<Tensor> {
        self.check_features(graph)?;
        check_nodes(graph, nodes)?;
        Ok(self.embed_field(&ReceptiveField::from_nodes(self.config(), graph, nodes)))
    }

    fn prepare_trigger_forward<'a>(
        &'a self,
        sites @ TriggerSites { graph, victims, layout, .. }: TriggerSites<'a>,
    ) -> Result<TriggerForward<'a>> {
        self.check_features(graph)?;
        sites.check_victims()?;
        if matches!(layout, TriggerLayout::Distinct(0)) {
            return Ok(query_each_victim(self, sites));
        }
        let embed =
            TriggerEmbedder::from_layout(self.config(), graph, victims, layout).bind_encoder(self);
        Ok(Box::new(move |rows| sites.check_rows(rows).map(|()| embed(rows))))
    }

    fn forward_relaxed(&self, graph: &RelaxedGraph) -> Result<Option<Tensor>> {
        self.embed_relaxed(graph, None).map(Some)
    }

    fn as_encoder(&self) -> Option<&Encoder> {
        Some(self)
    }
}

/// A model with a linear head, which gives a score for each class.
#[derive(Clone)]
pub struct Classifier {
    /// The model.
    pub model: Arc<dyn NodeModel>,
    /// The layer from its rows to the scores.
    pub head: Linear,
}

impl Classifier {
    /// The scores of these output `rows` of the model.
    pub(crate) fn apply_head(&self, rows: &Tensor) -> Result<Tensor> {
        let (actual, expected) = (rows.cols(), self.head.weight.rows());
        ensure!(
            actual == expected,
            Invalid,
            "the model's output width is {actual}, and was {expected}; it must be the same for \
             every graph"
        );
        Ok(self.head.forward(rows))
    }
}

impl NodeModel for Classifier {
    fn get_capabilities(&self) -> Capabilities {
        Capabilities { output: Output::Predictions, ..self.model.get_capabilities() }
    }

    fn forward_graph(&self, graph: &Graph) -> Result<Tensor> {
        self.apply_head(&self.model.forward_graph(graph)?)
    }

    fn forward_nodes(&self, graph: &Graph, nodes: &[usize]) -> Result<Tensor> {
        self.apply_head(&self.model.forward_nodes(graph, nodes)?)
    }

    fn prepare_trigger_forward<'a>(
        &'a self,
        sites: TriggerSites<'a>,
    ) -> Result<TriggerForward<'a>> {
        let forward = self.model.prepare_trigger_forward(sites)?;
        Ok(Box::new(move |rows| self.apply_head(&forward(rows)?)))
    }

    fn forward_relaxed(&self, graph: &RelaxedGraph) -> Result<Option<Tensor>> {
        self.model.forward_relaxed(graph)?.map(|rows| self.apply_head(&rows)).transpose()
    }

    fn as_encoder(&self) -> Option<&Encoder> {
        self.model.as_encoder()
    }
}
