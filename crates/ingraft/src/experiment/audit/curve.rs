//! Success against budget, and the nodes that flip at the smallest budgets.

use serde::{Deserialize, Serialize};

use super::finding::AttackSummary;
use crate::evaluate::harm::Harm;
use crate::experiment::dataset_context::DatasetContext;
use crate::experiment::{Artifact, Job, Metrics, Run, Settings};
use crate::graph::Id;
use crate::workers::run_jobs;
use crate::{Error, Result, RunContext};

/// The number of smaller budgets that are tried, each half the one before.
pub(super) const SMALLER_BUDGET_COUNT: u32 = 4;
/// The most vulnerable nodes that are listed for each attack.
const MAX_LISTED_NODES: usize = 20;

/// An entry of an audit's `curves`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    /// The attack's name.
    pub name: String,
    /// What the budgets count.
    pub unit: String,
    /// The budgets, in ascending order.
    pub budgets: Vec<usize>,
    /// The harm at each, as in a verdict.
    pub harms: Vec<Option<f64>>,
    /// The test nodes that flip at the smallest budgets.
    pub weakest_nodes: Vec<VulnerableNode>,
}

/// A node that is easy to flip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VulnerableNode {
    /// Its name in the user's graph.
    pub id: Id,
    /// Its number of neighbours.
    pub degree: usize,
    /// The smallest budget at which it flips, as it does at every larger one that was tried.
    pub budget: usize,
}

fn list_flipped_nodes(run: &Run) -> Vec<usize> {
    let sets = run.artifacts.iter().flat_map(|artifact| {
        if let Artifact::Split(_, sets, _) = artifact { &sets[..] } else { &[] }
    });
    sets.filter(|set| set.0 == "flipped").flat_map(|set| set.1.clone()).collect()
}

impl Curve {
    /// Repeats `run` at smaller budgets.
    pub(super) fn new(
        dataset_context: &DatasetContext,
        name: &str,
        run: &Run,
        context: &RunContext,
    ) -> Result<Self> {
        let record = &run.record;
        let (unit, full_budget, injected_edges) = match record.parse_metrics()? {
            Metrics::Backdoor(metrics) => ("changed features", metrics.trigger_flips, None),
            Metrics::Inject(metrics) => {
                ("injected nodes", metrics.injected_nodes, Some(metrics.injected_edges))
            }
            Metrics::Train(_)
            | Metrics::Evade(_)
            | Metrics::Perturbation(_)
            | Metrics::Scan(_)
            | Metrics::Certify(_)
            | Metrics::Audit(_) => {
                return Err(Error::Invalid(format!("{name} has no budget that can be halved")));
            }
        };
        let mut budgets = Vec::from_iter(
            (0..=SMALLER_BUDGET_COUNT).rev().map(|halvings| full_budget >> halvings),
        );
        budgets.retain(|&budget| budget > 0);

        let run_at_budget = |budget: usize| {
            let mut settings = Settings { pictures: None, ..record.settings.clone() };
            if let Some(injected_edges) = injected_edges {
                let edges = injected_edges * budget / full_budget;
                settings.candidates = settings.candidates.map(|count| count * full_budget / budget);
                (settings.injected_nodes, settings.injected_edges) =
                    (Some(budget), Some(edges.max(1)));
            } else {
                settings.budget = Some(budget as f64 / dataset_context.summary.features as f64);
            }
            let smaller_run;
            let run = if budget == full_budget {
                run
            } else {
                let progress =
                    context.progress.with_stage(&format!("{name} at a budget of {budget}"));
                smaller_run =
                    Job::new(&settings, dataset_context)?.run_job(dataset_context, &progress)?;
                &smaller_run
            };
            let Harm { harm, victim_count, .. } = AttackSummary::new(&run.record)?.evidence.harm;
            Ok(((victim_count > 0).then_some(harm), list_flipped_nodes(run)))
        };
        let is_concurrent = context
            .is_concurrent(dataset_context.dataset.graph(), record.settings.runs_external_code());
        let (harms, flipped_sets): (_, Vec<_>) =
            run_jobs(budgets.iter().copied(), is_concurrent, run_at_budget)?.into_iter().unzip();

        let describe_node = |node: usize| {
            let flip_count = flipped_sets
                .iter()
                .rev()
                .take_while(|set| set.binary_search(&node).is_ok())
                .count();
            let degree = dataset_context.dataset.graph().get_degree(node);
            VulnerableNode {
                id: dataset_context.dataset.get_id(node),
                degree,
                budget: budgets[budgets.len() - flip_count],
            }
        };
        let mut weakest_nodes =
            Vec::from_iter(flipped_sets.last().into_iter().flatten().copied().map(describe_node));
        weakest_nodes.sort_by_key(|node| (node.budget, node.degree));
        weakest_nodes.truncate(MAX_LISTED_NODES);

        Ok(Self { name: name.to_owned(), unit: unit.to_owned(), budgets, harms, weakest_nodes })
    }
}
