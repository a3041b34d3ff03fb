//! Everything about an encoder but its weights.

use ingraft_tensor::{Csr, CsrBuilder, Matrix, Tensor};

use crate::Result;
use crate::cli_enum::cli_enum;
use crate::error::ensure;
use crate::graph::{Features, Graph};

cli_enum! {
    /// The kind of message-passing layer.
    #[derive(Default)]
    pub enum Architecture {
        /// Graph convolution (Kipf and Welling 2017)
        #[default]
        Gcn,
        /// Graph attention (Veličković et al. 2018)
        Gat,
        /// GraphSAGE with the mean aggregator (Hamilton et al. 2017)
        Sage,
    }
}

cli_enum! {
    /// The function between layers.
    pub enum Activation {
        /// max(x, 0)
        Relu,
        /// ReLU with one learned slope below zero
        Prelu,
        /// The exponential linear unit
        Elu,
    }
}

cli_enum! {
    /// What an encoder does to a feature row before its first layer.
    pub enum InputScaling {
        /// Nothing
        None,
        /// Divide it by the sum of its absolute values, if that is above 1
        RowSum,
    }
}

/// The attention heads of a GAT layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heads {
    /// So many, side by side. They divide the layer's width.
    Joined(usize),
    /// So many, each as wide as the layer, of which the mean is taken.
    Averaged(usize),
}

/// The shape of an [`Encoder`](super::Encoder).
#[derive(Clone, Debug, PartialEq)]
pub struct EncoderConfig {
    /// The kind of every layer.
    pub architecture: Architecture,
    /// The width of each layer's output.
    pub widths: Vec<usize>,
    /// For GAT, the heads of each layer.
    pub heads: Vec<Heads>,
    /// The function between layers.
    pub activation: Activation,
    /// Whether the last layer has it too.
    pub final_activation: bool,
    /// Whether each PReLU has its own slope. Otherwise all layers share one.
    pub slope_per_layer: bool,
    /// The number of layers, from the first, that have batch normalisation before the activation.
    pub batch_norm_count: usize,
    /// What is done to feature rows first.
    pub input_scaling: InputScaling,
    /// Whether GNNGuard weighs the edges before each layer.
    pub gnnguard: bool,
}

impl Heads {
    /// Their number.
    pub fn get_count(self) -> usize {
        let (Self::Joined(count) | Self::Averaged(count)) = self;
        count
    }
}

impl EncoderConfig {
    /// Layers of these `widths` with ReLU between them. GAT layers have one head.
    pub fn new(architecture: Architecture, widths: Vec<usize>) -> Self {
        Self {
            architecture,
            heads: vec![Heads::Joined(1); widths.len()],
            widths,
            activation: Activation::Relu,
            final_activation: false,
            slope_per_layer: false,
            batch_norm_count: 0,
            input_scaling: InputScaling::None,
            gnnguard: false,
        }
    }

    /// The number of layers that the activation follows.
    pub(super) fn count_activations(&self) -> usize {
        self.widths.len().saturating_sub(usize::from(!self.final_activation))
    }

    /// Fails if no encoder has this shape.
    pub(super) fn check_shape(&self) -> Result<()> {
        let Self { architecture, widths, heads, batch_norm_count, .. } = self;
        ensure!(
            !widths.is_empty() && !widths.contains(&0),
            Invalid,
            "the encoder's widths are {widths:?}; give at least one layer, and no width of 0"
        );
        ensure!(
            *batch_norm_count <= widths.len(),
            Invalid,
            "the encoder has {batch_norm_count} batch normalisations for {} layers",
            widths.len()
        );
        let has_valid_heads = |(index, width): (usize, &usize)| match heads.get(index) {
            Some(&Heads::Joined(count)) => width.is_multiple_of(count),
            Some(&Heads::Averaged(count)) => count > 0,
            None => false,
        };
        ensure!(
            *architecture != Architecture::Gat || widths.iter().enumerate().all(has_valid_heads),
            Invalid,
            "GAT's heads {heads:?} do not fit the widths {widths:?}; give each layer at least one \
             head, and joined heads that divide its width"
        );
        Ok(())
    }

    /// Roughly the bytes that a training step on `graph` takes: each layer's output and gradient
    /// at every node, and the weights with their gradients and Adam's two moments.
    pub(crate) fn estimate_memory(&self, graph: &Graph) -> usize {
        let inputs = std::iter::once(graph.features().cols()).chain(self.widths.iter().copied());
        let layer = |(inputs, &width): (usize, &usize)| (3 * graph.nodes() + 4 * inputs) * width;
        let normalized_width = self.widths.iter().take(self.batch_norm_count).sum::<usize>();
        size_of::<f32>()
            * (inputs.zip(&self.widths).map(layer).sum::<usize>()
                + 2 * graph.nodes() * normalized_width
                + 8 * graph.edge_count())
    }
}

impl Architecture {
    /// Whether a node sends a message to itself.
    pub(super) fn has_loops(self) -> bool {
        self != Self::Sage
    }

    /// What a message is multiplied by at its receiver and at its sender, from each node's degree.
    pub(super) fn compute_scales(self, degrees: Tensor) -> [Tensor; 2] {
        let ones = degrees.clone().mul_scalar(0.0).add_scalar(1.0);
        match self {
            Self::Gcn => [degrees.clone().rsqrt(), degrees.rsqrt()],
            Self::Gat => [ones.clone(), ones],
            Self::Sage => [degrees.clamp_min(1e-12).recip(), ones],
        }
    }

    /// The matrix that sums a layer's messages at each of `receivers`.
    ///
    /// `arcs` has a row for each receiver and no loops. `loops` are weights for each node's
    /// message to itself, in place of 1.
    pub(crate) fn build_operator(
        self,
        arcs: &Csr,
        loops: Option<&[f32]>,
        receivers: &[usize],
    ) -> Csr {
        let self_loop =
            |node: usize| self.has_loops().then(|| (node, loops.map_or(1.0, |all| all[node])));
        let mut degrees = arcs.row_sums();
        (0..arcs.rows()).filter_map(self_loop).for_each(|(node, weight)| degrees[node] += weight);
        let scales = self.compute_scales(Matrix::from_column(&degrees).into());
        let [at_receiver, at_sender] = scales.each_ref().map(|scales| scales.matrix().as_slice());
        let entries = receivers.iter().map(|&node| arcs.get_row_range(node).len() + 1).sum();
        let mut operator = CsrBuilder::new(arcs.cols(), entries);
        for &i in receivers {
            let scaled = |(j, weight): (usize, f32)| (j, weight * at_receiver[i] * at_sender[j]);
            operator.push_row(arcs.row(i).chain(self_loop(i)).map(scaled));
        }
        operator.into_csr()
    }
}

impl InputScaling {
    pub(crate) fn scale_features(self, features: &Features) -> Features {
        match self {
            Self::None => features.clone(),
            Self::RowSum => features.divide_by_row_sums(1.0),
        }
    }

    /// [`scale_features`](Self::scale_features) for rows that have a gradient.
    pub(crate) fn apply_to_rows(self, rows: &Tensor) -> Tensor {
        match self {
            Self::None => rows.clone(),
            Self::RowSum => {
                let signs = rows.matrix().clone().map(|x| if x < 0.0 { -1.0 } else { 1.0 });
                rows.clone() * &(rows.clone() * &signs.into()).sum_rows().clamp_min(1.0).recip()
            }
        }
    }
}
