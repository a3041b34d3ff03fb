//! The meaning of one cell: a missing value, a number, a list or an id.

use super::array::{MAX_EXACT_INTEGER, convert_to_integer};
use super::{Parsed, require};
use crate::graph::Id;

/// The characters with which a spreadsheet formula starts.
const FORMULA_PREFIXES: [char; 4] = ['=', '+', '-', '@'];
/// The spellings of a missing value in pandas, R, SQL and spreadsheets.
const MISSING_MARKERS: [&str; 12] =
    ["", "na", "n/a", "<na>", "#n/a", "#ref!", "#value!", "#div/0!", "nan", "null", "none", "?"];

pub(super) fn is_missing(cell: &str) -> bool {
    MISSING_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(cell))
}

/// Whether `cell` labels a row of totals or counts, as in `Grand Total` or `(3 rows)`.
pub(super) fn is_summary_label(cell: &str) -> bool {
    const WORDS: [&str; 12] = [
        "total", "totals", "subtotal", "sum", "summe", "gesamt", "totaal", "totale", "average",
        "mean", "count", "rows",
    ];
    let words = super::names::split_words(cell);
    let is_qualifier =
        |word: &str| ["grand", "all", "of"].contains(&word) || word.parse::<u64>().is_ok();
    words.iter().any(|word| WORDS.contains(&&**word))
        && words.iter().all(|word| WORDS.contains(&&**word) || is_qualifier(word))
}

/// Whether `cell` starts with a date such as `2025-05-15` or `15.5.2025`, or with a time of day.
pub(super) fn is_date(cell: &str) -> bool {
    let start = cell.split([' ', 'T']).next().unwrap_or_default();
    ['-', '/', '.', ':'].into_iter().any(|mark| {
        let is_field = |field: &str| field.len() <= 4 && field.parse::<u16>().is_ok();
        start.split(mark).count() == 3 && start.split(mark).all(is_field)
    })
}

/// Whether `cell` is a date such as `20250515`.
pub(super) fn is_compact_date(cell: &str) -> bool {
    cell.parse::<u32>().is_ok_and(|date| {
        (1900..2100).contains(&(date / 10_000))
            && (1..=12).contains(&(date / 100 % 100))
            && (1..=31).contains(&(date % 100))
    })
}

/// A boolean, or a number with a decimal point or a decimal comma.
pub(super) fn parse_number(cell: &str) -> Option<f64> {
    cell.parse().ok().or_else(|| match cell {
        _ if cell.eq_ignore_ascii_case("true") => Some(1.0),
        _ if cell.eq_ignore_ascii_case("false") => Some(0.0),
        _ if cell.contains([',', '−']) => {
            cell.replacen(',', ".", 1).replace('−', "-").parse().ok()
        }
        _ => None,
    })
}

/// The items of a list such as `1,0,2` or `[0.5 0.25]`.
pub(super) fn split_list(cell: &str) -> impl Iterator<Item = &str> + Clone {
    cell.split([',', ' ', ';', '[', ']', '\n']).filter(|item| !item.is_empty())
}

/// An id or a label. Tools write integers as floats, so `7.0` is `7`.
pub(super) fn parse_id(cell: &str) -> Parsed<Id> {
    let text = match Id::from(cell) {
        Id::Text(text) => text,
        number => return Ok(number),
    };
    require!(
        !text.is_empty(),
        "an id is missing; correct the row, or leave it out with --ignore FILE:LINE"
    );
    require!(!text.contains('\n'), "an id spans several lines; close its quote");
    let is_float = [".0", ",0", "e+", "E+"].iter().any(|mark| text.contains(mark));
    let Some(value) = is_float.then(|| parse_number(&text)).flatten() else {
        return Ok(Id::Text(unescape_formula(&text).into()));
    };
    // Spreadsheets write `E+` with six significant digits, which is no more than an `f32` has.
    let exact_limit =
        if text.contains('E') { f64::from(1 << f32::MANTISSA_DIGITS) } else { MAX_EXACT_INTEGER };
    require!(
        value.abs() < exact_limit,
        "the id {text} was rounded to a float, so distinct ids may have merged; export ids as \
         integers or text"
    );
    // Before three digits, the mark may as well separate thousands.
    let is_grouped = text.ends_with(".000") || text.ends_with(",000");
    Ok(convert_to_integer(value).filter(|_| !is_grouped).map_or(Id::Text(text), Id::Number))
}

fn unescape_formula(text: &str) -> &str {
    let is_escaped = |rest: &&str| rest.trim_start_matches('\'').starts_with(FORMULA_PREFIXES);
    text.strip_prefix('\'').filter(is_escaped).unwrap_or(text)
}

/// Text as a CSV cell that no spreadsheet evaluates. Reading removes the apostrophe again.
pub(super) fn escape_formula(text: &str) -> String {
    let is_formula =
        text.trim_start_matches('\'').starts_with(FORMULA_PREFIXES) && text.parse::<f64>().is_err();
    if is_formula { format!("'{text}") } else { text.to_owned() }
}
