//! GNNGuard (Zhang and Zitnik 2020), in the form that its authors released.
//!
//! Before each layer, with s the cosine of the layer's input rows at the two ends of an arc:
//!
//! 1. Arcs with s < 0.1 are deleted, for the later layers too.
//! 2. An arc weighs exp(s / Σ s), the sum running over the arcs that leave its sender.
//! 3. A node's loop weighs exp(1 / (1 + the number of arcs that leave it)).
//!
//! The weights are constants to back-propagation. The article's learned pruning and its memory
//! across layers are switched off in that release, and are left out here. GCN uses the weights,
//! GraphSAGE takes a weighted mean, and GAT only omits the deleted arcs.

use std::sync::Arc;

use ingraft_tensor::Csr;

use crate::graph::Features;

/// The cosine below which an arc is deleted.
pub(crate) const THRESHOLD: f32 = 0.1;

/// The arcs that no earlier layer has deleted.
#[derive(Clone)]
pub(super) struct GnnGuardState {
    arcs: Arc<Csr>,
    directed: bool,
}

/// The arcs whose ends are similar enough, with the similarity as their value.
pub(crate) fn select_similar_arcs(arcs: &Csr, rows: &Features) -> Csr {
    let cosines = arcs.with_values(rows.normalize_rows().row_dots(arcs));
    cosines.filter_entries(|index, _, _| cosines.values()[index] >= THRESHOLD)
}

impl GnnGuardState {
    pub fn new(arcs: Arc<Csr>, directed: bool) -> Self {
        Self { arcs, directed }
    }

    /// The weights of the arcs and of the loops, for a layer whose input is `rows`.
    pub fn compute_weights(&mut self, rows: &Features) -> (Csr, Vec<f32>) {
        self.arcs = Arc::new(select_similar_arcs(&self.arcs, rows));
        // In an undirected graph the arcs that leave a node mirror those that enter it. Reading the
        // latter stays correct when per-victim copies of nodes receive arcs and send none back.
        let leaving = if self.directed { self.arcs.get_transpose() } else { &self.arcs };
        let totals = leaving.row_sums();
        let loops = (0..leaving.rows())
            .map(|node| (1.0 / (1 + leaving.get_row_range(node).len()) as f32).exp());
        (
            self.arcs.map_values(|_, sender, similarity| {
                (similarity / totals[sender].max(similarity)).exp()
            }),
            loops.collect(),
        )
    }
}
