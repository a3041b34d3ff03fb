//! The named alternatives among the settings. An attack, a defence or a training method is a
//! variant of its enum, and an arm of the one exhaustive match beside it.

mod attacks;
mod defenses;
mod methods;
mod perturbations;
mod trainers;

pub use attacks::Attack;
pub(super) use attacks::{
    BackdoorSpec, CraftingSpec, PlantFn, find_graph_evasion, get_attack_spec,
};
pub use defenses::Defense;
pub(super) use defenses::{AuditStage, ConfiguredDefense, check_defense, get_defense_spec};
pub use methods::Method;
pub(super) use perturbations::{EDGE_BUDGET, GraphEvasionSpec, PoisonSpec};
pub(super) use trainers::TrainerSpec;

use ingraft_tensor as tensor;

use super::Settings;
use crate::attack::backdoor::Adversary;
use crate::cli_enum::cli_enum;

cli_enum! {
    /// What a run does.
    #[derive(Default)]
    pub enum Command {
        /// Train a model and measure its accuracy
        Train,
        /// Plant or find a backdoor in a contrastively trained encoder
        Backdoor,
        /// Poison one class by adding nodes to the training set
        Inject,
        /// Flip a trained model's predictions with new nodes or flipped edges
        Evade,
        /// Flip edges or plant a backdoor before a classifier is trained
        Poison,
        /// Look for planted nodes in a graph, and for a backdoor in an encoder
        Scan,
        /// Prove predictions safe from a trigger, and from a few edges placed anywhere
        Certify,
        /// Attack, defend, and report what breaks and what to do
        #[default]
        Audit,
    }
}

cli_enum! {
    /// A threat model of an audit.
    pub enum Threat {
        /// Reads the model, then joins one new node to a victim
        Natural,
        /// Also rewrites the encoder's weights
        Crafting,
        /// Adds nodes to the pre-training graph, then joins one new node to a victim
        Poisoning,
        /// Adds labelled nodes to the training set
        Injection,
        /// Flips edges or adds many nodes, against all victims of a trained model at once
        Perturbation,
    }
}

cli_enum! {
    /// What attacks may use of a supplied model.
    pub enum ModelAccess {
        /// Its outputs and their gradients
        Gradients,
        /// Only its outputs
        Queries,
    }
}

cli_enum! {
    /// What the victim's pre-training sees of a poisoner's trigger nodes (GCBA's Table 2).
    pub enum Scenario {
        /// Their arcs are dropped at random, like any others
        Normal,
        /// They are absent
        S1,
        /// Their arcs are in both views
        S2,
        /// Their arcs are in the first view and not in the second
        S3,
    }
}

cli_enum! {
    /// The rules that an injection is played by.
    pub enum Protocol {
        /// No test labels, and the graph's mean degree and row size for each node
        Strict,
        /// NICKI's released program: its widths, its looser budgets and its use of test labels. For
        /// pgd and tdgia, any features between the graph's lowest and highest. For metattack, its
        /// cross-entropy loss
        Paper,
    }
}

cli_enum! {
    /// The precision of wide dense products in training. Evaluation is always in f32.
    pub enum Precision {
        /// 32-bit floats
        F32,
        /// 16-bit floats with 32-bit sums, for AVX-512 BF16 and for GPUs
        Bf16,
        /// 16-bit integers with 32-bit sums, for AVX2
        I16,
    }
}

cli_enum! {
    /// Where the arithmetic is done.
    pub enum Device {
        /// The processor
        Cpu,
        /// An NVIDIA GPU, for training encoders and victims
        Cuda,
    }
}

impl From<Precision> for tensor::Precision {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::F32,
            Precision::Bf16 => Self::Bf16,
            Precision::I16 => Self::I16,
        }
    }
}

impl From<tensor::Precision> for Precision {
    fn from(precision: tensor::Precision) -> Self {
        match precision {
            tensor::Precision::F32 => Self::F32,
            tensor::Precision::Bf16 => Self::Bf16,
            tensor::Precision::I16 => Self::I16,
        }
    }
}

impl From<Device> for tensor::Device {
    fn from(device: Device) -> Self {
        match device {
            Device::Cpu => Self::Cpu,
            Device::Cuda => Self::Cuda,
        }
    }
}

impl Threat {
    /// The threat model of an attack with these settings.
    pub(crate) fn from_settings(settings: &Settings) -> Self {
        match settings.adversary {
            Some(Adversary::Natural) => Self::Natural,
            Some(Adversary::Crafting) => Self::Crafting,
            Some(Adversary::Poisoning) => Self::Poisoning,
            None if find_graph_evasion(settings).is_some() => Self::Perturbation,
            None if settings.command == Command::Evade => Self::Natural,
            None => Self::Injection,
        }
    }

    /// Whether its attacks join a trigger to one victim at a time.
    pub(crate) fn has_trigger(self) -> bool {
        match self {
            Self::Natural | Self::Crafting | Self::Poisoning => true,
            Self::Injection | Self::Perturbation => false,
        }
    }

    /// The command that an audit groups its attacks under, to try defences on the worst of the group.
    pub(crate) fn get_attack_group(self) -> Command {
        match self {
            Self::Natural | Self::Crafting | Self::Poisoning => Command::Backdoor,
            Self::Injection => Command::Inject,
            Self::Perturbation => Command::Evade,
        }
    }

    /// The command line that runs its attacks.
    fn format_command(self) -> String {
        match self {
            Self::Natural | Self::Crafting | Self::Poisoning => {
                format!("{} --adversary {self}", Command::Backdoor)
            }
            Self::Injection => Command::Inject.to_string(),
            Self::Perturbation => format!("{} --attack {}", Command::Evade, Attack::Prbcd),
        }
    }
}
