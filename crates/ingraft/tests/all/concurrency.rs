//! Concurrent writers to one output directory.

use std::fs;
use std::sync::Barrier;

use ingraft::graph::FeatureKind;
use ingraft::grid::{Grid, Store};
use ingraft::{Record, output};
use serde_json::json;

use super::{generate_tiny_dataset, merge_settings, run_experiment};

#[test]
fn one_of_two_concurrent_runs_is_saved() {
    let common = json!({ "command": "train", "method": "supervised", "epochs": 1 });
    let runs = [0, 1].map(|seed| {
        run_experiment(
            &generate_tiny_dataset(FeatureKind::Binary),
            &merge_settings(common.clone(), json!({ "seed": seed })),
        )
        .unwrap()
    });
    for trial in 0..60 {
        let (root, barrier) = (tempfile::tempdir().unwrap(), Barrier::new(2));
        // Even trials write to an existing directory, and odd trials to a new one.
        let directory = root.path().join(["", "new"][trial % 2]);
        let save_run = |run| {
            barrier.wait();
            output::save(run, &directory).is_ok()
        };
        let saved = std::thread::scope(|scope| {
            let threads = runs.each_ref().map(|run| scope.spawn(move || save_run(run)));
            threads.map(|thread| thread.join().unwrap())
        });
        assert_ne!(saved[0], saved[1], "trial {trial}");
        let stored: Record =
            serde_json::from_slice(&fs::read(directory.join(output::RECORD)).unwrap()).unwrap();
        assert_eq!(stored.settings, runs[usize::from(saved[1])].record.settings);
    }
}

#[test]
fn running_grid_admits_only_its_shards() {
    let [grid, edited] = [2, 3].map(|epochs| {
        Grid::parse("grid.toml", &format!("[settings]\ncommand = 'train'\nepochs = {epochs}"))
            .unwrap()
    });
    let directory = tempfile::tempdir().unwrap();
    let shards = [(); 2].map(|()| Store::create(directory.path(), &grid).unwrap());
    for shard in shards {
        assert!(Store::create(directory.path(), &edited).is_err());
        drop(shard);
    }
    Store::create(directory.path(), &edited).unwrap();
}
