//! Properties of every run: it is reproducible, it can be cancelled, and its files load.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use ingraft::graph::{Dataset, FeatureKind, Graph, Recipe};
use ingraft::grid::{Comparison, Store};
use ingraft::tensor::Matrix;
use ingraft::{Error, Experiment, Progress, Record, Settings, output, report};
use safetensors::SafeTensors;
use serde_json::{Value, json};

use super::{
    create_audit_settings, generate_tiny_dataset, get_metric, merge_settings, run_experiment,
};

fn read_files_recursively(directory: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths =
        Vec::from_iter(fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    let read_entry = |path: PathBuf| {
        if path.is_dir() {
            read_files_recursively(&path)
        } else {
            vec![(path.file_name().unwrap().into(), fs::read(path).unwrap())]
        }
    };
    paths.into_iter().flat_map(read_entry).collect()
}

#[test]
fn one_seed_gives_the_same_bytes_at_any_thread_count() {
    let dataset = Recipe { nodes: 700, ..Recipe::default() }.generate().unwrap();
    let run_and_read_files = |threads, seed| {
        let (directory, pool) = (
            tempfile::tempdir().unwrap(),
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap(),
        );
        let run = pool
            .install(|| {
                run_experiment(
                    &dataset,
                    &create_audit_settings(json!({ "seed": seed, "width": 128 })),
                )
            })
            .unwrap();
        output::save(&run, directory.path()).unwrap();
        read_files_recursively(directory.path())
    };
    let first = run_and_read_files(1, 0);
    assert!(first.len() > 30 && first == run_and_read_files(2, 0));
    assert!(first != run_and_read_files(2, 1));
}

#[test]
fn recorded_settings_reproduce_the_run() {
    let dataset = generate_tiny_dataset(FeatureKind::Binary);
    let record = run_experiment(&dataset, &create_audit_settings(json!({}))).unwrap().record;
    assert_eq!(
        serde_json::from_str::<Record>(&serde_json::to_string(&record).unwrap()).unwrap(),
        record
    );
    for record in record.runs.iter().chain([&record]) {
        assert_eq!(run_experiment(&dataset, &record.settings).unwrap().record, *record);
    }
}

#[test]
fn a_progress_callback_can_cancel_a_run() {
    let stop = Progress::new(|step| {
        if step.done == 2 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let experiment = Experiment::new(
        &create_audit_settings(json!({})),
        generate_tiny_dataset(FeatureKind::Binary),
    )
    .unwrap();
    assert!(matches!(experiment.run(&stop), Err(Error::Cancelled)));
}

#[test]
fn audit_handles_isolated_nodes_empty_rows_and_missing_labels() {
    let original = generate_tiny_dataset(FeatureKind::Binary);
    let rows = original.graph().features().dense_rows(&Vec::from_iter(0..160));
    let rows = Matrix::from_fn(160, 48, |node, column| {
        if node % 9 == 0 || column == 5 { 0.0 } else { rows[(node, column)] }
    });
    let edges =
        Vec::from_iter(original.graph().iter_edges().filter(|&(_, endpoint)| endpoint < 150));
    let labels = Vec::from_iter(
        original.labels().iter().enumerate().map(|(node, label)| label.filter(|_| node % 7 != 0)),
    );
    let dataset =
        Dataset::new("gaps", Graph::new(160, &edges, Some(rows.into())).unwrap(), &labels).unwrap();
    for overrides in [
        json!({ "method": "gca", "architecture": "sage" }),
        json!({ "method": "cca-ssg", "defense": "gnnguard" }),
    ] {
        let run = run_experiment(&dataset, &create_audit_settings(overrides)).unwrap();
        assert_eq!(
            (run.record.graph.nodes, run.record.metrics["skipped"].clone()),
            (160, json!([]))
        );
        assert!(
            run.parts
                .iter()
                .all(|(name, part)| name == "scan" || get_metric(part, "accuracy") > 0.0)
        );
    }
}

#[test]
fn exported_weights_use_pytorch_names() {
    let train = json!({ "command": "train", "architecture": "gat", "width": 8, "epochs": 1 });
    let directory = tempfile::tempdir().unwrap();
    output::save(
        &run_experiment(
            &generate_tiny_dataset(FeatureKind::Binary),
            &merge_settings(train, json!({})),
        )
        .unwrap(),
        directory.path(),
    )
    .unwrap();
    let bytes = fs::read(directory.path().join("encoder.safetensors")).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(file.tensor("convs.0.lin.weight").unwrap().shape(), [16, 48]);
    assert_eq!(file.tensor("convs.1.att_src").unwrap().shape(), [1, 4, 2]);
    let metadata = SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap();
    assert_eq!(
        ["architecture", "heads", "final_activation"].map(|key| &metadata[key][..]),
        ["gat", "4", "true"]
    );
}

#[test]
fn the_html_report_escapes_user_text() {
    let (plain, markup) = (generate_tiny_dataset(FeatureKind::Binary), "<script>&\"");
    let labels = Vec::from_iter(
        plain.labels().iter().map(|label| label.map(|class| format!("{markup}{class}"))),
    );
    let dataset = Dataset::new(markup, plain.graph().clone(), &labels).unwrap();
    let mut html = Vec::new();
    report::write_html(
        &mut html,
        &run_experiment(&dataset, &create_audit_settings(json!({ "pictures": true })))
            .unwrap()
            .record,
    )
    .unwrap();
    let html = String::from_utf8(html).unwrap();
    assert!(
        html.contains("&lt;script&gt;")
            && html.contains("t-SNE of the features")
            && !html.contains("<script")
    );
}

#[test]
fn graphs_with_the_same_name_differ_in_hash_and_output_directory() {
    let [first, second] = [0, 1].map(|seed| {
        let dataset = Recipe { seed, ..Recipe::default() }.generate().unwrap();
        Experiment::new(&merge_settings(json!({ "command": "scan" }), json!({})), dataset).unwrap()
    });
    assert_eq!(first.get_graph_summary().name, second.get_graph_summary().name);
    assert_ne!(first.get_graph_summary().sha256, second.get_graph_summary().sha256);
    assert_ne!(output::default_directory(&first), output::default_directory(&second));
}

#[test]
fn trigger_flips_reports_the_rounded_budget() {
    let base =
        json!({ "command": "backdoor", "adversary": "poisoning", "attack": "b2", "epochs": 1 });
    for budget in [0.1, 0.105, 0.11] {
        let run = run_experiment(
            &generate_tiny_dataset(FeatureKind::Binary),
            &merge_settings(base.clone(), json!({ "budget": budget })),
        );
        assert_eq!(get_metric(&run.unwrap(), "trigger_flips"), 5.0);
    }
}

/// These files were written by version 0.1.0, and must never be written again.
#[test]
fn format_1_files_load_without_loss() {
    let directory = super::get_fixture_path("format-1");
    let stored: Value =
        serde_json::from_slice(&fs::read(directory.join("result.json")).unwrap()).unwrap();
    let record: Record = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(record), stored);
    assert_eq!(
        report::tabulate_results(&record).rows.len(),
        stored["metrics"]["verdicts"].as_array().unwrap().len()
    );

    let dataset = super::read_dataset(&directory.join("graph.npz")).unwrap();
    assert_eq!(dataset.compute_summary().sha256, record.graph.sha256);
    let scan = json!({ "command": "scan", "encoder": directory.join("encoder.safetensors") });
    assert!(run_experiment(&dataset, &merge_settings(scan, json!({}))).is_ok());
    let (store, grid) = Store::open_existing(&directory).unwrap().unwrap();
    assert_eq!(Comparison::new(grid, store.entries().unwrap()).rows[0].records.len(), 1);
}

#[test]
fn an_unknown_setting_is_named_in_the_error() {
    assert!(
        serde_json::from_value::<Settings>(json!({ "epoch": 3 }))
            .unwrap_err()
            .to_string()
            .contains("`epoch`")
    );
}
