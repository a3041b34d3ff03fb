//! A saved `bounded-logits` classifier.

use std::path::PathBuf;

use ingraft::defense;
use numpy::{PyArray1, PyArray2};
use pyo3::prelude::*;

use crate::call::Call;
use crate::convert::{
    Indices, convert_error, create_array, create_index_array, create_invalid_error,
};
use crate::graph::Dataset;

#[pyclass(frozen, module = "ingraft._core")]
pub struct CertifiedModel(defense::CertifiedModel);

/// The logits, the classes, the radii, the verdicts against edges anywhere, and the ignored columns.
type Predictions<'py> = (
    Bound<'py, PyArray2<f32>>,
    Indices<'py>,
    Indices<'py>,
    Bound<'py, PyArray1<bool>>,
    Vec<String>,
);

#[pymethods]
impl CertifiedModel {
    #[new]
    fn new(py: Python, content: &[u8]) -> PyResult<Self> {
        let model = defense::CertifiedModel::from_safetensors(content);
        model.map(Self).map_err(|problem| convert_error(py, create_invalid_error(problem)))
    }

    /// The content of a file that holds a valid model.
    #[staticmethod]
    fn read_content(py: Python, path: PathBuf) -> PyResult<Vec<u8>> {
        Call::default().run_detached(py, |_| {
            let model = defense::CertifiedModel::read_file(&path)?;
            ingraft::experiment::Artifact::CertifiedModel(model.into()).to_bytes()
        })
    }

    fn predict_dataset<'py>(
        &self,
        py: Python<'py>,
        dataset: &Dataset,
        edge_count: usize,
        call: Call,
    ) -> PyResult<Predictions<'py>> {
        let (verdicts, predictions) = call.run_detached(py, |_| {
            let predictions = self.0.predict_dataset(&dataset.0)?;
            Ok((predictions.certify_edges(edge_count), predictions))
        })?;
        Ok((
            create_array(py, predictions.get_logits())?,
            create_index_array(py, predictions.get_predicted().iter().copied()),
            create_index_array(py, predictions.get_radii().iter().copied()),
            PyArray1::from_vec(py, verdicts),
            predictions.ignored_columns,
        ))
    }
}
