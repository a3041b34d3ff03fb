//! The files of node data that go with the edges: tables, arrays and JSON index lists.

use std::fmt;
use std::path::Path;

use ingraft_tensor::Csr;
use serde::de::{Deserializer, MapAccess, Visitor};

use super::edges::Edges;
use super::encoding::encode_index_set;
use super::ids::Ids;
use super::nodes::{NodeData, Request};
use super::open::open_table;
use crate::graph::{Role, limits};
use crate::io::archive::Archive;
use crate::io::array::Value;
use crate::io::cell::parse_id;
use crate::io::inventory::{ReadContext, format_names};
use crate::io::{Parsed, get_extension, matrix_market, npy, npz, require, text};

/// Collects a JSON object's entries one by one, because a map would hide a duplicate id.
struct EntryVisitor;

impl<'de> Visitor<'de> for EntryVisitor {
    type Value = Vec<(String, Vec<u32>)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object that maps each node id to a list of feature indices")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

fn parse_index_lists(json: &str) -> Parsed<NodeData> {
    let (mut parser, mut ids, mut rows) =
        (serde_json::Deserializer::from_str(json), Ids::default(), Vec::new());
    for (id, columns) in parser.deserialize_map(EntryVisitor)? {
        require!(ids.insert_id(parse_id(id.trim())?).1, "lists node {id} twice; keep one entry");
        require!(
            columns.iter().filter(|&&column| column == 0).count() < 3,
            "the list of node {id} looks like values, not indices; save dense rows as .npy"
        );
        rows.push(encode_index_set(columns));
    }
    parser.end()?;
    let width = rows.iter().filter_map(|row| row.last()).map(|last| last.0 + 1).max().unwrap_or(0);
    limits::check_counts(rows.len(), 0, width)?;
    let features = Some(Csr::from_rows(width, rows).into());
    Ok(NodeData { row_count: ids.len(), ids: Some(ids), features, ..NodeData::default() })
}

/// The content of a file that holds one array, or `None` for any other format.
fn read_single_array(path: &Path) -> Parsed<Option<Value>> {
    Ok(Some(match get_extension(path).as_str() {
        "npy" => npy::read_array(path)?,
        "mtx" => Value::Sparse(matrix_market::parse_matrix(&text::read_text(path)?)?),
        "npz" => {
            let arrays = npz::list_arrays(Archive::open_content(path)?)?;
            let names = format_names(&Vec::from_iter(arrays.iter().map(|array| &array.name)));
            require!(arrays.len() == 1, "holds the arrays {names}, expected one");
            (arrays[0].load)()?
        }
        _ => return Ok(None),
    }))
}

impl NodeData {
    pub fn read_file(
        path: &Path,
        request: Request,
        edges: &Edges,
        context: &mut ReadContext,
    ) -> Parsed<Self> {
        let mut data = Self::default();
        match read_single_array(path)? {
            Some(value) if request.role == Role::Features => {
                let features = value.into_features()?;
                (data.row_count, data.features) = (features.rows(), Some(features));
            }
            Some(value) => {
                data.labels = value.into_labels()?;
                data.row_count = data.labels.len();
            }
            None if get_extension(path) == "json" => {
                require!(
                    request.role == Role::Features,
                    "is JSON; give the {} as a table",
                    request.role
                );
                data = parse_index_lists(&text::read_text(path)?)?;
            }
            None => data = Self::read_table(open_table(path, context)?, request, edges, context)?,
        }
        Ok(data)
    }
}
