//! Graph neural networks and the classifiers on top of them.
//!
//! An [`Encoder`] holds weights and nothing about any graph, so no cached adjacency can go stale
//! when an attack changes one. A forward pass takes an `Input` (feature rows) and a `MessagePassingPlan` (each
//! layer's sparse operator). Augmented views, receptive fields and triggered victims are all
//! just other inputs and plans.

mod batch_norm;
mod column_scale;
mod config;
mod conjugate_gradient;
mod dense_stack;
mod design_matrix;
mod edge_dropout;
mod encoder;
mod external;
mod gat;
mod gcn;
mod gnnguard;
mod import;
mod input;
mod linear;
mod message_passing;
mod node_model;
mod probes;
#[cfg(test)]
pub(crate) mod reference;
mod relaxed;
mod sage;
mod shared_field;
mod trigger_forward;
mod triggers;
mod weights;

pub(crate) use column_scale::check_column_scales;
pub use config::{Activation, Architecture, EncoderConfig, Heads, InputScaling};
pub(crate) use dense_stack::{
    DenseLayer, DenseStack, Nonlinearity, POINTWISE_ERROR, bound_sum_error,
};
pub(crate) use design_matrix::{DesignMatrix, Softmax};
pub(crate) use edge_dropout::DeviceEdgeDropout;
pub(crate) use encoder::Dropout;
pub use encoder::Encoder;
pub use external::{BindFn, Binding, FitFn, ModelFn, Query, QueryArc, QueryFn, QueryGraph, VjpFn};
pub(crate) use external::{ExternalInterface, ExternalModel, is_same_graph};
pub(crate) use gcn::{create_layer as create_gcn_layer, normalize_adjacency};
pub(crate) use gnnguard::{THRESHOLD as GNNGUARD_THRESHOLD, select_similar_arcs};
pub(crate) use import::check_feature_count;
pub use import::{Import, StateDict};
pub(crate) use input::Input;
pub use linear::Linear;
pub(crate) use linear::Mlp;
pub(crate) use message_passing::{MessagePassingPlan, ReceptiveField};
pub use node_model::{Capabilities, Classifier, NodeModel, Output};
pub(crate) use probes::{check_independence, check_responsiveness};
pub use relaxed::{NodePairs, RelaxedGraph};
pub(crate) use relaxed::{RelaxedInput, WeightedArcs, create_ones, verify_relaxation};
pub(crate) use shared_field::SharedField;
pub use trigger_forward::TriggerCountFn;
pub(crate) use trigger_forward::TriggerEmbedder;
pub use triggers::{Isolation, TriggerForward, TriggerLayout, TriggerSites};
pub(crate) use triggers::{classify_triggered, query_each_victim};
pub(crate) use weights::{Entry, write_entries};

use ingraft_tensor::{Matrix, Seed, Tensor};

/// Weights uniform on ±√(6 / (`fan_in` + `fan_out`)) (Glorot and Bengio 2010).
pub(crate) fn initialize_glorot(fan_in: usize, fan_out: usize, seed: Seed) -> Tensor {
    Matrix::draw_uniform(fan_in, fan_out, (6.0 / (fan_in + fan_out) as f32).sqrt(), seed).into()
}
