//! The general method, for any architecture and depth.
//!
//! Each victim gets private copies of the nodes around it that its trigger can change. A copy
//! receives from the other copies and from the clean nodes beyond them; no clean node receives from
//! a copy. One ordinary pass over this larger graph then gives every victim's triggered embedding.

use std::sync::Arc;

use ingraft_tensor::{Csr, CsrBuilder, Device, DeviceError, Module, Tensor};

use crate::graph::Graph;
use crate::model::{
    Architecture, Encoder, EncoderConfig, Input, MessagePassingPlan, TriggerLayout, gnnguard,
};

/// The arcs into copies at which a batch of victims is full.
pub(super) const MAX_BATCH_ARCS: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Overlay {
    message_passing: MessagePassingPlan,
    features: Input,
    /// For each trigger node, the index of its row.
    owners: Vec<usize>,
}

/// How far from a victim a row can both be changed by its trigger and matter to its embedding.
fn compute_radius(config: &EncoderConfig) -> usize {
    let layers = config.widths.len();
    match config.architecture {
        // A weight depends on its sender's other arcs, and a degree on weights, so a change travels
        // two hops in the first layer and up to three in each later one.
        _ if config.gnnguard && layers <= 2 => layers,
        _ if config.gnnguard => 3 * (layers - 1),
        // The victim's new degree reaches its neighbours a layer before its new row does.
        Architecture::Gcn => layers / 2,
        Architecture::Gat | Architecture::Sage => (layers - 1) / 2,
    }
}

impl Overlay {
    /// Overlays for consecutive runs of `victims`, each with little more than `max_arc_count`.
    pub fn build_batches(
        config: &EncoderConfig,
        graph: &Graph,
        victims: &[usize],
        layout: TriggerLayout,
        max_arc_count: usize,
    ) -> Vec<Arc<Self>> {
        let arcs = match config.gnnguard {
            // Arcs that the first layer deletes stay deleted, and need not be copied.
            true => Arc::new(gnnguard::select_similar_arcs(
                graph.adjacency(),
                &config.input_scaling.scale_features(graph.features()),
            )),
            false => graph.adjacency().clone(),
        };
        let (nodes, mut batches) = (graph.nodes(), Vec::new());
        let mut victims = victims.iter().copied().enumerate().peekable();
        let mut copy_of = vec![None; nodes];
        while victims.peek().is_some() {
            let (mut originals, mut senders) = (Vec::new(), Vec::<Vec<usize>>::new());
            let (mut outputs, mut triggers, mut size) = (Vec::new(), Vec::new(), 0);
            while let Some((position, victim)) = victims.next_if(|_| size < max_arc_count) {
                let first = originals.len();
                let mut frontier = first..first + 1;
                originals.push(victim);
                copy_of[victim] = Some(nodes + first);
                for _ in 0..compute_radius(config) {
                    for index in frontier.clone() {
                        for (neighbour, _) in arcs.row(originals[index]) {
                            copy_of[neighbour].get_or_insert_with(|| {
                                originals.push(neighbour);
                                nodes + originals.len() - 1
                            });
                        }
                    }
                    frontier = frontier.end..originals.len();
                }
                for &original in &originals[first..] {
                    senders.push(
                        arcs.row(original)
                            .map(|(sender, _)| copy_of[sender].unwrap_or(sender))
                            .collect(),
                    );
                    // A copy's own row costs about as much memory as this many arcs.
                    size += arcs.get_row_range(original).len() + 8;
                }
                originals[first..].iter().for_each(|&original| copy_of[original] = None);
                outputs.push(nodes + first);
                let count = layout.count_nodes(graph.get_degree(victim));
                triggers.extend((0..count).map(|offset| match layout {
                    TriggerLayout::Copies(_) => (position, first),
                    TriggerLayout::Distinct(_) => (position * count + offset, first),
                }));
            }

            let first_trigger = nodes + originals.len();
            for (index, &(_, copy)) in triggers.iter().enumerate() {
                senders[copy].push(first_trigger + index);
                senders.push(vec![nodes + copy]);
            }
            let mut all = CsrBuilder::new(nodes + senders.len(), arcs.nnz() + size);
            (0..nodes).for_each(|node| all.push_row(arcs.row(node)));
            senders.iter().for_each(|row| all.push_row(row.iter().map(|&sender| (sender, 1.0))));
            let all: Arc<Csr> = Arc::new(all.into_csr());

            let (message_passing, sources) =
                MessagePassingPlan::from_outputs(config, &all, &outputs);
            let real = sources.iter().filter(|&&node| node < first_trigger);
            let rows: Vec<usize> = real
                .map(|&node| if node < nodes { node } else { originals[node - nodes] })
                .collect();
            let features =
                config.input_scaling.scale_features(&graph.features().select_rows(&rows)).into();
            batches.push(Arc::new(Self {
                message_passing,
                features,
                owners: triggers.iter().map(|trigger| trigger.0).collect(),
            }));
        }
        batches
    }

    pub fn move_to(self, device: Device) -> Result<Self, DeviceError> {
        Ok(Self { features: self.features.move_to(device)?, ..self })
    }

    fn embed_victims(&self, encoder: &Encoder, rows: Tensor) -> Tensor {
        let input = self
            .features
            .clone()
            .append_rows(Input::from_shared_rows(rows, self.owners.iter().copied()));
        encoder.forward(&input, &self.message_passing, None)
    }
}

/// The victims' embeddings, with the activations of one batch in memory at a time.
pub(super) fn embed_batches(batches: &[Arc<Overlay>], encoder: &Encoder, rows: Tensor) -> Tensor {
    if let [only] = batches {
        return only.embed_victims(encoder, rows);
    }
    let inputs = [vec![rows], encoder.list_weights()].concat();
    let embed = |batch: &Arc<Overlay>| {
        let (batch, encoder) = (batch.clone(), encoder.to_frozen());
        Tensor::apply_checkpointed(&inputs, move |inputs| {
            batch.embed_victims(&encoder.with_weights(&inputs[1..]), inputs[0].clone())
        })
    };
    Tensor::stack_rows(&batches.iter().map(embed).collect::<Vec<_>>())
}
