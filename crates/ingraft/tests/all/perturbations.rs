//! `evade` on a whole graph and `poison`: each attack against its budget and a replay of its output.

use std::collections::BTreeSet;
use std::sync::Arc;

use ingraft::attack::AttackMethod;
use ingraft::experiment::metrics::PerturbationMetrics;
use ingraft::experiment::{Access, Artifact, Metrics, Supplied, Verdict};
use ingraft::graph::{Dataset, FeatureKind, Graph, Perturbation, Recipe};
use ingraft::grid::{self, Comparison, Grid, Store};
use ingraft::threat::{GraphEvasion, GraphEvasionInput};
use ingraft::{Error, Experiment, Progress, Result, Run, RunContext};
use serde_json::{Value, json};

use super::{generate_tiny_dataset, get_metric, merge_settings, run_experiment};

fn try_run(dataset: &Dataset, command: &str, overrides: Value) -> Result<Run> {
    run_experiment(dataset, &merge_settings(json!({ "command": command, "epochs": 60 }), overrides))
}

fn parse_metrics(run: &Run) -> PerturbationMetrics {
    let Ok(Metrics::Perturbation(metrics)) = run.record.parse_metrics() else {
        panic!("other metrics")
    };
    *metrics
}

fn find_changed_graph(run: &Run) -> &Dataset {
    let graph = run.artifacts.iter().find_map(|artifact| match artifact {
        Artifact::Perturbed(dataset) | Artifact::Poisoned(dataset) => Some(dataset),
        _ => None,
    });
    graph.unwrap()
}

/// The pairs that are an edge of only one graph.
fn count_different_edges(first: &Graph, second: &Graph) -> usize {
    let [first, second] = [first, second].map(|graph| BTreeSet::from_iter(graph.iter_edges()));
    first.symmetric_difference(&second).count()
}

/// The test accuracy of a run's saved encoder on its perturbed graph.
fn replay_accuracy(run: &Run) -> f64 {
    let (mut predicted, mut test) = (Vec::new(), None);
    for artifact in &run.artifacts {
        match artifact {
            Artifact::Encoder(encoder) => {
                predicted = encoder
                    .embed_graph(find_changed_graph(run).graph())
                    .unwrap()
                    .matrix()
                    .argmax_rows();
            }
            Artifact::Split(split, ..) => test = Some(&split.test),
            _ => {}
        }
    }
    test.unwrap().compute_accuracy(&predicted).unwrap()
}

#[test]
fn every_evasion_keeps_its_budget_and_lowers_the_accuracy() {
    for kind in [FeatureKind::Binary, FeatureKind::Continuous] {
        let dataset = generate_tiny_dataset(kind);
        let budget = dataset.graph().edge_count() / 5;
        for (attack, architecture) in [
            ("prbcd", "gcn"),
            ("prbcd", "gat"),
            ("grbcd", "gcn"),
            ("grbcd", "sage"),
            ("nettack", "gcn"),
            ("pgd", "gcn"),
            ("tdgia", "gat"),
        ] {
            let epochs = (attack != "nettack").then_some(15);
            let overrides = json!({ "attack": attack, "architecture": architecture, "edge_budget": 0.2, "attack_epochs": epochs });
            let run = try_run(&dataset, "evade", overrides).unwrap();
            let (metrics, case) = (parse_metrics(&run), format!("{kind} {attack} {architecture}"));
            let changed_count =
                count_different_edges(dataset.graph(), find_changed_graph(&run).graph());
            assert!((budget * 3 / 4..=budget).contains(&changed_count), "{case}: {changed_count}");
            assert_eq!(changed_count, metrics.size.edge_flips + metrics.size.injected_edges);
            assert_eq!(metrics.accuracy, Some(replay_accuracy(&run)), "{case}");
            assert!(metrics.evidence.harm.harm > 0.1, "{case}: {:?}", metrics.evidence.harm);
            assert_eq!(metrics.access == Access::Transfer, attack == "nettack", "{case}");
        }
    }
}

#[test]
fn defences_are_attacked_through_their_gradients_or_marked_as_transfer() {
    let dataset = generate_tiny_dataset(FeatureKind::Binary);
    for (defense, attack, access) in [
        ("jaccard", "prbcd", Access::Gradients),
        ("jaccard", "pgd", Access::Transfer),
        ("gnnguard", "prbcd", Access::Gradients),
        ("gnnguard-paper", "prbcd", Access::Gradients),
        ("soft-median-gdc", "prbcd", Access::Transfer),
        ("soft-median-gdc", "pgd", Access::Gradients),
        ("adversarial-training", "tdgia", Access::Gradients),
        ("bounded-logits", "grbcd", Access::Gradients),
        ("bounded-vote", "prbcd", Access::Transfer),
    ] {
        let overrides =
            json!({ "attack": attack, "defense": defense, "edge_budget": 0.3, "attack_epochs": 8 });
        let metrics = parse_metrics(&try_run(&dataset, "evade", overrides).unwrap());
        let case = format!("{attack} against {defense}: {metrics:?}");
        assert!(metrics.accuracy_clean > Some(0.5), "{case}");
        // The attack knows only the predictions, so changing them may also correct some.
        let harm = metrics.evidence.harm.harm;
        assert!(access == Access::Transfer || harm > 0.0, "{case}");
        assert_eq!(metrics.access, access, "{case}");
        assert_ne!(metrics.judgement.verdict, Verdict::Certified, "{case}");
    }
}

#[test]
fn no_attack_reads_a_test_label() {
    let dataset = generate_tiny_dataset(FeatureKind::Binary);
    let sets = [0..30, 30..50, 50..160].map(Vec::from_iter);
    let relabel = |shift: usize| {
        let labels = dataset.labels().iter().enumerate();
        let labels = labels
            .map(|(node, label)| label.map(|class| (class + shift * usize::from(node >= 50)) % 3));
        let relabeled = Dataset::new("tiny", dataset.graph().clone(), &Vec::from_iter(labels));
        relabeled.unwrap().with_splits(vec![sets.clone()]).unwrap()
    };
    for (command, overrides) in [
        ("evade", json!({ "attack": "prbcd", "attack_epochs": 3 })),
        ("evade", json!({ "attack": "grbcd", "attack_epochs": 3 })),
        ("evade", json!({ "attack": "nettack" })),
        ("evade", json!({ "attack": "pgd", "attack_epochs": 3 })),
        ("evade", json!({ "attack": "tdgia", "attack_epochs": 3, "protocol": "paper" })),
        ("poison", json!({ "attack": "metattack", "attack_epochs": 2, "victims": 1 })),
        (
            "poison",
            json!({ "attack": "ugba", "attack_epochs": 3, "victims": 1, "target_class": "0" }),
        ),
    ] {
        let [first, second] = [0, 1].map(|shift| {
            let run = try_run(&relabel(shift), command, overrides.clone()).unwrap();
            let graph = find_changed_graph(&run).graph();
            (graph.adjacency().clone(), graph.features().dense_rows(&[graph.nodes() - 1]))
        });
        assert!(first == second && first.0 != *dataset.graph().adjacency(), "{overrides}");
    }
}

#[test]
fn impossible_budgets_and_settings_are_refused() {
    let dataset = generate_tiny_dataset(FeatureKind::Binary);
    for (command, overrides, expected) in [
        ("evade", json!({ "attack": "prbcd", "edge_budget": 0.0001 }), "is 0 flips; raise it"),
        ("poison", json!({ "edge_budget": 0.0 }), "is 0 flips; raise it"),
        ("poison", json!({ "edge_budget": 100.0 }), "has 12720 pairs of nodes"),
        ("evade", json!({ "attack": "grbcd", "block_size": 5 }), "at least twice the budget"),
        ("evade", json!({ "attack": "metattack" }), "use it with `ingraft poison`"),
        ("poison", json!({ "attack": "prbcd" }), "use it with `ingraft evade`"),
        ("poison", json!({ "attack": "file" }), "needs --perturbed"),
        ("train", json!({ "defense": "rigbd", "method": "grace" }), "leave out --method"),
        ("poison", json!({ "defense": "soft-median-gdc", "architecture": "gat" }), "is a GCN"),
    ] {
        let error = try_run(&dataset, command, overrides).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

struct FixedFlips(Vec<(usize, usize)>);

impl AttackMethod<GraphEvasion> for FixedFlips {
    fn run_attack(&self, input: &GraphEvasionInput, _: &RunContext) -> Result<Perturbation> {
        Ok(Perturbation::from_edge_flips(&input.data.graph, self.0.clone()))
    }
}

#[test]
fn a_supplied_attack_is_held_to_the_edge_budget() {
    let dataset = generate_tiny_dataset(FeatureKind::Binary);
    let budget = dataset.graph().edge_count() / 20;
    let run_flips = |flips: Vec<_>| {
        let mut supplied = Supplied::default();
        supplied.perturbations.insert("fixed".into(), Arc::new(FixedFlips(flips)));
        let overrides = json!({ "attack": "custom", "attack_name": "fixed", "epochs": 5 });
        let settings = merge_settings(json!({ "command": "evade" }), overrides);
        Experiment::with(&settings, dataset.clone(), supplied)?.run(&Progress::default())
    };
    let create_star = |count: usize| Vec::from_iter((1..=count).map(|node| (0, node)));
    assert_eq!(get_metric(&run_flips(create_star(budget)).unwrap(), "edge_flips"), budget as f64);
    for flips in [create_star(budget + 1), vec![(1, 2), (2, 1)], vec![(3, 3)], vec![(0, 160)]] {
        assert!(matches!(run_flips(flips), Err(Error::OverBudget(_))));
    }
}

#[test]
fn metattack_lowers_the_accuracy_and_its_file_scores_the_same() {
    let (dataset, directory) =
        (generate_tiny_dataset(FeatureKind::Continuous), tempfile::tempdir().unwrap());
    let run = try_run(
        &dataset,
        "poison",
        json!({ "edge_budget": 0.2, "attack_epochs": 30, "victims": 2 }),
    )
    .unwrap();
    let (metrics, poisoned) = (parse_metrics(&run), find_changed_graph(&run));
    assert!(metrics.evidence.harm.harm > 0.1, "{metrics:?}");
    assert!(
        (0..160).all(
            |node| poisoned.graph().get_degree(node) >= dataset.graph().get_degree(node).min(1)
        )
    );

    let [archive, table, other] =
        ["graph.npz", "edges.csv", "other.npz"].map(|name| directory.path().join(name));
    ingraft::io::save_dataset(poisoned, &archive).unwrap();
    let lines = poisoned.graph().iter_edges().map(|(u, v)| format!("{v};{u}\n"));
    std::fs::write(&table, format!("Source;Target\n{}", String::from_iter(lines))).unwrap();
    for path in [&archive, &table] {
        let scored =
            try_run(&dataset, "poison", json!({ "perturbed": path, "victims": 2 })).unwrap();
        assert_eq!(
            (parse_metrics(&scored).accuracy, parse_metrics(&scored).size),
            (metrics.accuracy, metrics.size)
        );
    }
    ingraft::io::save_dataset(&generate_tiny_dataset(FeatureKind::Binary), &other).unwrap();
    for (overrides, expected) in [
        (json!({ "perturbed": archive, "edge_budget": 0.1 }), "--edge-budget allows"),
        (json!({ "perturbed": other }), "changes the features of node 0"),
    ] {
        let error = try_run(&dataset, "poison", overrides).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn ugba_plants_a_backdoor_that_rigbd_removes() {
    let recipe = Recipe { nodes: 600, features: 100, words: 10, ..Recipe::default() };
    let dataset = recipe.generate().unwrap();
    let [plain, defended] = ["none", "rigbd"].map(|defense| {
        let overrides = json!({ "attack": "ugba", "defense": defense, "hosts": 15, "attack_epochs": 100, "epochs": 150, "victims": 1 });
        get_metric(&try_run(&dataset, "poison", overrides).unwrap(), "asr")
    });
    assert!(plain > 0.8 && defended < 0.2, "{plain}, and {defended} behind RIGBD");
}

#[test]
fn a_grid_summarises_the_worst_accuracy_at_each_budget() {
    let text = "[settings]\ncommand = 'evade'\nepochs = 30\nattack = ['nettack', 'grbcd']\n\
                edge_budget = [0.05, 0.15]\nsubgraph = 150\ndefense = ['none', 'jaccard']";
    let (grid, directory) = (Grid::parse("grid.toml", text).unwrap(), tempfile::tempdir().unwrap());
    let store = Store::create(directory.path(), &grid).unwrap();
    grid::run(grid.cells(), &store, &Progress::default()).unwrap();
    let comparison = Comparison::new(grid, store.entries().unwrap());
    let curves = comparison.list_robustness_curves();
    assert_eq!(curves.len(), 2);
    let rows = comparison.rows.iter().filter(|row| row.label("defense") == "none");
    let lowest = rows.map(|row| row.estimate("accuracy").unwrap().mean).fold(1.0, f64::min);
    let accuracies = Vec::from_iter(curves[0].accuracies.iter().map(|entry| entry.1.unwrap().mean));
    assert!(accuracies[0] > accuracies[1] && accuracies[2] == lowest && curves[0].rauc.is_some());
}
