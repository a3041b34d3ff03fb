//! The text, tables and chart of an evasion.

use std::io;

use super::chart::{Figure, render_line_chart};
use super::{Table, format_percent};
use crate::Record;
use crate::experiment::Metrics;
use crate::experiment::metrics::{EvadeMetrics, WeakVictim};

/// The most columns that a sentence lists.
const MAX_LISTED_COLUMNS: usize = 5;

fn parse_evasion(record: &Record) -> Option<EvadeMetrics> {
    let Ok(Metrics::Evade(metrics)) = record.parse_metrics() else { return None };
    Some(*metrics)
}

fn describe_access(metrics: &EvadeMetrics) -> String {
    match metrics.queries {
        Some(count) => format!("at most {count} queries for each victim"),
        None => metrics.access.to_string(),
    }
}

/// The rows of an evasion's summary.
pub(super) fn list_evasion_figures(record: &Record) -> Vec<(&'static str, String)> {
    let Some(metrics) = parse_evasion(record) else { return Vec::new() };
    let (settings, counts) = (&record.settings, &metrics.flipped_by_node_count);
    let rows = [
        ("Target class", settings.target_class.clone()),
        ("Victims' class", settings.victim_class.clone()),
        ("New nodes for each victim", Some(counts.len().to_string())),
        ("Access", Some(describe_access(&metrics))),
        ("Flipping rate (FR)", Some(format_percent(metrics.fr))),
        (
            "  with one node",
            (counts.first().filter(|_| counts.len() > 1 && metrics.victims > 0))
                .map(|&count| format_percent(Some(count as f64 / metrics.victims as f64))),
        ),
        (
            "  the most that any rows can flip",
            metrics
                .certificate
                .as_ref()
                .map(|certificate| format_percent(certificate.certified_fr)),
        ),
        (
            "Accuracy",
            Some(format!(
                "{} → {}",
                format_percent(metrics.accuracy_clean),
                format_percent(metrics.accuracy)
            )),
        ),
        (
            "  without the defence",
            metrics.accuracy_without_defense.map(|x| format_percent(Some(x))),
        ),
    ];
    rows.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}

/// The victims that an evasion flipped most easily, if `record` is of one that flipped any.
pub(super) fn tabulate_victims(record: &Record) -> Option<Table> {
    let victims = parse_evasion(record)?.weakest_nodes;
    let rows =
        victims.iter().map(|WeakVictim { id, class, degree, clean_margin, fewest_nodes }| {
            let figures =
                [degree.to_string(), format!("{clean_margin:.3}"), fewest_nodes.to_string()];
            [id.to_string(), class.clone()].into_iter().chain(figures).collect()
        });
    let header = ["Weak node", "Class", "Degree", "Clean margin", "New nodes"];
    (!victims.is_empty()).then(|| Table::new(&header, rows))
}

/// The nodes and the columns that an audit's evasion of the audited model found weakest.
pub(super) fn tabulate_weak_points(audit: &Record) -> Vec<Table> {
    let is_audited = |run: &&Record| {
        run.settings.defense.filter(|defense| defense.is_enabled())
            == audit.settings.defense.filter(|defense| defense.is_enabled())
    };
    let runs = audit.runs.iter().filter(is_audited);
    runs.flat_map(|run| [tabulate_victims(run), tabulate_columns(run)]).flatten().collect()
}

/// The columns that an evasion relied on, if `record` is of one that flipped a victim.
pub(super) fn tabulate_columns(record: &Record) -> Option<Table> {
    let columns = parse_evasion(record)?.relied_columns;
    let rows = columns.iter().map(|column| {
        let figures = [column.mean_value, column.graph_mean, column.margin_loss];
        [column.name.clone()].into_iter().chain(figures.map(|x| format!("{x:.3}"))).collect()
    });
    let header =
        ["Column relied on", "Mean in new rows", "Mean in graph", "Margin lost without it"];
    (!columns.is_empty()).then(|| Table::new(&header, rows))
}

/// The attack and its result as a paragraph, if `record` is of an evasion.
pub(super) fn describe_evasion(record: &Record) -> Option<String> {
    let metrics = parse_evasion(record)?;
    let nodes = match metrics.flipped_by_node_count.len() {
        1 => "one new node".to_owned(),
        count => format!("up to {count} new nodes"),
    };
    let names = metrics.relied_columns.iter().take(MAX_LISTED_COLUMNS).map(|column| &*column.name);
    let columns = match Vec::from_iter(names).join(", ") {
        names if names.is_empty() => names,
        names => format!(" It relied most on the columns {names}."),
    };
    Some(format!(
        "Using {}, the attacker joined {nodes} with real-looking features to each victim, and \
         moved {} of {} into class {}.{columns}",
        describe_access(&metrics),
        metrics.flipped,
        metrics.victims,
        record.settings.target_class.as_deref().unwrap_or_default(),
    ))
}

/// The flipping rate against the number of new nodes, if there were several.
pub(super) fn render_node_counts(metrics: &EvadeMetrics) -> io::Result<Option<Figure>> {
    let counts = &metrics.flipped_by_node_count;
    if counts.len() < 2 || metrics.victims == 0 {
        return Ok(None);
    }
    let labels = Vec::from_iter((1..=counts.len()).map(|count| count.to_string()));
    let rates = counts.iter().map(|&count| Some(count as f64 / metrics.victims as f64)).collect();
    let caption = "The fraction of victims that are flipped.";
    render_line_chart(caption, "New nodes for each victim", &labels, &[("FR", rates)], &[])
        .map(Some)
}
