//! Backdoors in contrastively trained encoders.
//!
//! The trigger is one feature row. At test time it is put on a new node joined to a single victim,
//! which should then be classified as the target class. Adversaries differ in what they control
//! beforehand: the pre-training graph, the encoder's weights, or nothing.

use std::sync::OnceLock;

use ingraft_tensor::{Matrix, Seed};

use super::{BudgetUsage, ThreatModel, Trigger, TriggerBase, TriggerSpace, TriggerTopology};
use crate::cli_enum::cli_enum;
use crate::error::ensure;
use crate::graph::{Graph, Injection};
use crate::model::{
    Encoder, Isolation, Linear, NodeModel, TriggerForward, TriggerLayout, TriggerSites,
};
use crate::train::Pretraining;
use crate::{Error, Progress, Result};

cli_enum! {
    /// What a backdoor's author controls.
    pub enum Adversary {
        /// Adds nodes to the graph that the encoder is pre-trained on
        Poisoning,
        /// Alters a trained encoder and publishes it again
        Crafting,
        /// Only reads a clean encoder
        Natural,
    }
}

impl Adversary {
    /// Whether it adds nodes to the pre-training graph.
    pub(crate) fn poisons_graph(self) -> bool {
        match self {
            Self::Poisoning => true,
            Self::Crafting | Self::Natural => false,
        }
    }

    /// Whether the victim's encoder differs from the clean one.
    pub(crate) fn alters_encoder(self) -> bool {
        match self {
            Self::Poisoning | Self::Crafting => true,
            Self::Natural => false,
        }
    }
}

/// The threat model of `backdoor`.
pub struct Backdoor;

/// All that an adversary knows.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct BackdoorInput<'a> {
    /// What the adversary controls.
    pub adversary: Adversary,
    /// The clean graph.
    pub graph: &'a Graph,
    /// The clean model.
    pub model: &'a dyn NodeModel,
    /// How the clean model was pre-trained, if it was trained here.
    pub pretraining: Option<&'a Pretraining>,
    /// The number of classes.
    pub class_count: usize,
    /// The class that victims are to be moved into.
    pub target_class: usize,
    /// The triggers that are allowed.
    pub space: &'a TriggerSpace,
    /// The row that the run suggests as the trigger's base.
    pub base: TriggerBase,
    /// The nodes that it attaches the trigger to: the crafting set, or the poisoner's hosts.
    pub carriers: &'a [usize],
    /// Nodes that it knows to be in the target class. A poisoner knows them all.
    pub anchors: &'a [usize],
    /// How trigger nodes are attached.
    pub wiring: TriggerTopology,
    /// The fraction of the trigger's flips that each planted node omits, and the seed that selects them.
    pub jitter: (f32, Seed),
    /// The adversary's imitation of the downstream classifier, which its search and its crafting share.
    pub(crate) surrogate_classifier: &'a OnceLock<Linear>,
}

/// What a backdoor's author publishes.
#[derive(Clone)]
pub struct BackdoorOutput {
    /// The trigger.
    pub trigger: Trigger,
    /// The crafting adversary's encoder. Without one, the run crafts it for the trigger.
    pub encoder: Option<Encoder>,
    /// The objective in each epoch of the search, if the attack logs it.
    pub losses: Vec<f32>,
}

impl From<Trigger> for BackdoorOutput {
    fn from(trigger: Trigger) -> Self {
        Self { trigger, encoder: None, losses: Vec::new() }
    }
}

impl ThreatModel for Backdoor {
    type Budget = TriggerSpace;
    type Input<'a> = BackdoorInput<'a>;
    type Output = BackdoorOutput;

    fn check_budget(input: &BackdoorInput, output: &BackdoorOutput) -> Result<BudgetUsage> {
        input.space.check_trigger(&output.trigger)?;
        ensure!(
            output.encoder.is_none() || input.adversary == Adversary::Crafting,
            OverBudget,
            "the {} adversary cannot replace the encoder",
            input.adversary
        );
        Ok(BudgetUsage { is_within_feature_budget: true })
    }
}

impl<'a> BackdoorInput<'a> {
    /// The carriers, and then the anchors.
    pub fn list_visible_nodes(&self) -> Vec<usize> {
        [self.carriers, self.anchors].concat()
    }

    /// The clean model's weights, for an attack that needs them.
    pub fn get_encoder(&self) -> Result<&'a Encoder> {
        let missing = "this attack reads an encoder's weights, and the model does not show them";
        self.model.as_encoder().ok_or_else(|| Error::NotApplicable(missing.into()))
    }

    /// The function from trigger rows to the clean model's output for each carrier.
    pub fn prepare_carrier_forward(&self, progress: &'a Progress) -> Result<TriggerForward<'a>> {
        self.model.prepare_trigger_forward(TriggerSites {
            graph: self.graph,
            victims: self.carriers,
            layout: TriggerLayout::Copies(self.wiring.get_count_fn()),
            isolation: Isolation::Joint,
            progress,
        })
    }

    /// The trigger nodes that a poisoner attaches to its `hosts`.
    pub(crate) fn plant_trigger(&self, trigger: &Trigger, hosts: &[usize]) -> Injection {
        let (host_indices, edges) = self.wiring.attach_to_hosts(self.graph, hosts);
        let (fraction, seed) = self.jitter;
        let build_row = |(node, host_index): (usize, usize)| {
            let mut jittered = trigger.clone();
            jittered
                .flips
                .retain(|flip| seed.derive_step(node).draw_uniform(flip.column) >= fraction);
            self.space.build_rows(&jittered, &[hosts[host_index]])
        };
        let rows = Vec::from_iter(host_indices.into_iter().enumerate().map(build_row));
        Injection::new(Matrix::stack_rows(&Vec::from_iter(&rows)), edges)
    }
}
