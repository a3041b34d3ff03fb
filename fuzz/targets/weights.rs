//! From a state_dict's keys and shapes to an encoder.

#![no_main]

use ingraft::model::{Activation, Import, InputScaling, StateDict};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut dict = StateDict::default();
    for line in input.lines().take(32) {
        let mut words = line.split(' ');
        let name = words.next().unwrap_or_default().to_owned();
        let shape =
            Vec::from_iter(words.take(3).filter_map(|word| Some(word.parse::<usize>().ok()? % 32)));
        let values = vec![0.5; shape.iter().product()];
        dict.tensors.insert(name, (shape, values));
    }
    let import = Import {
        prefix: None,
        activation: Some(if input.contains("act") { Activation::Prelu } else { Activation::Relu }),
        final_activation: Some(true),
        input_scaling: Some(InputScaling::None),
    };
    if let Ok(encoder) = import.load_encoder(&dict) {
        let features = ingraft::tensor::Matrix::from_value(2, encoder.get_feature_count(), 0.5);
        let graph = ingraft::graph::Graph::new(2, &[(0, 1)], Some(features.into())).unwrap();
        drop(encoder.embed_graph(&graph));
    }
});
