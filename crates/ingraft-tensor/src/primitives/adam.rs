//! One fused pass of Adam over a parameter and its moments.

use crate::Matrix;
use crate::kernel::dispatch::dispatch;
use crate::kernel::operands::AdamStep;

impl AdamStep {
    pub fn update_parameter(
        &self,
        parameter: &mut Matrix,
        gradient: &Matrix,
        moments: &mut [Matrix; 2],
    ) {
        parameter.assert_same_shape(gradient);
        dispatch!(parameter.device(), update_adam(self, parameter, gradient, moments));
    }
}
