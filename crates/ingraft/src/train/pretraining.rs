//! Pre-training without labels. Each epoch is one full-batch Adam step on an [`Objective`].

use std::sync::Arc;

use ingraft_tensor::{Adam, Device, Gradients, Matrix, Module, Seed, Tensor};

use super::best_model::BestModel;
use super::{
    Augmentation, Objective, ObjectiveConfig, OptimizerConfig, TrainingStep, Views, is_polling_step,
};
use crate::graph::{Graph, sample_indices};
use crate::model::{Encoder, EncoderConfig, Input};
use crate::{Error, Result, RunContext};

/// The settings of self-supervised pre-training.
#[derive(Clone, Debug)]
pub struct Pretraining {
    /// The encoder's shape.
    pub config: EncoderConfig,
    /// The drop rates of the two views.
    pub augmentation: Augmentation,
    /// The loss that is minimised.
    pub objective: Arc<dyn ObjectiveConfig>,
    /// The maximum number of steps.
    pub epochs: usize,
    /// If set, training ends after this many steps without a lower loss, and the weights with the
    /// lowest loss are kept.
    pub early_stopping_epochs: Option<usize>,
    /// Adam's peak learning rate.
    pub learning_rate: f32,
    /// The weight decay and the learning rate schedule.
    pub optimizer: OptimizerConfig,
    /// GCBA's defence by random subsampling: each epoch sees only this fraction of the nodes and of
    /// the feature columns. At 1 there is no defence.
    pub keep_ratio: f64,
}

/// The state of one pre-training run.
pub(crate) struct Trainer<'a> {
    settings: &'a Pretraining,
    pub(super) encoder: Encoder,
    pub(super) objective: Box<dyn Objective>,
    adam: Adam,
    /// Tracked only for early stopping.
    best_model: Option<BestModel<Encoder>>,
    device: Device,
    /// The sum of the losses so far, which is finite unless training has diverged.
    pub(super) loss_sum: Tensor,
    /// The loss of the last step.
    pub(crate) last_loss: Tensor,
    step_index: usize,
    step_count: usize,
}

impl<'a> Trainer<'a> {
    /// Initialises an encoder of `feature_count` inputs, for a run of `step_count` steps.
    pub fn new(
        settings: &'a Pretraining,
        feature_count: usize,
        step_count: usize,
        context: &RunContext,
    ) -> Result<Self> {
        let RunContext { seed, device, .. } = *context;
        let precision = context.select_precision(device);
        let encoder = Encoder::new(&settings.config, feature_count, seed.stream("encoder"))?;
        let mut objective = settings.objective.create_objective(&encoder, context)?;
        for parameter in objective.get_parameters() {
            *parameter = parameter.to_device(device)?.variable(precision);
        }
        Ok(Self {
            settings,
            encoder: encoder.to_device(device)?.to_trainable(precision),
            objective,
            adam: settings.optimizer.create_adam(settings.learning_rate),
            best_model: None,
            device,
            loss_sum: Matrix::zeros(1, 1).into(),
            last_loss: Matrix::zeros(1, 1).into(),
            step_index: 0,
            step_count,
        })
    }

    /// Takes one optimiser step. The gradients include those of any variable in `features`.
    pub fn run_step(&mut self, views: &Views, features: &Input, seed: Seed) -> Result<Gradients> {
        let step = TrainingStep {
            seed,
            index: self.step_index,
            step_count: self.step_count,
            config: &self.settings.config,
            device: self.device,
            features,
            views,
        };
        let loss = self.objective.compute_loss(&mut self.encoder, &step)?;
        self.loss_sum = loss.detach() + &self.loss_sum;
        self.loss_sum.matrix().check()?;
        self.last_loss = loss.detach();
        let gradients = loss.backward()?;
        gradients.check_device()?;
        if let Some(best_model) = self.best_model.take() {
            self.best_model =
                Some(best_model.update_with_loss(&self.encoder, self.last_loss.clone())?);
        }
        let rate_factor = self.settings.optimizer.compute_rate_factor(step.index, step.step_count);
        self.adam.set_learning_rate(self.settings.learning_rate * rate_factor);
        let head_parameters = self.objective.get_parameters();
        self.adam
            .step(self.encoder.parameters_mut().into_iter().chain(head_parameters), &gradients)?;
        self.objective.finish_step(&self.encoder, &step)?;
        self.device.submit()?;
        self.step_index += 1;
        if is_polling_step(self.device, self.step_index) {
            self.check_loss()?;
        }
        Ok(gradients)
    }

    /// Waits for the device, and fails if any step's loss was not finite.
    pub fn check_loss(&self) -> Result<()> {
        self.loss_sum.matrix().copy_to_host()?.is_finite().then_some(()).ok_or(Error::Diverged)
    }
}

impl Pretraining {
    /// Settings for 100 epochs at a learning rate of 0.001, on views that each drop 20% of the arcs
    /// and of the feature columns.
    pub fn new(config: EncoderConfig, objective: impl ObjectiveConfig + 'static) -> Self {
        Self {
            config,
            augmentation: Augmentation {
                drop_edge: [0.2; 2],
                drop_feature: [0.2; 2],
                centrality: None,
            },
            objective: Arc::new(objective),
            epochs: 100,
            early_stopping_epochs: None,
            learning_rate: 1e-3,
            optimizer: OptimizerConfig::default(),
            keep_ratio: 1.0,
        }
    }

    /// Roughly the bytes that training on `graph` takes, with its two views.
    pub(crate) fn estimate_training_memory(&self, graph: &Graph) -> usize {
        2 * self.config.estimate_memory(graph)
    }

    /// Trains an encoder on `graph`.
    pub fn fit_encoder(&self, graph: &Graph, context: &RunContext) -> Result<Encoder> {
        self.fit_with_views(graph, &Views::new(&self.augmentation, graph), context)
    }

    /// [`fit_encoder`](Self::fit_encoder), with the drop probabilities of `views`.
    pub(crate) fn fit_with_views(
        &self,
        graph: &Graph,
        views: &Views,
        context: &RunContext,
    ) -> Result<Encoder> {
        let mut trainer = Trainer::new(self, graph.features().cols(), self.epochs, context)?;
        if self.early_stopping_epochs.is_some() && self.epochs > 0 {
            trainer.best_model = Some(BestModel::new(
                &trainer.encoder,
                Encoder::get_state,
                self.early_stopping_epochs,
            ));
        }
        let create_input = |graph: &Graph| {
            Input::from(self.config.input_scaling.scale_features(graph.features()))
                .move_to(context.device)
        };
        let features = create_input(graph)?;
        for epoch in context.progress.steps(self.epochs) {
            let seed = context.seed.stream("views").derive_step(epoch?);
            if self.keep_ratio < 1.0 {
                let (subgraph, views) = self.sample_subgraph(graph, seed);
                trainer.run_step(&views, &create_input(&subgraph)?, seed)?;
            } else {
                trainer.run_step(views, &features, seed)?;
            }
            if let Some(best_model) = &trainer.best_model
                && is_polling_step(context.device, trainer.step_index)
                && best_model.has_stopped()?
            {
                break;
            }
        }
        trainer.check_loss()?;
        let encoder = match trainer.best_model {
            Some(best_model) => best_model.restore_weights(&trainer.encoder)?,
            None => trainer.encoder,
        };
        Ok(encoder.to_device(Device::Cpu)?)
    }

    /// Keeps `keep_ratio` of the nodes in the graph, and of the feature columns in the views.
    fn sample_subgraph(&self, graph: &Graph, seed: Seed) -> (Graph, Views) {
        let count_kept = |total: usize| ((self.keep_ratio * total as f64).round() as usize).max(1);
        let (node_count, column_count) = (graph.nodes(), graph.features().cols());
        let nodes =
            sample_indices(0..node_count, count_kept(node_count), seed.stream("kept nodes"));
        let subgraph = graph.extract_subgraph(&nodes);
        let mut views = Views::new(&self.augmentation, &subgraph);
        let hidden_count = column_count - count_kept(column_count);
        for column in sample_indices(0..column_count, hidden_count, seed.stream("hidden columns")) {
            views.hide_column(column);
        }
        (subgraph, views)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::graph::Recipe;
    use crate::model::Architecture;

    /// A loss that is lowest at step 3, and a log of the first weight matrix at each step.
    #[derive(Clone, Debug, Default)]
    struct ScriptedLoss(Arc<Mutex<Vec<Matrix>>>);

    impl ObjectiveConfig for ScriptedLoss {
        fn create_objective(&self, _: &Encoder, _: &RunContext) -> Result<Box<dyn Objective>> {
            Ok(Box::new(self.clone()))
        }
    }

    impl Objective for ScriptedLoss {
        fn compute_loss(&mut self, encoder: &mut Encoder, step: &TrainingStep) -> Result<Tensor> {
            self.0.lock().unwrap().push(encoder.list_weights()[0].matrix().clone());
            let sum = step.draw_views()?.embed_nodes(encoder)?.sum();
            Ok((sum.clone() - &sum.detach()).add_scalar(step.index.abs_diff(3) as f32))
        }
    }

    #[test]
    fn early_stopping_restores_the_weights_with_the_lowest_loss() {
        let dataset = Recipe { nodes: 40, ..Recipe::default() }.generate().unwrap();
        let (config, loss) =
            (EncoderConfig::new(Architecture::Gcn, vec![4]), ScriptedLoss::default());
        let settings = Pretraining {
            early_stopping_epochs: Some(5),
            ..Pretraining::new(config, loss.clone())
        };
        let encoder =
            settings.fit_encoder(dataset.graph(), &RunContext::new(Seed::new(0))).unwrap();
        let log = loss.0.lock().unwrap();
        assert_eq!(log.len(), 4 + 5);
        assert_eq!(
            log.iter().position(|weight| weight == encoder.list_weights()[0].matrix()),
            Some(3)
        );
    }
}
