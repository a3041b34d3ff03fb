//! The attacks, and how each is built from the settings.

use std::sync::Arc;

use clap::ValueEnum;
use ingraft_tensor::Seed;

use super::{Command, GraphEvasionSpec, ModelAccess, PoisonSpec, Protocol, perturbations};
use crate::attack::AttackMethod;
use crate::attack::backdoor::crafting::{CraftFn, CraftingConfig};
use crate::attack::backdoor::{
    Adversary, MaskGradient, Schedule, baselines, distributed, gcba, greedy, lgcb,
};
use crate::attack::evasion::targeted;
use crate::attack::injection::{afgsm, bilevel, gani, hao, nicki, nipa, preferential, random};
use crate::cli_enum::cli_enum;
use crate::error::ensure;
use crate::experiment::Settings;
use crate::experiment::external::find_supplied;
use crate::experiment::resolver::{Resolver, take};
use crate::graph::Injection;
use crate::threat::{Backdoor, BackdoorInput, Budget, Evasion, Poisoning, Trigger};
use crate::{Error, Result};

cli_enum! {
    /// An attack.
    pub enum Attack {
        /// Backdoor: a learned trigger (Zhang et al. 2023)
        Gcba,
        /// Backdoor: our stronger attack, with smaller triggers and less damage
        Greedy,
        /// Backdoor: our poisoner, which spreads its trigger over rows of a real row's size
        Distributed,
        /// Backdoor baseline: a real node's row as the trigger
        B1,
        /// Backdoor baseline: random flips of a real node's row
        B2,
        /// Backdoor baseline: the linear trigger of LGCB, without labels
        Lgcb,
        /// Injection: a learned generator (Sharma et al. 2023)
        Nicki,
        /// Injection: NICKI, disguised as the base class
        NickiHide,
        /// Injection: our stronger attack, by an exact meta-gradient
        Bilevel,
        /// Injection baseline: the mean row and uniform edges
        Random,
        /// Injection baseline: the mean row and edges to well-connected nodes
        Preferential,
        /// Injection baseline: hierarchical Q-learning (Sun et al. 2020)
        Nipa,
        /// Injection baseline: closed-form gradients of a linear model (Wang et al. 2020)
        Afgsm,
        /// Injection baseline: a genetic search for neighbours (Fang et al.)
        Gani,
        /// Injection baseline: gradient ascent that keeps homophily (Chen et al. 2022)
        Hao,
        /// Evasion: our search for each victim's own worst case, with rows that look real
        Targeted,
        /// Evasion: edge flips by projected gradient ascent on random blocks (Geisler et al. 2021)
        Prbcd,
        /// Evasion: greedy edge flips from random blocks (Geisler et al. 2021)
        Grbcd,
        /// Evasion: the exact best flips at each victim, on a linear surrogate (Zügner et al. 2018)
        Nettack,
        /// Evasion: new nodes with random edges and optimised features (Zheng et al. 2021)
        Pgd,
        /// Evasion: new nodes joined to the weakest victims (Zou et al. 2021)
        Tdgia,
        /// Poison: edge flips by meta-gradients (Zügner and Günnemann 2019)
        Metattack,
        /// Poison: a backdoor of generated subgraphs (Dai et al. 2023)
        Ugba,
        /// Poison: the edges of --perturbed
        File,
        /// The supplied attack that `attack_name` names
        #[value(skip)]
        Custom,
    }
}

impl Attack {
    /// The error for a command that needs `expected`, which this attack is not.
    pub(in crate::experiment) fn create_command_error(self, expected: &str) -> Error {
        let command = match get_attack_spec(self) {
            AttackSpec { backdoor: Some(_), .. } => Command::Backdoor,
            AttackSpec { evasion: Some(_), .. } | AttackSpec { graph_evasion: Some(_), .. } => {
                Command::Evade
            }
            AttackSpec { poison: Some(_), .. } => Command::Poison,
            AttackSpec { .. } => Command::Inject,
        };
        Error::Invalid(format!("{self} is not {expected}; use it with `ingraft {command}`"))
    }
}

type PoisoningBuilder =
    fn(&mut Resolver, Protocol, Budget) -> Result<Arc<dyn AttackMethod<Poisoning>>>;
type EvasionBuilder = fn(&mut Resolver) -> Result<Arc<dyn AttackMethod<Evasion>>>;
/// The [`CraftingConfig`] is present for the crafting adversary.
type BackdoorBuilder =
    fn(&mut Resolver, Adversary, Option<CraftingConfig>) -> Result<Arc<dyn AttackMethod<Backdoor>>>;

/// Builds the nodes that a poisoner plants for a trigger.
pub(in crate::experiment) type PlantFn = fn(&BackdoorInput, &Trigger, Seed) -> Injection;

/// An attack's entry in the registry: a builder for each threat model that it belongs to.
#[derive(Default)]
pub(in crate::experiment) struct AttackSpec {
    pub backdoor: Option<BackdoorSpec>,
    pub poisoning: Option<PoisoningBuilder>,
    pub evasion: Option<EvasionBuilder>,
    pub graph_evasion: Option<GraphEvasionSpec>,
    pub poison: Option<PoisonSpec>,
}

#[derive(Clone, Copy)]
pub(in crate::experiment) struct BackdoorSpec {
    pub build: BackdoorBuilder,
    pub adversaries: &'static [Adversary],
    /// Whether it reads `--budget`.
    pub has_budget: bool,
    /// Its default `--budget`, if that is not the one that GCBA gives the adversary.
    pub default_budget: Option<f64>,
    /// Whether its base is the zero row, and not a random node's.
    pub starts_from_zero: bool,
    /// Whether it reads `--evade`.
    pub can_evade: bool,
    /// Whether it reads an encoder's weights, and so meets the user's model only by transfer.
    pub needs_weights: bool,
    pub crafting: CraftingSpec,
    /// Present if its poisoner plants other rows than the trigger's.
    pub plant: Option<PlantFn>,
}

/// How the crafting adversary trains the encoder for an attack's trigger, with the defaults.
#[derive(Clone, Copy)]
pub(in crate::experiment) struct CraftingSpec {
    pub craft: CraftFn,
    pub epochs: usize,
    pub learning_rate: f64,
    pub uses_all_nodes: bool,
}

impl BackdoorSpec {
    /// An attack for every adversary, with GCBA's trigger base and crafting.
    fn new(build: BackdoorBuilder) -> Self {
        Self {
            build,
            adversaries: Adversary::value_variants(),
            has_budget: true,
            default_budget: None,
            starts_from_zero: false,
            can_evade: false,
            needs_weights: false,
            plant: None,
            crafting: CraftingSpec {
                craft: gcba::craft_encoder,
                epochs: 600,
                learning_rate: 1e-4,
                uses_all_nodes: false,
            },
        }
    }
}

impl AttackSpec {
    fn from_backdoor(spec: BackdoorSpec) -> Self {
        Self { backdoor: Some(spec), ..Self::default() }
    }

    fn from_poisoning(build: PoisoningBuilder) -> Self {
        Self { poisoning: Some(build), ..Self::default() }
    }

    fn from_graph_evasion(spec: GraphEvasionSpec) -> Self {
        Self { graph_evasion: Some(spec), ..Self::default() }
    }

    fn from_poison(spec: PoisonSpec) -> Self {
        Self { poison: Some(spec), ..Self::default() }
    }
}

/// The attack of `settings`, if they describe an evasion on the whole graph.
pub(in crate::experiment) fn find_graph_evasion(settings: &Settings) -> Option<GraphEvasionSpec> {
    get_attack_spec(settings.attack?).graph_evasion.filter(|_| settings.command == Command::Evade)
}

pub(in crate::experiment) fn get_attack_spec(attack: Attack) -> AttackSpec {
    // A trigger that is not learned is the control of every natural run, and not an attack there.
    const IMPLANTERS: &[Adversary] = &[Adversary::Poisoning, Adversary::Crafting];
    match attack {
        Attack::Gcba => AttackSpec::from_backdoor(BackdoorSpec::new(build_gcba)),
        Attack::Greedy => AttackSpec::from_backdoor(BackdoorSpec {
            starts_from_zero: true,
            can_evade: true,
            crafting: CraftingSpec {
                craft: greedy::craft_encoder,
                epochs: 150,
                learning_rate: 3e-3,
                uses_all_nodes: true,
            },
            ..BackdoorSpec::new(|resolver, adversary, _| {
                let iteration_count = match adversary {
                    Adversary::Natural if reads_user_model(resolver, adversary) => {
                        take!(resolver.attack_epochs, 15)
                    }
                    Adversary::Natural => take!(resolver.attack_epochs, 60),
                    Adversary::Crafting => 20,
                    Adversary::Poisoning => 0,
                };
                Ok(Arc::new(greedy::Greedy { iteration_count }))
            })
        }),
        Attack::Distributed => AttackSpec::from_backdoor(BackdoorSpec {
            adversaries: &[Adversary::Poisoning],
            starts_from_zero: true,
            default_budget: Some(0.5),
            plant: Some(distributed::plant_parts),
            ..BackdoorSpec::new(|_, _, _| Ok(Arc::new(distributed::Distributed)))
        }),
        Attack::B1 => AttackSpec::from_backdoor(BackdoorSpec {
            adversaries: IMPLANTERS,
            has_budget: false,
            ..BackdoorSpec::new(|_, _, _| Ok(Arc::new(baselines::UnchangedRow)))
        }),
        Attack::B2 => AttackSpec::from_backdoor(BackdoorSpec {
            adversaries: IMPLANTERS,
            ..BackdoorSpec::new(|_, _, _| Ok(Arc::new(baselines::RandomFlips)))
        }),
        Attack::Lgcb => AttackSpec::from_backdoor(BackdoorSpec {
            adversaries: &[Adversary::Natural],
            needs_weights: true,
            ..BackdoorSpec::new(|_, _, _| Ok(Arc::new(lgcb::Lgcb)))
        }),
        Attack::Nicki => AttackSpec::from_poisoning(|resolver, protocol, budget| {
            Ok(Arc::new(read_nicki(resolver, protocol, budget)?))
        }),
        Attack::NickiHide => AttackSpec::from_poisoning(|resolver, protocol, budget| {
            let has_features = resolver.summary.features > 0;
            // With the published weight the rows do not resemble the base class.
            let default = if protocol == Protocol::Paper { 0.1 } else { 1.0 };
            let alpha =
                Some(if has_features { take!(resolver.alpha, default) as f32 } else { 0.0 });
            Ok(Arc::new(nicki::Nicki { alpha, ..read_nicki(resolver, protocol, budget)? }))
        }),
        Attack::Bilevel => AttackSpec::from_poisoning(|resolver, _, budget| {
            Ok(Arc::new(bilevel::Bilevel {
                rounds: take!(resolver.attack_epochs, 160),
                candidates: read_candidate_count(resolver, budget, 8_000_000)?,
                evade: take!(resolver.evade, false),
            }))
        }),
        Attack::Random => {
            AttackSpec::from_poisoning(|_, _, _| Ok(Arc::new(random::RandomInjection)))
        }
        Attack::Preferential => {
            AttackSpec::from_poisoning(|_, _, _| Ok(Arc::new(preferential::Preferential)))
        }
        Attack::Nipa => AttackSpec::from_poisoning(|resolver, _, _| {
            Ok(Arc::new(nipa::Nipa {
                episodes: take!(resolver.attack_epochs, 10),
                free_labels: take!(resolver.free_labels, false),
            }))
        }),
        Attack::Afgsm => AttackSpec::from_poisoning(|_, _, _| Ok(Arc::new(afgsm::Afgsm))),
        Attack::Gani => AttackSpec::from_poisoning(|resolver, _, _| {
            Ok(Arc::new(gani::Gani { generations: take!(resolver.attack_epochs, 100) }))
        }),
        Attack::Hao => AttackSpec::from_poisoning(|resolver, _, _| {
            Ok(Arc::new(hao::Hao { step_count: take!(resolver.attack_epochs, 500) }))
        }),
        Attack::Targeted => AttackSpec {
            evasion: Some(|resolver| {
                let default = if resolver.given.model.is_some() { 30 } else { 60 };
                Ok(Arc::new(targeted::Targeted {
                    step_count: take!(resolver.attack_epochs, default),
                }))
            }),
            ..AttackSpec::default()
        },
        Attack::Prbcd => AttackSpec::from_graph_evasion(perturbations::PRBCD),
        Attack::Grbcd => AttackSpec::from_graph_evasion(perturbations::GRBCD),
        Attack::Nettack => AttackSpec::from_graph_evasion(perturbations::NETTACK),
        Attack::Pgd => AttackSpec::from_graph_evasion(perturbations::PGD),
        Attack::Tdgia => AttackSpec::from_graph_evasion(perturbations::TDGIA),
        Attack::Metattack => AttackSpec::from_poison(perturbations::METATTACK),
        Attack::Ugba => AttackSpec::from_poison(perturbations::UGBA),
        Attack::File => AttackSpec::from_poison(perturbations::FILE),
        Attack::Custom => AttackSpec {
            evasion: None,
            graph_evasion: Some(perturbations::CUSTOM),
            poison: None,
            backdoor: Some(BackdoorSpec {
                needs_weights: true,
                ..BackdoorSpec::new(|resolver, _, _| {
                    let name = take!(resolver.attack_name);
                    find_supplied(&resolver.dataset_context.supplied.backdoors, "attack", &name)
                })
            }),
            poisoning: Some(|resolver, _, _| {
                let name = take!(resolver.attack_name);
                find_supplied(&resolver.dataset_context.supplied.injections, "attack", &name)
            }),
        },
    }
}

/// Whether the search runs on the user's model. An epoch then costs far more, and on validation nodes
/// a short search did as well as a long one.
fn reads_user_model(resolver: &Resolver, adversary: Adversary) -> bool {
    adversary == Adversary::Natural && resolver.used.model_access == Some(ModelAccess::Gradients)
}

fn build_gcba(
    resolver: &mut Resolver,
    adversary: Adversary,
    crafting: Option<CraftingConfig>,
) -> Result<Arc<dyn AttackMethod<Backdoor>>> {
    let (natural_epochs, sharpening) =
        if reads_user_model(resolver, adversary) { (30, 1.5) } else { (1000, 0.05) };
    let (search, mask_gradient) = match crafting {
        Some(config) => (gcba::GcbaSearch::Crafting(config), MaskGradient::Masked),
        None if adversary.poisons_graph() => {
            let epochs = take!(resolver.attack_epochs, 600);
            let schedule = take!(resolver.schedule, Schedule::Together);
            (gcba::GcbaSearch::Poisoning { epochs, schedule }, MaskGradient::Masked)
        }
        None => {
            let epochs = take!(resolver.attack_epochs, natural_epochs);
            (gcba::GcbaSearch::Natural { epochs }, MaskGradient::Dense)
        }
    };
    Ok(Arc::new(gcba::Gcba {
        search,
        mask_gradient: take!(resolver.mask_gradient, mask_gradient),
        sharpening: take!(resolver.sharpening, sharpening) as f32,
    }))
}

fn read_nicki(resolver: &mut Resolver, protocol: Protocol, budget: Budget) -> Result<nicki::Nicki> {
    let (is_paper, device) = (protocol == Protocol::Paper, resolver.use_device());
    resolver.use_precision(device);
    let max_pair_count = if is_paper { usize::MAX } else { 500_000 };
    let sampling = match is_paper {
        true => nicki::Sampling::Relaxed,
        false => nicki::Sampling::select_for_graph(resolver.dataset.graph()),
    };
    let (epochs, learning_rate) = match sampling {
        nicki::Sampling::Relaxed => (50, if is_paper { 1e-3 } else { 1e-2 }),
        nicki::Sampling::Discrete => (80, 2e-3),
    };
    Ok(nicki::Nicki {
        sampling,
        widths: match is_paper && resolver.given.generator_width.is_none() {
            true => nicki::Widths::Published,
            false => nicki::Widths::Fixed(take!(resolver.generator_width, 128)),
        },
        epochs: take!(resolver.attack_epochs, epochs),
        candidates: read_candidate_count(resolver, budget, max_pair_count)?,
        learning_rate: take!(resolver.generator_rate, learning_rate) as f32,
        alpha: None,
    })
}

/// How many old nodes an attack may link to, if scoring all would exceed `max_pair_count` pairs of
/// a new and an old node.
fn read_candidate_count(
    resolver: &mut Resolver,
    budget: Budget,
    max_pair_count: usize,
) -> Result<Option<usize>> {
    let min_count = budget.edges.div_ceil(budget.nodes);
    let default = (max_pair_count / budget.nodes).max(8 * min_count);
    if resolver.given.candidates.is_none() && default >= resolver.summary.nodes {
        return Ok(None);
    }
    let count = take!(resolver.candidates, default);
    ensure!(
        count >= min_count,
        Invalid,
        "--candidates {count} cannot take the edges; give {min_count} or more"
    );
    Ok(Some(count.min(resolver.summary.nodes)))
}
