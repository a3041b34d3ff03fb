//! `targeted`: each victim's own worst case. The method is our own.
//!
//! For each victim v alone, with z its scores once K new nodes with the rows X are joined to it:
//!
//! ```text
//! maximise over X   z_target − max over c ≠ target of z_c     with every row of X allowed
//! ```
//!
//! Only allowed rows are ever evaluated, so no relaxation has to be rounded. The search uses the
//! model's [gradients](gradient_strategy) or else its [outputs](query_strategy). It tries one node
//! first and more only for the victims that are left, so that the fewest that flip each are known.

mod gradient_strategy;
mod proposer;
mod query_strategy;
mod search;

use ingraft_tensor::{Csr, CsrBuilder, Matrix};

use crate::attack::AttackMethod;
use crate::graph::Graph;
use crate::threat::{Evasion, EvasionBudget, EvasionInput, EvasionOutput};
use crate::{Result, RunContext};
use gradient_strategy::GradientStrategy;
use proposer::Proposer;
use query_strategy::QueryStrategy;
use search::{Search, VERIFICATION_COUNT, VictimState};

/// The most feature values in the rows of the victims that are searched together.
const MAX_BATCH_VALUES: usize = 1 << 22;
/// The fewest queries that the search with one number of nodes gets.
const MIN_ROUND_QUERIES: usize = 10;

pub(crate) struct Targeted {
    /// The gradient steps for each number of nodes.
    pub step_count: usize,
}

/// The numbers of nodes that are tried, in ascending order: 1, 2, 3, 4, 6, 9 and so on.
fn list_node_counts(budget: &EvasionBudget) -> Vec<usize> {
    let counts = std::iter::successors(Some(1), |count| Some(count + (count / 2).max(1)));
    let mut counts = Vec::from_iter(counts.take_while(|&count| count < budget.node_count));
    let max_round_count = budget.max_queries.unwrap_or(usize::MAX) / MIN_ROUND_QUERIES;
    counts.truncate(max_round_count.saturating_sub(1));
    counts.push(budget.node_count);
    counts
}

impl Targeted {
    /// The rows of the victims at `indices`.
    fn attack_victims(
        &self,
        proposer: &Proposer,
        indices: &[usize],
        context: &RunContext,
    ) -> Result<Csr> {
        let input = proposer.input;
        let (node_counts, column_count) =
            (list_node_counts(input.budget), input.budget.space.get_column_count());
        let step_count = input.budget.max_queries.map_or(self.step_count, |query_count| {
            (query_count / node_counts.len()).saturating_sub(VERIFICATION_COUNT)
        });
        let mut victims =
            Vec::from_iter(indices.iter().map(|&index| VictimState::new(input, index)));
        for node_count in node_counts {
            let context = context.with_seed(context.seed.derive_step(node_count));
            let mut search = Search::new(input, victims, node_count, step_count, &context);
            victims = if input.get_capabilities().has_gradients {
                search.run_strategy(GradientStrategy::new(proposer, &search))?;
                search.into_victims()?
            } else {
                search.run_strategy(QueryStrategy::new(proposer, &search))?;
                search.into_victims()?
            };
        }
        let rows = Vec::from_iter(victims.into_iter().flat_map(|victim| victim.rows));
        Ok(Csr::from_dense(&Matrix::from_slice(rows.len() / column_count, column_count, &rows)))
    }
}

impl AttackMethod<Evasion> for Targeted {
    fn run_attack(&self, input: &EvasionInput, context: &RunContext) -> Result<EvasionOutput> {
        let (proposer, column_count) = (Proposer::new(input), input.graph.features().cols());
        let max_batch_size = (MAX_BATCH_VALUES / (input.budget.node_count * column_count)).max(1);
        let (victim_count, mut parts) =
            (input.victims.len(), vec![CsrBuilder::new(column_count, 0).into_csr()]);
        let batch_count = victim_count.div_ceil(max_batch_size);
        for batch in 0..batch_count {
            let indices =
                victim_count * batch / batch_count..victim_count * (batch + 1) / batch_count;
            parts.push(self.attack_victims(&proposer, &Vec::from_iter(indices), context)?);
        }
        Ok(EvasionOutput { rows: Csr::stack_rows(&Vec::from_iter(&parts)) })
    }

    fn estimate_memory(&self, graph: &Graph, budget: &EvasionBudget) -> usize {
        // A search holds about ten arrays of the size of its batch's rows.
        40 * MAX_BATCH_VALUES.max(budget.node_count * graph.features().cols())
    }
}
