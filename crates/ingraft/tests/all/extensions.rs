//! Attacks and defences from outside the crate, and the contracts of those in the registry.

use std::sync::Arc;

use clap::ValueEnum;
use ingraft::attack::AttackMethod;
use ingraft::defense::{DefendedModel, DefenseMethod};
use ingraft::experiment::{Defense, RunGroup, Supplied};
use ingraft::graph::{FeatureKind, Injection, Perturbation};
use ingraft::grid::{Comparison, Grid, Runner, Store};
use ingraft::threat::{Backdoor, BackdoorInput, BackdoorOutput, Poisoning, PoisoningInput};
use ingraft::train::{Pipeline, TrainingConfig, TrainingData};
use ingraft::{Error, Experiment, Progress, Result, RunContext};
use rayon::prelude::*;
use serde_json::json;

use super::{generate_tiny_dataset, merge_settings, run_experiment};

/// Adds copies of target nodes, each joined to its original, and `excess` more than are allowed.
struct CopyTargets {
    excess: usize,
}

impl AttackMethod<Poisoning> for CopyTargets {
    fn run_attack(&self, input: &PoisoningInput, _: &RunContext) -> Result<Perturbation> {
        let mut originals = input.get_pseudo_labels()?.target_nodes;
        originals.truncate(input.budget.nodes + self.excess);
        let edges = originals.iter().copied().zip(input.graph.nodes()..).collect();
        Ok(Injection::new(input.graph.features().dense_rows(&originals), edges).into())
    }
}

/// Rejects the label of each training node from this index on.
struct RejectNodesFrom(usize);

impl DefenseMethod for RejectNodesFrom {
    fn configure_training(&self, _: &mut TrainingConfig) {}

    fn filter_training_data(&self, data: TrainingData) -> Result<TrainingData> {
        let rejected = (self.0..data.graph.nodes()).collect();
        Ok(data.remove_labels(rejected))
    }

    fn wrap_model(self: Arc<Self>, pipeline: Pipeline, _: &TrainingData) -> Result<DefendedModel> {
        Ok(pipeline.into())
    }
}

/// Returns the clean encoder as if it were crafted.
struct ReplaceEncoder;

impl AttackMethod<Backdoor> for ReplaceEncoder {
    fn run_attack(&self, input: &BackdoorInput, context: &RunContext) -> Result<BackdoorOutput> {
        let trigger = input.space.sample_trigger(input.base, context.seed);
        Ok(BackdoorOutput { encoder: Some(input.get_encoder()?.clone()), ..trigger.into() })
    }
}

fn create_supplied() -> Supplied {
    let mut supplied = Supplied::default();
    supplied.graphs.insert("tiny".into(), generate_tiny_dataset(FeatureKind::Binary));
    supplied.injections.insert("copy".into(), Arc::new(CopyTargets { excess: 0 }));
    supplied.injections.insert("excess".into(), Arc::new(CopyTargets { excess: 1 }));
    supplied.backdoors.insert("replace".into(), Arc::new(ReplaceEncoder));
    supplied.defense_methods.insert("reject-new".into(), Arc::new(RejectNodesFrom(160)));
    supplied.defense_methods.insert("reject-all".into(), Arc::new(RejectNodesFrom(0)));
    supplied
}

#[test]
fn external_attack_and_defense_run_in_a_comparison() -> Result<()> {
    let text = "
        seeds = [0, 1]
        [settings]
        command = 'inject'
        graph = 'tiny'
        injected_nodes = 20
        victims = 2
        attack = 'custom'
        attack_name = 'copy'
        [[grid]]
        defense = 'none'
        [[grid]]
        defense = 'custom'
        defense_name = 'reject-new'";
    let (grid, directory) = (Grid::parse("external.toml", text)?, tempfile::tempdir().unwrap());
    let store = Store::create(directory.path(), &grid)?;
    Runner::new(None, create_supplied())?.run_cells(grid.cells(), &store, &Progress::default())?;
    let rows = Comparison::new(grid, store.entries()?).rows;
    assert!(rows.iter().all(|row| row.records.len() == 2), "{rows:?}");
    let get_mean = |row: usize, metric| rows[row].estimate(metric).unwrap().mean;
    assert!(get_mean(0, "target_drop") > get_mean(1, "target_drop") + 0.2);
    assert_eq!((get_mean(1, "removed_injected"), get_mean(1, "removed_honest")), (20.0, 0.0));
    Ok(())
}

#[test]
fn external_methods_cannot_exceed_their_threat_model() {
    let run_custom = |more| {
        let settings = merge_settings(json!({ "attack": "custom", "epochs": 20 }), more);
        Experiment::with(&settings, generate_tiny_dataset(FeatureKind::Binary), create_supplied())?
            .run(&Progress::default())
    };
    let excess = run_custom(json!({ "command": "inject", "attack_name": "excess" }));
    assert!(matches!(excess, Err(Error::OverBudget(_))));
    let emptied = run_custom(
        json!({ "command": "inject", "attack_name": "copy", "defense": "custom", "defense_name": "reject-all" }),
    );
    assert!(emptied.unwrap_err().to_string().contains("no training node"));
    let [natural, crafting] = ["natural", "crafting"].map(|adversary| {
        run_custom(
            json!({ "command": "backdoor", "adversary": adversary, "attack_name": "replace", "width": 8 }),
        )
    });
    assert!(matches!(natural, Err(Error::OverBudget(_))));
    assert_eq!(crafting.unwrap().record.metric("accuracy_drop"), Some(0.0));
}

#[test]
fn every_defense_changes_an_output() {
    let dataset = generate_tiny_dataset(FeatureKind::Binary);
    let attacks = [
        json!({ "command": "backdoor", "adversary": "poisoning", "attack": "b2", "width": 8, "epochs": 5 }),
        json!({ "command": "inject", "attack": "random", "injected_nodes": 6, "victims": 1, "epochs": 30 }),
    ];
    let compute_outputs = |attack: &serde_json::Value, defense| {
        let run = run_experiment(
            &dataset,
            &merge_settings(attack.clone(), json!({ "defense": defense })),
        )
        .ok()?;
        Some(["accuracy", "balanced_accuracy", "harm"].map(|name| run.record.metric(name)))
    };
    let undefended = attacks.each_ref().map(|attack| compute_outputs(attack, Defense::None));
    for &defense in &Defense::value_variants()[1..] {
        let outputs = attacks.iter().map(|attack| compute_outputs(attack, defense));
        let accepted = Vec::from_iter(outputs.zip(undefended).filter(|pair| pair.0.is_some()));
        assert!(accepted.iter().any(|(with, without)| with != without), "{defense}");
    }
}

/// A cache key that omits a setting would give a later run the result of an earlier one.
#[test]
fn cached_results_equal_those_of_separate_runs() {
    let dataset = generate_tiny_dataset(FeatureKind::Binary);
    let backdoor = |adversary| json!({ "command": "backdoor", "adversary": adversary, "width": 8, "epochs": 2, "attack_epochs": 2 });
    let inject = json!({ "command": "inject", "attack": "bilevel", "attack_epochs": 2, "injected_nodes": 3, "victims": 1, "epochs": 20 });
    let cases = [
        (
            backdoor("poisoning"),
            json!({
                "seed": 1, "budget": 0.1, "target_class": "1", "data_size": 0.5, "scenario": "s3",
                "wiring": "single", "jitter": 0.5, "schedule": "per-host", "sharpening": 5.0,
                "mask_gradient": "dense", "normalize_rows": true, "method": "gca", "layers": 1,
                "temperature": 0.1, "drop_edge": [0.9, 0.9], "defense": "subsample",
            }),
        ),
        (
            backdoor("crafting"),
            json!({
                "attack": "greedy", "lambda": 1.0, "crafting_rate": 0.1, "attack_epochs": 3,
                "anchors": 2, "defense": "gnnguard", "architecture": "sage", "width": 12,
                "epochs": 3, "learning_rate": 0.1, "input_scaling": "row-sum",
            }),
        ),
        (
            inject,
            json!({
                "seed": 1, "attack": "hao", "attack_epochs": 3, "evade": true, "candidates": 9,
                "injected_nodes": 4, "injected_edges": 4, "protocol": "paper", "victims": 2,
                "target_class": "2", "base_class": "2", "defense": "jaccard", "width": 4,
            }),
        ),
    ];
    cases.into_par_iter().for_each(|(common, changes)| {
        let group = RunGroup::new(&dataset);
        let changes = changes.as_object().unwrap().iter().map(|(key, value)| json!({ key: value }));
        for change in [json!({})].into_iter().chain(changes) {
            let settings = merge_settings(common.clone(), change.clone());
            let shared = group.plan_run(&settings).and_then(|run| run.run(&Progress::default()));
            let [shared, separate] = [shared, run_experiment(&dataset, &settings)].map(|run| {
                let run = run.unwrap();
                let files = run.artifacts.iter().map(|artifact| artifact.to_bytes().unwrap());
                (Vec::from_iter(files), run.record)
            });
            assert!(shared == separate, "{change}");
        }
    });
}
