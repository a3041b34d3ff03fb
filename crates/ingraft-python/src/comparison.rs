//! Two audits side by side.

use std::path::PathBuf;

use ingraft::{output, report};
use pyo3::prelude::*;

use crate::call::Call;
use crate::convert::parse_record;

#[pyclass(frozen, module = "ingraft._core")]
pub struct AuditComparison(report::AuditComparison);

#[pymethods]
impl AuditComparison {
    #[new]
    fn new(py: Python, old: &str, new: &str) -> PyResult<Self> {
        Call::default().run_detached(py, |_| {
            report::AuditComparison::new(&parse_record(old)?, &parse_record(new)?).map(Self)
        })
    }

    fn format_json(&self) -> String {
        serde_json::json!(self.0).to_string()
    }

    fn format_text(&self) -> String {
        ingraft_cli::format_comparison(&self.0)
    }

    fn format_html(&self) -> PyResult<String> {
        let mut page = Vec::new();
        report::write_comparison_html(&mut page, &self.0)?;
        Ok(String::from_utf8(page)?)
    }

    fn save_to(&self, py: Python, directory: PathBuf) -> PyResult<()> {
        Call::default().run_detached(py, |_| output::save_comparison(&self.0, &directory))
    }
}
