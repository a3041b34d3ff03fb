//! The arguments and constants that the primitives share with every back end.

use crate::Matrix;

/// The slope of LeakyReLU below zero, in attention scores.
pub(crate) const NEGATIVE_SLOPE: f32 = 0.2;

/// Adam's β₁ and β₂.
pub(crate) const BETAS: [f64; 2] = [0.9, 0.999];
/// Adam's ε.
pub(crate) const EPSILON: f32 = 1e-8;

/// 1 − β for each of Adam's moments.
pub(crate) fn get_moment_rates() -> [f32; 2] {
    BETAS.map(|beta| (1.0 - beta) as f32)
}

/// The constants of one Adam step, with the bias corrections folded in.
pub(crate) struct AdamStep {
    pub size: f32,
    pub spread: f32,
    pub l2: f32,
    /// A 1 × 1 matrix that updates every second moment, instead of each entry's squared gradient.
    pub mean_square: Option<Matrix>,
    pub shrink: f32,
}

/// One operand of a dense product.
#[derive(Clone, Copy)]
pub(crate) struct Factor<'a> {
    pub matrix: &'a Matrix,
    pub transposed: bool,
}

impl Factor<'_> {
    pub fn get_shape(self) -> (usize, usize) {
        let (row_count, column_count) = self.matrix.shape();
        if self.transposed { (column_count, row_count) } else { (row_count, column_count) }
    }
}
