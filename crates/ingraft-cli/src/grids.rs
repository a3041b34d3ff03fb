//! `run`, `reproduce` and `report`.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanDuration;
use ingraft::grid::{self, CATALOG, Cell, Comparison, Grid, Runner, Store};
use ingraft::output;
use ingraft::report::{Table, list_grid_tables};

use crate::args::{Grids, Selection};
use crate::{FAILURE, SUCCESS, print, progress, records, run_uninterrupted, start_threads};

fn print_estimates(runner: &Runner, grid: Grid, cells: Vec<Cell>) -> Result<()> {
    let (times, comparison) = (
        runner.estimate_durations(cells, &progress::create_progress())?,
        Comparison::new(grid, Vec::new()),
    );
    let row = |(cell, time): &(Cell, Result<Duration, String>)| {
        let row = comparison.rows.iter().find(|row| row.settings == cell.row);
        let labels =
            row.into_iter().flat_map(|row| comparison.axes.iter().map(|key| row.label(key)));
        let time =
            time.as_ref().map_or_else(String::clone, |&time| HumanDuration(time).to_string());
        labels.chain([cell.seed.to_string(), time]).collect()
    };
    let header = [&comparison.axes[..], &["seed".to_owned(), "time".to_owned()]].concat();
    print::print_table(Table { header, rows: times.iter().map(row).collect() })?;
    let total: Duration = times.iter().flat_map(|(_, time)| time).sum();
    Ok(print::print_line(format!(
        "\n{} cells, about {} in all.",
        times.len(),
        HumanDuration(total)
    ))?)
}

fn run_grid(full_grid: Grid, name: &str, selection: &Selection) -> Result<u8> {
    start_threads(&selection.options)?;
    let mut grid = full_grid.clone().apply_selection(&selection.datasets, selection.seeds)?;
    grid.seeds = selection.seed.map_or(grid.seeds, |seed| vec![seed]);
    let cells = selection.shard.map_or(grid.cells(), |shard| shard.select_cells(grid.cells()));
    let runner = Runner::new(selection.device, Default::default())?;
    if selection.dry_run {
        return print_estimates(&runner, grid, cells).map(|()| SUCCESS);
    }
    let directory = selection.options.out.clone().unwrap_or_else(|| Path::new("runs").join(name));
    let store = run_uninterrupted(|| Store::create(&directory, &full_grid))?;
    runner.run_cells(cells.clone(), &store, &progress::create_progress())?;

    let mut entries = store.entries()?;
    entries.retain(|entry| cells.contains(&entry.cell));
    let comparison = Comparison::new(grid, entries);
    if selection.options.json {
        print::print_line(format!("{:#}", comparison.to_json()))?;
    } else {
        print::print_line(print::format_tables(list_grid_tables(&comparison)))?;
    }
    if selection.shard.is_some() {
        print::print_stderr(&format!(
            "When every shard is done, run: ingraft report {}",
            directory.display()
        ));
    } else {
        run_uninterrupted(|| output::write_report(&directory))?;
        if !selection.options.json {
            print::print_report_path(&directory)?;
        }
    }
    let failed: usize = comparison.rows.iter().map(|row| row.failures.len()).sum();
    if failed > 0 {
        print::print_stderr(&format!("{failed} of {} cells failed.", cells.len()));
    }
    Ok(if failed > 0 { FAILURE } else { SUCCESS })
}

pub fn run_grid_command(request: &Grids) -> Result<u8> {
    match request {
        Grids::Run { file, selection }
            if file.extension().is_some_and(|end| end.eq_ignore_ascii_case("json")) =>
        {
            return records::repeat_record(file, selection);
        }
        Grids::Run { file, selection } => {
            return run_grid(
                Grid::read_file(file)?,
                &file.file_stem().unwrap_or_default().to_string_lossy(),
                selection,
            );
        }
        Grids::Reproduce { name: Some(name), print: false, selection } => {
            return run_grid(grid::find_shipped(name)?, &name.to_lowercase(), selection);
        }
        Grids::Reproduce { name: Some(name), .. } => {
            print::print_line(grid::find_shipped(name)?.text.trim_end())?
        }
        Grids::Reproduce { name: None, .. } => {
            let row = |&(name, _): &(&str, &str)| {
                Ok(vec![name.to_owned(), grid::find_shipped(name)?.title])
            };
            print::print_table(Table {
                header: Vec::new(),
                rows: CATALOG.iter().map(row).collect::<Result<_>>()?,
            })?;
        }
        Grids::Report { directory, new: Some(new), out, json } => {
            return records::compare_audits(directory, new, out.as_deref(), *json);
        }
        Grids::Report { directory, new: None, .. } => {
            run_uninterrupted(|| output::write_report(directory))?;
            print::print_report_path(directory)?;
        }
    }
    Ok(SUCCESS)
}
