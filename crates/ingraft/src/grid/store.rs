//! A grid's directory: a copy of its file, and one file for each cell.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Cell, Grid};
use crate::error::InFile;
use crate::experiment::{FORMAT, RECORD, REPORT};
use crate::graph::encode_hex;
use crate::io::{DirectoryLock, ensure_generated, replace_file};
use crate::{Record, Result};

const GRID: &str = "grid.toml";
const CELLS: &str = "cells";
/// The files that summarise a grid.
pub const TABLES: [&str; 3] = [REPORT, "results.csv", "results.tex"];

/// The outcome of a cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The version of this layout.
    pub format: u32,
    /// The cell.
    pub cell: Cell,
    /// Its record, or why it failed.
    #[serde(flatten, with = "Outcome")]
    pub outcome: Result<Record, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Result<Record, String>")]
#[expect(clippy::large_enum_variant, reason = "it only names the variants of Result")]
enum Outcome {
    #[serde(rename = "record")]
    Ok(Record),
    #[serde(rename = "error")]
    Err(String),
}

/// The directory of one experiment. Several processes may fill it concurrently.
#[derive(Clone, Debug)]
pub struct Store {
    directory: PathBuf,
    /// Prevents another grid from replacing `grid.toml` while this one runs.
    _usage_lock: Option<Arc<DirectoryLock>>,
}

fn compute_hash(value: impl Serialize) -> String {
    encode_hex(&Sha256::digest(serde_json::json!(value).to_string())[..8])
}

/// The name of an entry in `directory` that belongs to neither `grid` nor an earlier version of it.
/// `text` is the copy of `grid` to store, and `stored` the copy that is there.
fn find_conflict(
    directory: &Path,
    (grid, text): (&Grid, &str),
    stored: Option<&Grid>,
) -> Option<&'static str> {
    let exists = |name: &&str| directory.join(name).symlink_metadata().is_ok();
    let is_replaceable = |stored: &Grid| {
        // Without cells, the file is the user's and not a copy.
        stored.title == grid.title && exists(&CELLS) && !DirectoryLock::has_users(directory)
    };
    match stored {
        Some(stored) if stored.text == text || is_replaceable(stored) => {
            Some(RECORD).filter(exists)
        }
        _ => [GRID, CELLS, RECORD].into_iter().chain(TABLES).find(exists),
    }
}

impl Store {
    /// Makes `directory` the store of `grid`. It may hold an earlier version of the same
    /// experiment, whose file is then kept in `cells/`.
    pub fn create(directory: &Path, grid: &Grid) -> Result<Self> {
        // A file without a title is named after itself, so its copy needs an explicit title.
        let text = match Grid::parse(GRID, &grid.text)?.title == grid.title {
            true => grid.text.clone(),
            false => format!("title = {}\n{}", toml::Value::from(&*grid.title), grid.text),
        };
        fs::create_dir_all(directory).in_file(directory)?;
        let _write_lock = DirectoryLock::lock_for_writing(directory)?;
        let (grid_path, cell_directory) = (directory.join(GRID), directory.join(CELLS));
        let stored = Grid::read_file(&grid_path).ok();
        if let Some(name) = find_conflict(directory, (grid, &text), stored.as_ref()) {
            return Err(format!(
                "already holds a {name} that is not from this experiment; choose another --out"
            ))
            .in_file(directory);
        }
        ensure_generated(directory, &TABLES)?;
        if stored.as_ref().is_none_or(|stored| stored.text != text) {
            if let Some(stored) = stored {
                let backup = format!("grid-{}.toml", compute_hash(&stored.text));
                replace_file(&cell_directory.join(backup), |file| {
                    file.write_all(stored.text.as_bytes())
                })?;
            }
            replace_file(&grid_path, |file| file.write_all(text.as_bytes()))?;
        }
        fs::create_dir_all(&cell_directory).in_file(&cell_directory)?;
        let usage_lock = Arc::new(DirectoryLock::register_user(directory)?);
        Ok(Self { directory: directory.to_owned(), _usage_lock: Some(usage_lock) })
    }

    /// The store in `directory`, with its grid, if there is one.
    pub fn open_existing(directory: &Path) -> Result<Option<(Self, Grid)>> {
        let (store, grid_path) =
            (Self { directory: directory.to_owned(), _usage_lock: None }, directory.join(GRID));
        grid_path.exists().then(|| Ok((store, Grid::read_file(&grid_path)?))).transpose()
    }

    /// Whether a grid has started in `directory`.
    pub(crate) fn exists_in(directory: &Path) -> bool {
        [GRID, CELLS].iter().all(|name| directory.join(name).exists())
    }

    /// The file of a cell. `identity` is what else its result depends on; a failure has none.
    fn get_cell_path(&self, cell: &Cell, identity: Option<&serde_json::Value>) -> PathBuf {
        let end = identity.map_or("failed".to_owned(), compute_hash);
        self.directory.join(CELLS).join(format!("{}-{end}.json", compute_hash(cell)))
    }

    /// Whether the cell is done for this `identity`. If so, that result is now the one reported.
    pub(crate) fn touch_if_finished(&self, cell: &Cell, identity: &serde_json::Value) -> bool {
        let path = self.get_cell_path(cell, Some(identity));
        let is_complete =
            fs::read(&path).is_ok_and(|bytes| serde_json::from_slice::<Entry>(&bytes).is_ok());
        is_complete
            && File::options()
                .append(true)
                .open(path)
                .and_then(|file| file.set_modified(SystemTime::now()))
                .is_ok()
    }

    /// Stores the outcome of a cell.
    pub fn write_entry(&self, cell: &Cell, outcome: Result<Record, String>) -> Result<()> {
        let identity = outcome.as_ref().ok().map(Record::compute_identity);
        let (path, entry) = (
            self.get_cell_path(cell, identity.as_ref()),
            Entry { format: FORMAT, cell: cell.clone(), outcome },
        );
        replace_file(&path, |file| Ok(serde_json::to_writer_pretty(file, &entry)?))?;
        match self.get_cell_path(cell, None) {
            failure if failure != path && failure.exists() => {
                fs::remove_file(&failure).in_file(&failure)
            }
            _ => Ok(()),
        }
    }

    /// Every entry, the most recent first.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let files = self.directory.join(CELLS).read_dir().into_iter().flatten().flatten();
        let mut paths = Vec::from_iter(
            files
                .map(|file| file.path())
                .filter(|path| path.extension().is_some_and(|end| end == "json")),
        );
        paths.sort_by_cached_key(|path| {
            std::cmp::Reverse(path.metadata().and_then(|file| file.modified()).ok())
        });
        paths
            .iter()
            .map(|path| serde_json::from_slice(&fs::read(path).in_file(path)?).in_file(path))
            .collect()
    }
}
