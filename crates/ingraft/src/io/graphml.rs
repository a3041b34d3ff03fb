//! GraphML, as NetworkX, igraph and Gephi write it. Its nodes and edges become two tables.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::attributes::{Attributes, build_table};
use super::inventory::ReadContext;
use super::table::Rows;
use super::{Parsed, get_file_name, require, text};

#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    key: Vec<Key>,
    #[serde(default)]
    graph: Vec<Graph>,
}

#[derive(Deserialize)]
struct Key {
    #[serde(rename = "@id")]
    id: String,
    #[serde(rename = "@for")]
    domain: Option<String>,
    #[serde(rename = "@attr.name")]
    name: Option<String>,
    default: Option<String>,
}

#[derive(Deserialize)]
struct Graph {
    #[serde(default)]
    node: Vec<Element>,
    #[serde(default)]
    edge: Vec<Element>,
    #[serde(default)]
    hyperedge: Vec<IgnoredAny>,
}

/// A node or an edge.
#[derive(Deserialize)]
struct Element {
    #[serde(default, rename = "@id")]
    id: String,
    #[serde(default, rename = "@source")]
    source: String,
    #[serde(default, rename = "@target")]
    target: String,
    #[serde(default)]
    data: Vec<Data>,
    graph: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Data {
    #[serde(rename = "@key")]
    key: String,
    #[serde(default, rename = "$text")]
    value: String,
}

/// The attributes of each of the `elements` of a `domain`, and their defaults. NetworkX declares one
/// key for each type of an attribute, so keys are merged by name.
fn collect_attributes(
    keys: &[Key],
    domain: &str,
    elements: Vec<Element>,
) -> Parsed<(Vec<Attributes>, Attributes)> {
    let is_applicable =
        |key: &&Key| key.domain.as_deref().is_none_or(|d| d == domain || d == "all");
    let get_name = |key: &Key| key.name.clone().unwrap_or_else(|| key.id.clone());
    let keys = || keys.iter().filter(is_applicable);
    let names = HashMap::<_, _>::from_iter(keys().map(|key| (&key.id, get_name(key))));
    let convert_element = |Element { id, source, target, data, graph }| {
        require!(graph.is_none(), "node {id} holds a nested graph; flatten it");
        let mut attributes = match domain {
            "node" => Attributes::from([("id".to_owned(), id)]),
            _ => Attributes::from([("source".to_owned(), source), ("target".to_owned(), target)]),
        };
        for Data { key, value } in data {
            let name = names.get(&key).cloned().unwrap_or(key);
            let is_taken = attributes.contains_key(&name);
            attributes.insert(if is_taken { format!("attribute {name}") } else { name }, value);
        }
        Ok(attributes)
    };
    let defaults = keys().filter_map(|key| Some((get_name(key), key.default.clone()?))).collect();
    Ok((elements.into_iter().map(convert_element).collect::<Parsed<_>>()?, defaults))
}

/// The edge table and the node table.
pub(super) fn read_tables(path: &Path, context: &mut ReadContext) -> Parsed<[Rows; 2]> {
    let Document { key, graph } = quick_xml::de::from_str(&text::read_text(path)?)
        .map_err(|error| format!("is not complete GraphML ({error}); save it again"))?;
    let graph_count = graph.len();
    let Ok([Graph { node, edge, hyperedge }]) = <[_; 1]>::try_from(graph) else {
        return Err(format!("holds {graph_count} graphs, expected 1").into());
    };
    require!(hyperedge.is_empty(), "has hyperedges; convert them to edges");
    let mut convert_elements = |domain: &str, key_columns, elements| {
        let (attributes, defaults) = collect_attributes(&key, domain, elements)?;
        let source = format!("{} ({domain}s)", get_file_name(path));
        build_table((&source, key_columns), attributes, defaults, context)
    };
    Ok([
        convert_elements("edge", &["source", "target"], edge)?,
        convert_elements("node", &["id"], node)?,
    ])
}
