//! Writes a run's directory, without overwriting the files of another run.

use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::defense::{CertifiedModel, CertifiedPredictions};
use crate::error::InFile;
use crate::experiment::{Artifact, compute_identity, tabulate_predictions};
use crate::graph::{Dataset, encode_hex};
use crate::grid::{Comparison, Store, TABLES};
use crate::io::{DirectoryLock, ensure_generated};
use crate::io::{
    NpzWriter, Staging, replace_file, write_csv, write_dataset, write_new, write_npy, write_split,
    write_triggers,
};
use crate::report::AuditComparison;
use crate::{Command, Experiment, Record, Result, Run, report};

pub use crate::experiment::{RECORD, REPORT};

/// The file that holds a `bounded-logits` classifier.
pub const CERTIFIED_MODEL: &str = "certified.safetensors";
/// The file that holds the verdicts of an audit or a comparison as JUnit XML.
pub const JUNIT: &str = "junit.xml";
/// The file that holds their summary in Markdown.
pub const SUMMARY: &str = "summary.md";
const AUDIT_REPORTS: [&str; 3] = [REPORT, JUNIT, SUMMARY];
const VICTIM_TABLE: &str = "nodes.csv";
const ARTIFACTS: [&str; 13] = [
    "graph.npz",
    "poisoned.npz",
    "split.npz",
    "encoder.safetensors",
    "classifier.safetensors",
    "trigger.npy",
    "predictions.npz",
    "cleaned.npz",
    "predictions.csv",
    "triggers.npz",
    VICTIM_TABLE,
    CERTIFIED_MODEL,
    "perturbed.npz",
];

impl Artifact {
    /// Its name in a run's directory.
    pub fn file_name(&self) -> &'static str {
        ARTIFACTS[match self {
            Self::Graph(_) => 0,
            Self::Poisoned(_) => 1,
            Self::Split(..) => 2,
            Self::Encoder(_) => 3,
            Self::Classifier(_) => 4,
            Self::Trigger(_) => 5,
            Self::Predictions(_) => 6,
            Self::Cleaned(_) => 7,
            Self::PredictionTable(_) => 8,
            Self::Triggers(..) => 9,
            Self::VictimTable(_) => 10,
            Self::CertifiedModel(_) => 11,
            Self::Perturbed(_) => 12,
            Self::File(name, _) => return name,
        }]
    }

    /// The content of its file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = io::Cursor::new(Vec::new());
        self.write_content(&mut bytes).in_file(self.file_name().as_ref())?;
        Ok(bytes.into_inner())
    }

    /// The artifact with that content, if a run can have a file of that name.
    pub fn from_bytes(name: &str, bytes: Vec<u8>) -> Option<Self> {
        ARTIFACTS.into_iter().find(|&known| known == name).map(|name| Self::File(name, bytes))
    }

    fn write_content(&self, mut writer: impl Write + Seek) -> io::Result<()> {
        match self {
            Self::File(_, bytes) => writer.write_all(bytes),
            Self::Graph(dataset)
            | Self::Poisoned(dataset)
            | Self::Perturbed(dataset)
            | Self::Cleaned(dataset) => write_dataset(writer, dataset),
            Self::Split(split, sets, numbers) => write_split(writer, split, sets, numbers),
            Self::Predictions(arrays) => {
                let mut archive = NpzWriter::new(writer);
                arrays.iter().try_for_each(|(name, values)| archive.write_indices(name, values))?;
                archive.finish_archive()
            }
            Self::Triggers(victims, rows) => write_triggers(writer, victims, rows),
            Self::PredictionTable(rows) | Self::VictimTable(rows) => {
                write_csv(writer, rows.iter().cloned())
            }
            Self::Encoder(encoder) => encoder.write_safetensors(writer),
            Self::Classifier(classifier) => classifier.write_safetensors(writer),
            Self::CertifiedModel(model) => model.write_safetensors(writer),
            Self::Trigger(row) => write_npy(writer, &[row.cols()], row.as_slice().iter().copied()),
        }
    }
}

/// `runs/<command>-<graph>-<hash>`, which no other run has.
pub fn default_directory(experiment: &Experiment) -> PathBuf {
    let (settings, graph) = (experiment.get_settings(), experiment.get_graph_summary());
    let hash = encode_hex(&Sha256::digest(compute_identity(settings, graph).to_string())[..4]);
    let name: String =
        graph.name.chars().take(40).map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
    Path::new("runs").join(format!("{}-{name}-{hash}", settings.command))
}

/// `runs/<command>-<graph>-<hash>-repeat`, which leaves the original's files as they are.
pub fn get_repetition_directory(experiment: &Experiment) -> PathBuf {
    let mut path = default_directory(experiment).into_os_string();
    path.push("-repeat");
    path.into()
}

/// The files that are written from the record of a run of `command`.
fn list_report_names(command: Command) -> &'static [&'static str] {
    if command == Command::Audit { &AUDIT_REPORTS } else { &[REPORT] }
}

fn write_report_file(name: &str, writer: &mut impl Write, record: &Record) -> io::Result<()> {
    match name {
        JUNIT => report::write_junit(writer, record),
        SUMMARY => report::write_markdown(writer, record),
        _ => report::write_html(writer, record),
    }
}

fn ensure_no_conflict<'a>(
    directory: &Path,
    command: Command,
    identity: &Value,
    parts: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    let is_same_run = |stored: Record| {
        [stored.compute_planned_identity(), stored.compute_identity()].contains(identity)
    };
    if Record::read_file(&directory.join(RECORD)).is_ok_and(is_same_run) {
        return ensure_generated(directory, list_report_names(command));
    }
    if Store::exists_in(directory) {
        return Err("already holds a grid; choose another --out").in_file(directory);
    }
    match [RECORD]
        .into_iter()
        .chain(list_report_names(command).iter().copied())
        // A graph's own table has this name too, and only `evade` would replace it.
        .chain(
            ARTIFACTS.into_iter().filter(|&name| name != VICTIM_TABLE || command == Command::Evade),
        )
        .chain(parts)
        .find(|name| directory.join(name).symlink_metadata().is_ok())
    {
        Some(name) => {
            Err(format!("already holds a {name} that is not from this run; choose another --out"))
                .in_file(directory)
        }
        None => Ok(()),
    }
}

/// Fails, before any work is done, if [`save`] would refuse `directory` or could not write to it.
pub fn check_directory(experiment: &Experiment, directory: &Path) -> Result<()> {
    let (identity, parts) = (
        compute_identity(experiment.get_settings(), experiment.get_graph_summary()),
        experiment.list_part_names(),
    );
    ensure_no_conflict(
        directory,
        experiment.get_settings().command,
        &identity,
        parts.iter().map(String::as_str),
    )?;
    Staging::new(directory).map(drop)
}

fn stage_run(staging: &mut Staging, subdirectory: &Path, run: &Run) -> Result<()> {
    for (name, part) in &run.parts {
        stage_run(staging, &subdirectory.join(name), part)?;
    }
    for artifact in &run.artifacts {
        staging.write_file(&subdirectory.join(artifact.file_name()), |file| {
            artifact.write_content(file)
        })?;
    }
    for name in list_report_names(run.record.settings.command) {
        staging.write_file(&subdirectory.join(name), |file| {
            write_report_file(name, file, &run.record)
        })?;
    }
    staging.write_file(&subdirectory.join(RECORD), |file| {
        serde_json::to_writer_pretty(&mut *file, &run.record)?;
        writeln!(file)
    })
}

/// Writes all of a run's files. They appear together, and replace only those of the same run.
pub fn save(run: &Run, directory: &Path) -> Result<()> {
    let mut staging = Staging::new(directory)?;
    stage_run(&mut staging, Path::new(""), run)?;
    let parts = run.parts.iter().map(|(name, _)| name.as_str());
    staging.commit_checked(|| {
        ensure_no_conflict(
            directory,
            run.record.settings.command,
            &run.record.compute_identity(),
            parts,
        )
    })
}

/// [`save`] for a repetition. It replaces a record only if it reproduces that record.
pub fn save_repetition(run: &Run, directory: &Path) -> Result<()> {
    let stored = Record::read_file(&directory.join(RECORD));
    match stored.ok().and_then(|stored| stored.describe_mismatch(&run.record)) {
        Some(mismatch) => Err(format!("holds other results, so choose another --out; {mismatch}"))
            .in_file(directory),
        None => save(run, directory),
    }
}

/// The record in `path`, which is a run's directory or the record's file.
pub fn read_record(path: &Path) -> Result<Record> {
    Record::read_file(&if path.is_dir() { path.join(RECORD) } else { path.to_owned() })
}

/// `runs/comparison-<hash>`, which no other comparison has.
pub fn get_comparison_directory(comparison: &AuditComparison) -> PathBuf {
    let hash = Sha256::digest(serde_json::json!(comparison).to_string());
    Path::new("runs").join(format!("comparison-{}", encode_hex(&hash[..4])))
}

/// Writes the report, the JUnit results and the summary of `comparison`. It never replaces other content.
pub fn save_comparison(comparison: &AuditComparison, directory: &Path) -> Result<()> {
    let mut staging = Staging::new(directory)?;
    staging.write_file(REPORT.as_ref(), |file| report::write_comparison_html(file, comparison))?;
    staging.write_file(JUNIT.as_ref(), |file| report::write_comparison_junit(file, comparison))?;
    staging
        .write_file(SUMMARY.as_ref(), |file| report::write_comparison_markdown(file, comparison))?;
    staging.commit_new()
}

/// Writes the `predictions` of `model` for `dataset` as a table, by the user's ids. With an
/// `edge_count`, a column says which nodes are certified against that many edges anywhere. It never
/// replaces other content.
pub fn save_predictions(
    model: &CertifiedModel,
    dataset: &Dataset,
    predictions: &CertifiedPredictions,
    edge_count: Option<usize>,
    path: &Path,
) -> Result<()> {
    let (predicted, radii) = (predictions.get_predicted(), predictions.get_radii());
    let sets = Vec::from_iter(edge_count.map(|count| {
        let verdicts = predictions.certify_edges(count);
        ("certified_any_edge", Vec::from_iter((0..verdicts.len()).filter(|&node| verdicts[node])))
    }));
    let rows = tabulate_predictions(dataset, model.get_classes(), predicted, Some(radii), &sets);
    write_new(path, |file| write_csv(file, rows.into_iter()))
}

/// Writes the report of the grid or of the single run in `directory`, from its records alone.
pub fn write_report(directory: &Path) -> Result<()> {
    let [html, csv, tex] = TABLES.map(|name| directory.join(name));
    let _lock = DirectoryLock::lock_for_writing(directory)?;
    let record_path = directory.join(RECORD);
    if record_path.exists() && !Store::exists_in(directory) {
        let record = Record::read_file(&record_path)?;
        let names = list_report_names(record.settings.command);
        ensure_generated(directory, names)?;
        return names.iter().try_for_each(|name| {
            replace_file(&directory.join(name), |file| write_report_file(name, file, &record))
        });
    }
    let (store, grid) = Store::open_existing(directory)?
        .ok_or("holds no result.json and no grid.toml")
        .in_file(directory)?;
    ensure_generated(directory, &TABLES)?;
    let comparison = Comparison::new(grid, store.entries()?);
    replace_file(&csv, |file| report::write_grid_csv(file, &comparison))?;
    replace_file(&tex, |file| report::write_grid_latex(file, &comparison))?;
    replace_file(&html, |file| report::write_grid_html(file, &comparison))
}
