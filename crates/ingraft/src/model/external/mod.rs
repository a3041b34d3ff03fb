//! A model of any architecture, known only by its outputs and their gradients.

mod arcs;
mod batches;
mod calibration;
mod class_order;
mod operation;
mod output;
mod query;
mod relaxed;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ingraft_tensor::{Matrix, Tensor};

use super::{
    Capabilities, Isolation, NodeModel, Output, RelaxedGraph, TriggerForward, TriggerLayout,
    TriggerSites, check_responsiveness,
};
use crate::error::ensure;
use crate::graph::{Dataset, Graph};
use crate::{Progress, Result};
use arcs::GraphTranslator;
pub(crate) use arcs::is_same_graph;
use batches::{Batch, Field, build_batches};
use class_order::ClassOrder;
use operation::QueryOp;
use output::OutputFormat;
pub use query::{BindFn, Binding, FitFn, ModelFn, Query, QueryArc, QueryFn, QueryGraph, VjpFn};

/// The estimated activations, in floats, that a model may keep between its two passes.
const MAX_KEPT_ACTIVATIONS: usize = 1 << 27;

/// What the caller's models of one data set have in common.
#[derive(Clone)]
pub(crate) struct ExternalInterface {
    name: Arc<str>,
    translator: Arc<GraphTranslator>,
    class_order: Arc<ClassOrder>,
    declared_output: Option<Output>,
    /// Whether a clean model's scores have matched the labels. A poisoned model's need not.
    is_validated: Arc<AtomicBool>,
}

/// The caller's model, with its outputs checked and its score columns in the order of our classes.
pub(crate) struct ExternalModel {
    name: Arc<str>,
    function: Arc<QueryFn>,
    translator: Arc<GraphTranslator>,
    class_order: Arc<ClassOrder>,
    format: OutputFormat,
    /// The graph that the model was first run on, and its output there.
    first_pass: Option<(Graph, Tensor)>,
    field: Option<Field>,
    has_gradients: bool,
}

impl ExternalInterface {
    /// `class_names` has the class of each score column, and `arcs` are the model's own.
    pub fn new(
        name: &str,
        dataset: &Dataset,
        arcs: Option<Vec<(usize, usize)>>,
        declared_output: Option<Output>,
        class_names: Option<Vec<String>>,
    ) -> Result<Self> {
        ensure!(
            declared_output != Some(Output::Embeddings) || class_names.is_none(),
            Invalid,
            "--class-order is for predictions, and --model-output is embeddings; leave one out"
        );
        Ok(Self {
            name: name.into(),
            is_validated: Arc::default(),
            translator: Arc::new(GraphTranslator::new(dataset.graph(), arcs)?),
            declared_output: declared_output.or(class_names.as_ref().map(|_| Output::Predictions)),
            class_order: Arc::new(ClassOrder::new(class_names, dataset)?),
        })
    }

    /// Skips the comparison with the labels, which another clean model has passed.
    pub fn skip_validation(&self) {
        self.is_validated.store(true, Relaxed);
    }

    /// The whole of `graph` as a query.
    pub fn build_query(&self, graph: &Graph) -> Query {
        let (graph, rows) = self.translator.translate_graph(graph);
        Query { graph: Arc::new(graph), rows, arc_weights: None, needs_gradient: false }
    }

    /// The model behind `function`. Its output on `graph` shows what its rows mean.
    pub fn create_model(&self, function: Arc<QueryFn>, graph: &Graph) -> Result<ExternalModel> {
        let Self { name, translator, class_order, declared_output, is_validated } = self.clone();
        let query = self.build_query(graph);
        let (rows, _) =
            QueryOp::new(&name, &function, &query.graph, false).run_query(&[&query.rows], false)?;
        let (format, width) =
            (OutputFormat::detect_from_rows(&rows, declared_output, &class_order), rows.cols());
        let output = format.convert_to_scores(rows.into(), &class_order, &name)?;
        if format != OutputFormat::Embeddings && !is_validated.load(Relaxed) {
            class_order.check_permutation(output.matrix(), &name)?;
            ensure!(
                declared_output.is_some() || class_order.is_above_chance(output.matrix()),
                Invalid,
                "the model {name} gave rows of width {width}, which could be either predictions or \
                 embeddings; say which with --model-output"
            );
            is_validated.store(true, Relaxed);
        }
        let first_pass = Some((graph.clone(), output));
        Ok(ExternalModel {
            name,
            function,
            translator,
            class_order,
            format,
            first_pass,
            field: None,
            has_gradients: false,
        })
    }
}

impl ExternalModel {
    /// Prepares the model for test-time attacks on `graph`, and fails if none would test it.
    pub fn calibrate_on_graph(mut self, graph: &Graph, may_use_gradients: bool) -> Result<Self> {
        // Without the stored output, the probe runs the model again and tests that it repeats.
        self.first_pass = None;
        let clean = check_responsiveness(&self, &self.name, graph)?;
        self.field = self.find_field(graph, &clean)?;
        self.first_pass = Some((graph.clone(), clean.into()));
        self.has_gradients = may_use_gradients && self.format != OutputFormat::Labels;
        self.has_gradients = self.has_gradients && self.verify_gradients(graph)?;
        Ok(self)
    }

    fn run_query(
        &self,
        graph: &Arc<QueryGraph>,
        rows: &Tensor,
        keeps_activations: bool,
    ) -> Result<Tensor> {
        let operation = QueryOp::new(&self.name, &self.function, graph, keeps_activations);
        let output = Tensor::apply_custom_op(operation, &[rows])?;
        if let (OutputFormat::Embeddings, Some((_, first))) = (self.format, &self.first_pass) {
            let (name, actual, expected) = (&self.name, output.cols(), first.cols());
            ensure!(
                actual == expected,
                Invalid,
                "the model {name} gave rows of width {actual} after {expected}; keep the width"
            );
        }
        self.format.convert_to_scores(output, &self.class_order, &self.name)
    }

    /// The victims' outputs, in their order.
    fn run_batches(
        &self,
        batches: &[Batch],
        sites: &TriggerSites,
        rows: &Tensor,
    ) -> Result<Tensor> {
        let rows = if self.has_gradients { rows.clone() } else { rows.detach() };
        let total_size: usize = batches.iter().map(Batch::estimate_size).sum();
        let keeps_activations = rows.is_tracked() && total_size <= MAX_KEPT_ACTIVATIONS;
        let (mut outputs, mut output_rows) = (Vec::new(), vec![0; sites.victims.len()]);
        let mut row_count = 0;
        for batch_index in sites.progress.steps(batches.len()) {
            let Batch { graph, changed_rows, victim_indices } = &batches[batch_index?];
            let triggers =
                victim_indices.iter().flat_map(|&index| sites.list_rows(index, rows.rows()));
            let query_rows =
                Tensor::stack_rows(&[changed_rows.clone(), rows.gather_rows(triggers)]);
            outputs.push(self.run_query(graph, &query_rows, keeps_activations)?);
            for &index in victim_indices {
                (output_rows[index], row_count) = (row_count, row_count + 1);
            }
        }
        ensure!(
            outputs.array_windows().all(|[first, second]| first.cols() == second.cols()),
            Invalid,
            "the model {} gave rows of different widths; keep the width",
            self.name
        );
        Ok(Tensor::stack_rows(&outputs).gather_rows(output_rows))
    }
}

impl NodeModel for ExternalModel {
    fn get_capabilities(&self) -> Capabilities {
        let (has_gradients, is_local) = (self.has_gradients, self.field.is_some());
        Capabilities { output: self.format.get_output(), has_gradients, is_local }
    }

    fn forward_graph(&self, graph: &Graph) -> Result<Tensor> {
        if let Some((first, output)) = &self.first_pass
            && is_same_graph(first, graph)
        {
            return Ok(output.clone());
        }
        let (query, rows) = self.translator.translate_graph(graph);
        self.run_query(&Arc::new(query), &rows.into(), false)
    }

    fn forward_relaxed(&self, graph: &RelaxedGraph) -> Result<Option<Tensor>> {
        self.query_relaxed(graph)
    }

    fn forward_nodes(&self, graph: &Graph, nodes: &[usize]) -> Result<Tensor> {
        let (layout, isolation) = (TriggerLayout::Distinct(0), Isolation::Joint);
        let progress = &Progress::default();
        let sites = TriggerSites { graph, victims: nodes, layout, isolation, progress };
        self.prepare_trigger_forward(sites)?(&Matrix::zeros(0, graph.features().cols()).into())
    }

    fn prepare_trigger_forward<'a>(
        &'a self,
        sites: TriggerSites<'a>,
    ) -> Result<TriggerForward<'a>> {
        sites.check_victims()?;
        ensure!(!sites.victims.is_empty(), Invalid, "a query needs at least one victim");
        let batches = build_batches(&self.translator, self.field, &sites);
        Ok(Box::new(move |rows| {
            sites.check_rows(rows)?;
            self.run_batches(&batches, &sites, rows)
        }))
    }
}
