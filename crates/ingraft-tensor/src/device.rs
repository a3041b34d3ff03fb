//! Devices, and the precisions that they support.

use std::fmt;

use crate::kernel::dispatch::dispatch;
use crate::kernel::{cpu, cuda};
use crate::{Matrix, buffer};

/// The device that stores a matrix and computes its operations.
///
/// An operation runs on the GPU if any of its operands is there, and leaves its result there. To
/// read the entries of such a matrix, call [`Matrix::copy_to_host`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Device {
    /// The host's processor.
    #[default]
    Cpu,
    /// The first NVIDIA GPU that `CUDA_VISIBLE_DEVICES` allows.
    Cuda,
}

/// A GPU failure.
///
/// Operations do not return it. It passes from an operand to the result, until [`Matrix::check`] or
/// [`Matrix::copy_to_host`] reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceError(pub(crate) String);

impl fmt::Display for DeviceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for DeviceError {}

/// The properties of an initialised GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuInfo {
    /// Its product name.
    pub name: String,
    /// Its compute capability, major and minor.
    pub capability: (i32, i32),
    /// Its memory in bytes.
    pub memory: usize,
}

impl GpuInfo {
    /// Loads NVIDIA's libraries and compiles the kernels, the first time that it is called.
    pub fn query_gpu() -> Result<&'static Self, DeviceError> {
        cuda::get_gpu().map(|gpu| &gpu.info)
    }
}

impl Device {
    /// Whether it has instructions for `precision`.
    pub fn supports_precision(self, precision: Precision) -> bool {
        match self {
            Self::Cpu => cpu::supports_precision(precision),
            Self::Cuda => precision == Precision::F32 || precision == self.get_fastest_precision(),
        }
    }

    /// The precision in which it computes wide products fastest.
    pub fn get_fastest_precision(self) -> Precision {
        match self {
            Self::Cpu => cpu::get_fastest_precision(),
            Self::Cuda if GpuInfo::query_gpu().is_ok_and(|gpu| gpu.capability.0 >= 8) => {
                Precision::Bf16
            }
            Self::Cuda => Precision::F32,
        }
    }

    /// Ends a step of a loop: starts this thread's recorded work, and does not wait for it.
    ///
    /// A step that repeats an earlier one is launched as a single CUDA graph. Drop the step's
    /// temporaries first, as unreferenced results are not stored.
    pub fn submit(self) -> Result<(), DeviceError> {
        dispatch!(self, submit_work())
    }

    /// Waits for this thread's work so far.
    pub fn synchronize(self) -> Result<(), DeviceError> {
        Matrix::allocate_scratch_on(self, 0, 0).copy_to_host().map(drop)
    }

    /// The device on which an operation on `operands` runs.
    #[inline]
    pub(crate) fn from_operands<'a>(operands: impl IntoIterator<Item = &'a Matrix>) -> Self {
        operands.into_iter().map(Matrix::device).max().unwrap_or_default()
    }
}

/// How the dense operands of a product are rounded. Sums always have 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Precision {
    /// No rounding.
    F32,
    /// To the 8 significant bits of `bf16`, in dense products wide enough to gain from it, and on a
    /// GPU in sparse ones too. Where the device lacks the instructions this is the same as `F32`.
    Bf16,
    /// To 16-bit integers with a scale for each row or column, in wide dense products on a CPU with
    /// AVX2. Elsewhere this is the same as `F32`.
    I16,
}

impl Precision {
    /// Whether the CPU has instructions for it.
    pub fn is_supported(self) -> bool {
        Device::Cpu.supports_precision(self)
    }

    /// Whether a product of m × k by k × n gains from rounding.
    pub(crate) fn is_wide(m: usize, k: usize, n: usize) -> bool {
        m.min(k).min(n) >= 32
    }
}

/// Frees the pooled memory of every device. Call it when a job ends.
pub fn release_buffers() {
    buffer::clear_pool();
    cuda::release_memory();
}
