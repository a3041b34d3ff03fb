//! Tables from the attributes of nodes and edges, as GraphML and GML store them.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::inventory::ReadContext;
use super::table::{ColumnType, Rows};
use super::{Parsed, require};

/// The attributes of one node or edge, by name.
pub(super) type Attributes = IndexMap<String, String>;

/// The attributes that Gephi adds to every node. Colours often encode the class.
const DRAWING_ATTRIBUTES: [&str; 7] = ["r", "g", "b", "x", "y", "z", "size"];
/// The table size that is always allowed, and beyond it the cells for each attribute value.
const MAX_CELLS: (usize, usize) = (50_000_000, 100);

/// Whether every element has the attribute `name`, with a value of its own.
pub(super) fn has_unique_values(elements: &[Attributes], name: &str) -> bool {
    let mut seen = HashSet::new();
    elements.iter().all(|element| element.get(name).is_some_and(|value| seen.insert(value)))
}

/// A table with `key_columns` first, and then the attributes in order of appearance. An element
/// that lacks an attribute gets its value in `defaults`.
pub(super) fn build_table(
    (source, key_columns): (&str, &[&str]),
    elements: Vec<Attributes>,
    defaults: Attributes,
    context: &mut ReadContext,
) -> Parsed<Rows> {
    let used_names = elements.iter().chain([&defaults]).flat_map(|element| element.keys());
    let names = IndexSet::<&str>::from_iter(
        key_columns.iter().copied().chain(used_names.map(|name| &**name)),
    );
    let value_count: usize = elements.iter().map(Attributes::len).sum();
    require!(
        names.len() * elements.len() <= MAX_CELLS.0.max(MAX_CELLS.1 * value_count),
        "has {} distinct attributes, which exceeds the limit for its size",
        names.len()
    );
    let is_from_gephi = DRAWING_ATTRIBUTES[..5].iter().all(|name| names.contains(name));
    let get_type = |&name: &&str| match name {
        "graphics" | "LabelGraphics" => ColumnType::Drawing,
        "label" if is_from_gephi && has_unique_values(&elements, name) => ColumnType::Drawing,
        _ if is_from_gephi && DRAWING_ATTRIBUTES.contains(&name) => ColumnType::Drawing,
        _ => ColumnType::Inferred,
    };
    let columns = Vec::from_iter(names.iter().map(|name| ((*name).to_owned(), get_type(name))));
    let header = Vec::from_iter(names.into_iter().map(str::to_owned));
    let rows = elements.into_iter().map(move |element| {
        let get_value = |name| element.get(name).or(defaults.get(name)).map_or("", String::as_str);
        Ok(header.iter().map(get_value).collect())
    });
    Rows::from_typed(source, Some(columns), rows, context)
}
