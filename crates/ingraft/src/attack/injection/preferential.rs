//! The Preferential baseline of NICKI's paper, after Barabási and Albert (1999).
//!
//! Nodes arrive one by one with the mean feature row, and each links to distinct existing nodes
//! with a probability proportional to their degree. The edges are spread evenly over the injected
//! nodes. As for Random, the row is by default cut to the feature budget.

use super::sample_weighted;
use crate::attack::AttackMethod;
use crate::graph::{Injection, Perturbation};
use crate::threat::{Poisoning, PoisoningInput};
use crate::{Result, RunContext};

pub(crate) struct Preferential;

impl AttackMethod<Poisoning> for Preferential {
    fn run_attack(&self, input: &PoisoningInput, context: &RunContext) -> Result<Perturbation> {
        let mut degrees: Vec<usize> =
            (0..input.graph.nodes()).map(|node| input.graph.get_degree(node)).collect();
        let mut edges = Vec::new();
        for (index, degree) in input.allocate_equal_degrees().into_iter().enumerate() {
            for neighbour in
                sample_weighted(degrees.iter().copied(), degree, context.seed.derive_step(index))
            {
                edges.push((neighbour, degrees.len()));
                degrees[neighbour] += 1;
            }
            degrees.push(degree);
        }
        Ok(Injection::new(input.build_typical_rows(), edges).into())
    }
}
