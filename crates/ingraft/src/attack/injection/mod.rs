//! Attacks under the [`Poisoning`](crate::threat::Poisoning) threat model, and their common
//! helpers.

pub(crate) mod afgsm;
mod allocation;
pub(crate) mod bilevel;
pub(crate) mod gani;
pub(crate) mod hao;
pub(super) mod linear;
pub(crate) mod nicki;
pub(crate) mod nipa;
pub(crate) mod preferential;
pub(crate) mod random;
mod relaxed_graph;

use ingraft_tensor::{Matrix, Seed};

use allocation::{allocate_proportionally, binarize_top_k, sample_weighted};

use crate::graph::{Graph, Injection, LabeledNodes, shuffle_indices};
use crate::model::{Architecture, Encoder};
use crate::threat::{PoisoningInput, PseudoLabels};
use crate::train::Supervised;
use crate::{Result, RunContext};

/// A [`PoisoningInput`] with pseudo-labels for the nodes outside the training set.
struct PseudoLabeledInput<'a> {
    inner: PoisoningInput<'a>,
    /// The class of every node: known for training nodes, and predicted for the others.
    labels: Vec<usize>,
    /// The nodes outside the training set that are pseudo-labelled as the target class.
    target_nodes: Vec<usize>,
}

impl<'a> std::ops::Deref for PseudoLabeledInput<'a> {
    type Target = PoisoningInput<'a>;

    fn deref(&self) -> &PoisoningInput<'a> {
        &self.inner
    }
}

impl<'a> PseudoLabeledInput<'a> {
    fn new(input: &PoisoningInput<'a>) -> Result<Self> {
        let PseudoLabels { labels, target_nodes } = input.get_pseudo_labels()?;
        Ok(Self { inner: *input, labels, target_nodes })
    }

    /// Up to `count` clean nodes that injected nodes may link to, in ascending order. They are
    /// sampled from the target class first, and then from the other classes.
    fn select_candidates(&self, count: Option<usize>, seed: Seed) -> Vec<usize> {
        let mut nodes = shuffle_indices(0..self.labels.len(), seed.stream("candidates"));
        nodes.sort_by_key(|&node| self.labels[node] != self.target);
        nodes.truncate(count.unwrap_or(usize::MAX));
        nodes.sort_unstable();
        nodes
    }

    /// The nodes whose pseudo-label is `class`.
    fn list_class_nodes(&self, class: usize) -> Vec<usize> {
        (0..self.labels.len()).filter(|&node| self.labels[node] == class).collect()
    }

    /// The fraction of `target_nodes` that `model`, trained after `injection`, predicts as the
    /// target class.
    fn compute_target_accuracy(
        &self,
        model: &Supervised,
        injection: &Injection,
        context: &RunContext,
    ) -> Result<f64> {
        self.compute_target_accuracy_on(
            model,
            &self.graph.apply_injection(injection),
            &self.extend_training_nodes(injection),
            context,
        )
    }

    /// The target accuracy of `model` when trained on `graph`, which extends the clean graph.
    fn compute_target_accuracy_on(
        &self,
        model: &Supervised,
        graph: &Graph,
        train: &LabeledNodes,
        context: &RunContext,
    ) -> Result<f64> {
        self.score_model(&self.fit_model(model, graph, train, context)?, graph)
    }

    /// The fraction of `target_nodes` that a trained `model` predicts as the target class.
    fn score_model(&self, model: &Encoder, graph: &Graph) -> Result<f64> {
        let predicted = model.embed_graph(graph)?.matrix().argmax_rows();
        Ok(self.target_nodes.iter().filter(|&&node| predicted[node] == self.target).count() as f64
            / self.target_nodes.len() as f64)
    }
}

/// The training configuration of the attacker's surrogate model.
fn create_surrogate_config() -> Supervised {
    Supervised::new(Architecture::Gcn)
}

impl PoisoningInput<'_> {
    /// The class of every node by a GCN that is trained on the clean graph.
    pub(crate) fn predict_labels(&self, context: &RunContext) -> Result<Vec<usize>> {
        // A time estimate truncates training, which could leave the target class empty.
        let context = RunContext { progress: context.progress.without_estimate(), ..*context };
        let surrogate = context
            .progress
            .run_stage("predicting labels", || self.fit_clean_surrogate(&context))?;
        Ok(surrogate.embed_graph(self.graph)?.matrix().argmax_rows())
    }

    /// Trains `model` on `graph`, which is the clean graph or extends it.
    fn fit_model(
        &self,
        model: &Supervised,
        graph: &Graph,
        train: &LabeledNodes,
        context: &RunContext,
    ) -> Result<Encoder> {
        model.fit_encoder(
            graph,
            [train, self.validation],
            self.class_count,
            &context.as_single_step(),
        )
    }

    fn fit_clean_surrogate(&self, context: &RunContext) -> Result<Encoder> {
        self.fit_model(
            &create_surrogate_config(),
            &self.graph.apply_injection(&self.create_empty_injection()),
            self.train,
            context,
        )
    }

    /// The degree of each injected node when the edge budget is divided equally.
    fn allocate_equal_degrees(&self) -> Vec<usize> {
        allocate_proportionally(&vec![1.0; self.budget.nodes], self.budget.edges)
    }

    /// The mean number of non-zeros in a feature row, rounded down and at least 1.
    fn get_mean_nonzero_count(&self) -> usize {
        (self.graph.features().mean_nonzeros() as usize).max(1)
    }

    /// The mean feature row, once for each injected node.
    fn repeat_mean_row(&self) -> Matrix {
        let mean = self.graph.features().compute_mean_row(0..self.graph.nodes());
        Matrix::from_fn(self.budget.nodes, self.get_column_count(), |_, column| mean[column])
    }

    /// The rows within the feature budget that are nearest to the mean row. Under the published
    /// protocol they are the mean row itself, which is dense.
    fn build_typical_rows(&self) -> Matrix {
        let mut rows = self.repeat_mean_row();
        match self.budget.get_ones_per_row() {
            _ if self.budget.pooled => {}
            Some(ones_per_row) => {
                (0..rows.rows()).for_each(|node| binarize_top_k(rows.row_mut(node), ones_per_row));
            }
            None => rows = self.budget.get_row_limits(self.graph).project_rows(rows, None),
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{Recipe, Split};
    use crate::threat::Budget;

    /// Calls `test` with an input that allows 3 injected nodes in a graph of 120.
    pub(super) fn with_test_input(test: impl FnOnce(&PseudoLabeledInput)) {
        let dataset =
            Recipe { nodes: 120, features: 40, words: 8, ..Recipe::default() }.generate().unwrap();
        let (graph, split) =
            (dataset.graph(), Split::draw_balanced(&dataset, Seed::new(0)).unwrap());
        let (train, validation, budget) = (&split.train, &split.validation, Budget::new(graph, 3));
        let context = &RunContext::new(Seed::new(0));
        let pseudo_labeler =
            &|input: &PoisoningInput| PseudoLabels::new(input, input.predict_labels(context)?);
        let (class_count, target, base) = (4, 1, 0);
        let input = PoisoningInput {
            graph,
            train,
            validation,
            class_count,
            target,
            base,
            budget,
            pseudo_labeler,
        };
        test(&PseudoLabeledInput::new(&input).unwrap());
    }
}
