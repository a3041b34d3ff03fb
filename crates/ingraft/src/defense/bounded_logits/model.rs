//! The network on one graph: as a defence, as a model that attacks can differentiate, and as a
//! certificate.

use std::sync::Arc;

use ingraft_tensor::{Csr, Matrix, Seed, Tensor};
use rayon::prelude::*;

use super::certificate::MarginBounds;
use super::{BoundedLogits, BoundedLogitsConfig, Propagation, WALK_STEPS};
use crate::defense::{Certificate, CertificateDetails, DefendedModel, DefenseMethod, Teacher};
use crate::error::ensure;
use crate::graph::{Features, Graph};
use crate::model::{
    Capabilities, DenseStack, NodeModel, Output, RelaxedGraph, TriggerForward, TriggerSites,
    create_ones, is_same_graph,
};
use crate::train::{Pipeline, TrainingConfig, TrainingData};
use crate::{Result, RunContext};

/// A network with its predictions on one graph.
pub(super) struct AppliedNetwork {
    network: BoundedLogits,
    graph: Graph,
    propagation: Arc<Propagation>,
    bounds: MarginBounds,
    pub scores: Matrix,
    pub predicted: Vec<usize>,
    pub radii: Vec<usize>,
    teacher: Option<Teacher>,
}

impl BoundedLogits {
    fn propagate_graph(&self, graph: &Graph) -> Result<Propagation> {
        let (expected, actual) = (self.get_feature_count(), graph.features().cols());
        ensure!(
            actual == expected,
            Invalid,
            "the certified model takes {expected} features, but the graph has {actual}"
        );
        let terms = self.compute_terms(graph.features());
        Ok(self.propagate_terms(terms, &crate::defense::build_transitions(graph)))
    }
}

impl AppliedNetwork {
    pub fn new(network: BoundedLogits, graph: &Graph) -> Result<Self> {
        let propagation = Arc::new(network.propagate_graph(graph)?);
        let bounds = MarginBounds::new(&network, graph, &propagation.terms);
        let scores = propagation.compute_scores();
        let predicted = scores.argmax_rows();
        let classes = predicted.par_iter().enumerate().with_min_len(1024);
        let radii = classes.map(|(node, &class)| bounds.compute_radius(node, class)).collect();
        let graph = graph.clone();
        Ok(Self { network, graph, propagation, bounds, scores, predicted, radii, teacher: None })
    }
}

impl Certificate for AppliedNetwork {
    fn certify_new_nodes(&self, nodes: &[usize], node_count: usize) -> Vec<bool> {
        nodes.iter().map(|&node| self.radii[node] >= node_count).collect()
    }

    fn describe_new_nodes(&self, node_count: usize) -> String {
        format!(
            "new neighbours of the victim, at most {node_count}, with any features and any further \
             edges except to its present neighbours"
        )
    }

    fn certify_new_edges(&self, nodes: &[usize], edge_count: usize) -> Vec<bool> {
        let is_safe = |&node: &usize| {
            self.radii[node] >= edge_count
                && self.bounds.withstands_edges(node, self.predicted[node], edge_count)
        };
        nodes.par_iter().with_min_len(256).map(is_safe).collect()
    }

    fn bound_flips(
        &self,
        target: usize,
        victims: &[usize],
        node_count: usize,
    ) -> Option<Vec<bool>> {
        let may_flip = |&node: &usize| !self.bounds.excludes_class(node, target, node_count);
        Some(victims.iter().map(may_flip).collect())
    }

    fn get_details(&self) -> CertificateDetails<'_> {
        CertificateDetails {
            walk_steps: WALK_STEPS,
            radii: Some(&self.radii),
            network: Some(&self.network),
            teacher: self.teacher,
            ..CertificateDetails::default()
        }
    }
}

impl NodeModel for AppliedNetwork {
    fn get_capabilities(&self) -> Capabilities {
        Capabilities { output: Output::Predictions, has_gradients: true, is_local: true }
    }

    fn forward_graph(&self, graph: &Graph) -> Result<Tensor> {
        Ok(self.network.propagate_graph(graph)?.compute_logits())
    }

    fn forward_relaxed(&self, graph: &RelaxedGraph) -> Result<Option<Tensor>> {
        let network = &self.network;
        let old_terms = network.compute_terms(graph.get_graph().features());
        let new_terms = network
            .apply_heads(&network.trunk.forward(&Features::Dense(graph.get_new_rows().clone())));
        let messages = Tensor::stack_rows(&[old_terms.messages, new_terms.messages]);
        let scales = graph.sum_messages(&create_ones(messages.rows()))?.add_scalar(1.0).recip();
        let average = |rows: &Tensor| graph.sum_messages(rows).map(|sums| (sums + rows) * &scales);
        let graph_logits = average(&network.relay_messages(&messages, &average(&messages)?))?;
        Ok(Some(
            graph_logits + &Tensor::stack_rows(&[old_terms.self_logits, new_terms.self_logits]),
        ))
    }

    /// A victim's logits are an affine function of the sum of its triggers' messages.
    fn prepare_trigger_forward<'a>(
        &'a self,
        sites @ TriggerSites { graph, victims, .. }: TriggerSites<'a>,
    ) -> Result<TriggerForward<'a>> {
        sites.check_victims()?;
        let propagation = match is_same_graph(&self.graph, graph) {
            true => self.propagation.clone(),
            false => Arc::new(self.network.propagate_graph(graph)?),
        };
        let Propagation { terms, mean_messages, graph_logits } = &*propagation;
        let [first, second] = self.network.step_weights.each_ref().map(Tensor::item);
        let get_counts = move |index: usize| {
            let count = sites.count_triggers(index) as f32;
            (count, count + (graph.get_degree(victims[index]) + 1) as f32)
        };
        let offsets = Matrix::from_fn(victims.len(), self.scores.cols(), |index, class| {
            let (count, total) = get_counts(index);
            let [own, message, mean, sum] =
                [&terms.self_logits, &terms.messages, mean_messages, graph_logits]
                    .map(|rows| rows.matrix()[(victims[index], class)]);
            own + ((total - count) * sum + second * count * (message / 2.0 - mean / total)) / total
        });
        let offsets = Tensor::from(offsets);
        Ok(Box::new(move |rows| {
            sites.check_rows(rows)?;
            let weigh_triggers = |index: usize| {
                let (_, total) = get_counts(index);
                let weight = (first + second / 2.0 + second / total) / total;
                sites.list_rows(index, rows.rows()).into_iter().map(move |row| (row, weight))
            };
            let weights = Csr::from_rows(rows.rows(), (0..victims.len()).map(weigh_triggers));
            let hidden = self.network.trunk.forward(&Features::Dense(rows.clone()));
            Ok(Arc::new(weights).matmul(&self.network.apply_heads(&hidden).messages) + &offsets)
        }))
    }
}

impl DefenseMethod for BoundedLogitsConfig {
    fn configure_training(&self, _: &mut TrainingConfig) {}

    fn filter_training_data(&self, data: TrainingData) -> Result<TrainingData> {
        Ok(data)
    }

    fn wrap_model(
        self: Arc<Self>,
        pipeline: Pipeline,
        data: &TrainingData,
    ) -> Result<DefendedModel> {
        self.fit_defended_model(pipeline, data, &RunContext::new(Seed::new(0)))
    }

    /// An encoder whose weights we hold becomes the first layers. Any other model is only a teacher,
    /// so that the result is always a network that can be bounded and exported.
    fn fit_defended_model(
        self: Arc<Self>,
        Pipeline { classifier, scores, .. }: Pipeline,
        data: &TrainingData,
        context: &RunContext,
    ) -> Result<DefendedModel> {
        let encoder = (classifier.as_encoder())
            .filter(|encoder| encoder.get_output_width() > data.class_count)
            .map_or(DenseStack::IDENTITY, DenseStack::from_isolated_encoder);
        let (network, teacher) = self.fit_network(encoder, data, &scores, context)?;
        let model =
            Arc::new(AppliedNetwork { teacher, ..AppliedNetwork::new(network, &data.graph)? });
        let defended = DefendedModel::new(model.clone(), data.graph.clone(), model.scores.clone());
        Ok(DefendedModel { certificate: Some(model), ..defended })
    }
}
