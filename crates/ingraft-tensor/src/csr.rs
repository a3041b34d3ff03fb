//! The sparse matrix. Its products are in `primitives::product`.

use std::ops::Range;
use std::sync::OnceLock;

use crate::Matrix;
use crate::kernel::cuda::DeviceCopies;

/// An immutable matrix in compressed sparse rows.
///
/// Entries keep the order in which they were given. Two entries in one cell add up in a product.
#[derive(Clone, Debug)]
pub struct Csr {
    cols: usize,
    indptr: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f32>,
    cache: CsrCache,
}

/// Derived data, which is computed on first use.
#[derive(Clone, Debug, Default)]
struct CsrCache {
    transposed: OnceLock<Box<Csr>>,
    reordering: OnceLock<Box<Csr>>,
    device_copies: DeviceCopies,
}

/// Assembles a [`Csr`] row by row.
pub struct CsrBuilder(Csr);

impl CsrBuilder {
    /// A matrix of `cols` columns and no rows yet, with capacity for `entries`.
    pub fn new(cols: usize, entries: usize) -> Self {
        assert!(u32::try_from(cols).is_ok(), "the column count {cols} exceeds 32 bits");
        Self(Csr {
            cols,
            indptr: vec![0],
            indices: Vec::with_capacity(entries),
            values: Vec::with_capacity(entries),
            cache: CsrCache::default(),
        })
    }

    /// Appends a row of (column, value) entries.
    #[inline]
    pub fn push_row(&mut self, entries: impl IntoIterator<Item = (usize, f32)>) {
        let Csr { cols, indptr, indices, values, .. } = &mut self.0;
        entries.into_iter().for_each(|(column, value)| {
            assert!(column < *cols, "column {column} is out of range 0..{cols}");
            indices.push(column as u32);
            values.push(value);
        });
        indptr.push(indices.len());
    }

    /// The finished matrix.
    pub fn into_csr(self) -> Csr {
        self.0
    }
}

impl Csr {
    /// The matrix with the given rows of (column, value) entries.
    pub fn from_rows<R>(cols: usize, rows: impl IntoIterator<Item = R>) -> Self
    where
        R: IntoIterator<Item = (usize, f32)>,
    {
        let mut builder = CsrBuilder::new(cols, 0);
        rows.into_iter().for_each(|row| builder.push_row(row));
        builder.into_csr()
    }

    /// The matrix of (row, column, value) entries in any order. `entries` is iterated twice.
    pub fn from_entries(
        (rows, cols): (usize, usize),
        entries: impl Iterator<Item = (usize, usize, f32)> + Clone,
    ) -> Self {
        let mut indptr = vec![0; rows + 1];
        entries.clone().for_each(|(row, ..)| indptr[row + 1] += 1);
        (0..rows).for_each(|row| indptr[row + 1] += indptr[row]);
        let (mut indices, mut values) = (vec![0; indptr[rows]], vec![0.0; indptr[rows]]);
        let mut next = indptr.clone();
        entries.for_each(|(row, column, value)| {
            assert!(column < cols, "column {column} is out of range 0..{cols}");
            (indices[next[row]], values[next[row]]) = (column as u32, value);
            next[row] += 1;
        });
        Self { indptr, indices, values, ..CsrBuilder::new(cols, 0).0 }
    }

    /// The non-zero entries of a dense matrix.
    pub fn from_dense(dense: &Matrix) -> Self {
        let rows = dense.iter_rows().map(|row| row.iter().copied().enumerate());
        Self::from_rows(dense.cols(), rows.map(|row| row.filter(|&(_, value)| value != 0.0)))
    }

    /// The matrix whose product with another of `cols` rows selects the listed rows.
    pub fn from_selection(cols: usize, selected: impl IntoIterator<Item = usize>) -> Self {
        Self::from_rows(cols, selected.into_iter().map(|column| [(column, 1.0)]))
    }

    /// The vertical concatenation of `parts`.
    pub fn stack_rows(parts: &[&Self]) -> Self {
        let cols = parts.iter().map(|part| part.cols).max().unwrap_or(0);
        let mut stacked = CsrBuilder::new(cols, parts.iter().map(|part| part.nnz()).sum()).0;
        for part in parts {
            let offset = stacked.nnz();
            stacked.indptr.extend(part.indptr[1..].iter().map(|end| offset + end));
            stacked.indices.extend(&part.indices);
            stacked.values.extend(&part.values);
        }
        stacked
    }

    /// The number of rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.indptr.len() - 1
    }

    /// The number of columns.
    #[inline]
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The number of stored entries.
    #[inline]
    pub fn nnz(&self) -> usize {
        self.indices.len()
    }

    /// Where each row starts in [`indices`](Self::indices), and where the last one ends.
    pub fn indptr(&self) -> &[usize] {
        &self.indptr
    }

    /// The column of every entry.
    #[inline]
    pub fn indices(&self) -> &[u32] {
        &self.indices
    }

    /// The value of every entry.
    #[inline]
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// The positions of row `i`'s entries among all entries.
    #[inline]
    pub fn get_row_range(&self, i: usize) -> Range<usize> {
        self.indptr[i]..self.indptr[i + 1]
    }

    /// The (column, value) entries of row `i`.
    #[inline]
    pub fn row(&self, i: usize) -> impl ExactSizeIterator<Item = (usize, f32)> + Clone + use<'_> {
        let columns = self.indices[self.get_row_range(i)].iter().map(|&column| column as usize);
        columns.zip(self.values[self.get_row_range(i)].iter().copied())
    }

    /// Every (row, column, value), in stored order.
    #[inline]
    pub fn iter_entries(&self) -> impl Iterator<Item = (usize, usize, f32)> + Clone {
        (0..self.rows()).flat_map(|i| self.row(i).map(move |(j, value)| (i, j, value)))
    }

    /// The sum of each row.
    pub fn row_sums(&self) -> Vec<f32> {
        (0..self.rows()).map(|i| self.values[self.get_row_range(i)].iter().sum()).collect()
    }

    /// The sum of each column.
    pub fn column_sums(&self) -> Vec<f32> {
        let mut sums = vec![0.0; self.cols];
        self.indices.iter().zip(&self.values).for_each(|(&j, value)| sums[j as usize] += value);
        sums
    }

    /// The transpose, with sorted rows. It is computed once and cached.
    pub fn get_transpose(&self) -> &Self {
        self.cache.transposed.get_or_init(|| {
            let entries = self.iter_entries().map(|(i, j, value)| (j, i, value));
            Box::new(Self::from_entries((self.cols, self.rows()), entries))
        })
    }

    pub(crate) fn has_transpose(&self) -> bool {
        self.cache.transposed.get().is_some()
    }

    /// The selection that takes a row for each entry into the order of the transpose's entries.
    pub(crate) fn get_transpose_order(&self) -> &Self {
        self.cache.reordering.get_or_init(|| {
            let (mut next, mut order) = (self.get_transpose().indptr.clone(), vec![0; self.nnz()]);
            for (position, &column) in self.indices.iter().enumerate() {
                order[next[column as usize]] = position;
                next[column as usize] += 1;
            }
            Box::new(Self::from_selection(self.nnz(), order))
        })
    }

    pub(crate) fn get_device_copies(&self) -> &DeviceCopies {
        &self.cache.device_copies
    }

    /// The same cells with other values.
    pub fn with_values(&self, values: Vec<f32>) -> Self {
        assert_eq!(values.len(), self.nnz(), "expected one value for each entry");
        let (indptr, indices) = (self.indptr.clone(), self.indices.clone());
        Self { cols: self.cols, indptr, indices, values, cache: CsrCache::default() }
    }

    /// The same cells, each holding `f(row, column, value)`.
    #[inline]
    pub fn map_values(&self, f: impl Fn(usize, usize, f32) -> f32) -> Self {
        let mut values = Vec::with_capacity(self.nnz());
        for i in 0..self.rows() {
            values.extend(self.row(i).map(|(j, value)| f(i, j, value)));
        }
        self.with_values(values)
    }

    /// The entries for which `keep(position, row, column)` holds.
    #[inline]
    pub fn filter_entries(&self, keep: impl Fn(usize, usize, usize) -> bool) -> Self {
        let mut kept = self.with_values(self.values.clone());
        let mut len = 0;
        for i in 0..self.rows() {
            // Writing every entry and advancing only past the kept ones avoids an unpredictable
            // branch.
            for position in self.get_row_range(i) {
                (kept.indices[len], kept.values[len]) =
                    (self.indices[position], self.values[position]);
                len += usize::from(keep(position, i, self.indices[position] as usize));
            }
            kept.indptr[i + 1] = len;
        }
        kept.indices.truncate(len);
        kept.values.truncate(len);
        kept
    }

    /// A copy of the listed rows, which may repeat.
    pub fn select_rows(&self, rows: &[usize]) -> Self {
        let entries = rows.iter().map(|&i| self.get_row_range(i).len()).sum();
        let mut selected = CsrBuilder::new(self.cols, entries).0;
        for &i in rows {
            selected.indices.extend(&self.indices[self.get_row_range(i)]);
            selected.values.extend(&self.values[self.get_row_range(i)]);
            selected.indptr.push(selected.indices.len());
        }
        selected
    }

    /// Moves the entries of each column j to column `to(j)` of `cols`.
    pub fn move_columns(mut self, cols: usize, to: impl Fn(usize) -> usize) -> Self {
        for column in &mut self.indices {
            let moved = to(*column as usize);
            assert!(moved < cols, "column {moved} is out of range 0..{cols}");
            *column = moved as u32;
        }
        Self { cols, cache: CsrCache::default(), ..self }
    }

    /// The dense form.
    pub fn to_dense(&self) -> Matrix {
        let mut dense = Matrix::zeros(self.rows(), self.cols);
        self.iter_entries().for_each(|(i, j, value)| dense[(i, j)] += value);
        dense
    }
}

impl PartialEq for Csr {
    fn eq(&self, other: &Self) -> bool {
        (self.cols, &self.indptr, &self.indices, &self.values)
            == (other.cols, &other.indptr, &other.indices, &other.values)
    }
}
