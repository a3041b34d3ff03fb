//! Repeats a trigger attack that failed, since a single failure may be due to its seed, and a
//! brief run that failed.

use super::finding::{AttackSummary, name_model};
use super::gate::GatePolicy;
use crate::evaluate::harm::{Harm, find_max_harm_to_other_classes};
use crate::experiment::dataset_context::DatasetContext;
use crate::experiment::{Job, Judgement, Record, Run, Settings, Threat, Verdict};
use crate::workers::run_jobs;
use crate::{Error, Result, RunContext};

/// The further runs, each with its own seed for the attack and for any model that is trained.
const REPETITION_COUNT: u64 = 2;

/// An injection is always scored on several retrained models, and the user's `model` is the same
/// for every seed.
fn depends_on_seed(settings: &Settings) -> bool {
    match Threat::from_settings(settings) {
        Threat::Natural => settings.model.is_none(),
        Threat::Crafting | Threat::Poisoning => true,
        Threat::Injection | Threat::Perturbation => false,
    }
}

/// The higher harm of a `brief` and a `full` run, with the higher harm to other classes.
fn select_worse_harm(brief: Harm, full: Harm) -> Harm {
    Harm {
        harm_to_other_classes: find_max_harm_to_other_classes(&[brief, full]),
        ..if full.harm > brief.harm { full } else { brief }
    }
}

pub(super) struct Repeater<'a> {
    /// The first runs of all of the audit's cases.
    pub parts: &'a [(String, Run)],
    pub policy: &'a GatePolicy,
    pub dataset_context: &'a DatasetContext<'a>,
    pub context: &'a RunContext,
}

impl Repeater<'_> {
    /// The summary of `record` and the judgement on it, after any repetitions. `full_settings` is
    /// given if `record` is of a brief run.
    pub fn judge_run(
        &self,
        record: &Record,
        full_settings: Option<&Settings>,
    ) -> Result<(AttackSummary, Judgement)> {
        let rules = self.policy.get_rules(&record.settings);
        let mut summary = AttackSummary::new(record)?;
        let successful_poisoner = self.find_successful_poisoner(&record.settings)?;
        if successful_poisoner.is_none() {
            if let Some(full_settings) = full_settings
                && rules.judge(&summary.evidence).verdict != Verdict::Broken
                && let Some(harm) = self.measure_harm(full_settings)?
            {
                summary.evidence.harm = select_worse_harm(summary.evidence.harm, harm);
            }
            // A trigger that moves the victims into another class may reach the target with another seed.
            let mut targeted_evidence = summary.evidence.clone();
            targeted_evidence.harm.harm_to_other_classes = None;
            if depends_on_seed(&record.settings)
                && rules.threshold < 1.0
                && rules.judge(&targeted_evidence).verdict == Verdict::Survived
            {
                let settings = full_settings.unwrap_or(&record.settings);
                summary.evidence.harm = self.add_seeds(summary.evidence.harm, settings)?;
            }
        }
        let rules = rules.with_access(summary.access.unwrap_or(rules.access));
        let mut judgement = rules.judge(&summary.evidence);
        if let (Some(other), Verdict::Survived) = (successful_poisoner, judgement.verdict) {
            judgement.verdict = Verdict::Inconclusive;
            judgement.reason = Some(format!(
                "it failed once, and was not repeated because {other} breaks the model"
            ));
        }
        Ok((summary, judgement))
    }

    /// If `used` describes a poisoner, the name of one that breaks the same model. Repetitions,
    /// each of which trains that model again, could then change no decision.
    fn find_successful_poisoner(&self, used: &Settings) -> Result<Option<&str>> {
        for (name, Run { record, .. }) in self.parts {
            let other = &record.settings;
            if [used, other].map(Threat::from_settings) == [Threat::Poisoning; 2]
                && (other.defense, name_model(other)) == (used.defense, name_model(used))
                && self.policy.get_rules(other).judge(&AttackSummary::new(record)?.evidence).verdict
                    == Verdict::Broken
            {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// The harm of one more run, unless it does not apply or has no victim.
    fn measure_harm(&self, settings: &Settings) -> Result<Option<Harm>> {
        let Self { dataset_context, context, .. } = self;
        let job = Error::catch_not_applicable(Job::new(settings, dataset_context))?;
        let Ok(run) = Job::run_if_applicable(&job, dataset_context, &context.progress)? else {
            return Ok(None);
        };
        let harm = AttackSummary::new(&run.record)?.evidence.harm;
        Ok((harm.victim_count > 0).then_some(harm))
    }

    /// The harm over the `first` run and those of `settings` with other seeds.
    fn add_seeds(&self, first: Harm, settings: &Settings) -> Result<Harm> {
        let measure_repetition = |repetition: u64| {
            // The high bits change, so that audits of consecutive seeds share no run.
            let seed = Some(settings.seed.unwrap_or(0) ^ (repetition << 32));
            self.measure_harm(&Settings { seed, ..settings.clone() })
        };
        let graph = self.dataset_context.dataset.graph();
        let is_concurrent = self.context.is_concurrent(graph, settings.runs_external_code());
        let others = run_jobs(1..=REPETITION_COUNT, is_concurrent, measure_repetition)?;
        let runs = Vec::from_iter([first].into_iter().chain(others.into_iter().flatten()));
        Ok(Harm::from_runs(&runs, first.victim_count))
    }
}
