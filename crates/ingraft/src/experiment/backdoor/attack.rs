//! The attack phase: from a clean encoder to a trigger and an attacked encoder.

use std::sync::{Arc, OnceLock};

use super::{AdversaryConfig, BackdoorPlan};
use crate::defense::DefendedData;
use crate::experiment::Scenario;
use crate::experiment::cache::CacheKey;
use crate::experiment::dataset_context::DatasetContext;
use crate::experiment::encoder_source::EncoderSource;
use crate::graph::{Graph, Split};
use crate::model::NodeModel;
use crate::threat::{BackdoorInput, BackdoorOutput, Trigger};
use crate::train::{ExternalTrainer, ModelTrainer, Pretraining, Views};
use crate::{Error, Result, RunContext};

/// A trigger, the model that it attacks, and the clean model to compare with.
#[derive(Clone)]
pub(super) struct AttackResult {
    pub trigger: Trigger,
    pub clean: Arc<dyn NodeModel>,
    /// Present unless the adversary is the natural one.
    pub altered: Option<Arc<dyn NodeModel>>,
    /// The graph that a poisoner published.
    pub poisoned: Option<Graph>,
    /// The search's objective in each epoch, if the attack logs it.
    pub losses: Vec<f32>,
    key: CacheKey,
}

/// How a poisoner's victim trains.
pub(super) fn get_victim_pretraining(source: &EncoderSource) -> Result<Pretraining> {
    let reason = "a poisoner acts before training, and the --encoder is already trained";
    source.get_pretraining().ok_or_else(|| Error::NotApplicable(reason.into()))
}

impl BackdoorPlan {
    /// Attacks the encoder of `source`. If an `earlier` result is given, its trigger is reused.
    pub(super) fn run_attack(
        &self,
        dataset_context: &DatasetContext,
        graph: &Graph,
        source: &EncoderSource,
        earlier: Option<&AttackResult>,
        context: &RunContext,
    ) -> Result<AttackResult> {
        let (carriers, anchors) = (&self.partition.carriers, &self.partition.anchors);
        let key = (self.attack.key)
            .with_input((source.get_key(), earlier.map(|result| result.key), self.normalize_rows))
            .with_input((self.space.flips(), self.base, self.wiring, self.jitter.to_bits()))
            .with_input((carriers, anchors, context.precision))
            .with_input((self.target, self.model.as_ref().map(|model| model.key)))
            .with_input(self.trainer.as_ref().map(|trainer| {
                let Split { train, validation, .. } = &self.partition.split;
                (trainer.key, self.defense.key, &train.nodes, &validation.nodes)
            }))
            .with_context(context);
        dataset_context.cache.get_or_compute(key, || {
            let clean: Arc<dyn NodeModel> = match &self.model {
                Some(model) if !self.uses_surrogate => model.value.clone(),
                Some(_) | None => source.get_encoder(dataset_context, context)?,
            };
            let pretraining = source.get_pretraining();
            let input = &BackdoorInput {
                adversary: self.adversary,
                graph,
                model: &*clean,
                pretraining: pretraining.as_ref(),
                class_count: dataset_context.summary.classes,
                target_class: self.target,
                space: &self.space,
                base: self.base,
                carriers,
                anchors,
                wiring: self.wiring,
                jitter: (self.jitter, context.seed.stream("jitter")),
                surrogate_classifier: &OnceLock::new(),
            };
            let attack_context = &context.with_stream("attack");
            let BackdoorOutput { trigger, encoder, losses } = match earlier {
                Some(result) => result.trigger.clone().into(),
                None => {
                    let context = &attack_context.with_stage("searching for a trigger");
                    self.attack.value.run_within_budget(input, context)?.0
                }
            };
            let mut poisoned = None;
            let altered: Option<Arc<dyn NodeModel>> = match self.adversary_config {
                AdversaryConfig::Natural => None,
                AdversaryConfig::Crafting(config) => {
                    let craft = || (self.crafting.craft)(&config, input, &trigger, attack_context);
                    Some(Arc::new(encoder.map_or_else(craft, Ok)?))
                }
                AdversaryConfig::Poisoning(scenario) => {
                    let injection = match self.plant {
                        Some(plant) => plant(input, &trigger, context.seed.stream("planted")),
                        None => input.plant_trigger(&trigger, carriers),
                    };
                    let poisoned = poisoned.insert(graph.apply_injection(&injection));
                    let context = context.with_stream("victim").with_stage("training the victim");
                    Some(match &self.trainer {
                        Some(trainer) => {
                            let seen = if scenario == Scenario::S1 { graph } else { poisoned };
                            let data =
                                dataset_context.build_training_data(seen, &self.partition.split);
                            let data = DefendedData::new(self.defense.method.clone(), data)?;
                            let test_graph = Some(graph.clone());
                            ExternalTrainer { test_graph, ..trainer.value.clone() }
                                .fit_model(&data.filtered, &context)?
                        }
                        None => {
                            let pretraining = get_victim_pretraining(source)?;
                            train_victim(&pretraining, [graph, poisoned], scenario, &context)?
                        }
                    })
                }
            };
            Ok(AttackResult { trigger, clean, altered, poisoned, losses, key })
        })
    }
}

/// Pre-trains a new encoder on what `scenario` lets it see of the poisoned graph.
fn train_victim(
    pretraining: &Pretraining,
    [clean, poisoned]: [&Graph; 2],
    scenario: Scenario,
    context: &RunContext,
) -> Result<Arc<dyn NodeModel>> {
    let (graph, drop_probabilities) = match scenario {
        Scenario::Normal => (poisoned, None),
        Scenario::S1 => (clean, None),
        Scenario::S2 => (poisoned, Some([0.0, 0.0])),
        Scenario::S3 => (poisoned, Some([0.0, 1.0])),
    };
    let mut views = Views::new(&pretraining.augmentation, graph);
    views.override_arcs(|u, v| drop_probabilities.filter(|_| u.max(v) >= clean.nodes()));
    Ok(Arc::new(pretraining.fit_with_views(graph, &views, context)?))
}
