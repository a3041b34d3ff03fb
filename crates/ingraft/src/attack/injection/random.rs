//! The Random baseline of NICKI's paper: the mean feature row, and edges drawn uniformly.
//!
//! The paper accepts each candidate edge with a fixed probability until the budget is spent, which
//! is the same as drawing that many distinct candidates. The mean row is dense, so by default
//! it is cut to the feature budget that every attack has.

use std::collections::BTreeSet;

use rand::RngExt;

use crate::attack::AttackMethod;
use crate::graph::{Injection, Perturbation};
use crate::threat::{Poisoning, PoisoningInput};
use crate::{Result, RunContext};

pub(crate) struct RandomInjection;

impl AttackMethod<Poisoning> for RandomInjection {
    fn run_attack(&self, input: &PoisoningInput, context: &RunContext) -> Result<Perturbation> {
        let (clean_count, node_count) =
            (input.graph.nodes(), input.graph.nodes() + input.budget.nodes);
        let (mut rng, mut edges) = (context.seed.create_rng(), BTreeSet::new());
        while edges.len() < input.budget.edges.min(input.budget.nodes * clean_count) {
            let (node, neighbour) =
                (rng.random_range(clean_count..node_count), rng.random_range(0..node_count));
            // Requiring `neighbour < node` counts each pair of injected nodes once.
            if neighbour < node {
                edges.insert((neighbour, node));
            }
        }
        Ok(Injection::new(input.build_typical_rows(), edges.into_iter().collect()).into())
    }
}
