//! Node features, kept sparse when they are sparse and dense when they are dense.

use std::sync::Arc;

use ingraft_tensor::{Csr, CsrBuilder, Matrix, Tensor};

use crate::cli_enum::cli_enum;
use crate::{Error, Result};

/// The fraction of non-zeros above which a dense product is faster than a sparse one.
const MAX_SPARSE_DENSITY: f64 = 0.2;

cli_enum! {
    /// The kind of a graph's feature values.
    pub enum FeatureKind {
        /// Zeros and ones, as in a bag of words.
        Binary,
        /// Any real numbers.
        Continuous,
        /// No features. Models see the identity matrix.
        None,
    }
}

/// A matrix with a row for each node. Clones share their data.
#[derive(Clone, Debug)]
pub enum Features {
    /// Mostly zeros.
    Sparse(Arc<Csr>),
    /// Mostly not zeros.
    Dense(Tensor),
}

/// The values that an injected node may hold in each column: those that the clean graph spans.
#[derive(Clone, Debug)]
pub struct FeatureRange {
    /// The smallest value of each column.
    pub low: Vec<f32>,
    /// The largest value of each column.
    pub high: Vec<f32>,
}

impl From<Csr> for Features {
    fn from(sparse: Csr) -> Self {
        Self::Sparse(Arc::new(sparse))
    }
}

impl From<Matrix> for Features {
    fn from(dense: Matrix) -> Self {
        Self::Dense(dense.into())
    }
}

impl Features {
    pub(crate) fn create_identity(nodes: usize) -> Self {
        Csr::from_selection(nodes, 0..nodes).into()
    }

    /// The canonical form of the features, which does not depend on their storage, and their kind.
    pub(super) fn into_canonical(self) -> Result<(Self, FeatureKind)> {
        let canonical = match self {
            Self::Sparse(sparse) => merge_duplicate_entries(&sparse).into(),
            dense => dense,
        };
        let mut kind = FeatureKind::Binary;
        for node in 0..canonical.rows() {
            for (column, value) in canonical.row(node) {
                if !value.is_finite() {
                    let cell = format!("feature {column} of node {node}");
                    return Err(Error::Invalid(format!(
                        "{cell} is {value}; replace it with a number"
                    )));
                } else if value != 1.0 {
                    kind = FeatureKind::Continuous;
                }
            }
        }
        let is_dense = canonical.mean_nonzeros() > MAX_SPARSE_DENSITY * canonical.cols() as f64;
        let stored = match canonical {
            Self::Sparse(sparse) if is_dense => sparse.to_dense().into(),
            Self::Dense(dense) if !is_dense => Csr::from_dense(dense.matrix()).into(),
            unchanged @ (Self::Sparse(_) | Self::Dense(_)) => unchanged,
        };
        Ok((stored, kind))
    }

    /// The number of nodes.
    pub fn rows(&self) -> usize {
        match self {
            Self::Sparse(sparse) => sparse.rows(),
            Self::Dense(dense) => dense.rows(),
        }
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        match self {
            Self::Sparse(sparse) => sparse.cols(),
            Self::Dense(dense) => dense.cols(),
        }
    }

    /// The non-zero (column, value) entries of `node`, in ascending order.
    #[inline]
    pub fn row(&self, node: usize) -> impl Iterator<Item = (usize, f32)> + Clone + use<'_> {
        let (sparse, dense) = match self {
            Self::Sparse(sparse) => (Some(sparse.row(node)), &[][..]),
            Self::Dense(dense) => (None, dense.matrix().row(node)),
        };
        let dense = dense.iter().copied().enumerate().filter(|&(_, value)| value != 0.0);
        sparse.into_iter().flatten().chain(dense)
    }

    /// The mean number of non-zeros in a row.
    pub fn mean_nonzeros(&self) -> f64 {
        let count = match self {
            Self::Sparse(sparse) => sparse.nnz(),
            Self::Dense(dense) => {
                dense.matrix().as_slice().iter().filter(|&&value| value != 0.0).count()
            }
        };
        count as f64 / self.rows() as f64
    }

    /// The mean of the rows of `nodes`.
    pub fn compute_mean_row(&self, nodes: impl ExactSizeIterator<Item = usize>) -> Vec<f32> {
        let (count, mut sums) = (nodes.len().max(1) as f64, vec![0.0; self.cols()]);
        nodes
            .flat_map(|node| self.row(node))
            .for_each(|(column, value)| sums[column] += f64::from(value));
        sums.into_iter().map(|sum| (sum / count) as f32).collect()
    }

    /// The rows of `nodes`, which may repeat.
    pub fn select_rows(&self, nodes: &[usize]) -> Self {
        match self {
            Self::Sparse(sparse) => sparse.select_rows(nodes).into(),
            Self::Dense(dense) => dense.matrix().select_rows(nodes).into(),
        }
    }

    /// The rows of `nodes` as a dense matrix.
    pub fn dense_rows(&self, nodes: &[usize]) -> Matrix {
        match self.select_rows(nodes) {
            Self::Sparse(sparse) => sparse.to_dense(),
            Self::Dense(dense) => dense.into_matrix(),
        }
    }

    /// The sparse form.
    pub(crate) fn to_sparse(&self) -> Arc<Csr> {
        match self {
            Self::Sparse(sparse) => sparse.clone(),
            Self::Dense(dense) => Arc::new(Csr::from_dense(dense.matrix())),
        }
    }

    /// These rows followed by `new_rows`.
    pub(crate) fn append_rows(&self, new_rows: &Matrix) -> Self {
        match self {
            Self::Sparse(sparse) => Csr::stack_rows(&[sparse, &Csr::from_dense(new_rows)]).into(),
            Self::Dense(dense) => Matrix::stack_rows(&[dense.matrix(), new_rows]).into(),
        }
    }

    /// The product with `weight`.
    pub(crate) fn matmul(&self, weight: &Tensor) -> Tensor {
        match self {
            Self::Sparse(sparse) => sparse.matmul(weight),
            Self::Dense(dense) => dense.matmul(weight),
        }
    }

    /// Multiplies each row by `scale(entries of the row)`.
    fn scale_rows(&self, scale: impl Fn(&mut dyn Iterator<Item = f32>) -> f32) -> Self {
        let scales: Vec<f32> = (0..self.rows())
            .map(|node| scale(&mut self.row(node).map(|(_, value)| value)))
            .collect();
        match self {
            Self::Sparse(sparse) => sparse.map_values(|node, _, value| value * scales[node]).into(),
            Self::Dense(dense) => dense
                .matrix()
                .clone()
                .zip(&Matrix::from_column(&scales), |x, scale| x * scale)
                .into(),
        }
    }

    /// Divides each row by the sum of its absolute values, or by `floor` if that is larger.
    pub(crate) fn divide_by_row_sums(&self, floor: f32) -> Self {
        self.scale_rows(|values| values.map(f32::abs).sum::<f32>().max(floor).recip())
    }

    /// Scales each row to unit length. A zero row stays zero.
    pub(crate) fn normalize_rows(&self) -> Self {
        self.scale_rows(|values| {
            values.map(|value| value * value).sum::<f32>().sqrt().max(1e-12).recip()
        })
    }

    /// 1 where there is a non-zero, and 0 elsewhere.
    pub(crate) fn to_binary(&self) -> Self {
        match self {
            Self::Sparse(sparse) => sparse.map_values(|_, _, _| 1.0).into(),
            Self::Dense(dense) => {
                dense.matrix().clone().map(|value| f32::from(value != 0.0)).into()
            }
        }
    }

    /// For each entry (i, j) of `pairs`, the inner product of rows i and j.
    pub(crate) fn row_dots(&self, pairs: &Csr) -> Vec<f32> {
        match self {
            Self::Sparse(sparse) => pairs.sparse_row_dots(sparse),
            Self::Dense(dense) => pairs.dense_row_dots(dense.matrix()),
        }
    }
}

impl FeatureRange {
    /// The range of each of a graph's columns. Every binary column spans 0 to 1, used or not.
    pub fn from_graph(graph: &super::Graph) -> Self {
        let (features, cols) = (graph.features(), graph.features().cols());
        if graph.kind() != FeatureKind::Continuous {
            return Self { low: vec![0.0; cols], high: vec![1.0; cols] };
        }
        let (mut low, mut high, mut counts) =
            (vec![f32::MAX; cols], vec![f32::MIN; cols], vec![0; cols]);
        for (column, value) in (0..features.rows()).flat_map(|node| features.row(node)) {
            (low[column], high[column]) = (low[column].min(value), high[column].max(value));
            counts[column] += 1;
        }
        for column in (0..cols).filter(|&column| counts[column] < features.rows()) {
            (low[column], high[column]) = (low[column].min(0.0), high[column].max(0.0));
        }
        Self { low, high }
    }

    /// The range that gives every column the lowest and the highest value of all.
    pub(crate) fn merge_columns(self) -> Self {
        let low = self.low.iter().copied().fold(f32::MAX, f32::min);
        let high = self.high.iter().copied().fold(f32::MIN, f32::max);
        Self { low: vec![low; self.low.len()], high: vec![high; self.high.len()] }
    }

    /// Maps each column's range to 0 to 1.
    pub(crate) fn to_unit(&self, rows: Tensor) -> Tensor {
        let low = Matrix::from_row(&self.low);
        let scale = Matrix::from_row(&self.high)
            .zip(&low, |high, low| if high > low { (high - low).recip() } else { 0.0 });
        (rows - &low.into()) * &scale.into()
    }

    /// Moves each cell of `rows` by `fraction` of its column's range, in the direction of the sign
    /// of `gradient`, and clamps it to that range.
    pub(crate) fn apply_sign_step(
        &self,
        rows: &Matrix,
        gradient: &Matrix,
        fraction: f32,
    ) -> Matrix {
        Matrix::from_fn(rows.rows(), rows.cols(), |row, column| {
            let (low, high, gradient) =
                (self.low[column], self.high[column], gradient[(row, column)]);
            let sign = f32::from(gradient > 0.0) - f32::from(gradient < 0.0);
            (rows[(row, column)] + sign * fraction * (high - low)).clamp(low, high)
        })
    }

    /// Whether `column` may hold `value`.
    pub fn contains_value(&self, column: usize, value: f32) -> bool {
        (self.low[column]..=self.high[column]).contains(&value)
    }
}

/// Sorts each row, adds up entries that share a cell as SciPy does, and drops zeros.
fn merge_duplicate_entries(sparse: &Csr) -> Csr {
    let (mut canonical, mut row) = (CsrBuilder::new(sparse.cols(), sparse.nnz()), Vec::new());
    for node in 0..sparse.rows() {
        row.clear();
        row.extend(sparse.row(node));
        row.sort_by_key(|&(column, _)| column);
        let cells = row
            .chunk_by(|a, b| a.0 == b.0)
            .map(|cell| (cell[0].0, cell.iter().map(|entry| entry.1).sum()));
        canonical.push_row(cells.filter(|&(_, value)| value != 0.0));
    }
    canonical.into_csr()
}
