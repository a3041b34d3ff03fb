//! The training methods: one variant of [`Method`] and one [`MethodSpec`] for each.

use std::sync::Arc;

use crate::cli_enum::cli_enum;
use crate::error::ensure;
use crate::experiment::presets::{Hyperparameters, Preset};
use crate::experiment::resolver::{Resolver, take};
use crate::model::{
    Activation, Architecture, EncoderConfig, Heads, InputScaling, check_column_scales,
};
use crate::train::{
    Augmentation, Centrality, ObjectiveConfig, OptimizerConfig, Pretraining, objective,
};
use crate::{Error, Result};

/// The heads in each layer of a pre-trained GAT, as in GCA's program.
const HEAD_COUNT: usize = 4;
/// The most nodes for which InfoNCE is exact by default. The papers' graphs all have fewer.
const MAX_EXACT_NODES: usize = 25_000;

cli_enum! {
    /// How a model is trained.
    #[derive(Default)]
    pub enum Method {
        /// With labels
        Supervised,
        /// By contrast, with InfoNCE (Zhu et al. 2020)
        #[default]
        Grace,
        /// GRACE with views that spare central nodes (Zhu et al. 2021)
        Gca,
        /// By canonical correlation, with no negatives (Zhang et al. 2021)
        CcaSsg,
        /// By telling real nodes from ones with shuffled features (Veličković et al. 2019)
        Dgi,
        /// By predicting a moving average of the encoder, with no negatives (Thakoor et al. 2022)
        Bgrl,
    }
}

/// All that distinguishes one pre-training method from another.
struct MethodSpec {
    /// Selects the defaults for the graph.
    get_defaults: fn(&Preset) -> Hyperparameters,
    /// Reads the objective's own settings.
    build_objective: fn(&mut Resolver) -> Arc<dyn ObjectiveConfig>,
    /// The width of the hidden layers, in multiples of the embeddings' width.
    hidden_width_factor: usize,
    final_activation: bool,
    /// Whether each layer has batch normalisation and its own PReLU slope.
    uses_batch_norm: bool,
    /// The default of `--input-scaling`.
    input_scaling: InputScaling,
    /// Whether the drop probabilities depend on `--centrality`.
    uses_centrality: bool,
    optimizer: OptimizerConfig,
    early_stopping_epochs: Option<usize>,
}

/// GRACE's spec, from which the others state their differences.
const GRACE: MethodSpec = MethodSpec {
    get_defaults: |preset| preset.grace,
    build_objective: |resolver| {
        let temperature = take!(resolver.temperature, resolver.preset.temperature) as f32;
        let batch_size = match resolver.summary.nodes > MAX_EXACT_NODES {
            true => Some(take!(resolver.negatives, 2048)),
            false => take!(resolver.negatives),
        };
        Arc::new(objective::InfoNce { temperature, batch_size })
    },
    hidden_width_factor: 2,
    final_activation: true,
    uses_batch_norm: false,
    input_scaling: InputScaling::None,
    uses_centrality: false,
    optimizer: OptimizerConfig::with_l2(1e-5),
    early_stopping_epochs: None,
};

/// The spec of a pre-training `method`, or `None` for supervised training.
fn get_method_spec(method: Method) -> Option<MethodSpec> {
    Some(match method {
        Method::Supervised => return None,
        Method::Grace => GRACE,
        Method::Gca => MethodSpec { uses_centrality: true, ..GRACE },
        Method::CcaSsg => MethodSpec {
            get_defaults: |preset| preset.cca,
            build_objective: |resolver| {
                let gamma = take!(resolver.gamma, resolver.preset.gamma) as f32;
                Arc::new(objective::Cca { gamma })
            },
            hidden_width_factor: 1,
            final_activation: false,
            optimizer: OptimizerConfig::default(),
            ..GRACE
        },
        Method::Dgi => MethodSpec {
            get_defaults: |_| Hyperparameters {
                learning_rate: 1e-3,
                width: 512,
                layers: 1,
                activation: Activation::Prelu,
                drop_edge: [0.0; 2],
                drop_feature: [0.0; 2],
                epochs: 1000,
            },
            build_objective: |_| Arc::new(objective::Dgi),
            hidden_width_factor: 1,
            input_scaling: InputScaling::RowSum,
            optimizer: OptimizerConfig::default(),
            early_stopping_epochs: Some(20),
            ..GRACE
        },
        Method::Bgrl => MethodSpec {
            // The widths are the authors' for Amazon Photo. The rest was chosen on Cora's validation
            // nodes, for a run that is practical on a CPU.
            get_defaults: |_| Hyperparameters {
                learning_rate: 1e-2,
                width: 128,
                layers: 2,
                activation: Activation::Prelu,
                drop_edge: [0.7, 0.0],
                drop_feature: [0.7, 0.0],
                epochs: 150,
            },
            build_objective: |_| {
                Arc::new(objective::Bgrl { predictor_width: 512, target_momentum: 0.99 })
            },
            uses_batch_norm: true,
            input_scaling: InputScaling::RowSum,
            optimizer: OptimizerConfig {
                weight_decay: 1e-5,
                decouples_weight_decay: true,
                warmup_fraction: Some(0.1),
            },
            ..GRACE
        },
    })
}

impl Method {
    pub(in crate::experiment) fn is_supervised(self) -> bool {
        get_method_spec(self).is_none()
    }
}

impl Resolver<'_> {
    pub fn read_pretraining(&mut self) -> Result<Pretraining> {
        let spec = get_method_spec(take!(self.method, Method::default())).ok_or_else(|| {
            Error::Invalid(
                "backdoors here are in contrastive encoders; choose a --method other than \
                 supervised"
                    .into(),
            )
        })?;
        check_column_scales(self.dataset.graph())?;
        let defaults = (spec.get_defaults)(&self.preset);
        let config = self.resolve_encoder_config(&spec, &defaults)?;
        let to_pair = |rates: Vec<f64>| [rates[0] as f32, rates[1] as f32];
        let device = self.use_device();
        self.use_precision(device);
        Ok(Pretraining {
            config,
            augmentation: Augmentation {
                drop_edge: to_pair(take!(self.drop_edge, defaults.drop_edge.into())),
                drop_feature: to_pair(take!(self.drop_feature, defaults.drop_feature.into())),
                centrality: spec
                    .uses_centrality
                    .then(|| take!(self.centrality, Centrality::Degree)),
            },
            objective: (spec.build_objective)(self),
            epochs: take!(self.epochs, defaults.epochs),
            early_stopping_epochs: spec.early_stopping_epochs,
            learning_rate: take!(self.learning_rate, defaults.learning_rate) as f32,
            optimizer: spec.optimizer,
            keep_ratio: 1.0,
        })
    }

    fn resolve_encoder_config(
        &mut self,
        spec: &MethodSpec,
        defaults: &Hyperparameters,
    ) -> Result<EncoderConfig> {
        let architecture = take!(self.architecture, Architecture::default());
        let width = take!(self.width, defaults.width);
        ensure!(
            architecture != Architecture::Gat || width % HEAD_COUNT == 0,
            Invalid,
            "--width must be a multiple of GAT's {HEAD_COUNT} heads"
        );
        let layer_count = take!(self.layers, defaults.layers);
        let hidden_widths = vec![spec.hidden_width_factor * width; layer_count - 1];
        Ok(EncoderConfig {
            architecture,
            widths: [hidden_widths, vec![width]].concat(),
            heads: vec![Heads::Joined(HEAD_COUNT); layer_count],
            activation: defaults.activation,
            final_activation: spec.final_activation,
            slope_per_layer: spec.uses_batch_norm,
            batch_norm_count: if spec.uses_batch_norm { layer_count } else { 0 },
            input_scaling: take!(self.input_scaling, spec.input_scaling),
            gnnguard: false,
        })
    }
}
