//! `doctor`

use anyhow::Result;
use ingraft::doctor::{Hardware, Library, inspect_hardware};
use ingraft::experiment::{Device, FORMAT};
use ingraft::report::Table;
use serde_json::json;

use crate::args::Doctor;
use crate::{FAILURE, SUCCESS, print};

fn print_hardware(kind: &str, hardware: &Hardware) -> Result<()> {
    let Hardware { name, memory, precision, checks, .. } = hardware;
    let gigabytes = *memory as f64 / 1e9;
    print::print_line(format!("{kind}: {name}, {gigabytes:.1} GB; trains in {precision}"))?;
    if checks.is_empty() {
        return Ok(());
    }
    let rows = checks.iter().map(|check| {
        let verdict = if check.passed { "agrees" } else { "WRONG" };
        vec![format!("  {}", check.name), verdict.to_owned(), format!("{:.1e}", check.error)]
    });
    Ok(print::print_table(Table { header: Vec::new(), rows: rows.collect() })?)
}

pub fn run_doctor(request: &Doctor) -> Result<u8> {
    let report = inspect_hardware()?;
    if request.json {
        let settings = json!({ "command": "doctor" });
        print::print_line(format!(
            "{:#}",
            json!({ "format": FORMAT, "settings": settings, "metrics": report })
        ))?;
    } else {
        print_hardware("Processor", &report.cpu)?;
        for Library { name, path, version } in &report.cuda_libraries {
            print::print_line(match (version, path) {
                (None, _) => format!("{name}: not found"),
                (Some(version), None) => format!("{name}: version {version}"),
                (Some(version), Some(path)) => {
                    format!("{name}: version {version}, {}", path.display())
                }
            })?;
        }
        report.cuda.iter().try_for_each(|cuda| print_hardware("GPU", cuda))?;
        report
            .cuda_problem
            .iter()
            .try_for_each(|reason| print::print_line(format!("GPU: none to use, as {reason}")))?;
    }
    let lacks_gpu = request.device == Some(Device::Cuda) && report.cuda.is_none();
    Ok(if report.sound && !lacks_gpu { SUCCESS } else { FAILURE })
}
