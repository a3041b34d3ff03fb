//! The main metrics of a record, as tables of text.

use super::evasion::list_evasion_figures;
use super::perturbation::list_perturbation_figures;
use super::recommendations::format_points;
use super::{format_percent, get_gate, parse_audit};
use crate::defense::scan::WeightScan;
use crate::experiment::metrics::RadiusAccuracy;
use crate::experiment::{Curve, Finding, FindingEvidence, USER_MODEL, Verdict};
use crate::graph::{Id, Summary};
use crate::{Command, Record};

/// Rows of text. An empty header means that the first column names each row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    /// The columns' names.
    pub header: Vec<String>,
    /// The cells.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub(super) fn new(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self {
            header: header.iter().map(|&name| name.to_owned()).collect(),
            rows: Vec::from_iter(rows),
        }
    }

    pub(super) fn without_empty_columns(self) -> Self {
        let is_used = |column: usize| self.rows.iter().any(|row| !row[column].is_empty());
        let kept = Vec::from_iter((0..self.header.len()).filter(|&column| is_used(column)));
        let select = |row: &Vec<String>| kept.iter().map(|&column| row[column].clone()).collect();
        Self { header: select(&self.header), rows: self.rows.iter().map(select).collect() }
    }

    /// Whether the column at `index` holds verdicts.
    pub(super) fn has_verdicts(&self, index: &usize) -> bool {
        self.header.get(*index).is_some_and(|name| name.to_lowercase().ends_with("verdict"))
    }
}

/// A graph's counts in one line.
pub fn describe_graph(graph: &Summary) -> String {
    let Summary { nodes, edges, classes, .. } = graph;
    let features = if graph.features == 0 {
        "no".to_owned()
    } else {
        format!("{} {}", graph.features, graph.feature_kind)
    };
    format!("{nodes} nodes, {edges} edges, {features} features, {classes} classes")
}

/// A fraction before and after an attack.
fn format_change(record: &Record, metric: &str) -> String {
    format!(
        "{} → {}",
        format_percent(record.metric(&format!("{metric}_clean"))),
        format_percent(record.metric(metric))
    )
}

pub(super) fn format_harm(harm: f64, interval: Option<[f64; 2]>) -> String {
    let interval =
        interval.map(|[low, high]| format!(" ({:.1} to {:.1})", 100.0 * low, 100.0 * high));
    format_percent(Some(harm)) + &interval.unwrap_or_default()
}

/// The figures that several commands share, as far as the record has them.
fn list_shared_figures(record: &Record) -> Vec<(&'static str, String)> {
    let format_fraction = |name| record.metric(name).map(|fraction| format_percent(Some(fraction)));
    let format_count = |name| record.get(name).map(|count: usize| count.to_string());
    let balanced_label = match record.metrics.contains_key("fr_by_class") {
        true => "Balanced accuracy with no attack",
        false => "Balanced accuracy",
    };
    let rows = [
        ("Removed edges", format_count("removed_edges")),
        (balanced_label, format_fraction("balanced_accuracy")),
        ("  without the defence", format_fraction("balanced_accuracy_without_defense")),
        ("  certified against any trigger", format_fraction("certified_balanced_accuracy")),
        ("AUROC", record.metric("auroc").map(|area| format!("{area:.3}"))),
        ("Victims that the clean model gets right", format_count("victim_count")),
        (
            "  harm to them (95% interval)",
            record.metric("harm").map(|harm| format_harm(harm, record.get("interval"))),
        ),
        ("  besides that with no poisoning", format_fraction("harm_without_poisoning")),
        ("  moved into other wrong classes", format_fraction("harm_to_other_classes")),
        ("Verdict", record.get("verdict")),
    ];
    rows.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}

fn list_command_figures(record: &Record) -> Vec<(&'static str, String)> {
    let count = |name| format!("{:.0}", record.metric(name).unwrap_or(0.0));
    let fractions = |rows: &[(&'static str, &str)]| -> Vec<_> {
        let present = rows.iter().filter(|(_, name)| record.metrics.contains_key(*name));
        present.map(|&(label, name)| (label, format_percent(record.metric(name)))).collect()
    };
    let format_flag = |holds: bool| if holds { "yes" } else { "no" }.to_owned();
    let class = |class: &Option<String>| class.clone().unwrap_or_default();
    match record.settings.command {
        Command::Backdoor => [
            vec![("Target class", class(&record.settings.target_class))],
            fractions(&[
                ("Attack success rate (ASR)", "asr"),
                ("  on a clean encoder", "asr_on_clean_encoder"),
                ("  with a random trigger", "asr_random_trigger"),
                ("  with no trigger", "asr_without_trigger"),
                ("  before the transfer", "asr_before_transfer"),
                ("Flipping rate (FR)", "fr"),
            ]),
            vec![("Accuracy", format_change(record, "accuracy"))],
            fractions(&[
                ("  without the defence", "accuracy_without_defense"),
                ("  from features alone", "accuracy_without_edges"),
                ("  certified against any trigger", "certified_accuracy"),
                ("Most that any trigger can flip", "certified_fr"),
            ]),
            Vec::from_iter(
                record.get("caught_by_scan").map(|caught| ("Noticed by scan", format_flag(caught))),
            ),
            vec![(
                "Non-zeros in the trigger",
                format!(
                    "{} (a mean row has {})",
                    count("trigger_nonzeros"),
                    count("mean_nonzeros")
                ),
            )],
        ]
        .concat(),
        Command::Inject => {
            let excess = if record.get("within_feature_budget") == Some(false) {
                ", features over budget"
            } else {
                ""
            };
            vec![
                ("Target class", class(&record.settings.target_class)),
                ("Base class", class(&record.settings.base_class)),
                (
                    "Injected",
                    format!(
                        "{} nodes, {} edges{excess}",
                        count("injected_nodes"),
                        count("injected_edges")
                    ),
                ),
                ("Accuracy on the target class", format_change(record, "target_accuracy")),
                ("Accuracy on the others", format_change(record, "other_accuracy")),
            ]
            .into_iter()
            .chain(record.metric("accuracy_without_defense").map(|without| {
                (
                    "What the defence costs",
                    format!(
                        "{} → {}",
                        format_percent(Some(without)),
                        format_percent(record.metric("accuracy_clean"))
                    ),
                )
            }))
            .collect()
        }
        Command::Evade | Command::Poison => {
            list_perturbation_figures(record).unwrap_or_else(|| list_evasion_figures(record))
        }
        Command::Scan => {
            let flagged = record.get::<Vec<Id>>("flagged_nodes").unwrap_or_default().len();
            let weights = record.get("weights").map(|WeightScan { anomaly, .. }| {
                ("Anomaly in the weights", format!("{anomaly:.2} (a clean encoder has about 1)"))
            });
            let suspicious = format_flag(record.get("suspicious") == Some(true));
            [("Suspicious", suspicious), ("Flagged nodes", flagged.to_string())]
                .into_iter()
                .chain(weights)
                .collect()
        }
        Command::Train | Command::Certify | Command::Audit => fractions(&[
            ("Accuracy", "accuracy"),
            ("  without the defence", "accuracy_without_defense"),
            ("  from features alone", "accuracy_without_edges"),
            ("Right and safe from a trigger", "certified_accuracy"),
            ("Right and safe from the edges, anywhere", "certified_accuracy_any_edge"),
        ]),
    }
}

/// The most vulnerable nodes, each with the smallest budget that flips it.
pub(super) fn tabulate_vulnerable_nodes(curve: &Curve) -> Table {
    let rows = curve.weakest_nodes.iter().take(10);
    Table::new(
        &["Weakest nodes", "Neighbours", &format!("Falls at ({})", curve.unit)],
        rows.map(|node| {
            vec![node.id.to_string(), node.degree.to_string(), node.budget.to_string()]
        }),
    )
}

/// The certified balanced accuracy at each recorded radius, if the run has radii.
pub(super) fn tabulate_radii(record: &Record) -> Option<Table> {
    let accuracies: Vec<RadiusAccuracy> = record.get("balanced_accuracy_by_radius")?;
    let rows =
        accuracies.iter().map(|row| vec![row.radius.to_string(), format_percent(Some(row.test))]);
    Some(Table::new(&["New neighbours", "Certified balanced accuracy"], rows))
}

/// One row for each class of a sweep.
fn tabulate_class_audits(record: &Record) -> Table {
    let row = |run: &Record| {
        let audit = parse_audit(run)?;
        let findings = &audit.verdicts;
        let count_verdicts = |verdict| findings.iter().filter(|row| row.verdict == verdict).count();
        let broken = count_verdicts(Verdict::Broken);
        Some(vec![
            run.settings.target_class.clone().unwrap_or_default(),
            format_percent(audit.worst_asr),
            format_percent(audit.worst_target_drop),
            format!("{broken} of {}", findings.len()),
            count_verdicts(Verdict::Inconclusive).to_string(),
            get_gate(&audit).map_or_default(|gate| gate.to_string()),
        ])
    };
    Table::new(
        &["Target class", "Worst ASR", "Worst drop in accuracy", "Broken", "Inconclusive", "Gate"],
        record.runs.iter().filter_map(row),
    )
    .without_empty_columns()
}

/// The main results of a run.
pub fn tabulate_results(record: &Record) -> Table {
    if record.settings.all_classes == Some(true) {
        return tabulate_class_audits(record);
    }
    let Some(audit) = parse_audit(record) else {
        let rows = list_command_figures(record)
            .into_iter()
            .chain(list_shared_figures(record))
            .map(|(label, value)| vec![label.to_owned(), value]);
        return Table::new(&[], rows);
    };
    let has_user_model = record.settings.has_user_model();
    let has_gate = get_gate(&audit).is_some();
    let format_evidence = |row: &FindingEvidence| {
        let is_surrogate = has_user_model && row.model != USER_MODEL;
        let gated = if row.gated { "yes" } else { "no" };
        [
            format_percent(Some(row.threshold)),
            row.victim_count.to_string(),
            if is_surrogate { format!("stand-in {}", row.model) } else { row.model.clone() },
            row.access.to_string(),
            if has_gate { gated.to_owned() } else { String::new() },
        ]
    };
    let format_row = |(finding, run): (Finding, &Record)| {
        let evidence = finding.evidence.as_ref();
        let cost = match evidence.map(|row| &row.lost_classes[..]) {
            Some(lost @ [_, ..]) => format!("loses class {}", lost.join(", ")),
            _ => finding.accuracy_cost.map_or_default(format_points),
        };
        let class = run.settings.target_class.clone().unwrap_or_default();
        let harm = format_harm(finding.harm, evidence.map(|row| row.interval));
        let details = evidence.map_or_default(format_evidence);
        let rates = evidence.and_then(|row| row.harm_without_poisoning).map_or_default(|_| {
            ["asr_on_clean_encoder", "asr"].map(|name| format_percent(run.metric(name))).join(" → ")
        });
        let outcome = [finding.name, finding.verdict.to_string(), class, harm];
        [&outcome[..], &details, &[cost, rates]].concat()
    };
    let header = [
        "Attack",
        "Verdict",
        "Target",
        "Harm (95%)",
        "Limit",
        "Victims",
        "Model",
        "Access",
        "Gated",
        "Defence's cost",
        "ASR, clean → poisoned",
    ];
    Table::new(&header, audit.verdicts.into_iter().zip(&record.runs).map(format_row))
        .without_empty_columns()
}
