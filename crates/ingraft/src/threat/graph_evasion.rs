//! Evasion on the whole graph: one set of edge flips or new nodes, against all victims of a trained
//! model at once. A victim is lost if its class changes in any way.

use ingraft_tensor::{Matrix, Tensor};
use serde::{Deserialize, Serialize};

use super::{BudgetUsage, RowSpace, ThreatModel};
use crate::error::ensure;
use crate::graph::{FeatureRange, Graph, LabeledNodes, Perturbation};
use crate::model::{NodeModel, RelaxedGraph};
use crate::train::TrainingData;
use crate::{Error, Result};

/// The threat model of `evade` with any attack but `targeted`.
pub struct GraphEvasion;

/// The size of a perturbation, or the limit on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PerturbationSize {
    /// Edges that are added or removed between old nodes.
    pub edge_flips: usize,
    /// New nodes.
    pub injected_nodes: usize,
    /// Edges of new nodes.
    pub injected_edges: usize,
}

/// The rows that a new node may have.
#[derive(Clone)]
pub enum RowConstraint {
    /// Those that look real.
    RealLooking(RowSpace),
    /// Any values in these intervals.
    Intervals(FeatureRange),
}

/// The limits on a perturbation.
#[derive(Clone)]
pub struct PerturbationBudget {
    /// Its size.
    pub size: PerturbationSize,
    /// Present if it may have new nodes.
    pub rows: Option<RowConstraint>,
}

/// All that the attacker knows. It holds no test label.
pub struct GraphEvasionInput<'a> {
    /// The clean graph, with its training and validation labels.
    pub data: &'a TrainingData,
    /// The nodes to attack, each with the class that the model predicts on the clean graph.
    pub victims: &'a LabeledNodes,
    /// The limits.
    pub budget: &'a PerturbationBudget,
    pub(crate) model: &'a dyn NodeModel,
    /// The model itself if it has the gradient that the attack needs, and otherwise a surrogate.
    pub(crate) differentiable_model: &'a dyn NodeModel,
}

impl PerturbationSize {
    /// The size of `perturbation`.
    pub fn from_perturbation(Perturbation { injection, edge_flips }: &Perturbation) -> Self {
        Self {
            edge_flips: edge_flips.len(),
            injected_nodes: injection.node_count(),
            injected_edges: injection.edges.len(),
        }
    }

    /// Fails unless `perturbation` fits `graph`, and is no larger than this.
    pub(super) fn check_perturbation(
        self,
        graph: &Graph,
        perturbation: &Perturbation,
    ) -> Result<()> {
        let used = Self::from_perturbation(perturbation);
        for (name, count, limit) in [
            ("edge flips", used.edge_flips, self.edge_flips),
            ("new nodes", used.injected_nodes, self.injected_nodes),
            ("edges of new nodes", used.injected_edges, self.injected_edges),
        ] {
            ensure!(count <= limit, OverBudget, "{count} {name}, of {limit} allowed");
        }
        graph.check_edge_flips(&perturbation.edge_flips)?;
        graph.check_injection(&perturbation.injection)
    }
}

impl RowConstraint {
    fn check_row(&self, row: &[f32]) -> Result<()> {
        match self {
            Self::RealLooking(space) => space.check_row(row),
            Self::Intervals(range) => row.iter().enumerate().try_for_each(|(column, &value)| {
                let is_allowed = range.contains_value(column, value);
                ensure!(is_allowed, OverBudget, "column {column} may not hold {value}");
                Ok(())
            }),
        }
    }
}

impl GraphEvasionInput<'_> {
    /// The victims' class scores on `graph`, with gradients. They are a surrogate's if the model has none.
    pub fn score_relaxed(&self, graph: &RelaxedGraph) -> Result<Tensor> {
        let scores = self.differentiable_model.forward_relaxed(graph)?;
        let scores =
            scores.ok_or_else(|| Error::Gradient("the model takes no relaxed graph".into()))?;
        Ok(scores.gather_rows(self.victims.nodes.iter().copied()))
    }

    /// The class scores that the model itself gives the victims after `perturbation`.
    pub fn score_perturbation(&self, perturbation: &Perturbation) -> Result<Matrix> {
        let scores =
            self.model.forward_graph(&self.data.graph.apply_perturbation(perturbation)?)?;
        Ok(scores.matrix().select_rows(&self.victims.nodes))
    }
}

impl ThreatModel for GraphEvasion {
    type Budget = PerturbationBudget;
    type Input<'a> = GraphEvasionInput<'a>;
    type Output = Perturbation;

    fn check_budget(input: &GraphEvasionInput, output: &Perturbation) -> Result<BudgetUsage> {
        input.budget.size.check_perturbation(&input.data.graph, output)?;
        if let Some(constraint) = &input.budget.rows {
            output.injection.features.iter_rows().try_for_each(|row| constraint.check_row(row))?;
        }
        Ok(BudgetUsage { is_within_feature_budget: true })
    }
}
