//! `run RESULT.json` and `report OLD NEW`.

use std::path::Path;

use anyhow::Result;
use ingraft::report::AuditComparison;
use ingraft::{Error, Experiment, Record, output};

use crate::args::Selection;
use crate::{FAILURE, SUCCESS, print, progress, run_uninterrupted};

pub fn repeat_record(path: &Path, selection: &Selection) -> Result<u8> {
    let Selection { datasets, seeds, seed, shard, dry_run, device, options } = selection;
    let grid_flags = [
        ("datasets", !datasets.is_empty()),
        ("seeds", seeds.is_some()),
        ("seed", seed.is_some()),
        ("shard", shard.is_some()),
        ("dry-run", *dry_run),
        ("device", device.is_some()),
    ];
    if let Some((flag, _)) = grid_flags.into_iter().find(|flag| flag.1) {
        let problem =
            format!("--{flag} is for a grid, and a record is repeated as it is; leave it out");
        return Err(Error::Invalid(problem).into());
    }
    crate::start_threads(options)?;
    let record = Record::read_file(path)?;
    let experiment =
        Experiment::from_record(&record, None, Default::default(), &progress::create_progress())?;
    let directory =
        options.out.clone().unwrap_or_else(|| output::get_repetition_directory(&experiment));
    let run = crate::compute_run(&experiment, &directory)?;
    run_uninterrupted(|| output::save_repetition(&run, &directory))?;
    let status = crate::print_outcome(&run.record, &directory, options)?;
    if let Some(mismatch) = record.describe_mismatch(&run.record) {
        print::print_stderr(&format!("error: {mismatch}"));
        return Ok(FAILURE);
    }
    print::print_stderr(&format!("Every result in {} was reproduced.", path.display()));
    Ok(status)
}

pub fn compare_audits(old: &Path, new: &Path, out: Option<&Path>, as_json: bool) -> Result<u8> {
    let comparison = AuditComparison::new(&output::read_record(old)?, &output::read_record(new)?)?;
    let directory =
        out.map_or_else(|| output::get_comparison_directory(&comparison), Path::to_owned);
    run_uninterrupted(|| output::save_comparison(&comparison, &directory))?;
    if as_json {
        print::print_line(serde_json::to_string_pretty(&comparison)?)?;
    } else {
        print::print_line(print::format_comparison(&comparison))?;
        print::print_report_path(&directory)?;
    }
    Ok(SUCCESS)
}
