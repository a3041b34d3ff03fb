//! NumPy's `.npz` archives: listing their arrays, and writing a graph as one.

use std::cell::RefCell;
use std::io::{self, Seek, Write};
use std::rc::Rc;

use indexmap::IndexSet;
use ingraft_tensor::Csr;

use super::archive::Archive;
use super::array::{NamedArray, Value};
use super::npy::{Header, MAX_HEADER_BYTES, NpzWriter, read_member};
use super::{Parsed, sparse};
use crate::graph::{Dataset, FeatureKind, FeatureSchema, Features, Id};

/// The arrays of an archive. The members of a sparse matrix, such as `adj_indptr`, form one array
/// named after their prefix, and the matrix of `scipy.sparse.save_npz` is named `adj`.
pub(super) fn list_arrays(mut archive: Archive) -> Parsed<Vec<NamedArray>> {
    let members = archive.list_members();
    let names = Vec::from_iter(members.iter().map(|name| name.trim_suffix(".npy")));
    let prefixes =
        IndexSet::<&str>::from_iter(names.iter().copied().filter_map(sparse::find_prefix));
    let is_sparse_member = |name: &str| {
        let mut candidates =
            sparse::MEMBER_SUFFIXES.iter().filter_map(|end| name.strip_suffix(end));
        candidates.any(|prefix| prefixes.contains(prefix))
    };
    let mut descriptors = Vec::new();
    for &prefix in &prefixes {
        let shape = sparse::read_shape(&mut archive, prefix).unwrap_or_default();
        let name = if prefix.is_empty() { "adj" } else { prefix.trim_end_matches(['_', '.']) };
        descriptors.push((name.to_owned(), shape, false, Some(prefix.to_owned())));
    }
    for (&name, member) in names.iter().zip(&members).filter(|(name, _)| !is_sparse_member(name)) {
        // A header that cannot be parsed is reported only if the array is loaded.
        let header = Header::from_bytes(&archive.read_prefix(member, MAX_HEADER_BYTES + 16)?).ok();
        let is_boolean = header.as_ref().is_some_and(|header| header.descriptor.ends_with("b1"));
        descriptors.push((
            name.to_owned(),
            header.map_or_default(|header| header.shape),
            is_boolean,
            None,
        ));
    }
    let archive = Rc::new(RefCell::new(archive));
    let create_array = |(name, shape, is_boolean, prefix): (String, _, _, Option<String>)| {
        let (archive, member) = (archive.clone(), name.clone());
        let load = move || match &prefix {
            Some(prefix) => {
                sparse::read_matrix(&mut archive.borrow_mut(), prefix).map(Value::Sparse)
            }
            None => read_member(&mut archive.borrow_mut(), &member),
        };
        NamedArray { name, shape, is_boolean, load: Box::new(load) }
    };
    Ok(descriptors.into_iter().map(create_array).collect())
}

fn write_schema(
    archive: &mut NpzWriter<impl Write + Seek>,
    schema: &FeatureSchema,
) -> io::Result<()> {
    let FeatureSchema { feature_names, one_hot_groups: groups } = schema;
    if !feature_names.is_empty() {
        archive.write_strings("feature_names", &[feature_names.len() as u64], feature_names)?;
    }
    if !groups.is_empty() {
        let names = Vec::from_iter(groups.iter().map(|group| group.name.clone()));
        archive.write_strings("one_hot_names", &[groups.len() as u64], &names)?;
        let bounds = groups.iter().flat_map(|group| [group.start as i64, group.end as i64]);
        archive.write_array("one_hot_bounds", &[groups.len(), 2], bounds)?;
    }
    Ok(())
}

/// Writes the `victims` of an evasion, and the `rows` of their new nodes as the matrix `attr`.
pub(crate) fn write_triggers(
    writer: impl Write + Seek,
    victims: &[usize],
    rows: &Csr,
) -> io::Result<()> {
    let mut archive = NpzWriter::new(writer);
    archive.write_indices("victims", victims)?;
    sparse::write_members(&mut archive, "attr_", rows)?;
    archive.finish_archive()
}

pub(crate) fn write_dataset(writer: impl Write + Seek, dataset: &Dataset) -> io::Result<()> {
    let (mut archive, graph) = (NpzWriter::new(writer), dataset.graph());
    sparse::write_members(&mut archive, "adj_", graph.adjacency())?;
    match graph.features() {
        _ if graph.kind() == FeatureKind::None => {}
        Features::Sparse(rows) => sparse::write_members(&mut archive, "attr_", rows)?,
        Features::Dense(rows) => archive.write_array(
            "attr_matrix",
            &[rows.rows(), rows.cols()],
            rows.matrix().as_slice().iter().copied(),
        )?,
    }
    write_schema(&mut archive, dataset.schema())?;
    let labels = dataset.labels().iter().map(|label| label.map_or(-1, |class| class as i64));
    archive.write_array("labels", &[graph.nodes()], labels)?;
    let classes = Vec::from_iter(dataset.classes().iter().map(|name| Id::from(&**name)));
    if classes.iter().zip(0..).any(|(name, index)| *name != Id::Number(index)) {
        archive.write_ids("class_names", &classes)?;
    }
    if let Some(ids) = dataset.ids() {
        archive.write_ids("node_ids", ids)?;
    }
    let mask_names = ["train_masks", "val_masks", "test_masks"].into_iter().enumerate();
    for (set, name) in mask_names.filter(|_| !dataset.splits().is_empty()) {
        let masks = dataset.splits().iter().flat_map(|sets| {
            let mut mask = vec![false; graph.nodes()];
            sets[set].iter().for_each(|&node| mask[node] = true);
            mask
        });
        archive.write_array(name, &[dataset.splits().len(), graph.nodes()], masks)?;
    }
    archive.finish_archive()
}
