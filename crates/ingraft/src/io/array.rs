//! Numeric arrays of any stored type, as NumPy, pickle, PyTorch and MAT files hold them.

use ingraft_tensor::{Csr, CsrBuilder, Matrix};

use super::{Parsed, require};
use crate::graph::{Features, Id, limits};

/// From here on, an `f64` no longer represents every integer.
pub(super) const MAX_EXACT_INTEGER: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// The integer that `value` represents exactly.
pub(super) fn convert_to_integer(value: f64) -> Option<i64> {
    (value.fract() == 0.0 && value.abs() < MAX_EXACT_INTEGER).then_some(value as i64)
}

/// The storage type of one number.
#[derive(Clone, Copy)]
pub(super) struct Scalar {
    pub size: usize,
    is_big_endian: bool,
    /// These two decode little-endian bits.
    decode_float: fn(u64) -> f64,
    decode_integer: fn(u64) -> Option<i64>,
}

impl Scalar {
    /// The type of NumPy's `descriptor`, such as `<f4`, or `bfloat16`.
    pub fn parse_descriptor(descriptor: &str) -> Parsed<Self> {
        let is_big_endian = descriptor.starts_with('>');
        macro_rules! integer {
            ($type:ty) => {
                Self {
                    size: size_of::<$type>(),
                    is_big_endian,
                    decode_float: |bits| bits as $type as f64,
                    decode_integer: |bits| i64::try_from(i128::from(bits as $type)).ok(),
                }
            };
        }
        macro_rules! float {
            ($type:ty) => {
                Self {
                    size: size_of::<$type>(),
                    is_big_endian,
                    decode_float: |bits| <$type>::from_bits(bits as _).into(),
                    decode_integer: |bits| convert_to_integer(<$type>::from_bits(bits as _).into()),
                }
            };
        }
        Ok(match descriptor.trim_start_matches(['<', '>', '|', '=']) {
            "b1" | "u1" => integer!(u8),
            "u2" => integer!(u16),
            "u4" => integer!(u32),
            "u8" => integer!(u64),
            "i1" => integer!(i8),
            "i2" => integer!(i16),
            "i4" => integer!(i32),
            "i8" => integer!(i64),
            "bfloat16" => float!(half::bf16),
            "f2" => float!(half::f16),
            "f4" => float!(f32),
            "f8" => float!(f64),
            _ => return Err(format!("has type {descriptor:?}; save it as plain numbers").into()),
        })
    }

    /// The size in bytes of an array of `shape`, if that is within the limit.
    pub fn compute_byte_count(self, shape: &[usize]) -> Parsed<usize> {
        let byte_count = shape.iter().try_fold(self.size, |size, &length| size.checked_mul(length));
        let is_allowed =
            |count: &usize| shape.iter().chain([count]).all(|&size| size <= limits::ARRAY_BYTES);
        let error = || format!("an array of shape {shape:?} exceeds the limit of 8 GiB");
        Ok(byte_count.filter(is_allowed).ok_or_else(error)?)
    }

    fn read_bits(self, bytes: &[u8]) -> u64 {
        let push_byte = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        match self.is_big_endian {
            true => bytes.iter().fold(0, push_byte),
            false => bytes.iter().rev().fold(0, push_byte),
        }
    }
}

/// A dense array in its stored representation.
pub(super) struct Array {
    scalar: Scalar,
    shape: Vec<usize>,
    is_column_major: bool,
    bytes: Vec<u8>,
}

impl Array {
    pub fn new(
        scalar: Scalar,
        shape: Vec<usize>,
        is_column_major: bool,
        bytes: Vec<u8>,
    ) -> Parsed<Self> {
        let (expected, actual) = (scalar.compute_byte_count(&shape)?, bytes.len());
        require!(
            expected == actual,
            "an array of shape {shape:?} has {actual} of its {expected} bytes; the file is damaged"
        );
        Ok(Self { scalar, shape, is_column_major, bytes })
    }

    pub fn from_values(shape: Vec<usize>, values: impl IntoIterator<Item = f64>) -> Parsed<Self> {
        let bytes = values.into_iter().flat_map(f64::to_le_bytes).collect();
        Self::new(Scalar::parse_descriptor("f8")?, shape, false, bytes)
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn iter_bits(&self) -> impl ExactSizeIterator<Item = u64> + Clone {
        self.bytes.chunks_exact(self.scalar.size).map(|bytes| self.scalar.read_bits(bytes))
    }

    /// The values in stored order.
    pub fn iter_values(&self) -> impl ExactSizeIterator<Item = f64> + Clone {
        self.iter_bits().map(self.scalar.decode_float)
    }

    /// The values in stored order, each of which must be a count or an index.
    pub fn to_indices(&self) -> Parsed<Vec<usize>> {
        let convert = |value: f64| {
            require!(value >= 0.0 && value as usize as f64 == value, "{value} is not an index");
            Ok(value as usize)
        };
        self.iter_values().map(convert).collect()
    }

    /// The indices in each row of a matrix. A vector is one row.
    pub fn to_index_rows(&self) -> Parsed<Vec<Vec<usize>>> {
        let (rows, cols) = match *self.shape {
            [cols] => (1, cols),
            [rows, cols] if cols > 0 || rows < 3 => (rows, cols),
            _ => return Err(format!("an array of shape {:?} is not a matrix", self.shape).into()),
        };
        let (indices, strides) =
            (self.to_indices()?, if self.is_column_major { [1, rows] } else { [cols, 1] });
        let get_row =
            |row| (0..cols).map(|col| indices[row * strides[0] + col * strides[1]]).collect();
        Ok((0..rows).map(get_row).collect())
    }

    /// The array with its axes in reverse order.
    pub fn into_transposed(mut self) -> Self {
        self.shape.reverse();
        Self { is_column_major: !self.is_column_major, ..self }
    }

    /// The values as a matrix. A vector is one column.
    pub fn to_matrix(&self) -> Parsed<Matrix> {
        let (rows, cols) = match *self.shape {
            [rows] => (rows, 1),
            [rows, cols] => (rows, cols),
            _ => return Err(format!("an array of shape {:?} is not a matrix", self.shape).into()),
        };
        limits::check_counts(rows.max(cols), 0, 0)?;
        let mut stored = if self.is_column_major {
            Matrix::zeros(cols, rows)
        } else {
            Matrix::zeros(rows, cols)
        };
        let cells = stored.as_mut_slice().iter_mut().zip(self.iter_values());
        cells.for_each(|(cell, value)| *cell = value as f32);
        Ok(if self.is_column_major { stored.to_transposed() } else { stored })
    }

    /// The integers in stored order, with `None` for NaN.
    pub fn to_ids(&self) -> Parsed<Vec<Option<Id>>> {
        let convert = |(index, bits): (usize, u64)| {
            let (integer, value) =
                ((self.scalar.decode_integer)(bits), (self.scalar.decode_float)(bits));
            require!(
                integer.is_some() || value.is_nan(),
                "entry {index} is {value}; use integers or text"
            );
            Ok(integer.map(Id::Number))
        };
        self.iter_bits().enumerate().map(convert).collect()
    }
}

/// The content of a named array or of an array file.
pub(super) enum Value {
    Dense(Array),
    Sparse(Csr),
    /// Strings or Python objects, with `None` for the missing ones.
    Text(Vec<Option<Id>>),
}

impl Value {
    pub fn into_array(self) -> Parsed<Array> {
        match self {
            Self::Dense(array) => Ok(array),
            Self::Sparse(_) | Self::Text(_) => Err("is not a dense array of numbers".into()),
        }
    }

    pub fn into_features(self) -> Parsed<Features> {
        Ok(match self {
            Self::Sparse(matrix) => matrix.into(),
            other @ (Self::Dense(_) | Self::Text(_)) => other.into_array()?.to_matrix()?.into(),
        })
    }

    /// Labels from a vector in which NaN means none, or from one-hot rows that may be all zero.
    pub fn into_labels(self) -> Parsed<Vec<Option<Id>>> {
        let matrix = match self {
            Self::Text(labels) => return Ok(labels),
            Self::Dense(array) if array.shape.iter().filter(|&&length| length > 1).count() < 2 => {
                return array.to_ids();
            }
            Self::Sparse(vector) if vector.rows().min(vector.cols()) == 1 => {
                let values = Vec::from_iter(vector.to_dense().as_slice().iter().map(|&x| x.into()));
                return Array::from_values(vec![values.len()], values)?.to_ids();
            }
            matrix @ (Self::Dense(_) | Self::Sparse(_)) => matrix.into_features()?,
        };
        let decode_row = |node: usize| {
            let mut classes = matrix.row(node).filter(|entry| entry.1 != 0.0 && !entry.1.is_nan());
            let class = classes.next();
            require!(classes.next().is_none(), "node {node} has several labels; give it one class");
            Ok(class.map(|(class, _)| Id::Number(class as i64)))
        };
        (0..matrix.rows()).map(decode_row).collect()
    }

    /// Ids or names, of which none may be missing.
    pub fn into_names(self) -> Parsed<Vec<Id>> {
        Ok(self.into_labels()?.into_iter().collect::<Option<_>>().ok_or("has an empty entry")?)
    }
}

fn check_sparse_shape(shape: &[usize]) -> Parsed<(usize, usize)> {
    let &[rows, cols] = shape else {
        return Err(format!("{shape:?} is not the shape of a matrix").into());
    };
    limits::check_counts(rows, 0, if cols == rows { 0 } else { cols })?;
    Ok((rows, cols))
}

/// The matrix of SciPy's CSR arrays `[indptr, indices, data]`, which are validated.
pub(super) fn build_csr(shape: &[usize], [indptr, indices, data]: [&Array; 3]) -> Parsed<Csr> {
    let (rows, cols) = check_sparse_shape(shape)?;
    let (indptr, indices) = (indptr.to_indices()?, indices.to_indices()?);
    require!(
        indptr.len() == rows + 1,
        "a sparse matrix of {rows} rows has {} row pointers",
        indptr.len()
    );
    // MATLAB and SciPy may both keep spare capacity after the last entry.
    let (entry_count, stored_count) = (indptr[rows], indices.len().min(data.iter_values().len()));
    require!(
        indptr[0] == 0 && indptr.is_sorted(),
        "the row pointers of a sparse matrix do not increase from 0"
    );
    require!(
        entry_count <= stored_count,
        "a sparse matrix has {stored_count} of its {entry_count} entries"
    );
    if let Some(column) = indices[..entry_count].iter().find(|&&column| column >= cols) {
        return Err(
            format!("a sparse matrix of {cols} columns has an entry in column {column}").into()
        );
    }
    let (mut matrix, mut values) =
        (CsrBuilder::new(cols, entry_count), data.iter_values().map(|value| value as f32));
    for &[start, end] in indptr.array_windows() {
        matrix.push_row(indices[start..end].iter().copied().zip(&mut values));
    }
    Ok(matrix.into_csr())
}

/// The same for CSC arrays, which are the CSR arrays of the transpose.
pub(super) fn build_csc(shape: &[usize], arrays: [&Array; 3]) -> Parsed<Csr> {
    Ok(build_csr(&Vec::from_iter(shape.iter().rev().copied()), arrays)?.get_transpose().clone())
}

/// The matrix with `values` at the coordinates `[rows, columns]`.
pub(super) fn build_coo(
    shape: &[usize],
    [row_indices, column_indices]: [&[usize]; 2],
    values: impl ExactSizeIterator<Item = f64> + Clone,
) -> Parsed<Csr> {
    let (rows, cols) = check_sparse_shape(shape)?;
    limits::check_listed(rows, values.len())?;
    require!(
        [row_indices.len(), column_indices.len()] == [values.len(); 2],
        "the coordinates and the values of a sparse matrix differ in length"
    );
    let coordinates = row_indices.iter().zip(column_indices);
    let entries = coordinates.zip(values).map(|((&row, &col), value)| (row, col, value as f32));
    require!(
        entries.clone().all(|(row, col, _)| row < rows && col < cols),
        "a sparse matrix has an entry outside its shape {shape:?}"
    );
    Ok(Csr::from_entries((rows, cols), entries))
}

/// One fixed-width string of type `descriptor`: `S` for UTF-8, or `U` for UTF-32.
pub(super) fn decode_string(descriptor: &str, bytes: &[u8]) -> Parsed<Option<Id>> {
    let decode_unit =
        if descriptor.starts_with('>') { u32::from_be_bytes } else { u32::from_le_bytes };
    let characters = bytes.as_chunks().0.iter().map(|&unit| char::try_from(decode_unit(unit)));
    let text = match descriptor.contains('U') {
        true => characters.collect::<Result<_, _>>()?,
        false => String::from_utf8(bytes.to_vec())?,
    };
    Ok(Some(text.trim_end_matches('\0')).filter(|text| !text.is_empty()).map(Id::from))
}

/// One array of a container. It is decoded only if it gets a role.
pub(super) struct NamedArray {
    pub name: String,
    /// Empty for a scalar or an opaque object.
    pub shape: Vec<usize>,
    pub is_boolean: bool,
    pub load: Box<dyn Fn() -> Parsed<Value>>,
}

impl NamedArray {
    /// A list of numbers that is in memory already.
    pub fn from_list(name: String, values: Vec<f64>, is_boolean: bool) -> Self {
        let shape = vec![values.len()];
        let load = move || Array::from_values(vec![values.len()], values.clone()).map(Value::Dense);
        Self { name, shape, is_boolean, load: Box::new(load) }
    }
}
