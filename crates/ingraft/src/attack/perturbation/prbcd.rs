//! PRBCD: *Robustness of Graph Neural Networks at Scale* (Geisler et al., NeurIPS 2021).
//!
//! Projected gradient ascent on the weights p of a random block of pairs, with Σ p ≤ Δ, maximises
//! the mean of tanh(best wrong score − score of the clean prediction). Pairs of weight 0 are drawn
//! again after each epoch. The last fifth of the epochs refines the best block, which is then rounded.
//!
//! The schedule is PyTorch Geometric's. Departures: a pair has a victim as one end, existing edges
//! are drawn more often, the scores are scaled to a fixed median margin, the step grows with √Δ and
//! not with Δ, and roundings are ranked by the number of victims that they flip.

use super::block::{Block, estimate_block_memory};
use super::damage::{Damage, DamageKind};
use crate::attack::AttackMethod;
use crate::graph::{Graph, Perturbation};
use crate::threat::{GraphEvasion, GraphEvasionInput, PerturbationBudget};
use crate::{Result, RunContext};

/// The step size, in units of √(Δ m) / n for m edges and n nodes.
const STEP_FACTOR: f32 = 1100.0;
/// The random roundings of the best block.
const ROUNDING_COUNT: usize = 20;

pub(crate) struct Prbcd {
    pub epochs: usize,
    pub block_size: usize,
}

/// The most damaging rounding so far.
struct BestRounding<'a> {
    damage: &'a Damage<'a>,
    rank: f64,
    perturbation: Perturbation,
}

impl BestRounding<'_> {
    /// Keeps the pairs at `indices` of `block` if they are the best so far, and returns whether they are.
    fn try_rounding(&mut self, block: &Block, indices: Vec<usize>) -> Result<bool> {
        let flips = indices.into_iter().map(|index| block.get_pair(index)).collect();
        let perturbation = Perturbation::from_edge_flips(&self.damage.input.data.graph, flips);
        let rank = self.damage.rank_perturbation(&perturbation)?;
        let is_best = rank > self.rank;
        if is_best {
            (self.rank, self.perturbation) = (rank, perturbation);
        }
        Ok(is_best)
    }
}

impl AttackMethod<GraphEvasion> for Prbcd {
    fn run_attack(&self, input: &GraphEvasionInput, context: &RunContext) -> Result<Perturbation> {
        let (graph, budget) = (&input.data.graph, input.budget.size.edge_flips);
        let damage = &Damage::new(DamageKind::TanhMargin, input)?;
        let perturbation = Perturbation::from_edge_flips(graph, Vec::new());
        let mut best = BestRounding { damage, rank: f64::MIN, perturbation };
        let (mut block, mut best_block) = (Block::default(), Block::default());
        let resampling_epochs = self.epochs - self.epochs / 5;
        for epoch in context.progress.steps(self.epochs) {
            let epoch = epoch?;
            if epoch < resampling_epochs {
                let seed = context.seed.derive_step(epoch);
                block = block.resample_pairs(graph, &input.victims.nodes, self.block_size, seed);
            } else if epoch == resampling_epochs {
                block = best_block.clone();
            }
            let decay = (1.0 + epoch.saturating_sub(resampling_epochs) as f32).sqrt();
            let step_size = STEP_FACTOR * (budget as f32 * graph.edge_count() as f32).sqrt()
                / graph.nodes() as f32
                / decay;
            let gradient = block.compute_gradient(graph, damage)?;
            for (weight, slope) in block.weights.iter_mut().zip(gradient.as_slice()) {
                *weight += step_size * slope;
            }
            block.project_weights(budget);
            if best.try_rounding(&block, block.find_heaviest(budget))? {
                best_block = block.clone();
            }
        }
        let support = best_block.find_heaviest(usize::MAX);
        for rounding in context.with_stage("rounding").progress.steps(ROUNDING_COUNT) {
            let seed = context.seed.stream("rounding").derive_step(rounding?);
            let drawn = support
                .iter()
                .copied()
                .filter(|&index| seed.draw_uniform(index) < best_block.weights[index]);
            best.try_rounding(&best_block, drawn.take(budget).collect())?;
        }
        Ok(best.perturbation)
    }

    fn estimate_memory(&self, graph: &Graph, _: &PerturbationBudget) -> usize {
        estimate_block_memory(graph, self.block_size)
    }
}
