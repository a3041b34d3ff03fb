//! Joins edges and node data by id.

use std::collections::HashMap;

use rayon::prelude::*;

use super::edges::{Edges, UndecidedRow};
use super::ids::Ids;
use super::nodes::NodeData;
use crate::graph::Id;
use crate::io::raw::RawGraph;
use crate::io::{Parsed, require};

/// Whether `id` is a number in `first..first + count`.
pub(super) fn is_in_range(id: &Id, first: i64, count: usize) -> bool {
    matches!(id, Id::Number(number) if (first..first + count as i64).contains(number))
}

/// The ids of `row_count` rows that have none: those of the node table's rows, or else numbers.
pub(super) fn infer_row_ids(
    row_count: usize,
    table_ids: &Ids,
    edges: &Edges,
    notes: &mut Vec<String>,
) -> Parsed<Ids> {
    let counts_from = |&first: &i64| {
        table_ids.iter().chain(edges.ids.iter()).all(|id| is_in_range(id, first, row_count))
    };
    let first = [0, 1].into_iter().find(counts_from);
    if table_ids.len() == row_count {
        require!(
            first.is_none() || table_ids.is_sorted(),
            "its rows may follow the node table's order or its ids, which differ; sort the table \
             by id, or give a table with an --id-column"
        );
        return Ok(table_ids.clone());
    }
    let first = first.ok_or(format!(
        "has {row_count} rows without ids, which match neither the node numbers nor the {} rows of \
         a node table; list the nodes in the same order with --nodes, or give an --id-column",
        table_ids.len()
    ))?;
    notes.extend((first == 1).then(|| "took the first row without an id for node 1".to_owned()));
    Ok((first..).take(row_count).map(Id::Number).collect())
}

/// Decides with the `known_nodes` whether the undecided first row is an edge.
pub(super) fn resolve_first_row(
    edges: &mut Edges,
    known_nodes: &Ids,
    notes: &mut Vec<String>,
) -> Parsed<()> {
    let Some(UndecidedRow { endpoints, alternative, is_likely_edge }) = edges.undecided.take()
    else {
        return Ok(());
    };
    let known_count = endpoints.iter().filter(|id| known_nodes.contains_id(id)).count();
    let [source, target] = endpoints;
    let is_header = known_count < 2
        && !known_nodes.is_empty()
        && edges.ids.iter().all(|id| known_nodes.contains_id(id));
    if is_likely_edge && !is_header || known_count > 0 && matches!(source, Id::Text(_)) {
        notes.extend(
            is_likely_edge.then(|| {
                "took the first row, 0 1, for an edge (--header true skips it)".to_owned()
            }),
        );
        let arc = (edges.add_node(source, 0), edges.add_node(target, 0));
        return edges.add_arc(arc, 1.0);
    }
    require!(
        is_header,
        "its first row, with {source} and {target}, may be {alternative} or an edge; give --header \
         true or --header false"
    );
    notes.push(format!(
        "took the first row of the edges, with {source} and {target}, for {alternative}"
    ));
    Ok(())
}

/// Fails if the endpoints do not fit the `known_nodes`. `locate` describes a row's position.
pub(super) fn check_endpoints(
    edges: &Edges,
    known_nodes: &Ids,
    has_features: bool,
    locate: impl Fn(usize) -> String,
    notes: &mut Vec<String>,
) -> Parsed<()> {
    let fold_case =
        |id: &Id| if let Id::Text(text) = id { Some(text.to_lowercase()) } else { None };
    let is_unknown = |(id, _): &(&Id, &usize)| !known_nodes.contains_id(id);
    let unknown = Vec::from_iter(edges.ids.iter().zip(&edges.first_positions).filter(is_unknown));
    if unknown.is_empty() {
        return Ok(());
    }
    let mut spellings =
        HashMap::<_, _>::from_iter(known_nodes.iter().filter_map(|id| Some((fold_case(id)?, id))));
    for &(id, &position) in &unknown {
        if let Some(other) = fold_case(id).and_then(|text| spellings.insert(text, id)) {
            return Err(format!(
                "{}: the ids {id} and {other} differ only in letter case; spell them alike, or if \
                 they are two nodes, list both in --nodes",
                locate(position)
            )
            .into());
        }
    }
    if !known_nodes.is_empty() {
        let (id, &position) = unknown[0];
        let node_count = known_nodes.len();
        let counts_from =
            |ids: &Ids, first| ids.iter().all(|id| is_in_range(id, first, node_count));
        let is_offset =
            |first| counts_from(&edges.ids, first) && counts_from(known_nodes, 1 - first);
        require!(
            !(edges.ids.len() == node_count && node_count > 2 && (is_offset(0) || is_offset(1))),
            "one of the edges and the node table counts from 0 and the other from 1; renumber one, \
             or add node {id} to --nodes"
        );
        require!(
            unknown.len() < edges.ids.len(),
            "shares no id with the node table; select its --id-column"
        );
        require!(
            !has_features,
            "{}: node {id} has no features; give it a row, or remove its edges",
            locate(position)
        );
        notes.push(format!("added {} nodes that only the edges name", unknown.len()));
    }
    Ok(())
}

/// The graph with the nodes of `table_ids` first, and then the others in id order. Every one of
/// `tables` has ids, and the first that has labels, features or splits supplies them.
pub(super) fn assemble_graph(edges: Edges, table_ids: &Ids, tables: Vec<NodeData>) -> RawGraph {
    let all_ids = tables
        .iter()
        .flat_map(|table| &table.ids)
        .flat_map(|ids| ids.iter())
        .chain(edges.ids.iter());
    let mut others = Vec::from_iter(all_ids.filter(|id| !table_ids.contains_id(id)).cloned());
    others.par_sort_unstable();
    others.dedup();
    let mut ids: Ids = table_ids.iter().cloned().chain(others).collect();
    if !table_ids.is_empty() && ids.iter().all(|id| is_in_range(id, 0, ids.len())) {
        ids = (0..).take(ids.len()).map(Id::Number).collect();
    }
    let map_to_nodes =
        |source: &Ids| Vec::from_iter(source.iter().map(|id| ids.get_index(id).unwrap_or(0)));
    let endpoint_nodes = map_to_nodes(&edges.ids);
    let mut arcs = edges.arcs;
    arcs.par_iter_mut().for_each(|(u, v)| (*u, *v) = (endpoint_nodes[*u], endpoint_nodes[*v]));
    let mut graph = RawGraph { weighted: edges.is_weighted, ..RawGraph::new(ids.len(), arcs) };
    for table in tables {
        let row_ids = table.ids.unwrap_or_default();
        let row_nodes = map_to_nodes(&row_ids);
        if graph.labels.is_empty() && !table.labels.is_empty() {
            graph.labels = vec![None; ids.len()];
            row_nodes
                .iter()
                .zip(table.labels)
                .for_each(|(&node, label)| graph.labels[node] = label);
        }
        if let (None, Some(features)) = (&graph.features, table.features) {
            let rows = Vec::from_iter(ids.iter().filter_map(|id| row_ids.get_index(id)));
            (graph.features, graph.schema) = (Some(features.select_rows(&rows)), table.schema);
        }
        let map_set = |set: Vec<usize>| set.into_iter().map(|row| row_nodes[row]).collect();
        graph.splits.extend(table.splits.into_iter().map(|sets| sets.map(map_set)));
    }
    graph.ids = Some(ids.into_list());
    graph
}
