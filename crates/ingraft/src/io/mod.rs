//! Reading and writing graphs: one file for each format, and the registry of named data sets.

mod archive;
mod array;
mod array_set;
mod atomic;
mod attributes;
mod cell;
mod directory;
mod download;
mod generated;
mod gml;
mod graphml;
mod inflate;
mod inventory;
mod labels;
mod lock;
mod mat;
mod matrix_market;
mod names;
mod node_sets;
mod npy;
mod npz;
mod ogb;
mod options;
mod panic_guard;
mod pickle;
mod planetoid;
mod raw;
mod read;
mod reddit;
mod registry;
mod sparse;
mod split;
mod table;
mod text;

use std::path::{Path, PathBuf};

use ingraft_tensor::Matrix;

pub(crate) use atomic::{Staging, replace_file, write_new};
pub(crate) use generated::ensure_generated;
pub(crate) use lock::DirectoryLock;
pub(crate) use npy::{NpzWriter, write_npy};
pub(crate) use npz::{write_dataset, write_triggers};
pub use options::{DecimalMark, EdgeFormat, Imputation, ReadOptions, Separator};
pub use raw::RawGraph;
pub use read::{from_npz, read_dataset};
pub use split::read_split;
pub(crate) use split::write_split;
pub(crate) use table::write_csv;

use crate::error::InFile;
use crate::graph::Dataset;
use crate::{Error, Progress, Result};

/// The result of parsing a file's content. The caller adds the file's name to an error.
type Parsed<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Fails a parse with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err(format!($($message)+).into()),
        }
    };
}
use require;

const TABLE_EXTENSIONS: [&str; 13] = [
    "csv", "tsv", "txt", "tab", "dat", "edges", "edgelist", "adjlist", "cites", "content",
    "parquet", "pq", "xlsx",
];

fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// A file name's stem and its extension in lower case, ignoring a final `.gz` or `.zip`. A number
/// after the last dot, as in `cora_0.05`, is no extension.
fn split_file_name(path: &Path) -> (String, String) {
    let split_last = |name: &str| match name.rsplit_once('.') {
        Some((stem, extension)) if extension.starts_with(char::is_alphabetic) => {
            (stem.to_owned(), extension.to_lowercase())
        }
        _ => (name.to_owned(), String::new()),
    };
    let (stem, extension) = split_last(&get_file_name(path));
    if ["gz", "zip"].contains(&extension.as_str()) { split_last(&stem) } else { (stem, extension) }
}

fn get_stem(path: &Path) -> String {
    split_file_name(path).0
}

fn get_extension(path: &Path) -> String {
    split_file_name(path).1
}

/// Loads a graph from a file, a directory or a data set's name.
///
/// A name is looked up in `$INGRAFT_DATA/<name>/`, then in the user's cache, and then downloaded.
/// It is refused if the working directory has another graph of that name.
pub fn load_dataset(source: &str, options: &ReadOptions, progress: &Progress) -> Result<Dataset> {
    let path = Path::new(source);
    match registry::find_entry(source) {
        Some(entry)
            if path.exists()
                && !entry.is_search_directory(path)
                && read::holds_graph(path, options) =>
        {
            Err(Error::Invalid(format!(
                "{source} is both a data set and a graph in this directory; give ./{source} for \
                 yours, or rename it to get the data set"
            )))
        }
        Some(entry) => {
            inventory::ReadContext::new(options).check_options()?;
            entry.load_dataset(progress)
        }
        None if path.exists() => progress.run_stage("loading", || read_dataset(path, options)),
        None => {
            let names = registry::list_names().join(", ");
            Err(format!("no such file or directory; give a path, or one of the data sets {names}"))
                .in_file(path)
        }
    }
}

/// Whether `source` is the name of a data set, as opposed to a path.
pub(crate) fn is_named_dataset(source: &str) -> bool {
    registry::find_entry(source).is_some()
}

/// Downloads a named data set unless it is cached, and returns its directory.
pub fn fetch_dataset(name: &str, progress: &Progress) -> Result<PathBuf> {
    let describe_unknown = || {
        let names = registry::list_names().join(", ");
        Error::Invalid(format!("no data set is called {name:?}; choose one of {names}"))
    };
    registry::find_entry(name).ok_or_else(describe_unknown)?.fetch_files(progress)
}

/// Reads a matrix from a `.npy` file.
pub(crate) fn read_matrix(path: &Path) -> Result<Matrix> {
    npy::read_array(path).and_then(|value| value.into_array()?.to_matrix()).in_file(path)
}

/// Writes a graph as a `.npz` file or, at a path with no extension, as a directory of tables. It
/// never replaces a file that has other content.
pub fn save_dataset(dataset: &Dataset, path: &Path) -> Result<()> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    match extension.to_str() {
        Some("npz") => write_new(path, |file| write_dataset(file, dataset)),
        _ if extension.is_empty() || path.is_dir() => table::write_tables(dataset, path),
        _ => Err(Error::Invalid("give --out a .npz file, or a directory for tables".into())),
    }
}
