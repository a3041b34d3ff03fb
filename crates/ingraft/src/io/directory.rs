//! The role of each file in a directory that holds one graph.

use std::path::{Path, PathBuf};

use super::array::NamedArray;
use super::inventory::{Inventory, ReadContext, Unused};
use super::names::{has_word_prefix, is_one_of, parse_set_name};
use super::raw::RawGraph;
use super::table::{NodeFiles, list_partitions};
use super::{Parsed, TABLE_EXTENSIONS, get_extension, get_file_name, get_stem, npy, split};
use crate::Result;
use crate::error::InFile;
use crate::graph::{Id, Role};

/// The entries of `directory` that are not hidden, in order.
pub(super) fn create_inventory(directory: &Path, context: &mut ReadContext) -> Result<Inventory> {
    let entries = directory.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut names = Vec::from_iter(
        entries.in_file(directory)?.iter().map(|entry| get_file_name(&entry.path())),
    );
    // `~$` starts the lock file of an open workbook.
    names.retain(|name| !name.starts_with('.') && !name.starts_with("~$"));
    names.sort();
    let source = get_file_name(&std::path::absolute(directory).in_file(directory)?);
    Ok(Inventory::new(&source, "file", names, context))
}

/// Whether `path` has a format that may hold part of a graph, and no documentation's name.
fn is_data_file(path: &Path) -> bool {
    const OTHER_EXTENSIONS: [&str; 4] = ["json", "npy", "npz", "mtx"];
    const DOCUMENT_WORDS: [&str; 9] =
        ["readme", "licen", "meta", "config", "manifest", "schema", "info", "notes", "release"];
    let extension = get_extension(path);
    let has_format = match path.is_dir() {
        true => !list_partitions(path).is_empty(),
        false => TABLE_EXTENSIONS.iter().chain(&OTHER_EXTENSIONS).any(|known| *known == extension),
    };
    let is_document =
        has_word_prefix(&get_stem(path), &DOCUMENT_WORDS) && infer_role(path).is_none();
    has_format && !is_document
}

/// The role that the name of `path` suggests.
fn infer_role(path: &Path) -> Option<Role> {
    let (stem, extension) = (get_stem(path), get_extension(path));
    let has_text = |parts: &[&str]| parts.iter().any(|part| stem.to_lowercase().contains(part));
    let is_edges = has_word_prefix(&stem, &["edge", "links", "adj", "relationships"])
        || has_text(&["edges", "edgelist"]);
    Some(match extension.as_str() {
        "cites" | "edges" | "edgelist" | "adjlist" => Role::Edges,
        "content" => Role::Nodes,
        _ if is_edges && has_word_prefix(&stem, &["feat", "attr", "label"]) => Role::Weight,
        _ if is_edges => Role::Edges,
        _ if has_text(&["split"]) || parse_set_name(&stem).is_some() => Role::Split,
        // Geom-GCN's single table is called out1_node_feature_label.
        _ if has_text(&["feat"]) && has_text(&["label"]) => Role::Nodes,
        _ if has_text(&["label", "target", "class"]) || is_one_of(&stem, &["y"]) => Role::Labels,
        _ if has_text(&["feat"]) || is_one_of(&stem, &["x", "attr", "attrs"]) => Role::Features,
        _ if has_text(&["node", "vertices", "vertex"]) => Role::Nodes,
        _ => return None,
    })
}

/// The files of a graph.
pub(super) struct GraphFiles {
    pub edges: PathBuf,
    pub node_files: NodeFiles,
    /// `.npz` or JSON files of whole splits, and `.npy` files of single sets.
    split_paths: Vec<PathBuf>,
}

impl GraphFiles {
    pub fn has_edge_file(directory: &Path) -> bool {
        let mut paths =
            directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        paths.any(|path| is_data_file(&path) && infer_role(&path) == Some(Role::Edges))
    }

    /// Assigns the files of `directory`. Those that the options name take precedence.
    pub fn from_directory(directory: &Path, context: &mut ReadContext) -> Result<Self> {
        let inventory = create_inventory(directory, context)?;
        Self::assign_roles(directory, inventory, context).in_file(directory)
    }

    fn assign_roles(
        directory: &Path,
        mut inventory: Inventory,
        context: &mut ReadContext,
    ) -> Parsed<Self> {
        let paths = Vec::from_iter(inventory.names.iter().map(|name| directory.join(name)));
        let is_data = Vec::from_iter(paths.iter().map(|path| is_data_file(path)));
        let roles = Vec::from_iter(
            paths.iter().zip(&is_data).map(|(path, &is_data)| infer_role(path).filter(|_| is_data)),
        );
        let mut files = NodeFiles::from_options(context);
        for (role, path) in [
            (Role::Nodes, &mut files.nodes),
            (Role::Labels, &mut files.labels),
            (Role::Features, &mut files.features),
        ] {
            let Some(path) = path else { continue };
            // A bare name refers to a file in the directory, unless the working directory has it.
            if !path.exists() && directory.join(&path).exists() {
                *path = directory.join(&path);
            }
            let is_given = |index: usize, _: &str| {
                same_file::is_same_file(&paths[index], &path).unwrap_or(false)
            };
            inventory.assign_unique(role, "--ignore", is_given)?;
        }
        let is_alone = inventory.find_unassigned(|index, _| is_data[index]).len() == 1;
        let mut assign_file =
            |role: Role, flag: &str, predicate: &dyn Fn(usize) -> bool| -> Parsed<_> {
                let index = inventory
                    .assign_unique(role, flag, |index, _| is_data[index] && predicate(index))?;
                Ok(index.map(|index| paths[index].clone()))
            };
        let edges = assign_file(Role::Edges, "its path as GRAPH", &|index| {
            is_alone || roles[index] == Some(Role::Edges)
        })?;
        let edges = edges
            .ok_or("holds no file with \"edges\" or \"adj\" in its name; give the graph's file")?;
        let is_table = |index: usize| {
            !["json", "npy", "npz", "mtx"].contains(&get_extension(&paths[index]).as_str())
        };
        let has_given_nodes = files.nodes.is_some();
        if !has_given_nodes {
            files.nodes =
                assign_file(Role::Nodes, "--nodes", &|index| roles[index] == Some(Role::Nodes))?;
        }
        // A table of labels, such as MUSAE's `target.csv`, is the node table where there is no other.
        if files.nodes.is_none() && files.labels.is_none() {
            files.nodes = assign_file(Role::Nodes, "--nodes", &|index| {
                roles[index] == Some(Role::Labels) && is_table(index)
            })?;
        }
        if files.labels.is_none() && !(has_given_nodes && context.options.label_column.is_some()) {
            files.labels =
                assign_file(Role::Labels, "--labels", &|index| roles[index] == Some(Role::Labels))?;
        }
        if files.features.is_none() {
            let is_index_lists =
                |index: usize| roles[index].is_none() && get_extension(&paths[index]) == "json";
            files.features = match assign_file(Role::Features, "--features", &|index| {
                roles[index] == Some(Role::Features)
            })? {
                None => assign_file(Role::Features, "--features", &is_index_lists)?,
                named => named,
            };
        }
        let is_split = |index: usize| roles[index] == Some(Role::Split);
        let is_single_set = |index: usize| parse_set_name(&get_stem(&paths[index])).is_some();
        files.split = assign_file(Role::Split, "--ignore for the others", &|index| {
            is_split(index) && is_table(index) && !is_single_set(index)
        })?;
        let split_indices =
            inventory.find_unassigned(|index, _| is_split(index) && !is_table(index));
        split_indices
            .iter()
            .try_for_each(|&index| inventory.assign_role(index, Role::Split).map(drop))?;

        inventory.report_roles(context, |index, _| match roles[index] {
            Some(Role::Split) => Unused::Resembles(Role::Split, "--split, as a .npz or JSON file"),
            None if is_data[index] && files.nodes.is_none() && is_table(index) => {
                Unused::Resembles(Role::Nodes, "--nodes")
            }
            None if is_data[index] && files.features.is_none() && !is_table(index) => {
                Unused::Resembles(Role::Features, "--features or --labels")
            }
            _ => Unused::Note,
        })?;
        let split_paths = split_indices.into_iter().map(|index| paths[index].clone()).collect();
        Ok(Self { edges, node_files: files, split_paths })
    }

    /// Adds the splits in the directory's files to `graph`.
    pub fn add_splits(&self, graph: &mut RawGraph) -> Result<()> {
        let mut sets = Vec::new();
        let is_positional =
            |ids: &&[Id]| ids.iter().zip(0..).all(|(id, index)| *id == Id::Number(index));
        let ids = graph.ids.as_deref().filter(|ids| !is_positional(ids));
        for path in &self.split_paths {
            if get_extension(path) == "npy" {
                let (name, path) = (get_stem(path), path.clone());
                let load = Box::new(move || npy::read_array(&path));
                sets.push(NamedArray { name, shape: Vec::new(), is_boolean: false, load });
            } else {
                graph.splits.extend(split::read_split_file(path, graph.nodes, ids).in_file(path)?);
            }
        }
        if !sets.is_empty() {
            graph
                .splits
                .extend(split::decode_splits(sets, graph.nodes).in_file(&self.split_paths[0])?);
        }
        Ok(())
    }
}
