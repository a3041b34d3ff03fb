//! PGD injection, as in the *Graph Robustness Benchmark* (Zheng et al., NeurIPS 2021).
//!
//! Each new node is joined to random victims. Steps along the sign of the gradient then maximise
//! the cross-entropy of the clean predictions, with each feature kept in its interval.
//!
//! Departures: a step is a fraction of the interval, the scores are scaled as for PRBCD, and the
//! best iterate is returned. Rows that must look real take the steps of `rows.rs` instead.

use ingraft_tensor::Matrix;

use super::damage::{Damage, DamageKind};
use super::get_part_size;
use super::rows::{RowSearch, get_row_constraint, repeat_default_row};
use crate::attack::AttackMethod;
use crate::graph::{Graph, Injection, Perturbation};
use crate::threat::{
    GraphEvasion, GraphEvasionInput, PerturbationBudget, PerturbationSize, RowConstraint,
};
use crate::{Result, RunContext};

const STEP_FRACTION: f32 = 0.01;

pub(crate) struct Pgd {
    pub step_count: usize,
}

impl AttackMethod<GraphEvasion> for Pgd {
    fn run_attack(&self, input: &GraphEvasionInput, context: &RunContext) -> Result<Perturbation> {
        let (graph, victims) = (&input.data.graph, &input.victims.nodes);
        let PerturbationSize { injected_nodes: node_count, injected_edges, .. } = input.budget.size;
        let mut rng = context.seed.create_rng();
        let edges = Vec::from_iter((0..node_count).flat_map(|index| {
            let degree = get_part_size(injected_edges, index, node_count).min(victims.len());
            let ends = rand::seq::index::sample(&mut rng, victims.len(), degree);
            ends.into_iter().map(move |end| (victims[end], graph.nodes() + index))
        }));
        let damage = &Damage::new(DamageKind::CrossEntropy, input)?;
        let search = RowSearch { damage, step_count: self.step_count, progress: &context.progress };
        let mut injection;
        match get_row_constraint(input.budget)? {
            RowConstraint::RealLooking(space) => {
                injection = Injection::new(repeat_default_row(space, node_count), edges);
                search.ascend_real_rows(&mut injection, space)?;
            }
            RowConstraint::Intervals(range) => {
                let zeros = Matrix::zeros(node_count, graph.features().cols());
                let noise = Matrix::draw_uniform(node_count, zeros.cols(), 1.0, context.seed);
                injection = Injection::new(
                    range.apply_sign_step(&zeros, &noise, 5.0 * STEP_FRACTION),
                    edges,
                );
                search.ascend_rows(&mut injection, |_, rows, gradient| {
                    range.apply_sign_step(rows, &gradient, STEP_FRACTION)
                })?;
            }
        }
        Ok(injection.into())
    }

    fn estimate_memory(&self, graph: &Graph, budget: &PerturbationBudget) -> usize {
        32 * budget.size.injected_nodes * graph.features().cols()
    }
}
