//! `ingraft._core`: the library for the package in `python/`, which checks arrays and gives the
//! names that users see. Settings and records are passed as JSON.

mod call;
mod certified;
mod comparison;
mod convert;
mod external;
mod flags;
mod graph;
mod grid;
mod model;
mod run;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use clap::Args;
    use pyo3::prelude::*;

    use crate::call::Call;
    #[pymodule_export]
    use crate::{
        certified::CertifiedModel, comparison::AuditComparison, external::read_weights,
        flags::describe_program, graph::Dataset, grid::Grid, run::Run,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const MAX_RADIUS: usize = ingraft::defense::MAX_RADIUS;

    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| ingraft_cli::main(arguments))
    }

    /// The name of each setting, with the values that it can take if they are few.
    #[pyfunction]
    fn list_settings() -> Vec<(String, Vec<String>)> {
        let command = ingraft::Settings::augment_args(clap::Command::new(""));
        let describe = |flag: &clap::Arg| {
            let values = flag.get_possible_values().into_iter();
            (flag.get_id().to_string(), values.map(|value| value.get_name().to_owned()).collect())
        };
        command.get_arguments().map(describe).collect()
    }

    #[pyfunction]
    fn set_cuda_directories(directories: Vec<PathBuf>) {
        ingraft::tensor::CudaLibrary::set_search_directories(directories);
    }

    #[pyfunction]
    fn inspect_hardware(py: Python) -> PyResult<String> {
        Call::default().run_detached(py, |_| {
            Ok(serde_json::json!(ingraft::doctor::inspect_hardware()?).to_string())
        })
    }

    #[pyfunction]
    fn fetch_dataset(py: Python, name: &str, call: Call) -> PyResult<PathBuf> {
        call.run_detached(py, |progress| ingraft::io::fetch_dataset(name, progress))
    }

    #[pyfunction]
    fn write_report(py: Python, directory: PathBuf) -> PyResult<()> {
        Call::default().run_detached(py, |_| ingraft::output::write_report(&directory))
    }
}
