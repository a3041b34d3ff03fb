//! The Planetoid layout (Yang, Cohen and Salakhutdinov 2016): pickles named `ind.<name>.<part>`.
//!
//! `allx` and `ally` describe the first nodes in order. Row i of `tx` and `ty` describes the node
//! on line i of `test.index`. A node in neither, as 15 of CiteSeer's are, has no features and no
//! label. `x` and `y` repeat the rows of the training nodes.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use ingraft_tensor::Csr;

use super::archive::read_bytes;
use super::directory::create_inventory;
use super::inventory::{ReadContext, Unused};
use super::pickle::Pickle;
use super::raw::RawGraph;
use super::{Parsed, require};
use crate::Result;
use crate::error::InFile;
use crate::graph::{Id, Role, limits};

/// The files that are required.
pub(super) const PARTS: [&str; 6] = ["allx", "ally", "graph", "test.index", "tx", "ty"];
/// The sizes of the public split. The first applies where the file `y` is absent.
const TRAINING_NODES_PER_CLASS: usize = 20;
const VALIDATION_NODES: usize = 500;

fn decode_features(bytes: &[u8]) -> Parsed<Arc<Csr>> {
    let pickle = Pickle::from_bytes(bytes)?;
    Ok(pickle.decode_matrix(pickle.root)?.into_features()?.to_sparse())
}

fn decode_labels(bytes: &[u8]) -> Parsed<Vec<Option<Id>>> {
    Pickle::from_bytes(bytes).and_then(|pickle| pickle.decode_matrix(pickle.root)?.into_labels())
}

fn decode_arcs(bytes: &[u8]) -> Parsed<Vec<(usize, usize)>> {
    let (pickle, mut arcs) = (Pickle::from_bytes(bytes)?, Vec::new());
    for &[key, neighbours] in pickle.get_entries(pickle.root)? {
        let node = pickle.decode_index(key)?;
        arcs.extend(pickle.decode_indices(neighbours)?.into_iter().map(|other| (node, other)));
        // Only a pickle that refers to one list repeatedly can hold more arcs than bytes.
        require!(
            arcs.len() <= bytes.len(),
            "nodes share their neighbour lists; the file is damaged"
        );
    }
    Ok(arcs)
}

fn parse_test_nodes(bytes: &[u8]) -> Parsed<Vec<usize>> {
    let lines =
        str::from_utf8(bytes)?.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let parse_line = |(text, line): (&str, usize)| {
        text.parse().map_err(|_| format!("line {line} is not a node index").into())
    };
    lines.filter(|(text, _)| !text.is_empty()).map(parse_line).collect()
}

/// The `<name>` that the Planetoid files among `file_names` share.
fn find_graph_name(file_names: &[String]) -> Parsed<String> {
    let names = file_names.iter().filter_map(|file| {
        PARTS.iter().find_map(|part| file.strip_circumfix("ind.", part)?.strip_suffix('.'))
    });
    match Vec::from_iter(BTreeSet::from_iter(names))[..] {
        [name] => Ok(name.to_owned()),
        [] => Err("holds no Planetoid files (ind.<name>.graph and others)".into()),
        ref names => Err(format!(
            "holds several graphs ({}); put each in its own directory",
            names.join(", ")
        )
        .into()),
    }
}

/// The graph whose `features` and `labels` list the first nodes, and then the `test_nodes`.
fn assemble_graph(
    features: [Arc<Csr>; 2],
    labels: [Vec<Option<Id>>; 2],
    test_nodes: &[usize],
    arcs: Vec<(usize, usize)>,
) -> Parsed<RawGraph> {
    let [first, second] = &features;
    require!(
        first.cols() == second.cols()
            && first.rows() == labels[0].len()
            && [second.rows(), labels[1].len()] == [test_nodes.len(); 2],
        "the sizes of allx, ally, tx, ty and test.index disagree; download them again"
    );
    let row_nodes = Vec::from_iter((0..first.rows()).chain(test_nodes.iter().copied()));
    let node_count = row_nodes.iter().max().map_or(0, |last| last.saturating_add(1));
    limits::check_listed(node_count, row_nodes.len())?;
    let (mut graph, mut has_row) = (RawGraph::new(node_count, arcs), vec![false; node_count]);
    graph.labels = vec![None; node_count];
    for (&node, label) in row_nodes.iter().zip(labels.into_iter().flatten()) {
        require!(!has_row[node], "test.index gives node {node} a second row");
        (has_row[node], graph.labels[node]) = (true, label);
    }
    let rows = Csr::stack_rows(&[first, second]);
    let entries = rows.iter_entries().map(|(row, column, value)| (row_nodes[row], column, value));
    graph.features = Some(Csr::from_entries((node_count, rows.cols()), entries).into());
    Ok(graph)
}

pub(super) fn read_graph(directory: &Path, context: &mut ReadContext) -> Result<RawGraph> {
    let mut inventory = create_inventory(directory, context)?;
    let name = find_graph_name(&inventory.names).in_file(directory)?;
    let get_path = |part: &str| directory.join(format!("ind.{name}.{part}"));
    macro_rules! read_part {
        ($part:literal, $decode:ident) => {
            read_bytes(&get_path($part))
                .and_then(|bytes| $decode(&bytes))
                .in_file(&get_path($part))?
        };
    }
    let features = [read_part!("allx", decode_features), read_part!("tx", decode_features)];
    let labels = [read_part!("ally", decode_labels), read_part!("ty", decode_labels)];
    let mut test_nodes = read_part!("test.index", parse_test_nodes);
    let train_count = match get_path("y").exists() {
        true => read_part!("y", decode_labels).len(),
        false => TRAINING_NODES_PER_CLASS * BTreeSet::from_iter(labels[0].iter().flatten()).len(),
    };
    let validation_end = labels[0].len().min(train_count + VALIDATION_NODES);
    let mut graph = assemble_graph(features, labels, &test_nodes, read_part!("graph", decode_arcs))
        .in_file(directory)?;
    if train_count < validation_end {
        test_nodes.sort_unstable();
        graph.splits.push([
            (0..train_count).collect(),
            (train_count..validation_end).collect(),
            test_nodes,
        ]);
    }
    for (role, parts) in [
        (Role::Edges, &["graph"][..]),
        (Role::Features, &["allx", "tx"]),
        (Role::Labels, &["ally", "ty"]),
        (Role::Split, &["x", "y", "test.index"]),
    ] {
        for part in parts {
            let is_part = |_, file: &str| directory.join(file) == get_path(part);
            inventory.assign_unique(role, "--ignore", is_part).in_file(directory)?;
        }
    }
    inventory.report_roles(context, |_, _| Unused::Note).in_file(directory).map(|()| graph)
}
