//! `bounded-vote`: a certified defence for any encoder, backdoored or not. The method is our own.
//!
//! A trigger succeeds because one neighbour's message is unbounded. So every node gets exactly one
//! vote, decided from its own features:
//!
//! 1. Embed each node alone, with no edges, and scale to unit length.
//! 2. Average these over a random walk of 1 to K steps, and fit a classifier on the labelled nodes.
//! 3. Fit a second classifier from the isolated embeddings to the known labels and, elsewhere, to
//!    the first one's predictions. Its class is the node's vote, unless its label is known.
//! 4. Predict the class with the most votes, each weighted by the walk's probability mass at the
//!    voter. Two offsets keep a rare class from being outvoted: the node's own class probabilities
//!    are added, and a fraction of each class's mean tally is subtracted.
//!
//! Both classifiers are class-balanced. No injected node can change an offset.
//!
//! The worst that any trigger can do is cast its own vote, and that can be bounded. The
//! certificates cover nodes that are added after the fit, and not a poisoned training set.

mod certificate;
mod model;
mod selection;
mod walk;

use std::sync::OnceLock;

use ingraft_tensor::{Matrix, Seed, Tensor};

use crate::Result;
use crate::graph::{Features, Graph, LabeledNodes, sample_indices};
use crate::model::{Linear, NodeModel, check_independence};
use crate::train::logistic;
use certificate::PerturbedVotes;
pub(crate) use model::BoundedVoteDefense;
use selection::{STEP_COUNTS, Validator};
use walk::Walk;

/// The inverse penalties among which the validation nodes choose for the first classifier, and that
/// of the second.
const TEACHER_INVERSE_PENALTIES: [f32; 4] = [100.0, 10.0, 1.0, 0.3];
const VOTER_INVERSE_PENALTY: f32 = 100.0;
/// The maximum number of nodes that the second classifier is fitted on.
const MAX_DISTILLATION_NODES: usize = 30_000;

/// The defended classifier of one graph.
#[derive(Clone, Debug)]
pub struct BoundedVote {
    walk: Walk,
    voter: Linear,
    /// The class that each node votes for.
    pub votes: Vec<usize>,
    /// The defended class of each node.
    pub predicted: Vec<usize>,
    /// For each length s from 0 to K, the votes that a walk of s steps from each node ends on.
    tallies: Vec<Matrix>,
    /// What is added to each node's tally of each class.
    offsets: Matrix,
    /// Each node's probabilities of return. They may cost a walk through the whole graph, and every
    /// certificate needs them.
    return_probabilities: Vec<OnceLock<Vec<f32>>>,
}

/// The unit embedding that each of `rows` has as a node without edges.
fn embed_isolated(model: &dyn NodeModel, rows: &Features) -> Result<Tensor> {
    Ok(model.forward_graph(&Graph::from_features(rows.clone()))?.normalize_rows())
}

fn encode_votes(votes: &[usize], class_count: usize) -> Matrix {
    Matrix::from_fn(votes.len(), class_count, |node, class| (votes[node] == class).into())
}

impl BoundedVote {
    /// Fits the defence on the `train` nodes. The `validation` nodes choose its settings, so as to
    /// keep the recall that the `undefended_scores` have.
    pub fn fit(
        model: &dyn NodeModel,
        graph: &Graph,
        [train, validation]: [&LabeledNodes; 2],
        undefended_scores: &Matrix,
    ) -> Result<Self> {
        check_independence(model, graph.features())?;
        let (class_count, validator) =
            (undefended_scores.cols(), Validator::new(validation, undefended_scores));
        let isolated = embed_isolated(model, graph.features())?;
        let walk = Walk::new(graph, STEP_COUNTS[2]);
        // Averaging moves all rows towards their mean, and only the residual separates the classes.
        let smoothed = Tensor::from(walk.average_powers(isolated.matrix()));
        let smoothed = (smoothed.clone() - &smoothed.mean_row()).normalize_rows();
        let train_rows = smoothed.gather_rows(train.nodes.iter().copied());
        let (mut best_score, mut labels) = (f64::MIN, Vec::new());
        for inverse_penalty in TEACHER_INVERSE_PENALTIES {
            let predictions = logistic::fit_logistic_regression(
                &train_rows,
                &train.classes,
                class_count,
                inverse_penalty,
            )?
            .classify_rows(&smoothed);
            let score = validator.compute_selection_score(|node, class| predictions[node] == class);
            if score >= best_score {
                (best_score, labels) = (score, predictions);
            }
        }
        train.iter().for_each(|(node, class)| labels[node] = class);
        let distillation_nodes =
            sample_indices(0..graph.nodes(), MAX_DISTILLATION_NODES, Seed::new(0));
        let distillation_labels =
            Vec::from_iter(distillation_nodes.iter().map(|&node| labels[node]));
        let voter = logistic::fit_logistic_regression(
            &isolated.gather_rows(distillation_nodes),
            &distillation_labels,
            class_count,
            VOTER_INVERSE_PENALTY,
        )?;
        let mut votes = voter.classify_rows(&isolated);
        train.iter().for_each(|(node, class)| votes[node] = class);

        let probabilities = voter.forward(&isolated).log_softmax().exp().into_matrix();
        let (steps, offsets) =
            validator.select_offsets(&walk, &encode_votes(&votes, class_count), &probabilities);
        Ok(Self::new(Walk { steps, ..walk }, voter, votes, offsets))
    }

    fn new(walk: Walk, voter: Linear, votes: Vec<usize>, offsets: Matrix) -> Self {
        let tallies = walk.iter_powers(encode_votes(&votes, offsets.cols())).collect();
        let return_probabilities = vec![OnceLock::new(); votes.len()];
        let without_predictions = Self {
            predicted: Vec::new(),
            tallies,
            walk,
            voter,
            votes,
            offsets,
            return_probabilities,
        };
        Self {
            predicted: without_predictions.compute_scores().argmax_rows(),
            ..without_predictions
        }
    }

    fn compute_score(&self, node: usize, class: usize) -> f32 {
        let total: f32 = self.tallies[1..].iter().map(|tally| tally[(node, class)]).sum();
        total / self.get_step_count() as f32 + self.offsets[(node, class)]
    }

    /// The tally of each class at each node, offset included.
    pub fn compute_scores(&self) -> Matrix {
        let (node_count, class_count) = self.offsets.shape();
        Matrix::from_fn(node_count, class_count, |node, class| self.compute_score(node, class))
    }

    /// The length K of the walk.
    pub fn get_step_count(&self) -> usize {
        self.walk.steps
    }

    /// The function that gives the tallies of `victims` once a node is joined to each alone. It
    /// takes that node's vote: one for all victims, or one for each. No walk depends on the vote.
    fn prepare_triggered_scores(&self, victims: &[usize]) -> impl Fn(&[usize]) -> Matrix + use<> {
        let clean_scores = Matrix::from_fn(victims.len(), self.offsets.cols(), |index, class| {
            self.compute_score(victims[index], class)
        });
        let perturbed_votes = self.compute_triggered_votes(victims);
        move |votes| {
            let mut scores = clean_scores.clone();
            for (index, perturbed) in perturbed_votes.iter().enumerate() {
                if let Some(PerturbedVotes { clean_tally, injected_weight }) = perturbed {
                    scores.row_mut(index).copy_from_slice(clean_tally);
                    scores[(index, votes[index % votes.len()])] += injected_weight;
                }
            }
            scores
        }
    }
}
