//! CCA-SSG: *From Canonical Correlation Analysis to Self-supervised Graph Neural Networks* (Zhang,
//! Wu, Yan, Wipf and Yu, NeurIPS 2021).
//!
//! With Z₁ and Z₂ the embeddings of the two views, each column standardised over the n nodes:
//!
//! ```text
//! L = −tr(Z₁ᵀZ₂)/n + γ (‖Z₁ᵀZ₁/n − I‖² + ‖Z₂ᵀZ₂/n − I‖²)
//! ```
//!
//! Departure: by default, feature rows are not divided by their sums.

use ingraft_tensor::Tensor;

use super::{Objective, ObjectiveConfig, TrainingStep};
use crate::model::Encoder;
use crate::{Result, RunContext};

/// The objective of CCA-SSG: invariance between the views, and decorrelation of the columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cca {
    /// The weight of the decorrelation term.
    pub gamma: f32,
}

impl ObjectiveConfig for Cca {
    fn create_objective(&self, _: &Encoder, _: &RunContext) -> Result<Box<dyn Objective>> {
        Ok(Box::new(*self))
    }
}

impl Objective for Cca {
    fn compute_loss(&mut self, encoder: &mut Encoder, step: &TrainingStep) -> Result<Tensor> {
        Ok(step.draw_views()?.embed_nodes(encoder)?.cca_loss(self.gamma))
    }
}
