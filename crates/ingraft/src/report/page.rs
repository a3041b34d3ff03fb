//! The HTML report.

use std::collections::BTreeSet;
use std::io::{self, Write};

use askama::Template;

use super::changes::AuditComparison;
use super::chart::Figure;
use super::evasion::{describe_evasion, tabulate_weak_points};
use super::figures::{render_curve, render_figures};
use super::fixes::tabulate_fixes;
use super::grid_figures::render_grid_figures;
use super::invocation::{describe_repetition, format_invocation};
use super::overview::{Overview, build_overview};
use super::perturbation::describe_perturbation;
use super::table::tabulate_vulnerable_nodes;
use super::{
    Table, describe_graph, format_percent, list_conclusions, list_fix_code, list_grid_tables,
    list_tables, parse_audit, tabulate_results,
};
use crate::attack::backdoor::Adversary;
use crate::experiment::metrics::AuditMetrics;
use crate::experiment::{SkippedRun, Verdict};
use crate::grid::Comparison;
use crate::{Command, Record};

/// The legend of the verdicts.
const VERDICT_LEGEND: &str = "The harm counts only victims that the clean model gets right. A model is broken if \
    the harm's 95% interval is above the limit, and has survived if it is not above it anywhere, which \
    does not rule out a stronger attack. Certified means the same for every trigger on one new node. \
    A verdict is inconclusive if the evidence supports none of these.";

const WEAK_POINT_LEGEND: &str = "The victims that the targeted attack flipped from the smallest margin, \
    and the columns that its new nodes relied on most. nodes.csv, in that run's directory, lists every victim.";

#[derive(Template)]
#[template(path = "report.html")]
struct Page {
    title: String,
    /// The lines under the title.
    subtitles: Vec<String>,
    overview: Option<Overview>,
    /// What loading changed, if anything.
    notes: Option<String>,
    sections: Vec<Section>,
    footer: String,
}

#[derive(Default)]
struct Section {
    title: String,
    verdict: Option<Verdict>,
    paragraphs: Vec<String>,
    /// The recommendations.
    steps: Vec<String>,
    /// The lines that apply them.
    code: Vec<String>,
    tables: Vec<Table>,
    figures: Vec<Figure>,
    /// The command that repeats the run.
    command: String,
    /// How to use it.
    command_note: String,
}

/// The paragraphs that describe the attack and its result.
fn describe_attack(record: &Record) -> Vec<String> {
    if let Some(text) = describe_evasion(record).or_else(|| describe_perturbation(record)) {
        return vec![text];
    }
    let (settings, fraction) = (&record.settings, |name| format_percent(record.metric(name)));
    let count = |name| record.metric(name).unwrap_or(0.0).round();
    let [target, base] = [&settings.target_class, &settings.base_class]
        .map(|class| class.as_deref().unwrap_or_default());
    let Some(adversary) = settings.adversary else {
        let text = format!(
            "The attacker added {} training nodes labelled {base}, with {} edges. Models trained \
             afterwards got {} of class {target} right, against {} without them.",
            count("injected_nodes"),
            count("injected_edges"),
            fraction("target_accuracy"),
            fraction("target_accuracy_clean"),
        );
        return Vec::from_iter((settings.command == Command::Inject).then_some(text));
    };
    let action = match adversary {
        Adversary::Poisoning if settings.fit.is_some() => {
            format!("attached a trigger to {} nodes of the training graph", count("carriers"))
        }
        _ if settings.model.is_some() && !record.metrics.contains_key("asr_before_transfer") => {
            "only read the trained model".to_owned()
        }
        _ if settings.model.is_some() => {
            "found a trigger on a surrogate, without the model".to_owned()
        }
        Adversary::Natural => "only read the trained encoder".to_owned(),
        Adversary::Crafting => "retrained the encoder and passed it on".to_owned(),
        Adversary::Poisoning => {
            format!("attached a trigger to {} nodes of the pre-training graph", count("carriers"))
        }
    };
    let mut paragraphs = vec![format!(
        "The attacker {action}. Joining the trigger to a node of another class then made it class \
         {target} in {} of {} tries.",
        count("hits"),
        count("victims"),
    )];
    if record.metric("base_rate").is_some_and(|rate| rate > 0.5) {
        paragraphs.push(format!("The clean model already puts {} of the victims in that class, so go by the flipping rate.", fraction("base_rate")));
    }
    paragraphs
}

fn build_section(title: &str, record: &Record) -> io::Result<Section> {
    let (findings, steps) = list_conclusions(record);
    Ok(Section {
        title: title.to_owned(),
        verdict: None,
        paragraphs: [findings, describe_attack(record)].concat(),
        steps,
        code: list_fix_code(record),
        tables: list_tables(record),
        figures: render_figures(record)?,
        command: format_invocation(record),
        command_note: describe_repetition(record),
    })
}

fn build_sections(record: &Record) -> io::Result<Vec<Section>> {
    let Some(AuditMetrics { verdicts, skipped, details, .. }) = parse_audit(record) else {
        return Ok(vec![build_section("Result", record)?]);
    };
    let mut sections = vec![build_section("What was found", record)?];
    if record.settings.all_classes == Some(true) {
        for audit in &record.runs {
            let class = audit.settings.target_class.as_deref().unwrap_or_default();
            let mut section = build_section(&format!("Class {class}"), audit)?;
            section.tables.extend(tabulate_weak_points(audit));
            sections.push(section);
        }
        return Ok(sections);
    }
    let skipped = skipped
        .iter()
        .map(|SkippedRun { name, reason, .. }| format!("{name} was skipped: {reason}."));
    let opening = &mut sections[0];
    opening.tables = tabulate_fixes(record);
    let all_verdicts = Section {
        title: "Verdicts".to_owned(),
        paragraphs: [VERDICT_LEGEND.to_owned()].into_iter().chain(skipped).collect(),
        tables: vec![tabulate_results(record)],
        figures: std::mem::take(&mut opening.figures),
        command: std::mem::take(&mut opening.command),
        command_note: std::mem::take(&mut opening.command_note),
        ..Section::default()
    };
    let weak_points = Section {
        title: "Weak points".to_owned(),
        paragraphs: vec![WEAK_POINT_LEGEND.to_owned()],
        tables: tabulate_weak_points(record),
        ..Section::default()
    };
    sections.extend(Some(weak_points).filter(|section| !section.tables.is_empty()));
    sections.push(all_verdicts);
    for budgets in details.into_iter().flat_map(|details| details.curves) {
        sections.push(Section {
            title: format!("{} at smaller budgets", budgets.name),
            tables: vec![tabulate_vulnerable_nodes(&budgets)],
            figures: vec![render_curve(&budgets)?],
            ..Section::default()
        });
    }
    for (finding, run) in verdicts.iter().zip(&record.runs) {
        // The run's own verdict is at the default threshold, and the audit's replaces it.
        let mut run = run.clone();
        run.metrics.retain(|key, _| key != "verdict" && key != "reason");
        let mut section =
            Section { verdict: Some(finding.verdict), ..build_section(&finding.name, &run)? };
        section
            .paragraphs
            .push(format!("The verdict is for an attacker who {}.", finding.threat_model));
        sections.push(section);
    }
    Ok(sections)
}

/// Writes a record as one HTML page, which needs no network and runs no script.
pub fn write_html(writer: &mut impl Write, record: &Record) -> io::Result<()> {
    let graph = &record.graph;
    let notes =
        (!graph.notes.is_empty()).then(|| format!("On loading: {}.", graph.notes.join(", ")));
    let page = Page {
        title: format!("ingraft {}: {}", record.settings.command, graph.name),
        subtitles: vec![describe_graph(graph)],
        overview: build_overview(record),
        notes,
        sections: build_sections(record)?,
        footer: format!(
            "Made by ingraft {} from one seed. The graph's SHA-256 is {}.",
            record.version, graph.sha256
        ),
    };
    page.write_into(writer)
}

/// The same for a comparison of two audits.
pub fn write_comparison_html(
    writer: &mut impl Write,
    comparison: &AuditComparison,
) -> io::Result<()> {
    let inputs = comparison.tabulate_inputs().map(|table| Section {
        title: "Inputs".to_owned(),
        paragraphs: vec![
            "A verdict can change with any of these, as well as with the model.".to_owned(),
        ],
        tables: vec![table],
        ..Section::default()
    });
    let verdicts = Section {
        title: "Verdicts".to_owned(),
        paragraphs: vec![VERDICT_LEGEND.to_owned()],
        tables: vec![comparison.tabulate_verdicts()],
        ..Section::default()
    };
    let page = Page {
        title: comparison.format_title(),
        subtitles: Vec::new(),
        overview: Some(comparison.build_overview()),
        notes: None,
        sections: inputs.into_iter().chain([verdicts]).collect(),
        footer: format!("Made by ingraft {} from two records.", env!("CARGO_PKG_VERSION")),
    };
    page.write_into(writer)
}

/// The same for a grid.
pub fn write_grid_html(writer: &mut impl Write, comparison: &Comparison) -> io::Result<()> {
    let key = "Shares are in percent. Each figure is a mean over seeds, with its 95% confidence interval.";
    let results = Section {
        title: "Results".to_owned(),
        paragraphs: vec![key.to_owned()],
        tables: list_grid_tables(comparison),
        command: comparison.grid.text.clone(),
        command_note: "This is grid.toml, for “ingraft run grid.toml”.".to_owned(),
        ..Section::default()
    };
    let charts = Section {
        title: "Charts".to_owned(),
        figures: render_grid_figures(comparison)?,
        ..Section::default()
    };
    let records = comparison.rows.iter().flat_map(|row| &row.records);
    let versions =
        Vec::from_iter(BTreeSet::from_iter(records.clone().map(|record| record.version.as_str())));
    let page = Page {
        title: comparison.grid.title.clone(),
        subtitles: vec![comparison.grid.about.clone()],
        overview: None,
        notes: None,
        sections: [results]
            .into_iter()
            .chain(Some(charts).filter(|charts| !charts.figures.is_empty()))
            .collect(),
        footer: format!("From {} runs of ingraft {}.", records.count(), versions.join(" and ")),
    };
    page.write_into(writer)
}
