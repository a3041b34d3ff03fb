//! Two-dimensional projections of a poisoned graph by t-SNE (van der Maaten and Hinton 2008): one
//! of the features, and one of DeepWalk embeddings.

use ingraft_tensor::{Matrix, Seed};
use serde::{Deserialize, Serialize};

use super::deepwalk::train_deepwalk;
use super::stealth::{compute_class_fraction, find_nearest_clean_nodes};
use crate::graph::{Dataset, FeatureKind, Features, Graph, sample_indices};
use crate::{Result, RunContext};

/// The maximum number of clean nodes, and of injected nodes, that are plotted.
const MAX_POINTS: usize = 1500;

/// The projections, for a sample of the nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TsneProjections {
    /// The class of each clean node that is plotted. The points after these are injected nodes.
    pub classes: Vec<Option<usize>>,
    /// Each node's coordinates by its features, from 0 to 100. Empty on a featureless graph.
    pub features: Vec<[f64; 2]>,
    /// Each node's coordinates by its DeepWalk embedding.
    pub deepwalk: Vec<[f64; 2]>,
    /// The fraction of each injected node's ten nearest clean nodes, by DeepWalk, that are in the
    /// base class.
    pub base_share_by_deepwalk: Option<f64>,
}

/// The coordinates of `nodes`, by the angles between their rows.
fn compute_tsne(rows: &Features, nodes: &[usize], seed: Seed) -> Vec<[f64; 2]> {
    let unit_rows = rows.select_rows(nodes).normalize_rows();
    let cosines = unit_rows.matmul(&unit_rows.to_sparse().get_transpose().to_dense().into());
    let compute_distance = |&i: &usize, &j: &usize| {
        (cosines.matrix()[(i, i)] + cosines.matrix()[(j, j)] - 2.0 * cosines.matrix()[(i, j)])
            .max(0.0)
            .sqrt()
    };
    let points = Vec::from_iter(0..nodes.len());
    let fit_tsne = || {
        let mut model = bhtsne::tSNE::<f32, usize>::new(&points);
        model.perplexity(((points.len() - 1) / 3).min(30) as f32).epochs(500);
        model.initial_embedding(Matrix::draw_uniform(points.len(), 2, 1e-4, seed).as_slice());
        model.barnes_hut(0.5, compute_distance).embedding()
    };
    // The library's parallel sums depend on the number of threads.
    let Ok(single_thread_pool) = rayon::ThreadPoolBuilder::new().num_threads(1).build() else {
        return Vec::new();
    };
    let coordinates = single_thread_pool.install(fit_tsne);
    let max_coordinate =
        coordinates.iter().fold(1e-12, |max_coordinate, point| point.abs().max(max_coordinate));
    coordinates
        .as_chunks()
        .0
        .iter()
        .map(|point: &[f32; 2]| {
            point.map(|x| f64::from(500.0 + 490.0 * x / max_coordinate).round() / 10.0)
        })
        .collect()
}

impl TsneProjections {
    /// Projects `poisoned`, which has the nodes of `dataset` first.
    pub(crate) fn new(
        dataset: &Dataset,
        poisoned: &Graph,
        base: usize,
        context: &RunContext,
    ) -> Result<Self> {
        let (clean_count, seed) = (dataset.graph().nodes(), context.seed);
        let [clean_nodes, injected_nodes] = [0..clean_count, clean_count..poisoned.nodes()]
            .map(|nodes| sample_indices(nodes, MAX_POINTS, seed));
        let nodes = [&clean_nodes[..], &injected_nodes].concat();
        let embeddings = Features::from(train_deepwalk(poisoned, &context.with_stream("walks"))?);
        Ok(Self {
            classes: clean_nodes.iter().map(|&node| dataset.labels()[node]).collect(),
            features: if poisoned.kind() == FeatureKind::None {
                Vec::new()
            } else {
                compute_tsne(poisoned.features(), &nodes, seed)
            },
            deepwalk: compute_tsne(&embeddings, &nodes, seed),
            base_share_by_deepwalk: compute_class_fraction(
                dataset,
                &find_nearest_clean_nodes(&embeddings, clean_count),
                base,
            ),
        })
    }
}
