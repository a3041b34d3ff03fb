//! Nettack's direct structure attack: *Adversarial Attacks on Neural Networks for Graph Data*
//! (Zügner, Akbarnejad and Günnemann, KDD 2018).
//!
//! For a victim v it repeatedly flips the pair (v, u) that most lowers v's margin in the linear
//! surrogate Â² X W, as many times as v has neighbours. No flip may isolate a node, or fail a
//! likelihood ratio test that the degrees keep their power law.
//!
//! Departure: one graph takes the flips of all victims. They are attacked in turn, in ascending order
//! of degree and margin, until the budget is spent, and the test compares the graph before each turn.

use std::ops::Add;

use ingraft_tensor::Matrix;

use super::damage::find_best_wrong_class;
use crate::attack::AttackMethod;
use crate::attack::injection::linear::LinearSurrogate;
use crate::graph::{Graph, Perturbation};
use crate::threat::{GraphEvasion, GraphEvasionInput};
use crate::{Result, RunContext};

/// The smallest degree that the power law describes.
const MIN_DEGREE: f64 = 2.0;
const MAX_LIKELIHOOD_RATIO: f64 = 0.004;

pub(crate) struct Nettack;

/// The number of degrees of at least [`MIN_DEGREE`], and the sum of their logarithms.
#[derive(Clone, Copy, Default)]
struct DegreeStatistics {
    count: f64,
    log_sum: f64,
}

impl Add for DegreeStatistics {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, log_sum: self.log_sum + other.log_sum }
    }
}

impl DegreeStatistics {
    /// The statistics of one `degree`, times `sign`.
    fn from_degree(degree: f64, sign: f64) -> Self {
        if degree < MIN_DEGREE {
            Self::default()
        } else {
            Self { count: sign, log_sum: sign * degree.ln() }
        }
    }

    fn from_graph(graph: &Graph) -> Self {
        let degrees = (0..graph.nodes()).map(|node| graph.get_degree(node) as f64);
        degrees.map(|degree| Self::from_degree(degree, 1.0)).fold(Self::default(), Add::add)
    }

    /// These statistics of `graph`, after the pair `ends` is flipped.
    fn flip_pair(self, graph: &Graph, ends: [usize; 2]) -> Self {
        let change = if graph.has_edge(ends[0], ends[1]) { -1.0 } else { 1.0 };
        ends.map(|end| graph.get_degree(end) as f64).into_iter().fold(self, |sum, degree| {
            sum + Self::from_degree(degree, -1.0) + Self::from_degree(degree + change, 1.0)
        })
    }

    fn compute_log_likelihood(self) -> f64 {
        let alpha = 1.0 + self.count / (self.log_sum - self.count * (MIN_DEGREE - 0.5).ln());
        self.count * (alpha.ln() + alpha * MIN_DEGREE.ln()) - (alpha + 1.0) * self.log_sum
    }

    fn has_same_distribution(self, other: Self) -> bool {
        let [first, second, pooled] = [self, other, self + other].map(Self::compute_log_likelihood);
        2.0 * (first + second - pooled) < MAX_LIKELIHOOD_RATIO
    }
}

/// For each node u, the scores of `victim` after (`victim`, u) is flipped. `projected` is X W.
///
/// With d the degree plus 1, yⱼ = (X W)ⱼ / √dⱼ and tₖ the sum of y over k and its neighbours, the scores
/// of v are the sum of tₖ / dₖ over v and its neighbours, divided by √dᵥ. A flip changes only two y.
fn score_flips(graph: &Graph, projected: &Matrix, victim: usize) -> Matrix {
    let degrees = Matrix::from_fn(graph.nodes(), 1, |node, _| 1.0 + graph.get_degree(node) as f32);
    let scaled = projected.clone().zip(&degrees, |value, degree| value / degree.sqrt());
    let sums = graph.adjacency().multiply_dense(&scaled).zip(&scaled, |sum, own| sum + own);
    let degrees = degrees.as_slice();
    // Over the victim's neighbours k: the sums of tₖ / dₖ, of 1 / dₖ, and of 1 / dₖ for those next to u.
    let (mut neighbour_terms, mut inverse_sum) = (vec![0.0; projected.cols()], 0.0);
    let mut shared_inverse_sums = vec![0.0; graph.nodes()];
    for k in graph.iter_neighbours(victim) {
        neighbour_terms
            .iter_mut()
            .zip(sums.row(k))
            .for_each(|(term, sum)| *term += sum / degrees[k]);
        graph.iter_neighbours(k).for_each(|u| shared_inverse_sums[u] += degrees[k].recip());
        inverse_sum += degrees[k].recip();
    }
    let mut scores = Matrix::zeros(graph.nodes(), projected.cols());
    for u in (0..graph.nodes()).filter(|&u| u != victim) {
        let is_removal = graph.has_edge(victim, u);
        let [victim_degree, other_degree] =
            [victim, u].map(|end| degrees[end] + if is_removal { -1.0 } else { 1.0 });
        let [victim_scale, other_scale] =
            [victim_degree, other_degree].map(|degree| degree.sqrt().recip());
        for (class, score) in scores.row_mut(u).iter_mut().enumerate() {
            let [victim_y, other_y] =
                [projected[(victim, class)] * victim_scale, projected[(u, class)] * other_scale];
            let [victim_change, other_change] =
                [victim_y - scaled[(victim, class)], other_y - scaled[(u, class)]];
            let (link_term, other_term) = match is_removal {
                true => (-scaled[(u, class)], -(sums[(u, class)] + victim_change) / degrees[u]),
                false => (other_y, (sums[(u, class)] + other_change + victim_y) / other_degree),
            };
            let own_term = (sums[(victim, class)] + victim_change + link_term) / victim_degree;
            let changes = inverse_sum * victim_change + shared_inverse_sums[u] * other_change;
            *score = victim_scale * (neighbour_terms[class] + changes + own_term + other_term);
        }
    }
    scores
}

/// Makes up to `flip_count` flips at `victim`, and returns their other ends in order.
/// `projected` is X W.
fn apply_best_flips(
    graph: &mut Graph,
    projected: &Matrix,
    (victim, class): (usize, usize),
    flip_count: usize,
) -> Vec<usize> {
    let clean = DegreeStatistics::from_graph(graph);
    let (mut statistics, mut chosen) = (clean, Vec::new());
    while chosen.len() < flip_count {
        let is_allowed = |u: usize| {
            let isolates =
                graph.has_edge(victim, u) && graph.get_degree(victim).min(graph.get_degree(u)) == 1;
            u != victim
                && !isolates
                && clean.has_same_distribution(statistics.flip_pair(graph, [victim, u]))
        };
        let mut best = (None, f32::MIN);
        for (u, scores) in score_flips(graph, projected, victim).iter_rows().enumerate() {
            let margin = find_best_wrong_class(scores, class).1;
            if margin > best.1 && is_allowed(u) {
                best = (Some(u), margin);
            }
        }
        let Some(u) = best.0 else { break };
        statistics = statistics.flip_pair(graph, [victim, u]);
        *graph = graph.apply_edge_flips(&[(victim, u)]);
        chosen.push(u);
    }
    chosen
}

impl AttackMethod<GraphEvasion> for Nettack {
    fn run_attack(&self, input: &GraphEvasionInput, context: &RunContext) -> Result<Perturbation> {
        let graph = &input.data.graph;
        let surrogate = LinearSurrogate::fit_on_data(input.data, context)?;
        let (projected, scores) = (surrogate.project_features(), surrogate.compute_scores());
        let mut victims = Vec::from_iter(input.victims.iter().map(|(node, class)| {
            (
                graph.get_degree(node).max(1),
                -find_best_wrong_class(scores.row(node), class).1,
                (node, class),
            )
        }));
        victims.sort_by(|first, second| first.0.cmp(&second.0).then(first.1.total_cmp(&second.1)));
        let mut remaining = input.budget.size.edge_flips;
        victims.retain_mut(|(flip_count, ..)| {
            *flip_count = remaining.min(*flip_count);
            remaining -= *flip_count;
            *flip_count > 0
        });
        let mut perturbed = graph.clone();
        for index in context.progress.steps(victims.len()) {
            let (flip_count, _, victim) = victims[index?];
            apply_best_flips(&mut perturbed, &projected, victim, flip_count);
        }
        Ok(Perturbation::from_edge_flips(graph, graph.list_edge_flips(&perturbed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::reference::{read_graph, read_matrix};

    #[test]
    fn flips_equal_those_of_deeprobust() {
        let (graph, labels) = read_graph();
        let projected =
            graph.features().matmul(&read_matrix("nettack/weights").into()).into_matrix();
        for (expected, victim) in read_matrix("nettack/flips").iter_rows().zip((0..).step_by(3)) {
            let actual =
                apply_best_flips(&mut graph.clone(), &projected, (victim, labels[victim]), 4);
            assert_eq!(
                actual,
                Vec::from_iter(expected.iter().map(|&end| end as usize)),
                "{victim}"
            );
        }
    }
}
