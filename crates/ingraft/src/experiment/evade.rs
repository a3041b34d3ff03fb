//! `ingraft evade`: attack a trained model at each of its victims.

use std::sync::Arc;

use super::dataset_context::DatasetContext;
use super::metrics::{EvadeMetrics, EvadeValidation, Metrics, TriggerCertificate, WeakVictim};
use super::record::PlanOutput;
use super::registry::{get_attack_spec, get_defense_spec};
use super::resolver::{Resolver, take};
use super::train::DefendedTraining;
use super::verdict::VerdictRules;
use super::{Access, Artifact, Attack, AttackEvidence, ModelAccess, Plan};
use crate::attack::AttackMethod;
use crate::defense::DefendedModel;
use crate::error::ensure;
use crate::evaluate::classes::{ClassCost, name_classes};
use crate::evaluate::evasion::EvasionEvaluator;
use crate::evaluate::harm::Harm;
use crate::graph::{Dataset, LabeledNodes, Split, compute_recalls, sample_indices};
use crate::model::NodeModel;
use crate::threat::{Evasion, EvasionBudget, EvasionInput, RowSpace, compute_target_margin};
use crate::{Result, RunContext};

/// The most new nodes on one victim.
const MAX_INJECTED_NODES: usize = 256;
/// The default number of victims, and that where each takes a call of the user's own code.
const MAX_VICTIMS: usize = 5000;
const MAX_EXTERNAL_VICTIMS: usize = 500;
/// The most flipped victims that the record lists.
const MAX_WEAKEST_NODES: usize = 10;
/// The most validation victims. They only rank the attacks of an audit.
const MAX_VALIDATION_VICTIMS: usize = 50;
/// The default query budget, and that behind a defence which takes a whole graph for each query.
const QUERY_BUDGET: usize = 200;
const DEFENDED_QUERY_BUDGET: usize = 20;

pub(super) struct Evade {
    attack: Arc<dyn AttackMethod<Evasion>>,
    training: DefendedTraining,
    /// Present if there is a defence.
    undefended: Option<DefendedTraining>,
    /// Its `max_queries` applies if the model has no gradients, or if `is_black_box`.
    budget: EvasionBudget,
    is_black_box: bool,
    split: Split,
    target: usize,
    victim_class: Option<usize>,
    max_victims: usize,
    verdict_rules: VerdictRules,
}

/// The target class, and any class that the victims are limited to.
fn read_classes(resolver: &mut Resolver) -> Result<(usize, Option<usize>)> {
    let dataset = resolver.dataset;
    let victim_class =
        take!(resolver.victim_class).map(|name| dataset.find_class(&name)).transpose()?;
    let mut defaults = resolver.preset.target.into_iter().chain(dataset.classes_by_size());
    let default = defaults.find(|&class| Some(class) != victim_class).unwrap_or(0);
    let target = resolver.read_target_class(default)?;
    ensure!(
        victim_class != Some(target),
        Invalid,
        "class {:?} is both the --target-class and the --victim-class; change one",
        dataset.classes()[target]
    );
    Ok((target, victim_class))
}

impl Evade {
    pub fn new(resolver: &mut Resolver) -> Result<Self> {
        let attack = take!(resolver.attack, Attack::Targeted);
        let build = get_attack_spec(attack)
            .evasion
            .ok_or_else(|| attack.create_command_error("an evasion"))?;
        let node_count = take!(resolver.injected_nodes, 1);
        ensure!(
            node_count <= MAX_INJECTED_NODES,
            Invalid,
            "--injected-nodes is {node_count}; a victim takes at most {MAX_INJECTED_NODES}"
        );
        let (dataset, fixed_columns) = (resolver.dataset, take!(resolver.fixed_columns));
        let space =
            RowSpace::new(dataset.graph(), dataset.schema(), &fixed_columns.unwrap_or_default())?;
        let (target, victim_class) = read_classes(resolver)?;
        let split = resolver.read_or_draw_split(Split::draw_random)?;

        let defense = resolver.read_defense()?;
        let may_hide_gradients = get_defense_spec(defense.kind).may_hide_gradients;
        let training = DefendedTraining::new(resolver, defense)?;
        // Reading the user's model has noted whether it has gradients.
        let access = resolver.used.model_access.or_else(|| take!(resolver.model_access));
        let is_black_box = access == Some(ModelAccess::Queries);
        let default_queries = if may_hide_gradients { DEFENDED_QUERY_BUDGET } else { QUERY_BUDGET };
        let max_queries = (is_black_box || may_hide_gradients)
            .then(|| take!(resolver.query_budget, default_queries));
        let is_external = resolver.used.runs_external_code();
        let default_victims = if is_external { MAX_EXTERNAL_VICTIMS } else { MAX_VICTIMS };
        Ok(Self {
            attack: build(resolver)?,
            undefended: training.remove_defense(resolver)?,
            training,
            budget: EvasionBudget { node_count, space, max_queries },
            is_black_box,
            split,
            target,
            victim_class,
            max_victims: take!(resolver.scored_nodes, default_victims),
            verdict_rules: VerdictRules::new(&resolver.used),
        })
    }

    /// Those of `nodes` that `model` classifies correctly, and that are of a victim's class.
    fn list_eligible_nodes(&self, model: &DefendedModel, nodes: &LabeledNodes) -> Vec<usize> {
        let eligible = nodes.filter_classes(|class| self.victim_class.unwrap_or(class) == class);
        let is_victim = |node, class| class != self.target && model.predicted[node] == class;
        eligible.iter().filter_map(|(node, class)| is_victim(node, class).then_some(node)).collect()
    }
}

/// The content of `nodes.csv`, for `victims` that `model` classifies correctly.
fn tabulate_victims(
    dataset: &Dataset,
    model: &DefendedModel,
    victims: &[usize],
    fewest: &[Option<usize>],
) -> Vec<Vec<String>> {
    let rows = victims.iter().zip(fewest).map(|(&node, fewest)| {
        let class = model.predicted[node];
        vec![
            dataset.get_id(node).to_string(),
            dataset.classes()[class].clone(),
            compute_target_margin(model.scores.row(node), class).to_string(),
            fewest.map(|count| count.to_string()).unwrap_or_default(),
        ]
    });
    let header = ["id", "class", "clean_margin", "fewest_nodes"].map(str::to_owned);
    [header.into()].into_iter().chain(rows).collect()
}

fn find_weakest_nodes(
    dataset: &Dataset,
    model: &DefendedModel,
    victims: &[usize],
    fewest: &[Option<usize>],
) -> Vec<WeakVictim> {
    let flipped = victims.iter().zip(fewest).filter_map(|(&node, &fewest)| {
        let class = model.predicted[node];
        Some(WeakVictim {
            fewest_nodes: fewest?,
            id: dataset.get_id(node),
            class: dataset.classes()[class].clone(),
            degree: dataset.graph().get_degree(node),
            // JSON has no infinity.
            clean_margin: compute_target_margin(model.scores.row(node), class).min(f32::MAX).into(),
        })
    });
    let mut weakest = Vec::from_iter(flipped);
    weakest.sort_by(|a, b| {
        a.fewest_nodes.cmp(&b.fewest_nodes).then(a.clean_margin.total_cmp(&b.clean_margin))
    });
    weakest.truncate(MAX_WEAKEST_NODES);
    weakest
}

impl Plan for Evade {
    fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize {
        let attack_memory =
            self.attack.estimate_memory(dataset_context.dataset.graph(), &self.budget);
        self.training.estimate_memory(dataset_context).max(attack_memory)
    }

    fn run_plan(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<PlanOutput> {
        let (dataset, Self { split, target, .. }) = (dataset_context.dataset, self);
        let (model, classifier) = self.training.fit_classifier(dataset_context, split, context)?;
        let (eligible, seed) =
            (self.list_eligible_nodes(&model, &split.test), context.seed.stream("scored"));
        let test_victims = sample_indices(eligible.iter().copied(), self.max_victims, seed);
        let validation_victims = sample_indices(
            self.list_eligible_nodes(&model, &split.validation),
            self.max_victims.min(MAX_VALIDATION_VICTIMS),
            seed,
        );
        let (victims, test_count) =
            ([&test_victims[..], &validation_victims].concat(), test_victims.len());

        let has_gradients = !self.is_black_box && model.model.get_capabilities().has_gradients;
        let max_queries = (!has_gradients).then(|| self.budget.max_queries.unwrap_or(QUERY_BUDGET));
        let budget = &EvasionBudget { max_queries, ..self.budget.clone() };
        let input = EvasionInput::new(
            &*model.model,
            (&model.graph, &model.scores),
            &victims,
            *target,
            budget,
            model.min_similarity,
        );
        let attack_context = context.with_stream("attack").with_stage("searching");
        let rows = self.attack.run_within_budget(&input, &attack_context)?.0.rows;
        let evaluator = EvasionEvaluator {
            model: &model,
            victims: &victims,
            rows: &rows,
            budget,
            target: *target,
            context: &context.with_stream("scoring").with_stage("scoring"),
        };
        let fewest = evaluator.find_fewest_nodes()?;
        let (fewest, validation_fewest) = fewest.split_at(test_count);
        let flipped = Vec::from_iter((0..test_count).filter(|&index| fewest[index].is_some()));
        let flipped_nodes = Vec::from_iter(flipped.iter().map(|&index| victims[index]));

        let compute_rate = |fewest: &[Option<usize>]| {
            let count = fewest.iter().flatten().count();
            (!fewest.is_empty()).then(|| count as f64 / fewest.len() as f64)
        };
        let (fr, accuracy_clean) =
            (compute_rate(fewest), split.test.compute_accuracy(&model.predicted));
        let lost_count = fr.unwrap_or(0.0) * eligible.len() as f64;
        let class_rates = compute_recalls(
            &dataset.select_labeled(&test_victims),
            dataset.classes().len(),
            |node, _| flipped_nodes.binary_search(&node).is_ok(),
        );
        let clean = dataset_context.measure_classes(&split.test, &[&model.scores]);
        let (mut accuracy_without_defense, mut class_cost) = (None, None);
        if let Some(training) = &self.undefended {
            let context = &context.with_stage("without the defence");
            let (undefended, _) = training.fit_classifier(dataset_context, split, context)?;
            let classes = dataset_context.measure_classes(&split.test, &[&undefended.scores]);
            accuracy_without_defense = split.test.compute_accuracy(&undefended.predicted);
            class_cost = Some(ClassCost::new(&clean, classes));
        }
        // Under a certificate, the worst of all rows counts in place of those that were found.
        let worst_flips = model.bound_flips(*target, &test_victims, budget.node_count);
        let harm = Harm::from_flips(
            &worst_flips.clone().unwrap_or_else(|| fewest.iter().map(Option::is_some).collect()),
        );
        let evidence = AttackEvidence { attacked: clean.clone(), clean, class_cost, harm };
        let access = if has_gradients { Access::Gradients } else { Access::Queries };
        let metrics = EvadeMetrics {
            fr,
            accuracy_clean,
            accuracy: accuracy_clean
                .map(|accuracy| (accuracy - lost_count / split.test.nodes.len() as f64).max(0.0)),
            victims: test_count,
            flipped: flipped.len(),
            fr_by_class: name_classes(dataset.classes(), class_rates),
            flipped_by_node_count: (1..=budget.node_count)
                .map(|count| fewest.iter().flatten().filter(|&&needed| needed <= count).count())
                .collect(),
            relied_columns: evaluator.find_relied_columns(&flipped, dataset.schema())?,
            weakest_nodes: find_weakest_nodes(dataset, &model, &test_victims, fewest),
            max_nonzeros: budget.space.get_max_nonzeros(),
            access,
            queries: max_queries.map(|_| input.get_max_query_count()),
            validation: EvadeValidation { fr: compute_rate(validation_fewest) },
            accuracy_without_defense,
            certificate: TriggerCertificate::new(
                &model,
                &split.test,
                worst_flips,
                budget.node_count,
                context,
            )?,
            judgement: self.verdict_rules.judge(&evidence),
            evidence,
        };

        let test_rows = rows.select_rows(&Vec::from_iter(0..test_count * budget.node_count));
        let sets = vec![("victims", test_victims.clone()), ("flipped", flipped_nodes)];
        let mut artifacts = vec![
            Artifact::Graph(dataset.with_graph(model.graph.clone(), &[])),
            Artifact::Split(split.clone(), sets, vec![("target_class", *target)]),
            Artifact::VictimTable(tabulate_victims(dataset, &model, &test_victims, fewest)),
            Artifact::Triggers(test_victims, Arc::new(test_rows)),
        ];
        artifacts.extend(classifier.as_encoder().cloned().map(Artifact::Encoder));
        artifacts.extend(Artifact::from_defended_model(dataset, &model, &classifier));
        Ok(PlanOutput::new(Metrics::Evade(metrics.into()), artifacts))
    }
}
