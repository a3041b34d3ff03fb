//! Layers, losses and optimisers against the values that `tests/reference/make.py` got from
//! PyTorch Geometric.

use std::sync::Arc;

use ingraft_tensor::{Adam, Csr, Matrix, Module, Precision, Seed, Tensor};
use safetensors::SafeTensors;

use super::{
    Activation, Architecture, Encoder, EncoderConfig, Input, InputScaling, MessagePassingPlan,
};
use crate::graph::{Features, Graph};

/// A stored tensor's shape and values.
fn read_tensor(name: &str) -> (Vec<usize>, Vec<f32>) {
    let files = [
        &include_bytes!("../../tests/reference/pytorch.safetensors")[..],
        include_bytes!("../../tests/reference/attacks.safetensors"),
    ];
    let files = files.map(|bytes| SafeTensors::deserialize(bytes).unwrap());
    let tensor = files.iter().find_map(|file| file.tensor(name).ok()).unwrap();
    (
        tensor.shape().to_vec(),
        tensor.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
    )
}

pub(crate) fn read_matrix(name: &str) -> Matrix {
    let (shape, values) = read_tensor(name);
    Matrix::from_slice(shape[0], shape[1], &values)
}

/// The graph of `tests/reference/make_attacks.py`, and its labels.
pub(crate) fn read_graph() -> (Graph, Vec<usize>) {
    let adjacency = Csr::from_dense(&read_matrix("graph/adjacency"));
    let edges = Vec::from_iter(adjacency.iter_entries().map(|(u, v, _)| (u, v)));
    let graph = Graph::new(adjacency.rows(), &edges, Some(read_matrix("graph/x").into())).unwrap();
    (graph, read_tensor("graph/labels").1.into_iter().map(|label| label as usize).collect())
}

#[track_caller]
pub(crate) fn assert_matches(name: &str, actual: &Matrix) {
    let (_, expected) = read_tensor(name);
    assert_eq!(actual.as_slice().len(), expected.len(), "{name}");
    let scale = expected.iter().fold(0.1, |scale, value| value.abs().max(scale));
    for (actual, expected) in actual.as_slice().iter().zip(expected) {
        assert!((actual - expected).abs() < 2e-4 * scale, "{name}: {actual} is not {expected}");
    }
}

pub(crate) fn assert_weights_match(prefix: &str, encoder: &Encoder) {
    for entry in encoder.list_entries() {
        let name = format!("{prefix}/{}", entry.name);
        assert_eq!(entry.shape, read_tensor(&name).0, "{name}");
        assert_matches(&name, &entry.values);
    }
}

pub(crate) fn load_encoder(prefix: &str, config: &EncoderConfig) -> Encoder {
    let mut encoder = Encoder::new(config, 9, Seed::new(0)).unwrap();
    encoder.load_entries(|entry| Ok(read_tensor(&format!("{prefix}/{}", entry.name)).1)).unwrap();
    encoder
}

fn compare_with_pytorch(kind: &str, architecture: Architecture) {
    let config = EncoderConfig {
        architecture,
        widths: vec![8, 6],
        heads: vec![super::Heads::Joined(2); 2],
        activation: Activation::Prelu,
        final_activation: true,
        slope_per_layer: false,
        batch_norm_count: 0,
        input_scaling: InputScaling::None,
        gnnguard: kind == "gnnguard",
    };
    let message_passing = MessagePassingPlan::from_all_nodes(
        &config,
        &Arc::new(Csr::from_dense(&read_matrix("arcs"))),
        true,
    );
    let features = read_matrix("features");
    let loss = |name, output: Tensor| match name {
        "info_nce" => output.normalize_rows().info_nce(0.4),
        "cca" => output.cca_loss(0.05),
        _ => output.cross_entropy(&Vec::from_iter((0..14).map(|node| node % 6))),
    };
    for name in ["info_nce", "cca", "cross_entropy"] {
        for input in
            [Features::from(Csr::from_dense(&features)), features.clone().into()].map(Input::from)
        {
            let case = format!("{kind}/{name}");
            let mut encoder =
                load_encoder(&format!("{case}/weight"), &config).to_trainable(Precision::F32);
            let mut adam = if name == "cross_entropy" {
                Adam::with_decoupled_decay(0.01, 0.1)
            } else {
                Adam::with_l2(0.01, 0.1)
            };
            for step in 0..3 {
                let output = encoder.forward(&input, &message_passing, None);
                let value = loss(name, output.clone());
                let gradients = value.clone().backward().unwrap();
                if step == 0 {
                    assert_matches(&format!("{case}/output"), output.matrix());
                    assert_matches(&format!("{case}/loss"), value.matrix());
                    let tensors = Vec::from_iter(
                        encoder
                            .list_weights()
                            .iter()
                            .map(|weight| gradients.get(weight).unwrap().clone().into()),
                    );
                    assert_weights_match(
                        &format!("{case}/gradient"),
                        &encoder.with_weights(&tensors),
                    );
                }
                adam.step(encoder.parameters_mut(), &gradients).unwrap();
            }
            // CCA and attention leave some gradients at rounding noise, which Adam makes whole
            // steps of.
            if name != "cca" && kind != "gat" {
                assert_weights_match(&format!("{case}/stepped"), &encoder);
            }
        }
    }
}

#[test]
fn gcn_matches_pytorch() {
    compare_with_pytorch("gcn", Architecture::Gcn);
}

#[test]
fn gat_matches_pytorch() {
    compare_with_pytorch("gat", Architecture::Gat);
}

#[test]
fn sage_matches_pytorch() {
    compare_with_pytorch("sage", Architecture::Sage);
}

#[test]
fn gnnguard_matches_pytorch() {
    compare_with_pytorch("gnnguard", Architecture::Gcn);
}
