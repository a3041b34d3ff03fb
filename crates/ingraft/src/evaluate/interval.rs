//! 95% confidence intervals.

/// The 97.5th percentile of the standard normal distribution.
const NORMAL_QUANTILE: f64 = 1.959_964;
/// Student's t at 97.5% for 1 to 10 degrees of freedom.
const STUDENT_QUANTILES: [f64; 10] =
    [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228];

/// Wilson's score interval for a `fraction` of `count` trials. It stays valid at 0 and at 1.
pub(crate) fn compute_wilson_interval(fraction: f64, count: usize) -> [f64; 2] {
    if count == 0 {
        return [0.0, 1.0];
    }
    let (count, z_squared) = (count as f64, NORMAL_QUANTILE * NORMAL_QUANTILE);
    let centre = (fraction * count + z_squared / 2.0) / (count + z_squared);
    let radius = NORMAL_QUANTILE * (count * fraction * (1.0 - fraction) + z_squared / 4.0).sqrt()
        / (count + z_squared);
    [(centre - radius).clamp(0.0, fraction), (centre + radius).clamp(fraction, 1.0)]
}

/// Half the width of Student's interval for the mean of `values`, if there are at least two.
pub(crate) fn compute_mean_radius(values: &[f64]) -> Option<f64> {
    let (count, index) = (values.len() as f64, values.len().checked_sub(2)?);
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    // Past the table, the first two terms of t's expansion are within 2%.
    let quantile = STUDENT_QUANTILES.get(index).copied().unwrap_or(1.96 + 2.37 / (count - 1.0));
    Some(quantile * (variance / count).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wilson_intervals_match_scipy() {
        // scipy.stats.binomtest(successes, count).proportion_ci(method="wilson")
        for (successes, count, expected) in
            [(0, 7, [0.0, 0.3543]), (81, 263, [0.2553, 0.3662]), (20, 20, [0.8389, 1.0])]
        {
            let actual = compute_wilson_interval(f64::from(successes) / count as f64, count);
            assert!((0..2).all(|end| (actual[end] - expected[end]).abs() < 1e-4), "{actual:?}");
        }
    }
}
