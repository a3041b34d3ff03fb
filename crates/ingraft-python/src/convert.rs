//! Conversions of errors, JSON and arrays between Rust and Python.

use ingraft::Error;
use ingraft::tensor::Matrix;
use numpy::{
    PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub type Indices<'py> = Bound<'py, PyArray1<i64>>;

/// The exception for `error`. An exception from a user's callback is returned unchanged.
pub fn convert_error(py: Python, error: Error) -> PyErr {
    let kind = match &error {
        Error::File { .. } => "FileError",
        Error::Invalid(_) => "InvalidArgumentError",
        Error::NotApplicable(_) => "NotApplicableError",
        Error::Diverged => "DivergedError",
        Error::OverBudget(_) => "OverBudgetError",
        Error::Unresponsive(_) => "UnresponsiveModelError",
        Error::Device(_) => "DeviceError",
        Error::External(external) => match external.downcast_ref::<PyErr>() {
            Some(original) => return original.clone_ref(py),
            None => "IngraftError",
        },
        _ => "IngraftError",
    };
    let errors = py.import("ingraft.errors");
    let exception =
        errors.and_then(|errors| errors.call_method1("_from_core", (kind, error.to_string())));
    exception.map_or_else(|failure| failure, PyErr::from_value)
}

pub fn create_invalid_error(problem: impl ToString) -> Error {
    Error::Invalid(problem.to_string())
}

pub fn parse_record(json: &str) -> ingraft::Result<ingraft::Record> {
    serde_json::from_str(json).map_err(create_invalid_error)
}

/// A struct whose fields all have defaults. Each is parsed separately first, as serde's error would
/// not name the field.
pub fn parse_fields<T: DeserializeOwned>(json: &str) -> ingraft::Result<T> {
    let values: Map<String, Value> = serde_json::from_str(json).map_err(create_invalid_error)?;
    for (key, value) in &values {
        T::deserialize(serde_json::json!({ key: value })).map_err(|problem| {
            match problem.to_string() {
                text if text.starts_with("unknown field") => {
                    create_invalid_error(format!("no setting is called {key}"))
                }
                text => create_invalid_error(format!("{key}: {text}")),
            }
        })?;
    }
    T::deserialize(Value::Object(values)).map_err(create_invalid_error)
}

pub fn convert_to_matrix(array: &PyReadonlyArray2<f32>) -> PyResult<Matrix> {
    Ok(Matrix::from_slice(array.shape()[0], array.shape()[1], array.as_slice()?))
}

pub fn create_array<'py>(py: Python<'py>, matrix: &Matrix) -> PyResult<Bound<'py, PyArray2<f32>>> {
    PyArray1::from_slice(py, matrix.as_slice()).reshape([matrix.rows(), matrix.cols()])
}

/// A negative index wraps to an out-of-range one, which the library rejects.
pub fn convert_to_indices(array: &PyReadonlyArray1<i64>) -> Vec<usize> {
    array.as_array().iter().map(|&index| index as usize).collect()
}

pub fn create_index_array(py: Python<'_>, values: impl IntoIterator<Item = usize>) -> Indices<'_> {
    PyArray1::from_iter(py, values.into_iter().map(|value| value as i64))
}

/// The rows of an array of shape [pairs, 2].
pub fn convert_to_pairs(array: &PyReadonlyArray2<i64>) -> PyResult<Vec<(usize, usize)>> {
    Ok(array.as_slice()?.as_chunks().0.iter().map(|&[u, v]| (u as usize, v as usize)).collect())
}
