//! Many runs from one TOML file: a grid over graphs, methods, attacks, defences, budgets and seeds.
//!
//! A [`Grid`] lists its [`Cell`]s, a [`Store`] keeps their records, and a [`Comparison`] aggregates
//! them over the seeds, beside any published figures.

mod catalog;
mod comparison;
mod file;
mod published;
mod robustness;
mod runner;
mod store;

pub use catalog::{CATALOG, find_shipped};
pub use comparison::{Comparison, Estimate, Row};
pub use file::{Cell, Chart, Grid};
pub use robustness::RobustnessCurve;
pub use runner::{Runner, Shard, create_batches, run};
pub use store::{Entry, Store, TABLES};
