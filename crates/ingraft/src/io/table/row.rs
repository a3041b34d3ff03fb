//! One row of a table.

use csv::StringRecord;

#[derive(Clone, Default)]
pub(in crate::io) struct Row {
    pub cells: StringRecord,
    /// Its byte offset in the text, or else its number from 1.
    pub position: usize,
}

impl Row {
    /// A cell without surrounding whitespace. A cell past the end of the row is empty.
    pub fn get_cell(&self, column: usize) -> &str {
        let cell = self.cells.get(column).unwrap_or_default();
        let bytes = cell.as_bytes();
        if bytes
            .first()
            .zip(bytes.last())
            .is_some_and(|(a, z)| a.is_ascii_graphic() && z.is_ascii_graphic())
        {
            return cell;
        }
        // The CSV parser keeps the quotes of a cell that starts with a space.
        let cell = cell.trim();
        cell.strip_circumfix('"', '"').map_or(cell, str::trim)
    }

    /// The number of cells up to the last one that is not empty.
    pub fn get_width(&self) -> usize {
        let last = (0..self.cells.len()).rfind(|&column| !self.get_cell(column).is_empty());
        last.map_or(0, |last| last + 1)
    }

    pub fn list_cells(&self) -> Vec<&str> {
        (0..self.get_width()).map(|column| self.get_cell(column)).collect()
    }

    /// Whether the cells are 0, 1, 2 and so on, which is how pandas names columns by default.
    pub fn is_default_header(&self) -> bool {
        self.list_cells().into_iter().zip(0..).all(|(cell, index)| cell == index.to_string())
    }
}
