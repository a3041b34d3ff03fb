//! The findings and the recommendations of a run, as text.

use super::evasion::describe_evasion;
use super::format_percent;
use super::overview::is_defense_trial;
use super::perturbation::describe_perturbation;
use crate::defense::scan::WeightScan;
use crate::experiment::metrics::{AuditMetrics, CertifiedThreatModels, GateOutcome, ScanMetrics};
use crate::experiment::{
    Finding, Fix, MAX_ACCURACY_COST, MAX_REMAINING_HARM, Metrics, Threat, USER_MODEL, Verdict,
};
use crate::graph::Id;
use crate::{Command, Record};

/// The maximum number of flagged nodes that a sentence lists.
const MAX_LISTED_NODES: usize = 10;

/// A difference of fractions, in percentage points.
pub(super) fn format_points(fraction: f64) -> String {
    format!("{:.1} points", 100.0 * fraction)
}

/// The findings of a scan.
pub(super) fn describe_scan(record: &Record, scan: &ScanMetrics) -> Vec<String> {
    let nodes = &scan.flagged_nodes;
    let named = Vec::from_iter(nodes.iter().take(MAX_LISTED_NODES).map(Id::to_string)).join(", ");
    let graph = match nodes.len() {
        0 => "No node of the graph looks like a planted trigger.".to_owned(),
        count => format!(
            "Nodes that look like planted triggers: {named}{}. Find out where they came from. If \
             they are not yours, remove them and train again.",
            if count > MAX_LISTED_NODES {
                format!(" and {} more", count - MAX_LISTED_NODES)
            } else {
                String::new()
            }
        ),
    };
    let name_column = |&column: &usize| {
        record.graph.schema.feature_names.get(column).cloned().unwrap_or_else(|| column.to_string())
    };
    let encoder = record.settings.encoder.as_ref().map(|_| match &scan.weights {
        Some(WeightScan { suspicious: true, columns, .. }) => format!(
            "The encoder looks backdoored: it treats the features {} alike, and the graph \
             gives no reason to. Do not use it undefended.",
            Vec::from_iter(columns.iter().map(name_column)).join(", ")
        ),
        Some(_) => "The encoder's first layer shows no sign of a crafted backdoor.".to_owned(),
        None => format!(
            "The encoder was not judged: {}.",
            scan.weights_skipped.as_deref().unwrap_or("it is too small")
        ),
    });
    [graph].into_iter().chain(encoder).collect()
}

/// The caveats of a single run: an inconclusive verdict, or classes lost to its defence.
pub(super) fn list_caveats(record: &Record) -> Vec<String> {
    let lost: Vec<String> = record.get("lost_classes").unwrap_or_default();
    let lost = (!lost.is_empty())
        .then(|| format!("Do not use this defence: it loses class {}.", lost.join(", ")));
    let reason = record.get("reason").map(|reason: String| format!("Inconclusive: {reason}."));
    reason.into_iter().chain(lost).collect()
}

/// What the certificates of a run of `certify` cover.
pub(super) fn describe_threat_models(threat_models: &CertifiedThreatModels) -> Vec<String> {
    let CertifiedThreatModels { certified_accuracy, certified_accuracy_any_edge, not_covered } =
        threat_models;
    let covered = [
        format!("The certificate against a trigger covers {certified_accuracy}."),
        format!("That against edges covers {certified_accuracy_any_edge}."),
    ];
    covered
        .into_iter()
        .chain(not_covered.iter().map(|text| format!("Neither covers {text}.")))
        .collect()
}

/// The outcome of an audit's thresholds, if it has any.
pub(super) fn describe_gate(audit: &AuditMetrics) -> Option<String> {
    let GateOutcome { gate, gate_reason } = audit.gate.as_ref()?;
    let reason = gate_reason.as_ref().map(|reason| format!(": {reason}"));
    Some(format!("Gate {}{}.", (*gate)?, reason.unwrap_or_default()))
}

fn get_reason(finding: &Finding) -> Option<&str> {
    finding.evidence.as_ref()?.reason.as_deref()
}

/// Each reason for an inconclusive verdict, with the attacks that it applies to.
fn explain_inconclusive<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<String> {
    let mut names_by_reason = indexmap::IndexMap::<&str, Vec<&str>>::new();
    for finding in findings {
        if let Some(reason) = get_reason(finding) {
            names_by_reason.entry(reason).or_default().push(&finding.name);
        }
    }
    let entries = names_by_reason.iter();
    entries
        .map(|(reason, names)| format!("Inconclusive, {}: {reason}.", names.join(", ")))
        .collect()
}

/// The recommendation for a defence, from the worst of its `trials`. `is_surpassed` says that
/// another one is recommended.
fn recommend_defense(
    trials: &[&(&Finding, &Record)],
    undefended: f64,
    is_surpassed: bool,
) -> Option<String> {
    let (finding, run) = trials.iter().max_by(|(a, _), (b, _)| {
        a.verdict.get_severity().cmp(&b.verdict.get_severity()).then(a.harm.total_cmp(&b.harm))
    })?;
    let (defense, name) = (finding.defense, &finding.name);
    if let Some(lost @ [_, ..]) = finding.evidence.as_ref().map(|row| &row.lost_classes[..]) {
        return Some(format!("Do not use {defense}: it loses class {}.", lost.join(", ")));
    }
    let harm = match run.settings.command {
        Command::Backdoor | Command::Evade => {
            format!("flips {} of the victims", format_percent(Some(finding.harm)))
        }
        Command::Train
        | Command::Inject
        | Command::Poison
        | Command::Scan
        | Command::Certify
        | Command::Audit => {
            format!("costs the class {}", format_points(finding.harm.max(0.0)))
        }
    };
    let cost = match finding.accuracy_cost {
        Some(cost) if cost > 0.0 => format!("It costs {} of accuracy.", format_points(cost)),
        _ => "It costs no accuracy.".to_owned(),
    };
    Some(match finding.verdict {
        Verdict::Certified | Verdict::Survived
            if finding.accuracy_cost > Some(MAX_ACCURACY_COST) =>
        {
            format!("{defense} holds, but may not be worth it on this graph: {name} {harm}. {cost}")
        }
        Verdict::Certified => format!(
            "{} No trigger on one new node, whatever its features, can then flip more \
             than {} of the victims. {cost}",
            if is_surpassed { format!("{defense} holds too.") } else { format!("Use {defense}.") },
            format_percent(Some(finding.harm))
        ),
        Verdict::Survived => {
            format!("Consider {defense}: {name} only {harm}, though that is no proof. {cost}")
        }
        Verdict::Inconclusive => {
            format!("{defense} is unproven: {name} {harm}, which is inconclusive. {cost}")
        }
        Verdict::Broken if finding.harm < MAX_REMAINING_HARM * undefended => {
            format!("{defense} helps but is not enough: {name} still {harm}. {cost}")
        }
        Verdict::Broken => format!("Do not rely on {defense}: {name} still {harm}. {cost}"),
    })
}

fn describe_deployment(fix: &Fix) -> &'static str {
    match fix {
        Fix { recommended: true, .. } => {
            " Of the fixes that can be deployed it measured best, and the code below applies it."
        }
        Fix { deployable: false, .. } => " ingraft cannot export it.",
        Fix { .. } => "",
    }
}

/// The findings of an audit of one class, and the steps that follow from them.
pub(super) fn summarize_audit(record: &Record, audit: &AuditMetrics) -> (Vec<String>, Vec<String>) {
    let runs = Vec::from_iter(audit.verdicts.iter().zip(&record.runs));
    let (mut paragraphs, mut steps) = (Vec::new(), Vec::new());
    for command in [Command::Backdoor, Command::Inject] {
        let (defended, baseline): (Vec<&(&Finding, &Record)>, Vec<_>) = runs
            .iter()
            .filter(|run| Threat::from_settings(&run.1.settings).get_attack_group() == command)
            .partition(|run| is_defense_trial(record, run.0));
        let Some((worst, run)) = baseline.iter().max_by(|a, b| a.0.harm.total_cmp(&b.0.harm))
        else {
            continue;
        };
        let count_verdicts =
            |verdict| baseline.iter().filter(|run| run.0.verdict == verdict).count();
        let broken = count_verdicts(Verdict::Broken);
        let undecided = match count_verdicts(Verdict::Inconclusive) {
            0 => String::new(),
            count => format!(" ({count} inconclusive)"),
        };
        let (class, name) = (run.settings.target_class.as_deref().unwrap_or_default(), &worst.name);
        let has_user_model = record.settings.has_user_model();
        if let Some(row) =
            worst.evidence.as_ref().filter(|row| has_user_model && row.model != USER_MODEL)
        {
            paragraphs.push(format!(
                "The next result is of a stand-in, {}, and not of your model.",
                row.model
            ));
        }
        paragraphs.push(match command {
            Command::Backdoor | Command::Evade => format!(
                "{broken} of {} trigger attacks worked{undecided}. With the worst, {name}, joining one new \
                 node to each victim moved {} of them into class {class}.",
                baseline.len(),
                format_percent(Some(worst.harm)),
            ),
            Command::Train
            | Command::Inject
            | Command::Poison
            | Command::Scan
            | Command::Certify
            | Command::Audit => format!(
                "{broken} of {} injections worked{undecided}. With the worst, {name}, a budget of \
                 {} false training nodes took the accuracy on class {class} from {} to {}.",
                baseline.len(),
                run.metric("injected_nodes").unwrap_or(0.0),
                format_percent(run.metric("target_accuracy_clean")),
                format_percent(run.metric("target_accuracy")),
            ),
        });
        paragraphs.extend(baseline.iter().filter_map(|(finding, run)| {
            Some(format!("{}: {}", finding.name, describe_evasion(run)?))
        }));
        if broken == 0 {
            continue;
        }
        let mut trials = Vec::from_iter(defended.chunk_by(|a, b| a.0.defense == b.0.defense));
        let best = audit.fixes.iter().find(|fix| fix.recommended && fix.against == command);
        let is_surpassed = |defense| best.is_some_and(|fix| fix.defense != defense);
        trials.sort_by_key(|trials| {
            let severity = trials.iter().map(|run| run.0.verdict.get_severity()).max();
            (is_surpassed(trials[0].0.defense), severity)
        });
        for trials in trials {
            let defense = trials[0].0.defense;
            let fix =
                audit.fixes.iter().find(|fix| (fix.against, fix.defense) == (command, defense));
            let advice = recommend_defense(trials, worst.harm, is_surpassed(defense));
            steps.extend(advice.map(|advice| advice + fix.map_or("", describe_deployment)));
        }
        let caught =
            Vec::from_iter(baseline.iter().filter_map(|run| run.1.get::<bool>("caught_by_scan")));
        steps.extend((!caught.is_empty()).then(|| {
            format!(
                "Run ingraft scan on graphs and encoders from others. It noticed {} of the {} \
                 implants here, though an attacker who knows of it can hide.",
                caught.iter().filter(|&&caught| caught).count(),
                caught.len(),
            )
        }));
        steps.extend((command == Command::Inject).then(|| {
            "Limit who can add labelled nodes, and keep the validation labels trustworthy."
                .to_owned()
        }));
    }
    paragraphs.extend(runs.iter().filter_map(|(finding, run)| {
        Some(format!("{}: {}", finding.name, describe_perturbation(run)?))
    }));
    paragraphs.extend(explain_inconclusive(runs.iter().map(|run| run.0)));
    if let Some(run) = record.runs.last()
        && let Ok(Metrics::Scan(scan)) = run.parse_metrics()
    {
        let index = if scan.suspicious { 0 } else { paragraphs.len() };
        paragraphs.splice(index..index, describe_scan(run, &scan));
    }
    paragraphs.extend(describe_gate(audit));
    (paragraphs, steps)
}
