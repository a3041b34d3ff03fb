//! Delimited text as rows.

use std::io::Cursor;
use std::rc::Rc;

use super::row::Row;
use crate::io::{Parsed, Separator, require, text};

/// The number of lines, and of characters in each, from which the separator is sniffed.
const SAMPLE_SIZE: (usize, usize) = (40, 1 << 16);
const COMMENT_MARKS: [char; 2] = ['#', '%'];

/// A line that starts with a lone `#` or `%`. A hashtag can be an id.
pub(super) fn is_comment(line: &str) -> bool {
    line.starts_with(COMMENT_MARKS)
        && line.trim_start_matches(COMMENT_MARKS).chars().next().is_none_or(char::is_whitespace)
}

/// `line` with a point for each comma that lies inside a cell: between quotes, or in `a;2,5`,
/// `1 2 0,5` and `Doe, Jane|7`. The sniffer would otherwise prefer the comma.
fn mask_inner_commas(line: &str) -> String {
    let parts = line.split_inclusive('"').enumerate();
    let line =
        String::from_iter(parts.map(|(index, part)| part.replace(',', [",", "."][index % 2])));
    let is_numeric = |cell: &str| cell.bytes().all(|c| c.is_ascii_digit() || b",-".contains(&c));
    let is_spaced = line.split(' ').all(is_numeric) && !line.contains(", ") && !line.contains(" ,");
    let separators = if is_spaced { &[' '][..] } else { &[';', '\t', '|'] };
    let mask_cell = |cell: &str| {
        let content = cell.trim_end_matches(separators);
        let is_inner = cell.len() < line.len() && (is_numeric(content) || content.contains(", "));
        cell.replace(',', if is_inner { "." } else { "," })
    };
    line.split_inclusive(separators).map(mask_cell).collect()
}

pub(super) fn find_separator(text: &str, option: Option<Separator>) -> Parsed<u8> {
    if let Some(separator) = option {
        return Ok(match separator {
            Separator::Comma => b',',
            Separator::Semicolon => b';',
            Separator::Tab => b'\t',
            Separator::Pipe => b'|',
            Separator::Space => b' ',
        });
    }
    let lines = text.lines().filter(|line| !line.trim().is_empty() && !is_comment(line));
    // NetworkX ends each edge with a dictionary, whose commas separate no columns.
    let lines = lines.take(SAMPLE_SIZE.0).filter_map(|line| line.split(" {").next());
    let lines = lines.map(|line| &line[..line.floor_char_boundary(SAMPLE_SIZE.1)]);
    let sample =
        String::from_iter(lines.map(|line| mask_inner_commas(line.trim_matches(' ')) + "\n"));
    require!(!sample.is_empty(), "is empty");
    let metadata = csv_nose::Sniffer::new().sniff_bytes(sample.as_bytes())?;
    // Whitespace-separated text may be reported as one column, or as split at characters of its ids.
    let is_separated = metadata.num_fields > 1 && b",;\t|".contains(&metadata.dialect.delimiter);
    let whitespace = if sample.contains('\t') { b'\t' } else { b' ' };
    Ok(if is_separated { metadata.dialect.delimiter } else { whitespace })
}

/// Shared text as bytes.
struct SharedText(Rc<String>);

impl AsRef<[u8]> for SharedText {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// A function that reads the next row, including comments, and returns whether there was one.
pub(super) fn create_reader(
    text: Rc<String>,
    separator: u8,
) -> impl FnMut(&mut Row) -> Parsed<bool> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(Cursor::new(SharedText(text.clone())));
    move |row| {
        let start = reader.position().byte() as usize;
        if !reader.read_record(&mut row.cells)? {
            return Ok(false);
        }
        let end = reader.position().byte() as usize;
        let raw = text.get(start..end).unwrap_or_default().trim_start_matches('\n');
        row.position = end - raw.len();
        if end == text.len() && raw.trim().contains('\n') {
            let line = text::get_line_number(&text, row.position);
            require!(raw.matches('"').count() % 2 == 0, "line {line}: a quote is never closed");
        }
        if separator == b' ' && row.cells.iter().any(str::is_empty) && !raw.contains("\"\"") {
            row.cells = row.cells.iter().filter(|cell| !cell.is_empty()).collect();
        }
        Ok(true)
    }
}

/// The cells of a comment line, in case it is a header such as `# source target`.
pub(super) fn parse_comment(line: &str, separator: u8) -> Row {
    let line = line.trim_start_matches(COMMENT_MARKS).trim();
    let cells = match line.contains(char::from(separator)) && separator != b' ' {
        true => line.split(char::from(separator)).collect(),
        false => line.split_whitespace().collect(),
    };
    Row { cells, position: 0 }
}
