//! The compute kernels of each device. They do not depend on the gradient tape.

pub(crate) mod backend;
pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod dispatch;
pub(crate) mod formula;
pub(crate) mod operands;
