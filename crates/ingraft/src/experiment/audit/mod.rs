//! `ingraft audit`: scan, attack, try the defences on the worst attacks, and give verdicts.

mod case;
mod curve;
mod finding;
mod fixes;
mod gate;
mod repetition;
mod runner;
mod selection;
mod sweep;

use ingraft_tensor::Device;

use super::cache::ResultCache;
use super::dataset_context::DatasetContext;
use super::metrics::{AuditDetails, AuditMetrics, CleanMetrics, GateOutcome, Metrics};
use super::record::PlanOutput;
use super::registry::AuditStage;
use super::resolver::{Resolver, take};
use super::verdict::describe_chance;
use super::{Artifact, Command, Defense, Job, Judgement, Plan, Run, Settings, Threat, Verdict};
use crate::error::ensure;
use crate::evaluate::backdoor::score_without_edges;
use crate::workers::{run_both, run_jobs};
use crate::{Error, Result, RunContext};
use case::{AuditCase, DefenseEvaluation};
pub use curve::{Curve, VulnerableNode};
use finding::{AttackSummary, name_model};
pub use finding::{Finding, FindingEvidence, SkippedRun, USER_MODEL};
pub use fixes::Fix;
pub(crate) use fixes::{MAX_ACCURACY_COST, MAX_REMAINING_HARM};
pub use gate::Gate;
use gate::GatePolicy;
use repetition::Repeater;
use runner::{AuditResults, CaseRunner};
use selection::{get_adaptive_attack, is_defense_applicable, list_attacks, list_defenses};
pub(super) use sweep::Sweep;

/// The attacks that are repeated at smaller budgets: of each kind, the quickest strong one.
const CURVE_ATTACKS: [&str; 2] = ["natural-greedy", "inject-bilevel"];

pub(super) struct Audit {
    scan: Job,
    attacks: Vec<AuditCase>,
    defense_evaluations: Vec<DefenseEvaluation>,
    policy: GatePolicy,
    runs_external_code: bool,
}

/// Fails with the `reasons` that attacks were skipped for, unless `has_attack`.
fn ensure_attack<'a>(has_attack: bool, reasons: impl Iterator<Item = &'a String>) -> Result<()> {
    let reasons = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(reasons.map(String::as_str)));
    ensure!(has_attack, NotApplicable, "no attack could run: {}", reasons.join("; "));
    Ok(())
}

impl AuditMetrics {
    /// The metrics that every audit has, given the worst harm of a trigger and of an injection.
    fn new(
        [worst_asr, worst_target_drop]: [Option<f64>; 2],
        verdicts: Vec<Finding>,
        skipped: Vec<SkippedRun>,
        gate: GateOutcome,
    ) -> Result<Self> {
        ensure_attack(!verdicts.is_empty(), skipped.iter().map(|skip| &skip.reason))?;
        Ok(Self {
            worst_asr,
            worst_target_drop,
            threshold_crossed: gate.gate == Some(Gate::Failed),
            verdicts,
            skipped,
            details: None,
            gate: Some(gate),
            clean: None,
            fixes: Vec::new(),
        })
    }
}

impl Audit {
    pub fn new(resolver: &mut Resolver) -> Result<Self> {
        let given = resolver.given;
        let scan = Settings { command: Command::Scan, defense: None, ..given.clone() };
        let scan = Job::new(&scan, &resolver.dataset_context)?;
        resolver.merge_used_settings(&scan.settings);
        let policy = GatePolicy::new(resolver)?;
        resolver.read_split()?;
        let settings = list_attacks(given, &policy.threats);
        let attacks = settings.iter().map(|settings| AuditCase::new(resolver, settings));
        let attacks: Vec<AuditCase> = attacks.collect::<Result<_>>()?;

        // A model that has a defence already is audited as it is.
        let stages: &[_] = match given.defense.is_some_and(Defense::is_enabled) {
            true => &[],
            false if take!(resolver.retrain, false) => &[AuditStage::Default, AuditStage::Retrain],
            false => &[AuditStage::Default],
        };
        let mut defenses = Vec::from_iter(stages.iter().flat_map(|&stage| list_defenses(stage)));
        defenses.retain(|&(command, _)| {
            settings
                .iter()
                .any(|attack| Threat::from_settings(attack).get_attack_group() == command)
        });
        let mut defense_evaluations = Vec::new();
        for (command, defense) in defenses {
            let mut evaluation = DefenseEvaluation {
                name: format!("{command}-vs-{defense}"),
                cases_by_attack: Vec::new(),
            };
            for (attack, undefended) in attacks.iter().zip(&settings) {
                if attack.job.is_ok()
                    && Threat::from_settings(undefended).get_attack_group() == command
                    && is_defense_applicable(defense, undefended)
                {
                    let defended =
                        Settings { defense: Some(defense), pictures: None, ..undefended.clone() };
                    let versions = [Some(defended.clone()), get_adaptive_attack(&defended)]
                        .into_iter()
                        .flatten();
                    let cases = versions.map(|settings| AuditCase::new(resolver, &settings));
                    evaluation
                        .cases_by_attack
                        .push((attack.name.clone(), cases.collect::<Result<_>>()?));
                }
            }
            defense_evaluations.push(evaluation);
        }
        // These describe the transfer surrogate, which is unused if the user's model has gradients.
        if given.model.is_some() {
            let Settings { width, epochs, learning_rate, .. } = *given;
            resolver.used = Settings { width, epochs, learning_rate, ..resolver.used.clone() };
        }
        // The audit chooses these itself, so that giving one is refused.
        (resolver.used.attack, resolver.used.attack_name, resolver.used.adversary) =
            (None, None, None);
        let reasons = attacks.iter().filter_map(|case| case.job.as_ref().err());
        ensure_attack(attacks.iter().any(|case| case.job.is_ok()), reasons)?;
        Ok(Self {
            scan,
            attacks,
            defense_evaluations,
            policy,
            runs_external_code: given.runs_external_code(),
        })
    }

    /// The verdict on each of the `parts`, of which the first `attack_count` have no added defence.
    fn judge_runs(
        &self,
        parts: &[(String, Run)],
        attack_count: usize,
        clean: &CleanMetrics,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<Vec<Finding>> {
        let judge_run = |(index, (name, Run { record, .. })): (usize, &(String, Run))| {
            let (used, context) =
                (&record.settings, context.with_stage(&format!("repeating {name}")));
            let case = self.list_cases().find(|case| case.name == *name);
            let repeater =
                Repeater { parts, policy: &self.policy, dataset_context, context: &context };
            let (summary, mut judgement) =
                repeater.judge_run(record, case.and_then(|case| case.full_settings.as_ref()))?;
            let model = name_model(used);
            // A defence or a surrogate must not make a model at chance look tested.
            let chance = describe_chance(&clean.figures.classes)
                .filter(|_| self.policy.has_user_model || model == clean.model);
            if let Some(reason) = chance {
                judgement =
                    Judgement { verdict: Verdict::Inconclusive, reason: Some(reason), ..judgement };
            }
            let is_gated = index < attack_count
                && self.policy.get_threshold(Threat::from_settings(used)).is_some()
                && self.policy.is_subject(&model);
            Ok(Finding::new(name, used, summary, judgement, is_gated))
        };
        parts.iter().enumerate().map(judge_run).collect()
    }

    /// The highest harm to the audited model among `findings`, by triggers and by injections.
    fn find_worst_harms(&self, findings: &[Finding]) -> [Option<f64>; 2] {
        [Command::Backdoor, Command::Inject].map(|group| {
            let is_counted = |row: &FindingEvidence| {
                row.threat.get_attack_group() == group && self.policy.is_subject(&row.model)
            };
            let counted =
                findings.iter().filter(|row| row.evidence.as_ref().is_some_and(is_counted));
            counted.map(|finding| finding.harm).reduce(f64::max)
        })
    }

    fn list_cases(&self) -> impl Iterator<Item = &AuditCase> {
        let defended =
            self.defense_evaluations.iter().flat_map(|evaluation| &evaluation.cases_by_attack);
        self.attacks.iter().chain(defended.flat_map(|(_, cases)| cases))
    }
}

/// The clean model of an attack's `run`, beside two baselines on the same split.
fn measure_clean_model(
    run: &Run,
    dataset_context: &DatasetContext,
    context: &RunContext,
) -> Result<CleanMetrics> {
    let split = run.artifacts.iter().find_map(|artifact| {
        if let Artifact::Split(split, ..) = artifact { Some(split) } else { None }
    });
    let split = split.ok_or_else(|| Error::Invalid("an attack's run has no split".into()))?;
    let (graph, class_count) = (dataset_context.dataset.graph(), dataset_context.summary.classes);
    let scores =
        score_without_edges(graph, &split.train, class_count, &context.with_stream("probe"))?;
    let classes = AttackSummary::new(&run.record)?.evidence.clean;
    let majority_count = classes.support.values().copied().max().unwrap_or(0);
    Ok(CleanMetrics {
        model: name_model(&run.record.settings),
        figures: classes.into(),
        majority_accuracy: majority_count as f64 / split.test.nodes.len() as f64,
        features_only: dataset_context.measure_classes(&split.test, &[&scores]).into(),
    })
}

fn has_curve(name: &str) -> bool {
    CURVE_ATTACKS.iter().any(|curve| name.starts_with(curve))
}

impl Plan for Audit {
    fn count_fits(&self) -> [usize; 2] {
        let count_attack = |case: &AuditCase| {
            let curve_count =
                usize::from(has_curve(&case.name)) * curve::SMALLER_BUDGET_COUNT as usize;
            case.count_fits()[0] * (1 + curve_count)
        };
        let mut poisoned_count: usize = self.attacks.iter().map(count_attack).sum();
        let mut clean_count =
            self.attacks.iter().map(|case| case.count_fits()[1]).max().unwrap_or(0);
        // The worst attack is not known yet, so it is taken to be the one with the most fits.
        let rank_attack = |_: &str, cases: &[AuditCase]| {
            Some(cases.iter().flat_map(AuditCase::count_fits).sum::<usize>() as f64)
        };
        for evaluation in &self.defense_evaluations {
            let counts =
                evaluation.select_cases(rank_attack).into_iter().map(AuditCase::count_fits);
            poisoned_count += counts.clone().map(|[poisoned, _]| poisoned).sum::<usize>();
            // A defence's cases share its clean models.
            clean_count += counts.map(|[poisoned, clean]| clean.min(poisoned)).max().unwrap_or(0);
        }
        [poisoned_count, clean_count]
    }

    fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize {
        let jobs = self.list_cases().flat_map(|case| &case.job).chain([&self.scan]);
        jobs.map(|job| job.plan.estimate_memory(dataset_context)).max().unwrap_or(0)
    }

    fn list_part_names(&self) -> Vec<String> {
        self.list_cases().map(|case| case.name.clone()).chain(["scan".to_owned()]).collect()
    }

    fn run_plan(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<PlanOutput> {
        let is_concurrent =
            context.is_concurrent(dataset_context.dataset.graph(), self.runs_external_code);
        // On a CPU the poisoners take most of the time, and need every thread.
        let overlaps_attacks = is_concurrent && context.device != Device::Cpu;
        let cache = ResultCache::default();
        let runner =
            CaseRunner { dataset_context, context, is_concurrent, overlaps_attacks, cache };
        let prefetch = || {
            if overlaps_attacks {
                runner.prefetch_results(self);
            }
            Ok(())
        };
        Ok(run_both(overlaps_attacks, prefetch, || self.run_phases(&runner))?.1)
    }
}

impl Audit {
    fn run_phases(&self, runner: &CaseRunner) -> Result<PlanOutput> {
        let CaseRunner { dataset_context, context, is_concurrent, overlaps_attacks, .. } = *runner;
        let (progress, attacks) = (&context.progress, Vec::from_iter(&self.attacks));
        let mut results = AuditResults::default();
        let run_scan = || self.scan.run_job(dataset_context, progress);
        let (scan, ()) = run_both(overlaps_attacks, run_scan, || {
            results.run_cases(&attacks, runner, overlaps_attacks, |index| {
                progress.with_stage(&format!("attack {}/{}", index + 1, attacks.len()))
            })
        })?;
        let attack_count = results.parts.len();
        ensure_attack(attack_count > 0, results.skipped.iter().map(|skip| &skip.reason))?;

        // A defence for which no attack ran is recorded as a skipped case.
        let skipped_cases = Vec::from_iter(self.defense_evaluations.iter().map(|evaluation| {
            let job = Err("no attack that it applies to could run".to_owned());
            AuditCase { name: evaluation.name.clone(), threat: None, job, full_settings: None }
        }));
        let mut defended = Vec::new();
        for (evaluation, skipped_case) in self.defense_evaluations.iter().zip(&skipped_cases) {
            let cases = evaluation.select_cases(|attack, _| results.get_validation_harm(attack));
            defended.extend(if cases.is_empty() { vec![skipped_case] } else { cases });
        }
        let describe_attacks = || {
            // The first attacks are those that need no training, and so reach the user's model.
            let clean = measure_clean_model(&results.parts[0].1, dataset_context, context)?;
            let attacks = Vec::from_iter(results.parts.iter().filter(|part| has_curve(&part.0)));
            let curves = run_jobs(attacks.into_iter(), overlaps_attacks, |(name, run)| {
                runner.compute_curve(name, run)
            })?;
            Ok((clean, curves))
        };
        let mut defenses = AuditResults::default();
        let ((clean, curves), ()) = run_both(overlaps_attacks, describe_attacks, || {
            defenses.run_cases(&defended, runner, is_concurrent, |_| progress.clone())
        })?;
        let AuditResults { mut parts, mut skipped, .. } = results;
        parts.extend(defenses.parts);
        skipped.extend(defenses.skipped);
        let verdicts = self.judge_runs(&parts, attack_count, &clean, dataset_context, context)?;
        let worst = self.find_worst_harms(&verdicts[..attack_count]);
        let gate = self.policy.decide_outcome(&verdicts, &skipped);
        let mut metrics = AuditMetrics::new(worst, verdicts, skipped, gate)?;
        metrics.clean = Some(clean);
        if !self.defense_evaluations.is_empty() {
            metrics.fixes = fixes::compare_fixes(&metrics.verdicts, &parts)?;
        }
        let suspicious =
            matches!(scan.record.parse_metrics()?, Metrics::Scan(scan) if scan.suspicious);
        metrics.details = Some(AuditDetails { suspicious, curves });
        parts.push(("scan".to_owned(), scan));
        Ok(PlanOutput { metrics: Metrics::Audit(metrics.into()), artifacts: Vec::new(), parts })
    }
}
