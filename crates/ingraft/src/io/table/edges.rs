//! The edges of a table, between nodes that are indexed in order of appearance.

use unicode_normalization::UnicodeNormalization;

use super::edge_layout::{ENDPOINT_ADVICE, EdgeLayout, WeightSource, is_text_row};
use super::ids::Ids;
use super::integer_pairs::PairBlock;
use super::numbers;
use super::row::Row;
use super::rows::Rows;
use crate::graph::{Id, limits};
use crate::io::cell::{is_missing, parse_id, parse_number};
use crate::io::inventory::ReadContext;
use crate::io::raw::check_weight;
use crate::io::{Parsed, require};

/// A first row that may be a header or an edge. Only the node table can decide.
pub(super) struct UndecidedRow {
    pub endpoints: [Id; 2],
    /// What else than an edge it may be.
    pub alternative: &'static str,
    /// Whether it is an edge unless the node table contradicts that.
    pub is_likely_edge: bool,
}

#[derive(Default)]
pub(super) struct Edges {
    pub ids: Ids,
    /// For each id, the position of the first row that has it.
    pub first_positions: Vec<usize>,
    pub arcs: Vec<(usize, usize)>,
    pub is_weighted: bool,
    /// Whether `ids` are all of the nodes, as the rows of an adjacency matrix are.
    pub has_all_nodes: bool,
    pub undecided: Option<UndecidedRow>,
    pub zero_weight_count: usize,
}

/// The distinct values of an unnamed third column, while they could all be node ids.
struct ThirdColumn(Option<Ids>);

impl ThirdColumn {
    fn add_cell(&mut self, cell: &str) {
        let Some(ids) = &mut self.0 else { return };
        match parse_id(cell) {
            Ok(id) if matches!(id, Id::Number(_)) || parse_number(cell).is_none() => {
                _ = ids.insert_id(id)
            }
            _ => self.0 = None,
        }
    }
}

impl Edges {
    pub fn add_node(&mut self, id: Id, position: usize) -> usize {
        let (node, is_new) = self.ids.insert_id(id);
        self.first_positions.extend(is_new.then_some(position));
        node
    }

    /// Whether `id` is an endpoint, counting the undecided first row.
    pub fn may_contain(&self, id: &Id) -> bool {
        self.ids.contains_id(id) || self.undecided.iter().any(|row| row.endpoints.contains(id))
    }

    /// One more than the largest numeric id.
    pub fn count_indexed_nodes(&self) -> usize {
        let count_up_to = |id: &Id| match id {
            Id::Number(number) => usize::try_from(*number).map_or(0, |index| index + 1),
            Id::Text(_) => 0,
        };
        self.ids.iter().map(count_up_to).max().unwrap_or(0)
    }

    pub fn add_arc(&mut self, arc: (usize, usize), weight: f64) -> Parsed<()> {
        let is_edge = check_weight(weight).map_err(|error| format!("the edge {error}"))?;
        self.arcs.extend(is_edge.then_some(arc));
        self.zero_weight_count += usize::from(!is_edge);
        self.is_weighted |= is_edge && weight != 1.0;
        Ok(limits::check_counts(self.ids.len(), self.arcs.len(), 0)?)
    }

    fn add_row(&mut self, row: &Row, layout: &EdgeLayout) -> Parsed<()> {
        let width = layout.width;
        require!(
            row.cells.len() <= width || row.get_width() <= width,
            "has {} cells, where the first rows have {width}",
            row.get_width()
        );
        let source = self.add_node(parse_id(row.get_cell(layout.endpoints[0]))?, row.position);
        let target = self.add_node(parse_id(row.get_cell(layout.endpoints[1]))?, row.position);
        let (cell, is_unnamed) =
            (layout.get_weight_cell(row), layout.weight == WeightSource::Unnamed);
        let weight = match parse_number(cell) {
            _ if cell.is_empty() => 1.0,
            Some(weight) if check_weight(weight).is_ok() => {
                if is_unnamed {
                    1.0
                } else {
                    weight
                }
            }
            None if is_unnamed || numbers::looks_numeric(cell) => 1.0,
            _ => {
                return Err(format!(
                    "the edge's weight is {cell}; make it positive, or give --weight-column none"
                )
                .into());
            }
        };
        self.add_arc((source, target), weight)
    }

    fn add_pair_blocks(&mut self, blocks: Vec<PairBlock>) -> Parsed<()> {
        let row_count: usize = blocks.iter().map(|block| block.rows.len()).sum();
        limits::check_counts(0, self.arcs.len() + row_count, 0)?;
        self.arcs.reserve(row_count + 1);
        for PairBlock { start, rows } in blocks {
            for [source, target, offset] in rows {
                let mut add_end = |number: u32| {
                    let id = Id::Number(number.into());
                    let known = self.ids.get_index(&id);
                    known.unwrap_or_else(|| self.add_node(id, start + offset as usize))
                };
                let arc = (add_end(source), add_end(target));
                self.arcs.push(arc);
            }
            limits::check_counts(self.ids.len(), 0, 0)?;
        }
        Ok(())
    }

    fn has_edge(&self, endpoints: &[Id; 2]) -> bool {
        let [Some(u), Some(v)] = endpoints.each_ref().map(|id| self.ids.get_index(id)) else {
            return false;
        };
        self.arcs.iter().any(|&arc| arc == (u, v) || arc == (v, u))
    }

    /// What else than an edge the `first` row may be, given the `row_count` rows after it.
    fn find_alternative(
        &self,
        first: &Row,
        endpoints: &[Id; 2],

        row_count: usize,
    ) -> Option<&'static str> {
        if is_text_row(first) {
            return (!endpoints.iter().any(|id| self.ids.contains_id(id))).then_some("a header");
        }
        let counts = Vec::from_iter(first.list_cells().into_iter().flat_map(str::parse::<usize>));
        let is_node_count = |count: usize| {
            let is_in_range =
                |id: &Id| matches!(id, Id::Number(number) if *number as usize <= count);
            count == self.ids.len() || count > self.ids.len() && self.ids.iter().all(is_in_range)
        };
        match counts[..] {
            _ if self.has_edge(endpoints) => None,
            _ if first.is_default_header() => Some("pandas' default header"),
            [nodes, .., edges] if row_count > 1 && edges == row_count && is_node_count(nodes) => {
                Some("the counts of nodes and edges")
            }
            _ => None,
        }
    }

    /// Fails if the columns of a table without a header look like other than the endpoints.
    fn check_unnamed_endpoints(&self, third_column: ThirdColumn, rows: &Rows) -> Parsed<()> {
        let mut is_source = vec![false; self.ids.len()];
        self.arcs.iter().for_each(|arc| is_source[arc.0] = true);
        let values = third_column.0.unwrap_or_default();
        let shared_count = values.iter().filter(|id| self.ids.contains_id(id)).count();
        let holds_nodes = shared_count > 1 && 2 * shared_count >= values.len();
        let source_count = is_source.iter().filter(|&&is_source| is_source).count();
        let count_targets =
            || rustc_hash::FxHashSet::from_iter(self.arcs.iter().map(|arc| arc.1)).len();
        // No value repeats in column 1, and column 3 is about as varied as column 2.
        require!(
            !(holds_nodes
                && source_count == self.arcs.len()
                && values.len() > 2.max(count_targets() / 2)),
            "its first column may be a row index, an endpoint or the node of an adjacency list; \
             give --edge-columns 2,3 or 1,2, or --edge-format adjacency-list"
        );
        if self.arcs.is_empty() || self.arcs.iter().any(|arc| is_source[arc.1]) {
            return Ok(());
        }
        // No node occurs in both columns.
        require!(
            !holds_nodes,
            "columns 1 and 2 share no node, but column 3 holds nodes; {ENDPOINT_ADVICE}"
        );
        let is_split_number = |&(source, target): &(usize, usize)| {
            let ends_with_number = |text: &str| {
                text.rsplit_once(' ').is_some_and(|(_, last)| last.parse::<i64>().is_ok())
            };
            matches!(&self.ids[source], Id::Text(text) if ends_with_number(text))
                && self.ids[target].to_string().parse::<u64>().is_ok()
        };
        require!(
            rows.separator != Some(b',') || !self.arcs.iter().any(is_split_number),
            "its commas may be separators or decimal marks; give --separator space or comma"
        );
        Ok(())
    }

    /// Fails if a row that was skipped as a title names a node.
    fn check_title(&self, layout: &EdgeLayout, rows: &Rows) -> Parsed<()> {
        let names_node = |row: &&Row| {
            let is_node = |&column: &usize| {
                parse_id(row.get_cell(column)).is_ok_and(|id| self.ids.contains_id(&id))
            };
            row.get_width() > 1 && layout.endpoints.iter().any(is_node)
        };
        layout.title.iter().find(names_node).map_or(Ok(()), |row| {
            let (location, flag) =
                (rows.format_location(row.position), rows.format_ignore_flag(row.position));
            Err(format!("{location} may be a title or an edge; give --header false, or {flag}")
                .into())
        })
    }

    pub fn read_pairs(rows: &mut Rows, context: &mut ReadContext) -> Parsed<Self> {
        let (layout, mut edges) = (EdgeLayout::detect_layout(rows, context)?, Self::default());
        let first = rows.head.pop_front_if(|_| layout.is_first_row_uncertain);
        // pandas writes no comments, and spaces only on request. A sorted list continues 0-1, 0-2.
        let is_plain_list = rows.separator == Some(b' ') && !rows.source.contains(".csv")
            || rows.comment_header.is_some()
            || rows.separator == Some(b'\t')
                && rows.head.front().is_some_and(|row| row.list_cells() == ["0", "2"]);
        let mut third_column =
            ThirdColumn((layout.weight == WeightSource::Unnamed).then(Ids::default));
        let is_pair_table = layout.width == 2 && layout.endpoints == [0, 1];
        let blocks = is_pair_table.then(|| rows.take_integer_pairs()).flatten().unwrap_or_default();
        let mut row_count = blocks.iter().map(|block| block.rows.len()).sum();
        rows.consume_all(layout.header.as_ref(), context, |row| {
            row_count += 1;
            third_column.add_cell(row.get_cell(2));
            edges.add_row(row, &layout)
        })?;
        edges.add_pair_blocks(blocks)?;
        if let Some(first) = first {
            let add_location = |error| format!("{}: {error}", rows.format_location(first.position));
            let [source, target] = layout
                .endpoints
                .map(|column| parse_id(first.get_cell(column)).map_err(add_location));
            let endpoints = [source?, target?];
            let has_text_ids =
                !edges.ids.is_empty() && edges.ids.iter().all(|id| matches!(id, Id::Text(_)));
            match edges.find_alternative(&first, &endpoints, row_count) {
                _ if first.is_default_header() && has_text_ids => {}
                Some(alternative) => {
                    let is_likely_edge = is_plain_list && first.is_default_header();
                    edges.undecided = Some(UndecidedRow { endpoints, alternative, is_likely_edge });
                }
                None => {
                    third_column.add_cell(first.get_cell(2));
                    edges.add_row(&first, &layout).map_err(add_location)?;
                }
            }
        }
        if layout.header.is_none()
            && context.options.edge_columns.is_none()
            && context.options.separator.is_none()
        {
            edges.check_unnamed_endpoints(third_column, rows)?;
        }
        edges.check_title(&layout, rows).map(|()| edges)
    }

    /// Fails if an id that `known_nodes` lacks is a missing-value marker, the label of a footer, or a
    /// cell of a second header row, such as one of units.
    pub fn check_placeholders(
        &self,
        known_nodes: &Ids,
        rows: &Rows,
        notes: &mut Vec<String>,
    ) -> Parsed<()> {
        let ids = self.ids.iter().zip(&self.first_positions);
        let texts = Vec::from_iter(ids.clone().filter_map(|(id, &position)| match id {
            Id::Text(text) => Some((&**text, position, known_nodes.contains_id(id))),
            Id::Number(_) => None,
        }));
        let is_minority = 2 * texts.len() < self.ids.len();
        let last_position = self.first_positions.iter().max().copied();
        let first_position = self.first_positions.iter().min();
        // The first row has all of the text ids, and no other id.
        let has_second_header = is_minority
            && ids.clone().all(|(id, position)| {
                matches!(id, Id::Text(_)) == (Some(position) == first_position)
            });
        let mut unknown = texts.iter().filter(|text| !text.2);
        let is_placeholder = |&&(text, position, _): &&(&str, usize, bool)| {
            let is_footer =
                || is_minority && texts.len() <= 2 || crate::io::cell::is_summary_label(text);
            let is_fullwidth_number = !text.is_ascii() && text.nfkc().all(|c| c.is_ascii_digit());
            is_missing(text)
                || has_second_header
                || is_fullwidth_number
                || Some(position) == last_position && is_footer()
        };
        let mut negatives = ids.filter(|(id, _)| matches!(id, Id::Number(..0)));
        let sentinel = match (negatives.next(), negatives.next()) {
            (Some((id @ Id::Number(-1), &position)), None) if !known_nodes.contains_id(id) => {
                Some(("-1", position, false))
            }
            _ => None,
        };
        if let Some((text, position, _)) =
            unknown.clone().find(is_placeholder).copied().or(sentinel)
        {
            return Err(format!(
                "{}: {text} may be a node, a missing id, a second header or a footer; list it in --nodes, or give {}",
                rows.format_location(position),
                rows.format_ignore_flag(position)
            )
            .into());
        }
        if let Some(&(text, position, _)) = unknown.next().filter(|_| is_minority) {
            let (count, location) = (texts.len(), rows.format_location(position));
            notes.push(format!(
                "read {count} ids as text among numbers, such as {text} at {location}"
            ));
        }
        Ok(())
    }
}
