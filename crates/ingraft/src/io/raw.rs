//! A graph as a file stores it, and the normalisation that every format shares.

use ingraft_tensor::Csr;

use super::{Parsed, labels, node_sets, require};
use crate::graph::{ArcCounts, Dataset, FeatureSchema, Features, Graph, Id};

/// A graph before normalisation. Readers fill one, and so can a program that has its own arrays.
#[derive(Default)]
pub struct RawGraph {
    /// The number of nodes.
    pub nodes: usize,
    /// Whether `nodes` is only a lower bound, inferred from the largest index in `arcs`.
    pub is_node_count_inferred: bool,
    /// Pairs of nodes, with any direction, duplicates and self-loops.
    pub arcs: Vec<(usize, usize)>,
    /// Whether the arcs had weights, which are ignored.
    pub weighted: bool,
    /// A row for each node.
    pub features: Option<Features>,
    /// The names and one-hot groups of the feature columns.
    pub schema: FeatureSchema,
    /// A label for each node, or no labels.
    pub labels: Vec<Option<Id>>,
    /// The labels that mean no label. By default: -1, -100, `NA` and the like.
    pub missing_labels: Option<Vec<String>>,
    /// The names of the labels 0, 1 and so on.
    pub class_names: Option<Vec<Id>>,
    /// The node ids.
    pub ids: Option<Vec<Id>>,
    /// The training, validation and test nodes of each split. An empty validation or test set is
    /// filled from the other labelled nodes.
    pub splits: Vec<[Vec<usize>; 3]>,
    /// What the reader changed or left out.
    pub notes: Vec<String>,
}

/// Whether an edge of this weight exists. A weight of 0 is no edge, as in SciPy.
pub(super) fn check_weight(weight: f64) -> Result<bool, String> {
    match weight >= 0.0 && weight.is_finite() {
        true => Ok(weight > 0.0),
        false => Err(format!("has weight {weight}; remove it or make it positive")),
    }
}

pub(super) fn describe_zero_weights(edge_count: usize) -> Option<String> {
    (edge_count > 0).then(|| format!("dropped {edge_count} edges of weight 0"))
}

fn describe_normalization(
    ArcCounts { one_way, repeated, loops }: ArcCounts,
) -> [Option<String>; 3] {
    [
        (one_way > 0).then(|| format!("made {one_way} one-way edges undirected")),
        (repeated > 0).then(|| format!("merged {repeated} repeated edges")),
        (loops > 0).then(|| format!("dropped {loops} self-loops")),
    ]
}

impl RawGraph {
    /// A graph with no features and no labels.
    pub fn new(nodes: usize, arcs: Vec<(usize, usize)>) -> Self {
        Self { nodes, arcs, ..Self::default() }
    }

    /// The graph of (row, column, weight) entries.
    pub(super) fn from_entries(
        node_count: usize,
        entries: impl Iterator<Item = (usize, usize, f32)>,
    ) -> Parsed<Self> {
        let (mut graph, mut zero_count) = (Self::new(node_count, Vec::new()), 0);
        for (row, column, weight) in entries {
            let is_edge = check_weight(weight.into())
                .map_err(|error| format!("the edge in row {row}, column {column} {error}"))?;
            graph.arcs.extend(is_edge.then_some((row, column)));
            graph.weighted |= is_edge && weight != 1.0;
            zero_count += usize::from(!is_edge);
        }
        graph.notes.extend(describe_zero_weights(zero_count));
        Ok(graph)
    }

    pub(super) fn from_adjacency(adjacency: &Csr) -> Parsed<Self> {
        let (rows, cols) = (adjacency.rows(), adjacency.cols());
        require!(rows == cols, "the adjacency matrix is {rows} x {cols}; it must be square");
        Self::from_entries(rows, adjacency.iter_entries())
    }

    /// Normalises it, with a note for each change.
    pub fn build_dataset(self, name: &str) -> crate::Result<Dataset> {
        self.into_dataset(name).map_err(|error| crate::Error::Invalid(error.to_string()))
    }

    pub(super) fn into_dataset(mut self, name: &str) -> Parsed<Dataset> {
        self.notes
            .extend(labels::remove_markers(&mut self.labels, self.missing_labels.as_deref())?);
        let (graph, counts) = Graph::from_arcs(self.nodes, &self.arcs, self.features)?;
        if self.labels.is_empty() {
            self.labels = vec![None; self.nodes];
        }
        let edge_notes = describe_normalization(counts).into_iter().flatten();
        let weight_note = self.weighted.then(|| "ignored the edge weights".to_owned());
        let mut dataset = Dataset::new(name, graph, &self.labels)?.with_schema(self.schema)?;
        for sets in &mut self.splits {
            let new_notes = node_sets::fill_empty_sets(&dataset, sets);
            self.notes.extend(Vec::from_iter(
                new_notes.into_iter().filter(|note| !self.notes.contains(note)),
            ));
        }
        dataset = dataset.with_splits(self.splits)?;
        if let Some(ids) = self.ids {
            dataset = dataset.with_ids(ids)?;
        }
        if let Some(names) = self.class_names {
            let get_name =
                |label: &String| Some(names.get(label.parse::<usize>().ok()?)?.to_string());
            let class_names = dataset.classes().iter().map(get_name).collect::<Option<_>>();
            dataset = dataset.with_class_names(
                class_names.ok_or("class_names lacks a name for some label, counting from 0")?,
            );
        }
        labels::check_classes(&dataset)?;
        dataset.notes = edge_notes.chain(weight_note).chain(self.notes).collect();
        Ok(dataset)
    }
}
