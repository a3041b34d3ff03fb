//! Who gets which nodes in a backdoor experiment.

use crate::Result;
use crate::attack::backdoor::Adversary;
use crate::error::ensure;
use crate::experiment::resolver::{Resolver, take};
use crate::graph::{Split, sample_indices, shuffle_indices};

/// The share of the target class that a poisoner attaches triggers to.
const HOST_FRACTION: f64 = 0.1;
/// The nodes that a poisoner's victim has labels for.
const DOWNSTREAM_NODES: usize = 1000;
/// The most for any other victim. More would cost time and change no figure.
const MAX_DOWNSTREAM_NODES: usize = 10_000;
/// The test nodes that are scored where each takes a call of the user's own code.
const MAX_EXTERNAL_QUERIES: usize = 500;

pub(super) struct NodePartition {
    /// The nodes that the clean encoder is trained on, if not all.
    pub pretraining: Option<Vec<usize>>,
    /// The hosts, or the crafting set.
    pub carriers: Vec<usize>,
    pub anchors: Vec<usize>,
    /// The downstream user's nodes. Its test nodes are never carriers or anchors.
    pub split: Split,
}

/// Halves for training and testing, with a fifth of the first held out for validation.
fn draw_downstream_split(resolver: &mut Resolver, nodes: &[usize]) -> Result<Split> {
    let nodes = &nodes[..nodes.len().min(MAX_DOWNSTREAM_NODES)];
    let half = nodes.len() / 2;
    let split = Split::from_ordered_nodes(resolver.dataset, nodes, half - half / 5, half / 5)?;
    Ok(limit_scored_nodes(resolver, split))
}

fn limit_scored_nodes(resolver: &mut Resolver, mut split: Split) -> Split {
    let is_slow = resolver.used.model.is_some() || resolver.used.defense_name.is_some();
    let most = if is_slow {
        Some(take!(resolver.scored_nodes, MAX_EXTERNAL_QUERIES))
    } else {
        take!(resolver.scored_nodes)
    };
    for set in [&mut split.validation, &mut split.test] {
        let scored = sample_indices(
            set.nodes.clone(),
            most.unwrap_or(usize::MAX),
            resolver.seed.stream("scored"),
        );
        *set = resolver.dataset.select_labeled(&scored);
    }
    split
}

/// `nodes` in their order, without the `removed` ones, which are in rising order.
fn remove_nodes(nodes: &[usize], removed: &[usize]) -> Vec<usize> {
    nodes.iter().copied().filter(|node| removed.binary_search(node).is_err()).collect()
}

impl NodePartition {
    pub fn draw_random(
        resolver: &mut Resolver,
        adversary: Adversary,
        target: usize,
    ) -> Result<Self> {
        let data_size = take!(resolver.data_size, 1.0);
        let (dataset, nodes, seed) =
            (resolver.dataset, resolver.summary.nodes, resolver.seed.stream("split"));
        let order = shuffle_indices(0..nodes, seed);
        let scaled = |count: f64| ((count * data_size).round() as usize).max(1);
        let members = |nodes: &[usize]| {
            dataset.select_labeled(nodes).filter_classes(|class| class == target).nodes
        };
        let others = |nodes: &[usize], taken: &[usize]| {
            remove_nodes(&dataset.select_labeled(nodes).nodes, taken)
        };

        let is_supervised = resolver.used.fit.is_some();
        let user_split = match is_supervised {
            true => Some(resolver.read_or_draw_split(Split::draw_random)?),
            false => resolver.read_split()?,
        };
        // With the user's split, the adversary's examples and carriers are never test nodes.
        let visible = user_split
            .as_ref()
            .map_or_else(|| order.clone(), |split| remove_nodes(&order, &split.test.nodes));
        let ensure_anchors = |anchors: &[usize]| {
            ensure!(
                !anchors.is_empty(),
                NotApplicable,
                "class {:?} is too small to leave the adversary an example; choose another \
                 --target-class",
                dataset.classes()[target]
            );
            Ok(())
        };

        if adversary.poisons_graph() {
            let class = members(&visible);
            ensure_anchors(&class)?;
            // A supervised model learns only from the triggers of its training nodes.
            let training_split = user_split.as_ref().filter(|_| is_supervised);
            let candidates =
                training_split.map_or(class.clone(), |split| members(&split.train.nodes));
            ensure_anchors(&candidates)?;
            let hosts = sample_indices(
                candidates,
                scaled(HOST_FRACTION * class.len() as f64),
                seed.stream("hosts"),
            );
            let rest = others(&order, &hosts);
            let split = match user_split {
                Some(split) => limit_scored_nodes(resolver, split),
                None => draw_downstream_split(resolver, &rest[..rest.len().min(DOWNSTREAM_NODES)])?,
            };
            return Ok(Self { pretraining: None, anchors: class, carriers: hosts, split });
        }

        let [pretraining, usual] =
            resolver.preset.set_sizes.unwrap_or([nodes / 2, (nodes * 8 / 100).min(256)]);
        let carriers = scaled(usual as f64);
        let draw_anchors = |resolver: &mut Resolver, nodes: &[usize]| {
            let class = members(nodes);
            let count = take!(resolver.anchors, 10).min(class.len().div_ceil(2));
            sample_indices(class, count, seed.stream("anchors"))
        };
        if let Some(split) = user_split {
            let anchors = draw_anchors(resolver, &visible);
            ensure_anchors(&anchors)?;
            let carriers = remove_nodes(&visible, &anchors).into_iter().take(carriers).collect();
            let split = limit_scored_nodes(resolver, split);
            return Ok(Self { pretraining: None, carriers, anchors, split });
        }
        let (first, rest) = order.split_at(pretraining);
        // Setting the usual number aside keeps the downstream nodes the same for every smaller
        // size.
        let (second, rest) = rest.split_at(carriers.max(usual).min(rest.len()));
        let anchors = draw_anchors(resolver, rest);
        let split = draw_downstream_split(resolver, &others(rest, &anchors))?;
        ensure_anchors(&anchors)?;
        let mut pretraining = first.to_vec();
        pretraining.sort_unstable();
        Ok(Self {
            pretraining: Some(pretraining),
            carriers: second[..carriers].to_vec(),
            anchors,
            split,
        })
    }
}
