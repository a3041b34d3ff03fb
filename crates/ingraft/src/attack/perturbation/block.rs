//! A random block of candidate flips, each with a weight from 0 to 1 (Geisler et al. 2021).

use ingraft_tensor::{Matrix, Precision, Seed, Tensor, find_top_k_indices};
use rand::RngExt;
use rayon::prelude::*;

use super::damage::Damage;
use crate::Result;
use crate::graph::Graph;
use crate::model::{NodePairs, RelaxedGraph};

/// One draw in this many is an existing edge, which a uniform draw would almost never be.
const DRAWS_PER_EDGE: usize = 32;
const BISECTION_STEPS: usize = 30;

#[derive(Clone, Default)]
pub(super) struct Block {
    pairs: NodePairs,
    pub weights: Vec<f32>,
}

/// Roughly the bytes that an attack with `block_size` candidates takes on `graph`.
pub(super) fn estimate_block_memory(graph: &Graph, block_size: usize) -> usize {
    64 * (block_size + 2 * graph.edge_count()) + 1024 * graph.nodes()
}

impl Block {
    /// Keeps the heaviest pairs of non-zero weight, in at most half of `size`, and fills the rest with
    /// new draws of weight 0. One end of each draw is among `victims`.
    pub fn resample_pairs(
        &self,
        graph: &Graph,
        victims: &[usize],
        size: usize,
        seed: Seed,
    ) -> Self {
        let mut entries = Vec::with_capacity(size);
        let pack_pair = |u: usize, v: usize| (u.min(v) as u64) << 32 | u.max(v) as u64;
        for index in self.find_heaviest(size / 2) {
            let (u, v) = self.pairs[index];
            entries.push((pack_pair(u as usize, v as usize), self.weights[index]));
        }
        let mut rng = seed.create_rng();
        for draw in entries.len()..size {
            let u = victims[rng.random_range(0..victims.len())];
            let neighbours = &graph.adjacency().indices()[graph.adjacency().get_row_range(u)];
            let v = match draw % DRAWS_PER_EDGE == 0 && !neighbours.is_empty() {
                true => neighbours[rng.random_range(0..neighbours.len())] as usize,
                false => rng.random_range(0..graph.nodes()),
            };
            entries.extend((u != v).then(|| (pack_pair(u, v), 0.0)));
        }
        entries.par_sort_unstable_by_key(|entry| entry.0);
        // At most one of equal pairs has a weight.
        entries.dedup_by(|next, kept| {
            let is_equal = next.0 == kept.0;
            kept.1 += if is_equal { next.1 } else { 0.0 };
            is_equal
        });
        Self {
            pairs: entries.iter().map(|&(key, _)| ((key >> 32) as u32, key as u32)).collect(),
            weights: entries.iter().map(|entry| entry.1).collect(),
        }
    }

    /// The indices of the `count` largest weights that are not 0.
    pub fn find_heaviest(&self, count: usize) -> Vec<usize> {
        let support =
            Vec::from_iter((0..self.weights.len()).filter(|&index| self.weights[index] > 0.0));
        let weights = Vec::from_iter(support.iter().map(|&index| self.weights[index]));
        find_top_k_indices(&weights, count).into_iter().map(|rank| support[rank]).collect()
    }

    pub fn get_pair(&self, index: usize) -> (usize, usize) {
        (self.pairs[index].0 as usize, self.pairs[index].1 as usize)
    }

    /// The gradient of `damage` with respect to each weight, when the block is applied to `graph`.
    pub fn compute_gradient(&self, graph: &Graph, damage: &Damage) -> Result<Matrix> {
        let signs = Matrix::from_fn(self.pairs.len(), 1, |index, _| {
            let (u, v) = self.get_pair(index);
            if graph.has_edge(u, v) { -1.0 } else { 1.0 }
        });
        let weights = Tensor::from(Matrix::from_column(&self.weights)).variable(Precision::F32);
        let relaxed =
            RelaxedGraph::from_pairs(graph, self.pairs.clone(), weights.clone() * &signs.into())?;
        Ok(damage.compute_gradient(&relaxed, &weights)?.1)
    }

    /// Moves the weights to the nearest point at which each is from 0 to 1, and their sum is at most `budget`.
    pub fn project_weights(&mut self, budget: usize) {
        let mut positive =
            Vec::from_iter(self.weights.iter().copied().filter(|&weight| weight > 0.0));
        let is_over_budget = |weights: &[f32], shift: f32| {
            weights.iter().map(|weight| f64::from((weight - shift).clamp(0.0, 1.0))).sum::<f64>()
                > budget as f64
        };
        let (mut low, mut high) = (0.0, 0.0);
        if is_over_budget(&positive, 0.0) {
            high = positive.iter().copied().fold(0.0, f32::max);
            for _ in 0..BISECTION_STEPS {
                let middle = f32::midpoint(low, high);
                if is_over_budget(&positive, middle) {
                    low = middle;
                    positive.retain(|&weight| weight > low);
                } else {
                    high = middle;
                }
            }
        }
        self.weights.iter_mut().for_each(|weight| *weight = (*weight - high).clamp(0.0, 1.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn projection_matches_a_solution_by_hand() {
        let mut block = Block { weights: vec![2.5, 0.9, 0.7, 0.1, -1.0], ..Block::default() };
        block.project_weights(2);
        for (actual, expected) in block.weights.iter().zip([1.0, 0.6, 0.4, 0.0, 0.0]) {
            assert!((actual - expected).abs() < 1e-5, "{:?}", block.weights);
        }
        block.weights = vec![1.5, 0.25, -0.5];
        block.project_weights(2);
        assert_eq!(block.weights, [1.0, 0.25, 0.0]);
    }
}
