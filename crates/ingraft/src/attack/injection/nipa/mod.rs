//! NIPA: *Adversarial Attacks on Graph Neural Networks via Node Injections: A Hierarchical
//! Reinforcement Learning Approach* (Sun et al., WWW 2020).
//!
//! The injected nodes have fixed features, the mean row plus standard normal noise, which exceeds
//! any feature budget. A move picks an injected node, then its neighbour, then its label, each by a
//! Q-network of its own. A GCN is then trained, and the reward is +1 if it does worse than before
//! and −1 if not:
//!
//! ```text
//! loss = (Q(state, action) − reward − 0.9 · max Q_target(next state, ·))²
//! ```
//!
//! After each episode the greedy policy is rolled out, and its most harmful graph is kept.
//!
//! Departures: harm is measured on the target nodes, and the exploration rate decays over the
//! episodes that are run. Unless the labels are left free, every label is the base class and a move
//! has two levels.

mod q_network;

use ingraft_tensor::{Adam, Matrix, Module, Precision, Tensor};
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use rand_distr::StandardNormal;

use super::PseudoLabeledInput;
use crate::attack::AttackMethod;
use crate::graph::{Injection, Perturbation};
use crate::threat::{Poisoning, PoisoningInput};
use crate::train::Supervised;
use crate::{Result, RunContext};
use q_network::{InitialState, QNetwork};

const DISCOUNT: f32 = 0.9;
const LEARNING_RATE: f32 = 0.01;
const BATCH_SIZE: usize = 10;
const WARM_UP_MOVES: usize = 50;
const MIN_EXPLORATION: f64 = 0.05;
const EARLY_STOPPING_EPOCHS: usize = 30;

/// The settings of NIPA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Nipa {
    /// The number of training episodes, each of which spends the whole edge budget.
    pub episodes: usize,
    /// Whether the attack chooses the injected nodes' labels.
    pub free_labels: bool,
}

/// The actions of an episode so far. Each move is an injected node's index, a neighbour and, with
/// `free_labels`, a label.
type State<'a> = &'a [usize];

/// The Markov decision process: its states, valid actions and episode length.
struct Environment<'a> {
    input: &'a PseudoLabeledInput<'a>,
    features: Matrix,
    initial_labels: Vec<usize>,
    /// The number of actions in a move.
    level_count: usize,
}

impl Environment<'_> {
    fn get_episode_length(&self) -> usize {
        self.input.budget.edges * self.level_count
    }

    fn list_edges(&self, state: State) -> Vec<(usize, usize)> {
        let edge_moves = state.chunks(self.level_count).filter(|actions| actions.len() > 1);
        edge_moves.map(|actions| (actions[1], self.input.graph.nodes() + actions[0])).collect()
    }

    fn list_labels(&self, state: State) -> Vec<usize> {
        let mut labels = self.initial_labels.clone();
        state
            .chunks(self.level_count)
            .filter(|actions| actions.len() > 2)
            .for_each(|actions| labels[actions[0]] = actions[2]);
        labels
    }

    fn build_injection(&self, state: State) -> Injection {
        Injection {
            features: self.features.clone(),
            edges: self.list_edges(state),
            labels: (self.level_count > 2).then(|| self.list_labels(state)),
        }
    }

    /// The valid actions in `state`.
    fn list_actions(&self, state: State) -> Vec<usize> {
        let (clean_count, injected_count, edges) =
            (self.input.graph.nodes(), self.input.budget.nodes, self.list_edges(state));
        match state.len() % self.level_count {
            0 => {
                let mut degrees = vec![0; injected_count];
                edges
                    .iter()
                    .flat_map(|&(u, v)| [u, v])
                    .filter(|&endpoint| endpoint >= clean_count)
                    .for_each(|endpoint| degrees[endpoint - clean_count] += 1);
                (0..injected_count)
                    .filter(|&index| degrees[index] + 1 < clean_count + injected_count)
                    .collect()
            }
            1 => {
                let (node, mut is_available) = (
                    clean_count + state[state.len() - 1],
                    vec![true; clean_count + injected_count],
                );
                edges
                    .iter()
                    .filter(|&&(u, v)| u == node || v == node)
                    .for_each(|&(u, v)| is_available[u + v - node] = false);
                (0..clean_count + injected_count)
                    .filter(|&neighbour| is_available[neighbour] && neighbour != node)
                    .collect()
            }
            _ => (0..self.input.class_count).collect(),
        }
    }
}

/// One episode's actions, and the reward for each.
#[derive(Default)]
struct Episode {
    actions: Vec<usize>,
    rewards: Vec<f32>,
}

struct Agent<'a> {
    environment: &'a Environment<'a>,
    initial_state: InitialState<'a>,
    networks: Vec<QNetwork>,
    /// The networks as they were at the end of the last episode.
    target_networks: Vec<QNetwork>,
    optimizers: Vec<Adam>,
    replay_buffer: Vec<Episode>,
}

impl Agent<'_> {
    /// The action with the highest Q-value in `state` under `networks`.
    fn select_greedy_action(&self, networks: &[QNetwork], state: State) -> usize {
        let (network, actions) = (
            networks[state.len() % self.environment.level_count].to_frozen(),
            self.environment.list_actions(state),
        );
        let values = network.bind_initial_state(&self.initial_state)(state, &actions)
            .matrix()
            .to_transposed();
        actions[values.argmax_rows()[0]]
    }

    /// Takes one optimiser step on a batch from `replay_buffer`, for one random level.
    fn train_on_batch(&mut self, rng: &mut impl Rng) -> Result<()> {
        let (level_count, level) =
            (self.environment.level_count, rng.random_range(0..self.environment.level_count));
        let transitions = self.replay_buffer.iter().flat_map(|episode| {
            (level..episode.actions.len()).step_by(level_count).map(move |index| (episode, index))
        });
        let batch: Vec<_> =
            transitions.collect::<Vec<_>>().sample(rng, BATCH_SIZE).copied().collect();
        let gradients = {
            let (q_function, target_q_function) = (
                self.networks[level].bind_initial_state(&self.initial_state),
                self.target_networks[(level + 1) % level_count]
                    .bind_initial_state(&self.initial_state),
            );
            let compute_td_error = |&(episode, index): &(&Episode, usize)| {
                let next_state = &episode.actions[..=index];
                let compute_max_value = || {
                    target_q_function(next_state, &self.environment.list_actions(next_state))
                        .matrix()
                        .as_slice()
                        .iter()
                        .copied()
                        .fold(f32::MIN, f32::max)
                };
                let future_value = if next_state.len() < self.environment.get_episode_length() {
                    compute_max_value()
                } else {
                    0.0
                };
                q_function(&next_state[..index], &next_state[index..])
                    .add_scalar(-episode.rewards[index] - DISCOUNT * future_value)
            };
            let errors =
                Tensor::stack_rows(&batch.iter().map(compute_td_error).collect::<Vec<_>>());
            errors.dot(&errors).mul_scalar(1.0 / batch.len() as f32).backward()?
        };
        Ok(self.optimizers[level].step(self.networks[level].parameters_mut(), &gradients)?)
    }
}

impl AttackMethod<Poisoning> for Nipa {
    /// Trains the agent, and returns the most harmful graph that its policy gave.
    fn run_attack(&self, input: &PoisoningInput, context: &RunContext) -> Result<Perturbation> {
        let input = &PseudoLabeledInput::new(input)?;
        let (mut rng, mean_rows, level_count) = (
            context.seed.create_rng(),
            input.repeat_mean_row(),
            if self.free_labels { 3 } else { 2 },
        );
        let features = Matrix::from_fn(mean_rows.rows(), mean_rows.cols(), |i, j| {
            mean_rows[(i, j)] + rng.sample::<f32, _>(StandardNormal)
        });
        let draw_label = |_| {
            if self.free_labels { rng.random_range(0..input.class_count) } else { input.base }
        };
        let environment = Environment {
            input,
            initial_labels: (0..features.rows()).map(draw_label).collect(),
            features,
            level_count,
        };
        let surrogate = Supervised {
            early_stopping_epochs: Some(EARLY_STOPPING_EPOCHS),
            ..super::create_surrogate_config()
        };
        let evaluate_state = |state: State| {
            input.compute_target_accuracy(
                &surrogate,
                &environment.build_injection(state),
                &context.with_stream("judge"),
            )
        };

        let initial_state = InitialState::new(&environment);
        let networks: Vec<_> = (0..level_count)
            .map(|level| {
                QNetwork::new(&initial_state, context.seed.derive_step(level))
                    .to_trainable(Precision::F32)
            })
            .collect();
        let freeze_networks =
            |networks: &[QNetwork]| networks.iter().map(Module::to_frozen).collect();
        let mut agent = Agent {
            environment: &environment,
            initial_state,
            target_networks: freeze_networks(&networks),
            networks,
            optimizers: vec![Adam::new(LEARNING_RATE); level_count],
            replay_buffer: Vec::new(),
        };
        let (move_count, initial_accuracy) =
            (self.episodes * input.budget.edges, evaluate_state(&[])?);
        let (mut episode, mut previous_accuracy, mut best) =
            (Episode::default(), initial_accuracy, (f64::INFINITY, Vec::new()));
        for step in context.progress.steps(WARM_UP_MOVES + move_count) {
            let step = step?;
            let training_step = (step + 1).saturating_sub(WARM_UP_MOVES);
            let exploration =
                1.0 - (1.0 - MIN_EXPLORATION) * training_step as f64 / move_count as f64;
            for _ in 0..level_count {
                let random_action = rng
                    .random_bool(exploration)
                    .then(|| environment.list_actions(&episode.actions).choose(&mut rng).copied());
                episode.actions.push(random_action.flatten().unwrap_or_else(|| {
                    agent.select_greedy_action(&agent.networks, &episode.actions)
                }));
                episode.rewards.push(0.0);
            }
            let accuracy = evaluate_state(&episode.actions)?;
            episode.rewards[episode.actions.len() - 1] =
                if accuracy < std::mem::replace(&mut previous_accuracy, accuracy) {
                    1.0
                } else {
                    -1.0
                };

            let is_episode_done = episode.actions.len() == environment.get_episode_length()
                || step + 1 == WARM_UP_MOVES;
            agent.replay_buffer.push(episode);
            if training_step > 0 {
                agent.train_on_batch(&mut rng)?;
            }
            episode = if is_episode_done {
                Episode::default()
            } else {
                agent.replay_buffer.pop().unwrap_or_default()
            };
            if is_episode_done {
                previous_accuracy = initial_accuracy;
            }
            if is_episode_done && training_step > 0 {
                agent.target_networks = freeze_networks(&agent.networks);
                let mut greedy_actions = Vec::new();
                while greedy_actions.len() < environment.get_episode_length() {
                    greedy_actions
                        .push(agent.select_greedy_action(&agent.target_networks, &greedy_actions));
                }
                let target_accuracy = evaluate_state(&greedy_actions)?;
                if target_accuracy < best.0 {
                    best = (target_accuracy, greedy_actions);
                }
            }
        }
        Ok(environment.build_injection(&best.1).into())
    }
}
