//! Repeats a stored record, and compares the new record with it.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Experiment, FORMAT, Record, Settings, Supplied, load_unless_supplied};
use crate::error::{InFile, ensure};
use crate::graph::{Dataset, Summary};
use crate::{Error, Progress, Result};

/// The most characters of a value that a message quotes.
const MAX_QUOTED_LENGTH: usize = 60;

/// The first value in `expected` that `actual` lacks or has changed.
struct Difference<'a> {
    path: String,
    expected: &'a Value,
    actual: &'a Value,
}

/// Keys that only `actual` has are ignored, since a later version may add some.
fn find_difference<'a>(expected: &'a Value, actual: &'a Value) -> Option<Difference<'a>> {
    let prefix_path =
        |prefix: String, inner: Difference<'a>| Difference { path: prefix + &inner.path, ..inner };
    match (expected, actual) {
        (Value::Object(entries), Value::Object(_)) => entries.iter().find_map(|(key, value)| {
            Some(prefix_path(format!(".{key}"), find_difference(value, &actual[key])?))
        }),
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            items.iter().zip(others).enumerate().find_map(|(index, (item, other))| {
                Some(prefix_path(format!("[{index}]"), find_difference(item, other)?))
            })
        }
        _ => (expected != actual).then(|| Difference { path: String::new(), expected, actual }),
    }
}

fn describe_difference(expected: &Value, actual: &Value) -> Option<String> {
    let Difference { path, expected, actual } = find_difference(expected, actual)?;
    let [expected, actual] = [expected, actual].map(|value| {
        let text = value.to_string();
        match text.char_indices().nth(MAX_QUOTED_LENGTH) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        }
    });
    Some(format!("{} was {expected} and is {actual}", path.trim_start_matches('.')))
}

/// Fails if the `actual` hash of an input is not the `expected` one, which `--{kind}-sha256` gave.
pub(super) fn ensure_hash(kind: &str, name: &str, expected: &str, actual: &str) -> Result<()> {
    ensure!(
        expected == actual,
        Invalid,
        "{name} has changed: its SHA-256 is {actual}, and --{kind}-sha256 is {expected}"
    );
    Ok(())
}

/// Fails if the graph that `settings` names is no longer the `expected` one.
fn ensure_same_graph(settings: &Settings, expected: &Summary, actual: &Summary) -> Result<()> {
    if expected.sha256 == actual.sha256 {
        return Ok(());
    }
    let sources = [&settings.graph, &settings.nodes, &settings.features, &settings.labels];
    let source = match Vec::from_iter(sources.into_iter().flatten().cloned()).join(" with ") {
        source if source.is_empty() => actual.name.clone(),
        source => source,
    };
    let [expected_counts, actual_counts] = [expected, actual].map(|graph| {
        let Summary { nodes, edges, features, class_sizes, .. } = graph;
        json!({ "nodes": nodes, "edges": edges, "features": features, "class_sizes": class_sizes })
    });
    let detail = describe_difference(&expected_counts, &actual_counts).unwrap_or_else(|| {
        "its counts are the same, so an edge, a feature or a label differs".into()
    });
    Err(Error::Invalid(format!(
        "the graph {source} has changed ({detail}): its SHA-256 is {}, and the record's is {}",
        actual.sha256, expected.sha256
    )))
}

impl Record {
    /// Reads a `result.json`, or the record in a grid's cell.
    pub fn read_file(path: &Path) -> Result<Self> {
        let parse_content = |bytes: Vec<u8>| {
            let content: Value = serde_json::from_slice(&bytes)?;
            Self::deserialize(content.get("record").unwrap_or(&content))
        };
        let record = parse_content(std::fs::read(path).in_file(path)?)
            .map_err(|problem| format!("is not the record of a run: {problem}"))
            .in_file(path)?;
        if record.format > FORMAT {
            let problem = format!("has format {}; upgrade ingraft to read it", record.format);
            return Err(problem).in_file(path);
        }
        Ok(record)
    }

    /// The first value of this record that `repeated` does not reproduce, with the likely cause.
    pub fn describe_mismatch(&self, repeated: &Self) -> Option<String> {
        let [expected, actual] = [self, repeated].map(|record| {
            // Results first, since they are what a reader asks about.
            let Self { metrics, runs, settings, graph, .. } = record;
            let runs = Vec::from_iter(runs.iter().map(|run| json!({ "metrics": run.metrics })));
            json!({ "metrics": metrics, "runs": runs, "settings": settings, "graph": graph })
        });
        let difference = describe_difference(&expected, &actual)?;
        let cause = if (&self.version, &self.revisions) != (&repeated.version, &repeated.revisions)
        {
            format!("ingraft's methods have changed since version {} wrote it", self.version)
        } else if self.settings.precision != repeated.settings.precision {
            "this device lacks the record's precision".to_owned()
        } else if self.graph != repeated.graph {
            "the graph's names or metadata have changed".to_owned()
        } else if self.settings.runs_external_code() {
            "your own code has changed or is not deterministic, or the processor differs".to_owned()
        } else {
            "the bytes are the same only on the same kind of processor, and with the same node ids"
                .to_owned()
        };
        Some(format!("the record was not reproduced: {difference}; {cause}"))
    }
}

impl Experiment {
    /// Plans the run of `record` again. It fails if the hash of an input has changed. What
    /// [was in memory](Record::list_memory_inputs) must be given as `graph` or in `supplied`.
    pub fn from_record(
        record: &Record,
        graph: Option<Dataset>,
        supplied: Supplied,
        progress: &Progress,
    ) -> Result<Self> {
        let settings = &record.settings;
        let mut missing = record.list_memory_inputs();
        let available = supplied.list_named_inputs(settings);
        missing.retain(|&kind| !available.contains(&kind) && (kind != "graph" || graph.is_none()));
        ensure!(
            missing.is_empty(),
            Invalid,
            "this run had inputs in memory; repeat it in Python with ingraft.repeat(record, {})",
            Vec::from_iter(missing.iter().map(|kind| format!("{kind}=..."))).join(", ")
        );
        let dataset = load_unless_supplied(settings, graph, progress)?;
        // Before planning, which would fail on a changed graph with a less helpful message.
        let summary = dataset.clone().limit_nodes(settings.subgraph).compute_summary();
        ensure_same_graph(settings, &record.graph, &summary)?;
        Self::with(settings, dataset, supplied)
    }
}
