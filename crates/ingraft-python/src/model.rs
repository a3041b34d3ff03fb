//! Passes queries to the user's model and training function, through `_model.py`.

use std::sync::Arc;

use ingraft::graph::LabeledNodes;
use ingraft::model::{BindFn, Binding, FitFn, Query, QueryArc, QueryFn, VjpFn};
use ingraft::tensor::Seed;
use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rand::RngExt;

use crate::convert::{convert_to_matrix, convert_to_pairs, create_array, create_index_array};
use crate::external::Function;
use crate::graph::Dataset;

/// The fields of `_queries.Query`, in order.
fn convert_query<'py>(py: Python<'py>, query: &Query) -> PyResult<Bound<'py, PyTuple>> {
    let graph = &query.graph;
    let arcs = graph.arcs.iter().flat_map(|arcs| arcs.iter()).chain(&graph.trigger_arcs);
    let to_row = |&QueryArc { ends: [source, target], index }| {
        [source.into(), target.into(), index.map_or(-1, i64::from)]
    };
    let arcs: Vec<i64> = arcs.flat_map(to_row).collect();
    let arc_count = arcs.len() / 3;
    let [nodes, output_nodes] = [&graph.nodes, &graph.output_nodes]
        .map(|nodes| nodes.as_ref().map(|nodes| create_index_array(py, nodes.iter().copied())));
    (
        nodes,
        graph.node_count,
        create_array(py, &query.rows)?,
        graph.arcs.is_none(),
        PyArray1::from_vec(py, arcs).reshape([arc_count, 3])?,
        output_nodes,
        query.arc_weights.as_ref().map(|weights| create_array(py, weights)).transpose()?,
        query.needs_gradient,
    )
        .into_pyobject(py)
}

impl Function {
    /// Another Python function, which runs on the same thread.
    fn wrap_callback(&self, callback: Py<PyAny>) -> Self {
        Self(Arc::new(callback), self.1.clone())
    }

    /// Calls this function with the data set, and converts the function that it returns.
    fn into_binder<Target: ?Sized + 'static>(
        self,
        convert: fn(Self) -> Arc<Target>,
    ) -> Arc<BindFn<Target>> {
        Arc::new(move |dataset, output_key| {
            let arguments = (Dataset(dataset.clone()), output_key.map(str::to_owned));
            let (callback, arcs) = self.call_python(move |bind| {
                let (callback, arcs): (_, Option<_>) = bind.call1(arguments)?.extract()?;
                Ok((callback, arcs.as_ref().map(convert_to_pairs).transpose()?))
            })?;
            Ok(Binding { function: convert(self.wrap_callback(callback)), arcs })
        })
    }

    fn into_vjp_fn(self) -> Box<VjpFn> {
        Box::new(move |gradient| {
            self.call_python(move |vjp| {
                convert_to_matrix(&vjp.call1((create_array(vjp.py(), &gradient)?,))?.extract()?)
            })
        })
    }

    fn into_query_fn(self) -> Arc<QueryFn> {
        Arc::new(move |query| {
            let (output, vjp) = self.call_python(move |model| {
                let query = convert_query(model.py(), &query)?;
                let (output, vjp): (_, Option<Py<PyAny>>) = model.call1((query,))?.extract()?;
                Ok((convert_to_matrix(&output)?, vjp))
            })?;
            Ok((output, vjp.map(|vjp| self.wrap_callback(vjp).into_vjp_fn())))
        })
    }

    fn into_fit_fn(self) -> Arc<FitFn> {
        Arc::new(move |query, labels: [&LabeledNodes; 2], seed: Seed| {
            let labels = labels.map(|set| (set.nodes.clone(), set.classes.clone()));
            // Every library's seed function takes 31 bits.
            let seed = seed.create_rng().random::<u32>() >> 1;
            let model = self.call_python(move |fit| {
                Ok(fit.call1((convert_query(fit.py(), &query)?, labels, seed))?.unbind())
            })?;
            Ok(self.wrap_callback(model).into_query_fn())
        })
    }
}

pub fn bind_model(bind: Function) -> Arc<BindFn<QueryFn>> {
    bind.into_binder(Function::into_query_fn)
}

pub fn bind_trainer(bind: Function) -> Arc<BindFn<FitFn>> {
    bind.into_binder(Function::into_fit_fn)
}
