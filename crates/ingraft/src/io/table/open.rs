//! Selects the reader of a table by its extension.

use std::path::Path;

use super::rows::Rows;
use super::{parquet, workbook};
use crate::io::inventory::ReadContext;
use crate::io::{Parsed, get_extension, get_file_name, text};

/// A Parquet file or directory, a workbook with one table, or delimited text.
pub(in crate::io) fn open_table(path: &Path, context: &mut ReadContext) -> Parsed<Rows> {
    match get_extension(path).as_str() {
        _ if path.is_dir() => parquet::read_rows(path, context),
        "parquet" | "pq" => parquet::read_rows(path, context),
        "xlsx" => workbook::read_node_sheet(path, context),
        _ => Rows::from_text(&get_file_name(path), text::read_text(path)?, context),
    }
}
