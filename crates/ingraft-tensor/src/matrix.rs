//! The dense matrix. Its arithmetic is in `primitives`.

use std::fmt;
use std::ops::{Index, IndexMut};

use crate::buffer::Buffer;
use crate::kernel::cuda::DeviceMatrix;
use crate::kernel::dispatch::dispatch;
use crate::{Device, DeviceError, Seed};

/// A dense, row-major matrix of `f32`.
///
/// The methods that give its entries or take a closure are only for a matrix on the CPU.
pub struct Matrix {
    rows: usize,
    cols: usize,
    data: Data,
}

enum Data {
    Host(Buffer),
    Cuda(DeviceMatrix),
}

impl Matrix {
    /// A matrix of unspecified values, for a kernel that writes all of them.
    pub(crate) fn allocate_scratch(rows: usize, cols: usize) -> Self {
        Self { rows, cols, data: Data::Host(Buffer::allocate_scratch(rows * cols)) }
    }

    pub(crate) fn allocate_scratch_on(device: Device, rows: usize, cols: usize) -> Self {
        dispatch!(device, allocate_matrix((rows, cols)))
    }

    /// A scratch matrix of this shape, on this device.
    pub(crate) fn allocate_scratch_like(&self) -> Self {
        Self::allocate_scratch_on(self.device(), self.rows, self.cols)
    }

    /// A matrix with `value` everywhere.
    pub fn from_value(rows: usize, cols: usize, value: f32) -> Self {
        let mut matrix = Self::allocate_scratch(rows, cols);
        matrix.as_mut_slice().fill(value);
        matrix
    }

    /// A matrix of zeros.
    pub fn zeros(rows: usize, cols: usize) -> Self {
        Self::from_value(rows, cols, 0.0)
    }

    /// Copies `values`, given row after row.
    pub fn from_slice(rows: usize, cols: usize, values: &[f32]) -> Self {
        let mut matrix = Self::allocate_scratch(rows, cols);
        matrix.as_mut_slice().copy_from_slice(values);
        matrix
    }

    /// A matrix of one row.
    pub fn from_row(values: &[f32]) -> Self {
        Self::from_slice(1, values.len(), values)
    }

    /// A matrix of one column.
    pub fn from_column(values: &[f32]) -> Self {
        Self::from_slice(values.len(), 1, values)
    }

    /// The matrix of `entry(row, column)`, which is called in row-major order.
    pub fn from_fn(rows: usize, cols: usize, mut entry: impl FnMut(usize, usize) -> f32) -> Self {
        let mut matrix = Self::allocate_scratch(rows, cols);
        for i in 0..rows {
            for (j, value) in matrix.row_mut(i).iter_mut().enumerate() {
                *value = entry(i, j);
            }
        }
        matrix
    }

    /// Entries drawn uniformly between `-bound` and `bound`.
    pub fn draw_uniform(rows: usize, cols: usize, bound: f32, seed: Seed) -> Self {
        Self::from_fn(rows, cols, |i, j| (2.0 * seed.draw_uniform(i * cols + j) - 1.0) * bound)
    }

    /// The device that stores it.
    #[inline]
    pub fn device(&self) -> Device {
        if self.as_device_matrix().is_some() { Device::Cuda } else { Device::Cpu }
    }

    /// A copy on `device`.
    pub fn to_device(&self, device: Device) -> Result<Self, DeviceError> {
        match device {
            Device::Cpu => self.copy_to_host(),
            Device::Cuda => {
                let copy = Self::from(DeviceMatrix::from_matrix(self));
                copy.check().map(|()| copy)
            }
        }
    }

    /// A copy on the CPU. It waits for the GPU's work so far.
    pub fn copy_to_host(&self) -> Result<Self, DeviceError> {
        let Some(entries) = self.as_device_matrix() else { return Ok(self.clone()) };
        entries.evaluate()?;
        let mut copy = Self::allocate_scratch(self.rows, self.cols);
        entries.download_entries(copy.as_mut_slice()).map(|()| copy)
    }

    /// On a GPU, adds this matrix's pending operations to the current step. It does not wait,
    /// and fails if that work or an operand's could not be recorded, as when memory runs out.
    pub fn check(&self) -> Result<(), DeviceError> {
        self.as_device_matrix().map_or(Ok(()), DeviceMatrix::evaluate)
    }

    #[inline]
    pub(crate) fn as_device_matrix(&self) -> Option<&DeviceMatrix> {
        if let Data::Cuda(entries) = &self.data { Some(entries) } else { None }
    }

    /// The number of rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    #[inline]
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// Rows and columns.
    #[inline]
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// All entries, row after row.
    #[inline]
    pub fn as_slice(&self) -> &[f32] {
        &self.as_padded_slice()[..self.rows * self.cols]
    }

    /// All entries, row after row.
    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [f32] {
        match self.data {
            Data::Host(ref mut buffer) => &mut buffer.as_mut_slice()[..self.rows * self.cols],
            Data::Cuda(_) => reject_device_access(),
        }
    }

    /// The entries and at least one vector's worth of unspecified values after them.
    #[inline]
    pub(crate) fn as_padded_slice(&self) -> &[f32] {
        match &self.data {
            Data::Host(buffer) => buffer.as_slice(),
            Data::Cuda(_) => reject_device_access(),
        }
    }

    /// Row `i`.
    #[inline]
    pub fn row(&self, i: usize) -> &[f32] {
        &self.as_slice()[i * self.cols..][..self.cols]
    }

    /// Row `i`.
    #[inline]
    pub fn row_mut(&mut self, i: usize) -> &mut [f32] {
        let cols = self.cols;
        &mut self.as_mut_slice()[i * cols..][..cols]
    }

    /// The rows in order.
    pub fn iter_rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        (0..self.rows).map(|i| self.row(i))
    }

    /// The only entry of a 1 × 1 matrix.
    pub fn item(&self) -> f32 {
        assert_eq!(self.shape(), (1, 1), "expected a 1 × 1 matrix");
        self[(0, 0)]
    }

    /// The same entries in another shape.
    pub fn reshape(self, rows: usize, cols: usize) -> Self {
        assert_eq!(rows * cols, self.rows * self.cols, "reshaping must keep the size");
        match self.as_device_matrix() {
            Some(entries) => entries.reshape((rows, cols)).into(),
            None => Self { rows, cols, data: self.data },
        }
    }

    /// The column of each row's largest entry; the first of them on a tie.
    pub fn argmax_rows(&self) -> Vec<usize> {
        let argmax = |row: &[f32]| {
            (1..row.len()).fold(0, |best, j| if row[j] > row[best] { j } else { best })
        };
        self.iter_rows().map(argmax).collect()
    }

    /// Whether no entry is infinite or NaN.
    pub fn is_finite(&self) -> bool {
        self.as_slice().iter().fold(true, |all, value| all & value.is_finite())
    }
}

#[cold]
fn reject_device_access() -> ! {
    panic!("the matrix is on the GPU; call `copy_to_host` to read its entries")
}

impl From<DeviceMatrix> for Matrix {
    fn from(entries: DeviceMatrix) -> Self {
        let (rows, cols) = entries.get_shape();
        Self { rows, cols, data: Data::Cuda(entries) }
    }
}

impl Clone for Matrix {
    fn clone(&self) -> Self {
        match self.as_device_matrix() {
            Some(entries) => entries.clone().into(),
            None => self.slice_rows(0..self.rows),
        }
    }
}

impl PartialEq for Matrix {
    fn eq(&self, other: &Self) -> bool {
        self.shape() == other.shape() && self.as_slice() == other.as_slice()
    }
}

impl fmt::Debug for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matrix {} x {} ", self.rows, self.cols)?;
        if self.device() == Device::Cuda {
            return f.write_str("on the GPU");
        }
        f.debug_list()
            .entries(self.iter_rows().take(8).map(|row| &row[..row.len().min(8)]))
            .finish()
    }
}

impl Index<(usize, usize)> for Matrix {
    type Output = f32;

    #[inline]
    fn index(&self, (i, j): (usize, usize)) -> &f32 {
        &self.row(i)[j]
    }
}

impl IndexMut<(usize, usize)> for Matrix {
    #[inline]
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut f32 {
        &mut self.row_mut(i)[j]
    }
}
