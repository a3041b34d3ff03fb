//! Reddit (Hamilton, Ying and Leskovec 2017) as DGL distributes it: `reddit.zip`, or the directory
//! that it extracts to.
//!
//! `reddit_data.npz` holds `feature`, `label` and the split as `node_types`, and `reddit_graph.npz`
//! a SciPy matrix.

use std::io::Cursor;
use std::path::Path;

use super::archive::Archive;
use super::array::NamedArray;
use super::array_set::ArraySet;
use super::inventory::ReadContext;
use super::raw::RawGraph;
use super::{Parsed, get_file_name, npz};
use crate::graph::Split;

pub(super) const FILES: [&str; 2] = ["reddit_data.npz", "reddit_graph.npz"];

pub(super) fn read_graph(path: &Path, context: &mut ReadContext) -> Parsed<RawGraph> {
    let mut arrays = Vec::new();
    for name in FILES {
        let archive = match path.is_dir() {
            true => Archive::open_file(&path.join(name)),
            false => {
                Archive::open_file(path)?.read_member(name).map(Cursor::new).and_then(Archive::new)
            }
        };
        arrays.extend(
            archive.and_then(npz::list_arrays).map_err(|error| format!("{name}: {error}"))?,
        );
    }
    let index = arrays.iter().position(|array| array.name == "node_types");
    let node_types =
        (arrays.remove(index.ok_or("has no array node_types")?).load)()?.into_array()?;
    for (name, node_type) in Split::SETS.into_iter().zip([1.0, 2.0, 3.0]) {
        let mask = node_types.iter_values().map(|value| f64::from(value == node_type)).collect();
        arrays.push(NamedArray::from_list(name.to_owned(), mask, true));
    }
    ArraySet::new(&get_file_name(path), arrays, context).read_graph(context)
}
