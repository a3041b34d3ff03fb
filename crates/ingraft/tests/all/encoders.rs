//! Encoders that `tests/encoders/make.py` trained and saved in PyTorch Geometric.

use ingraft::experiment::SkippedRun;
use ingraft::{Result, Run};
use serde_json::{Value, json};

use super::{get_fixture_path, get_metric, merge_settings, read_dataset, run_experiment};

/// A run on the encoder in the file `name`, checked against the embeddings that it should give.
fn with_encoder(name: &str, more: Value) -> Result<Run> {
    let (directory, model) =
        (get_fixture_path("../encoders"), name.split(['.', '-']).next().unwrap());
    let common = json!({
        "encoder": directory.join(name),
        "reference": directory.join(format!("{model}.npy")),
        "activation": match model { "tutorial" => "elu", "contrastive" | "bgrl" => "prelu", _ => "relu" },
        "final_activation": matches!(model, "contrastive" | "bgrl"),
        "input_scaling": if model == "tutorial" { "row-sum" } else { "none" },
    });
    run_experiment(&read_dataset(&directory.join("graph.npz"))?, &merge_settings(common, more))
}

#[test]
fn every_layout_gives_pytorchs_embeddings() {
    let names = "gcn.pt gat.pt sage.pt sage.safetensors tutorial.pt contrastive.pt gcn-1.pt gat-1.pt gat-2.pt normalized.pt bgrl.pt";
    for name in names.split(' ') {
        let run = with_encoder(name, json!({ "command": "train" })).unwrap();
        assert!(get_metric(&run, "accuracy") > 0.6, "{name}");
    }
    with_encoder("gcn-checkpoint.pt", json!({ "command": "scan", "encoder_prefix": "model." }))
        .unwrap();
}

#[test]
fn what_is_unknown_or_wrong_is_named() {
    for (name, more, cause) in [
        (
            "gcn.pt",
            json!({ "activation": null, "input_scaling": null }),
            "add --activation relu|prelu|elu --input-scaling",
        ),
        ("gcn.pt", json!({ "activation": "elu" }), "gcn.npy: differs from the imported"),
        ("gcn.pt", json!({ "final_activation": true }), "gcn.npy: differs from the imported"),
        (
            "contrastive.pt",
            json!({ "activation": "relu" }),
            "encoder.activation.weight is a PReLU's",
        ),
        ("gcn-checkpoint.pt", json!({}), "\"best\""),
        ("gcn-layer-norm.pt", json!({}), "norms.0.weight"),
        ("bgrl.pt", json!({ "reference": null }), "not numbered consecutively"),
        ("misshapen.pt", json!({}), "convs.1.bias has shape [9], not [8]"),
        ("make.py", json!({}), "not weights that torch.save wrote"),
    ] {
        let mut more = more;
        more["command"] = "scan".into();
        let message = with_encoder(name, more).unwrap_err().to_string();
        assert!(message.contains(cause), "{name}: {message}");
    }
}

#[test]
fn only_scan_takes_foreign_weights_without_a_reference() {
    for command in ["train", "certify", "audit"] {
        let error = with_encoder("gcn.pt", json!({ "command": command, "reference": null }));
        assert!(error.unwrap_err().to_string().contains("give --reference"), "{command}");
    }
    assert!(with_encoder("gcn.pt", json!({ "command": "scan", "reference": null })).is_ok());
}

#[test]
fn a_prefix_cannot_drop_what_stands_between_the_layers() {
    for reference in [json!(null), json!(get_fixture_path("../encoders/gcn.npy"))] {
        let more = json!({ "command": "scan", "encoder_prefix": "convs.", "reference": reference });
        let message = with_encoder("normalized.pt", more).unwrap_err().to_string();
        assert!(message.contains("drops the tensor \"norms.0."), "{message}");
    }
}

#[test]
fn an_imported_encoder_can_be_attacked_scanned_and_certified() {
    for name in ["gcn.pt", "gat.pt", "sage.pt"] {
        let audit =
            json!({ "command": "audit", "attack_epochs": 100, "victims": 1, "budget": 0.3 });
        let audit = with_encoder(name, audit).unwrap();
        let skipped: Vec<SkippedRun> = audit.record.get("skipped").unwrap();
        assert_eq!(
            Vec::from_iter(skipped.iter().map(|skip| &skip.name)),
            ["poisoning-gcba", "poisoning-distributed"]
        );
        assert!(
            get_metric(&audit, "worst_asr") > get_metric(&audit.parts[1].1, "base_rate"),
            "{name}"
        );
        assert!(audit.parts.last().unwrap().1.record.metrics["weights_skipped"].is_string());
        assert!(
            get_metric(
                &with_encoder(name, json!({ "command": "certify" })).unwrap(),
                "certified_accuracy"
            ) > 0.5
        );
    }
}

#[test]
fn scan_skips_weights_with_batch_norm() {
    let run = with_encoder("bgrl.pt", json!({ "command": "scan" })).unwrap();
    let reason: String = run.record.get("weights_skipped").unwrap();
    assert!(reason.contains("batch normalisation"), "{reason}");
}
