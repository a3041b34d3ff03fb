//! The protocol between attacks and a model that runs elsewhere, such as in PyTorch.
//!
//! The model's side is given the data set once. A query then names nodes and arcs by their indices,
//! and carries only the feature rows that the data set does not have.

use std::sync::Arc;

use ingraft_tensor::{Matrix, Seed};

use crate::Result;
use crate::graph::{Dataset, Graph, LabeledNodes};

/// A directed edge of a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueryArc {
    /// Its source and its target, as nodes of the query.
    pub ends: [u32; 2],
    /// Its index among the model's own arcs, unless an attack added it.
    pub index: Option<u32>,
}

/// The nodes and arcs of a query.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QueryGraph {
    /// The data set's nodes that come first, which may repeat. `None` means all, in their order.
    pub nodes: Option<Vec<usize>>,
    /// The number of nodes, with the new ones that follow those.
    pub node_count: usize,
    /// The arcs that come first. `None` means the model's own.
    pub arcs: Option<Arc<[QueryArc]>>,
    /// The arcs of trigger nodes, which follow those.
    pub trigger_arcs: Vec<QueryArc>,
    /// The nodes whose output rows are requested. `None` means all.
    pub output_nodes: Option<Vec<usize>>,
}

/// One call of a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Query {
    /// The nodes and arcs.
    pub graph: Arc<QueryGraph>,
    /// The features of the last nodes. The others have their rows of the data set.
    pub rows: Matrix,
    /// If set, a column with a factor on the weight of each arc, in the order of `graph`.
    pub arc_weights: Option<Matrix>,
    /// Whether a gradient will be requested.
    pub needs_gradient: bool,
}

/// Maps the gradient of a query's output to that of its `arc_weights`, or of its `rows` if it has
/// none. It is called at most once.
pub type VjpFn = dyn Fn(Matrix) -> Result<Matrix> + Send + Sync;

/// Returns the output rows and, if it is needed and exists, their vector-Jacobian product.
pub type QueryFn = dyn Fn(Query) -> Result<(Matrix, Option<Box<VjpFn>>)> + Send + Sync;

/// Trains a new model on the query's graph, given its training and validation nodes.
pub type FitFn = dyn Fn(Query, [&LabeledNodes; 2], Seed) -> Result<Arc<QueryFn>> + Send + Sync;

/// A [`QueryFn`] or a [`FitFn`] that has been given its data set.
pub struct Binding<Function: ?Sized> {
    /// The function.
    pub function: Arc<Function>,
    /// The source and target of each of the model's own arcs. `None` means each edge both ways, in
    /// the order of the adjacency matrix.
    pub arcs: Option<Vec<(usize, usize)>>,
}

/// Gives a function its data set, and the setting `model_output_key`.
pub type BindFn<Function> =
    dyn Fn(&Dataset, Option<&str>) -> Result<Binding<Function>> + Send + Sync;

/// A model without gradients, which gives a row for each node of any graph.
pub type ModelFn = dyn Fn(&Graph) -> Result<Matrix> + Send + Sync;

impl Binding<QueryFn> {
    /// Answers each query by building its graph for `model`.
    pub(crate) fn from_model_fn(model: Arc<ModelFn>, dataset: &Dataset) -> Self {
        let original = dataset.graph().clone();
        let run_query = move |Query { graph: query, rows, .. }| {
            let (all, node_count) = (Vec::from_iter(0..original.nodes()), query.node_count);
            let unchanged = &query.nodes.as_ref().unwrap_or(&all)[..node_count - rows.rows()];
            let features = original.features().select_rows(unchanged).append_rows(&rows);
            let arcs = query.arcs.iter().flat_map(|arcs| arcs.iter()).chain(&query.trigger_arcs);
            let mut edges = Vec::from_iter(arcs.map(|arc| arc.ends.map(|end| end as usize).into()));
            edges.extend(original.iter_edges().take_while(|_| query.arcs.is_none()));
            let output = model(&Graph::new(node_count, &edges, Some(features))?)?;
            let selected = query.output_nodes.as_ref().filter(|_| output.rows() == node_count);
            Ok((selected.map(|nodes| output.select_rows(nodes)).unwrap_or(output), None))
        };
        Self { function: Arc::new(run_query), arcs: None }
    }
}
