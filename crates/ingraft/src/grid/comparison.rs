//! A grid's records, aggregated over the seeds.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Entry, Grid, published};
use crate::evaluate::compute_mean;
use crate::evaluate::interval::compute_mean_radius;
use crate::experiment::{Attack, Threat};
use crate::{Command, Record, Settings};

/// A metric over several seeds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    /// Its mean.
    pub mean: f64,
    /// Half the width of the mean's 95% confidence interval, if there are two seeds or more.
    pub margin: Option<f64>,
    /// Whether it is a count. Otherwise it is a fraction.
    pub is_count: bool,
}

/// The runs that differ only in their seed.
#[derive(Clone, Debug)]
pub struct Row {
    /// Their settings.
    pub settings: Settings,
    /// The records of those that finished, in ascending order of seed.
    pub records: Vec<Record>,
    /// Why the others failed.
    pub failures: Vec<String>,
}

/// A grid with the results of its finished cells.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The grid.
    pub grid: Grid,
    /// The settings that differ between its rows.
    pub axes: Vec<String>,
    /// The metrics to show.
    pub metrics: Vec<String>,
    /// Its rows.
    pub rows: Vec<Row>,
}

impl Estimate {
    pub(super) fn from_values(values: &[f64], is_count: bool) -> Option<Self> {
        Some(Self {
            mean: compute_mean(values.iter().copied())?,
            margin: compute_mean_radius(values),
            is_count,
        })
    }
}

fn get_default_metrics(row: &Settings) -> &'static [&'static str] {
    match row.command {
        Command::Poison if row.attack == Some(Attack::Ugba) => {
            &["asr", "accuracy_clean", "accuracy"]
        }
        Command::Poison => &["accuracy_clean", "accuracy"],
        Command::Evade if Threat::from_settings(row) == Threat::Perturbation => {
            &["accuracy_clean", "accuracy"]
        }
        Command::Train => &["accuracy"],
        Command::Backdoor => &["asr", "fr", "accuracy_drop", "asr_on_clean_encoder"],
        Command::Inject => &["target_accuracy_clean", "target_accuracy", "other_accuracy"],
        Command::Evade => &["fr", "accuracy_clean", "accuracy"],
        Command::Scan => &["suspicious"],
        Command::Certify => &["accuracy", "certified_accuracy", "certified_accuracy_any_edge"],
        Command::Audit => &["worst_asr", "worst_target_drop"],
    }
}

impl Row {
    /// A setting as text, or nothing if the row leaves it at its default.
    pub fn label(&self, key: &str) -> String {
        let settings = json!(self.settings);
        match settings.get(format!("{key}_name")).unwrap_or(&settings[key]) {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other @ (Value::Bool(_) | Value::Number(_) | Value::Array(_) | Value::Object(_)) => {
                other.to_string()
            }
        }
    }

    /// A metric over the seeds for which it is defined. True counts as 1.
    pub fn estimate(&self, metric: &str) -> Option<Estimate> {
        let (first, rest) =
            metric.split_once('.').map_or((metric, String::new()), |(first, rest)| {
                (first, format!("/{}", rest.replace('.', "/")))
            });
        let json_values = Vec::from_iter(
            self.records.iter().filter_map(|record| record.metrics.get(first)?.pointer(&rest)),
        );
        let values = Vec::from_iter(
            json_values
                .iter()
                .filter_map(|value| value.as_f64().or(value.as_bool().map(f64::from))),
        );
        Estimate::from_values(&values, json_values.iter().all(|value| value.is_u64()))
    }
}

impl Comparison {
    /// Sorts `entries` into the rows of `grid`. Of two entries for one cell, the first is used.
    pub fn new(grid: Grid, entries: Vec<Entry>) -> Self {
        let mut by_row = HashMap::<String, BTreeMap<u64, Result<Record, String>>>::new();
        for Entry { cell, outcome, .. } in entries {
            by_row
                .entry(json!(cell.row).to_string())
                .or_default()
                .entry(cell.seed)
                .or_insert(outcome);
        }
        let row = |settings: &Settings| {
            let mut row =
                Row { settings: settings.clone(), records: Vec::new(), failures: Vec::new() };
            for outcome in
                by_row.remove(&json!(settings).to_string()).unwrap_or_default().into_values()
            {
                match outcome {
                    Ok(record) => row.records.push(record),
                    Err(problem) => row.failures.push(problem),
                }
            }
            row
        };
        let rows = Vec::from_iter(grid.rows.iter().map(row));
        let settings = Vec::from_iter(grid.rows.iter().map(|row| json!(row)));
        let keys = IndexSet::<&String>::from_iter(
            settings.iter().filter_map(Value::as_object).flat_map(|row| row.keys()),
        );
        let varies = |key: &&String| {
            let differs = rows.iter().any(|row| row.label(key) != rows[0].label(key));
            *key == "graph" || (differs && !key.ends_with("_name"))
        };
        let default_metrics =
            IndexSet::<_>::from_iter(grid.rows.iter().flat_map(get_default_metrics));
        let metrics = match &grid.metrics[..] {
            [] => default_metrics.into_iter().map(|&metric| metric.to_owned()).collect(),
            chosen => chosen.to_vec(),
        };
        Self { axes: keys.into_iter().filter(varies).cloned().collect(), metrics, rows, grid }
    }

    /// The published figure for a metric of a row.
    pub fn get_published(&self, row: &Row, metric: &str) -> Option<f64> {
        published::find_figure(self.grid.gcba_table?, &row.settings, metric)
    }

    /// A row's note: its failures, and any caveat about its published figures.
    pub fn format_note(&self, row: &Row) -> String {
        let failure =
            row.failures.first().map(|problem| format!("{} failed: {problem}", row.failures.len()));
        let caveat =
            self.grid.gcba_table.and_then(|table| published::find_caveat(table, &row.settings));
        Vec::from_iter(caveat.map(str::to_owned).into_iter().chain(failure)).join(" ")
    }

    /// A summary as JSON, with fractions between 0 and 1.
    pub fn to_json(&self) -> Value {
        let row = |row: &Row| {
            let map_metrics = |value: &dyn Fn(&str) -> Value| {
                Value::from_iter(self.metrics.iter().map(|name| (name, value(name))))
            };
            json!({
                "settings": row.settings,
                "seeds": Vec::from_iter(row.records.iter().map(|record| record.settings.seed)),
                "metrics": map_metrics(&|name| json!(row.estimate(name))),
                "published": map_metrics(&|name| json!(self.get_published(row, name))),
                "failures": row.failures,
            })
        };
        json!({
            "format": crate::experiment::FORMAT,
            "settings": { "title": self.grid.title, "seeds": self.grid.seeds },
            "metrics": {
                "rows": Vec::from_iter(self.rows.iter().map(row)),
                "robustness": self.list_robustness_curves(),
            },
        })
    }
}
