//! The text and the figures of `poison`, and of `evade` on a whole graph.

use super::format_percent;
use crate::experiment::metrics::PerturbationMetrics;
use crate::experiment::{Access, Metrics};
use crate::{Command, Record};

fn parse_perturbation(record: &Record) -> Option<PerturbationMetrics> {
    let Ok(Metrics::Perturbation(metrics)) = record.parse_metrics() else { return None };
    Some(*metrics)
}

fn describe_changes(
    PerturbationMetrics { size, deleted_edges, .. }: &PerturbationMetrics,
) -> String {
    match size.injected_nodes {
        0 => format!(
            "added {} edges and removed {deleted_edges}",
            size.edge_flips.saturating_sub(*deleted_edges)
        ),
        node_count => format!("added {node_count} nodes with {} edges", size.injected_edges),
    }
}

/// The rows of the summary, if `record` is of a perturbation.
pub(super) fn list_perturbation_figures(record: &Record) -> Option<Vec<(&'static str, String)>> {
    let metrics = parse_perturbation(record)?;
    let [clean, attacked] = [metrics.accuracy_clean, metrics.accuracy].map(format_percent);
    let backdoor = metrics.backdoor.as_ref();
    let rows = [
        ("Attack", Some(describe_changes(&metrics))),
        ("Access", Some(metrics.access.to_string())),
        ("Target class", record.settings.target_class.clone()),
        ("Attack success rate (ASR)", backdoor.map(|score| format_percent(score.asr))),
        ("  on a clean model", backdoor.map(|score| format_percent(score.asr_on_clean_model))),
        ("Accuracy", Some(format!("{clean} → {attacked}"))),
        (
            "  without the defence",
            metrics.accuracy_without_defense.map(|accuracy| format_percent(Some(accuracy))),
        ),
        ("  from features alone", Some(format_percent(metrics.accuracy_without_edges))),
    ];
    Some(rows.into_iter().filter_map(|(label, value)| Some((label, value?))).collect())
}

/// The attack and its result as a paragraph, if `record` is of a perturbation.
pub(super) fn describe_perturbation(record: &Record) -> Option<String> {
    let metrics = parse_perturbation(record)?;
    let [clean, attacked] = [metrics.accuracy_clean, metrics.accuracy].map(format_percent);
    let time = if record.settings.command == Command::Poison { "Before" } else { "After" };
    let backdoor = metrics.backdoor.as_ref().map_or_default(|score| {
        let (asr, class) = (format_percent(score.asr), record.settings.target_class.as_deref().unwrap_or_default());
        format!(" It labelled their {} hosts with class {class}, and a trigger then put {asr} of other nodes in that class.", score.hosts)
    });
    let surrogate = match metrics.access {
        Access::Transfer => {
            " The attack was not optimised on this model with its defence, so a stronger one may exist."
        }
        Access::Gradients | Access::Queries => "",
    };
    Some(format!(
        "{time} training, the attacker {}.{backdoor} Test accuracy went from {clean} to {attacked}.{surrogate}",
        describe_changes(&metrics)
    ))
}
