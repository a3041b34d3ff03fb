//! A graph from its edges and the files of node data that go with them.

mod adjacency;
mod delimited;
mod edge_layout;
mod edges;
mod encoding;
mod frame;
mod id_column;
mod ids;
mod integer_pairs;
mod join;
mod node_files;
mod nodes;
mod numbers;
mod open;
mod parquet;
mod row;
mod rows;
mod split_columns;
mod workbook;
mod write;

use std::path::{Path, PathBuf};

use super::inventory::ReadContext;
use super::raw::{RawGraph, describe_zero_weights};
use super::{EdgeFormat, Parsed, TABLE_EXTENSIONS, get_extension, require};
use crate::Result;
use crate::error::InFile;
use crate::graph::{Id, Role};
use edges::Edges;
use ids::Ids;
use nodes::{NodeData, Request};
pub(super) use open::open_table;
pub(super) use parquet::list_partitions;
pub(super) use rows::{ColumnType, Rows};
pub(super) use workbook::read_graph_sheets;
pub(crate) use write::write_csv;
pub(super) use write::write_tables;

/// The paths of the node data that goes with a file of edges.
#[derive(Default)]
pub(super) struct NodeFiles {
    pub nodes: Option<PathBuf>,
    pub labels: Option<PathBuf>,
    pub features: Option<PathBuf>,
    /// A table of ids and set names.
    pub split: Option<PathBuf>,
}

impl NodeFiles {
    /// The files that the options name. An option that selected an array is not a file.
    pub fn from_options(context: &mut ReadContext) -> Self {
        let options = context.options;
        let [nodes, labels, features] = [
            ("nodes", &options.nodes),
            ("labels", &options.labels),
            ("features", &options.features),
        ]
        .map(|(name, value)| value.as_ref().filter(|_| !context.is_used(name)).map(PathBuf::from));
        Self { nodes, labels, features, split: None }
    }

    pub fn is_empty(&self) -> bool {
        [&self.nodes, &self.labels, &self.features, &self.split].iter().all(|path| path.is_none())
    }

    /// Reads each file, or the node table `embedded` in the file at `edge_path`.
    fn read_all(
        &self,
        (edge_path, embedded): (&Path, Option<Rows>),
        edges: &Edges,
        context: &mut ReadContext,
    ) -> Result<Vec<(PathBuf, NodeData)>> {
        context.mark_used(&["nodes", "labels", "features"]);
        let options = context.options;
        let is_table = |path: &PathBuf| {
            path.is_dir() || TABLE_EXTENSIONS.contains(&get_extension(path).as_str())
        };
        let has_given_columns =
            options.feature_columns.is_some() || options.categorical_columns.is_some();
        if has_given_columns && self.features.as_ref().is_some_and(|path| !is_table(path)) {
            let error =
                "holds the features, so --feature-columns and --categorical-columns do not apply";
            return Err(error).in_file(self.features.as_deref().unwrap_or(edge_path));
        }
        let mut tables = Vec::<(PathBuf, NodeData)>::new();
        let create_request = |role, tables: &[(PathBuf, NodeData)]| Request {
            role,
            needs_labels: role != Role::Split
                && (role != Role::Nodes || self.labels.is_none())
                && tables.iter().all(|table| table.1.labels.is_empty()),
            needs_features: role == Role::Features
                || role == Role::Nodes && self.features.is_none(),
        };
        match embedded {
            Some(rows) if self.nodes.is_some() => {
                context.notes.push(format!("ignored {} for --nodes", rows.source))
            }
            Some(rows) => {
                let data =
                    NodeData::read_table(rows, create_request(Role::Nodes, &[]), edges, context);
                tables.push((edge_path.to_owned(), data.in_file(edge_path)?));
            }
            None => {}
        }
        let paths = [&self.nodes, &self.labels, &self.features, &self.split];
        for (path, role) in
            paths.into_iter().zip([Role::Nodes, Role::Labels, Role::Features, Role::Split])
        {
            let Some(path) = path else { continue };
            let data = NodeData::read_file(path, create_request(role, &tables), edges, context);
            tables.push((path.clone(), data.in_file(path)?));
        }
        Ok(tables)
    }
}

/// Joins `edges`, which were read from `rows` unless they come from an array, with the `tables`.
fn join_tables(
    (path, rows): (&Path, Option<&Rows>),
    mut edges: Edges,
    mut tables: Vec<(PathBuf, NodeData)>,
    notes: &mut Vec<String>,
) -> Result<RawGraph> {
    let has_ids = |table: &&NodeData| table.ids.is_some();
    let reference = tables.iter().map(|table| &table.1).find(has_ids);
    let reference_ids = reference.and_then(|table| table.ids.clone()).unwrap_or_default();
    // A matrix has no ids of its own, so a table of all its nodes may number them from 1.
    let node_count = edges.ids.len();
    let counts_from = |ids: &Ids, first| {
        ids.len() == node_count && ids.iter().all(|id| join::is_in_range(id, first, node_count))
    };
    if edges.has_all_nodes && counts_from(&edges.ids, 0) && counts_from(&reference_ids, 1) {
        edges.ids = edges
            .ids
            .iter()
            .map(|id| if let Id::Number(n) = id { Id::Number(n + 1) } else { id.clone() })
            .collect();
        notes.push("took the first row of the adjacency matrix for node 1".to_owned());
    }
    for (table_path, table) in &mut tables {
        if table.ids.is_none() {
            table.ids = Some(
                join::infer_row_ids(table.row_count, &reference_ids, &edges, notes)
                    .in_file(table_path)?,
            );
        }
        let unknown_id = table
            .ids
            .iter()
            .flat_map(|ids| ids.iter())
            .find(|id| edges.has_all_nodes && !edges.ids.contains_id(id));
        if let Some(id) = unknown_id {
            return Err(format!(
                "lists node {id}, which is not among the graph's {node_count} nodes"
            ))
            .in_file(table_path);
        }
    }
    let listed_ids = Ids::from_iter(
        tables.iter().flat_map(|table| &table.1.ids).flat_map(|ids| ids.iter().cloned()),
    );
    let feature_table = tables.iter().find(|table| table.1.features.is_some());
    if let Some((feature_path, NodeData { ids: Some(ids), .. })) = feature_table
        && let Some(id) = listed_ids.iter().find(|id| !ids.contains_id(id))
    {
        return Err(format!("has no features for node {id}")).in_file(feature_path);
    }
    let mut check_edges = || {
        join::resolve_first_row(&mut edges, &listed_ids, notes)?;
        rows.map_or(Ok(()), |rows| edges.check_placeholders(&listed_ids, rows, notes))?;
        let locate =
            |position| rows.map_or("the edges".to_owned(), |rows| rows.format_location(position));
        join::check_endpoints(&edges, &listed_ids, feature_table.is_some(), locate, notes)
    };
    check_edges().in_file(path)?;
    let order = tables
        .iter()
        .find(|table| table.1.is_ordering)
        .and_then(|table| table.1.ids.clone())
        .unwrap_or_default();
    Ok(join::assemble_graph(edges, &order, tables.into_iter().map(|table| table.1).collect()))
}

/// The edges of a table in any [`EdgeFormat`].
fn read_edges(rows: &mut Rows, context: &mut ReadContext) -> Parsed<Edges> {
    context.mark_used(&["edge_format"]);
    let edges = match context
        .options
        .edge_format
        .unwrap_or_else(|| adjacency::detect_format(rows, context.options))
    {
        EdgeFormat::Pairs => Edges::read_pairs(rows, context),
        EdgeFormat::AdjacencyList => adjacency::read_list(rows, context),
        EdgeFormat::Matrix => adjacency::read_matrix(rows, context),
    }?;
    context.notes.extend(describe_zero_weights(edges.zero_weight_count));
    Ok(edges)
}

/// The graph of the edge table `rows` at `path`, which may have an `embedded` node table.
pub(super) fn read_graph(
    path: &Path,
    (mut rows, embedded): (Rows, Option<Rows>),
    files: &NodeFiles,
    context: &mut ReadContext,
) -> Result<RawGraph> {
    let edges = read_edges(&mut rows, context).in_file(path)?;
    let tables = files.read_all((path, embedded), &edges, context)?;
    join_tables((path, Some(&rows)), edges, tables, &mut context.notes)
}

/// Separates a graph of arrays into its edges and its node data.
fn split_graph(graph: RawGraph) -> Parsed<(Edges, NodeData)> {
    let has_all_nodes = !graph.is_node_count_inferred;
    let mut edges = Edges { is_weighted: graph.weighted, has_all_nodes, ..Edges::default() };
    let node_count = graph.nodes;
    let lengths =
        [graph.ids.as_ref().map(Vec::len), graph.features.as_ref().map(|rows| rows.rows())];
    let label_count = Some(graph.labels.len()).filter(|&count| count > 0);
    require!(
        lengths.into_iter().chain([label_count]).flatten().all(|length| length == node_count)
            && graph.splits.iter().flatten().flatten().all(|&node| node < node_count)
            && graph.arcs.iter().all(|&(u, v)| u.max(v) < node_count),
        "its arrays do not all describe {node_count} nodes"
    );
    let get_id =
        |node: usize| graph.ids.as_ref().map_or(Id::Number(node as i64), |ids| ids[node].clone());
    if edges.has_all_nodes || !graph.splits.is_empty() {
        (0..node_count).for_each(|node| _ = edges.add_node(get_id(node), 0));
        require!(edges.ids.len() == node_count, "its node ids are not distinct");
    }
    for &(source, target) in &graph.arcs {
        let arc = (edges.add_node(get_id(source), 0), edges.add_node(get_id(target), 0));
        edges.arcs.push(arc);
    }
    let RawGraph { labels, features, schema, splits, .. } = graph;
    let ids = Some(edges.ids.clone());
    Ok((
        edges,
        NodeData {
            row_count: node_count,
            ids,
            labels,
            features,
            schema,
            splits,
            is_ordering: true,
        },
    ))
}

/// Adds the node data in `files` to a `graph` that was read from the arrays at `path`.
pub(super) fn extend_graph(
    path: &Path,
    mut graph: RawGraph,
    files: &NodeFiles,
    context: &mut ReadContext,
) -> Result<RawGraph> {
    context.notes.append(&mut graph.notes);
    let (class_names, has_ids) = (graph.class_names.take(), graph.ids.is_some());
    let (edges, embedded) = split_graph(graph).in_file(path)?;
    let mut tables = files.read_all((path, None), &edges, context)?;
    let has_labels = tables.iter().any(|table| !table.1.labels.is_empty());
    let has_features = tables.iter().any(|table| table.1.features.is_some());
    if has_labels && !embedded.labels.is_empty() || has_features && embedded.features.is_some() {
        context.notes.push(
            "replaced the graph file's labels or features with those of other files".to_owned(),
        );
    }
    if has_ids
        || embedded.features.is_some()
        || !embedded.labels.is_empty()
        || !embedded.splits.is_empty()
    {
        tables.push((path.to_owned(), embedded));
    }
    let graph = join_tables((path, None), edges, tables, &mut context.notes)?;
    Ok(RawGraph { class_names: class_names.filter(|_| !has_labels), ..graph })
}
