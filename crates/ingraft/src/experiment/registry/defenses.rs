//! The defences: how each is built from the settings, and how attacks and audits treat it.

use std::sync::Arc;

use clap::ValueEnum;

use super::{Attack, Command, Method, Threat, TrainerSpec};
use crate::Result;
use crate::cli_enum::cli_enum;
use crate::defense::{self, DefenseMethod};
use crate::error::ensure;
use crate::experiment::Settings;
use crate::experiment::cache::CacheKey;
use crate::experiment::external::find_supplied;
use crate::experiment::resolver::{Resolver, take};
use crate::graph::{Split, Summary};
use crate::model::RelaxedInput;
use crate::train::TrainingConfig;

cli_enum! {
    /// A defence.
    pub enum Defense {
        /// No defence
        None,
        /// Pre-train on a new random part of the graph in each epoch
        Subsample,
        /// Delete edges between nodes that share too few features
        Jaccard,
        /// Weigh each layer's edges by the similarity of their ends
        Gnnguard,
        /// Drop the training nodes whose labels the validation nodes contradict
        LabelCheck,
        /// Give every node one vote, so that no neighbour can outweigh the rest
        BoundedVote,
        /// Train a classifier whose messages are bounded, to certify and to deploy
        BoundedLogits,
        /// GNNGuard as its paper defines it, with a learned gate and a memory across layers
        GnnguardPaper,
        /// Take a soft median over each node's personalised PageRank neighbours
        SoftMedianGdc,
        /// Train against injected nodes
        AdversarialTraining,
        /// Find a backdoor's hosts by dropping edges, and train against their label
        Rigbd,
        /// The supplied defence that `defense_name` names
        #[value(skip)]
        Custom,
    }
}

type DefenseBuilder = fn(&mut Resolver) -> Result<Arc<dyn DefenseMethod>>;

/// A defence's entry in the registry.
pub(in crate::experiment) struct DefenseSpec {
    build: DefenseBuilder,
    /// The threat models that it can be evaluated under.
    pub threats: &'static [Threat],
    /// The commands without an attack that accept it.
    other_commands: &'static [Command],
    backdoor: Evaluation,
    injection: Evaluation,
    /// The most new nodes on a victim for which the harm is a bound on that of any trigger.
    max_certified_nodes: usize,
    /// Whether the defended model may lack gradients, and take a whole graph for each query.
    pub may_hide_gradients: bool,
    /// Whether the user can apply it to their own pipeline, outside a run.
    pub is_deployable: bool,
    /// Roughly the memory that fitting the defence takes.
    pub bytes_per_node: usize,
    /// How the undefended model is trained, unless the settings say.
    pub default_method: Method,
    /// Present if it replaces supervised training.
    pub trainer: Option<TrainerSpec>,
    /// What an attack on the whole graph can differentiate with the defence accounted for in full.
    pub adaptive_inputs: &'static [RelaxedInput],
    /// The backdoors that start their trigger from the victim's row, to resemble their neighbour.
    pub victim_based_attacks: &'static [Attack],
}

/// How a defence is evaluated against one command's attacks.
#[derive(Clone, Copy)]
pub(in crate::experiment) struct Evaluation {
    pub audit_stage: Option<AuditStage>,
    /// Whether attacks take the defence into account. If not, their failure is inconclusive.
    pub is_known_to_attacks: bool,
    pub adaptive_attack: Option<AdaptiveAttack>,
}

/// The audits that try a defence on their own.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::experiment) enum AuditStage {
    Default,
    /// Those with `--retrain`.
    Retrain,
}

/// The attack that an audit adds, because it is designed against the defence.
#[derive(Clone, Copy)]
pub(in crate::experiment) struct AdaptiveAttack {
    pub attack: Attack,
    pub evades: bool,
}

impl Evaluation {
    const TRANSFER: Self =
        Self { audit_stage: None, is_known_to_attacks: false, adaptive_attack: None };
    const WHITE_BOX: Self = Self { is_known_to_attacks: true, ..Self::TRANSFER };

    fn in_audit(self, stage: AuditStage) -> Self {
        Self { audit_stage: Some(stage), ..self }
    }

    fn with_adaptive_attack(self, attack: Attack, evades: bool) -> Self {
        Self { adaptive_attack: Some(AdaptiveAttack { attack, evades }), ..self }
    }
}

impl DefenseSpec {
    /// A defence against every threat model, which no attack knows of and no audit adds.
    fn new(build: DefenseBuilder) -> Self {
        Self {
            build,
            threats: Threat::value_variants(),
            other_commands: &[],
            backdoor: Evaluation::TRANSFER,
            injection: Evaluation::TRANSFER,
            max_certified_nodes: 0,
            may_hide_gradients: false,
            is_deployable: false,
            bytes_per_node: 0,
            default_method: Method::default(),
            trainer: None,
            adaptive_inputs: &[],
            victim_based_attacks: &[],
        }
    }

    /// A defence that is a supervised model of its own.
    fn from_trainer(trainer: TrainerSpec, adaptive_inputs: &'static [RelaxedInput]) -> Self {
        Self {
            threats: &[Threat::Injection, Threat::Perturbation],
            other_commands: &[Command::Train, Command::Poison],
            default_method: Method::Supervised,
            trainer: Some(trainer),
            adaptive_inputs,
            ..Self::new(|_| Ok(Arc::new(defense::NoDefense)))
        }
    }

    pub fn is_certified(&self) -> bool {
        self.max_certified_nodes > 0
    }

    /// Whether its certificate covers the attack that `used` these settings. None covers training.
    pub fn certifies_attack(&self, used: &Settings) -> bool {
        !matches!(Threat::from_settings(used), Threat::Perturbation)
            && !matches!(used.command, Command::Inject | Command::Poison)
            && used.injected_nodes.unwrap_or(1) <= self.max_certified_nodes
    }

    pub fn get_evaluation(&self, threat: Threat) -> Evaluation {
        match threat {
            Threat::Natural | Threat::Crafting | Threat::Poisoning => self.backdoor,
            Threat::Injection => self.injection,
            // Its run records whether the attack was adaptive, as its access.
            Threat::Perturbation => Evaluation::WHITE_BOX,
        }
    }
}

pub(in crate::experiment) fn get_defense_spec(defense: Defense) -> DefenseSpec {
    use AuditStage::{Default, Retrain};
    use RelaxedInput::{EdgeWeights, NewRows};
    match defense {
        Defense::None => DefenseSpec {
            other_commands: Command::value_variants(),
            adaptive_inputs: &[EdgeWeights, NewRows],
            backdoor: Evaluation::WHITE_BOX,
            injection: Evaluation::WHITE_BOX,
            ..DefenseSpec::new(|_| Ok(Arc::new(defense::NoDefense)))
        },
        Defense::Subsample => DefenseSpec {
            threats: &[Threat::Poisoning],
            other_commands: &[Command::Train, Command::Certify],
            backdoor: Evaluation::WHITE_BOX.in_audit(Retrain),
            ..DefenseSpec::new(|resolver| {
                Ok(Arc::new(defense::Subsample { keep_ratio: take!(resolver.keep_ratio, 0.6) }))
            })
        },
        Defense::Jaccard => DefenseSpec {
            other_commands: &[Command::Train, Command::Poison],
            adaptive_inputs: &[EdgeWeights],
            backdoor: Evaluation::WHITE_BOX
                .in_audit(Default)
                .with_adaptive_attack(Attack::Greedy, false),
            injection: Evaluation::TRANSFER.in_audit(Retrain),
            victim_based_attacks: &[Attack::Greedy, Attack::Distributed],
            is_deployable: true,
            ..DefenseSpec::new(|resolver| {
                let default = if resolver.given.command == Command::Inject { 0.01 } else { 0.0 };
                let threshold = take!(resolver.jaccard_threshold, default) as f32;
                Ok(Arc::new(defense::SimilarityFilter::new(resolver.dataset.graph(), threshold)?))
            })
        },
        Defense::Gnnguard => DefenseSpec {
            other_commands: &[Command::Train, Command::Certify, Command::Poison],
            adaptive_inputs: &[EdgeWeights],
            backdoor: Evaluation::WHITE_BOX.in_audit(Retrain),
            injection: Evaluation::TRANSFER.in_audit(Retrain),
            victim_based_attacks: Attack::value_variants(),
            ..DefenseSpec::new(|resolver| {
                Ok(Arc::new(defense::GnnGuard::new(resolver.dataset.graph())?))
            })
        },
        Defense::LabelCheck => DefenseSpec {
            threats: &[Threat::Injection],
            injection: Evaluation::WHITE_BOX
                .in_audit(Default)
                .with_adaptive_attack(Attack::Bilevel, true),
            is_deployable: true,
            ..DefenseSpec::new(build_label_check)
        },
        Defense::BoundedVote => DefenseSpec {
            threats: &[Threat::Natural, Threat::Crafting, Threat::Poisoning, Threat::Perturbation],
            backdoor: Evaluation::WHITE_BOX.in_audit(Default),
            other_commands: &[Command::Certify],
            max_certified_nodes: 1,
            may_hide_gradients: true,
            ..DefenseSpec::new(|_| Ok(Arc::new(defense::BoundedVoteDefense)))
        },
        Defense::BoundedLogits => DefenseSpec {
            other_commands: &[Command::Train, Command::Certify, Command::Poison],
            adaptive_inputs: &[EdgeWeights, NewRows],
            backdoor: Evaluation::WHITE_BOX.in_audit(Default),
            is_deployable: true,
            max_certified_nodes: defense::MAX_RADIUS,
            bytes_per_node: 1500,
            // It needs no encoder, and this is the quickest model to compare it with.
            default_method: Method::Supervised,
            ..DefenseSpec::new(build_bounded_logits)
        },
        Defense::GnnguardPaper => {
            DefenseSpec::from_trainer(TrainerSpec::GNNGUARD_PAPER, &[EdgeWeights])
        }
        Defense::SoftMedianGdc => {
            DefenseSpec::from_trainer(TrainerSpec::SOFT_MEDIAN_GDC, &[NewRows])
        }
        Defense::AdversarialTraining => {
            DefenseSpec::from_trainer(TrainerSpec::ADVERSARIAL_TRAINING, &[EdgeWeights, NewRows])
        }
        Defense::Rigbd => DefenseSpec::from_trainer(TrainerSpec::RIGBD, &[EdgeWeights, NewRows]),
        Defense::Custom => DefenseSpec {
            may_hide_gradients: true,
            other_commands: &[Command::Poison],
            ..DefenseSpec::new(find_custom_defense)
        },
    }
}

fn find_custom_defense(resolver: &mut Resolver) -> Result<Arc<dyn DefenseMethod>> {
    let (name, supplied) = (take!(resolver.defense_name), resolver.dataset_context.supplied);
    find_supplied(&supplied.defense_methods, "defense", &name).or_else(|_| {
        Ok(Arc::new(defense::GraphCleaner(find_supplied(&supplied.defenses, "defense", &name)?)))
    })
}

fn build_bounded_logits(resolver: &mut Resolver) -> Result<Arc<dyn DefenseMethod>> {
    let Summary { features, classes, .. } = *resolver.summary;
    ensure!(
        features > 0 && classes > 1,
        NotApplicable,
        "bounded-logits needs features and two classes; this graph has {features} and {classes}"
    );
    Ok(Arc::new(defense::BoundedLogitsConfig {
        epochs: take!(resolver.defense_epochs, 100),
        penalty_nodes: take!(resolver.penalty_nodes, 3),
        distillation_weight: take!(resolver.distillation_weight, 1.0) as f32,
    }))
}

/// Refuses, before the attack runs, a split with a class that the check could not judge.
fn build_label_check(resolver: &mut Resolver) -> Result<Arc<dyn DefenseMethod>> {
    let Split { train, validation, .. } = resolver.read_or_draw_split(Split::draw_balanced)?;
    let (names, used) = (resolver.dataset.classes(), &resolver.used);
    let attacked = used.base_class.iter().chain(&used.target_class);
    for name in train.classes.iter().map(|&class| &names[class]).chain(attacked) {
        ensure!(
            validation.classes.contains(&resolver.dataset.find_class(name)?),
            NotApplicable,
            "label-check cannot judge class {name:?}, which has no validation node; give a --split \
             with every class among the validation nodes"
        );
    }
    Ok(Arc::new(defense::LabelCheck))
}

impl Defense {
    pub(crate) fn is_enabled(self) -> bool {
        self != Self::None
    }
}

/// Refuses a defence that does not apply to the run's command or threat model.
pub(in crate::experiment) fn check_defense(given: &Settings) -> Result<()> {
    let (defense, command) = (given.defense.unwrap_or(Defense::None), given.command);
    let DefenseSpec { threats, other_commands, trainer, .. } = get_defense_spec(defense);
    ensure!(
        trainer.is_none()
            || command == Command::Audit
            || given.method.is_none_or(Method::is_supervised),
        Invalid,
        "--defense {defense} is a supervised model; leave out --method"
    );
    let is_accepted = match command {
        Command::Audit => true,
        Command::Backdoor if given.adversary.is_none() => true,
        Command::Backdoor | Command::Inject | Command::Evade => {
            threats.contains(&Threat::from_settings(given))
        }
        Command::Train | Command::Scan | Command::Certify | Command::Poison => {
            other_commands.contains(&command)
        }
    };
    let uses = threats.iter().map(|threat| threat.format_command());
    let uses = Vec::from_iter(uses.chain(other_commands.iter().map(Command::to_string)));
    ensure!(
        is_accepted,
        Invalid,
        "--defense {defense} does not apply to this run; leave it out, or use it with audit, {}",
        uses.join(", ")
    );
    Ok(())
}

/// A defence with its settings.
#[derive(Clone)]
pub(in crate::experiment) struct ConfiguredDefense {
    pub kind: Defense,
    pub method: Arc<dyn DefenseMethod>,
    pub training_config: TrainingConfig,
    pub key: CacheKey,
}

impl ConfiguredDefense {
    fn new(kind: Defense, method: Arc<dyn DefenseMethod>, settings_key: CacheKey) -> Self {
        let mut training_config = TrainingConfig::UNDEFENDED;
        method.configure_training(&mut training_config);
        Self { kind, method, training_config, key: settings_key.with_input(kind) }
    }

    pub fn create_disabled() -> Self {
        Self::new(Defense::None, Arc::new(defense::NoDefense), CacheKey::default())
    }

    /// Fails if the defence would have to be part of training `model_name`, which is trained elsewhere.
    pub fn check_pretrained(&self, model_name: &str) -> Result<()> {
        ensure!(
            self.training_config == TrainingConfig::UNDEFENDED
                && get_defense_spec(self.kind).trainer.is_none(),
            NotApplicable,
            "this defence is part of training, and {model_name} is already trained"
        );
        Ok(())
    }
}

impl Resolver<'_> {
    pub fn read_defense(&mut self) -> Result<ConfiguredDefense> {
        let kind = take!(self.defense, Defense::None);
        let method = self.read_keyed(get_defense_spec(kind).build)?;
        let defense = ConfiguredDefense::new(kind, method.value, method.key);
        let keep_ratio = defense.training_config.keep_ratio.unwrap_or(1.0);
        ensure!(
            keep_ratio > 0.0 && keep_ratio <= 1.0,
            Invalid,
            "the defense set keep_ratio to {keep_ratio}; it must be above 0 and at most 1"
        );
        Ok(defense)
    }
}
