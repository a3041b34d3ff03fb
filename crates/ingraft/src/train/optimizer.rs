//! The variants of Adam that pre-training methods use.

use std::f32::consts::PI;

use ingraft_tensor::Adam;

/// The settings of the optimiser, apart from its peak learning rate. The default is plain Adam.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OptimizerConfig {
    /// The L2 penalty on every weight.
    pub weight_decay: f32,
    /// Whether `weight_decay` shrinks the weights directly, as in AdamW.
    pub decouples_weight_decay: bool,
    /// If set, the learning rate rises linearly from 0 over this fraction of the steps, and then
    /// falls to 0 along a half cosine.
    pub warmup_fraction: Option<f32>,
}

/// A half cosine that falls from 1 at step 0 to 0 at `step_count`.
pub(super) fn compute_cosine_decay(step_index: usize, step_count: usize) -> f32 {
    (1.0 + (PI * step_index as f32 / step_count.max(1) as f32).cos()) / 2.0
}

impl OptimizerConfig {
    /// Adam with this L2 penalty and a constant learning rate.
    pub const fn with_l2(weight_decay: f32) -> Self {
        Self { weight_decay, decouples_weight_decay: false, warmup_fraction: None }
    }

    pub(super) fn create_adam(&self, learning_rate: f32) -> Adam {
        match self.decouples_weight_decay {
            true => Adam::with_decoupled_decay(learning_rate, self.weight_decay),
            false => Adam::with_l2(learning_rate, self.weight_decay),
        }
    }

    /// The learning rate of step `step_index`, as a fraction of the peak.
    pub(super) fn compute_rate_factor(&self, step_index: usize, step_count: usize) -> f32 {
        let Some(fraction) = self.warmup_fraction else { return 1.0 };
        let warmup_count = (fraction * step_count as f32).round() as usize;
        match step_index.checked_sub(warmup_count) {
            None => step_index as f32 / warmup_count as f32,
            Some(index) => compute_cosine_decay(index, step_count.saturating_sub(warmup_count)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn learning_rate_warms_up_then_decays() {
        let config = OptimizerConfig { warmup_fraction: Some(0.1), ..OptimizerConfig::default() };
        for (step_index, expected) in [(0, 0.0), (5, 0.5), (10, 1.0), (40, 0.75), (100, 0.0)] {
            assert!((config.compute_rate_factor(step_index, 100) - expected).abs() < 1e-6);
        }
        assert_eq!(config.compute_rate_factor(0, 1), 1.0);
    }
}
