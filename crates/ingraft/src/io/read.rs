//! Selects the reader for a file, a directory or an archive.

use std::io::Cursor;
use std::path::Path;

use super::archive::{Archive, extract_archive, read_bytes};
use super::array_set::{ArraySet, build_edges};
use super::directory::GraphFiles;
use super::inventory::ReadContext;
use super::table::{self, NodeFiles, Rows};
use super::{
    Parsed, RawGraph, ReadOptions, TABLE_EXTENSIONS, get_extension, get_file_name, get_stem, gml,
    graphml, mat, matrix_market, npy, npz, ogb, pickle, planetoid, reddit, text,
};
use crate::error::InFile;
use crate::graph::{Dataset, limits};
use crate::{Error, Result};

const UNKNOWN_FORMAT: &str = "has an unknown format; give .csv, .tsv, .txt, .parquet, .xlsx, \
                              .graphml, .gml, .mtx, .npy, .npz, .mat, .pt or .zip";

/// The graph in a file of arrays, or `None` for any other format.
fn read_array_file(path: &Path, context: &mut ReadContext) -> Parsed<Option<RawGraph>> {
    let arrays = match get_extension(path).as_str() {
        "npz" => npz::list_arrays(Archive::open_content(path)?)?,
        "pt" | "pth" => pickle::list_torch_arrays(Archive::open_content(path)?)?,
        "mat" => mat::list_arrays(&read_bytes(path)?)?,
        "npy" => {
            let graph = build_edges(npy::read_array(path)?, &get_stem(path))?;
            limits::check_listed(graph.nodes, graph.arcs.len())?;
            return Ok(Some(graph));
        }
        "mtx" => {
            return RawGraph::from_adjacency(&matrix_market::parse_matrix(&text::read_text(
                path,
            )?)?)
            .map(Some);
        }
        _ => return Ok(None),
    };
    ArraySet::new(&get_file_name(path), arrays, context).read_graph(context).map(Some)
}

/// The edge table, and the node table if the same file has one.
fn open_tables(
    path: &Path,
    files: &NodeFiles,
    context: &mut ReadContext,
) -> Parsed<(Rows, Option<Rows>)> {
    let [edges, nodes] = match get_extension(path).as_str() {
        "graphml" | "xml" => graphml::read_tables(path, context)?,
        "gml" => gml::read_tables(path, context)?,
        "xlsx" => return table::read_graph_sheets(path, files.nodes.is_none(), context),
        extension
            if extension.is_empty() || TABLE_EXTENSIONS.contains(&extension) || path.is_dir() =>
        {
            return Ok((table::open_table(path, context)?, None));
        }
        _ => return Err(UNKNOWN_FORMAT.into()),
    };
    Ok((edges, Some(nodes)))
}

/// The graph whose edges are at `path`. Without `files`, the options name the node data.
fn read_file(
    path: &Path,
    files: Option<&NodeFiles>,
    context: &mut ReadContext,
) -> Result<RawGraph> {
    let graph = read_array_file(path, context).in_file(path)?;
    let given_files = NodeFiles::from_options(context);
    let files = files.unwrap_or(&given_files);
    match graph {
        Some(graph) if files.is_empty() => Ok(graph),
        Some(graph) => table::extend_graph(path, graph, files, context),
        None => table::read_graph(
            path,
            open_tables(path, files, context).in_file(path)?,
            files,
            context,
        ),
    }
}

fn read_directory(path: &Path, context: &mut ReadContext) -> Result<RawGraph> {
    let mut ogb_directories = [path.join("raw"), path.to_owned()].into_iter();
    let is_planetoid_file =
        |entry: std::fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"ind.");
    if let Some(directory) =
        ogb_directories.find(|raw| ogb::find_table(raw, "num-node-list").is_some())
    {
        ogb::read_graph(&directory, context)
    } else if path.read_dir().in_file(path)?.flatten().any(is_planetoid_file) {
        planetoid::read_graph(path, context)
    } else if reddit::FILES.iter().any(|file| path.join(file).exists()) {
        reddit::read_graph(path, context).in_file(path)
    } else if !table::list_partitions(path).is_empty() {
        read_file(path, None, context)
    } else {
        let files = GraphFiles::from_directory(path, context)?;
        let mut graph = read_file(&files.edges, Some(&files.node_files), context)?;
        files.add_splits(&mut graph).map(|()| graph)
    }
}

/// Reads a `.zip` whose name does not show the format of its content.
fn read_archive(path: &Path, context: &mut ReadContext) -> Result<RawGraph> {
    if Archive::open_file(path).in_file(path)?.has_member(reddit::FILES[0]) {
        return reddit::read_graph(path, context).in_file(path);
    }
    let temporary = tempfile::tempdir().in_file(path)?;
    let directory = temporary.path().join(get_file_name(path));
    std::fs::create_dir(&directory).in_file(path)?;
    let root = extract_archive(path, &directory).in_file(path)?;
    let graph = if root.is_dir() {
        read_directory(&root, context)
    } else {
        read_file(&root, None, context)
    };
    graph.map_err(|mut error| {
        if let Error::File { path: member, .. } = &mut error
            && let Ok(relative) = member.strip_prefix(&directory)
        {
            *member = path.join(relative);
        }
        error
    })
}

fn finish_dataset(
    mut graph: RawGraph,
    name: &str,
    path: &Path,
    mut context: ReadContext,
) -> Result<Dataset> {
    context.mark_used(if graph.labels.is_empty() { &[] } else { &["missing_labels"] });
    context.check_options()?;
    graph.missing_labels = context.options.missing_labels.clone();
    graph.notes.extend(context.notes);
    let mut dataset = graph.into_dataset(name).in_file(path)?;
    dataset.inputs = context.inputs.into();
    Ok(dataset)
}

/// Reads a graph from a file or a directory, in the format that its name shows.
pub fn read_dataset(path: &Path, options: &ReadOptions) -> Result<Dataset> {
    let mut context = ReadContext::new(options);
    let is_zip = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zip"));
    let graph = match () {
        _ if path.is_dir() => read_directory(path, &mut context),
        _ if is_zip && get_extension(path).is_empty() => read_archive(path, &mut context),
        _ => read_file(path, None, &mut context),
    }?;
    finish_dataset(graph, &get_stem(&std::path::absolute(path).in_file(path)?), path, context)
}

/// Whether `path` is a graph of the user's, even a malformed one.
pub(super) fn holds_graph(path: &Path, options: &ReadOptions) -> bool {
    GraphFiles::has_edge_file(path) || read_dataset(path, options).is_ok()
}

/// Reads a graph from the content of a `.npz` file.
pub fn from_npz(name: &str, bytes: Vec<u8>, options: &ReadOptions) -> Result<Dataset> {
    let (mut context, path) = (ReadContext::new(options), Path::new(name));
    let arrays = Archive::new(Cursor::new(bytes)).and_then(npz::list_arrays).in_file(path)?;
    let graph = ArraySet::new(name, arrays, &mut context).read_graph(&mut context).in_file(path)?;
    finish_dataset(graph, name, path, context)
}
