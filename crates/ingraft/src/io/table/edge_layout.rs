//! The header of an edge table, and the role of each of its columns.

use super::row::Row;
use super::rows::{Rows, find_column};
use crate::graph::Role;
use crate::io::cell::{is_missing, parse_number};
use crate::io::inventory::{ReadContext, Unused};
use crate::io::names::{Confidence, find_endpoint_pairs, is_one_of};
use crate::io::{Parsed, require};

const WEIGHT_NAMES: [&str; 4] = ["weight", "weights", "edgeweight", "w"];
/// A table without a header has two endpoints, and perhaps a weight and a time.
pub(super) const MAX_UNNAMED_COLUMNS: usize = 4;
/// The number of rows that may precede a header.
pub(super) const MAX_TITLE_ROWS: usize = 10;
pub(super) const ENDPOINT_ADVICE: &str = "select the two endpoints with --edge-columns";

/// Whether `name` is that of an index column that pandas wrote.
pub(super) fn is_index_name(name: &str) -> bool {
    name.is_empty() || name.starts_with("Unnamed: ") || is_one_of(name, &["index", "level0"])
}

/// Where an edge's weight is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WeightSource {
    None,
    Column(usize),
    /// The third column of a table without a header. It may be a weight, a type or a time, so its
    /// zeros remove no edge.
    Unnamed,
    /// The attribute dictionary that NetworkX appends to each edge.
    Dictionary,
}

pub(super) struct EdgeLayout {
    pub header: Option<Row>,
    /// The rows that were skipped above the header or the first edge.
    pub title: Vec<Row>,
    /// Whether the first row may yet turn out to be a header.
    pub is_first_row_uncertain: bool,
    pub width: usize,
    pub endpoints: [usize; 2],
    pub weight: WeightSource,
}

pub(super) fn is_text_row(row: &Row) -> bool {
    (0..2).all(|column| parse_number(row.get_cell(column)).is_none())
}

fn names_endpoints(row: &Row) -> bool {
    // Single letters, and names such as n1 and n2, are as likely to be nodes as columns.
    let (cells, ids) = (row.list_cells(), ["id1", "node1", "nodea"]);
    find_endpoint_pairs(&cells).iter().any(|&(confidence, [source, _])| {
        confidence != Confidence::Weak
            || is_one_of(cells[source], &ids)
            || crate::io::names::has_word_prefix(cells[source], &["from", "start", "head"])
    })
}

/// Whether a comment names the columns, as `# time user friend` does.
fn names_edge_columns(comment: &Row) -> bool {
    const ATTRIBUTES: [&str; 8] =
        ["time", "timestamp", "date", "year", "index", "id", "type", "weight"];
    let cells = comment.list_cells();
    !find_endpoint_pairs(&cells).is_empty()
        || cells.len() > 2 && cells.iter().any(|cell| is_one_of(cell, &ATTRIBUTES))
}

/// The number of title rows, and whether a header follows them if the first rows show that.
fn detect_header(rows: &Rows) -> (usize, Option<bool>) {
    let head = &rows.head;
    if let Some(index) = head.iter().take(MAX_TITLE_ROWS).position(names_endpoints) {
        return (index, Some(true));
    }
    let is_numeric = |row: &Row| (0..2).all(|column| parse_number(row.get_cell(column)).is_some());
    let text_count = head.iter().take_while(|row| is_text_row(row)).count();
    if (1..head.len()).contains(&text_count) && head.range(text_count..).all(is_numeric) {
        let is_header = head[text_count - 1].get_width() > 1;
        return (text_count - usize::from(is_header), is_header.then_some(true));
    }
    let title_count =
        head.iter().take_while(|row| is_text_row(row) && row.get_width() == 1).count();
    let (Some(first), true) = (head.get(title_count), head.len() > title_count + 1) else {
        return (title_count.min(head.len().saturating_sub(1)), None);
    };
    let is_above_numbers = |column: usize| {
        let is_number = |row: &Row| parse_number(row.get_cell(column)).is_some();
        !is_number(first)
            && !is_missing(first.get_cell(column))
            && head.range(title_count + 1..).all(is_number)
    };
    // With spaces as separators, the empty cell above pandas' index disappears.
    let is_one_short = first.list_cells().starts_with(&["0", "1"])
        && head.range(title_count + 1..).all(|row| row.get_width() == first.get_width() + 1);
    let has_index = is_one_short || first.get_cell(0).is_empty() && first.get_width() > 2;
    let first_checked = if is_text_row(first) { 0 } else { 2 };
    let is_header = has_index || (first_checked..first.get_width()).any(is_above_numbers);
    (title_count, is_header.then_some(true))
}

/// The endpoint columns among `names`, of which `candidates` may be endpoints.
fn select_endpoints(names: &[&str], candidates: &[usize]) -> Parsed<[usize; 2]> {
    let mut pairs = find_endpoint_pairs(names);
    pairs.retain(|(_, columns)| columns.iter().all(|column| candidates.contains(column)));
    let best = pairs.first().map(|pair| pair.0);
    pairs.retain(|pair| Some(pair.0) == best);
    let format_pair = |[source, target]: [usize; 2]| format!("{},{}", names[source], names[target]);
    let alternative = match (&pairs[..], candidates) {
        ([], &[source, target]) => return Ok([source, target]),
        ([], _) => {
            return Err(format!("has no columns named source and target; {ENDPOINT_ADVICE}").into());
        }
        // Two other columns come first, as in `person,friend,start,end`.
        (&[(Confidence::Weak, [source, target])], &[first, second, ..])
            if second < source.min(target) =>
        {
            [first, second]
        }
        (&[(_, columns)], _) => return Ok(columns),
        (&[_, (_, columns), ..], _) => columns,
    };
    let (first, second) = (format_pair(pairs[0].1), format_pair(alternative));
    Err(format!("its endpoints may be {first} or {second}; {ENDPOINT_ADVICE}").into())
}

/// Fails unless the first rows of a table without a header can only be pairs of endpoints.
fn check_unnamed_columns(rows: &Rows, width: usize) -> Parsed<()> {
    let head = &rows.head;
    let first_length = head.front().map_or(0, |row| row.cells.len());
    let is_ragged = |row: &&Row| row.cells.len() != first_length && rows.separator.is_some();
    if let Some(row) = head.iter().find(is_ragged).filter(|_| width > 2) {
        return Err(format!(
            "{}: has {} cells and the first row {first_length}; give --edge-format adjacency-list, \
             or {ENDPOINT_ADVICE}",
            rows.format_location(row.position),
            row.cells.len()
        )
        .into());
    }
    require!(
        width <= MAX_UNNAMED_COLUMNS,
        "has {width} columns and no header; {ENDPOINT_ADVICE}, or give --edge-format"
    );
    Ok(())
}

impl EdgeLayout {
    pub fn detect_layout(rows: &mut Rows, context: &mut ReadContext) -> Parsed<Self> {
        let options = context.options;
        context.mark_used(&["header", "edge_columns", "weight_column"]);
        let (mut header, mut title, mut has_header) =
            (rows.schema_header.clone(), Vec::new(), Some(true));
        if header.is_none() {
            let (title_count, detected) = detect_header(rows);
            let is_name = |column: &String| column.parse::<usize>().is_err();
            let has_names = options.edge_columns.iter().flatten().any(is_name);
            let first_width = rows.head.front().ok_or("is empty")?.get_width();
            let is_header = |row: &Row| {
                row.get_width() == first_width && (has_names || names_edge_columns(row))
            };
            header = rows.comment_header.take().filter(|row| detected.is_none() && is_header(row));
            if header.is_none() {
                has_header = options.header.or(detected).or(has_names.then_some(true));
                title = rows.skip_title(if options.header == Some(false) && first_width > 1 {
                    0
                } else {
                    title_count
                });
                header = if has_header == Some(true) { rows.take_header() } else { None };
            }
        }
        let has_dictionary =
            header.is_none() && rows.head.iter().all(|row| row.get_cell(2).starts_with('{'));
        let data_width = if has_dictionary {
            2
        } else {
            rows.head.iter().map(Row::get_width).max().unwrap_or(0)
        };
        let width = header.as_ref().map_or(data_width, Row::get_width);
        require!(
            width > 1,
            "has one column; separate the endpoints by a comma, or give --separator"
        );

        let mut inventory = rows.create_inventory(header.as_ref(), width, context);
        let names = header.as_ref().map_or_default(Row::list_cells);
        let mut given_endpoints = None;
        if let Some(columns) = &options.edge_columns {
            require!(columns.len() == 2, "--edge-columns takes two columns, such as source,target");
            given_endpoints = Some([
                find_column(&inventory, &columns[0])?,
                find_column(&inventory, &columns[1])?,
            ]);
        }
        let is_free = |column| given_endpoints.is_none_or(|endpoints| !endpoints.contains(&column));
        let weight_column = match options.weight_column.as_deref() {
            Some("none") => None,
            Some(name) => {
                Some(inventory.assign_role(find_column(&inventory, name)?, Role::Weight)?)
            }
            None => inventory.assign_unique(Role::Weight, "--weight-column", |column, name| {
                width > 2 && is_free(column) && is_one_of(name, &WEIGHT_NAMES)
            })?,
        };
        let candidates = inventory.find_unassigned(|column, _| {
            names.get(column).is_none_or(|name| width == 2 || !is_index_name(name))
        });
        let endpoints = match (given_endpoints, &header) {
            (Some(endpoints), _) => endpoints,
            (None, Some(_)) => select_endpoints(&names, &candidates)?,
            (None, None) => {
                if weight_column.is_none() && candidates.len() == width && !has_dictionary {
                    check_unnamed_columns(rows, width)?;
                }
                *candidates.first_chunk().ok_or(ENDPOINT_ADVICE)?
            }
        };
        inventory.assign_role(endpoints[0], Role::Source)?;
        inventory.assign_role(endpoints[1], Role::Target)?;
        let is_default = options.weight_column.is_none() && given_endpoints.is_none();
        let weight = match weight_column {
            Some(column) => WeightSource::Column(column),
            None if is_default && has_dictionary => WeightSource::Dictionary,
            None if is_default && header.is_none() && width > 2 && inventory.is_unassigned(2) => {
                WeightSource::Unnamed
            }
            None => WeightSource::None,
        };
        inventory.report_roles(context, |_, _| Unused::Note)?;
        let width = if has_dictionary || header.is_none() && given_endpoints.is_some() {
            usize::MAX
        } else {
            width
        };
        Ok(Self {
            header,
            title,
            is_first_row_uncertain: has_header.is_none(),
            width,
            endpoints,
            weight,
        })
    }

    /// The cell with the weight of the edge in `row`, which is empty if it has none.
    pub fn get_weight_cell<'a>(&self, row: &'a Row) -> &'a str {
        match self.weight {
            WeightSource::None => "",
            WeightSource::Column(column) => row.get_cell(column),
            WeightSource::Unnamed => row.get_cell(2),
            WeightSource::Dictionary => {
                let mut cells = row.cells.iter().skip_while(|cell| !cell.ends_with("'weight':"));
                cells.nth(1).map_or("", |cell| cell.trim_end_matches([',', '}']))
            }
        }
    }
}
