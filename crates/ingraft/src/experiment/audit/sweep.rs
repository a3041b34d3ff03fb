//! `audit --all-classes`: one audit for each class as the target.

use super::{Audit, Finding, Gate, SkippedRun};
use crate::error::ensure;
use crate::experiment::dataset_context::DatasetContext;
use crate::experiment::metrics::{AuditMetrics, GateOutcome};
use crate::experiment::record::PlanOutput;
use crate::experiment::resolver::Resolver;
use crate::experiment::{Job, Metrics, Plan, Settings};
use crate::{Error, Result, RunContext};

pub(in crate::experiment) struct Sweep {
    /// Each class's audit, or why no attack applies to it.
    audits: Vec<Result<Job, String>>,
    has_threshold: bool,
}

impl Sweep {
    pub fn new(resolver: &mut Resolver) -> Result<Self> {
        let given = resolver.given;
        ensure!(given.target_class.is_none(), Invalid, "--all-classes takes no --target-class");
        resolver.used.all_classes = Some(true);
        let mut audits = Vec::new();
        for class in resolver.dataset.classes() {
            let settings = Settings {
                all_classes: None,
                target_class: Some(class.clone()),
                base_class: given.base_class.clone().filter(|base| base != class),
                victim_class: given.victim_class.clone().filter(|victims| victims != class),
                ..given.clone()
            };
            let mut inner = Resolver::new(&settings, resolver.dataset_context)?;
            // A class that is too small is skipped, and the others still run.
            let plan = Error::catch_not_applicable(Audit::new(&mut inner))?;
            resolver.merge_used_settings(&inner.used);
            audits.push(plan.map(|plan| Job { plan: Box::new(plan), settings: inner.used }));
        }
        if let [Err(reason), ..] = &audits[..] {
            ensure!(audits.iter().any(Result::is_ok), NotApplicable, "{reason}");
        }
        Ok(Self { audits, has_threshold: given.max_asr.or(given.max_drop).is_some() })
    }
}

impl Plan for Sweep {
    fn count_fits(&self) -> [usize; 2] {
        let counts = self.audits.iter().flatten().map(|audit| audit.plan.count_fits());
        counts.fold([0, 0], |total, count| [total[0] + count[0], total[1].max(count[1])])
    }

    fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize {
        let audits = self.audits.iter().flatten();
        audits.map(|audit| audit.plan.estimate_memory(dataset_context)).max().unwrap_or(0)
    }

    fn list_part_names(&self) -> Vec<String> {
        (0..self.audits.len()).map(|class| format!("class-{class}")).collect()
    }

    fn run_plan(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<PlanOutput> {
        let (mut parts, mut verdicts, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
        let (mut worst, mut gates) = ([None; 2], Vec::new());
        for (class, audit) in self.list_part_names().into_iter().zip(&self.audits) {
            let run = match Job::run_if_applicable(
                audit,
                dataset_context,
                &context.progress.with_stage(&class),
            )? {
                Ok(run) => run,
                Err(reason) => {
                    let gate = GateOutcome::new(Gate::Inconclusive, format!("{class}: {reason}"));
                    gates.extend(self.has_threshold.then_some(gate));
                    skipped.push(SkippedRun { name: class, reason, threat: None });
                    continue;
                }
            };
            if let Metrics::Audit(metrics) = run.record.parse_metrics()? {
                for finding in metrics.verdicts {
                    verdicts.push(Finding { name: format!("{class}/{}", finding.name), ..finding });
                }
                for skip in metrics.skipped {
                    skipped.push(SkippedRun { name: format!("{class}/{}", skip.name), ..skip });
                }
                for (worst, value) in
                    worst.iter_mut().zip([metrics.worst_asr, metrics.worst_target_drop])
                {
                    *worst = value.into_iter().chain(*worst).reduce(f64::max);
                }
                gates.extend(metrics.gate.map(|GateOutcome { gate, gate_reason }| GateOutcome {
                    gate,
                    gate_reason: gate_reason.map(|reason| format!("{class}: {reason}")),
                }));
            }
            parts.push((class, run));
        }
        let metrics = AuditMetrics::new(worst, verdicts, skipped, GateOutcome::find_worst(gates))?;
        Ok(PlanOutput { metrics: Metrics::Audit(metrics.into()), artifacts: Vec::new(), parts })
    }
}
