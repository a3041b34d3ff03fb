//! Scoring: what an attack achieves, with the controls to compare it against.
//!
//! Fractions lie between 0 and 1. One whose denominator is empty is `None`, never 0.

pub mod backdoor;
pub mod classes;
mod deepwalk;
pub mod evasion;
pub mod harm;
pub mod injection;
pub(crate) mod interval;
pub mod perturbation;
pub mod projections;
pub mod stealth;

/// The fraction of `outcomes` that are true.
pub(crate) fn compute_fraction(outcomes: impl IntoIterator<Item = bool>) -> Option<f64> {
    compute_mean(outcomes.into_iter().map(f64::from))
}

pub(crate) fn compute_mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

fn compute_difference(before: Option<f64>, after: Option<f64>) -> Option<f64> {
    Some(before? - after?)
}

/// A fraction as a percentage.
pub(crate) fn format_percent(fraction: Option<f64>) -> String {
    fraction.map_or("n/a".to_owned(), |fraction| format!("{:.1}%", 100.0 * fraction))
}
