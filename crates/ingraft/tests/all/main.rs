//! The library as its users call it. One binary, so that it is linked once.

mod ambiguity;
mod audits;
mod backdoors;
mod browser;
mod certificates;
mod concurrency;
mod encoders;
mod evasions;
mod extensions;
mod formats;
mod grids;
mod injections;
mod metrics;
mod perturbations;
mod real_data;
mod reports;
mod runs;
mod tables;
mod verdicts;

use std::path::{Path, PathBuf};

use ingraft::graph::{Dataset, FeatureKind, Recipe};
use ingraft::{Experiment, Progress, Result, Run, Settings};
use serde_json::{Value, json};

/// A generated graph small enough to run hundreds of times.
fn generate_tiny_dataset(feature_kind: FeatureKind) -> Dataset {
    Recipe { nodes: 160, classes: 3, features: 48, words: 8, feature_kind, ..Recipe::default() }
        .generate()
        .unwrap()
}

/// A file that `tests/files/make.py` wrote.
fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files").join(name)
}

fn read_dataset(path: &Path) -> Result<Dataset> {
    ingraft::io::read_dataset(path, &Default::default())
}

/// A brief audit.
fn create_audit_settings(more: Value) -> Settings {
    merge_settings(
        json!({ "command": "audit", "width": 32, "epochs": 3, "attack_epochs": 3, "victims": 1 }),
        more,
    )
}

/// The settings in two JSON objects.
fn merge_settings(mut common: Value, more: Value) -> Settings {
    more.as_object().unwrap().iter().for_each(|(key, value)| common[key] = value.clone());
    serde_json::from_value(common).unwrap()
}

fn run_experiment(dataset: &Dataset, settings: &Settings) -> Result<Run> {
    let run = Experiment::new(settings, dataset.clone())?.run(&Progress::default())?;
    metrics::assert_round_trip(&run.record);
    Ok(run)
}

#[track_caller]
fn get_metric(run: &Run, name: &str) -> f64 {
    run.record.metric(name).unwrap_or_else(|| panic!("no {name} for {:?}", run.record.settings))
}
