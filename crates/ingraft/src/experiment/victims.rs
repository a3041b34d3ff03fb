//! The models that a poisoning attack is scored on. They are trained afresh, and no attack sees them.

use std::sync::Arc;

use super::cache::{CacheKey, Keyed};
use super::registry::ConfiguredDefense;
use super::resolver::{Resolver, take};
use crate::defense::{DefendedData, DefendedModel, DefenseMethod};
use crate::graph::Graph;
use crate::model::Classifier;
use crate::train::{ModelTrainer, TrainingData};
use crate::workers::run_jobs;
use crate::{Result, RunContext};

/// How the victims are trained.
pub(super) struct VictimConfig {
    trainer: Arc<dyn ModelTrainer>,
    defense: Arc<dyn DefenseMethod>,
    count: usize,
    runs_external_code: bool,
    /// The calls of the user's `fit` that training them takes.
    pub fit_count: usize,
    pub key: CacheKey,
}

#[derive(Clone)]
pub(super) struct Victims {
    pub models: Vec<DefendedModel>,
    /// The first model, without its defence.
    pub classifier: Classifier,
    /// What they were trained on, after the defence.
    pub data: TrainingData,
}

impl VictimConfig {
    pub fn new(resolver: &mut Resolver, defense: ConfiguredDefense) -> Result<Self> {
        let Keyed { value: trainer, key } = match resolver.read_external_trainer(&defense)? {
            Some(Keyed { value, key }) => Keyed { value: Arc::new(value) as _, key },
            None => resolver.read_supervised_trainer(&defense)?,
        };
        let count = take!(resolver.victims, 5);
        Ok(Self {
            trainer,
            defense: defense.method,
            count,
            runs_external_code: resolver.given.runs_external_code(),
            fit_count: if resolver.used.fit.is_some() { count } else { 0 },
            key: key.with_input((defense.key, count)),
        })
    }

    /// The calls of the user's `fit` on the poisoned graph, and on the clean one, where any
    /// `undefended` victims are trained too.
    pub fn count_fits(&self, undefended: Option<&Self>) -> [usize; 2] {
        [self.fit_count, self.fit_count + undefended.map_or(0, |config| config.fit_count)]
    }

    pub fn estimate_memory(&self, graph: &Graph, class_count: usize) -> usize {
        self.trainer.estimate_memory(graph, class_count)
    }

    pub fn train_victims(&self, data: TrainingData, context: &RunContext) -> Result<Victims> {
        let data = DefendedData::new(self.defense.clone(), data)?;
        let train_victim = |index: Result<usize>| {
            let context = context.with_seed(context.seed.derive_step(index?)).as_single_step();
            data.fit_model(self.trainer.fit_model(&data.filtered, &context)?, &context)
        };
        let is_concurrent = context.is_concurrent(&data.filtered.graph, self.runs_external_code);
        let trained = run_jobs(context.progress.steps(self.count), is_concurrent, train_victim)?;
        let (models, mut classifiers): (_, Vec<_>) = trained.into_iter().unzip();
        Ok(Victims { models, classifier: classifiers.swap_remove(0), data: data.filtered })
    }
}
