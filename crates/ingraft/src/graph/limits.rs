//! The largest input that is accepted. Readers check a file's stated sizes before they allocate
//! memory.

use crate::Result;
use crate::error::ensure;

/// The maximum number of nodes.
const MAX_NODES: usize = 50_000_000;
/// The maximum number of edges, as listed in a file.
const MAX_EDGES: usize = 500_000_000;
/// The maximum number of feature columns.
const MAX_FEATURES: usize = 5_000_000;
/// The maximum number of bytes in one array after decompression.
pub(crate) const ARRAY_BYTES: usize = 8 << 30;

/// Fails if a file that lists only `entries` claims far more nodes. Its numbers are then ids with
/// gaps, and using them as indices would fill the memory with nodes that do not exist.
pub(crate) fn check_listed(nodes: usize, entries: usize) -> Result<()> {
    ensure!(
        nodes <= 1_000_000 + 10 * entries,
        Invalid,
        "{nodes} nodes exceed the limit for {entries} entries; number the nodes without gaps"
    );
    check_counts(nodes, 0, 0)
}

/// Fails if a count exceeds its limit.
pub fn check_counts(nodes: usize, edges: usize, features: usize) -> Result<()> {
    for (count, limit, unit) in [
        (nodes, MAX_NODES, "nodes"),
        (edges, MAX_EDGES, "edges"),
        (features, MAX_FEATURES, "features"),
    ] {
        ensure!(
            count <= limit,
            Invalid,
            "{count} {unit} exceed the limit of {limit}; use a part of the graph"
        );
    }
    Ok(())
}
