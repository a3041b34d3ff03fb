//! The library's error type.

use std::path::{Path, PathBuf};

use ingraft_tensor::TensorError;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason that a run failed. Each message is one line, and says what to change.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written, or has invalid content.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file or directory.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// A setting or an argument is out of range, or conflicts with another.
    #[error("{0}")]
    Invalid(String),
    /// The method cannot work on this graph. An audit skips such a method.
    #[error("{0}")]
    NotApplicable(String),
    /// Training gave numbers that are not finite.
    #[error("training diverged; lower --learning-rate, or scale the features down")]
    Diverged,
    /// An attack exceeded its budget, which is a bug in the attack.
    #[error("the attack broke its threat model: {0}")]
    OverBudget(String),
    /// An external model ignores its input or is nondeterministic, so it cannot be tested.
    #[error("{0}")]
    Unresponsive(String),
    /// An external callback failed.
    #[error(transparent)]
    External(Box<dyn std::error::Error + Send + Sync>),
    /// The GPU is unavailable, is out of memory, or failed a numerical check.
    #[error("{0}; --device cpu needs no GPU")]
    Device(String),
    /// A gradient is missing or has the wrong shape, which is a bug in a model or an attack.
    #[error("{0}")]
    Gradient(String),
    /// The progress callback requested cancellation.
    #[error("cancelled")]
    Cancelled,
}

impl Error {
    /// Moves the reason of a [`NotApplicable`](Self::NotApplicable) into the inner result.
    pub(crate) fn catch_not_applicable<T>(result: Result<T>) -> Result<Result<T, String>> {
        match result {
            Err(Self::NotApplicable(reason)) => Ok(Err(reason)),
            other => other.map(Ok),
        }
    }
}

impl From<ingraft_tensor::DeviceError> for Error {
    fn from(problem: ingraft_tensor::DeviceError) -> Self {
        Self::Device(problem.to_string())
    }
}

impl From<TensorError> for Error {
    fn from(error: TensorError) -> Self {
        match error {
            TensorError::Device(error) => error.into(),
            TensorError::External(error) => {
                error.downcast().map_or_else(Self::External, |own| *own)
            }
            TensorError::MissingGradient { .. }
            | TensorError::GradientShape { .. }
            | TensorError::GradientCount { .. } => Self::Gradient(error.to_string()),
        }
    }
}

/// Adds the path of a file to an error.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: std::fmt::Display> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|problem| Error::File { path: path.to_owned(), problem: problem.to_string() })
    }
}

/// Returns `Error::$kind` with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::Error::$kind(format!($($message)+))),
        }
    };
}
pub(crate) use ensure;
