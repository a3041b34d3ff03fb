//! Evasion: an attack on a trained model. Each victim is attacked alone, by new nodes that are
//! joined only to it and whose rows look real.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ingraft_tensor::{Csr, Matrix};

use super::{BudgetUsage, RowSpace, ThreatModel};
use crate::defense::MinSimilarity;
use crate::error::ensure;
use crate::graph::Graph;
use crate::model::{
    Capabilities, Isolation, NodeModel, TriggerForward, TriggerLayout, TriggerSites,
    classify_triggered,
};
use crate::{Progress, Result};

/// The threat model of `evade`.
pub struct Evasion;

/// The limits on the attack on one victim.
#[derive(Clone)]
pub struct EvasionBudget {
    /// The number of new nodes.
    pub node_count: usize,
    /// The rows that they may have.
    pub space: RowSpace,
    /// If set, the attacker has no gradients, and may evaluate each victim this many times.
    pub max_queries: Option<usize>,
}

/// All that the attacker knows. It holds no label.
pub struct EvasionInput<'a> {
    /// The clean graph.
    pub graph: &'a Graph,
    /// The model's score of each class at each of its nodes.
    pub clean_scores: &'a Matrix,
    /// The nodes to move into the target class.
    pub victims: &'a [usize],
    /// The target class.
    pub target: usize,
    /// The limits for each victim.
    pub budget: &'a EvasionBudget,
    /// The test of any similarity defence.
    pub min_similarity: Option<MinSimilarity>,
    model: &'a dyn NodeModel,
    query_counts: Vec<AtomicUsize>,
}

/// The rows of the new nodes: `node_count` for each victim in turn.
#[derive(Clone, Debug)]
pub struct EvasionOutput {
    /// The rows. A victim's first k rows are also scored as an attack with k nodes.
    pub rows: Csr,
}

/// Some of an input's victims, each with the same number of new nodes.
pub struct VictimBatch<'a> {
    input: &'a EvasionInput<'a>,
    indices: Vec<usize>,
    nodes: Vec<usize>,
    node_count: usize,
    progress: Progress,
}

impl<'a> EvasionInput<'a> {
    pub(crate) fn new(
        model: &'a dyn NodeModel,
        (graph, clean_scores): (&'a Graph, &'a Matrix),
        victims: &'a [usize],
        target: usize,
        budget: &'a EvasionBudget,
        min_similarity: Option<MinSimilarity>,
    ) -> Self {
        let query_counts = victims.iter().map(|_| AtomicUsize::new(0)).collect();
        Self { graph, clean_scores, victims, target, budget, min_similarity, model, query_counts }
    }

    /// What the attacker may use of the model.
    pub fn get_capabilities(&self) -> Capabilities {
        let capabilities = self.model.get_capabilities();
        let has_gradients = capabilities.has_gradients && self.budget.max_queries.is_none();
        Capabilities { has_gradients, ..capabilities }
    }

    /// The victims at `indices` of [`victims`](Self::victims), with `node_count` new nodes each.
    pub fn select_victims(
        &'a self,
        indices: &[usize],
        node_count: usize,
        progress: &Progress,
    ) -> VictimBatch<'a> {
        let nodes = indices.iter().map(|&index| self.victims[index]).collect();
        let (indices, progress) = (indices.to_vec(), progress.as_single_step());
        VictimBatch { input: self, indices, nodes, node_count, progress }
    }

    /// The most evaluations of any one victim so far.
    pub(crate) fn get_max_query_count(&self) -> usize {
        self.query_counts.iter().map(|count| count.load(Relaxed)).max().unwrap_or(0)
    }
}

impl VictimBatch<'_> {
    fn get_sites(&self, isolation: Isolation) -> TriggerSites<'_> {
        TriggerSites {
            graph: self.input.graph,
            victims: &self.nodes,
            layout: TriggerLayout::Distinct(self.node_count),
            isolation,
            progress: &self.progress,
        }
    }

    fn count_queries(&self) {
        for &index in &self.indices {
            self.input.query_counts[index].fetch_add(1, Relaxed);
        }
    }

    /// The function from the new rows to the victims' scores. A call is one query of each victim.
    pub fn prepare_forward(&self, isolation: Isolation) -> Result<TriggerForward<'_>> {
        let forward = self.input.model.prepare_trigger_forward(self.get_sites(isolation))?;
        let has_gradients = self.input.get_capabilities().has_gradients;
        Ok(Box::new(move |rows| {
            self.count_queries();
            if has_gradients { forward(rows) } else { forward(&rows.detach()) }
        }))
    }

    /// The class of each victim with its `rows` alone. It counts as one query of each.
    pub fn classify_victims(&self, rows: &Matrix) -> Result<Vec<usize>> {
        self.count_queries();
        classify_triggered(self.input.model, self.get_sites(Isolation::Exact), rows)
    }
}

impl ThreatModel for Evasion {
    type Budget = EvasionBudget;
    type Input<'a> = EvasionInput<'a>;
    type Output = EvasionOutput;

    fn check_budget(input: &EvasionInput, output: &EvasionOutput) -> Result<BudgetUsage> {
        let EvasionBudget { node_count, space, max_queries } = input.budget;
        let (actual, expected) = (output.rows.rows(), input.victims.len() * node_count);
        ensure!(actual == expected, OverBudget, "there are {actual} new nodes, not {expected}");
        for index in 0..actual {
            space.check_row(output.rows.select_rows(&[index]).to_dense().as_slice())?;
        }
        let (count, limit) = (input.get_max_query_count(), max_queries.unwrap_or(usize::MAX));
        ensure!(count <= limit, OverBudget, "a victim took {count} queries, of {limit} allowed");
        Ok(BudgetUsage { is_within_feature_budget: true })
    }
}

/// The lead of the score of `target` over the highest other one of `scores`.
pub(crate) fn compute_target_margin(scores: &[f32], target: usize) -> f32 {
    let others = scores.iter().enumerate().filter(|&(class, _)| class != target);
    scores[target] - others.map(|(_, &score)| score).fold(f32::MIN, f32::max)
}
