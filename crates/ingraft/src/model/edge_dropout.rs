//! Message passing through two views of a graph, drawn on the encoder's device.
//!
//! The CPU builds a smaller sparse matrix for each epoch. A GPU keeps one matrix with an entry for
//! every arc of both views, and draws only its values: 0 for an arc that is dropped.

use std::sync::Arc;

use ingraft_tensor::{Csr, CsrBuilder, Device, DeviceError, Matrix, Seed, Tensor};

use super::message_passing::LayerAdjacency;
use super::{Architecture, EncoderConfig, MessagePassingPlan};

pub(crate) struct DeviceEdgeDropout {
    architecture: Architecture,
    layer_count: usize,
    pattern: Arc<Csr>,
    /// For each view, the probability of dropping each arc.
    probabilities: [Matrix; 2],
    /// Selects for each entry its arc's draw. A loop gets the first of the ones after the draws.
    draw_selection: Csr,
    /// Selects for each entry its receiver, and its sender.
    end_selections: [Arc<Csr>; 2],
    identity: Arc<Csr>,
    ones: Tensor,
}

impl DeviceEdgeDropout {
    pub fn new(
        config: &EncoderConfig,
        arcs: &Csr,
        probabilities: &[Vec<f32>; 2],
        device: Device,
    ) -> Result<Self, DeviceError> {
        let (architecture, node_count) = (config.architecture, arcs.rows());
        let (mut pattern, mut draws) = (CsrBuilder::new(2 * node_count, 0), Vec::new());
        for (view, node) in (0..2).flat_map(|view| (0..node_count).map(move |node| (view, node))) {
            let self_loop = architecture.has_loops().then_some(node);
            let senders = arcs.row(node).map(|(sender, _)| sender).chain(self_loop);
            pattern.push_row(senders.map(|sender| (view * node_count + sender, 1.0)));
            draws.extend(arcs.get_row_range(node).map(|index| view * arcs.nnz() + index));
            draws.extend(self_loop.map(|_| 2 * arcs.nnz()));
        }
        let pattern = Arc::new(pattern.into_csr());
        let (receivers, senders): (Vec<_>, Vec<_>) =
            pattern.iter_entries().map(|(i, j, _)| (i, j)).unzip();
        let upload = |view: usize| Matrix::from_column(&probabilities[view]).to_device(device);
        let select = |nodes| Arc::new(Csr::from_selection(2 * node_count, nodes));
        Ok(Self {
            architecture,
            layer_count: config.widths.len(),
            probabilities: [upload(0)?, upload(1)?],
            draw_selection: Csr::from_selection(2 * arcs.nnz() + 2 * node_count, draws),
            end_selections: [receivers, senders].map(select),
            identity: select(Vec::from_iter(0..2 * node_count)),
            ones: Matrix::from_value(2 * node_count, 1, 1.0).to_device(device)?.into(),
            pattern,
        })
    }

    pub fn draw_plan(&self, seeds: [Seed; 2]) -> MessagePassingPlan {
        let [first, second] =
            [0, 1].map(|view| self.probabilities[view].draw_keep_mask(seeds[view]));
        let draws = Matrix::stack_rows(&[&first, &second, self.ones.matrix()]);
        let kept = Tensor::from(self.draw_selection.multiply_dense(&draws));
        let scales =
            self.architecture.compute_scales(self.pattern.aggregate_messages(&kept, &self.ones));
        let [at_receiver, at_sender] =
            [0, 1].map(|end| self.end_selections[end].matmul(&scales[end]));
        let values = Some(at_receiver * &at_sender * &kept);
        let (operator, receivers) = (self.pattern.clone(), self.identity.clone());
        MessagePassingPlan::repeat_layer(
            LayerAdjacency { operator, values, receivers },
            self.layer_count,
        )
    }
}
