//! UGBA: *Unnoticeable Backdoor Attacks on Graph Neural Networks* (Dai et al., WWW 2023).
//!
//! The hosts are central, low-degree nodes of the clusters of a clean GCN's outputs. A generator
//! maps a node's features to a trigger of three nodes. One step of a surrogate GCN on the poisoned
//! graph alternates with one step of the generator, which minimises
//!
//! ```text
//! cross-entropy (target class for triggered nodes, true class for training nodes)
//!     + β · mean over trigger edges of max(0, T − cosine of their ends)
//! ```
//!
//! Departure: the generator's hidden layer has width 32, not that of the features. To keep the
//! cosines within its reach, a trigger row is its output plus a learned multiple of the host's row.

use std::sync::Arc;

use ingraft_tensor::{Adam, Csr, Matrix, Module, Precision, Seed, Tensor, find_top_k_indices};

use crate::attack::AttackMethod;
use crate::attack::backdoor::k_medoids::cluster_by_k_medoids;
use crate::error::ensure;
use crate::graph::{Features, Graph, sample_indices};
use crate::model::{Architecture, Encoder, EncoderConfig, Linear, RelaxedGraph, create_ones};
use crate::threat::{
    SubgraphBackdoor, SubgraphBackdoorInput, SubgraphBackdoorOutput, SubgraphTrigger,
};
use crate::train::{ModelTrainer, Supervised};
use crate::{Result, RunContext};

const NODE_COUNT: usize = SubgraphTrigger::NODE_COUNT;
const WIDTH: usize = 32;
const LEARNING_RATE: f32 = 0.01;
const WEIGHT_DECAY: f32 = 5e-4;
/// β and T.
const SIMILARITY_WEIGHT: f32 = 50.0;
const MIN_SIMILARITY: f32 = 0.5;
/// The unlabelled nodes that are triggered in each step of the generator.
const SAMPLE_SIZE: usize = 512;
/// The most nodes that are clustered, which takes memory in proportion to their square.
const MAX_CLUSTERED_NODES: usize = 2000;

pub(crate) struct Ugba {
    pub epochs: usize,
}

#[derive(Clone)]
struct Generator {
    hidden: Linear,
    /// Give each trigger node's offset and its multiple of the host's row, and each pair's logit.
    heads: [Linear; 3],
}

impl Module for Generator {
    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        [&mut self.hidden]
            .into_iter()
            .chain(&mut self.heads)
            .flat_map(Linear::parameters_mut)
            .collect()
    }
}

impl Generator {
    fn new(feature_count: usize, seed: Seed) -> Self {
        let heads = [
            ("offsets", NODE_COUNT * feature_count),
            ("factors", NODE_COUNT),
            ("edges", SubgraphTrigger::PAIRS.len()),
        ];
        Self {
            hidden: Linear::new(feature_count, WIDTH, seed),
            heads: heads.map(|(name, width)| Linear::new(WIDTH, width, seed.stream(name))),
        }
    }

    /// The rows of each host's trigger in turn, and a column with the 0 or 1 of each of their pairs.
    fn generate_triggers(&self, hosts: &Features) -> [Tensor; 2] {
        let hidden = (hosts.matmul(&self.hidden.weight) + &self.hidden.bias).relu();
        let [offsets, factors, logits] = self.heads.each_ref().map(|head| head.forward(&hidden));
        let (row_count, pair_count) = (NODE_COUNT * hosts.rows(), logits.rows() * logits.cols());
        let copies = Tensor::from(
            hosts.dense_rows(&Vec::from_iter((0..row_count).map(|row| row / NODE_COUNT))),
        );
        let rows = copies * &factors.reshape(row_count, 1).add_scalar(1.0)
            + &offsets.reshape(row_count, hosts.cols());
        [rows, logits.reshape(pair_count, 1).sigmoid().round_straight_through()]
    }

    /// `graph` with a trigger on each of `hosts`, which are in ascending order.
    fn attach_triggers(&self, graph: &Graph, hosts: &[usize]) -> Result<RelaxedGraph> {
        let [rows, edges] = self.generate_triggers(&graph.features().select_rows(hosts));
        let first_nodes = (graph.nodes()..).step_by(NODE_COUNT).take(hosts.len());
        let internal = first_nodes
            .clone()
            .flat_map(|first| SubgraphTrigger::PAIRS.map(|(u, v)| (first + u, first + v)));
        let pairs = hosts
            .iter()
            .copied()
            .zip(first_nodes)
            .chain(internal)
            .map(|(u, v)| (u as u32, v as u32));
        RelaxedGraph::new(
            graph,
            rows,
            pairs.collect(),
            Tensor::stack_rows(&[create_ones(hosts.len()), edges]),
        )
    }
}

/// The mean of max(0, T − cosine) over the edges of the triggers of `hosts`.
fn compute_similarity_loss(triggered: &RelaxedGraph, hosts: &[usize]) -> Tensor {
    let (graph, (pairs, weights)) = (triggered.get_graph(), triggered.get_changes());
    let rows = Tensor::stack_rows(&[
        graph.features().dense_rows(hosts).into(),
        triggered.get_new_rows().clone(),
    ]);
    let find_row = |node: u32| {
        hosts
            .binary_search(&(node as usize))
            .unwrap_or_else(|_| hosts.len() + node as usize - graph.nodes())
    };
    let ends = pairs.iter().map(|&(u, v)| (find_row(u), find_row(v), 1.0));
    let arcs = Arc::new(Csr::from_entries((rows.rows(), rows.rows()), ends));
    let gaps = arcs
        .compute_end_dots(&rows.normalize_rows())
        .mul_scalar(-1.0)
        .add_scalar(MIN_SIMILARITY)
        .relu();
    gaps.dot(&weights.detach()).mul_scalar(weights.matrix().sum_entries().recip())
}

/// From the clusters in turn, the nodes that are nearest to their centre and have the fewest neighbours.
fn select_hosts(input: &SubgraphBackdoorInput, context: &RunContext) -> Result<Vec<usize>> {
    let (graph, class_count) = (&input.data.graph, input.data.class_count);
    let model =
        Supervised::new(Architecture::Gcn).fit_model(input.data, &context.as_single_step())?;
    let scores = model.forward_graph(graph)?.into_matrix();
    let predicted = scores.argmax_rows();
    // A host that is in the target class anyway teaches the model nothing.
    let others =
        input.unlabeled_nodes.iter().copied().filter(|&node| predicted[node] != input.target);
    let nodes = sample_indices(others, MAX_CLUSTERED_NODES.max(input.host_count), context.seed);
    ensure!(
        !nodes.is_empty(),
        NotApplicable,
        "no unlabelled node is outside the target class; choose another --target-class"
    );
    let (points, cluster_count) = (Tensor::from(scores.select_rows(&nodes)), class_count - 1);
    let clusters = cluster_by_k_medoids(points.matrix(), cluster_count);
    let mut ranked = Vec::new();
    for cluster in 0..cluster_count {
        let members = Vec::from_iter((0..nodes.len()).filter(|&index| clusters[index] == cluster));
        let rows = points.gather_rows(members.iter().copied());
        let offsets = (rows.clone() - &rows.mean_row()).into_matrix();
        let distances = offsets.row_dots(&offsets).map(f32::sqrt);
        let degrees = Matrix::from_fn(members.len(), 1, |index, _| {
            graph.get_degree(nodes[members[index]]) as f32
        });
        let [distances, degrees] = [distances, degrees].map(|values| {
            let highest = values.as_slice().iter().copied().fold(1e-12, f32::max);
            values.map(|value| value / highest)
        });
        let priorities = distances.zip(&degrees, |distance, degree| -distance - degree);
        let order = find_top_k_indices(priorities.as_slice(), input.host_count);
        ranked.extend(
            order.into_iter().enumerate().map(|(rank, index)| (rank, nodes[members[index]])),
        );
    }
    ranked.sort_unstable();
    let mut hosts = Vec::from_iter(ranked.into_iter().take(input.host_count).map(|entry| entry.1));
    hosts.sort_unstable();
    Ok(hosts)
}

impl AttackMethod<SubgraphBackdoor> for Ugba {
    fn run_attack(
        &self,
        input: &SubgraphBackdoorInput,
        context: &RunContext,
    ) -> Result<SubgraphBackdoorOutput> {
        let (data, hosts) = (input.data, select_hosts(input, &context.with_stream("hosts"))?);
        let (graph, feature_count) = (&data.graph, data.graph.features().cols());
        let config = EncoderConfig::new(Architecture::Gcn, vec![WIDTH, data.class_count]);
        let mut surrogate = Encoder::new(&config, feature_count, context.seed.stream("surrogate"))?
            .to_trainable(Precision::F32);
        let mut generator = Generator::new(feature_count, context.seed.stream("generator"))
            .to_trainable(Precision::F32);
        let mut optimizers = [(); 2].map(|()| Adam::with_l2(LEARNING_RATE, WEIGHT_DECAY));
        let compute_entropy =
            |model: &Encoder, triggered: &RelaxedGraph, hosts: &[usize]| -> Result<Tensor> {
                let classes =
                    [data.train.classes.clone(), vec![input.target; hosts.len()]].concat();
                let nodes = data.train.nodes.iter().chain(hosts).copied();
                Ok(model.embed_relaxed(triggered, None)?.gather_rows(nodes).cross_entropy(&classes))
            };
        let mut best = (f32::INFINITY, generator.to_frozen());
        for epoch in context.progress.steps(self.epochs) {
            let seed = context.seed.derive_step(epoch?);
            let loss = compute_entropy(
                &surrogate,
                &generator.to_frozen().attach_triggers(graph, &hosts)?,
                &hosts,
            )?;
            optimizers[0].step(surrogate.parameters_mut(), &loss.backward()?)?;

            let mut nodes = [
                sample_indices(input.unlabeled_nodes.iter().copied(), SAMPLE_SIZE, seed),
                hosts.clone(),
            ]
            .concat();
            nodes.sort_unstable();
            nodes.dedup();
            let triggered = generator.attach_triggers(graph, &nodes)?;
            let loss = compute_similarity_loss(&triggered, &nodes).mul_scalar(SIMILARITY_WEIGHT)
                + &compute_entropy(&surrogate.to_frozen(), &triggered, &nodes)?;
            if loss.item() < best.0 {
                best = (loss.item(), generator.to_frozen());
            }
            optimizers[1].step(generator.parameters_mut(), &loss.backward()?)?;
        }
        let generate_trigger = move |row: Matrix| {
            let [rows, edges] = best.1.generate_triggers(&row.into()).map(Tensor::into_matrix);
            SubgraphTrigger {
                rows: std::array::from_fn(|index| rows.row(index).to_vec()),
                has_edges: std::array::from_fn(|index| edges[(index, 0)] > 0.5),
            }
        };
        Ok(SubgraphBackdoorOutput { hosts, generate_trigger: Arc::new(generate_trigger) })
    }

    fn estimate_memory(&self, graph: &Graph, host_count: &usize) -> usize {
        64 * NODE_COUNT * (SAMPLE_SIZE + host_count) * graph.features().cols()
            + 4 * MAX_CLUSTERED_NODES.max(*host_count).pow(2)
    }
}
