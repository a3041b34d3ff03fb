//! A grid, whose cells and entries are passed as JSON so that other machines can run them.

use std::path::{Path, PathBuf};

use ingraft::experiment::Device;
use ingraft::grid::{self, CATALOG, Cell, Comparison, Entry, Runner, Shard, Store};
use ingraft::{Result, Settings, report};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::call::Call;
use crate::convert::{convert_error, create_invalid_error, parse_fields};
use crate::external::ExternalInputs;

#[pyclass(frozen, module = "ingraft._core")]
pub struct Grid {
    full_grid: grid::Grid,
    selected_grid: grid::Grid,
    cells: Vec<Cell>,
    device: Option<Device>,
}

impl Grid {
    fn create_store(&self, directory: &Path) -> Result<Store> {
        Store::create(directory, &self.full_grid)
    }

    fn read_grid_entries(&self, directory: &Path) -> Result<Vec<Entry>> {
        let mut entries = self.create_store(directory)?.entries()?;
        entries.retain(|entry| self.cells.contains(&entry.cell));
        Ok(entries)
    }
}

#[pymethods]
impl Grid {
    /// The `cells`, as JSON, are all that the selection leaves unless they are given.
    #[new]
    fn new(
        py: Python,
        file: (String, String),
        selection: (Vec<String>, Option<u64>, Option<String>),
        settings: &str,
        cells: Option<&str>,
    ) -> PyResult<Self> {
        let ((name, text), (datasets, seeds, shard)) = (file, selection);
        let build = || {
            let full_grid = grid::Grid::parse(&name, &text)?;
            let selected_grid = full_grid.clone().apply_selection(&datasets, seeds)?;
            let shard = shard.map(|shard| shard.parse::<Shard>()).transpose();
            let cells = match (
                cells,
                shard.map_err(|problem| create_invalid_error(format!("shard: {problem}")))?,
            ) {
                (Some(cells), _) => serde_json::from_str(cells).map_err(create_invalid_error)?,
                (None, Some(shard)) => shard.select_cells(selected_grid.cells()),
                (None, None) => selected_grid.cells(),
            };
            Ok(Self {
                full_grid,
                selected_grid,
                cells,
                device: parse_fields::<Settings>(settings)?.device,
            })
        };
        build().map_err(|error| convert_error(py, error))
    }

    /// The name and the title of each experiment that ships in the program.
    #[staticmethod]
    fn list_shipped(py: Python) -> PyResult<Vec<(&'static str, String)>> {
        let titled = CATALOG.iter().map(|&(name, _)| Ok((name, grid::find_shipped(name)?.title)));
        titled.collect::<Result<_>>().map_err(|error| convert_error(py, error))
    }

    #[staticmethod]
    fn get_shipped_text(py: Python, name: &str) -> PyResult<String> {
        grid::find_shipped(name).map(|grid| grid.text).map_err(|error| convert_error(py, error))
    }

    #[staticmethod]
    fn read_file(py: Python, path: PathBuf) -> PyResult<String> {
        grid::Grid::read_file(&path).map(|grid| grid.text).map_err(|error| convert_error(py, error))
    }

    /// An experiment file with the content of a JSON object.
    #[staticmethod]
    fn to_toml(py: Python, content: &str) -> PyResult<String> {
        let text = serde_json::from_str::<Value>(content).map_err(create_invalid_error);
        let text = text.and_then(|content| toml::to_string(&content).map_err(create_invalid_error));
        text.map_err(|error| convert_error(py, error))
    }

    /// The cells in groups, each with the settings that name its graph.
    fn list_batches(&self) -> Vec<(String, String)> {
        let batch = |cells: Vec<Cell>| {
            (json!(cells).to_string(), json!(cells[0].row.select_graph_settings()).to_string())
        };
        grid::create_batches(self.cells.clone()).into_iter().map(batch).collect()
    }

    fn run_cells(
        &self,
        py: Python,
        directory: PathBuf,
        external_inputs: ExternalInputs,
        call: Call,
    ) -> PyResult<()> {
        let supplied = external_inputs.into_supplied(&call)?;
        call.run_detached(py, |progress| {
            Runner::new(self.device, supplied)?.run_cells(
                self.cells.clone(),
                &self.create_store(&directory)?,
                progress,
            )
        })
    }

    /// Each cell, with its seconds or with why it cannot run.
    fn estimate_durations(&self, py: Python, call: Call) -> PyResult<String> {
        call.run_detached(py, |progress| {
            let times = Runner::new(self.device, Default::default())?
                .estimate_durations(self.cells.clone(), progress)?;
            let row = |(cell, time): (Cell, Result<std::time::Duration, String>)| {
                let seconds = time.as_ref().ok().map(|time| time.as_secs_f64());
                json!({ "settings": cell.to_settings(), "seconds": seconds, "problem": time.err() })
            };
            Ok(Value::from_iter(times.into_iter().map(row)).to_string())
        })
    }

    /// What `directory` holds of these cells, the most recent first.
    fn read_entries(&self, py: Python, directory: PathBuf) -> PyResult<String> {
        Call::default()
            .run_detached(py, |_| Ok(json!(self.read_grid_entries(&directory)?).to_string()))
    }

    fn write_entries(&self, py: Python, directory: PathBuf, entries: &str) -> PyResult<()> {
        Call::default().run_detached(py, |_| {
            let (store, entries) =
                (self.create_store(&directory)?, serde_json::from_str::<Vec<Entry>>(entries));
            entries
                .map_err(create_invalid_error)?
                .into_iter()
                .try_for_each(|entry| store.write_entry(&entry.cell, entry.outcome))
        })
    }

    /// The summary as JSON, with each row's records and labels; then as text; then as a report.
    fn build_comparison(
        &self,
        py: Python,
        directory: PathBuf,
    ) -> PyResult<(String, String, String)> {
        let entries = Call::default().run_detached(py, |_| self.read_grid_entries(&directory))?;
        let comparison = Comparison::new(self.selected_grid.clone(), entries);
        let (mut summary, mut page) = (comparison.to_json(), Vec::new());
        for (index, row) in comparison.rows.iter().enumerate() {
            let row_json = &mut summary["metrics"]["rows"][index];
            row_json["labels"] = comparison.axes.iter().map(|key| (key, row.label(key))).collect();
            row_json["records"] = json!(row.records);
        }
        report::write_grid_html(&mut page, &comparison)?;
        let text = ingraft_cli::format_tables(report::list_grid_tables(&comparison));
        Ok((summary.to_string(), text, String::from_utf8(page)?))
    }
}
