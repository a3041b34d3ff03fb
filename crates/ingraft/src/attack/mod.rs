//! Attacks, filed by [threat model](crate::threat).
//!
//! An attack returns a value and never scores itself. Shared code checks that value against the
//! budget, and measures it on victims that the attack has not seen.

pub mod backdoor;
pub(crate) mod evasion;
pub(crate) mod injection;
pub(crate) mod perturbation;
pub(crate) mod poisoning;

use crate::graph::Graph;
use crate::threat::{BudgetUsage, ThreatModel};
use crate::{Result, RunContext};

/// An attack under the threat model `T`. Its fields are its settings.
pub trait AttackMethod<T: ThreatModel>: Send + Sync {
    /// Computes the attack. Random values must come from the seed of `context`.
    fn run_attack(&self, input: &T::Input<'_>, context: &RunContext) -> Result<T::Output>;

    /// Roughly the bytes that it takes, so that a run which cannot fit is refused before it starts.
    fn estimate_memory(&self, _graph: &Graph, _budget: &T::Budget) -> usize {
        0
    }
}

impl<T: ThreatModel> dyn AttackMethod<T> {
    /// Computes the attack, and fails unless its output is within the budget.
    pub(crate) fn run_within_budget(
        &self,
        input: &T::Input<'_>,
        context: &RunContext,
    ) -> Result<(T::Output, BudgetUsage)> {
        let output = self.run_attack(input, context)?;
        T::check_budget(input, &output).map(|usage| (output, usage))
    }
}
