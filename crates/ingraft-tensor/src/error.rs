//! Errors of differentiation and of custom operations.

use std::error::Error;
use std::fmt;

use crate::DeviceError;

/// Why a gradient or a [`CustomOp`](crate::CustomOp) could not be computed.
#[derive(Debug)]
pub enum TensorError {
    /// The tensor is not a variable, or the differentiated value does not depend on it.
    MissingGradient {
        /// The shape of the tensor.
        shape: (usize, usize),
    },
    /// A gradient's shape is not that of its tensor.
    GradientShape {
        /// The shape of the tensor.
        expected: (usize, usize),
        /// The shape of the gradient.
        actual: (usize, usize),
    },
    /// A custom operation did not return one entry for each input.
    GradientCount {
        /// The number of inputs.
        expected: usize,
        /// The number of entries.
        actual: usize,
    },
    /// The GPU failed.
    Device(DeviceError),
    /// A custom operation failed with an error of its own type.
    External(Box<dyn Error + Send + Sync>),
}

impl fmt::Display for TensorError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingGradient { shape } => {
                write!(f, "no gradient was computed for a tensor of shape {shape:?}")
            }
            Self::GradientShape { expected, actual } => {
                write!(f, "a gradient has shape {actual:?}, but its tensor has shape {expected:?}")
            }
            Self::GradientCount { expected, actual } => {
                write!(f, "a custom operation returned {actual} gradients for {expected} inputs")
            }
            Self::Device(error) => error.fmt(f),
            Self::External(error) => error.fmt(f),
        }
    }
}

impl Error for TensorError {}

impl From<DeviceError> for TensorError {
    fn from(error: DeviceError) -> Self {
        Self::Device(error)
    }
}
