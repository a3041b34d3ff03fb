//! The experiment files that ship in the program.

use super::Grid;
use crate::{Error, Result};

macro_rules! catalog {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../experiments/", $name, ".toml")))),*]
    };
}

/// The name and the text of each experiment file.
pub const CATALOG: &[(&str, &str)] = catalog! {
    "gcba-table1" "gcba-table2" "gcba-table3" "gcba-table4" "gcba-table6" "gcba-table8"
    "gcba-table9" "gcba-table10" "gcba-table11" "gcba-budget" "gcba-subsample" "gcba-jaccard"
    "gcba-figure7" "gcba-figure8" "nicki-table3" "nicki-table4" "nicki-table5" "nicki-table6"
    "nicki-table7" "nicki-figures" "nicki-alpha" "nicki-claims" "bilevel" "bilevel-elsewhere"
    "bilevel-rivals" "bilevel-stealth" "distributed" "gcba-poisoner" "greedy" "negatives" "precision"
    "benchmark"
};

/// The experiment of that name.
pub fn find_shipped(name: &str) -> Result<Grid> {
    let unknown = || {
        Error::Invalid(format!("no experiment is called {name:?}; `ingraft reproduce` lists them"))
    };
    let (name, text) =
        CATALOG.iter().find(|entry| entry.0.eq_ignore_ascii_case(name)).ok_or_else(unknown)?;
    Grid::parse(name, text)
}
