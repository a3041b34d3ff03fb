//! Training, validation and test splits of the labelled nodes.

use ingraft_tensor::Seed;
use rand::seq::SliceRandom;

use super::{Dataset, LabeledNodes};
use crate::Result;
use crate::error::ensure;

/// Disjoint sets of labelled nodes, each in ascending order and none empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    /// The nodes that a model is fitted on.
    pub train: LabeledNodes,
    /// The nodes for model selection.
    pub validation: LabeledNodes,
    /// The nodes on which results are reported.
    pub test: LabeledNodes,
}

/// `items` in random order.
pub(crate) fn shuffle_indices(items: impl IntoIterator<Item = usize>, seed: Seed) -> Vec<usize> {
    let mut items = Vec::from_iter(items);
    items.shuffle(&mut seed.create_rng());
    items
}

/// `count` of `items`, or all if there are fewer, in ascending order. A larger count gives a
/// superset.
pub(crate) fn sample_indices(
    items: impl IntoIterator<Item = usize>,
    count: usize,
    seed: Seed,
) -> Vec<usize> {
    let mut items = shuffle_indices(items, seed);
    items.truncate(count);
    items.sort_unstable();
    items
}

impl Split {
    /// The names of the three sets.
    pub(crate) const SETS: [&str; 3] = ["train", "validation", "test"];

    /// Splits the labelled `nodes` in order: `train` for training, `validation` for validation, and
    /// the rest for testing.
    pub(crate) fn from_ordered_nodes(
        dataset: &Dataset,
        nodes: &[usize],
        train: usize,
        validation: usize,
    ) -> Result<Self> {
        let (name, labelled) = (&dataset.name, dataset.labels().iter().flatten().count());
        ensure!(
            dataset.classes().len() > 1,
            NotApplicable,
            "{name} needs labels of at least two classes"
        );
        ensure!(
            train > 0 && validation > 0 && train + validation < nodes.len(),
            NotApplicable,
            "the {labelled} labelled nodes of {name} are too few to train, validate and test on; \
             label more"
        );
        let create_set = |nodes: &[usize]| {
            let mut nodes = nodes.to_vec();
            nodes.sort_unstable();
            dataset.select_labeled(&nodes)
        };
        let (head, rest) = nodes.split_at(train);
        Ok(Self {
            train: create_set(head),
            validation: create_set(&rest[..validation]),
            test: create_set(&rest[validation..]),
        })
    }

    /// The split into these training, validation and test nodes.
    pub fn new(dataset: &Dataset, sets: &[Vec<usize>; 3]) -> Result<Self> {
        let (labels, mut seen) = (dataset.labels(), vec![false; dataset.labels().len()]);
        for (name, set) in Self::SETS.iter().zip(sets) {
            ensure!(
                !set.is_empty(),
                Invalid,
                "the split's {name} set is empty; give it some nodes"
            );
            for &node in set {
                ensure!(
                    labels.get(node).is_some_and(Option::is_some),
                    Invalid,
                    "the split's {name} set holds {node}, which is no labelled node; take it out"
                );
                ensure!(
                    !std::mem::replace(&mut seen[node], true),
                    Invalid,
                    "the split lists node {} twice; put each node in one set",
                    dataset.get_id(node)
                );
            }
        }
        Self::from_ordered_nodes(dataset, &sets.concat(), sets[0].len(), sets[1].len())
    }

    /// The labelled nodes of a split that came with the graph.
    pub fn from_stored(dataset: &Dataset, number: usize) -> Result<Self> {
        let (name, count) = (&dataset.name, dataset.splits().len());
        ensure!(
            number < count,
            Invalid,
            "{name} came with {count} splits, numbered from 0; choose another --split, or leave it out"
        );
        Self::new(
            dataset,
            &dataset.splits()[number].each_ref().map(|set| dataset.select_labeled(set).nodes),
        )
    }

    /// 10% for training, 10% for validation and the rest for testing.
    pub fn draw_random(dataset: &Dataset, seed: Seed) -> Result<Self> {
        let nodes =
            dataset.select_labeled(&shuffle_indices(0..dataset.graph().nodes(), seed)).nodes;
        Self::from_ordered_nodes(dataset, &nodes, nodes.len() / 10, nodes.len() / 10)
    }

    /// Like [`draw_random`](Self::draw_random), with the same number of training nodes from each class, as in
    /// NICKI. A class never gives more than half of its nodes.
    pub fn draw_balanced(dataset: &Dataset, seed: Seed) -> Result<Self> {
        let labelled = dataset.select_labeled(&shuffle_indices(0..dataset.graph().nodes(), seed));
        let tenth = labelled.nodes.len() / 10;
        let class_quota = (tenth / dataset.classes().len().max(1)).max(1);
        let mut remaining: Vec<usize> =
            dataset.class_sizes().iter().map(|size| class_quota.min(size / 2)).collect();
        let (mut nodes, mut rest) = (Vec::new(), Vec::new());
        for (node, class) in labelled.iter() {
            if remaining[class] > 0 { &mut nodes } else { &mut rest }.push(node);
            remaining[class] = remaining[class].saturating_sub(1);
        }
        let train = nodes.len();
        // The start of `rest` under-represents the classes whose quota filled last.
        nodes.extend(shuffle_indices(rest, seed.stream("rest")));
        Self::from_ordered_nodes(dataset, &nodes, train, tenth)
    }
}
