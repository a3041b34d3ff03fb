//! A node classifier trained on labels, as NICKI (Sharma et al. 2023) trains its surrogate and its
//! victims: two layers, mean cross-entropy, full-batch Adam.
//!
//! The weights kept are those of the last step that improved the best validation loss or the best
//! validation accuracy. Loops weigh 1, where the authors' program in effect gives them 2.

use std::cell::Cell;
use std::sync::Arc;

use ingraft_tensor::{Adam, Device, Matrix, Module, Precision, Seed, Tensor};

use super::best_model::BestModel;
use super::{TrainingData, is_polling_step};
use crate::graph::{Graph, LabeledNodes};
use crate::model::{
    Activation, Architecture, Classifier, Dropout, Encoder, EncoderConfig, Heads, Linear,
    NodeModel, ReceptiveField, SharedField, create_gcn_layer,
};
use crate::{Result, RunContext};

/// The settings of supervised training.
#[derive(Clone, Debug, PartialEq)]
pub struct Supervised {
    /// The kind of layer.
    pub architecture: Architecture,
    /// The hidden width. For GAT it is shared among up to 8 heads.
    pub width: usize,
    /// Whether GNNGuard weighs the edges.
    pub gnnguard: bool,
    /// The number of steps.
    pub epochs: usize,
    /// If set, training ends after this many steps without an improvement.
    pub early_stopping_epochs: Option<usize>,
    /// Adam's learning rate.
    pub learning_rate: f32,
    /// The L2 penalty on every weight.
    pub weight_decay: f32,
    /// The dropout rate.
    pub dropout: f32,
}

impl Supervised {
    /// The default settings for an architecture.
    pub fn new(architecture: Architecture) -> Self {
        let width = if architecture == Architecture::Gat { 64 } else { 16 };
        Self {
            architecture,
            width,
            gnnguard: false,
            epochs: 200,
            early_stopping_epochs: None,
            learning_rate: 0.01,
            weight_decay: 5e-4,
            dropout: 0.5,
        }
    }

    fn create_config(&self, classes: usize) -> EncoderConfig {
        let is_gat = self.architecture == Architecture::Gat;
        EncoderConfig {
            heads: [1 << self.width.trailing_zeros().min(3), 1].map(Heads::Joined).into(),
            activation: if is_gat { Activation::Elu } else { Activation::Relu },
            gnnguard: self.gnnguard,
            ..EncoderConfig::new(self.architecture, vec![self.width, classes])
        }
    }

    /// Roughly the bytes that training on `graph` takes.
    pub(crate) fn estimate_training_memory(&self, graph: &Graph, classes: usize) -> usize {
        self.create_config(classes).estimate_memory(graph)
    }

    /// The untrained model.
    pub(crate) fn initialize_model(
        &self,
        features: usize,
        classes: usize,
        seed: Seed,
    ) -> Result<Encoder> {
        let mut model = Encoder::new(&self.create_config(classes), features, seed)?;
        if self.architecture == Architecture::Gcn {
            // NICKI's GCN initialises its weights and biases uniform on ±1/√fan_out.
            for (weight, index) in model.parameters_mut().into_iter().zip(1..) {
                let (rows, cols) = weight.shape();
                *weight = Matrix::draw_uniform(
                    rows,
                    cols,
                    (cols as f32).sqrt().recip(),
                    seed.derive_step(index),
                )
                .into();
            }
        }
        Ok(model)
    }

    /// Trains a model whose outputs are the scores of `classes` classes. It always trains in `f32`.
    pub fn fit_encoder(
        &self,
        graph: &Graph,
        [train, validation]: [&LabeledNodes; 2],
        classes: usize,
        context: &RunContext,
    ) -> Result<Encoder> {
        let model = self.initialize_model(
            graph.features().cols(),
            classes,
            context.seed.stream("weights"),
        )?;
        // On a GPU a step must not keep a tensor for the next one.
        if context.device == Device::Cpu
            && let Some(field) =
                SharedField::new(model.config(), graph, [&train.nodes, &validation.nodes])
        {
            let next_hidden = Cell::new(None);
            let compute_loss = |model: &Encoder, dropout| {
                let hidden = next_hidden.take().unwrap_or_else(|| field.compute_hidden(model));
                let scores = field.compute_outputs(0, model, &hidden, Some(dropout));
                Ok(scores.cross_entropy(&train.classes))
            };
            let score_validation = |model: &Encoder| {
                let hidden = field.compute_hidden(model);
                let scores = field.compute_outputs(1, &model.to_frozen(), &hidden.detach(), None);
                next_hidden.set(Some(hidden));
                Ok(scores)
            };
            return self.run_epochs(
                model,
                &validation.classes,
                context,
                compute_loss,
                score_validation,
            );
        }
        let get_field = |set: &LabeledNodes| {
            ReceptiveField::from_nodes(model.config(), graph, &set.nodes).move_to(context.device)
        };
        let (train_field, validation_field) = (get_field(train)?, get_field(validation)?);
        let compute_loss = |model: &Encoder, dropout| {
            let scores =
                model.forward(&train_field.input, &train_field.message_passing, Some(dropout));
            Ok(scores.cross_entropy(&train.classes))
        };
        let score_validation = |model: &Encoder| Ok(model.embed_field(&validation_field));
        self.fit_module(model, &validation.classes, context, compute_loss, score_validation)
    }

    /// Trains the usual model on the CPU, with another loss.
    pub(crate) fn fit_encoder_with_loss(
        &self,
        data: &TrainingData,
        context: &RunContext,
        compute_loss: impl FnMut(&Encoder, Dropout) -> Result<Tensor>,
    ) -> Result<Arc<dyn NodeModel>> {
        let TrainingData { graph, validation, class_count, .. } = data;
        let model = self.initialize_model(
            graph.features().cols(),
            *class_count,
            context.seed.stream("weights"),
        )?;
        let field = ReceptiveField::from_nodes(model.config(), graph, &validation.nodes);
        let score_validation = |model: &Encoder| Ok(model.embed_field(&field));
        let model = self.fit_module(
            model,
            &validation.classes,
            &context.on_cpu(),
            compute_loss,
            score_validation,
        )?;
        Ok(Arc::new(Classifier {
            model: Arc::new(model),
            head: Linear::create_identity(*class_count),
        }))
    }

    /// Two untrained dense layers, from the features of `data` to its classes.
    pub(crate) fn create_layers(&self, data: &TrainingData, seed: Seed) -> [Linear; 2] {
        let widths = [data.graph.features().cols(), self.width, data.class_count];
        [0, 1].map(|index| {
            create_gcn_layer(
                widths[index],
                widths[index + 1],
                seed.stream("weights").derive_step(index),
            )
        })
    }

    /// Trains any `model`, and returns it on the CPU with the weights that did best on the
    /// validation nodes, whose classes are `validation_classes`.
    pub(crate) fn fit_module<Model: Module>(
        &self,
        model: Model,
        validation_classes: &[usize],
        context: &RunContext,
        compute_loss: impl FnMut(&Model, Dropout) -> Result<Tensor>,
        score_validation: impl Fn(&Model) -> Result<Tensor>,
    ) -> Result<Model> {
        let score_frozen = |model: &Model| score_validation(&model.to_frozen());
        self.run_epochs(model, validation_classes, context, compute_loss, score_frozen)
    }

    /// [`fit_module`](Self::fit_module), where `score_validation` gets the next step's variables.
    fn run_epochs<Model: Module>(
        &self,
        model: Model,
        validation_classes: &[usize],
        context: &RunContext,
        mut compute_loss: impl FnMut(&Model, Dropout) -> Result<Tensor>,
        score_validation: impl Fn(&Model) -> Result<Tensor>,
    ) -> Result<Model> {
        let RunContext { seed, device, .. } = *context;
        let mut model = model.to_device(device)?.to_trainable(Precision::F32);
        let mut adam = Adam::with_l2(self.learning_rate, self.weight_decay);
        let mut best = BestModel::new(&model, Model::parameters_mut, self.early_stopping_epochs);
        for epoch in context.progress.steps(self.epochs) {
            let epoch = epoch?;
            let dropout =
                Dropout { rate: self.dropout, seed: seed.stream("dropout").derive_step(epoch) };
            let loss = compute_loss(&model, dropout)?;
            adam.step(model.parameters_mut(), &loss.backward()?)?;

            let scores = score_validation(&model)?;
            best = best.update_with_scores(&model, scores, validation_classes)?;
            device.submit()?;
            if is_polling_step(device, epoch + 1) && best.has_stopped()? {
                break;
            }
        }
        Ok(best.restore_weights(&model)?.to_device(Device::Cpu)?)
    }
}
