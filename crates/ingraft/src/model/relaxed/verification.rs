//! Tests by experiment whether an attack can rely on a model's relaxation. A model that ignores
//! edge weights, or counts an edge of weight 0, would otherwise appear robust.

use ingraft_tensor::{Matrix, Precision, Seed, Tensor};

use super::RelaxedGraph;
use crate::Result;
use crate::graph::{Graph, Injection, sample_indices};
use crate::model::NodeModel;
use crate::model::probes::{find_max_difference, find_max_magnitude, try_supported};

const PROBED_NODE_COUNT: usize = 16;
/// The largest error, as a fraction of the largest output.
const TOLERANCE: f32 = 2e-3;

/// The part of a [`RelaxedGraph`] that an attack differentiates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RelaxedInput {
    EdgeWeights,
    NewRows,
}

/// A relaxed graph with whole weights, its variable, and the graph that it stands for.
fn build_probe(graph: &Graph, input: RelaxedInput) -> Result<(RelaxedGraph, Tensor, Graph)> {
    let nodes = sample_indices(0..graph.nodes(), PROBED_NODE_COUNT, Seed::new(0));
    if input == RelaxedInput::NewRows {
        let rows = Tensor::from(graph.features().dense_rows(&nodes)).variable(Precision::F32);
        let edges = Vec::from_iter(nodes.into_iter().zip(graph.nodes()..));
        let relaxed = RelaxedGraph::from_injection(graph, rows.clone(), &edges)?;
        let discrete = graph.apply_injection(&Injection::new(rows.matrix().clone(), edges));
        return Ok((relaxed, rows, discrete));
    }
    let edges =
        nodes.iter().filter_map(|&u| graph.iter_neighbours(u).next().map(|v| (u.min(v), u.max(v))));
    let mut pairs = Vec::from_iter(edges.chain(nodes.array_windows().map(|&[u, v]| (u, v))));
    pairs.sort_unstable();
    pairs.dedup();
    let changes = Matrix::from_fn(pairs.len(), 1, |index, _| {
        let sign = if graph.has_edge(pairs[index].0, pairs[index].1) { -1.0 } else { 1.0 };
        if index % 2 == 0 { sign } else { 0.0 }
    });
    let changes = Tensor::from(changes).variable(Precision::F32);
    let discrete = graph.apply_edge_flips(&Vec::from_iter(pairs.iter().copied().step_by(2)));
    let pairs = pairs.into_iter().map(|(u, v)| (u as u32, v as u32)).collect();
    Ok((RelaxedGraph::from_pairs(graph, pairs, changes.clone())?, changes, discrete))
}

/// Whether `model` has a non-zero gradient of `input`, and its ordinary output at whole weights.
pub(crate) fn verify_relaxation(
    model: &dyn NodeModel,
    graph: &Graph,
    input: RelaxedInput,
) -> Result<bool> {
    let (relaxed, variable, discrete) = build_probe(graph, input)?;
    let expected = model.forward_graph(&discrete)?.into_matrix();
    let compare = || {
        let Some(output) = model.forward_relaxed(&relaxed)? else { return Ok(false) };
        let is_equal = output.shape() == expected.shape()
            && find_max_difference(output.matrix().clone(), &expected)
                <= TOLERANCE * find_max_magnitude(&expected);
        let weights = Matrix::draw_uniform(output.rows(), output.cols(), 1.0, Seed::new(0));
        let gradient = output.backward_from(weights)?.take_gradient(&variable)?;
        Ok(is_equal && find_max_magnitude(&gradient) > 0.0)
    };
    Ok(try_supported(compare)?.unwrap_or(false))
}
