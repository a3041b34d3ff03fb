//! Distributions and powers of the random walk on A + I.

use std::sync::Arc;

use ingraft_tensor::{Csr, Matrix};

use crate::defense::build_transitions;
use crate::graph::Graph;

#[derive(Clone, Debug)]
pub(super) struct Walk {
    /// P, the transition probabilities.
    pub transitions: Arc<Csr>,
    /// K
    pub steps: usize,
}

/// A sparse probability distribution over nodes.
pub(super) type NodeDistribution = Vec<(usize, f32)>;

impl Walk {
    pub fn new(graph: &Graph, steps: usize) -> Self {
        Self { transitions: build_transitions(graph), steps }
    }

    /// The number of transitions from `node`: its degree plus one.
    pub fn count_transitions(&self, node: usize) -> f32 {
        self.transitions.get_row_range(node).len() as f32
    }

    /// Pˢ · `values` for s from 0 to K.
    pub fn iter_powers(&self, values: Matrix) -> impl Iterator<Item = Matrix> {
        std::iter::successors(Some(values), |previous| {
            Some(self.transitions.multiply_dense(previous))
        })
        .take(self.steps + 1)
    }

    /// The mean of Pˢ · `values` for s from 1 to K.
    pub fn average_powers(&self, values: &Matrix) -> Matrix {
        let (fraction, zeros) =
            (1.0 / self.steps as f32, Matrix::zeros(values.rows(), values.cols()));
        self.iter_powers(values.clone())
            .skip(1)
            .fold(zeros, |mean, power| mean.zip(&power, move |mean, value| mean + fraction * value))
    }

    /// The distribution one step after `distribution`. `scratch` has a zero for each node, on entry
    /// and on return.
    pub fn advance_distribution(
        &self,
        distribution: &NodeDistribution,
        scratch: &mut [f32],
    ) -> NodeDistribution {
        let mut reached = Vec::new();
        for &(node, mass) in distribution {
            for (next, probability) in
                self.transitions.row(node).filter(|&(_, probability)| mass * probability > 0.0)
            {
                if scratch[next] == 0.0 {
                    reached.push(next);
                }
                scratch[next] += mass * probability;
            }
        }
        reached.into_iter().map(|node| (node, std::mem::take(&mut scratch[node]))).collect()
    }

    /// The distributions after 0 to `steps` steps from `start`.
    pub fn trace_distributions(
        &self,
        start: usize,
        steps: usize,
        scratch: &mut [f32],
    ) -> Vec<NodeDistribution> {
        let mut trace = vec![vec![(start, 1.0)]];
        (0..steps).for_each(|step| trace.push(self.advance_distribution(&trace[step], scratch)));
        trace
    }

    /// The probability of returning to `node` after each number of steps below K.
    ///
    /// The walk is reversible, so it is enough to follow it halfway.
    pub fn compute_return_probabilities(&self, node: usize, scratch: &mut [f32]) -> Vec<f32> {
        let trace = self.trace_distributions(node, self.steps / 2, scratch);
        let compute_return_probability = |steps: usize| {
            let (outbound, inbound) = (&trace[steps / 2], &trace[steps - steps / 2]);
            outbound.iter().for_each(|&(index, mass)| scratch[index] = mass);
            let probability: f32 = inbound
                .iter()
                .map(|&(index, mass)| scratch[index] * mass / self.count_transitions(index))
                .sum();
            outbound.iter().for_each(|&(index, _)| scratch[index] = 0.0);
            probability * self.count_transitions(node)
        };
        (0..self.steps).map(compute_return_probability).collect()
    }
}
