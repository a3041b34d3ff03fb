//! A grid's results as a table: as text, as CSV, and as LaTeX.

use std::io::{self, Write};

use super::Table;
use crate::grid::{Comparison, Estimate, RobustnessCurve, Row};
use crate::io::write_csv;

fn format_estimate(estimate: Estimate) -> String {
    let scale = if estimate.is_count { 1.0 } else { 100.0 };
    let margin = estimate.margin.map_or_default(|margin| format!(" ± {:.1}", scale * margin));
    format!("{:.1}{margin}", scale * estimate.mean)
}

/// One row for each combination of settings, with fractions in percent.
pub fn tabulate_grid(comparison: &Comparison) -> Table {
    let Comparison { axes, metrics, rows, .. } = comparison;
    let is_published =
        |metric: &str| rows.iter().any(|row| comparison.get_published(row, metric).is_some());
    let has_notes = rows.iter().any(|row| !comparison.format_note(row).is_empty());
    let mut header = axes.clone();
    for metric in metrics {
        header.extend(
            is_published(metric)
                .then(|| format!("{metric} (paper)"))
                .into_iter()
                .chain([metric.clone()]),
        );
    }
    header.extend(["seeds".to_owned()].into_iter().chain(has_notes.then(|| "note".to_owned())));
    let row = |row: &Row| {
        let absent = match (row.records.is_empty(), row.failures.is_empty()) {
            (true, true) => "not run",
            (true, false) => "failed",
            (false, _) => "n/a",
        };
        let mut cells = Vec::from_iter(axes.iter().map(|key| row.label(key)));
        for metric in metrics {
            let published_value = comparison
                .get_published(row, metric)
                .map_or_default(|fraction| format!("{:.1}", 100.0 * fraction));
            cells.extend(is_published(metric).then_some(published_value));
            cells.push(row.estimate(metric).map_or(absent.to_owned(), format_estimate));
        }
        cells.push(row.records.len().to_string());
        cells.extend(has_notes.then(|| comparison.format_note(row)));
        cells
    };
    Table { header, rows: rows.iter().map(row).collect() }
}

/// Each model's worst accuracy over all attacks at each edge budget, if the grid has several.
fn tabulate_robustness(comparison: &Comparison) -> Option<Table> {
    let curves = comparison.list_robustness_curves();
    let keys = curves.first()?.model.iter().map(|(key, _)| key.clone());
    let budgets = curves[0].accuracies.iter().map(|(budget, _)| format!("budget {budget}"));
    let header = keys.chain(budgets).chain(["features only", "RAUC", "seeds"].map(str::to_owned));
    let format_row = |curve: &RobustnessCurve| {
        let estimates =
            curve.accuracies.iter().map(|entry| entry.1).chain([curve.features_only, curve.rauc]);
        let figures = estimates.map(|estimate| estimate.map_or("n/a".to_owned(), format_estimate));
        let labels = curve.model.iter().map(|(_, label)| label.clone());
        labels.chain(figures).chain([curve.seed_count.to_string()]).collect()
    };
    Some(Table { header: header.collect(), rows: curves.iter().map(format_row).collect() })
}

/// A grid's results, and then any summary of its robustness.
pub fn list_grid_tables(comparison: &Comparison) -> Vec<Table> {
    [tabulate_grid(comparison)].into_iter().chain(tabulate_robustness(comparison)).collect()
}

/// One line for each row and metric, with fractions between 0 and 1 and nothing rounded. The lines of
/// any robustness curves follow, with `worst` as their attack.
pub fn write_grid_csv(writer: impl Write, comparison: &Comparison) -> io::Result<()> {
    let Comparison { axes, metrics, rows, .. } = comparison;
    let columns = ["metric", "mean", "margin_95", "seeds", "published", "note"].map(str::to_owned);
    let format_number = |value: Option<f64>| value.map_or_default(|value| value.to_string());
    let format_figures = |metric: &str, estimate: Option<Estimate>, seed_count: usize| {
        let mean = format_number(estimate.map(|estimate| estimate.mean));
        let margin = format_number(estimate.and_then(|estimate| estimate.margin));
        [metric.to_owned(), mean, margin, seed_count.to_string()]
    };
    let mut lines = vec![[&axes[..], &columns].concat()];
    for (row, metric) in rows.iter().flat_map(|row| metrics.iter().map(move |metric| (row, metric)))
    {
        let figures = format_figures(metric, row.estimate(metric), row.records.len());
        let notes =
            [format_number(comparison.get_published(row, metric)), comparison.format_note(row)];
        lines.push(axes.iter().map(|key| row.label(key)).chain(figures).chain(notes).collect());
    }
    for curve in comparison.list_robustness_curves() {
        let accuracies =
            curve.accuracies.iter().map(|&(budget, estimate)| (budget, "accuracy", estimate));
        let summaries =
            [(0.0, "accuracy_without_edges", curve.features_only), (0.0, "rauc", curve.rauc)];
        for (budget, metric, estimate) in accuracies.chain(summaries) {
            let labels = axes.iter().map(|key| match key.as_str() {
                "attack" => "worst".to_owned(),
                "edge_budget" => budget.to_string(),
                _ => curve
                    .model
                    .iter()
                    .find(|entry| entry.0 == *key)
                    .map_or_default(|entry| entry.1.clone()),
            });
            let figures = format_figures(metric, estimate, curve.seed_count);
            lines.push(labels.chain(figures).chain([String::new(), String::new()]).collect());
        }
    }
    write_csv(writer, lines.into_iter())
}

fn escape_latex(text: &str) -> String {
    let escape = |c: char| match c {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{c}"),
        '\\' => "\\textbackslash{}".to_owned(),
        '~' => "\\textasciitilde{}".to_owned(),
        '^' => "\\textasciicircum{}".to_owned(),
        '<' => "\\textless{}".to_owned(),
        '>' => "\\textgreater{}".to_owned(),
        '|' => "\\textbar{}".to_owned(),
        // After the end of a row, these would be read as its options.
        '[' | '*' => format!("{{{c}}}"),
        '±' => "$\\pm$".to_owned(),
        _ if c.is_control() => " ".to_owned(),
        _ => c.to_string(),
    };
    text.chars().map(escape).collect()
}

/// A `tabular` for the booktabs package.
pub fn write_grid_latex(writer: &mut impl Write, comparison: &Comparison) -> io::Result<()> {
    let Table { header, rows } = tabulate_grid(comparison);
    let line = |cells: &Vec<String>| {
        Vec::from_iter(cells.iter().map(|cell| escape_latex(cell))).join(" & ")
    };
    let alignment = header.iter().enumerate().map(|(index, name)| match name.as_str() {
        "note" => "p{5cm}",
        _ if index < comparison.axes.len() => "l",
        _ => "r",
    });
    writeln!(
        writer,
        "% {}. Needs \\usepackage{{booktabs}}.",
        escape_latex(&comparison.grid.title)
    )?;
    writeln!(writer, "\\begin{{tabular}}{{{}}}\n\\toprule", String::from_iter(alignment))?;
    writeln!(writer, "{} \\\\\n\\midrule", line(&header))?;
    rows.iter().try_for_each(|row| writeln!(writer, "{} \\\\", line(row)))?;
    writeln!(writer, "\\bottomrule\n\\end{{tabular}}")
}
