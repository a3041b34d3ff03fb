//! The closed form for two GCN layers, which costs a victim only as much as it has neighbours.
//!
//! From the clean graph take P = X W₁, rᵢ = 1/√(1 + deg i) and the first layer's sums Z. Give v
//! m copies of the trigger δ, and let a = 1/√(1 + deg v + m), q = δ W₁ and j a neighbour of v:
//!
//! ```text
//! Z′ⱼ = Zⱼ + rⱼ (a − rᵥ) Pᵥ
//! Z′ᵥ = b₁ + a (a Pᵥ + Σⱼ rⱼ Pⱼ + m q/√2)
//! Z′δ = b₁ + q/2 + a Pᵥ/√2
//! out = b₂ + a (a ρ(Z′ᵥ) + Σⱼ rⱼ ρ(Z′ⱼ) + m ρ(Z′δ)/√2) W₂
//! ```
//!
//! If the m rows are distinct, q in Z′ᵥ and ρ(Z′δ) in the output are the means over them.

use std::f32::consts::FRAC_1_SQRT_2;
use std::sync::Arc;

use ingraft_tensor::{Csr, Device, DeviceError, Matrix, Tensor};

use crate::graph::Graph;
use crate::model::message_passing::LayerAdjacency;
use crate::model::{Architecture, Encoder, EncoderConfig, Input, TriggerLayout};

/// The constant factors of the formulas. A pair is a victim with one of its neighbours.
pub(super) struct TwoLayerGcn {
    /// The rows of X that are needed.
    features: Input,
    /// From P to the neighbours' Z.
    first_operator: Arc<Csr>,
    /// From those Z, and from P, to Z′ⱼ of each pair.
    to_pairs: [Arc<Csr>; 2],
    /// From the pairs to a Σⱼ rⱼ ρ(Z′ⱼ) of each victim.
    from_pairs: Arc<Csr>,
    /// From P to the parts of Z′ᵥ and Z′δ that do not depend on the trigger.
    to_ends: [Arc<Csr>; 2],
    /// a² and a m/√2 for each victim.
    factors: [Tensor; 2],
    /// The mean over each victim's rows, if it has several distinct ones.
    row_means: Option<Arc<Csr>>,
}

impl TwoLayerGcn {
    pub fn new(
        config: &EncoderConfig,
        graph: &Graph,
        victims: &[usize],
        layout: TriggerLayout,
    ) -> Self {
        let mut near: Vec<usize> =
            victims.iter().flat_map(|&v| graph.iter_neighbours(v).chain([v])).collect();
        near.sort_unstable();
        near.dedup();
        let (adjacency, sources) =
            LayerAdjacency::from_receivers(Architecture::Gcn, graph.adjacency(), &near);
        let source = |node| sources.partition_point(|&other| other < node);
        let r = |node| ((1 + graph.get_degree(node)) as f32).sqrt().recip();
        let m = |v| layout.count_nodes(graph.get_degree(v)) as f32;
        let a = |v| ((1 + graph.get_degree(v)) as f32 + m(v)).sqrt().recip();

        let pairs: Vec<(usize, usize)> =
            victims.iter().flat_map(|&v| graph.iter_neighbours(v).map(move |j| (v, j))).collect();
        let mut first_pair = 0;
        let pool = |&v: &usize| {
            first_pair += graph.get_degree(v);
            (first_pair - graph.get_degree(v)..)
                .zip(graph.iter_neighbours(v).map(move |j| a(v) * r(j)))
        };
        let self_row = |&v: &usize| {
            graph
                .iter_neighbours(v)
                .map(move |j| (source(j), a(v) * r(j)))
                .chain([(source(v), a(v) * a(v))])
        };
        let column = |factor: &dyn Fn(usize) -> f32| {
            Matrix::from_fn(victims.len(), 1, |index, _| factor(victims[index])).into()
        };
        let row_means = match layout {
            TriggerLayout::Distinct(count @ 2..) => {
                let average = |index| {
                    (index * count..(index + 1) * count).map(move |row| (row, 1.0 / count as f32))
                };
                Some(Csr::from_rows(victims.len() * count, (0..victims.len()).map(average)).into())
            }
            TriggerLayout::Distinct(_) | TriggerLayout::Copies(_) => None,
        };
        Self {
            row_means,
            features: config
                .input_scaling
                .scale_features(&graph.features().select_rows(&sources))
                .into(),
            first_operator: adjacency.operator,
            to_pairs: [
                Csr::from_selection(
                    near.len(),
                    pairs.iter().map(|&(_, j)| near.partition_point(|&other| other < j)),
                ),
                Csr::from_rows(
                    sources.len(),
                    pairs.iter().map(|&(v, j)| [(source(v), r(j) * (a(v) - r(v)))]),
                ),
            ]
            .map(Arc::new),
            from_pairs: Arc::new(Csr::from_rows(pairs.len(), victims.iter().map(pool))),
            to_ends: [
                Csr::from_rows(sources.len(), victims.iter().map(self_row)),
                Csr::from_rows(
                    sources.len(),
                    victims.iter().map(|&v| [(source(v), a(v) * FRAC_1_SQRT_2)]),
                ),
            ]
            .map(Arc::new),
            factors: [column(&|v| a(v) * a(v)), column(&|v| a(v) * m(v) * FRAC_1_SQRT_2)],
        }
    }

    pub fn move_to(self, device: Device) -> Result<Self, DeviceError> {
        let factors = [self.factors[0].to_device(device)?, self.factors[1].to_device(device)?];
        Ok(Self { features: self.features.move_to(device)?, factors, ..self })
    }

    pub fn bind_encoder<'a>(&self, encoder: &'a Encoder) -> impl Fn(Tensor) -> Tensor + use<'a> {
        let first = encoder.get_linear(0);
        let p = self.features.matmul(&first.weight);
        let z = self.first_operator.matmul(&p) + &first.bias;
        let pairs = self.to_pairs[0].matmul(&z) + &self.to_pairs[1].matmul(&p);
        let neighbours = self.from_pairs.matmul(&encoder.finish_layer(0, pairs));
        let [victim, trigger] =
            self.to_ends.each_ref().map(|to_end| to_end.matmul(&p) + &first.bias);
        let (factors, row_means) = (self.factors.clone(), self.row_means.clone());
        move |rows| {
            let [self_factor, trigger_factor] = &factors;
            let row_count = row_means.as_ref().map_or(victim.rows(), |means| means.cols());
            let q = Input::from_shared_rows(rows, 0..row_count).matmul(&first.weight);
            let average =
                |rows: Tensor| row_means.as_ref().map_or(rows.clone(), |means| means.matmul(&rows));
            let trigger = match &row_means {
                Some(_) => {
                    trigger.gather_rows((0..row_count).map(|row| row * victim.rows() / row_count))
                }
                None => trigger.clone(),
            };
            let self_row = encoder.finish_layer(0, average(q.clone()) * trigger_factor + &victim)
                * self_factor;
            let injected =
                average(encoder.finish_layer(0, q.mul_scalar(0.5) + &trigger)) * trigger_factor;
            encoder.finish_layer(
                1,
                encoder.get_linear(1).forward(&(self_row + &injected + &neighbours)),
            )
        }
    }
}
