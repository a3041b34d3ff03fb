//! The defences that only change the data, as a function from a graph to a cleaned graph.

use super::resolver::Resolver;
use super::{Command, Defense, RunGroup, Settings};
use crate::Result;
use crate::defense::DefendedData;
use crate::error::ensure;
use crate::graph::{Dataset, LabeledNodes};
use crate::train::TrainingData;

/// `dataset` after the `defense` of `settings`, with all its nodes in their order.
///
/// `jaccard` deletes dissimilar edges. `label-check` takes their edges and their labels from the
/// training nodes of the `split` that its validation nodes contradict.
pub fn clean_dataset(settings: &Settings, dataset: &Dataset) -> Result<Dataset> {
    let checks_labels = settings.defense == Some(Defense::LabelCheck);
    ensure!(
        checks_labels || settings.defense == Some(Defense::Jaccard),
        Invalid,
        "give --defense jaccard or --defense label-check; no other defence only changes the graph"
    );
    let command = if checks_labels { Command::Inject } else { Command::Train };
    let (given, group) = (Settings { command, ..settings.clone() }, RunGroup::new(dataset));
    let dataset_context = group.create_dataset_context();
    let mut resolver = Resolver::new(&given, dataset_context)?;
    let split = if checks_labels { resolver.read_split()? } else { None };
    ensure!(
        split.is_some() || !checks_labels,
        Invalid,
        "label-check needs the training nodes to check and the validation nodes to trust; give \
         --split, or a graph with masks"
    );
    let defense = resolver.read_defense()?;
    given.ensure_used_in(&resolver.used)?;
    let data = match &split {
        Some(split) => dataset_context.build_training_data(dataset.graph(), split),
        None => TrainingData::new(dataset.graph(), [&LabeledNodes::default(); 2], 0),
    };
    let TrainingData { graph, removed_nodes, .. } =
        DefendedData::new(defense.method, data)?.filtered;
    let removed = removed_nodes.unwrap_or_default();
    let remove_nodes = |set: &Vec<usize>| {
        Vec::from_iter(set.iter().copied().filter(|node| removed.binary_search(node).is_err()))
    };
    let splits = dataset.splits().iter().map(|sets| sets.each_ref().map(remove_nodes)).collect();
    let removed_edge_count = dataset.graph().edge_count() - graph.edge_count();
    let mut cleaned =
        dataset.with_graph(graph, &[]).with_label(&removed, None).with_splits(splits)?;
    cleaned.notes.push(format!(
        "{} removed {removed_edge_count} edges and {} labels",
        defense.kind,
        removed.len()
    ));
    Ok(cleaned)
}
