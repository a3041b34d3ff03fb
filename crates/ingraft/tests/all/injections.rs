//! The contract that every injection attack must satisfy, and the effectiveness of the attacks.

use clap::ValueEnum;
use ingraft::experiment::{Artifact, Attack};
use ingraft::graph::{Dataset, FeatureKind, Recipe, Split};
use ingraft::{Error, Experiment, Run, output};
use serde_json::{Value, json};

use super::{generate_tiny_dataset, get_metric, merge_settings, run_experiment};

/// Every attack of the registry that `inject` accepts.
fn list_attacks() -> Vec<String> {
    let is_injection = |attack: &String| {
        let settings = merge_settings(json!({ "command": "inject" }), json!({ "attack": attack }));
        Experiment::new(&settings, generate_tiny_dataset(FeatureKind::Binary)).is_ok()
    };
    let attacks = Attack::value_variants().iter().map(Attack::to_string);
    let attacks = Vec::from_iter(attacks.filter(is_injection));
    assert!(attacks.len() >= 9, "{attacks:?}");
    attacks
}

fn create_quick_settings(attack: &str) -> Value {
    let mut base =
        json!({ "command": "inject", "attack": attack, "injected_nodes": 3, "victims": 1 });
    if !["random", "preferential", "afgsm"].contains(&attack) {
        base["attack_epochs"] = 1.into();
    }
    base
}

fn get_stealth(run: &Run, name: &str) -> f64 {
    run.record.metrics["stealth"][name].as_f64().unwrap()
}

fn get_split_and_poisoned_dataset(run: &Run) -> (&Split, &Dataset) {
    let [_, Artifact::Split(split, ..), Artifact::Poisoned(poisoned), ..] = &run.artifacts[..]
    else {
        panic!()
    };
    (split, poisoned)
}

#[test]
fn every_attack_respects_its_budget_for_every_feature_kind() {
    for kind in [FeatureKind::Binary, FeatureKind::Continuous, FeatureKind::None] {
        let dataset = generate_tiny_dataset(kind);
        let (clean, clean_count) = (dataset.graph(), dataset.graph().nodes());
        for attack in list_attacks().iter().map(String::as_str) {
            let run = match run_experiment(
                &dataset,
                &merge_settings(create_quick_settings(attack), json!({})),
            ) {
                Err(Error::NotApplicable(reason))
                    if (attack, kind) == ("hao", FeatureKind::None) =>
                {
                    assert!(reason.contains("has none"));
                    continue;
                }
                result => result.unwrap(),
            };
            let (poisoned, case) =
                (get_split_and_poisoned_dataset(&run).1, format!("{attack} on {kind}"));
            assert_eq!(poisoned.labels()[..clean_count], *dataset.labels(), "{case}");
            assert_eq!(poisoned.labels()[clean_count..], [Some(0); 3], "{case}");
            assert!(
                poisoned
                    .graph()
                    .iter_edges()
                    .filter(|&(_, endpoint)| endpoint < clean_count)
                    .eq(clean.iter_edges()),
                "{case}"
            );
            assert!(
                (0..clean_count).all(|node| poisoned
                    .graph()
                    .features()
                    .row(node)
                    .eq(clean.features().row(node))),
                "{case}"
            );
            assert_eq!(
                poisoned.graph().edge_count() - clean.edge_count(),
                (3.0 * clean.mean_degree()) as usize,
                "{case}"
            );
            let exceeds = attack == "nipa" && kind != FeatureKind::None;
            assert_eq!(run.record.get("within_feature_budget"), Some(!exceeds), "{case}");
        }
    }
}

#[test]
fn every_victim_and_option_runs() {
    let dataset = Recipe { nodes: 400, features: 100, ..Recipe::default() }.generate().unwrap();
    for architecture in ["gcn", "gat", "sage"] {
        for defense in ["none", "jaccard", "gnnguard", "label-check"] {
            let run = run_experiment(
                &dataset,
                &merge_settings(
                    create_quick_settings("gani"),
                    json!({ "architecture": architecture, "defense": defense }),
                ),
            )
            .unwrap();
            assert!(get_metric(&run, "accuracy_clean") > 0.45, "{architecture} with {defense}");
            let row: Vec<f64> = run.record.get("confusion_row").unwrap();
            assert!(
                (row.iter().sum::<f64>() - 1.0).abs() < 1e-9
                    && row[1] == get_metric(&run, "target_accuracy")
            );
        }
    }
    for attack in ["nicki", "nicki-hide", "bilevel"] {
        let restricted = run_experiment(
            &dataset,
            &merge_settings(create_quick_settings(attack), json!({ "candidates": 5 })),
        )
        .unwrap();
        let poisoned = get_split_and_poisoned_dataset(&restricted).1.graph();
        let linked =
            (0..400).filter(|&node| poisoned.iter_neighbours(node).any(|other| other >= 400));
        assert!(attack == "nicki-hide" || linked.count() <= 5, "{attack}");
    }
    let paper = run_experiment(
        &dataset,
        &merge_settings(create_quick_settings("nicki"), json!({ "protocol": "paper" })),
    )
    .unwrap();
    assert_eq!(
        get_metric(&paper, "injected_edges"),
        (3.0 * (dataset.graph().mean_degree() + 1.0)).floor()
    );
    let dense_rows =
        merge_settings(create_quick_settings("random"), json!({ "protocol": "paper" }));
    let record = run_experiment(&dataset, &dense_rows).unwrap().record;
    assert_eq!(record.get("within_feature_budget"), Some(false));
    let free_label_run = run_experiment(
        &dataset,
        &merge_settings(
            create_quick_settings("nipa"),
            json!({ "free_labels": true, "injected_nodes": 8 }),
        ),
    )
    .unwrap();
    assert_ne!(get_split_and_poisoned_dataset(&free_label_run).1.labels()[400..], [Some(0); 8]);
    for defense in ["jaccard", "gnnguard"] {
        let result = run_experiment(
            &generate_tiny_dataset(FeatureKind::None),
            &merge_settings(create_quick_settings("random"), json!({ "defense": defense })),
        );
        assert!(matches!(result, Err(Error::NotApplicable(_))));
    }
}

#[test]
fn no_attack_reads_the_test_labels() {
    let (dataset, directory) =
        (generate_tiny_dataset(FeatureKind::Binary), tempfile::tempdir().unwrap());
    let first =
        run_experiment(&dataset, &merge_settings(create_quick_settings("random"), json!({})))
            .unwrap();
    output::save(&first, directory.path()).unwrap();
    let (mut labels, test) =
        (dataset.labels().to_vec(), &get_split_and_poisoned_dataset(&first).0.test);
    test.nodes
        .iter()
        .zip(test.classes.iter().rev())
        .for_each(|(&node, &class)| labels[node] = Some(class));
    let shuffled = Dataset::new("shuffled", dataset.graph().clone(), &labels).unwrap();

    let run_injection = |dataset: &Dataset, attack: &str, protocol| {
        let overrides = json!({ "split": directory.path().join("split.npz"), "protocol": protocol, "target_class": "1", "base_class": "0" });
        let graph = get_split_and_poisoned_dataset(
            &run_experiment(dataset, &merge_settings(create_quick_settings(attack), overrides))
                .unwrap(),
        )
        .1
        .graph()
        .clone();
        (graph.adjacency().clone(), graph.features().dense_rows(&[160, 161, 162]))
    };
    for attack in list_attacks().iter().map(String::as_str) {
        assert!(
            run_injection(&dataset, attack, "strict") == run_injection(&shuffled, attack, "strict"),
            "{attack}"
        );
    }
    assert!(
        run_injection(&dataset, "hao", "paper") != run_injection(&shuffled, "hao", "paper"),
        "the published protocol does read them"
    );
}

#[test]
fn bilevel_lowers_target_accuracy_and_label_check_restores_it() {
    let dataset = Recipe::default().generate().unwrap();
    let run_injection = |overrides| {
        run_experiment(
            &dataset,
            &merge_settings(
                json!({ "command": "inject", "attack": "bilevel", "victims": 2 }),
                overrides,
            ),
        )
        .unwrap()
    };
    let [undefended, defended] =
        [json!({}), json!({ "defense": "label-check" })].map(run_injection);
    assert!(get_metric(&undefended, "target_drop") > 0.3);
    assert!(
        get_metric(&defended, "target_accuracy") > get_metric(&undefended, "target_accuracy") + 0.2
    );
    let Some(Artifact::Cleaned(cleaned)) = defended.artifacts.last() else { panic!() };
    let unlabelled = cleaned.labels().iter().filter(|label| label.is_none()).count() as f64;
    assert_eq!(
        unlabelled,
        get_metric(&defended, "removed_injected") + get_metric(&defended, "removed_honest")
    );
}

#[test]
fn bilevel_beats_hao_on_continuous_features_and_can_evade_scan() {
    let recipe =
        Recipe { features: 64, feature_kind: FeatureKind::Continuous, ..Recipe::default() };
    let dataset = recipe.generate().unwrap();
    let settings =
        json!({ "command": "inject", "attack": "bilevel", "attack_epochs": 60, "victims": 2 });
    let variants =
        [json!({}), json!({ "evade": true }), json!({ "attack": "hao", "attack_epochs": 500 })];
    let [plain, evading, hao] = variants
        .map(|more| run_experiment(&dataset, &merge_settings(settings.clone(), more)).unwrap());
    assert!(get_metric(&plain, "target_drop") > get_metric(&hao, "target_drop") + 0.15);
    let flagged = [&plain, &evading].map(|run| get_stealth(run, "flagged_by_scan"));
    assert!(flagged[0] > 0.5 && flagged[1] == 0.0, "{flagged:?}");
}

#[test]
fn nicki_improves_with_training_and_hiding_increases_stealth() {
    let dataset = Recipe { classes: 7, ..Recipe::default() }.generate().unwrap();
    let run_injection = |overrides| {
        run_experiment(
            &dataset,
            &merge_settings(
                json!({ "command": "inject", "ratio": 0.15, "attack_epochs": 25, "victims": 3, "precision": "f32" }),
                overrides,
            ),
        )
        .unwrap()
    };
    let [trained, untrained] = [0.004, 0.0].map(|rate| {
        [0, 1].map(|seed| run_injection(json!({ "generator_rate": rate, "seed": seed })))
    });
    let compute_mean_drop =
        |runs: &[Run; 2]| runs.iter().map(|run| get_metric(run, "target_drop") / 2.0).sum::<f64>();
    assert!(compute_mean_drop(&trained) > compute_mean_drop(&untrained) + 0.03);
    let hidden =
        [0.1, 1.0].map(|alpha| run_injection(json!({ "attack": "nicki-hide", "alpha": alpha })));
    let measure_stealth =
        |name: &str| [&trained[0], &hidden[0], &hidden[1]].map(|run| get_stealth(run, name));
    let [cosines, by_features, by_neighbours] =
        ["base_cosine", "base_share_by_features", "base_share_of_neighbours"].map(measure_stealth);
    assert!(cosines.is_sorted() && by_features[2] > 0.6, "{cosines:?} {by_features:?}");
    assert!(by_neighbours[2] > by_neighbours[0], "{by_neighbours:?}");
}
