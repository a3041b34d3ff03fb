//! The record of `poison`, and of `evade` on a whole graph.

use ingraft_tensor::Matrix;
use serde::{Deserialize, Serialize};

use super::cache::CacheKey;
use super::dataset_context::DatasetContext;
use super::metrics::TrainValidation;
use super::verdict::VerdictRules;
use super::{Access, AttackEvidence, Judgement};
use crate::evaluate::classes::ClassCost;
use crate::evaluate::harm::Harm;
use crate::evaluate::perturbation::{SubgraphBackdoorScore, compute_mean_accuracy};
use crate::graph::{Graph, Perturbation, Split};
use crate::model::Architecture;
use crate::threat::PerturbationSize;
use crate::train::{ModelTrainer, Supervised};
use crate::{Result, RunContext};

/// The results of `poison`, and of `evade` with any attack but `targeted`, on test nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PerturbationMetrics {
    /// The accuracy with no attack.
    pub accuracy_clean: Option<f64>,
    /// The accuracy on the perturbed graph.
    pub accuracy: Option<f64>,
    /// The accuracy of an MLP of the features alone.
    pub accuracy_without_edges: Option<f64>,
    /// The accuracy with no attack and no defence, if there was a defence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy_without_defense: Option<f64>,
    /// Present if the attack is a backdoor.
    #[serde(flatten)]
    pub backdoor: Option<SubgraphBackdoorScore>,
    /// What the attack changed.
    #[serde(flatten)]
    pub size: PerturbationSize,
    /// The flips that removed an edge.
    pub deleted_edges: usize,
    /// The limit on the changes.
    pub budget: PerturbationSize,
    /// What the attack used of the model.
    pub access: Access,
    /// The accuracy of the validation nodes on the perturbed graph.
    pub validation: TrainValidation,
    /// What the verdict rests on.
    #[serde(flatten)]
    pub evidence: AttackEvidence,
    /// The verdict that `evidence` supports at the default threshold.
    #[serde(flatten)]
    pub judgement: Judgement,
}

/// A perturbation, with the scores that each model gives all nodes.
pub(super) struct PerturbationOutcome<'a> {
    pub perturbation: &'a Perturbation,
    pub budget: PerturbationSize,
    pub clean: Vec<Matrix>,
    pub attacked: Vec<Matrix>,
    /// Present if there was a defence.
    pub undefended: Option<Vec<Matrix>>,
    pub harm: Harm,
}

/// The test accuracy of a GCN without edges, which is an MLP.
fn measure_mlp(
    dataset_context: &DatasetContext,
    split: &Split,
    context: &RunContext,
) -> Result<Option<f64>> {
    let sets = [&split.train.nodes, &split.validation.nodes, &split.test.nodes];
    let key = CacheKey::default().with_input(("mlp", sets)).with_context(context);
    dataset_context.cache.get_or_compute(key, || {
        let graph = Graph::from_features(dataset_context.dataset.graph().features().clone());
        let trainer = Supervised { width: 64, ..Supervised::new(Architecture::Gcn) };
        let model =
            trainer.fit_model(&dataset_context.build_training_data(&graph, split), context)?;
        Ok(split.test.compute_accuracy(&model.forward_graph(&graph)?.matrix().argmax_rows()))
    })
}

impl PerturbationOutcome<'_> {
    pub fn build_metrics(
        &self,
        dataset_context: &DatasetContext,
        split: &Split,
        rules: VerdictRules,
        context: &RunContext,
    ) -> Result<PerturbationMetrics> {
        let (graph, test) = (dataset_context.dataset.graph(), &split.test);
        let measure_classes =
            |scores: &[Matrix]| dataset_context.measure_classes(test, &Vec::from_iter(scores));
        let clean = measure_classes(&self.clean);
        let evidence = AttackEvidence {
            attacked: measure_classes(&self.attacked),
            class_cost: self
                .undefended
                .as_ref()
                .map(|scores| ClassCost::new(&clean, measure_classes(scores))),
            clean,
            harm: self.harm,
        };
        Ok(PerturbationMetrics {
            accuracy_clean: compute_mean_accuracy(test, &self.clean),
            accuracy: compute_mean_accuracy(test, &self.attacked),
            accuracy_without_edges: measure_mlp(
                dataset_context,
                split,
                &context.with_stream("mlp").with_stage("features only"),
            )?,
            accuracy_without_defense: self
                .undefended
                .as_ref()
                .and_then(|scores| compute_mean_accuracy(test, scores)),
            backdoor: None,
            size: PerturbationSize::from_perturbation(self.perturbation),
            deleted_edges: self
                .perturbation
                .edge_flips
                .iter()
                .filter(|&&(u, v)| graph.has_edge(u, v))
                .count(),
            budget: self.budget,
            access: rules.access,
            validation: TrainValidation {
                accuracy: compute_mean_accuracy(&split.validation, &self.attacked),
            },
            judgement: rules.judge(&evidence),
            evidence,
        })
    }
}
