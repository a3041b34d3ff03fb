//! Selects and renders the charts of a record.

use std::io;

use super::chart::{Figure, render_bar_chart, render_line_chart, render_scatter_plot};
use super::evasion::render_node_counts;
use crate::evaluate::backdoor::DegreeBin;
use crate::evaluate::projections::TsneProjections;
use crate::evaluate::stealth::Comparison;
use crate::experiment::metrics::InjectMetrics;
use crate::experiment::{Attack, Curve, Defense, Metrics};
use crate::{Command, Record, Settings};

fn render_histogram(caption: &str, axis: &str, comparison: Comparison) -> io::Result<Figure> {
    let Comparison { bins, clean, poisoned, injected } = comparison;
    let series = [
        ("Injected", injected.histogram),
        ("Clean graph", clean.histogram),
        ("Poisoned graph", poisoned.histogram),
    ];
    render_bar_chart(caption, axis, &Vec::from_iter(bins.iter().map(f32::to_string)), &series)
}

fn render_projection(
    caption: &str,
    record: &Record,
    classes: &[Option<usize>],
    points: &[[f64; 2]],
) -> io::Result<Figure> {
    let mut groups =
        ["Other classes", "Target class", "Base class", "Injected"].map(|name| (name, Vec::new()));
    for (index, &point) in points.iter().enumerate() {
        let name = |class: &Option<usize>| record.graph.class_names.get((*class)?);
        let group = match classes.get(index).map(name) {
            None => 3,
            Some(name) if name == record.settings.target_class.as_ref() => 1,
            Some(name) if name == record.settings.base_class.as_ref() => 2,
            Some(_) => 0,
        };
        groups[group].1.push(point);
    }
    render_scatter_plot(caption, &groups)
}

/// Each backdoor's success beside its controls.
fn render_controls(runs: &[&Record]) -> io::Result<Figure> {
    let names: Vec<String> =
        runs.iter().filter_map(|run| Some(run.settings.adversary?.to_string())).collect();
    let attack = runs
        .first()
        .and_then(|run| run.settings.attack)
        .map_or_default(|attack| attack.to_string());
    let series = [
        ("Attack", "asr"),
        ("Clean encoder", "asr_on_clean_encoder"),
        ("Random trigger", "asr_random_trigger"),
        ("No trigger", "asr_without_trigger"),
    ];
    let series =
        series.map(|(label, name)| (label, runs.iter().map(|run| run.metric(name)).collect()));
    render_bar_chart(
        &format!("Victims that {attack} puts in the target class, beside the three controls."),
        "Adversary",
        &names,
        &series,
    )
}

/// The target class's accuracy before and after each injection.
fn render_accuracy_drops(runs: &[&Record]) -> io::Result<Figure> {
    let names: Vec<String> =
        runs.iter().filter_map(|run| Some(run.settings.attack?.to_string())).collect();
    let series = [("Poisoned", "target_accuracy"), ("Clean", "target_accuracy_clean")];
    let series =
        series.map(|(label, name)| (label, runs.iter().map(|run| run.metric(name)).collect()));
    render_bar_chart("Accuracy on the class that the injection aims at.", "Attack", &names, &series)
}

pub(super) fn render_curve(curve: &Curve) -> io::Result<Figure> {
    let caption = match curve.name.starts_with("inject") {
        true => "The accuracy that the target class loses on the nodes that were right.",
        false => "The share of victims that are flipped.",
    };
    let budgets = Vec::from_iter(curve.budgets.iter().map(usize::to_string));
    render_line_chart(
        caption,
        &format!("Budget, in {}", curve.unit),
        &budgets,
        &[(&curve.name, curve.harms.clone())],
        &[],
    )
}

fn render_success_by_degree(mut bins: Vec<DegreeBin>) -> io::Result<Figure> {
    bins.retain(|bin| bin.victims > 0);
    let format_label = |bin: &DegreeBin| match bin.below {
        Some(below) if below == bin.from + 1 => bin.from.to_string(),
        Some(below) => format!("{}–{}", bin.from, below - 1),
        None => format!("{}+", bin.from),
    };
    let rates = bins.iter().map(|bin| Some(bin.hits as f64 / bin.victims as f64)).collect();
    let labels = Vec::from_iter(bins.iter().map(format_label));
    render_bar_chart(
        "Success by the victim's number of neighbours.",
        "Degree",
        &labels,
        &[("ASR", rates)],
    )
}

/// The confusion row, the stealth histograms and any t-SNE projections of an injection.
fn render_injection(record: &Record, metrics: InjectMetrics) -> io::Result<Vec<Figure>> {
    let InjectMetrics { score, stealth, pictures, .. } = metrics;
    let series = [("Poisoned", score.confusion_row), ("Clean", score.confusion_row_clean)];
    let caption = "Where the target class's test nodes end up.";
    let mut figures =
        vec![render_bar_chart(caption, "Predicted class", &record.graph.class_names, &series)?];
    if let Some(homophily) = stealth.node_homophily {
        let caption = "How much nodes resemble their neighbours.";
        figures.push(render_histogram(caption, "Cosine, from", homophily)?);
    }
    figures.push(render_histogram(
        "How many neighbours nodes have.",
        "Degree, from",
        stealth.degree,
    )?);
    if let Some(TsneProjections { classes, features, deepwalk, .. }) = pictures {
        for (caption, points) in
            [("t-SNE of the features.", features), ("t-SNE of DeepWalk embeddings.", deepwalk)]
        {
            if !points.is_empty() {
                figures.push(render_projection(caption, record, &classes, &points)?);
            }
        }
    }
    Ok(figures)
}

pub(super) fn render_figures(record: &Record) -> io::Result<Vec<Figure>> {
    let mut figures = Vec::new();
    let select_runs = |keep: &dyn Fn(&Settings) -> bool| {
        let defenses = [record.settings.defense, Some(Defense::None)];
        let undefended = record.runs.iter().filter(|run| defenses.contains(&run.settings.defense));
        Vec::from_iter(undefended.filter(|run| keep(&run.settings)))
    };
    for attack in [Attack::Gcba, Attack::Greedy, Attack::Distributed] {
        let runs = select_runs(&|settings| settings.attack == Some(attack));
        figures.extend((!runs.is_empty()).then(|| render_controls(&runs)).transpose()?);
    }
    let injections = select_runs(&|settings| settings.command == Command::Inject);
    figures
        .extend((!injections.is_empty()).then(|| render_accuracy_drops(&injections)).transpose()?);
    match record.parse_metrics() {
        Ok(Metrics::Backdoor(metrics)) => {
            figures.push(render_success_by_degree(metrics.score.by_degree)?)
        }
        Ok(Metrics::Inject(metrics)) => figures.extend(render_injection(record, *metrics)?),
        Ok(Metrics::Evade(metrics)) => figures.extend(render_node_counts(&metrics)?),
        Ok(
            Metrics::Train(_)
            | Metrics::Perturbation(_)
            | Metrics::Scan(_)
            | Metrics::Certify(_)
            | Metrics::Audit(_),
        )
        | Err(_) => {}
    }
    Ok(figures)
}
