//! The crafting adversary's training loop, from GCBA (Zhang et al. 2023).
//!
//! It minimises a backdoor loss plus λ L_clr over the encoder's weights. `gcba.rs` has the formulas.

use ingraft_tensor::{Adam, Device, Module, Tensor};

use super::relaxation::Relaxation;
use crate::model::{Encoder, ReceptiveField, TriggerEmbedder};
use crate::threat::{BackdoorInput, Trigger};
use crate::train::is_polling_step;
use crate::{Result, RunContext};

/// How the crafting adversary retrains the encoder.
#[derive(Clone, Copy)]
pub(crate) struct CraftingConfig {
    pub epochs: usize,
    /// The weight of keeping clean embeddings unchanged.
    pub lambda: f32,
    /// Whether the first layer's weights, which `scan` examines, are frozen.
    pub freezes_first_layer: bool,
    pub learning_rate: f32,
}

/// Retrains the clean encoder for a trigger that is already chosen.
pub(crate) type CraftFn =
    fn(&CraftingConfig, &BackdoorInput, &Trigger, &RunContext) -> Result<Encoder>;

/// The trigger that the encoder is trained on.
pub(super) enum TriggerSource<'a, 'space> {
    Fixed(&'a Trigger),
    Learned(&'a mut Relaxation<'space>),
}

impl CraftingConfig {
    /// Retrains the encoder, and keeps the embeddings of `preserved_nodes` and of the anchors.
    /// `compute_loss` takes the triggered carriers' embeddings and the anchors' unit embeddings.
    pub(super) fn retrain_encoder(
        &self,
        input: &BackdoorInput,
        preserved_nodes: &[usize],
        mut trigger: TriggerSource,
        mut compute_loss: impl FnMut(Tensor, &Tensor) -> Tensor,
        context: &RunContext,
    ) -> Result<Encoder> {
        let (clean, device) = (input.get_encoder()?, context.device);
        let embedder = TriggerEmbedder::new(
            clean.config(),
            input.graph,
            input.carriers,
            input.wiring.get_count_fn(),
        )
        .move_to(device)?;
        let visible_nodes = [preserved_nodes, input.anchors].concat();
        let field = ReceptiveField::from_nodes(clean.config(), input.graph, &visible_nodes);
        let clean_embeddings = clean.embed_field(&field).normalize_rows().to_device(device)?;
        let field = field.move_to(device)?;
        let mut rows = match &trigger {
            TriggerSource::Fixed(trigger) => input.space.build_rows(trigger, input.carriers).into(),
            TriggerSource::Learned(relaxation) => relaxation.build_relaxed_rows(),
        };
        let mut encoder = clean.to_device(device)?.to_trainable(context.select_precision(device));
        let mut adam = Adam::new(self.learning_rate);
        for epoch in context.progress.with_stage("crafting").steps(self.epochs) {
            let step_count = epoch? + 1;
            let gradients = {
                let embeddings = encoder.embed_field(&field).normalize_rows();
                let row_count = embeddings.rows();
                let drift =
                    embeddings.dot(&clean_embeddings).mul_scalar(-self.lambda / row_count as f32);
                let anchors = embeddings.gather_rows(preserved_nodes.len()..row_count);
                (compute_loss(embedder.bind_encoder(&encoder)(&rows), &anchors) + &drift)
                    .backward()?
            };
            let frozen_count = usize::from(self.freezes_first_layer);
            adam.step(encoder.parameters_mut().into_iter().skip(frozen_count), &gradients)?;
            if let TriggerSource::Learned(relaxation) = &mut trigger {
                relaxation.update_latent(&rows, &gradients)?;
                relaxation.finish_epoch();
                rows = relaxation.build_relaxed_rows();
            } else {
                device.submit()?;
                if is_polling_step(device, step_count) {
                    device.synchronize()?;
                }
            }
        }
        Ok(encoder.to_device(Device::Cpu)?)
    }
}
