//! The operations on plain matrices. Each checks its shapes, and runs on the GPU if any operand is
//! there.

mod adam;
pub(crate) mod attention;
mod elementwise;
pub(crate) mod product;
mod shape;
mod sums;
