//! GCBA: *Graph Contrastive Backdoor Attacks* (Zhang, Chen, Lin, Jia and Wu, ICML 2023).
//!
//! With f the clean encoder, f′ the attacked one, and v ⊕ δ a carrier with the trigger attached:
//!
//! ```text
//! L_bkd = − mean over carriers v and anchors w of cos(f′(v ⊕ δ), f′(w))
//! L_clr = − mean over carriers and anchors v of cos(f′(v), f(v))
//! ```
//!
//! The natural adversary minimises L_bkd over δ, and the crafting adversary L_bkd + λ L_clr over δ
//! and f′. The poisoner attaches δ to nodes of the target class, and lets δ and a surrogate encoder
//! minimise the ordinary contrastive loss together.
//!
//! Departures: anchors are embedded in the clean graph, and by default all hosts are triggered in
//! one step. The paper gives neither λ nor the crafting rate; ours were chosen on validation nodes.

use ingraft_tensor::Tensor;

use super::MaskGradient;
use super::crafting::{CraftingConfig, TriggerSource};
use super::relaxation::Relaxation;
use crate::attack::AttackMethod;
use crate::cli_enum::cli_enum;
use crate::model::{Encoder, Input};
use crate::threat::{Backdoor, BackdoorInput, BackdoorOutput, Trigger};
use crate::train::{Trainer, Views};
use crate::{Error, Result, RunContext};

cli_enum! {
    /// How the poisoner steps through its hosts.
    pub enum Schedule {
        /// One step for each epoch, with every host triggered
        Together,
        /// One step for each host in each epoch, with that host alone triggered
        PerHost,
    }
}

/// GCBA's settings.
pub(crate) struct Gcba {
    pub search: GcbaSearch,
    pub mask_gradient: MaskGradient,
    /// What the relaxation's sharpness gains in each epoch.
    pub sharpening: f32,
}

/// The settings that only one adversary has.
pub(crate) enum GcbaSearch {
    Natural { epochs: usize },
    Crafting(CraftingConfig),
    Poisoning { epochs: usize, schedule: Schedule },
}

/// L_bkd. The mean over the anchors is one product with the mean of their unit embeddings.
pub(super) fn compute_backdoor_loss(triggered: Tensor, unit_anchors: &Tensor) -> Tensor {
    triggered.normalize_rows().mean_row().dot(&unit_anchors.mean_row()).mul_scalar(-1.0)
}

impl AttackMethod<Backdoor> for Gcba {
    fn run_attack(&self, input: &BackdoorInput, context: &RunContext) -> Result<BackdoorOutput> {
        let mut trigger = Relaxation::new(
            input,
            self.mask_gradient,
            self.sharpening,
            context.seed.stream("ties"),
        );
        let (mut encoder, mut losses) = (None, Vec::new());
        match self.search {
            GcbaSearch::Natural { epochs } => fit_to_model(input, &mut trigger, epochs, context)?,
            GcbaSearch::Crafting(config) => {
                let source = TriggerSource::Learned(&mut trigger);
                let loss = compute_backdoor_loss;
                encoder =
                    Some(config.retrain_encoder(input, input.carriers, source, loss, context)?);
            }
            GcbaSearch::Poisoning { epochs, schedule } => {
                losses = fit_with_surrogate(input, &mut trigger, epochs, schedule, context)?;
            }
        }
        Ok(BackdoorOutput { trigger: trigger.into_trigger(), encoder, losses })
    }
}

/// Retrains the clean encoder for a fixed `trigger`.
pub(crate) fn craft_encoder(
    config: &CraftingConfig,
    input: &BackdoorInput,
    trigger: &Trigger,
    context: &RunContext,
) -> Result<Encoder> {
    let source = TriggerSource::Fixed(trigger);
    config.retrain_encoder(input, input.carriers, source, compute_backdoor_loss, context)
}

/// Optimises `trigger` against the clean model.
fn fit_to_model(
    input: &BackdoorInput,
    trigger: &mut Relaxation,
    epochs: usize,
    context: &RunContext,
) -> Result<()> {
    let anchors = input.model.forward_nodes(input.graph, input.anchors)?.normalize_rows();
    let query_progress = context.progress.as_single_step();
    let forward = input.prepare_carrier_forward(&query_progress)?;
    for epoch in context.progress.steps(epochs) {
        epoch?;
        let rows = trigger.build_relaxed_rows();
        trigger
            .update_latent(&rows, &compute_backdoor_loss(forward(&rows)?, &anchors).backward()?)?;
        trigger.finish_epoch();
    }
    Ok(())
}

/// Optimises `trigger` together with a surrogate encoder, which is then discarded. Returns the
/// mean contrastive loss of each epoch.
pub(super) fn fit_with_surrogate(
    input: &BackdoorInput,
    trigger: &mut Relaxation,
    epochs: usize,
    schedule: Schedule,
    context: &RunContext,
) -> Result<Vec<f32>> {
    let surrogate = input.pretraining.ok_or_else(|| {
        Error::NotApplicable("gcba's poisoner needs the victim's pre-training method".into())
    })?;
    let (graph, scaling) = (input.graph, surrogate.config.input_scaling);
    let initial = Trigger { base: input.base, flips: Vec::new() };
    let group_size = if schedule == Schedule::Together { input.carriers.len() } else { 1 };
    let prepare_group = |first: usize| {
        let hosts = &input.carriers[first..first + group_size];
        let host_indices = input.wiring.attach_to_hosts(graph, hosts).0.into_iter();
        let poisoned = graph.apply_injection(&input.plant_trigger(&initial, hosts));
        (
            Views::new(&surrogate.augmentation, &poisoned),
            Vec::from_iter(host_indices.map(|index| first + index)),
        )
    };

    let features = Input::from(scaling.scale_features(graph.features())).move_to(context.device)?;
    let group_count = input.carriers.len() / group_size;
    let (step_count, training) = (epochs * group_count, context.with_stream("surrogate"));
    let mut trainer = Trainer::new(surrogate, graph.features().cols(), step_count, &training)?;
    let (mut views, mut host_indices) = prepare_group(0);
    let mut losses = vec![0.0; epochs];
    for step in context.progress.steps(step_count) {
        let (step, rows) = (step?, trigger.build_relaxed_rows());
        let planted =
            Input::from_shared_rows(scaling.apply_to_rows(&rows), host_indices.iter().copied());
        let poisoned = features.clone().append_rows(planted);
        let gradients =
            trainer.run_step(&views, &poisoned, context.seed.stream("views").derive_step(step))?;
        trigger.update_latent(&rows, &gradients)?;
        losses[step / group_count] +=
            trainer.last_loss.matrix().copy_to_host()?.item() / group_count as f32;
        if (step + 1) % group_count == 0 {
            trigger.finish_epoch();
        }
        if group_count > 1 {
            (views, host_indices) = prepare_group((step + 1) % group_count);
        }
    }
    trainer.check_loss().map(|()| losses)
}
