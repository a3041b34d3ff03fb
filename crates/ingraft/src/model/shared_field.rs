//! The receptive fields of two node sets, with one pass through the first layer for both.
//!
//! The validation after a training step and the next training step use the same weights. If the first
//! layer has no dropout, its output serves both.

use std::sync::Arc;

use ingraft_tensor::{Csr, Tensor};

use super::{Architecture, Dropout, Encoder, EncoderConfig, MessagePassingPlan, ReceptiveField};
use crate::graph::Graph;

pub(crate) struct SharedField {
    /// The first layer's field for the hidden rows that either set needs.
    first_layer: ReceptiveField,
    /// For each set, the selection of its hidden rows, and the plan of the other layers.
    other_layers: [(Arc<Csr>, MessagePassingPlan); 2],
}

fn merge_sets([first, second]: [&Vec<usize>; 2]) -> Vec<usize> {
    let mut union = [&first[..], second].concat();
    union.sort();
    union.dedup();
    union
}

impl SharedField {
    /// The field of the training and the validation nodes, if sharing is exact and saves work.
    pub fn new(config: &EncoderConfig, graph: &Graph, sets: [&[usize]; 2]) -> Option<Self> {
        if config.gnnguard || config.architecture == Architecture::Gat {
            return None;
        }
        let keep_layers =
            |count| EncoderConfig { widths: config.widths[..count].into(), ..config.clone() };
        let (first_config, other_config) = (keep_layers(1), keep_layers(config.widths.len() - 1));
        let plans =
            sets.map(|set| MessagePassingPlan::from_outputs(&other_config, graph.adjacency(), set));
        let sources = plans.each_ref().map(|(_, nodes)| {
            MessagePassingPlan::from_outputs(&first_config, graph.adjacency(), nodes).1
        });
        // The backward pass covers the whole union too.
        if 2 * merge_sets(sources.each_ref()).len() >= 2 * sources[0].len() + sources[1].len() {
            return None;
        }
        let union = merge_sets(plans.each_ref().map(|(_, nodes)| nodes));
        let other_layers = plans.map(|(plan, nodes)| {
            let rows = nodes.iter().map(|node| union.partition_point(|other| other < node));
            (Arc::new(Csr::from_selection(union.len(), rows)), plan)
        });
        let first_layer = ReceptiveField::from_nodes(&first_config, graph, &union);
        Some(Self { first_layer, other_layers })
    }

    pub fn compute_hidden(&self, model: &Encoder) -> Tensor {
        let ReceptiveField { input, message_passing } = &self.first_layer;
        model.forward_layers(0..1, input, message_passing, None)
    }

    /// The outputs for the nodes of set `index`, from the result of `compute_hidden`.
    pub fn compute_outputs(
        &self,
        index: usize,
        model: &Encoder,
        hidden: &Tensor,
        dropout: Option<Dropout>,
    ) -> Tensor {
        let (selection, plan) = &self.other_layers[index];
        model.forward_layers(1..model.layers.len(), &selection.matmul(hidden).into(), plan, dropout)
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::{Module, Precision, Seed};

    use super::*;
    use crate::graph::Recipe;
    use crate::model::probes::find_max_difference;

    #[test]
    fn shared_layer_gives_the_outputs_and_gradients_of_separate_fields() {
        let dataset = Recipe { nodes: 80, ..Recipe::default() }.generate().unwrap();
        let (graph, sets) = (dataset.graph(), [0..20, 50..80].map(Vec::from_iter));
        let dropout = Some(Dropout { rate: 0.5, seed: Seed::new(1) });
        for architecture in [Architecture::Gcn, Architecture::Sage] {
            let config = EncoderConfig::new(architecture, vec![8, 3]);
            let model = Encoder::new(&config, graph.features().cols(), Seed::new(0)).unwrap();
            let model = model.to_trainable(Precision::F32);
            let shared = SharedField::new(&config, graph, [&sets[0], &sets[1]]).unwrap();
            for (index, nodes) in sets.iter().enumerate() {
                let field = ReceptiveField::from_nodes(&config, graph, nodes);
                let [actual, expected] = [
                    shared.compute_outputs(index, &model, &shared.compute_hidden(&model), dropout),
                    model.forward(&field.input, &field.message_passing, dropout),
                ]
                .map(|scores| {
                    let mut gradients = scores.dot(&scores).backward().unwrap();
                    gradients.take_gradient(&model.list_weights()[0]).unwrap()
                });
                assert!(find_max_difference(actual, &expected) < 1e-4, "{architecture}");
            }
        }
    }
}
