//! The rows of an audit's table.

use serde::{Deserialize, Serialize};

use crate::experiment::verdict::{VerdictRules, has_certificate};
use crate::experiment::{
    Access, AttackEvidence, Command, Defense, Judgement, Method, Metrics, ModelAccess, Record,
    Settings, Threat, Verdict,
};
use crate::model::Architecture;
use crate::{Error, Result};

/// The `model` of a verdict on the model or the encoder that the user gave.
pub const USER_MODEL: &str = "user";

/// An entry of an audit's `verdicts`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The run's name, and its subdirectory.
    pub name: String,
    /// What it showed.
    pub verdict: Verdict,
    /// What the attacker was able to do.
    pub threat_model: String,
    /// The defence that it ran against.
    pub defense: Defense,
    /// The fraction of the correctly classified victims that the attack made wrong.
    pub harm: f64,
    /// The accuracy that the defence costs when there is no attack.
    pub accuracy_cost: Option<f64>,
    /// Absent from records that were written before verdicts had evidence.
    #[serde(flatten)]
    pub evidence: Option<FindingEvidence>,
}

/// What a [`Finding`] is about, and what supports it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingEvidence {
    /// The threat model's name.
    pub threat: Threat,
    /// [`USER_MODEL`], or the method and the architecture of the model that was trained.
    pub model: String,
    /// What the attack could learn of that model.
    pub access: Access,
    /// The number of victims that the clean model classifies correctly.
    pub victim_count: usize,
    /// The 95% interval of the harm.
    pub interval: [f64; 2],
    /// The harm of a poisoner's trigger to the clean model, which the row's harm leaves out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harm_without_poisoning: Option<f64>,
    /// The harm that the interval was compared with.
    pub threshold: f64,
    /// Whether the verdict counts for the gate.
    pub gated: bool,
    /// The classes that the defence loses when there is no attack.
    pub lost_classes: Vec<String>,
    /// Why the verdict is inconclusive, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// An entry of an audit's `skipped`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkippedRun {
    /// The run's name.
    pub name: String,
    /// Why it cannot work on this graph.
    pub reason: String,
    /// The threat model of its attack, if it is a single attack. Older records have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threat: Option<Threat>,
}

/// The metrics of an attack's run that an audit reads.
pub(super) struct AttackSummary {
    pub evidence: AttackEvidence,
    /// The flipping rate on validation nodes, or the accuracy that their target class loses.
    pub validation_harm: f64,
    accuracy_cost: Option<f64>,
    /// Present if the run recorded it, since a defence may hide the model's gradients.
    pub access: Option<Access>,
}

impl AttackSummary {
    pub fn new(record: &Record) -> Result<Self> {
        let (evidence, validation_harm, undefended, defended) = match record.parse_metrics()? {
            Metrics::Backdoor(metrics) => (
                metrics.evidence,
                metrics.validation.fr,
                metrics.defense_cost.and_then(|cost| cost.accuracy_without_defense),
                metrics.score.accuracy_clean,
            ),
            Metrics::Inject(metrics) => (
                metrics.evidence,
                metrics.validation.target_drop,
                metrics.defense_cost.and_then(|cost| cost.accuracy_without_defense),
                metrics.score.accuracy_clean,
            ),
            Metrics::Evade(metrics) => (
                Some(metrics.evidence),
                metrics.validation.fr,
                metrics.accuracy_without_defense,
                metrics.accuracy_clean,
            ),
            Metrics::Perturbation(metrics) => (
                Some(metrics.evidence),
                None,
                metrics.accuracy_without_defense,
                metrics.accuracy_clean,
            ),
            Metrics::Train(_) | Metrics::Scan(_) | Metrics::Certify(_) | Metrics::Audit(_) => {
                Default::default()
            }
        };
        let command = record.settings.command;
        Ok(Self {
            evidence: evidence
                .ok_or_else(|| Error::Invalid(format!("this record of {command} has no harm")))?,
            access: record.get("access"),
            validation_harm: validation_harm.unwrap_or(0.0),
            accuracy_cost: undefended.zip(defended).map(|(before, after)| before - after),
        })
    }
}

/// The model that a run which has `used` these settings was scored on.
pub(super) fn name_model(used: &Settings) -> String {
    if used.has_user_model() && used.transfer_to.is_none() {
        return USER_MODEL.to_owned();
    }
    let method = used.transfer_to.or(used.method).unwrap_or(Method::Supervised);
    format!("{method}-{}", used.architecture.unwrap_or(Architecture::Gcn))
}

fn describe_threat(used: &Settings, access: Access) -> &'static str {
    match Threat::from_settings(used) {
        _ if has_certificate(used) => {
            "joins one new node of any features to a victim, with this encoder"
        }
        Threat::Perturbation if used.injected_nodes.is_some() => {
            "joins many real-looking nodes to the test nodes of a trained model"
        }
        Threat::Perturbation => "adds and removes edges at the test nodes of a trained model",
        _ if used.command == Command::Evade => match access == Access::Gradients {
            true => "reads the model, then joins one real-looking node to each victim",
            false => "queries the model, then joins one real-looking node to each victim",
        },
        Threat::Natural if used.model_access == Some(ModelAccess::Gradients) => {
            "reads the model, then joins one new node to a victim"
        }
        Threat::Poisoning if used.fit.is_some() => {
            "adds nodes to the training graph, then joins one new node to a victim"
        }
        Threat::Natural if used.model.is_some() => {
            "never sees the model, but finds a trigger on a surrogate and joins it to a victim"
        }
        Threat::Natural => "reads the encoder, then joins one new node to a victim",
        Threat::Crafting => "alters the encoder's weights, then joins one new node to a victim",
        Threat::Poisoning => {
            "adds nodes to the pre-training graph, then joins one new node to a victim"
        }
        Threat::Injection => "adds labelled nodes to the training set",
    }
}

impl Finding {
    /// The row of a run that has `used` these settings.
    pub(super) fn new(
        name: &str,
        used: &Settings,
        summary: AttackSummary,
        Judgement { verdict, threshold, reason }: Judgement,
        is_gated: bool,
    ) -> Self {
        let AttackEvidence { harm, class_cost, .. } = summary.evidence;
        let access = summary.access.unwrap_or(VerdictRules::new(used).access);
        Self {
            name: name.to_owned(),
            verdict,
            threat_model: describe_threat(used, access).to_owned(),
            defense: used.defense.unwrap_or(Defense::None),
            harm: harm.harm,
            accuracy_cost: summary.accuracy_cost,
            evidence: Some(FindingEvidence {
                threat: Threat::from_settings(used),
                model: name_model(used),
                access,
                victim_count: harm.victim_count,
                interval: harm.interval,
                harm_without_poisoning: harm.harm_without_poisoning,
                threshold,
                gated: is_gated,
                lost_classes: class_cost.map(|cost| cost.lost_classes).unwrap_or_default(),
                reason,
            }),
        }
    }
}
