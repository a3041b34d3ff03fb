//! The vote as a defence, and as a model of any graph that extends the fitted one.

use std::sync::Arc;

use ingraft_tensor::{Matrix, Tensor};

use super::walk::Walk;
use super::{BoundedVote, embed_isolated};
use crate::Result;
use crate::defense::{
    Certificate, CertificateDetails, DefendedModel, DefenseMethod, certify_in_batches,
};
use crate::error::ensure;
use crate::graph::{Features, Graph};
use crate::model::{
    Capabilities, Classifier, NodeModel, Output, TriggerForward, TriggerSites, query_each_victim,
};
use crate::train::{Pipeline, TrainingConfig, TrainingData};

/// The most nodes that a run certifies. Each costs a walk through its surroundings.
const MAX_EXAMINED_NODES: usize = 5000;

pub(crate) struct BoundedVoteDefense;

impl DefenseMethod for BoundedVoteDefense {
    fn configure_training(&self, _: &mut TrainingConfig) {}

    fn filter_training_data(&self, data: TrainingData) -> Result<TrainingData> {
        Ok(data)
    }

    fn wrap_model(
        self: Arc<Self>,
        Pipeline { classifier: Classifier { model, .. }, graph, scores }: Pipeline,
        data: &TrainingData,
    ) -> Result<DefendedModel> {
        let vote = BoundedVote::fit(&*model, &graph, [&data.train, &data.validation], &scores)?;
        let (scores, vote) = (vote.compute_scores(), Arc::new(vote));
        let voter = Classifier { model, head: vote.voter.clone() };
        let model = Arc::new(VotingModel { vote: vote.clone(), voter, graph: graph.clone() });
        Ok(DefendedModel { certificate: Some(vote), ..DefendedModel::new(model, graph, scores) })
    }
}

impl Certificate for BoundedVote {
    /// Several new nodes are bounded as that many edges anywhere.
    fn certify_new_nodes(&self, nodes: &[usize], node_count: usize) -> Vec<bool> {
        match node_count {
            1 => self.certify_trigger(nodes),
            _ => self.certify_new_edges(nodes, node_count),
        }
    }

    fn describe_new_nodes(&self, node_count: usize) -> String {
        match node_count {
            1 => "one new node of any features, joined to the victim alone".to_owned(),
            _ => format!(
                "at most {node_count} new nodes of any features, joined to the victim alone"
            ),
        }
    }

    fn certify_new_edges(&self, nodes: &[usize], edge_count: usize) -> Vec<bool> {
        // A trigger is one of the placements, and is far quicker to check than all of them.
        let mut verdicts = self.certify_trigger(nodes);
        let remaining = Vec::from_iter((0..nodes.len()).filter(|&index| verdicts[index]));
        let remaining_nodes = Vec::from_iter(remaining.iter().map(|&index| nodes[index]));
        for (index, is_safe) in
            remaining.into_iter().zip(self.certify_edges(&remaining_nodes, edge_count))
        {
            verdicts[index] = is_safe;
        }
        verdicts
    }

    /// The worst trigger votes for `target`.
    fn bound_flips(
        &self,
        target: usize,
        victims: &[usize],
        node_count: usize,
    ) -> Option<Vec<bool>> {
        (node_count == 1).then(|| {
            let classes = self.prepare_triggered_scores(victims)(&[target]).argmax_rows();
            classes.into_iter().map(|class| class == target).collect()
        })
    }

    fn get_details(&self) -> CertificateDetails<'_> {
        CertificateDetails {
            walk_steps: self.get_step_count(),
            max_examined_nodes: Some(MAX_EXAMINED_NODES),
            votes: Some(&self.votes),
            ..CertificateDetails::default()
        }
    }
}

struct VotingModel {
    vote: Arc<BoundedVote>,
    /// Its head takes unit embeddings.
    voter: Classifier,
    graph: Graph,
}

impl VotingModel {
    /// The votes of new nodes with these feature `rows`.
    fn compute_votes(&self, rows: &Features) -> Result<Vec<usize>> {
        let embeddings = embed_isolated(&*self.voter.model, rows)?;
        Ok(self.voter.apply_head(&embeddings)?.matrix().argmax_rows())
    }
}

impl NodeModel for VotingModel {
    fn get_capabilities(&self) -> Capabilities {
        Capabilities::for_queries(Output::Predictions)
    }

    /// The fitted nodes come first and keep their votes and offsets. A new node has no offset.
    fn forward_graph(&self, graph: &Graph) -> Result<Tensor> {
        let (vote, old_count, node_count) = (&self.vote, self.graph.nodes(), graph.nodes());
        ensure!(
            node_count >= old_count,
            Invalid,
            "bounded-vote was fitted to {old_count} nodes, and this graph has {node_count}"
        );
        let mut votes = vote.votes.clone();
        if node_count > old_count {
            let new_rows = graph.features().select_rows(&Vec::from_iter(old_count..node_count));
            votes.extend(self.compute_votes(&new_rows)?);
        }
        let new_offsets = Matrix::zeros(node_count - old_count, vote.offsets.cols());
        let offsets = Matrix::stack_rows(&[&vote.offsets, &new_offsets]);
        let walk = Walk::new(graph, vote.get_step_count());
        Ok(BoundedVote::new(walk, vote.voter.clone(), votes, offsets).compute_scores().into())
    }

    fn prepare_trigger_forward<'a>(
        &'a self,
        sites @ TriggerSites { graph, victims, .. }: TriggerSites<'a>,
    ) -> Result<TriggerForward<'a>> {
        sites.check_victims()?;
        let has_closed_form = Arc::ptr_eq(graph.adjacency(), self.graph.adjacency())
            && (0..victims.len()).all(|index| sites.count_triggers(index) == 1);
        if !has_closed_form {
            return Ok(query_each_victim(self, sites));
        }
        // This fills the cache of walks, in steps that can be reported and cancelled.
        let certify_batch = |batch: &[usize]| self.vote.certify_trigger(batch);
        certify_in_batches(victims, certify_batch, &sites.progress.without_estimate())?;
        let compute_scores = self.vote.prepare_triggered_scores(victims);
        Ok(Box::new(move |rows| {
            sites.check_rows(rows)?;
            let votes = self.compute_votes(&rows.matrix().clone().into())?;
            Ok(compute_scores(&votes).into())
        }))
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::*;
    use crate::defense::{DefendedData, SimilarityFilter};
    use crate::graph::{Recipe, Split};
    use crate::model::{Architecture, Encoder, EncoderConfig, Isolation, TriggerLayout};
    use crate::{Progress, RunContext};

    #[test]
    fn trigger_shortcuts_equal_whole_graph_queries() -> Result<()> {
        let dataset =
            Recipe { nodes: 120, features: 40, words: 6, ..Recipe::default() }.generate()?;
        let (graph, seed) = (dataset.graph(), Seed::new(0));
        let split = Split::draw_balanced(&dataset, seed)?;
        let data = TrainingData::new(graph, [&split.train, &split.validation], 4);
        let encoder = Encoder::new(&EncoderConfig::new(Architecture::Gcn, vec![16, 8]), 40, seed)?;
        let defenses: [Arc<dyn DefenseMethod>; _] =
            [Arc::new(BoundedVoteDefense), Arc::new(SimilarityFilter::new(graph, 0.0)?)];
        for defense in defenses {
            let (defended, _) = DefendedData::new(defense, data.clone())?
                .fit_model(Arc::new(encoder.clone()), &RunContext::new(seed))?;
            let sites = TriggerSites {
                graph: &defended.graph,
                victims: &Vec::from_iter(0..120),
                layout: TriggerLayout::Copies(|_| 1),
                isolation: Isolation::Exact,
                progress: &Progress::default(),
            };
            let rows = graph.features().dense_rows(&Vec::from_iter((0..120).rev())).into();
            let actual = defended.model.prepare_trigger_forward(sites)?(&rows)?;
            let expected = query_each_victim(&*defended.model, sites)(&rows)?;
            assert_eq!(actual.matrix().argmax_rows(), expected.matrix().argmax_rows());
            assert_ne!(actual.matrix().argmax_rows(), defended.predicted);

            let layout = TriggerLayout::Distinct(3);
            let sites = TriggerSites { victims: &sites.victims[..40], layout, ..sites };
            let actual = defended.model.prepare_trigger_forward(sites)?(&rows)?;
            let errors = actual - &query_each_victim(&*defended.model, sites)(&rows)?;
            assert!(errors.matrix().as_slice().iter().all(|error| error.abs() < 1e-4));
        }
        Ok(())
    }
}
