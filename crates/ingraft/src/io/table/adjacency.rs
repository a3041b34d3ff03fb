//! Tables that are an adjacency list or a dense adjacency matrix.

use super::edge_layout::MAX_UNNAMED_COLUMNS;
use super::edges::Edges;
use super::row::Row;
use super::rows::{HEAD_LENGTH, Rows};
use crate::graph::Id;
use crate::io::cell::{parse_id, parse_number};
use crate::io::inventory::ReadContext;
use crate::io::{EdgeFormat, Parsed, ReadOptions, require};

/// Whether a matrix has a header of node ids, and whether each of its rows starts with an id.
struct MatrixLayout {
    has_header: bool,
    has_index: bool,
}

fn is_binary(cell: &str) -> bool {
    matches!(parse_number(cell), Some(0.0 | 1.0))
}

/// The table's first rows, beginning with any header.
fn list_head(rows: &Rows) -> Vec<&Row> {
    rows.schema_header.iter().chain(&rows.head).collect()
}

impl MatrixLayout {
    fn detect_layout(head: &[&Row]) -> Self {
        let Some((first, rest)) = head.split_first() else {
            return Self { has_header: false, has_index: false };
        };
        let is_text = |cell: &&str| parse_number(cell).is_none();
        let has_header = first.list_cells().iter().any(is_text)
            || first.is_default_header() && first.get_width() > 2;
        let repeats_header =
            |(row, column): (&&Row, usize)| row.get_cell(0) == first.get_cell(column);
        Self { has_header, has_index: has_header && rest.iter().zip(1..).all(repeats_header) }
    }
}

/// The format that the file name and the first rows show.
pub(super) fn detect_format(rows: &Rows, options: &ReadOptions) -> EdgeFormat {
    if rows.source.to_lowercase().contains(".adjlist") {
        return EdgeFormat::AdjacencyList;
    }
    let head = list_head(rows);
    let MatrixLayout { has_header, has_index } = MatrixLayout::detect_layout(&head);
    let (data, offset) = (&head[usize::from(has_header)..], usize::from(has_index));
    let size = head.first().map_or(0, |row| row.get_width()).saturating_sub(offset);
    let is_square =
        size > 2 && (data.len() == size || rows.head.len() == HEAD_LENGTH && size >= data.len());
    let is_matrix_row = |(index, row): (usize, &&Row)| {
        let mut cells = (offset..offset + size).map(|column| row.get_cell(column));
        match has_index || size > MAX_UNNAMED_COLUMNS {
            true => {
                is_binary(row.get_cell(offset + index))
                    && cells.all(|cell| parse_number(cell).is_some())
            }
            false => cells.all(is_binary),
        }
    };
    let is_matrix =
        options.edge_columns.is_none() && is_square && data.iter().enumerate().all(is_matrix_row);
    if is_matrix { EdgeFormat::Matrix } else { EdgeFormat::Pairs }
}

pub(super) fn read_list(rows: &mut Rows, context: &mut ReadContext) -> Parsed<Edges> {
    context.mark_used(&["header"]);
    let header = rows.head.pop_front_if(|_| context.options.header == Some(true));
    let mut edges = Edges::default();
    rows.consume_all(header.as_ref(), context, |row| {
        let node = edges.add_node(parse_id(row.get_cell(0))?, row.position);
        row.list_cells().into_iter().skip(1).try_for_each(|cell| {
            let neighbour = edges.add_node(parse_id(cell)?, row.position);
            edges.add_arc((node, neighbour), 1.0)
        })
    })?;
    require!(!edges.arcs.is_empty(), "lists no neighbours; give its --separator");
    Ok(edges)
}

pub(super) fn read_matrix(rows: &mut Rows, context: &mut ReadContext) -> Parsed<Edges> {
    context.mark_used(&["header"]);
    let MatrixLayout { has_header, has_index } = MatrixLayout::detect_layout(&list_head(rows));
    let has_header = context.options.header.unwrap_or(has_header);
    let header = rows.schema_header.clone().or_else(|| rows.head.pop_front_if(|_| has_header));
    let offset = usize::from(has_index && has_header);
    let width = header.as_ref().or(rows.head.front()).ok_or("is empty")?.get_width();
    let mut edges = Edges { has_all_nodes: true, ..Edges::default() };
    for column in offset..width {
        let id = header
            .as_ref()
            .map_or(Ok(Id::Number(column as i64)), |row| parse_id(row.get_cell(column)))?;
        require!(!edges.ids.contains_id(&id), "its header lists node {id} twice");
        edges.add_node(id, 0);
    }
    let (size, mut node) = (edges.ids.len(), 0);
    rows.consume_all(None, context, |row| {
        require!(
            node < size && row.get_width() == width,
            "is not a row of a {size} x {size} matrix; for a list of edges, give --edge-columns"
        );
        require!(
            offset == 0 || parse_id(row.get_cell(0))? == edges.ids[node],
            "the rows and the columns of the matrix list the nodes in different orders"
        );
        for neighbour in 0..size {
            let cell = row.get_cell(offset + neighbour);
            let weight = parse_number(cell).ok_or_else(|| format!("{cell:?} is not a number"))?;
            if weight != 0.0 {
                edges.add_arc((node, neighbour), weight)?;
            }
        }
        node += 1;
        Ok(())
    })?;
    require!(node == size, "has {node} rows and {size} columns; an adjacency matrix is square");
    Ok(edges)
}
