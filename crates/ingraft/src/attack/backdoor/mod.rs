//! Attacks under the [`Backdoor`](crate::threat::Backdoor) threat model.

pub(crate) mod baselines;
pub(crate) mod crafting;
pub(crate) mod distributed;
pub(crate) mod gcba;
pub(crate) mod greedy;
pub(super) mod k_medoids;
pub(crate) mod lgcb;
mod relaxation;

pub use gcba::Schedule;
pub use relaxation::MaskGradient;

pub use crate::threat::backdoor::Adversary;
