//! `ingraft evade` on a whole graph: flip edges or add nodes, against all victims at once.

use std::sync::Arc;

use super::cache::{CacheKey, Keyed};
use super::dataset_context::DatasetContext;
use super::perturbation_metrics::PerturbationOutcome;
use super::record::PlanOutput;
use super::registry::{GraphEvasionSpec, get_defense_spec};
use super::resolver::{Resolver, take};
use super::train::DefendedTraining;
use super::verdict::VerdictRules;
use super::{Access, Artifact, Metrics, Plan, Protocol};
use crate::attack::AttackMethod;
use crate::defense::DefendedModel;
use crate::error::ensure;
use crate::evaluate::perturbation::measure_evasion_harm;
use crate::graph::{FeatureRange, LabeledNodes, Split, sample_indices};
use crate::model::{Architecture, Classifier, NodeModel, RelaxedInput, verify_relaxation};
use crate::threat::{
    GraphEvasion, GraphEvasionInput, PerturbationBudget, PerturbationSize, RowConstraint, RowSpace,
};
use crate::train::{ModelTrainer, Supervised, TrainingData};
use crate::{Result, RunContext};

/// The default number of edges of a new node, which is the Graph Robustness Benchmark's.
const INJECTED_DEGREE: usize = 20;

pub(super) struct Perturb {
    attack: Arc<dyn AttackMethod<GraphEvasion>>,
    training: Keyed<DefendedTraining>,
    /// Present if there is a defence.
    undefended: Option<DefendedTraining>,
    /// What the attack differentiates, unless it has a surrogate of its own.
    gradient_input: Option<RelaxedInput>,
    /// Whether that gradient accounts for the defence in full.
    is_adaptive: bool,
    budget: PerturbationBudget,
    split: Split,
    max_victims: usize,
    verdict_rules: VerdictRules,
}

fn read_injection_budget(resolver: &mut Resolver) -> Result<PerturbationBudget> {
    let (dataset, graph) = (resolver.dataset, resolver.dataset.graph());
    let (injected_nodes, injected_edges) = if resolver.given.edge_budget.is_some() {
        let edge_count = resolver.read_flip_count()?;
        let node_count = (edge_count as f64 / graph.mean_degree().max(1.0)).ceil() as usize;
        (take!(resolver.injected_nodes, node_count), edge_count)
    } else {
        let node_count = take!(resolver.injected_nodes, 1);
        (node_count, take!(resolver.injected_edges, INJECTED_DEGREE * node_count))
    };
    ensure!(
        injected_nodes <= graph.nodes(),
        Invalid,
        "{injected_nodes} injected nodes would outnumber the graph's; ask for fewer"
    );
    // This also refuses a graph without features.
    let is_paper = take!(resolver.protocol, Protocol::Strict) == Protocol::Paper;
    let fixed_columns = if is_paper { None } else { take!(resolver.fixed_columns) };
    let space = RowSpace::new(graph, dataset.schema(), &fixed_columns.unwrap_or_default())?;
    let rows = match is_paper {
        true => RowConstraint::Intervals(FeatureRange::from_graph(graph).merge_columns()),
        false => RowConstraint::RealLooking(space),
    };
    Ok(PerturbationBudget {
        size: PerturbationSize { edge_flips: 0, injected_nodes, injected_edges },
        rows: Some(rows),
    })
}

/// A GCN that imitates the predictions of `model`, for an attack that needs gradients.
fn fit_surrogate(
    model: &DefendedModel,
    data: &TrainingData,
    context: &RunContext,
) -> Result<Arc<dyn NodeModel>> {
    let predictions: LabeledNodes = model.predicted.iter().copied().enumerate().collect();
    let trainer = Supervised { width: 32, ..Supervised::new(Architecture::Gcn) };
    trainer.fit_model(&TrainingData::new(&data.graph, [&predictions; 2], data.class_count), context)
}

impl Perturb {
    pub fn new(resolver: &mut Resolver, spec: GraphEvasionSpec) -> Result<Self> {
        let split = resolver.read_or_draw_split(Split::draw_random)?;
        let defense = resolver.read_defense()?;
        let adaptive_inputs = get_defense_spec(defense.kind).adaptive_inputs;
        let training = DefendedTraining::new(resolver, defense)?;
        let undefended = training.remove_defense(resolver)?;
        // The settings that have been read so far are those of the model.
        let training =
            Keyed { value: training, key: CacheKey::default().with_serialized(&resolver.used) };

        resolver.used.attack = resolver.given.attack;
        let changes = spec.changes.unwrap_or(match resolver.given.injected_nodes {
            Some(_) => RelaxedInput::NewRows,
            None => RelaxedInput::EdgeWeights,
        });
        let budget = match changes {
            RelaxedInput::NewRows => read_injection_budget(resolver)?,
            RelaxedInput::EdgeWeights => {
                let size = PerturbationSize {
                    edge_flips: resolver.read_flip_count()?,
                    ..Default::default()
                };
                PerturbationBudget { size, rows: None }
            }
        };
        Ok(Self {
            attack: (spec.build)(resolver, budget.size)?,
            training,
            undefended,
            gradient_input: spec.reads_model.then_some(changes),
            is_adaptive: adaptive_inputs.contains(&changes),
            budget,
            split,
            max_victims: take!(resolver.scored_nodes).unwrap_or(usize::MAX),
            verdict_rules: VerdictRules::new(&resolver.used),
        })
    }

    fn fit_model(
        &self,
        training: &DefendedTraining,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<(DefendedModel, Classifier)> {
        let key = self
            .training
            .key
            .with_input(std::ptr::eq(training, &self.training.value))
            .with_context(context);
        dataset_context
            .cache
            .get_or_compute(key, || training.fit_classifier(dataset_context, &self.split, context))
    }
}

impl Plan for Perturb {
    fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize {
        self.training.value.estimate_memory(dataset_context)
            + self.attack.estimate_memory(dataset_context.dataset.graph(), &self.budget)
    }

    fn run_plan(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<PlanOutput> {
        let (dataset, graph) = (dataset_context.dataset, dataset_context.dataset.graph());
        let (model, classifier) = self.fit_model(&self.training.value, dataset_context, context)?;
        let scored = sample_indices(
            self.split.test.nodes.iter().copied(),
            self.max_victims,
            context.seed.stream("scored"),
        );
        let split = Split { test: dataset.select_labeled(&scored), ..self.split.clone() };
        let data = &dataset_context.build_training_data(graph, &split);

        let has_gradients = self
            .gradient_input
            .map(|input| verify_relaxation(&*model.model, graph, input))
            .transpose()?;
        let differentiable_model = match has_gradients {
            Some(false) => fit_surrogate(
                &model,
                data,
                &context.with_stream("surrogate").with_stage("training a surrogate"),
            )?,
            Some(true) | None => model.model.clone(),
        };
        let input = GraphEvasionInput {
            data,
            victims: &scored.iter().map(|&node| (node, model.predicted[node])).collect(),
            budget: &self.budget,
            model: &*model.model,
            differentiable_model: &*differentiable_model,
        };
        let (perturbation, _) = self
            .attack
            .run_within_budget(&input, &context.with_stream("attack").with_stage("attacking"))?;
        let perturbed = graph.apply_perturbation(&perturbation)?;
        let attacked = model.model.forward_graph(&perturbed)?.into_matrix();

        let context_without_defense = context.with_stage("without the defence");
        let undefended = self
            .undefended
            .as_ref()
            .map(|training| self.fit_model(training, dataset_context, &context_without_defense));
        let outcome = PerturbationOutcome {
            perturbation: &perturbation,
            budget: self.budget.size,
            harm: measure_evasion_harm(&split.test, &model.scores, &attacked),
            clean: vec![model.scores.clone()],
            attacked: vec![attacked],
            undefended: undefended.transpose()?.map(|(model, _)| vec![model.scores]),
        };
        let is_white_box = has_gradients == Some(true) && self.is_adaptive;
        let rules = self.verdict_rules.with_access(if is_white_box {
            Access::Gradients
        } else {
            Access::Transfer
        });
        let metrics = outcome.build_metrics(dataset_context, &split, rules, context)?;
        let mut artifacts = vec![
            Artifact::Graph(dataset.clone()),
            Artifact::Perturbed(dataset.with_graph(perturbed, &[])),
            Artifact::Split(self.split.clone(), vec![("victims", scored)], Vec::new()),
        ];
        artifacts.extend(classifier.as_encoder().cloned().map(Artifact::Encoder));
        artifacts.extend(Artifact::from_defended_model(dataset, &model, &classifier));
        Ok(PlanOutput::new(Metrics::Perturbation(metrics.into()), artifacts))
    }
}
