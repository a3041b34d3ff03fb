//! `scan`: is this graph poisoned, or this encoder backdoored? Neither test needs labels.

mod rare_columns;
mod trigger_nodes;
mod weights;

pub use trigger_nodes::find_trigger_nodes;
pub use weights::WeightScan;
