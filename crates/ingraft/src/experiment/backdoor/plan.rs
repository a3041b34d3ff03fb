//! From settings to a backdoor experiment.

use rand::seq::IndexedRandom;

use super::attack::get_victim_pretraining;
use super::partition::NodePartition;
use super::{AdversaryConfig, BackdoorPlan};
use crate::attack::backdoor::Adversary;
use crate::attack::backdoor::crafting::CraftingConfig;
use crate::error::ensure;
use crate::experiment::cache::Keyed;
use crate::experiment::encoder_source::{EncoderSource, EncoderSpec, ImportedEncoder};
use crate::experiment::registry::{
    BackdoorSpec, ConfiguredDefense, get_attack_spec, get_defense_spec,
};
use crate::experiment::resolver::{Resolver, take};
use crate::experiment::{Attack, ModelAccess, Scenario, Settings};
use crate::threat::{TriggerBase, TriggerSpace, TriggerTopology};
use crate::train::Pretraining;
use crate::{Error, Result};

/// The settings that all the others depend on.
struct BackdoorOptions<'a> {
    adversary: Adversary,
    spec: BackdoorSpec,
    defense: &'a ConfiguredDefense,
    evades: bool,
    starts_from_victim: bool,
}

impl BackdoorOptions<'_> {
    fn read_wiring(&self, resolver: &mut Resolver) -> Result<TriggerTopology> {
        // The paper can be read either way. The preset has the better reading.
        let method = resolver.given.method.unwrap_or_default();
        let is_shared = self.adversary.poisons_graph()
            && !self.starts_from_victim
            && !self.evades
            && self.spec.plant.is_none()
            && resolver.used.fit.is_none()
            && resolver.given.jitter.is_none_or(|fraction| fraction == 0.0)
            && !resolver.preset.single_wiring_methods.contains(&method);
        let default = if is_shared { TriggerTopology::Shared } else { TriggerTopology::Single };
        let wiring = take!(resolver.wiring, default);
        let conflict = match wiring {
            TriggerTopology::Shared if !self.adversary.poisons_graph() => {
                "only a poisoner has hosts that could share a trigger node"
            }
            TriggerTopology::Shared if self.starts_from_victim => {
                "against this defence each host's trigger is its own, so none can be shared"
            }
            TriggerTopology::QuarterDegree
                if get_defense_spec(self.defense.kind).is_certified() =>
            {
                "a certified defence is scored against one trigger node for each victim"
            }
            TriggerTopology::Single | TriggerTopology::Shared | TriggerTopology::QuarterDegree => {
                return Ok(wiring);
            }
        };
        Err(Error::Invalid(format!("{conflict}; leave out --wiring")))
    }

    fn read_adversary_config(&self, resolver: &mut Resolver) -> Result<AdversaryConfig> {
        Ok(match self.adversary {
            Adversary::Poisoning => {
                let scenario = take!(resolver.scenario, Scenario::Normal);
                ensure!(
                    self.defense.training_config.keep_ratio.is_none()
                        && resolver.used.fit.is_none()
                        || matches!(scenario, Scenario::Normal | Scenario::S1),
                    Invalid,
                    "scenarios s2 and s3 fix the trigger's arcs, which neither subsample nor fit can do; leave out --scenario"
                );
                AdversaryConfig::Poisoning(scenario)
            }
            Adversary::Crafting => {
                let (device, defaults) = (resolver.use_device(), self.spec.crafting);
                resolver.use_precision(device);
                AdversaryConfig::Crafting(CraftingConfig {
                    epochs: take!(resolver.attack_epochs, defaults.epochs),
                    lambda: take!(resolver.lambda, 100.0) as f32,
                    learning_rate: take!(resolver.crafting_rate, defaults.learning_rate) as f32,
                    freezes_first_layer: self.evades,
                })
            }
            Adversary::Natural => AdversaryConfig::Natural,
        })
    }

    fn read_space(&self, resolver: &mut Resolver) -> Result<TriggerSpace> {
        let one_column = 1.0 / resolver.summary.features.max(1) as f64;
        let published = match self.adversary {
            Adversary::Poisoning => 0.3,
            Adversary::Crafting => 0.01,
            Adversary::Natural => 0.15,
        };
        let budget = match self.spec.has_budget {
            true => take!(
                resolver.budget,
                one_column.max(self.spec.default_budget.unwrap_or(published))
            ),
            false => one_column,
        };
        TriggerSpace::new(resolver.dataset.graph(), budget)
    }

    /// To evade `scan`, each planted node keeps only as many flips as a real row has non-zeros.
    fn read_jitter(&self, resolver: &mut Resolver, space: &TriggerSpace) -> f32 {
        if !self.adversary.poisons_graph() || self.spec.plant.is_some() {
            return 0.0;
        }
        let kept = (space.features().mean_nonzeros() / space.flips() as f64).min(0.3);
        take!(resolver.jitter, if self.evades { 1.0 - kept } else { 0.0 }) as f32
    }

    fn select_base(&self, resolver: &Resolver, partition: &NodePartition) -> TriggerBase {
        let visible = match self.adversary {
            Adversary::Poisoning => Vec::from_iter(0..resolver.summary.nodes),
            Adversary::Crafting | Adversary::Natural => {
                [&partition.carriers[..], &partition.anchors].concat()
            }
        };
        match visible.choose(&mut resolver.seed.stream("base").create_rng()) {
            _ if self.starts_from_victim => TriggerBase::Victim,
            Some(&node) if !self.spec.starts_from_zero => TriggerBase::Node(node),
            _ => TriggerBase::Zero,
        }
    }
}

/// The method of `--transfer-to`, with its own defaults and the same architecture.
fn read_transfer_method(resolver: &mut Resolver) -> Result<Option<Keyed<Pretraining>>> {
    let Some(method) = take!(resolver.transfer_to) else { return Ok(None) };
    let Settings { architecture, input_scaling, .. } = resolver.used;
    let Settings { transfer_epochs: epochs, precision, device, .. } = *resolver.given;
    let other = Settings {
        method: Some(method),
        epochs,
        architecture,
        input_scaling,
        precision,
        device,
        ..Settings::default()
    };
    let mut inner = Resolver::new(&other, resolver.dataset_context)?;
    let pretraining = inner.read_keyed(Resolver::read_pretraining)?;
    resolver.merge_used_settings(&Settings {
        precision: inner.used.precision,
        device,
        ..Settings::default()
    });
    resolver.used.transfer_epochs = inner.used.epochs;
    Ok(Some(pretraining))
}

impl BackdoorPlan {
    pub fn new(resolver: &mut Resolver) -> Result<Self> {
        let adversary = take!(resolver.adversary).ok_or_else(|| {
            Error::Invalid("choose an --adversary: poisoning, crafting or natural".into())
        })?;
        let attack = take!(resolver.attack, Attack::Gcba);
        let spec = get_attack_spec(attack)
            .backdoor
            .ok_or_else(|| attack.create_command_error("a backdoor"))?;
        ensure!(
            spec.adversaries.contains(&adversary),
            Invalid,
            "{attack} is no attack of the {adversary} adversary; use --adversary {}",
            Vec::from_iter(spec.adversaries.iter().map(Adversary::to_string)).join(" or ")
        );
        let defense = resolver.read_defense()?;
        let has_model = resolver.given.model.is_some();
        ensure!(
            has_model || resolver.given.fit.is_none() || !adversary.poisons_graph(),
            Invalid,
            "fit needs model too, as the clean model to compare with"
        );
        ensure!(
            !has_model || adversary != Adversary::Crafting,
            NotApplicable,
            "this adversary rewrites an encoder's weights, and your own model does not show them"
        );
        ensure!(
            !has_model || !adversary.poisons_graph() || resolver.given.fit.is_some(),
            NotApplicable,
            "this adversary poisons training, and your own model is already trained; give your \
             training function as fit"
        );
        let model = resolver.read_external_model(&defense)?;
        let mut trainer = None;
        if adversary.poisons_graph() {
            trainer = resolver.read_external_trainer(&defense)?;
        }
        if has_model && spec.needs_weights {
            resolver.used.model_access = Some(ModelAccess::Queries);
        }
        let uses_surrogate = match adversary {
            Adversary::Natural | Adversary::Crafting => {
                resolver.used.model_access != Some(ModelAccess::Gradients)
            }
            Adversary::Poisoning => !has_model || spec.needs_weights,
        };
        let options = BackdoorOptions {
            adversary,
            spec,
            defense: &defense,
            evades: adversary.alters_encoder() && spec.can_evade && take!(resolver.evade, false),
            starts_from_victim: get_defense_spec(defense.kind)
                .victim_based_attacks
                .contains(&attack),
        };
        let (wiring, space) = (options.read_wiring(resolver)?, options.read_space(resolver)?);
        let largest = resolver.dataset.classes_by_size()[0];
        let target = resolver.read_target_class(resolver.preset.target.unwrap_or(largest))?;
        let partition = NodePartition::draw_random(resolver, adversary, target)?;

        let normalize_rows = take!(resolver.normalize_rows, false);
        let create_source = |pretraining| {
            let nodes = partition.pretraining.clone();
            let spec =
                EncoderSpec { nodes, normalize_rows, ..EncoderSpec::new(pretraining, &defense) };
            EncoderSource::Trained(spec.into())
        };
        let encoder_source = match ImportedEncoder::read_if_named(resolver, &defense)? {
            Some(imported) => EncoderSource::Imported(imported),
            None => create_source(resolver.read_keyed(Resolver::read_pretraining)?),
        };
        if adversary.poisons_graph() && trainer.is_none() {
            get_victim_pretraining(&encoder_source)?;
        }
        let Keyed { value: (adversary_config, method), key } = resolver.read_keyed(|resolver| {
            let config = options.read_adversary_config(resolver)?;
            let crafting =
                if let AdversaryConfig::Crafting(config) = config { Some(config) } else { None };
            Ok((config, (spec.build)(resolver, adversary, crafting)?))
        })?;
        let transfer = if model.is_some() { None } else { read_transfer_method(resolver)? };
        Ok(Self {
            adversary,
            adversary_config,
            attack: Keyed {
                value: method,
                key: key.with_input((attack, adversary, options.evades)),
            },
            crafting: spec.crafting,
            plant: spec.plant,
            base: options.select_base(resolver, &partition),
            jitter: options.read_jitter(resolver, &space),
            space,
            wiring,
            encoder_source,
            transfer: transfer.map(create_source),
            model,
            trainer,
            uses_surrogate,
            defense,
            normalize_rows,
            target,
            partition,
        })
    }
}
