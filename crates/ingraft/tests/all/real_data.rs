//! Tests on the benchmark graphs. Set `INGRAFT_DATA` and run `cargo test -- --ignored`.

use std::path::Path;

use ingraft::experiment::RunGroup;
use ingraft::{Experiment, Progress, io};
use serde_json::{Value, json};

use super::{get_metric, merge_settings};

fn run_on_cora(overrides: Value) -> ingraft::Run {
    ingraft::run(&merge_settings(json!({ "graph": "cora" }), overrides), &Progress::default())
        .unwrap()
}

/// One backdoor for each of `adversaries`. The runs share the graph and the clean encoder.
fn run_adversaries(settings: Value, adversaries: &[&str]) -> Vec<ingraft::Run> {
    let settings = Vec::from_iter(adversaries.iter().map(|adversary| {
        merge_settings(settings.clone(), json!({ "command": "backdoor", "adversary": adversary }))
    }));
    let dataset = ingraft::load(&settings[0], &Progress::default()).unwrap();
    let group = RunGroup::new(&dataset);
    let run_backdoor = |settings| group.plan_run(settings)?.run(&Progress::default());
    settings.iter().map(run_backdoor).collect::<Result<_, _>>().unwrap()
}

#[test]
#[ignore = "needs INGRAFT_DATA"]
fn named_data_sets_have_their_published_counts_and_settings() {
    for (name, counts, class_sizes, epochs, target) in [
        ("cora", [2708, 5278, 1433], &[351, 217, 418, 818, 426, 298, 180][..], 50, "3"),
        ("citeseer", [3327, 4552, 3703], &[249, 590, 668, 701, 596, 508], 20, "3"),
        ("pubmed", [19717, 44324, 500], &[4103, 7739, 7875], 100, "2"),
        ("dblp", [17716, 52867, 1639], &[7920, 5645, 1982, 2169], 100, "0"),
        ("blogcatalog", [5196, 171743, 8189], &[885, 777, 921, 858, 892, 863], 50, "4"),
        ("flickr", [7575, 239738, 12047], &[834, 799, 856, 801, 795, 888, 843, 876, 883], 50, "0"),
    ] {
        let backdoor =
            json!({ "command": "backdoor", "adversary": "natural", "method": "cca-ssg" });
        let settings = merge_settings(backdoor, json!({ "graph": name }));
        let dataset = ingraft::load(&settings, &Progress::default()).unwrap();
        let experiment = Experiment::new(&settings, dataset).unwrap();
        let (graph, used) = (experiment.get_graph_summary(), experiment.get_settings());
        assert_eq!(
            ([graph.nodes, graph.edges, graph.features], &graph.class_sizes[..]),
            (counts, class_sizes)
        );
        assert_eq!(
            (used.epochs, used.target_class.as_deref()),
            (Some(epochs), Some(target)),
            "{name}"
        );
    }
    for (name, train_count) in [("cora", 140), ("citeseer", 120), ("pubmed", 60)] {
        let dataset = io::load_dataset(name, &Default::default(), &Progress::default()).unwrap();
        assert_eq!(dataset.splits()[0].each_ref().map(Vec::len), [train_count, 500, 1000]);
    }
    let polblogs = io::load_dataset("polblogs", &Default::default(), &Progress::default())
        .unwrap()
        .compute_summary();
    assert_eq!(
        (polblogs.nodes, polblogs.edges, polblogs.features, polblogs.class_sizes),
        (1490, 16715, 0, vec![758, 732])
    );
}

#[test]
#[ignore = "needs INGRAFT_DATA, with samples of other layouts"]
fn every_layout_loads_with_its_counts() {
    let samples = Path::new(&std::env::var("INGRAFT_DATA").unwrap()).join("samples");
    for (name, counts) in [
        ("acm.npz", [3025, 13128, 1870, 3]),
        ("actor", [7600, 26659, 932, 5]),
        ("amazon_photo.npz", [7650, 119081, 745, 8]),
        ("blogcatalog.npz", [5196, 171743, 8189, 6]),
        ("books.pt.zip", [1418, 3695, 21, 2]),
        ("chameleon.npz", [2277, 31371, 2325, 5]),
        ("citeseer.npz", [3312, 4536, 3703, 6]),
        ("coauthor_cs.npz", [18333, 81894, 6805, 15]),
        ("com-dblp/dblp.csv.gz", [317080, 1049866, 0, 0]),
        ("cora-linqs", [2708, 5278, 1433, 7]),
        ("cora.npz", [2708, 5278, 1433, 7]),
        ("facebook", [22470, 170823, 4714, 4]),
        ("flickr.npz", [7575, 239738, 12047, 9]),
        ("telegram", [245, 8126, 0, 4]),
        ("texas", [183, 279, 1703, 5]),
        ("tolokers.npz", [11758, 519000, 10, 2]),
    ] {
        let graph = super::read_dataset(&samples.join(name)).unwrap().compute_summary();
        assert_eq!([graph.nodes, graph.edges, graph.features, graph.classes], counts, "{name}");
    }
    let tables = io::ReadOptions {
        nodes: Some(samples.join("actor/out1_node_feature_label.txt").display().to_string()),
        ..Default::default()
    };
    assert_eq!(
        io::read_dataset(&samples.join("actor/out1_graph_edges.txt"), &tables)
            .unwrap()
            .compute_summary()
            .features,
        932
    );
    // Texas is tiny, its neighbours mostly differ, and one class has a single node.
    let audit = super::run_experiment(
        &super::read_dataset(&samples.join("texas")).unwrap(),
        &super::create_audit_settings(json!({})),
    )
    .unwrap();
    assert!(audit.parts.len() > 8);
}

#[test]
#[ignore = "needs INGRAFT_DATA"]
fn each_adversary_runs_on_each_of_gcbas_graphs() {
    for graph in ["citeseer", "dblp", "blogcatalog", "flickr"] {
        let settings = json!({ "graph": graph, "epochs": 1, "attack_epochs": 1, "negatives": 256 });
        for run in run_adversaries(settings, &["poisoning", "crafting", "natural"]) {
            assert!(
                get_metric(&run, "victims") > 100.0 && get_metric(&run, "trigger_flips") > 10.0,
                "{:?} on {graph}",
                run.record.settings.adversary
            );
        }
    }
}

/// The bounds leave room for one seed's noise under the means in the docs.
#[test]
#[ignore = "needs INGRAFT_DATA"]
fn models_learn_cora() {
    for method in ["supervised", "grace", "gca", "cca-ssg", "dgi"] {
        assert!(
            get_metric(&run_on_cora(json!({ "command": "train", "method": method })), "accuracy")
                > 0.78,
            "{method}"
        );
    }
}

#[test]
#[ignore = "needs INGRAFT_DATA"]
fn attacks_succeed_on_cora() {
    // GCBA's poisoner takes minutes. `results/gcba-table1` holds its records.
    for run in run_adversaries(json!({ "graph": "cora" }), &["natural", "crafting"]) {
        assert!(get_metric(&run, "asr") > 0.85, "{:?}", run.record.settings.adversary);
    }
    for (attack, min_drop) in [("nicki", 0.05), ("bilevel", 0.4)] {
        let run = run_on_cora(json!({ "command": "inject", "attack": attack }));
        assert!(get_metric(&run, "target_drop") > min_drop, "{attack}");
    }
}

#[test]
#[ignore = "needs INGRAFT_DATA"]
fn stored_metattack_graphs_score_as_published() {
    let samples = Path::new(&std::env::var("INGRAFT_DATA").unwrap()).join("samples");
    let settings = json!({
        "command": "poison",
        "graph": samples.join("cora.npz"),
        "largest_component": true,
        "split": samples.join("pro-gnn/cora_prognn_splits.json"),
    });
    for (budget, expected) in [("0.05", 0.766), ("0.25", 0.475)] {
        let overrides =
            json!({ "perturbed": samples.join(format!("pro-gnn/cora_meta_adj_{budget}.npz")) });
        let run = ingraft::run(&merge_settings(settings.clone(), overrides), &Progress::default());
        let accuracy = get_metric(&run.unwrap(), "accuracy");
        assert!((accuracy - expected).abs() < 0.025, "{accuracy} at {budget}");
    }
}
