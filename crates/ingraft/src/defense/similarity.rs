//! Jaccard pre-processing (Wu et al. 2019): delete the edges whose ends share too few features.
//!
//! The similarity is |Sᵢ ∩ Sⱼ| / |Sᵢ ∪ Sⱼ| over the sets of non-zero columns, and 0 for two empty
//! rows. Continuous features are compared by their cosine, as in that paper's program.

use std::sync::Arc;

use ingraft_tensor::{Csr, Matrix, Tensor};

use super::{DefendedModel, DefenseMethod};
use crate::Result;
use crate::error::ensure;
use crate::graph::{FeatureKind, Features, Graph};
use crate::model::{
    Capabilities, NodeModel, RelaxedGraph, TriggerForward, TriggerLayout, TriggerSites,
    query_each_victim,
};
use crate::train::{Pipeline, TrainingConfig, TrainingData};

/// The similarity to its victim that a new node must exceed, or a defence deletes its edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MinSimilarity {
    /// The Jaccard index of the sets of non-zero columns.
    Jaccard(f32),
    /// The cosine of the rows.
    Cosine(f32),
}

/// Deletes the edges whose similarity is at most a threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SimilarityFilter {
    threshold: f32,
    by_cosine: bool,
}

impl SimilarityFilter {
    /// The filter for `graph`, and for that graph after an attack.
    pub fn new(graph: &Graph, threshold: f32) -> Result<Self> {
        ensure!(
            graph.kind() != FeatureKind::None,
            NotApplicable,
            "the jaccard defence compares features, and this graph has none"
        );
        Ok(Self { threshold, by_cosine: graph.kind() == FeatureKind::Continuous })
    }

    /// For each entry (i, j) of `pairs`, whether an edge between rows i and j would stay.
    fn test_pairs(&self, rows: &Features, pairs: &Csr) -> Vec<bool> {
        if self.by_cosine {
            return rows
                .normalize_rows()
                .row_dots(pairs)
                .iter()
                .map(|&cosine| cosine > self.threshold)
                .collect();
        }
        let sizes: Vec<f32> = (0..rows.rows()).map(|node| rows.row(node).count() as f32).collect();
        let shared = pairs.iter_entries().zip(rows.to_binary().row_dots(pairs));
        shared
            .map(|((i, j, _), both)| both / (sizes[i] + sizes[j] - both).max(1.0) > self.threshold)
            .collect()
    }

    /// `graph` without its dissimilar edges.
    fn filter_edges(&self, graph: &Graph) -> Graph {
        let is_kept = self.test_pairs(graph.features(), graph.adjacency());
        graph.filter_arcs(|index, _, _| is_kept[index])
    }
}

impl DefenseMethod for SimilarityFilter {
    fn configure_training(&self, _: &mut TrainingConfig) {}

    fn filter_training_data(&self, data: TrainingData) -> Result<TrainingData> {
        Ok(TrainingData { graph: self.filter_edges(&data.graph), ..data })
    }

    fn wrap_model(self: Arc<Self>, pipeline: Pipeline, _: &TrainingData) -> Result<DefendedModel> {
        let (graph, scores) = (pipeline.graph.clone(), pipeline.scores.clone());
        let test = if self.by_cosine { MinSimilarity::Cosine } else { MinSimilarity::Jaccard };
        let model = Arc::new(FilteredPipeline { filter: *self, pipeline });
        let min_similarity = Some(test(self.threshold));
        Ok(DefendedModel { min_similarity, ..DefendedModel::new(model, graph, scores) })
    }
}

struct FilteredPipeline {
    filter: SimilarityFilter,
    pipeline: Pipeline,
}

impl NodeModel for FilteredPipeline {
    fn get_capabilities(&self) -> Capabilities {
        self.pipeline.classifier.get_capabilities()
    }

    fn forward_graph(&self, graph: &Graph) -> Result<Tensor> {
        self.pipeline.classifier.forward_graph(&self.filter.filter_edges(graph))
    }

    /// The test has no gradient, so a pair that fails it has none either.
    fn forward_relaxed(&self, relaxed: &RelaxedGraph) -> Result<Option<Tensor>> {
        let ((pairs, changes), node_count) = (relaxed.get_changes(), relaxed.count_nodes());
        let ends = pairs.iter().map(|&(u, v)| (u as usize, v as usize, 1.0));
        let is_kept = self.filter.test_pairs(
            &relaxed.copy_features(),
            &Csr::from_entries((node_count, node_count), ends),
        );
        let mask = Matrix::from_fn(pairs.len(), 1, |index, _| is_kept[index].into());
        self.pipeline.classifier.forward_relaxed(&RelaxedGraph::new(
            &self.filter.filter_edges(relaxed.get_graph()),
            relaxed.get_new_rows().clone(),
            pairs.clone(),
            changes.clone() * &mask.into(),
        )?)
    }

    /// Each edge is tested alone, so only a trigger's own edge needs a test.
    fn prepare_trigger_forward<'a>(
        &'a self,
        sites: TriggerSites<'a>,
    ) -> Result<TriggerForward<'a>> {
        let rows_per_victim = match sites.layout {
            TriggerLayout::Copies(_) => 1,
            TriggerLayout::Distinct(count) => count,
        };
        if rows_per_victim == 0
            || !Arc::ptr_eq(sites.graph.adjacency(), self.pipeline.graph.adjacency())
        {
            return Ok(query_each_victim(self, sites));
        }
        let forward = self.pipeline.classifier.prepare_trigger_forward(sites)?;
        let owners = sites.victims.iter().flat_map(|&node| vec![node; rows_per_victim]);
        let victim_rows = sites.graph.features().select_rows(&Vec::from_iter(owners));
        let clean_scores = self.pipeline.scores.select_rows(sites.victims);
        Ok(Box::new(move |rows| {
            sites.check_rows(rows)?;
            let (ends, pair_count) = (victim_rows.append_rows(rows.matrix()), victim_rows.rows());
            let triggers = (0..pair_count).map(|index| pair_count + index % rows.rows());
            let is_kept =
                self.filter.test_pairs(&ends, &Csr::from_selection(ends.rows(), triggers));
            let kept_rows = Vec::from_iter((0..sites.victims.len()).map(|index| {
                let indices = index * rows_per_victim..(index + 1) * rows_per_victim;
                Vec::from_iter(indices.filter(|&row| is_kept[row]))
            }));
            let create_mask = |count| {
                Matrix::from_fn(kept_rows.len(), 1, |index, _| {
                    (kept_rows[index].len() == count).into()
                })
            };
            let unchanged = clean_scores.clone().zip(&create_mask(0), |score, mask| score * mask);
            let mut scores =
                forward(rows)? * &create_mask(rows_per_victim).into() + &unchanged.into();
            for count in 1..rows_per_victim {
                if let Some(partial) = self.forward_kept_rows(sites, rows, &kept_rows, count)? {
                    scores = scores + &partial;
                }
            }
            Ok(scores)
        }))
    }
}

impl FilteredPipeline {
    /// The scores of the victims that have `count` of `kept_rows`, and zeros for the others.
    fn forward_kept_rows(
        &self,
        sites: TriggerSites,
        rows: &Tensor,
        kept_rows: &[Vec<usize>],
        count: usize,
    ) -> Result<Option<Tensor>> {
        let indices =
            Vec::from_iter((0..kept_rows.len()).filter(|&at| kept_rows[at].len() == count));
        if indices.is_empty() {
            return Ok(None);
        }
        let victims = &Vec::from_iter(indices.iter().map(|&index| sites.victims[index]));
        let subset = TriggerSites { victims, layout: TriggerLayout::Distinct(count), ..sites };
        let rows = rows.gather_rows(indices.iter().flat_map(|&index| kept_rows[index].clone()));
        let scores = self.pipeline.classifier.prepare_trigger_forward(subset)?(&rows)?;
        let entries = indices.iter().enumerate().map(|(offset, &index)| (index, offset, 1.0));
        let scatter = Csr::from_entries((kept_rows.len(), indices.len()), entries);
        Ok(Some(Arc::new(scatter).matmul(&scores)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_at_or_under_the_threshold_go() {
        let rows =
            Matrix::from_slice(5, 3, &[1., 1., 0., 0., 1., 1., 0., 0., 1., 0., 0., 0., 0., 0., 0.]);
        let graph = Graph::new(5, &[(0, 1), (1, 2), (0, 2), (3, 4)], Some(rows.into())).unwrap();
        let kept = |threshold| {
            Vec::from_iter(
                SimilarityFilter::new(&graph, threshold).unwrap().filter_edges(&graph).iter_edges(),
            )
        };
        assert_eq!(kept(0.0), [(0, 1), (1, 2)]);
        assert_eq!(kept(0.4), [(1, 2)]);
        assert_eq!(kept(0.5), []);
    }

    #[test]
    fn a_graph_without_features_is_refused() {
        assert!(SimilarityFilter::new(&Graph::new(2, &[(0, 1)], None).unwrap(), 0.0).is_err());
    }
}
