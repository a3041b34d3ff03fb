//! `ingraft inject`: one injection attack, scored on fresh victims.

use std::sync::Arc;

use super::cache::{CacheKey, Keyed};
use super::dataset_context::DatasetContext;
use super::metrics::{
    InjectDefenseCost, InjectMetrics, InjectValidation, Metrics, RemovedNodeCounts,
};
use super::record::PlanOutput;
use super::registry::{ConfiguredDefense, get_attack_spec};
use super::resolver::{Resolver, take};
use super::verdict::VerdictRules;
use super::victims::VictimConfig;
use super::{Artifact, Attack, AttackEvidence, Plan, Protocol};
use crate::attack::AttackMethod;
use crate::defense::DefendedModel;
use crate::error::ensure;
use crate::evaluate::backdoor::compute_accuracy_without_edges;
use crate::evaluate::classes::ClassCost;
use crate::evaluate::injection::{Score, measure_harm};
use crate::evaluate::projections::TsneProjections;
use crate::evaluate::stealth::Stealth;
use crate::graph::Split;
use crate::model::NodeModel;
use crate::threat::{Budget, Poisoning, PoisoningInput, PseudoLabels};
use crate::{Result, RunContext};

pub(super) struct Inject {
    attack: Keyed<Arc<dyn AttackMethod<Poisoning>>>,
    protocol: Protocol,
    victims: VictimConfig,
    /// Present if there is a defence.
    undefended_victims: Option<VictimConfig>,
    split: Split,
    target: usize,
    base: usize,
    budget: Budget,
    pictures: bool,
    verdict_rules: VerdictRules,
}

fn read_budget(resolver: &mut Resolver, protocol: Protocol, target_nodes: usize) -> Result<Budget> {
    let graph = resolver.dataset.graph();
    let nodes = match take!(resolver.injected_nodes) {
        Some(nodes) => nodes,
        None => {
            let least = 1.0 / target_nodes as f64;
            let ratio = take!(resolver.ratio, least.max(0.07));
            // A product that should be whole may fall just short of it.
            let nodes = (ratio * target_nodes as f64 + 1e-9) as usize;
            ensure!(
                nodes > 0,
                Invalid,
                "--ratio {ratio} of {target_nodes} target nodes rounds to none; raise it to \
                 {:.4} or more",
                least + 5e-5
            );
            nodes
        }
    };
    let mut budget = if protocol == Protocol::Paper {
        Budget::from_released_protocol(graph, nodes)
    } else {
        Budget::new(graph, nodes)
    };
    budget.edges = take!(resolver.injected_edges).unwrap_or(budget.edges);
    ensure!(
        budget.edges > 0,
        NotApplicable,
        "at this graph's mean degree the injected nodes get no edge; raise --ratio or give \
         --injected-edges"
    );
    ensure!(
        nodes <= graph.nodes(),
        Invalid,
        "{nodes} injected nodes would outnumber the graph's; ask for fewer"
    );
    ensure!(
        budget.edges <= nodes * graph.nodes(),
        Invalid,
        "{nodes} nodes cannot have {} edges into the graph; ask for fewer",
        budget.edges
    );
    Ok(budget)
}

impl Inject {
    pub fn new(resolver: &mut Resolver) -> Result<Self> {
        let (dataset, protocol) = (resolver.dataset, take!(resolver.protocol, Protocol::Strict));
        ensure!(
            resolver.given.model.is_none() || resolver.given.fit.is_some(),
            NotApplicable,
            "an injection poisons training, and your own model is already trained; give your \
             training function as fit"
        );
        let by_size = dataset.classes_by_size();
        let given_base = resolver
            .given
            .base_class
            .as_deref()
            .map(|name| dataset.find_class(name))
            .transpose()?;
        let target =
            resolver.read_target_class(by_size[usize::from(given_base != Some(by_size[1]))])?;
        let base = dataset.find_class(&take!(
            resolver.base_class,
            dataset.classes()[by_size[usize::from(target == by_size[0])]].clone()
        ))?;
        let name = &dataset.classes()[target];
        ensure!(
            target != base,
            Invalid,
            "class {name:?} is both the target and the base; choose another --base-class"
        );

        let split = resolver.read_or_draw_split(Split::draw_balanced)?;
        let target_nodes = split.test.filter_classes(|class| class == target).nodes.len();
        ensure!(
            target_nodes > 0,
            NotApplicable,
            "class {name:?} has no test node; choose a larger --target-class"
        );
        let defense = resolver.read_defense()?;
        let undefended_victims = (defense.kind.is_enabled())
            .then(|| VictimConfig::new(resolver, ConfiguredDefense::create_disabled()))
            .transpose()?;
        let victims = VictimConfig::new(resolver, defense)?;
        let budget = read_budget(resolver, protocol, target_nodes)?;
        let attack = resolver.read_keyed(|resolver| {
            let attack = take!(resolver.attack, Attack::Nicki);
            let build = get_attack_spec(attack).poisoning;
            build.ok_or_else(|| attack.create_command_error("an injection"))?(
                resolver, protocol, budget,
            )
        })?;
        Ok(Self {
            attack,
            protocol,
            victims,
            undefended_victims,
            split,
            target,
            base,
            budget,
            pictures: take!(resolver.pictures, false),
            verdict_rules: VerdictRules::new(&resolver.used),
        })
    }
}

impl Plan for Inject {
    fn count_fits(&self) -> [usize; 2] {
        self.victims.count_fits(self.undefended_victims.as_ref())
    }

    fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize {
        let graph = dataset_context.dataset.graph();
        let row_memory = 16 * self.budget.nodes * graph.get_injected_column_count();
        (row_memory + self.attack.value.estimate_memory(graph, &self.budget))
            .max(self.victims.estimate_memory(graph, dataset_context.summary.classes))
    }

    fn run_plan(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<PlanOutput> {
        let Self { split: Split { train, validation, test }, target, base, budget, .. } = self;
        let (graph, classes) = (dataset_context.dataset.graph(), dataset_context.summary.classes);
        let (cache, split_key) = (
            dataset_context.cache,
            CacheKey::default().with_input([&train.nodes, &validation.nodes, &test.nodes]),
        );
        let pseudo_labeler = &|input: &PoisoningInput| {
            let context = context.with_stream("guess");
            let key = split_key.with_input((context.seed, context.device));
            let predicted = cache.get_or_compute(key, || input.predict_labels(&context))?;
            let labels = PseudoLabels::new(input, predicted)?;
            Ok(if self.protocol == Protocol::Paper {
                labels.with_oracle(input, test)
            } else {
                labels
            })
        };
        let task = PoisoningInput {
            graph,
            train,
            validation,
            class_count: classes,
            target: *target,
            base: *base,
            budget: *budget,
            pseudo_labeler,
        };
        let attack_key = (self.attack.key)
            .with_input((split_key, self.protocol, target, base, budget, context.precision))
            .with_context(context);
        let (perturbation, usage) = cache.get_or_compute(attack_key, || {
            let context = context.with_stream("attack").with_stage("attacking");
            self.attack.value.run_within_budget(&task, &context)
        })?;
        let injection = perturbation.injection;
        let poisoned_data = task.build_training_data(&injection);
        let poisoned = poisoned_data.graph.clone();

        let training = context.with_stream("victims");
        let train_clean_victims = |config: &VictimConfig| {
            let key = config.key.with_input((split_key, training.seed, training.device));
            cache.get_or_compute(key, || {
                let data = task.build_training_data(&task.create_empty_injection());
                config.train_victims(data, &training.with_stage("training clean victims"))
            })
        };
        let before = train_clean_victims(&self.victims)?.models;
        let victims = (self.victims)
            .train_victims(poisoned_data, &training.with_stage("training poisoned victims"))?;
        let after = victims.models;
        let held_out = Score::new(&task, [&before, &after], validation);
        let mut score = Score::new(&task, [&before, &after], test);
        let flipped = std::mem::take(&mut score.flipped);
        let measure_classes = |victims: &[DefendedModel]| {
            let scores = Vec::from_iter(victims.iter().map(|victim| &victim.scores));
            dataset_context.measure_classes(test, &scores)
        };
        let mut evidence = AttackEvidence {
            attacked: measure_classes(&after),
            clean: measure_classes(&before),
            class_cost: None,
            harm: measure_harm(&task, [&before, &after], test),
        };
        let mut defense_cost = None;
        if let Some(config) = &self.undefended_victims {
            let plain = train_clean_victims(config)?.models;
            evidence.class_cost = Some(ClassCost::new(&evidence.clean, measure_classes(&plain)));
            let plain = Score::new(&task, [&plain, &after], test);
            let edgeless = compute_accuracy_without_edges(
                graph,
                &self.split,
                classes,
                &context.with_stream("probe"),
            )?;
            defense_cost = Some(InjectDefenseCost {
                accuracy_without_defense: plain.accuracy_clean,
                target_accuracy_without_defense: plain.target_accuracy_clean,
                accuracy_without_edges: edgeless,
            });
        }
        let mut metrics = InjectMetrics {
            score,
            defense_cost,
            injected_nodes: injection.node_count(),
            injected_edges: poisoned.edge_count() - graph.edge_count(),
            budget: *budget,
            within_feature_budget: usage.is_within_feature_budget,
            stealth: Stealth::new(dataset_context.dataset, &poisoned, *base),
            validation: InjectValidation {
                target_accuracy: held_out.target_accuracy,
                target_drop: held_out.target_drop,
            },
            pictures: None,
            removed: None,
            judgement: Some(self.verdict_rules.judge(&evidence)),
            evidence: Some(evidence),
        };
        if self.pictures {
            let pictures = TsneProjections::new(
                dataset_context.dataset,
                &poisoned,
                *base,
                &context.with_stream("pictures").with_stage("drawing pictures"),
            )?;
            metrics.pictures = Some(pictures);
        }
        let injected_labels = task.get_injected_labels(&injection);
        let injected = ("injected", (graph.nodes()..poisoned.nodes()).collect());
        let mut artifacts = vec![
            Artifact::Graph(dataset_context.dataset.clone()),
            Artifact::Split(
                self.split.clone(),
                vec![injected, ("flipped", flipped)],
                vec![("target_class", *target), ("base_class", *base)],
            ),
            Artifact::Poisoned(dataset_context.dataset.with_graph(poisoned, &injected_labels)),
        ];
        artifacts.extend(victims.classifier.as_encoder().cloned().map(Artifact::Encoder));
        artifacts.push(Artifact::Classifier(victims.classifier.head));
        if let Some(removed) = &victims.data.removed_nodes {
            let removed_injected = removed.iter().filter(|&&node| node >= graph.nodes()).count();
            let removed_honest = removed.len() - removed_injected;
            metrics.removed = Some(RemovedNodeCounts { removed_injected, removed_honest });
            let cleaned = dataset_context.dataset.with_graph(victims.data.graph, &injected_labels);
            artifacts.push(Artifact::Cleaned(cleaned.with_label(removed, None)));
        }
        Ok(PlanOutput::new(Metrics::Inject(metrics.into()), artifacts))
    }
}
