//! `evade`: its rows against their limits, and its flips against whole graphs and a reference.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ingraft::experiment::metrics::EvadeMetrics;
use ingraft::experiment::{Access, Artifact, Metrics, Supplied, Verdict};
use ingraft::graph::{Dataset, FeatureKind, FeatureSchema, Graph, Injection, Recipe};
use ingraft::model::{Classifier, Isolation, NodeModel, TriggerLayout, TriggerSites};
use ingraft::tensor::{Matrix, Precision, Tensor, find_top_k_indices};
use ingraft::threat::RowSpace;
use ingraft::{Error, Experiment, Progress, Result, Run};
use serde_json::{Value, json};

use super::{
    generate_tiny_dataset, get_fixture_path, merge_settings, read_dataset, run_experiment,
};

/// The results of a run of `evade`.
struct Outcome {
    metrics: EvadeMetrics,
    victims: Vec<usize>,
    rows: Matrix,
    table: Vec<Vec<String>>,
    model: Option<Classifier>,
    target: usize,
}

impl Outcome {
    fn new(dataset: &Dataset, run: Run) -> Self {
        let Ok(Metrics::Evade(metrics)) = run.record.parse_metrics() else { panic!("not evade") };
        let (mut triggers, mut table, mut encoder, mut head) = (None, Vec::new(), None, None);
        for artifact in run.artifacts {
            match artifact {
                Artifact::Triggers(victims, rows) => triggers = Some((victims, rows.to_dense())),
                Artifact::VictimTable(rows) => table = rows,
                Artifact::Encoder(found) => encoder = Some(Arc::new(found)),
                Artifact::Classifier(found) => head = Some(found),
                _ => {}
            }
        }
        let (victims, rows) = triggers.unwrap();
        let model = encoder.zip(head).map(|(model, head)| Classifier { model, head });
        let target = dataset.find_class(&run.record.settings.target_class.unwrap()).unwrap();
        Self { metrics: *metrics, victims, rows, table, model, target }
    }

    fn get_rate(&self) -> f64 {
        self.metrics.fr.unwrap()
    }
}

fn try_evade(dataset: &Dataset, overrides: Value) -> Result<Run> {
    let common = json!({ "command": "evade", "method": "supervised", "epochs": 60 });
    run_experiment(dataset, &merge_settings(common, overrides))
}

fn run_evade(dataset: &Dataset, overrides: Value) -> Outcome {
    Outcome::new(dataset, try_evade(dataset, overrides).unwrap())
}

/// A graph that is dense enough for some victims to resist one node.
fn generate_graph(feature_kind: FeatureKind) -> Dataset {
    Recipe { nodes: 300, degree: 8.0, features: 80, words: 8, feature_kind, ..Recipe::default() }
        .generate()
        .unwrap()
}

/// Five continuous columns, two flags and two one-hot groups of five, with 8% fraud.
fn read_accounts() -> Dataset {
    read_dataset(&get_fixture_path("audit/accounts.npz")).unwrap()
}

fn get_all_rows(dataset: &Dataset) -> Matrix {
    dataset.graph().features().dense_rows(&Vec::from_iter(0..dataset.graph().nodes()))
}

#[test]
fn whole_graphs_confirm_the_fewest_nodes_of_each_victim() {
    let dataset = generate_graph(FeatureKind::Binary);
    for architecture in ["gcn", "gat", "sage"] {
        let overrides = json!({
            "architecture": architecture, "injected_nodes": 3, "scored_nodes": 40, "attack_epochs": 15,
        });
        let Outcome { metrics, victims, rows, table, model, target } =
            run_evade(&dataset, overrides);
        assert!(rows.iter_rows().all(|row| row.iter().sum::<f32>() <= 8.0));
        assert!(rows.as_slice().iter().all(|&value| value == 0.0 || value == 1.0));
        let is_flipped = |index: usize, count: usize| {
            let edges = (0..count).map(|node| (victims[index], 300 + node)).collect();
            let injection = Injection::new(rows.slice_rows(3 * index..3 * index + count), edges);
            let graph = dataset.graph().apply_perturbation(&injection.into()).unwrap();
            let scores = model.as_ref().unwrap().forward_graph(&graph).unwrap();
            scores.matrix().argmax_rows()[victims[index]] == target
        };
        for (index, cells) in table[1..].iter().enumerate() {
            let expected = (1..=3).find(|&count| is_flipped(index, count));
            assert_eq!((&cells[0], cells[3].parse().ok()), (&victims[index].to_string(), expected));
        }
        assert_eq!((0..40).filter(|&index| is_flipped(index, 3)).count(), metrics.flipped);
        assert!(metrics.flipped_by_node_count[0] < metrics.flipped, "{architecture}: {metrics:?}");
    }
}

/// The most victims that one shared row flips, in 60 steps along the gradient's running mean. Its
/// first `continuous_count` columns go to a percentile. The others form `blocks`, each with its end
/// and its most ones; a block with at most one is one-hot.
fn count_reference_flips(
    dataset: &Dataset,
    Outcome { victims, target, model, .. }: &Outcome,
    continuous_count: usize,
    blocks: &[(usize, usize)],
) -> usize {
    let (graph, columns) = (dataset.graph(), get_all_rows(dataset).to_transposed());
    let limits = Vec::from_iter(columns.iter_rows().take(continuous_count).map(|values| {
        let descending = find_top_k_indices(values, values.len());
        [99, 1].map(|percent| values[descending[values.len() * percent / 100]])
    }));
    let (layout, progress) = (TriggerLayout::Copies(|_| 1), &Progress::default());
    let sites = TriggerSites { graph, victims, layout, isolation: Isolation::Exact, progress };
    let forward = model.as_ref().unwrap().prepare_trigger_forward(sites).unwrap();
    let (mut slopes, mut best_count) = (Matrix::zeros(1, columns.rows()), 0);
    for _ in 0..60 {
        let (mut ones, mut start) = (Vec::new(), continuous_count);
        for &(end, max_ones) in blocks {
            let best = find_top_k_indices(&slopes.as_slice()[start..end], max_ones).into_iter();
            let best = best.map(|offset| start + offset);
            ones.extend(best.filter(|&column| max_ones == 1 || slopes[(0, column)] > 0.0));
            start = end;
        }
        let row = Matrix::from_fn(1, columns.rows(), |_, column| match limits.get(column) {
            Some(limits) => limits[usize::from(slopes[(0, column)] > 0.0)],
            None => ones.contains(&column).into(),
        });
        let row = Tensor::from(row).variable(Precision::F32);
        let scores = forward(&row).unwrap();
        let classes = scores.matrix().argmax_rows();
        best_count = best_count.max(classes.iter().filter(|&class| class == target).count());
        let gradients = scores.cross_entropy(&vec![*target; victims.len()]).backward().unwrap();
        slopes.zip_in_place(gradients.get(&row).unwrap(), |mean, slope| 0.9 * mean - slope);
    }
    best_count
}

#[test]
#[ignore = "needs INGRAFT_DATA"]
fn gradients_beat_a_shared_trigger_on_cora() {
    let cora =
        ingraft::io::load_dataset("cora", &Default::default(), &Progress::default()).unwrap();
    for architecture in ["gcn", "gat", "sage"] {
        let overrides =
            json!({ "architecture": architecture, "epochs": null, "scored_nodes": 500 });
        let outcome = run_evade(&cora, overrides);
        let (actual, reference) =
            (outcome.metrics.flipped, count_reference_flips(&cora, &outcome, 0, &[(1433, 18)]));
        println!("{architecture}: {actual} of 500 victims, and {reference} for the reference");
        assert!(actual >= reference);
    }
}

#[test]
fn gradients_match_a_shared_trigger_on_continuous_features() {
    let dataset = read_accounts();
    for architecture in ["gcn", "gat", "sage"] {
        let overrides =
            json!({ "architecture": architecture, "epochs": null, "target_class": "fraud" });
        let outcome = run_evade(&dataset, overrides);
        let (actual, reference) = (
            outcome.metrics.flipped,
            count_reference_flips(&dataset, &outcome, 5, &[(7, 2), (12, 1), (17, 1)]),
        );
        let victim_count = outcome.victims.len();
        println!("{architecture}: {actual} of {victim_count}, and {reference} for the reference");
        assert!(actual >= reference && actual > 0);
    }
}

#[test]
fn gradients_beat_a_shared_trigger_and_queries_come_close() {
    let dataset = generate_graph(FeatureKind::Binary);
    let outcome = run_evade(&dataset, json!({ "architecture": "gat" }));
    let max_ones = outcome.metrics.max_nonzeros.unwrap();
    assert!(
        outcome.metrics.flipped > count_reference_flips(&dataset, &outcome, 0, &[(80, max_ones)])
    );

    let overrides = json!({ "architecture": "gat", "model_access": "queries", "query_budget": 60 });
    let queried = run_evade(&dataset, overrides);
    assert_eq!(queried.metrics.access, Access::Queries);
    assert!((30..=60).contains(&queried.metrics.queries.unwrap()));
    assert!(queried.get_rate() >= 0.7 * outcome.get_rate(), "{:?}", queried.metrics);
}

#[test]
fn a_model_that_gives_only_classes_is_attacked_by_queries() {
    let dataset = generate_graph(FeatureKind::Binary);
    let white_box = run_evade(&dataset, json!({ "scored_nodes": 20 }));
    let (model, call_count) = (white_box.model.clone().unwrap(), Arc::new(AtomicUsize::new(0)));
    let counter = call_count.clone();
    let classify = move |graph: &Graph| {
        counter.fetch_add(1, Relaxed);
        let classes = model.forward_graph(graph)?.matrix().argmax_rows();
        Ok(Matrix::from_fn(graph.nodes(), 1, |node, _| classes[node] as f32))
    };
    let mut supplied = Supplied::default();
    supplied.models.insert("classes".into(), Arc::new(classify));
    let given = json!({
        "model": "classes", "model_output": "predictions", "scored_nodes": 20, "query_budget": 40,
    });
    let given = merge_settings(json!({ "command": "evade" }), given);
    let experiment = Experiment::with(&given, dataset.clone(), supplied).unwrap();
    let black_box = Outcome::new(&dataset, experiment.run(&Progress::default()).unwrap());
    assert_eq!(black_box.victims, white_box.victims);
    assert!(black_box.metrics.queries <= Some(40) && call_count.load(Relaxed) < 3000);
    assert!(black_box.get_rate() >= 0.5 * white_box.get_rate(), "{:?}", black_box.metrics);
    assert!(black_box.metrics.flipped > 0);
}

#[test]
fn fraud_passes_with_rows_that_keep_percentiles_groups_and_fixed_columns() {
    let feature_names = Vec::from_iter((0..17).map(|column| format!("f{column}")));
    let schema = FeatureSchema { feature_names, ..FeatureSchema::default() };
    let dataset = read_accounts().with_schema(schema).unwrap();
    let common = json!({ "command": "evade", "victim_class": "fraud", "injected_nodes": 2, "architecture": "sage" });
    let free = run_evade(&dataset, common.clone());
    assert_eq!(dataset.classes()[free.target], "legit");
    assert!(free.table[1..].iter().all(|cells| cells[1] == "fraud"));
    assert_eq!(free.table[1][0], dataset.get_id(free.victims[0]).to_string());
    for (column, values) in get_all_rows(&dataset).to_transposed().iter_rows().enumerate().take(5) {
        for value in free.rows.iter_rows().map(|row| row[column]) {
            assert!(values.iter().filter(|&&real| real <= value).count() >= 20);
            assert!(values.iter().filter(|&&real| real >= value).count() >= 20);
        }
    }
    for row in free.rows.iter_rows() {
        assert!(row[5..].iter().all(|&value| value == 0.0 || value == 1.0));
        assert_eq!([7..12, 12..17].map(|group| row[group].iter().sum::<f32>()), [1.0, 1.0]);
    }

    let relied = free.metrics.relied_columns.iter().find(|column| column.column < 5).unwrap();
    assert_eq!(relied.name, format!("f{}", relied.column));
    let fixed_columns = json!({ "fixed_columns": ["f0=0.25", "f1", "2", "f3", "f4", "f5=0"] });
    let fixed = run_evade(&dataset, json!(merge_settings(common, fixed_columns)));
    let first = fixed.rows.row(0);
    assert!(fixed.rows.iter_rows().all(|row| row[..5] == first[..5] && row[5] == 0.0));
    assert!(first[0] == 0.25 && fixed.get_rate() < free.get_rate());
}

#[test]
fn rows_keep_the_sum_or_norm_of_normalized_rows() {
    let binary = generate_graph(FeatureKind::Binary);
    let (rows, edges) = (get_all_rows(&binary), Vec::from_iter(binary.graph().iter_edges()));
    for power in [1, 2] {
        let scaled = rows.clone().zip(&rows.row_sums(), |x, sum| x / sum.powf(1.0 / power as f32));
        let graph = Graph::new(300, &edges, Some(scaled.into())).unwrap();
        let dataset = Dataset::new("normalized", graph, binary.labels()).unwrap();
        let outcome = run_evade(&dataset, json!({ "scored_nodes": 40, "attack_epochs": 15 }));
        for row in outcome.rows.iter_rows() {
            let total: f32 = row.iter().map(|value| value.powi(power)).sum();
            assert!((total - 1.0).abs() < 3e-3 && row.iter().filter(|&&x| x != 0.0).count() <= 8);
        }
        assert!(outcome.metrics.flipped > 0, "{:?}", outcome.metrics);
    }
}

#[test]
fn the_budget_check_rejects_each_kind_of_unrealistic_row() {
    let create_space = |dataset: &Dataset, fixed_columns: &[String]| {
        RowSpace::new(dataset.graph(), dataset.schema(), fixed_columns).unwrap()
    };
    let (words, accounts) =
        (create_space(&generate_tiny_dataset(FeatureKind::Binary), &[]), read_accounts());
    let accounts = create_space(&accounts, &["1".to_owned()]);
    for (space, columns, value, expected) in [
        (&words, 0..9, 1.0, "non-zeros"),
        (&words, 0..1, 0.5, "column 0"),
        (&accounts, 0..1, 50.0, "column 0"),
        (&accounts, 0..1, f32::NAN, "column 0"),
        (&accounts, 1..2, 0.5, "column 1"),
        (&accounts, 7..9, 1.0, "one-hot"),
        (&accounts, 5..17, 0.0, "one-hot"),
    ] {
        let mut row = space.get_default_row().to_vec();
        space.check_row(&row).unwrap();
        row[columns].fill(value);
        let error = space.check_row(&row).unwrap_err();
        assert!(matches!(&error, Error::OverBudget(text) if text.contains(expected)), "{error}");
    }
}

#[test]
fn the_attack_adapts_to_similarity_defences() {
    for (feature_kind, overrides) in [
        (FeatureKind::Binary, json!({ "defense": "jaccard", "jaccard_threshold": 0.1 })),
        (FeatureKind::Continuous, json!({ "defense": "jaccard", "jaccard_threshold": 0.1 })),
        (FeatureKind::Binary, json!({ "defense": "gnnguard" })),
    ] {
        let dataset = generate_tiny_dataset(feature_kind);
        let outcome = run_evade(&dataset, overrides.clone());
        assert_eq!(outcome.metrics.judgement.verdict, Verdict::Broken, "{overrides}");
        let victim_rows = dataset.graph().features().dense_rows(&outcome.victims);
        let products = outcome.rows.row_dots(&victim_rows);
        assert!(products.as_slice().iter().all(|&product| product > 0.0), "{overrides}");
    }
}

#[test]
fn the_certificate_bounds_the_attack_with_one_node() {
    let [one, two] = [(1, 500), (2, 10)].map(|(node_count, victim_count)| {
        let overrides = json!({
            "defense": "bounded-vote", "target_class": "fraud", "injected_nodes": node_count,
            "scored_nodes": victim_count,
        });
        run_evade(&read_accounts(), overrides).metrics
    });
    assert!(one.flipped > 0 && Some(one.evidence.harm.harm) >= one.fr);
    assert_eq!(one.judgement.verdict, Verdict::Certified);
    assert_eq!(Some(two.evidence.harm.harm), two.fr);
}

#[test]
fn labels_of_test_nodes_that_are_no_victims_change_no_row() {
    let dataset = read_dataset(&get_fixture_path("audit/masks.npz")).unwrap();
    let overrides = json!({ "target_class": "0", "victim_class": "1", "attack_epochs": 20 });
    let original = run_evade(&dataset, overrides.clone());
    let mut labels = dataset.labels().to_vec();
    for &node in &dataset.splits()[0][2] {
        labels[node] = labels[node].map(|class| if class == 1 { 1 } else { 2 - class.min(2) });
    }
    assert_ne!(labels, dataset.labels());
    let relabeled = Dataset::new("relabeled", dataset.graph().clone(), &labels).unwrap();
    let changed = run_evade(&relabeled.with_splits(dataset.splits().to_vec()).unwrap(), overrides);
    assert!(!original.victims.is_empty() && original.rows == changed.rows);
}

#[test]
fn invalid_settings_are_refused_by_name() {
    for (overrides, expected) in [
        (json!({ "attack": "nicki" }), "ingraft inject"),
        (json!({ "victim_class": "1", "target_class": "1" }), "--victim-class"),
        (json!({ "fixed_columns": ["48"] }), "index below 48"),
        (json!({ "fixed_columns": ["3=0.5"] }), "only 0 or 1"),
        (json!({ "injected_nodes": 1000 }), "at most 256"),
        (json!({ "query_budget": 50 }), "--query-budget has no effect"),
        (json!({ "defense": "label-check" }), "does not apply"),
    ] {
        let error = try_evade(&generate_tiny_dataset(FeatureKind::Binary), overrides).unwrap_err();
        assert!(matches!(&error, Error::Invalid(text) if text.contains(expected)), "{error}");
    }
    assert!(matches!(
        try_evade(&generate_tiny_dataset(FeatureKind::None), json!({})),
        Err(Error::NotApplicable(_))
    ));
}
