//! Work that is not recorded yet, so that formulas can still join its kernel's epilogue.

use super::Result;
use super::command::{Action, Product};
use super::compile::{BLOCK_SIZE, MAX_OPERATIONS};
use super::queue::{Argument, DeviceBuffer, Queue};

/// `OperandKind` in `source/epilogue.cu`.
#[derive(Clone, Copy)]
pub(super) enum OperandKind {
    Constant,
    OnePerRow,
    OnePerColumn,
    Draws,
}

/// The `y` or `a` of a formula.
pub(super) struct Operand {
    pub word: Argument,
    pub kind: OperandKind,
    /// 0 repeats the first row.
    pub row_stride: usize,
}

impl From<f32> for Operand {
    fn from(constant: f32) -> Self {
        Self { word: constant.into(), kind: OperandKind::Constant, row_stride: 0 }
    }
}

/// A kernel or a product, with its inputs and the formulas that follow it.
pub(super) struct Expression {
    action: Action,
    inputs: Vec<Argument>,
    /// The words of each `Operation` in `source/epilogue.cu`.
    operations: Vec<[Argument; 5]>,
}

/// A launch of the kernel `name` on at least `thread_count` threads.
pub(super) fn plan_kernel(name: &'static str, thread_count: usize) -> Action {
    Action::Kernel { name, block_count: thread_count.div_ceil(BLOCK_SIZE), shared_bytes: 0 }
}

/// Of two kernels that take one and four columns in each thread, the name and the width to use.
pub(super) fn choose_width(names: [&'static str; 2], column_count: usize) -> (&'static str, usize) {
    if column_count.is_multiple_of(4) { (names[1], 4) } else { (names[0], 1) }
}

impl Expression {
    /// A kernel whose parameters are `inputs` and an epilogue, or a product of two `inputs`.
    pub fn new(action: Action, inputs: Vec<Argument>) -> Self {
        Self { action, inputs, operations: Vec::new() }
    }

    /// The entries at `input`, or zeros if that is null.
    pub fn plan_copy((row_count, column_count): (usize, usize), input: Argument) -> Self {
        let (name, width) = choose_width(["copy_1", "copy_4"], column_count);
        Self::new(plan_kernel(name, row_count * column_count / width), vec![input])
    }

    pub fn can_append(&self) -> bool {
        matches!(self.action, Action::Kernel { .. }) && self.operations.len() < MAX_OPERATIONS
    }

    pub fn append_formula(&mut self, formula_code: usize, [y, a]: [Operand; 2]) {
        let [y_layout, a_layout] = [&y, &a].map(|o| (o.kind as usize | o.row_stride << 32).into());
        self.operations.push([formula_code.into(), y.word, y_layout, a.word, a_layout]);
    }

    /// Records the commands that write the result to the outputs that are given.
    pub fn record_commands(
        self,
        shape: (usize, usize),
        f32_output: Option<DeviceBuffer>,
        bf16_output: Option<DeviceBuffer>,
    ) -> Result<()> {
        let to_argument = |output: Option<_>| output.map_or(0.into(), Argument::OptionalWrite);
        let (queue, mut arguments) = (Queue::get_current()?, self.inputs);
        arguments.push(to_argument(f32_output.clone()));
        match (self.action, f32_output) {
            // cuBLAS rounds a result to `bf16` only if the factors are.
            (Action::Product(Product { has_bf16_factors: false, .. }), Some(result)) => {
                arguments.push(0.into());
                queue.record_command(self.action, arguments)?;
                let round = Self::plan_copy(shape, Argument::Read(result));
                return bf16_output
                    .map_or(Ok(()), |output| round.record_commands(shape, None, Some(output)));
            }
            (Action::Product(_), _) => arguments.push(to_argument(bf16_output)),
            (Action::Kernel { .. }, _) => {
                arguments.push(to_argument(bf16_output));
                let sizes = [shape.0, shape.1, self.operations.len()];
                arguments.extend(sizes.map(Argument::from));
                let word_count = arguments.len() + 5 * MAX_OPERATIONS;
                arguments.extend(self.operations.into_iter().flatten());
                arguments.resize(word_count, 0.into());
            }
        }
        queue.record_command(self.action, arguments)
    }
}
