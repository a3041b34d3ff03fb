//! A matrix on the GPU: an expression until its entries are needed, and shared storage after that.
//!
//! Stored entries never change, except under an optimiser that holds the only reference. So a clone,
//! a range of rows and another shape copy nothing.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::expression::{Expression, Operand, OperandKind, plan_kernel};
use super::memory::ALIGNMENT;
use super::queue::{Argument, DeviceBuffer, Queue};
use super::storage::{Storage, get_bf16_stride};
use super::{Result, lock_mutex};
use crate::{DeviceError, Matrix};

#[derive(Clone)]
pub(crate) struct DeviceMatrix {
    shape: (usize, usize),
    value: Arc<Mutex<Value>>,
}

enum Value {
    Deferred(Expression),
    /// A failure passes from an operand to every result, as a NaN does.
    Evaluated(Result<Storage>),
}

impl Value {
    /// Replaces an expression by the storage that `store` writes it to.
    fn evaluate_expression(
        &mut self,
        store: impl FnOnce(Expression) -> Result<Storage>,
    ) -> Result<&mut Storage> {
        let placeholder = Self::Evaluated(Err(DeviceError(String::new())));
        *self = match std::mem::replace(self, placeholder) {
            Self::Deferred(expression) => Self::Evaluated(store(expression)),
            evaluated => evaluated,
        };
        let Self::Evaluated(storage) = self else { unreachable!("it was evaluated above") };
        storage.as_mut().map_err(|failure| failure.clone())
    }
}

fn write_expression(
    expression: Expression,
    shape: (usize, usize),
    storage: &Storage,
) -> Result<()> {
    expression.record_commands(shape, Some(storage.f32_entries.clone()), storage.get_bf16())
}

impl DeviceMatrix {
    fn new(shape: (usize, usize), value: Value) -> Self {
        Self { shape, value: Arc::new(Mutex::new(value)) }
    }

    pub(super) fn from_storage(shape: (usize, usize), storage: Result<Storage>) -> Self {
        Self::new(shape, Value::Evaluated(storage))
    }

    pub(super) fn defer_expression(
        shape: (usize, usize),
        build: impl FnOnce() -> Result<Expression>,
    ) -> Self {
        // An operand's row stride has 32 bits.
        let checked = match u32::try_from(shape.1) {
            Ok(_) => build(),
            Err(_) => Err(DeviceError(format!(
                "column count {} exceeds the GPU's limit of {}",
                shape.1,
                u32::MAX
            ))),
        };
        Self::new(shape, checked.map_or_else(|error| Value::Evaluated(Err(error)), Value::Deferred))
    }

    /// Shares a matrix that is on the GPU, and uploads one that is not.
    pub fn from_matrix(matrix: &Matrix) -> Self {
        matrix.as_device_matrix().cloned().unwrap_or_else(|| match read_entries(matrix) {
            Ok(Argument::Read(buffer)) => Self::from_storage(matrix.shape(), Ok(buffer.into())),
            staged => Self::defer_expression(matrix.shape(), || {
                Ok(Expression::plan_copy(matrix.shape(), staged?))
            }),
        })
    }

    pub fn get_shape(&self) -> (usize, usize) {
        self.shape
    }

    fn with_storage<T>(&self, use_storage: impl FnOnce(&mut Storage) -> Result<T>) -> Result<T> {
        let store = |expression| {
            Storage::build_storage(self.shape, |s| write_expression(expression, self.shape, s))
        };
        use_storage(lock_mutex(&self.value).evaluate_expression(store)?)
    }

    /// Records the commands that compute it, unless they are recorded already.
    pub fn evaluate(&self) -> Result<()> {
        self.with_storage(|_| Ok(()))
    }

    pub fn download_entries(&self, entries: &mut [f32]) -> Result<()> {
        Queue::download_buffer(&self.get_f32()?, bytemuck::cast_slice_mut(entries))
    }

    pub(super) fn get_f32(&self) -> Result<DeviceBuffer> {
        self.with_storage(|storage| Ok(storage.f32_entries.clone()))
    }

    pub(super) fn get_bf16(&self) -> Result<DeviceBuffer> {
        self.with_storage(|storage| {
            let round = || {
                let ((row_count, column_count), queue) = (self.shape, Queue::get_current()?);
                let stride = get_bf16_stride(column_count);
                let buffer = queue.allocate_buffer(2 * row_count * stride)?;
                let mut arguments = vec![
                    Argument::Write(buffer.clone()),
                    Argument::Read(storage.f32_entries.clone()),
                ];
                arguments.extend([row_count, column_count, stride].map(Argument::from));
                let kernel = plan_kernel("round_and_pad", row_count * stride / 8);
                queue.record_command(kernel, arguments).map(|()| buffer)
            };
            let buffer = storage.get_bf16().map_or_else(round, Ok)?;
            storage.keep_bf16(buffer.clone());
            Ok(buffer)
        })
    }

    fn plan_copy(&self) -> Result<Expression> {
        Ok(Expression::plan_copy(self.shape, Argument::Read(self.get_f32()?)))
    }

    fn copy_entries(&self) -> Self {
        Self::defer_expression(self.shape, || self.plan_copy())
    }

    /// The entries, for a kernel to change. They are copied first if anything else refers to them.
    pub(super) fn get_exclusive(&mut self) -> Result<DeviceBuffer> {
        let buffer = self.get_f32()?;
        let is_shared = Arc::strong_count(&self.value) > 1
            || Arc::strong_count(&buffer.allocation) > 2
            || !Queue::get_current()?.owns_buffer(&buffer);
        let buffer = if is_shared { self.copy_entries().get_f32()? } else { buffer };
        *self = Self::from_storage(self.shape, Ok(buffer.clone().into()));
        Ok(buffer)
    }

    /// Applies a formula, in the kernel that computes this matrix if that is still possible.
    pub(super) fn append_formula(
        mut self,
        formula_code: usize,
        operands: Result<[Operand; 2]>,
    ) -> Self {
        if let Some(Ok(Value::Deferred(expression))) =
            Arc::get_mut(&mut self.value).map(Mutex::get_mut)
            && expression.can_append()
            && operands.is_ok()
        {
            operands
                .into_iter()
                .for_each(|operands| expression.append_formula(formula_code, operands));
            return self;
        }
        Self::defer_expression(self.shape, || {
            let mut expression = self.plan_copy()?;
            expression.append_formula(formula_code, operands?);
            Ok(expression)
        })
    }

    pub(super) fn slice_rows(&self, rows: Range<usize>) -> Self {
        let shape = (rows.len(), self.shape.1);
        Self::from_storage(
            shape,
            self.with_storage(|storage| Ok(storage.slice_rows(rows, shape.1))),
        )
    }

    pub fn reshape(&self, shape: (usize, usize)) -> Self {
        // Kernels load vectors from every matrix whose column count allows it.
        let align = |buffer: DeviceBuffer| match buffer.addresses.start % ALIGNMENT as u64 {
            0 => Ok(buffer),
            _ => self.copy_entries().get_f32(),
        };
        Self::from_storage(shape, self.get_f32().and_then(align).map(Storage::from))
    }

    /// A part that is still an expression is computed directly into its rows of the result.
    pub(super) fn stack_rows(parts: &[Self]) -> Self {
        let shape = (parts.iter().map(|part| part.shape.0).sum(), parts[0].shape.1);
        let write_parts = |whole: &Storage| {
            let mut end = 0;
            parts.iter().try_for_each(|part| {
                end += part.shape.0;
                let rows = whole.slice_rows(end - part.shape.0..end, shape.1);
                let mut is_written = false;
                lock_mutex(&part.value).evaluate_expression(|expression| {
                    is_written = true;
                    write_expression(expression, part.shape, &rows).map(|()| rows.clone())
                })?;
                if is_written {
                    Ok(())
                } else {
                    write_expression(part.plan_copy()?, part.shape, &rows)
                }
            })
        };
        Self::from_storage(shape, Storage::build_storage(shape, write_parts))
    }
}

/// The address of the entries of `matrix`, on whichever device it is.
pub(super) fn read_entries(matrix: &Matrix) -> Result<Argument> {
    match matrix.as_device_matrix() {
        Some(matrix) => matrix.get_f32().map(Argument::Read),
        None => Argument::from_slice(matrix.as_slice()),
    }
}

/// [`read_entries`], or a null address.
pub(super) fn read_optional(matrix: Option<&Matrix>) -> Result<Argument> {
    matrix.map_or(Ok(0.into()), read_entries)
}

/// `matrix` as an operand of a formula. A single row or column is repeated.
pub(super) fn broadcast_operand(matrix: &Matrix) -> Result<Operand> {
    let kind = if matrix.cols() == 1 { OperandKind::OnePerRow } else { OperandKind::OnePerColumn };
    let row_stride = if matrix.rows() == 1 { 0 } else { matrix.cols() };
    Ok(Operand { word: read_entries(matrix)?, kind, row_stride })
}
