//! The rows that go into a layer.

use std::sync::Arc;

use ingraft_tensor::{Csr, Device, DeviceError, Matrix, Seed, Tensor};

use crate::graph::Features;

/// The rows and columns of a weight from which two views gain by sharing part of its product.
const MIN_SHARED_WIDTH: usize = 64;

/// Rows from several sources, one block after another. They are never concatenated: a layer only
/// needs their product with its weights.
#[derive(Clone)]
pub(crate) struct Input {
    blocks: Vec<Block>,
    /// If set, the matrix that reorders or repeats the rows of all the blocks.
    permutation: Option<Arc<Csr>>,
}

#[derive(Clone)]
struct Block {
    rows: Features,
    /// Which row each node has, when nodes share rows as the copies of a trigger do.
    selection: Option<Arc<Csr>>,
    /// A column of ones and zeros that masks the features by way of the weights.
    kept_columns: Option<Tensor>,
}

/// The product of `rows` with `weight` under each of two `masks` of the columns. The columns that
/// both keep are multiplied once.
fn multiply_masked_views(rows: &Matrix, masks: [&Matrix; 2], weight: &Tensor) -> Vec<Tensor> {
    let multiply_columns = |pattern: [bool; 2]| {
        let matches = |&column: &usize| masks.map(|mask| mask[(column, 0)] > 0.0) == pattern;
        let columns = Vec::from_iter((0..rows.cols()).filter(matches));
        Tensor::from(rows.select_columns(&columns)).matmul(&weight.gather_rows(columns))
    };
    let shared = multiply_columns([true, true]);
    [[true, false], [false, true]].map(|pattern| multiply_columns(pattern) + &shared).into()
}

impl From<Features> for Input {
    fn from(rows: Features) -> Self {
        Self::from_blocks(vec![Block { rows, selection: None, kept_columns: None }])
    }
}

impl From<Tensor> for Input {
    fn from(rows: Tensor) -> Self {
        Features::Dense(rows).into()
    }
}

impl Input {
    fn from_blocks(blocks: Vec<Block>) -> Self {
        Self { blocks, permutation: None }
    }

    /// One node for each of `owners`, which index `rows`. A single row serves them all.
    pub fn from_shared_rows(rows: Tensor, owners: impl IntoIterator<Item = usize>) -> Self {
        let count = rows.rows();
        let selection = Csr::from_selection(
            count,
            owners.into_iter().map(|owner| if count == 1 { 0 } else { owner }),
        );
        Self::from_blocks(vec![Block {
            rows: Features::Dense(rows),
            selection: Some(Arc::new(selection)),
            kept_columns: None,
        }])
    }

    /// The number of feature columns.
    pub fn get_column_count(&self) -> usize {
        self.blocks[0].rows.cols()
    }

    /// The rows, if they are one sparse matrix as it is.
    pub fn as_sparse_rows(&self) -> Option<&Arc<Csr>> {
        match (&self.blocks[..], &self.permutation) {
            (
                [Block { rows: Features::Sparse(rows), selection: None, kept_columns: None }],
                None,
            ) => Some(rows),
            _ => None,
        }
    }

    /// Gives node i the row that node `order[i]` has among these `node_count` nodes.
    pub fn select_rows(self, node_count: usize, order: Vec<usize>) -> Self {
        let permutation = match &self.permutation {
            Some(earlier) => earlier.select_rows(&order),
            None => Csr::from_selection(node_count, order),
        };
        Self { permutation: Some(Arc::new(permutation)), ..self }
    }

    /// These nodes followed by those of `other`. Neither may be permuted.
    pub fn append_rows(mut self, other: Self) -> Self {
        debug_assert!(self.permutation.is_none() && other.permutation.is_none());
        for block in other.blocks {
            match (self.blocks.last_mut(), &block) {
                (
                    Some(Block { rows: Features::Sparse(last), kept_columns: None, .. }),
                    Block { rows: Features::Sparse(next), kept_columns: None, .. },
                ) => *last = Arc::new(Csr::stack_rows(&[last, next])),
                _ => self.blocks.push(block),
            }
        }
        self
    }

    /// Moves constant dense rows to `device`. Sparse ones are uploaded on first use.
    pub fn move_to(mut self, device: Device) -> Result<Self, DeviceError> {
        for block in &mut self.blocks {
            if let Features::Dense(rows) = &mut block.rows {
                *rows = rows.to_device(device)?;
            }
        }
        Ok(self)
    }

    /// The same with zeros in the columns that have a 0 in the column `kept`. Only the CPU gains
    /// from copying sparse rows without them.
    pub fn mask_columns(&self, kept: Tensor) -> Self {
        let mask = |block: &Block| match &block.rows {
            Features::Sparse(rows) if kept.device() == Device::Cpu => {
                let kept = kept.matrix().as_slice();
                Block {
                    rows: rows.filter_entries(|_, _, column| kept[column] > 0.0).into(),
                    ..block.clone()
                }
            }
            Features::Sparse(_) | Features::Dense(_) => {
                Block { kept_columns: Some(kept.clone()), ..block.clone() }
            }
        };
        Self {
            blocks: self.blocks.iter().map(mask).collect(),
            permutation: self.permutation.clone(),
        }
    }

    pub fn apply_dropout(self, rate: f32, seed: Seed) -> Self {
        let blocks = self.blocks.into_iter().enumerate().map(|(index, block)| {
            let rows = match block.rows {
                Features::Sparse(rows) => {
                    let kept = rows.filter_entries(|entry, _, _| {
                        seed.derive_step(index).draw_uniform(entry) >= rate
                    });
                    kept.map_values(|_, _, value| value / (1.0 - rate)).into()
                }
                Features::Dense(rows) => {
                    Features::Dense(rows.dropout(rate, seed.derive_step(index)))
                }
            };
            Block { rows, ..block }
        });
        Self { blocks: blocks.collect(), ..self }
    }

    /// The product with `weight`.
    pub fn matmul(&self, weight: &Tensor) -> Tensor {
        let product = |Block { rows, selection, kept_columns }: &Block| {
            let product = match (rows, kept_columns) {
                (Features::Dense(rows), Some(kept)) if rows.rows() < weight.cols() => {
                    (rows.clone() * &kept.transpose()).matmul(weight)
                }
                (_, Some(kept)) => rows.matmul(&(weight.clone() * kept)),
                (_, None) => rows.matmul(weight),
            };
            selection.as_ref().map_or(product.clone(), |selection| selection.matmul(&product))
        };
        let products = match &self.blocks[..] {
            [
                Block { rows: Features::Dense(rows), selection: None, kept_columns: Some(first) },
                Block { rows: Features::Dense(copy), selection: None, kept_columns: Some(second) },
            ] if std::ptr::eq(rows.matrix(), copy.matrix())
                && (rows.device(), rows.is_tracked()) == (Device::Cpu, false)
                && weight.rows().min(weight.cols()) >= MIN_SHARED_WIDTH =>
            {
                multiply_masked_views(rows.matrix(), [first.matrix(), second.matrix()], weight)
            }
            blocks => blocks.iter().map(product).collect(),
        };
        let stacked = Tensor::stack_rows(&products);
        match &self.permutation {
            Some(permutation) => permutation.matmul(&stacked),
            None => stacked,
        }
    }

    /// `operator · self · weight` in the cheaper order, with any `values` in place of the operator's.
    pub(super) fn propagate_product(
        &self,
        operator: &Arc<Csr>,
        values: Option<&Tensor>,
        weight: &Tensor,
    ) -> Tensor {
        let propagate = |rows: &Tensor| match values {
            Some(values) => operator.aggregate_messages(values, rows),
            None => operator.matmul(rows),
        };
        if let [Block { rows: Features::Dense(rows), selection: None, kept_columns: None }] =
            &self.blocks[..]
            && self.permutation.is_none()
        {
            // A sparse multiply-add costs about four dense ones, and at least a whole vector of
            // them.
            let cost = |sparse_width: usize, dense_rows| {
                4 * operator.nnz() * sparse_width.max(16)
                    + dense_rows * weight.rows() * weight.cols()
            };
            if cost(weight.rows(), operator.rows()) < cost(weight.cols(), operator.cols()) {
                return propagate(rows).matmul(weight);
            }
        }
        propagate(&self.matmul(weight))
    }

    /// The rows as one matrix on the CPU, without gradients.
    pub(super) fn copy_rows_to_host(&self) -> Features {
        let select = |rows: Features, selection: &Option<Arc<Csr>>| match selection {
            Some(selection) => rows
                .select_rows(&Vec::from_iter(selection.indices().iter().map(|&row| row as usize))),
            None => rows,
        };
        let values = |Block { rows, selection, kept_columns }: &Block| {
            let rows = match (rows, kept_columns) {
                (Features::Dense(rows), Some(kept)) => {
                    Features::Dense(rows.detach() * &kept.transpose())
                }
                _ => rows.clone(),
            };
            let rows = match rows {
                // If the GPU has failed, so does the layer that takes these rows.
                Features::Dense(rows) => Features::Dense(
                    rows.to_device(Device::Cpu)
                        .unwrap_or_else(|_| Matrix::zeros(rows.rows(), rows.cols()).into()),
                ),
                sparse @ Features::Sparse(_) => sparse,
            };
            select(rows, selection)
        };
        let stacked = match &self.blocks[..] {
            [only] => values(only),
            blocks => {
                let parts: Vec<_> = blocks.iter().map(|block| values(block).to_sparse()).collect();
                Csr::stack_rows(&parts.iter().map(Arc::as_ref).collect::<Vec<_>>()).into()
            }
        };
        select(stacked, &self.permutation)
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Precision;

    use super::*;

    #[test]
    fn views_that_share_columns_equal_separate_products() {
        let rows = Tensor::from(Matrix::draw_uniform(9, 80, 1.0, Seed::new(0)));
        let weight = Tensor::from(Matrix::draw_uniform(80, 64, 1.0, Seed::new(1)));
        let weight = weight.variable(Precision::F32);
        // With a period of 1 a view keeps no column, and with one of 99 all but the first.
        for periods in [[2, 3], [1, 5], [99, 99]] {
            let [first, second] = periods.map(|period| {
                let mask = Matrix::from_fn(80, 1, |column, _| f32::from(column % period > 0));
                Input::from(rows.clone()).mask_columns(mask.into())
            });
            let separate = Tensor::stack_rows(&[first.matmul(&weight), second.matmul(&weight)]);
            let shared = first.append_rows(second).matmul(&weight);
            let [actual, expected] = [shared, separate].map(|product| {
                let gradient = product.dot(&product).backward().unwrap().take_gradient(&weight);
                Matrix::stack_rows(&[product.matrix(), &gradient.unwrap()])
            });
            let errors = actual.zip(&expected, |a, b| (a - b).abs());
            assert!(errors.as_slice().iter().all(|&error| error < 1e-3), "{periods:?}");
        }
    }
}
