//! GRBCD: *Robustness of Graph Neural Networks at Scale* (Geisler et al., NeurIPS 2021).
//!
//! Each epoch draws a new block of pairs, and spends an equal part of the budget on those with the
//! largest gradient of the cross-entropy of the victims that are still correct.
//!
//! Departures: the block is drawn as for PRBCD, the scores are scaled in the same way, and no pair is
//! flipped back.

use std::collections::BTreeSet;

use ingraft_tensor::find_top_k_indices;

use super::block::{Block, estimate_block_memory};
use super::damage::{Damage, DamageKind};
use super::get_part_size;
use crate::attack::AttackMethod;
use crate::graph::{Graph, Perturbation};
use crate::threat::{GraphEvasion, GraphEvasionInput, PerturbationBudget};
use crate::{Result, RunContext};

pub(crate) struct Grbcd {
    pub epochs: usize,
    pub block_size: usize,
}

impl AttackMethod<GraphEvasion> for Grbcd {
    fn run_attack(&self, input: &GraphEvasionInput, context: &RunContext) -> Result<Perturbation> {
        let (budget, damage) =
            (input.budget.size.edge_flips, Damage::new(DamageKind::MaskedCrossEntropy, input)?);
        let (mut graph, mut flips) = (input.data.graph.clone(), BTreeSet::new());
        let epoch_count = self.epochs.min(budget);
        for epoch in context.progress.steps(epoch_count) {
            let epoch = epoch?;
            let (seed, count) =
                (context.seed.derive_step(epoch), get_part_size(budget, epoch, epoch_count));
            let block = Block::default().resample_pairs(
                &graph,
                &input.victims.nodes,
                self.block_size,
                seed,
            );
            let gradient = block.compute_gradient(&graph, &damage)?;
            let ranked = find_top_k_indices(gradient.as_slice(), count + flips.len()).into_iter();
            let candidates = ranked
                .filter(|&index| gradient[(index, 0)] > 0.0)
                .map(|index| block.get_pair(index));
            let chosen = Vec::from_iter(candidates.filter(|&pair| flips.insert(pair)).take(count));
            graph = graph.apply_edge_flips(&chosen);
        }
        Ok(Perturbation::from_edge_flips(&graph, Vec::from_iter(flips)))
    }

    fn estimate_memory(&self, graph: &Graph, _: &PerturbationBudget) -> usize {
        estimate_block_memory(graph, self.block_size)
    }
}
