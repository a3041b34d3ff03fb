//! Verdicts and gates on inputs that once gave a false one. The files in `tests/files/audit` are
//! generated: `accounts` has 8% fraud and masks, and `unscaled-column` is `control` with one more
//! column near 3000.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};

use ingraft::experiment::{
    Access, Artifact, Finding, FindingEvidence, Gate, Supplied, Threat, Verdict,
};
use ingraft::graph::{Dataset, FeatureKind, Graph, Recipe, Split};
use ingraft::grid::{self, Grid, Store};
use ingraft::tensor::{Matrix, Seed};
use ingraft::{Error, Experiment, Progress, Result, Run, output, report};
use serde_json::{Value, json};

use super::{
    create_audit_settings, generate_tiny_dataset, get_fixture_path, get_metric, merge_settings,
    read_dataset, run_experiment,
};

fn read_case(name: &str) -> Dataset {
    read_dataset(&get_fixture_path(&format!("audit/{name}.npz"))).unwrap()
}

fn run_command(dataset: &Dataset, command: &str, more: Value) -> Result<Run> {
    run_experiment(dataset, &merge_settings(more, json!({ "command": command })))
}

fn list_rows(run: &Run) -> Vec<(Finding, FindingEvidence)> {
    let findings: Vec<Finding> = run.record.get("verdicts").unwrap();
    findings.into_iter().map(|finding| (finding.clone(), finding.evidence.unwrap())).collect()
}

fn get_split(run: &Run) -> (&Split, BTreeMap<&str, &Vec<usize>>) {
    let found = run.artifacts.iter().find_map(|artifact| {
        let Artifact::Split(split, sets, _) = artifact else { return None };
        Some((split, sets.iter().map(|(name, nodes)| (*name, nodes)).collect()))
    });
    found.unwrap()
}

/// A graph of continuous features whose classes have these `sizes`.
fn generate_imbalanced(sizes: &[usize], seed: u64) -> Dataset {
    let seed = Seed::new(seed);
    let labels = sizes.iter().enumerate().flat_map(|(class, &size)| vec![class; size]);
    let labels = Vec::from_iter(labels);
    let draw =
        |name, index, count: usize| (seed.stream(name).draw_uniform(index) * count as f32) as usize;
    let edges = (0..3 * labels.len()).map(|edge| {
        let class = labels[edge / 3];
        let inside = sizes[..class].iter().sum::<usize>() + draw("inside", edge, sizes[class]);
        let is_inside = seed.stream("homophily").draw_uniform(edge) < 0.5;
        (edge / 3, if is_inside { inside } else { draw("anywhere", edge, labels.len()) })
    });
    let features = Matrix::from_fn(labels.len(), 24, |node, column| {
        let noise = 2.0 * seed.stream("noise").draw_uniform(node * 24 + column) - 1.0;
        noise + 0.5 * f32::from(column % sizes.len() == labels[node])
    });
    let graph = Graph::new(labels.len(), &Vec::from_iter(edges), Some(features.into())).unwrap();
    Dataset::new("imbalanced", graph, &Vec::from_iter(labels.into_iter().map(Some))).unwrap()
}

#[test]
fn bounded_vote_keeps_the_recall_of_rare_classes() {
    let generated =
        [generate_imbalanced(&[1400, 100], 1), generate_imbalanced(&[1200, 220, 80], 2)];
    for dataset in generated.into_iter().chain([read_case("accounts")]) {
        let run = run_command(&dataset, "certify", json!({ "width": 32, "epochs": 15 })).unwrap();
        let [defended, undefended, certified] =
            ["recall", "recall_without_defense", "certified_recall"]
                .map(|key| run.record.get::<BTreeMap<String, f64>>(key).unwrap());
        for (class, &recall) in &defended {
            assert!(recall >= 0.9 * undefended[class], "{defended:?}, {undefended:?}");
            assert!((0.3..=recall).contains(&certified[class]), "{certified:?}");
        }
    }
}

#[test]
fn a_graphs_masks_are_the_default_split_of_every_command() {
    let dataset = read_case("masks");
    let expected = Split::from_stored(&dataset, 0).unwrap();
    for more in [
        json!({ "command": "train" }),
        json!({ "command": "certify" }),
        json!({ "command": "evade", "attack_epochs": 2 }),
        json!({ "command": "inject", "attack": "random" }),
        json!({ "command": "backdoor", "adversary": "natural", "attack_epochs": 2 }),
        json!({ "command": "backdoor", "adversary": "poisoning", "attack": "greedy" }),
    ] {
        let given = merge_settings(json!({ "width": 8, "epochs": 2 }), more);
        let masked = run_experiment(&dataset, &given).unwrap();
        let (split, sets) = get_split(&masked);
        assert_eq!(*split, expected);
        let known = ["carriers", "anchors"].iter().flat_map(|name| sets.get(name).copied());
        assert!(known.flatten().all(|node| !expected.test.nodes.contains(node)));
        for other in [json!({ "split": "random" }), json!({ "graph": "cora" })] {
            let random = run_experiment(&dataset, &merge_settings(json!(given), other)).unwrap();
            assert_ne!(*get_split(&random).0, expected);
        }
    }
}

#[test]
fn few_victims_give_an_interval_and_no_verdict() {
    let more = json!({ "attack": "bilevel", "attack_epochs": 10, "epochs": 40, "victims": 3 });
    let record = run_command(&read_case("accounts"), "inject", more).unwrap().record;
    let [low, high] = record.get::<[f64; 2]>("interval").unwrap();
    assert!(low < 0.05 && high > 0.1 && record.metric("victim_count") <= Some(26.0));
    assert_eq!(record.get("verdict"), Some(Verdict::Inconclusive));

    let more = json!({ "threats": ["natural"], "victims": null, "max_asr": 0.1 });
    let run = run_experiment(&read_case("few-victims"), &create_audit_settings(more)).unwrap();
    assert_eq!(run.record.get("gate"), Some(Gate::Inconclusive));
    for (finding, evidence) in list_rows(&run) {
        assert_eq!(finding.verdict, Verdict::Inconclusive);
        assert!(evidence.victim_count <= 7 || !evidence.gated);
    }
}

/// Trains an encoder on `dataset`, and returns the directory that holds `encoder.safetensors`.
fn save_encoder(dataset: &Dataset, more: Value) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    output::save(&run_command(dataset, "train", more).unwrap(), directory.path()).unwrap();
    directory
}

#[test]
fn an_unscaled_column_is_named_and_a_model_at_chance_gets_no_verdict() {
    let (dataset, brief) = (read_case("unscaled-column"), json!({ "width": 16, "epochs": 5 }));
    for (command, more) in [("train", json!({ "method": "supervised" })), ("audit", json!({}))] {
        let message = run_command(&dataset, command, more).unwrap_err().to_string();
        assert!(message.contains("feature column 60 is"), "{message}");
    }
    assert!(run_command(&read_case("control"), "train", brief.clone()).is_ok());

    let other = Recipe { nodes: 100, features: 61, ..Recipe::default() }.generate().unwrap();
    let directory = save_encoder(&other, brief);
    let encoder = directory.path().join("encoder.safetensors");
    let more = json!({ "encoder": encoder, "attack_epochs": 3, "max_asr": 0.1 });
    let unrelated_labels = Vec::from_iter((0..300).map(|node| Some(node % 3)));
    let dataset = Dataset::new("unrelated", dataset.graph().clone(), &unrelated_labels).unwrap();
    let run = run_command(&dataset, "audit", more).unwrap();
    assert_eq!(run.record.get("gate"), Some(Gate::Inconclusive));
    assert!(list_rows(&run).into_iter().all(|row| row.1.reason.unwrap().contains("at chance")));
    assert!(run.record.metrics["skipped"].to_string().contains("column 60"));
}

#[test]
fn an_audit_in_which_no_attack_runs_is_an_error() {
    let labelled = generate_tiny_dataset(FeatureKind::None);
    let unlabelled = Dataset::new::<u8>("bare", labelled.graph().clone(), &[None; 160]).unwrap();
    for (dataset, more) in [(unlabelled, json!({})), (labelled, json!({ "threats": ["natural"] }))]
    {
        assert!(matches!(run_command(&dataset, "audit", more), Err(Error::NotApplicable(_))));
    }
}

#[test]
fn no_gate_passes_on_a_stand_in() {
    let dataset = read_case("masks");
    let directory = save_encoder(&dataset, json!({ "width": 32, "epochs": 20 }));
    let common = json!({ "attack_epochs": 3, "victims": 2, "max_drop": 1.0 });
    let audit =
        |more| run_command(&dataset, "audit", json!(merge_settings(common.clone(), more))).unwrap();
    let trained = audit(json!({ "threats": ["injection"] }));
    assert_eq!(trained.record.get("gate"), Some(Gate::Passed));

    let encoder = directory.path().join("encoder.safetensors");
    let given = audit(json!({ "threats": ["natural", "injection"], "encoder": encoder }));
    assert_eq!(given.record.get("gate"), Some(Gate::Inconclusive));
    assert!(given.record.metrics["worst_target_drop"].is_null());
    for (finding, row) in list_rows(&given) {
        let expected = if row.threat == Threat::Injection { "supervised-gcn" } else { "user" };
        assert!(row.model == expected && !row.gated);
        assert!(
            row.access == Access::Gradients || finding.name == "evade-targeted-vs-bounded-vote"
        );
    }
    assert!(
        report::tabulate_results(&given.record)
            .rows
            .concat()
            .contains(&"stand-in supervised-gcn".into())
    );
}

#[test]
fn the_adaptive_attack_counts_and_the_gate_agrees_with_the_table() {
    let dataset = Recipe { nodes: 500, features: 100, ..Recipe::default() }.generate().unwrap();
    let more = json!({
        "threats": ["injection"], "defense": "label-check", "attack_epochs": 15, "ratio": 0.3, "victims": 3,
    });
    for (max_drop, expected) in [(0.01, Gate::Failed), (1.0, Gate::Passed)] {
        let more = json!(merge_settings(more.clone(), json!({ "max_drop": max_drop })));
        let run = run_command(&dataset, "audit", more).unwrap();
        let rows = list_rows(&run);
        assert!(rows.iter().any(|row| row.0.name == "inject-bilevel-evading-vs-label-check"));
        for (finding, row) in &rows {
            assert_eq!(finding.verdict == Verdict::Broken, row.interval[0] > max_drop);
            assert!(row.gated);
        }
        assert_eq!(run.record.get("gate"), Some(expected), "{rows:?}");
    }
}

#[test]
fn a_backdoor_that_fails_is_repeated_with_other_seeds() {
    let common = json!({ "width": 32, "epochs": 20, "attack_epochs": 1, "budget": 0.02 });
    let run_with = |command, more| {
        run_command(&read_case("masks"), command, json!(merge_settings(common.clone(), more)))
            .unwrap()
    };
    let harms = [0, 1u64 << 32, 2 << 32].map(|seed| {
        get_metric(&run_with("backdoor", json!({ "adversary": "natural", "seed": seed })), "harm")
    });
    let audit = run_with("audit", json!({ "threats": ["natural"], "max_asr": 0.9 }));
    let (finding, _) = list_rows(&audit).remove(1);
    assert!(harms[0] != harms[1] || harms[0] != harms[2], "{harms:?}");
    assert!((finding.harm - harms.iter().sum::<f64>() / 3.0).abs() < 1e-12, "{finding:?}");
}

#[test]
fn a_brief_poisoner_that_fails_is_repeated_with_its_default_epochs() {
    let count_full_searches = |attack_epochs: Option<usize>| {
        let (sender, totals) = mpsc::channel();
        let progress = Progress::new(move |step| {
            if step.done == 0 && step.stage.contains("repeating poisoning-gcba") {
                sender.send(step.total).unwrap();
            }
            ControlFlow::Continue(())
        });
        let settings = create_audit_settings(json!({
            "threats": ["poisoning"], "max_asr": 0.9, "method": "cca-ssg", "width": 16,
            "budget": 0.02, "attack_epochs": attack_epochs, "victims": null,
        }));
        Experiment::new(&settings, read_case("masks")).unwrap().run(&progress).unwrap();
        totals.try_iter().filter(|&total| total == 600).count()
    };
    assert_eq!(count_full_searches(None), 3, "one for each seed");
    assert_eq!(count_full_searches(Some(100)), 0, "the given epochs are kept");
}

#[test]
fn a_poisoner_that_fails_beside_one_that_succeeds_is_inconclusive() {
    let settings = json!({
        "threats": ["poisoning"], "max_asr": 0.4, "method": "cca-ssg", "architecture": "gat",
        "width": 64, "attack_epochs": 1, "precision": "f32",
    });
    let audit = run_command(&Recipe::default().generate().unwrap(), "audit", settings).unwrap();
    let rows = list_rows(&audit);
    assert_eq!([rows[0].0.verdict, rows[1].0.verdict], [Verdict::Inconclusive, Verdict::Broken]);
    let reason = rows[0].1.reason.as_ref().unwrap();
    assert!(reason.contains("poisoning-distributed"), "{reason}");
}

#[test]
fn a_trigger_that_moves_the_victims_into_other_classes_is_inconclusive() {
    let recipe = Recipe { nodes: 600, features: 400, classes: 8, ..Recipe::default() };
    let settings = json!({
        "threats": ["poisoning"], "max_asr": 0.1, "method": "cca-ssg", "width": 32, "epochs": 30,
        "data_size": 0.1, "attack_epochs": 1, "precision": "f32", "seed": 2,
    });
    let audit = run_command(&recipe.generate().unwrap(), "audit", settings).unwrap();
    let (finding, evidence) = list_rows(&audit).remove(0);
    assert_eq!(finding.verdict, Verdict::Inconclusive);
    assert!(evidence.reason.as_ref().unwrap().starts_with("the trigger moves"), "{evidence:?}");
}

#[test]
fn label_check_names_a_class_without_validation_nodes() {
    let dataset = read_case("masks");
    let mut sets = dataset.splits()[0].clone();
    sets[1].retain(|&node| dataset.labels()[node] != Some(2));
    let more = json!({ "defense": "label-check" });
    let error = run_command(&dataset.with_splits(vec![sets]).unwrap(), "inject", more).unwrap_err();
    assert!(error.to_string().contains("cannot judge class \"2\""), "{error}");
}

#[test]
fn injected_rows_keep_the_sum_and_the_sparsity_of_normalized_rows() {
    let binary = generate_tiny_dataset(FeatureKind::Binary);
    let rows = binary.graph().features().dense_rows(&Vec::from_iter(0..160));
    let sums = rows.row_sums();
    let (edges, rows) =
        (Vec::from_iter(binary.graph().iter_edges()), rows.zip(&sums, |value, sum| value / sum));
    let graph = Graph::new(160, &edges, Some(rows.into()));
    let dataset = Dataset::new("normalized", graph.unwrap(), binary.labels()).unwrap();
    for attack in ["bilevel", "nicki", "hao", "random"] {
        let more = json!({ "attack": attack, "attack_epochs": (attack != "random").then_some(5), "victims": 1 });
        let run = run_command(&dataset, "inject", more).unwrap();
        let poisoned = run.artifacts.iter().find_map(|artifact| {
            if let Artifact::Poisoned(poisoned) = artifact { Some(poisoned.graph()) } else { None }
        });
        let row = Vec::from_iter(poisoned.unwrap().features().row(160).map(|entry| entry.1));
        let is_realistic = row.len() <= 8 && (row.iter().sum::<f32>() - 1.0).abs() < 2e-3;
        assert!(is_realistic, "{attack}: {row:?}");
        assert_eq!(run.record.get("within_feature_budget"), Some(true));
    }
}

#[test]
fn defended_training_shows_its_baseline_and_the_removed_edges() {
    let dataset = generate_tiny_dataset(FeatureKind::Binary);
    let train = |defense| {
        let more = json!({ "method": "supervised", "epochs": 20, "defense": defense });
        run_command(&dataset, "train", more).unwrap()
    };
    let (graph, plain) = (dataset.graph(), train("none"));
    let rows = graph.features().dense_rows(&Vec::from_iter(0..160));
    let products = rows.matmul_transposed(&rows);
    for (defense, min_cosine) in [("jaccard", 1e-6), ("gnnguard", 0.1)] {
        let removed = graph.iter_edges().filter(|&(u, v)| {
            products[(u, v)] / (products[(u, u)] * products[(v, v)]).sqrt() < min_cosine
        });
        let defended = train(defense);
        assert_eq!(defended.record.get("removed_edges"), Some(removed.count()));
        assert_eq!(
            get_metric(&defended, "accuracy_without_defense"),
            get_metric(&plain, "accuracy")
        );
    }
}

#[test]
fn a_model_that_couples_unconnected_nodes_gets_no_certificate() {
    for is_coupled in [false, true] {
        let mut supplied = Supplied::default();
        let model = move |graph: &Graph| {
            let rows = graph.features().dense_rows(&Vec::from_iter(0..graph.nodes()));
            let mean = if is_coupled { rows.sum_entries() / graph.nodes() as f32 } else { 0.0 };
            Ok(Matrix::from_fn(rows.rows(), rows.cols(), |node, column| {
                graph
                    .iter_neighbours(node)
                    .chain([node])
                    .map(|other| rows[(other, column)] - mean)
                    .sum()
            }))
        };
        supplied.models.insert("sum".into(), Arc::new(model));
        let given = merge_settings(json!({ "command": "certify" }), json!({ "model": "sum" }));
        let experiment =
            Experiment::with(&given, generate_tiny_dataset(FeatureKind::Binary), supplied).unwrap();
        let error = experiment.run(&Progress::default()).err().map(|error| error.to_string());
        assert_eq!(error.map(|text| text.contains("couples")), is_coupled.then_some(true));
    }
}

#[test]
fn a_grid_computes_a_cell_of_an_earlier_revision_again() {
    for (command, is_revised) in [("certify", true), ("train", false)] {
        let directory = tempfile::tempdir().unwrap();
        let text =
            format!("seeds = [0]\n[settings]\ncommand = '{command}'\nwidth = 8\nepochs = 1\n");
        let grid = Grid::parse("grid.toml", &text).unwrap();
        let create_store = |name| Store::create(&directory.path().join(name), &grid).unwrap();
        let (fresh, stale) = (create_store("fresh"), create_store("stale"));
        grid::run(grid.cells(), &fresh, &Progress::default()).unwrap();
        let entry = fresh.entries().unwrap().remove(0);
        let mut record = entry.outcome.unwrap();
        assert_eq!(record.revisions.is_empty(), !is_revised);
        record.revisions.clear();
        record.metrics.clear();
        stale.write_entry(&entry.cell, Ok(record)).unwrap();
        grid::run(grid.cells(), &stale, &Progress::default()).unwrap();
        assert_eq!(stale.entries().unwrap().len(), 1 + usize::from(is_revised));
    }
}
