//! The sparse operator of each layer.
//!
//! If only some nodes' outputs are needed, each layer is restricted to the nodes that those outputs
//! depend on. The result is exactly that of the whole graph.

use std::sync::{Arc, OnceLock};

use ingraft_tensor::{Csr, Device, DeviceError, Tensor};

use super::gnnguard::GnnGuardState;
use super::{Architecture, EncoderConfig, Input};
use crate::graph::Graph;

/// The messages of one layer.
#[derive(Clone)]
pub(super) struct LayerAdjacency {
    /// Receivers by senders, with the architecture's normalisation.
    pub operator: Arc<Csr>,
    /// A value for each of its entries, in place of their own. At 0 the arc is dropped.
    pub values: Option<Tensor>,
    /// Selects the receivers from the senders.
    pub receivers: Arc<Csr>,
}

impl LayerAdjacency {
    /// Every node receives, and every node sends.
    pub fn from_all_nodes(architecture: Architecture, arcs: &Csr, loops: Option<&[f32]>) -> Self {
        let nodes = Vec::from_iter(0..arcs.rows());
        let operator = Arc::new(architecture.build_operator(arcs, loops, &nodes));
        Self {
            operator,
            values: None,
            receivers: Arc::new(Csr::from_selection(nodes.len(), nodes)),
        }
    }

    /// Only `receivers` receive. Also returns the senders, in ascending order.
    pub fn from_receivers(
        architecture: Architecture,
        arcs: &Csr,
        receivers: &[usize],
    ) -> (Self, Vec<usize>) {
        let operator = architecture.build_operator(arcs, None, receivers);
        let mut needed = vec![false; arcs.rows()];
        operator.indices().iter().for_each(|&sender| needed[sender as usize] = true);
        receivers.iter().for_each(|&receiver| needed[receiver] = true);
        let senders: Vec<usize> = (0..arcs.rows()).filter(|&node| needed[node]).collect();
        let mut position = vec![0; arcs.rows()];
        senders.iter().enumerate().for_each(|(index, &sender)| position[sender] = index);
        let adjacency = Self {
            operator: Arc::new(operator.move_columns(senders.len(), |sender| position[sender])),
            values: None,
            receivers: Arc::new(Csr::from_selection(
                senders.len(),
                receivers.iter().map(|&node| position[node]),
            )),
        };
        (adjacency, senders)
    }
}

/// The messages of every layer.
#[derive(Clone)]
pub(crate) struct MessagePassingPlan(AdjacencyMode);

#[derive(Clone)]
enum AdjacencyMode {
    Fixed(Vec<LayerAdjacency>),
    /// GNNGuard's weights depend on each layer's input, so they are computed during the pass.
    Guarded {
        guard: GnnGuardState,
        outputs: Option<Arc<Csr>>,
        /// Present until the first layer is taken, and shared by all passes.
        first_layer: Option<Arc<OnceLock<GuardedLayer>>>,
    },
}

/// GNNGuard's first layer for the sparse `rows` that each epoch of training repeats.
struct GuardedLayer {
    rows: Arc<Csr>,
    adjacency: LayerAdjacency,
    next_guard: GnnGuardState,
}

impl MessagePassingPlan {
    fn from_guard(guard: GnnGuardState, outputs: Option<Arc<Csr>>) -> Self {
        Self(AdjacencyMode::Guarded { guard, outputs, first_layer: Some(Arc::default()) })
    }

    /// The plan that embeds every node. `directed` says that some arcs lack their reverse.
    pub fn from_all_nodes(config: &EncoderConfig, arcs: &Arc<Csr>, directed: bool) -> Self {
        if config.gnnguard {
            Self::from_guard(GnnGuardState::new(arcs.clone(), directed), None)
        } else {
            Self::repeat_layer(
                LayerAdjacency::from_all_nodes(config.architecture, arcs, None),
                config.widths.len(),
            )
        }
    }

    /// The plan in which a node's own features count only if it receives no arc.
    pub fn without_loops(config: &EncoderConfig, arcs: &Csr) -> Self {
        let loops = Vec::from_iter(
            (0..arcs.rows()).map(|node| f32::from(arcs.get_row_range(node).is_empty())),
        );
        let adjacency = LayerAdjacency::from_all_nodes(config.architecture, arcs, Some(&loops));
        Self::repeat_layer(adjacency, config.widths.len())
    }

    pub(super) fn repeat_layer(adjacency: LayerAdjacency, layers: usize) -> Self {
        Self(AdjacencyMode::Fixed(vec![adjacency; layers]))
    }

    /// The plan that embeds `outputs`, and the nodes whose features it takes, in ascending order.
    pub fn from_outputs(
        config: &EncoderConfig,
        arcs: &Arc<Csr>,
        outputs: &[usize],
    ) -> (Self, Vec<usize>) {
        if config.gnnguard {
            let outputs = Some(Arc::new(Csr::from_selection(arcs.rows(), outputs.iter().copied())));
            let plan = Self::from_guard(GnnGuardState::new(arcs.clone(), false), outputs);
            return (plan, (0..arcs.rows()).collect());
        }
        let (mut adjacencies, mut nodes) = (Vec::new(), outputs.to_vec());
        for _ in &config.widths {
            let (adjacency, senders) =
                LayerAdjacency::from_receivers(config.architecture, arcs, &nodes);
            adjacencies.insert(0, adjacency);
            nodes = senders;
        }
        (Self(AdjacencyMode::Fixed(adjacencies)), nodes)
    }

    /// The next layer's messages, given its input. Each call consumes a layer.
    pub(super) fn take_next_layer(
        &mut self,
        architecture: Architecture,
        input: &Input,
    ) -> LayerAdjacency {
        match &mut self.0 {
            AdjacencyMode::Fixed(adjacencies) => adjacencies.remove(0),
            AdjacencyMode::Guarded { guard, first_layer, .. } => {
                let compute_adjacency = |guard: &mut GnnGuardState| {
                    let (arcs, loops) = guard.compute_weights(&input.copy_rows_to_host());
                    LayerAdjacency::from_all_nodes(architecture, &arcs, Some(&loops))
                };
                if let Some((cache, rows)) = first_layer.take().zip(input.as_sparse_rows()) {
                    if let Some(layer) = cache.get().filter(|layer| Arc::ptr_eq(&layer.rows, rows))
                    {
                        *guard = layer.next_guard.clone();
                        return layer.adjacency.clone();
                    }
                    // `get_or_init` could deadlock, as a thread that waits in a parallel product
                    // may start another pass.
                    let adjacency = compute_adjacency(guard);
                    _ = cache.set(GuardedLayer {
                        rows: rows.clone(),
                        adjacency: adjacency.clone(),
                        next_guard: guard.clone(),
                    });
                    return adjacency;
                }
                compute_adjacency(guard)
            }
        }
    }

    /// The requested rows of the last layer's output.
    pub(super) fn select_outputs(self, output: Tensor) -> Tensor {
        match self.0 {
            AdjacencyMode::Guarded { outputs: Some(outputs), .. } => outputs.matmul(&output),
            AdjacencyMode::Guarded { outputs: None, .. } | AdjacencyMode::Fixed(_) => output,
        }
    }
}

/// The receptive field of some nodes: all that an encoder needs to embed them.
pub(crate) struct ReceptiveField {
    pub input: Input,
    pub message_passing: MessagePassingPlan,
}

impl ReceptiveField {
    pub fn from_graph(config: &EncoderConfig, graph: &Graph) -> Self {
        Self {
            input: config.input_scaling.scale_features(graph.features()).into(),
            message_passing: MessagePassingPlan::from_all_nodes(config, graph.adjacency(), false),
        }
    }

    pub fn move_to(self, device: Device) -> Result<Self, DeviceError> {
        Ok(Self { input: self.input.move_to(device)?, ..self })
    }

    pub fn from_nodes(config: &EncoderConfig, graph: &Graph, nodes: &[usize]) -> Self {
        let (message_passing, sources) =
            MessagePassingPlan::from_outputs(config, graph.adjacency(), nodes);
        Self {
            input: config
                .input_scaling
                .scale_features(&graph.features().select_rows(&sources))
                .into(),
            message_passing,
        }
    }
}
