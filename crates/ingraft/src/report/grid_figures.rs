//! The charts that an experiment file specifies.

use std::io;

use indexmap::{IndexMap, IndexSet};

use super::chart::{self, Figure, Series};
use super::figures::render_figures;
use crate::grid::{Chart, Comparison, Estimate, Row};

/// A row's settings apart from those `shown`, in words.
fn describe_row(comparison: &Comparison, row: &Row, shown: &[&str]) -> String {
    let keys = comparison.axes.iter().filter(|key| !shown.contains(&key.as_str()));
    let labels = keys.map(|key| (key, row.label(key))).filter(|(_, label)| !label.is_empty());
    let format_label = |(key, label): (&String, String)| {
        if label.starts_with(char::is_alphabetic) && label != "true" {
            label
        } else {
            format!("{key} {label}")
        }
    };
    Vec::from_iter(labels.map(format_label)).join(", ")
}

/// The values of `x` and of `series` among some rows, and the estimate for each pair.
struct ChartData {
    xs: Vec<String>,
    series: Vec<(String, Vec<Option<Estimate>>)>,
}

impl ChartData {
    fn new(rows: &[&Row], metric: &str, x: &str, series: &str) -> Self {
        let values =
            |key| Vec::from_iter(IndexSet::<_>::from_iter(rows.iter().map(|row| row.label(key))));
        let xs = values(x);
        let find_estimate = |name: &str, x_value: &String| {
            rows.iter()
                .find(|row| row.label(series) == name && row.label(x) == *x_value)?
                .estimate(metric)
        };
        let series = values(series)
            .into_iter()
            .map(|name| (name.clone(), xs.iter().map(|x| find_estimate(&name, x)).collect()));
        Self { series: series.collect(), xs }
    }

    fn map_estimates(&self, value: impl Fn(Estimate) -> Option<f64>) -> Vec<Series<'_>> {
        let values = |estimates: &[Option<Estimate>]| {
            estimates.iter().map(|estimate| value((*estimate)?)).collect()
        };
        self.series.iter().map(|(name, estimates)| (name.as_str(), values(estimates))).collect()
    }
}

pub(super) fn render_grid_figures(comparison: &Comparison) -> io::Result<Vec<Figure>> {
    let (mut charts, finished) =
        (Vec::new(), comparison.rows.iter().filter(|row| !row.records.is_empty()));
    for kind in &comparison.grid.charts {
        let (metric, x, series) = match kind {
            Chart::Curve { metric, x, series } | Chart::Bars { metric, x, series } => {
                (metric, x, series.as_deref().unwrap_or_default())
            }
            Chart::Heat { metric, x, y } => (metric, x, y.as_str()),
            Chart::Runs => {
                for row in finished.clone() {
                    let description = describe_row(comparison, row, &[]);
                    let captioned = |figure: Figure| Figure {
                        caption: format!("{description}: {}", figure.caption),
                        ..figure
                    };
                    charts.extend(render_figures(&row.records[0])?.into_iter().map(captioned));
                }
                continue;
            }
        };
        let mut facets = IndexMap::<String, Vec<&Row>>::new();
        // A setting that only some series have, such as an attack's epochs, does not define a
        // facet.
        let partial = comparison
            .axes
            .iter()
            .filter(|key| comparison.rows.iter().any(|row| row.label(key).is_empty()));
        let shown = Vec::from_iter(partial.map(String::as_str).chain([x.as_str(), series]));
        finished.clone().for_each(|row| {
            facets.entry(describe_row(comparison, row, &shown)).or_default().push(row)
        });
        for (facet, rows) in facets {
            let (data, caption) =
                (ChartData::new(&rows, metric, x, series), format!("{facet}: {metric} by {x}"));
            let means = data.map_estimates(|estimate| Some(estimate.mean));
            charts.push(match kind {
                Chart::Curve { .. } => {
                    let margins = data.map_estimates(|estimate| estimate.margin);
                    chart::render_line_chart(
                        &format!("{caption}, with 95% intervals."),
                        x,
                        &data.xs,
                        &means,
                        &margins,
                    )
                }
                Chart::Heat { .. } => chart::render_heat_map(
                    &format!("{caption} (across) and {series} (down), in percent."),
                    &data.xs,
                    &means,
                ),
                Chart::Bars { .. } | Chart::Runs => {
                    chart::render_bar_chart(&format!("{caption}."), x, &data.xs, &means)
                }
            }?);
        }
    }
    Ok(charts)
}
