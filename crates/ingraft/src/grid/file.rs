//! The experiment file, and the cells that it expands to.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{InFile, ensure};
use crate::{Error, Result, Settings};

/// The maximum number of cells in one file.
const MAX_CELLS: usize = 100_000;
/// The settings whose single value is a list.
const LIST_SETTINGS: [&str; 4] = ["drop_edge", "drop_feature", "feature_columns", "edge_columns"];

type Keys = Map<String, Value>;

/// A chart of a grid's results. Rows that differ in anything else get a chart each.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
#[expect(missing_docs, reason = "`metric` is a metric's name, and the others are settings'")]
pub enum Chart {
    /// Lines over a setting, with the interval over seeds as a band.
    Curve { metric: String, x: String, series: Option<String> },
    /// Bars for each value of a setting.
    Bars { metric: String, x: String, series: Option<String> },
    /// A heat map over two settings.
    Heat { metric: String, x: String, y: String },
    /// The charts that each row's first run has by itself.
    Runs,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    title: Option<String>,
    #[serde(default)]
    about: String,
    seeds: Option<Vec<u64>>,
    #[serde(default)]
    metrics: Vec<String>,
    gcba_table: Option<u32>,
    #[serde(default)]
    settings: Keys,
    #[serde(default)]
    grid: Vec<Keys>,
    #[serde(default)]
    chart: Vec<Chart>,
}

/// An experiment file.
#[derive(Clone, Debug)]
pub struct Grid {
    /// The file as it was written.
    pub text: String,
    /// Its heading in a report.
    pub title: String,
    /// The description under the heading.
    pub about: String,
    /// The seeds that each row is run with.
    pub seeds: Vec<u64>,
    /// The columns of its table. A dot selects a nested metric.
    pub metrics: Vec<String>,
    /// The number of the table in GCBA's paper that it reproduces.
    pub gcba_table: Option<u32>,
    /// Its charts.
    pub charts: Vec<Chart>,
    /// The settings of each row, without a seed.
    pub rows: Vec<Settings>,
}

/// One run of a grid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    /// The settings of its row.
    pub row: Settings,
    /// Its seed.
    pub seed: u64,
}

impl Cell {
    /// The settings to run.
    pub fn to_settings(&self) -> Settings {
        Settings { seed: Some(self.seed), ..self.row.clone() }
    }
}

/// The values of `key` along its axis of the grid.
fn list_values(key: &str, value: &Value) -> Vec<Value> {
    let values = match value.as_array() {
        Some(values) if !LIST_SETTINGS.contains(&key) || values.iter().all(Value::is_array) => {
            values.clone()
        }
        _ => vec![value.clone()],
    };
    // Class, column and split names may be numeric.
    let is_name = key.ends_with("_class") || key.ends_with("_column") || key == "split";
    values
        .into_iter()
        .map(|value| if is_name && value.is_number() { value.to_string().into() } else { value })
        .collect()
}

/// Every combination of a block's values, with the last key changing fastest.
fn expand_block(block: &Keys) -> Result<Vec<Settings>, String> {
    let mut rows = vec![Keys::new()];
    for (key, value) in block {
        let values = list_values(key, value);
        if key == "seed" {
            return Err("give seeds at the top of the file, as seeds = [0, 1, 2]".to_owned());
        } else if values.is_empty() || rows.len() * values.len() > MAX_CELLS {
            return Err(format!("{key} makes no cells, or more than {MAX_CELLS}"));
        }
        for value in &values {
            Settings::deserialize(serde_json::json!({ key: value })).map_err(|problem| {
                let problem = problem.to_string();
                match problem.starts_with("unknown field") {
                    true => format!(
                        "no setting is called {key}; settings are named as the flags, with _ for -"
                    ),
                    false => format!("{key}: {problem}"),
                }
            })?;
        }
        let extend_row = |row: &Keys, value: &Value| {
            row.clone().into_iter().chain([(key.clone(), value.clone())]).collect()
        };
        rows =
            rows.iter().flat_map(|row| values.iter().map(|value| extend_row(row, value))).collect();
    }
    if !block.contains_key("command") {
        return Err(
            "a grid needs a command: train, backdoor, inject, evade, poison, scan, certify or audit".to_owned()
        );
    }
    rows.into_iter()
        .map(|row| Settings::deserialize(Value::Object(row)).map_err(|e| e.to_string()))
        .collect()
}

impl Grid {
    /// Parses the text of a file that is called `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let invalid = |problem: String| Error::Invalid(format!("{name}: {problem}"));
        let text = text.trim_start_matches('\u{feff}');
        let file: File = toml::from_str(text).map_err(|problem| {
            let before = problem.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            invalid(format!("line {}: {}", before.matches('\n').count() + 1, problem.message()))
        })?;
        let (mut rows, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for block in if file.grid.is_empty() { vec![Keys::new()] } else { file.grid } {
            let expanded = expand_block(&file.settings.clone().into_iter().chain(block).collect())
                .map_err(invalid)?;
            rows.extend(
                expanded.into_iter().filter(|row| seen.insert(serde_json::json!(row).to_string())),
            );
        }
        let mut seeds = file.seeds.unwrap_or(vec![0]);
        seeds.sort_unstable();
        seeds.dedup();
        ensure!(
            (1..=MAX_CELLS).contains(&(rows.len() * seeds.len())),
            Invalid,
            "{name}: give from 1 to {MAX_CELLS} cells"
        );
        rows.iter()
            .try_for_each(Settings::check_ranges)
            .map_err(|problem| invalid(problem.to_string()))?;
        let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
        let grid = Self {
            text: text.to_owned(),
            title: file.title.unwrap_or(stem.into_owned()),
            about: file.about,
            seeds,
            metrics: file.metrics,
            gcba_table: file.gcba_table,
            charts: file.chart,
            rows,
        };
        grid.check_charts().map_err(invalid)?;
        Ok(grid)
    }

    fn check_charts(&self) -> Result<(), String> {
        let axes = self.charts.iter().flat_map(|chart| match chart {
            Chart::Curve { x, series, .. } | Chart::Bars { x, series, .. } => {
                [Some(x), series.as_ref()]
            }
            Chart::Heat { x, y, .. } => [Some(x), Some(y)],
            Chart::Runs => [None, None],
        });
        let is_set =
            |key: &&String| self.rows.iter().any(|row| serde_json::json!(row).get(key).is_some());
        axes.flatten()
            .find(|key| !is_set(key))
            .map_or(Ok(()), |key| Err(format!("a chart is over {key}, which no grid sets")))
    }

    /// Reads a file.
    pub fn read_file(path: &Path) -> Result<Self> {
        Self::parse(&path.to_string_lossy(), &std::fs::read_to_string(path).in_file(path)?)
    }

    /// Restricts the grid to `graphs`, unless that is empty, and sets its seeds to `0..seeds`.
    pub fn apply_selection(mut self, graphs: &[String], seeds: Option<u64>) -> Result<Self> {
        let uses_graph = |row: &Settings, graph: &String| {
            row.graph.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(graph))
        };
        for graph in graphs {
            let is_used = self.rows.iter().any(|row| uses_graph(row, graph));
            ensure!(
                is_used,
                Invalid,
                "this experiment does not run on {graph:?}; --print shows its graphs"
            );
        }
        self.rows
            .retain(|row| graphs.is_empty() || graphs.iter().any(|graph| uses_graph(row, graph)));
        if let Some(count) = seeds {
            ensure!(
                (1..=1000).contains(&count),
                Invalid,
                "--seeds is {count}; give a number from 1 to 1000"
            );
            self.seeds = (0..count).collect();
        }
        Ok(self)
    }

    /// Every row with every seed, ordered by seed.
    pub fn cells(&self) -> Vec<Cell> {
        let list_cells = |seed| self.rows.iter().map(move |row| Cell { row: row.clone(), seed });
        self.seeds.iter().copied().flat_map(list_cells).collect()
    }
}
