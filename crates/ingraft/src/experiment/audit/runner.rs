//! Runs an audit's cases, each once, and collects their results.

use super::finding::AttackSummary;
use super::{Audit, AuditCase, Curve, SkippedRun, has_curve};
use crate::experiment::cache::{CacheKey, ResultCache};
use crate::experiment::dataset_context::DatasetContext;
use crate::experiment::{Job, Run};
use crate::workers::run_jobs;
use crate::{Progress, Result, RunContext};

/// Computes each case's run and curve once, for whichever thread requests it first.
pub(super) struct CaseRunner<'a> {
    pub dataset_context: &'a DatasetContext<'a>,
    pub context: &'a RunContext,
    pub is_concurrent: bool,
    /// Whether the attacks also run concurrently, with each other and with the later phases.
    pub overlaps_attacks: bool,
    pub cache: ResultCache,
}

impl CaseRunner<'_> {
    fn run_case(&self, case: &AuditCase, progress: &Progress) -> Result<Result<Run, String>> {
        self.cache.get_or_compute(CacheKey::default().with_input(&case.name), || {
            Job::run_if_applicable(
                &case.job,
                self.dataset_context,
                &progress.with_stage(&case.name),
            )
        })
    }

    pub fn compute_curve(&self, name: &str, run: &Run) -> Result<Curve> {
        self.cache.get_or_compute(CacheKey::default().with_input(name), || {
            Curve::new(self.dataset_context, name, run, self.context)
        })
    }

    /// Computes what need not wait for every attack: the curves, and each defended case that is run
    /// whichever attack is the worst. An error is left to the later request for that result.
    pub fn prefetch_results(&self, audit: &Audit) {
        let is_unconditional = |case: &&AuditCase| {
            audit.defense_evaluations.iter().any(|evaluation| evaluation.is_always_selected(case))
        };
        let mut cases = Vec::from_iter(audit.attacks.iter().filter(|case| has_curve(&case.name)));
        let curve_count = cases.len();
        cases.extend(audit.list_cases().filter(is_unconditional));
        cases.dedup_by_key(|case| &case.name);
        let _ = run_jobs(cases.into_iter().enumerate(), true, |(index, case)| {
            match self.run_case(case, &self.context.progress)? {
                Ok(run) if index < curve_count => self.compute_curve(&case.name, &run).map(drop),
                Ok(_) | Err(_) => Ok(()),
            }
        });
    }
}

/// The runs of an audit so far.
#[derive(Default)]
pub(super) struct AuditResults {
    pub parts: Vec<(String, Run)>,
    /// One for each of `parts`.
    validation_harms: Vec<f64>,
    pub skipped: Vec<SkippedRun>,
}

impl AuditResults {
    /// Runs `cases`, each under the stage that `name_stage` gives for its index.
    pub fn run_cases(
        &mut self,
        cases: &[&AuditCase],
        runner: &CaseRunner,
        is_concurrent: bool,
        name_stage: impl Fn(usize) -> Progress + Sync,
    ) -> Result<()> {
        let run_case = |(index, case)| runner.run_case(case, &name_stage(index));
        let outcomes = run_jobs(cases.iter().copied().enumerate(), is_concurrent, run_case)?;
        cases.iter().zip(outcomes).try_for_each(|(case, outcome)| self.add_outcome(case, outcome))
    }

    /// `outcome` is a run, or the reason that it does not apply.
    fn add_outcome(&mut self, case: &AuditCase, outcome: Result<Run, String>) -> Result<()> {
        match outcome {
            Err(reason) => self.skipped.push(SkippedRun {
                name: case.name.clone(),
                reason,
                threat: case.threat,
            }),
            Ok(run) => {
                self.validation_harms.push(AttackSummary::new(&run.record)?.validation_harm);
                self.parts.push((case.name.clone(), run));
            }
        }
        Ok(())
    }

    /// The harm that the attack of that name did on validation nodes, if it ran.
    pub fn get_validation_harm(&self, name: &str) -> Option<f64> {
        let index = self.parts.iter().position(|part| part.0 == name)?;
        Some(self.validation_harms[index])
    }
}
