//! `ingraft train`: a model's accuracy with no attack.

use std::sync::Arc;

use super::dataset_context::DatasetContext;
use super::encoder_source::EncoderSource;
use super::metrics::{Metrics, TrainDefenseCost, TrainMetrics, TrainValidation};
use super::record::PlanOutput;
use super::registry::{ConfiguredDefense, find_graph_evasion, get_defense_spec};
use super::resolver::Resolver;
use super::{Artifact, Defense, Method, Plan};
use crate::defense::{DefendedData, DefendedModel};
use crate::evaluate::classes::ClassCost;
use crate::graph::{Graph, LabeledNodes, Split};
use crate::model::{Classifier, ExternalModel, NodeModel, select_similar_arcs};
use crate::train::{ModelTrainer, TrainingConfig, TrainingData};
use crate::{Result, RunContext};

enum ModelSource {
    External(Arc<ExternalModel>),
    Supervised(Arc<dyn ModelTrainer>),
    Pretrained(EncoderSource),
}

/// A model with the defence that it is trained behind.
pub(super) struct DefendedTraining {
    source: ModelSource,
    defense: ConfiguredDefense,
}

pub(super) struct Training {
    defended: DefendedTraining,
    /// Present if there is a defence.
    undefended: Option<DefendedTraining>,
    /// Without labels there is no split, and only the encoder is trained.
    split: Option<Split>,
}

impl DefendedTraining {
    pub fn new(resolver: &mut Resolver, defense: ConfiguredDefense) -> Result<Self> {
        let given = resolver.given;
        // The papers that attack a whole graph attack a supervised model.
        let default_method = match find_graph_evasion(given) {
            Some(_) => Method::Supervised,
            None => get_defense_spec(given.defense.unwrap_or(Defense::None)).default_method,
        };
        let method = given.method.or(given.encoder.is_none().then_some(default_method));
        let source = if let Some(model) = resolver.read_external_model(&defense)? {
            ModelSource::External(model.value)
        } else if method.is_some_and(Method::is_supervised) {
            resolver.used.method = method;
            ModelSource::Supervised(resolver.read_supervised_trainer(&defense)?.value)
        } else {
            ModelSource::Pretrained(EncoderSource::new(resolver, &defense)?)
        };
        Ok(Self { source, defense })
    }

    pub fn train_model(
        &self,
        dataset_context: &DatasetContext,
        data: TrainingData,
        context: &RunContext,
    ) -> Result<(DefendedData, Arc<dyn NodeModel>)> {
        let data = DefendedData::new(self.defense.method.clone(), data)?;
        let model = match &self.source {
            ModelSource::External(model) => model.clone(),
            ModelSource::Supervised(trainer) => trainer.fit_model(
                &data.filtered,
                &context.with_stream("training").with_stage("training"),
            )?,
            ModelSource::Pretrained(source) => source.get_encoder(dataset_context, context)?,
        };
        Ok((data, model))
    }

    /// The model behind its defence, on the whole graph. Also returns the undefended classifier.
    pub fn fit_classifier(
        &self,
        dataset_context: &DatasetContext,
        split: &Split,
        context: &RunContext,
    ) -> Result<(DefendedModel, Classifier)> {
        let data = dataset_context.build_training_data(dataset_context.dataset.graph(), split);
        let (data, model) = self.train_model(dataset_context, data, context)?;
        data.fit_model(model, context)
    }

    /// The same model for a comparison: without the defence, if there is one.
    pub fn remove_defense(&self, resolver: &mut Resolver) -> Result<Option<Self>> {
        let create_undefended = || Self::new(resolver, ConfiguredDefense::create_disabled());
        self.defense.kind.is_enabled().then(create_undefended).transpose()
    }

    pub fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize {
        let graph = dataset_context.dataset.graph();
        let model_memory = match &self.source {
            ModelSource::External(_) => 0,
            ModelSource::Supervised(trainer) => {
                trainer.estimate_memory(graph, dataset_context.summary.classes)
            }
            ModelSource::Pretrained(source) => source.estimate_memory(graph),
        };
        model_memory.max(graph.nodes() * get_defense_spec(self.defense.kind).bytes_per_node)
    }

    /// The edges of `graph` that the defence ignores, if it acts on edges.
    fn count_removed_edges(&self, graph: &Graph, filtered: &Graph) -> Option<usize> {
        let TrainingConfig { gnnguard, keep_ratio } = self.defense.training_config;
        let spec = get_defense_spec(self.defense.kind);
        let may_filter =
            self.defense.kind.is_enabled() && !spec.is_certified() && spec.trainer.is_none();
        let kept_count = match gnnguard {
            true => select_similar_arcs(graph.adjacency(), graph.features()).nnz() / 2,
            false if may_filter && keep_ratio.is_none() => filtered.edge_count(),
            false => return None,
        };
        Some(graph.edge_count().saturating_sub(kept_count))
    }
}

impl Training {
    pub fn new(resolver: &mut Resolver) -> Result<Self> {
        let has_labels = resolver.summary.classes > 0;
        let split =
            has_labels.then(|| resolver.read_or_draw_split(Split::draw_random)).transpose()?;
        let defense = resolver.read_defense()?;
        let defended = DefendedTraining::new(resolver, defense)?;
        Ok(Self { undefended: defended.remove_defense(resolver)?, defended, split })
    }
}

impl Plan for Training {
    fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize {
        self.defended.estimate_memory(dataset_context)
    }

    fn run_plan(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<PlanOutput> {
        let graph = dataset_context.dataset.graph();
        let original = match &self.split {
            Some(split) => dataset_context.build_training_data(graph, split),
            None => TrainingData::new(graph, [&LabeledNodes::default(); 2], 0),
        };
        let (data, model) = self.defended.train_model(dataset_context, original, context)?;
        let filtered = &data.filtered.graph;
        let mut artifacts =
            vec![Artifact::Graph(dataset_context.dataset.with_graph(filtered.clone(), &[]))];
        let mut metrics = TrainMetrics {
            removed_edges: self.defended.count_removed_edges(graph, filtered),
            ..TrainMetrics::default()
        };
        let encoder = model.as_encoder().cloned().map(Artifact::Encoder);
        let Some(split) = &self.split else {
            artifacts.extend(encoder);
            return Ok(PlanOutput::new(Metrics::Train(metrics.into()), artifacts));
        };
        let (defended, classifier) = data.fit_model(model, context)?;
        let classes = dataset_context.measure_classes(&split.test, &[&defended.scores]);
        if let Some(training) = &self.undefended {
            let context = &context.with_stage("without the defence");
            let (undefended, _) = training.fit_classifier(dataset_context, split, context)?;
            let undefended_classes =
                dataset_context.measure_classes(&split.test, &[&undefended.scores]);
            metrics.defense_cost =
                split.test.compute_accuracy(&undefended.predicted).map(|accuracy| {
                    TrainDefenseCost {
                        accuracy_without_defense: accuracy,
                        class_cost: ClassCost::new(&classes, undefended_classes),
                    }
                });
        }
        metrics.classes = Some(classes);
        metrics.accuracy = split.test.compute_accuracy(&defended.predicted);
        metrics.validation = Some(TrainValidation {
            accuracy: split.validation.compute_accuracy(&defended.predicted),
        });
        artifacts.push(Artifact::Split(split.clone(), Vec::new(), Vec::new()));
        artifacts.extend(encoder);
        artifacts.extend(Artifact::from_defended_model(
            dataset_context.dataset,
            &defended,
            &classifier,
        ));
        Ok(PlanOutput::new(Metrics::Train(metrics.into()), artifacts))
    }
}
