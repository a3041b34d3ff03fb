//! TDGIA: *Effective Injection Attacks on Graph Neural Networks* (Zou et al., KDD 2021), as the Graph
//! Robustness Benchmark implements it.
//!
//! Nodes are injected in five batches. A batch is joined to the victims with the highest
//! (p + 2) (0.9 / d + 0.1 / √(d b)), where p is the probability of the clean prediction, d the degree
//! plus 1 and b a new node's degree. Adam then minimises the mean of max(0, 4 − cross-entropy)² over
//! z, where a feature is the middle of its interval plus sin z times half its width.
//!
//! Departures: each new node is joined to victims of one class as far as possible, earlier batches
//! are optimised again with each later one, and the scores are scaled as for PRBCD. Rows that must
//! look real take the steps of `rows.rs` instead.

use ingraft_tensor::{Adam, Matrix, Seed, Tensor, find_top_k_indices};

use super::damage::{Damage, DamageKind};
use super::get_part_size;
use super::rows::{RowSearch, get_row_constraint, repeat_default_row};
use crate::attack::AttackMethod;
use crate::graph::{FeatureRange, Graph, Injection, Perturbation};
use crate::threat::{
    GraphEvasion, GraphEvasionInput, PerturbationBudget, PerturbationSize, RowConstraint,
};
use crate::{Result, RunContext};

const BATCH_COUNT: usize = 5;
const LEARNING_RATE: f32 = 0.03;

pub(crate) struct Tdgia {
    /// The steps for each batch.
    pub step_count: usize,
}

/// The edges of further new nodes with these `degrees`, after `injection`.
fn choose_edges(
    input: &GraphEvasionInput,
    injection: &Injection,
    degrees: &[usize],
) -> Result<Vec<(usize, usize)>> {
    let (graph, victims) = (input.data.graph.apply_injection(injection), input.victims);
    let scores = Tensor::from(input.score_perturbation(&injection.clone().into())?);
    let probabilities = scores.log_softmax().exp().into_matrix();
    let priorities = Vec::from_iter(victims.iter().enumerate().map(|(index, (node, class))| {
        let degree = 1.0 + graph.get_degree(node) as f32;
        (probabilities[(index, class)] + 2.0)
            * (0.9 / degree + 0.1 / (degree * degrees[0].max(1) as f32).sqrt())
    }));
    let mut chosen = find_top_k_indices(&priorities, degrees.iter().sum());
    chosen.sort_by_key(|&index| victims.classes[index]);
    let mut ends = chosen.iter().cycle().map(|&index| victims.nodes[index]);
    let mut edges = Vec::new();
    for (&degree, node) in degrees.iter().zip(graph.nodes()..) {
        edges.extend(ends.by_ref().take(degree.min(chosen.len())).map(|end| (end, node)));
    }
    Ok(edges)
}

/// Appends rows to `injection` until it has `node_count`, and optimises all of them within `range`.
fn ascend_angles(
    search: &RowSearch,
    injection: &mut Injection,
    (node_count, range): (usize, &FeatureRange),
    seed: Seed,
) -> Result<()> {
    let get_interval = |column: usize| {
        (
            f32::midpoint(range.low[column], range.high[column]),
            (range.high[column] - range.low[column]) / 2.0,
        )
    };
    let mut angles = Matrix::draw_uniform(node_count, range.low.len(), 1.0, seed);
    for (row, values) in injection.features.iter_rows().enumerate() {
        for (column, value) in values.iter().enumerate() {
            let (middle, radius) = get_interval(column);
            angles[(row, column)] =
                ((value - middle) / radius.max(f32::MIN_POSITIVE)).clamp(-1.0, 1.0).asin();
        }
    }
    let convert_angles = |angles: &Matrix| {
        Matrix::from_fn(node_count, angles.cols(), |row, column| {
            let (middle, radius) = get_interval(column);
            (middle + radius * angles[(row, column)].sin())
                .clamp(range.low[column], range.high[column])
        })
    };
    injection.features = convert_angles(&angles);
    let mut adam = Adam::new(LEARNING_RATE);
    search.ascend_rows(injection, |_, _, gradient| {
        // Adam is invariant to the positive factor of each column's radius.
        let descent = gradient.zip(&angles, |slope, angle| -slope * angle.cos());
        adam.step_matrix(&mut angles, &descent);
        convert_angles(&angles)
    })
}

impl AttackMethod<GraphEvasion> for Tdgia {
    fn run_attack(&self, input: &GraphEvasionInput, context: &RunContext) -> Result<Perturbation> {
        let PerturbationSize { injected_nodes: node_count, injected_edges, .. } = input.budget.size;
        let degrees = Vec::from_iter(
            (0..node_count).map(|index| get_part_size(injected_edges, index, node_count)),
        );
        let damage = &Damage::new(DamageKind::SmoothCrossEntropy, input)?;
        let mut injection =
            Injection::new(Matrix::zeros(0, input.data.graph.features().cols()), Vec::new());
        for (index, degrees) in degrees.chunks(node_count.div_ceil(BATCH_COUNT).max(1)).enumerate()
        {
            let progress = &context.progress.with_stage(&format!("batch {}", index + 1));
            let search = RowSearch { damage, step_count: self.step_count, progress };
            let edges = choose_edges(input, &injection, degrees)?;
            injection.edges.extend(edges);
            match get_row_constraint(input.budget)? {
                RowConstraint::RealLooking(space) => {
                    injection.features = Matrix::stack_rows(&[
                        &injection.features,
                        &repeat_default_row(space, degrees.len()),
                    ]);
                    search.ascend_real_rows(&mut injection, space)?;
                }
                RowConstraint::Intervals(range) => {
                    let node_count = injection.node_count() + degrees.len();
                    ascend_angles(&search, &mut injection, (node_count, range), context.seed)?;
                }
            }
        }
        Ok(injection.into())
    }

    fn estimate_memory(&self, graph: &Graph, budget: &PerturbationBudget) -> usize {
        48 * budget.size.injected_nodes * graph.features().cols()
    }
}
