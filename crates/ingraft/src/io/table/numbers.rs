//! Numeric cells, and the check that a table's points and commas have only one reading.

use super::rows::Rows;
use crate::io::cell::parse_number;
use crate::io::{DecimalMark, Parsed, require};

/// The separators of thousands that cannot be decimal marks.
const GROUP_SPACES: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// `cell` without its thousands separators and with a decimal point, if `mark` is its decimal mark
/// and its digits are in groups of three.
fn remove_grouping(cell: &str, mark: DecimalMark) -> Option<String> {
    let [decimal, grouping] = if mark == DecimalMark::Point { ['.', ','] } else { [',', '.'] };
    let (integer, fraction) = cell.split_once(decimal).unwrap_or((cell, "0"));
    let digits = integer.trim_prefix(['-', '−']);
    let groups = digits.split(|c| c == grouping || GROUP_SPACES.contains(&c));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_valid = |(index, group): (usize, &str)| match index {
        0 => (1..=3).contains(&group.len()) && !group.starts_with('0') && is_digits(group),
        _ => group.len() == 3 && is_digits(group),
    };
    let is_grouped =
        !is_digits(digits) && is_digits(fraction) && groups.clone().enumerate().all(is_valid);
    let sign = if digits.len() < integer.len() { "-" } else { "" };
    is_grouped.then(|| format!("{sign}{}.{fraction}", String::from_iter(groups)))
}

fn is_grouped(cell: &str) -> bool {
    [DecimalMark::Point, DecimalMark::Comma]
        .into_iter()
        .any(|mark| remove_grouping(cell, mark).is_some())
}

/// Whether `cell` is meant as one number, even if it is formatted as in `$1,200` or `15%`.
pub(super) fn looks_numeric(cell: &str) -> bool {
    let bare = cell.replace(['$', '€', '£', '¥', '%', '(', ')'], "");
    parse_number(bare.trim()).is_some() || is_grouped(bare.trim())
}

/// A cell and the position of its row.
type Example = Option<(String, usize)>;

/// Parses the numbers of one column, and collects evidence about their decimal mark.
#[derive(Clone, Default)]
pub(super) struct NumberParser {
    mark: Option<DecimalMark>,
    has_integer: bool,
    has_decimal_point: bool,
    decimal_comma: Example,
    /// A cell such as `1.200`, preferably with a trailing zero.
    ambiguous_point: Example,
    /// A cell such as `1,200`.
    ambiguous_comma: Example,
}

impl NumberParser {
    pub fn new(rows: &Rows) -> Self {
        Self { mark: rows.decimal_mark, ..Self::default() }
    }

    fn record_evidence(&mut self, cell: &str, position: usize) {
        let Some(index) = cell.bytes().position(|byte| b".,".contains(&byte)) else {
            self.has_integer = true;
            return;
        };
        let is_point = cell.as_bytes()[index] == b'.';
        let other_mark = if is_point { DecimalMark::Comma } else { DecimalMark::Point };
        let is_ambiguous = cell.len() == index + 4 && remove_grouping(cell, other_mark).is_some();
        let example = match (is_point, is_ambiguous) {
            (true, false) => return self.has_decimal_point = true,
            (true, true) => &mut self.ambiguous_point,
            (false, false) => &mut self.decimal_comma,
            (false, true) => &mut self.ambiguous_comma,
        };
        if example.as_ref().is_none_or(|(known, _)| cell.ends_with('0') && !known.ends_with('0')) {
            *example = Some((cell.to_owned(), position));
        }
    }

    /// A number such as `1,234.5`, whose two different marks leave one reading.
    fn parse_grouped_decimal(&mut self, cell: &str, position: usize) -> Option<f64> {
        let decimal = cell.chars().rfind(|c| ['.', ','].contains(c))?;
        let mark = if decimal == '.' { DecimalMark::Point } else { DecimalMark::Comma };
        let value = remove_grouping(cell, mark)?.parse().ok()?;
        match mark {
            DecimalMark::Point => self.has_decimal_point = true,
            DecimalMark::Comma => self.decimal_comma = Some((cell.to_owned(), position)),
        }
        Some(value)
    }

    pub fn parse_cell(&mut self, cell: &str, position: usize) -> Parsed<f32> {
        let value = match self.mark {
            _ if cell == "0" => return Ok(0.0),
            Some(mark) => match remove_grouping(cell, mark) {
                Some(plain) => plain.parse().ok(),
                None if cell.contains(if mark == DecimalMark::Point { ',' } else { '.' }) => None,
                None => parse_number(cell),
            },
            None => parse_number(cell)
                .inspect(|_| self.record_evidence(cell, position))
                .or_else(|| self.parse_grouped_decimal(cell, position)),
        };
        require!(
            value.is_some() || !is_grouped(cell),
            "{cell} may be a list or one number with thousands separators; give --decimal-mark \
             point or comma, or write a list in brackets"
        );
        let value = value.map(|value| value as f32).filter(|value| value.is_finite());
        Ok(value.ok_or_else(|| {
            format!("{cell:?} is not a finite number; correct it, or --ignore the column")
        })?)
    }
}

/// Fails if a mark in one of the columns that `parsers` have read may separate thousands.
pub(super) fn check_decimal_marks(parsers: &[&NumberParser], rows: &Rows) -> Parsed<()> {
    let has_point = parsers.iter().any(|parser| parser.has_decimal_point);
    let has_comma = parsers.iter().any(|parser| parser.decimal_comma.is_some());
    let find_conflict = |parser: &&NumberParser| {
        // Semicolons separate cells where the comma is the decimal mark. And no program writes both
        // 950 and 1.200 in one column of decimals.
        let is_suspect = |(cell, _): &(String, usize)| {
            has_comma || rows.separator == Some(b';') || parser.has_integer && cell.ends_with('0')
        };
        let point = parser.ambiguous_point.clone().filter(|point| !has_point && is_suspect(point));
        let comma = parser.ambiguous_comma.clone().filter(|_| !has_comma);
        point.or(comma).or(parser.decimal_comma.clone().filter(|_| has_point))
    };
    parsers.iter().find_map(find_conflict).map_or(Ok(()), |(cell, position)| {
        Err(format!(
            "{}: the mark in {cell} may be a decimal mark or separate thousands; give \
             --decimal-mark point or comma",
            rows.format_location(position)
        )
        .into())
    })
}
