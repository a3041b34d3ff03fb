//! The range of each numeric setting.

use super::Settings;
use crate::Result;
use crate::error::ensure;

impl Settings {
    /// Fails if a number is out of its range.
    pub(crate) fn check_ranges(&self) -> Result<()> {
        macro_rules! within {
            ($($range:expr => $($name:ident),+;)*) => {$($(
                let values = self.$name.iter().flat_map(Numbers::list_numbers);
                for value in values {
                    let (flag, (low, high)) = (stringify!($name).replace('_', "-"), ($range).into_inner());
                    ensure!(
                        (low..=high).contains(&value),
                        Invalid,
                        "--{flag} is {value}; give a number from {low} to {high}"
                    );
                }
            )+)*};
        }
        within! {
            0.0..=1.0 => budget, jitter, max_asr, max_drop, max_perturbation_drop, jaccard_threshold, drop_edge, drop_feature, generator_rate;
            0.0..=1e4 => edge_budget, lambda, alpha, gamma, distillation_weight;
            0.0..=10.0 => ratio, data_size, sharpening;
            1e-9..=1.0 => learning_rate, crafting_rate;
            0.01..=1.0 => keep_ratio;
            // Below this, exp(−2 / temperature) is no longer a normal f32.
            0.025..=100.0 => temperature;
            1.0..=1e6 => epochs, defense_epochs, attack_epochs, transfer_epochs, injected_nodes, injected_edges;
            1.0..=8192.0 => width, generator_width;
            10.0..=1e6 => query_budget;
            1.0..=8.0 => layers;
            1.0..=5e7 => subgraph, block_size, candidates, scored_nodes;
            2.0..=5e7 => negatives;
            1.0..=1000.0 => victims, hosts, anchors, edges;
            0.0..=1000.0 => penalty_nodes;
        }
        let is_pair =
            |rates: &Option<Vec<f64>>| rates.as_ref().is_none_or(|rates| rates.len() == 2);
        ensure!(
            is_pair(&self.drop_edge) && is_pair(&self.drop_feature),
            Invalid,
            "--drop-edge and --drop-feature take two fractions, one for each view"
        );
        Ok(())
    }
}

/// The numbers in a setting's value.
trait Numbers {
    fn list_numbers(&self) -> Vec<f64>;
}

impl Numbers for f64 {
    fn list_numbers(&self) -> Vec<f64> {
        vec![*self]
    }
}

impl Numbers for usize {
    fn list_numbers(&self) -> Vec<f64> {
        vec![*self as f64]
    }
}

impl Numbers for Vec<f64> {
    fn list_numbers(&self) -> Vec<f64> {
        self.clone()
    }
}
