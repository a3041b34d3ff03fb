//! Runs a grid's cells. Those that can share an encoder run sequentially, and small groups run
//! concurrently.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use indexmap::IndexMap;

use super::{Cell, Store};
use crate::experiment::{Device, RunGroup, Supplied, compute_identity};
use crate::graph::Dataset;
use crate::workers::{is_small, run_jobs};
use crate::{Command, Error, Progress, Result, Settings};

/// One of several equal parts of a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = String;

    /// `I/N`. N is the same part as 0, so that I may count from either 0 or 1.
    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text
            .split_once('/')
            .and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let (index, count): (usize, usize) = parts
            .filter(|&(index, count)| count > 0 && index <= count)
            .ok_or("give I/N, with I from 0 to N")?;
        Ok(Self { index: index % count, count })
    }
}

impl Shard {
    /// Its part of `cells`. Cells that share an encoder stay together.
    pub fn select_cells(self, cells: Vec<Cell>) -> Vec<Cell> {
        create_batches(cells).into_iter().skip(self.index).step_by(self.count).flatten().collect()
    }
}

fn get_graph_key(cell: &Cell) -> serde_json::Value {
    serde_json::json!(Settings { command: Command::default(), ..cell.row.select_graph_settings() })
}

/// A key that is equal for cells that may share an encoder or an attack.
fn get_batch_key(cell: &Cell) -> serde_json::Value {
    let row = &cell.row;
    let work = match row.command {
        Command::Inject => {
            serde_json::json!([row.attack, row.attack_name, row.ratio, row.target_class])
        }
        Command::Poison => serde_json::json!([row.attack, row.edge_budget]),
        Command::Train
        | Command::Backdoor
        | Command::Evade
        | Command::Scan
        | Command::Certify
        | Command::Audit => {
            let encoder = (row.method.unwrap_or_default(), row.architecture.unwrap_or_default());
            serde_json::json!([encoder, row.precision])
        }
    };
    serde_json::json!([get_graph_key(cell), cell.seed, work])
}

fn group_cells(cells: Vec<Cell>, key: fn(&Cell) -> serde_json::Value) -> Vec<Vec<Cell>> {
    let mut groups = IndexMap::<String, Vec<Cell>>::new();
    cells.into_iter().for_each(|cell| groups.entry(key(&cell).to_string()).or_default().push(cell));
    groups.into_values().collect()
}

/// `cells` in groups that are best run by one process, as they share a graph and much of their
/// work.
pub fn create_batches(cells: Vec<Cell>) -> Vec<Vec<Cell>> {
    group_cells(cells, get_batch_key)
}

/// Moves a cell's error into the inner result, as text. Cancellation remains an outer error.
fn catch_cell_error<T>(result: Result<T>) -> Result<Result<T, String>> {
    match result {
        Err(Error::Cancelled) => Err(Error::Cancelled),
        other => Ok(other.map_err(|error| error.to_string())),
    }
}

/// Runs those of `cells` that `store` lacks, with the default [`Runner`].
pub fn run(cells: Vec<Cell>, store: &Store, progress: &Progress) -> Result<()> {
    Runner::default().run_cells(cells, store, progress)
}

/// The device and the external inputs that all cells of a grid share.
#[derive(Default)]
pub struct Runner {
    device: Option<Device>,
    supplied: Supplied,
}

impl Runner {
    /// A `device` overrides the cells' own. A cell that runs a `supplied` function is never
    /// skipped, as a change to that function cannot be detected.
    pub fn new(device: Option<Device>, supplied: Supplied) -> Result<Self> {
        if device == Some(Device::Cuda) {
            crate::doctor::ensure_cuda()?;
        }
        Ok(Self { device, supplied })
    }

    fn get_cell_settings(&self, cell: &Cell) -> Settings {
        Settings { device: self.device.or(cell.row.device), ..cell.to_settings() }
    }

    fn run_group(
        &self,
        dataset: &Dataset,
        cells: &[Cell],
        store: &Store,
        finished_count: &AtomicUsize,
        progress: &Progress,
    ) -> Result<()> {
        let group = RunGroup::with_supplied(dataset, &self.supplied);
        for cell in cells {
            match catch_cell_error(group.plan_run(&self.get_cell_settings(cell)))? {
                Ok(planned)
                    if store.touch_if_finished(
                        cell,
                        &compute_identity(planned.get_settings(), group.get_graph_summary()),
                    ) => {}
                Ok(planned) => store.write_entry(
                    cell,
                    catch_cell_error(planned.run(progress))?.map(|run| run.record),
                )?,
                Err(problem) => store.write_entry(cell, Err(problem))?,
            }
            finished_count.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    fn load_dataset(&self, cell: &Cell, progress: &Progress) -> Result<Result<Dataset, String>> {
        let supplied = cell.row.graph.as_ref().and_then(|name| self.supplied.graphs.get(name));
        let dataset =
            crate::experiment::load_unless_supplied(&cell.row, supplied.cloned(), progress);
        catch_cell_error(dataset.map(|dataset| dataset.limit_nodes(cell.row.subgraph)))
    }

    /// Runs those of `cells` that `store` lacks. A cell that fails is recorded, and the others
    /// continue.
    pub fn run_cells(&self, cells: Vec<Cell>, store: &Store, progress: &Progress) -> Result<()> {
        let finished_count = Arc::new(AtomicUsize::new(0));
        let cell_progress = progress.with_counter("cells", finished_count.clone(), cells.len());
        for cells in group_cells(cells, get_graph_key) {
            let dataset = match self.load_dataset(&cells[0], progress)? {
                Ok(dataset) => dataset,
                Err(problem) => {
                    cells
                        .iter()
                        .try_for_each(|cell| store.write_entry(cell, Err(problem.clone())))?;
                    finished_count.fetch_add(cells.len(), Relaxed);
                    continue;
                }
            };
            let device = self.get_cell_settings(&cells[0]).device.unwrap_or(Device::Cpu);
            let is_concurrent = is_small(dataset.graph(), device.into());
            run_jobs(group_cells(cells, get_batch_key).into_iter(), is_concurrent, |cells| {
                self.run_group(&dataset, &cells, store, &finished_count, &cell_progress)
            })?;
        }
        Ok(())
    }

    /// The estimated duration of each of `cells`, or why it cannot run.
    pub fn estimate_durations(
        &self,
        cells: Vec<Cell>,
        progress: &Progress,
    ) -> Result<Vec<(Cell, Result<Duration, String>)>> {
        let mut times = Vec::<(Cell, Result<Duration, String>)>::new();
        for cells in group_cells(cells, get_graph_key) {
            let dataset = self.load_dataset(&cells[0], progress)?;
            for cells in group_cells(cells, get_batch_key) {
                let group = dataset
                    .as_ref()
                    .map(|dataset| RunGroup::with_supplied(dataset, &self.supplied))
                    .map_err(String::clone);
                for cell in cells {
                    let time = match (times.iter().find(|other| other.0.row == cell.row), &group) {
                        (Some((_, time)), _) => time.clone(),
                        (None, Ok(group)) => catch_cell_error(
                            group
                                .plan_run(&self.get_cell_settings(&cell))
                                .and_then(|planned| planned.estimate_duration(progress)),
                        )?,
                        (None, Err(problem)) => Err(problem.clone()),
                    };
                    times.push((cell, time));
                }
            }
        }
        Ok(times)
    }
}
