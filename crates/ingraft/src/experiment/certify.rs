//! `ingraft certify`: fit a certified defence, and prove which of its predictions are safe.

use std::sync::Arc;

use super::dataset_context::DatasetContext;
use super::metrics::{
    CertifiedClasses, CertifiedRadii, CertifiedThreatModels, CertifyMetrics, CertifyValidation,
    Metrics, RadiusAccuracy, TriggerCertificate,
};
use super::record::PlanOutput;
use super::registry::get_defense_spec;
use super::resolver::{Resolver, take};
use super::train::DefendedTraining;
use super::{Artifact, Plan};
use crate::defense::{
    BoundedVoteDefense, DefendedModel, DefenseMethod, MAX_RADIUS, certify_in_batches,
};
use crate::error::ensure;
use crate::evaluate::backdoor::compute_accuracy_without_edges;
use crate::evaluate::classes::{ClassCost, name_classes};
use crate::evaluate::compute_fraction;
use crate::graph::{
    LabeledNodes, Split, compute_balanced_accuracy, compute_recalls, sample_indices,
};
use crate::train::Pipeline;
use crate::{Error, Result, RunContext};

/// The radii at which the certified balanced accuracy is recorded.
const RECORDED_RADII: [usize; 7] = [0, 1, 2, 3, 5, 10, 20];
const NOT_COVERED: &str = "nodes or labels that were in the graph when the defence was fitted, as in \
    a poisoned training set; changes to the present nodes' features, or to the edges among them";

pub(super) struct Certify {
    training: DefendedTraining,
    /// The run's defence if it has a certificate, and otherwise `bounded-vote` on top of it.
    certified_defense: Arc<dyn DefenseMethod>,
    split: Split,
    node_count: usize,
    edge_count: usize,
}

impl Certify {
    pub fn new(resolver: &mut Resolver) -> Result<Self> {
        let defense = resolver.read_defense()?;
        let node_count = take!(resolver.injected_nodes).unwrap_or(1);
        ensure!(
            node_count <= MAX_RADIUS,
            Invalid,
            "--injected-nodes is {node_count}; a certificate covers at most {MAX_RADIUS}"
        );
        Ok(Self {
            certified_defense: match get_defense_spec(defense.kind).is_certified() {
                true => defense.method.clone(),
                false => Arc::new(BoundedVoteDefense),
            },
            training: DefendedTraining::new(resolver, defense)?,
            split: resolver.read_or_draw_split(Split::draw_random)?,
            node_count,
            edge_count: take!(resolver.edges, 1),
        })
    }
}

impl TriggerCertificate {
    /// What the certificate of `attacked` proves against `node_count` new nodes: of the `test` nodes,
    /// and of the victims, whose `worst_flips` are from [`DefendedModel::bound_flips`].
    pub(super) fn new(
        attacked: &DefendedModel,
        test: &LabeledNodes,
        worst_flips: Option<Vec<bool>>,
        node_count: usize,
        context: &RunContext,
    ) -> Result<Option<Self>> {
        let Some((certificate, flips)) = attacked.certificate.as_ref().zip(worst_flips) else {
            return Ok(None);
        };
        let certify_batch = |batch: &[usize]| certificate.certify_new_nodes(batch, node_count);
        let verdicts = certify_in_batches(&test.nodes, certify_batch, &context.progress)?;
        let hits = test.iter().zip(verdicts);
        let hits =
            hits.map(|((node, class), is_safe)| is_safe && attacked.predicted[node] == class);
        Ok(compute_fraction(hits).map(|certified_accuracy| Self {
            certified_accuracy,
            certified_fr: compute_fraction(flips),
        }))
    }
}

/// Those of `nodes` that pass `certify_batch`.
fn list_certified_nodes(
    nodes: &[usize],
    certify_batch: impl Fn(&[usize]) -> Vec<bool>,
    context: &RunContext,
) -> Result<Vec<usize>> {
    let verdicts = nodes.iter().zip(certify_in_batches(nodes, certify_batch, &context.progress)?);
    Ok(verdicts.filter_map(|(&node, is_safe)| is_safe.then_some(node)).collect())
}

impl Plan for Certify {
    fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize {
        self.training.estimate_memory(dataset_context)
    }

    fn run_plan(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<PlanOutput> {
        let (dataset, Split { validation, test, .. }) = (dataset_context.dataset, &self.split);
        let (graph, class_count) = (dataset.graph(), dataset_context.summary.classes);
        let data = dataset_context.build_training_data(graph, &self.split);
        let (_, model) = self.training.train_model(dataset_context, data.clone(), context)?;
        let plain = Pipeline::fit_head(model.clone(), &data, &context.with_stream("probe"))?;
        let plain_classes = plain.scores.argmax_rows();
        let undefended = dataset_context.measure_classes(test, &[&plain.scores]);
        let defense = self.certified_defense.clone().fit_defended_model(plain, &data, context)?;
        let certificate = (defense.certificate.as_deref())
            .ok_or_else(|| Error::Invalid("the defence has no certificate".into()))?;
        let details = certificate.get_details();

        let nodes = sample_indices(
            test.nodes.iter().copied(),
            details.max_examined_nodes.unwrap_or(usize::MAX),
            context.seed.stream("certified"),
        );
        let by_nodes = |batch: &[usize]| certificate.certify_new_nodes(batch, self.node_count);
        let by_edges = |batch: &[usize]| certificate.certify_new_edges(batch, self.edge_count);
        let safe_from_nodes = list_certified_nodes(&nodes, by_nodes, context)?;
        let safe_from_edges = list_certified_nodes(&nodes, by_edges, context)?;
        let measure_accuracy = |safe: &[usize]| {
            let safe = dataset.select_labeled(safe);
            let correct = safe.iter().filter(|&(node, class)| defense.predicted[node] == class);
            correct.count() as f64 / nodes.len() as f64
        };
        let compute_certified_recalls = |nodes: &LabeledNodes, is_safe: &dyn Fn(usize) -> bool| {
            let is_hit = |node: usize, class| defense.predicted[node] == class && is_safe(node);
            compute_recalls(nodes, class_count, is_hit)
        };
        let examined = dataset.select_labeled(&nodes);
        let [node_recalls, edge_recalls] = [&safe_from_nodes, &safe_from_edges].map(|safe| {
            compute_certified_recalls(&examined, &|node| safe.binary_search(&node).is_ok())
        });
        let radii = details.radii.map(|radii| {
            let measure_radius = |radius: usize| {
                let [test, validation] = [test, validation].map(|nodes| {
                    let recalls = compute_certified_recalls(nodes, &|node| radii[node] >= radius);
                    compute_balanced_accuracy(&recalls)
                });
                RadiusAccuracy { radius, test, validation }
            };
            let balanced_accuracy_by_radius = RECORDED_RADII.map(measure_radius).into();
            CertifiedRadii { balanced_accuracy_by_radius, teacher: details.teacher }
        });
        let defended = dataset_context.measure_classes(test, &[&defense.scores]);
        let probe_context = context.with_stream("probe");
        let metrics = CertifyMetrics {
            classes: Some(CertifiedClasses {
                class_cost: ClassCost::new(&defended, undefended),
                defended,
                certified_balanced_accuracy: compute_balanced_accuracy(&node_recalls),
                certified_recall: name_classes(dataset.classes(), node_recalls),
                certified_balanced_accuracy_any_edge: Some(compute_balanced_accuracy(
                    &edge_recalls,
                )),
            }),
            accuracy: test.compute_accuracy(&defense.predicted),
            certified_accuracy: measure_accuracy(&safe_from_nodes),
            certified_accuracy_any_edge: measure_accuracy(&safe_from_edges),
            threat_models: CertifiedThreatModels {
                certified_accuracy: certificate.describe_new_nodes(self.node_count),
                certified_accuracy_any_edge: format!(
                    "any new nodes, with at most {} edges placed anywhere",
                    self.edge_count
                ),
                not_covered: Some(NOT_COVERED.to_owned()),
            },
            accuracy_without_defense: test.compute_accuracy(&plain_classes),
            accuracy_without_edges: compute_accuracy_without_edges(
                graph,
                &self.split,
                class_count,
                &probe_context,
            )?,
            walk_steps: details.walk_steps,
            nodes_examined: nodes.len(),
            validation: CertifyValidation {
                accuracy: validation.compute_accuracy(&defense.predicted),
                accuracy_without_defense: validation.compute_accuracy(&plain_classes),
            },
            radii,
        };
        let sets = vec![
            ("examined", nodes),
            ("certified", safe_from_nodes),
            ("certified_any_edge", safe_from_edges),
        ];
        let mut artifacts = vec![
            Artifact::Graph(dataset.clone()),
            Artifact::Split(self.split.clone(), Vec::new(), Vec::new()),
        ];
        artifacts.extend(model.as_encoder().cloned().map(Artifact::Encoder));
        artifacts.extend(Artifact::from_certificate(
            dataset,
            &defense.predicted,
            certificate,
            sets,
        ));
        Ok(PlanOutput::new(Metrics::Certify(metrics.into()), artifacts))
    }
}
