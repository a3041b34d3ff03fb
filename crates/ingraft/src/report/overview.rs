//! What opens an audit's report: the gate, the worst attack, the fix and the clean model.

use super::class_tables::tabulate_clean_model;
use super::recommendations::{describe_gate, format_points};
use super::{Table, format_percent, get_gate, parse_audit};
use crate::experiment::metrics::AuditMetrics;
use crate::experiment::{Finding, Fix, Gate, Threat, USER_MODEL, Verdict};
use crate::{Command, Record};

/// The first screen of a page, which is also the start of its Markdown summary.
pub(super) struct Overview {
    /// The verdict whose colour the headline has.
    pub status: Verdict,
    pub headline: String,
    pub detail: String,
    pub cards: Vec<Card>,
}

#[derive(Default)]
pub(super) struct Card {
    pub title: String,
    pub verdict: Option<Verdict>,
    pub paragraphs: Vec<String>,
    pub tables: Vec<Table>,
}

/// Whether `finding` is of a defence that the audit of `record` added to the model.
pub(super) fn is_defense_trial(record: &Record, finding: &Finding) -> bool {
    finding.defense.is_enabled() && Some(finding.defense) != record.settings.defense
}

fn is_surrogate(record: &Record, model: &str) -> bool {
    record.settings.has_user_model() && model != USER_MODEL
}

/// Whether `finding` is of the audited model, and not of a surrogate.
fn is_of_subject(record: &Record, finding: &Finding) -> bool {
    finding.evidence.as_ref().is_none_or(|row| !is_surrogate(record, &row.model))
}

/// The audits of one class in `record`: those of a sweep, or else `record` itself.
pub(super) fn list_class_audits(record: &Record) -> &[Record] {
    if record.settings.all_classes == Some(true) {
        &record.runs
    } else {
        std::slice::from_ref(record)
    }
}

/// An attack on the model as it is, with its run and the audit that made it.
struct Attempt<'a> {
    finding: Finding,
    run: &'a Record,
    audit: &'a Record,
}

fn list_attempts(record: &Record) -> Vec<Attempt<'_>> {
    let attempts = list_class_audits(record).iter().flat_map(|audit| {
        let findings = parse_audit(audit).map_or_default(|metrics| metrics.verdicts);
        findings.into_iter().zip(&audit.runs).map(move |(finding, run)| Attempt {
            finding,
            run,
            audit,
        })
    });
    attempts.filter(|attempt| !is_defense_trial(record, &attempt.finding)).collect()
}

fn find_worst<'a, 'b>(attempts: &'a [Attempt<'b>]) -> Option<&'a Attempt<'b>> {
    let rank_attempt = |Attempt { finding, audit, .. }: &Attempt| {
        let is_gated = finding.evidence.as_ref().is_some_and(|row| row.gated);
        (is_of_subject(audit, finding), finding.verdict.get_severity(), is_gated, finding.harm)
    };
    // Of equally harmful attacks, the first has the weakest threat model.
    attempts
        .iter()
        .reduce(|worst, next| if rank_attempt(next) > rank_attempt(worst) { next } else { worst })
}

fn build_attack_card(Attempt { finding, run, audit }: &Attempt) -> Card {
    let class = run.settings.target_class.as_deref().unwrap_or_default();
    let harm = format_percent(Some(finding.harm));
    let effect = match Threat::from_settings(&run.settings) {
        Threat::Natural | Threat::Crafting => {
            format!("moves {harm} of the victims into class {class}")
        }
        Threat::Poisoning => format!("moves a further {harm} of the victims into class {class}"),
        Threat::Injection => format!("makes {harm} of the correct nodes of class {class} wrong"),
        Threat::Perturbation => format!("makes {harm} of the correct predictions wrong"),
    };
    let evidence = finding.evidence.as_ref().map_or_default(|row| {
        let [low, high, limit] =
            [row.interval[0], row.interval[1], row.threshold].map(|x| format_percent(Some(x)));
        format!(" ({low} to {high} of {}; the limit is {limit})", row.victim_count)
    });
    let caveats = finding.evidence.iter().flat_map(|row| {
        let surrogate = is_surrogate(audit, &row.model)
            .then(|| format!("This is of a stand-in, {}, and not of your model.", row.model));
        row.reason.iter().map(|reason| format!("Inconclusive: {reason}.")).chain(surrogate)
    });
    let summary = format!("The attacker {}. That {effect}{evidence}.", finding.threat_model);
    Card {
        title: format!("Worst attack: {}", finding.name),
        verdict: Some(finding.verdict),
        paragraphs: [summary].into_iter().chain(caveats).collect(),
        ..Card::default()
    }
}

/// What `fix` gains and costs beside the undefended `baseline`.
fn describe_fix(record: &Record, baseline: &Fix, fix: &Fix) -> String {
    let [harm_before, harm, accuracy_before, accuracy] =
        [baseline.worst_harm, fix.worst_harm, baseline.balanced_accuracy, fix.balanced_accuracy]
            .map(|fraction| format_percent(Some(fraction)));
    let losses = baseline
        .recall
        .iter()
        .filter_map(|(class, before)| Some((class, (*before)? - (*fix.recall.get(class)?)?)));
    let loss = losses
        .filter(|loss| loss.1 > 0.0)
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map_or("no class loses recall".to_owned(), |(class, loss)| {
            format!("class {class} loses {} of recall", format_points(loss))
        });
    let outcome = match fix.verdict {
        Verdict::Broken => "still broken",
        Verdict::Inconclusive => "inconclusive",
        Verdict::Survived => "survived",
        Verdict::Certified => "certified",
    };
    let subject = if is_surrogate(record, &fix.model) { " on a stand-in" } else { "" };
    format!(
        "use {}. Worst harm{subject} {harm_before} → {harm} ({outcome}). Cost: balanced accuracy \
         {accuracy_before} → {accuracy}, and {loss}.",
        fix.defense
    )
}

/// For each kind of attack that broke the model of the audit `record`, its fix or the lack of one.
fn build_fix_card(record: &Record) -> Card {
    let fixes = parse_audit(record).map_or_default(|audit| audit.fixes);
    let attempts = list_attempts(record);
    let groups = [
        ("triggers", Command::Backdoor),
        ("injections", Command::Inject),
        ("edge flips and many new nodes", Threat::Perturbation.get_attack_group()),
    ];
    let describe_group = |(name, group): (&str, Command)| {
        attempts.iter().find(|attempt| {
            attempt.finding.verdict == Verdict::Broken
                && Threat::from_settings(&attempt.run.settings).get_attack_group() == group
        })?;
        let mut candidates = fixes.iter().filter(|fix| fix.against == group);
        Some(match (candidates.next(), candidates.find(|fix| fix.recommended)) {
            (Some(baseline), Some(fix)) => {
                format!("Against {name}, {}", describe_fix(record, baseline, fix))
            }
            (Some(_), None) => {
                format!("Against {name}, no deployable fix helped at an acceptable cost.")
            }
            (None, _) => format!("Against {name}, no fix was tried."),
        })
    };
    let mut paragraphs = Vec::from_iter(groups.into_iter().filter_map(describe_group));
    if paragraphs.is_empty() {
        paragraphs.push("None, since no verdict is broken.".to_owned());
    }
    Card { title: "Recommended fix".to_owned(), paragraphs, ..Card::default() }
}

/// The colour of `gate`.
pub(super) fn get_gate_status(gate: Gate) -> Verdict {
    match gate {
        Gate::Passed => Verdict::Survived,
        Gate::Inconclusive => Verdict::Inconclusive,
        Gate::Failed => Verdict::Broken,
    }
}

fn count_verdicts(attempts: &[Attempt], audit: &AuditMetrics) -> String {
    let count = |is_counted: &dyn Fn(&Finding) -> bool| {
        attempts.iter().filter(|attempt| is_counted(&attempt.finding)).count()
    };
    let is_ungated = |row: &Finding| row.evidence.as_ref().is_some_and(|row| !row.gated);
    let ungated_count = count(&|row| row.verdict == Verdict::Broken && is_ungated(row));
    let notes = [
        (get_gate(audit).map_or(0, |_| ungated_count), "of those not gated"),
        (count(&|row| row.verdict == Verdict::Inconclusive), "inconclusive"),
        (audit.skipped.iter().filter(|skip| skip.threat.is_some()).count(), "more skipped"),
    ];
    let notes =
        notes.iter().filter(|note| note.0 > 0).map(|(count, text)| format!("; {count} {text}"));
    let broken_count = count(&|row| row.verdict == Verdict::Broken);
    format!("{broken_count} of {} attacks worked{}.", attempts.len(), String::from_iter(notes))
}

/// The audit of one class in `record` that has its worst attack.
pub(super) fn find_worst_audit(record: &Record) -> Option<&Record> {
    find_worst(&list_attempts(record)).map(|worst| worst.audit)
}

/// The overview of `record`, if it is an audit's.
pub(super) fn build_overview(record: &Record) -> Option<Overview> {
    let (audit, attempts) = (parse_audit(record)?, list_attempts(record));
    let worst = find_worst(&attempts)?;
    let clean = tabulate_clean_model(worst.audit).map(|[models, classes]| Card {
        title: "The clean model".to_owned(),
        tables: vec![classes, models],
        ..Card::default()
    });
    let is_suspicious = worst.audit.get("suspicious") == Some(true);
    // With no gate nothing has passed, so the headline never has the colour of a pass.
    let ungated_status = match worst.finding.verdict {
        Verdict::Broken => Verdict::Broken,
        Verdict::Survived | Verdict::Certified | Verdict::Inconclusive => Verdict::Inconclusive,
    };
    Some(Overview {
        status: get_gate(&audit).map_or(ungated_status, get_gate_status),
        headline: describe_gate(&audit).unwrap_or_else(|| match audit.threshold_crossed {
            true => "A threshold was crossed.".to_owned(),
            false => "No gate is set.".to_owned(),
        }),
        detail: count_verdicts(&attempts, &audit)
            + if is_suspicious { " scan flagged the graph or the encoder." } else { "" },
        cards: [build_attack_card(worst), build_fix_card(worst.audit)]
            .into_iter()
            .chain(clean)
            .collect(),
    })
}
