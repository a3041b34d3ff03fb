//! A single run and its artifacts.

use std::path::PathBuf;

use ingraft::experiment::Artifact;
use ingraft::{Command, Experiment, Settings, output, report};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::call::Call;
use crate::convert::{convert_error, parse_fields, parse_record};
use crate::external::ExternalInputs;
use crate::graph::Dataset;

#[pyclass(frozen, module = "ingraft._core")]
pub struct Run(ingraft::Run);

impl Run {
    fn find_artifact(&self, name: &str) -> Option<&Artifact> {
        self.0.artifacts.iter().find(|artifact| artifact.file_name() == name)
    }
}

#[pymethods]
impl Run {
    /// A run from its record, its files and its parts, as a pickle holds it.
    #[new]
    fn new(
        py: Python,
        record: &str,
        files: Vec<(String, PyBackedBytes)>,
        parts: Vec<(String, Bound<Self>)>,
    ) -> PyResult<Self> {
        Ok(Self(ingraft::Run {
            record: parse_record(record).map_err(|error| convert_error(py, error))?,
            artifacts: files
                .iter()
                .filter_map(|(name, bytes)| Artifact::from_bytes(name, bytes.to_vec()))
                .collect(),
            parts: parts.into_iter().map(|(name, part)| (name, part.get().0.clone())).collect(),
        }))
    }

    #[staticmethod]
    fn run_experiment(
        py: Python,
        settings: String,
        external_inputs: ExternalInputs,
        call: Call,
    ) -> PyResult<Self> {
        let supplied = external_inputs.into_supplied(&call)?;
        let (caller, shows_progress) = (call.channel.clone(), call.progress_callback.is_some());
        call.run_interruptible(py, move |progress| {
            let settings: Settings = parse_fields(&settings)?;
            let given = settings.graph.as_ref().and_then(|name| supplied.graphs.get(name).cloned());
            let dataset = ingraft::experiment::load_unless_supplied(&settings, given, progress)?;
            let experiment = Experiment::with(&settings, dataset, supplied)?;
            if shows_progress
                && settings.command == Command::Audit
                && let Some((count, duration)) = experiment.estimate_fits()?
            {
                caller.run_on_python_thread(move |py| {
                    let module = py.import("ingraft._progress")?;
                    module.call_method1("announce_fits", (count, duration.as_secs_f64())).map(drop)
                })?;
            }
            experiment.run(progress).map(Self)
        })
    }

    /// The record in a run's directory or in its file.
    #[staticmethod]
    fn read_record(py: Python, path: PathBuf) -> PyResult<String> {
        Call::default()
            .run_detached(py, |_| Ok(serde_json::json!(output::read_record(&path)?).to_string()))
    }

    /// The run of `record` again, and the first of its values that was not reproduced.
    #[staticmethod]
    fn repeat_record(
        py: Python,
        record: String,
        external_inputs: ExternalInputs,
        call: Call,
    ) -> PyResult<(Self, Option<String>)> {
        let supplied = external_inputs.into_supplied(&call)?;
        call.run_interruptible(py, move |progress| {
            let record = parse_record(&record)?;
            let graph = supplied.graphs.values().next().cloned();
            let run = Experiment::from_record(&record, graph, supplied, progress)?.run(progress)?;
            let mismatch = record.describe_mismatch(&run.record);
            Ok((Self(run), mismatch))
        })
    }

    fn get_record(&self) -> String {
        serde_json::json!(self.0.record).to_string()
    }

    fn list_parts(&self) -> Vec<(&str, Self)> {
        self.0.parts.iter().map(|(name, part)| (name.as_str(), Self(part.clone()))).collect()
    }

    fn list_file_names(&self) -> Vec<&str> {
        self.0.artifacts.iter().map(Artifact::file_name).collect()
    }

    fn get_file(&self, py: Python, name: &str) -> PyResult<Option<Vec<u8>>> {
        Call::default()
            .run_detached(py, |_| self.find_artifact(name).map(Artifact::to_bytes).transpose())
    }

    fn get_dataset(&self, py: Python, name: &str) -> PyResult<Option<Dataset>> {
        let dataset = |artifact: &Artifact| match artifact {
            Artifact::Graph(dataset)
            | Artifact::Poisoned(dataset)
            | Artifact::Perturbed(dataset)
            | Artifact::Cleaned(dataset) => Ok(dataset.clone()),
            file => ingraft::io::from_npz(
                &self.0.record.graph.name,
                file.to_bytes()?,
                &Default::default(),
            ),
        };
        Call::default().run_detached(py, |_| {
            Ok(self.find_artifact(name).map(dataset).transpose()?.map(Dataset))
        })
    }

    fn format_text(&self) -> String {
        ingraft_cli::format_record(&self.0.record)
    }

    fn format_html(&self) -> PyResult<String> {
        let mut page = Vec::new();
        report::write_html(&mut page, &self.0.record)?;
        Ok(String::from_utf8(page)?)
    }

    fn format_invocation(&self) -> String {
        report::format_invocation(&self.0.record)
    }

    fn save_to(&self, py: Python, directory: PathBuf) -> PyResult<()> {
        Call::default().run_detached(py, |_| output::save(&self.0, &directory))
    }
}
