//! The user's arrays and functions, as the library takes them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use ingraft::RunContext;
use ingraft::attack::AttackMethod;
use ingraft::defense::DefenseFn;
use ingraft::experiment::{Artifact, Supplied};
use ingraft::graph::{self, Graph, Injection, LabeledNodes, Perturbation};
use ingraft::model::StateDict;
use ingraft::threat::{Backdoor, BackdoorInput, BackdoorOutput, Budget, Poisoning, PoisoningInput};
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use rand::RngExt;

use crate::call::{Call, CallbackChannel};
use crate::convert::{
    convert_to_indices, convert_to_matrix, convert_to_pairs, create_invalid_error,
};
use crate::graph::Dataset;
use crate::model::{bind_model, bind_trainer};

/// Each tensor's shape and values, the metadata, and the hash.
type Weights<Values> = (HashMap<String, (Vec<usize>, Values)>, HashMap<String, String>, String);
type Exported = Weights<Py<PyArray1<f32>>>;

fn export_weights(py: Python, (dict, sha256): (StateDict, String)) -> Exported {
    let tensor = |(name, (shape, values))| (name, (shape, PyArray1::from_vec(py, values).unbind()));
    (dict.tensors.into_iter().map(tensor).collect(), dict.metadata, sha256)
}

/// The weights in a file, or in the content of a safetensors file.
#[pyfunction]
pub fn read_weights(py: Python, source: &Bound<PyAny>) -> PyResult<Exported> {
    let weights = match source.extract::<&[u8]>() {
        Ok(bytes) => Call::default().run_detached(py, |_| {
            Ok((StateDict::from_safetensors(bytes).map_err(create_invalid_error)?, String::new()))
        }),
        Err(_) => source.extract().and_then(|path: PathBuf| {
            Call::default().run_detached(py, |_| StateDict::read_file(&path))
        }),
    };
    Ok(export_weights(py, weights?))
}

/// The graph with only the `known` labels, whose sets are its one split.
fn create_labeled_view(
    graph: &Graph,
    known: &[&LabeledNodes],
    classes: usize,
) -> ingraft::Result<Dataset> {
    let mut labels = vec![None; graph.nodes()];
    known.iter().flat_map(|set| set.iter()).for_each(|(node, class)| labels[node] = Some(class));
    let classes = (0..classes).map(|class| class.to_string()).collect();
    let sets = [0, 1, 2].map(|set| known.get(set).map_or(Vec::new(), |set| set.nodes.clone()));
    let splits = Vec::from_iter((!known.is_empty()).then_some(sets));
    graph::Dataset::from_class_indices("graph", graph.clone(), labels, classes)?
        .with_splits(splits)
        .map(Dataset)
}

/// A Python function, which wraps the user's and checks what it returns.
#[derive(Clone)]
pub struct Function(pub Arc<Py<PyAny>>, pub CallbackChannel);

impl Function {
    pub fn call_python<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Bound<PyAny>) -> PyResult<T> + Send + 'static,
    ) -> ingraft::Result<T> {
        let function = self.0.clone();
        self.1.run_on_python_thread(move |py| job(function.bind(py)))
    }

    fn into_defense_fn(self) -> Arc<DefenseFn> {
        Arc::new(move |graph, known| {
            let classes =
                known.iter().flat_map(|set| &set.classes).max().map_or(0, |last| last + 1);
            let graph = create_labeled_view(graph, &known, classes)?;
            self.call_python(move |defense| {
                let answer = defense.call1((graph,))?;
                let (cleaned, distrusted): (Bound<Dataset>, _) = answer.extract()?;
                Ok((cleaned.get().0.graph().clone(), convert_to_indices(&distrusted)))
            })
        })
    }
}

impl AttackMethod<Poisoning> for Function {
    fn run_attack(
        &self,
        input: &PoisoningInput,
        context: &RunContext,
    ) -> ingraft::Result<Perturbation> {
        let Budget { nodes, edges, ones, pooled } = input.budget;
        let graph =
            create_labeled_view(input.graph, &[input.train, input.validation], input.class_count)?;
        let seed = context.seed.create_rng().random::<u64>();
        let arguments = (graph, seed, input.target, input.base, nodes, edges, ones, pooled);
        self.call_python(move |attack| {
            let (features, edges) = attack.call1(arguments)?.extract()?;
            Ok(Injection::new(convert_to_matrix(&features)?, convert_to_pairs(&edges)?).into())
        })
    }
}

impl AttackMethod<Backdoor> for Function {
    fn run_attack(
        &self,
        input: &BackdoorInput,
        context: &RunContext,
    ) -> ingraft::Result<BackdoorOutput> {
        let (graph, seed) =
            (create_labeled_view(input.graph, &[], 0)?, context.seed.create_rng().random::<u64>());
        let weights = Artifact::Encoder(input.get_encoder()?.clone()).to_bytes()?;
        let (carriers, anchors) = (input.carriers.to_vec(), input.anchors.to_vec());
        let arguments = (graph, seed, weights, carriers, anchors, input.space.flips());
        let row = self.call_python(move |attack| {
            Ok(attack.call1(arguments)?.extract::<PyReadonlyArray1<f32>>()?.as_slice()?.to_vec())
        })?;
        Ok(input.space.find_nearest_trigger(&row)?.into())
    }
}

/// [`Supplied`], as `_external.py` hands it over.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct ExternalInputs<'py> {
    graphs: HashMap<String, Bound<'py, Dataset>>,
    encoders: HashMap<String, Weights<PyReadonlyArray1<'py, f32>>>,
    references: HashMap<String, PyReadonlyArray2<'py, f32>>,
    splits: HashMap<String, [PyReadonlyArray1<'py, i64>; 3]>,
    models: HashMap<String, Py<PyAny>>,
    trainers: HashMap<String, Py<PyAny>>,
    injections: HashMap<String, Py<PyAny>>,
    triggers: HashMap<String, Py<PyAny>>,
    defenses: HashMap<String, Py<PyAny>>,
}

fn convert_values<A, B, All: FromIterator<(String, B)>>(
    values: HashMap<String, A>,
    convert: impl Fn(A) -> PyResult<B>,
) -> PyResult<All> {
    values.into_iter().map(|(name, value)| Ok((name, convert(value)?))).collect()
}

impl ExternalInputs<'_> {
    pub fn into_supplied(self, call: &Call) -> PyResult<Supplied> {
        let function = |function| Function(Arc::new(function), call.channel.clone());
        Ok(Supplied {
            graphs: convert_values(self.graphs, |graph| Ok(graph.get().0.clone()))?,
            encoders: convert_values(self.encoders, |(tensors, metadata, sha256)| {
                let tensors = convert_values(tensors, |(shape, values)| {
                    Ok((shape, values.as_slice()?.to_vec()))
                })?;
                Ok((StateDict { tensors, metadata }, sha256))
            })?,
            references: convert_values(self.references, |rows| convert_to_matrix(&rows))?,
            splits: convert_values(self.splits, |sets| {
                Ok(sets.each_ref().map(convert_to_indices))
            })?,
            models: HashMap::new(),
            query_models: convert_values(self.models, |callback| {
                Ok(bind_model(function(callback)))
            })?,
            trainers: convert_values(self.trainers, |callback| {
                Ok(bind_trainer(function(callback)))
            })?,
            injections: convert_values(self.injections, |callback| {
                Ok(Arc::new(function(callback)) as _)
            })?,
            backdoors: convert_values(self.triggers, |callback| {
                Ok(Arc::new(function(callback)) as _)
            })?,
            perturbations: HashMap::new(),
            defense_methods: HashMap::new(),
            defenses: convert_values(self.defenses, |callback| {
                Ok(function(callback).into_defense_fn())
            })?,
        })
    }
}
