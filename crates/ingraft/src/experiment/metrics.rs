//! The typed form of a record's `metrics`. The order of the fields is the order of the JSON keys.
//!
//! A key that is `null` was undefined, and a key that is absent does not apply to the run. Keys
//! that apply together are an optional flattened struct. Its nullable fields name a deserializer,
//! because serde would otherwise read an absent key as `null`.

use serde::{Deserialize, Serialize};

pub use super::perturbation_metrics::PerturbationMetrics;
use super::{Access, AttackEvidence, Curve, Finding, Fix, Gate, Judgement, SkippedRun};
use crate::defense::Teacher;
use crate::defense::scan::WeightScan;
use crate::evaluate::classes::{ByClass, ClassCost, ClassMetrics};
use crate::evaluate::evasion::ReliedColumn;
use crate::evaluate::projections::TsneProjections;
use crate::evaluate::stealth::Stealth;
use crate::evaluate::{backdoor, injection};
use crate::graph::Id;
use crate::threat::Budget;

/// The results of a run, by command. Fractions lie between 0 and 1.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Metrics {
    /// Of `train`.
    Train(Box<TrainMetrics>),
    /// Of `backdoor`.
    Backdoor(Box<BackdoorMetrics>),
    /// Of `inject`.
    Inject(Box<InjectMetrics>),
    /// Of `evade --attack targeted`.
    Evade(Box<EvadeMetrics>),
    /// Of `poison`, and of `evade` with any attack but `targeted`.
    Perturbation(Box<PerturbationMetrics>),
    /// Of `scan`.
    Scan(ScanMetrics),
    /// Of `certify`.
    Certify(Box<CertifyMetrics>),
    /// Of `audit`.
    Audit(Box<AuditMetrics>),
}

/// The results of `train`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrainMetrics {
    /// Test accuracy, if the graph has labels.
    pub accuracy: Option<f64>,
    /// The same on validation nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<TrainValidation>,
    /// The per-class figures on test nodes.
    #[serde(flatten)]
    pub classes: Option<ClassMetrics>,
    /// Present if there was a defence and the graph has labels.
    #[serde(flatten)]
    pub defense_cost: Option<TrainDefenseCost>,
    /// The edges that `jaccard` removed, or that `gnnguard` removes before the first layer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed_edges: Option<usize>,
}

/// The test figures of the same training without its defence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainDefenseCost {
    /// Its accuracy.
    pub accuracy_without_defense: f64,
    /// Its per-class figures.
    #[serde(flatten)]
    pub class_cost: ClassCost,
}

/// The results of `train` on validation nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainValidation {
    /// Their accuracy.
    pub accuracy: Option<f64>,
}

/// The results of `backdoor`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackdoorMetrics {
    /// Success rates and accuracies on test nodes.
    #[serde(flatten)]
    pub score: backdoor::Score,
    /// The number of columns that the trigger changes.
    pub trigger_flips: usize,
    /// The mean number of non-zeros in a trigger row.
    pub trigger_nonzeros: f64,
    /// The same for the graph's rows.
    pub mean_nonzeros: f64,
    /// Whether the trigger changes a copy of each victim's row.
    pub trigger_starts_from_victim: bool,
    /// The number of nodes that the adversary attached the trigger to.
    pub carriers: usize,
    /// Whether crafting used the embeddings of nodes outside the crafting set.
    pub uses_all_nodes: bool,
    /// The main results on validation nodes.
    pub validation: BackdoorValidation,
    /// The fraction of the real rows whose L1 norm is below that of a poisoner's heaviest row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planted_norm_quantile: Option<f64>,
    /// The contrastive loss in each epoch of the search of GCBA's poisoner.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search_losses: Vec<f32>,
    /// Present if the trigger was transferred to another model.
    #[serde(flatten)]
    pub transfer: Option<TransferMetrics>,
    /// Present if there was a defence.
    #[serde(flatten)]
    pub defense_cost: Option<BackdoorDefenseCost>,
    /// Present if the defence gives a certificate.
    #[serde(flatten)]
    pub certificate: Option<TriggerCertificate>,
    /// Present if the adversary changed the graph or the encoder.
    #[serde(flatten)]
    pub detection: Option<ScanDetection>,
    /// Absent from records that were written before verdicts had evidence.
    #[serde(flatten)]
    pub evidence: Option<AttackEvidence>,
}

/// The fields of [`backdoor::Score`] that are also measured on validation nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackdoorValidation {
    /// The attack success rate.
    pub asr: Option<f64>,
    /// The flipping rate.
    pub fr: Option<f64>,
    /// The attacked pipeline's accuracy with no trigger.
    pub accuracy: Option<f64>,
    /// The clean pipeline's accuracy minus `accuracy`.
    pub accuracy_drop: Option<f64>,
}

/// The effect of transferring a trigger to another model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TransferMetrics {
    /// The attack success rate on the source encoder.
    #[serde(deserialize_with = "Option::deserialize")]
    pub asr_before_transfer: Option<f64>,
    /// `asr` divided by `asr_before_transfer`.
    #[serde(deserialize_with = "Option::deserialize")]
    pub transfer_ratio: Option<f64>,
}

/// The test accuracies that a defence against a backdoor is compared with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackdoorDefenseCost {
    /// Of the clean pipeline without the defence.
    #[serde(deserialize_with = "Option::deserialize")]
    pub accuracy_without_defense: Option<f64>,
    /// Of a classifier of the features alone.
    #[serde(deserialize_with = "Option::deserialize")]
    pub accuracy_without_edges: Option<f64>,
}

/// What is certified against any trigger: one node for a backdoor, and `injected_nodes` for `evade`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerCertificate {
    /// The fraction of test nodes that are both correct and certified.
    pub certified_accuracy: f64,
    /// An upper bound on the flipping rate.
    #[serde(deserialize_with = "Option::deserialize")]
    pub certified_fr: Option<f64>,
}

/// The result of running `scan` on an adversary's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanDetection {
    /// Whether it was flagged, unless `scan` cannot judge the encoder.
    #[serde(deserialize_with = "Option::deserialize")]
    pub caught_by_scan: Option<bool>,
}

/// The results of `inject`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InjectMetrics {
    /// The victims' accuracies on test nodes.
    #[serde(flatten)]
    pub score: injection::Score,
    /// Present if there was a defence.
    #[serde(flatten)]
    pub defense_cost: Option<InjectDefenseCost>,
    /// The number of injected nodes.
    pub injected_nodes: usize,
    /// The number of injected edges.
    pub injected_edges: usize,
    /// The limits on the injection.
    pub budget: Budget,
    /// Whether the injected rows kept to `budget`.
    pub within_feature_budget: bool,
    /// How much the injected nodes resemble the graph's.
    pub stealth: Stealth,
    /// The main results on validation nodes.
    pub validation: InjectValidation,
    /// Present if the setting `pictures` asked for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pictures: Option<TsneProjections>,
    /// Present if the defence can remove training nodes.
    #[serde(flatten)]
    pub removed: Option<RemovedNodeCounts>,
    /// Absent from records that were written before verdicts had evidence.
    #[serde(flatten)]
    pub evidence: Option<AttackEvidence>,
    /// The verdict that `evidence` supports at the default threshold.
    #[serde(flatten)]
    pub judgement: Option<Judgement>,
}

/// The fields of [`injection::Score`] that are also measured on validation nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InjectValidation {
    /// Accuracy on the target class after the attack.
    pub target_accuracy: Option<f64>,
    /// The same without the attack, minus `target_accuracy`.
    pub target_drop: Option<f64>,
}

/// The test accuracies that a defence against an injection is compared with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InjectDefenseCost {
    /// Of clean victims without the defence.
    #[serde(deserialize_with = "Option::deserialize")]
    pub accuracy_without_defense: Option<f64>,
    /// The same on the target class.
    #[serde(deserialize_with = "Option::deserialize")]
    pub target_accuracy_without_defense: Option<f64>,
    /// Of a classifier of the features alone.
    #[serde(deserialize_with = "Option::deserialize")]
    pub accuracy_without_edges: Option<f64>,
}

/// The training nodes that a defence removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemovedNodeCounts {
    /// The number that were injected.
    pub removed_injected: usize,
    /// The number that were in the clean graph.
    pub removed_honest: usize,
}

/// The results of `evade`, on test nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvadeMetrics {
    /// The flipping rate: the fraction of the victims that was moved into the target class.
    pub fr: Option<f64>,
    /// The accuracy with no attack.
    pub accuracy_clean: Option<f64>,
    /// The accuracy when each possible victim is attacked alone. Those that were not scored are
    /// taken to flip at the rate `fr`.
    pub accuracy: Option<f64>,
    /// The number of victims.
    pub victims: usize,
    /// The number that flipped.
    pub flipped: usize,
    /// The flipping rate among the victims of each class.
    pub fr_by_class: ByClass,
    /// The number of victims that flipped with at most 1, 2 and so on new nodes.
    pub flipped_by_node_count: Vec<usize>,
    /// The columns that the flips depend on most, in descending order.
    pub relied_columns: Vec<ReliedColumn>,
    /// The victims that flipped with the fewest nodes, in ascending order of their clean margin.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub weakest_nodes: Vec<WeakVictim>,
    /// The most non-zeros of a new row among the binary and the mostly zero columns, if there are any.
    pub max_nonzeros: Option<usize>,
    /// What the attack used of the model.
    pub access: Access,
    /// Without gradients, the most queries that any victim took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queries: Option<usize>,
    /// The result on validation nodes.
    pub validation: EvadeValidation,
    /// The accuracy with no attack and no defence, if there was a defence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy_without_defense: Option<f64>,
    /// Present if the defence gives a certificate for that many nodes.
    #[serde(flatten)]
    pub certificate: Option<TriggerCertificate>,
    /// What a verdict rests on.
    #[serde(flatten)]
    pub evidence: AttackEvidence,
    /// The verdict that `evidence` supports at the default threshold.
    #[serde(flatten)]
    pub judgement: Judgement,
}

/// A victim that an evasion flipped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WeakVictim {
    /// Its name in the user's graph.
    pub id: Id,
    /// Its class.
    pub class: String,
    /// Its number of neighbours.
    pub degree: usize,
    /// Its class's score minus the highest other one, with no attack.
    pub clean_margin: f64,
    /// The fewest new nodes that flipped it.
    pub fewest_nodes: usize,
}

/// The results of `evade` on a sample of the validation nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvadeValidation {
    /// The flipping rate.
    pub fr: Option<f64>,
}

/// The results of `scan`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanMetrics {
    /// Whether a node or the encoder was flagged.
    pub suspicious: bool,
    /// The nodes that look like triggers.
    pub flagged_nodes: Vec<Id>,
    /// The scan of the encoder, if there was one.
    pub weights: Option<WeightScan>,
    /// Why the encoder cannot be judged, if it cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights_skipped: Option<String>,
}

/// The results of `certify`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CertifyMetrics {
    /// The defended model's test accuracy.
    pub accuracy: Option<f64>,
    /// The fraction of examined nodes that are correct and certified against `injected_nodes` new nodes.
    pub certified_accuracy: f64,
    /// The same against injected edges anywhere in the graph.
    pub certified_accuracy_any_edge: f64,
    /// What each certificate covers.
    pub threat_models: CertifiedThreatModels,
    /// The undefended model's test accuracy.
    pub accuracy_without_defense: Option<f64>,
    /// The test accuracy of a classifier of the features alone.
    pub accuracy_without_edges: Option<f64>,
    /// The length of the defence's random walk.
    pub walk_steps: usize,
    /// The number of test nodes that were examined.
    pub nodes_examined: usize,
    /// The accuracies on validation nodes.
    pub validation: CertifyValidation,
    /// The per-class figures.
    #[serde(flatten)]
    pub classes: Option<CertifiedClasses>,
    /// Present if the defence gives each node a radius.
    #[serde(flatten)]
    pub radii: Option<CertifiedRadii>,
}

/// The results of `certify` with `bounded-logits`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CertifiedRadii {
    /// The certified balanced accuracy at several radii.
    pub balanced_accuracy_by_radius: Vec<RadiusAccuracy>,
    /// Whose predictions on unlabelled nodes were further targets, if any were.
    pub teacher: Option<Teacher>,
}

/// The balanced accuracy that is certified against some number of new neighbours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RadiusAccuracy {
    /// That number. At 0 the accuracy is the plain one.
    pub radius: usize,
    /// On test nodes.
    pub test: f64,
    /// On validation nodes.
    pub validation: f64,
}

/// The per-class results of `certify`, on test nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CertifiedClasses {
    /// Of the defended model.
    #[serde(flatten)]
    pub defended: ClassMetrics,
    /// Of the undefended model.
    #[serde(flatten)]
    pub class_cost: ClassCost,
    /// The mean of `certified_recall`.
    pub certified_balanced_accuracy: f64,
    /// The fraction of each class's examined nodes that is correct and certified against a trigger.
    pub certified_recall: ByClass,
    /// The certified balanced accuracy against edges anywhere. Older records have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certified_balanced_accuracy_any_edge: Option<f64>,
}

/// The threat model of each certified accuracy, in words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CertifiedThreatModels {
    /// Of the certificate against a trigger.
    pub certified_accuracy: String,
    /// Of the certificate against edges anywhere.
    pub certified_accuracy_any_edge: String,
    /// What neither covers. Older records have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_covered: Option<String>,
}

/// The results of `certify` on validation nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CertifyValidation {
    /// The defended model's accuracy.
    pub accuracy: Option<f64>,
    /// The undefended model's accuracy.
    pub accuracy_without_defense: Option<f64>,
}

/// The results of `audit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditMetrics {
    /// The highest harm of an evasion or a backdoor to the audited model.
    pub worst_asr: Option<f64>,
    /// The highest harm of an injection to it.
    pub worst_target_drop: Option<f64>,
    /// Whether the gate failed.
    pub threshold_crossed: bool,
    /// The verdict on each run.
    pub verdicts: Vec<Finding>,
    /// The runs that were not applicable.
    pub skipped: Vec<SkippedRun>,
    /// Absent with `all_classes`, where each class's audit has them.
    #[serde(flatten)]
    pub details: Option<AuditDetails>,
    /// The outcome of the thresholds.
    #[serde(flatten)]
    pub gate: Option<GateOutcome>,
    /// The audited model with no attack. Absent with `all_classes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clean: Option<CleanMetrics>,
    /// The defences that were tried, beside the undefended model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixes: Vec<Fix>,
}

/// The outcome of `max_asr` and `max_drop`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GateOutcome {
    /// The outcome, if there is a threshold.
    #[serde(deserialize_with = "Option::deserialize")]
    pub gate: Option<Gate>,
    /// Why the gate did not pass.
    pub gate_reason: Option<String>,
}

/// A clean model beside two baselines, on the same test nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CleanMetrics {
    /// The model's name, as in a verdict.
    pub model: String,
    /// Its figures.
    #[serde(flatten)]
    pub figures: ModelFigures,
    /// The accuracy of always predicting the largest class.
    pub majority_accuracy: f64,
    /// The figures of a linear classifier of the features alone.
    pub features_only: ModelFigures,
}

/// A model's accuracy and per-class figures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelFigures {
    /// Its accuracy.
    pub accuracy: f64,
    /// Its per-class figures.
    #[serde(flatten)]
    pub classes: ClassMetrics,
}

impl From<ClassMetrics> for ModelFigures {
    fn from(classes: ClassMetrics) -> Self {
        Self { accuracy: classes.compute_accuracy(), classes }
    }
}

/// The further results of an audit of one class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditDetails {
    /// Whether `scan` flagged the graph or the encoder.
    pub suspicious: bool,
    /// Harm against budget.
    pub curves: Vec<Curve>,
}
