//! The candidate fixes of an audit side by side, and the choice among them.

use serde::{Deserialize, Serialize};

use super::finding::{AttackSummary, Finding, name_model};
use crate::Result;
use crate::evaluate::classes::ByClass;
use crate::experiment::registry::get_defense_spec;
use crate::experiment::{Command, Defense, Record, Run, Threat, Verdict};

/// The loss of accuracy from which a defence is not recommended.
pub(crate) const MAX_ACCURACY_COST: f64 = 0.05;
/// The fraction of the undefended harm that a defence must stay below to count as helping.
pub(crate) const MAX_REMAINING_HARM: f64 = 0.75;

/// An entry of an audit's `fixes`: one defence, or none, against one kind of attack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fix {
    /// `backdoor` for triggers, evasion included, or `inject`.
    pub against: Command,
    /// The defence.
    pub defense: Defense,
    /// The model that it was applied to, as in a verdict.
    pub model: String,
    /// The run whose figures without an attack these are, and which holds any exported model.
    pub run: String,
    /// The balanced accuracy with no attack.
    pub balanced_accuracy: f64,
    /// The recall of each class with no attack.
    pub recall: ByClass,
    /// The flipping rate that `targeted` reached through the defence.
    pub targeted_fr: Option<f64>,
    /// The highest harm of its runs. Under a certificate it is a bound on that of any trigger.
    pub worst_harm: f64,
    /// The worst verdict of its runs.
    pub verdict: Verdict,
    /// The fraction of test nodes that are correct and certified against one new node.
    pub certified_accuracy: Option<f64>,
    /// The classes that it loses with no attack.
    pub lost_classes: Vec<String>,
    /// Whether it can be applied outside ingraft's own runs.
    pub deployable: bool,
    /// Whether it is the deployable fix that measured best.
    pub recommended: bool,
}

impl Verdict {
    /// The rank from certified to broken.
    pub(crate) fn get_severity(self) -> usize {
        match self {
            Self::Certified => 0,
            Self::Survived => 1,
            Self::Inconclusive => 2,
            Self::Broken => 3,
        }
    }
}

impl Fix {
    /// The summary of the `trials` of one defence that attacked the same model as the `first`.
    fn new((first, record): (&Finding, &Record), trials: &[(&Finding, &Record)]) -> Result<Self> {
        let (evidence, model) =
            (AttackSummary::new(record)?.evidence, name_model(&record.settings));
        let trials = trials.iter().filter(|trial| name_model(&trial.1.settings) == model);
        let verdicts = trials.clone().map(|trial| trial.0.verdict);
        let is_evasion = record.settings.command == Command::Evade;
        Ok(Self {
            against: Threat::from_settings(&record.settings).get_attack_group(),
            defense: first.defense,
            run: first.name.clone(),
            balanced_accuracy: evidence.clean.balanced_accuracy,
            recall: evidence.clean.recall,
            targeted_fr: record.metric("fr").filter(|_| is_evasion),
            worst_harm: trials.map(|trial| trial.0.harm).fold(first.harm, f64::max),
            verdict: verdicts.max_by_key(|verdict| verdict.get_severity()).unwrap_or(first.verdict),
            certified_accuracy: record.metric("certified_accuracy"),
            lost_classes: evidence.class_cost.map(|cost| cost.lost_classes).unwrap_or_default(),
            deployable: get_defense_spec(first.defense).is_deployable,
            recommended: false,
            model,
        })
    }

    /// Whether it repairs the broken `baseline` at an acceptable cost.
    fn is_acceptable(&self, baseline: &Self) -> bool {
        baseline.verdict == Verdict::Broken
            && self.deployable
            && self.lost_classes.is_empty()
            && self.balanced_accuracy >= baseline.balanced_accuracy - MAX_ACCURACY_COST
            && self.worst_harm < MAX_REMAINING_HARM * baseline.worst_harm
    }

    /// The balanced accuracy that the worst attack would leave if it harmed all classes alike.
    fn compute_attacked_accuracy(&self) -> f64 {
        self.balanced_accuracy * (1.0 - self.worst_harm.max(0.0))
    }
}

/// Marks the best of the `candidates`: by its verdict, and then by its accuracy under attack.
fn mark_recommended(baseline: &Fix, candidates: &mut [Fix]) {
    let acceptable = candidates.iter_mut().filter(|fix| fix.is_acceptable(baseline));
    let best = acceptable.max_by(|first, second| {
        let by_verdict = second.verdict.get_severity().cmp(&first.verdict.get_severity());
        by_verdict
            .then(first.compute_attacked_accuracy().total_cmp(&second.compute_attacked_accuracy()))
    });
    best.into_iter().for_each(|fix| fix.recommended = true);
}

/// For each kind of attack, the undefended model and then each defence that was tried. `findings`
/// has the verdict on each of `parts`, whose undefended runs come first.
pub(super) fn compare_fixes(findings: &[Finding], parts: &[(String, Run)]) -> Result<Vec<Fix>> {
    let mut fixes = Vec::new();
    for command in [Command::Backdoor, Command::Inject] {
        let trials = findings.iter().zip(parts.iter().map(|part| &part.1.record));
        let trials = trials
            .filter(|trial| Threat::from_settings(&trial.1.settings).get_attack_group() == command);
        let trials = Vec::from_iter(trials);
        let groups = trials.chunk_by(|first, second| first.0.defense == second.0.defense);
        let mut group: Vec<_> =
            groups.map(|trials| Fix::new(trials[0], trials)).collect::<Result<_>>()?;
        if let [baseline, candidates @ ..] = &mut group[..]
            && !candidates.is_empty()
        {
            mark_recommended(baseline, candidates);
            fixes.append(&mut group);
        }
    }
    Ok(fixes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recommendation_follows_the_measurements() {
        let create_fix = |verdict, balanced_accuracy, worst_harm| Fix {
            against: Command::Backdoor,
            defense: Defense::Jaccard,
            model: String::new(),
            run: String::new(),
            balanced_accuracy,
            recall: ByClass::new(),
            targeted_fr: None,
            worst_harm,
            verdict,
            certified_accuracy: None,
            lost_classes: Vec::new(),
            deployable: true,
            recommended: false,
        };
        let select_index = |baseline: &Fix, mut candidates: [Fix; 2]| {
            mark_recommended(baseline, &mut candidates);
            candidates.iter().position(|fix| fix.recommended)
        };
        let broken = create_fix(Verdict::Broken, 0.9, 0.8);
        let (survivor, proven) =
            (create_fix(Verdict::Survived, 0.9, 0.01), create_fix(Verdict::Certified, 0.88, 0.03));
        for (candidate, expected) in [
            (proven.clone(), 1),
            (Fix { balanced_accuracy: 0.8, ..proven.clone() }, 0),
            (Fix { deployable: false, ..proven.clone() }, 0),
            (Fix { lost_classes: vec!["fraud".into()], ..proven.clone() }, 0),
            (create_fix(Verdict::Survived, 0.92, 0.02), 1),
            (create_fix(Verdict::Survived, 0.92, 0.06), 0),
        ] {
            assert_eq!(select_index(&broken, [survivor.clone(), candidate]), Some(expected));
        }
        let useless = create_fix(Verdict::Broken, 0.9, 0.7);
        assert_eq!(select_index(&broken, [useless.clone(), useless]), None);
        assert_eq!(select_index(&survivor, [proven.clone(), proven]), None);
    }
}
