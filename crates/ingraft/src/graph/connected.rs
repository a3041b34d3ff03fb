//! A connected subgraph of a graph that is too large to use whole.

use ingraft_tensor::Seed;
use rand::RngExt;

use super::{Dataset, Graph};

/// Grows a connected set from `start` along random edges, until it has `count` nodes or no more
/// can be reached. Unlike a breadth-first search, this does not concentrate the nodes around one
/// hub.
fn grow_component(
    graph: &Graph,
    start: usize,
    count: usize,
    is_visited: &mut [bool],
) -> Vec<usize> {
    let (mut nodes, mut frontier, mut rng) = (Vec::new(), vec![start], Seed::new(0).create_rng());
    while nodes.len() < count && !frontier.is_empty() {
        let node = frontier.swap_remove(rng.random_range(0..frontier.len()));
        if !std::mem::replace(&mut is_visited[node], true) {
            nodes.push(node);
            frontier.extend(graph.iter_neighbours(node).filter(|&other| !is_visited[other]));
        }
    }
    nodes
}

impl Dataset {
    /// A connected subgraph of size `nodes`, or the whole graph for
    /// `None`.
    pub fn limit_nodes(self, nodes: Option<usize>) -> Self {
        nodes.map_or(self.clone(), |count| self.extract_connected_subgraph(count.max(1)))
    }

    /// The largest connected component. The nodes keep their order and their [`ids`](Self::ids).
    pub fn extract_largest_component(&self) -> Self {
        self.extract_connected_subgraph(usize::MAX)
    }

    /// A connected subgraph of `count` nodes, or the largest component if that has fewer. It is the
    /// same in every run, and the nodes keep their [`ids`](Self::ids).
    fn extract_connected_subgraph(&self, count: usize) -> Self {
        let (graph, mut is_visited) = (self.graph(), vec![false; self.graph().nodes()]);
        let mut nodes = Vec::new();
        for start in super::shuffle_indices(0..graph.nodes(), Seed::new(0)) {
            if nodes.len() < count && !is_visited[start] {
                nodes = std::cmp::max_by_key(
                    grow_component(graph, start, count, &mut is_visited),
                    nodes,
                    Vec::len,
                );
            }
        }
        nodes.sort_unstable();
        let mut subgraph = self.select_nodes(&nodes);
        subgraph.notes.push(format!(
            "took a connected subgraph of {} of the {} nodes",
            nodes.len(),
            graph.nodes()
        ));
        subgraph
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Id;

    #[test]
    fn subgraph_is_connected_and_keeps_its_ids_and_labels() {
        let path = (3..9).map(|node| (node, node + 1)).chain([(0, 1)]).collect::<Vec<_>>();
        let labels = Vec::from_iter(
            (0..10).map(|node| Some(if node < 3 { "apart" } else { ["even", "odd"][node % 2] })),
        );
        let dataset = Dataset::new("path", Graph::new(10, &path, None).unwrap(), &labels).unwrap();
        assert_eq!(
            dataset.extract_connected_subgraph(100).ids().unwrap(),
            Vec::from_iter((3..10).map(Id::Number))
        );
        let part = dataset.extract_connected_subgraph(4);
        assert_eq!(
            (part.graph().nodes(), part.graph().edge_count(), part.graph().features().cols()),
            (4, 3, 4)
        );
        assert_eq!(part.classes(), ["even", "odd"]);
        let parity = |node| part.get_id(node).to_string().parse::<usize>().unwrap() % 2;
        assert!((0..4).all(|node| part.labels()[node] == Some(parity(node))));
    }
}
