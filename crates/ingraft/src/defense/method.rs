//! The three stages at which a defence can act.

use std::sync::Arc;

use ingraft_tensor::{Matrix, Tensor};

use super::{Certificate, MinSimilarity};
use crate::error::ensure;
use crate::graph::Graph;
use crate::model::{Capabilities, Classifier, GNNGUARD_THRESHOLD, NodeModel, Output};
use crate::train::{Pipeline, TrainingConfig, TrainingData};
use crate::{Result, RunContext};

/// A defence. Each of the three stages is a required method, so that it states what it does there.
pub trait DefenseMethod: Send + Sync {
    /// Changes how the model is trained.
    fn configure_training(&self, config: &mut TrainingConfig);

    /// Changes the data that a classifier is fitted on. The number of nodes and of feature columns
    /// must stay. Pre-training reads no labels, and sees the graph as it is.
    fn filter_training_data(&self, data: TrainingData) -> Result<TrainingData>;

    /// Changes how a fitted `pipeline` classifies at test time. `data` is as it was before
    /// [`filter_training_data`](Self::filter_training_data). `pipeline.into()` changes nothing.
    fn wrap_model(
        self: Arc<Self>,
        pipeline: Pipeline,
        data: &TrainingData,
    ) -> Result<DefendedModel>;

    /// What a run calls in place of [`wrap_model`](Self::wrap_model). A defence that trains a model
    /// of its own overrides it, for the run's seed and progress.
    fn fit_defended_model(
        self: Arc<Self>,
        pipeline: Pipeline,
        data: &TrainingData,
        _context: &RunContext,
    ) -> Result<DefendedModel> {
        self.wrap_model(pipeline, data)
    }
}

/// A classifier behind a defence, with its scores when there is no test-time attack.
#[derive(Clone)]
pub struct DefendedModel {
    /// Gives the class scores of a graph, through the defence.
    pub model: Arc<dyn NodeModel>,
    /// The graph that test-time attacks add their nodes to.
    pub graph: Graph,
    /// The score of each class at each node.
    pub scores: Matrix,
    /// The class of each node.
    pub predicted: Vec<usize>,
    /// What bounds the effect of any trigger, if the defence is certified.
    pub(crate) certificate: Option<Arc<dyn Certificate>>,
    /// The test that a new node's edge must pass, if the model or its defence has one.
    pub(crate) min_similarity: Option<MinSimilarity>,
}

impl DefendedModel {
    /// `model`, which gives these `scores` on `graph`.
    pub fn new(model: Arc<dyn NodeModel>, graph: Graph, scores: Matrix) -> Self {
        let predicted = scores.argmax_rows();
        Self { model, graph, predicted, scores, certificate: None, min_similarity: None }
    }

    /// For each of `victims`, whether `node_count` new neighbours might put it in the class `target`,
    /// if a certificate covers that many.
    pub(crate) fn bound_flips(
        &self,
        target: usize,
        victims: &[usize],
        node_count: usize,
    ) -> Option<Vec<bool>> {
        self.certificate.as_ref()?.bound_flips(target, victims, node_count)
    }

    /// `pipeline` behind a `defense` that filters each test-time graph as it did `data`.
    pub fn with_test_time_filter(
        defense: Arc<dyn DefenseMethod>,
        pipeline: Pipeline,
        data: &TrainingData,
    ) -> Self {
        let model = FilteredModel { defense, model: pipeline.classifier, data: data.clone() };
        let min_similarity = find_inner_similarity(&model.model);
        Self { min_similarity, ..Self::new(Arc::new(model), data.graph.clone(), pipeline.scores) }
    }
}

/// The test that the layers of `classifier` apply to each edge themselves.
fn find_inner_similarity(classifier: &Classifier) -> Option<MinSimilarity> {
    let has_gnnguard = classifier.as_encoder()?.config().gnnguard;
    has_gnnguard.then_some(MinSimilarity::Cosine(GNNGUARD_THRESHOLD))
}

impl From<Pipeline> for DefendedModel {
    fn from(Pipeline { classifier, graph, scores }: Pipeline) -> Self {
        let min_similarity = find_inner_similarity(&classifier);
        Self { min_similarity, ..Self::new(Arc::new(classifier), graph, scores) }
    }
}

struct FilteredModel {
    defense: Arc<dyn DefenseMethod>,
    model: Classifier,
    data: TrainingData,
}

impl NodeModel for FilteredModel {
    fn get_capabilities(&self) -> Capabilities {
        Capabilities::for_queries(Output::Predictions)
    }

    fn forward_graph(&self, graph: &Graph) -> Result<Tensor> {
        let data = TrainingData { graph: graph.clone(), ..self.data.clone() };
        self.model.forward_graph(&DefendedData::new(self.defense.clone(), data)?.filtered.graph)
    }
}

/// Training data before and after a defence, for the models that are fitted behind it.
pub(crate) struct DefendedData {
    defense: Arc<dyn DefenseMethod>,
    original: TrainingData,
    pub filtered: TrainingData,
}

impl DefendedData {
    /// Filters `original`, and fails if the result cannot be trained on.
    pub fn new(defense: Arc<dyn DefenseMethod>, original: TrainingData) -> Result<Self> {
        let filtered = defense.filter_training_data(original.clone())?;
        let [before, after] =
            [&original, &filtered].map(|data| (data.graph.nodes(), data.graph.features().cols()));
        ensure!(
            before == after,
            Invalid,
            "the defense turned {before:?} nodes and features into {after:?}; keep them all, and \
             remove a node by removing its edges"
        );
        ensure!(
            original.train.nodes.is_empty() || !filtered.train.nodes.is_empty(),
            Invalid,
            "the defense left no training node"
        );
        let is_in_range = (filtered.train.iter().chain(filtered.validation.iter()))
            .all(|(node, class)| node < after.0 && class < original.class_count);
        ensure!(
            filtered.class_count == original.class_count && is_in_range,
            Invalid,
            "the defense returned a labelled node or a class that is out of range"
        );
        Ok(Self { defense, original, filtered })
    }

    /// Fits a head on `model`, and puts both behind the defence. Also returns the undefended
    /// classifier.
    pub fn fit_model(
        &self,
        model: Arc<dyn NodeModel>,
        context: &RunContext,
    ) -> Result<(DefendedModel, Classifier)> {
        let fit_head = || Pipeline::fit_head(model, &self.filtered, &context.with_stream("probe"));
        let pipeline = context.progress.run_stage("classifying", fit_head)?;
        let (classifier, expected) = (pipeline.classifier.clone(), pipeline.scores.shape());
        let defended =
            self.defense.clone().fit_defended_model(pipeline, &self.original, context)?;
        let actual = defended.scores.shape();
        ensure!(
            actual == expected && defended.graph.nodes() == expected.0,
            Invalid,
            "the defense returned scores of shape {actual:?} for {expected:?} nodes and classes"
        );
        Ok((defended, classifier))
    }
}

/// The absence of a defence.
pub(crate) struct NoDefense;

impl DefenseMethod for NoDefense {
    fn configure_training(&self, _: &mut TrainingConfig) {}

    fn filter_training_data(&self, data: TrainingData) -> Result<TrainingData> {
        Ok(data)
    }

    fn wrap_model(self: Arc<Self>, pipeline: Pipeline, _: &TrainingData) -> Result<DefendedModel> {
        Ok(pipeline.into())
    }
}
