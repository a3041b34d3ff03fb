//! The sheets of an `.xlsx` workbook as rows of text.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::Path;

use calamine::{DataRef, Reader, Xlsx, XlsxError};
use csv::StringRecord;

use super::parquet::format_float;
use super::rows::Rows;
use crate::graph::Role;
use crate::io::archive::{Archive, read_bytes};
use crate::io::inventory::{Inventory, ReadContext, Unused};
use crate::io::names::has_word_prefix;
use crate::io::panic_guard::run_guarded;
use crate::io::{Parsed, get_file_name, require};

/// The rows and columns that a sheet can have.
const MAX_SHEET_SIZE: (u32, u32) = (1 << 20, 1 << 14);
/// Numbers in a spreadsheet keep 15 significant digits.
const MAX_EXACT_NUMBER: f64 = 1e15;

/// The cells that are not empty, by row and column.
type Sheet = BTreeMap<u32, Vec<(u32, String)>>;

fn format_cell(value: &DataRef) -> String {
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) if number.abs() < MAX_EXACT_NUMBER => format_float(*number),
        DataRef::Float(number) => format!("{number:E}").replace('E', "E+"),
        DataRef::Bool(value) => value.to_string(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
        }
        DataRef::Error(error) => error.to_string(),
    }
}

/// The sheets that have content, with their names.
fn decode_sheets(bytes: Vec<u8>) -> Result<Vec<(String, Sheet)>, XlsxError> {
    let (mut workbook, mut sheets) = (Xlsx::new(Cursor::new(bytes))?, Vec::new());
    for name in workbook.sheet_names() {
        let mut cells = match workbook.worksheet_cells_reader(&name) {
            Err(XlsxError::NotAWorksheet(_)) => continue,
            other => other?,
        };
        let mut sheet = Sheet::new();
        while let Some(cell) = cells.next_cell()? {
            let ((row, column), text) = (cell.get_position(), format_cell(cell.get_value()));
            if row >= MAX_SHEET_SIZE.0 || column >= MAX_SHEET_SIZE.1 {
                return Err(XlsxError::Unexpected("a cell is outside the sheet"));
            } else if !text.is_empty() {
                sheet.entry(row).or_default().push((column, text));
            }
        }
        sheets.extend((!sheet.is_empty()).then_some((name, sheet)));
    }
    Ok(sheets)
}

fn convert_sheet(source: &str, mut sheet: Sheet, context: &mut ReadContext) -> Parsed<Rows> {
    // A table need not start in column A.
    let first_column = sheet.values().flatten().map(|cell| cell.0).min().unwrap_or(0);
    let records = (0..=sheet.keys().last().copied().unwrap_or(0)).map(move |row| {
        let mut record = StringRecord::new();
        for (column, text) in sheet.remove(&row).unwrap_or_default() {
            require!(record.len() as u32 <= column - first_column, "has unordered cells");
            (record.len() as u32..column - first_column).for_each(|_| record.push_field(""));
            record.push_field(&text);
        }
        Ok(record)
    });
    Rows::from_typed(source, None, records, context)
}

/// The sheet for each of `roles`. The first role takes a workbook's only sheet, whatever its name.
fn read_sheets(path: &Path, roles: &[Role], context: &mut ReadContext) -> Parsed<Vec<Rows>> {
    let (bytes, file_name) = (read_bytes(path)?, get_file_name(path));
    Archive::new(Cursor::new(bytes.clone()))?.check_total_size(bytes.len())?;
    let (names, mut sheets): (Vec<_>, Vec<_>) =
        run_guarded("xlsx", || decode_sheets(bytes))?.into_iter().unzip();
    let mut inventory = Inventory::new(&file_name, "sheet", names, context);
    let mut tables = Vec::new();
    for &role in roles {
        let prefixes = if role == Role::Edges { &["edge", "link"] } else { &["node", "vert"] };
        let mut index =
            inventory.assign_unique(role, "--ignore", |_, name| has_word_prefix(name, prefixes))?;
        if tables.is_empty() && index.is_none() {
            let flag = "--ignore for each of the others";
            index = Some(inventory.assign_unique(role, flag, |_, _| true)?.ok_or("is empty")?);
        }
        let Some(index) = index else { continue };
        let source = if sheets.len() > 1 { &inventory.names[index] } else { &file_name };
        tables.push(convert_sheet(source, std::mem::take(&mut sheets[index]), context)?);
    }
    let lacks_nodes = tables.len() < roles.len();
    inventory.report_roles(context, |_, name| {
        match lacks_nodes && has_word_prefix(name, &["feat", "label"]) {
            true => Unused::Resembles(Role::Nodes, "the sheet name \"nodes\""),
            false => Unused::Note,
        }
    })?;
    Ok(tables)
}

pub(super) fn read_node_sheet(path: &Path, context: &mut ReadContext) -> Parsed<Rows> {
    Ok(read_sheets(path, &[Role::Nodes], context)?.remove(0))
}

/// The edge table, and the node table if the workbook has one and `needs_nodes`.
pub(in crate::io) fn read_graph_sheets(
    path: &Path,
    needs_nodes: bool,
    context: &mut ReadContext,
) -> Parsed<(Rows, Option<Rows>)> {
    let roles = &[Role::Edges, Role::Nodes][..1 + usize::from(needs_nodes)];
    let mut tables = read_sheets(path, roles, context)?;
    Ok((tables.remove(0), tables.pop()))
}
