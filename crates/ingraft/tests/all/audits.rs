//! The audit's verdicts, and the detectors against attacks that do and do not know of them.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::mpsc;

use ingraft::experiment::{Curve, Defense, Finding, Fix, Gate, SkippedRun, Verdict};
use ingraft::graph::{Dataset, FeatureKind, Graph, Recipe};
use ingraft::{Error, Experiment, Progress, output, report};
use serde_json::json;

use super::{
    create_audit_settings, generate_tiny_dataset, get_metric, merge_settings, read_dataset,
    run_experiment,
};

#[test]
fn an_audit_attacks_defends_and_advises() {
    let dataset =
        Recipe { nodes: 600, features: 200, degree: 10.0, ..Recipe::default() }.generate().unwrap();
    let (sender, stages) = mpsc::channel();
    let progress = Progress::new(move |step| {
        sender.send((step.stage.to_owned(), step.done)).unwrap();
        ControlFlow::Continue(())
    });
    let more = json!({ "width": 64, "epochs": 60, "attack_epochs": 30, "ratio": 0.15, "victims": 2, "precision": "f32" });
    let record = Experiment::new(&create_audit_settings(more), dataset)
        .unwrap()
        .run(&progress)
        .unwrap()
        .record;
    // An attack that the model survives is repeated with other seeds, and so with other encoders.
    let trained = stages.try_iter().filter(|(stage, done)| {
        *done == 0 && stage.ends_with("pre-training") && !stage.contains("repeating")
    });
    assert_eq!(trained.count(), 2, "one clean encoder of half the graph, and one of all of it");

    let findings: Vec<Finding> = record.get("verdicts").unwrap();
    let against = |defense| findings.iter().find(|finding| finding.defense == defense).unwrap();
    assert_eq!(findings.iter().filter(|finding| finding.defense == Defense::None).count(), 11);
    assert_eq!((&findings[0].name[..], findings[0].verdict), ("evade-targeted", Verdict::Broken));
    assert!(findings.iter().any(|finding| finding.verdict == Verdict::Broken));
    assert_eq!(against(Defense::BoundedVote).verdict, Verdict::Certified);
    assert!(
        against(Defense::Jaccard)
            .accuracy_cost
            .and(against(Defense::LabelCheck).accuracy_cost)
            .is_some()
    );
    let voted =
        record.runs.iter().find(|run| run.settings.defense == Some(Defense::BoundedVote)).unwrap();
    assert!(voted.metric("fr") <= voted.metric("certified_fr").or(voted.metric("harm")));

    for Curve { budgets, harms, weakest_nodes, .. } in record.get::<[Curve; 2]>("curves").unwrap() {
        assert!(budgets.len() > 3 && harms.first() < harms.last(), "{harms:?}");
        assert!(!weakest_nodes.is_empty() && weakest_nodes.is_sorted_by_key(|node| node.budget));
    }
    assert!(
        report::list_conclusions(&record)
            .1
            .iter()
            .any(|step| step.starts_with("Use bounded-logits"))
    );
    let fixes: Vec<Fix> = record.get("fixes").unwrap();
    let trigger_fixes = Vec::from_iter(fixes.iter().filter(|fix| fix.targeted_fr.is_some()));
    assert_eq!(
        Vec::from_iter(trigger_fixes.iter().map(|fix| (fix.defense, fix.recommended))),
        [
            (Defense::None, false),
            (Defense::Jaccard, false),
            (Defense::BoundedVote, false),
            (Defense::BoundedLogits, true)
        ]
    );
    assert!(trigger_fixes.iter().all(|fix| fix.targeted_fr <= Some(fix.worst_harm)));
    let mut page = Vec::new();
    report::write_html(&mut page, &record).unwrap();
    let page = String::from_utf8(page).unwrap();
    assert!(page.contains("Fixes for triggers") && page.contains(".to_torch()"));
}

#[test]
fn the_evasion_is_gated_and_defended_against_where_it_is_the_worst_attack() {
    let dataset = Recipe { nodes: 500, features: 100, ..Recipe::default() }.generate().unwrap();
    let overrides = json!({
        "threats": ["natural"], "victims": null, "epochs": 20, "attack_epochs": 10, "budget": 0.01,
        "max_asr": 0.2,
    });
    let record = run_experiment(&dataset, &create_audit_settings(overrides)).unwrap().record;
    assert_eq!(record.get("gate_reason"), Some("evade-targeted broke the model".to_owned()));
    assert_eq!(record.metric("worst_asr"), record.runs[0].metric("fr"));
    let findings: Vec<Finding> = record.get("verdicts").unwrap();
    assert_eq!(
        Vec::from_iter(findings[3..].iter().map(|finding| &finding.name)),
        [
            "evade-targeted-vs-jaccard",
            "natural-greedy-vs-jaccard",
            "evade-targeted-vs-bounded-vote",
            "evade-targeted-vs-bounded-logits"
        ]
    );
    assert!(report::list_conclusions(&record).0.iter().any(|text| text.contains("relied most on")));
}

#[test]
fn a_sweep_audits_every_class_and_a_flag_adds_defences() {
    let more = json!({ "all_classes": true, "retrain": true, "max_asr": 0.0 });
    let record =
        run_experiment(&generate_tiny_dataset(FeatureKind::Binary), &create_audit_settings(more))
            .unwrap()
            .record;
    let targets =
        record.runs.iter().map(|audit| audit.runs[0].settings.target_class.clone().unwrap());
    assert_eq!(Vec::from_iter(targets), ["0", "1", "2"]);
    let findings: Vec<Finding> = record.get("verdicts").unwrap();
    assert_eq!(HashSet::<_>::from_iter(findings.iter().map(|finding| finding.defense)).len(), 7);
    assert_eq!(
        HashSet::<_>::from_iter(findings.iter().map(|finding| &finding.name)).len(),
        findings.len()
    );
    assert_eq!(
        (record.get("gate"), report::tabulate_results(&record).rows.len()),
        (Some(Gate::Failed), 3)
    );
}

#[test]
fn an_audit_skips_what_cannot_apply() {
    let run = run_experiment(
        &generate_tiny_dataset(FeatureKind::None),
        &create_audit_settings(json!({})),
    )
    .unwrap();
    let skipped: Vec<SkippedRun> = run.record.get("skipped").unwrap();
    assert!(skipped[..7].iter().all(|skip| skip.reason.contains("no features")), "{skipped:?}");
    assert!(
        run.record.metrics["worst_asr"].is_null()
            && run.record.metric("worst_target_drop").is_some()
    );
    let untested = super::run_experiment(
        &generate_tiny_dataset(FeatureKind::None),
        &create_audit_settings(json!({ "max_asr": 0.5 })),
    );
    let reason: String = untested.unwrap().record.get("gate_reason").unwrap();
    assert!(reason.contains("no attack could test --max-asr"), "{reason}");
}

#[test]
fn without_labels_scanning_and_pre_training_still_work() {
    let dataset = Dataset::new::<u8>(
        "bare",
        generate_tiny_dataset(FeatureKind::Binary).graph().clone(),
        &[None; 160],
    )
    .unwrap();
    let attempt = |more| run_experiment(&dataset, &merge_settings(json!({}), more));
    assert_eq!(
        attempt(json!({ "command": "scan" })).unwrap().record.get("suspicious"),
        Some(false)
    );
    let trained = attempt(json!({ "command": "train", "epochs": 2 })).unwrap();
    assert!(trained.artifacts.iter().any(|made| made.file_name() == "encoder.safetensors"));
    assert!(matches!(attempt(json!({ "command": "inject" })), Err(Error::NotApplicable(_))));
}

#[test]
fn scan_finds_what_the_attacks_leave_unless_they_evade_it() {
    let dataset = Recipe { nodes: 600, seed: 7, ..Recipe::default() }.generate().unwrap();
    let brief = json!({ "command": "backdoor", "attack": "greedy", "width": 64, "epochs": 40, "precision": "f32" });
    for (more, is_found) in [
        (json!({ "adversary": "natural" }), false),
        (json!({ "adversary": "crafting" }), true),
        (json!({ "adversary": "crafting", "attack": "gcba" }), true),
        (json!({ "adversary": "crafting", "evade": true }), false),
        (json!({ "adversary": "poisoning" }), true),
        (json!({ "adversary": "poisoning", "jitter": 0.2 }), true),
        (json!({ "adversary": "poisoning", "attack": "distributed" }), true),
        (json!({ "adversary": "poisoning", "evade": true }), false),
    ] {
        let (attack, directory) = (
            run_experiment(&dataset, &merge_settings(brief.clone(), more.clone())).unwrap(),
            tempfile::tempdir().unwrap(),
        );
        output::save(&attack, directory.path()).unwrap();
        let graph = read_dataset(&directory.path().join("poisoned.npz")).unwrap_or(dataset.clone());
        let encoder = (more["adversary"] != "poisoning")
            .then(|| directory.path().join("encoder.safetensors"));
        let scan = run_experiment(
            &graph,
            &merge_settings(json!({ "command": "scan" }), json!({ "encoder": encoder })),
        )
        .unwrap()
        .record;
        assert_eq!(scan.get("suspicious"), Some(is_found), "{more}");
        assert_eq!(attack.record.get("caught_by_scan").unwrap_or(false), is_found, "{more}");
        let planted = if is_found { 600..graph.graph().nodes() } else { 0..0 };
        assert_eq!(scan.get("flagged_nodes"), Some(Vec::from_iter(planted)), "{more}");
    }
}

#[test]
fn bilevel_can_get_past_label_check() {
    let dataset = Recipe::default().generate().unwrap();
    let checked =
        json!({ "command": "inject", "attack": "bilevel", "defense": "label-check", "victims": 1 });
    let [blind, aware] = [false, true].map(|evade| {
        run_experiment(&dataset, &merge_settings(checked.clone(), json!({ "evade": evade })))
            .unwrap()
    });
    assert!(2.0 * get_metric(&aware, "removed_injected") < get_metric(&blind, "removed_injected"));
    assert!(get_metric(&aware, "target_drop") > get_metric(&blind, "target_drop"));
}

#[test]
fn a_run_that_cannot_fit_is_refused_before_it_starts() {
    let labels = Vec::from_iter((0..500_000).map(|node| Some(node % 2)));
    let dataset =
        Dataset::new("wide", Graph::new(500_000, &[(0, 1)], None).unwrap(), &labels).unwrap();
    let huge = json!({ "attack": "bilevel", "injected_nodes": 500_000, "injected_edges": 1 });
    let refused = Experiment::new(&merge_settings(json!({ "command": "inject" }), huge), dataset);
    assert!(matches!(refused, Err(Error::Invalid(message)) if message.contains("GB of memory")));
}
