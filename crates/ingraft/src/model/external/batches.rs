//! Packs many victims into few queries.
//!
//! For a model with a finite receptive field, a query is a disjoint union of the victims' fields.
//! For any other, it is the whole graph with some victims' triggers.

use std::sync::Arc;

use ingraft_tensor::Tensor;

use super::arcs::{ArcTable, GraphTranslator};
use super::{QueryArc, QueryGraph};
use crate::graph::Graph;
use crate::model::{Isolation, TriggerSites};

/// The estimated activations, in floats, at which a query is full. Larger ones leave the caches.
const MAX_BATCH_SIZE: usize = 6 << 20;
/// The activations that are assumed for a node besides its features, and for an arc.
const NODE_SIZE: usize = 128;
const ARC_SIZE: usize = 32;
/// Victims count as distant if their only common neighbours have a higher degree than this.
const MAX_CONDUCTING_DEGREE: usize = 32;

/// What a node's output depends on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Field {
    /// The distance up to which features matter.
    pub radius: usize,
    pub outer_arcs: OuterArcs,
}

/// The arcs of a field's outermost nodes that matter, from the fewest to the most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OuterArcs {
    /// Those that point to an inner node.
    Inward,
    /// Those that have an inner node as either end.
    BothWays,
    /// All, since the model reads their degrees, as a GCN does.
    All,
}

/// One query, with a trigger's rows still to be appended.
pub(super) struct Batch {
    pub graph: Arc<QueryGraph>,
    /// The feature rows that the data set does not have, before the triggers'.
    pub changed_rows: Tensor,
    /// The index of each output row's victim.
    pub victim_indices: Vec<usize>,
}

impl Batch {
    pub fn estimate_size(&self) -> usize {
        let arc_count =
            self.graph.arcs.as_ref().map_or(4 * self.graph.node_count, |arcs| arcs.len());
        estimate_size(self.graph.node_count, arc_count, self.changed_rows.cols())
    }
}

fn estimate_size(node_count: usize, arc_count: usize, column_count: usize) -> usize {
    node_count * (column_count + NODE_SIZE) + arc_count * ARC_SIZE
}

/// A disjoint union of receptive fields.
struct FieldUnion<'a> {
    graph: &'a Graph,
    table: &'a ArcTable,
    field: Field,
    /// Node 0 stands for everything outside a field, so that arcs to it keep the degrees right.
    nodes: Vec<usize>,
    arcs: Vec<QueryArc>,
    /// Each node's index in the field that is being added, or 0.
    local_indices: Vec<u32>,
}

impl FieldUnion<'_> {
    fn visit_node(&mut self, node: usize) -> usize {
        if self.local_indices[node] == 0 {
            self.local_indices[node] = self.nodes.len() as u32;
            self.nodes.push(node);
        }
        self.local_indices[node] as usize
    }

    /// Adds one copy of the joint field of `victims`, and returns their indices in it.
    fn add_field(&mut self, victims: impl Iterator<Item = usize>) -> Vec<usize> {
        let (graph, first) = (self.graph, self.nodes.len());
        let outputs = Vec::from_iter(victims.map(|victim| self.visit_node(victim)));
        let mut frontier = first..self.nodes.len();
        for _ in 0..self.field.radius {
            for index in frontier.clone() {
                for neighbour in graph.iter_neighbours(self.nodes[index]) {
                    self.visit_node(neighbour);
                }
            }
            frontier = frontier.end..self.nodes.len();
        }
        let end =
            if self.field.outer_arcs == OuterArcs::All { frontier.end } else { frontier.start };
        for index in first..end {
            for arc in self.table.list_incident_arcs(self.nodes[index]) {
                let ends = arc.ends.map(|node| self.local_indices[node as usize]);
                // An arc inside the field is added from its earlier end.
                let is_new = ends.iter().all(|&end| end == 0 || end as usize >= index);
                let points_inward = (first..frontier.start).contains(&(ends[1] as usize));
                if is_new && (points_inward || self.field.outer_arcs != OuterArcs::Inward) {
                    self.arcs.push(QueryArc { ends, ..arc });
                }
            }
        }
        self.nodes[first..].iter().for_each(|&node| self.local_indices[node] = 0);
        outputs
    }

    fn is_full(&self) -> bool {
        let column_count = self.graph.features().cols();
        estimate_size(self.nodes.len(), self.arcs.len(), column_count) >= MAX_BATCH_SIZE
    }
}

/// Groups of indices into `victims`, in each of which no two are adjacent or share a neighbour.
fn group_distant_victims(graph: &Graph, victims: &[usize]) -> Vec<Vec<usize>> {
    let mut groups = Vec::<Vec<usize>>::new();
    let mut groups_by_node = std::collections::HashMap::<usize, Vec<usize>>::new();
    for (index, &victim) in victims.iter().enumerate() {
        let conducts = |&node: &usize| graph.get_degree(node) <= MAX_CONDUCTING_DEGREE;
        let contacts = graph.iter_neighbours(victim).filter(conducts).chain([victim]);
        let mut is_free = vec![true; groups.len() + 1];
        for group in contacts.clone().filter_map(|node| groups_by_node.get(&node)).flatten() {
            is_free[*group] = false;
        }
        // The smallest free group spreads the interference evenly.
        let free_groups = (0..groups.len()).filter(|&group| is_free[group]);
        let group = free_groups.min_by_key(|&group| groups[group].len()).unwrap_or(groups.len());
        groups.resize(groups.len().max(group + 1), Vec::new());
        groups[group].push(index);
        contacts.for_each(|node| groups_by_node.entry(node).or_default().push(group));
    }
    groups
}

/// The queries that evaluate `sites`, for a model with this `field`.
pub(super) fn build_batches(
    translator: &GraphTranslator,
    field: Option<Field>,
    sites: &TriggerSites,
) -> Vec<Batch> {
    let TriggerSites { graph, victims, isolation, .. } = *sites;
    let groups = match (isolation, field) {
        (Isolation::Joint, _) => vec![Vec::from_iter(0..victims.len())],
        (Isolation::Distant, None) => group_distant_victims(graph, victims),
        (Isolation::Exact | Isolation::Distant, _) => {
            (0..victims.len()).map(|index| vec![index]).collect()
        }
    };
    let finish_batch =
        |mut query: QueryGraph, changed_rows, victim_indices: Vec<usize>, outputs: Vec<usize>| {
            for (&index, &output) in victim_indices.iter().zip(&outputs) {
                (0..sites.count_triggers(index))
                    .for_each(|_| translator.attach_trigger(&mut query, output));
            }
            let graph = Arc::new(QueryGraph { output_nodes: Some(outputs), ..query });
            Batch { graph, changed_rows, victim_indices }
        };
    // A field's nodes are named by their indices in the data set, which other nodes do not have.
    let Some(field) = field.filter(|_| translator.count_old_nodes(graph) == graph.nodes()) else {
        let (query, changed_rows) = translator.translate_graph(graph);
        let changed_rows = Tensor::from(changed_rows);
        let build_batch = |group: Vec<usize>| {
            let outputs = group.iter().map(|&index| victims[index]).collect();
            finish_batch(query.clone(), changed_rows.clone(), group, outputs)
        };
        return groups.into_iter().map(build_batch).collect();
    };
    let (table, has_changed_rows) =
        (&translator.get_arcs(graph), translator.count_unchanged_rows(graph) == 0);
    let local_indices = vec![0; graph.nodes()];
    let mut union =
        FieldUnion { graph, table, field, nodes: vec![0], arcs: Vec::new(), local_indices };
    let (mut groups, mut batches) = (groups.into_iter().peekable(), Vec::new());
    while groups.peek().is_some() {
        let (mut victim_indices, mut outputs) = (Vec::new(), Vec::new());
        while let Some(group) = groups.next_if(|_| !union.is_full()) {
            outputs.extend(union.add_field(group.iter().map(|&index| victims[index])));
            victim_indices.extend(group);
        }
        let nodes = std::mem::replace(&mut union.nodes, vec![0]);
        let changed_rows = graph.features().dense_rows(if has_changed_rows { &nodes } else { &[] });
        let query = QueryGraph {
            node_count: nodes.len(),
            nodes: Some(nodes),
            arcs: Some(std::mem::take(&mut union.arcs).into()),
            ..QueryGraph::default()
        };
        batches.push(finish_batch(query, changed_rows.into(), victim_indices, outputs));
    }
    batches
}
