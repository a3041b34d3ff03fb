//! GANI: *Global Attacks on Graph Neural Networks via Imperceptible Node Injections* (Fang et al.).
//!
//! Each injected node gets the degree of a random clean node and the most frequent features of its
//! class. A genetic search then picks the neighbours that make a linear surrogate misclassify the
//! most nodes, with ties going to the larger loss of homophily.
//!
//! Departures, for the comparison with NICKI: the label is always the base class, only the target
//! nodes count, and the degrees are scaled to the edge budget.

mod fitness;

use ingraft_tensor::{Matrix, find_top_k_indices};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, RngExt};
use rayon::prelude::*;

use super::linear::LinearSurrogate;
use super::{PseudoLabeledInput, allocate_proportionally};
use crate::attack::AttackMethod;
use crate::graph::{Graph, Perturbation};
use crate::threat::{Poisoning, PoisoningInput};
use crate::{Result, RunContext};
use fitness::FitnessEvaluator;

const POPULATION_SIZE: usize = 40;
const CROSSOVER_PROBABILITY: f64 = 0.5;
const MUTATION_PROBABILITY: f64 = 0.3;

/// A set of neighbours, preceded by its fitness: the misclassified count and the homophily drop.
type Individual = ((usize, f32), Vec<usize>);

/// The columns most often non-zero in the base class, each at its mean non-zero value there.
fn build_base_class_row(input: &PseudoLabeledInput) -> Matrix {
    let (features, mut row) = (input.graph.features(), Matrix::zeros(1, input.get_column_count()));
    let base_nodes = input.list_class_nodes(input.base);
    let [frequencies, means] = [&features.to_binary(), features]
        .map(|rows| rows.compute_mean_row(base_nodes.iter().copied()));
    for column in find_top_k_indices(&frequencies[..row.cols()], input.get_mean_nonzero_count())
        .into_iter()
        .filter(|&column| frequencies[column] > 0.0)
    {
        row[(0, column)] = means[column] / frequencies[column];
    }
    row
}

/// The decrease in `node`'s fraction of same-label neighbours when it gains a neighbour of another
/// label.
fn compute_homophily_drop(input: &PseudoLabeledInput, graph: &Graph, node: usize) -> f32 {
    let get_label = |node: usize| input.labels.get(node).copied().unwrap_or(input.base);
    let (same_label_count, degree) = (
        graph.iter_neighbours(node).filter(|&other| get_label(other) == get_label(node)).count(),
        graph.get_degree(node),
    );
    same_label_count as f32 / (degree * (degree + 1)).max(1) as f32
}

/// The fittest set of `set_size` nodes among `candidates` that the search finds.
fn run_genetic_search(
    candidates: &[usize],
    set_size: usize,
    generations: usize,
    evaluate_sets: impl Fn(Vec<Vec<usize>>) -> Vec<Individual>,
    rng: &mut impl Rng,
) -> Vec<usize> {
    let sample_set = |rng: &mut _| candidates.sample(rng, set_size).copied().collect::<Vec<_>>();
    let mut population = evaluate_sets((0..POPULATION_SIZE).map(|_| sample_set(rng)).collect());
    for _ in 0..generations {
        population.shuffle(rng);
        let mut children: Vec<Vec<usize>> = Vec::new();
        for parents in population.as_chunks::<2>().0 {
            let mut pair = [parents[0].1.clone(), parents[1].1.clone()];
            if rng.random_bool(CROSSOVER_PROBABILITY) {
                let [first, second] = &mut pair;
                first[..set_size / 2].swap_with_slice(&mut second[..set_size / 2]);
            }
            for mut child in pair {
                let mutation_index =
                    rng.random_bool(MUTATION_PROBABILITY).then(|| rng.random_range(0..set_size));
                for index in 0..set_size {
                    let mut should_resample = mutation_index == Some(index);
                    while should_resample || child[..index].contains(&child[index]) {
                        (child[index], should_resample) =
                            (candidates[rng.random_range(0..candidates.len())], false);
                    }
                }
                let is_duplicate =
                    children.iter().any(|other| other.iter().all(|node| child.contains(node)));
                children.push(if is_duplicate { sample_set(rng) } else { child });
            }
        }
        population.extend(evaluate_sets(children));
        population.shuffle(rng);
        population = population
            .as_chunks::<2>()
            .0
            .iter()
            .map(|pair| pair[usize::from(pair[1].0 > pair[0].0)].clone())
            .collect();
    }
    population
        .into_iter()
        .reduce(|best, set| if set.0 > best.0 { set } else { best })
        .map_or(Vec::new(), |best| best.1)
}

pub(crate) struct Gani {
    /// The number of generations in the search for each node's neighbours.
    pub generations: usize,
}

impl AttackMethod<Poisoning> for Gani {
    fn run_attack(&self, input: &PoisoningInput, context: &RunContext) -> Result<Perturbation> {
        let input = &PseudoLabeledInput::new(input)?;
        let (clean_graph, mut injection, mut rng) =
            (input.graph, input.create_empty_injection(), context.seed.create_rng());
        let (surrogate, row) = (
            LinearSurrogate::fit_on_injection(input, &injection, context)?,
            build_base_class_row(input),
        );
        // On a featureless graph each injected node adds an identity column, for which the
        // surrogate has no weights.
        let injected_row = if row.cols() == 0 {
            Matrix::zeros(1, input.class_count)
        } else {
            row.matmul(&surrogate.weights)
        };
        let max_degree = (2 * clean_graph.mean_degree() as usize).max(1);
        let sampled_degrees = (0..input.budget.nodes).map(|_| {
            clean_graph.get_degree(rng.random_range(0..clean_graph.nodes())).clamp(1, max_degree)
                as f64
        });
        let degrees =
            allocate_proportionally(&sampled_degrees.collect::<Vec<_>>(), input.budget.edges);
        let non_base_nodes: Vec<usize> =
            (0..clean_graph.nodes()).filter(|&node| input.labels[node] != input.base).collect();

        let mut projected = surrogate.project_features();
        for step in context.progress.steps(input.budget.nodes) {
            let (degree, graph) =
                (degrees[step?].min(non_base_nodes.len()), clean_graph.apply_injection(&injection));
            let evaluator = FitnessEvaluator::new(
                &graph,
                &projected,
                injected_row.row(0),
                &input.target_nodes,
                input.target,
            );
            let homophily_drops: Vec<f32> = (0..clean_graph.nodes())
                .map(|node| compute_homophily_drop(input, &graph, node))
                .collect();
            let evaluate_sets = |sets: Vec<Vec<usize>>| -> Vec<Individual> {
                let evaluate_set = |scratch: &mut _, set: Vec<usize>| {
                    (
                        (
                            evaluator.count_misclassified(&set, scratch),
                            set.iter().map(|&node| homophily_drops[node]).sum(),
                        ),
                        set,
                    )
                };
                sets.into_par_iter()
                    .with_min_len(POPULATION_SIZE / 4)
                    .map_init(|| evaluator.allocate_scratch(), evaluate_set)
                    .collect()
            };
            let mut singletons =
                evaluate_sets(non_base_nodes.iter().map(|&node| vec![node]).collect());
            singletons.sort_by(|(a, _), (b, _)| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
            let candidate_count =
                if degree > 1 { degree.max(singletons.len() / 2) } else { degree };
            let candidates: Vec<usize> =
                singletons[..candidate_count].iter().map(|singleton| singleton.1[0]).collect();
            let neighbours = if candidate_count > degree {
                run_genetic_search(&candidates, degree, self.generations, evaluate_sets, &mut rng)
            } else {
                candidates
            };

            injection
                .edges
                .extend(neighbours.into_iter().map(|neighbour| (neighbour, graph.nodes())));
            injection.features = Matrix::stack_rows(&[&injection.features, &row]);
            projected = Matrix::stack_rows(&[&projected, &injected_row]);
        }
        Ok(injection.into())
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::*;

    #[test]
    fn genetic_search_finds_an_optimal_set() {
        let evaluate_sets = |sets: Vec<Vec<usize>>| {
            sets.into_iter()
                .map(|set| ((set.iter().filter(|&&node| node < 10).count(), 0.0), set))
                .collect()
        };
        let mut best = run_genetic_search(
            &Vec::from_iter(0..100),
            6,
            100,
            evaluate_sets,
            &mut Seed::new(0).create_rng(),
        );
        best.sort_unstable();
        assert!(best.is_sorted_by(|a, b| a < b) && best.len() == 6 && best[5] < 10, "{best:?}");
    }
}
