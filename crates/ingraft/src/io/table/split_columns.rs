//! The columns of a node table that assign nodes to the training, validation and test sets.

use super::frame::Content;
use super::nodes::TableReader;
use super::rows::find_column;
use crate::graph::Role;
use crate::io::cell::{is_missing, parse_number};
use crate::io::inventory::ReadContext;
use crate::io::names::{normalize_name, parse_set_name};
use crate::io::{Parsed, node_sets};

impl TableReader<'_> {
    /// The sets that a column of `train`, `validation` and `test` names.
    fn read_split_column(&self, column: usize) -> Parsed<[Vec<usize>; 3]> {
        let mut sets = <[Vec<usize>; 3]>::default();
        for (node, row) in self.frame.rows.iter().enumerate() {
            let cell = row.get_cell(column);
            match parse_set_name(cell) {
                Some(set) => sets[set].push(node),
                None if is_missing(cell) => {}
                None => {
                    let error =
                        format!("{cell:?} is not train, validation or test; see --split-column");
                    return Err(self.frame.locate_error(row, column, error).into());
                }
            }
        }
        Ok(sets)
    }

    fn read_mask(&self, column: usize) -> Parsed<Vec<usize>> {
        let mut nodes = Vec::new();
        for (node, row) in self.frame.rows.iter().enumerate() {
            match (row.get_cell(column), parse_number(row.get_cell(column))) {
                ("", _) | (_, Some(0.0)) => {}
                (_, Some(1.0)) => nodes.push(node),
                (cell, _) => {
                    let error =
                        format!("{cell:?} is not a mask value; expected 0, 1, true or false");
                    return Err(self.frame.locate_error(row, column, error).into());
                }
            }
        }
        Ok(nodes)
    }

    pub fn read_splits(&mut self, context: &mut ReadContext) -> Parsed<Vec<[Vec<usize>; 3]>> {
        let (frame, options) = (self.frame, context.options);
        // Each option applies to the first table that has its columns.
        let has_column =
            |name: &String| name == "none" || find_column(&self.inventory, name).is_ok();
        let split_column = options.split_column.as_ref().filter(|name| has_column(name));
        let masks = options.masks.as_deref().filter(|names| names.iter().all(has_column));
        context.mark_used(if split_column.is_some() { &["split_column"] } else { &[] });
        context.mark_used(if masks.is_some() { &["masks"] } else { &[] });
        let is_split = |column: usize, name: &str| {
            let mut values = frame.iter_cells(column).filter(|cell| !is_missing(cell));
            normalize_name(name).trim_end_matches(char::is_numeric) == "split"
                || self.contents[column] == Content::Text
                    && values.all(|cell| parse_set_name(cell).is_some())
        };
        let columns = match split_column {
            Some(name) => Vec::from_iter(self.assign_named(name, Role::Split)?),
            None => {
                let columns = self.inventory.find_unassigned(is_split);
                columns
                    .into_iter()
                    .map(|column| self.inventory.assign_role(column, Role::Split))
                    .collect::<Parsed<_>>()?
            }
        };
        let mut splits = columns
            .iter()
            .map(|&column| self.read_split_column(column))
            .collect::<Parsed<Vec<_>>>()?;
        let is_mask = |column| {
            frame
                .iter_cells(column)
                .all(|cell| cell.is_empty() || matches!(parse_number(cell), Some(0.0 | 1.0)))
        };
        let mask_columns =
            node_sets::assign_masks(&mut self.inventory, masks, find_column, is_mask)?;
        if mask_columns[0].is_some() {
            let [train, validation, test] =
                mask_columns.map(|column| column.map_or(Ok(Vec::new()), |c| self.read_mask(c)));
            splits.push([train?, validation?, test?]);
        }
        Ok(splits)
    }
}
