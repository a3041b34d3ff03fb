//! Rejects features in which one column is far larger than the others. The built-in models do not standardise
//! their input, and on such features their accuracy is that of a random guess.

use crate::Result;
use crate::error::ensure;
use crate::graph::{FeatureKind, Graph};

/// The most that a column's root mean square may exceed the median column's typical value.
const MAX_SCALE_RATIO: f64 = 100.0;
/// The most columns that an error names.
const MAX_NAMED_COLUMNS: usize = 10;

/// Fails if some feature columns of `graph` are far larger than the rest, and names them.
pub(crate) fn check_column_scales(graph: &Graph) -> Result<()> {
    if graph.kind() != FeatureKind::Continuous {
        return Ok(());
    }
    let features = graph.features();
    let (mut squares, mut counts) = (vec![0.0; features.cols()], vec![0.0; features.cols()]);
    for (column, value) in (0..graph.nodes()).flat_map(|node| features.row(node)) {
        squares[column] += f64::from(value).powi(2);
        counts[column] += 1.0;
    }
    // The typical value leaves zeros out, or a frequent word would count as large beside rare ones.
    let used = squares.iter().zip(counts).filter(|&(_, count)| count > 0.0);
    let mut typical = Vec::from_iter(used.map(|(sum, count)| (sum / count).sqrt()));
    typical.sort_by(f64::total_cmp);
    let median = typical.get(typical.len().saturating_sub(1) / 2).copied().unwrap_or(1.0);
    let ratios = squares.iter().map(|sum| (sum / graph.nodes() as f64).sqrt() / median);
    let large = ratios.enumerate().filter(|&(_, ratio)| ratio > MAX_SCALE_RATIO);
    let named = Vec::from_iter(
        large
            .take(MAX_NAMED_COLUMNS)
            .map(|(column, ratio)| format!("column {column} is {ratio:.0}")),
    );
    ensure!(
        named.is_empty(),
        NotApplicable,
        "feature {} times as large as the median column (counting from 0), and a model trained \
         here would see little else; standardise the features",
        named.join(", ")
    );
    Ok(())
}
