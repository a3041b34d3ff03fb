//! NICKI's generator: a two-layer GCN, a feature scorer and an edge scorer.
//!
//! The GCN reads a graph in which every candidate edge is present, with rows normalised by their
//! sums. All injected nodes are identical in it, so that graph is never built: a layer is a sparse
//! product plus one shared row, and the feature scorer runs once. The edge scorer reads the
//! entry-wise product of two feature rows, and (x̃ ⊙ x) W = x (diag(x̃) W) keeps that sparse too.

use std::sync::Arc;

use ingraft_tensor::{Csr, Device, DeviceError, Matrix, Module, Seed, Tensor};

use crate::attack::injection::relaxed_graph::add_self_loops;
use crate::graph::{FeatureKind, Features};
use crate::model::{Input, Linear, Mlp};
use crate::threat::PoisoningInput;

/// The width of the embeddings from which a featureless graph's edges are scored.
const LATENT_WIDTH: usize = 64;
/// The number of candidates whose activations are in memory at a time.
const CHUNK_SIZE: usize = 4096;

/// The size of NICKI's networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Widths {
    /// The same for any graph: this wide, and half that for the edge scorer's second layer.
    Fixed(usize),
    /// The published widths, which follow the number of features.
    Published,
}

/// The constant inputs.
#[derive(Clone)]
struct GeneratorInputs {
    /// The clean nodes' rows, each divided by its sum.
    rows: Features,
    /// The sum of the injected nodes' rows, likewise.
    injected_sum: Tensor,
    looped_adjacency: Arc<Csr>,
    /// For each clean node, one over its in-degree when every candidate edge is present.
    inverse_degrees: Tensor,
    /// The clean nodes that may be linked to.
    candidates: Vec<usize>,
    /// The candidates' unnormalised features, in chunks of `CHUNK_SIZE` rows.
    chunks: Vec<Input>,
    injected_count: usize,
}

#[derive(Clone)]
pub(super) struct Generator {
    constants: Arc<GeneratorInputs>,
    encoder: [Linear; 2],
    feature_scorer: Option<Mlp>,
    edge_scorer: Mlp,
}

impl GeneratorInputs {
    fn new(input: &PoisoningInput, candidates: &[usize], hiding_features: Option<&Matrix>) -> Self {
        let (graph, clean_count, injected_count) =
            (input.graph, input.graph.nodes(), input.budget.nodes);
        let (rows, injected_sum) = if graph.kind() == FeatureKind::None {
            (
                Csr::from_selection(clean_count + injected_count, 0..clean_count).into(),
                Matrix::from_fn(1, clean_count + injected_count, |_, node| {
                    (node >= clean_count).into()
                }),
            )
        } else {
            let injected_rows = Features::from(hiding_features.cloned().unwrap_or_else(|| {
                Matrix::from_value(injected_count, input.get_column_count(), 1.0)
            }));
            let mean = injected_rows.divide_by_row_sums(1e-12).compute_mean_row(0..injected_count);
            (
                graph.features().divide_by_row_sums(1e-12),
                Matrix::from_row(&mean).map(|value| value * injected_count as f32),
            )
        };
        Self {
            rows,
            injected_sum: injected_sum.into(),
            looped_adjacency: add_self_loops(graph, 0),
            inverse_degrees: Matrix::from_fn(clean_count, 1, |node, _| {
                1.0 / (graph.get_degree(node) + 1 + injected_count) as f32
            })
            .into(),
            candidates: candidates.to_vec(),
            chunks: candidates
                .chunks(CHUNK_SIZE)
                .map(|chunk| graph.features().select_rows(chunk).into())
                .collect(),
            injected_count,
        }
    }

    /// The aggregated messages of each clean node, given the clean nodes' rows and the sum of the
    /// injected ones.
    fn aggregate_for_clean(&self, clean_rows: &Tensor, injected_sum: &Tensor) -> Tensor {
        (self.looped_adjacency.matmul(clean_rows) + injected_sum) * &self.inverse_degrees
    }

    /// The aggregated messages of an injected node: the mean of all rows.
    fn aggregate_for_injected(&self, clean_rows: &Tensor, injected_sum: &Tensor) -> Tensor {
        (clean_rows.sum_columns() + injected_sum)
            .mul_scalar(1.0 / (clean_rows.rows() + self.injected_count) as f32)
    }
}

impl Generator {
    /// `hiding_features` replace the injected nodes' rows of ones.
    pub fn new(
        input: &PoisoningInput,
        candidates: &[usize],
        hiding_features: Option<&Matrix>,
        widths: &Widths,
        seed: Seed,
    ) -> Self {
        let (constants, is_featureless) = (
            GeneratorInputs::new(input, candidates, hiding_features),
            input.get_column_count() == 0,
        );
        let feature_width = if is_featureless { LATENT_WIDTH } else { input.get_column_count() };
        let (hidden, feature_hidden, edge_hidden) = match *widths {
            Widths::Fixed(width) => (width, width, vec![width, width / 2]),
            Widths::Published => (
                feature_width,
                5 * feature_width / 4,
                vec![
                    5 * feature_width / 4,
                    feature_width,
                    feature_width / 2,
                    feature_width / 2,
                    feature_width / 16,
                ],
            ),
        };
        let latent = if is_featureless { LATENT_WIDTH } else { hidden };
        let edge_widths: Vec<usize> = [feature_width]
            .into_iter()
            .chain(edge_hidden)
            .chain([1])
            .map(|width| width.max(1))
            .collect();
        let feature_widths = [latent, feature_hidden, feature_hidden, feature_width];
        Self {
            encoder: [
                Linear::new(constants.rows.cols(), hidden, seed.derive_step(0)),
                Linear::new(hidden, latent, seed.derive_step(1)),
            ],
            feature_scorer: (!is_featureless)
                .then(|| Mlp::new(&feature_widths, Tensor::relu, seed.derive_step(2))),
            edge_scorer: Mlp::new(&edge_widths, Tensor::relu, seed.derive_step(3)),
            constants: Arc::new(constants),
        }
    }

    /// Moves the weights, and the rows that are read once for each injected node, to `device`.
    pub fn move_to(mut self, device: Device) -> Result<Self, DeviceError> {
        for chunk in &mut Arc::make_mut(&mut self.constants).chunks {
            *chunk = chunk.clone().move_to(device)?;
        }
        self.to_device(device)
    }

    /// Adds `shifts` to the feature logits, through the last bias.
    pub fn shift_feature_logits(&mut self, shifts: Matrix) {
        let last_layer = self.feature_scorer.as_mut().and_then(|scorer| scorer.layers.last_mut());
        if let Some(Linear { bias, .. }) = last_layer {
            *bias = Tensor::from(shifts) + &*bias;
        }
    }

    pub fn get_device(&self) -> Device {
        self.encoder[0].weight.device()
    }

    /// The first layer's output: the clean nodes' rows, and the sum of the injected ones.
    fn compute_hidden_rows(&self) -> (Tensor, Tensor) {
        let (constants, Linear { weight, bias }) = (&self.constants, &self.encoder[0]);
        let (clean_rows, injected_sum) =
            (constants.rows.matmul(weight), constants.injected_sum.matmul(weight));
        let injected_hidden =
            (constants.aggregate_for_injected(&clean_rows, &injected_sum) + bias).relu();
        (
            (constants.aggregate_for_clean(&clean_rows, &injected_sum) + bias).relu(),
            injected_hidden.mul_scalar(constants.injected_count as f32),
        )
    }

    /// One row of logits, which all injected nodes share.
    pub fn compute_feature_logits(&self) -> Tensor {
        let (clean_rows, injected_sum) = self.compute_hidden_rows();
        let embedding = self.encoder[1]
            .forward(&self.constants.aggregate_for_injected(&clean_rows, &injected_sum))
            .relu();
        self.feature_scorer.as_ref().map_or(embedding.clone(), |scorer| scorer.forward(&embedding))
    }

    /// The logit of each injected node with every node, from the injected nodes' soft `rows`.
    pub fn compute_edge_logits(&self, rows: &Tensor) -> Tensor {
        let (chunk_count, mut logits) = (self.constants.chunks.len(), Vec::new());
        let inputs = [vec![rows.clone()], self.edge_scorer.list_weights()].concat();
        for (node, chunk) in
            (0..rows.rows()).flat_map(|node| (0..chunk_count).map(move |chunk| (node, chunk)))
        {
            let (constants, scorer) = (self.constants.clone(), self.edge_scorer.to_frozen());
            logits.push(Tensor::apply_checkpointed(&inputs, move |inputs| {
                let (rows, mut candidate_rows) = (&inputs[0], constants.chunks[chunk].clone());
                if chunk + 1 == chunk_count {
                    candidate_rows = candidate_rows.append_rows(rows.clone().into());
                }
                let injected_row = rows.gather_rows([node]).transpose();
                scorer
                    .with_weights(&inputs[1..])
                    .forward_with(|weight| candidate_rows.matmul(&(weight.clone() * &injected_row)))
            }));
        }
        self.reshape_logits(Tensor::stack_rows(&logits))
    }

    /// The same from embeddings, for a graph that has no features.
    pub fn compute_featureless_edge_logits(&self) -> Tensor {
        let (clean_rows, injected_sum) = self.compute_hidden_rows();
        let aggregated = [
            self.constants.aggregate_for_clean(&clean_rows, &injected_sum),
            self.constants.aggregate_for_injected(&clean_rows, &injected_sum),
        ];
        let embeddings = self.encoder[1].forward(&Tensor::stack_rows(&aggregated)).relu();
        let candidate_embeddings = embeddings
            .gather_rows(self.constants.candidates.iter().copied().chain([clean_rows.rows()]));
        self.reshape_logits(
            self.edge_scorer
                .forward(&(candidate_embeddings * &embeddings.gather_rows([clean_rows.rows()]))),
        )
    }

    /// Reshapes a column of `logits` to injected nodes × candidates. If all injected nodes are
    /// identical, only one was scored and its logits are repeated.
    fn reshape_logits(&self, logits: Tensor) -> Tensor {
        let (clean_count, injected_count) =
            (self.constants.candidates.len(), self.constants.injected_count);
        let indices = (0..injected_count * (clean_count + injected_count))
            .map(|index| (index % (clean_count + injected_count)).min(clean_count));
        if logits.rows() == clean_count + 1 { logits.gather_rows(indices) } else { logits }
            .reshape(injected_count, clean_count + injected_count)
    }
}

impl Module for Generator {
    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        let scorers = self
            .feature_scorer
            .iter_mut()
            .chain([&mut self.edge_scorer])
            .flat_map(Mlp::parameters_mut);
        self.encoder.iter_mut().flat_map(Linear::parameters_mut).chain(scorers).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{LabeledNodes, Recipe};
    use crate::threat::Budget;

    #[test]
    fn factored_logits_match_the_dense_computation() {
        let dataset =
            Recipe { nodes: 30, features: 32, words: 4, ..Recipe::default() }.generate().unwrap();
        let (graph, no_labels, seed) = (dataset.graph(), &LabeledNodes::default(), Seed::new(0));
        let input = PoisoningInput {
            graph,
            train: no_labels,
            validation: no_labels,
            class_count: 4,
            target: 1,
            base: 0,
            budget: Budget::new(graph, 3),
            pseudo_labeler: &|_| unreachable!(),
        };
        let generator =
            Generator::new(&input, &Vec::from_iter(0..30), None, &Widths::Published, seed);
        let assert_close = |a: Tensor, b: Tensor| {
            assert!(a.into_matrix().zip(b.matrix(), |a, b| (a - b).abs()).sum_entries() < 1e-4)
        };

        let normalize_by_row_sums =
            |rows: Matrix| Tensor::from(rows.clone().zip(&rows.row_sums(), |x, sum| x / sum));
        let adjacency = graph.adjacency().to_dense();
        let all_edges = normalize_by_row_sums(Matrix::from_fn(33, 33, |i, j| {
            if i == j || i.max(j) >= 30 { 1.0 } else { adjacency[(i, j)] }
        }));
        let clean_rows = graph.features().to_sparse().to_dense();
        let rows = normalize_by_row_sums(Matrix::stack_rows(&[
            &clean_rows,
            &Matrix::from_value(3, 32, 1.0),
        ]));
        let embeddings = generator
            .encoder
            .iter()
            .fold(rows, |rows, layer| all_edges.matmul(&layer.forward(&rows)).relu());
        let expected =
            generator.feature_scorer.as_ref().unwrap().forward(&embeddings.gather_rows(30..33));
        assert_close(generator.compute_feature_logits().gather_rows([0; 3]), expected);

        let distinct = Tensor::from(Matrix::draw_uniform(3, 32, 3.0, seed));
        for (scored, soft) in [
            (distinct.clone(), distinct.clone()),
            (distinct.gather_rows([0]), distinct.gather_rows([0; 3])),
        ] {
            let all_rows = Tensor::stack_rows(&[clean_rows.clone().into(), soft.clone()]);
            let expected = (0..3).map(|node| {
                generator
                    .edge_scorer
                    .forward(&(all_rows.clone() * &soft.gather_rows([node])))
                    .transpose()
            });
            assert_close(
                generator.compute_edge_logits(&scored),
                Tensor::stack_rows(&expected.collect::<Vec<_>>()),
            );
        }
    }
}
