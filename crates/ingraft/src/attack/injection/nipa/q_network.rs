//! NIPA's Q-network, with Ā the graph of a state, with self-loops and with rows divided by their
//! sums:
//!
//! ```text
//! M = X W + c,    E = ReLU(M + Linear(Ā ReLU(M)))
//! Q = MLP([mean row of E ; embedding of the injected labels ; the action's row of E or its label])
//! ```
//!
//! States differ from the empty one only at the endpoints of their edges, so E is computed once for
//! that and then again for those few rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use ingraft_tensor::{Csr, Matrix, Module, Seed, Tensor};

use super::{Environment, State};
use crate::graph::{Features, Graph};
use crate::model::{Linear, Mlp};

const HIDDEN_WIDTH: usize = 64;

/// The graph before any move.
pub(super) struct InitialState<'a> {
    environment: &'a Environment<'a>,
    graph: Graph,
    /// The features, with rows divided by their sums.
    rows: Features,
    mean_adjacency: Arc<Csr>,
}

/// The rows of Ā for the given nodes, each with the neighbours that it has gained.
fn build_mean_adjacency<'a>(
    graph: &Graph,
    nodes: impl Iterator<Item = (usize, &'a [usize])>,
) -> Arc<Csr> {
    let row = |(node, added_neighbours): (usize, &'a [usize])| {
        let weight = 1.0 / (graph.get_degree(node) + added_neighbours.len() + 1) as f32;
        graph
            .iter_neighbours(node)
            .chain(added_neighbours.iter().copied())
            .chain([node])
            .map(move |sender| (sender, weight))
    };
    Arc::new(Csr::from_rows(graph.nodes(), nodes.map(row)))
}

impl<'a> InitialState<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        let graph = environment.input.graph.apply_injection(&environment.build_injection(&[]));
        let mean_adjacency =
            build_mean_adjacency(&graph, (0..graph.nodes()).map(|node| (node, &[][..])));
        Self {
            environment,
            rows: graph.features().divide_by_row_sums(1e-12),
            graph,
            mean_adjacency,
        }
    }
}

#[derive(Clone)]
pub(super) struct QNetwork {
    input_layer: Linear,
    neighbour_layer: Linear,
    label_encoder: Mlp,
    value_head: Mlp,
}

impl Module for QNetwork {
    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        [
            self.input_layer.parameters_mut(),
            self.neighbour_layer.parameters_mut(),
            self.label_encoder.parameters_mut(),
            self.value_head.parameters_mut(),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

impl QNetwork {
    pub fn new(initial_state: &InitialState, seed: Seed) -> Self {
        let input = initial_state.environment.input;
        Self {
            input_layer: Linear::new(initial_state.rows.cols(), HIDDEN_WIDTH, seed.derive_step(0)),
            neighbour_layer: Linear::new(HIDDEN_WIDTH, HIDDEN_WIDTH, seed.derive_step(1)),
            label_encoder: Mlp::new(
                &[input.budget.nodes * input.class_count, HIDDEN_WIDTH, HIDDEN_WIDTH],
                Tensor::relu,
                seed.derive_step(2),
            ),
            value_head: Mlp::new(
                &[3 * HIDDEN_WIDTH, HIDDEN_WIDTH, 1],
                Tensor::relu,
                seed.derive_step(3),
            ),
        }
    }

    /// Embeds the empty state, and returns the function that computes the Q-values of actions in
    /// any state.
    pub fn bind_initial_state<'a>(
        &'a self,
        initial_state: &'a InitialState,
    ) -> impl Fn(State, &[usize]) -> Tensor + 'a {
        let (environment, node_count) = (initial_state.environment, initial_state.graph.nodes());
        let projected =
            initial_state.rows.matmul(&self.input_layer.weight) + &self.input_layer.bias;
        let messages = projected.clone().relu();
        let initial_embeddings =
            (self.neighbour_layer.forward(&initial_state.mean_adjacency.matmul(&messages))
                + &projected)
                .relu();
        let embedding_sum = initial_embeddings.sum_columns();
        move |state, actions| {
            let mut added_neighbours = BTreeMap::<usize, Vec<usize>>::new();
            environment
                .list_edges(state)
                .into_iter()
                .flat_map(|(u, v)| [(u, v), (v, u)])
                .for_each(|(u, v)| added_neighbours.entry(u).or_default().push(v));
            let modified_nodes: Vec<usize> = added_neighbours.keys().copied().collect();
            let aggregated = build_mean_adjacency(
                &initial_state.graph,
                added_neighbours.iter().map(|(&node, neighbours)| (node, &neighbours[..])),
            )
            .matmul(&messages);
            let embedding_deltas = (self.neighbour_layer.forward(&aggregated)
                + &projected.gather_rows(modified_nodes.clone()))
                .relu()
                - &initial_embeddings.gather_rows(modified_nodes.clone());
            let graph_embedding = (embedding_deltas.sum_columns() + &embedding_sum)
                .mul_scalar(1.0 / node_count as f32);

            let one_hot_labels = environment
                .list_labels(state)
                .into_iter()
                .enumerate()
                .map(|(index, label)| (index * environment.input.class_count + label, 1.0));
            let labels = self
                .label_encoder
                .forward_with(|weight| {
                    Arc::new(Csr::from_rows(weight.rows(), [one_hot_labels])).matmul(weight)
                })
                .relu();
            let embed_actions = |offset: usize| {
                let delta_selection = actions.iter().map(|action| {
                    modified_nodes.binary_search(&(offset + action)).map(|index| (index, 1.0))
                });
                initial_embeddings.gather_rows(actions.iter().map(|action| offset + action))
                    + &Arc::new(Csr::from_rows(modified_nodes.len(), delta_selection))
                        .matmul(&embedding_deltas)
            };
            let action_embeddings = match state.len() % environment.level_count {
                0 => embed_actions(environment.input.graph.nodes()),
                1 => embed_actions(0),
                _ => Matrix::from_fn(actions.len(), HIDDEN_WIDTH, |index, column| {
                    (actions[index] % HIDDEN_WIDTH == column).into()
                })
                .into(),
            };
            let state_embedding =
                Tensor::stack_rows(&[graph_embedding, labels]).reshape(1, 2 * HIDDEN_WIDTH);
            self.value_head.forward_with(|weight| {
                action_embeddings.matmul(&weight.gather_rows(2 * HIDDEN_WIDTH..3 * HIDDEN_WIDTH))
                    + &state_embedding.matmul(&weight.gather_rows(0..2 * HIDDEN_WIDTH))
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attack::injection::tests::with_test_input;

    #[test]
    fn incremental_q_values_match_full_embedding() {
        with_test_input(|input| {
            let (clean_count, seed) = (input.graph.nodes(), Seed::new(0));
            let features =
                Matrix::draw_uniform(input.budget.nodes, input.get_column_count(), 1.0, seed);
            let environment = Environment {
                input,
                initial_labels: vec![0; features.rows()],
                features,
                level_count: 2,
            };
            let (initial_state, state, actions) = (
                InitialState::new(&environment),
                [0, 5, 1, clean_count, 1, 5, 2],
                [4, 5, clean_count + 1],
            );
            let network = QNetwork::new(&initial_state, seed);

            let graph = input.graph.apply_injection(&environment.build_injection(&state));
            let projected =
                initial_state.rows.matmul(&network.input_layer.weight) + &network.input_layer.bias;
            let aggregated =
                build_mean_adjacency(&graph, (0..graph.nodes()).map(|node| (node, &[][..])))
                    .matmul(&projected.clone().relu());
            let embeddings = (network.neighbour_layer.forward(&aggregated) + &projected).relu();
            let one_hot_labels =
                Matrix::from_fn(1, input.budget.nodes * input.class_count, |_, index| {
                    (index % input.class_count == 0).into()
                });
            let labels = network.label_encoder.forward(&one_hot_labels.into()).relu();
            for (&action, actual) in actions.iter().zip(
                network.bind_initial_state(&initial_state)(&state, &actions).matrix().as_slice(),
            ) {
                let concatenated = Tensor::stack_rows(&[
                    embeddings.mean_row(),
                    labels.clone(),
                    embeddings.gather_rows([action]),
                ]);
                assert!(
                    (network.value_head.forward(&concatenated.reshape(1, 3 * HIDDEN_WIDTH)).item()
                        - actual)
                        .abs()
                        < 1e-5
                );
            }
        });
    }
}
