//! The raw directory of an Open Graph Benchmark data set for node prediction (Hu et al. 2020).
//!
//! `raw/` has tables without headers, in which a node is its row, and `split/<name>/` has lists.

use std::path::{Path, PathBuf};

use ingraft_tensor::Matrix;

use super::cell::{is_missing, parse_id};
use super::directory::create_inventory;
use super::inventory::{ReadContext, Unused};
use super::raw::RawGraph;
use super::text::read_text;
use super::{Parsed, get_file_name, require};
use crate::Result;
use crate::error::InFile;
use crate::graph::{Role, limits};

/// The table called `name` in `directory`, gzipped or not.
pub(super) fn find_table(directory: &Path, name: &str) -> Option<PathBuf> {
    let paths = ["csv.gz", "csv"].map(|extension| directory.join(format!("{name}.{extension}")));
    paths.into_iter().find(|path| path.exists())
}

/// Every cell of a table in row order, and the column count. An empty line is a row, because pandas
/// writes a missing label as one.
fn read_cells<T>(path: &Path, parse_cell: impl Fn(&str) -> Parsed<T>) -> Result<(Vec<T>, usize)> {
    let (text, mut values) = (read_text(path).in_file(path)?, Vec::new());
    let width = text.lines().next().map_or(1, |line| line.split(',').count());
    for (line, number) in text.lines().zip(1..) {
        let mut parse_line = || -> Parsed<()> {
            let start = values.len();
            for cell in line.split(',') {
                values.push(parse_cell(cell.trim_matches([' ', '"']))?);
            }
            let cell_count = values.len() - start;
            require!(cell_count == width, "has {cell_count} cells, expected {width}");
            Ok(())
        };
        parse_line().map_err(|error| format!("line {number}: {error}")).in_file(path)?;
    }
    Ok((values, width))
}

fn read_indices(path: &Path, expected_width: usize) -> Result<Vec<usize>> {
    let (values, width) = read_cells(path, |cell| {
        Ok(cell.parse().map_err(|_| format!("{cell:?} is not a node index"))?)
    })?;
    match width == expected_width || values.is_empty() {
        true => Ok(values),
        false => Err(format!("has {width} columns, expected {expected_width}")).in_file(path),
    }
}

fn require_table(directory: &Path, name: &str) -> Result<PathBuf> {
    find_table(directory, name).ok_or(format!("has no {name}.csv.gz")).in_file(directory)
}

fn read_splits(directory: &Path) -> Result<Vec<[Vec<usize>; 3]>> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()).filter(|path| path.is_dir()));
    paths.sort();
    let read_split = |path: &PathBuf| {
        let [train, validation, test] =
            ["train", "valid", "test"].map(|set| read_indices(&require_table(path, set)?, 1));
        Ok([train?, validation?, test?])
    };
    paths.iter().map(read_split).collect()
}

pub(super) fn read_graph(directory: &Path, context: &mut ReadContext) -> Result<RawGraph> {
    let mut inventory = create_inventory(directory, context)?;
    let mut assign_table = |name: &str, role| {
        let path = find_table(directory, name)?;
        let is_table = |_, file: &str| file == get_file_name(&path);
        inventory.assign_unique(role, "--ignore", is_table).ok()?.map(|_| path)
    };
    let [_, _, _, feature_path, label_path] = [
        ("num-node-list", Role::Metadata),
        ("num-edge-list", Role::Metadata),
        ("edge", Role::Edges),
        ("node-feat", Role::Features),
        ("node-label", Role::Labels),
    ]
    .map(|(name, role)| assign_table(name, role));
    let count_path = require_table(directory, "num-node-list")?;
    let endpoints = read_indices(&require_table(directory, "edge")?, 2)?;
    let &[node_count] = &read_indices(&count_path, 1)?[..] else {
        return Err("lists several graphs; ingraft classifies the nodes of one")
            .in_file(&count_path);
    };
    limits::check_listed(node_count, endpoints.len()).in_file(&count_path)?;
    let arcs = endpoints.as_chunks().0.iter().map(|&[source, target]| (source, target));
    let mut graph = RawGraph::new(node_count, arcs.collect());
    if let Some(path) = feature_path {
        let (values, width) = read_cells(&path, |cell| {
            Ok(cell.parse::<f64>().map_err(|_| format!("{cell:?} is not a number"))? as f32)
        })?;
        graph.features = Some(Matrix::from_slice(values.len() / width, width, &values).into());
    }
    if let Some(path) = label_path {
        let (labels, width) =
            read_cells(&path, |cell| (!is_missing(cell)).then(|| parse_id(cell)).transpose())?;
        graph.labels = (width == 1)
            .then_some(labels)
            .ok_or("gives each node several labels")
            .in_file(&path)?;
    }
    graph.splits = read_splits(&directory.join("../split"))?;
    inventory.report_roles(context, |_, _| Unused::Note).in_file(directory).map(|()| graph)
}
