//! The attacks of `poison`, which act before supervised training.

pub(crate) mod metattack;
pub(crate) mod ugba;
