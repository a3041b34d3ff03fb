//! The release gate: what the verdicts mean for the thresholds.

use clap::ValueEnum;

use super::finding::{Finding, SkippedRun, USER_MODEL};
use crate::Result;
use crate::cli_enum::cli_enum;
use crate::error::ensure;
use crate::experiment::metrics::GateOutcome;
use crate::experiment::resolver::{Resolver, take};
use crate::experiment::verdict::VerdictRules;
use crate::experiment::{Settings, Threat, Verdict};

cli_enum! {
    /// The outcome of an audit's thresholds, from the best to the worst.
    #[derive(PartialOrd, Ord)]
    pub enum Gate {
        /// Every gated verdict is `survived` or `certified`.
        Passed,
        /// None is `broken`, but evidence is missing.
        Inconclusive,
        /// One is `broken`.
        Failed,
    }
}

/// Which threat models run, and which of their verdicts count.
pub(super) struct GatePolicy {
    max_asr: Option<f64>,
    max_drop: Option<f64>,
    max_perturbation_drop: Option<f64>,
    pub threats: Vec<Threat>,
    /// The threat models without which the gate cannot pass.
    required_threats: Vec<Threat>,
    pub has_user_model: bool,
}

impl GateOutcome {
    pub(super) fn new(gate: Gate, reason: String) -> Self {
        Self { gate: Some(gate), gate_reason: Some(reason) }
    }

    /// The first of the worst `outcomes`.
    pub(super) fn find_worst(outcomes: impl IntoIterator<Item = Self>) -> Self {
        let none = Self { gate: None, gate_reason: None };
        outcomes
            .into_iter()
            .fold(none, |worst, next| if next.gate > worst.gate { next } else { worst })
    }
}

impl GatePolicy {
    pub fn new(resolver: &mut Resolver) -> Result<Self> {
        let (given, listed) = (resolver.given, take!(resolver.threats));
        let threats = listed.clone().unwrap_or_else(|| Threat::value_variants().into());
        let (max_asr, max_drop) = (take!(resolver.max_asr), take!(resolver.max_drop));
        ensure!(
            max_asr.is_none() || threats.iter().any(|threat| threat.has_trigger()),
            Invalid,
            "--max-asr gates backdoors, and --threats lists none; add one, or leave it out"
        );
        ensure!(
            max_drop.is_none() || threats.contains(&Threat::Injection),
            Invalid,
            "--max-drop gates injections; add injection to --threats, or leave it out"
        );
        let max_perturbation_drop = take!(resolver.max_perturbation_drop);
        ensure!(
            max_perturbation_drop.is_none() || threats.contains(&Threat::Perturbation),
            Invalid,
            "--max-perturbation-drop gates perturbations; add perturbation to --threats, or leave it out"
        );
        let has_user_model = given.has_user_model();
        // A threat model that cannot apply to a trained model is required only if it is listed.
        let is_required = |threat: &Threat| match threat {
            _ if listed.is_some() => true,
            Threat::Natural | Threat::Injection | Threat::Perturbation => true,
            Threat::Crafting => given.model.is_none() && given.fit.is_none(),
            Threat::Poisoning => !has_user_model || given.fit.is_some(),
        };
        let required_threats = threats.iter().copied().filter(is_required).collect();
        Ok(Self {
            max_asr,
            max_drop,
            max_perturbation_drop,
            threats,
            required_threats,
            has_user_model,
        })
    }

    /// The user's threshold for `threat`.
    pub fn get_threshold(&self, threat: Threat) -> Option<f64> {
        match threat {
            Threat::Natural | Threat::Crafting | Threat::Poisoning => self.max_asr,
            Threat::Injection => self.max_drop,
            Threat::Perturbation => self.max_perturbation_drop,
        }
    }

    /// The rules for a run that has `used` these settings, at the user's threshold if there is one.
    pub fn get_rules(&self, used: &Settings) -> VerdictRules {
        let mut rules = VerdictRules::new(used);
        rules.threshold =
            self.get_threshold(Threat::from_settings(used)).unwrap_or(rules.threshold);
        rules
    }

    /// Whether the model of this name is the audited one, as opposed to a surrogate.
    pub fn is_subject(&self, model: &str) -> bool {
        !self.has_user_model || model == USER_MODEL
    }

    fn check_coverage(
        &self,
        threat: Threat,
        findings: &[Finding],
        skipped: &[SkippedRun],
    ) -> Option<GateOutcome> {
        self.get_threshold(threat)?;
        let flag = match threat {
            Threat::Injection => "--max-drop",
            Threat::Perturbation => "--max-perturbation-drop",
            Threat::Natural | Threat::Crafting | Threat::Poisoning => "--max-asr",
        };
        let rows = findings.iter().filter_map(|finding| finding.evidence.as_ref());
        let rows = Vec::from_iter(rows.filter(|row| row.threat == threat));
        let cause = match rows.first() {
            _ if rows.iter().any(|row| row.gated) => return None,
            Some(row) => format!("they attacked the stand-in {}, not your model", row.model),
            None => {
                let skip = skipped.iter().find(|skip| skip.threat == Some(threat));
                skip.map_or("none ran".to_owned(), |skip| skip.reason.clone())
            }
        };
        let reason =
            format!("no attack could test {flag} under the {threat} threat model: {cause}");
        Some(GateOutcome::new(Gate::Inconclusive, reason))
    }

    /// The outcome that the gated `findings` give.
    pub fn decide_outcome(&self, findings: &[Finding], skipped: &[SkippedRun]) -> GateOutcome {
        let judge_row = |Finding { name, verdict, evidence, .. }: &Finding| {
            let reason = evidence.as_ref().filter(|row| row.gated)?.reason.as_deref();
            Some(match verdict {
                Verdict::Broken => {
                    GateOutcome::new(Gate::Failed, format!("{name} broke the model"))
                }
                Verdict::Inconclusive => GateOutcome::new(
                    Gate::Inconclusive,
                    format!("{name}: {}", reason.unwrap_or_default()),
                ),
                Verdict::Survived | Verdict::Certified => {
                    GateOutcome { gate: Some(Gate::Passed), gate_reason: None }
                }
            })
        };
        let threats = self.required_threats.iter();
        let gaps = threats.filter_map(|&threat| self.check_coverage(threat, findings, skipped));
        GateOutcome::find_worst(gaps.chain(findings.iter().filter_map(judge_row)))
    }
}
