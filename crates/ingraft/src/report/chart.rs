//! Charts as SVG. The chart library escapes all text.

use std::io;

use charts_rs::{BarChart, HeatmapChart, LineChart, ScatterChart};
use serde_json::{Value, json};

/// Colours that people with the common kinds of colour blindness can distinguish (Okabe and Ito
/// 2008).
const PALETTE: [&str; 9] = [
    "#d55e00", "#0072b2", "#e69f00", "#999999", "#009e73", "#cc79a7", "#56b4e9", "#f0e442",
    "#000000",
];

/// A chart with its caption.
pub(super) struct Figure {
    pub caption: String,
    pub svg: String,
}

/// A named series of fractions.
pub(super) type Series<'a> = (&'a str, Vec<Option<f64>>);

/// The options that all charts share, with `overrides` applied.
fn merge_options(overrides: Value) -> Value {
    let mut options = json!({
        "width": 460,
        "height": 300,
        "margin": { "left": 5, "top": 5, "right": 15, "bottom": 5 },
        "font_family": "Roboto, Helvetica, Arial, sans-serif",
        "legend_category": "round_rect",
        "legend_font_size": 13,
        "series_colors": PALETTE,
        "compact": true,
    });
    overrides
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| options[key] = value.clone());
    options
}

/// The options for `series` of fractions over `categories`.
fn build_fraction_options(axis: &str, categories: &[String], series: &[Series]) -> Value {
    let list = series.iter().map(|(name, fractions)| {
        let percentages: Vec<_> = fractions.iter().map(|fraction| fraction.map(|fraction| (100.0 * fraction).round().max(0.0))).collect();
        json!({ "name": name, "data": percentages, "label_show": categories.len() * series.len() <= 16 })
    });
    merge_options(json!({
        "x_axis_data": categories,
        "x_axis_title": axis,
        "x_axis_font_size": 13,
        "x_axis_label_overflow": "ellipsis",
        "y_axis_configs": [{
            "axis_min": 0,
            "axis_max": 100,
            "axis_split_number": 4,
            "axis_formatter": "{c}%",
            "axis_font_size": 13,
        }],
        "legend_show": series.len() > 1,
        "legend_margin": { "bottom": 22 },
        "margin": { "left": 5, "top": if series.len() > 1 { 5 } else { 25 }, "right": 15, "bottom": 5 },
        "series_label_font_size": 12,
        "series_list": list.collect::<Vec<_>>()}))
}

fn create_figure(caption: &str, svg: Result<String, charts_rs::Error>) -> io::Result<Figure> {
    Ok(Figure { caption: caption.to_owned(), svg: svg.map_err(io::Error::other)? })
}

/// Fractions as groups of bars, one group for each of `categories`.
pub(super) fn render_bar_chart(
    caption: &str,
    axis: &str,
    categories: &[String],
    series: &[Series],
) -> io::Result<Figure> {
    create_figure(
        caption,
        BarChart::from_json(&build_fraction_options(axis, categories, series).to_string())
            .and_then(|chart| chart.svg()),
    )
}

/// Fractions as lines over `steps`, each inside a band of its `margins`, if it has any.
pub(super) fn render_line_chart(
    caption: &str,
    axis: &str,
    steps: &[String],
    series: &[Series],
    margins: &[Series],
) -> io::Result<Figure> {
    let mut options = build_fraction_options(axis, steps, series);
    for (index, ((_, means), (_, margins))) in series.iter().zip(margins).enumerate() {
        let [lower, upper] = [-1.0, 1.0].map(|side| {
            let end = |(mean, margin): (&Option<f64>, &Option<f64>)| {
                Some(100.0 * ((*mean)? + side * (*margin)?).clamp(0.0, 1.0))
            };
            Vec::from_iter(means.iter().zip(margins).map(end))
        });
        options["series_list"][index]["band"] = json!({ "lower": lower, "upper": upper });
        options["series_list"][index]["label_show"] = (series.len() == 1).into();
    }
    create_figure(caption, LineChart::from_json(&options.to_string()).and_then(|chart| chart.svg()))
}

/// Fractions as the colours of a table with these `columns`, and a row for each series.
pub(super) fn render_heat_map(
    caption: &str,
    columns: &[String],
    rows: &[Series],
) -> io::Result<Figure> {
    // The library's rows run upwards.
    let cells = rows.iter().rev().flat_map(|row| &row.1).enumerate();
    let data = Vec::from_iter(
        cells.filter_map(|(index, fraction)| Some((index, (100.0 * (*fraction)?).round()))),
    );
    let options = merge_options(json!({
        "x_axis_data": columns,
        "y_axis_data": Vec::from_iter(rows.iter().rev().map(|row| row.0)),
        "series": { "data": data, "min": 0, "max": 100, "min_color": "#f2f7fb", "max_color": PALETTE[1] },
    }));
    create_figure(
        caption,
        HeatmapChart::from_json(&options.to_string()).and_then(|chart| chart.svg()),
    )
}

/// Groups of points in a plane with hidden axes. The last group is highlighted.
pub(super) fn render_scatter_plot(
    caption: &str,
    groups: &[(&str, Vec<[f64; 2]>)],
) -> io::Result<Figure> {
    let list =
        groups.iter().map(|(name, points)| json!({ "name": name, "data": points.as_flattened() }));
    let options = merge_options(json!({
        "height": 420,
        "x_axis_hidden": true,
        "y_axis_hidden": true,
        "grid_stroke_width": 0,
        "y_axis_configs": [{ "axis_min": 0, "axis_max": 100 }],
        "series_colors": ["#cccccc", PALETTE[1], PALETTE[4], PALETTE[0]],
        "series_symbols": ["circle", "circle", "circle", "diamond"],
        "series_symbol_sizes": [1.8, 1.8, 1.8, 5],
        "series_list": list.collect::<Vec<_>>(),
    }));
    create_figure(
        caption,
        ScatterChart::from_json(&options.to_string()).and_then(|chart| chart.svg()),
    )
}
