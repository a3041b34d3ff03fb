//! Whole training steps of DGI and BGRL against the values that `tests/reference/make.py` computed
//! in PyTorch.

use ingraft_tensor::{Matrix, Module, Seed, Tensor};

use super::objective::{Bgrl, Dgi};
use super::{OptimizerConfig, Pretraining, Trainer, TrainingStep, Views};
use crate::RunContext;
use crate::graph::Graph;
use crate::model::reference::{assert_matches, assert_weights_match, load_encoder, read_matrix};
use crate::model::{Activation, Architecture, EncoderConfig, Input};

/// The steps that are compared, of a schedule of twice as many.
const STEP_COUNT: usize = 5;

fn create_config(widths: Vec<usize>) -> EncoderConfig {
    EncoderConfig {
        activation: Activation::Prelu,
        final_activation: true,
        ..EncoderConfig::new(Architecture::Gcn, widths)
    }
}

/// The first view has the stored arcs. The second has them too, or else their reverses.
fn compare_training(case: &str, mut settings: Pretraining, reverses_second_view: bool) {
    (settings.learning_rate, settings.augmentation.drop_feature) = (0.01, [0.0; 2]);
    let (arcs, features) = (read_matrix("arcs"), read_matrix("features"));
    let (node_count, feature_count) = features.shape();
    let edges = Vec::from_iter((0..node_count).flat_map(|u| (0..u).map(move |v| (u, v))));
    let graph = Graph::new(node_count, &edges, Some(features.into())).unwrap();
    let mut views = Views::new(&settings.augmentation, &graph);
    views.override_arcs(|receiver, sender| {
        let second = if reverses_second_view { (sender, receiver) } else { (receiver, sender) };
        Some([(receiver, sender), second].map(|arc| 1.0 - arcs[arc]))
    });
    let (input, context) = (Input::from(graph.features().clone()), RunContext::new(Seed::new(0)));
    let (config, seed, step_count) = (&settings.config, context.seed, 2 * STEP_COUNT);

    let mut trainer = Trainer::new(&settings, feature_count, step_count, &context).unwrap();
    trainer.encoder =
        load_encoder(&format!("{case}/weight"), config).to_trainable(context.precision);
    for (index, parameter) in trainer.objective.get_parameters().into_iter().enumerate() {
        let stored = Tensor::from(read_matrix(&format!("{case}/head/{index}")));
        *parameter = stored.variable(context.precision);
    }
    // Repeated updates take a moving average from its random start to the stored weights.
    let (device, features, views) = (context.device, &input, &views);
    let step = TrainingStep { seed, index: 0, step_count, config, device, features, views };
    for _ in 0..40 {
        trainer.objective.finish_step(&trainer.encoder, &step).unwrap();
    }

    for step_index in 0..STEP_COUNT {
        trainer.loss_sum = Matrix::zeros(1, 1).into();
        let gradients = trainer.run_step(views, features, seed).unwrap();
        assert_matches(&format!("{case}/loss/{step_index}"), trainer.loss_sum.matrix());
        if step_index == 0 {
            let head_parameters = trainer.objective.get_parameters();
            let parameters = trainer.encoder.parameters_mut().into_iter().chain(head_parameters);
            for (index, parameter) in parameters.enumerate() {
                let gradient = gradients.get(parameter).unwrap();
                assert_matches(&format!("{case}/gradient/{index}"), gradient);
            }
        }
    }
    assert_weights_match(&format!("{case}/stepped"), &trainer.encoder);
}

#[test]
fn dgi_matches_pytorch() {
    compare_training("dgi", Pretraining::new(create_config(vec![6]), Dgi), false);
}

#[test]
fn bgrl_matches_pytorch() {
    let config =
        EncoderConfig { slope_per_layer: true, batch_norm_count: 2, ..create_config(vec![8, 6]) };
    let settings = Pretraining {
        optimizer: OptimizerConfig {
            weight_decay: 0.1,
            decouples_weight_decay: true,
            warmup_fraction: Some(0.2),
        },
        ..Pretraining::new(config, Bgrl { predictor_width: 7, target_momentum: 0.5 })
    };
    compare_training("bgrl", settings, true);
}
