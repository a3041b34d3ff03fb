//! A graph from named arrays, whichever container they come from: `.npz`, `.mat` or `.pt`.

use super::array::{NamedArray, Value};
use super::inventory::{Inventory, ReadContext, Unused, format_names};
use super::names::{Confidence, find_endpoint_pairs, has_word_prefix, is_one_of};
use super::raw::RawGraph;
use super::{Parsed, node_sets, require};
use crate::graph::{FeatureSchema, Features, Id, OneHotGroup, Role, limits};

/// The normalised names of each role's array. A name in an earlier tier takes precedence.
type NameTiers = [&'static [&'static str]; 2];

const EDGE_NAMES: NameTiers = [
    &["adj", "adjmatrix", "edgeindex", "edges", "network"],
    &["adjacency", "adjacencymatrix", "adjt", "a", "edgelist", "homo", "graph"],
];
const FEATURE_NAMES: NameTiers = [
    &["attr", "attrmatrix", "attributes", "nodeattr", "nodefeatures", "features", "x"],
    &["feat", "feats", "feature", "fea", "attrs", "nodefeat", "nodefeats", "nodefeature"],
];
const LABEL_NAMES: NameTiers = [
    &["labels", "label", "nodelabels", "nodelabel", "y"],
    &["group", "groups", "gnd", "class", "target", "targets"],
];
const ID_NAMES: NameTiers = [&["nodeids"], &["nodenames", "nodeid", "ids", "id"]];

/// The graph of a square adjacency matrix, or of an index array of shape [edges, 2] or [2, edges].
/// Only the array's `name` can disambiguate the shape [2, 2].
pub(super) fn build_edges(value: Value, name: &str) -> Parsed<RawGraph> {
    let array = match value {
        Value::Sparse(matrix) => return RawGraph::from_adjacency(&matrix),
        other @ (Value::Dense(_) | Value::Text(_)) => other.into_array()?,
    };
    let endpoints = match *array.shape() {
        [rows, cols] if rows == cols && (rows != 2 || has_word_prefix(name, &["adj"])) => {
            return RawGraph::from_adjacency(&Features::from(array.to_matrix()?).to_sparse());
        }
        [2, cols] if cols != 2 || has_word_prefix(name, &["index"]) => array.to_index_rows()?,
        [_, 2] => array.into_transposed().to_index_rows()?,
        _ => {
            let shape = array.shape();
            return Err(format!("has shape {shape:?}, expected [n, n], [E, 2] or [2, E]").into());
        }
    };
    pair_endpoints(&endpoints[0], &endpoints[1])
}

fn pair_endpoints(sources: &[usize], targets: &[usize]) -> Parsed<RawGraph> {
    require!(sources.len() == targets.len(), "the arrays of sources and targets differ in length");
    let node_count = sources.iter().chain(targets).max().map_or(0, |last| last.saturating_add(1));
    let arcs = sources.iter().copied().zip(targets.iter().copied()).collect();
    Ok(RawGraph { is_node_count_inferred: true, ..RawGraph::new(node_count, arcs) })
}

/// The arrays of one container, with their roles.
pub(super) struct ArraySet {
    arrays: Vec<NamedArray>,
    inventory: Inventory,
}

impl ArraySet {
    pub fn new(source: &str, arrays: Vec<NamedArray>, context: &mut ReadContext) -> Self {
        let names = arrays.iter().map(|array| array.name.clone()).collect();
        Self { inventory: Inventory::new(source, "array", names, context), arrays }
    }

    fn find_index(&self, name: &str) -> Option<usize> {
        self.arrays.iter().position(|array| array.name == name)
    }

    fn assign_named(&mut self, name: &str, role: Role) -> Parsed<usize> {
        let names = format_names(&self.inventory.names);
        let index = self.find_index(name).ok_or(format!("has no array {name}, only {names}"))?;
        self.inventory.assign_role(index, role)
    }

    fn assign_by_tiers(
        &mut self,
        role: Role,
        flag: &str,
        tiers: NameTiers,
    ) -> Parsed<Option<usize>> {
        let assign_tier = |names: &[&str]| {
            self.inventory.assign_unique(role, flag, |_, name| is_one_of(name, names)).transpose()
        };
        tiers.into_iter().find_map(assign_tier).transpose()
    }

    /// The array that an `option` names, or the conventionally named one if it is unset. An option
    /// that names no array but an existing file is left to the table reader.
    fn assign_by_option(
        &mut self,
        (role, option_name, tiers): (Role, &'static str, NameTiers),
        option: Option<&str>,
        context: &mut ReadContext,
    ) -> Parsed<Option<usize>> {
        let Some(name) = option else {
            return self.assign_by_tiers(role, &format!("--{option_name}"), tiers);
        };
        if self.find_index(name).is_none() && std::path::Path::new(name).exists() {
            return Ok(None);
        }
        context.mark_used(&[option_name]);
        (name != "none").then(|| self.assign_named(name, role)).transpose()
    }

    fn load_array<T>(&self, index: usize, convert: impl FnOnce(Value) -> Parsed<T>) -> Parsed<T> {
        let NamedArray { name, load, .. } = &self.arrays[index];
        load().and_then(convert).map_err(|error| {
            format!("array {name}: {}", error.to_string().replace('\n', " ")).into()
        })
    }

    /// Assigns `role` to the array with one of `names`, if there is one, and loads it.
    fn load_optional<T>(
        &mut self,
        role: Role,
        names: &'static [&'static str],
        convert: impl FnOnce(Value) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        let index = self.assign_by_tiers(role, "--ignore", [names, &[]])?;
        index.map(|index| self.load_array(index, convert)).transpose()
    }

    /// Edges from two vectors such as `src` and `dst`.
    fn read_endpoint_vectors(&mut self) -> Parsed<Option<RawGraph>> {
        let pairs =
            find_endpoint_pairs(&Vec::from_iter(self.inventory.names.iter().map(String::as_str)));
        let Some(&(Confidence::Exact, [source, target])) = pairs.first() else { return Ok(None) };
        let [sources, targets] =
            [(source, Role::Source), (target, Role::Target)].map(|(index, role)| {
                let index = self.inventory.assign_role(index, role)?;
                self.load_array(index, |value| value.into_array()?.to_indices())
            });
        pair_endpoints(&sources?, &targets?).map(Some)
    }

    fn read_edges(&mut self, context: &mut ReadContext) -> Parsed<RawGraph> {
        context.mark_used(&["adjacency"]);
        let mut index = match &context.options.adjacency {
            Some(name) => Some(self.assign_named(name, Role::Edges)?),
            None => self.assign_by_tiers(Role::Edges, "--adjacency", EDGE_NAMES)?,
        };
        if index.is_none() {
            if let Some(graph) = self.read_endpoint_vectors()? {
                return Ok(graph);
            }
            let is_candidate = |index: usize, name: &str| {
                matches!(self.arrays[index].shape[..], [rows, cols] if rows == cols && rows > 1)
                    && !is_one_of(name, &[FEATURE_NAMES, LABEL_NAMES].as_flattened().concat())
            };
            index = self.inventory.assign_unique(Role::Edges, "--adjacency", is_candidate)?;
        }
        let index = index.ok_or(format!(
            "has no adjacency matrix or edge array among {}; select one with --adjacency",
            format_names(&self.inventory.names)
        ))?;
        self.load_array(index, |value| build_edges(value, &self.arrays[index].name))
    }

    fn apply_weights(&mut self, graph: RawGraph) -> Parsed<RawGraph> {
        let names = &["edgeweight", "edgeweights"];
        let Some(weights) = self.load_optional(Role::Weight, names, Value::into_array)? else {
            return Ok(graph);
        };
        let (edge_count, weights) = (graph.arcs.len(), weights.iter_values());
        let weight_count = weights.len();
        require!(
            edge_count == weight_count,
            "edge_weight has {weight_count} entries for {edge_count} edges"
        );
        let entries = graph.arcs.iter().zip(weights).map(|(&(u, v), weight)| (u, v, weight as f32));
        let weighted = RawGraph::from_entries(graph.nodes, entries)?;
        Ok(RawGraph { is_node_count_inferred: graph.is_node_count_inferred, ..weighted })
    }

    /// The splits in the arrays that `masks` names, or else in the conventionally named ones.
    pub fn read_splits(
        &mut self,
        masks: Option<&[String]>,
        node_count: usize,
    ) -> Parsed<Vec<[Vec<usize>; 3]>> {
        let indices = node_sets::assign_masks(
            &mut self.inventory,
            masks,
            |inventory, name| {
                let index = inventory.names.iter().position(|candidate| candidate == name);
                Ok(index.ok_or(format!("has no array {name}, which --masks names"))?)
            },
            |_| true,
        )?;
        let [train, validation, test] = indices.map(|index| {
            let Some(index) = index else { return Ok(vec![Vec::new()]) };
            let is_boolean = self.arrays[index].is_boolean;
            self.load_array(index, |value| {
                node_sets::decode_sets(value.into_array()?, is_boolean, node_count)
            })
        });
        let sets = [train?, validation?, test?];
        let split_count = sets.iter().map(Vec::len).max().filter(|_| indices[0].is_some());
        // Some collections have many splits but one test set.
        let is_aligned = |rows: &Vec<_>| rows.len() == 1 || Some(rows.len()) == split_count;
        require!(sets.iter().all(is_aligned), "its masks have different numbers of splits");
        let get_split = |index: usize| sets.each_ref().map(|rows| rows[index % rows.len()].clone());
        Ok((0..split_count.unwrap_or(0)).map(get_split).collect())
    }

    fn read_schema(&mut self) -> Parsed<FeatureSchema> {
        let read_strings =
            |value: Value| Ok(Vec::from_iter(value.into_names()?.iter().map(Id::to_string)));
        let read_bounds = |value: Value| value.into_array()?.to_indices();
        let feature_names = self.load_optional(Role::Metadata, &["featurenames"], read_strings)?;
        let group_names = self.load_optional(Role::Metadata, &["onehotnames"], read_strings)?;
        let bounds = self.load_optional(Role::Metadata, &["onehotbounds"], read_bounds)?;
        let bounds = bounds.unwrap_or_default();
        let groups = group_names.into_iter().flatten().zip(bounds.as_chunks().0);
        Ok(FeatureSchema {
            feature_names: feature_names.unwrap_or_default(),
            one_hot_groups: groups
                .map(|(name, &[start, end])| OneHotGroup { name, start, end })
                .collect(),
        })
    }

    /// Reports the unused arrays. One that could fill a role that `graph` lacks is an error.
    fn report_unused(self, graph: &RawGraph, context: &mut ReadContext) -> Parsed<()> {
        let options = context.options;
        let has_table = options.nodes.is_some();
        let lacks_features = graph.features.is_none() && options.features.is_none() && !has_table;
        let lacks_labels = graph.labels.is_empty() && options.labels.is_none() && !has_table;
        self.inventory.report_roles(context, |index, name| {
            let NamedArray { shape, is_boolean, .. } = &self.arrays[index];
            let lengths = Vec::from_iter(shape.iter().filter(|&&length| length != 1));
            let (is_vector, is_per_node) =
                (lengths == [&graph.nodes], shape.contains(&graph.nodes));
            let has_word = |prefixes| has_word_prefix(name, prefixes);
            let is_mask = has_word(&["mask", "split", "train", "test"]);
            // A further square matrix is another relation, such as YelpChi's `net_rur`.
            let is_table = is_per_node && lengths != [&graph.nodes; 2] && !is_mask;
            match () {
                _ if has_word(&["edge", "injected"]) => Unused::Note,
                _ if lacks_features && has_word(&["feat", "attr", "emb"]) => {
                    Unused::Resembles(Role::Features, "--features")
                }
                _ if lacks_labels && (has_word(&["label"]) || is_vector && !is_mask) => {
                    Unused::Resembles(Role::Labels, "--labels")
                }
                _ if graph.splits.is_empty() && (is_mask || is_vector && *is_boolean) => {
                    Unused::Resembles(Role::Split, "--masks TRAIN,VALIDATION,TEST")
                }
                _ if lacks_features && is_table => Unused::Resembles(Role::Features, "--features"),
                _ if lacks_labels && is_table => Unused::Resembles(Role::Labels, "--labels"),
                _ => Unused::Note,
            }
        })
    }

    pub fn read_graph(mut self, context: &mut ReadContext) -> Parsed<RawGraph> {
        let options = context.options;
        let edges = self.read_edges(context)?;
        let mut graph = self.apply_weights(edges)?;
        let feature_role = (Role::Features, "features", FEATURE_NAMES);
        if let Some(index) =
            self.assign_by_option(feature_role, options.features.as_deref(), context)?
        {
            graph.features =
                Some(self.load_array(index, Value::into_features)?).filter(|x| x.cols() > 0);
            graph.schema = self.read_schema()?;
        }
        let label_role = (Role::Labels, "labels", LABEL_NAMES);
        if let Some(index) =
            self.assign_by_option(label_role, options.labels.as_deref(), context)?
        {
            graph.labels = self.load_array(index, Value::into_labels)?;
            graph.class_names =
                self.load_optional(Role::Metadata, &["classnames"], Value::into_names)?;
        }
        let id_index = self.assign_by_tiers(Role::Id, "--ignore", ID_NAMES)?;
        graph.ids = id_index.map(|index| self.load_array(index, Value::into_names)).transpose()?;
        let read_count = |value: Value| Ok(value.into_array()?.to_indices()?.first().copied());
        let stated_count = self.load_optional(Role::Metadata, &["numnodes"], read_count)?.flatten();
        if graph.is_node_count_inferred {
            let row_count = graph.features.as_ref().map(Features::rows);
            let listed_count = row_count
                .or(Some(graph.labels.len()).filter(|&count| count > 0))
                .or(graph.ids.as_ref().map(Vec::len));
            graph.is_node_count_inferred = listed_count.or(stated_count).is_none();
            graph.nodes = listed_count.or(stated_count).unwrap_or(graph.nodes);
            limits::check_listed(graph.nodes, graph.arcs.len() + listed_count.unwrap_or(0))?;
        }
        // With a node table, `--masks` names its columns.
        let masks = options.masks.as_deref().filter(|_| options.nodes.is_none());
        context.mark_used(if masks.is_some() { &["masks"] } else { &[] });
        graph.splits = self.read_splits(masks, graph.nodes)?;
        self.report_unused(&graph, context).map(|()| graph)
    }
}
