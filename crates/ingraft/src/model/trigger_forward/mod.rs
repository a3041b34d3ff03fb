//! Embeds many victims, each as if it alone had a trigger node attached.
//!
//! The direct computation takes one pass over the graph for each victim. A trigger changes only a few
//! rows, so those are computed for all victims side by side. The result is exact and
//! differentiable, with respect to both the trigger and the weights.

mod overlay;
mod two_layer_gcn;

use std::sync::Arc;

use ingraft_tensor::{Device, DeviceError, Tensor};

use super::{Architecture, Encoder, EncoderConfig, TriggerLayout};
use crate::graph::Graph;
use overlay::Overlay;
use two_layer_gcn::TwoLayerGcn;

/// How many trigger nodes a victim of a given degree gets.
pub type TriggerCountFn = fn(usize) -> usize;

/// The victims' neighbourhoods, prepared for any encoder of one configuration.
pub(crate) struct TriggerEmbedder(Method);

enum Method {
    ClosedForm(Box<TwoLayerGcn>),
    Overlays(Vec<Arc<Overlay>>),
}

impl TriggerEmbedder {
    pub fn new(
        config: &EncoderConfig,
        graph: &Graph,
        victims: &[usize],
        copies: TriggerCountFn,
    ) -> Self {
        Self::from_layout(config, graph, victims, TriggerLayout::Copies(copies))
    }

    pub fn from_layout(
        config: &EncoderConfig,
        graph: &Graph,
        victims: &[usize],
        layout: TriggerLayout,
    ) -> Self {
        Self(
            if config.architecture == Architecture::Gcn
                && config.widths.len() == 2
                && !config.gnnguard
            {
                Method::ClosedForm(Box::new(TwoLayerGcn::new(config, graph, victims, layout)))
            } else {
                Method::Overlays(Overlay::build_batches(
                    config,
                    graph,
                    victims,
                    layout,
                    overlay::MAX_BATCH_ARCS,
                ))
            },
        )
    }

    /// Moves its constant rows to `device`.
    pub fn move_to(self, device: Device) -> Result<Self, DeviceError> {
        Ok(Self(match self.0 {
            Method::ClosedForm(plan) => Method::ClosedForm(Box::new(plan.move_to(device)?)),
            Method::Overlays(batches) => {
                let move_batch = |batch: Arc<Overlay>| {
                    Overlay::move_to(Arc::unwrap_or_clone(batch), device).map(Arc::new)
                };
                Method::Overlays(batches.into_iter().map(move_batch).collect::<Result<_, _>>()?)
            }
        }))
    }

    /// Does the work that no trigger affects, and returns the function from trigger rows to the
    /// victims' embeddings. It takes the rows that its [`TriggerLayout`] describes.
    pub fn bind_encoder<'a>(&self, encoder: &'a Encoder) -> impl Fn(&Tensor) -> Tensor + use<'a> {
        let embed: Box<dyn Fn(Tensor) -> Tensor> = match &self.0 {
            Method::ClosedForm(plan) => Box::new(plan.bind_encoder(encoder)),
            Method::Overlays(batches) => {
                let batches = batches.clone();
                Box::new(move |rows| overlay::embed_batches(&batches, encoder, rows))
            }
        };
        move |rows| embed(encoder.config().input_scaling.apply_to_rows(rows))
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;
    use ingraft_tensor::{Matrix, Module, Precision, Seed};

    use super::*;
    use crate::graph::{Injection, Recipe};
    use crate::model::{Activation, Heads, Input, InputScaling, MessagePassingPlan};

    const COPIES: TriggerLayout = TriggerLayout::Copies(|degree| 1 + degree / 4);

    /// One whole graph for each victim.
    fn embed_on_full_graphs(
        encoder: &Encoder,
        graph: &Graph,
        victims: &[usize],
        layout: TriggerLayout,
        rows: &Tensor,
    ) -> Tensor {
        let (config, nodes) = (encoder.config(), graph.nodes());
        let embed = |(index, &victim): (usize, &usize)| {
            let copies = layout.count_nodes(graph.get_degree(victim));
            let owners = match layout {
                TriggerLayout::Copies(_) => vec![index; copies],
                TriggerLayout::Distinct(_) => Vec::from_iter(index * copies..(index + 1) * copies),
            };
            let edges = (0..copies).map(|copy| (victim, nodes + copy)).collect();
            let triggered =
                graph.apply_injection(&Injection::new(Matrix::zeros(copies, rows.cols()), edges));
            let trigger = Input::from_shared_rows(config.input_scaling.apply_to_rows(rows), owners);
            let input = Input::from(config.input_scaling.scale_features(graph.features()))
                .append_rows(trigger);
            encoder
                .forward(
                    &input,
                    &MessagePassingPlan::from_all_nodes(config, triggered.adjacency(), false),
                    None,
                )
                .gather_rows([victim])
        };
        Tensor::stack_rows(&victims.iter().enumerate().map(embed).collect::<Vec<_>>())
    }

    fn compare_with_full_graphs(
        config: &EncoderConfig,
        graph: &Graph,
        layout: TriggerLayout,
        row_count: usize,
    ) {
        let victims = [39, 3, 7, 8, 20, 21];
        let mut encoder = Encoder::new(config, 30, Seed::new(1)).unwrap();
        for (index, weight) in encoder.get_state().into_iter().enumerate() {
            *weight = weight.clone()
                + &Matrix::draw_uniform(
                    weight.rows(),
                    weight.cols(),
                    0.1,
                    Seed::new(2).derive_step(index),
                )
                .into();
        }
        let mut encoder = encoder.to_trainable(Precision::F32);
        let rows = Matrix::draw_uniform(row_count, 30, 1.0, Seed::new(3));
        let rows = Tensor::from(rows.map(|x| x.max(0.0))).variable(Precision::F32);

        let small_batches = TriggerEmbedder(Method::Overlays(Overlay::build_batches(
            config, graph, &victims, layout, 12,
        )));
        let embedders =
            [TriggerEmbedder::from_layout(config, graph, &victims, layout), small_batches];
        let mut results =
            Vec::from(embedders.map(|embedder| embedder.bind_encoder(&encoder)(&rows)));
        results.push(embed_on_full_graphs(&encoder, graph, &victims, layout, &rows));
        let mut flatten = |embeddings: Tensor| {
            let upstream = Matrix::draw_uniform(victims.len(), 4, 1.0, Seed::new(4));
            let (mut all, gradients) = (
                embeddings.matrix().as_slice().to_vec(),
                embeddings.backward_from(upstream).unwrap(),
            );
            let variables =
                encoder.parameters_mut().into_iter().map(|weight| &*weight).chain([&rows]);
            variables.for_each(|variable| all.extend(gradients.get(variable).unwrap().as_slice()));
            all
        };
        let expected = flatten(results.pop().unwrap());
        for actual in results {
            let error = flatten(actual)
                .iter()
                .zip(&expected)
                .fold(0.0, |max_error, (a, b)| (a - b).abs().max(max_error));
            assert!(error < 1e-4, "off by {error} for {config:?}");
        }
    }

    #[test]
    fn values_and_gradients_match_full_graph() {
        let dataset =
            Recipe { nodes: 40, degree: 3.0, features: 30, words: 5, ..Recipe::default() }
                .generate()
                .unwrap();
        let graph = dataset.graph().filter_arcs(|_, u, v| u != 39 && v != 39);
        for &architecture in Architecture::value_variants() {
            for widths in [vec![4], vec![6, 4], vec![6, 6, 4]] {
                for (gnnguard, scaled) in
                    [(false, false), (false, true), (true, false), (true, true)]
                {
                    let config = EncoderConfig {
                        architecture,
                        widths: widths.clone(),
                        heads: vec![Heads::Joined(2), Heads::Averaged(3), Heads::Joined(2)],
                        activation: Activation::Prelu,
                        final_activation: true,
                        slope_per_layer: scaled,
                        batch_norm_count: if scaled { widths.len() } else { 0 },
                        input_scaling: if scaled {
                            InputScaling::RowSum
                        } else {
                            InputScaling::None
                        },
                        gnnguard,
                    };
                    compare_with_full_graphs(&config, &graph, COPIES, if scaled { 6 } else { 1 });
                    compare_with_full_graphs(&config, &graph, TriggerLayout::Distinct(3), 18);
                }
            }
        }
    }
}
