//! Which column of a node table holds the ids that the edges use.

use super::edge_layout::is_index_name;
use super::edges::Edges;
use super::frame::{Content, Frame, ID_NAMES, LABEL_NAMES};
use super::ids::Ids;
use super::row::Row;
use crate::graph::Id;
use crate::io::cell::{is_summary_label, parse_id, parse_number};
use crate::io::inventory::Inventory;
use crate::io::names::{is_one_of, split_words};
use crate::io::{Parsed, require};

/// Whether `name` is that of an identifier, such as `account_id` or `accountId`.
pub(super) fn is_identifier_name(name: &str) -> bool {
    split_words(name).last().is_some_and(|word| ["id", "idx", "uuid"].contains(&word.as_str()))
}

/// The number of the edges' nodes that `column` lists, or 0 if its values cannot be ids.
fn count_covered_nodes(frame: &Frame, column: usize, edges: &Edges) -> usize {
    let (mut seen, mut covered_count) = (rustc_hash::FxHashSet::default(), 0);
    for cell in frame.iter_cells(column) {
        let Ok(id) = parse_id(cell) else { return 0 };
        covered_count += usize::from(edges.may_contain(&id));
        let is_fraction =
            matches!(id, Id::Text(_)) && parse_number(cell).is_some_and(|x| x.fract() != 0.0);
        if is_fraction && covered_count == 0 || !seen.insert(id) {
            return 0;
        }
    }
    covered_count
}

/// Whether `column` clearly holds no ids, so that the rows can only stand for nodes in order.
fn holds_no_ids(frame: &Frame, column: usize, edges: &Edges) -> bool {
    let values = Ids::from_iter(frame.iter_cells(column).flat_map(parse_id));
    let covered_count = values.iter().filter(|id| edges.may_contain(id)).count();
    let is_fraction = |cell| parse_number(cell).is_some_and(|value| value.fract() != 0.0);
    let is_data = is_one_of(frame.get_name(column), &LABEL_NAMES)
        || matches!(frame.infer_content(column), Content::Vector(_))
        || 2 * values.len() <= frame.rows.len()
        || frame.iter_cells(column).any(is_fraction);
    is_data
        && (2 * covered_count <= edges.ids.len() || is_one_of(frame.get_name(column), &LABEL_NAMES))
}

/// The id column among the unassigned ones, or `None` if a row's number is its node.
pub(super) fn detect_id_column(
    frame: &Frame,
    inventory: &Inventory,
    edges: &Edges,
) -> Parsed<Option<usize>> {
    let columns = inventory.find_unassigned(|_, _| true);
    let is_index = |column: usize| frame.header.is_some() && is_index_name(frame.get_name(column));
    let is_label = |column: usize| is_one_of(frame.get_name(column), &LABEL_NAMES);
    let find_named = |name: &&str| {
        columns.iter().copied().find(|&column| is_one_of(frame.get_name(column), &[name]))
    };
    let conventional = ID_NAMES.iter().find_map(find_named);
    let first_named = columns.iter().copied().find(|&column| !is_index(column));
    let count_covered = |column: usize| {
        if is_label(column) { 0 } else { count_covered_nodes(frame, column, edges) }
    };
    let describe_ambiguity = |first: usize, second: usize| {
        let (first, second) = (&inventory.names[first], &inventory.names[second]);
        Err(format!(
            "the node ids may be in column {first} or {second}; select one with --id-column"
        )
        .into())
    };

    let Some(preferred) = conventional.or(first_named).or(columns.first().copied()) else {
        return Ok(None);
    };
    let preferred_count = count_covered(preferred);
    if preferred_count >= edges.ids.len() {
        // Without a header, a row counter may be pandas' index in front of the real ids.
        let is_counter =
            frame.iter_cells(preferred).zip(0..).all(|(cell, index)| cell.parse() == Ok(index));
        let has_alternative = frame.header.is_none()
            && is_counter
            && columns.len() > 2
            && frame.rows.len() > 3
            && count_covered(columns[1]) >= edges.ids.len();
        return if has_alternative {
            describe_ambiguity(preferred, columns[1])
        } else {
            Ok(Some(preferred))
        };
    }
    let counts = Vec::from_iter(columns.iter().map(|&column| (column, count_covered(column))));
    let best_count = counts.iter().map(|&(_, count)| count).max().unwrap_or(0);
    let best =
        Vec::from_iter(counts.iter().filter(|entry| entry.1 == best_count).map(|entry| entry.0));
    let is_identifier = |column: usize| is_identifier_name(frame.get_name(column));
    if best_count == preferred_count || 2 * best_count <= edges.ids.len() && !is_index(best[0]) {
        let is_positional = conventional.is_none()
            && !is_identifier(preferred)
            && holds_no_ids(frame, preferred, edges);
        return Ok((!is_positional).then_some(preferred));
    }
    let lists_nodes =
        |column| frame.iter_cells(column).flat_map(parse_id).any(|id| edges.may_contain(&id));
    let is_same = |&column: &usize| frame.iter_cells(column).eq(frame.iter_cells(best[0]));
    match Vec::from_iter(best.iter().copied().filter(|&column| is_identifier(column)))[..] {
        // The ids may have an error, such as a duplicate, that the index would hide.
        _ if conventional.is_some() || is_identifier(preferred) => {
            if preferred_count == 0 && (is_index(best[0]) || lists_nodes(preferred)) {
                Ok(Some(preferred))
            } else {
                describe_ambiguity(preferred, best[0])
            }
        }
        _ if frame.header.is_none() => describe_ambiguity(preferred, best[0]),
        [only] => Ok(Some(only)),
        _ if !best.iter().all(is_same) => describe_ambiguity(best[0], best[best.len() - 1]),
        _ if is_index(best[0]) && resembles_ids(frame, preferred, edges) => {
            describe_ambiguity(best[0], preferred)
        }
        _ => Ok(Some(best[best.len() - 1])),
    }
}

/// Whether nearly all values of `column` are distinct nodes.
fn resembles_ids(frame: &Frame, column: usize, edges: &Edges) -> bool {
    let nodes = Ids::from_iter(
        frame.iter_cells(column).flat_map(parse_id).filter(|id| edges.may_contain(id)),
    );
    !is_one_of(frame.get_name(column), &LABEL_NAMES) && 10 * nodes.len() >= 9 * frame.rows.len()
}

/// Whether the last row, whose id no edge has, holds a column's sum or text below numeric ids.
fn is_footer(frame: &Frame, ids: &Ids, id_column: usize) -> bool {
    let Some((last, rows)) = frame.rows.split_last().filter(|parts| parts.1.len() > 1) else {
        return false;
    };
    let is_number = |id: &Id| matches!(id, Id::Number(_));
    let is_sum = |column: usize| {
        let values = || rows.iter().filter_map(|row| parse_number(row.get_cell(column)));
        let is_total = |total: f64| (total - values().sum::<f64>()).abs() <= 1e-6 * total.abs();
        values().filter(|&value| value != 0.0).count() > 2
            && parse_number(last.get_cell(column)).is_some_and(is_total)
    };
    let is_text =
        !is_number(&ids[rows.len()]) && !last.get_cell(id_column).starts_with("injected-");
    is_text && (ids[..rows.len()].iter().all(is_number) || (0..frame.width).any(is_sum))
}

/// The ids in `column`, which must be distinct and must not include a row of totals.
pub(super) fn read_ids(frame: &Frame, column: usize, edges: &Edges) -> Parsed<Ids> {
    let mut ids = Ids::default();
    let describe_footer = |row: &Row| {
        format!(
            "{}: looks like a row of totals or a footer; leave it out with {}",
            frame.reader.format_location(row.position),
            frame.reader.format_ignore_flag(row.position)
        )
    };
    for row in &frame.rows {
        let (cell, locate) = (row.get_cell(column), || frame.reader.format_location(row.position));
        let (node, is_new) =
            ids.insert_id(parse_id(cell).map_err(|error| format!("{}: {error}", locate()))?);
        require!(
            is_new,
            "{}: node {cell} is listed twice; keep one row, or select the --id-column",
            locate()
        );
        let is_isolated_text = matches!(ids[node], Id::Text(_)) && !edges.may_contain(&ids[node]);
        require!(!(is_isolated_text && is_summary_label(cell)), "{}", describe_footer(row));
    }
    if let Some((last, id)) = frame.rows.last().zip(ids.last()) {
        require!(
            edges.may_contain(id) || !is_footer(frame, &ids, column),
            "{}",
            describe_footer(last)
        );
    }
    Ok(ids)
}
