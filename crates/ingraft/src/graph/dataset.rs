//! A graph together with its labels.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use ingraft_tensor::{Csr, Tensor};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{FeatureKind, FeatureSchema, Features, Graph, Id, InputRole};
use crate::error::ensure;
use crate::{Error, Result};

/// A named graph whose nodes may have classes.
#[derive(Clone, Debug)]
pub struct Dataset {
    /// Its name in messages and reports.
    pub name: String,
    /// What loading changed, such as loops that were dropped.
    pub notes: Vec<String>,
    /// What each column, array and file of the input was used for.
    pub inputs: Arc<[InputRole]>,
    graph: Graph,
    schema: Arc<FeatureSchema>,
    labels: Vec<Option<usize>>,
    classes: Vec<String>,
    ids: Option<Arc<[Id]>>,
    splits: Arc<[[Vec<usize>; 3]]>,
}

/// A set of nodes with their classes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabeledNodes {
    /// The nodes.
    pub nodes: Vec<usize>,
    /// The index of each one's class.
    pub classes: Vec<usize>,
}

/// What identifies a graph in a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// The data set's name.
    pub name: String,
    /// The number of nodes.
    pub nodes: usize,
    /// The number of undirected edges.
    pub edges: usize,
    /// The number of feature columns; 0 if there are none.
    pub features: usize,
    /// The kind of the feature values.
    pub feature_kind: FeatureKind,
    /// The names of the feature columns and their one-hot groups, if the input had any.
    #[serde(flatten)]
    pub schema: FeatureSchema,
    /// The number of classes.
    pub classes: usize,
    /// The name of each class, in the order of their indices.
    pub class_names: Vec<String>,
    /// The number of nodes in each class.
    pub class_sizes: Vec<usize>,
    /// The number of splits that came with the graph.
    pub splits: usize,
    /// A hash of the edges, features and class indices, the same from any file format.
    pub sha256: String,
    /// What loading changed.
    pub notes: Vec<String>,
}

impl Dataset {
    /// Gives each node of `graph` its label, if it has one. Classes are indexed in sorted order.
    pub fn new<L: Ord + ToString>(name: &str, graph: Graph, labels: &[Option<L>]) -> Result<Self> {
        let (nodes, given) = (graph.nodes(), labels.len());
        ensure!(given == nodes, Invalid, "there are {nodes} nodes but {given} labels");
        let distinct = Vec::from_iter(labels.iter().flatten().collect::<BTreeSet<_>>());
        Ok(Self {
            name: name.to_owned(),
            notes: Vec::new(),
            inputs: Arc::default(),
            schema: Arc::default(),
            graph,
            labels: labels
                .iter()
                .map(|label| distinct.binary_search(&label.as_ref()?).ok())
                .collect(),
            classes: distinct.iter().map(|label| label.to_string()).collect(),
            ids: None,
            splits: Arc::default(),
        })
    }

    /// The same, for labels that are indices into `classes`. A class may have no node.
    pub fn from_class_indices(
        name: &str,
        graph: Graph,
        labels: Vec<Option<usize>>,
        classes: Vec<String>,
    ) -> Result<Self> {
        let (count, last) = (classes.len(), labels.iter().flatten().max());
        ensure!(last < Some(&count), Invalid, "a label is out of range for {count} classes");
        let unlabelled = Self::new(name, graph, &vec![None::<usize>; labels.len()])?;
        Ok(Self { labels, classes, ..unlabelled })
    }

    /// The edges and features.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The index of each node's class.
    pub fn labels(&self) -> &[Option<usize>] {
        &self.labels
    }

    /// The name of each class.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// Sets the node ids, which must be distinct.
    pub fn with_ids(self, ids: Vec<Id>) -> Result<Self> {
        let (nodes, given) = (self.graph.nodes(), ids.len());
        ensure!(given == nodes, Invalid, "there are {nodes} nodes but {given} ids");
        if ids.iter().zip(0..).all(|(id, position)| *id == Id::Number(position)) {
            return Ok(Self { ids: None, ..self });
        }
        if !ids.is_sorted_by(|a, b| a < b) {
            let mut seen = HashSet::new();
            if let Some(id) = ids.iter().find(|&id| !seen.insert(id)) {
                return Err(Error::Invalid(format!("two nodes have the id {id}; rename one")));
            }
        }
        Ok(Self { ids: Some(ids.into()), ..self })
    }

    /// The node ids, unless they equal the node indices.
    pub fn ids(&self) -> Option<&[Id]> {
        self.ids.as_deref()
    }

    /// The id of `node`.
    pub fn get_id(&self, node: usize) -> Id {
        self.ids().map_or(Id::Number(node as i64), |ids| ids[node].clone())
    }

    /// Keeps the training, validation and test nodes of each split that came with the graph.
    pub fn with_splits(self, splits: Vec<[Vec<usize>; 3]>) -> Result<Self> {
        let (nodes, last) = (self.graph.nodes(), splits.iter().flatten().flatten().max());
        ensure!(last < Some(&nodes), Invalid, "a split has a node that is out of range 0..{nodes}");
        Ok(Self { splits: splits.into(), ..self })
    }

    /// Describes the feature columns.
    pub fn with_schema(self, schema: FeatureSchema) -> Result<Self> {
        let column_count = self.graph.features().cols();
        ensure!(
            schema.matches_width(column_count),
            Invalid,
            "the feature names or one-hot groups do not match the {column_count} feature columns"
        );
        Ok(Self { schema: Arc::new(schema), ..self })
    }

    /// The names of the feature columns, and their one-hot groups.
    pub fn schema(&self) -> &FeatureSchema {
        &self.schema
    }

    /// Subtracts the smallest feature value from every feature value, as PyTorch Geometric's
    /// `NormalizeFeatures` does before it divides each row by its sum.
    pub(crate) fn shift_features(self) -> Result<Self> {
        let (features, node_count) = (self.graph.features(), self.graph.nodes());
        let minimum =
            super::FeatureRange::from_graph(&self.graph).low.into_iter().fold(f32::MAX, f32::min);
        if minimum == 0.0 {
            return Ok(self);
        }
        ensure!(
            node_count * features.cols() * size_of::<f32>() <= super::limits::ARRAY_BYTES,
            Invalid,
            "--shift-features makes the features dense, which exceeds the limit of 8 GiB"
        );
        let shifted = features.dense_rows(&Vec::from_iter(0..node_count)).map(|x| x - minimum);
        let mut dataset = Self { graph: self.graph.with_features(shifted.into())?, ..self };
        Arc::make_mut(&mut dataset.schema).one_hot_groups.clear();
        dataset.notes.push(format!("subtracted {minimum} from every feature value"));
        Ok(dataset)
    }

    /// The splits that came with the graph.
    pub fn splits(&self) -> &[[Vec<usize>; 3]] {
        &self.splits
    }

    /// The subgraph on `nodes`, which are in ascending order, without the classes that it lacks.
    pub(super) fn select_nodes(&self, nodes: &[usize]) -> Self {
        let present = Vec::from_iter(
            nodes.iter().filter_map(|&node| self.labels[node]).collect::<BTreeSet<_>>(),
        );
        let reindex_set = |set: &Vec<usize>| {
            Vec::from_iter(set.iter().filter_map(|node| nodes.binary_search(node).ok()))
        };
        let mut graph = self.graph.extract_subgraph(nodes);
        if graph.kind == FeatureKind::None {
            graph.features = Features::create_identity(nodes.len());
        }
        Self {
            name: self.name.clone(),
            notes: self.notes.clone(),
            inputs: self.inputs.clone(),
            schema: self.schema.clone(),
            graph,
            labels: nodes
                .iter()
                .map(|&node| present.binary_search(&self.labels[node]?).ok())
                .collect(),
            classes: present.iter().map(|&class| self.classes[class].clone()).collect(),
            ids: Some(nodes.iter().map(|&node| self.get_id(node)).collect()),
            splits: self.splits.iter().map(|sets| sets.each_ref().map(reindex_set)).collect(),
        }
    }

    /// The same labels on `graph`. Its nodes past the present ones are in the `added` classes, or
    /// in none.
    pub(crate) fn with_graph(&self, graph: Graph, added: &[usize]) -> Self {
        let mut labels = self.labels.clone();
        labels.extend(added.iter().copied().map(Some));
        labels.resize(graph.nodes(), None);
        let extend_ids = |ids: &Arc<[Id]>| {
            if ids.len() == labels.len() {
                return ids.clone();
            }
            let existing_ids = HashSet::<&Id>::from_iter(ids.iter());
            let names = (0..).map(|number| Id::from(&*format!("injected-{number}")));
            let unused = names.filter(|name| !existing_ids.contains(name));
            ids.iter().cloned().chain(unused).take(labels.len()).collect()
        };
        let is_described = self.schema.matches_width(graph.features().cols());
        let schema = if is_described { self.schema.clone() } else { Arc::default() };
        Self { ids: self.ids.as_ref().map(extend_ids), graph, schema, labels, ..self.clone() }
    }

    /// The same, with `label` on each of `nodes`.
    pub(crate) fn with_label(mut self, nodes: &[usize], label: Option<usize>) -> Self {
        nodes.iter().for_each(|&node| self.labels[node] = label);
        self
    }

    /// The same with other names for its classes.
    pub(crate) fn with_class_names(self, classes: Vec<String>) -> Self {
        Self { classes, ..self }
    }

    /// The index of the class called `name`. Where no name is a number, an index is also accepted.
    pub fn find_class(&self, name: &str) -> Result<usize> {
        let are_words = self.classes.iter().all(|class| class.parse::<f64>().is_err());
        let index = name.parse().ok().filter(|&index| are_words && index < self.classes.len());
        self.classes.iter().position(|class| class == name).or(index).ok_or_else(|| {
            let more = if self.classes.len() > 20 { ", ..." } else { "" };
            let known = self.classes[..self.classes.len().min(20)].join(", ");
            Error::Invalid(format!(
                "{} has no class {name:?}; choose one of {known}{more}",
                self.name
            ))
        })
    }

    /// The number of nodes in each class.
    pub fn class_sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.classes.len()];
        self.labels.iter().flatten().for_each(|&class| sizes[class] += 1);
        sizes
    }

    /// The classes, largest first.
    pub fn classes_by_size(&self) -> Vec<usize> {
        let (sizes, mut classes) = (self.class_sizes(), Vec::from_iter(0..self.classes.len()));
        classes.sort_by_key(|&class| std::cmp::Reverse(sizes[class]));
        classes
    }

    /// Those of `nodes` that have a label, with it.
    pub fn select_labeled(&self, nodes: &[usize]) -> LabeledNodes {
        nodes.iter().filter_map(|&node| Some((node, self.labels[node]?))).collect()
    }

    /// The counts and the hash.
    pub fn compute_summary(&self) -> Summary {
        let kind = self.graph.kind();
        Summary {
            name: self.name.clone(),
            nodes: self.graph.nodes(),
            edges: self.graph.edge_count(),
            features: if kind == FeatureKind::None { 0 } else { self.graph.features().cols() },
            feature_kind: kind,
            schema: self.schema().clone(),
            classes: self.classes.len(),
            class_names: self.classes.clone(),
            class_sizes: self.class_sizes(),
            splits: self.splits.len(),
            sha256: self.compute_sha256(),
            notes: self.notes.clone(),
        }
    }

    fn compute_sha256(&self) -> String {
        let (graph, features) = (&self.graph, self.graph.features());
        let (mut hash, mut words) = (Sha256::new(), Vec::new());
        hash.update((features.cols() as u64).to_le_bytes());
        for (node, label) in self.labels.iter().enumerate() {
            let mut push_word = |word: u32| words.push(word.to_le_bytes());
            push_word(label.map_or(u32::MAX, |class| class as u32));
            push_word(graph.get_degree(node) as u32);
            graph.iter_neighbours(node).for_each(|other| push_word(other as u32));
            features.row(node).for_each(|(column, value)| {
                push_word(column as u32);
                push_word(value.to_bits());
            });
            push_word(u32::MAX);
            if words.len() >= 4096 {
                hash.update(words.as_flattened());
                words.clear();
            }
        }
        encode_hex(&hash.chain_update(words.as_flattened()).finalize())
    }
}

/// Bytes in hexadecimal.
pub(crate) fn encode_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl LabeledNodes {
    /// Their rows of `rows`, which has one for every node.
    pub(crate) fn gather_rows(&self, rows: &Tensor) -> Tensor {
        rows.gather_rows(self.nodes.iter().copied())
    }

    /// A column with the log-probability of each one's class, given the class `scores` of every node.
    pub(crate) fn compute_log_probabilities(&self, scores: &Tensor) -> Tensor {
        let one_hot = Csr::from_selection(scores.cols(), self.classes.iter().copied()).to_dense();
        (self.gather_rows(scores).log_softmax() * &one_hot.into()).sum_rows()
    }

    /// Their mean cross-entropy, given the class `scores` of every node.
    pub(crate) fn compute_cross_entropy(&self, scores: &Tensor) -> Tensor {
        self.gather_rows(scores).cross_entropy(&self.classes)
    }

    /// Each node with its class.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (usize, usize)> + Clone {
        self.nodes.iter().copied().zip(self.classes.iter().copied())
    }

    /// The nodes whose class passes `keep`.
    pub fn filter_classes(&self, keep: impl Fn(usize) -> bool) -> Self {
        self.iter().filter(|&(_, class)| keep(class)).collect()
    }

    /// The fraction of these nodes that get their own class in `predicted`, which covers all nodes.
    pub fn compute_accuracy(&self, predicted: &[usize]) -> Option<f64> {
        let correct = self.iter().filter(|&(node, class)| predicted[node] == class).count();
        (!self.nodes.is_empty()).then(|| correct as f64 / self.nodes.len() as f64)
    }
}

impl FromIterator<(usize, usize)> for LabeledNodes {
    fn from_iter<I: IntoIterator<Item = (usize, usize)>>(pairs: I) -> Self {
        let (nodes, classes) = pairs.into_iter().unzip();
        Self { nodes, classes }
    }
}
