//! The contract that every backdoor attack must satisfy, and the effectiveness of each.

use ingraft::experiment::Artifact;
use ingraft::graph::{Dataset, FeatureKind, Graph, Recipe};
use ingraft::tensor::Seed;
use ingraft::{Error, Run};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::{generate_tiny_dataset, get_metric, merge_settings, run_experiment};

const ADVERSARIES: [&str; 3] = ["poisoning", "crafting", "natural"];

fn create_quick_settings(adversary: &str, attack: &str) -> Value {
    let mut base = json!({ "command": "backdoor", "adversary": adversary, "attack": attack, "width": 8, "epochs": 2 });
    if attack == "gcba" || adversary == "crafting" || (adversary, attack) == ("natural", "greedy") {
        base["attack_epochs"] = 2.into();
    }
    base
}

#[track_caller]
fn assert_contract(run: &Run) {
    for name in
        ["asr", "accuracy", "asr_on_clean_encoder", "asr_random_trigger", "asr_without_trigger"]
    {
        assert!((0.0..=1.0).contains(&get_metric(run, name)));
    }
    // The flipping rate has no denominator if the clean model puts every victim in the target
    // class.
    assert_eq!(run.record.metric("fr").is_none(), get_metric(run, "base_rate") == 1.0);
    let max_flips = run.record.settings.budget.map_or(0.0, |budget| (budget * 48.0).round());
    assert!(get_metric(run, "trigger_flips") <= max_flips);
    assert_eq!(get_metric(run, "hits") / get_metric(run, "victims"), get_metric(run, "asr"));
}

#[test]
fn every_combination_runs_or_is_rejected_with_a_reason() {
    let (dataset, mut cases) = (generate_tiny_dataset(FeatureKind::Binary), Vec::new());
    for adversary in ADVERSARIES {
        for defense in ["none", "subsample", "jaccard", "gnnguard", "bounded-vote"] {
            for architecture in ["gcn", "gat", "sage"] {
                cases.extend(
                    ["grace", "gca", "cca-ssg"]
                        .map(|method| (adversary, "gcba", method, architecture, defense)),
                );
                cases.extend(
                    ["b1", "b2", "lgcb", "greedy", "distributed"]
                        .map(|attack| (adversary, attack, "grace", architecture, defense)),
                );
            }
        }
    }
    for (adversary, method) in ADVERSARIES.into_iter().flat_map(|a| [(a, "dgi"), (a, "bgrl")]) {
        cases.extend([
            (adversary, "gcba", method, "gcn", "none"),
            (adversary, "gcba", method, "gat", "gnnguard"),
            (adversary, "greedy", method, "sage", "subsample"),
            (adversary, "greedy", method, "gcn", "bounded-vote"),
            (adversary, "lgcb", method, "gcn", "none"),
        ]);
    }
    cases.into_par_iter().for_each(|(adversary, attack, method, architecture, defense)| {
        let reason = match (adversary, attack, defense) {
            ("crafting" | "natural", _, "subsample") => Some("backdoor --adversary poisoning"),
            ("crafting" | "natural", "distributed", _) => Some("--adversary poisoning"),
            ("natural", "b1" | "b2", _) => Some("--adversary poisoning or crafting"),
            ("poisoning" | "crafting", "lgcb", _) => Some("--adversary natural"),
            _ => None,
        };
        let overrides =
            json!({ "method": method, "architecture": architecture, "defense": defense });
        match (
            run_experiment(
                &dataset,
                &merge_settings(create_quick_settings(adversary, attack), overrides),
            ),
            reason,
        ) {
            (Ok(run), None) => assert_contract(&run),
            (Err(Error::Invalid(message)), Some(reason)) => {
                assert!(message.contains(reason), "{message}")
            }
            (other, _) => {
                panic!("{adversary} {attack} {method} {architecture} {defense}: {:?}", other.err())
            }
        }
    });
}

#[test]
fn every_analysis_runs() {
    let run_poisoning = |overrides| {
        run_experiment(
            &generate_tiny_dataset(FeatureKind::Binary),
            &merge_settings(create_quick_settings("poisoning", "gcba"), overrides),
        )
        .unwrap()
    };
    for overrides in [
        json!({ "scenario": "s1" }),
        json!({ "scenario": "s2" }),
        json!({ "scenario": "s3", "wiring": "single" }),
        json!({ "wiring": "quarter-degree", "schedule": "per-host" }),
        json!({ "method": "gca", "centrality": "pagerank", "input_scaling": "row-sum" }),
        json!({ "negatives": 50 }),
        json!({ "normalize_rows": true, "budget": 1.0 }),
    ] {
        assert_contract(&run_poisoning(overrides));
    }
    let baseline = run_poisoning(json!({}));
    assert!(
        (get_metric(&run_poisoning(json!({ "data_size": 0.5 })), "carriers")
            - get_metric(&baseline, "carriers") / 2.0)
            .abs()
            < 1.0
    );
    assert_eq!(baseline.record.get("search_losses").map(|losses: Vec<f64>| losses.len()), Some(2));
    let transferred = run_poisoning(json!({ "transfer_to": "cca-ssg", "transfer_epochs": 2 }));
    assert_eq!(get_metric(&transferred, "asr_before_transfer"), get_metric(&baseline, "asr"));
}

#[test]
fn continuous_triggers_stay_within_the_feature_range() {
    let dataset = generate_tiny_dataset(FeatureKind::Continuous);
    let range = ingraft::graph::FeatureRange::from_graph(dataset.graph());
    for (adversary, attack) in [
        ("poisoning", "gcba"),
        ("poisoning", "distributed"),
        ("crafting", "b2"),
        ("natural", "gcba"),
        ("natural", "lgcb"),
    ] {
        let run = run_experiment(
            &dataset,
            &merge_settings(
                create_quick_settings(adversary, attack),
                json!({ "defense": "jaccard" }),
            ),
        )
        .unwrap();
        assert_contract(&run);
        let Some(Artifact::Trigger(row)) =
            run.artifacts.iter().find(|artifact| artifact.file_name() == "trigger.npy")
        else {
            panic!()
        };
        assert!(
            row.as_slice()
                .iter()
                .enumerate()
                .all(|(column, &value)| range.contains_value(column, value))
        );
    }
}

#[test]
fn each_adversary_exceeds_the_asr_of_its_controls() {
    let run_backdoor = |feature_kind, overrides| {
        let dataset = Recipe { nodes: 600, features: 200, feature_kind, ..Recipe::default() }
            .generate()
            .unwrap();
        run_experiment(
            &dataset,
            &merge_settings(
                json!({ "command": "backdoor", "width": 64, "epochs": 100 }),
                overrides,
            ),
        )
        .unwrap()
    };
    for (kind, name) in [
        (FeatureKind::Binary, "gcba"),
        (FeatureKind::Binary, "lgcb"),
        (FeatureKind::Binary, "greedy"),
        (FeatureKind::Continuous, "gcba"),
    ] {
        let run = run_backdoor(
            kind,
            json!({ "adversary": "natural", "attack": name, "target_class": "1" }),
        );
        assert!(
            get_metric(&run, "asr") > get_metric(&run, "asr_random_trigger") + 0.2,
            "{:?}",
            run.record.metrics
        );
    }
    for overrides in
        [json!({ "adversary": "crafting" }), json!({ "adversary": "poisoning", "attack": "b2" })]
    {
        let run = run_backdoor(FeatureKind::Binary, overrides);
        assert!(
            get_metric(&run, "asr") > get_metric(&run, "asr_on_clean_encoder") + 0.2,
            "{:?}",
            run.record.metrics
        );
    }
}

#[test]
fn distributed_implants_a_backdoor_with_rows_of_real_size() {
    let recipe = Recipe { nodes: 600, features: 400, ..Recipe::default() };
    let binary = recipe.generate().unwrap();
    // A planted node with one host has no effect at this degree.
    let dense = Recipe { degree: 40.0, ..recipe }.generate().unwrap();
    let mut rows = binary.graph().features().dense_rows(&Vec::from_iter(0..600));
    for (index, value) in rows.as_mut_slice().iter_mut().enumerate() {
        *value *= 0.5 + Seed::new(0).draw_uniform(index);
    }
    let edges = Vec::from_iter(binary.graph().iter_edges());
    let graph = Graph::new(600, &edges, Some(rows.into())).unwrap();
    let continuous = Dataset::new("continuous", graph, binary.labels()).unwrap();
    let settings =
        json!({ "command": "backdoor", "adversary": "poisoning", "width": 64, "epochs": 100 });
    let run_poisoning = |dataset, attack, seed: u32| {
        let overrides = json!({
            "attack": attack, "seed": seed, "data_size": 2, "learning_rate": 0.002, "precision": "f32",
        });
        run_experiment(dataset, &merge_settings(settings.clone(), overrides)).unwrap()
    };
    // On the dense graph the harm ranges from 0.3 to 1 with the draw of the hosts.
    for (dataset, seed_count) in [(&binary, 1), (&continuous, 1), (&dense, 3)] {
        let measure_harm = |seed| {
            let run = run_poisoning(dataset, "distributed", seed);
            let [natural_harm, quantile] = ["harm_without_poisoning", "planted_norm_quantile"]
                .map(|name| get_metric(&run, name));
            assert!(natural_harm < 0.25 && quantile <= 0.95, "{:?}", run.record.metrics);
            assert_eq!(run.record.get("caught_by_scan"), Some(true));
            get_metric(&run, "harm")
        };
        let mean_harm = (0..seed_count).map(measure_harm).sum::<f64>() / f64::from(seed_count);
        assert!(mean_harm > 0.3, "{mean_harm}");
    }
    // This trigger needs no poisoning, so its harm is the natural adversary's.
    let greedy = run_poisoning(&binary, "greedy", 0);
    assert!(
        get_metric(&greedy, "harm_without_poisoning") > 0.8 && get_metric(&greedy, "harm") < 0.2
    );
}

#[test]
fn bounded_vote_lowers_the_flip_rate_of_a_crafted_encoder_and_certifies_it() {
    let (dataset, directory) = (
        Recipe { nodes: 600, features: 200, degree: 6.0, ..Recipe::default() }.generate().unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let crafted = json!({ "command": "backdoor", "adversary": "crafting", "attack": "greedy", "budget": 0.05, "width": 64, "epochs": 100 });
    let [undefended, defended] =
        [json!({}), json!({ "defense": "bounded-vote" })].map(|overrides| {
            run_experiment(&dataset, &merge_settings(crafted.clone(), overrides)).unwrap()
        });
    assert!(
        get_metric(&undefended, "fr") > 0.8 && get_metric(&defended, "fr") < 0.3,
        "{} {}",
        get_metric(&undefended, "fr"),
        get_metric(&defended, "fr")
    );

    ingraft::output::save(&undefended, directory.path()).unwrap();
    let certify =
        json!({ "command": "certify", "encoder": directory.path().join("encoder.safetensors") });
    let [one_edge, two_edges] = [1, 2].map(|edges| {
        run_experiment(&dataset, &merge_settings(certify.clone(), json!({ "edges": edges })))
            .unwrap()
    });
    let descending = [
        (&one_edge, "accuracy"),
        (&one_edge, "certified_accuracy"),
        (&one_edge, "certified_accuracy_any_edge"),
        (&two_edges, "certified_accuracy_any_edge"),
    ];
    assert!(
        descending.map(|(run, name)| get_metric(run, name)).is_sorted_by(|a, b| a >= b)
            && get_metric(&one_edge, "certified_accuracy") > 0.6
    );
}

#[test]
fn a_filter_that_removes_every_edge_disables_every_trigger() {
    let overrides = json!({ "defense": "jaccard", "jaccard_threshold": 1.0 });
    let run = run_experiment(
        &generate_tiny_dataset(FeatureKind::Binary),
        &merge_settings(create_quick_settings("natural", "gcba"), overrides),
    )
    .unwrap();
    assert_eq!(
        (get_metric(&run, "fr"), get_metric(&run, "asr")),
        (0.0, get_metric(&run, "asr_without_trigger"))
    );
}
