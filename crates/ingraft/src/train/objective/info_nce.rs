//! GRACE: *Deep Graph Contrastive Representation Learning* (Zhu et al. 2020), and GCA: *Graph
//! Contrastive Learning with Adaptive Augmentation* (Zhu et al., WWW 2021), which differs only in
//! its views.
//!
//! With zᵢ the unit projection of row i of both views' embeddings, and i′ the same node's row in the
//! other view:
//!
//! ```text
//! L = − mean over i of log(exp(zᵢ · zᵢ′ / τ) / Σ over j ≠ i of exp(zᵢ · zⱼ / τ))
//! ```
//!
//! Departures: by default, feature rows are not divided by their sums. With a `batch_size`, j runs
//! over one random batch of nodes.

use ingraft_tensor::{Module, Tensor};

use super::{Objective, ObjectiveConfig, TrainingStep};
use crate::error::ensure;
use crate::graph::shuffle_indices;
use crate::model::{Encoder, Mlp};
use crate::{Result, RunContext};

/// The objective of GRACE and GCA: each node against all others in both views, after a projector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InfoNce {
    /// The divisor τ of the similarities.
    pub temperature: f32,
    /// If set, a node's negatives come from a random batch of at most this many nodes.
    pub batch_size: Option<usize>,
}

struct InfoNceObjective {
    config: InfoNce,
    projector: Mlp,
}

impl ObjectiveConfig for InfoNce {
    fn create_objective(
        &self,
        encoder: &Encoder,
        context: &RunContext,
    ) -> Result<Box<dyn Objective>> {
        ensure!(self.batch_size != Some(0), Invalid, "InfoNCE's batch_size is 0; give at least 1");
        let widths = [encoder.get_output_width(); 3];
        let projector = Mlp::new(&widths, Tensor::elu, context.seed.stream("projector"));
        Ok(Box::new(InfoNceObjective { config: *self, projector }))
    }
}

impl Objective for InfoNceObjective {
    fn compute_loss(&mut self, encoder: &mut Encoder, step: &TrainingStep) -> Result<Tensor> {
        let InfoNce { temperature, batch_size } = self.config;
        let embeddings = step.draw_views()?.embed_nodes(encoder)?;
        let projections = self.projector.forward(&embeddings).normalize_rows();
        let node_count = embeddings.rows() / 2;
        let Some(batch_size) = batch_size.filter(|&size| size < node_count) else {
            return Ok(projections.info_nce(temperature));
        };
        let order = shuffle_indices(0..node_count, step.seed.stream("batches"));
        let batches = order.chunks(node_count.div_ceil(node_count.div_ceil(batch_size)));
        Ok(projections.info_nce_in_batches(temperature, &Vec::from_iter(batches)))
    }

    fn get_parameters(&mut self) -> Vec<&mut Tensor> {
        self.projector.parameters_mut()
    }
}
