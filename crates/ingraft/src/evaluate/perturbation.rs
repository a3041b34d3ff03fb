//! Scores a change to the whole graph.

use std::collections::HashMap;

use ingraft_tensor::Matrix;
use serde::{Deserialize, Serialize};

use super::harm::{Harm, compute_harm_to_other_classes};
use super::{compute_fraction, compute_mean};
use crate::defense::DefendedModel;
use crate::graph::{Graph, LabeledNodes};
use crate::threat::SubgraphBackdoorOutput;
use crate::{Progress, Result};

/// The success of a subgraph backdoor on test nodes outside the target class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubgraphBackdoorScore {
    /// The fraction that their triggers put in the target class.
    #[serde(deserialize_with = "Option::deserialize")]
    pub asr: Option<f64>,
    /// The same for models that were trained without the poison.
    #[serde(deserialize_with = "Option::deserialize")]
    pub asr_on_clean_model: Option<f64>,
    /// The number of hosts.
    pub hosts: usize,
}

/// Whether `scores` give each of `nodes` its class.
fn mark_correct(nodes: &LabeledNodes, scores: &Matrix) -> Vec<bool> {
    let predicted = scores.select_rows(&nodes.nodes).argmax_rows();
    predicted.iter().zip(&nodes.classes).map(|(predicted, class)| predicted == class).collect()
}

/// The mean accuracy on `nodes` of the models that give these `scores`.
pub(crate) fn compute_mean_accuracy(nodes: &LabeledNodes, scores: &[Matrix]) -> Option<f64> {
    compute_fraction(scores.iter().flat_map(|scores| mark_correct(nodes, scores)))
}

/// The harm to one model, whose scores go from `clean` to `attacked`.
pub(crate) fn measure_evasion_harm(
    nodes: &LabeledNodes,
    clean: &Matrix,
    attacked: &Matrix,
) -> Harm {
    let outcomes = mark_correct(nodes, clean).into_iter().zip(mark_correct(nodes, attacked));
    Harm::from_flips(&Vec::from_iter(
        outcomes.filter(|outcome| outcome.0).map(|outcome| !outcome.1),
    ))
}

/// The harm to retrained models. It is the net loss, since retraining alone changes some predictions.
pub(crate) fn measure_poisoning_harm(
    nodes: &LabeledNodes,
    clean: &[Matrix],
    attacked: &[Matrix],
) -> Harm {
    let count_correct = |scores| {
        mark_correct(nodes, scores).into_iter().filter(|&is_correct| is_correct).count() as f64
    };
    let harms = clean
        .iter()
        .zip(attacked)
        .map(|(clean, attacked)| 1.0 - count_correct(attacked) / count_correct(clean).max(1.0));
    let victim_count = compute_mean(clean.iter().map(count_correct)).unwrap_or(0.0);
    Harm::from_retrained_models(&Vec::from_iter(harms), victim_count as usize)
}

/// Divides `nodes` into groups whose members are more than two hops apart.
fn group_distant_nodes(graph: &Graph, nodes: &[usize]) -> Vec<Vec<usize>> {
    let (mut remaining, mut groups) = (nodes.to_vec(), Vec::new());
    // The last group, counted from 1, that has each node or a neighbour of it.
    let mut owners = vec![0; graph.nodes()];
    while !remaining.is_empty() {
        let number = groups.len() + 1;
        let try_join = |node: &mut usize| {
            let surroundings = graph.iter_neighbours(*node).chain([*node]);
            let is_free = surroundings.clone().all(|other| owners[other] != number);
            surroundings.filter(|_| is_free).for_each(|other| owners[other] = number);
            is_free
        };
        groups.push(remaining.extract_if(.., try_join).collect());
    }
    groups
}

/// Tries a backdoor's triggers on its victims. Distant victims share a graph, which is exact for a
/// model of two layers.
pub(crate) struct SubgraphBackdoorEvaluator<'a> {
    pub backdoor: &'a SubgraphBackdoorOutput,
    pub victims: &'a LabeledNodes,
    pub target: usize,
    pub progress: &'a Progress,
}

impl SubgraphBackdoorEvaluator<'_> {
    /// For each of `models`, the class of each victim with its trigger attached.
    fn classify_victims(&self, graph: &Graph, models: &[DefendedModel]) -> Result<Vec<Vec<usize>>> {
        let groups = group_distant_nodes(graph, &self.victims.nodes);
        let mut classes_by_node = vec![HashMap::new(); models.len()];
        for index in self.progress.steps(groups.len()) {
            let group = &groups[index?];
            let triggered = graph.apply_injection(&self.backdoor.attach_triggers(graph, group)?);
            for (model, classes) in models.iter().zip(&mut classes_by_node) {
                let scores = model.model.forward_nodes(&triggered, group)?;
                classes.extend(group.iter().copied().zip(scores.matrix().argmax_rows()));
            }
        }
        let list_classes =
            |classes: HashMap<_, _>| self.victims.nodes.iter().map(|node| classes[node]).collect();
        Ok(classes_by_node.into_iter().map(list_classes).collect())
    }

    /// Each pair is a test-time graph and the models trained for it, whose scores with no trigger are
    /// `clean_scores` and `poisoned_scores`.
    pub fn score_backdoor(
        &self,
        [clean, poisoned]: [(&Graph, &[DefendedModel]); 2],
        [clean_scores, poisoned_scores]: [&[Matrix]; 2],
    ) -> Result<(SubgraphBackdoorScore, Harm)> {
        let clean_classes = self.classify_victims(clean.0, clean.1)?;
        let classes = self.classify_victims(poisoned.0, poisoned.1)?;
        let compute_asr = |classes: &[Vec<usize>]| {
            compute_fraction(classes.iter().flatten().map(|&class| class == self.target))
        };
        let score = SubgraphBackdoorScore {
            asr: compute_asr(&classes),
            asr_on_clean_model: compute_asr(&clean_classes),
            hosts: self.backdoor.hosts.len(),
        };
        let harms = Vec::from_iter(classes.iter().zip(clean_scores).zip(poisoned_scores).map(
            |((classes, clean), poisoned)| {
                let predictions = [&clean.argmax_rows()[..], &poisoned.argmax_rows()];
                let flips =
                    self.victims.iter().zip(classes).filter_map(|((node, label), &class)| {
                        (predictions[0][node] == label).then_some(class == self.target)
                    });
                Harm {
                    harm_to_other_classes: compute_harm_to_other_classes(
                        self.victims,
                        classes,
                        predictions,
                        self.target,
                    ),
                    ..Harm::from_flips(&Vec::from_iter(flips))
                }
            },
        ));
        let victim_count = harms.iter().map(|harm| harm.victim_count).min().unwrap_or(0);
        Ok((score, Harm::from_runs(&harms, victim_count)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_within_two_hops_are_in_different_groups() {
        let path =
            Graph::new(7, &Vec::from_iter((0..6).map(|node| (node, node + 1))), None).unwrap();
        assert_eq!(group_distant_nodes(&path, &[0, 1, 2, 3, 6]), [vec![0, 3, 6], vec![1], vec![2]]);
    }
}
