//! The two corrupted views of a graph that contrastive learning compares.
//!
//! A view drops each arc independently, so it may keep only one direction of an edge, and drops each
//! feature column for all nodes at once. Nothing is rescaled.

use std::sync::{Arc, OnceLock};

use ingraft_tensor::{Csr, Device, DeviceError, Matrix, Seed, Tensor};

use super::centrality::{Centrality, compute_drop_probabilities};
use crate::Result;
use crate::error::ensure;
use crate::graph::{Graph, shuffle_indices};
use crate::model::{DeviceEdgeDropout, Encoder, EncoderConfig, Input, MessagePassingPlan};

/// The drop rates of the two views.
#[derive(Clone, Debug, PartialEq)]
pub struct Augmentation {
    /// The fraction of arcs.
    pub drop_edge: [f32; 2],
    /// The fraction of feature columns.
    pub drop_feature: [f32; 2],
    /// The centrality to which GCA adapts the probabilities. Without it they are uniform.
    pub centrality: Option<Centrality>,
}

/// For each view, the probability of dropping each arc and each column of one graph.
pub(crate) struct Views {
    adjacency: Arc<Csr>,
    arcs: [Vec<f32>; 2],
    columns: [Vec<f32>; 2],
    /// The plan of every draw, if no view drops an arc.
    fixed_plan: OnceLock<MessagePassingPlan>,
    /// The probabilities on a GPU, from the first draw on.
    device_copy: OnceLock<Result<(DeviceEdgeDropout, [Matrix; 2]), DeviceError>>,
}

/// Two views as one graph of twice the nodes, so that a single forward pass embeds both.
pub struct ViewPair<'a> {
    config: &'a EncoderConfig,
    node_count: usize,
    input: Input,
    message_passing: MessagePassingPlan,
}

impl ViewPair<'_> {
    /// Permutes the second view's feature rows at random among its nodes. Its arcs are unchanged.
    pub fn shuffle_second_view(self, seed: Seed) -> Self {
        let second_view = shuffle_indices(self.node_count..2 * self.node_count, seed);
        let order = (0..self.node_count).chain(second_view).collect();
        Self { input: self.input.select_rows(2 * self.node_count, order), ..self }
    }

    /// Returns the embeddings of the n nodes: rows 0..n in the first view, and n..2n in the second.
    /// `encoder` must have the shape of the one that is being trained. Its batch normalisations
    /// use each view's own statistics, and update their running ones.
    pub fn embed_nodes(&self, encoder: &mut Encoder) -> Result<Tensor> {
        let actual = (encoder.config(), encoder.get_feature_count());
        let expected = (self.config, self.input.get_column_count());
        ensure!(
            actual == expected,
            Invalid,
            "the encoder's configuration and feature count are {actual:?}, not {expected:?}"
        );
        Ok(encoder.forward_views(&self.input, &self.message_passing, 2)?)
    }
}

impl Views {
    pub fn new(augmentation: &Augmentation, graph: &Graph) -> Self {
        let Augmentation { drop_edge, drop_feature, centrality } = *augmentation;
        let adjacency = graph.adjacency().clone();
        let (arcs, columns) = match centrality.map(|centrality| centrality.compute_weights(graph)) {
            Some([arcs, columns]) => (
                drop_edge.map(|rate| compute_drop_probabilities(&arcs, rate)),
                drop_feature.map(|rate| compute_drop_probabilities(&columns, rate)),
            ),
            None => (
                drop_edge.map(|rate| vec![rate; adjacency.nnz()]),
                drop_feature.map(|rate| vec![rate; graph.features().cols()]),
            ),
        };
        Self { adjacency, arcs, columns, fixed_plan: OnceLock::new(), device_copy: OnceLock::new() }
    }

    /// Sets the probability of dropping the arcs for which `probabilities(receiver, sender)` gives one.
    pub fn override_arcs(&mut self, probabilities: impl Fn(usize, usize) -> Option<[f32; 2]>) {
        for (index, (receiver, sender, _)) in self.adjacency.iter_entries().enumerate() {
            if let Some([first, second]) = probabilities(receiver, sender) {
                (self.arcs[0][index], self.arcs[1][index]) = (first, second);
            }
        }
    }

    /// Makes both views drop `column`.
    pub fn hide_column(&mut self, column: usize) {
        self.columns.iter_mut().for_each(|probabilities| probabilities[column] = 1.0);
    }

    /// Draws both views of the graph whose rows are `features`.
    pub fn draw_pair<'a>(
        &self,
        features: &Input,
        config: &'a EncoderConfig,
        device: Device,
        seed: Seed,
    ) -> Result<ViewPair<'a>, DeviceError> {
        let (nodes, seeds) =
            (self.adjacency.rows(), [0, 1].map(|view| seed.stream("arcs").derive_step(view)));
        let mask_columns = |view: usize, probabilities: &Matrix| {
            features.mask_columns(
                probabilities.draw_keep_mask(seed.stream("columns").derive_step(view)).into(),
            )
        };
        let get_columns = |view: usize| Matrix::from_column(&self.columns[view]);
        // GNNGuard weighs the arcs on the CPU, from the rows that a view leaves.
        if device != Device::Cpu && !config.gnnguard {
            let upload = || {
                let columns =
                    [get_columns(0).to_device(device)?, get_columns(1).to_device(device)?];
                Ok((DeviceEdgeDropout::new(config, &self.adjacency, &self.arcs, device)?, columns))
            };
            let (edge_dropout, columns) =
                self.device_copy.get_or_init(upload).as_ref().map_err(Clone::clone)?;
            let input = mask_columns(0, &columns[0]).append_rows(mask_columns(1, &columns[1]));
            return Ok(ViewPair {
                config,
                node_count: nodes,
                input,
                message_passing: edge_dropout.draw_plan(seeds),
            });
        }
        let draw_arcs = |view: usize| {
            let arcs = self.adjacency.filter_entries(|index, _, _| {
                seeds[view].draw_uniform(index) >= self.arcs[view][index]
            });
            arcs.move_columns(2 * nodes, |sender| sender + view * nodes)
        };
        let draw_plan = || {
            let (first, second) = rayon::join(|| draw_arcs(0), || draw_arcs(1));
            let arcs = Arc::new(Csr::stack_rows(&[&first, &second]));
            MessagePassingPlan::from_all_nodes(config, &arcs, true)
        };
        let keeps_all = |rates: &[Vec<f32>; 2]| rates.iter().flatten().all(|&rate| rate == 0.0);
        let get_plan = || match self.fixed_plan.get() {
            Some(plan) => plan.clone(),
            None => draw_plan(),
        };
        let draw_input = || match keeps_all(&self.columns) {
            true => features.clone().select_rows(nodes, (0..nodes).chain(0..nodes).collect()),
            false => mask_columns(0, &get_columns(0)).append_rows(mask_columns(1, &get_columns(1))),
        };
        let (message_passing, input) = rayon::join(get_plan, draw_input);
        if keeps_all(&self.arcs) {
            self.fixed_plan.get_or_init(|| message_passing.clone());
        }
        Ok(ViewPair { config, node_count: nodes, input, message_passing })
    }
}
