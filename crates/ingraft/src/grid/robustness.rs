//! Each defence's worst accuracy over a grid's attacks, against the edge budget.
//!
//! RAUC (Mujkanovic et al., NeurIPS 2022) is the mean over budgets from 0 to 0.15 of
//! max(0, accuracy − MLP's accuracy) / (1 − MLP's accuracy), here by the trapezoid rule.

use indexmap::IndexMap;
use serde::Serialize;

use super::{Comparison, Estimate, Row};
use crate::Record;

const MAX_RAUC_BUDGET: f64 = 0.15;
/// The settings that describe an attack, over which the worst accuracy is taken.
const ATTACK_KEYS: [&str; 7] = [
    "attack",
    "attack_epochs",
    "block_size",
    "edge_budget",
    "injected_nodes",
    "protocol",
    "scored_nodes",
];

/// One model under all attacks. Each figure is over the seeds for which all of them have finished.
#[derive(Clone, Debug, Serialize)]
pub struct RobustnessCurve {
    /// The value of each setting that tells the grid's models apart.
    pub model: Vec<(String, String)>,
    /// The number of those seeds.
    pub seed_count: usize,
    /// The accuracy of an MLP of the features alone.
    pub features_only: Option<Estimate>,
    /// Each budget from 0 on, with the lowest accuracy at that budget or a smaller one.
    pub accuracies: Vec<(f64, Option<Estimate>)>,
    /// The relative area under the curve, if the budgets include 0.15.
    pub rauc: Option<Estimate>,
}

fn compute_rauc(budgets: &[f64], accuracies: &[f64], baseline: f64) -> Option<f64> {
    let count = 1 + budgets.iter().position(|&budget| budget == MAX_RAUC_BUDGET)?;
    let areas = budgets[..count].array_windows().zip(accuracies.array_windows()).map(
        |([low, high], ends)| {
            let [first, second] = ends.map(|accuracy| accuracy - baseline);
            // Only the part of the segment above the baseline counts.
            let fraction =
                if second >= 0.0 { 1.0 } else { first.max(0.0) / (first.max(0.0) - second) };
            (high - low) * fraction * (first.max(0.0) + second.max(0.0)) / 2.0
        },
    );
    (baseline < 1.0).then(|| areas.sum::<f64>() / MAX_RAUC_BUDGET / (1.0 - baseline))
}

impl RobustnessCurve {
    fn new(model: Vec<(String, String)>, rows: &[&Row], budgets: &[f64], seeds: &[u64]) -> Self {
        let find_record = |row: &'_ &Row, seed| {
            row.records.iter().find(|record| record.settings.seed == Some(seed)).cloned()
        };
        let complete = seeds.iter().filter_map(|&seed| {
            rows.iter().map(|row| find_record(row, seed)).collect::<Option<Vec<Record>>>()
        });
        let summarize_seed = |records: Vec<Record>| {
            let (clean, baseline) = (
                records[0].metric("accuracy_clean")?,
                records[0].metric("accuracy_without_edges")?,
            );
            let find_worst = |&budget: &f64| {
                let allowed =
                    records.iter().filter(|record| record.settings.edge_budget <= Some(budget));
                allowed.filter_map(|record| record.metric("accuracy")).fold(clean, f64::min)
            };
            Some((baseline, Vec::from_iter(budgets.iter().map(find_worst))))
        };
        let curves = Vec::from_iter(complete.filter_map(summarize_seed));
        let estimate = |get_value: &dyn Fn(f64, &[f64]) -> Option<f64>| {
            Estimate::from_values(
                &Vec::from_iter(
                    curves.iter().filter_map(|(baseline, curve)| get_value(*baseline, curve)),
                ),
                false,
            )
        };
        Self {
            model,
            seed_count: curves.len(),
            features_only: estimate(&|baseline, _| Some(baseline)),
            accuracies: budgets
                .iter()
                .enumerate()
                .map(|(index, &budget)| (budget, estimate(&|_, curve| Some(curve[index]))))
                .collect(),
            rauc: estimate(&|baseline, curve| compute_rauc(budgets, curve, baseline)),
        }
    }
}

impl Comparison {
    /// A curve for each model, if the grid tries several edge budgets.
    pub fn list_robustness_curves(&self) -> Vec<RobustnessCurve> {
        let mut groups = IndexMap::<Vec<(String, String)>, Vec<&Row>>::new();
        for row in self.rows.iter().filter(|row| row.settings.edge_budget.is_some()) {
            let keys = self.axes.iter().filter(|key| !ATTACK_KEYS.contains(&key.as_str()));
            groups
                .entry(keys.map(|key| (key.clone(), row.label(key))).collect())
                .or_default()
                .push(row);
        }
        let mut budgets = Vec::from_iter(
            [0.0].into_iter().chain(self.rows.iter().filter_map(|row| row.settings.edge_budget)),
        );
        budgets.sort_by(f64::total_cmp);
        budgets.dedup();
        let has_all_budgets = |rows: &[&Row]| {
            budgets[1..]
                .iter()
                .all(|&budget| rows.iter().any(|row| row.settings.edge_budget == Some(budget)))
        };
        let groups =
            groups.into_iter().filter(|(_, rows)| budgets.len() > 2 && has_all_budgets(rows));
        groups
            .map(|(model, rows)| RobustnessCurve::new(model, &rows, &budgets, &self.grid.seeds))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rauc_is_the_area_above_the_baseline() {
        let budgets = [0.0, 0.05, 0.15, 0.25];
        // A trapezoid of heights 0.3 and 0.1, and a triangle that ends at 0.1.
        let expected = (0.05 * 0.2 + 0.05 * 0.1 / 2.0) / 0.15 / 0.4;
        assert!(
            (compute_rauc(&budgets, &[0.9, 0.7, 0.5, 0.1], 0.6).unwrap() - expected).abs() < 1e-12
        );
        assert_eq!(compute_rauc(&budgets[..2], &[0.9, 0.7], 0.6), None);
    }
}
