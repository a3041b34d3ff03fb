//! An encoder's layers on a relaxed graph. At weights of 0 and 1 they equal the ordinary ones.
//!
//! GCN normalises by the weighted degrees, GraphSAGE divides by the weighted degree or by 1 if that
//! is larger, and GAT multiplies each term of its softmax by the weight.

use ingraft_tensor::{Matrix, Tensor};

use super::{RelaxedGraph, WeightedArcs, create_ones};
use crate::Result;
use crate::model::encoder::Layer;
use crate::model::gnnguard::THRESHOLD;
use crate::model::{Architecture, Dropout, Encoder, Input, InputScaling};

/// A layer that needs a value for each arc.
struct ArcLayer<'a> {
    arcs: &'a WeightedArcs,
    /// The weight of each arc, and 0 for a loop.
    weights: Tensor,
    /// The same for loops.
    loops: Tensor,
}

impl<'a> ArcLayer<'a> {
    /// GNNGuard's weights, as in `gnnguard.rs`. `presence` loses the arcs that this layer deletes.
    fn apply_gnnguard(arcs: &'a WeightedArcs, presence: &mut Tensor, input: &Input) -> Self {
        let cosines = input.copy_rows_to_host().normalize_rows().row_dots(&arcs.pattern);
        let cosines = Matrix::from_column(&cosines)
            .map(|cosine| if cosine >= THRESHOLD { cosine } else { 0.0 });
        *presence = presence.clone() * &cosines.clone().map(|cosine| (cosine > 0.0).into()).into();
        let (cosines, present) = (Tensor::from(cosines), presence.clone());
        let present_cosines = present.clone() * &cosines;
        // An arc is part of its sender's total in full, as it will be once it is flipped.
        let totals = arcs.gather_senders(&arcs.sum_at_receivers(&present_cosines))
            - &present_cosines
            + &cosines;
        let loops = arcs.sum_at_receivers(&present).add_scalar(1.0).recip().exp();
        Self {
            arcs,
            weights: (totals.clamp_min(THRESHOLD).recip() * &cosines).exp() * &present,
            loops: arcs.gather_receivers(&loops) * &arcs.loops,
        }
    }

    fn propagate_gcn(&self, messages: Tensor) -> Tensor {
        let weights = self.weights.clone() + &self.loops;
        let scales = self.arcs.sum_at_receivers(&weights).rsqrt();
        self.arcs.pattern.aggregate_messages(&weights, &(messages * &scales)) * &scales
    }
}

impl RelaxedGraph {
    /// The features of the old and the new nodes.
    pub(crate) fn create_input(&self, scaling: InputScaling) -> Input {
        let input = Input::from(scaling.scale_features(self.graph.features()));
        match self.new_rows.rows() {
            0 => input,
            _ => input.append_rows(scaling.apply_to_rows(&self.new_rows).into()),
        }
    }
}

impl Encoder {
    /// A row for each node of `graph`. `dropout` applies to the hidden layers.
    pub(crate) fn embed_relaxed(
        &self,
        graph: &RelaxedGraph,
        dropout: Option<Dropout>,
    ) -> Result<Tensor> {
        self.check_features(&graph.graph)?;
        let config = self.config();
        let has_arc_values = config.gnnguard || config.architecture == Architecture::Gat;
        let arcs = has_arc_values.then(|| WeightedArcs::new(graph));
        let mut guard = arcs.as_ref().map(|arcs| (arcs, arcs.weights.clone()));
        let degrees = graph.sum_messages(&create_ones(graph.count_nodes()))?;
        let (mut input, mut output) = (graph.create_input(config.input_scaling), degrees.clone());
        for (index, layer) in self.layers.iter().enumerate() {
            let arc_layer = guard.as_mut().map(|(arcs, presence)| match config.gnnguard {
                true => ArcLayer::apply_gnnguard(arcs, presence, &input),
                false => ArcLayer { arcs, weights: presence.clone(), loops: arcs.loops.clone() },
            });
            if let Some(Dropout { rate, seed }) = dropout.filter(|_| index > 0) {
                input = input.apply_dropout(rate, seed.derive_step(index));
            }
            let messages = input.matmul(&layer.get_linear().weight);
            let sums = match (layer, arc_layer, &guard) {
                (Layer::Gat(gat), _, Some((arcs, presence))) => {
                    gat.attend_weighted(&arcs.pattern, &(presence.clone() + &arcs.loops), &messages)
                }
                (Layer::Sage(sage), Some(ArcLayer { arcs, weights, .. }), _) => {
                    let scales = arcs.sum_at_receivers(&weights).clamp_min(1.0).recip();
                    arcs.pattern.aggregate_messages(&weights, &messages) * &scales
                        + &input.matmul(&sage.root)
                }
                (Layer::Sage(sage), None, _) => {
                    graph.sum_messages(&messages)? * &degrees.clone().clamp_min(1.0).recip()
                        + &input.matmul(&sage.root)
                }
                (_, Some(arc_layer), _) => arc_layer.propagate_gcn(messages),
                (_, None, _) => {
                    graph.propagate_gcn(&degrees.clone().add_scalar(1.0).rsqrt(), messages)?
                }
            };
            output = self.finish_layer(index, sums + &layer.get_linear().bias);
            input = output.clone().into();
        }
        Ok(output)
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::{Precision, Seed};

    use super::*;
    use crate::graph::{FeatureKind, Injection, Recipe};
    use crate::model::EncoderConfig;
    use crate::model::probes::find_max_difference;

    #[test]
    fn relaxed_layers_match_the_discrete_ones_and_finite_differences() {
        let recipe = Recipe {
            nodes: 40,
            features: 6,
            feature_kind: FeatureKind::Continuous,
            ..Recipe::default()
        };
        let graph = recipe.generate().unwrap().graph().clone();
        let mut pairs =
            Vec::from_iter(graph.iter_edges().step_by(9).chain((1..40).step_by(7).map(|v| (0, v))));
        pairs.extend([(3, 40), (5, 40), (5, 41), (40, 41)]);
        pairs.sort_unstable();
        pairs.dedup();
        let signs = Vec::from_iter(
            pairs.iter().map(|&(u, v)| if graph.has_edge(u, v) { -1.0 } else { 1.0 }),
        );
        let rows = graph.features().dense_rows(&[5, 3]);
        let relax = |changes: Tensor| {
            let pairs = pairs.iter().map(|&(u, v)| (u as u32, v as u32)).collect();
            RelaxedGraph::new(&graph, rows.clone().into(), pairs, changes).unwrap()
        };
        let flips = Vec::from_iter(pairs.iter().copied().step_by(2));
        let discrete = graph
            .apply_injection(&Injection::new(rows.clone(), Vec::new()))
            .apply_edge_flips(&flips);
        for architecture in [Architecture::Gcn, Architecture::Gat, Architecture::Sage] {
            for gnnguard in [false, true] {
                let config =
                    EncoderConfig { gnnguard, ..EncoderConfig::new(architecture, vec![8, 3]) };
                let encoder = Encoder::new(&config, 6, Seed::new(1)).unwrap();
                let embed = |changes: Tensor| encoder.embed_relaxed(&relax(changes), None).unwrap();
                let hard = Matrix::from_fn(pairs.len(), 1, |index, _| {
                    signs[index] * f32::from(index % 2 == 0)
                });
                let expected = encoder.embed_graph(&discrete).unwrap();
                let error =
                    find_max_difference(embed(hard.into()).into_matrix(), expected.matrix());
                assert!(error < 1e-4, "{architecture}, gnnguard {gnnguard}: {error}");

                // GNNGuard's cosines of hidden rows are constants, so only one layer is exact.
                let widths = if gnnguard { vec![3] } else { vec![8, 3] };
                let encoder =
                    Encoder::new(&EncoderConfig { widths, ..config }, 6, Seed::new(1)).unwrap();
                let weights = Tensor::from(Matrix::draw_uniform(42, 3, 1.0, Seed::new(2)));
                let compute_loss = |changes: &Tensor| {
                    encoder.embed_relaxed(&relax(changes.clone()), None).unwrap().dot(&weights)
                };
                let soft = Tensor::from(Matrix::from_column(&signs).map(|sign| 0.31 * sign))
                    .variable(Precision::F32);
                let gradient =
                    compute_loss(&soft).backward().unwrap().take_gradient(&soft).unwrap();
                for index in 0..pairs.len() {
                    let slopes = [2e-3, -2e-3].map(|step| {
                        let mut moved = soft.matrix().clone();
                        moved[(index, 0)] += step;
                        (compute_loss(&moved.into()).item() - compute_loss(&soft).item()) / step
                    });
                    // A step may cross a ReLU's kink, but only on one side.
                    let actual = gradient[(index, 0)];
                    assert!(
                        slopes.iter().any(|slope| (actual - slope).abs() < 0.02),
                        "{architecture}, gnnguard {gnnguard}: {actual}, not {slopes:?}"
                    );
                }
            }
        }
    }
}
