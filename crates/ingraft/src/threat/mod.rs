//! Threat models: what an attacker may read, what it returns, and the budget that limits it.
//!
//! An input holds no test label, so an attack that reads one does not compile.

pub(crate) mod backdoor;
mod budget;
mod evasion;
mod graph_evasion;
mod poisoning;
mod row_limits;
mod row_space;
mod supervised_poisoning;
mod trigger;

pub use backdoor::{Backdoor, BackdoorInput, BackdoorOutput};
pub use budget::Budget;
pub(crate) use evasion::compute_target_margin;
pub use evasion::{Evasion, EvasionBudget, EvasionInput, EvasionOutput, VictimBatch};
pub use graph_evasion::{
    GraphEvasion, GraphEvasionInput, PerturbationBudget, PerturbationSize, RowConstraint,
};
pub use poisoning::{Poisoning, PoisoningInput, PseudoLabels};
pub(crate) use row_limits::{RowLimits, Statistic};
pub use row_space::RowSpace;
pub use supervised_poisoning::{
    EdgePoisoning, EdgePoisoningInput, SubgraphBackdoor, SubgraphBackdoorInput,
    SubgraphBackdoorOutput, SubgraphTrigger,
};
pub use trigger::{Flip, Trigger, TriggerBase, TriggerSpace, TriggerTopology};

use crate::Result;
pub use crate::defense::MinSimilarity;

/// The rules of one kind of attack.
pub trait ThreatModel: 'static {
    /// The limits on what the attacker may change.
    type Budget;
    /// All that the attacker may read, with the budget.
    type Input<'a>;
    /// What the attacker changes.
    type Output;

    /// Fails with [`Error::OverBudget`](crate::Error::OverBudget) unless `output` is allowed.
    fn check_budget(input: &Self::Input<'_>, output: &Self::Output) -> Result<BudgetUsage>;
}

/// How an output that is allowed used its budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BudgetUsage {
    /// Whether its feature rows are within their limits. Some published baselines exceed them by
    /// definition, so that is recorded and not refused.
    pub is_within_feature_budget: bool,
}
