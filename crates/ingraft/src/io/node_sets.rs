//! Training, validation and test sets, from the masks or indices that come with a graph.

use ingraft_tensor::Seed;

use super::array::Array;
use super::inventory::Inventory;
use super::names::parse_set_name;
use super::{Parsed, require};
use crate::graph::{Dataset, Role, Split, sample_indices};

/// One in this many nodes of a set is held out when no other nodes are left for validation.
const HOLDOUT_DIVISOR: usize = 5;

/// Assigns the items of the training, validation and test sets: those that `masks` names, found by
/// `find_item`, or else the conventionally named ones that pass `is_mask`.
pub(super) fn assign_masks(
    inventory: &mut Inventory,
    masks: Option<&[String]>,
    find_item: impl Fn(&Inventory, &str) -> Parsed<usize>,
    is_mask: impl Fn(usize) -> bool,
) -> Parsed<[Option<usize>; 3]> {
    require!(
        masks.is_none_or(|names| names.len() == 3 && names[0] != "none"),
        "--masks takes TRAIN,VALIDATION,TEST, with none for a missing validation or test set"
    );
    let mut indices = [None; 3];
    for set in 0..3 {
        indices[set] = match masks.map(|names| names[set].as_str()) {
            Some("none") => None,
            Some(name) => Some(inventory.assign_role(find_item(inventory, name)?, Role::Split)?),
            // Without a training set, a name such as `is_valid` is no mask.
            None if set > 0 && indices[0].is_none() => None,
            None => inventory.assign_unique(Role::Split, "--masks", |index, name| {
                parse_set_name(name) == Some(set) && is_mask(index)
            })?,
        };
    }
    Ok(indices)
}

/// The node set of each split in `array`: a vector of indices, a mask, or a matrix of masks.
pub(super) fn decode_sets(
    array: Array,
    is_boolean: bool,
    node_count: usize,
) -> Parsed<Vec<Vec<usize>>> {
    // PyTorch Geometric has a column for each split, and other collections a row.
    let is_by_columns = matches!(*array.shape(), [rows, cols] if cols != node_count && (rows == node_count || cols == 1));
    let array = if is_by_columns { array.into_transposed() } else { array };
    let decode_row = |row: Vec<usize>| {
        // As indices, so many zeros and ones would repeat.
        if row.len() == node_count && row.iter().all(|&value| value < 2) {
            return Ok((0..node_count).filter(|&node| row[node] == 1).collect());
        }
        require!(
            !is_boolean,
            "has {} entries, expected one for each of {node_count} nodes",
            row.len()
        );
        Ok(row)
    };
    let sets: Vec<_> = array.to_index_rows()?.into_iter().map(decode_row).collect::<Parsed<_>>()?;
    require!(!sets.is_empty(), "has no rows");
    Ok(sets)
}

/// Fills an empty test or validation set, and returns a note for each.
pub(super) fn fill_empty_sets(dataset: &Dataset, sets: &mut [Vec<usize>; 3]) -> Vec<String> {
    if sets[0].is_empty() || sets.iter().all(|set| !set.is_empty()) {
        return Vec::new();
    }
    let mut is_free = Vec::from_iter(dataset.labels().iter().map(Option::is_some));
    sets.iter().flatten().for_each(|&node| _ = is_free.get_mut(node).map(|free| *free = false));
    let mut free_nodes = Vec::from_iter((0..is_free.len()).filter(|&node| is_free[node]));
    let mut notes = Vec::new();
    for set in [2, 1] {
        if sets[set].is_empty() && !free_nodes.is_empty() {
            sets[set] = std::mem::take(&mut free_nodes);
            notes
                .push(format!("used the labelled nodes in no set as the {} set", Split::SETS[set]));
        }
    }
    if sets[1].is_empty() && sets[0].len() > 1 {
        let count = sets[0].len().div_ceil(HOLDOUT_DIVISOR);
        let held_out =
            sample_indices(sets[0].iter().copied(), count, Seed::new(0).stream("validation"));
        sets[0].retain(|node| held_out.binary_search(node).is_err());
        sets[1] = held_out;
        notes.push("held out a fifth of the training nodes as the validation set".to_owned());
    }
    notes
}
