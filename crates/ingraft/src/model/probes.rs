//! Checks that a model which we cannot read behaves as attacks and certificates assume.

use ingraft_tensor::{Matrix, Seed};

use super::NodeModel;
use crate::error::ensure;
use crate::graph::{Features, Graph, Injection, sample_indices};
use crate::{Error, Result};

/// The number of nodes that a probe tests.
const PROBED_NODE_COUNT: usize = 32;
/// The most nodes that the responsiveness probe attaches to one victim.
const MAX_TRIGGER_COPIES: usize = 64;
/// The rounding error that is allowed, as a fraction of the largest output.
pub(super) const RELATIVE_TOLERANCE: f32 = 1e-4;
/// How many times larger than the real features the outlier of the independence probe is.
const OUTLIER_SCALE: f32 = 1000.0;

pub(super) fn find_max_difference(first: Matrix, second: &Matrix) -> f32 {
    if first.shape() != second.shape() {
        return f32::INFINITY;
    }
    find_max_magnitude(&first.zip(second, |first, second| first - second))
}

pub(super) fn find_max_magnitude(values: &Matrix) -> f32 {
    values.as_slice().iter().fold(0.0, |max, value| value.abs().max(max))
}

/// The result of `attempt`, or `None` if the model does not support it, as it need not support a
/// subgraph or a gradient. A failure that does not repeat has another cause, and is returned.
pub(super) fn try_supported<T>(attempt: impl Fn() -> Result<T>) -> Result<Option<T>> {
    match attempt() {
        Err(error @ (Error::External(_) | Error::Invalid(_) | Error::Gradient(_))) => {
            attempt().map_or(Ok(None), |_| Err(error))
        }
        outcome => outcome.map(Some),
    }
}

/// Fails unless `model` is deterministic, and its output depends on the features of injected nodes.
/// One that caches the first graph that it saw would appear robust. Returns the output for `graph`.
pub(crate) fn check_responsiveness(
    model: &dyn NodeModel,
    name: &str,
    graph: &Graph,
) -> Result<Matrix> {
    let clean = model.forward_graph(graph)?;
    let noise = find_max_difference(model.forward_graph(graph)?.into_matrix(), clean.matrix());
    let tolerance = RELATIVE_TOLERANCE * find_max_magnitude(clean.matrix());
    ensure!(
        noise <= tolerance,
        Unresponsive,
        "model {name} is nondeterministic: two forward passes differ by {noise:.1e} \
         (tolerance {tolerance:.1e}); call model.eval()"
    );
    let victims = sample_indices(0..graph.nodes(), PROBED_NODE_COUNT, Seed::new(0));
    let attach_copies = |donors: Vec<usize>| {
        let pairs = victims.iter().zip(donors).flat_map(|(&victim, donor)| {
            let count = (2 * graph.get_degree(victim) + 2).min(MAX_TRIGGER_COPIES);
            std::iter::repeat_n((victim, donor), count)
        });
        let (hosts, donors): (Vec<_>, Vec<_>) = pairs.unzip();
        let edges = hosts.into_iter().zip(graph.nodes()..).collect();
        let injection = Injection::new(graph.features().dense_rows(&donors), edges);
        model.forward_nodes(&graph.apply_injection(&injection), &victims)
    };
    // A copy of the victim passes any similarity filter. The node with the most extreme output
    // moves even a model that returns only classes, and nearly always the same one.
    let deviations = (clean.clone() - &clean.mean_row()).into_matrix();
    let outlier = deviations.row_dots(&deviations).to_transposed().argmax_rows()[0];
    let with_copies = attach_copies(victims.clone())?.into_matrix();
    let with_outliers = attach_copies(vec![outlier; victims.len()])?;
    ensure!(
        find_max_difference(with_copies, with_outliers.matrix()) > (10.0 * noise).max(tolerance),
        Unresponsive,
        "the model {name} ignores injected nodes, so no attack would test it; have it read the \
         features and edges that it is given, with no layer that has cached=True"
    );
    Ok(clean.into_matrix())
}

/// Fails unless the output for each of `rows`, as a node without edges, is independent of the other
/// nodes. A layer that normalises over the whole graph couples them, and one injected node can then
/// move every output.
pub(crate) fn check_independence(model: &dyn NodeModel, rows: &Features) -> Result<()> {
    // Our encoders only pass messages.
    if model.as_encoder().is_some() {
        return Ok(());
    }
    let embed_isolated = |rows| {
        Ok::<_, crate::Error>(model.forward_graph(&Graph::from_features(rows))?.into_matrix())
    };
    let (together, all) = (embed_isolated(rows.clone())?, Vec::from_iter(0..rows.rows()));
    let subset = sample_indices(0..rows.rows(), PROBED_NODE_COUNT, Seed::new(0));
    let values = subset.iter().flat_map(|&node| rows.row(node));
    let scale = values.fold(1.0, |max, (_, value)| value.abs().max(max));
    let outlier = Matrix::from_value(1, rows.cols(), OUTLIER_SCALE * scale);
    let difference = f32::max(
        find_max_difference(
            embed_isolated(rows.append_rows(&outlier))?.select_rows(&all),
            &together,
        ),
        find_max_difference(
            embed_isolated(rows.select_rows(&subset))?,
            &together.select_rows(&subset),
        ),
    );
    let tolerance = RELATIVE_TOLERANCE * find_max_magnitude(&together);
    ensure!(
        difference <= tolerance,
        NotApplicable,
        "the model couples unconnected nodes: other nodes change a node's output by \
         {difference:.1e} (tolerance {tolerance:.1e}), so no certificate would hold; replace \
         layers that normalise over the graph, such as GraphNorm or LayerNorm(mode=\"graph\")"
    );
    Ok(())
}
