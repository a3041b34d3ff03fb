//! The numerical core of ingraft: matrices, kernels, reverse-mode gradients and optimisers.
//!
//! Everything is two-dimensional `f32`. A [`Matrix`] or a [`Csr`] is plain data. A [`Tensor`] is a
//! matrix that records how it was computed from its variables, so that [`Tensor::backward`] can
//! differentiate it. Work runs on the current rayon pool, and every result is bitwise identical at
//! any thread count. Operations on a matrix run on its [`Device`].
//!
//! ```
//! use ingraft_tensor::{Adam, Matrix, Precision, Tensor};
//!
//! // Fit w so that x w = y.
//! let x = Tensor::from(Matrix::from_slice(2, 1, &[1.0, 2.0]));
//! let y = Tensor::from(Matrix::from_slice(2, 1, &[3.0, 6.0]));
//! let mut w = Tensor::from(Matrix::zeros(1, 1)).variable(Precision::F32);
//! let mut adam = Adam::new(0.1);
//! for _ in 0..300 {
//!     let error = x.matmul(&w) - &y;
//!     adam.step([&mut w], &error.dot(&error).backward()?)?;
//! }
//! assert!((w.item() - 3.0).abs() < 1e-3);
//! # Ok::<(), ingraft_tensor::TensorError>(())
//! ```
//!
//! # Panics
//!
//! Mismatched shapes are a bug in the caller, and panic. So does reading the
//! entries of a matrix on a GPU without [`Matrix::copy_to_host`]. The `ingraft` crate
//! validates user input before passing it to this crate.

mod adam;
mod buffer;
mod csr;
mod device;
mod error;
mod kernel;
mod matrix;
mod ops;
mod parity;
mod primitives;
mod seed;
mod tape;

pub use adam::Adam;
pub use csr::{Csr, CsrBuilder};
pub use device::{Device, DeviceError, GpuInfo, Precision, release_buffers};
pub use error::TensorError;
pub use kernel::cpu::vector::{dot, find_top_k_indices};
pub use kernel::cuda::CudaLibrary;
pub use matrix::Matrix;
pub use ops::{ColumnStatistics, CustomOp};
pub use parity::Parity;
pub use seed::Seed;
pub use tape::{Gradients, Module, Tensor};
