//! Translates our undirected graphs to the arcs that the user's model was trained with, which may
//! have a direction, duplicates and self-loops.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ingraft_tensor::{Csr, Matrix};

use super::{QueryArc, QueryGraph};
use crate::Result;
use crate::error::ensure;
use crate::graph::{Features, Graph};

/// The arcs of one graph.
pub(super) struct ArcTable {
    adjacency: Arc<Csr>,
    pub arcs: Arc<[QueryArc]>,
    incidence: OnceLock<Csr>,
}

impl ArcTable {
    fn new(graph: &Graph, arcs: impl Iterator<Item = QueryArc>) -> Arc<Self> {
        let adjacency = graph.adjacency().clone();
        Arc::new(Self { adjacency, arcs: arcs.collect(), incidence: OnceLock::new() })
    }

    /// The arcs that have `node` as an end, each once.
    pub fn list_incident_arcs(&self, node: usize) -> impl Iterator<Item = QueryArc> {
        let incidence = self.incidence.get_or_init(|| {
            let entries = self.arcs.iter().enumerate().flat_map(|(index, arc)| {
                let ends = &arc.ends[usize::from(arc.ends[0] == arc.ends[1])..];
                ends.iter().map(move |&end| (end as usize, index, 1.0))
            });
            Csr::from_entries((self.adjacency.rows(), self.arcs.len()), entries)
        });
        incidence.row(node).map(|(index, _)| self.arcs[index])
    }
}

/// The data set's graph, with the model's own arcs.
pub(super) struct GraphTranslator {
    graph: Graph,
    original: Arc<ArcTable>,
    /// The table of the last other graph, which a defence queries many times.
    recent: Mutex<Option<Arc<ArcTable>>>,
    /// If every node has a self-loop, the user's preprocessing adds them, and new nodes get one too.
    adds_self_loops: bool,
}

pub(super) fn create_arc(source: usize, target: usize, index: Option<usize>) -> QueryArc {
    QueryArc { ends: [source as u32, target as u32], index: index.map(|index| index as u32) }
}

/// Whether `features` start with the rows of `prefix`.
fn has_prefix(features: &Features, prefix: &Features) -> bool {
    match (features, prefix) {
        (Features::Sparse(rows), Features::Sparse(prefix)) if Arc::ptr_eq(rows, prefix) => true,
        (Features::Dense(rows), Features::Dense(prefix)) => {
            std::ptr::eq(rows.matrix(), prefix.matrix())
                || rows.matrix().as_slice().starts_with(prefix.matrix().as_slice())
        }
        (Features::Sparse(_) | Features::Dense(_), _) => {
            features.rows() >= prefix.rows()
                && (0..prefix.rows()).all(|node| features.row(node).eq(prefix.row(node)))
        }
    }
}

/// Whether one graph is a clone of the other.
pub(crate) fn is_same_graph(first: &Graph, second: &Graph) -> bool {
    Arc::ptr_eq(first.adjacency(), second.adjacency())
        && has_prefix(first.features(), second.features())
}

impl GraphTranslator {
    pub fn new(graph: &Graph, arcs: Option<Vec<(usize, usize)>>) -> Result<Self> {
        let both_ways = || graph.adjacency().iter_entries().map(|(u, v, _)| (u, v)).collect();
        let (arcs, node_count) = (arcs.unwrap_or_else(both_ways), graph.nodes());
        let mut has_self_loop = vec![false; node_count];
        for &(source, target) in &arcs {
            ensure!(
                source.max(target) < node_count,
                Invalid,
                "the model's arc ({source}, {target}) is out of range 0..{node_count}"
            );
            has_self_loop[source] |= source == target;
        }
        let arcs =
            arcs.into_iter().enumerate().map(|(index, (u, v))| create_arc(u, v, Some(index)));
        Ok(Self {
            graph: graph.clone(),
            original: ArcTable::new(graph, arcs),
            recent: Mutex::default(),
            adds_self_loops: has_self_loop.iter().all(|&has_loop| has_loop),
        })
    }

    /// The number of nodes of `graph` that are the data set's. A smaller graph has none of them.
    pub fn count_old_nodes(&self, graph: &Graph) -> usize {
        if graph.nodes() >= self.graph.nodes() { self.graph.nodes() } else { 0 }
    }

    /// The number of leading nodes of `graph` that have their rows of the data set.
    pub fn count_unchanged_rows(&self, graph: &Graph) -> usize {
        if has_prefix(graph.features(), self.graph.features()) { self.graph.nodes() } else { 0 }
    }

    /// The model's own arcs without those of edges that `graph` lacks, and its new edges both ways.
    pub fn get_arcs(&self, graph: &Graph) -> Arc<ArcTable> {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        for table in [&self.original].into_iter().chain(&*recent) {
            if Arc::ptr_eq(&table.adjacency, graph.adjacency()) {
                return table.clone();
            }
        }
        let old_count = self.count_old_nodes(graph);
        let kept = self.original.arcs.iter().copied().filter(|arc| {
            let [u, v] = arc.ends.map(|end| end as usize);
            old_count > 0 && (u == v || graph.has_edge(u, v))
        });
        let is_new = |&(u, v, _): &_| old_count == 0 || !self.graph.has_edge(u, v);
        let added =
            graph.adjacency().iter_entries().filter(is_new).map(|(u, v, _)| create_arc(u, v, None));
        let self_loops = (old_count..graph.nodes()).filter_map(|node| self.create_self_loop(node));
        recent.insert(ArcTable::new(graph, kept.chain(added).chain(self_loops))).clone()
    }

    pub fn create_self_loop(&self, node: usize) -> Option<QueryArc> {
        self.adds_self_loops.then(|| create_arc(node, node, None))
    }

    /// Appends a trigger node to `query`, joined to its node `victim`.
    pub fn attach_trigger(&self, query: &mut QueryGraph, victim: usize) {
        let node = query.node_count;
        query.node_count += 1;
        query.trigger_arcs.extend([create_arc(victim, node, None), create_arc(node, victim, None)]);
        query.trigger_arcs.extend(self.create_self_loop(node));
    }

    /// The whole of `graph`, and the feature rows that the data set does not have.
    pub fn translate_graph(&self, graph: &Graph) -> (QueryGraph, Matrix) {
        let table = self.get_arcs(graph);
        let query = QueryGraph {
            nodes: (self.count_old_nodes(graph) == 0).then(Vec::new),
            node_count: graph.nodes(),
            arcs: (!Arc::ptr_eq(&table, &self.original)).then(|| table.arcs.clone()),
            ..QueryGraph::default()
        };
        let changed = Vec::from_iter(self.count_unchanged_rows(graph)..graph.nodes());
        (query, graph.features().dense_rows(&changed))
    }
}
