//! Defaults that depend on the graph.
//!
//! A benchmark graph is known by its content, so that it gets its published settings under any file
//! name, and another graph of the same name does not.

use super::Method;
use crate::graph::Summary;
use crate::model::Activation;

/// How one family of methods is pre-trained.
#[derive(Clone, Copy)]
pub(super) struct Hyperparameters {
    pub learning_rate: f64,
    pub width: usize,
    pub layers: usize,
    pub activation: Activation,
    pub drop_edge: [f64; 2],
    pub drop_feature: [f64; 2],
    pub epochs: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Preset {
    /// For GRACE and GCA.
    pub grace: Hyperparameters,
    /// InfoNCE's temperature.
    pub temperature: f64,
    pub cca: Hyperparameters,
    /// CCA's weight of decorrelation.
    pub gamma: f64,
    /// GCBA's target class, where that is not the largest.
    pub target: Option<usize>,
    /// The sizes of GCBA's pre-training and crafting sets.
    pub set_sizes: Option<[usize; 2]>,
    /// The methods against which GCBA's poisoner gives each host its own trigger node, as chosen on
    /// validation nodes. Against the others the hosts share one.
    pub single_wiring_methods: &'static [Method],
}

const GRACE: Hyperparameters = Hyperparameters {
    learning_rate: 1e-3,
    width: 256,
    layers: 2,
    activation: Activation::Prelu,
    drop_edge: [0.2, 0.4],
    drop_feature: [0.1, 0.2],
    epochs: 500,
};
const CCA: Hyperparameters = Hyperparameters {
    width: 512,
    activation: Activation::Relu,
    drop_edge: [0.2; 2],
    drop_feature: [0.2; 2],
    epochs: 100,
    ..GRACE
};
const GENERIC: Preset = Preset {
    grace: GRACE,
    temperature: 0.4,
    cca: CCA,
    gamma: 1e-3,
    target: None,
    set_sizes: None,
    single_wiring_methods: &[Method::Gca],
};

/// Cora's settings, which also serve other graphs of up to about its size.
const SMALL: Preset = Preset {
    grace: Hyperparameters {
        learning_rate: 5e-4,
        width: 128,
        activation: Activation::Relu,
        drop_feature: [0.3, 0.4],
        epochs: 200,
        ..GRACE
    },
    cca: Hyperparameters { drop_edge: [0.4; 2], drop_feature: [0.1; 2], epochs: 50, ..CCA },
    ..GENERIC
};
const SMALL_NODES: usize = 3000;

const CORA: Preset = Preset { set_sizes: Some([1899, 216]), ..SMALL };
const CITESEER: Preset = Preset {
    grace: Hyperparameters {
        drop_edge: [0.2, 0.0],
        drop_feature: [0.3, 0.2],
        epochs: 200,
        ..GRACE
    },
    cca: Hyperparameters {
        layers: 1,
        drop_edge: [0.4; 2],
        drop_feature: [0.0; 2],
        epochs: 20,
        ..CCA
    },
    temperature: 0.9,
    gamma: 5e-4,
    set_sizes: Some([2329, 266]),
    single_wiring_methods: &[Method::Grace, Method::Gca],
    ..GENERIC
};
const DBLP: Preset = Preset {
    grace: Hyperparameters {
        activation: Activation::Relu,
        drop_edge: [0.1, 0.4],
        drop_feature: [0.1, 0.0],
        epochs: 1000,
        ..GRACE
    },
    temperature: 0.7,
    set_sizes: Some([8858, 213]),
    ..GENERIC
};
const PUBMED: Preset = Preset {
    grace: Hyperparameters {
        drop_edge: [0.4, 0.1],
        drop_feature: [0.0, 0.2],
        epochs: 1500,
        ..DBLP.grace
    },
    temperature: DBLP.temperature,
    cca: Hyperparameters { drop_edge: [0.5; 2], drop_feature: [0.3; 2], ..CCA },
    ..GENERIC
};

// The methods' authors give no settings for these two graphs. Ours were chosen on validation nodes.
const BLOGCATALOG: Preset = Preset {
    grace: Hyperparameters { learning_rate: 5e-3, width: 128, epochs: 200, ..GRACE },
    cca: Hyperparameters { learning_rate: 5e-3, ..FLICKR.cca },
    temperature: 0.2,
    target: Some(4),
    set_sizes: Some([2598, 125]),
    ..GENERIC
};
const FLICKR: Preset = Preset {
    grace: Hyperparameters {
        learning_rate: 3e-3,
        width: 128,
        drop_edge: [0.5; 2],
        epochs: 120,
        ..GRACE
    },
    cca: Hyperparameters { drop_edge: [0.3; 2], epochs: 50, ..CCA },
    temperature: 0.1,
    target: Some(0),
    set_sizes: Some([3788, 182]),
    ..GENERIC
};

impl Preset {
    pub fn from_summary(graph: &Summary) -> Self {
        match &graph.sha256[..16] {
            "99492942bc44a6a4" => CORA,
            "b754a269c816bd99" => CITESEER,
            "7f2c83bccfa2151b" => DBLP,
            "9021165d8974232a" => PUBMED,
            "2a219c092e992ea3" => BLOGCATALOG,
            "05f9f356212abfef" => FLICKR,
            _ if graph.nodes <= SMALL_NODES => SMALL,
            _ => GENERIC,
        }
    }
}
