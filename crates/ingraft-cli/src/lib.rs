//! The `ingraft` command: parses the flags, runs the library and prints the results.

mod args;
mod doctor;
mod grids;
mod help;
mod predict;
mod print;
mod progress;
mod records;

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
pub use args::build_program;
use args::{Data, Options, Request};
use indicatif::HumanDuration;
use ingraft::experiment::Gate;
use ingraft::graph::Dataset;
use ingraft::{Command, Experiment, Record, Run, Settings, output};
pub use print::{format_comparison, format_record, format_tables};
use serde_json::Value;

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;
const USAGE_ERROR: u8 = 2;
const THRESHOLD_CROSSED: u8 = 3;
const INTERRUPTED: i32 = 130;
/// An audit's duration is estimated first if nodes + edges / 10 exceeds this.
const MIN_ESTIMATED_SIZE: usize = 1500;

/// The lock that is held during file writes. The Ctrl-C handler acquires it before it exits.
fn lock_writes() -> MutexGuard<'static, ()> {
    static WRITING: Mutex<()> = Mutex::new(());
    WRITING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `write` to completion, deferring any Ctrl-C.
fn run_uninterrupted<T>(write: impl FnOnce() -> T) -> T {
    let _writing = lock_writes();
    write()
}

fn start_threads(options: &Options) -> Result<()> {
    let threads = options.threads.map_or(0, usize::from);
    Ok(rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?)
}

fn run_experiment(settings: &Settings, options: &Options) -> Result<u8> {
    start_threads(options)?;
    let experiment =
        Experiment::new(settings, ingraft::load(settings, &progress::create_progress())?)?;
    let directory = options.out.clone().unwrap_or_else(|| output::default_directory(&experiment));
    let run = compute_run(&experiment, &directory)?;
    run_uninterrupted(|| output::save(&run, &directory))?;
    print_outcome(&run.record, &directory, options)
}

/// Runs `experiment`, unless its files could not go to `directory`.
fn compute_run(experiment: &Experiment, directory: &Path) -> Result<Run> {
    run_uninterrupted(|| output::check_directory(experiment, directory))?;
    print::print_graph_summary(experiment.get_graph_summary());

    let graph = experiment.get_graph_summary();
    // The first two steps of a stage do not predict the duration on a GPU, which has yet to capture
    // its graph.
    if experiment.get_settings().command == Command::Audit
        && experiment.get_settings().device != Some(ingraft::experiment::Device::Cuda)
        && graph.nodes + graph.edges / 10 > MIN_ESTIMATED_SIZE
    {
        let time = experiment.estimate_duration(&progress::create_progress())?;
        print::print_stderr(&format!("This will take about {}.", HumanDuration(time)));
    }
    Ok(experiment.run(&progress::create_progress())?)
}

/// Prints a finished run, and returns the exit status of its gate.
fn print_outcome(record: &Record, directory: &Path, options: &Options) -> Result<u8> {
    if options.json { print::print_json(record) } else { print::print_record(record, directory) }?;
    let (status, problem) = match record.get("gate") {
        None | Some(Gate::Passed) => return Ok(SUCCESS),
        Some(Gate::Failed) => (THRESHOLD_CROSSED, "A threshold was crossed"),
        Some(Gate::Inconclusive) => (FAILURE, "error: the gate is inconclusive"),
    };
    let reason: String = record.get("gate_reason").unwrap_or_default();
    print::print_stderr(&format!("{problem}: {reason}"));
    Ok(status)
}

/// The graph that a `data` command names, with the settings that name it.
fn load_dataset(settings: &Settings) -> Result<(Value, Dataset)> {
    settings.ensure_used_in(&settings.select_graph_settings())?;
    let dataset =
        ingraft::load(settings, &progress::create_progress())?.limit_nodes(settings.subgraph);
    let mut settings_json = serde_json::to_value(settings)?;
    settings_json["command"] = "data".into();
    Ok((settings_json, dataset))
}

fn run_data_command(request: &Data) -> Result<u8> {
    match request {
        Data::Info { graph, json } => {
            let (settings, dataset) = load_dataset(graph)?;
            print::print_dataset_info(settings, &dataset, *json)?;
        }
        Data::Convert { graph, out, json } => {
            let (settings, dataset) = load_dataset(graph)?;
            run_uninterrupted(|| ingraft::io::save_dataset(&dataset, out))?;
            print::print_dataset_info(settings, &dataset, *json)?;
        }
        Data::Clean { graph, out, json } => {
            let (settings, dataset) = load_dataset(&graph.select_graph_settings())?;
            let cleaned = ingraft::experiment::clean_dataset(graph, &dataset)?;
            run_uninterrupted(|| ingraft::io::save_dataset(&cleaned, out))?;
            print::print_dataset_info(settings, &cleaned, *json)?;
        }
        Data::Fetch { names } => {
            for name in names {
                let directory = ingraft::io::fetch_dataset(name, &progress::create_progress())?;
                print::print_line(directory.display())?;
            }
        }
        Data::Generate { recipe, out, json } => {
            let dataset = recipe.generate()?;
            run_uninterrupted(|| ingraft::io::save_dataset(&dataset, out))?;
            print::print_dataset_info(serde_json::to_value(recipe)?, &dataset, *json)?;
        }
    }
    Ok(SUCCESS)
}

fn run_request(request: Request) -> Result<u8> {
    ctrlc::set_handler(|| {
        let _writing = lock_writes();
        print::print_stderr("");
        std::process::exit(INTERRUPTED);
    })?;
    match request {
        Request::Compute(settings, options) => run_experiment(&settings, &options),
        Request::Data(request) => run_data_command(&request),
        Request::Doctor(request) => doctor::run_doctor(&request),
        Request::Predict(request) => predict::run_prediction(&request),
        Request::Help(request) => help::print_help(&request),
        Request::Grid(request) => grids::run_grid_command(&request),
    }
}

/// Runs the command whose name and arguments are `arguments`, and returns its exit status. It takes
/// over Ctrl-C and the global thread pool, so a process calls it once.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    run_request(args::parse_arguments(arguments)).unwrap_or_else(|error| {
        print::print_stderr(&format!("error: {error:#}"));
        let is_usage = matches!(error.downcast_ref(), Some(ingraft::Error::Invalid(_)));
        if is_usage { USAGE_ERROR } else { FAILURE }
    })
}
