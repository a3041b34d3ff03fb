//! Unsupervised LGCB: GCBA's natural baseline, after *Neighboring Backdoor Attacks on Graph
//! Convolutional Network* (Chen et al. 2022).
//!
//! LGCB treats the model as linear, B = W₁ ⋯ W_L W_h, and sets the columns j with the largest Σ_c
//! (B[j, target] − B[j, c]). It needs a classifier W_h, and the adversary has no labels, so one is
//! fitted to k-medoids clusters of the visible embeddings. The target is the cluster with most
//! anchors. On real-valued features a score counts for as far as its column can move from zero.

use ingraft_tensor::find_top_k_indices;

use super::greedy::select_top_flips;
use super::k_medoids::cluster_by_k_medoids;
use crate::attack::AttackMethod;
use crate::graph::Features;
use crate::threat::{Backdoor, BackdoorInput, BackdoorOutput, TriggerBase};
use crate::train::probe;
use crate::{Result, RunContext};

pub(crate) struct Lgcb;

impl AttackMethod<Backdoor> for Lgcb {
    fn run_attack(&self, input: &BackdoorInput, context: &RunContext) -> Result<BackdoorOutput> {
        let (encoder, class_count) = (input.get_encoder()?, input.class_count);
        let embeddings = input.model.forward_nodes(input.graph, &input.list_visible_nodes())?;
        let clusters =
            cluster_by_k_medoids(embeddings.clone().normalize_rows().matrix(), class_count);
        let mut anchor_counts = vec![0.0; class_count];
        clusters[input.carriers.len()..].iter().for_each(|&cluster| anchor_counts[cluster] += 1.0);
        let target = find_top_k_indices(&anchor_counts, 1)[0];

        let labels = clusters.into_iter().enumerate().collect();
        let head = probe::fit_probe(&Features::Dense(embeddings), &labels, class_count, context)?;
        let linear_model = encoder.multiply_linearized(head.weight.matrix());
        let score_column = |row: &[f32]| row.iter().map(|other| row[target] - other).sum();
        let slopes = Vec::from_iter(linear_model.iter_rows().map(score_column));
        Ok(select_top_flips(input, TriggerBase::Zero, &slopes).into())
    }
}
