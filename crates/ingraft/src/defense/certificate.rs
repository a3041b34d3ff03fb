//! What a certified defence can prove about its predictions on one graph.

use super::BoundedLogits;
use crate::cli_enum::cli_enum;
use crate::{Progress, Result};

/// The nodes that are certified in one step of the progress.
const BATCH_SIZE: usize = 64;

cli_enum! {
    /// Whose predictions on unlabelled nodes a certified classifier was trained on.
    pub enum Teacher {
        /// Those of its own first stage of training.
        FirstStage,
        /// Those of the undefended model.
        Model,
        /// The mean of both.
        Both,
    }
}

/// Proofs about the classes that a defence predicts. They cover nodes that are added after the
/// defence was fitted, whatever their features, and not a poisoned training set.
pub(crate) trait Certificate: Send + Sync {
    /// For each of `nodes`, whether it keeps its class when at most `node_count` new nodes are
    /// joined to it.
    fn certify_new_nodes(&self, nodes: &[usize], node_count: usize) -> Vec<bool>;

    /// The threat model of [`certify_new_nodes`](Self::certify_new_nodes), in words.
    fn describe_new_nodes(&self, node_count: usize) -> String;

    /// For each of `nodes`, whether it keeps its class when new nodes with at most `edge_count`
    /// edges in all are placed anywhere.
    fn certify_new_edges(&self, nodes: &[usize], edge_count: usize) -> Vec<bool>;

    /// For each of `victims`, whether `node_count` new nodes that are joined to it might put it in
    /// the class `target`. `None` if the certificate has no bound for that many.
    fn bound_flips(&self, target: usize, victims: &[usize], node_count: usize)
    -> Option<Vec<bool>>;

    fn get_details(&self) -> CertificateDetails<'_>;
}

/// What a run records and exports of a certified defence.
#[derive(Default)]
pub(crate) struct CertificateDetails<'a> {
    /// The length of the random walk.
    pub walk_steps: usize,
    /// The most nodes that a run should certify, if each is costly.
    pub max_examined_nodes: Option<usize>,
    /// The class that each node votes for.
    pub votes: Option<&'a [usize]>,
    /// The most new neighbours that each node is certified against.
    pub radii: Option<&'a [usize]>,
    /// The classifier, if it applies to other graphs too.
    pub network: Option<&'a BoundedLogits>,
    pub teacher: Option<Teacher>,
}

/// The verdicts of `certify_batch` on all `nodes`, with a step of `progress` for each batch.
pub(crate) fn certify_in_batches(
    nodes: &[usize],
    certify_batch: impl Fn(&[usize]) -> Vec<bool>,
    progress: &Progress,
) -> Result<Vec<bool>> {
    let (batches, mut verdicts) = (Vec::from_iter(nodes.chunks(BATCH_SIZE)), Vec::new());
    for index in progress.with_stage("certifying").steps(batches.len()) {
        verdicts.extend(certify_batch(batches[index?]));
    }
    // A time estimate skips batches.
    verdicts.resize(nodes.len(), false);
    Ok(verdicts)
}
