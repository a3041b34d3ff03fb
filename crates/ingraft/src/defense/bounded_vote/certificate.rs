//! Proofs that no injected node, whatever its features, can change a prediction.
//!
//! **One edge.** Link an injected node z to u. Only u's row of P changes: it sends
//! ε = 1/(deg u + 2) to z. With V_r the tally after r steps and z's vote counted as a class of its
//! own, the change at any v is
//!
//! ```text
//! V′_s(v) − V_s(v) = Σ_{t<s} Pᵗ(v, u) · δ_{s−t},    δ_r = ε (V′_{r−1}(z) − (P V′_{r−1})(u))
//! ```
//!
//! δ depends on u alone, and follows from the probabilities that a walk returns to u. So every
//! placement can be checked exactly. GCBA's trigger is the placement u = v.
//!
//! **More edges.** Couple the clean and the attacked walk until one steps onto an injected node.
//! Each edge at u diverts at most c_u = Σ_{t<K} Pᵗ(v, u) (K − t) / (K (deg u + 2)) of the mass, so
//! a margin above 2 e max c_u is safe from e edges. This bound is sound but loose. A looser form
//! needs only the first steps of the walk, and certifies most nodes of a large graph.

use ingraft_tensor::Matrix;
use rayon::prelude::*;

use super::BoundedVote;

/// A margin this small may be rounding error, and certifies nothing.
const ROUNDING_TOLERANCE: f32 = 1e-5;
/// The number of arcs in one step at which the short walk stops.
const MAX_SHORT_WALK_ARCS: f32 = if cfg!(test) { 20.0 } else { 20_000.0 };

/// A node's tally after an injection.
pub(super) struct PerturbedVotes {
    /// The weight of each class among the clean nodes.
    pub clean_tally: Vec<f32>,
    /// The weight of the injected node's vote.
    pub injected_weight: f32,
}

/// The tally of `class` minus the largest other tally.
fn compute_margin(tally: &[f32], class: usize) -> f32 {
    tally[class]
        - (0..tally.len())
            .filter(|&other| other != class)
            .map(|other| tally[other])
            .fold(f32::MIN, f32::max)
}

impl BoundedVote {
    fn get_class_count(&self) -> usize {
        self.tallies[0].cols()
    }

    fn allocate_scratch(&self) -> Vec<f32> {
        vec![0.0; self.votes.len()]
    }

    /// The clean tally of `node`, and a zero for the injected node.
    fn compute_tally(&self, node: usize) -> Vec<f32> {
        (0..self.get_class_count())
            .map(|class| self.compute_score(node, class))
            .chain([0.0])
            .collect()
    }

    /// Row t: what a unit of mass that is at `u` after t steps adds to a tally, if z is joined to
    /// `u`. Also returns the probabilities of returning to `u`.
    fn compute_tally_deltas(&self, u: usize, scratch: &mut [f32]) -> (Matrix, &[f32]) {
        let (steps, class_count, return_probabilities) = (
            self.get_step_count(),
            self.get_class_count(),
            self.return_probabilities[u]
                .get_or_init(|| self.walk.compute_return_probabilities(u, scratch)),
        );
        let (epsilon, mut tally_deltas) =
            (1.0 / (self.walk.count_transitions(u) + 1.0), Matrix::zeros(steps, class_count + 1));
        for class in 0..=class_count {
            let get_clean_tally =
                |r: usize| if class < class_count { self.tallies[r][(u, class)] } else { 0.0 };
            let (mut value_at_u, mut value_at_z, mut deltas) =
                (get_clean_tally(0), f32::from(class == class_count), Vec::new());
            for r in 1..=steps {
                let propagated = get_clean_tally(r)
                    + deltas
                        .iter()
                        .rev()
                        .zip(&return_probabilities[1..])
                        .map(|(delta, return_probability)| delta * return_probability)
                        .sum::<f32>();
                deltas.push(epsilon * (value_at_z - propagated));
                (value_at_u, value_at_z) =
                    (propagated + deltas[r - 1], (value_at_u + value_at_z) / 2.0);
                tally_deltas[(steps - r, class)] = deltas.iter().sum::<f32>() / steps as f32;
            }
        }
        (tally_deltas, return_probabilities)
    }

    /// Whether a short walk from `node` already shows that no `edges` edges can change its class.
    fn is_certified_by_short_walk(&self, node: usize, edges: usize, scratch: &mut [f32]) -> bool {
        let (steps, tally) = (self.get_step_count(), self.compute_tally(node));
        let mut distribution = vec![(node, 1.0)];
        let (mut diverted_mass, mut peak) = (0.0, 0.0);
        for t in 0..steps {
            // Mass over degree is averaged in each step, so its peak never rises again.
            if !distribution.is_empty() {
                peak = distribution
                    .iter()
                    .map(|&(u, mass)| mass / self.walk.count_transitions(u))
                    .fold(0.0, f32::max);
                let arc_count: f32 =
                    distribution.iter().map(|&(u, _)| self.walk.count_transitions(u)).sum();
                distribution = if arc_count < MAX_SHORT_WALK_ARCS {
                    self.walk.advance_distribution(&distribution, scratch)
                } else {
                    Vec::new()
                };
            }
            diverted_mass += peak * (steps - t) as f32 / steps as f32;
        }
        compute_margin(&tally[..self.get_class_count()], self.predicted[node])
            > 2.0 * edges as f32 * diverted_mass + ROUNDING_TOLERANCE
    }

    /// The tally of each of `victims` with a node joined to it alone, or `None` if a short walk
    /// already certifies it.
    pub(super) fn compute_triggered_votes(&self, victims: &[usize]) -> Vec<Option<PerturbedVotes>> {
        let compute_perturbed_votes = |scratch: &mut Vec<f32>, &victim: &usize| {
            if self.is_certified_by_short_walk(victim, 1, scratch) {
                return None;
            }
            let ((tally_deltas, return_probabilities), mut clean_tally) =
                (self.compute_tally_deltas(victim, scratch), self.compute_tally(victim));
            for (row, return_probability) in tally_deltas.iter_rows().zip(return_probabilities) {
                clean_tally
                    .iter_mut()
                    .zip(row)
                    .for_each(|(sum, change)| *sum += return_probability * change);
            }
            Some(PerturbedVotes { injected_weight: clean_tally.pop().unwrap_or(0.0), clean_tally })
        };
        victims.par_iter().map_init(|| self.allocate_scratch(), compute_perturbed_votes).collect()
    }

    /// For each of `nodes`, whether its class is safe from one injected node that is joined to it
    /// alone.
    pub fn certify_trigger(&self, nodes: &[usize]) -> Vec<bool> {
        let is_safe = |(perturbed, &node): (Option<PerturbedVotes>, &usize)| {
            perturbed.is_none_or(|after| {
                compute_margin(&after.clean_tally, self.predicted[node])
                    > after.injected_weight + ROUNDING_TOLERANCE
            })
        };
        self.compute_triggered_votes(nodes).into_iter().zip(nodes).map(is_safe).collect()
    }

    /// For each of `nodes`, whether its class is safe from any injected nodes with `edges` edges in
    /// all, placed anywhere.
    pub fn certify_edges(&self, nodes: &[usize], edges: usize) -> Vec<bool> {
        let (steps, class_count) = (self.get_step_count(), self.get_class_count());
        let certify_node = |(scratch, visits): &mut (Vec<f32>, Matrix), &node: &usize| {
            if self.is_certified_by_short_walk(node, edges, scratch) {
                return true;
            }
            let (tally, class, mut distribution) =
                (self.compute_tally(node), self.predicted[node], Vec::new());
            for (t, step_distribution) in
                self.walk.trace_distributions(node, steps - 1, scratch).into_iter().enumerate()
            {
                step_distribution.iter().for_each(|&(index, mass)| visits[(index, t)] = mass);
                // A walk may stay where it is, so the last step reaches all that the earlier ones
                // did.
                distribution = step_distribution;
            }
            let is_safe_from = |&(u, _): &(usize, f32)| {
                let diverted_mass: f32 = visits
                    .row(u)
                    .iter()
                    .enumerate()
                    .map(|(t, mass)| mass * (steps - t) as f32)
                    .sum();
                let bound = 2.0 * edges as f32 * diverted_mass
                    / (steps as f32 * (self.walk.count_transitions(u) + 1.0));
                // The coupling bound decides most placements, and the exact tally the rest.
                compute_margin(&tally[..class_count], class) > bound + ROUNDING_TOLERANCE
                    || edges == 1 && {
                        let after = Matrix::from_row(visits.row(u))
                            .matmul(&self.compute_tally_deltas(u, scratch).0)
                            .zip(&Matrix::from_row(&tally), |a, b| a + b);
                        compute_margin(&after.as_slice()[..class_count], class)
                            > after[(0, class_count)] + ROUNDING_TOLERANCE
                    }
            };
            let is_safe = distribution.iter().all(is_safe_from);
            distribution.iter().for_each(|&(index, _)| visits.row_mut(index).fill(0.0));
            is_safe
        };
        nodes
            .par_iter()
            .map_init(
                || (self.allocate_scratch(), Matrix::zeros(self.votes.len(), steps)),
                certify_node,
            )
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::super::Walk;
    use super::*;
    use crate::graph::{Graph, Injection};
    use crate::model::Linear;

    const NODE_COUNT: usize = 10;

    /// Whether each node's prediction is unchanged after injecting nodes with `edges` and `votes`.
    fn find_unchanged_predictions(
        graph: &Graph,
        clean: &BoundedVote,
        edges: &[(usize, usize)],
        votes: &[usize],
    ) -> [bool; NODE_COUNT] {
        let graph =
            graph.apply_injection(&Injection::new(Matrix::zeros(votes.len(), 0), edges.to_vec()));
        let after = BoundedVote::new(
            Walk::new(&graph, clean.get_step_count()),
            clean.voter.clone(),
            [&clean.votes, votes].concat(),
            Matrix::stack_rows(&[&clean.offsets, &Matrix::zeros(votes.len(), 3)]),
        );
        std::array::from_fn(|node| {
            compute_margin(&after.compute_tally(node)[..3], clean.predicted[node])
                > ROUNDING_TOLERANCE
        })
    }

    #[test]
    fn certificates_are_exact_for_one_edge_and_sound_for_two() {
        let (all_nodes, mut placement_dependent_count, mut two_edge_certified_count) =
            (Vec::from_iter(0..NODE_COUNT), 0, 0);
        for trial in 0..150 {
            let (seed, density) = (Seed::new(trial), 0.1 + 0.15 * (trial % 4) as f32);
            // Node 0 is a hub, so that degrees differ widely.
            let pairs = (0..NODE_COUNT).flat_map(|u| (0..u).map(move |v| (u, v)));
            let edges = pairs.filter(|&(u, v)| {
                seed.draw_uniform(u * NODE_COUNT + v) < if v == 0 { 0.7 } else { density }
            });
            let graph = Graph::new(NODE_COUNT, &Vec::from_iter(edges), None).unwrap();
            let votes = (0..NODE_COUNT)
                .map(|node| (seed.stream("votes").draw_uniform(node).powi(3) * 3.0) as usize);
            let clean = BoundedVote::new(
                Walk::new(&graph, [1, 2, 3, 4, 6, 10, 25][trial as usize % 7]),
                Linear::create_identity(3),
                votes.collect(),
                // Offsets of either sign, and none in every third trial.
                Matrix::draw_uniform(NODE_COUNT, 3, 0.4, seed.stream("offsets"))
                    .map(move |offset| offset * (trial % 3) as f32),
            );

            let [mut trigger_safe, mut one_edge_safe, mut two_edge_safe] = [[true; NODE_COUNT]; 3];
            for (u, vote) in (0..NODE_COUNT).flat_map(|u| (0..3).map(move |vote| (u, vote))) {
                let after = find_unchanged_predictions(&graph, &clean, &[(u, NODE_COUNT)], &[vote]);
                trigger_safe[u] &= after[u];
                one_edge_safe = std::array::from_fn(|node| one_edge_safe[node] && after[node]);
                for second in (u..NODE_COUNT)
                    .flat_map(|w| [(w, NODE_COUNT), (w, NODE_COUNT + 1)])
                    .chain([(NODE_COUNT, NODE_COUNT + 1)])
                {
                    let after = find_unchanged_predictions(
                        &graph,
                        &clean,
                        &[(u, NODE_COUNT), second],
                        &[vote, vote],
                    );
                    two_edge_safe = std::array::from_fn(|node| two_edge_safe[node] && after[node]);
                }
            }
            assert_eq!(clean.certify_trigger(&all_nodes), trigger_safe, "trial {trial}");
            assert_eq!(clean.certify_edges(&all_nodes, 1), one_edge_safe, "trial {trial}");
            for (is_certified, is_safe) in
                clean.certify_edges(&all_nodes, 2).into_iter().zip(two_edge_safe)
            {
                assert!(is_safe || !is_certified, "trial {trial}");
                two_edge_certified_count += usize::from(is_certified);
            }
            placement_dependent_count += usize::from(trigger_safe != one_edge_safe);
        }
        assert!(
            placement_dependent_count > 0 && two_edge_certified_count > 100,
            "{placement_dependent_count}, {two_edge_certified_count}"
        );
    }
}
