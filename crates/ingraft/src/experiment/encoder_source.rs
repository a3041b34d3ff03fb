//! The encoder that a command examines: the user's, or else one trained on the spot.

use std::path::Path;
use std::sync::Arc;

use ingraft_tensor::Matrix;

use super::Command;
use super::cache::{CacheKey, Keyed};
use super::dataset_context::DatasetContext;
use super::registry::ConfiguredDefense;
use super::repeat::ensure_hash;
use super::resolver::{Resolver, take};
use crate::error::{InFile, ensure};
use crate::graph::{Graph, LabeledNodes};
use crate::model::{Encoder, Import, NodeModel, StateDict, check_feature_count};
use crate::train::{ModelTrainer, Pretraining, TrainingConfig, TrainingData};
use crate::{Error, Result, RunContext};

/// The user's encoder.
#[derive(Clone)]
pub(super) struct ImportedEncoder {
    pub encoder: Arc<Encoder>,
    key: CacheKey,
}

/// All that a clean encoder depends on, besides the [`RunContext`].
#[derive(Clone)]
pub(super) struct EncoderSpec {
    /// The method, without a defence.
    pub pretraining: Keyed<Pretraining>,
    pub training_config: TrainingConfig,
    /// The nodes that it is trained on, if not all.
    pub nodes: Option<Vec<usize>>,
    pub normalize_rows: bool,
}

#[derive(Clone)]
pub(super) enum EncoderSource {
    Imported(ImportedEncoder),
    Trained(Box<EncoderSpec>),
}

impl ImportedEncoder {
    /// The encoder in the user's file, if one is named.
    pub fn read_if_named(
        resolver: &mut Resolver,
        defense: &ConfiguredDefense,
    ) -> Result<Option<Self>> {
        let Some(name) = take!(resolver.encoder) else { return Ok(None) };
        defense.check_pretrained("the --encoder")?;
        let Keyed { value, key } =
            resolver.read_keyed(|resolver| Self::import_weights(resolver, name))?;
        Ok(Some(Self { encoder: Arc::new(value), key }))
    }

    fn import_weights(resolver: &mut Resolver, name: String) -> Result<Encoder> {
        let (path, supplied) = (Path::new(&name), resolver.dataset_context.supplied);
        let (dict, sha256) =
            supplied.encoders.get(&name).cloned().map_or_else(|| StateDict::read_file(path), Ok)?;
        let expected = take!(resolver.encoder_sha256, sha256.clone());
        ensure_hash("encoder", &format!("the encoder {name}"), &expected, &sha256)?;
        let import = Import {
            prefix: take!(resolver.encoder_prefix),
            activation: take!(resolver.activation),
            final_activation: take!(resolver.final_activation),
            input_scaling: take!(resolver.input_scaling),
        };
        let graph = resolver.dataset.graph();
        let encoder = if let Some(reference_name) = take!(resolver.reference) {
            let reference_path = Path::new(&reference_name);
            let reference = supplied.references.get(&reference_name).cloned();
            let reference = reference.map_or_else(|| crate::io::read_matrix(reference_path), Ok);
            // A fault in the weights is reported before one in the reference's file.
            let empty = Matrix::zeros(0, 0);
            let verified =
                import.find_verified_encoder(&dict, graph, reference.as_ref().unwrap_or(&empty));
            let verified = verified.in_file(path)?;
            reference?;
            verified.in_file(reference_path)?
        } else {
            let encoder = check_feature_count(import.load_encoder(&dict).in_file(path)?, graph)
                .map_err(|problem| Error::Invalid(format!("{name} {problem}")))?;
            ensure!(
                dict.is_from_ingraft() || resolver.given.command == Command::Scan,
                Invalid,
                "weights do not show a layer's options, so {name} may not be your model; give \
                 --reference, the model's output on this graph as a .npy file"
            );
            encoder
        };
        Ok(encoder)
    }
}

impl EncoderSpec {
    /// An encoder that is trained on the whole graph as it is.
    pub fn new(pretraining: Keyed<Pretraining>, defense: &ConfiguredDefense) -> Self {
        let training_config = defense.training_config;
        Self { pretraining, training_config, nodes: None, normalize_rows: false }
    }

    fn configure_pretraining(&self) -> Pretraining {
        let mut pretraining = self.pretraining.value.clone();
        pretraining.config.gnnguard = self.training_config.gnnguard;
        pretraining.keep_ratio = self.training_config.keep_ratio.unwrap_or(1.0);
        pretraining
    }
}

impl EncoderSource {
    /// The user's encoder, or else one that is trained on the whole graph.
    pub fn new(resolver: &mut Resolver, defense: &ConfiguredDefense) -> Result<Self> {
        if let Some(imported) = ImportedEncoder::read_if_named(resolver, defense)? {
            return Ok(Self::Imported(imported));
        }
        let pretraining = resolver.read_keyed(Resolver::read_pretraining)?;
        Ok(Self::Trained(EncoderSpec::new(pretraining, defense).into()))
    }

    /// The same source without the defences that are part of training.
    pub fn without_defense(&self) -> Self {
        let mut undefended = self.clone();
        if let Self::Trained(spec) = &mut undefended {
            spec.training_config = TrainingConfig::UNDEFENDED;
        }
        undefended
    }

    /// How the encoder is trained, unless it is imported.
    pub fn get_pretraining(&self) -> Option<Pretraining> {
        match self {
            Self::Imported(_) => None,
            Self::Trained(spec) => Some(spec.configure_pretraining()),
        }
    }

    pub fn get_key(&self) -> CacheKey {
        match self {
            Self::Imported(imported) => imported.key,
            Self::Trained(spec) => (spec.pretraining.key)
                .with_serialized(spec.training_config)
                .with_input((&spec.nodes, spec.normalize_rows)),
        }
    }

    /// The encoder, which is trained on the first call for its settings.
    pub fn get_encoder(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<Arc<dyn NodeModel>> {
        let spec = match self {
            Self::Imported(imported) => return Ok(imported.encoder.clone()),
            Self::Trained(spec) => spec,
        };
        dataset_context.cache.get_or_compute(self.get_key().with_context(context), || {
            let whole = dataset_context.prepare_graph(spec.normalize_rows)?;
            let graph =
                spec.nodes.as_ref().map_or(whole.clone(), |nodes| whole.extract_subgraph(nodes));
            let data = TrainingData::new(&graph, [&LabeledNodes::default(); 2], 0);
            let context = context.with_stream("pre-training").with_stage("pre-training");
            spec.configure_pretraining().fit_model(&data, &context)
        })
    }

    pub fn estimate_memory(&self, graph: &Graph) -> usize {
        match self {
            Self::Imported(imported) => imported.encoder.config().estimate_memory(graph),
            Self::Trained(spec) => spec.configure_pretraining().estimate_memory(graph, 0),
        }
    }
}
