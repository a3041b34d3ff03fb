//! Which labels mean "no label", and which spellings cannot be distinct classes.

use std::collections::{BTreeSet, HashMap};

use unicode_normalization::UnicodeNormalization;

use super::cell::{is_missing, parse_id};
use super::{Parsed, require};
use crate::graph::{Dataset, Id};

/// From this many classes, labels that all differ are names or measurements.
const MAX_SINGLETON_CLASSES: usize = 50;
/// The markers of scikit-learn and of PyTorch's `ignore_index`.
const NUMERIC_MARKERS: [i64; 2] = [-1, -100];
/// Words that mark a missing label in some data sets and name a class in others.
const AMBIGUOUS_MARKERS: [&str; 7] =
    ["unknown", "unlabeled", "unlabelled", "missing", "undefined", "-", "\\n"];

fn describe_ambiguity(label: &Id) -> String {
    format!(
        "the label {label} may be a class or mean no label; give --missing-labels={label}, or \
         --missing-labels='' to keep it as a class"
    )
}

/// Fails if a label of a table may be a class or a marker. Arrays follow the convention that -1
/// means no label, but beside 0 and 1 in a table it is as often the negative class.
pub(super) fn check_table_labels(labels: &[Option<Id>]) -> Parsed<()> {
    let distinct = BTreeSet::from_iter(labels.iter().flatten());
    let markers = find_default_markers(&distinct)?;
    check_spellings(distinct.iter().filter(|id| !markers.contains(id)).map(ToString::to_string))?;
    let signed = [-1, 0, 1].map(Id::Number);
    require!(!distinct.into_iter().eq(&signed), "{}", describe_ambiguity(&signed[0]));
    Ok(())
}

/// The labels among `distinct` that conventionally mean no label.
fn find_default_markers(distinct: &BTreeSet<&Id>) -> Parsed<BTreeSet<Id>> {
    let (mut texts, mut negatives, mut markers) = (Vec::new(), Vec::new(), BTreeSet::new());
    for &label in distinct {
        match label {
            Id::Text(text) if is_missing(text) => _ = markers.insert(label.clone()),
            Id::Text(text) => texts.push(text),
            Id::Number(number) => negatives.extend((*number < 0).then_some(*number)),
        }
    }
    let is_code = |text: &str| text.len() <= 5 && text.bytes().all(|c| c.is_ascii_uppercase());
    let are_codes =
        texts.iter().all(|text| is_code(text)) && texts.iter().any(|text| text.len() == 2);
    let is_ambiguous = |label: &&&Id| match label {
        Id::Text(text) if text.eq_ignore_ascii_case("none") => !texts.is_empty(),
        Id::Text(text) if &**text == "NA" => are_codes,
        Id::Text(text) => AMBIGUOUS_MARKERS.contains(&text.to_lowercase().as_str()),
        // A lone value such as -999.
        Id::Number(number) => negatives == [*number] && !NUMERIC_MARKERS.contains(number),
    };
    if let Some(label) = distinct.iter().find(is_ambiguous) {
        return Err(describe_ambiguity(label).into());
    }
    if negatives.iter().all(|number| NUMERIC_MARKERS.contains(number)) {
        markers.extend(negatives.into_iter().map(Id::Number));
        let mut classes = distinct.iter().filter(|label| !markers.contains(label));
        // The two classes -1 and 1.
        if classes.next() == Some(&&Id::Number(1)) && classes.next().is_none() {
            markers.remove(&Id::Number(-1));
        }
    }
    Ok(markers)
}

/// Removes the labels that are among `markers`, or among the default ones, and returns a note.
pub(super) fn remove_markers(
    labels: &mut [Option<Id>],
    markers: Option<&[String]>,
) -> Parsed<Option<String>> {
    let markers = match markers {
        Some(markers) => markers.iter().flat_map(|marker| parse_id(marker.trim())).collect(),
        None => find_default_markers(&labels.iter().flatten().collect())?,
    };
    labels.iter_mut().for_each(|label| drop(label.take_if(|label| markers.contains(label))));
    let missing_count = labels.iter().filter(|label| label.is_none()).count();
    Ok((missing_count > 0).then(|| format!("left {missing_count} nodes without a label")))
}

/// Fails if two of the distinct `classes` are spellings of one.
fn check_spellings(classes: impl Iterator<Item = String>) -> Parsed<()> {
    let mut spellings = HashMap::new();
    for name in classes {
        let stem = name.trim_end_matches('.').trim_matches(['"', '\'']);
        let folded = String::from_iter(stem.nfkc()).to_lowercase();
        if let Some(other) = spellings.insert(folded, name.clone()) {
            return Err(format!(
                "the labels {other} and {name} differ only in letter case or form; spell them alike"
            )
            .into());
        }
    }
    Ok(())
}

/// Fails if two classes are spellings of one, or if the labels are not classes at all.
pub(super) fn check_classes(dataset: &Dataset) -> Parsed<()> {
    let classes = dataset.classes();
    check_spellings(classes.iter().cloned())?;
    require!(
        classes.len() < MAX_SINGLETON_CLASSES || dataset.class_sizes().iter().any(|&size| size > 1),
        "no two nodes have the same label; select the classes with --label-column, or give none"
    );
    Ok(())
}
