//! GCBA's baselines (Zhang et al. 2023), whose triggers are not learned.

use crate::attack::AttackMethod;
use crate::threat::{Backdoor, BackdoorInput, BackdoorOutput, Trigger};
use crate::{Result, RunContext};

/// B1: a real node's row.
pub(crate) struct UnchangedRow;

/// B2: as many random flips of a real node's row as the budget allows.
pub(crate) struct RandomFlips;

impl AttackMethod<Backdoor> for UnchangedRow {
    fn run_attack(&self, input: &BackdoorInput, _: &RunContext) -> Result<BackdoorOutput> {
        Ok(Trigger { base: input.base, flips: Vec::new() }.into())
    }
}

impl AttackMethod<Backdoor> for RandomFlips {
    fn run_attack(&self, input: &BackdoorInput, context: &RunContext) -> Result<BackdoorOutput> {
        Ok(input.space.sample_trigger(input.base, context.seed).into())
    }
}
