//! `ingraft backdoor`: one adversary against one pre-training method, with its controls.

mod attack;
mod partition;
mod plan;

use std::sync::Arc;

use super::cache::Keyed;
use super::dataset_context::DatasetContext;
use super::encoder_source::EncoderSource;
use super::metrics::{
    BackdoorDefenseCost, BackdoorMetrics, BackdoorValidation, Metrics, ScanDetection,
    TransferMetrics, TriggerCertificate,
};
use super::record::PlanOutput;
use super::registry::{ConfiguredDefense, CraftingSpec, PlantFn};
use super::{Artifact, AttackEvidence, Plan, Scenario};
use crate::attack::AttackMethod;
use crate::attack::backdoor::Adversary;
use crate::attack::backdoor::crafting::CraftingConfig;
use crate::defense::scan::{WeightScan, find_trigger_nodes};
use crate::defense::{DefendedData, DefendedModel};
use crate::evaluate::backdoor::{TriggerEvaluator, compute_accuracy_without_edges};
use crate::evaluate::classes::{ClassCost, ClassMetrics};
use crate::evaluate::stealth::compute_norm_quantile;
use crate::graph::{Dataset, Features, Graph};
use crate::model::{Classifier, ExternalModel, NodeModel};
use crate::threat::{Backdoor, TriggerBase, TriggerSpace, TriggerTopology};
use crate::train::{ExternalTrainer, Pipeline};
use crate::{Result, RunContext};
use attack::AttackResult;
use partition::NodePartition;

/// The settings that only one adversary has.
#[derive(Clone, Copy)]
enum AdversaryConfig {
    Poisoning(Scenario),
    Crafting(CraftingConfig),
    Natural,
}

pub(super) struct BackdoorPlan {
    adversary: Adversary,
    adversary_config: AdversaryConfig,
    attack: Keyed<Arc<dyn AttackMethod<Backdoor>>>,
    crafting: CraftingSpec,
    plant: Option<PlantFn>,
    space: TriggerSpace,
    base: TriggerBase,
    wiring: TriggerTopology,
    jitter: f32,
    encoder_source: EncoderSource,
    /// The encoder that the trigger is transferred to.
    transfer: Option<EncoderSource>,
    /// The user's own model, and the function that a poisoner's victim trains it with.
    model: Option<Keyed<Arc<ExternalModel>>>,
    trainer: Option<Keyed<ExternalTrainer>>,
    /// Whether the attack runs on the encoder, and its trigger is transferred to `model`.
    uses_surrogate: bool,
    defense: ConfiguredDefense,
    normalize_rows: bool,
    target: usize,
    partition: NodePartition,
}

/// The downstream user's classifier on the clean model, and on the one that the adversary altered.
struct Pipelines {
    clean: DefendedModel,
    altered: Option<DefendedModel>,
    /// The attacked one of them, without its defence.
    classifier: Classifier,
}

impl Pipelines {
    fn new(
        data: &DefendedData,
        clean: &Arc<dyn NodeModel>,
        altered: Option<&Arc<dyn NodeModel>>,
        context: &RunContext,
    ) -> Result<Self> {
        let (clean, classifier) = data.fit_model(clean.clone(), context)?;
        let altered = altered.map(|model| data.fit_model(model.clone(), context)).transpose()?;
        let (altered, altered_classifier) = altered.unzip();
        Ok(Self { clean, altered, classifier: altered_classifier.unwrap_or(classifier) })
    }

    /// The clean and the attacked pipeline.
    fn get_pair(&self) -> [&DefendedModel; 2] {
        [&self.clean, self.altered.as_ref().unwrap_or(&self.clean)]
    }
}

impl BackdoorPlan {
    /// What the defence costs: the figures without it, and the accuracy of a model that ignores the edges.
    fn measure_defense_cost(
        &self,
        dataset_context: &DatasetContext,
        graph: &Graph,
        context: &RunContext,
    ) -> Result<(BackdoorDefenseCost, ClassMetrics)> {
        let model = match &self.model {
            Some(model) => model.value.clone(),
            None => (self.encoder_source.without_defense())
                .get_encoder(dataset_context, &context.with_stage("without the defence"))?,
        };
        let (split, probe) = (&self.partition.split, &context.with_stream("probe"));
        let data = dataset_context.build_training_data(graph, split);
        let scores = Pipeline::fit_head(model, &data, probe)?.scores;
        let cost = BackdoorDefenseCost {
            accuracy_without_defense: split.test.compute_accuracy(&scores.argmax_rows()),
            accuracy_without_edges: compute_accuracy_without_edges(
                dataset_context.dataset.graph(),
                split,
                data.class_count,
                probe,
            )?,
        };
        Ok((cost, dataset_context.measure_classes(&split.test, &[&scores])))
    }

    /// Whether `scan` finds what the adversary implanted in `graph` or in its encoder.
    fn detect_implant(
        result: &AttackResult,
        graph: &Graph,
        class_count: usize,
    ) -> Option<ScanDetection> {
        let caught_by_scan = match &result.poisoned {
            Some(poisoned) => Some(find_trigger_nodes(poisoned).last() >= Some(&graph.nodes())),
            None => {
                let is_flagged = |encoder| {
                    WeightScan::new(encoder, graph, class_count).ok().map(|scan| scan.suspicious)
                };
                let is_caught = is_flagged(result.altered.as_ref()?.as_encoder()?);
                // A scan that flags the clean encoder too has found nothing.
                is_caught.filter(|&is_caught| {
                    !is_caught || result.clean.as_encoder().and_then(is_flagged) != Some(true)
                })
            }
        };
        Some(ScanDetection { caught_by_scan })
    }

    fn list_artifacts(
        &self,
        dataset: &Dataset,
        result: AttackResult,
        pipelines: Pipelines,
        flipped: Vec<usize>,
    ) -> Vec<Artifact> {
        let NodePartition { carriers, anchors, split, pretraining } = &self.partition;
        let mut sets = vec![
            ("carriers", carriers.clone()),
            ("anchors", anchors.clone()),
            ("flipped", flipped),
        ];
        sets.extend(pretraining.clone().map(|nodes| ("pretraining", nodes)));
        let [_, attacked] = pipelines.get_pair();
        let mut artifacts = vec![
            Artifact::Graph(dataset.with_graph(attacked.graph.clone(), &[])),
            Artifact::Split(split.clone(), sets, vec![("target_class", self.target)]),
        ];
        artifacts.extend(pipelines.classifier.as_encoder().cloned().map(Artifact::Encoder));
        let mut trigger = result.trigger;
        if trigger.base == TriggerBase::Victim {
            trigger.base = TriggerBase::Zero;
        }
        artifacts.push(Artifact::Trigger(self.space.build_rows(&trigger, &[])));
        artifacts.extend(Artifact::from_defended_model(dataset, attacked, &pipelines.classifier));
        artifacts.extend(
            result.poisoned.map(|graph| Artifact::Poisoned(dataset.with_graph(graph, &[]))),
        );
        artifacts
    }
}

impl Plan for BackdoorPlan {
    fn count_fits(&self) -> [usize; 2] {
        [self.trainer.is_some().into(), 0]
    }

    fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize {
        let graph = dataset_context.dataset.graph();
        let sources = [&self.encoder_source].into_iter().chain(&self.transfer);
        let attack_memory = self.attack.value.estimate_memory(graph, &self.space);
        sources.map(|source| source.estimate_memory(graph)).fold(attack_memory, usize::max)
    }

    fn run_plan(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<PlanOutput> {
        let Self { space, partition: NodePartition { carriers, split, .. }, .. } = self;
        let graph = dataset_context.prepare_graph(self.normalize_rows)?;
        let data = dataset_context.build_training_data(&graph, split);
        let data = DefendedData::new(self.defense.method.clone(), data)?;
        let scoring = &context.with_stream("control").with_stage("scoring");
        let evaluator =
            TriggerEvaluator { space, wiring: self.wiring, target: self.target, context: scoring };
        let fit_pipelines = |clean: &Arc<dyn NodeModel>, result: &AttackResult| {
            Pipelines::new(&data, clean, result.altered.as_ref(), context)
        };
        let mut result =
            self.run_attack(dataset_context, &graph, &self.encoder_source, None, context)?;
        let mut source_asr = None;
        let is_surrogate = self.model.is_some() && self.uses_surrogate && self.trainer.is_none();
        if is_surrogate || self.transfer.is_some() {
            let pipelines = fit_pipelines(&result.clean, &result)?;
            source_asr = Some(
                evaluator.score_trigger(pipelines.get_pair(), &result.trigger, &split.test)?.asr,
            );
        }
        if let Some(source) = &self.transfer {
            let context = &context.with_stage("transfer");
            result = self.run_attack(dataset_context, &graph, source, Some(&result), context)?;
        }
        let clean = self.model.as_ref().map_or(result.clean.clone(), |model| model.value.clone());
        let (pipelines, trigger) = (fit_pipelines(&clean, &result)?, &result.trigger);
        let mut test = evaluator.score_with_controls(pipelines.get_pair(), trigger, &split.test)?;
        let validation =
            evaluator.score_trigger(pipelines.get_pair(), trigger, &split.validation)?;
        let rows = space.build_rows(trigger, &split.test.nodes[..split.test.nodes.len().min(1000)]);

        let outcomes = std::mem::take(&mut test.outcomes);
        let transfer = source_asr.map(|source| TransferMetrics {
            asr_before_transfer: source,
            transfer_ratio: test
                .asr
                .zip(source.filter(|&asr| asr > 0.0))
                .map(|(target, source)| target / source),
        });
        let mut metrics = BackdoorMetrics {
            score: test,
            trigger_flips: trigger.flips.len(),
            trigger_nonzeros: Features::from(rows).mean_nonzeros(),
            mean_nonzeros: space.features().mean_nonzeros(),
            trigger_starts_from_victim: trigger.base == TriggerBase::Victim,
            carriers: carriers.len(),
            uses_all_nodes: self.crafting.uses_all_nodes && self.adversary == Adversary::Crafting,
            validation: BackdoorValidation {
                asr: validation.asr,
                fr: validation.fr,
                accuracy: validation.accuracy,
                accuracy_drop: validation.accuracy_drop,
            },
            planted_norm_quantile: (result.poisoned.as_ref())
                .map(|poisoned| compute_norm_quantile(poisoned.features(), graph.nodes())),
            search_losses: result.losses.clone(),
            transfer,
            defense_cost: None,
            certificate: None,
            detection: None,
            evidence: None,
        };
        let both = pipelines.get_pair();
        let [clean, attacked] =
            both.map(|pipeline| dataset_context.measure_classes(&split.test, &[&pipeline.scores]));
        let mut class_cost = None;
        if self.defense.kind.is_enabled() {
            let (cost, undefended) = self.measure_defense_cost(dataset_context, &graph, context)?;
            metrics.defense_cost = Some(cost);
            class_cost = Some(ClassCost::new(&clean, undefended));
        }
        let worst_flips = both[1].bound_flips(self.target, &outcomes.flippable, 1);
        let harm = outcomes.measure_harm(worst_flips.as_deref(), self.adversary.poisons_graph());
        metrics.evidence = Some(AttackEvidence { attacked, clean, class_cost, harm });
        metrics.certificate =
            TriggerCertificate::new(both[1], &split.test, worst_flips, 1, context)?;
        metrics.detection = Self::detect_implant(&result, &graph, dataset_context.summary.classes);
        let artifacts =
            self.list_artifacts(dataset_context.dataset, result, pipelines, outcomes.flipped);
        Ok(PlanOutput::new(Metrics::Backdoor(metrics.into()), artifacts))
    }
}
