//! A query as an operation on the gradient tape.

use std::sync::{Arc, Mutex, PoisonError};

use ingraft_tensor::{CustomOp, Matrix, TensorError};

use super::{Query, QueryFn, QueryGraph, VjpFn};
use crate::error::ensure;
use crate::{Error, Result};

/// Its inputs are the feature rows, and optionally the arcs' weights. Only the last has a gradient.
pub(super) struct QueryOp {
    name: Arc<str>,
    function: Arc<QueryFn>,
    graph: Arc<QueryGraph>,
    /// Whether the model keeps its activations until the backward pass, or else computes them again.
    keeps_activations: bool,
    vjp: Mutex<Option<Box<VjpFn>>>,
}

fn wrap_error(error: Error) -> TensorError {
    TensorError::External(error.into())
}

impl QueryOp {
    pub fn new(
        name: &Arc<str>,
        function: &Arc<QueryFn>,
        graph: &Arc<QueryGraph>,
        keeps_activations: bool,
    ) -> Self {
        let (name, function, graph) = (name.clone(), function.clone(), graph.clone());
        Self { name, function, graph, keeps_activations, vjp: Mutex::default() }
    }

    pub fn run_query(
        &self,
        inputs: &[&Matrix],
        needs_gradient: bool,
    ) -> Result<(Matrix, Option<Box<VjpFn>>)> {
        let Self { name, graph, .. } = self;
        let (rows, arc_weights) =
            (inputs[0].clone(), inputs.get(1).map(|&weights| weights.clone()));
        let (output, vjp) =
            (self.function)(Query { graph: graph.clone(), rows, arc_weights, needs_gradient })?;
        let row_count = graph.output_nodes.as_ref().map_or(graph.node_count, Vec::len);
        let shape = output.shape();
        ensure!(
            shape.0 == row_count && shape.1 > 0,
            Invalid,
            "the model {name} gave shape {shape:?} for {} nodes; give a row for each node",
            graph.node_count
        );
        ensure!(output.is_finite(), Invalid, "the model {name} gave numbers that are not finite");
        Ok((output, vjp))
    }
}

impl CustomOp for QueryOp {
    fn forward(&self, inputs: &[&Matrix]) -> Result<Matrix, TensorError> {
        let (output, vjp) = self.run_query(inputs, self.keeps_activations).map_err(wrap_error)?;
        *self.vjp.lock().unwrap_or_else(PoisonError::into_inner) = vjp;
        Ok(output)
    }

    fn backward(
        &self,
        inputs: &[&Matrix],
        output_gradient: Matrix,
        _needs_gradient: &[bool],
    ) -> Result<Vec<Option<Matrix>>, TensorError> {
        let mut vjp = self.vjp.lock().unwrap_or_else(PoisonError::into_inner).take();
        if vjp.is_none() {
            vjp = self.run_query(inputs, true).map_err(wrap_error)?.1;
        }
        let gradient = vjp.map(|vjp| vjp(output_gradient)).transpose().map_err(wrap_error)?;
        if gradient.as_ref().is_some_and(|gradient| !gradient.is_finite()) {
            return Err(wrap_error(Error::Gradient(format!(
                "the model {} gave a gradient that is not finite; --model-access queries needs none",
                self.name
            ))));
        }
        Ok(std::iter::repeat_n(None, inputs.len() - 1).chain([gradient]).collect())
    }
}
