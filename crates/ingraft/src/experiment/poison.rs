//! `ingraft poison`: change the graph before supervised training, and score fresh victims.

use std::sync::Arc;

use ingraft_tensor::{Matrix, Seed};

use super::cache::{CacheKey, Keyed};
use super::dataset_context::DatasetContext;
use super::perturbation_metrics::PerturbationOutcome;
use super::record::PlanOutput;
use super::registry::{ConfiguredDefense, PoisonSpec, get_attack_spec};
use super::resolver::{Resolver, take};
use super::verdict::VerdictRules;
use super::victims::{VictimConfig, Victims};
use super::{Access, Artifact, Attack, Metrics, Plan};
use crate::attack::AttackMethod;
use crate::error::ensure;
use crate::evaluate::perturbation::{SubgraphBackdoorEvaluator, measure_poisoning_harm};
use crate::graph::{Dataset, Graph, LabeledNodes, Perturbation, Split, sample_indices};
use crate::model::{Architecture, NodeModel};
use crate::threat::{
    EdgePoisoning, EdgePoisoningInput, PerturbationSize, SubgraphBackdoor, SubgraphBackdoorInput,
    SubgraphBackdoorOutput, SubgraphTrigger,
};
use crate::train::TrainingData;
use crate::{Result, RunContext};

/// The most victims that a backdoor is scored on by default. Those that share a neighbour each take
/// a pass over the graph.
const MAX_VICTIM_COUNT: usize = 2000;

enum PoisonAttack {
    Edges(Arc<dyn AttackMethod<EdgePoisoning>>, usize),
    Backdoor(BackdoorAttack),
}

struct BackdoorAttack {
    method: Arc<dyn AttackMethod<SubgraphBackdoor>>,
    unlabeled_nodes: Vec<usize>,
    target: usize,
    host_count: usize,
    max_victim_count: usize,
}

pub(super) struct Poison {
    attack: Keyed<PoisonAttack>,
    victims: VictimConfig,
    /// Present if there is a defence.
    undefended_victims: Option<VictimConfig>,
    split: Split,
    verdict_rules: VerdictRules,
}

/// The nodes in no set of `split`, after test nodes have joined them until they are half of both.
fn reserve_unlabeled_nodes(dataset: &Dataset, split: &mut Split, seed: Seed) -> Vec<usize> {
    let unassigned_count =
        dataset.graph().nodes() - split.train.nodes.len() - split.validation.nodes.len();
    let kept = sample_indices(split.test.nodes.iter().copied(), unassigned_count.div_ceil(2), seed);
    split.test = dataset.select_labeled(&kept);
    let sets = [&split.train, &split.validation, &split.test];
    (0..dataset.graph().nodes())
        .filter(|node| sets.iter().all(|set| set.nodes.binary_search(node).is_err()))
        .collect()
}

fn read_attack(resolver: &mut Resolver, split: &mut Split) -> Result<PoisonAttack> {
    let default = if resolver.given.perturbed.is_some() { Attack::File } else { Attack::Metattack };
    let attack = take!(resolver.attack, default);
    match get_attack_spec(attack)
        .poison
        .ok_or_else(|| attack.create_command_error("an attack of poison"))?
    {
        PoisonSpec::Edges(build) => {
            let (method, flip_count) = build(resolver, split)?;
            Ok(PoisonAttack::Edges(method, flip_count))
        }
        PoisonSpec::Backdoor(build) => {
            ensure!(
                resolver.summary.features > 0,
                NotApplicable,
                "a trigger has feature rows, and this graph has no features"
            );
            Ok(PoisonAttack::Backdoor(BackdoorAttack {
                method: build(resolver),
                unlabeled_nodes: reserve_unlabeled_nodes(
                    resolver.dataset,
                    split,
                    resolver.seed.stream("unlabeled"),
                ),
                target: resolver.read_target_class(resolver.dataset.classes_by_size()[0])?,
                host_count: take!(resolver.hosts, 40),
                max_victim_count: take!(resolver.scored_nodes, MAX_VICTIM_COUNT),
            }))
        }
    }
}

/// The scores that each of `victims` gives all nodes of `graph`.
fn score_graph(victims: &Victims, graph: &Graph) -> Result<Vec<Matrix>> {
    victims
        .models
        .iter()
        .map(|victim| Ok(victim.model.forward_graph(graph)?.into_matrix()))
        .collect()
}

impl Poison {
    pub fn new(resolver: &mut Resolver) -> Result<Self> {
        ensure!(
            resolver.given.model.is_none() || resolver.given.fit.is_some(),
            NotApplicable,
            "poison acts before training, and your own model is already trained; give your training function as fit"
        );
        let mut split = resolver.read_or_draw_split(Split::draw_random)?;
        let defense = resolver.read_defense()?;
        let is_defended = defense.kind.is_enabled();
        let victims = VictimConfig::new(resolver, defense)?;
        let undefended_victims = is_defended
            .then(|| VictimConfig::new(resolver, ConfiguredDefense::create_disabled()))
            .transpose()?;
        let attack = resolver.read_keyed(|resolver| read_attack(resolver, &mut split))?;
        // Every attack here is optimised on an undefended GCN.
        let used = &resolver.used;
        let is_white_box = !is_defended
            && used.architecture == Some(Architecture::Gcn)
            && used.perturbed.is_none();
        let verdict_rules = VerdictRules::new(used).with_access(if is_white_box {
            Access::Gradients
        } else {
            Access::Transfer
        });
        Ok(Self { attack, victims, undefended_victims, split, verdict_rules })
    }

    /// What the attacker sees and the victims train on. A backdoor's test nodes arrive after training.
    fn build_clean_data(&self, dataset_context: &DatasetContext) -> TrainingData {
        let graph = dataset_context.dataset.graph();
        let is_visible = |node: usize| self.split.test.nodes.binary_search(&node).is_err();
        let graph = match self.attack.value {
            PoisonAttack::Edges(..) => graph.clone(),
            PoisonAttack::Backdoor(_) => {
                graph.filter_arcs(|_, u, v| is_visible(u) && is_visible(v))
            }
        };
        dataset_context.build_training_data(&graph, &self.split)
    }

    /// The changes to the graph, and the backdoor if they are one.
    fn run_attack(
        &self,
        data: &TrainingData,
        context: &RunContext,
    ) -> Result<(Perturbation, Option<SubgraphBackdoorOutput>)> {
        match self.attack.value {
            PoisonAttack::Edges(ref method, flip_count) => Ok((
                method.run_within_budget(&EdgePoisoningInput { data, flip_count }, context)?.0,
                None,
            )),
            PoisonAttack::Backdoor(BackdoorAttack {
                ref method,
                ref unlabeled_nodes,
                target,
                host_count,
                ..
            }) => {
                let input = SubgraphBackdoorInput { data, unlabeled_nodes, target, host_count };
                let (backdoor, _) = method.run_within_budget(&input, context)?;
                Ok((backdoor.attach_triggers(&data.graph, &backdoor.hosts)?.into(), Some(backdoor)))
            }
        }
    }
}

impl PoisonAttack {
    fn get_budget(&self) -> PerturbationSize {
        match *self {
            Self::Edges(_, edge_flips) => PerturbationSize { edge_flips, ..Default::default() },
            Self::Backdoor(BackdoorAttack { host_count, .. }) => PerturbationSize {
                edge_flips: 0,
                injected_nodes: host_count * SubgraphTrigger::NODE_COUNT,
                injected_edges: host_count * (1 + SubgraphTrigger::PAIRS.len()),
            },
        }
    }
}

impl Plan for Poison {
    fn count_fits(&self) -> [usize; 2] {
        self.victims.count_fits(self.undefended_victims.as_ref())
    }

    fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize {
        let graph = dataset_context.dataset.graph();
        let attack_memory = match &self.attack.value {
            PoisonAttack::Edges(method, flip_count) => method.estimate_memory(graph, flip_count),
            PoisonAttack::Backdoor(attack) => {
                attack.method.estimate_memory(graph, &attack.host_count)
            }
        };
        attack_memory.max(self.victims.estimate_memory(graph, dataset_context.summary.classes))
    }

    fn run_plan(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<PlanOutput> {
        let (DatasetContext { dataset, cache, .. }, Split { train, validation, test }) =
            (dataset_context, &self.split);
        let (graph, data) = (dataset.graph(), self.build_clean_data(dataset_context));
        let data_key = CacheKey::default()
            .with_input(([&train.nodes, &validation.nodes, &test.nodes], data.graph.edge_count()))
            .with_context(context);
        let (perturbation, backdoor) = cache
            .get_or_compute(data_key.with_input(self.attack.key), || {
                self.run_attack(&data, &context.with_stream("attack").with_stage("attacking"))
            })?;
        let backdoor_attack = match &self.attack.value {
            PoisonAttack::Backdoor(attack) => Some(attack),
            PoisonAttack::Edges(..) => None,
        };
        let hosts = backdoor.as_ref().map_or_default(|backdoor| backdoor.hosts.clone());
        let target = backdoor_attack.map(|attack| attack.target);

        let training = context.with_stream("victims");
        let train_clean_victims = |config: &VictimConfig| {
            let train = || {
                config.train_victims(data.clone(), &training.with_stage("training clean victims"))
            };
            cache.get_or_compute(data_key.with_input(config.key), train)
        };
        let mut poisoned_labels = Vec::from_iter(
            train.iter().chain(hosts.iter().filter_map(|&host| Some((host, target?)))),
        );
        poisoned_labels.sort_unstable();
        let poisoned_data = TrainingData {
            graph: data.graph.apply_perturbation(&perturbation)?,
            train: LabeledNodes::from_iter(poisoned_labels),
            ..data.clone()
        };
        let clean_victims = train_clean_victims(&self.victims)?;
        let victims = self
            .victims
            .train_victims(poisoned_data, &training.with_stage("training poisoned victims"))?;

        let poisoned = graph.apply_perturbation(&perturbation)?;
        let (clean, attacked) =
            (score_graph(&clean_victims, graph)?, score_graph(&victims, &poisoned)?);
        let (mut backdoor_score, mut harm) =
            (None, measure_poisoning_harm(test, &clean, &attacked));
        if let Some((backdoor, &BackdoorAttack { target, max_victim_count, .. })) =
            backdoor.as_ref().zip(backdoor_attack)
        {
            let candidates = test.filter_classes(|class| class != target).nodes;
            let scored =
                sample_indices(candidates, max_victim_count, context.seed.stream("scored"));
            let (scored, progress) =
                (dataset.select_labeled(&scored), &context.progress.with_stage("scoring"));
            let evaluator =
                SubgraphBackdoorEvaluator { backdoor, victims: &scored, target, progress };
            let (score, trigger_harm) = evaluator.score_backdoor(
                [(graph, &clean_victims.models), (&poisoned, &victims.models)],
                [&clean, &attacked],
            )?;
            (backdoor_score, harm) = (Some(score), trigger_harm);
        }
        let undefended = self
            .undefended_victims
            .as_ref()
            .map(|config| score_graph(&train_clean_victims(config)?, graph));
        let outcome = PerturbationOutcome {
            perturbation: &perturbation,
            budget: self.attack.value.get_budget(),
            clean,
            attacked,
            undefended: undefended.transpose()?,
            harm,
        };
        let mut metrics =
            outcome.build_metrics(dataset_context, &self.split, self.verdict_rules, context)?;
        metrics.backdoor = backdoor_score;
        let mut artifacts = vec![
            Artifact::Graph((*dataset).clone()),
            Artifact::Poisoned(dataset.with_graph(poisoned, &[]).with_label(&hosts, target)),
            Artifact::Split(
                self.split.clone(),
                Vec::from_iter(target.map(|_| ("hosts", hosts))),
                Vec::from_iter(target.map(|class| ("target_class", class))),
            ),
        ];
        artifacts.extend(victims.classifier.as_encoder().cloned().map(Artifact::Encoder));
        artifacts.push(Artifact::Classifier(victims.classifier.head));
        Ok(PlanOutput::new(Metrics::Perturbation(metrics.into()), artifacts))
    }
}
