//! Files of splits, in `.npz` or JSON.

use std::collections::HashMap;
use std::io::{self, Seek, Write};
use std::path::Path;

use indexmap::IndexMap;

use super::array::NamedArray;
use super::array_set::ArraySet;
use super::inventory::ReadContext;
use super::names::parse_set_name;
use super::node_sets::fill_empty_sets;
use super::npy::NpzWriter;
use super::{Parsed, ReadOptions, get_extension, npz, require, text};
use crate::Result;
use crate::error::InFile;
use crate::graph::{Dataset, Id, Split};

/// A JSON object whose lists hold node indices, node ids or booleans.
fn parse_json(json: &str, node_count: usize, ids: Option<&[Id]>) -> Parsed<Vec<NamedArray>> {
    use serde_json::Value;
    let mut lists: IndexMap<String, Value> =
        serde_json::from_str::<serde_json::Map<_, _>>(json)?.into_iter().collect();
    lists.retain(|name, _| parse_set_name(name).is_some());
    let indices = HashMap::<&Id, usize>::from_iter(ids.into_iter().flatten().zip(0..));
    let items = || lists.values().filter_map(Value::as_array).flatten();
    let numbers = || items().filter_map(Value::as_i64);
    let are_ids = numbers().next().is_some()
        && numbers().all(|number| indices.contains_key(&Id::Number(number)))
        && numbers().any(|number| indices[&Id::Number(number)] as i64 != number);
    require!(
        !are_ids || numbers().any(|number| !(0..node_count as i64).contains(&number)),
        "its numbers may be node ids or node indices; write ids as strings"
    );
    let find_node = |id: Id| match (indices.get(&id), id) {
        (Some(&index), _) => Some(index as f64),
        (None, Id::Number(number)) if ids.is_none() => Some(number as f64),
        _ => None,
    };
    let convert_list = |(name, list): (&String, &Value)| {
        let list = list.as_array().ok_or(format!("{name} is not a list of nodes"))?;
        let convert_item = |item: &Value| {
            let value = match item {
                Value::Bool(is_member) => Some(f64::from(*is_member)),
                Value::String(id) => find_node(id.as_str().into()),
                Value::Number(number) if are_ids => {
                    number.as_i64().and_then(|id| find_node(Id::Number(id)))
                }
                Value::Number(number) => number.as_f64(),
                Value::Null | Value::Array(_) | Value::Object(_) => None,
            };
            value.ok_or(format!("{name} holds {item}, which is not a node"))
        };
        let values = list.iter().map(convert_item).collect::<Result<_, _>>()?;
        Ok(NamedArray::from_list(name.clone(), values, list.iter().any(Value::is_boolean)))
    };
    lists.iter().map(convert_list).collect()
}

/// The splits in `arrays`. Their other arrays, such as a run's `victims`, are not read.
pub(super) fn decode_splits(
    mut arrays: Vec<NamedArray>,
    node_count: usize,
) -> Parsed<Vec<[Vec<usize>; 3]>> {
    arrays.retain(|array| parse_set_name(&array.name).is_some());
    let options = ReadOptions::default();
    let splits =
        ArraySet::new("", arrays, &mut ReadContext::new(&options)).read_splits(None, node_count)?;
    require!(!splits.is_empty(), "has no training set; name the sets train, validation and test");
    Ok(splits)
}

/// The splits in a `.npz` or JSON file, for a graph with these `ids`.
pub(super) fn read_split_file(
    path: &Path,
    node_count: usize,
    ids: Option<&[Id]>,
) -> Parsed<Vec<[Vec<usize>; 3]>> {
    let arrays = match get_extension(path).as_str() {
        "json" => parse_json(&text::read_text(path)?, node_count, ids)?,
        _ => npz::list_arrays(super::archive::Archive::open_content(path)?)?,
    };
    decode_splits(arrays, node_count)
}

/// Reads a split of `dataset` from a `.npz` or JSON file. Each set is a list of node indices, a
/// mask over all nodes or, in JSON, a list of node ids.
pub fn read_split(path: &Path, dataset: &Dataset) -> Result<Split> {
    let read = || -> Parsed<Split> {
        let mut splits = read_split_file(path, dataset.graph().nodes(), dataset.ids())?;
        require!(splits.len() == 1, "holds {} splits, expected 1", splits.len());
        // A file has no notes to report a change in, so its training set must stay as it is.
        let train = splits[0][0].clone();
        fill_empty_sets(dataset, &mut splits[0]);
        require!(splits[0][0] == train, "has no validation set, and leaves no node for one");
        Ok(Split::new(dataset, &splits[0])?)
    };
    read().in_file(path)
}

/// Writes a split, with further `sets` of nodes and scalar `numbers`.
pub(crate) fn write_split(
    writer: impl Write + Seek,
    split: &Split,
    sets: &[(&str, Vec<usize>)],
    numbers: &[(&str, usize)],
) -> io::Result<()> {
    let mut archive = NpzWriter::new(writer);
    for (name, set) in Split::SETS.iter().zip([&split.train, &split.validation, &split.test]) {
        archive.write_indices(name, &set.nodes)?;
    }
    sets.iter().try_for_each(|(name, nodes)| archive.write_indices(name, nodes))?;
    numbers
        .iter()
        .try_for_each(|&(name, number)| archive.write_array(name, &[], [number as i64]))?;
    archive.finish_archive()
}
