//! `bounded-logits` in whole runs, and on graphs that come after its training.

use std::sync::Arc;

use ingraft::Run;
use ingraft::defense::CertifiedModel;
use ingraft::experiment::{Artifact, Verdict};
use ingraft::graph::{Dataset, FeatureKind, FeatureSchema, Graph, OneHotGroup};
use ingraft::tensor::Matrix;
use serde_json::{Value, json};

use super::{
    generate_tiny_dataset, get_fixture_path, get_metric, merge_settings, read_dataset,
    run_experiment,
};

fn run_defended(dataset: &Dataset, settings: Value) -> Run {
    let common = json!({ "defense": "bounded-logits", "epochs": 30 });
    run_experiment(dataset, &merge_settings(common, settings)).unwrap()
}

fn read_accounts() -> Dataset {
    read_dataset(&get_fixture_path("audit/accounts.npz")).unwrap()
}

fn get_model(run: &Run) -> Arc<CertifiedModel> {
    let mut models = run.artifacts.iter().filter_map(|artifact| {
        if let Artifact::CertifiedModel(model) = artifact { Some(model.clone()) } else { None }
    });
    models.next().unwrap()
}

#[test]
fn a_rare_class_is_kept_and_certified_and_distillation_helps() {
    let [distilled, plain] = [1.0, 0.0].map(|weight| {
        let settings =
            json!({ "command": "certify", "injected_nodes": 3, "distillation_weight": weight });
        run_defended(&read_accounts(), settings)
    });
    assert!(get_metric(&distilled, "balanced_accuracy") > 0.9);
    assert!(distilled.record.metrics["certified_recall"]["fraud"].as_f64() > Some(0.7));
    let name = "certified_balanced_accuracy";
    assert!(get_metric(&distilled, name) > get_metric(&plain, name));
    assert!(plain.record.metrics["teacher"].is_null());
}

#[test]
fn targeted_flips_no_victim_within_its_radius() {
    let dataset = read_accounts();
    let settings = json!({
        "command": "evade", "target_class": "fraud", "injected_nodes": 12, "defense_epochs": 40,
        "scored_nodes": 120,
    });
    let run = run_defended(&dataset, settings);
    let predictions = get_model(&run).predict_dataset(&dataset).unwrap();
    let Some(Artifact::VictimTable(rows)) =
        run.artifacts.iter().find(|file| file.file_name() == "nodes.csv")
    else {
        panic!("the run has no victim table");
    };
    for row in rows[1..].iter().filter(|row| !row[3].is_empty()) {
        let node = (0..2000).find(|&node| dataset.get_id(node).to_string() == row[0]).unwrap();
        assert!(row[3].parse::<usize>().unwrap() > predictions.get_radii()[node], "{row:?}");
    }
    assert!(get_metric(&run, "flipped") > 10.0);
    assert!(get_metric(&run, "fr") <= get_metric(&run, "harm"));
}

#[test]
fn only_attacks_after_training_are_certified() {
    let dataset = generate_tiny_dataset(FeatureKind::Continuous);
    let backdoor = run_defended(
        &dataset,
        json!({ "command": "backdoor", "adversary": "crafting", "attack": "greedy", "width": 16, "attack_epochs": 5 }),
    );
    assert!(get_metric(&backdoor, "fr") <= get_metric(&backdoor, "certified_fr"));
    let settings = json!({ "command": "inject", "attack": "random", "injected_nodes": 1, "victims": 2, "defense_epochs": 30 });
    let injection = run_defended(&read_accounts(), settings);
    assert_eq!(injection.record.get("verdict"), Some(Verdict::Inconclusive));
    let reason: String = injection.record.get("reason").unwrap();
    assert!(reason.contains("transferred") || reason.contains("spans"), "{reason}");
}

#[test]
fn a_later_table_is_matched_by_its_column_names() {
    // The columns are a number, and the one-hot group "country".
    let build_dataset = |names: &[&str]| {
        let compute_entry = |node: usize, column: usize| match names[column] {
            "age" | "height" => (node % 7) as f32 + 3.0 * (node % 2) as f32,
            name => f32::from(name == ["country=de", "country=fr"][node % 2]),
        };
        let rows = Matrix::from_fn(60, names.len(), compute_entry);
        let edges = Vec::from_iter((0..60).map(|node| (node, (node + 2) % 60)));
        let graph = Graph::new(60, &edges, Some(rows.into())).unwrap();
        let is_category = |name: &&str| name.starts_with("country");
        let start = names.iter().position(is_category).unwrap();
        let end = start + names.iter().copied().filter(is_category).count();
        let schema = FeatureSchema {
            feature_names: names.iter().map(|&name| name.to_owned()).collect(),
            one_hot_groups: vec![OneHotGroup { name: "country".into(), start, end }],
        };
        let labels = Vec::from_iter((0..60).map(|node| Some(node % 2)));
        Dataset::new("table", graph, &labels).unwrap().with_schema(schema).unwrap()
    };
    let training = build_dataset(&["age", "country=de", "country=es", "country=fr"]);
    let model =
        get_model(&run_defended(&training, json!({ "command": "train", "defense_epochs": 5 })));
    let predict = |names: &[&str]| model.predict_dataset(&build_dataset(names));
    let later = predict(&["country=de", "country=fr", "country=it", "age"]).unwrap();
    let expected = model.predict_dataset(&training).unwrap();
    assert_eq!(later.get_logits().as_slice(), expected.get_logits().as_slice());
    assert_eq!(later.ignored_columns, ["country=it"]);
    for (names, expected) in [
        (&["country=de", "country=fr"][..], "takes the feature \"age\""),
        (&["age", "height", "country=de"], "does not take the feature \"height\""),
    ] {
        let message = predict(names).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
