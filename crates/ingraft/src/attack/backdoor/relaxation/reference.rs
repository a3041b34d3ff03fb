//! The search of GCBA's poisoner against the values that `bench/peer/gcba_poisoner.py` computed in
//! PyTorch, with views that drop nothing.

use ingraft_tensor::{Matrix, Module, Precision, Seed, Tensor};
use serde::Deserialize;

use super::{MaskGradient, Relaxation};
use crate::attack::backdoor::gcba::fit_with_surrogate;
use crate::attack::backdoor::{Adversary, Schedule};
use crate::graph::Graph;
use crate::model::{Activation, Architecture, Encoder, EncoderConfig};
use crate::threat::{BackdoorInput, TriggerBase, TriggerSpace, TriggerTopology};
use crate::train::objective::InfoNce;
use crate::train::{Objective, ObjectiveConfig, Pretraining, TrainingStep};
use crate::{Result, RunContext};

#[derive(Debug, Deserialize)]
struct Reference {
    features: Vec<f32>,
    edges: Vec<(usize, usize)>,
    hosts: Vec<usize>,
    encoder: Vec<Vec<f32>>,
    heads: Vec<Vec<f32>>,
    trigger: Vec<f32>,
    latent: Vec<f32>,
    losses: Vec<f32>,
    gradient_sums: Vec<f32>,
}

fn read_reference() -> Reference {
    serde_json::from_str(include_str!("../../../../tests/reference/gcba.json")).unwrap()
}

fn load_weights(parameters: Vec<&mut Tensor>, stored: &[Vec<f32>]) {
    assert_eq!(parameters.len(), stored.len());
    for (parameter, values) in parameters.into_iter().zip(stored) {
        let matrix = Matrix::from_slice(parameter.rows(), parameter.cols(), values);
        *parameter = Tensor::from(matrix).variable(Precision::F32);
    }
}

/// InfoNCE, which first replaces the initial weights by the stored ones.
struct StoredStart(Box<dyn Objective>);

impl ObjectiveConfig for Reference {
    fn create_objective(
        &self,
        encoder: &Encoder,
        context: &RunContext,
    ) -> Result<Box<dyn Objective>> {
        let config = InfoNce { temperature: 0.4, batch_size: None };
        let mut objective = config.create_objective(encoder, context)?;
        load_weights(objective.get_parameters(), &self.heads);
        Ok(Box::new(StoredStart(objective)))
    }
}

impl Objective for StoredStart {
    fn compute_loss(&mut self, encoder: &mut Encoder, step: &TrainingStep) -> Result<Tensor> {
        if step.index == 0 {
            load_weights(encoder.parameters_mut(), &read_reference().encoder);
        }
        self.0.compute_loss(encoder, step)
    }

    fn get_parameters(&mut self) -> Vec<&mut Tensor> {
        self.0.get_parameters()
    }
}

#[test]
fn the_poisoners_search_matches_pytorch() {
    let (expected, context) = (read_reference(), RunContext::new(Seed::new(0)));
    let features = Matrix::from_slice(16, 20, &expected.features);
    let graph = &Graph::new(16, &expected.edges, Some(features.into())).unwrap();
    let config = EncoderConfig {
        activation: Activation::Relu,
        final_activation: true,
        ..EncoderConfig::new(Architecture::Gcn, vec![8, 4])
    };
    let mut pretraining = Pretraining::new(config.clone(), read_reference());
    (pretraining.learning_rate, pretraining.optimizer.weight_decay) = (5e-4, 1e-5);
    pretraining.augmentation.drop_edge = [0.0; 2];
    pretraining.augmentation.drop_feature = [0.0; 2];
    let input = &BackdoorInput {
        adversary: Adversary::Poisoning,
        graph,
        model: &Encoder::new(&config, 20, context.seed).unwrap(),
        pretraining: Some(&pretraining),
        class_count: 2,
        target_class: 0,
        space: &TriggerSpace::new(graph, 0.3).unwrap(),
        base: TriggerBase::Node(0),
        carriers: &expected.hosts,
        anchors: &expected.hosts,
        wiring: TriggerTopology::Single,
        jitter: (0.0, context.seed),
        surrogate_classifier: &Default::default(),
    };
    let mut relaxation = Relaxation {
        columns: (0..20).collect(),
        ..Relaxation::new(input, MaskGradient::Masked, 0.05, context.seed)
    };
    let epochs = expected.losses.len();
    let losses =
        fit_with_surrogate(input, &mut relaxation, epochs, Schedule::Together, &context).unwrap();
    for (actual, expected) in [
        (&losses[..], &expected.losses),
        (&relaxation.gradient_sums[..], &expected.gradient_sums),
        (relaxation.latent.as_slice(), &expected.latent),
    ] {
        let tolerance = 1e-3 * expected.iter().fold(0.0, |scale, value| value.abs().max(scale));
        let is_close = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < tolerance);
        assert!(is_close, "{actual:?} is not {expected:?}");
    }
    let row = input.space.build_rows(&relaxation.into_trigger(), &[]);
    assert_eq!(row.as_slice(), expected.trigger);
}
