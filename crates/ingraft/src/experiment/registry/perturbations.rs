//! How the attacks on a whole graph are built from the settings.

use std::sync::Arc;

use super::Protocol;
use crate::Result;
use crate::attack::AttackMethod;
use crate::attack::perturbation::{grbcd, nettack, pgd, prbcd, tdgia};
use crate::attack::poisoning::{metattack, ugba};
use crate::error::ensure;
use crate::experiment::external::find_supplied;
use crate::experiment::perturbed_file::StoredFlips;
use crate::experiment::resolver::{Resolver, take};
use crate::graph::Split;
use crate::model::RelaxedInput;
use crate::threat::{EdgePoisoning, GraphEvasion, PerturbationSize, SubgraphBackdoor};

/// The default `edge_budget`.
pub(in crate::experiment) const EDGE_BUDGET: f64 = 0.05;
/// By default Metattack scores about this many pairs in all, but takes at least the minimum of steps.
const MAX_SCORED_PAIRS: usize = 5_000_000_000;
const MIN_META_STEPS: usize = 50;

type GraphEvasionBuilder =
    fn(&mut Resolver, PerturbationSize) -> Result<Arc<dyn AttackMethod<GraphEvasion>>>;
/// Also returns the budget of flips.
type EdgePoisoningBuilder =
    fn(&mut Resolver, &Split) -> Result<(Arc<dyn AttackMethod<EdgePoisoning>>, usize)>;

#[derive(Clone, Copy)]
pub(in crate::experiment) struct GraphEvasionSpec {
    pub build: GraphEvasionBuilder,
    /// What it changes. If absent, it adds nodes when `--injected-nodes` is given, and otherwise flips edges.
    pub changes: Option<RelaxedInput>,
    /// Whether it reads the model, and not only a surrogate of its own.
    pub reads_model: bool,
}

/// An attack of `poison`.
#[derive(Clone, Copy)]
pub(in crate::experiment) enum PoisonSpec {
    Edges(EdgePoisoningBuilder),
    Backdoor(fn(&mut Resolver) -> Arc<dyn AttackMethod<SubgraphBackdoor>>),
}

impl GraphEvasionSpec {
    const fn new(changes: RelaxedInput, build: GraphEvasionBuilder) -> Self {
        Self { build, changes: Some(changes), reads_model: true }
    }
}

pub(super) const PRBCD: GraphEvasionSpec =
    GraphEvasionSpec::new(RelaxedInput::EdgeWeights, |resolver, size| {
        let (epochs, block_size) = read_block_schedule(resolver, size)?;
        Ok(Arc::new(prbcd::Prbcd { epochs, block_size }))
    });
pub(super) const GRBCD: GraphEvasionSpec =
    GraphEvasionSpec::new(RelaxedInput::EdgeWeights, |resolver, size| {
        let (epochs, block_size) = read_block_schedule(resolver, size)?;
        Ok(Arc::new(grbcd::Grbcd { epochs, block_size }))
    });
pub(super) const NETTACK: GraphEvasionSpec = GraphEvasionSpec {
    reads_model: false,
    ..GraphEvasionSpec::new(RelaxedInput::EdgeWeights, |_, _| Ok(Arc::new(nettack::Nettack)))
};
pub(super) const PGD: GraphEvasionSpec =
    GraphEvasionSpec::new(RelaxedInput::NewRows, |resolver, _| {
        Ok(Arc::new(pgd::Pgd { step_count: read_row_steps(resolver, 60) }))
    });
pub(super) const TDGIA: GraphEvasionSpec =
    GraphEvasionSpec::new(RelaxedInput::NewRows, |resolver, _| {
        Ok(Arc::new(tdgia::Tdgia { step_count: read_row_steps(resolver, 15) }))
    });
pub(super) const CUSTOM: GraphEvasionSpec = GraphEvasionSpec {
    build: |resolver, _| {
        let name = take!(resolver.attack_name);
        find_supplied(&resolver.dataset_context.supplied.perturbations, "attack", &name)
    },
    changes: None,
    reads_model: true,
};

pub(super) const METATTACK: PoisonSpec = PoisonSpec::Edges(|resolver, split| {
    let flip_count = resolver.read_flip_count()?;
    let affordable =
        (MAX_SCORED_PAIRS / resolver.dataset.graph().count_pairs()).max(MIN_META_STEPS);
    let uses_cross_entropy = take!(resolver.protocol, Protocol::Strict) == Protocol::Paper;
    let step_count = take!(resolver.attack_epochs, flip_count.min(affordable));
    Ok((
        Arc::new(metattack::Metattack {
            step_count,
            uses_cross_entropy,
            train_count: split.train.nodes.len(),
        }),
        flip_count,
    ))
});
pub(super) const FILE: PoisonSpec = PoisonSpec::Edges(|resolver, _| {
    let (stored, flip_count) = StoredFlips::read_file(resolver)?;
    Ok((Arc::new(stored), flip_count))
});
pub(super) const UGBA: PoisonSpec = PoisonSpec::Backdoor(|resolver| {
    Arc::new(ugba::Ugba { epochs: take!(resolver.attack_epochs, 400) })
});

/// The epochs and the block size of PRBCD or GRBCD.
fn read_block_schedule(resolver: &mut Resolver, size: PerturbationSize) -> Result<(usize, usize)> {
    // With twice as many draws as pairs, few are missed.
    let max_size = 2 * resolver.dataset.graph().count_pairs();
    let epochs = take!(resolver.attack_epochs, 125);
    // A short search refines few pairs, so more candidates would only cost time.
    let default = (800 * epochs.min(125)).max(20 * size.edge_flips);
    let block_size = take!(resolver.block_size, default.min(max_size));
    ensure!(
        block_size >= 2 * size.edge_flips,
        Invalid,
        "--block-size is {block_size}; give at least twice the budget of {} flips",
        size.edge_flips
    );
    Ok((epochs, block_size))
}

/// The steps of a search for rows, whose `default` is that for rows which look real.
fn read_row_steps(resolver: &mut Resolver, default: usize) -> usize {
    take!(
        resolver.attack_epochs,
        if resolver.used.protocol == Some(Protocol::Paper) { 200 } else { default }
    )
}

impl Resolver<'_> {
    /// The number of edges that `--edge-budget` allows.
    pub fn read_flip_count(&mut self) -> Result<usize> {
        let (graph, fraction) = (self.dataset.graph(), take!(self.edge_budget, EDGE_BUDGET));
        let (edge_count, pair_count) = (graph.edge_count(), graph.count_pairs());
        // A product that should be whole may fall just short of it.
        let flip_count = (fraction * edge_count as f64 + 1e-9) as usize;
        let problem =
            format!("--edge-budget {fraction} of {edge_count} edges is {flip_count} flips");
        ensure!(
            flip_count <= pair_count,
            Invalid,
            "{problem}, and the graph has {pair_count} pairs of nodes; lower it"
        );
        ensure!(flip_count > 0, NotApplicable, "{problem}; raise it");
        Ok(flip_count)
    }
}
