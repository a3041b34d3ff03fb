//! Attacks on a trained model, under [`Evasion`](crate::threat::Evasion).

pub(crate) mod targeted;
