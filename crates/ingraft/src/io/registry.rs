//! The data sets that can be named instead of a path.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use super::download::{ExpectedFile, download_files};
use super::{ReadOptions, planetoid};
use crate::error::InFile;
use crate::graph::Dataset;
use crate::{Progress, Result};

pub(super) struct Entry {
    name: &'static str,
    /// The one file, or none for a directory of Planetoid files.
    file: Option<&'static str>,
    /// The address of the directory that holds the files; on GitHub, at a fixed commit.
    origin: &'static str,
    /// The literature reads this set's counts or weights as present or absent.
    binarize: bool,
}

macro_rules! github {
    ($path:literal) => {
        concat!("https://raw.githubusercontent.com/", $path)
    };
}

const PLANETOID: Entry = Entry {
    name: "",
    file: None,
    origin: github!("kimiyoung/planetoid/af6abf468a772cc055bec88c52e4d6f51b7c37e3/data"),
    binarize: false,
};
const LANE: &str = github!("xhuang31/LANE/93afd69f23dc5160694dbf0fa212b2b02b3d6e41");

static ENTRIES: [Entry; 8] = [
    Entry { name: "cora", ..PLANETOID },
    Entry { name: "citeseer", ..PLANETOID },
    Entry { name: "pubmed", ..PLANETOID },
    Entry {
        name: "dblp",
        file: Some("dblp.npz"),
        origin: github!("EdisonLeeeee/GraphData/e766147ccf09e2e29ea449a4029482c21a93aa7d/datasets"),
        binarize: true,
    },
    Entry { name: "blogcatalog", file: Some("BlogCatalog.mat"), origin: LANE, binarize: true },
    Entry { name: "flickr", file: Some("Flickr.mat"), origin: LANE, binarize: true },
    Entry {
        name: "polblogs",
        file: Some("polblogs.npz"),
        origin: github!(
            "danielzuegner/gnn-meta-attack/982d900d05f19f0bd061b8d4988310bd7baa5f91/data"
        ),
        binarize: false,
    },
    Entry {
        name: "reddit",
        file: Some("reddit.zip"),
        origin: "https://data.dgl.ai/dataset",
        binarize: false,
    },
];

pub(super) fn find_entry(name: &str) -> Option<&'static Entry> {
    ENTRIES.iter().find(|entry| entry.name.eq_ignore_ascii_case(name))
}

pub(super) fn list_names() -> Vec<&'static str> {
    ENTRIES.iter().map(|entry| entry.name).collect()
}

/// An environment variable, unless it is empty.
fn get_variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

impl Entry {
    fn list_files(&self) -> Vec<ExpectedFile> {
        let names = match self.file {
            Some(file) => vec![file.to_owned()],
            None => planetoid::PARTS.map(|part| format!("ind.{}.{part}", self.name)).into(),
        };
        let checksums =
            || include_str!("checksums.txt").lines().filter_map(|line| line.split_once("  "));
        let expected_file = |name: String| {
            let sha256 = checksums().find(|&(_, file)| file == name).map(|(sha256, _)| sha256);
            (name, sha256)
        };
        names.into_iter().map(expected_file).collect()
    }

    fn get_configured_directory(&self) -> Option<PathBuf> {
        get_variable("INGRAFT_DATA").map(|root| Path::new(&root).join(self.name))
    }

    fn get_cache_directory(&self) -> Result<PathBuf> {
        let home = etcetera::choose_base_strategy()
            .map_err(|_| "no home directory to keep it in; set INGRAFT_DATA");
        Ok(home.in_file(self.name.as_ref())?.cache_dir().join("ingraft").join(self.name))
    }

    /// Whether `path` is one of the two directories that are searched for it.
    pub fn is_search_directory(&self, path: &Path) -> bool {
        let directories =
            self.get_configured_directory().into_iter().chain(self.get_cache_directory());
        let mut directories = directories.flat_map(std::fs::canonicalize);
        path.canonicalize().is_ok_and(|path| directories.any(|directory| directory == path))
    }

    /// The directory with its files: `$INGRAFT_DATA/<name>`, or else the cache, which is filled
    /// first.
    pub fn fetch_files(&self, progress: &Progress) -> Result<PathBuf> {
        let files = self.list_files();
        let count_present =
            |directory: &Path| files.iter().filter(|file| directory.join(&file.0).exists()).count();
        if let Some(directory) =
            self.get_configured_directory().filter(|directory| count_present(directory) > 0)
        {
            return Ok(directory);
        }
        let directory = self.get_cache_directory()?;
        if count_present(&directory) < files.len() {
            let mirror = |root: std::ffi::OsString| {
                format!("{}/{}", root.to_string_lossy().trim_end_matches('/'), self.name)
            };
            let origin = get_variable("INGRAFT_MIRROR").map_or(self.origin.to_owned(), mirror);
            download_files(&origin, &files, &directory, progress)?;
        }
        Ok(directory)
    }

    pub fn load_dataset(&self, progress: &Progress) -> Result<Dataset> {
        let mut path = self.fetch_files(progress)?;
        path.extend(self.file);
        let dataset = progress
            .run_stage("loading", || super::read_dataset(&path, &ReadOptions::default()))?;
        let numbers = (0..dataset.classes().len()).map(|class| class.to_string()).collect();
        let mut dataset = dataset.with_class_names(numbers);
        dataset.name = self.name.to_owned();
        if self.binarize {
            let graph = dataset.graph().with_features(dataset.graph().features().to_binary())?;
            dataset = dataset.with_graph(graph, &[]);
            dataset.notes.push("set every non-zero feature to 1".to_owned());
        }
        Ok(dataset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reddit_lacks_a_checksum() {
        let unchecked = ENTRIES.iter().flat_map(Entry::list_files).filter(|file| file.1.is_none());
        assert_eq!(Vec::from_iter(unchecked.map(|file| file.0)), ["reddit.zip"]);
    }
}
