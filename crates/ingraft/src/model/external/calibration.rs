//! Finds by experiment how far a model's outputs reach, and whether its gradients are right.

use ingraft_tensor::{Matrix, Precision, Seed, Tensor};

use super::ExternalModel;
use super::batches::{Field, OuterArcs, build_batches};
use crate::graph::{Graph, sample_indices};
use crate::model::probes::{
    RELATIVE_TOLERANCE, find_max_difference, find_max_magnitude, try_supported,
};
use crate::model::{Isolation, NodeModel, TriggerLayout, TriggerSites};
use crate::{Progress, Result};

const MAX_RADIUS: usize = 6;
/// A candidate field is tested on the first number of nodes, and if it passes, on the second.
const PROBED_NODE_COUNTS: [usize; 2] = [8, 512];
/// The mean size of a field, past which it saves too little: as a fraction of the graph, and in nodes.
const MAX_FIELD_FRACTION: f64 = 0.3;
const MAX_FIELD_NODES: f64 = 100_000.0;
/// The lengths of the finite-difference steps, as fractions of the rows' length.
const STEP_FRACTIONS: [f32; 2] = [1e-2, 1e-1];

impl ExternalModel {
    /// The smallest field whose outputs equal the `expected` ones of the whole `graph`.
    pub(super) fn find_field(&self, graph: &Graph, expected: &Matrix) -> Result<Option<Field>> {
        let tolerance = RELATIVE_TOLERANCE * find_max_magnitude(expected);
        let max_size = (MAX_FIELD_FRACTION * graph.nodes() as f64).min(MAX_FIELD_NODES);
        let fields = (1..=MAX_RADIUS).flat_map(|radius| {
            [OuterArcs::Inward, OuterArcs::BothWays, OuterArcs::All]
                .map(|outer_arcs| Field { radius, outer_arcs })
        });
        'fields: for field in fields {
            for count in PROBED_NODE_COUNTS {
                let sites = TriggerSites {
                    graph,
                    victims: &sample_indices(0..graph.nodes(), count, Seed::new(0)),
                    layout: TriggerLayout::Distinct(0),
                    isolation: Isolation::Exact,
                    progress: &Progress::default(),
                };
                let batches = build_batches(&self.translator, Some(field), &sites);
                let node_count: usize = batches.iter().map(|batch| batch.graph.node_count).sum();
                if node_count as f64 > max_size * sites.victims.len() as f64 {
                    return Ok(None);
                }
                let no_rows = Matrix::zeros(0, graph.features().cols()).into();
                let outcome = try_supported(|| self.run_batches(&batches, &sites, &no_rows))?;
                let Some(actual) = outcome.map(Tensor::into_matrix) else { return Ok(None) };
                if find_max_difference(actual, &expected.select_rows(sites.victims)) > tolerance {
                    continue 'fields;
                }
            }
            return Ok(Some(field));
        }
        Ok(None)
    }

    /// Whether the gradient of trigger rows exists, and predicts a finite difference. A model that
    /// rounds or detaches its input would otherwise appear robust.
    pub(super) fn verify_gradients(&self, graph: &Graph) -> Result<bool> {
        let victims = sample_indices(0..graph.nodes(), PROBED_NODE_COUNTS[0], Seed::new(0));
        let progress = Progress::default();
        let forward = self.prepare_trigger_forward(TriggerSites {
            graph,
            victims: &victims,
            layout: TriggerLayout::Distinct(1),
            isolation: Isolation::Joint,
            progress: &progress,
        })?;
        let rows = graph.features().dense_rows(&victims);
        let variable = Tensor::from(rows.clone()).variable(Precision::F32);
        let differentiate = || {
            let output = forward(&variable)?;
            let weights = Matrix::draw_uniform(output.rows(), output.cols(), 1.0, Seed::new(0));
            Ok((output.backward_from(weights.clone())?.take_gradient(&variable)?, weights))
        };
        let Some((gradient, weights)) = try_supported(differentiate)? else { return Ok(false) };
        let [slope, length] =
            [&gradient, &rows].map(|values| values.row_dots(values).sum_entries().sqrt());
        for fraction in STEP_FRACTIONS.into_iter().filter(|_| slope > 0.0) {
            let step = fraction * length.max(1.0);
            let [ahead, behind] = [step, -step].map(|step| {
                let moved =
                    rows.clone().zip(&gradient, |value, entry| value + step * entry / slope);
                forward(&moved.into())
                    .map(|output| output.matrix().row_dots(&weights).sum_entries())
            });
            if (0.3..3.0).contains(&((ahead? - behind?) / (2.0 * step * slope))) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
