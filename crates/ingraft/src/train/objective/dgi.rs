//! DGI: *Deep Graph Infomax* (Veličković, Fedus, Hamilton, Liò, Bengio and Hjelm, ICLR 2019).
//!
//! With hᵢ the embeddings of the graph, h′ᵢ those of a copy whose feature rows are permuted, and
//! s = σ(mean of hᵢ):
//!
//! ```text
//! L = − mean over i of (log σ(hᵢᵀ W s + b) + log(1 − σ(h′ᵢᵀ W s + b))) / 2
//! ```
//!
//! Departures: W starts uniform on ±1/√width, as in PyTorch Geometric. The graph and its copy are
//! the two views, so `drop_edge` and `drop_feature` apply to them; both are 0 by default.

use std::sync::Arc;

use ingraft_tensor::{Csr, Matrix, Tensor};

use super::{Objective, ObjectiveConfig, TrainingStep};
use crate::model::{Encoder, Linear};
use crate::{Result, RunContext};

/// The objective of DGI: tell real nodes from corrupted ones by a summary of the whole graph.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dgi;

/// The bilinear score hᵀ W s + b.
struct Discriminator {
    weight: Tensor,
    bias: Tensor,
}

impl ObjectiveConfig for Dgi {
    fn create_objective(
        &self,
        encoder: &Encoder,
        context: &RunContext,
    ) -> Result<Box<dyn Objective>> {
        let width = encoder.get_output_width();
        let weight = Linear::new(width, width, context.seed.stream("discriminator")).weight;
        Ok(Box::new(Discriminator { weight, bias: Matrix::zeros(1, 1).into() }))
    }
}

impl Objective for Discriminator {
    fn compute_loss(&mut self, encoder: &mut Encoder, step: &TrainingStep) -> Result<Tensor> {
        let views = step.draw_views()?.shuffle_second_view(step.seed.stream("permutation"));
        let embeddings = views.embed_nodes(encoder)?;
        let node_count = embeddings.rows() / 2;
        // As a product, the mean of the first view needs no copy of its rows.
        let weights = (0..node_count).map(|node| (node, 1.0 / node_count as f32));
        let summary =
            Arc::new(Csr::from_rows(2 * node_count, [weights])).matmul(&embeddings).sigmoid();
        let scores = embeddings.matmul(&self.weight.matmul(&summary.transpose())) + &self.bias;
        // The binary cross-entropy of a score x is the cross-entropy of the logits (0, x), which
        // every device computes.
        let logits = scores.matmul(&Matrix::from_row(&[0.0, 1.0]).into());
        Ok(logits.cross_entropy(&[vec![1; node_count], vec![0; node_count]].concat()))
    }

    fn get_parameters(&mut self) -> Vec<&mut Tensor> {
        vec![&mut self.weight, &mut self.bias]
    }
}
