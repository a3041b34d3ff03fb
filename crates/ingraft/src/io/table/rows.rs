//! The rows of a table in any format, with an account of the rows that are not data.

use std::collections::{HashSet, VecDeque};
use std::rc::Rc;

use csv::StringRecord;
use indexmap::IndexMap;

use super::delimited;
use super::integer_pairs::{PairBlock, parse_pairs};
use super::row::Row;
use crate::io::inventory::{Inventory, ReadContext};
use crate::io::names::normalize_name;
use crate::io::{DecimalMark, Parsed, get_file_name, require, text};

/// The number of rows from which a table's layout is inferred.
pub(super) const HEAD_LENGTH: usize = 100;

/// What a typed format says about a column.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::io) enum ColumnType {
    /// Nothing: the type follows from the cells.
    Inferred,
    /// A date, a time or a duration.
    Temporal,
    /// A node's position, colour or caption in a drawing.
    Drawing,
}

type RowReader = Box<dyn FnMut(&mut Row) -> Parsed<bool>>;

/// The rows that are neither empty nor comments.
pub(in crate::io) struct Rows {
    /// The name of the file, or of the sheet.
    pub source: String,
    /// The first rows that have not been consumed.
    pub head: VecDeque<Row>,
    /// The column names that the format stores apart from the rows.
    pub schema_header: Option<Row>,
    /// The last comment before the first row.
    pub comment_header: Option<Row>,
    pub column_types: Vec<ColumnType>,
    /// The name of the label column, if no column has a conventional one.
    pub fallback_label_name: Option<&'static str>,
    /// `None` unless the table is text.
    pub separator: Option<u8>,
    pub decimal_mark: Option<DecimalMark>,
    text: Option<Rc<String>>,
    read_row: RowReader,
    /// For each kind of row that is not data, their count and the position of the first.
    skipped: IndexMap<&'static str, (usize, usize)>,
}

/// The line or row numbers that `--ignore SOURCE:NUMBER` lists.
fn find_ignored_rows(source: &str, context: &mut ReadContext) -> HashSet<usize> {
    let parse_item = |item: &str| {
        let (path, number) = item.rsplit_once(':')?;
        number.parse().ok().filter(|_| get_file_name(path.as_ref()) == source)
    };
    let numbers = HashSet::from_iter(context.match_ignores(parse_item));
    if !numbers.is_empty() {
        context.notes.push(format!("ignored {} rows of {source}", numbers.len()));
    }
    numbers
}

/// The column that `name` selects: by name, or by number from 1.
pub(super) fn find_column(inventory: &Inventory, name: &str) -> Parsed<usize> {
    let (names, normalized) = (&inventory.names, normalize_name(name));
    let exact = names.iter().position(|candidate| candidate == name);
    let similar = || {
        names.iter().position(|other| !normalized.is_empty() && normalize_name(other) == normalized)
    };
    let numbered =
        || name.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < names.len());
    exact.or_else(similar).or_else(numbered).ok_or_else(|| {
        let known = crate::io::inventory::format_names(names);
        format!(
            "has no column {name:?}; choose from {known}, or a number from 1 to {}",
            names.len()
        )
        .into()
    })
}

impl Rows {
    fn new(source: &str, text: Option<(Rc<String>, u8)>, read_row: RowReader) -> Parsed<Self> {
        let (text, separator) = text.unzip();
        let mut rows = Self {
            source: source.to_owned(),
            head: VecDeque::new(),
            schema_header: None,
            comment_header: None,
            column_types: Vec::new(),
            fallback_label_name: None,
            separator,
            decimal_mark: None,
            text,
            read_row,
            skipped: IndexMap::new(),
        };
        let mut row = Row::default();
        while rows.head.len() < HEAD_LENGTH && rows.read_data_row(&mut row)? {
            rows.head.push_back(row.clone());
        }
        Ok(rows)
    }

    /// The rows of a format with typed cells, and its `columns` if it stores their names.
    pub fn from_typed(
        source: &str,
        columns: Option<Vec<(String, ColumnType)>>,
        records: impl Iterator<Item = Parsed<StringRecord>> + 'static,
        context: &mut ReadContext,
    ) -> Parsed<Self> {
        let ignored = find_ignored_rows(source, context);
        let mut records = records.zip(1..).filter(move |(_, number)| !ignored.contains(number));
        let read_row = move |row: &mut Row| {
            let Some((cells, position)) = records.next() else { return Ok(false) };
            *row = Row { cells: cells?, position };
            Ok(true)
        };
        let mut rows = Self::new(source, None, Box::new(read_row))?;
        if let Some(columns) = columns {
            let (names, types): (Vec<_>, _) = columns.into_iter().unzip();
            (rows.schema_header, rows.column_types) =
                (Some(Row { cells: names.into(), position: 0 }), types);
        }
        Ok(rows)
    }

    pub(super) fn from_text(
        source: &str,
        mut text: String,
        context: &mut ReadContext,
    ) -> Parsed<Self> {
        let is_html = ["<!", "<html"].iter().any(|start| text.trim_start().starts_with(start));
        require!(!is_html, "is a web page, not a table; download the raw file");
        // NetworkX starts an adjacency list with its command line, and no space after the `#`.
        if text.starts_with('#')
            && text.lines().nth(1).is_some_and(|line| line.starts_with("# GMT "))
        {
            text.insert(1, ' ');
        }
        let ignored = find_ignored_rows(source, context);
        if !ignored.is_empty() {
            let lines = text.split_inclusive('\n').zip(1..);
            text = lines
                .map(|(line, number)| if ignored.contains(&number) { "\n" } else { line })
                .collect();
        }
        context.mark_used(&["separator", "decimal_mark"]);
        let (separator, text) =
            (delimited::find_separator(&text, context.options.separator)?, Rc::new(text));
        let read_row = Box::new(delimited::create_reader(text.clone(), separator));
        let rows = Self::new(source, Some((text, separator)), read_row)?;
        Ok(Self { decimal_mark: context.options.decimal_mark, ..rows })
    }

    fn read_data_row(&mut self, row: &mut Row) -> Parsed<bool> {
        while (self.read_row)(row)? {
            let rest = self.text.as_ref().and_then(|text| text.get(row.position..));
            match rest.zip(self.separator).filter(|(rest, _)| delimited::is_comment(rest)) {
                Some((rest, separator)) => {
                    if self.head.is_empty() && self.skipped.keys().all(|&kind| kind == "comment") {
                        let line = rest.lines().next().unwrap_or_default();
                        self.comment_header = Some(delimited::parse_comment(line, separator));
                    }
                    self.record_skipped("comment", row);
                }
                None if row.get_width() > 0 => return Ok(true),
                None => {}
            }
        }
        Ok(false)
    }

    /// Accounts for a `row` of this `kind` that is not data.
    pub fn record_skipped(&mut self, kind: &'static str, row: &Row) {
        self.skipped.entry(kind).or_insert((0, row.position)).0 += 1;
    }

    /// Skips the first `count` rows as a title, and returns them.
    pub fn skip_title(&mut self, count: usize) -> Vec<Row> {
        let title = Vec::from_iter(self.head.drain(..count));
        title.iter().for_each(|row| self.record_skipped("title", row));
        title
    }

    /// Consumes the first row as the header.
    pub fn take_header(&mut self) -> Option<Row> {
        let mut header = self.head.pop_front()?;
        // R's `write.table` has no header cell above the row names.
        let is_longer = |row: &Row| row.get_width() == header.cells.len() + 1;
        if matches!(self.separator, Some(b' ' | b'\t'))
            && self.head.iter().all(is_longer)
            && !self.head.is_empty()
        {
            header.cells = [""].into_iter().chain(&header.cells).collect();
        }
        Some(header)
    }

    /// An inventory of the table's `width` columns. One without a name is listed by its number.
    pub fn create_inventory(
        &self,
        header: Option<&Row>,
        width: usize,
        context: &mut ReadContext,
    ) -> Inventory {
        let get_name = |column: usize| match header.map_or("", |row| row.get_cell(column)) {
            "" => (column + 1).to_string(),
            name => name.to_owned(),
        };
        Inventory::new(&self.source, "column", (0..width).map(get_name).collect(), context)
    }

    fn get_row_number(&self, position: usize) -> usize {
        self.text.as_ref().map_or(position, |text| text::get_line_number(text, position))
    }

    /// `line 3` or `row 3`.
    pub fn format_location(&self, position: usize) -> String {
        let unit = if self.text.is_some() { "line" } else { "row" };
        format!("{unit} {}", self.get_row_number(position))
    }

    /// The flag that leaves out the row at `position`.
    pub fn format_ignore_flag(&self, position: usize) -> String {
        format!("--ignore {}:{}", self.source, self.get_row_number(position))
    }

    /// Consumes the rows after the head, if there are many and each is two plain integers.
    pub(super) fn take_integer_pairs(&mut self) -> Option<Vec<PairBlock>> {
        let (text, last) = (self.text.as_ref()?, self.head.back()?.position);
        // The reader has stopped after the head's last row, which must be a plain line too.
        let mut blocks = parse_pairs(text, last, self.separator?)?;
        blocks.first_mut()?.rows.remove(0);
        self.read_row = Box::new(|_| Ok(false));
        Some(blocks)
    }

    /// Passes every remaining row to `consume`, except repetitions of `header`, and adds the row's
    /// location to an error. Then notes the rows that were skipped.
    pub fn consume_all(
        &mut self,
        header: Option<&Row>,
        context: &mut ReadContext,
        mut consume: impl FnMut(&Row) -> Parsed<()>,
    ) -> Parsed<()> {
        // Files that were concatenated repeat their header. A numeric one may be data.
        let header = header
            .filter(|row| row.get_cell(0).parse::<f64>().is_err() && self.schema_header.is_none());
        let mut row = Row::default();
        while self.head.pop_front().map(|first| row = first).is_some()
            || self.read_data_row(&mut row)?
        {
            match header.is_some_and(|header| header.cells == row.cells) {
                true => self.record_skipped("repeated header", &row),
                false => consume(&row)
                    .map_err(|error| format!("{}: {error}", self.format_location(row.position)))?,
            }
        }
        context.notes.extend(self.skipped.iter().map(|(kind, &(count, position))| {
            format!(
                "skipped {count} {kind} rows of {} from {}",
                self.source,
                self.format_location(position)
            )
        }));
        Ok(())
    }
}
