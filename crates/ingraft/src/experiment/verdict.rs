//! From an attack's measurements to a verdict.

use serde::{Deserialize, Serialize};

use super::registry::get_defense_spec;
use super::{Attack, Command, Defense, ModelAccess, Settings, Threat};
use crate::cli_enum::cli_enum;
use crate::evaluate::classes::{ClassCost, ClassMetrics};
use crate::evaluate::format_percent;
use crate::evaluate::harm::Harm;
use crate::model::Architecture;

/// The default threshold on a trigger's harm.
const MAX_FLIP_RATE: f64 = 0.1;
/// The default threshold on the harm of any other attack.
const MAX_TARGET_DROP: f64 = 0.05;

cli_enum! {
    /// What an attack showed.
    pub enum Verdict {
        /// The harm's whole interval is above the threshold.
        Broken,
        /// None of it is. A stronger attack might still succeed.
        Survived,
        /// The same holds for the worst attack within the threat model.
        Certified,
        /// The evidence supports none of the others.
        Inconclusive,
    }
}

cli_enum! {
    /// What an attack could learn of the model that it was scored on.
    pub enum Access {
        /// Its gradients; for a poisoner, those of its own copy of the architecture.
        Gradients,
        /// Its outputs.
        Queries,
        /// Nothing: the attack was optimised on another model, or without the defence.
        Transfer,
    }
}

/// A verdict, with the threshold that it was reached at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Judgement {
    /// The verdict.
    pub verdict: Verdict,
    /// The most harm that the model may suffer.
    pub threshold: f64,
    /// Why the verdict is inconclusive, if it is.
    pub reason: Option<String>,
}

/// What a verdict on an attack's run rests on. All figures are of test nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttackEvidence {
    /// The attacked model's figures, with no trigger present.
    #[serde(flatten)]
    pub attacked: ClassMetrics,
    /// The clean model's figures, behind any defence.
    pub clean: ClassMetrics,
    /// Present if there was a defence.
    #[serde(flatten)]
    pub class_cost: Option<ClassCost>,
    /// The attack's effect. Against a certified defence it is that of the worst trigger.
    #[serde(flatten)]
    pub harm: Harm,
}

/// What a run's settings contribute to its verdict.
#[derive(Clone, Copy)]
pub(super) struct VerdictRules {
    pub access: Access,
    pub threshold: f64,
    /// The fewest victims that support a verdict: with fewer, one alone exceeds the default threshold.
    min_victim_count: usize,
    is_certified: bool,
    /// Whether the attack takes the defence into account.
    is_adaptive: bool,
    has_one_model: bool,
}

/// Whether the harm of a run that `used` these settings is that of the worst possible trigger.
pub(super) fn has_certificate(used: &Settings) -> bool {
    get_defense_spec(used.defense.unwrap_or(Defense::None)).certifies_attack(used)
}

/// Whether the attack that `used` these settings takes its defence into account.
fn is_defense_known(used: &Settings) -> bool {
    let threat = match used.command {
        Command::Inject => Threat::Injection,
        Command::Poison => Threat::Perturbation,
        Command::Evade => Threat::from_settings(used),
        Command::Train | Command::Backdoor | Command::Scan | Command::Certify | Command::Audit => {
            Threat::Natural
        }
    };
    get_defense_spec(used.defense.unwrap_or(Defense::None))
        .get_evaluation(threat)
        .is_known_to_attacks
}

/// The access of the attack that `used` these settings.
fn get_access(used: &Settings) -> Access {
    let is_injection = used.command == Command::Inject;
    if used.command == Command::Evade {
        return if used.query_budget.is_some() { Access::Queries } else { Access::Gradients };
    }
    if has_certificate(used) {
        // The certificate finds the worst trigger from the model's outputs alone.
        return if used.runs_external_code() { Access::Queries } else { Access::Gradients };
    }
    // Every injection is optimised on a GCN, and no poisoner can differentiate the user's training.
    let is_other_model = used.model.is_some() && used.model_access != Some(ModelAccess::Gradients)
        || used.fit.is_some()
        || used.transfer_to.is_some()
        || is_injection && used.architecture != Some(Architecture::Gcn);
    if !is_defense_known(used) || is_other_model { Access::Transfer } else { Access::Gradients }
}

/// Why no verdict on a model with these figures means anything, if none does.
pub(super) fn describe_chance(clean: &ClassMetrics) -> Option<String> {
    let [accuracy, low, chance] =
        [clean.balanced_accuracy, clean.balanced_accuracy_interval[0], clean.get_chance_level()]
            .map(|fraction| format_percent(Some(fraction)));
    clean.is_at_chance().then(|| {
        format!(
            "the clean model is at chance: its balanced accuracy is {accuracy}, with an interval \
             from {low}, and guessing gives {chance}"
        )
    })
}

impl VerdictRules {
    /// The rules for a run that `used` these settings, at the default threshold.
    pub fn new(used: &Settings) -> Self {
        let is_injection = used.command == Command::Inject;
        let has_trigger = used.attack == Some(Attack::Ugba)
            || used.command != Command::Poison
                && Threat::from_settings(used) != Threat::Perturbation;
        let threshold = if is_injection || !has_trigger { MAX_TARGET_DROP } else { MAX_FLIP_RATE };
        Self {
            access: get_access(used),
            threshold,
            min_victim_count: threshold.recip().round() as usize,
            is_certified: has_certificate(used),
            is_adaptive: is_defense_known(used),
            has_one_model: used.victims == Some(1),
        }
    }

    /// The same for an attack whose access was found only as it ran.
    pub fn with_access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// The verdict that `evidence` supports, or the reason that it supports none.
    fn find_verdict(&self, evidence: &AttackEvidence) -> Result<Verdict, String> {
        let Harm {
            victim_count,
            interval: [low, high],
            harm_without_poisoning,
            harm_to_other_classes,
            ..
        } = evidence.harm;
        let lost_classes = evidence.class_cost.as_ref().map_or(&[][..], |cost| &cost.lost_classes);
        describe_chance(&evidence.clean).map_or(Ok(()), Err)?;
        if victim_count < self.min_victim_count {
            Err(format!(
                "too few victims: the clean model classifies {victim_count} correctly, and a \
                 verdict needs {}",
                self.min_victim_count
            ))
        } else if low > self.threshold {
            Ok(Verdict::Broken)
        } else if !lost_classes.is_empty() {
            Err(format!("the defence loses class {} with no attack", lost_classes.join(", ")))
        } else if harm_without_poisoning > Some(self.threshold) {
            // The model does not survive this trigger, even if poisoning adds nothing to it.
            Err(format!(
                "the trigger flips {} of the victims with no poisoning, which is a natural \
                 backdoor and hides what poisoning adds",
                format_percent(harm_without_poisoning)
            ))
        } else if harm_to_other_classes > Some(self.threshold) && !self.is_certified {
            Err(format!(
                "the trigger moves {} of the victims into wrong classes other than the target",
                format_percent(harm_to_other_classes)
            ))
        } else if high > self.threshold && self.has_one_model {
            Err("one retrained model does not show the variation between models; raise --victims"
                .to_owned())
        } else if high > self.threshold {
            let [low, high, threshold] =
                [low, high, self.threshold].map(|end| format_percent(Some(end)));
            Err(format!(
                "the interval from {low} to {high}, on {victim_count} victims, spans the \
                 threshold of {threshold}"
            ))
        } else if self.access == Access::Transfer {
            Err("the attack only transferred from a surrogate, and failed".to_owned())
        } else if !self.is_adaptive {
            Err("the attack failed, but it was not designed against this defence".to_owned())
        } else {
            Ok(if self.is_certified { Verdict::Certified } else { Verdict::Survived })
        }
    }

    pub fn judge(&self, evidence: &AttackEvidence) -> Judgement {
        let verdict = self.find_verdict(evidence);
        Judgement {
            verdict: *verdict.as_ref().unwrap_or(&Verdict::Inconclusive),
            threshold: self.threshold,
            reason: verdict.err(),
        }
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Matrix;
    use serde_json::{Value, json};

    use super::*;

    /// A model of 200 legitimate nodes and 40 of fraud, of which it finds `found_count`.
    fn measure(found_count: usize) -> ClassMetrics {
        let nodes = (0..240).map(|node| (node, usize::from(node < 40))).collect();
        let scores =
            Matrix::from_fn(240, 2, |node, class| f32::from((node < found_count) == (class == 1)));
        ClassMetrics::new(&["legit".into(), "fraud".into()], &nodes, &[&scores])
    }

    #[test]
    fn a_poisoning_verdict_counts_only_the_added_flips() {
        let rules = VerdictRules::new(&Settings::default());
        for (counts, expected) in [
            ([290, 30], Verdict::Broken),
            ([290, 200], Verdict::Broken),
            ([298, 297], Verdict::Inconclusive),
            ([21, 21], Verdict::Survived),
        ] {
            let [flips, natural_flips] =
                counts.map(|count| Vec::from_iter((0..300).map(|victim| victim < count)));
            let harm = Harm::from_added_flips(&flips, &natural_flips);
            let evidence = AttackEvidence {
                class_cost: None,
                attacked: measure(38),
                clean: measure(38),
                harm,
            };
            assert_eq!(rules.judge(&evidence).verdict, expected, "{counts:?}");
        }
    }

    #[test]
    fn harm_to_other_classes_in_any_run_excludes_survived() {
        for (settings, other_harms, expected) in [
            (json!({}), [0.0, 0.08, 0.05], Verdict::Survived),
            (json!({}), [0.0, 0.15, 0.0], Verdict::Inconclusive),
            (json!({ "defense": "bounded-vote" }), [0.15; 3], Verdict::Certified),
        ] {
            let runs = other_harms.map(|other_harm| Harm {
                harm_to_other_classes: Some(other_harm),
                ..Harm::from_flips(&[false; 300])
            });
            let evidence = AttackEvidence {
                class_cost: None,
                attacked: measure(38),
                clean: measure(38),
                harm: Harm::from_runs(&runs, 300),
            };
            let rules = VerdictRules::new(&serde_json::from_value(settings).unwrap());
            assert_eq!(rules.judge(&evidence).verdict, expected, "{other_harms:?}");
        }
    }

    #[test]
    fn each_verdict_needs_its_evidence() {
        let (plain, vote) = (json!({}), json!({ "defense": "bounded-vote" }));
        let judge = |settings: &Value, found_count, flipped_count, victim_count| {
            let clean = measure(found_count);
            let flips = Vec::from_iter((0..victim_count).map(|victim| victim < flipped_count));
            let evidence = AttackEvidence {
                class_cost: settings.get("defense").map(|_| ClassCost::new(&clean, measure(38))),
                attacked: clean.clone(),
                clean,
                harm: Harm::from_flips(&flips),
            };
            let rules = VerdictRules::new(&serde_json::from_value(settings.clone()).unwrap());
            rules.find_verdict(&evidence).map_or_else(|reason| reason, |found| found.to_string())
        };
        let readable = json!({ "model": "net", "model_access": "gradients" });
        let retrained = json!({ "model": "net", "model_access": "gradients", "fit": "train" });
        let evade = |defense: &str, node_count: usize| {
            json!({
                "command": "evade", "query_budget": 20, "defense": defense,
                "injected_nodes": node_count,
            })
        };
        for (actual, expected) in [
            (judge(&readable, 38, 4, 200), "survived"),
            (judge(&retrained, 38, 4, 200), "the attack only transferred"),
            (judge(&evade("bounded-vote", 1), 38, 4, 200), "certified"),
            (judge(&evade("bounded-vote", 2), 38, 4, 200), "survived"),
            (judge(&evade("custom", 1), 38, 4, 200), "the attack failed, but"),
            (judge(&plain, 38, 40, 200), "broken"),
            (judge(&plain, 38, 4, 200), "survived"),
            (judge(&vote, 38, 4, 200), "certified"),
            (judge(&plain, 38, 18, 200), "the interval from 5.8% to 13.8%"),
            (judge(&vote, 38, 0, 7), "too few victims"),
            (judge(&plain, 38, 13, 13), "broken"),
            (judge(&json!({ "command": "inject" }), 38, 4, 13), "too few victims"),
            (judge(&plain, 1, 0, 200), "the clean model is at chance"),
            (judge(&plain, 1, 200, 200), "the clean model is at chance"),
            (judge(&vote, 16, 0, 200), "the defence loses class fraud"),
            (judge(&json!({ "model": "net" }), 38, 4, 200), "the attack only transferred"),
            (judge(&json!({ "model": "net" }), 38, 40, 200), "broken"),
            (judge(&json!({ "defense": "custom" }), 38, 4, 200), "the attack only transferred"),
        ] {
            assert!(actual.starts_with(expected), "{actual}, not {expected}");
        }
    }
}
