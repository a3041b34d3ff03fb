//! A graph as a directory of `edges.csv`, `nodes.csv` and a file of features.

use std::io::{self, Write};
use std::path::Path;

use crate::Result;
use crate::graph::{Dataset, FeatureKind, Features, Split};
use crate::io::cell::escape_formula;
use crate::io::{Staging, sparse, write_npy};

/// Writes rows of text that a spreadsheet takes as text.
pub(crate) fn write_csv(
    writer: impl Write,
    rows: impl Iterator<Item = Vec<String>>,
) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(writer);
    rows.into_iter()
        .try_for_each(|row| writer.write_record(row.iter().map(|cell| escape_formula(cell))))?;
    writer.flush()
}

pub(in crate::io) fn write_tables(dataset: &Dataset, directory: &Path) -> Result<()> {
    let (graph, mut staging) = (dataset.graph(), Staging::new(directory)?);
    let id = |node: usize| dataset.get_id(node).to_string();
    let edges = graph.iter_edges().map(|(u, v)| vec![id(u), id(v)]);
    let header = vec!["source".to_owned(), "target".to_owned()];
    staging.write_file("edges.csv".as_ref(), |file| {
        write_csv(file, [header].into_iter().chain(edges))
    })?;

    let names = |sets: &[Vec<usize>; 3]| {
        let mut names = vec![""; graph.nodes()];
        sets.iter()
            .zip(Split::SETS)
            .for_each(|(set, name)| set.iter().for_each(|&node| names[node] = name));
        names
    };
    let splits = Vec::from_iter(dataset.splits().iter().map(names));
    let header = ["id", "label"].map(str::to_owned).into_iter();
    let header = header.chain((0..splits.len()).map(|number| format!("split_{number}"))).collect();
    let nodes = dataset.labels().iter().enumerate().map(|(node, label)| {
        let label = label.map_or_default(|class| dataset.classes()[class].clone());
        [id(node), label]
            .into_iter()
            .chain(splits.iter().map(|names| names[node].to_owned()))
            .collect()
    });
    staging.write_file("nodes.csv".as_ref(), |file| {
        write_csv(file, [header].into_iter().chain(nodes))
    })?;

    match graph.features() {
        _ if graph.kind() == FeatureKind::None => {}
        Features::Sparse(rows) => {
            staging.write_file("features.npz".as_ref(), |file| sparse::write_matrix(file, rows))?
        }
        Features::Dense(rows) => staging.write_file("features.npy".as_ref(), |file| {
            write_npy(file, &[rows.rows(), rows.cols()], rows.matrix().as_slice().iter().copied())
        })?,
    }
    staging.commit_new()
}
