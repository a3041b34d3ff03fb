//! Fills in defaults, and notes each setting that is read.
//!
//! A plan reads only the settings that matter to it. What was noted is therefore what the record
//! shows, and a setting that was given but never read is known to have no effect.

use std::sync::Arc;

use ingraft_tensor::{self as tensor, Seed};
use sha2::{Digest, Sha256};

use super::cache::{CacheKey, Keyed};
use super::dataset_context::DatasetContext;
use super::presets::Preset;
use super::registry::{ConfiguredDefense, TrainerSpec, check_defense, get_defense_spec};
use super::repeat::ensure_hash;
use super::{Command, Device, Method, Precision, Settings};
use crate::error::ensure;
use crate::graph::{Dataset, Split, Summary, encode_hex};
use crate::model::{Architecture, check_column_scales};
use crate::train::{ModelTrainer, Supervised};
use crate::{Progress, Result, RunContext};

/// The value of `split` that ignores a graph's masks.
const RANDOM_SPLIT: &str = "random";

/// The given value of a setting, or else its default. Either way it is noted as used.
macro_rules! take {
    ($resolver:ident.$name:ident, $default:expr) => {{
        let value = $resolver.given.$name.to_owned().unwrap_or_else(|| $default);
        $resolver.used.$name = Some(value.to_owned());
        $resolver.reads = $resolver.reads.with_serialized((stringify!($name), &value));
        value
    }};
    ($resolver:ident.$name:ident) => {{
        $resolver.used.$name = $resolver.given.$name.to_owned();
        $resolver.reads =
            $resolver.reads.with_serialized((stringify!($name), &$resolver.used.$name));
        $resolver.given.$name.to_owned()
    }};
}
pub(super) use take;

pub(super) struct Resolver<'a> {
    pub given: &'a Settings,
    pub used: Settings,
    /// The hash of the settings that the current builder has read.
    pub reads: CacheKey,
    pub dataset_context: DatasetContext<'a>,
    pub dataset: &'a Dataset,
    pub summary: &'a Summary,
    pub preset: Preset,
    pub seed: Seed,
}

/// The context of a run that has `used` these settings, so that it computes as its record says.
pub(super) fn create_context(used: &Settings, progress: &Progress) -> RunContext {
    RunContext {
        seed: Seed::new(used.seed.unwrap_or(0)),
        device: used.device.unwrap_or(Device::Cpu).into(),
        precision: used.precision.unwrap_or(Precision::F32).into(),
        progress: progress.clone(),
    }
}

impl<'a> Resolver<'a> {
    pub fn new(given: &'a Settings, dataset_context: DatasetContext<'a>) -> Result<Self> {
        let DatasetContext { dataset, summary, .. } = dataset_context;
        given.check_ranges()?;
        // Pre-training and scanning need no labels.
        let needs_labels = match given.command {
            Command::Train => given.method.is_some_and(Method::is_supervised),
            Command::Backdoor
            | Command::Inject
            | Command::Evade
            | Command::Poison
            | Command::Certify
            | Command::Audit => true,
            Command::Scan => false,
        };
        ensure!(
            summary.classes > 1 || !needs_labels,
            NotApplicable,
            "{} needs labels of at least two classes; a table's come from --nodes and --label-column",
            summary.name
        );
        check_defense(given)?;
        if given.device == Some(Device::Cuda) {
            crate::doctor::ensure_cuda()?;
        }
        let seed = given.seed.unwrap_or(0);
        let used = Settings {
            seed: Some(seed),
            precision: Some(Precision::F32),
            device: Some(Device::Cpu),
            ..given.select_graph_settings()
        };
        Ok(Self {
            given,
            used,
            reads: CacheKey::default(),
            dataset_context,
            dataset,
            summary,
            preset: Preset::from_summary(summary),
            seed: Seed::new(seed),
        })
    }

    /// The result of `build`, with the key of the settings that it read. A key that is read inside
    /// `build` is not part of this one.
    pub fn read_keyed<T>(
        &mut self,
        build: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Keyed<T>> {
        let outer_reads = std::mem::take(&mut self.reads);
        let value = build(self)?;
        Ok(Keyed { value, key: std::mem::replace(&mut self.reads, outer_reads) })
    }

    /// Notes as used the given settings that a run inside this one has `used`.
    pub fn merge_used_settings(&mut self, used: &Settings) {
        self.used.merge_used_settings(
            &Settings { precision: None, device: None, ..self.given.clone() },
            used,
        );
        if used.precision.is_some_and(|precision| precision != Precision::F32) {
            self.used.precision = used.precision;
        }
        if used.device == Some(Device::Cuda) {
            self.used.device = used.device;
        }
    }

    /// Notes that the run uses the given device, which its context then has. A run that never calls
    /// this is on the CPU throughout.
    pub fn use_device(&mut self) -> tensor::Device {
        take!(self.device, Device::Cpu).into()
    }

    /// Notes that the run has wide products on `device`, which use the given precision if
    /// `device` supports it. A run that never calls this is in f32 throughout.
    pub fn use_precision(&mut self, device: tensor::Device) {
        // A run has one precision, so the default is that of its main device.
        let main_device = self.given.device.map_or(tensor::Device::Cpu, Into::into);
        let precision =
            self.given.precision.unwrap_or_else(|| main_device.get_fastest_precision().into());
        if device.supports_precision(precision.into()) {
            self.used.precision = Some(precision);
        }
    }

    /// The user's split, or else a new one by `draw`.
    pub fn read_or_draw_split(
        &mut self,
        draw: fn(&Dataset, Seed) -> Result<Split>,
    ) -> Result<Split> {
        self.read_split()?.map_or_else(|| draw(self.dataset, self.seed.stream("split")), Ok)
    }

    /// The split that the settings name, or else the first that came with the user's own graph.
    /// A named data set keeps the random splits of the papers.
    pub fn read_split(&mut self) -> Result<Option<Split>> {
        let is_named = self.given.graph.as_deref().is_some_and(crate::io::is_named_dataset);
        let has_masks = !is_named && self.summary.splits > 0;
        self.used.split = self.given.split.clone().or_else(|| has_masks.then(|| "0".to_owned()));
        let Some(path) = self.used.split.clone().filter(|path| path != RANDOM_SPLIT) else {
            return Ok(None);
        };
        let split = match (self.dataset_context.supplied.splits.get(&path), path.parse()) {
            (Some(sets), _) => Split::new(self.dataset, sets)?,
            (None, Ok(number)) => Split::from_stored(self.dataset, number)?,
            (None, Err(_)) => crate::io::read_split(path.as_ref(), self.dataset)?,
        };
        // The hash keeps two runs apart that read different splits from one path.
        let hash = encode_hex(&Sha256::digest(format!(
            "{:?}",
            [&split.train.nodes, &split.validation.nodes, &split.test.nodes]
        )));
        let name = match path.parse::<usize>() {
            Ok(_) => format!("split {path} of the graph {}", self.summary.name),
            Err(_) => format!("the split {path}"),
        };
        ensure_hash("split", &name, &take!(self.split_sha256, hash.clone()), &hash)?;
        Ok(Some(split))
    }

    pub fn read_target_class(&mut self, default: usize) -> Result<usize> {
        self.dataset.find_class(&take!(self.target_class, self.dataset.classes()[default].clone()))
    }

    pub fn read_supervised_trainer(
        &mut self,
        defense: &ConfiguredDefense,
    ) -> Result<Keyed<Arc<dyn ModelTrainer>>> {
        let config = defense.training_config;
        ensure!(
            config.keep_ratio.is_none(),
            Invalid,
            "the {} defence is part of pre-training, which a supervised model has none of",
            defense.kind
        );
        check_column_scales(self.dataset.graph())?;
        self.use_device();
        let spec = get_defense_spec(defense.kind).trainer.unwrap_or(TrainerSpec::PLAIN);
        let Keyed { value, key } = self.read_keyed(|resolver| {
            let architecture = take!(resolver.architecture, Architecture::default());
            ensure!(
                spec.has_any_architecture || architecture == Architecture::Gcn,
                Invalid,
                "the {} defence is a GCN; leave out --architecture {architecture}",
                defense.kind
            );
            let default = (spec.set_defaults)(Supervised::new(architecture));
            Ok(Supervised {
                width: take!(resolver.width, default.width),
                epochs: take!(resolver.epochs, default.epochs),
                learning_rate: take!(resolver.learning_rate, 0.01) as f32,
                gnnguard: config.gnnguard,
                ..default
            })
        })?;
        Ok(Keyed { value: (spec.create_trainer)(value), key: key.with_serialized(config) })
    }
}
