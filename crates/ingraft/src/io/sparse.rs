//! SciPy's sparse matrices inside `.npz` archives.

use std::io::{self, Seek, Write};

use ingraft_tensor::Csr;

use super::Parsed;
use super::archive::Archive;
use super::array::{Array, build_coo, build_csc, build_csr};
use super::npy::{NpzWriter, read_member};

/// The members that may belong to one matrix, after its prefix.
pub(super) const MEMBER_SUFFIXES: [&str; 9] =
    ["shape", "indptr", "indices", "data", "format", "row", "col", "coords", "_is_array"];

/// The prefix of the sparse matrix whose presence the member `name` indicates.
pub(super) fn find_prefix(name: &str) -> Option<&str> {
    match name {
        "adj_data" | "attr_data" => name.strip_suffix("data"),
        "format" => Some(""),
        _ => name.strip_suffix("indptr"),
    }
}

fn read_part(archive: &mut Archive, prefix: &str, suffix: &str) -> Parsed<Array> {
    read_member(archive, &format!("{prefix}{suffix}"))?.into_array()
}

pub(super) fn read_shape(archive: &mut Archive, prefix: &str) -> Parsed<Vec<usize>> {
    read_part(archive, prefix, "shape")?.to_indices()
}

/// The matrix whose members start with `prefix`. It is CSR unless a `format` member says otherwise.
pub(super) fn read_matrix(archive: &mut Archive, prefix: &str) -> Parsed<Csr> {
    let format = match archive.has_member(&format!("{prefix}format.npy")) {
        true => read_member(archive, &format!("{prefix}format"))?.into_names()?.pop(),
        false => None,
    };
    let shape = read_shape(archive, prefix)?;
    let mut read_parts = |suffixes: [&str; 3]| -> Parsed<[Array; 3]> {
        let [first, second, data] = suffixes.map(|suffix| read_part(archive, prefix, suffix));
        Ok([first?, second?, data?])
    };
    match format.map_or("csr".to_owned(), |format| format.to_string()).as_str() {
        "csr" => build_csr(&shape, read_parts(["indptr", "indices", "data"])?.each_ref()),
        "csc" => build_csc(&shape, read_parts(["indptr", "indices", "data"])?.each_ref()),
        "coo" => {
            let [rows, columns, data] = read_parts(["row", "col", "data"])?;
            build_coo(&shape, [&rows.to_indices()?, &columns.to_indices()?], data.iter_values())
        }
        other => Err(format!("has the sparse format {other}; save matrix.tocsr()").into()),
    }
}

pub(super) fn write_members(
    archive: &mut NpzWriter<impl Write + Seek>,
    prefix: &str,
    matrix: &Csr,
) -> io::Result<()> {
    let indices = matrix.indices().iter().map(|&index| index as i32);
    archive.write_array(
        &format!("{prefix}data"),
        &[matrix.nnz()],
        matrix.values().iter().copied(),
    )?;
    archive.write_array(&format!("{prefix}indices"), &[matrix.nnz()], indices)?;
    archive.write_indices(&format!("{prefix}indptr"), matrix.indptr())?;
    archive.write_indices(&format!("{prefix}shape"), &[matrix.rows(), matrix.cols()])
}

/// Writes what `scipy.sparse.load_npz` reads.
pub(super) fn write_matrix(writer: impl Write + Seek, matrix: &Csr) -> io::Result<()> {
    let mut archive = NpzWriter::new(writer);
    archive.write_strings("format", &[], &["csr".to_owned()])?;
    write_members(&mut archive, "", matrix)?;
    archive.finish_archive()
}
