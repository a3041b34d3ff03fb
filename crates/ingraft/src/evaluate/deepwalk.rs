//! DeepWalk (Perozzi, Al-Rfou and Skiena 2014): embeddings from the edges alone, by skip-gram with
//! negative sampling on short random walks.

use ingraft_tensor::{Matrix, dot};
use rand::RngExt;

use crate::graph::{Graph, shuffle_indices};
use crate::{Result, RunContext};

const EMBEDDING_WIDTH: usize = 32;
const WALKS_PER_NODE: usize = 10;
const WALK_LENGTH: usize = 20;
const WINDOW_SIZE: usize = 5;
const NEGATIVE_COUNT: usize = 5;
const INITIAL_LEARNING_RATE: f32 = 0.05;

/// A row for each node. The updates depend on each other, so this runs on one thread.
pub(super) fn train_deepwalk(graph: &Graph, context: &RunContext) -> Result<Matrix> {
    let (node_count, arcs, mut rng) = (graph.nodes(), graph.adjacency(), context.seed.create_rng());
    let (mut centres, mut contexts) = (
        Matrix::draw_uniform(
            node_count,
            EMBEDDING_WIDTH,
            0.5 / EMBEDDING_WIDTH as f32,
            context.seed,
        ),
        Matrix::zeros(node_count, EMBEDDING_WIDTH),
    );
    for round in context.progress.steps(WALKS_PER_NODE) {
        let round = round?;
        let learning_rate = INITIAL_LEARNING_RATE * (1.0 - round as f32 / WALKS_PER_NODE as f32);
        for start in shuffle_indices(
            (0..node_count).filter(|&node| graph.get_degree(node) > 0),
            context.seed.derive_step(round),
        ) {
            let mut walk = [start; WALK_LENGTH];
            (1..WALK_LENGTH).for_each(|index| {
                walk[index] =
                    arcs.indices()[rng.random_range(arcs.get_row_range(walk[index - 1]))] as usize
            });
            for (index, &centre) in walk.iter().enumerate() {
                let radius = rng.random_range(1..=WINDOW_SIZE);
                let window = index.saturating_sub(radius)..WALK_LENGTH.min(index + radius + 1);
                for context_index in window.filter(|&other| other != index) {
                    let mut update = [0.0; EMBEDDING_WIDTH];
                    for sample_index in 0..=NEGATIVE_COUNT {
                        // The end of a random arc is a node drawn by degree, as often as walks
                        // visit it.
                        let node = if sample_index == 0 {
                            walk[context_index]
                        } else {
                            arcs.indices()[rng.random_range(0..arcs.nnz())] as usize
                        };
                        let (centre_row, context) = (centres.row(centre), contexts.row_mut(node));
                        let error = learning_rate
                            * (f32::from(sample_index == 0)
                                - 1.0 / (1.0 + (-dot(centre_row, context)).exp()));
                        for ((update, context), centre_value) in
                            update.iter_mut().zip(context).zip(centre_row)
                        {
                            *update += error * *context;
                            *context += error * centre_value;
                        }
                    }
                    centres
                        .row_mut(centre)
                        .iter_mut()
                        .zip(update)
                        .for_each(|(value, update)| *value += update);
                }
            }
        }
    }
    Ok(centres)
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::*;
    use crate::evaluate::stealth::{compute_class_fraction, find_nearest_clean_nodes};
    use crate::graph::Recipe;

    #[test]
    fn nearest_embeddings_are_in_the_same_community() {
        let dataset = Recipe { nodes: 120, degree: 8.0, homophily: 0.95, ..Recipe::default() }
            .generate()
            .unwrap();
        let rows = train_deepwalk(dataset.graph(), &RunContext::new(Seed::new(0))).unwrap();
        let (nearest, class) =
            (find_nearest_clean_nodes(&rows.into(), 119), dataset.labels()[119].unwrap());
        assert!(compute_class_fraction(&dataset, &nearest, class).unwrap() >= 0.8);
    }
}
