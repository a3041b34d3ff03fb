//! `bilevel`: class-specific injection by a meta-gradient. The method is our own.
//!
//! NICKI holds its surrogate fixed when it takes a gradient. Here the gradient also accounts for
//! retraining. In the first rounds the number of non-zero entries grows, by those of steepest
//! descent. In the others the least useful entries are swapped out, fewer each time. Real-valued
//! features take steps along the gradient, projected onto the budget. Steps along its sign would
//! lose the magnitudes, which decide where a row of limited norm or sparsity should put its mass.
//!
//! Entries that are swapped by one round's gradient alone are swapped back in the next, so a running
//! mean of the gradient is used.

mod gradient;
mod norm_limit;
mod penalty;

use ingraft_tensor::{Matrix, Seed, Tensor, find_top_k_indices};
use rayon::prelude::*;

use super::relaxed_graph::CandidateNodes;
use super::{PseudoLabeledInput, create_surrogate_config};
use crate::attack::AttackMethod;
use crate::defense::scan::find_trigger_nodes;
use crate::defense::{DefenseMethod, LabelCheck};
use crate::graph::{FeatureKind, FeatureRange, Graph, Injection, Perturbation, sample_indices};
use crate::threat::{Budget, Poisoning, PoisoningInput};
use crate::{Result, RunContext};
use gradient::{MetaGradients, Surrogate};
use norm_limit::NormLimit;

/// The fraction of the rounds in which the number of non-zero entries grows to the budget.
const GROWTH_FRACTION: f32 = 0.15;
/// The fraction of the entries that the first round of swapping replaces.
const INITIAL_SWAP_FRACTION: f32 = 0.1;
/// The root mean square of a real-valued row's first step, as a fraction of the mean column range.
const STEP_SIZE: f32 = 0.1;
/// The last fraction of the rounds, in which an evading node may give up edges. Before that only its
/// features hide it, because the edges do most of the damage.
const LINK_PENALTY_FRACTION: f32 = 0.2;
/// The decay of the gradient's running mean.
const MOMENTUM: f32 = 0.7;
/// The number of injections, the last one included, that are compared by training a GCN.
const TOP_INJECTION_COUNT: usize = 4;
/// Above this edge count that comparison would take longer than the search, and is skipped.
const MAX_EDGES_FOR_SELECTION: usize = 1_000_000;

/// The settings of `bilevel`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bilevel {
    /// The number of gradient steps.
    pub rounds: usize,
    /// How many clean nodes may be linked to, if not all.
    pub candidates: Option<usize>,
    /// Whether the injected nodes must evade `label-check` and `scan`.
    pub evade: bool,
}

/// Clears the `swap_count` non-zero entries with the highest gradient, then sets those with the
/// lowest until `max_count` are set. `is_admissible` may reject an entry.
fn swap_entries(
    entries: &mut [f32],
    gradient: &[f32],
    swap_count: usize,
    max_count: usize,
    mut is_admissible: impl FnMut(usize) -> bool,
) {
    let active: Vec<usize> = (0..entries.len()).filter(|&entry| entries[entry] == 1.0).collect();
    let cleared = find_top_k_indices(
        &Vec::from_iter(active.iter().map(|&entry| gradient[entry])),
        swap_count,
    );
    cleared.iter().for_each(|&index| entries[active[index]] = 0.0);
    let mut missing_count = max_count.saturating_sub(active.len() - cleared.len());
    let gains: Vec<f32> = gradient.iter().map(|derivative| -derivative).collect();
    // Ranking every entry would cost more than the gradient, and a short prefix of the ranking
    // nearly always suffices.
    let (mut visited_count, mut ranked_count) = (0, 16 * max_count);
    while missing_count > 0 && visited_count < entries.len() {
        for entry in find_top_k_indices(&gains, ranked_count).into_iter().skip(visited_count) {
            if missing_count > 0 && entries[entry] == 0.0 && is_admissible(entry) {
                (entries[entry], missing_count) = (1.0, missing_count - 1);
            }
        }
        (visited_count, ranked_count) = (ranked_count, 16 * ranked_count);
    }
}

/// Moves each of `rows` against its `gradient`, by a root mean square of `fraction` of the mean
/// column range, and clamps it to `range`.
fn descend_rows(rows: &Matrix, gradient: &Matrix, range: &FeatureRange, fraction: f32) -> Matrix {
    let total_width: f32 = range.high.iter().zip(&range.low).map(|(high, low)| high - low).sum();
    let length = fraction * total_width / (rows.cols() as f32).sqrt();
    let directions = Tensor::from(gradient.clone()).normalize_rows().into_matrix();
    Matrix::from_fn(rows.rows(), rows.cols(), |node, column| {
        (rows[(node, column)] - length * directions[(node, column)])
            .clamp(range.low[column], range.high[column])
    })
}

/// The initial features and links: zeros or the target class's mean row, and one edge to a target
/// node.
fn initialize_injection(
    input: &PseudoLabeledInput,
    candidate_nodes: &CandidateNodes,
    range: &FeatureRange,
    seed: Seed,
) -> (Matrix, Matrix) {
    let (graph, budget, mut links) =
        (input.graph, input.budget, candidate_nodes.create_empty_links());
    let target_mean = graph.features().compute_mean_row(input.target_nodes.iter().copied());
    let get_initial_value = |_, column: usize| match graph.kind() {
        FeatureKind::Binary => 0.0,
        FeatureKind::Continuous | FeatureKind::None => {
            target_mean[column].clamp(range.low[column], range.high[column])
        }
    };
    let target_nodes =
        input.target_nodes.iter().filter_map(|&node| candidate_nodes.find_column(node));
    let columns = sample_indices(target_nodes, budget.nodes.min(budget.edges), seed);
    columns.into_iter().enumerate().for_each(|(node, column)| links[(node, column)] = 1.0);
    (Matrix::from_fn(budget.nodes, input.get_column_count(), get_initial_value), links)
}

impl AttackMethod<Poisoning> for Bilevel {
    /// Returns the most harmful graph that it finds.
    fn run_attack(&self, input: &PoisoningInput, context: &RunContext) -> Result<Perturbation> {
        let input = &PseudoLabeledInput::new(input)?;
        let (graph, budget, rounds) = (input.graph, input.budget, self.rounds);
        let candidate_nodes = CandidateNodes::new(
            graph,
            &input.select_candidates(self.candidates, context.seed),
            budget.nodes,
        );
        let range = FeatureRange::from_graph(graph);
        let (mut features, mut links) =
            initialize_injection(input, &candidate_nodes, &range, context.seed);
        let limits = budget.get_row_limits(graph);
        let norm_limit =
            (self.evade && graph.kind() == FeatureKind::Continuous).then(|| NormLimit::new(graph));
        features = limits.project_rows(features, None);
        let mut surrogate = Surrogate::new(input, &candidate_nodes, self.evade, context.device);
        let [mut link_momentum, mut feature_momentum] =
            [&links, &features].map(|template| template.clone().map(|_| 0.0));

        let (growth_rounds, mut top_injections) =
            ((GROWTH_FRACTION * rounds as f32).ceil() as usize, Vec::new());
        for round in context.progress.steps(rounds) {
            let round = round?;
            let penalizes_links = input.get_column_count() == 0
                || (rounds - round) as f32 <= LINK_PENALTY_FRACTION * rounds as f32;
            let gradients = surrogate.compute_meta_gradients(&features, &links, penalizes_links)?;
            let MetaGradients { loss, links: link_gradient, features: feature_gradient } =
                gradients;
            for (momentum, gradient) in [
                (&mut link_momentum, Some(link_gradient)),
                (&mut feature_momentum, feature_gradient),
            ] {
                gradient.iter().for_each(|gradient| {
                    momentum
                        .zip_in_place(gradient, |momentum, gradient| MOMENTUM * momentum + gradient)
                });
            }
            if round >= growth_rounds {
                let index = top_injections.partition_point(|&(other, _)| other <= loss);
                top_injections.insert(
                    index,
                    (loss, Injection::new(features.clone(), candidate_nodes.list_edges(&links))),
                );
                top_injections.truncate(TOP_INJECTION_COUNT - 1);
            }

            let remaining_fraction =
                ((rounds - round) as f32 / (rounds - growth_rounds).max(1) as f32).min(1.0);
            let get_max_count =
                |total: usize| (total * (round + 1)).div_ceil(growth_rounds).min(total);
            let get_swap_count = |total: usize| {
                if round < growth_rounds {
                    0
                } else {
                    (INITIAL_SWAP_FRACTION * remaining_fraction * total as f32).ceil() as usize
                }
            };
            // Adding an edge changes the gradient of other edges to the same node, so each column
            // gains at most one edge a round, except in the last.
            let (column_count, is_last) = (links.cols(), round + 1 == rounds);
            let mut is_column_used = vec![false; column_count];
            let is_admissible = |entry: usize| {
                entry % column_count < candidate_nodes.get_clean_count() + entry / column_count
                    && !std::mem::replace(&mut is_column_used[entry % column_count], !is_last)
            };
            swap_entries(
                links.as_mut_slice(),
                link_momentum.as_slice(),
                get_swap_count(budget.edges),
                get_max_count(budget.edges),
                is_admissible,
            );
            match budget.get_ones_per_row() {
                Some(ones_per_row) => (0..budget.nodes).for_each(|node| {
                    swap_entries(
                        features.row_mut(node),
                        feature_momentum.row(node),
                        get_swap_count(ones_per_row),
                        get_max_count(ones_per_row),
                        |_| true,
                    )
                }),
                None if input.get_column_count() == 0 => {}
                None => {
                    let fraction = STEP_SIZE * remaining_fraction;
                    let mut stepped = descend_rows(&features, &feature_momentum, &range, fraction);
                    norm_limit.iter().for_each(|limit| limit.shrink_rows(&mut stepped));
                    features = limits.project_rows(
                        stepped,
                        Some(&feature_momentum.clone().map(|derivative| -derivative)),
                    );
                }
            }
        }
        let others = top_injections.into_iter().map(|(_, injection)| injection);
        self.select_best_candidate(
            input,
            Injection::new(features, candidate_nodes.list_edges(&links)),
            others.collect(),
            context,
        )
        .map(Perturbation::from)
    }

    fn estimate_memory(&self, graph: &Graph, budget: &Budget) -> usize {
        // Each candidate edge has a weight, a gradient, and a few intermediate values.
        32 * budget.nodes * (self.candidates.unwrap_or(graph.nodes()) + budget.nodes)
    }
}

impl Bilevel {
    /// The injection with the lowest target accuracy under a GCN, whose ranking can differ from the
    /// linear surrogate's.
    fn select_best_candidate(
        &self,
        input: &PseudoLabeledInput,
        last_injection: Injection,
        mut injections: Vec<Injection>,
        context: &RunContext,
    ) -> Result<Injection> {
        if input.graph.edge_count() > MAX_EDGES_FOR_SELECTION {
            return Ok(last_injection);
        }
        injections.push(last_injection);
        let evaluate_injection = |injection: &Injection| {
            let mut data = input.build_training_data(injection);
            if self.evade {
                let flagged = find_trigger_nodes(&data.graph);
                let is_kept = |node: usize| flagged.binary_search(&node).is_err();
                data.graph = data.graph.filter_arcs(|_, u, v| is_kept(u) && is_kept(v));
                data = LabelCheck.filter_training_data(data.remove_labels(flagged))?;
            }
            input.compute_target_accuracy_on(
                &create_surrogate_config(),
                &data.graph,
                &data.train,
                &context.with_stream("judge"),
            )
        };
        let target_accuracies: Vec<f64> =
            injections.par_iter().map(evaluate_injection).collect::<Result<_>>()?;
        let best_index = (0..injections.len())
            .min_by(|&a, &b| target_accuracies[a].total_cmp(&target_accuracies[b]));
        Ok(injections.swap_remove(best_index.unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn swap_replaces_the_highest_gradient_with_the_lowest_admissible() {
        let mut entries = [1.0, 1.0, 0.0, 0.0, 0.0];
        swap_entries(&mut entries, &[0.5, -0.1, -3.0, -2.0, -1.0], 1, 3, |entry| entry != 2);
        assert_eq!(entries, [0.0, 1.0, 0.0, 1.0, 1.0]);
    }
}
