//! The threat models of `poison`, which change a graph before a classifier is trained on it.

use std::sync::Arc;

use ingraft_tensor::Matrix;

use super::{BudgetUsage, PerturbationSize, ThreatModel};
use crate::Result;
use crate::error::ensure;
use crate::graph::{Graph, Injection, Perturbation};
use crate::train::TrainingData;

/// The attacker flips edges, to lower the accuracy on all nodes.
pub struct EdgePoisoning;

/// All that an attacker who flips edges knows. It holds no test label.
pub struct EdgePoisoningInput<'a> {
    /// The clean graph, with its training and validation labels.
    pub data: &'a TrainingData,
    /// The most flips.
    pub flip_count: usize,
}

impl ThreatModel for EdgePoisoning {
    type Budget = usize;
    type Input<'a> = EdgePoisoningInput<'a>;
    type Output = Perturbation;

    fn check_budget(input: &EdgePoisoningInput, output: &Perturbation) -> Result<BudgetUsage> {
        let limit =
            PerturbationSize { edge_flips: input.flip_count, ..PerturbationSize::default() };
        limit.check_perturbation(&input.data.graph, output)?;
        Ok(BudgetUsage { is_within_feature_budget: true })
    }
}

/// The attacker joins a small subgraph to a few unlabelled hosts, and labels those with the target
/// class. At test time it joins such a subgraph to a victim.
pub struct SubgraphBackdoor;

/// All that the backdoor's attacker knows. It holds no test label.
pub struct SubgraphBackdoorInput<'a> {
    /// The training graph, in which the test nodes have no edges.
    pub data: &'a TrainingData,
    /// The nodes that may be hosts, in ascending order.
    pub unlabeled_nodes: &'a [usize],
    /// The target class.
    pub target: usize,
    /// The most hosts.
    pub host_count: usize,
}

/// A subgraph whose first node is joined to its host.
#[derive(Clone, Debug)]
pub struct SubgraphTrigger {
    /// The features of its nodes, which may be any numbers.
    pub rows: [Vec<f32>; Self::NODE_COUNT],
    /// Whether it has each of [`PAIRS`](Self::PAIRS) as an edge.
    pub has_edges: [bool; Self::PAIRS.len()],
}

/// The result of a [`SubgraphBackdoor`].
#[derive(Clone)]
pub struct SubgraphBackdoorOutput {
    /// The hosts, in ascending order.
    pub hosts: Vec<usize>,
    /// Gives the trigger for a node with this row of features.
    pub generate_trigger: Arc<dyn Fn(Matrix) -> SubgraphTrigger + Send + Sync>,
}

impl SubgraphTrigger {
    /// The number of its nodes.
    pub const NODE_COUNT: usize = 3;
    /// The pairs of its nodes.
    pub const PAIRS: [(usize, usize); 3] = [(0, 1), (0, 2), (1, 2)];
}

impl SubgraphBackdoorOutput {
    /// The injection that gives each of `nodes` its trigger.
    pub fn attach_triggers(&self, graph: &Graph, nodes: &[usize]) -> Result<Injection> {
        let (mut values, mut edges, width) = (Vec::new(), Vec::new(), graph.features().cols());
        for (&node, first) in
            nodes.iter().zip((graph.nodes()..).step_by(SubgraphTrigger::NODE_COUNT))
        {
            let SubgraphTrigger { rows, has_edges } =
                (self.generate_trigger)(graph.features().dense_rows(&[node]));
            ensure!(
                rows.iter().all(|row| row.len() == width),
                OverBudget,
                "a trigger's row does not have {width} features"
            );
            values.extend(rows.into_iter().flatten());
            let present = SubgraphTrigger::PAIRS.into_iter().zip(has_edges).filter(|entry| entry.1);
            edges.extend(
                [(node, first)]
                    .into_iter()
                    .chain(present.map(|((u, v), _)| (first + u, first + v))),
            );
        }
        let injection =
            Injection::new(Matrix::from_slice(values.len() / width, width, &values), edges);
        graph.check_injection(&injection).map(|()| injection)
    }
}

impl ThreatModel for SubgraphBackdoor {
    type Budget = usize;
    type Input<'a> = SubgraphBackdoorInput<'a>;
    type Output = SubgraphBackdoorOutput;

    fn check_budget(
        input: &SubgraphBackdoorInput,
        output: &SubgraphBackdoorOutput,
    ) -> Result<BudgetUsage> {
        let (hosts, limit) = (&output.hosts, input.host_count);
        ensure!(hosts.len() <= limit, OverBudget, "{} hosts, of {limit} allowed", hosts.len());
        ensure!(
            hosts.is_sorted_by(|first, second| first < second)
                && hosts.iter().all(|host| input.unlabeled_nodes.binary_search(host).is_ok()),
            OverBudget,
            "the hosts are not distinct unlabelled nodes in ascending order"
        );
        Ok(BudgetUsage { is_within_feature_budget: true })
    }
}
