//! A graph with its labels, to and from arrays.

use std::path::PathBuf;

use ingraft::graph::{self, FeatureKind, Features, Graph, Id, Recipe, limits};
use ingraft::io::{self, RawGraph};
use ingraft::tensor::Csr;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::call::Call;
use crate::convert::{
    Indices, convert_error, convert_to_indices, convert_to_matrix, convert_to_pairs, create_array,
    create_index_array, parse_fields,
};

#[pyclass(frozen, module = "ingraft._core")]
pub struct Dataset(pub graph::Dataset);

/// A dense array, or the starts, columns, values and width of a sparse one that SciPy has checked.
#[derive(FromPyObject)]
enum Rows<'py> {
    Dense(PyReadonlyArray2<'py, f32>),
    Sparse(
        PyReadonlyArray1<'py, i64>,
        PyReadonlyArray1<'py, i64>,
        PyReadonlyArray1<'py, f32>,
        usize,
    ),
}

impl Rows<'_> {
    fn to_features(&self, py: Python) -> PyResult<Features> {
        Ok(match self {
            Self::Dense(rows) => convert_to_matrix(rows)?.into(),
            Self::Sparse(starts, columns, values, width) => {
                limits::check_counts(0, 0, *width).map_err(|error| convert_error(py, error))?;
                let (columns, values) = (columns.as_slice()?, values.as_slice()?);
                let row = |&[start, end]: &[usize; 2]| {
                    (start..end).map(|index| (columns[index] as usize, values[index]))
                };
                Csr::from_rows(*width, convert_to_indices(starts).array_windows().map(row)).into()
            }
        })
    }
}

/// Labels or ids.
#[derive(FromPyObject)]
enum Names<'py> {
    Numbers(PyReadonlyArray1<'py, i64>),
    Texts(Vec<Option<String>>),
}

impl Names<'_> {
    fn to_ids(&self) -> Vec<Option<Id>> {
        match self {
            Self::Numbers(numbers) => {
                numbers.as_array().iter().map(|&n| Some(Id::Number(n))).collect()
            }
            Self::Texts(texts) => texts.iter().map(|text| text.as_deref().map(Id::from)).collect(),
        }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Parts<'py> {
    name: String,
    nodes: usize,
    edges: PyReadonlyArray2<'py, i64>,
    weighted: bool,
    features: Option<Rows<'py>>,
    labels: Option<Names<'py>>,
    ids: Option<Names<'py>>,
    splits: Vec<[PyReadonlyArray1<'py, i64>; 3]>,
    /// A `FeatureSchema` as JSON.
    schema: String,
    missing_labels: Option<Vec<String>>,
    /// The classes and the notes of a graph that is normalised already. Its labels are then
    /// indices.
    normalized: Option<(Vec<String>, Vec<String>)>,
}

fn restore_dataset(
    name: &str,
    raw: RawGraph,
    classes: Vec<String>,
) -> ingraft::Result<graph::Dataset> {
    let index = |label: &Option<Id>| match label {
        Some(Id::Number(index)) => usize::try_from(*index).ok(),
        _ => None,
    };
    let graph = Graph::new(raw.nodes, &raw.arcs, raw.features)?;
    let labels = raw.labels.iter().map(index).collect();
    let mut dataset = graph::Dataset::from_class_indices(name, graph, labels, classes)?
        .with_splits(raw.splits)?
        .with_schema(raw.schema)?;
    dataset.notes = raw.notes;
    raw.ids.into_iter().try_fold(dataset, graph::Dataset::with_ids)
}

#[pymethods]
impl Dataset {
    #[new]
    fn new(py: Python, parts: Parts) -> PyResult<Self> {
        let raw = RawGraph {
            weighted: parts.weighted,
            schema: parse_fields(&parts.schema).map_err(|error| convert_error(py, error))?,
            missing_labels: parts.missing_labels,
            features: parts.features.map(|rows| rows.to_features(py)).transpose()?,
            labels: parts.labels.map_or_default(|labels| labels.to_ids()),
            ids: parts.ids.map(|ids| ids.to_ids().into_iter().flatten().collect()),
            splits: parts
                .splits
                .iter()
                .map(|sets| sets.each_ref().map(convert_to_indices))
                .collect(),
            ..RawGraph::new(parts.nodes, convert_to_pairs(&parts.edges)?)
        };
        let (name, normalized) = (parts.name, parts.normalized);
        let dataset = Call::default().run_detached(py, |_| {
            limits::check_counts(raw.nodes, 0, 0)?;
            match normalized {
                Some((classes, notes)) => {
                    restore_dataset(&name, RawGraph { notes, ..raw }, classes)
                }
                None => raw.build_dataset(&name),
            }
        });
        dataset.map(Self)
    }

    #[staticmethod]
    fn load_source(py: Python, settings: String, call: Call) -> PyResult<Self> {
        call.run_interruptible(py, move |progress| {
            let settings: ingraft::Settings = parse_fields(&settings)?;
            settings.ensure_used_in(&settings.select_graph_settings())?;
            Ok(Self(ingraft::load(&settings, progress)?.limit_nodes(settings.subgraph)))
        })
    }

    /// The graph in the content of a `.npz` file.
    #[staticmethod]
    fn from_npz(py: Python, name: &str, content: &[u8], settings: &str) -> PyResult<Self> {
        let content = content.to_vec();
        Call::default().run_detached(py, |_| {
            let options = parse_fields::<ingraft::Settings>(settings)?.get_read_options();
            io::from_npz(name, content, &options).map(Self)
        })
    }

    #[staticmethod]
    fn from_recipe(py: Python, recipe: &str) -> PyResult<Self> {
        Call::default().run_detached(py, |_| parse_fields::<Recipe>(recipe)?.generate().map(Self))
    }

    fn apply_defense(&self, py: Python, settings: &str) -> PyResult<Self> {
        Call::default().run_detached(py, |_| {
            ingraft::experiment::clean_dataset(&parse_fields(settings)?, &self.0).map(Self)
        })
    }

    fn save_to(&self, py: Python, path: PathBuf) -> PyResult<()> {
        Call::default().run_detached(py, |_| io::save_dataset(&self.0, &path))
    }

    /// The split in a file, for this graph or for a `subgraph` of it.
    fn read_split<'py>(
        &self,
        py: Python<'py>,
        path: PathBuf,
        subgraph: Option<usize>,
    ) -> PyResult<[Indices<'py>; 3]> {
        let split = Call::default()
            .run_detached(py, |_| io::read_split(&path, &self.0.clone().limit_nodes(subgraph)))?;
        Ok([split.train, split.validation, split.test].map(|set| create_index_array(py, set.nodes)))
    }

    fn compute_summary(&self, py: Python) -> String {
        py.detach(|| serde_json::json!(self.0.compute_summary()).to_string())
    }

    fn with_name(&self, name: String) -> Self {
        let mut dataset = self.0.clone();
        dataset.name = name;
        Self(dataset)
    }

    fn get_schema(&self) -> String {
        serde_json::json!(self.0.schema()).to_string()
    }

    /// Its name, nodes, classes and notes.
    fn get_metadata(&self) -> (&str, usize, &[String], &[String]) {
        (&self.0.name, self.0.graph().nodes(), self.0.classes(), &self.0.notes)
    }

    /// The starts and the columns of the adjacency matrix.
    fn get_adjacency<'py>(&self, py: Python<'py>) -> [Indices<'py>; 2] {
        export_csr_structure(py, self.0.graph().adjacency())
    }

    fn get_features(&self, py: Python) -> PyResult<Py<PyAny>> {
        match self.0.graph().features() {
            _ if self.0.graph().kind() == FeatureKind::None => Ok(py.None()),
            Features::Dense(rows) => create_array(py, rows.matrix())?.into_py_any(py),
            Features::Sparse(rows) => {
                let [starts, columns] = export_csr_structure(py, rows);
                (starts, columns, PyArray1::from_slice(py, rows.values()), rows.cols())
                    .into_py_any(py)
            }
        }
    }

    fn get_labels<'py>(&self, py: Python<'py>) -> Indices<'py> {
        PyArray1::from_iter(
            py,
            self.0.labels().iter().map(|label| label.map_or(-1, |class| class as i64)),
        )
    }

    fn get_ids(&self, py: Python) -> PyResult<Option<Vec<Py<PyAny>>>> {
        let object = |id: &Id| match id {
            Id::Number(number) => number.into_py_any(py),
            Id::Text(text) => text.into_py_any(py),
        };
        self.0.ids().map(|ids| ids.iter().map(object).collect()).transpose()
    }

    fn get_splits<'py>(&self, py: Python<'py>) -> Vec<[Indices<'py>; 3]> {
        self.0
            .splits()
            .iter()
            .map(|sets| sets.clone().map(|set| create_index_array(py, set)))
            .collect()
    }
}

fn export_csr_structure<'py>(py: Python<'py>, sparse: &Csr) -> [Indices<'py>; 2] {
    let columns = sparse.indices().iter().map(|&column| column as usize);
    [create_index_array(py, sparse.indptr().iter().copied()), create_index_array(py, columns)]
}
