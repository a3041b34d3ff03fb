//! The differentiable operations. Each calls a kernel and records one backward rule.

mod activation;
mod arithmetic;
mod attention;
mod cca;
mod custom;
mod loss;
mod product;
mod shape;
mod soft_median;
mod standardize;
mod top_k;

pub use custom::CustomOp;
pub use standardize::ColumnStatistics;
