//! Metattack (Meta-Self): *Adversarial Attacks on Graph Neural Networks via Meta Learning* (Zügner
//! and Günnemann, ICLR 2019).
//!
//! Each step trains a new linear surrogate, differentiates through that training, and flips the
//! pair that most raises the cross-entropy on unlabelled nodes against a clean GCN's predictions.
//! No flip may isolate a node.
//!
//! Departures: by default it lowers the mean probability of those predictions, since cross-entropy
//! spends flips on nodes that are lost already. No pair is flipped back, and the features are scaled
//! so that one learning rate suits every graph. With fewer steps than flips, a step makes several,
//! each at a different lower node.

mod gradient;
mod surrogate;

use ingraft_tensor::find_top_k_indices;
use rayon::prelude::*;

use crate::attack::AttackMethod;
use crate::attack::perturbation::get_part_size;
use crate::graph::{Graph, LabeledNodes, Perturbation};
use crate::model::Architecture;
use crate::threat::{EdgePoisoning, EdgePoisoningInput};
use crate::train::{ModelTrainer, Supervised};
use crate::{Result, RunContext};
use gradient::{MetaGradient, MetaProblem};

/// The rows of the gradient that a task holds at a time.
const BLOCK_ROWS: usize = 32;

pub(crate) struct Metattack {
    /// The most meta-gradients that are computed.
    pub step_count: usize,
    /// Whether the objective is the paper's.
    pub uses_cross_entropy: bool,
    /// The number of training nodes, which is the rank of a meta-gradient.
    pub train_count: usize,
}

fn would_isolate(graph: &Graph, (u, v): (usize, usize)) -> bool {
    graph.has_edge(u, v) && graph.get_degree(u).min(graph.get_degree(v)) == 1
}

/// For each node u, the largest gain of an allowed flip (u, v) with v > u, and that v. The edges of
/// `flipped` are the flips so far.
fn find_best_flips(
    gradient: &MetaGradient,
    graph: &Graph,
    flipped: &Graph,
) -> (Vec<f32>, Vec<usize>) {
    let search_block = |first: usize| {
        let nodes = first..graph.nodes().min(first + BLOCK_ROWS);
        let mut gains = gradient.compute_rows(nodes.clone());
        Vec::from_iter(nodes.map(|u| {
            let gains = gains.row_mut(u - first);
            for v in graph.iter_neighbours(u) {
                gains[v] = if would_isolate(graph, (u, v)) { f32::MIN } else { -gains[v] };
            }
            flipped.iter_neighbours(u).for_each(|v| gains[v] = f32::MIN);
            let candidates = gains.iter().copied().zip(0..).skip(u + 1);
            candidates.fold((f32::MIN, u), |best, next| if next.0 > best.0 { next } else { best })
        }))
    };
    (0..graph.nodes()).into_par_iter().step_by(BLOCK_ROWS).flat_map_iter(search_block).unzip()
}

impl AttackMethod<EdgePoisoning> for Metattack {
    fn run_attack(&self, input: &EdgePoisoningInput, context: &RunContext) -> Result<Perturbation> {
        let EdgePoisoningInput { data, flip_count } = *input;
        let labeler = Supervised::new(Architecture::Gcn)
            .fit_model(data, &context.with_stream("labels").as_single_step())?;
        let predicted = labeler.forward_graph(&data.graph)?.matrix().argmax_rows();
        let is_unlabeled =
            |entry: &(usize, usize)| data.train.nodes.binary_search(&entry.0).is_err();
        let pseudo_labels: LabeledNodes =
            predicted.into_iter().enumerate().filter(is_unlabeled).collect();
        let problem =
            MetaProblem::new(data, pseudo_labels, self.uses_cross_entropy).with_scaled_features();

        let (mut graph, mut flips) = (data.graph.clone(), Vec::new());
        let step_count = self.step_count.min(flip_count);
        for step in context.progress.steps(step_count) {
            let step = step?;
            let gradient = problem
                .compute_gradient(&graph, problem.draw_weights(context.seed.derive_step(step)))?;
            let (gains, ends) =
                find_best_flips(&gradient, &graph, &Graph::new(graph.nodes(), &flips, None)?);
            for u in find_top_k_indices(&gains, get_part_size(flip_count, step, step_count)) {
                if gains[u] > f32::MIN && !would_isolate(&graph, (u, ends[u])) {
                    graph = graph.apply_edge_flips(&[(u, ends[u])]);
                    flips.push((u, ends[u]));
                }
            }
        }
        Ok(Perturbation::from_edge_flips(&graph, flips))
    }

    fn estimate_memory(&self, graph: &Graph, _: &usize) -> usize {
        size_of::<f32>() * self.train_count * (7 * graph.nodes() + 4 * graph.features().cols())
    }
}
